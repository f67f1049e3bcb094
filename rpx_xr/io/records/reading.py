"""The one path from any tables to the cubes. `_read` lists its steps."""

import multiprocessing
import os
import threading
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
import polars as pl
import xarray as xr

from rpx_xr import notes
from rpx_xr._version import __version__
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError
from rpx_xr.io import harnesses
from rpx_xr.io.paths import InputFile, find_files
from rpx_xr.io.readers.files import on_disk
from rpx_xr.io.readers.json_document import read_content
from rpx_xr.io.readers.layout import RecordLayout
from rpx_xr.io.readers.marks import with_decimal_marks
from rpx_xr.io.readers.memory import table_reader
from rpx_xr.io.readers.table import Batch, InputTable
from rpx_xr.io.records.cells import Cells
from rpx_xr.io.records.gaps import TaskValues, find_gaps, settle_gaps
from rpx_xr.io.records.inputs import check_reducers, describe_inputs
from rpx_xr.io.records.intake import tally_tables
from rpx_xr.io.records.label_doubts import check_labels
from rpx_xr.io.records.labels import anywhere
from rpx_xr.io.records.repeats import settle_repeats
from rpx_xr.io.records.request import Request
from rpx_xr.io.records.seeds import settle_seeds
from rpx_xr.io.records.tallies import Records
from rpx_xr.io.records.tasks import TaskRows, settle_labels, settle_tasks
from rpx_xr.io.records.tutorial import NotRecords, tutorial
from rpx_xr.io.records.unused import UnusedColumns
from rpx_xr.io.records.value_doubts import check_scores
from rpx_xr.protocol import Protocol
from rpx_xr.protocol.groups import check_groups
from rpx_xr.protocol.options import takes_read_options
from rpx_xr.provenance import to_json

# The processes in which polars is known to run.
_READ_IN: set[int] = set()
# Parsing one line takes milliseconds, even on a busy machine.
_PROBE_SECONDS = 5


@takes_read_options
def from_records(
    table: Any = None, *, protocol: Protocol | str | os.PathLike[str] | None = None, **options: Any
) -> xr.DataArray:
    """The cube of cell means from records in memory.

    A cell is the mean of all rows with the same model, task, seed, scene and phase.

    Parameters
    ----------
    table
        Dicts, a dict of columns, or a pandas, polars or Arrow table; with the option `records`,
        any nested dicts and lists. A row has a `scene` or `scene_id` and the metrics. `phase`,
        `model`, `task`, `seed`, `difficulty` or `tier`, and `cluster` are optional.
    protocol
        A `Protocol`, the path of its TOML file, or "rpx". By default, records with RPX's phases,
        tasks or metrics get RPX's.
    {options}

    Returns
    -------
    xarray.DataArray
        Along model, task, scene, phase and metric, and NaN where there is no cell. Where a run has
        several seeds, `seed` comes before `scene`.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> rows = [{"id": 1, "acc_en": True, "acc_de": False}, {"id": 2, "acc_en": 1, "acc_de": 1}]
    >>> cube = rx.from_records(rows, columns={"scene": "id"}, wide="{metric}_{phase}")
    >>> cube.mean("scene").squeeze().to_series().to_dict()
    {'en': 1.0, 'de': 0.5}
    """
    # The function's name invites from_records(records=rows), and rows are never a path.
    if table is None and not isinstance(options.get("records", ""), str):
        table = options.pop("records")
    request = Request(options, protocol)
    _check_not_forked()
    is_nested = request.protocol.records and isinstance(table, dict | list)
    reader = None if is_nested else table_reader(table)

    def read(layout: RecordLayout) -> Iterator[Batch]:
        return with_decimal_marks(reader(layout) if reader else read_content(table, layout), layout)

    def can_read(_: Sequence[str], guessed: Mapping[str, Any]) -> bool:
        return _succeeds(lambda: _read(tables, Request(guessed, protocol)))

    tables = [InputTable("records", read)]
    try:
        board = _read(tables, request)
    except NotRecords as fault:
        raise tutorial(fault, tables, request, can_read) from None
    check_groups(request.protocol.groups, request.protocol.overall, list(map(str, board)))
    return board.to_cube()


