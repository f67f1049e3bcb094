"""`combine`: the cells of several cubes, on shared axes."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.cube import schema
from rpx_xr.cube.schema import CORE, DIMS, dims_of, present
from rpx_xr.cube.tasks import Tasks, check_size, pack
from rpx_xr.cube.with_protocol import open_phases, recorded
from rpx_xr.errors import RpxError, listing
from rpx_xr.io.combine import coordinates
from rpx_xr.io.combine.attributes import Run, merged_attributes
from rpx_xr.io.combine.coordinates import InputCube, place
from rpx_xr.protocol.labels import DEFAULT_LABELS
from rpx_xr.protocol.phases import number_in
from rpx_xr.protocol.values import fold, switch, whole_number, within

# What two spellings of one label have in common, as "5" and "5.0" or the tiers "Easy" and "easy".
_IDENTITIES: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("model", "task", "scene", "scene_cluster"), whole_number),
    "phase": lambda label: fold(label) if number_in(label) is None else number_in(label),
    "scene_tier": fold,
}


def combine(cubes: Iterable[xr.DataArray | Tasks], *, replace: bool = False) -> Any:
    """Join cubes into the one that reading all their records at once would give.

    Cubes that disagree on a task's protocol, or on a scene's tier or cluster, are refused, and so
    is a cell that two of them hold. Chunked cubes are computed.

    Parameters
    ----------
    cubes
        Cubes, selections of them, labelled arrays, or `Tasks`.
    replace
        Whether a run (a model on a task) in a later cube replaces all of that run in earlier ones.

    Returns
    -------
    xarray.DataArray or Tasks
        A `Tasks` if any of `cubes` is one.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> cube = rx.from_records(rx.simulate(n_models=3, rng=0))
    >>> rx.combine([cube[2], cube[:2]]).identical(cube)
    True
    """
    if isinstance(cubes, xr.DataArray | Mapping | str) or not isinstance(cubes, Iterable):
        raise RpxError(
            f"cubes must be a list of cubes, not a {type(cubes).__name__}. "
            "The call is combine([first, second])."
        )
    named = [(f"cubes[{number}]", cube) for number, cube in enumerate(cubes)]
    if not named:
        raise RpxError("cubes is empty. Give combine at least one cube.")
    is_dense = not any(isinstance(cube, Tasks) for _, cube in named)
    joined = combine_named(named, replace=replace, is_dense=is_dense)
    return joined.to_cube() if is_dense else joined


def combine_named(
    named: Sequence[tuple[str, xr.DataArray | Tasks]], *, replace: bool, is_dense: bool = False
) -> Tasks:
    """`combine`, with the name by which messages call each cube, packed unless `is_dense`."""
    switch("replace", replace)
    given = [_cubes(name, own) for name, own in named]
    extra = dict.fromkeys(d for cubes in given for d in cubes[0].dims if d not in DIMS)
    dims, is_dense = (*extra, *DIMS), is_dense or bool(extra)
    labelled = [
        [_labelled(name, cube, dims) for cube in cubes]
        for (name, _), cubes in zip(named, given, strict=True)
    ]
    if is_dense:
        every = list(itertools.chain(*labelled))
        check_size({dim: len(set().union(*(c.indexes[dim] for c in every))) for dim in dims})

    boards: list[tuple[str, Tasks]] = []
    inputs: list[InputCube] = []
    replaced: list[set[Run]] = []
    taken: set[tuple[Any, ...]] = set()
    # From the last, since its runs replace the others'.
    for (name, own), cubes in reversed(list(zip(named, spelled_alike(labelled), strict=True))):
        with within(name):
            protocol = recorded(own.attrs, "protocol", dict)
            is_whole = isinstance(own, Tasks)
            board = Tasks(cubes if is_whole else map(schema.completed, cubes), attrs=own.attrs)
        boards.insert(0, (name, board))
        replaced.insert(0, set())
        undeclared = set(open_phases(board))
        for cube, whole in zip(cubes, board.cubes, strict=True):
            if "scene_in_task" not in cube.coords:
                whole = _with_scenes(whole, present(whole.variable, "scene"))
            if replace:
                whole = _without_runs(whole, taken, replaced[0])
            fixes_order = "phases" in protocol if protocol else "phase_order" in cube.coords
            inputs.insert(0, InputCube(name, whole, set(cube.coords), undeclared, fixes_order))

    tasks = sorted({task for _, board in boards for task in board})
    groups = [tasks] if is_dense else _packed(inputs, tasks)
    merged = [_merge(inputs if len(groups) == 1 else _within(inputs, group)) for group in groups]
    joined = Tasks(merged, models=sorted({model for c in merged for model in c.indexes["model"]}))
    joined.attrs = merged_attributes(boards, replaced, joined)
    return joined


def _cubes(name: str, given: object) -> list[xr.DataArray]:
    if not isinstance(given, xr.DataArray | Tasks):
        raise RpxError(
            f"{name} is a {type(given).__name__}, but combine takes cubes. Files go through "
            "read(paths), and the cube of results is Tasks.of(results)."
        )
    return given.cubes if isinstance(given, Tasks) else [given]


def _labelled(name: str, cube: xr.DataArray, dims: Sequence[Any]) -> xr.DataArray:
    """The cube along `dims`, which takes back the scalar coordinates that a selection leaves."""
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
            cube = cube.assign_coords({dim: cube[dim].variable.astype(str)})
        if (index := cube.get_index(dim)).has_duplicates:
            twice = listing(index[index.duplicated()].unique())
            raise RpxError(f"{name} has the {dim} {twice} more than once. Keep one of each.")
    with within(name):
        return schema.with_core_dims(cube).transpose(*dims)


def spelled_alike(boards: Sequence[Sequence[xr.DataArray]]) -> list[list[xr.DataArray]]:
    """Each board's cubes, with the labels that one read takes for the same spelled as at first."""
    respelled = [list(cubes) for cubes in boards]
    for name, identity in _IDENTITIES.items():
        known: set[str] = set()
        for cubes in respelled:
            labels = {
                number: cube.coords.variables[name]
                for number, cube in enumerate(cubes)
                if name in cube.coords and cube.coords.variables[name].dtype.kind == "U"
            }
            own = set().union(*(each.values.ravel().tolist() for each in labels.values()))
            fresh = sorted(own - known) if known else []
            earlier = {identity(label): label for label in sorted(known - own)} if fresh else {}
            same = {new: old for new in fresh if (old := earlier.pop(identity(new), None))}
            known |= own - same.keys()
            for number, each in labels.items() if same else ():
                text = np.array([same.get(label, label) for label in each.values.ravel().tolist()])
                cubes[number] = cubes[number].assign_coords(
                    {name: each.copy(data=text.reshape(each.shape))}
                )
    return respelled


