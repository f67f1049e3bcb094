"""Average the tasks' groups into cells, and label them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from rpx_xr.errors import RpxError
from rpx_xr.io.records import spelling
from rpx_xr.io.records.groups import Groups, Index
from rpx_xr.io.records.layout import CUBE_DIMS
from rpx_xr.io.records.limits import check_cube_size
from rpx_xr.io.records.scenes import label_scenes, unify_tiers, warn_of_totals
from rpx_xr.io.records.tasks import TaskPart

if TYPE_CHECKING:
    import xarray as xr

_SETTINGS = {
    "jedi_floor": "floor",
    "condition_warning": "condition_warning",
    "condition_limit": "condition_limit",
}


def build_cube(groups: Groups, parts: list[TaskPart], *, shards: bool) -> "xr.DataArray":
    import xarray as xr

    used = np.concatenate([part.members for part in parts])
    models, scenes = (np.unique(groups.labels[role].codes[used]) for role in ("model", "scene"))
    labels = {
        "model": [groups.labels["model"].names[code] for code in models],
        "task": [part.name for part in parts],
        "scene": [groups.labels["scene"].names[code] for code in scenes],
        "phase": list(dict.fromkeys(name for part in parts for name in part.rules.phases or ())),
        "metric": list(dict.fromkeys(spec.name for part in parts for spec in part.rules.metrics)),
    }
    sizes = {dimension: len(labels[dimension]) for dimension in CUBE_DIMS}
    check_cube_size(sizes)
    warn_of_totals(labels["scene"])

    values = np.full(tuple(sizes.values()), np.nan)
    in_task = np.zeros((len(parts), len(scenes)), dtype=bool)
    phase_at, metric_at = ({name: at for at, name in enumerate(labels[d])} for d in CUBE_DIMS[3:])
    for task, part in enumerate(parts):
        model = np.searchsorted(models, groups.labels["model"].codes[part.members])
        scene = np.searchsorted(scenes, groups.labels["scene"].codes[part.members])
        phase = np.array([phase_at[name] for name in part.rules.phases or ()])[part.phase]
        flat = np.ravel_multi_index((model, task, scene, phase), values.shape[:4])
        cells, first, cell = np.unique(flat, return_index=True, return_inverse=True)
        if not shards:
            _check_one_source(groups, part, part.members[first][cell])
        metrics = np.array([metric_at[spec.name] for spec in part.rules.metrics])
        values.reshape(-1, sizes["metric"])[np.ix_(cells, metrics)] = _means(groups, part, cell)
        in_task[task, scene] = True

    coords: dict[str, Any] = {name: np.array(labels[name], dtype=str) for name in CUBE_DIMS}
    coords |= _protocol_coordinates(parts, phase_at, metric_at)
    coords |= _scene_coordinates(groups, parts, scenes)
    coords["scene_in_task"] = (("task", "scene"), in_task)
    return xr.DataArray(values, dims=CUBE_DIMS, coords=coords, name="value")


def _means(groups: Groups, part: TaskPart, cell: Index) -> np.ndarray:
    """The mean of each cell's rows: (cell, metric)."""
    rows = np.bincount(cell, groups.count[part.members])
    means = []
    for spec, totals in zip(part.rules.metrics, part.totals, strict=True):
        mean = np.bincount(cell, totals.sum) / rows
        if not np.isfinite(mean).all():
            group = part.members[(~np.isfinite(mean))[cell].argmax()]
            raise RpxError(
                f"{groups.record(group).place}: the values of {spec.name!r} in this row's cell "
                "are too large to add up. Rescale them, or empty those that mark a failure."
            )
        low, high = np.full(len(rows), np.inf), np.full(len(rows), -np.inf)
        np.minimum.at(low, cell, totals.min)
        np.maximum.at(high, cell, totals.max)
        # Rounding must not make equal rows differ from their mean: a constant would then vary.
        means.append(np.clip(mean, low, high))
    return np.stack(means, axis=1)


def _check_one_source(groups: Groups, part: TaskPart, first_of_cell: Index) -> None:
    elsewhere = groups.source[part.members] != groups.source[first_of_cell]
    if elsewhere.any():
        at = elsewhere.argmax()
        group = part.members[at]
        raise RpxError(
            f"The cell of {groups.run_name(group)}, scene {groups.labels['scene'].of(group)!r}, "
            f"phase {(part.rules.phases or ())[part.phase[at]]!r} is in two files: "
            f"{groups.record(first_of_cell[at]).place} and {groups.record(group).place}. If they "
            "are the same run, give one. If they are different models, name each in a model "
            f"column. If they are parts of one run, pass {spelling.SHARDS}."
        )


def _protocol_coordinates(
    parts: list[TaskPart], phase_at: dict[str, int], metric_at: dict[str, int]
) -> dict[str, Any]:
    phase_order = np.full((len(parts), len(phase_at)), np.nan)
    shape = (len(parts), len(metric_at))
    by_metric = {
        name: np.full(shape, np.nan) for name in ("metric_order", "best", "worst", "weight")
    }
    by_metric["theoretical"] = np.zeros(shape, dtype=bool)
    for task, part in enumerate(parts):
        for position, phase in enumerate(part.rules.phases or ()):
            phase_order[task, phase_at[phase]] = position
        for position, spec in enumerate(part.rules.metrics):
            entry = spec.to_dict() | {"metric_order": position}
            for name in by_metric.keys() & entry.keys():
                by_metric[name][task, metric_at[spec.name]] = entry[name]
    return {
        "phase_order": (("task", "phase"), phase_order),
        **{name: (("task", "metric"), array) for name, array in by_metric.items()},
        **{
            name: ("task", np.array([getattr(part.rules, key) for part in parts], dtype=float))
            for name, key in _SETTINGS.items()
        },
    }


def _scene_coordinates(groups: Groups, parts: list[TaskPart], scenes: Index) -> dict[str, Any]:
    coords = {}
    for role, labels in (("tier", unify_tiers(groups)), ("cluster", groups.labels["cluster"])):
        found = [label_scenes(groups, part.members, role, labels) for part in parts]
        kind = np.result_type(*{names.dtype for _, names in found})
        array = np.zeros((len(parts), len(scenes)), dtype=kind)
        for task, (codes, names) in enumerate(found):
            array[task, np.searchsorted(scenes, codes)] = names
        coords[f"scene_{role}"] = (("task", "scene"), array)
    return coords
