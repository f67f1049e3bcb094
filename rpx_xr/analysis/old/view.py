"""The one validation of a cube, and its division into each task's part."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import xarray as xr

from rpx_xr.analysis.old.coordinates import Coordinates
from rpx_xr.analysis.old.part import CORE, Axis, Part
from rpx_xr.errors import RpxError, check_choice, check_fraction, listing
from rpx_xr.kernels.jedi import Windows
from rpx_xr.protocol import UNIT_SLACK, Protocol, find_metric
from rpx_xr.protocol.labels import DESCRIPTIVE, RPX_TIERS

TIER_ORDER = {tier: place for place, tier in enumerate(RPX_TIERS)}
KEPT_IN_RESULTS = ("phase_order", "metric_order", "best", "worst", "weight")


@dataclass(frozen=True)
class View:
    values: xr.Variable  # (*run_dims, scene, phase, metric)
    parts: xr.Variable  # a Part for each task; lazy if that takes a chunked cube's values
    layouts: list[Part]  # the distinct parts, or for lazy `parts` what they are cut from
    tiers: np.ndarray
    coordinates: Coordinates
    attrs: Mapping[Any, Any]

    @classmethod
    def of(
        cls,
        cube: object,
        *,
        floor: float | None = None,
        condition_warning: float | None = None,
        condition_limit: float | None = None,
    ) -> Self:
        """Check a cube. The options, where given, replace the cube's own."""
        cube = _with_core_dims(cube)
        coordinates = Coordinates(cube)
        first = [dim for dim in ("model", "task") if dim in cube.dims]
        values = cube.variable.transpose(*first, ..., *CORE)
        if values.chunks is None:
            values = xr.Variable(values.dims, values.values)
        settings = {
            "jedi_floor": floor,
            "condition_warning": condition_warning,
            "condition_limit": condition_limit,
        }
        tables, tiers = _tables(coordinates, values, settings)
        parts = _parts(tables, coordinates)
        by_task = (
            xr.Variable("task", parts)
            if "task" in cube.dims
            else xr.Variable((), parts.reshape(()))
        )
        if "phase_order" not in coordinates or "metric_order" not in coordinates:
            by_task = _narrowed(by_task, values, coordinates)
        if by_task.chunks is None:
            parts = by_task.values.ravel()
        layouts = list(dict.fromkeys(parts))
        return cls(values, by_task, layouts, tiers, coordinates, cube.attrs)

    @property
    def is_lazy(self) -> bool:
        return self.values.chunks is not None

    @property
    def run_sizes(self) -> dict[Hashable, int]:
        return {dim: size for dim, size in self.values.sizes.items() if dim not in CORE}

    def require_phases(self) -> None:
        if all(len(part.phase) < 2 for part in self.layouts):
            found = {label for part in self.layouts for label in part.phase.labels}
            raise RpxError(
                f"Φ needs at least two phases, and the cube has {listing(found) or 'none'}. "
                "Select more phases, or use rpx_xr.jedi for quality alone."
            )

    def check_by(self, by: str | None) -> None:
        if by is None:
            return
        check_choice("by", by, ("scene", "tier", "cluster"))
        if by != "scene" and all(getattr(part, f"{by}s") is None for part in self.layouts):
            raise RpxError(
                f"by={by!r} needs {by}s, and the cube has none. Give the records a {by!r} column "
                f"(or name one with columns={{{by!r}: ...}}), or use by='scene'."
            )

    def result_coords(self, dims: set[Hashable]) -> dict[Hashable, xr.Variable]:
        """The cube's coordinates that belong on a result with these dimensions."""
        return {
            name: variable
            for name, variable in self.coordinates.variables.items()
            if set(variable.dims) <= dims
            and (name not in DESCRIPTIVE or (name in KEPT_IN_RESULTS and variable.dims))
            and (name in DESCRIPTIVE or name in CORE or not set(variable.dims) & set(CORE))
        }