def _with_scenes(cube: xr.DataArray, in_task: xr.Variable) -> xr.DataArray:
    return cube.assign_coords(scene_in_task=(dims_of("scene_in_task"), in_task.values))


def _without_runs(cube: xr.DataArray, taken: set[Any], replaced: set[Run]) -> xr.DataArray:
    """Less the runs that are `taken`, which are added to `replaced`. It then takes its own."""
    dims = cube.dims[: -len(CORE)]
    has = present(cube.variable, *map(str, dims))
    runs = list(itertools.product(*(cube.indexes[dim] for dim in dims)))
    lost = has & np.reshape([run in taken for run in runs], has.shape)
    taken.update(itertools.compress(runs, has.values.ravel()))
    if not lost.any():
        return cube
    left = {run[-2:] for run in itertools.compress(runs, (has & ~lost).values.ravel())}
    replaced.update({run[-2:] for run in itertools.compress(runs, lost.values.ravel())} - left)
    rest = cube.copy(deep=False, data=cube.variable.where(~lost).values)
    # A selection of models remembers the other models' scenes, which fix its draws.
    emptied = present(cube.variable, "scene") & ~present(rest.variable, "scene")
    return _with_scenes(rest, rest["scene_in_task"].variable & ~emptied)


def _used(cube: xr.DataArray) -> dict[str, np.ndarray]:
    """For each dimension but `task`, (task, label): whether the task has the label."""
    coords = cube.coords.variables
    return {
        "model": present(cube.variable, "model").values.T,
        "scene": coords["scene_in_task"].values,
        **{dim: ~np.isnan(coords[f"{dim}_order"].values) for dim in ("phase", "metric")},
    }


def _packed(inputs: Sequence[InputCube], tasks: list[str]) -> list[list[str]]:
    labels: dict[str, list[set[str]]] = {task: [set(), set(), set(), set()] for task in tasks}
    for each in inputs if len(tasks) > 1 else ():
        for axis, (dim, used) in enumerate(_used(each.cube).items()):
            own = each.cube[dim].values
            for task, mask in zip(each.cube.indexes["task"], used, strict=True):
                labels[task][axis].update(own[mask].tolist())
    return [tasks[group.start : group.stop] for group in pack(list(labels.values()))]


