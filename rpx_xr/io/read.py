"""`read`: files of records and archives, joined into one board."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.files import PathLike, is_archive
from rpx_xr.io import records
from rpx_xr.io.paths import InputFile, find_files
from rpx_xr.protocol import Protocol, load_protocol
from rpx_xr.protocol.options import takes_read_options
from rpx_xr.protocol.overrides import with_options
from rpx_xr.protocol.values import switch

# xarray is imported late, so that the command can import it while the records are parsed.
if TYPE_CHECKING:
    import xarray as xr

    from rpx_xr.cube.tasks import Tasks

Paths = PathLike | Iterable[PathLike]


@takes_read_options
def read(
    paths: Paths,
    *,
    protocol: Protocol | PathLike | None = None,
    replace: bool = False,
    **options: Any,
) -> "xr.DataArray":
    """The cube of cell means (model, task, scene, phase, metric) from records, archives or both.

    Records beside an archive are read under its protocol and options, so they need none. Options
    apply to the archive's cells too, and are refused where that would need its rows.

    Parameters
    ----------
    paths
        A file, folder, glob or template such as ``results/{model}/scores.csv``, or a list of them:
        CSV, TSV, JSONL, JSON, Parquet, xlsx, the files of RPX's runner, or archives. A row has a
        `scene` and the metrics; `phase`, `model`, `task`, `tier` and `cluster` are optional.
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
        from rpx_xr.io.archive.board import StoredBoard

        return StoredBoard(archives[0].path, lazy=False).cube()
    return _read(archives, tables, protocol, replace, options).to_cube()


@takes_read_options
def read_tasks(
    paths: Paths,
    *,
    protocol: Protocol | PathLike | None = None,
    replace: bool = False,
    **options: Any,
) -> "Tasks":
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
    return _read(*_find(paths, protocol, options), protocol, replace, options)


@takes_read_options
def read_for_check(
    new: Paths,
    against: Paths,
    *,
    reference: str | None = None,
    protocol: Protocol | PathLike | None = None,
    replace: bool = False,
    **options: Any,
) -> "tuple[Tasks, Tasks]":
    """The new runs, read under the old ones' protocol and options, and the old ones apart.

    Of a lone old archive, only the models that `check` needs are read: those named like a new one,
    or `reference`, and the one that values are relative to.
    """
    from rpx_xr.cube.recorded import recorded_protocol
    from rpx_xr.cube.tasks import Tasks
    from rpx_xr.io.archive.board import StoredBoard
    from rpx_xr.io.archived import for_records, read_under, under_options
    from rpx_xr.io.combine import spelled_alike

    archives, tables = _find(against, protocol, options)
    stored = StoredBoard(archives[0].path, lazy=True) if len(archives) == 1 and not tables else None
    if stored is None:
        old = _read(archives, tables, protocol, replace, options)
        # The old records have taken the options, so the new ones need not match each of them.
        rules, given = None, {name: options[name] for name in options.keys() & {"shards"}}
    else:
        labels = stored.labels()
        old = under_options(stored.name, labels, protocol, options, has_cells=False)
        rules, given = protocol, for_records([labels], options)

    archives, tables = _find(new, recorded_protocol(old.attrs), given)
    if archives:
        fresh = _read(archives, tables, protocol, replace, options)
    else:
        fresh = read_under(old, "the old runs", tables, rules, given)
    fresh = Tasks(list(spelled_alike([old.cubes, fresh.cubes]))[1], attrs=fresh.attrs)
    if stored is None:
        return fresh, old
    known = list(map(str, old.models))
    wanted = list(map(str, fresh.models if reference is None else [reference]))
    if set(wanted).isdisjoint(known):
        raise RpxError(
            f"Nothing can be compared: the old runs have no model {listing(wanted)}, only "
            f"{listing(known)}.{nearest(wanted[0], known)} Name the old model to compare with in "
            "reference / --reference."
        )
    wanted += (str(name) for cube in old.cubes for name in cube["relative_to"].values)
    return fresh, under_options(stored.name, stored.of_models(wanted), protocol, options)


def _find(
    paths: Paths, protocol: Protocol | PathLike | None, options: dict[str, Any]
) -> tuple[list[InputFile], list[InputFile]]:
    """The archives and the files of records."""
    # `columns` may name a metric that only an archive knows.
    naming = {name: value for name, value in options.items() if name != "columns"}
    asked = with_options(Protocol() if protocol is None else load_protocol(protocol), naming)
    archives: list[InputFile] = []
    tables: list[InputFile] = []
    for file in find_files(paths, [spec.name for spec in asked.metrics] or asked.named_metrics):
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
    options: dict[str, Any],
) -> "Tasks":
    switch("replace", replace)
    if not archives:
        return records.read_files(tables, options, protocol=protocol)
    from rpx_xr.io.archived import read_beside

    return read_beside(archives, tables, protocol, replace, options)
