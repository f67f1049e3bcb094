"""What each subcommand does: read, analyse, write and print."""

import os
import sys
from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import dask
import xarray as xr

import rpx_xr as rx
from rpx_xr.analysis.analyze import GROUPS
from rpx_xr.analysis.schedule import connect
from rpx_xr.cli.arguments import COMMANDS
from rpx_xr.cli.outputs import Outputs
from rpx_xr.cli.status import CHECK_FAILED, DONE, PIPE_CLOSED, say
from rpx_xr.cube.recorded import recorded_protocol
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError, check_count
from rpx_xr.io.for_check import read_for_check
from rpx_xr.report import print_report


def run(options: Namespace) -> int:
    check_count("--seed", options.rng, 0)
    outputs = Outputs(options)
    commands = {"check": _check, "plan": _plan, "sensitivity": _sensitivity}
    with _scheduler(options):
        return commands.get(options.command, _analyze)(options, outputs)


def _analyze(options: Namespace, outputs: Outputs) -> int:
    tasks = _read(options)
    outputs.refuse_losses(tasks, with_cube=True)
    layout = options.layout or COMMANDS[options.command].layouts[0]
    is_ranked = options.command == "compare" or layout == "comparison"
    printed = _printed_groups(options, tasks, layout, is_ranked)
    groups = GROUPS if outputs and options.command != "means" else printed
    # A printed leaderboard has no limits for Φ, which would take a third of the time.
    is_leaderboard = layout == "comparison" and not outputs
    settings = options.settings | ({"statistics": ["jedi", "j_min"]} if is_leaderboard else {})
    results = rx.analyze(tasks.compact(), groups=groups, rng=options.rng, **settings)
    if is_ranked:
        _refuse_unranked(results)
    outputs.write(results, options.layout)
    # What is printed must not depend on whether files were asked for.
    if "comparison" not in printed:
        results = results.drop_nodes([name for name in results.children if "compar" in name])
    return _print(results, options, layout)


def _printed_groups(options: Namespace, tasks: Tasks, layout: str, is_ranked: bool) -> list[str]:
    """The groups of `analyze`'s tree that the terminal shows."""
    if options.command == "means":
        return ["cube", "means"]
    groups, protocol = list(GROUPS), recorded_protocol(tasks.attrs)
    # A leaderboard has an interval from the bootstrap only for a group's JEDI.
    if layout == "means" or (layout == "comparison" and not (protocol.groups or protocol.overall)):
        groups.remove("bootstrap")
    if not is_ranked and not options.settings.keys() & {"statistic", "reference"}:
        groups.remove("comparison")
    return groups


def _refuse_unranked(results: xr.DataTree) -> None:
    comparisons = [results[name].to_dataset() for name in results.children if "comparison" in name]
    if not any("compared" in group and group["compared"].any() for group in comparisons):
        first = comparisons[0]
        notes = first["notes"].values.flat if "notes" in first else [first.attrs["notes"]]
        reasons = dict.fromkeys(line for text in notes for line in text.splitlines())
        raise RpxError(" ".join(["There is nothing to rank.", *list(reasons)[:3]]))


def _check(options: Namespace, outputs: Outputs) -> int:
    new, old = _read_both_sides(options, outputs)
    result = rx.check(new, old, rng=options.rng, **options.settings)
    outputs.write(result)
    status = _print(result, options)
    return status if result["passed"] else CHECK_FAILED


def _plan(options: Namespace, outputs: Outputs) -> int:
    if options.against:
        tasks, old = _read_both_sides(options, outputs)
        result = rx.scenes_needed(tasks, against=old, **options.settings)
    else:
        outputs.refuse_losses(tasks := _read(options))
        result = rx.scenes_needed(tasks, **options.settings)
    outputs.write(result)
    return _print(result, options)


def _sensitivity(options: Namespace, outputs: Outputs) -> int:
    tasks = _read(options)
    outputs.refuse_losses(tasks)
    result = rx.sensitivity.of_scores(tasks.compact(), rng=options.rng, **options.settings)
    outputs.write(result)
    return _print(result, options)


def _read(options: Namespace) -> Tasks:
    if options.synthetic:
        say("note: These records are synthetic, from rpx_xr.simulate.")
        return Tasks.of(rx.from_records(rx.simulate(rng=0), **options.reading))
    return rx.read_tasks(options.inputs, **options.reading)


def _read_both_sides(options: Namespace, outputs: Outputs) -> tuple[Tasks, Tasks]:
    reference = options.settings.get("reference")
    new, old = read_for_check(
        options.inputs, options.against, reference=reference, **options.reading
    )
    outputs.refuse_losses(new, old)
    return new, old


def _print(results: Any, options: Namespace, layout: str | None = None) -> int:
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
        return connect(options.scheduler)
    if options.workers is not None:
        check_count("--workers", options.workers, 1)
        return dask.config.set(num_workers=options.workers)
    return nullcontext()
