"""Writing an archive: its header, then its groups through `to_netcdf`, then its checksum."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
import numpy as np
import xarray as xr

from rpx_xr.analysis.schedule import compute
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError
from rpx_xr.files import Fingerprint, PathLike, check_writable, replacing
from rpx_xr.io.archive import encoding, header, netcdf
from rpx_xr.progress import progress

Archivable = xr.DataTree | xr.Dataset | xr.DataArray | Tasks

# Less than this is compressed in a few milliseconds, which is what a dask task would add to it.
_IN_BLOCKS_FROM_BYTES = 2**18


def save(results: Archivable, path: PathLike) -> None:
    """Write a compressed NetCDF-4 archive, from which `load` gives the identical object.

    Parameters
    ----------
    results
        A DataTree, Dataset, DataArray or `Tasks`. Lazy results are computed first, and then written
        by this process alone.
    path
        The file. One that is already there is replaced, and stays as it was if the write fails.

    Examples
    --------
    >>> import pathlib, tempfile, rpx_xr as rx
    >>> summary = rx.summarize(rx.from_records(rx.simulate(n_models=2, rng=0)))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rx.save(summary, pathlib.Path(folder, "summary.nc"))
    ...     rx.load(pathlib.Path(folder, "summary.nc")).identical(summary)
    True
    """
    save_over(results, path, None)


def save_over(results: Archivable, path: PathLike, seen: Fingerprint | None) -> None:
    """`save`, which is refused if `path` has changed since it had the fingerprint `seen`."""
    contents, datasets = _split(results)
    # What cannot be saved is refused before a long computation, and not after it.
    contents["groups"] = {name: encoding.listing(name, group) for name, group in datasets.items()}
    check_writable(path)
    if any(map(dask.is_dask_collection, datasets.values())):
        datasets = dict(zip(datasets, compute(tuple(datasets.values()), "Computing"), strict=True))
    stored = encoding.encoded_groups(datasets)
    contents["crc32"] = encoding.values_checksum(datasets.values())
    with replacing(path, seen) as temporary:
        with _plainly_named(temporary) as plain:
            _write(plain, contents, stored)
        header.seal(temporary)


def _split(results: Archivable) -> tuple[dict[str, Any], dict[str, xr.Dataset]]:
    """What kind of object `results` is, and its Datasets by group path."""
    if isinstance(results, Tasks):
        groups = {f"/{path}": group for path, group in results.to_groups().items()}
        return {"kind": "Tasks", "name": None}, {"/": xr.Dataset()} | groups
    if isinstance(results, xr.DataTree):
        groups = {"/": results.to_dataset()} | {
            f"/{node.relative_to(results)}": node.to_dataset(inherit=False)
            for node in results.descendants
        }
        return {"kind": "DataTree", "name": results.name}, groups
    if isinstance(results, xr.Dataset):
        return {"kind": "Dataset", "name": None}, {"/": results}
    if not isinstance(results, xr.DataArray):
        raise RpxError(
            "results must be a DataTree, Dataset, DataArray or Tasks, not a "
            f"{type(results).__name__}. The call is save(results, path)."
        )
    name = results.name
    if not isinstance(name, str | None):
        raise RpxError(f"Cannot save an array named {name!r}. Rename it with a string.")
    is_free = encoding.is_name(name) and name not in (*results.coords, *results.dims)
    dataset = results.to_dataset(name=name if is_free else "unnamed_values")
    return {"kind": "DataArray", "name": name}, {"/": dataset}


@contextmanager
def _plainly_named(file: Path) -> Iterator[Path]:
    """Where the library can write `file`: itself, or a file elsewhere that is then copied to it.

    The library takes a backslash for a "/", and on Windows fails in a folder whose name is not
    ASCII (netcdf4-python #1482), as the user's temporary folder may be too.
    """

    def is_plain(path: object) -> bool:
        return str(path).isascii() and "\\" not in str(path).replace(os.sep, "/")

    if is_plain(file):
        yield file
        return
    folders = filter(is_plain, (tempfile.gettempdir(), os.environ.get("PUBLIC", "/tmp")))
    with tempfile.TemporaryDirectory(dir=next(folders, None)) as folder:
        yield (plain := Path(folder, "archive.tmp"))
        shutil.copyfile(plain, file)


def _write(path: Path, contents: Mapping[str, Any], groups: Mapping[str, xr.Dataset]) -> None:
    """Ctrl-C is let in between groups, and between the blocks of a large variable."""
    total_bytes, written_bytes = sum(group.nbytes for group in groups.values()), 0

    def before_block(block: np.ndarray) -> np.ndarray:
        nonlocal written_bytes
        allow_signals()
        report(written_bytes / total_bytes)
        written_bytes += block.nbytes
        return block

    tree = xr.DataTree.from_dict(
        {name: _in_blocks(group, before_block) for name, group in groups.items()}
    )
    try:
        with (
            progress("Saving") as report,
            netcdf.library() as allow_signals,
            dask.config.set(scheduler=dask.get),  # in this thread: workers may not see the file
        ):
            header.begin(path, contents)
            encodings = _BetweenGroups(allow_signals)
            tree.to_netcdf(path, mode="a", engine="netcdf4", encoding=encodings)
    except (RuntimeError, AttributeError) as error:  # how netCDF4 reports a full disk
        raise OSError(str(error)) from error


class _BetweenGroups(dict):
    """An empty `encoding` that calls a function when `to_netcdf` looks its next group up in it.

    Declaring the variables of 57 tasks takes over a second, and has no other safe place to stop.
    """

    def __init__(self, call: Callable[[], None]) -> None:
        self._call = call

    def get(self, *_: Any) -> None:  # type: ignore[override]
        self._call()


def _in_blocks(group: xr.Dataset, before_block: Callable[[np.ndarray], np.ndarray]) -> xr.Dataset:
    """The group with each large variable as a dask array, whose blocks pass through a function."""

    def in_blocks(variable: xr.Variable) -> xr.Variable:
        values = variable.values
        source = netcdf.BlockSource(
            lambda region: before_block(values[region]), values.shape, values.dtype
        )
        return variable.copy(deep=False, data=source.to_dask(netcdf.block_shape(values)))

    variables = group.data_vars.variables.items()
    return group.assign(
        {name: in_blocks(v) for name, v in variables if v.nbytes >= _IN_BLOCKS_FROM_BYTES}
    )
