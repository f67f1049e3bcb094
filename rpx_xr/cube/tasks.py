"""The per-task form: a board whose memory follows the cells that exist.

A *board* is all the models' results on all the tasks.
"""

import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeGuard

import numpy as np
import xarray as xr

from rpx_xr.cube.schema import DIMS, UNUSED, completed
from rpx_xr.cube.seeds import (
    SEED_LABEL,
    first_rows,
    has_seeded_run,
    has_several_seeds,
    pad_seeds,
    padded_size,
    seed_labels,
    seed_order,
)
from rpx_xr.errors import RpxError, count, listing

# 1.6 GB of values. A larger cube is more likely a misread label than a benchmark.
MAX_VALUES = 200_000_000
# So many empty cells are cheaper to hold than another cube is to handle: 16 MB in a whole board,
# and 0.5 MB in each part of one. They change no result.
SPARE_IN_BOARD, SPARE_IN_PART = 2**21, 2**16


def check_size(sizes: Mapping[Any, int]) -> None:
    """Refuse a cube with these sizes of its dimensions, before its memory is taken."""
    total = math.prod(sizes.values())
    if total > MAX_VALUES:
        shape = " × ".join(count(size, str(name)) for name, size in sizes.items())
        remedy = (
            "read the tasks with rpx_xr.read_tasks, which holds only the cells that they have"
            if sizes.get("task", 1) > 1
            else "read fewer models at a time"
        )
        raise RpxError(
            f"The cube would hold {total:,} values ({shape}), above the limit of {MAX_VALUES:,}. "
            f"Check that no frame or row index is being read as a label, or {remedy}."
        )


def pack(tasks: Sequence[Sequence[Collection[Hashable]]]) -> list[range]:
    """Which tasks share a cube, from each one's models, scenes, phases and metrics (or codes).

    A board that is not mostly empty is one cube. Otherwise neighbours share one while that leaves
    hardly a cell empty.
    """
    labels = [[set(along) for along in task] for task in tasks]
    sizes = [math.prod(map(len, task)) for task in labels]
    dense_size = len(tasks) * math.prod(
        len(set().union(*along)) for along in zip(*labels, strict=True)
    )
    if dense_size <= 2 * sum(sizes) + SPARE_IN_BOARD:
        return [range(len(tasks))]
    starts, union, n_used = [0], labels[0], 0
    for place, task in enumerate(labels):
        union = [before | added for before, added in zip(union, task, strict=True)]
        n_used += sizes[place]
        if (place + 1 - starts[-1]) * math.prod(map(len, union)) > n_used + SPARE_IN_PART:
            starts.append(place)
            union, n_used = task, sizes[place]
    return [range(*ends) for ends in zip(starts, [*starts[1:], len(tasks)], strict=True)]


