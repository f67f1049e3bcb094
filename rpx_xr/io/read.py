"""`read`: files of records and archives, joined into one board."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import xarray as xr

from rpx_xr.cube.recorded import open_phases, protocol_of, recorded_protocol
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.files import PathLike, is_archive
from rpx_xr.io import records
from rpx_xr.io.archive.board import StoredBoard
from rpx_xr.io.archived import for_records, read_beside, under_options
from rpx_xr.io.combine import spelled_alike
from rpx_xr.io.harnesses import without_by_products
from rpx_xr.io.paths import InputFile, find_files
from rpx_xr.io.records.boards import check_spelling, check_units
from rpx_xr.io.records.filters import FILTERS
from rpx_xr.protocol import Protocol, load_protocol
from rpx_xr.protocol.groups import check_groups
from rpx_xr.protocol.options import OPTIONS, takes_read_options
from rpx_xr.protocol.overrides import with_options
from rpx_xr.protocol.protocol import ROLES
from rpx_xr.protocol.values import entries, fold, switch, within

Paths = PathLike | Iterable[PathLike]
Options = Mapping[str, Any]
# For `where` and for `exclude`: the values of each column.
FilterValues = Mapping[str, Mapping[str, Sequence[str]]]


@takes_read_options
def read(
    paths: Paths,
    *,
    protocol: Protocol | PathLike | None = None,
    replace: bool = False,
    **options: Any,
) -> xr.DataArray:
    """The cube of cell means (model, task, scene, phase, metric) from records, archives or both.

    Where a run has several seeds, the dimension `seed` comes before `scene`.

    Records beside an archive are read under its protocol and options, so they need none. Options
    apply to the archive's cells too, and are refused where that would need its rows.

    Parameters
    ----------
    paths
        A file, folder, glob or template such as ``results/{model}/scores.csv``, or a list of them:
        CSV, TSV, JSONL, JSON, Parquet, xlsx, the logs of Inspect, lm-evaluation-harness, HELM or
        RPX's runner, or archives. A row has a `scene` and the metrics; `phase`, `model`, `task`,
        `seed`, `tier` and `cluster` are optional.
    protocol
        A `Protocol` or the path of its TOML file. The default is the archive's, else RPX's for
        records that have its phases or tasks.
    replace
        Whether a run in the records, or in a later archive, replaces that run in an archive. Where
        both have labelled seeds, each seed replaces that seed alone.
    {options}

    Examples
    --------
    >>> import pathlib, tempfile, rpx_xr as rx
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rx.simulate(n_models=2, n_scenes=30, rng=0).to_csv(pathlib.Path(folder, "runs.csv"))
    ...     cube = rx.read(folder, metrics=["rmse"])
    >>> dict(cube.sizes)
    {'model': 2, 'task': 1, 'scene': 30, 'phase': 3, 'metric': 1}
    """
    archives, tables = _find(paths, protocol, options)
    if len(archives) == 1 and not (tables or options or protocol or switch("replace", replace)):
        return StoredBoard(archives[0].path, lazy=False).cube()
    board = _read(archives, tables, protocol, replace, options)
    return _with_groups_checked(board, protocol, options).to_cube()


@takes_read_options
def read_tasks(
    paths: Paths,
    *,
    protocol: Protocol | PathLike | None = None,
    replace: bool = False,
    **options: Any,
) -> Tasks:
    """Like `read`, but as `Tasks`, whose size follows the cells that exist.

    Use it where tasks have scenes of their own, so that the dense cube would be mostly empty.

    Parameters
    ----------
    paths, protocol, replace
        As for `read`.
    {options}

    Examples
    --------
    >>> import pathlib, tempfile, rpx_xr as rx
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rx.simulate(n_models=2, n_scenes=30, rng=0).to_csv(pathlib.Path(folder, "runs.csv"))
    ...     tasks = rx.read_tasks(folder)
    >>> tasks["T1"].sizes["scene"]
    30
    """
    board = _read(*_find(paths, protocol, options), protocol, replace, options)
    return _with_groups_checked(board, protocol, options)


@takes_read_options
def read_for_check(
    new: Paths,
    against: Paths,
    *,
    reference: str | None = None,
    protocol: Protocol | PathLike | None = None,
    replace: bool = False,
    **options: Any,
) -> tuple[Tasks, Tasks]:
    """The new runs, read under the old ones' protocol and options, and the old ones apart.

    The old board's `models` are all that the filters leave. Of a lone old archive, its cubes have
    only those that `check` needs: the new models' namesakes or `reference`, and the model that
    values are relative to.
    """
    archives, tables = _find(against, protocol, options)
    stored = StoredBoard(archives[0].path, lazy=True) if len(archives) == 1 and not tables else None
    labels, asked = stored.labels() if stored else None, _asked(protocol, options)
    filters = _model_filters(asked, labels)
    needed = [
        name for name in (asked.relative_to, *(t.relative_to for t in asked.tasks.values())) if name
    ]
    needed += _divisors(labels) if labels else []
    old_options = _sparing(options, filters, needed, reference)
    if stored and labels:
        old = under_options(stored.name, labels, protocol, old_options, has_cells=False)
        rules, given = protocol, for_records([labels], options)
    else:
        old = _read(archives, tables, protocol, replace, old_options)
        # The old records have taken the options, so the new ones need not match each of them.
        rules, given = None, {name: options[name] for name in options.keys() & {"shards"}}

    archives, tables = _find(new, recorded_protocol(old.attrs), given)
    if archives:
        fresh = _read(archives, tables, protocol, replace, options)
    else:
        fresh = _read_under(old, filters, tables, rules, given)
    accepted = (*recorded_protocol(old.attrs).accept, *asked.accept)
    fresh = Tasks(
        list(spelled_alike([old.cubes, fresh.cubes]))[1], models=fresh.models, attrs=fresh.attrs
    )
    check_spelling(old, fresh, accepted, models=reference is None)
    check_groups(asked.groups, asked.overall, list(dict.fromkeys(map(str, (*old, *fresh)))))

    known = list(map(str, old.models))
    counterparts = {
        model: model if reference is None else str(reference) for model in map(str, fresh.models)
    }
    wanted = list(dict.fromkeys(counterparts.values()))
    if set(wanted).isdisjoint(known):
        raise RpxError(
            f"Nothing can be compared: the old runs have no model {listing(wanted)}, only "
            f"{listing(known)}.{nearest(wanted[0], known)} Name the old model to compare with in "
            "reference / --reference."
        )
    if stored:
        wanted += _divisors(old)
        cells = under_options(stored.name, stored.of_models(wanted), protocol, old_options)
        old = Tasks(cells.cubes, models=old.models, attrs=cells.attrs)
    check_units(old, fresh, counterparts, accepted)
    return fresh, old


def _model_filters(asked: Protocol, archive: Tasks | None) -> FilterValues:
    """The part of `where` and `exclude` that chooses models."""
    named = (recorded_protocol(archive.attrs).columns if archive else {}, asked.columns)
    keys = {
        *ROLES["model"],
        *(fold(name) for columns in named for name in entries("", columns.get("model"))),
    }
    return {
        option: {
            column: values
            for column, values in getattr(asked, option).items()
            if fold(column) in keys
        }
        for option in FILTERS
    }


def _sparing(
    options: Options, filters: FilterValues, needed: Sequence[str], reference: str | None
) -> dict[str, Any]:
    """The options for the old runs: they keep the reference and the other `needed` models."""
    needed = [*needed, *([] if reference is None else [str(reference)])]
    # Beside a reference, the chosen models are new ones, which the old runs need not have.
    where = {
        column: (*(values if reference is None else ()), *needed)
        for column, values in filters["where"].items()
    }
    exclude = {
        column: [v for v in values if v not in needed]
        for column, values in filters["exclude"].items()
    }
    changed: dict[str, dict[str, Any]] = {"where": where, "exclude": exclude}
    return {
        **options,
        **{key: {**options.get(key, {}), **changed[key]} for key in changed if changed[key]},
    }


def _read_under(
    old: Tasks, filters: FilterValues, tables: Sequence[InputFile], protocol: Any, options: Options
) -> Tasks:
    """New records under the old runs' protocol, with the filters on models as they were given."""
    inherited = protocol_of(old)
    excluded = {
        column: (*inherited.exclude.get(column, ()), *values)
        for column, values in filters["exclude"].items()
    }
    inherited = with_options(inherited, {**filters, "exclude": excluded}, inherited=True)
    with within("Under the protocol of the old runs"):
        return records.read_files(
            tables,
            options,
            protocol=protocol,
            inherited=inherited,
            open_phases=open_phases(old),
            known_seeds=old.trainings(),
        )


