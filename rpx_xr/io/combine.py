"""Joining cubes into the one that reading all their records at once would give.

`xr.merge` joins the cells and the coordinates, and refuses a conflict. Around it is what it cannot
know: which runs are replaced, that a cell is given once, the order of phases, and the provenance.
"""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.cube import schema
from rpx_xr.cube.recorded import joint_attributes, open_phases, recorded, without_runs
from rpx_xr.cube.schema import CORE, DIMS, SCHEMA, UNUSED, dims_of, present
from rpx_xr.cube.tasks import Tasks, check_size, pack
from rpx_xr.errors import RpxError, listing
from rpx_xr.protocol.labels import DEFAULT_LABELS, RPX_PHASES, number_in
from rpx_xr.protocol.values import fold, switch, whole_number, within

_SAME_PROTOCOL = "Read them with the same protocol and options."
_CELLS = "the cells"
# These follow from all the cells together.
_DERIVED = ("phase_order", "metric_order", "phase_rare", "phases_inferred")
# What two spellings of one label have in common, as "5" and "5.0" or the tiers "Easy" and "easy".
_IDENTITIES: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("model", "task", "scene", "scene_cluster"), whole_number),
    "phase": lambda label: fold(label) if number_in(label) is None else number_in(label),
    "scene_tier": fold,
}


@dataclasses.dataclass(eq=False)
class _Input:
    """A board, and what was known of it before its cubes were completed."""

    name: str
    board: Tasks
    stated: Collection[Any]  # The coordinates that it came with, and not by default.
    open_phases: Collection[str]  # The tasks whose phases nobody declared.
    fixes_order: bool  # Someone chose the phases' order, which otherwise is that of the first rows.


# The cubes that become one, each with the input that it is from.
Parts = Sequence[tuple[_Input, xr.DataArray]]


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
    named: Sequence[tuple[str, Any]], *, replace: bool, is_dense: bool = False
) -> Tasks:
    """`combine`, with the name by which messages call each cube, packed unless `is_dense`."""
    for name, own in named:
        if not isinstance(own, xr.DataArray | Tasks):
            raise RpxError(
                f"{name} is a {type(own).__name__}, but combine takes cubes. Files go through "
                "read(paths), and the cube of results is Tasks.of(results)."
            )
    given = [(name, own.cubes if isinstance(own, Tasks) else [own]) for name, own in named]
    extra = dict.fromkeys(dim for _, cubes in given for dim in cubes[0].dims if dim not in DIMS)
    labelled = [[_labelled(name, c, (*extra, *DIMS)) for c in cubes] for name, cubes in given]
    if is_dense := is_dense or bool(extra):
        _check_joint_size(list(itertools.chain(*labelled)))  # Before any is computed.
    inputs = list(map(_input, named, spelled_alike(labelled)))
    if switch("replace", replace):
        _drop_replaced_runs(inputs)
    parts = [(each, cube) for each in inputs for cube in each.board.cubes]
    merged = list(map(_merge, [parts] if is_dense else _packed(parts)))
    joined = Tasks(merged, models=sorted({model for c in merged for model in c.indexes["model"]}))
    joined.attrs = joint_attributes([(each.name, each.board) for each in inputs], joined, replace)
    return joined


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
    return cube if cube.dims == dims else cube.transpose(*dims)


def _check_joint_size(cubes: Sequence[xr.DataArray]) -> None:
    labels = {dim: [cube.get_index(dim).tolist() for cube in cubes] for dim in cubes[0].dims}
    check_size({dim: len(set().union(*own)) for dim, own in labels.items()})


