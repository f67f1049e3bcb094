"""The `rpx-xr` command: arguments in, calls out. Heavy modules load where they are used."""

import io
import os
import sys
import threading
import traceback
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from rpx_xr.cli.arguments import COMMANDS, parse
from rpx_xr.display import visible
from rpx_xr.errors import RpxError, check_count

if TYPE_CHECKING:
    import xarray as xr

    from rpx_xr.cli.outputs import Outputs
    from rpx_xr.cube.tasks import Tasks

DONE, CHECK_FAILED, BAD_INPUT, INTERNAL_FAULT, INTERRUPTED, PIPE_CLOSED = 0, 1, 2, 70, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = None if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *where, **more: _say(f"note: {message}")
            return _run(parse(argv))
    except RpxError as error:
        _say(f"rpx-xr: {error}")
        return BAD_INPUT
    except KeyboardInterrupt:
        _say("rpx-xr: interrupted.")
        return INTERRUPTED
    except SystemExit:
        raise
    except BaseException:  # A panic in polars is no Exception, and Python's status 1 means "worse".
        _say(f"{traceback.format_exc()}rpx-xr: this is a fault in rpx-xr. Please report it.")
        return INTERNAL_FAULT


def _say(message: str) -> None:
    if sys.stderr is not None:
        with suppress(OSError):
            print("\n".join(map(visible, message.split("\n"))), file=sys.stderr)


def _run(options: Namespace) -> int:
    check_count("--seed", options.rng, 0)
    from rpx_xr.cli.outputs import Outputs

    outputs = Outputs(options)
    command = {"check": _check, "sensitivity": _sensitivity}.get(options.command, _analyze)
    with _scheduler(options):
        return command(options, outputs)


def _analyze(options: Namespace, outputs: "Outputs") -> int:
    tasks = _read(options)
    outputs.refuse_losses(tasks, with_cube=True)
    from rpx_xr.analysis.analyze import GROUPS, analyze

    layout = options.layout or COMMANDS[options.command].layouts[0]
    is_ranked = options.command == "compare" or layout == "comparison"
    groups = list(GROUPS)
    if options.command == "means":
        groups = ["cube", "means"]
    elif not outputs:
        if layout in ("comparison", "means"):
            groups.remove("bootstrap")
        if not is_ranked and not options.settings.keys() & {"statistic", "reference"}:
            groups.remove("comparison")
    results = analyze(tasks.compact(), groups=groups, rng=options.rng, **options.settings)
    if is_ranked:
        _refuse_unranked(results)
    outputs.write(results, options.layout)
    return _print(results, options, layout)


def _refuse_unranked(results: "xr.DataTree") -> None:
    comparisons = [results[name].to_dataset() for name in results.children if "comparison" in name]
    if not any("compared" in group and group["compared"].any() for group in comparisons):
        first = comparisons[0]
        notes = first["notes"].values.flat if "notes" in first else [first.attrs["notes"]]
        reasons = dict.fromkeys(line for text in notes for line in text.splitlines())
        raise RpxError(" ".join(["There is nothing to rank.", *list(reasons)[:3]]))


def _check(options: Namespace, outputs: "Outputs") -> int:
    from rpx_xr.io.read import read_for_check

    reference = options.settings.get("reference")
    new, old = read_for_check(
        options.inputs, options.against, reference=reference, **options.reading
    )
    outputs.refuse_losses(new, old)
    from rpx_xr.analysis.check import check

    result = check(new.compact(), old.compact(), rng=options.rng, **options.settings)
    passed = result["passed"].item()
    if options.require:
        result = result.assign_attrs(require=options.require)
        passed = result["overall"].item() == "no worse"
    outputs.write(result)
    status = _print(result, options)
    return status if passed else CHECK_FAILED


def _sensitivity(options: Namespace, outputs: "Outputs") -> int:
    tasks = _read(options)
    outputs.refuse_losses(tasks)
    from rpx_xr.sensitivity import of_scores

    result = of_scores(tasks.compact(), rng=options.rng, **options.settings)
    outputs.write(result)
    return _print(result, options)


def _read(options: Namespace) -> "Tasks":
    if options.synthetic:
        from rpx_xr import Tasks, from_records, simulate

        _say("note: These records are synthetic, from rpx_xr.simulate.")
        return Tasks.of(from_records(simulate(rng=0), **options.reading))
    from rpx_xr.io.read import read_tasks

    # xarray is imported while polars, which needs no interpreter lock, parses the records. What
    # both threads need comes first, since two that import one package can see it half made.
    import_module("rpx_xr.io.records.reading")
    thread = threading.Thread(target=import_module, args=["xarray"], daemon=True)
    thread.start()
    try:
        return read_tasks(options.inputs, **options.reading)
    finally:
        if not isinstance(sys.exception(), KeyboardInterrupt):
            thread.join()


def _print(results: Any, options: Namespace, layout: str | None = None) -> int:
    from rpx_xr.report import print_report

    if sys.stdout is None:
        return PIPE_CLOSED
    try:
        print_report(results, layout, **options.display)
        sys.stdout.flush()
    except OSError as error:
        # Python flushes standard output again as it exits.
        with suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return PIPE_CLOSED
        raise RpxError(f"Cannot write to standard output: {error.strerror or error}.") from None
    return DONE


def _scheduler(options: Namespace) -> AbstractContextManager[Any]:
    if options.scheduler is not None:
        from rpx_xr.analysis.schedule import connect

        return connect(options.scheduler)
    if options.workers is not None:
        import dask

        check_count("--workers", options.workers, 1)
        return dask.config.set(num_workers=options.workers)
    return nullcontext()
