"""Joining cubes into the one that reading all their records at once would give."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr._version import __version__
from rpx_xr.cube import schema
from rpx_xr.cube.schema import CORE, DIMS, SCHEMA, UNUSED, dims_of, present
from rpx_xr.cube.tasks import Tasks, check_size, pack
from rpx_xr.cube.with_protocol import (
    CELL_OPTIONS,
    known_columns,
    open_phases,
    protocol_of,
    recorded,
)
from rpx_xr.errors import RpxError, listing
from rpx_xr.protocol import Protocol
from rpx_xr.protocol.labels import DEFAULT_LABELS, RPX_PHASES, number_in
from rpx_xr.protocol.options import OPTIONS
from rpx_xr.protocol.values import fold, switch, whole_number, within
from rpx_xr.provenance import to_json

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

Run = tuple[str, str]


@dataclasses.dataclass(frozen=True, eq=False)
class _Input:
    """A completed cube, and what was known of it before."""

    name: str
    cube: xr.DataArray
    stated: Collection[Any]  # The coordinates that it came with, and not by default.
    open_phases: Collection[str]  # The tasks whose phases nobody declared.
    fixes_order: bool  # Someone chose the phases' order, which otherwise is that of the first rows.


# The phases or metrics that each input has in a task, in their order and with their positions.
Orders = dict[_Input, dict[str, float]]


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
    inputs: list[_Input] = []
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
            inputs.insert(0, _Input(name, whole, set(cube.coords), undeclared, fixes_order))

    merged = list(map(_merge, [inputs] if is_dense else _packed(inputs)))
    joined = Tasks(merged, models=sorted({model for c in merged for model in c.indexes["model"]}))
    joined.attrs = _attributes(boards, replaced, joined)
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
    return cube if cube.dims == dims else cube.transpose(*dims)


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
        table = np.broadcast_to(coords[name].values.astype(str), used.shape)
        for task, labels, mask in zip(coords["task"].values, table, used, strict=True):
            found.setdefault(str(task), set()).update(labels[mask].tolist())
    return found


def _packed(inputs: Sequence[_Input]) -> Iterator[Sequence[_Input]]:
    """For each cube of the result, the inputs less the labels that its tasks do not use."""
    along = {d: labels_by_task((each.cube for each in inputs), d) for d in ("model", *CORE)}
    tasks = sorted(along["model"])
    groups = pack([[labels[task] for labels in along.values()] for task in tasks])
    if len(groups) == 1:
        yield inputs
        return
    owned = [set(each.cube.indexes["task"]) for each in inputs]
    for group in groups:
        own = tasks[group.start : group.stop]
        used = {dim: set().union(*map(labels.__getitem__, own)) for dim, labels in along.items()}
        used["task"] = set(own)
        yield [
            dataclasses.replace(each, cube=_only(each.cube, used))
            for each, its_tasks in zip(inputs, owned, strict=True)
            if not its_tasks.isdisjoint(own)
        ]


def _only(cube: xr.DataArray, labels: Mapping[str, set[str]]) -> xr.DataArray:
    masks = {dim: cube.indexes[dim].isin(own) for dim, own in labels.items()}
    return cube.isel({dim: mask for dim, mask in masks.items() if not mask.all()})


def _merge(inputs: Sequence[_Input]) -> xr.DataArray:
    """One cube from inputs along the same dimensions."""
    axes: dict[Any, pd.Index] = {}
    for dim in inputs[0].cube.dims[:-2]:
        indexes = (
            cube.indexes[dim][cube["scene_in_task"].values.any(axis=0) if dim == "scene" else ...]
            for cube in (each.cube for each in inputs)
        )
        axes[dim] = functools.reduce(pd.Index.union, indexes).sort_values()
    orders = {dim: _orders_by_task(inputs, dim) for dim in ("phase", "metric")}
    is_open = {"phase": _open_tasks(inputs, orders["phase"]), "metric": {}}
    coords: dict[Any, Any] = {}
    for dim, own in orders.items():
        rows = [
            _merged_order(task, own[task], dim, is_open[dim].get(task)) for task in axes["task"]
        ]
        axes[dim] = pd.Index(list(dict.fromkeys(itertools.chain(*rows))))
        table = [[row.get(label, np.nan) for label in axes[dim]] for row in rows]
        coords[f"{dim}_order"] = (("task", dim), np.array(table, float))
        if dim == "phase":
            with_cells = map(is_open[dim].get, axes["task"])
            inferred = [row.keys() == own for row, own in zip(rows, with_cells, strict=True)]
            coords["phases_inferred"] = ("task", inferred)
    check_size({dim: len(labels) for dim, labels in axes.items()})

    given: dict[Any, list[xr.Variable]] = {}
    for each in inputs:
        for name, variable in each.cube.coords.variables.items():
            given.setdefault(name, []).append(variable)
    dims = {k: _dims(own, len(inputs)) for k, own in given.items() if k not in (*axes, *_DERIVED)}
    stated, fallbacks = zip(*(_statements(each, dims) for each in inputs), strict=True)
    merged = _merged(stated).reindex(axes)
    cells, merged = merged.variables[_CELLS], merged.drop_vars(_CELLS)
    for fallback in filter(len, fallbacks):
        merged = merged.combine_first(fallback.reindex(axes))
    for name in dims:
        coords[name] = (dims[name], _filled(merged, name, given[name]), given[name][0].attrs)
    for dim, axis in axes.items():
        labels = np.array(axis.tolist(), str) if dim in DIMS else axis
        coords[dim] = (dim, labels, given[dim][0].attrs)
    cube = xr.DataArray(cells, coords, name="value")
    for dim, by_task in orders.items():
        for task in sorted(by_task.keys() - is_open[dim].keys()):
            _check_complete(cube, task, by_task[task], dim)
    return schema.mark_rare_phases(cube)


def _dims(given: Sequence[xr.Variable], n_inputs: int) -> tuple[Any, ...]:
    """A coordinate's in the result. A scalar that differs between cubes describes their models."""
    dims = max((variable.dims for variable in given), key=len)
    is_known = dims or (len(given) == n_inputs and all(map(given[0].equals, given)))
    return dims if is_known else ("model",)