def spelled_alike(boards: Iterable[Sequence[xr.DataArray]]) -> Iterator[list[xr.DataArray]]:
    """Each board's cubes, with the labels that one read takes for the same spelled as at first."""
    seen: dict[str, set[str]] = {name: set() for name in _IDENTITIES}
    for cubes in map(list, boards):
        for name, identity in _IDENTITIES.items():
            if name not in cubes[0].coords or cubes[0].coords.variables[name].dtype.kind != "U":
                continue
            tables = [cube.coords.variables[name] for cube in cubes]
            known, own = seen[name], {x for table in tables for x in table.values.ravel().tolist()}
            fresh = sorted(own - known) if known else []
            earlier = {identity(label): label for label in sorted(known - own)} if fresh else {}
            same = {new: old for new in fresh if (old := earlier.pop(identity(new), None))}
            known |= own - same.keys()
            for at, table in enumerate(tables if same else ()):
                text = np.reshape([same.get(x, x) for x in table.values.flat], table.shape)
                cubes[at] = cubes[at].assign_coords({name: table.copy(data=text)})
        yield cubes


def _input(named: tuple[str, xr.DataArray | Tasks], cubes: list[xr.DataArray]) -> _Input:
    (name, given), stated = named, set(cubes[0].coords)
    with within(name):
        if not isinstance(given, Tasks):
            cubes = [schema.completed(cubes[0])]
        if "scene_in_task" not in stated:
            cubes = [_with_scenes(cubes[0], present(cubes[0].variable, "scene"))]
        board, protocol = Tasks(cubes, attrs=given.attrs), recorded(given.attrs, "protocol", dict)
    fixes_order = "phases" in protocol if protocol else "phase_order" in stated
    return _Input(name, board, stated, set(open_phases(board)), fixes_order)


def _with_scenes(cube: xr.DataArray, in_task: xr.Variable) -> xr.DataArray:
    return cube.assign_coords(scene_in_task=(dims_of("scene_in_task"), in_task.values))


def _drop_replaced_runs(inputs: Sequence[_Input]) -> None:
    """Empty each run that a later input has. The boards are this module's own, unlike the cubes."""
    later: set[tuple[Any, ...]] = set()
    for board in (each.board for each in reversed(inputs)):
        own: set[tuple[Any, ...]] = set()
        for at, cube in enumerate(board.cubes):
            has = present(cube.variable, *map(str, cube.dims[: -len(CORE)]))
            runs = list(itertools.product(*(cube.indexes[dim] for dim in has.dims)))
            own.update(itertools.compress(runs, has.values.flat))
            if (lost := has & np.reshape([run in later for run in runs], has.shape)).any():
                rest = cube.copy(deep=False, data=cube.variable.where(~lost).values)
                # A selection of models remembers the other models' scenes, which fix its draws.
                emptied = present(cube.variable, "scene") & ~present(rest.variable, "scene")
                board.cubes[at] = _with_scenes(rest, rest["scene_in_task"].variable & ~emptied)
        gone = {run[-2:] for run in own & later} - {run[-2:] for run in own - later}
        board.attrs = without_runs(board.attrs, gone)
        later |= own


def labels_by_task(cubes: Iterable[xr.DataArray], name: str) -> dict[str, set[str]]:
    """The labels of a coordinate that each task of these completed cubes uses."""
    found: dict[str, set[str]] = {}
    for cube in cubes:
        coords = cube.coords.variables
        if name == "model":
            used = present(cube.variable, "model").values.T
        elif name.startswith("scene"):
            used = coords["scene_in_task"].values
        else:
            used = ~np.isnan(coords[f"{name}_order"].values)
        own = coords[name].values if name in coords else schema.labels_of(cube, name)
        table = np.broadcast_to(own.astype(str), used.shape)
        for task, labels, mask in zip(schema.labels_of(cube, "task"), table, used, strict=True):
            found.setdefault(str(task), set()).update(labels[mask].tolist())
    return found