def _with_core_dims(cube: object) -> xr.DataArray:
    if not isinstance(cube, xr.DataArray):
        raise RpxError(
            f"cube must be an xarray.DataArray, not {type(cube).__name__}. Make one with "
            "rpx_xr.read or rpx_xr.from_records; in results from analyze it is "
            "results['cube']['value']."
        )
    for dim in CORE:
        if dim in cube.coords and cube.coords[dim].ndim == 0:
            cube = cube.expand_dims(dim)
        if dim not in cube.dims:
            raise RpxError(
                f"The cube needs the dimensions scene, phase and metric, but has no {dim!r} among "
                f"{listing(cube.dims)}. Rename one with cube.rename, or add it with expand_dims."
            )
        if dim in cube.xindexes and not (index := cube.indexes[dim]).is_unique:
            twice = f"The cube has the {dim} {listing(index[index.duplicated()].unique())} twice."
            if dim != "scene":
                raise RpxError(twice)
            # A resample made by hand repeats scenes on purpose.
            warnings.warn(
                f"{twice} Each counts as a scene of its own, which makes p-values and intervals "
                "too sure. Keep one of each with cube.drop_duplicates('scene').",
                stacklevel=4,
            )
    for name, size in cube.sizes.items():
        if size == 0:
            raise RpxError(f"The cube is empty: its dimension {name!r} has no labels.")
    if cube.dtype.kind not in "fiu":
        raise RpxError(
            f"The cube must hold real numbers, not {cube.dtype}. Use cube.astype(float)."
        )
    return cube


def _present(values: xr.Variable, dim: str) -> xr.Variable:
    """(task, dim), or (dim): whether any run has a value."""
    return values.notnull().any([other for other in values.dims if other not in ("task", dim)])