class Tasks(Mapping[Any, xr.DataArray]):
    """A board as a mapping from each task to its own cube. Every analysis accepts it.

    One dense cube has room for every scene in every task, so it is mostly empty where tasks have
    scenes of their own, as MMLU's subjects do, or where one model has far more seeds than the rest.
    This holds only the cells that a task can have, for the seeds that each model has.

    Parameters
    ----------
    cubes
        Cubes that have no task in common.
    models
        The order of the models. By default they come as they first appear.
    attrs
        The provenance. By default it is the first cube's.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> cube = rx.from_records(rx.simulate(n_models=2, n_scenes=20, rng=0))
    >>> tasks = rx.Tasks.of({"early": cube[:, 0, :10], "late": cube[:, 0, 10:]})
    >>> tasks["late"].sizes["scene"], rx.summarize(tasks).phi.shape
    (10, (2, 2))
    """

    def __init__(
        self,
        cubes: Iterable[xr.DataArray],
        *,
        models: Iterable[Any] | None = None,
        attrs: Mapping[Any, Any] | None = None,
    ) -> None:
        # In the stacked form: a model has a row for each of its seeds.
        self.cubes = [cube if _is_complete(cube) else completed(cube) for cube in cubes]
        if not self.cubes:
            raise RpxError("Tasks needs at least one cube.")
        if len(self.cubes) > 1 and (extra := {d for c in self.cubes for d in c.dims} - set(DIMS)):
            raise RpxError(f"The per-task form has no room for the dimension {listing(extra)}.")
        self.attrs = dict(self.cubes[0].attrs if attrs is None else attrs)
        self.models = self.labels("model") if models is None else np.array(list(models))
        self._places: dict[Any, tuple[int, int]] = {}
        for number, cube in enumerate(self.cubes):
            for place, task in enumerate(cube["task"].values.tolist()):
                if self._places.setdefault(task, (number, place)) != (number, place):
                    raise RpxError(f"The task {task!r} is given twice. Use rpx_xr.combine.")

    @classmethod
    def of(cls, source: object) -> "Tasks":
        """From a cube, a mapping from tasks to their cubes, or the tree of `analyze`."""
        if isinstance(source, Tasks):
            return source
        if isinstance(source, xr.DataTree):
            node = source.children.get("cube", source)
            if "value" in node.data_vars:
                return cls([node.to_dataset()["value"]])
            if not node.children or any("value" not in each for each in node.children.values()):
                raise RpxError("These results hold no cube. Give those of analyze.")
            parts = sorted(node.children.items(), key=lambda item: int(item[0]))
            cubes = [part.to_dataset()["value"] for _, part in parts]
            return cls(cubes, models=node.to_dataset()["models"].values, attrs=node.attrs)
        if is_per_task(source):
            return cls(_as_task(task, cube) for task, cube in source.items())
        return cls([completed(source)])

    def to_groups(self, name: str = "cube") -> dict[str, xr.Dataset]:
        """The groups under `name` in a tree, from which `of` gets it back."""
        if self._is_dense:
            return {name: self.to_cube().copy().to_dataset(name="value")}
        groups = {name: xr.Dataset({"models": ("place", self.models)}, attrs=self.attrs)}
        for number, cube in enumerate(self.cubes):
            groups[f"{name}/{number}"] = cube.drop_attrs(deep=False).to_dataset(name="value")
        return groups

    def __getitem__(self, task: Any) -> xr.DataArray:
        number, place = self._places[task]
        cube = self.cubes[number].isel(task=[place])
        used = {dim: cube[f"{dim}_order"].notnull() for dim in ("phase", "metric")}
        used["scene"] = cube["scene_in_task"]
        of_task = cube.isel({dim: mask.values[0] for dim, mask in used.items() if not mask.all()})
        return _padded(of_task).assign_attrs(self.attrs)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __repr__(self) -> str:
        return f"<Tasks: {count(len(self.models), 'model')} on {listing(self, 6)}>"

    def labels(self, dim: str) -> np.ndarray:
        """The labels along a dimension in any task, as they first appear."""
        labels = (label for cube in self.cubes for label in cube[dim].values.tolist())
        return np.array(list(dict.fromkeys(labels)))

    @property
    def _is_dense(self) -> bool:
        """Whether one cube holds it without much waste, and with every seed's label."""
        first, *others = self.cubes
        if others or padded_size(first) > 2 * first.size + SPARE_IN_BOARD:
            return False
        return not has_several_seeds(first) or has_seeded_run(first)

    def compact(self) -> "xr.DataArray | Tasks":
        """The dense cube if that takes little more room, else itself."""
        return self.to_cube() if self._is_dense else self

    def to_cube(self) -> xr.DataArray:
        """The dense cube, as `read` gives it."""
        return _padded(self.stacked())

    def trainings(self) -> list[tuple[Any, str]]:
        """Each model's seeds in any task, as (model, seed) in order."""
        seeds: dict[Any, set[str]] = {model: set() for model in self.models.tolist()}
        for cube in self.cubes:
            for model, seed in trainings_of(cube):
                seeds[model].add(seed)
        return [
            (model, seed)
            for model, labels in seeds.items()
            for seed in sorted(labels or {""}, key=seed_order)
        ]

    def stacked(self) -> xr.DataArray:
        """One cube of all the tasks, with a row for each of `trainings`."""
        if len(self.cubes) == 1:
            return self.cubes[0].assign_attrs(self.attrs)
        rows = {training: row for row, training in enumerate(self.trainings())}
        labels = {dim: self.labels(dim) for dim in DIMS} | {"model": self.models}
        labels["scene"].sort()
        sizes = {dim: len(along) for dim, along in labels.items()} | {"model": len(rows)}
        check_size(sizes)
        coords = self._joined(labels)
        models, seeds = map(list, zip(*rows, strict=True))
        if any(seeds):
            coords = coords.sel(model=models).assign_coords({SEED_LABEL: ("model", seeds)})
        values = np.full(list(sizes.values()), np.nan)
        for cube in self.cubes:
            places = (coords.indexes[dim].get_indexer(cube.indexes[dim]) for dim in DIMS[1:])
            values[np.ix_([rows[each] for each in trainings_of(cube)], *places)] = cube.values
        return xr.DataArray(values, coords.coords, DIMS, name="value", attrs=self.attrs)

    @cached_property
    def outline(self) -> xr.Dataset:
        """The dense cube's coordinates, but for those along `scene` and `seed`."""
        return self._joined({"model": self.models} | {d: self.labels(d) for d in DIMS[3:]})

    def _joined(self, labels: Mapping[str, np.ndarray]) -> xr.Dataset:
        target = {dim: along for dim, along in labels.items() if dim != "task"}
        parts = [
            model_coords(cube)
            .drop_dims([dim for dim in DIMS if dim not in (*target, "task")])
            .reindex(target, fill_value=UNUSED)
            for cube in self.cubes
        ]
        return xr.concat(parts, "task", coords="minimal", compat="override", join="override")