def _packed(parts: Parts) -> Iterator[Parts]:
    """For each cube of the result, the parts less the labels that its tasks do not use."""
    along = {dim: labels_by_task((cube for _, cube in parts), dim) for dim in ("model", *CORE)}
    tasks = sorted(along["model"])
    owned = [set(cube.indexes["task"]) for _, cube in parts]
    for group in pack([[labels[task] for labels in along.values()] for task in tasks]):
        own = tasks[group.start : group.stop]
        used = {dim: set().union(*map(labels.__getitem__, own)) for dim, labels in along.items()}
        yield [
            (each, cube if own == tasks else _only(cube, used | {"task": set(own)}))
            for (each, cube), its_tasks in zip(parts, owned, strict=True)
            if not its_tasks.isdisjoint(own)
        ]


def _only(cube: xr.DataArray, labels: Mapping[str, set[str]]) -> xr.DataArray:
    masks = {dim: cube.get_index(dim).isin(own) for dim, own in labels.items()}
    return cube.isel({dim: mask for dim, mask in masks.items() if not mask.all()})


def _merge(parts: Parts) -> xr.DataArray:
    """One cube from parts along the same dimensions."""
    _check_joint_size([cube for _, cube in parts])
    given: dict[Any, list[xr.Variable]] = {}
    for _, cube in parts:
        for name, variable in cube.coords.variables.items():
            given.setdefault(name, []).append(variable)
    cell_dims, skipped = parts[0][1].dims, (*parts[0][1].dims, *_DERIVED)
    dims = {name: _dims(own, len(parts)) for name, own in given.items() if name not in skipped}
    stated, fallbacks = zip(*(_statements(*part, dims) for part in parts), strict=True)
    merged = _merged(stated)

    axes: dict[Any, pd.Index] = {dim: merged.indexes[dim] for dim in cell_dims[:-2]}
    axes["scene"] = axes["scene"][(merged.variables["scene_in_task"].values == 1).any(axis=0)]
    axes = {dim: labels.sort_values() for dim, labels in axes.items()}
    coords: dict[Any, Any] = {}
    dim: Any
    for dim in ("phase", "metric"):
        rows, is_inferred = zip(*_orders(parts, merged, axes["task"], dim), strict=True)
        axes[dim] = pd.Index(list(dict.fromkeys(itertools.chain(*rows))))
        table = [[row.get(label, np.nan) for label in axes[dim]] for row in rows]
        coords[f"{dim}_order"] = (("task", dim), np.array(table, float))
        coords.setdefault("phases_inferred", ("task", list(is_inferred)))

    merged = merged.reindex(axes)
    cells, merged = merged.variables[_CELLS], merged.drop_vars(_CELLS)
    for fallback in filter(None, fallbacks):
        merged = merged.combine_first(fallback.reindex(axes))
    for name in dims:
        coords[name] = (dims[name], _filled(merged, name, given[name]), given[name][0].attrs)
    for dim, axis in axes.items():
        coords[dim] = (dim, np.array(axis, str) if dim in DIMS else axis, given[dim][0].attrs)
    return schema.mark_rare_phases(xr.DataArray(cells, coords, name="value"))


def _dims(given: Sequence[xr.Variable], n_inputs: int) -> tuple[Any, ...]:
    """A coordinate's in the result. A scalar that differs between cubes describes their models."""
    dims = max((variable.dims for variable in given), key=len)
    is_known = dims or (len(given) == n_inputs and all(map(given[0].equals, given)))
    return dims if is_known else ("model",)