def _tables(
    coordinates: Coordinates, values: xr.Variable, settings: Mapping[str, float | None]
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Every descriptive coordinate with a row for each task, and the tiers' labels."""
    tables = _windows(coordinates)
    for dim in ("phase", "metric"):
        given = f"{dim}_order" in coordinates
        default = np.nan if given else np.arange(values.sizes[dim])
        tables[f"{dim}_order"] = coordinates.numbers(f"{dim}_order", default)

    for name, value in settings.items():
        option = name.removeprefix("jedi_")
        table = coordinates.numbers(name, getattr(Protocol, option))
        for number in np.unique(table).tolist() if value is None else [value]:
            if option == "floor":
                check_fraction(option, number, zero=True)
            elif isinstance(number, bool) or not (isinstance(number, Real) and float(number) >= 1):
                raise RpxError(f"{option} must be a number of at least 1, not {number!r}.")
        tables[name] = table if value is None else np.full_like(table, value)

    tables["scene_in_task"] = coordinates.numbers("scene_in_task", 1) > 0
    if values.chunks is None and not tables["scene_in_task"].all():
        tables["scene_in_task"] |= _present(values, "scene").values
    tables["scene_cluster"] = coordinates.text("scene_cluster")
    tier = coordinates.text("scene_tier")
    found, codes = np.unique(tier, return_inverse=True)
    labels = sorted(filter(None, found.tolist()), key=lambda name: TIER_ORDER.get(name.lower(), 3))
    places = {label: place for place, label in enumerate(labels)}
    tables["scene_tier"] = np.array([places.get(label, -1) for label in found])[codes]
    return tables, np.array(labels, dtype=str)


def _windows(coordinates: Coordinates) -> dict[str, np.ndarray]:
    metrics = coordinates.labels("metric")
    if ("best" in coordinates) != ("worst" in coordinates):
        raise RpxError("The cube needs both of the coordinates 'best' and 'worst', or neither.")
    specs = [None if "best" in coordinates else find_metric(str(name)) for name in metrics]
    tables = {}
    for name, default in (("best", None), ("worst", None), ("weight", 1), ("theoretical", 0)):
        defaults = np.array([getattr(spec, name, default) for spec in specs], dtype=float)
        tables[name] = coordinates.numbers(name, defaults)
    best, worst, weight = tables["best"], tables["worst"], tables["weight"]
    faults = {
        "has `best` equal to `worst`": best == worst,
        "has an infinite bound": np.isinf(best) | np.isinf(worst),
        "has one bound without the other": np.isnan(best) != np.isnan(worst),
        "has a negative or infinite weight": (weight < 0) | np.isinf(weight),
    }
    for fault, where in faults.items():
        if where.any():
            names = listing(metrics[where.any(axis=0)])
            raise RpxError(f"Metric {names} {fault}. Correct the cube's coordinates.")
    return tables


def _parts(tables: Mapping[str, np.ndarray], coordinates: Coordinates) -> np.ndarray:
    labels = {dim: coordinates.labels(dim) for dim in CORE}
    by_label = np.argsort(labels["scene"], kind="stable")
    parts = np.empty(len(tables["best"]), dtype=object)
    alike: dict[bytes, Part] = {}
    for task in range(len(parts)):
        row = {name: table[task] for name, table in tables.items()}
        key = b"".join(values.tobytes() for values in row.values())
        if key not in alike:
            alike[key] = _part(row, labels, by_label[row["scene_in_task"][by_label]])
        parts[task] = alike[key]
    return parts


def _part(
    row: Mapping[str, np.ndarray], labels: Mapping[str, np.ndarray], scenes: np.ndarray
) -> Part:
    phases, metrics = (
        np.argsort(order, kind="stable")[: np.isfinite(order).sum()]
        for order in (row["phase_order"], row["metric_order"])
    )
    theoretical = row["theoretical"][metrics] > 0
    tiers, clusters = row["scene_tier"][scenes], row["scene_cluster"][scenes]
    return Part(
        Axis(scenes, labels["scene"][scenes]),
        Axis(phases, labels["phase"][phases]),
        Axis(metrics, labels["metric"][metrics]),
        Windows(
            row["best"][metrics],
            row["worst"][metrics],
            row["weight"][metrics],
            np.where(theoretical, 1 + UNIT_SLACK, np.inf),
            row["jedi_floor"].item(),
        ),
        theoretical,
        row["condition_warning"].item(),
        row["condition_limit"].item(),
        tiers if (tiers >= 0).any() else None,
        _numbered(clusters) if (clusters != "").any() else None,
    )


def _numbered(clusters: np.ndarray) -> np.ndarray:
    """Clusters numbered by label, with each scene that has none as a cluster of its own."""
    codes = np.unique(clusters, return_inverse=True)[1]
    codes = np.where(clusters == "", len(codes) + np.arange(len(codes)), codes)
    return np.unique(codes, return_inverse=True)[1]


def _narrowed(parts: xr.Variable, values: xr.Variable, coordinates: Coordinates) -> xr.Variable:
    """A hand-built cube uses the phases and metrics that are not all NaN in the task."""
    masks = [
        _present(values, dim)
        if f"{dim}_order" not in coordinates
        else xr.Variable(dim, np.ones(values.sizes[dim], dtype=bool))
        for dim in ("phase", "metric")
    ]
    if values.chunks is None and not all(mask.values.any() for mask in masks):
        raise RpxError("The cube has no values: every cell is NaN.")
    return xr.apply_ufunc(
        _narrow,
        parts if values.chunks is None else parts.chunk(-1),
        *masks,
        input_core_dims=[[], ["phase"], ["metric"]],
        dask="parallelized",
        dask_gufunc_kwargs={"allow_rechunk": True, "meta": np.empty((0,) * parts.ndim, object)},
    )


def _narrow(parts: np.ndarray, phases: np.ndarray, metrics: np.ndarray) -> np.ndarray:
    parts = np.asarray(parts)
    phases, metrics = (np.broadcast_to(m, (*parts.shape, m.shape[-1])) for m in (phases, metrics))
    narrowed = np.empty(parts.shape, dtype=object)
    alike: dict[tuple[Part, bytes], Part] = {}
    for task in np.ndindex(parts.shape):
        part: Part = parts.item(task)
        key = part, phases[task].tobytes() + metrics[task].tobytes()
        if key not in alike:
            alike[key] = part.narrowed(phases[task], metrics[task])
        narrowed[task] = alike[key]
    return narrowed
