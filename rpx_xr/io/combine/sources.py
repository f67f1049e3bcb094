"""The cubes that are to be joined, made alike: complete, stacked, and with one spelling."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.cube.recorded import open_phases, recorded
from rpx_xr.cube.schema import DIMS, completed, dims_of, labels_of, present
from rpx_xr.cube.seeds import SEED, SEED_LABEL
from rpx_xr.cube.tasks import Tasks, check_size, trainings_of
from rpx_xr.errors import RpxError, listing
from rpx_xr.io.records.labels import label_array
from rpx_xr.protocol.labels import DEFAULT_LABELS, number_in
from rpx_xr.protocol.values import fold, whole_number, within

# What two spellings of one label have in common, as "5" and "5.0" or the tiers "Easy" and "easy".
# Models and tasks that differ so are a doubt, which reading raises.
_IDENTITIES: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("scene", "scene_cluster", SEED_LABEL), whole_number),
    "phase": lambda label: fold(label) if number_in(label) is None else number_in(label),
    "scene_tier": fold,
}


@dataclasses.dataclass(eq=False)
class Source:
    """One of the things that are joined, and what was known of it before it was completed."""

    name: str  # for messages
    board: Tasks
    stated: Collection[Any]  # The coordinates that it came with, and not by default.
    open_phases: Collection[str]  # The tasks whose phases nobody declared.
    fixes_order: bool  # Someone chose the phases' order, which otherwise is that of the first rows.


# The cubes that become one, each with the source that it is from.
Parts = Sequence[tuple[Source, xr.DataArray]]


def sources_of(named: Sequence[tuple[str, Any]], is_dense: bool) -> list[Source]:
    """The sources of these cubes or `Tasks`, which the caller's objects do not see changed."""
    for name, given in named:
        if not isinstance(given, xr.DataArray | Tasks):
            raise RpxError(
                f"{name} is a {type(given).__name__}, but combine takes cubes. Files go through "
                "read(paths), and the cube of results is Tasks.of(results)."
            )
    boards = [given.cubes if isinstance(given, Tasks) else [given] for _, given in named]
    users_dims = dict.fromkeys(
        dim for cubes in boards for dim in cubes[0].dims if dim not in (*DIMS, SEED)
    )
    boards = [
        [_labelled(name, cube, (*users_dims, *DIMS)) for cube in cubes]
        for (name, _), cubes in zip(named, boards, strict=True)
    ]
    if is_dense or users_dims:  # Before any chunked cube is computed.
        cubes = [cube for board in boards for cube in board]
        dims = (*users_dims, *DIMS)
        check_size({d: len({x for c in cubes for x in c.get_index(d).tolist()}) for d in dims})
    sources = [_source(*pair, cubes) for pair, cubes in zip(named, boards, strict=True)]
    respelled = spelled_alike(source.board.cubes for source in sources)
    for source, cubes in zip(sources, list(respelled), strict=True):
        source.board.cubes = cubes
    return sources


def _labelled(name: str, cube: xr.DataArray, dims: Sequence[Any]) -> xr.DataArray:
    """The cube along `dims`, also where a selection has left one of them as a scalar."""
    if SEED in cube.coords and cube[SEED].ndim == 0 and SEED_LABEL not in cube.coords:
        cube = cube.expand_dims(SEED)
    for dim in dims:
        if dim in DEFAULT_LABELS and dim not in (*cube.dims, *cube.coords):
            cube = cube.assign_coords({dim: DEFAULT_LABELS[dim]})
        if dim not in cube.coords or cube.coords.variables[dim].dims not in ((), (dim,)):
            raise RpxError(
                f"{name} has no {dim!r} labels, which combine needs to align it with the others. "
                f"Give them with assign_coords({dim}=...)."
            )
        if dim not in cube.dims:
            cube = cube.expand_dims(dim)
        if dim in DIMS and cube.coords.variables[dim].dtype.kind != "U":
            cube = cube.assign_coords({dim: label_array(cube[dim].values)})
        if dim != "model" or SEED_LABEL not in cube.coords:  # Stacked seeds repeat their model.
            _check_distinct(name, dim, cube.get_index(dim))
    return cube


