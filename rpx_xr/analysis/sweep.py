"""The one validation of an analysis's input, and its division into each task's data."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple, Self

import dask
import numpy as np
import xarray as xr

from rpx_xr import statistics
from rpx_xr.analysis.schedule import active_client, check_can_compute_later
from rpx_xr.cube.schema import (
    CORE,
    RULES,
    SCHEMA,
    Tables,
    labels_of,
    present,
    tables_of,
    with_core_dims,
)
from rpx_xr.cube.task_data import Layout, TaskData
from rpx_xr.cube.tasks import Tasks, is_per_task
from rpx_xr.errors import RpxError, check_choice, check_fraction, listing, nearest
from rpx_xr.notes import warn
from rpx_xr.protocol.labels import RPX_TIERS
from rpx_xr.provenance import stamp

Cubes = xr.DataArray | Tasks


class RunArrays(NamedTuple):
    """What a block of runs brings along: Variables, or the arrays that `apply_ufunc` makes them."""

    values: Any  # (*runs, scene, phase, metric)
    layout: Any  # (task) each task's number among the layouts
    has_phase: Any  # (task, phase) False where a chunked cube turns out to have no values
    has_metric: Any
    references: Any  # (*runs but model, reference, *CORE), or a scalar without `relative_to`


@dataclass(frozen=True)
class Divider:
    """Divides a block of one cube's runs into tasks' data. It is all that a worker needs."""

    layouts: list[Layout]
    run_dims: tuple[Hashable, ...]
    models: np.ndarray | None
    references: list[str]

    def __call__(self, block: RunArrays, by_board: bool) -> Iterator[tuple[np.ndarray, TaskData]]:
        """Each group of runs that are laid out alike, with its places among the flat runs.

        With `by_board` a group is one task's models, and only then has absent runs.
        """
        shape = block.values.shape[: len(self.run_dims)]
        flat = block.values.reshape(math.prod(shape), *block.values.shape[len(shape) :])

        def of_run(array: np.ndarray, run: int, n_own: int) -> np.ndarray:
            spread = np.broadcast_to(array, (*shape, *np.shape(array)[np.ndim(array) - n_own :]))
            return spread[np.unravel_index(run, shape)]

        keys = np.broadcast_to(block.layout, shape).ravel()
        narrow = not (np.all(block.has_phase) and np.all(block.has_metric))
        if by_board or self.references or narrow:
            # The model is the first dimension, so each place along the others is one board.
            keys = np.arange(len(flat)) % math.prod(shape[self.models is not None :])
        order = np.argsort(keys, kind="stable")
        for runs in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            layout = self.layouts[int(of_run(block.layout, runs[0], 0))]
            if narrow:
                layout = layout.narrowed(
                    of_run(block.has_phase, runs[0], 1)[layout.phase.positions],
                    of_run(block.has_metric, runs[0], 1)[layout.metric.positions],
                )
            cells = layout.cells(flat if len(runs) == len(flat) else flat[runs])
            there = ~np.isnan(cells).all(axis=(1, 2, 3))
            if not there.any():
                continue
            if not (by_board or there.all()):
                runs, cells = runs[there], cells[there]
            reference = None
            if layout.relative_to:
                place = self.references.index(layout.relative_to)
                reference = layout.cells(of_run(block.references, runs[0], 4)[place])
            yield runs, TaskData(layout, cells, reference, self.models if by_board else None)


@dataclass(frozen=True)
class SweptCube:
    cube: xr.DataArray
    arrays: RunArrays
    divider: Divider

    @property
    def run_sizes(self) -> dict[Hashable, int]:
        return {dim: self.cube.sizes[dim] for dim in self.divider.run_dims}

    @property
    def core_dims(self) -> list[list[Hashable]]:
        """Of each of `arrays`."""
        return [[dim for dim in each.dims if dim not in self.run_sizes] for each in self.arrays]

    def boards(self) -> Iterator[tuple[np.ndarray, TaskData]]:
        """Each task's models in a cube that is in memory, with their places among its flat runs."""
        # As `apply_ufunc` would give them: an axis for each dimension of the runs, then their own.
        arrays = RunArrays._make(
            each.set_dims([*self.run_sizes, *own]).values
            for each, own in zip(self.arrays, self.core_dims, strict=True)
        )
        return self.divider(arrays, by_board=True)