def _divisors(board: Tasks) -> list[str]:
    """The models that values are relative to."""
    return sorted({str(name) for cube in board.cubes for name in cube["relative_to"].values} - {""})


def _asked(protocol: Protocol | PathLike | None, options: Options) -> Protocol:
    """What the caller asks for, apart from what an archive or a harness adds."""
    # `columns` may name a metric that only those know.
    roles = {
        key: name
        for key, name in OPTIONS["columns"].check("columns", options.get("columns", {})).items()
        if key in ROLES
    }
    return with_options(
        Protocol() if protocol is None else load_protocol(protocol), {**options, "columns": roles}
    )


def _find(
    paths: Paths, protocol: Protocol | PathLike | None, options: Options
) -> tuple[list[InputFile], list[InputFile]]:
    """The archives and the files of records."""
    asked = _asked(protocol, options)
    metrics = [spec.name for spec in asked.metrics] or asked.named_metrics
    archives: list[InputFile] = []
    tables: list[InputFile] = []
    for file in without_by_products(find_files(paths), metrics):
        (archives if is_archive(file.path) else tables).append(file)
    for file in archives:
        if any(f"{field}=" not in str(file.path) for field in file.fields):
            raise RpxError(
                f"{file.path} is an archive, whose runs have their labels, so a template cannot "
                "name them. Use * in place of its fields."
            )
    return archives, tables


def _read(
    archives: list[InputFile],
    tables: list[InputFile],
    protocol: Protocol | PathLike | None,
    replace: bool,
    options: Options,
) -> Tasks:
    switch("replace", replace)
    if archives:
        return read_beside(archives, tables, protocol, replace, options)
    return records.read_files(tables, options, protocol=protocol)


def _with_groups_checked(
    board: Tasks, protocol: Protocol | PathLike | None, options: Options
) -> Tasks:
    """The groups that the caller gives must fit. Those that an archive has need not."""
    asked = _asked(protocol, options)
    check_groups(asked.groups, asked.overall, list(map(str, board)))
    return board