def _statements(
    each: _Input, cube: xr.DataArray, dims: Mapping[Any, Sequence[Any]]
) -> tuple[xr.Dataset, xr.Dataset | None]:
    """What a part says, with NaN for nothing; and what holds only if no other speaks."""
    coords = cube.coords.variables
    in_task, unused = coords["scene_in_task"].values, coords["metric_order"].isnull()
    stated: dict[Any, Any] = {}
    fallbacks: dict[Any, Any] = {}
    for name in filter(coords.__contains__, dims):
        variable = coords[name]
        if name not in SCHEMA:
            own = variable.to_base_variable().set_dims({d: cube.sizes[d] for d in dims[name]})
            has_cell = cube.variable.notnull().any(set(cube.dims) - set(own.dims))
            stated[name] = own.where(has_cell & (own != ""))
            continue
        values, is_text = variable.values, variable.dtype.kind in "OUT"
        if is_text or name in ("theoretical", "scene_in_task"):
            speaks = values != UNUSED[name]
        else:
            speaks = ~unused.values if "metric" in variable.dims else np.True_
        if name in ("best", "worst"):  # That a metric has no bounds is a statement too.
            values = np.nan_to_num(values, nan=np.inf)
        if not speaks.any():
            continue
        values = np.where(speaks, values.astype(object if is_text else float), np.nan)
        if "scene" in variable.dims and (speaks & ~in_task).any():
            fallbacks[name] = variable.dims, values  # Only a replaced run had some of these scenes.
            values = np.where(in_task, values, np.nan)
        is_stated = name in each.stated or name == "scene_in_task"
        (stated if is_stated else fallbacks)[name] = variable.dims, values
    unused = unused | coords["phase_order"].isnull()
    cells = cube.variable.where(~unused) if unused.any() else cube.variable
    stated[_CELLS] = cells.astype(float, copy=False)
    labels = xr.Coordinates(
        {d: coords[d] for d in cube.dims}, {d: cube.xindexes[d] for d in cube.dims}
    )
    fallback = xr.Dataset(fallbacks, labels) if fallbacks else None
    return xr.Dataset(stated, labels, {"name": each.name}), fallback