@dataclass(frozen=True)
class Sweep:
    """Every run that an analysis is to go over."""

    cubes: list[SweptCube]
    outline: xr.Dataset  # the coordinates of all the cubes together
    directions: dict[Hashable, xr.Variable]
    tiers: np.ndarray
    attrs: Mapping[Any, Any]
    rules: Mapping[str, Any]  # as the analysis was given them
    per_task: bool  # whether results along `scene` list each task's own

    @classmethod
    def of(cls, source: object, **rules: Any) -> Self:
        """Check a cube or its per-task form. Any `schema.RULES` that are given replace its own."""
        if per_task := is_per_task(source):
            tasks = Tasks.of(source)
            cubes, outline, attrs = tasks.cubes, tasks.outline, tasks.attrs
        else:
            cube = _with_loaded_schema(with_core_dims(source))
            cubes, outline, attrs = [cube], cube.coords.to_dataset(), cube.attrs
        for cube in cubes:
            _check_labels(cube)
        tables = [_with_rules(tables_of(cube), rules) for cube in cubes]
        directions = _directions(outline, tables[0]) if len(cubes) == 1 else {}
        tiers = _number_tiers(tables)
        swept = [_swept(*each) for each in zip(cubes, tables, strict=True)]
        sweep = cls(swept, outline, directions, tiers, attrs, rules, per_task)
        baseline = rules.get("baseline")
        if baseline is not None and not any(each.baseline_phase for each in sweep.layouts):
            raise RpxError(
                f"baseline: there is no phase {baseline!r}.{nearest(baseline, sweep.phases)} The "
                f"phases are {listing(sweep.phases)}."
            )
        return sweep

    @cached_property
    def is_lazy(self) -> bool:
        return self.cubes[0].cube.chunks is not None

    @cached_property
    def run_sizes(self) -> dict[Hashable, int]:
        sizes = self.cubes[0].run_sizes
        return {dim: self.outline.sizes.get(dim, size) for dim, size in sizes.items()}

    @cached_property
    def layouts(self) -> list[Layout]:
        """The distinct ones. Those of a hand-built chunked cube may still lose empty labels."""
        return [layout for each in self.cubes for layout in each.divider.layouts]

    @cached_property
    def phases(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.layouts for name in each.phase.places))

    @cached_property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.layouts for name in each.metric.places))

    def statistic(self, name: object) -> statistics.Statistic:
        return statistics.parse(name, self.metrics, self.phases)

    def statistics(self, names: str | Iterable[str]) -> "list[statistics.Statistic]":
        return statistics.parse_all(names, self.metrics, self.phases)

    def stamp(self, **options: Any) -> dict[str, str]:
        """A result's attributes, which record the rules beside these options."""
        return stamp(self.attrs, **options, **self.rules)

    def check_by(self, by: str | None) -> None:
        if by is None:
            return
        check_choice("by", by, ("scene", "tier", "cluster"))
        if by != "scene" and all(getattr(layout, f"{by}s") is None for layout in self.layouts):
            raise RpxError(
                f"by={by!r} needs {by}s, and the cube has none. Give the records a {by!r} column "
                f"(or name one with columns={{{by!r}: ...}}), or use by='scene'."
            )

    def applied(self, by: str | None) -> str:
        """The unit that `by` comes to, for the record."""
        clustered = any(layout.clusters is not None for layout in self.layouts)
        return by or ("cluster" if clustered else "scene")

    def by_task(self, of_layout: Callable[[Layout], Any]) -> xr.Variable:
        """A function of each task's layout, along `task` if there is one."""
        values = [
            of_layout(each.divider.layouts[number])
            for each in self.cubes
            for number in np.ravel(each.arrays.layout.values)
        ]
        variable = xr.Variable("task", np.array(values))
        return variable if "task" in self.run_sizes else variable.isel(task=0)

    def places(self, swept: SweptCube, dim: Hashable) -> np.ndarray:
        """Where a cube's labels lie along a dimension of the results."""
        if len(self.cubes) == 1:
            return np.arange(swept.cube.sizes[dim])
        return self.outline.indexes[dim].get_indexer(swept.cube.indexes[dim])

    def result_coords(self, dims: set[Hashable]) -> dict[Hashable, xr.Variable]:
        """The cube's coordinates that belong on a result with these dimensions."""
        return {
            name: variable
            for name, variable in {**self.outline.variables, **self.directions}.items()
            if set(variable.dims) <= dims
            and (
                SCHEMA[name].in_results and variable.dims
                if name in SCHEMA
                else name in CORE or not set(variable.dims) & set(CORE)
            )
        }

    def check_free(self, names: Iterable[str]) -> None:
        taken = {*self.run_sizes, *self.result_coords(set(self.run_sizes))}.intersection(names)
        if taken:
            raise RpxError(
                f"The results use the name {listing(taken)}, which the cube has as a dimension or "
                "coordinate. Give it another with cube.rename."
            )


def _with_loaded_schema(cube: xr.DataArray) -> xr.DataArray:
    """`chunk` also chunks coordinates. They are small, and the results' shape depends on them."""
    if cube.chunks is None:
        return cube
    check_can_compute_later()
    lazy = {name: at for name, at in cube.coords.variables.items() if name in SCHEMA and at.chunks}
    scheduler = None if active_client() else "synchronous"
    loaded = dask.compute(*(each.data for each in lazy.values()), scheduler=scheduler)
    pairs = zip(lazy.items(), loaded, strict=True)
    return cube.assign_coords({name: each.copy(data=data) for (name, each), data in pairs})