def _check_distinct(name: str, noun: str, labels: pd.Index) -> None:
    if labels.has_duplicates:
        twice = listing(labels[labels.duplicated()].unique())
        raise RpxError(f"{name} has the {noun} {twice} more than once. Keep one of each.")


def _source(name: str, given: xr.DataArray | Tasks, cubes: list[xr.DataArray]) -> Source:
    stated = set(cubes[0].coords)
    with within(name):
        if not isinstance(given, Tasks):
            cubes = [completed(cubes[0])]
        if "scene_in_task" not in stated:
            cubes = [with_scenes(cubes[0], present(cubes[0].variable, "scene"))]
        board, protocol = Tasks(cubes, attrs=given.attrs), recorded(given.attrs, "protocol", dict)
    for cube in (cube for cube in cubes if SEED_LABEL in cube.coords):
        _check_distinct(name, "training", pd.Index(list(map(training_name, trainings_of(cube)))))
    fixes_order = "phases" in protocol if protocol else "phase_order" in stated
    return Source(name, board, stated, set(open_phases(board)), fixes_order)


def training_name(training: tuple[Any, str]) -> str:
    model, seed = training
    return f"{model}, seed {seed}" if seed else str(model)


def with_scenes(cube: xr.DataArray, in_task: xr.Variable) -> xr.DataArray:
    return cube.assign_coords(scene_in_task=(dims_of("scene_in_task"), in_task.values))


def spelled_alike(boards: Iterable[Sequence[xr.DataArray]]) -> Iterator[list[xr.DataArray]]:
    """Each board's cubes, with the labels that one read takes for the same spelled as at first."""
    seen: dict[str, set[str]] = {name: set() for name in _IDENTITIES}
    for cubes in map(list, boards):
        for name, identity in _IDENTITIES.items():
            tables = {
                number: cube.coords.variables[name]
                for number, cube in enumerate(cubes)
                if name in cube.coords and cube.coords.variables[name].dtype.kind == "U"
            }
            labels = {label for table in tables.values() for label in table.values.ravel().tolist()}
            # A label that no earlier board has may stand for one that this board lacks.
            unknown = sorted(labels - seen[name]) if seen[name] else []
            earlier = {identity(old): old for old in sorted(seen[name] - labels)} if unknown else {}
            respelling = {new: old for new in unknown if (old := earlier.pop(identity(new), None))}
            seen[name] |= labels - respelling.keys()
            if not respelling:
                continue
            for number, table in tables.items():
                text = np.reshape([respelling.get(x, x) for x in table.values.flat], table.shape)
                cubes[number] = cubes[number].assign_coords({name: (table.dims, text, table.attrs)})
        yield cubes


def labels_by_task(cubes: Iterable[xr.DataArray], name: str) -> dict[str, set[Any]]:
    """The labels of a coordinate that each task of these completed cubes uses.

    Under the name "training" they are the (model, seed) that have a cell in the task.
    """
    found: dict[str, set[Any]] = {}
    for cube in cubes:
        coords = cube.coords.variables
        if name in ("model", "training"):
            used = present(cube.variable, "model").values.T
        elif name.startswith("scene"):
            used = coords["scene_in_task"].values
        else:
            used = ~np.isnan(coords[f"{name}_order"].values)
        if name == "training":
            labels = np.fromiter(((str(m), seed) for m, seed in trainings_of(cube)), object)
        else:
            labels = coords[name].values if name in coords else labels_of(cube, name)
            labels = labels if labels.dtype.kind in "OU" else labels.astype(str)
        table = np.broadcast_to(labels, used.shape)
        for task, row, is_used in zip(labels_of(cube, "task"), table, used, strict=True):
            found.setdefault(str(task), set()).update(row[is_used].tolist())
    return found
