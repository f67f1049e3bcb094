"""The public `read`: records files and archives, joined into one cube."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import xarray as xr

from rpx_xr.errors import RpxError
from rpx_xr.files import PathLike
from rpx_xr.records import expand_paths, read_files

Paths = PathLike | Iterable[PathLike]


def read(
    paths: Paths,
    *,
    metrics: Any = None,
    protocol: Any = None,
    phases: Any = None,
    columns: Any = None,
    bounds: Any = None,
    missing: str = "raise",
    shards: bool = False,
    replace: bool = False,
) -> xr.DataArray:
    """The cube of a file, glob, folder or list of them: records, archives or both."""
    files = expand_paths(paths)
    cubes = [_archived_cube(file) for file in files if _is_archive(file)]
    if records := [file for file in files if not _is_archive(file)]:
        cubes.append(
            read_files(
                records,
                metrics=metrics,
                protocol=protocol,
                phases=phases,
                columns=columns,
                bounds=bounds,
                missing=missing,
                shards=shards,
            )
        )
    if len(cubes) == 1:
        return cubes[0]
    from rpx_xr.records.combine import combine

    return combine(cubes, replace=replace)


def check_outputs(paths: Paths, outputs: Iterable[PathLike], cube: xr.DataArray) -> None:
    """Refuse an output that would overwrite an input's records."""
    for file in expand_paths(paths):
        for output in map(Path, outputs):
            if output.exists() and output.samefile(file) and not _is_archive(file):
                raise RpxError(f"The output {output} is one of the inputs. Choose another name.")


def _is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".nc"


def _archived_cube(path: Path) -> xr.DataArray:
    from rpx_xr.archive import load

    archived = load(path, lazy=False)
    return archived["cube"]["value"] if isinstance(archived, xr.DataTree) else archived