def _directions(outline: xr.Dataset, tables: Tables) -> dict[Hashable, xr.Variable]:
    """Results say which way is better, also where the cube leaves that to a window or a name."""
    dims, tasks = (("task", "metric"), ...) if "task" in outline.dims else (("metric",), 0)
    return {name: xr.Variable(dims, tables[name][tasks].copy()) for name in ("direction", "log")}


def _check_labels(cube: xr.DataArray) -> None:
    for dim in CORE:
        if dim in cube.xindexes and not (index := cube.indexes[dim]).is_unique:
            twice = index[index.duplicated()].unique()
            if dim != "scene":
                raise RpxError(f"The cube has the {dim} {listing(twice)} twice.")
            warn("repeated_scenes", scenes=twice)  # a resample made by hand repeats them on purpose


def _with_rules(tables: Tables, given: Mapping[str, Any]) -> Tables:
    for name, rule in RULES.items():
        value = given.get(rule)
        if isinstance(SCHEMA[name].default, str):
            value = value if value is None else str(value)
        else:
            for number in np.unique(tables[name]).tolist() if value is None else [value]:
                if rule == "floor":
                    check_fraction(rule, number, zero=True)
                elif isinstance(number, bool) or not (
                    isinstance(number, Real) and float(number) >= 1
                ):
                    raise RpxError(f"{rule} must be a number of at least 1, not {number!r}.")
        if value is not None:
            tables[name] = np.full(tables[name].shape, value)
    return tables


def _number_tiers(all_tables: list[Tables]) -> np.ndarray:
    """The tiers' labels. Each table of them becomes one of their places, with −1 for none."""
    found = [np.unique(tables["scene_tier"], return_inverse=True) for tables in all_tables]
    order = {tier: place for place, tier in enumerate(RPX_TIERS)}
    labels = sorted(
        {label for own, _ in found for label in own.tolist() if label},
        key=lambda label: (order.get(label.lower(), len(order)), label),
    )
    places = {label: place for place, label in enumerate(labels)}
    for tables, (own, codes) in zip(all_tables, found, strict=True):
        tables["scene_tier"] = np.array([places.get(label, -1) for label in own])[codes]
    return np.array(labels, dtype=str)


def _swept(cube: xr.DataArray, tables: Tables) -> SweptCube:
    first = [dim for dim in ("model", "task") if dim in cube.dims]
    values = cube.variable.transpose(*first, ..., *CORE)
    if values.chunks is None:
        values = xr.Variable(values.dims, values.values)

    labels = {dim: labels_of(cube, dim) for dim in CORE}
    by_label = np.argsort(labels["scene"], kind="stable")
    layouts: list[Layout] = []
    alike: dict[bytes, int] = {}
    numbers = []
    for task in range(cube.sizes.get("task", 1)):
        row = {name: table[task] for name, table in tables.items()}
        numbers.append(alike.setdefault(b"".join(at.tobytes() for at in row.values()), len(alike)))
        if len(layouts) < len(alike):
            layouts.append(Layout.of(row, labels, by_label[row["scene_in_task"][by_label]]))

    # A hand-built cube uses the phases and metrics that have values. A chunked one finds out late.
    has_phase, has_metric = (
        present(values, dim)
        if values.chunks and f"{dim}_order" not in cube.coords
        else xr.Variable(dim, np.ones(cube.sizes[dim], dtype=bool))
        for dim in ("phase", "metric")
    )
    models = labels_of(cube, "model") if "model" in cube.dims else None
    names = sorted({layout.relative_to for layout in layouts} - {""})
    arrays = RunArrays(
        values,
        xr.Variable("task", numbers) if "task" in cube.dims else xr.Variable((), 0),
        has_phase,
        has_metric,
        _references(values, models, names),
    )
    return SweptCube(cube, arrays, Divider(layouts, values.dims[:-3], models, names))


def _references(values: xr.Variable, models: np.ndarray | None, names: list[str]) -> xr.Variable:
    if not names:
        return xr.Variable((), np.nan)
    known = [] if models is None else list(map(str, models))
    for name in names:
        if name not in known:
            raise RpxError(
                f"relative_to (--relative-to): there is no model {name!r}.{nearest(name, known)} "
                f"The models are {listing(known) or 'not a dimension'}. A selection must keep it, "
                "or take the values as they are with cube.drop_vars('relative_to')."
            )
    own = values.isel(model=[known.index(name) for name in names])
    return xr.Variable(("reference", *own.dims[1:]), own.data).transpose(..., "reference", *CORE)