def _within(inputs: Sequence[InputCube], tasks: list[str]) -> list[InputCube]:
    """What the inputs have of these tasks, with only the models that have a run in them."""
    found, wanted = [], set(tasks)
    for each in inputs:
        is_wanted = [task in wanted for task in each.cube.coords.variables["task"].values]
        if any(is_wanted):
            cube = each.cube if all(is_wanted) else each.cube.isel(task=np.flatnonzero(is_wanted))
            has_run = present(cube.variable, "model").values.any(axis=1)
            cube = cube if has_run.all() else cube.isel(model=has_run)
            found.append(dataclasses.replace(each, cube=cube))
    return found


def _merge(inputs: Sequence[InputCube]) -> xr.DataArray:
    """One cube from inputs along the same dimensions."""
    axes: dict[Any, pd.Index] = {}
    for dim in inputs[0].cube.dims[:-2]:
        indexes = (
            cube.indexes[dim][cube["scene_in_task"].values.any(axis=0) if dim == "scene" else ...]
            for cube in (each.cube for each in inputs)
        )
        axes[dim] = functools.reduce(pd.Index.union, indexes).sort_values()
    orders = {dim: coordinates.orders_by_task(inputs, dim) for dim in ("phase", "metric")}
    is_open = {"phase": coordinates.open_tasks(inputs, orders["phase"]), "metric": {}}
    rows = {
        dim: [coordinates.merged_order(t, own[t], dim, is_open[dim].get(t)) for t in axes["task"]]
        for dim, own in orders.items()
    }
    for dim, own in rows.items():
        axes[dim] = pd.Index(list(dict.fromkeys(itertools.chain(*own))))
    check_size({dim: len(labels) for dim, labels in axes.items()})

    coords = coordinates.merged_coordinates(inputs, axes)
    for dim, own in rows.items():
        order = [[row.get(label, np.nan) for label in axes[dim]] for row in own]
        coords[f"{dim}_order"] = (("task", dim), np.array(order, float))
    with_cells = map(is_open["phase"].get, axes["task"])
    inferred = [row.keys() == own for row, own in zip(rows["phase"], with_cells, strict=True)]
    coords["phases_inferred"] = ("task", inferred)
    for dim, axis in axes.items():
        labels = np.array(axis.tolist(), str) if dim in DIMS else axis
        coords[dim] = (dim, labels, inputs[0].cube.coords.variables[dim].attrs)
    cube = xr.DataArray(_merged_cells(inputs, axes), coords, list(axes), name="value")
    for dim, by_task in orders.items():
        for task in sorted(by_task.keys() - is_open[dim].keys()):
            coordinates.check_complete(cube, task, by_task[task], dim)
    return schema.mark_rare_phases(cube)


def _merged_cells(inputs: Sequence[InputCube], axes: Mapping[Any, pd.Index]) -> np.ndarray:
    """The values, laid in place: `xr.merge` would first pad every input to the result's size."""
    values = np.full([len(labels) for labels in axes.values()], np.nan)
    for each in inputs:
        places = {dim: axis.get_indexer(each.cube.indexes[dim]) for dim, axis in axes.items()}
        cube = each.cube.isel({dim: at >= 0 for dim, at in places.items() if (at < 0).any()})
        rows, *others = (at[at >= 0] for at in places.values())
        within_row, coords = np.ix_(*others), cube.coords.variables
        unused = coords["phase_order"].isnull() | coords["metric_order"].isnull()
        is_used = ~unused.values[:, None]
        for number, (row, own) in enumerate(zip(rows, cube.values, strict=True)):
            held, is_cell = values[row][within_row], is_used & ~np.isnan(own)
            if (clashes := is_cell & ~np.isnan(held)).any():
                raise _repeated_cell(inputs, each, cube, (number, *np.argwhere(clashes)[0]))
            values[row][within_row] = np.where(is_cell, own, held)
    return values


def _repeated_cell(
    inputs: Sequence[InputCube], later: InputCube, cube: xr.DataArray, at: Sequence[int]
) -> RpxError:
    cell = {dim: [cube.indexes[dim][index]] for dim, index in zip(cube.dims, at, strict=True)}
    earlier = next(each for each in inputs if each.cube.reindex(cell).notnull().any())
    return RpxError(
        f"The run of {place(cube.indexes, cube.dims[:-3], at[:-3])} is already in {earlier.name}, "
        f"and {later.name} has it again: both have the cell of "
        f"{place(cube.indexes, cube.dims[-3:-1], at[-3:-1])}. To replace the earlier run, pass "
        "replace=True / --replace. To keep both, give the models different names."
    )