def read_files(
    files: Sequence[InputFile],
    options: Mapping[str, Any],
    *,
    protocol: object = None,
    inherited: Protocol | None = None,
    open_phases: Collection[str] = (),
    known_seeds: Collection[tuple[str, str]] = (),
) -> Tasks:
    """The records in these files, under the options that were given.

    `inherited` is the protocol of a cube that they are to join. `protocol` then adds only its
    options of reading. In the tasks `open_phases` the cube's phases were inferred, so the records
    may add to them. Its `known_seeds`, each as (model, seed), stay seeds however few their scenes.
    """
    _check_not_forked()
    with ExitStack() as stack:

        def opened(
            files: Sequence[InputFile], options: Mapping[str, Any]
        ) -> tuple[list[InputTable], Request]:
            contents = [on_disk(file.path, stack) for file in files]
            found = [
                harnesses.harness_of(*pair, "records" in options)
                for pair in zip(files, contents, strict=True)
            ]
            request = Request(options, protocol, inherited, open_phases, has_logs=any(found))
            tables = harnesses.open_tables(files, contents, found, request.layout)
            return tables, request.for_logs(tables)

        def can_read(paths: Sequence[str], guessed: Mapping[str, Any]) -> bool:
            return _succeeds(
                lambda: _read(
                    *opened(harnesses.without_by_products(find_files(paths), ()), guessed)
                )
            )

        tables, request = opened(files, options)
        try:
            return _read(tables, request, set(known_seeds))
        except NotRecords as fault:
            raise tutorial(fault, tables, request, can_read) from None


def _succeeds(read: Callable[[], Tasks]) -> bool:
    with suppress(RpxError), warnings.catch_warnings(action="ignore"):
        read()
        return True
    return False


def _read(
    tables: Sequence[InputTable], request: Request, known_seeds: Collection[tuple[str, str]] = ()
) -> Tasks:
    records = tally_tables(tables, request)
    settle_labels(records)
    seeds = settle_seeds(records, known_seeds)
    rows, fate = settle_tasks(records, request)
    protocol = request.protocol
    check_labels(records, rows, seeds.stated, protocol)
    _check_without_scenes(records, rows, request)
    tasks = find_gaps(records, rows, fate)
    unused = UnusedColumns(records, seeds, protocol)
    averaged = settle_repeats(records, tasks, unused, protocol)
    tasks = settle_gaps(records, tasks, fate, may_be_empty=request.joins_cube)
    check_scores(records, tasks, protocol)
    cells = Cells(records, tasks, protocol.reduce)
    cubes = list(cells.cubes())
    unused.warn_of_likely_roles()
    _note_lost_runs(records, tasks)

    inputs = describe_inputs(
        records, tasks, fate, protocol, unused, averaged, cells.rows_per_cell()
    )
    check_reducers(inputs)
    if reducers := {entry["reduce"] for entry in inputs} - {protocol.reduce or "mean"}:
        notes.warn("logs_reducer", names=sorted(reducers))
    attrs = {
        "inputs": to_json(inputs),
        "protocol": to_json(request.as_used({task.name: task.rules for task in rows}).to_dict()),
        "read_options": to_json(request.recorded_options()),
        "rpx_xr_version": __version__,
    }
    models = sorted({model for cube in cubes for model in cube["model"].values.tolist()})
    return Tasks(cubes, models=models, attrs=attrs)


def _check_without_scenes(records: Records, tasks: Sequence[TaskRows], request: Request) -> None:
    """Scores without scenes need seeds or other tasks for an interval, and cannot join scenes."""
    protocol, has_seeds = request.protocol, records.labels["seed"].among(bool).any()
    for task in tasks:
        if len(without_scenes := task.contexts[~records.has_scenes[task.contexts]]):
            earlier = protocol.for_task(task.name) if request.inherits_rules(task.name) else None
            table = records.tables[records.table[without_scenes[0]]]
            if len(without_scenes) < len(task.contexts) or (earlier and not earlier.without_scenes):
                raise NotRecords(table, f"The other records of task {task.name!r} have scenes.")
            if not (earlier or has_seeds or protocol.groups or protocol.overall):
                raise NotRecords(table)


def _note_lost_runs(records: Records, tasks: Sequence[TaskValues]) -> None:
    """Say that a run or a seed was in the records, though none of its rows could be used."""
    counts = np.zeros(len(records.table), dtype=bool)
    for task in tasks:
        counts[task.rows.contexts] = task.counts.any(axis=1)
    if len(lost := np.flatnonzero(~anywhere(records.trainings, counts))):
        n_lost = len(set(records.trainings[lost]))
        notes.warn("lost_runs", run=records.training_name(lost[0]), n_runs=n_lost)


def _check_not_forked() -> None:
    """Polars' threads do not survive a fork, and a query would wait for them for ever."""
    if os.getpid() in _READ_IN:
        return
    is_stuck = bool(_READ_IN)
    if not is_stuck and multiprocessing.parent_process():
        # The parent may have used polars on its own.
        probe = threading.Thread(target=pl.read_csv, args=[b"a\n1\n"], daemon=True)
        probe.start()
        probe.join(_PROBE_SECONDS)
        is_stuck = probe.is_alive()
    if is_stuck:
        raise RpxError(
            "Records cannot be read in a process that was forked after polars had run. Start the "
            'processes with spawn: multiprocessing.get_context("spawn").Pool().'
        )
    _READ_IN.add(os.getpid())
