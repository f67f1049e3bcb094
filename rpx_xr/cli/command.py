"""The `rpx-xr` command: arguments in, calls out. Heavy modules load where they are used."""

import io
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from rpx_xr.cli.arguments import FORMATS, parse
from rpx_xr.display import visible
from rpx_xr.errors import RpxError, check_count
from rpx_xr.files import check_writable

BAD_INPUT, INTERRUPTED, PIPE_CLOSED = 2, 130, 141
READING = ("metrics", "protocol", "phases", "columns", "bounds", "missing", "shards", "replace")
OWN = ("command", "inputs", "workers", "scheduler", "outputs", "figures", "figure_format")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *where, **more: _say("note", message)
            _run(parse(argv))
        sys.stdout.flush()
    except RpxError as error:
        _say("rpx-xr", error)
        return BAD_INPUT
    except KeyboardInterrupt:
        _say("rpx-xr", "interrupted.")
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    return 0


def _say(prefix: str, message: object) -> None:
    print(f"{prefix}:", "\n".join(map(visible, str(message).split("\n"))), file=sys.stderr)


def _run(options: Namespace) -> None:
    check_count("--seed", options.rng, 0)
    _check_destinations(options)
    from rpx_xr.cli.outputs import check_outputs
    from rpx_xr.io.read import read

    given = vars(options)
    settings = {name: value for name, value in given.items() if name not in (*READING, *OWN)}
    with _scheduler(options):
        cube = read(options.inputs, **{name: given[name] for name in READING})
        if options.command == "sensitivity":
            check_outputs(options.inputs, options.outputs, None)  # its results hold no cube
            _sensitivity(cube, settings, options)
        else:
            check_outputs(options.inputs, options.outputs, cube)
            _analyze(cube, settings, options)


def _check_destinations(options: Namespace) -> None:
    """Fail before the work, not after it."""
    formats = FORMATS[options.command]
    for output in options.outputs:
        if Path(output).suffix.lower() not in formats:
            raise RpxError(
                f"--output {output}: the suffix picks the format, and must be one of "
                f"{', '.join(formats)}."
            )
        check_writable(output)
    if options.figures is not None:
        check_writable(Path(options.figures, f"figure.{options.figure_format}"))


def _scheduler(options: Namespace) -> AbstractContextManager[Any]:
    if options.scheduler is not None:
        from rpx_xr.analysis.schedule import connect

        return connect(options.scheduler)
    if options.workers is not None:
        import dask

        check_count("--workers", options.workers, 1)
        return dask.config.set(num_workers=options.workers)
    return nullcontext()


def _analyze(cube: Any, settings: dict[str, Any], options: Namespace) -> None:
    from rpx_xr.analysis.analyze import analyze
    from rpx_xr.report import print_report

    results = analyze(cube, **settings)
    _write(results, options)
    print_report(results, "comparison" if options.command == "compare" else "scores")


def _sensitivity(cube: Any, settings: dict[str, Any], options: Namespace) -> None:
    from rpx_xr.sensitivity import of_scores, report

    result = of_scores(cube, **settings)
    _write(result, options)
    print(report(result))


def _write(results: Any, options: Namespace) -> None:
    """Archives come first, because they can remake the rest."""
    from rpx_xr.report import write_report

    archives = [output for output in options.outputs if Path(output).suffix.lower() == ".nc"]
    for archive in archives:
        from rpx_xr.io.archive import save

        save(results, archive)
    for output in options.outputs:
        if output not in archives:
            write_report(results, output)
    if options.figures is not None:
        from rpx_xr.report.figures import write_figures

        write_figures(results, options.figures, format=options.figure_format)
