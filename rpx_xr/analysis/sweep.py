"""The one validation of an analysis's input, and its division into each task's data."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import dask
import numpy as np
import xarray as xr

from rpx_xr import statistic_names
from rpx_xr.analysis.groups import Globs, Grouping
from rpx_xr.analysis.schedule import active_client, check_can_compute_later
from rpx_xr.analysis.swept_cube import SweptCube, swept_cube
from rpx_xr.cube.layout import Layout
from rpx_xr.cube.schema import (
    CORE,
    RULES,
    SCHEMA,
    Tables,
    is_selected,
    labels_of,
    tables_of,
    with_core_dims,
)
from rpx_xr.cube.seeds import (
    SEED,
    SEED_LABEL,
    has_several_seeds,
    stack_seeds,
)
from rpx_xr.cube.tasks import Tasks, is_per_task, model_coords
from rpx_xr.errors import RpxError, check_choice, check_fraction, listing, nearest
from rpx_xr.kernels.trainings import Trainings
from rpx_xr.notes import warn
from rpx_xr.protocol.labels import RPX_TIERS
from rpx_xr.provenance import stamp
from rpx_xr.statistics import Statistic

Cubes = xr.DataArray | Tasks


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
    trainings: Trainings | None  # of all the models, where some have several
    grouping: Grouping = field(default_factory=lambda: Grouping({}))

    @classmethod
    def of(cls, source: object, **rules: Any) -> Self:
        """Check a cube or its per-task form. Any `schema.RULES` that are given replace its own."""
        numbers = None
        if per_task := is_per_task(source):
            tasks = Tasks.of(source)
            cubes, outline, attrs = tasks.cubes, tasks.outline, tasks.attrs
            if len(cubes) > 1 and any(map(has_several_seeds, cubes)):
                numbers = {training: number for number, training in enumerate(tasks.trainings())}
        else:
            cube, outline = _stacked(_with_loaded_schema(with_core_dims(source)))
            cubes, attrs = [cube], cube.attrs
        for cube in cubes:
            _check_labels(cube)
        tables = [_with_rules(tables_of(cube), rules) for cube in cubes]
        directions = _directions(outline, tables[0]) if len(cubes) == 1 else {}
        tiers = _number_tiers(tables)
        swept = [
            swept_cube(cube, table, numbers) for cube, table in zip(cubes, tables, strict=True)
        ]
        trainings = swept[0].divider.trainings
        if numbers is not None:
            runs = outline.indexes["model"].get_indexer([model for model, _ in numbers])
            trainings = Trainings(runs, np.arange(len(numbers)))
        sweep = cls(swept, outline, directions, tiers, attrs, rules, per_task, trainings)
        baseline = rules.get("baseline")
        if baseline is not None and not any(each.baseline_phase for each in sweep.layouts):
            raise RpxError(
                f"baseline: there is no phase {baseline!r}.{nearest(baseline, sweep.phases)} The "
                f"phases are {listing(sweep.phases)}."
            )
        return sweep

    def with_groups(
        self, groups: Globs | None, overall: bool | None, weighting: str | None
    ) -> "Sweep":
        """With the groups of tasks that the caller, or else the protocol, asks for."""
        tasks = self.labels("task") if "task" in self.run_sizes else ()
        return replace(self, grouping=Grouping.of(self.attrs, tasks, groups, overall, weighting))

    def labels(self, dim: str) -> np.ndarray:
        """Along a dimension of the results, or its positions if it has none."""
        return labels_of(self.outline if dim in self.outline.dims else self.cubes[0].cube, dim)

    @cached_property
    def is_lazy(self) -> bool:
        return self.cubes[0].cube.chunks is not None

    @cached_property
    def run_sizes(self) -> dict[Hashable, int]:
        sizes = self.cubes[0].run_sizes
        if self.trainings is not None and "model" not in self.outline.dims:
            del sizes["model"]  # it was added only to stack the seeds of one model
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

    def statistic(self, name: object) -> Statistic:
        return statistic_names.parse(name, self.metrics, self.phases)

    def statistics(self, names: str | Iterable[str]) -> list[Statistic]:
        return statistic_names.parse_all(names, self.metrics, self.phases)

    def stamp(self, **options: Any) -> dict[str, str]:
        """A result's attributes, which record the rules beside these options."""
        return stamp(self.attrs, **options, **self.rules, **self.grouping.record())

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

    @property
    def has_scenes(self) -> xr.Variable:
        """False for a task of one score, or of one for each seed."""
        return self.by_task(lambda layout: len(layout.scene) > 1)

    def places(self, swept: SweptCube, dim: Hashable) -> np.ndarray:
        """Where a cube's labels lie along a dimension of the results."""
        if len(self.cubes) == 1:
            return np.arange(swept.run_sizes.get(dim) or swept.cube.sizes[dim])
        labels = swept.divider.models if dim == "model" else swept.cube.indexes[dim]
        return self.outline.indexes[dim].get_indexer(labels)

    @cached_property
    def partial_places(self) -> list[dict[Hashable, np.ndarray]]:
        """For each cube, its `places` along the dimensions that it has only in part."""
        return [
            {
                dim: places
                for dim in ("model", "phase", "metric")
                if not np.array_equal(
                    places := self.places(swept, dim),
                    np.arange(self.outline.sizes.get(dim, len(places))),
                )
            }
            for swept in self.cubes
        ]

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


def _stacked(cube: xr.DataArray) -> tuple[xr.DataArray, xr.Dataset]:
    """The cube with its seeds stacked along `model`, and the coordinates for its results."""
    if "model" in cube.dims:
        stacked = stack_seeds(cube)
        return stacked, model_coords(stacked)
    coords = cube.coords.to_dataset().drop_dims(SEED, errors="ignore")
    coords = coords.drop_vars(SEED_LABEL, errors="ignore")
    if SEED not in cube.dims:
        return cube, coords
    stacked = stack_seeds(
        cube.expand_dims("model" if is_selected(cube, "model") else {"model": [0]})
    )
    return stacked if has_several_seeds(stacked) else stacked.isel(model=0), coords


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
        {label for tiers, _ in found for label in tiers.tolist() if label},
        key=lambda label: (order.get(label.lower(), len(order)), label),
    )
    places = {label: place for place, label in enumerate(labels)}
    for tables, (tiers, codes) in zip(all_tables, found, strict=True):
        tables["scene_tier"] = np.array([places.get(label, -1) for label in tiers])[codes]
    return np.array(labels, dtype=str)