def _statements(each: _Input, dims: Mapping[Any, Sequence[Any]]) -> tuple[xr.Dataset, xr.Dataset]:
    """What an input says, with NaN for nothing; and what holds only if no other speaks."""
    cube, coords = each.cube, each.cube.coords.variables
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
        speaks: Any = values != "" if is_text else True
        if name in ("theoretical", "scene_in_task"):
            speaks = values
        elif "metric" in variable.dims:
            speaks = ~np.isnan(coords["metric_order"].values)
            # That a metric has no bounds is a statement too.
            values = np.nan_to_num(values, nan=np.inf) if name in ("best", "worst") else values
        values = np.where(speaks, values.astype(object if is_text else float), np.nan)
        if "scene" in variable.dims and (speaks & ~coords["scene_in_task"].values).any():
            fallbacks[name] = variable.dims, values  # Only a replaced run had some of these scenes.
            values = np.where(coords["scene_in_task"].values, values, np.nan)
        (stated if name in each.stated else fallbacks)[name] = variable.dims, values
    unused = coords["phase_order"].isnull() | coords["metric_order"].isnull()
    cells = cube.variable.where(~unused) if unused.any() else cube.variable
    stated[_CELLS] = cells.astype(float, copy=False)
    labels = xr.Coordinates(
        {d: coords[d] for d in cube.dims}, {d: cube.xindexes[d] for d in cube.dims}
    )
    return xr.Dataset(stated, labels, {"name": each.name}), xr.Dataset(fallbacks, labels)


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


