"""The one path from any tables to the cubes."""

import codecs
import itertools
import multiprocessing
import os
import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from rpx_xr import notes
from rpx_xr._version import __version__
from rpx_xr.errors import RpxError, listing
from rpx_xr.io.paths import InputFile
from rpx_xr.io.readers.files import Batches, opened
from rpx_xr.io.readers.layout import Layout
from rpx_xr.io.readers.memory import memory_table
from rpx_xr.io.readers.table import NoRecords, Table
from rpx_xr.io.readers.values import encodable
from rpx_xr.io.records.advice import tutorial
from rpx_xr.io.records.cells import Cells
from rpx_xr.io.records.doubts import check_records
from rpx_xr.io.records.groups import GroupedRows
from rpx_xr.io.records.repeats import check_repeats, is_seed
from rpx_xr.io.records.request import Request
from rpx_xr.io.records.seeds import settle_seeds
from rpx_xr.io.records.tasks import FATES, USED, TaskRows, settle_tasks
from rpx_xr.progress import progress
from rpx_xr.protocol import Protocol
from rpx_xr.protocol.options import spelled, takes_read_options
from rpx_xr.provenance import to_json

if TYPE_CHECKING:
    import xarray as xr

    from rpx_xr.cube.tasks import Tasks

# The processes in which polars is known to run.
_READ_IN: set[int] = set()
_PROBE_SECONDS = 5


@takes_read_options
def from_records(
    records: Any, *, protocol: Protocol | str | os.PathLike[str] | None = None, **options: Any
) -> "xr.DataArray":
    """The cube of cell means from records in memory.

    A cell is the mean of all rows with the same model, task, scene and phase.

    Parameters
    ----------
    records
        Dicts, a dict of columns, or a pandas, polars or Arrow table. A row has a `scene` or
        `scene_id` and the metrics; `phase`, `model`, `task`, `difficulty` or `tier`, and `cluster`
        are optional.
    protocol
        A `Protocol`, the path of its TOML file, or "rpx". By default, records with RPX's phases
        or tasks get RPX's.
    {options}

    Returns
    -------
    xarray.DataArray
        Along model, task, scene, phase and metric, and NaN where there is no cell.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> rows = [{"id": 1, "acc_en": True, "acc_de": False}, {"id": 2, "acc_en": 1, "acc_de": 1}]
    >>> cube = rx.from_records(rows, columns={"scene": "id"}, wide="{metric}_{phase}")
    >>> cube.mean("scene").squeeze().to_series().to_dict()
    {'en': 1.0, 'de': 0.5}
    """
    request = Request(options, protocol)
    _check_not_forked()
    table = memory_table(records)
    return _read([table], [(table, table.batches(request.layout))], request).to_cube()


def read_files(
    files: Sequence[InputFile],
    options: Mapping[str, Any],
    *,
    protocol: object = None,
    inherited: Protocol | None = None,
    open_phases: Collection[str] = (),
) -> "Tasks":
    """The records in these files, under the options that were given.

    `inherited` is the protocol of a cube that they are to join. `protocol` then adds only its
    options of reading. In the tasks `open_phases` the cube's phases were inferred, so the records
    may add to them.
    """
    request = Request(options, protocol, inherited, open_phases)
    _check_not_forked()
    with opened(files, request.layout) as (tables, batches):
        return _read(tables, batches, request)


