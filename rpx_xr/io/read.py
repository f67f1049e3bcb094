"""`read`: records files and archives, joined into one cube."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rpx_xr.errors import RpxError
from rpx_xr.files import PathLike
from rpx_xr.io import records
from rpx_xr.io.paths import find_files
from rpx_xr.protocol import Protocol, load_protocol
from rpx_xr.protocol.options import takes_read_options
from rpx_xr.protocol.values import within

if TYPE_CHECKING:
    import xarray as xr


def is_archive(path: Path) -> bool:
    return path.suffix.lower() in (".nc", ".nc4")


@takes_read_options
def read(
    paths: PathLike | Iterable[PathLike],
    *,
    protocol: Protocol | str | os.PathLike[str] | None = None,
    replace: bool = False,
    **options: Any,
) -> "xr.DataArray":
    """The cube of cell means (model, task, scene, phase, metric) from records, archives or both.

    Records beside an archive are read under the archive's protocol, so they need no options.
    `metrics`, `protocol`, `phases` and `bounds` apply to the archive too, and are refused where
    that would need the rows that it was made from.

    Parameters
    ----------
    paths
        A file, glob or folder, or a list of them: CSV, TSV, JSONL, JSON, Parquet, xlsx, the files
        of RPX's runner, or archives. A row has a `scene` or `scene_id`, a `phase` and the metrics;
        `model`, `task`, `difficulty` or `tier`, and `cluster` are optional.
    metrics
        The metrics of every task. By default, the protocol's vector for each task, else the
        columns that the catalogue knows.
    protocol
        A `Protocol` or the path of its TOML file. The default is the archive's, else RPX's.
    phases
        The phases of every task, in order.
    columns
        The records' column for a role or a metric, as ``{"scene": "dataset"}``.
    bounds
        The best and the worst value of a metric, as ``{"smape": (0, 200)}``.
    missing
        "raise", or "drop" to count and leave out rows with an empty or non-finite value.
    shards
        Whether several files of records may hold rows of the same cell.
    replace
        Whether a run in the records, or in a later archive, replaces that run in an archive.
    """
    if replace not in (True, False):
        raise RpxError(f"replace must be True or False, not {replace!r}.")
    files = find_files(paths, [getattr(name, "name", name) for name in options.get("metrics", ())])
    archives = [file.path for file in files if is_archive(file.path)]
    tables = [file for file in files if not is_archive(file.path)]
    rules = {name: options.get(name) for name in ("metrics", "phases", "bounds")}
    columns = options.get("columns")
    if not archives:
        return records.read_files(tables, options, protocol=protocol).to_cube()

    from rpx_xr.io import archived
    from rpx_xr.io.combine import combine_named

    protocol = None if protocol is None else load_protocol(protocol)
    named = [(str(file), archived.stored_cube(file)) for file in archives]
    if not tables:
        for name, cube in named:
            archived.check_columns(name, cube, protocol, columns)
    if protocol is not None or any(rule is not None for rule in rules.values()):
        named = [(name, archived.reread(name, cube, protocol, rules)) for name, cube in named]
    if len(files) == 1:
        return named[0][1]

    board = combine_named(named, replace=replace)
    if not tables:
        return board
    name = ", ".join(map(str, archives))
    with within(f"Under the protocol of {name}"):
        inherited = archived.protocol_for(board)
        added = records.read_files(
            tables, options, protocol=protocol, inherited=inherited
        ).to_cube()
    source = str(tables[0].path) if len(tables) == 1 else "the records"
    return combine_named([(name, board), (source, added)], replace=replace)
