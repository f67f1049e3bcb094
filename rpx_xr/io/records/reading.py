"""The one path from any tables to the cubes."""

import codecs
import itertools
import multiprocessing
import os
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from rpx_xr import notes
from rpx_xr._version import __version__
from rpx_xr.errors import RpxError, listing
from rpx_xr.io.paths import InputFile
from rpx_xr.io.readers.files import Batches, opened
from rpx_xr.io.readers.layout import Layout, column_key, parts
from rpx_xr.io.readers.memory import memory_table
from rpx_xr.io.readers.table import NoRecords, Table
from rpx_xr.io.readers.values import encodable
from rpx_xr.io.records import advice, doubts
from rpx_xr.io.records.cells import Cells, used_items
from rpx_xr.io.records.groups import GroupedRows, Grouper, first_of_each
from rpx_xr.io.records.labels import settle_labels
from rpx_xr.io.records.repeats import check_repeats, is_seed
from rpx_xr.io.records.request import Request
from rpx_xr.io.records.reshape import Reshaper, no_column
from rpx_xr.io.records.tasks import FATES, USED, TaskRows, settle_tasks
from rpx_xr.progress import progress
from rpx_xr.protocol import Protocol
from rpx_xr.protocol.options import spelled, takes_read_options
from rpx_xr.protocol.values import fold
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
    batches = [(table, table.batches(request.layout))]
    return _read([table], batches, request).to_cube()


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
        with suppress(RpxError), opened([InputFile(path, {}, False)], layout) as (tables, _):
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
    reshaper = Reshaper(request.layout, request.required_filters())
    grouped = _group(tables, batches, request, reshaper)
    settle_labels(grouped)
    tasks, fate = settle_tasks(grouped, request, reshaper.found)
    items = used_items(grouped, tasks)
    doubts.check_labels(grouped, tasks, items)
    doubts.check_rows(grouped, tasks)
    cells = Cells(grouped, tasks, items)
    averaged = check_repeats(cells)
    _warn_of_lost_runs(grouped, fate)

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


def _group(
    tables: Sequence[Table], batches: Batches, request: Request, reshaper: Reshaper
) -> GroupedRows:
    grouper = Grouper(request.layout, reshaper)
    # The errors of the files that hold no records. Most are never worded.
    skipped: dict[str, Callable[[], RpxError]] = {}
    total, done = max(sum(table.size for table in tables), 1), 0
    with progress("Reading") as report:
        for table, own in batches:
            filled = (batch for batch in own if batch.frame.height)
            fault: Callable[[], RpxError] | None = None
            try:
                if (first := next(filled, None)) is None:
                    raise _no_rows(table)
            except RpxError as error:
                fault, is_other = partial(type(error), *error.args), isinstance(error, NoRecords)
            else:
                if request.lacking(first.header, frozenset(table.fields)):
                    fault = partial(advice.tutorial, table, tables, request)
                    # With a scene or a metric of its own it was meant as records.
                    is_other = len(request.lacking(first.header, frozenset())) != 1
                else:
                    for batch in itertools.chain([first], filled):
                        grouper.add(table, batch)
                        report((done + batch.share * table.size) / total)
            # A file that its path leaves out need not be sound.
            if fault and not reshaper.rules_out(table.fields):
                if not (is_other and table.file and table.file.in_folder):
                    raise fault()
                skipped[table.name] = fault
            done += table.size
    grouped = grouper.finish()
    if skipped and not grouped.tables:
        # The largest file is the likeliest to have been meant.
        size = {table.name: table.size for table in tables}
        raise skipped[max(skipped, key=size.__getitem__)]()
    if skipped:
        notes.warn("skipped_files", paths=list(skipped))
    header = list(dict.fromkeys(name for names in grouped.headers for name in names))
    if grouped.tables:
        _check_named_columns(grouped, header, request)
    reshaper.check_filters(header)
    for number in np.setdiff1d(np.arange(len(grouped.tables)), grouped.table):
        if not grouped.n_excluded[number]:
            raise _no_rows(grouped.tables[number])
    if not grouped.batches:
        protocol = request.protocol
        options = [spelled(o, dict(v)) for o in ("where", "exclude") if (v := getattr(protocol, o))]
        options += [f"metrics other than {listing(reshaper.unused)}"] * bool(reshaper.unused)
        raise RpxError(f"No row is left of the records under {' and '.join(options)}.")
    return grouped


def _no_rows(table: Table) -> RpxError:
    return RpxError(
        f"{table.name} has no rows: it is empty of records. It needs one for each scene and phase."
    )


def _check_named_columns(grouped: GroupedRows, header: list[str], request: Request) -> None:
    """A column that the caller names must exist. A protocol's may give way to the usual name."""
    fields = frozenset(name for table in grouped.tables for name in table.fields)
    layout = grouped.layout.beside(fields)
    present = {*map(column_key, header), *layout.added(header)}
    roles = layout.roles(header)
    wanted: list[tuple[str, Iterable[list[str]]]] = [
        (f"as the {role}", map(parts, layout.named[fold(role)]))
        for role in request.expected_columns | request.required_columns
        if role in request.required_columns or (role in layout.usual and role not in roles)
        if role in layout.usual or not ("metric" in roles or layout.wide)
    ]
    for option in ("split", "average"):
        wanted += [(f"by {option}", [[column_key(n)]]) for n in request.given.get(option, ())]
    for use, choices in wanted:
        absent = [[key for key in keys if key not in present] for keys in choices]
        if all(absent):
            raise no_column(grouped.tables[0].name, absent[-1][0], use, [*header, *fields])
    if "wide" in request.given and not any(map(layout.wide_fields, header)):
        raise RpxError(
            f"wide={request.given['wide']!r} matches none of the columns {listing(header, 40)}."
        )


def _inputs(
    cells: Cells, tasks: Sequence[TaskRows], fate: np.ndarray, averaged: Sequence[list[str]]
) -> list[dict[str, Any]]:
    """For each table: its rows by fate, and the rows used by run."""
    grouped = cells.grouped
    counts = np.zeros((len(grouped.tables), len(FATES)), dtype=int)
    np.add.at(counts, (grouped.table, fate), grouped.n_rows)
    counts[:, -1] += grouped.n_excluded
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
    model, task = grouped.contexts["model"], grouped.contexts["task"]
    used = np.flatnonzero(fate == USED)
    run = (grouped.runs * len(inputs) + grouped.table)[used]
    _, first, inverse = np.unique(run, return_index=True, return_inverse=True)
    n_rows = np.bincount(inverse, grouped.n_rows[used])
    per_cell = cells.rows_per_cell() if cells.has_repeats else {}
    for at in np.argsort(first):
        context = used[first[at]]
        inputs[grouped.table[context]]["runs"].append(
            {"model": model.of(context), "task": task.of(context), "n_rows": int(n_rows[at])}
            | {"rows_per_cell": per_cell.get((model.codes[context], task.of(context)), [1, 1])}
        )
    return inputs


def _warn_of_lost_runs(grouped: GroupedRows, fate: np.ndarray) -> None:
    """A run without a row to use is in no table, so say here that it was in the records."""
    run = grouped.runs
    lost = np.flatnonzero(~np.isin(run, run[fate == USED]))
    if len(lost):
        firsts = lost[first_of_each(run[lost])]
        notes.warn("lost_runs", run=grouped.run_name(firsts[0]), n_runs=len(firsts))