def holds_records(path: Path, protocol: Protocol | None = None) -> bool:
    """Whether a file has a scene or a metric, under this protocol or by their usual names."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        if file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            return True
    for rules in filter(None, (protocol, Protocol.rpx())):
        layout = Layout(rules)
        with suppress(RpxError), opened([InputFile(path, {})], layout) as (tables, _):
            first = next(tables[0].batches(layout), None)
            lacking = layout.lacking(first.header) if first else ["scene", "metric"]
            # In a table of statistics, a column such as `loss` may only share a metric's name.
            may_be_metric = first and "metric" not in lacking and "statistic" not in first.header
            if "scene" not in lacking or may_be_metric:
                return True
    return False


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


def _read(tables: Sequence[Table], batches: Batches, request: Request) -> "Tasks":
    grouped = _group(tables, batches, request)
    settle_seeds(grouped)
    tasks, fate = settle_tasks(grouped, request)
    check_records(grouped, tasks)
    cells = Cells(grouped, tasks)
    _check_without_scenes(cells, tables, request)
    averaged = check_repeats(cells)
    # A run without a row to use is in no table, so say here that it was in the records.
    if len(lost := np.flatnonzero(~np.isin(grouped.runs, grouped.runs[fate == USED]))):
        notes.warn("lost_runs", run=grouped.run_name(lost[0]), n_runs=len(set(grouped.runs[lost])))

    from rpx_xr.cube.tasks import Tasks

    attrs = {
        "inputs": to_json(_inputs(cells, tasks, fate, averaged)),
        "protocol": to_json(request.as_used({task.name: task.rules for task in tasks}).to_dict()),
        "read_options": to_json(request.recorded_options()),
        "rpx_xr_version": __version__,
    }
    cubes = list(cells.cubes())
    models = sorted({model for cube in cubes for model in cube["model"].values.tolist()})
    return Tasks(cubes, models=models, attrs=attrs)


def _check_without_scenes(cells: Cells, tables: Sequence[Table], request: Request) -> None:
    """Without scenes there is one score for each seed or task. More rows are unlabelled items."""
    grouped, protocol = cells.grouped, request.protocol
    if grouped.has_scenes.all():
        return
    task = grouped.labels["task"].codes
    is_wrong = np.isin(task, task[grouped.has_scenes])
    if not (protocol.groups or protocol.overall or grouped.labels["seed"].among(bool).any()):
        is_wrong[:] = True
    for groups, place, _ in cells.entries() if not protocol.average else ():
        is_wrong[groups.context[cells.n_rows[place] > 1]] = True
    if (is_wrong := is_wrong & ~grouped.has_scenes).any():
        raise tutorial(grouped.tables[grouped.table[is_wrong.argmax()]], tables, request)


def _group(tables: Sequence[Table], batches: Batches, request: Request) -> GroupedRows:
    grouped = GroupedRows(request.layout, request.required_filters())
    # The files that hold no records, with their errors. None stands for the tutorial.
    skipped: dict[Table, RpxError | None] = {}
    total, done = max(sum(table.size for table in tables), 1), 0
    with progress("Reading") as report:
        for table, own in batches:
            rest, fault = iter(own), None
            try:
                if (first := next(rest, None)) is None:
                    raise _no_rows(table)
            except RpxError as error:
                fault, is_other = error.with_traceback(None), isinstance(error, NoRecords)
            else:
                if request.can_read(first.header, frozenset(table.fields)):
                    for batch in itertools.chain([first], rest):
                        grouped.add(table, batch)
                        report((done + batch.share * table.size) / total)
                    done += table.size
                    continue
                # With a scene or a metric of its own it was meant as records.
                is_other = len(request.lacking(first.header, frozenset())) != 1
            # A file that its path leaves out need not be sound.
            if not grouped.reshaper.rules_out(table.fields):
                if not (is_other and table.file and table.file.in_folder):
                    raise fault or tutorial(table, tables, request)
                skipped[table] = fault
    grouped.finish()
    if skipped and not grouped.tables:
        # The largest file is the likeliest to have been meant.
        largest = max(skipped, key=lambda table: table.size)
        raise skipped[largest] or tutorial(largest, tables, request)
    if skipped:
        notes.warn("skipped_files", paths=[table.name for table in skipped])
    header = list(dict.fromkeys(name for names in grouped.headers for name in names))
    if grouped.tables:
        request.check_columns(grouped.tables, header)
    grouped.reshaper.check_filters(header)
    has_rows = {*grouped.table.tolist(), *grouped.reshaper.n_excluded}
    for number, table in enumerate(grouped.tables):
        if number not in has_rows:
            raise _no_rows(table)
    if not grouped.batches:
        protocol, unused = request.protocol, grouped.reshaper.unused
        options = [spelled(o, dict(v)) for o in ("where", "exclude") if (v := getattr(protocol, o))]
        options += [f"metrics other than {listing(unused)}"] * bool(unused)
        raise RpxError(f"No row is left of the records under {' and '.join(options)}.")
    return grouped


def _no_rows(table: Table) -> RpxError:
    return RpxError(f"{table.name} has no rows: it is empty. Each scene and phase needs one.")


def _inputs(
    cells: Cells, tasks: Sequence[TaskRows], fate: np.ndarray, averaged: Sequence[list[str]]
) -> list[dict[str, Any]]:
    """For each table: its rows by fate, and the rows used by run."""
    grouped = cells.grouped
    counts = np.zeros((len(grouped.tables), len(FATES)), dtype=int)
    np.add.at(counts, (grouped.table, fate), grouped.n_rows)
    counts[:, -1] += [grouped.reshaper.n_excluded[table] for table in range(len(counts))]
    failed = np.concatenate([task.contexts[task.fails.any(axis=1)] for task in tasks])
    n_worst = np.bincount(grouped.table[failed], grouped.n_rows[failed], len(counts))
    inputs: list[dict[str, Any]] = [
        # A name that is not valid Unicode could not be written to a report.
        {"path": table.file and encodable(str(table.file.path)), "sha256": table.sha256()}
        | {"n_rows": sum(rows)}
        | dict(zip(FATES, rows, strict=True))
        | {"n_worst": int(worst), "fields": dict(table.fields), "averaged": repeats}
        | {"seeded": any(map(is_seed, repeats)), "runs": []}
        for table, rows, worst, repeats in zip(
            grouped.tables, counts.tolist(), n_worst, averaged, strict=True
        )
    ]
    model, task = grouped.labels["model"], grouped.labels["task"]
    used = np.flatnonzero(fate == USED)
    run = (grouped.runs * len(inputs) + grouped.table)[used]
    _, first, inverse = np.unique(run, return_index=True, return_inverse=True)
    n_rows = np.bincount(inverse, grouped.n_rows[used])
    per_cell = cells.rows_per_cell() if cells.has_repeats else {}
    for at in np.argsort(first):
        context = used[first[at]]
        inputs[grouped.table[context]]["runs"].append(
            {"model": model.of(context), "task": task.of(context), "n_rows": int(n_rows[at])}
            | {"rows_per_cell": per_cell.get((model.of(context), task.of(context)), [1, 1])}
        )
    return inputs