def trainings_of(cube: xr.DataArray) -> list[tuple[Any, str]]:
    """The (model, seed) of each row of a stacked cube."""
    return list(zip(cube["model"].values.tolist(), seed_labels(cube).tolist(), strict=True))


def model_coords(cube: xr.DataArray) -> xr.Dataset:
    """A stacked cube's coordinates with each model once, and without its seeds."""
    coords = cube.coords.to_dataset()
    if SEED_LABEL not in coords.coords or "model" not in coords.dims:
        return coords
    return coords.drop_vars(SEED_LABEL).isel(model=first_rows(cube))


def _padded(cube: xr.DataArray) -> xr.DataArray:
    if padded_size(cube) > max(MAX_VALUES, cube.size):
        raise RpxError(
            f"With room for as many seeds of every model as one has, the cube would hold "
            f"{padded_size(cube):,} values, above the limit of {MAX_VALUES:,}. Read the records "
            "with rpx_xr.read_tasks, which holds only the seeds that each model has."
        )
    return pad_seeds(cube)


def is_per_task(source: object) -> TypeGuard[Mapping[Any, Any]]:
    """Whether it maps tasks to cubes. xarray's Dataset and DataTree are other mappings."""
    return isinstance(source, Mapping) and not isinstance(source, xr.Dataset | xr.DataTree)


def _is_complete(cube: object) -> bool:
    if not isinstance(cube, xr.DataArray) or cube.dims != DIMS or cube.chunks:
        return False
    coords = cube.coords.variables
    has_tables = all(name in coords and "task" in coords[name].dims for name in UNUSED)
    if SEED_LABEL in coords and coords[SEED_LABEL].dims != ("model",):
        return False
    return has_tables and cube.dtype.kind in "fiu"


def _as_task(task: Any, cube: object) -> xr.DataArray:
    whole = completed(cube)
    if whole.sizes["task"] > 1:
        raise RpxError(f"The cube of task {task!r} holds {whole.sizes['task']} tasks, not one.")
    return whole.assign_coords(task=[task])
