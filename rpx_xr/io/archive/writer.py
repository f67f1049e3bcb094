"""Writing an archive."""

import functools
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.files import PathLike, replacing
from rpx_xr.io.archive import layout
from rpx_xr.io.archive.contents import Archivable, check_text, encode_attributes, split
from rpx_xr.io.archive.seal import append_seal

BLOCK_BYTES = 4 * 2**20
# Below this, a compressed variable's index takes more room than compression saves.
COMPRESS_FROM_BYTES = 2048

# For other programs' eyes, where the object has no description of its own.
LONG_NAMES = {
    "value": "mean of the metric over the cell's rows",
    "model": "model",
    "task": "task",
    "scene": "scene",
    "phase": "phase",
    "metric": "metric",
    "other": "model that the difference is taken from",
    "statistic": "statistic",
    "transition": "pair of phases",
    "tier": "difficulty tier",
    "term": "term of the mixed design",
    "draw": "index of the resample",
    "resampled": "value of the statistic in the resample",
    "phase_order": "position of the phase in the task",
    "metric_order": "position of the metric in the task",
    "best": "metric value with desirability 1",
    "worst": "metric value with desirability 0",
    "weight": "weight of the metric in JEDI",
    "theoretical": "whether the best value is a theoretical limit",
    "scene_tier": "difficulty tier of the scene",
    "scene_cluster": "cluster of the scene",
    "scene_in_task": "whether the scene belongs to the task",
    "jedi_floor": "lowest desirability",
    "condition_warning": "condition number above which a run gets a note",
    "condition_limit": "condition number above which a run is collinear",
}


def save(results: Archivable, path: PathLike) -> None:
    """Write a DataTree, Dataset or DataArray to a compressed NetCDF-4 archive.

    `load` gives the identical object back. Lazy results are computed once and written block by
    block, by this process alone. If the write fails, a file already at `path` stays as it was.
    """
    contents, groups = split(results)
    with replacing(path) as temporary, _new_file(temporary) as file:
        columns: list[_Column] = []
        contents["groups"] = {
            name: _declare_group(file, name, dataset, columns) for name, dataset in groups.items()
        }
        _fill(columns)
        text = json.dumps(contents, separators=(",", ":"))
        with _writing():
            if "Conventions" not in file.ncattrs():
                file.setncattr("Conventions", "CF-1.11")
            file.setncattr(layout.CONTENTS_ATTRIBUTE, text)
            file.setncattr(layout.CHECKSUM_ATTRIBUTE, layout.header_checksum(file, text))


@contextmanager
def _writing() -> Iterator[None]:
    """Hold the library's lock, and report its failures, such as a full disk, as the system's."""
    with layout.LIBRARY_LOCK:
        try:
            yield
        except (RuntimeError, AttributeError) as error:
            raise OSError(str(error)) from error


@contextmanager
def _new_file(path: Path) -> Iterator[Any]:
    with _writing():
        file = layout.open_netcdf(path, "w")
        file.setncattr(layout.VERSION_ATTRIBUTE, np.int32(layout.FORMAT_VERSION))
    try:
        yield file
    except BaseException:
        with suppress(OSError), _writing():
            file.close()
        raise
    with _writing():
        file.close()
    with path.open("rb+") as raw:
        append_seal(raw)


def _declare_group(
    file: Any, path: str, dataset: xr.Dataset, columns: list["_Column"]
) -> dict[str, Any]:
    """Make a group, add its variables to `columns`, and return its entry in the contents."""
    # CF lists coordinates with spaces between them, so such a name cannot be listed.
    auxiliary = {
        str(name): set(coordinate.dims)
        for name, coordinate in dataset.coords.items()
        if name not in dataset.dims and len(str(name).split()) == 1
    }
    unlisted = dict.fromkeys(auxiliary)
    with _writing():
        group = file if path == "/" else file.createGroup(path)
        for dimension, size in dataset.sizes.items():
            group.createDimension(dimension, size)
    variables = {}
    for name, variable in dataset.variables.items():
        is_data = name in dataset.data_vars
        listed = [key for key, dims in auxiliary.items() if is_data and dims <= set(variable.dims)]
        for key in listed:
            unlisted.pop(key, None)
        column = _Column(group, str(name), variable, listed)
        role = "data" if is_data else "index" if name in dataset.xindexes else "coordinate"
        column.entry["role"] = role
        variables[name] = column.entry
        columns.append(column)
    attributes = encode_attributes(dataset.attrs, f"the group {path!r}", {})
    with _writing():
        _set_attributes(group, attributes, {"coordinates": " ".join(unlisted)})
    return {"attrs": _kinds(attributes), "variables": variables}


