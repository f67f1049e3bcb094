"""Writing an archive through xarray's NetCDF store."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
from xarray.backends import NetCDF4DataStore

from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError
from rpx_xr.files import Fingerprint, PathLike, replacing
from rpx_xr.io.archive import header, netcdf
from rpx_xr.io.archive.encoding import encoded, group_of, is_lazy, is_name
from rpx_xr.progress import progress

Archivable = xr.DataTree | xr.Dataset | xr.DataArray | Tasks


def save(results: Archivable, path: PathLike) -> None:
    """Write a compressed NetCDF-4 archive, from which `load` gives the identical object.

    Parameters
    ----------
    results
        A DataTree, Dataset, DataArray or `Tasks`. Lazy results are computed once and written block
        by block, by this process alone.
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
    groups = {name: group_of(name, dataset) for name, dataset in datasets.items()}
    contents["groups"] = {name: group.listed for name, group in groups.items()}
    with replacing(path, seen) as temporary:
        with _plainly_named(temporary) as plain, ExitStack() as closing:
            with _writing():
                closing.callback(_close, file := netCDF4.Dataset(plain, "w"))
                header.write(file, contents)
                for name, group in groups.items():
                    _group(file, name).setncatts(group.attrs)
            _write(file, {name: group.variables for name, group in groups.items()})
        header.fill_in_checksum(temporary)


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
    is_free = is_name(name) and name not in (*results.coords, *results.dims)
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


@contextmanager
def _writing() -> Iterator[Callable[[], None]]:
    """Enter the library, and report its failures, such as a full disk, as the system's."""
    try:
        with netcdf.library() as allow_signals:
            yield allow_signals
    except (RuntimeError, AttributeError) as error:
        raise OSError(str(error)) from error


def _close(file: netCDF4.Dataset) -> None:
    with _writing():
        file.close()


def _group(file: netCDF4.Dataset, path: str) -> Any:
    return file if path == "/" else file.createGroup(path)


def _write(file: netCDF4.Dataset, groups: Mapping[str, Mapping[Any, xr.Variable]]) -> None:
    """What `to_netcdf` does, but with every variable declared before any value is written.

    `to_netcdf` takes three times as long, since the library flushes the file between the two. It
    would also write lazy values from dask's workers, and others in calls too long for a signal.
    """
    writes: list[tuple[Any, Any, Sequence[int]]] = []  # values, their target, a block's shape
    gathered: dict[str, dict[Any, xr.Variable]] = {}
    with _writing() as allow_signals:
        for path, variables in groups.items():
            own = {}
            for name, variable in variables.items():
                if variable.dtype.kind in "OUT" and is_lazy(variable.data):
                    # The longest string sets the stored width, so lazy text is written once whole.
                    whole = np.empty(variable.shape, variable.dtype)
                    gathered.setdefault(path, {})[name] = variable.copy(data=whole)
                    writes.append((variable.data, whole, variable.data.chunksize))
                else:
                    own[name] = encoded(name, variable)
            writes += _declare(_group(file, path), own)
            allow_signals()
        for values, target, block in (write for write in writes if not is_lazy(write[0])):
            for region in netcdf.regions(values.shape, block):
                target[region or ...] = values[region]
                allow_signals()
    if lazy := [write for write in writes if is_lazy(write[0])]:
        _write_lazy(lazy)
    if gathered:
        _write(file, gathered)


def _declare(group: Any, variables: Mapping[Any, xr.Variable]) -> list[tuple[Any, Any, Any]]:
    writes = []

    def add(values: Any, target: Any) -> None:
        block = variables[target.variable_name].encoding.get("chunksizes", values.shape)
        writes.append((values, target, block))

    NetCDF4DataStore(group, mode="w").store(variables, {}, writer=SimpleNamespace(add=add))
    return writes


def _write_lazy(writes: Sequence[tuple[Any, Any, Sequence[int]]]) -> None:
    """Compute the values in one graph, and write each block from this thread as it finishes."""
    import dask
    from dask.callbacks import Callback
    from dask.highlevelgraph import HighLevelGraph

    from rpx_xr.analysis import schedule

    arrays = [values.rechunk(tuple(block), method="tasks") for values, _, block in writes]
    name, waiting = f"save-{uuid.uuid4().hex}", {}
    tasks: dict[Any, Any] = {}
    for array, (_, target, block) in zip(arrays, writes, strict=True):
        sources = dask.core.flatten(array.__dask_keys__())
        for source, region in zip(sources, netcdf.regions(array.shape, block), strict=True):
            waiting[key := (name, len(tasks))] = target, region
            tasks[key] = (_boxed, source)
    graph, keys = HighLevelGraph.from_collections(name, tasks, arrays).cull(set(tasks)), [*tasks]

    with progress("Saving") as report:

        def deliver(key: Any, box: list[Any], *_: Any) -> None:
            if key in waiting:
                target, region = waiting.pop(key)
                with _writing():
                    target[region or ...] = np.asarray(box.pop())
                report(1 - len(waiting) / len(keys))

        if (client := schedule.active_client()) is None:
            get = dask.base.get_scheduler() or schedule.on_threads
            callbacks = [*Callback.active, (None, None, None, deliver, None)]
            for key, box in zip(keys, get(graph, keys, callbacks=callbacks), strict=True):
                deliver(key, box)  # A scheduler need not call back.
            return

        from distributed import as_completed

        with schedule.cluster_errors(client):
            futures = client.get(graph, keys, sync=False)
            try:
                for future in as_completed(futures):
                    deliver(future.key, list(future.result()))
                    future.release()
            finally:
                client.cancel([future for future in futures if future.key in waiting])


def _boxed(block: Any) -> list[Any]:
    """A block that can be taken away while the scheduler still holds the task's result."""
    return [block]
