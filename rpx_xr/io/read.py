"""`read`: files of records and archives, joined into one board."""

from collections.abc import Iterable, Mapping
from typing import Any

import xarray as xr

from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError
from rpx_xr.files import PathLike, is_archive
from rpx_xr.io import records
from rpx_xr.io.archive.board import StoredBoard
from rpx_xr.io.archived import read_beside
from rpx_xr.io.harnesses import without_by_products
from rpx_xr.io.paths import InputFile, find_files
from rpx_xr.protocol import Protocol, load_protocol
from rpx_xr.protocol.groups import check_groups
from rpx_xr.protocol.options import OPTIONS, takes_read_options
from rpx_xr.protocol.overrides import with_options
from rpx_xr.protocol.protocol import ROLES
from rpx_xr.protocol.values import switch

Paths = PathLike | Iterable[PathLike]
Options = Mapping[str, Any]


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
    archives, tables = find_inputs(paths, protocol, options)
    if len(archives) == 1 and not (tables or options or protocol or switch("replace", replace)):
        return StoredBoard(archives[0].path, lazy=False).cube()
    board = read_found(archives, tables, protocol, replace, options)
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
    board = read_found(*find_inputs(paths, protocol, options), protocol, replace, options)
    return _with_groups_checked(board, protocol, options)


def asked_protocol(protocol: Protocol | PathLike | None, options: Options) -> Protocol:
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


def find_inputs(
    paths: Paths, protocol: Protocol | PathLike | None, options: Options
) -> tuple[list[InputFile], list[InputFile]]:
    """The archives and the files of records."""
    asked = asked_protocol(protocol, options)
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


def read_found(
    archives: list[InputFile],
    tables: list[InputFile],
    protocol: Protocol | PathLike | None,
    replace: bool,
    options: Options,
) -> Tasks:
    """The board from what `find_inputs` gave."""
    switch("replace", replace)
    if archives:
        return read_beside(archives, tables, protocol, replace, options)
    return records.read_files(tables, options, protocol=protocol)


def _with_groups_checked(
    board: Tasks, protocol: Protocol | PathLike | None, options: Options
) -> Tasks:
    """The groups that the caller gives must fit. Those that an archive has need not."""
    asked = asked_protocol(protocol, options)
    check_groups(asked.groups, asked.overall, list(map(str, board)))
    return board