def _orders_by_task(inputs: Sequence[_Input], dim: str) -> dict[str, Orders]:
    by_task: dict[str, Orders] = {}
    for each in inputs:
        coords = each.cube.coords.variables
        labels, rows = coords[dim].values.tolist(), coords[f"{dim}_order"].values
        for task, row in zip(coords["task"].values.tolist(), rows, strict=True):
            positions = {labels[at]: row[at] for at in np.argsort(row) if not np.isnan(row[at])}
            by_task.setdefault(task, {}).update({each: positions} if positions else {})
    return by_task


def _open_tasks(inputs: Sequence[_Input], by_task: Mapping[str, Orders]) -> dict[str, set[str]]:
    """The tasks whose phases no input declares, each with the phases that have a cell."""
    found: dict[str, set[str]] = {
        task: set()
        for task, orders in by_task.items()
        if {task in each.open_phases for each in orders if "phase_order" in each.stated} == {True}
    }
    for each in inputs if found else ():
        has, phases = present(each.cube.variable, "phase").values, each.cube["phase"].values
        for task, mask in zip(each.cube.indexes["task"], has, strict=True):
            found.get(task, set()).update(phases[mask].tolist())
    return found


def _merged_order(
    task: str, orders: Orders, dim: str, with_cells: set[str] | None
) -> dict[str, float]:
    """The position of each label. Where phases are open, they are those `with_cells`."""
    stated = [own for each, own in orders.items() if f"{dim}_order" in each.stated]
    pairs = {pair for own in stated for pair in own.items()}
    labels = list(dict.fromkeys(label for own in (*stated, *orders.values()) for label in own))
    if with_cells and not with_cells <= set(RPX_PHASES):
        labels = [label for label in labels if label in with_cells]
    # They agree if they are selections of one cube.
    agree = len(pairs) == len(dict(pairs)) == len({position for _, position in pairs})
    if dim == "phase" and not agree and any(each.fixes_order for each in orders):
        raise _differing(task, orders, dim)
    if dim == "phase" and (with_cells or not agree) and None not in map(number_in, labels):
        labels.sort(key=float)
    elif agree and dict(pairs).keys() == set(labels):
        return dict(sorted(pairs, key=lambda pair: pair[1]))
    return {label: position for position, label in enumerate(labels)}


def _check_complete(cube: xr.DataArray, task: str, orders: Orders, dim: str) -> None:
    """Refuse differing phases or metrics for a task, unless together they complete every run."""
    if len(set(map(frozenset, orders.values()))) > 1:
        own = cube.sel(task=task)
        has = own.notnull().any(set(CORE) - {dim}).isel({dim: own[f"{dim}_order"].notnull()})
        if (has.any(dim) != has.all(dim)).any():
            raise _differing(task, orders, dim)


def _differing(task: str, orders: Orders, dim: str) -> RpxError:
    first_to_have: dict[tuple[str, ...], str] = {}
    for each, own in orders.items():
        first_to_have.setdefault(tuple(own), each.name)
    shown = "; ".join(f"{name} has {listing(labels)}" for labels, name in first_to_have.items())
    return RpxError(
        f"Conflicting protocols: the {dim}s of task {task!r} differ: {shown}. {_SAME_PROTOCOL}"
    )


def _attributes(
    boards: Sequence[tuple[str, Tasks]], replaced: Sequence[Collection[Run]], joined: Tasks
) -> dict[Any, Any]:
    """The attributes of `joined`. Of the user's own, those on which no two boards differ stay."""
    each = [board.attrs for _, board in boards]
    attributes = _agreed(each)
    attributes["inputs"] = to_json(_inputs(each, replaced))
    is_stale = "protocol" not in attributes or any(replaced)
    if is_stale and any("protocol" in own for own in each):
        base = _protocol([(name, board) for name, board in boards if "protocol" in board.attrs])
        attributes["protocol"] = to_json(protocol_of(joined, base).to_dict())
    options = [recorded(own, "read_options", dict) for own in each]
    reads = {to_json(read): read for own in options if own for read in own.get("combined", [own])}
    distinct = list(reads.values())
    several = {"combined": distinct} if len(distinct) > 1 else {}
    attributes["read_options"] = to_json(_agreed(distinct) | several)
    return attributes | {"rpx_xr_version": __version__}