class _Column:
    """A variable on its way into the file. `entry` is its part of the contents."""

    def __init__(self, group: Any, name: str, source: xr.Variable, coordinates: list[str]) -> None:
        self.group, self.name, self.source = group, name, source
        dtype = source.dtype
        self.is_text = layout.is_text(dtype)
        self.stored_dtype = layout.stored_dtype(dtype)
        decoding = layout.decoding_attributes(dtype)
        self.attributes = encode_attributes(source.attrs, repr(name), decoding)
        self.hints = decoding | {
            "long_name": LONG_NAMES.get(name, ""),
            "coordinates": " ".join(coordinates),
        }
        self.entry: dict[str, Any] = {
            "dtype": layout.dtype_name(dtype),
            "dims": source.dims,
            "shape": source.shape,
            "attrs": _kinds(self.attributes),
        }

    def declare(self, shape: tuple[int, ...], start: tuple[int, ...]) -> None:
        """Make the stored variable, with blocks of the shape `start` or as much less as fits."""
        block = [max(size, 1) for size in start]
        while layout.byte_size(block, self.stored_dtype) > BLOCK_BYTES:
            axis = next(axis for axis, size in enumerate(block) if size > 1)
            block[axis] = -(-block[axis] // 2)
        self.regions = list(layout.regions(shape, block))
        self.entry |= {"shape": shape, "block": block, "crc32": [None] * len(self.regions)}
        options: dict[str, Any] = {}
        if layout.byte_size(shape, self.stored_dtype) >= COMPRESS_FROM_BYTES:
            options = {"compression": "zlib", "complevel": 1, "chunksizes": block}
        dims = list(self.source.dims)
        with _writing():
            if self.is_text:
                dims.append(self.group.createDimension(f"{self.name}_utf8_bytes", shape[-1]).name)
            self.target = self.group.createVariable(
                self.name, self.stored_dtype, dims, chunk_cache=layout.NO_CACHE, **options
            )
            self.target.set_auto_maskandscale(False)
            self.target.set_auto_chartostring(False)
            _set_attributes(self.target, self.attributes, self.hints)

    def write_block(self, number: int, values: np.ndarray) -> None:
        stored = np.asarray(values).astype(self.stored_dtype, copy=False)
        self.entry["crc32"][number] = layout.block_checksum(stored)
        with _writing():
            self.target[self.regions[number] or ...] = stored

    def write(self, values: np.ndarray) -> None:
        for number, region in enumerate(self.regions):
            self.write_block(number, values[region])


def _fill(columns: list[_Column]) -> None:
    """Declare the variables first and write after, since NetCDF flushes at each change of mode."""
    ready, streams, gathered = [], [], []
    for column in columns:
        source = column.source
        if source.chunks is None or source.size == 0:
            ready.append((column, _declare_whole(column, source.to_numpy())))
        elif column.is_text:
            # The longest string sets the stored width, so text has to be whole first.
            gathered.append((column, np.empty(source.shape, object)))
        else:
            column.declare(source.shape, source.data.chunksize)
            blocks = source.data.rechunk(tuple(column.entry["block"]), method="tasks")
            streams.append((blocks, column.write_block))
    for column, text in gathered:
        blocks = column.source.data.rechunk(column.source.data.chunksize, method="tasks")
        regions = list(layout.regions(blocks.shape, blocks.chunksize))
        streams.append((blocks, functools.partial(_gather, text, regions)))
    for column, values in ready:
        column.write(values)
    if streams:
        from rpx_xr.io.archive.stream import stream_blocks

        stream_blocks(streams, "Saving")
    for column, text in gathered:
        column.write(_declare_whole(column, text))


def _gather(text: np.ndarray, regions: list[layout.Region], number: int, block: Any) -> None:
    text[regions[number] or ...] = block


def _declare_whole(column: _Column, values: np.ndarray) -> np.ndarray:
    if column.is_text:
        check_text(column.name, values)
        values = layout.text_to_characters(values)
    column.declare(values.shape, values.shape)
    return values


def _kinds(attributes: Mapping[str, tuple[str, Any]]) -> dict[str, str]:
    return {name: kind for name, (kind, _) in attributes.items()}


def _set_attributes(
    owner: Any, attributes: Mapping[str, tuple[str, Any]], hints: Mapping[str, str]
) -> None:
    """Store the object's own attributes, and the hints for other readers that they leave open."""
    own = {name: stored for name, (_, stored) in attributes.items()}
    owner.setncatts({name: hint for name, hint in hints.items() if hint} | own)