def _merged(parts: Sequence[xr.Dataset]) -> xr.Dataset:
    """`xr.merge`, in halves since it pads every part to the result's size. No cell is in two."""
    if len(parts) == 1:
        return parts[0]
    halves = _merged(parts[: len(parts) // 2]), _merged(parts[len(parts) // 2 :])
    with suppress(xr.MergeError):
        merged = xr.merge(halves, compat="no_conflicts", join="outer")
        cells = (each.variables[_CELLS].values for each in (*halves, merged))
        first, second, both = (np.count_nonzero(~np.isnan(values)) for values in cells)
        if first + second == both:
            return merged
    raise _conflict(parts, *xr.align(*halves, join="inner"))


def _conflict(parts: Sequence[xr.Dataset], first: xr.Dataset, second: xr.Dataset) -> RpxError:
    """Where the halves of `parts` disagree or share a cell, which `xr.merge` does not say."""
    for name in filter(second.__contains__, first):
        a, b = xr.broadcast(first[name], second[name])
        if (clash := a.notnull() & b.notnull() & ((a != b) | (name == _CELLS))).any():
            break
    indices = np.unravel_index(clash.values.argmax(), clash.shape)
    at = {dim: [a.indexes[dim][index]] for dim, index in zip(a.dims, indices, strict=True)}
    place = [f"{dim} {str(label)!r}" for dim, (label,) in at.items()]
    one, *_, other = (
        part.attrs["name"] for part in parts if name in part and part.reindex(at)[name].count()
    )
    if name == _CELLS:
        return RpxError(
            f"The run of {', '.join(place[:-3])} is already in {one}, and {other} has it again: "
            f"both have the cell of {', '.join(place[-3:-1])}. To replace the earlier run, pass "
            "replace=True / --replace. To keep both, give the models different names."
        )
    if name not in SCHEMA:
        remedy = f"Correct it, drop it, or make it a dimension: expand_dims({name!r})."
    elif "scene" in at:
        remedy = "A scene has only one in a task. Correct the records."
    else:
        remedy = f"Their protocols differ. {_SAME_PROTOCOL}"
    shown = ["none" if v == np.inf else repr(v) for v in (a[indices].item(), b[indices].item())]
    return RpxError(
        f"Conflicting {name!r} for {', '.join(place)}: {one} has {shown[0]} and {other} has "
        f"{shown[1]}. {remedy}"
    )


def _filled(merged: xr.Dataset, name: Any, given: Sequence[xr.Variable]) -> np.ndarray:
    """A coordinate in its own type again, with what stands for nothing in its gaps."""
    if name not in merged:
        return np.full([merged.sizes[dim] for dim in dims_of(name)], UNUSED[name])
    values = merged.variables[name].values
    gaps = pd.isna(values)
    if name in ("best", "worst"):
        gaps |= np.isinf(values)
    elif name in ("scene_tier", "scene_cluster"):
        gaps |= np.isnan(merged.variables["scene_in_task"].values)
    if name in SCHEMA:
        return np.where(gaps, UNUSED[name], values).astype(type(UNUSED[name]))
    if any(variable.dtype.kind in "OUT" for variable in given):
        return np.where(gaps, "", values).astype(str)
    return values if gaps.any() else values.astype(np.result_type(*(v.dtype for v in given)))


def _orders(
    parts: Parts, merged: xr.Dataset, tasks: Iterable[str], dim: str
) -> Iterator[tuple[dict[str, float], bool]]:
    """For each task: the position of each phase or metric, and whether the cells alone set them."""
    claims: dict[str, dict[_Input, dict[str, float]]] = {task: {} for task in tasks}
    for each, cube in parts:
        coords = cube.coords.variables
        names, rows = coords[dim].values.tolist(), coords[f"{dim}_order"].values
        for task, row in zip(coords["task"].values.tolist(), rows, strict=True):
            if own := {names[at]: row[at] for at in schema.in_order(row)}:
                claims[task][each] = own
    cells, index = merged.variables[_CELLS], merged.indexes[dim]
    has = present(cells, *map(str, cells.dims[: -len(CORE)]), dim).transpose("task", ...).values
    by_run = dict(zip(merged.indexes["task"], has.reshape(len(has), -1, len(index)), strict=True))

    for task, claimed in claims.items():
        stated = {each: own for each, own in claimed.items() if f"{dim}_order" in each.stated}
        labels = list(dict.fromkeys(itertools.chain(*stated.values(), *claimed.values())))
        with_cells = set(index[by_run[task].any(axis=0)])
        is_open = dim == "phase" and {task in each.open_phases for each in stated} == {True}
        if is_open and not with_cells <= set(RPX_PHASES):
            labels = [label for label in labels if label in with_cells]
        if not is_open and len(set(map(frozenset, claimed.values()))) > 1:
            # They may differ if together they complete every run.
            runs = by_run[task][:, index.get_indexer(labels)]
            if (runs.any(axis=1) != runs.all(axis=1)).any():
                raise _differing(task, claimed, dim)
        pairs = {pair for own in stated.values() for pair in own.items()}
        # They agree if they are selections of one cube.
        agree = len(pairs) == len(dict(pairs)) == len({position for _, position in pairs})
        if dim == "phase" and not agree and any(each.fixes_order for each in claimed):
            raise _differing(task, claimed, dim)
        positions: Iterable[tuple[str, float]] = zip(labels, itertools.count())
        if dim == "phase" and (is_open or not agree) and None not in map(number_in, labels):
            positions = zip(sorted(labels, key=float), itertools.count())
        elif agree and dict(pairs).keys() == set(labels):
            positions = sorted(pairs, key=lambda pair: pair[1])
        yield dict(positions), is_open and with_cells == set(labels)


def _differing(task: str, claimed: Mapping[_Input, Iterable[str]], dim: str) -> RpxError:
    first_to_have: dict[tuple[str, ...], str] = {}
    for each, own in claimed.items():
        first_to_have.setdefault(tuple(own), each.name)
    shown = "; ".join(f"{name} has {listing(labels)}" for labels, name in first_to_have.items())
    return RpxError(
        f"Conflicting protocols: the {dim}s of task {task!r} differ: {shown}. {_SAME_PROTOCOL}"
    )