def _agreed(mappings: Sequence[Mapping[Any, Any]]) -> dict[Any, Any]:
    return {
        key: value
        for key, value in _first_of_each(mappings).items()
        if all(repr(mapping.get(key, value)) == repr(value) for mapping in mappings)
    }


def _first_of_each(mappings: Sequence[Mapping[Any, Any]]) -> dict[Any, Any]:
    merged: dict[Any, Any] = {}
    for mapping in mappings:
        merged |= {key: value for key, value in mapping.items() if key not in merged}
    return merged


def _inputs(
    attributes: Sequence[Mapping[Any, Any]], replaced: Sequence[Collection[Run]]
) -> list[dict[str, Any]]:
    """Every input once, less the runs that were replaced and the inputs that held only those."""
    merged: dict[str, dict[str, Any]] = {}
    for own, lost in zip(attributes, replaced, strict=True):
        for entry in recorded(own, "inputs", list):
            listed = {(run["model"], run["task"]): run for run in entry["runs"]}
            kept = {key: run for key, run in listed.items() if key not in lost}
            if kept or not listed:
                # A table in memory has no digest, so its runs have to tell it from others.
                identity = to_json(entry | {"runs": None} if entry["sha256"] else entry)
                merged.setdefault(identity, entry | {"runs": {}})["runs"] |= kept
    return [entry | {"runs": list(entry["runs"].values())} for entry in merged.values()]


def _protocol(boards: Sequence[tuple[str, Tasks]]) -> Protocol:
    """What the protocols share, and how any of them reads rows; a task's rules from its first."""
    protocols = [protocol_of(board) for _, board in boards]
    contents = [protocol.to_dict() for protocol in protocols]
    names = dict.fromkeys(name for own in protocols for name in own.name.split(" + "))
    names.pop(Protocol.name, None)
    merged: dict[str, Any] = {}
    for key, first in _first_of_each(contents).items():
        given = [content[key] for content in contents if key in content]
        if key in ("aliases", "thresholds", "tasks") or (
            key in OPTIONS and key not in CELL_OPTIONS
        ):
            if isinstance(first, list):
                first = list(dict.fromkeys(item for own in given for item in own))
            merged[key] = _first_of_each(given) if isinstance(first, dict) else first
        # Records that were not RPX's alone are so beside RPX's, and then have its baseline.
        elif given == [first] * len(contents) or (key, *names) == ("baseline", "rpx"):
            merged[key] = first
    for (name, _), protocol in zip(boards, protocols, strict=True):
        if not protocol.thresholds.items() <= merged.get("thresholds", {}).items():
            raise RpxError(
                f"Conflicting protocols: {name} has the thresholds {dict(protocol.thresholds)}, "
                f"and an earlier cube has {merged['thresholds']}. {_SAME_PROTOCOL}"
            )
    columns = merged.pop("columns", {})
    base = Protocol.from_dict(merged | {"name": " + ".join(names) or Protocol.name})

    tasks = dict(base.tasks)
    for (_, board), protocol in zip(boards[::-1], protocols[::-1], strict=True):
        for label in map(str, board):
            own = dataclasses.replace(
                protocol.for_task(label), aliases=base.for_task(label).aliases
            )
            # The joined cube says which phases there are: one that only a replaced run had is gone.
            tasks[base.task_name(label) or label] = dataclasses.replace(own, phases=())
    base = dataclasses.replace(base, tasks=tasks)
    return dataclasses.replace(base, columns=known_columns(columns, base))
