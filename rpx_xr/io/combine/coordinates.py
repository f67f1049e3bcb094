"""Merging what cubes say about their labels: windows, limits, tiers, clusters and users' own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.errors import RpxError
from rpx_xr.io.combine.orders import SAME_PROTOCOL, own_order
from rpx_xr.io.combine.parts import RULE_DIMS, Axes, Part
from rpx_xr.protocol import Protocol, find_metric
from rpx_xr.protocol.values import fold

Coordinates = dict[str, xr.Variable]
BY_SCENE = ("task", "scene")


def merge_scoring(parts: list[Part], axes: Axes, in_use: np.ndarray) -> Coordinates:
    """Windows, weights and limits. What no part states comes from the catalogue and defaults."""
    remedy = f"Their protocols differ. {SAME_PROTOCOL}"
    uses = {part: ~np.isnan(own_order(part, "metric")) for part in parts}
    specs = [find_metric(metric) for metric in axes["metric"]]
    coords = {}
    for name, default in {"best": None, "worst": None, "weight": 1, "theoretical": 0}.items():
        catalogued = np.array([getattr(spec, name, default) for spec in specs], float)
        start = xr.Variable(RULE_DIMS[name], np.where(in_use, catalogued, np.nan))
        # Whether a best is theoretical changes no score.
        coords[name] = _overlay(name, uses, start, None if name == "theoretical" else remedy)
    coords["theoretical"] = coords["theoretical"] == 1
    for name in ("jedi_floor", "condition_warning", "condition_limit"):
        default = getattr(Protocol, name.removeprefix("jedi_"))
        start = xr.Variable("task", np.full(len(axes["task"]), default))
        coords[name] = _overlay(name, dict.fromkeys(parts, True), start, remedy)
    return coords


def merge_scenes(emptied: Mapping[Part, np.ndarray], axes: Axes) -> tuple[Coordinates, np.ndarray]:
    """The scenes' coordinates, and which scenes only replaced runs had.

    `emptied` marks the (task, scene) of each part that lost all their cells to a replacement.
    """
    shape = [len(axes[dim]) for dim in BY_SCENE]
    in_task, left_behind = np.zeros(shape, bool), np.zeros(shape, bool)
    for part, lost in emptied.items():
        # A selection of models remembers the other models' scenes, which fix its draws.
        listed = (
            part.coords["scene_in_task"].values == 1 if "scene_in_task" in part.coords else False
        )
        place = part.place(BY_SCENE)
        in_task[place] |= (listed | part.has_cells(*BY_SCENE)) & ~lost
        left_behind[place] |= lost

    _spell_tiers_alike([part for part in emptied if "scene_tier" in part.coords])
    coords = {}
    for role in ("tier", "cluster"):
        name = f"scene_{role}"
        merged = xr.Variable(BY_SCENE, np.full(shape, "", object))
        # What a replaced run said of a scene stands only if no other run says anything.
        merged = _overlay(name, emptied, merged, None)
        remedy = f"A scene has one {role} in a task. Correct the records."
        merged = _overlay(name, {p: ~lost for p, lost in emptied.items()}, merged, remedy)
        coords[name] = merged.copy(data=np.where(in_task, merged.values, "").astype(str))
    coords["scene_in_task"] = xr.Variable(BY_SCENE, in_task)
    return coords, np.asarray(left_behind.any(axis=0) & ~in_task.any(axis=0))


def _spell_tiers_alike(parts: list[Part]) -> None:
    """As in one read, "Easy" and "easy" are one tier."""
    spellings: dict[str, str] = {}
    for part in parts:
        tiers = part.coords["scene_tier"]
        codes, typed = pd.factorize(tiers.values.ravel())
        spelled = [spellings.setdefault(fold(str(tier)), str(tier)) for tier in typed]
        # A missing tier has the code -1.
        labels = np.array([*spelled, ""])[codes]
        part.coords["scene_tier"] = tiers.copy(data=labels.reshape(tiers.shape))


def merge_users_own(parts: list[Part], axes: Axes) -> Coordinates:
    """The user's coordinates. A scalar that differs between cubes describes their models."""
    coords = {}
    for name in dict.fromkeys(key for part in parts for key in part.coords):
        if name in RULE_DIMS or name in axes:
            continue
        variables = [part.coords[name] for part in parts if name in part.coords]
        dims = [dim for dim in axes if any(dim in variable.dims for variable in variables)]
        if not dims and (
            len(variables) < len(parts) or not all(map(variables[0].equals, variables))
        ):
            dims = ["model"]
        is_text = any(variable.dtype.kind in "OUT" for variable in variables)
        dtype = np.dtype(object) if is_text else np.result_type(*(v.dtype for v in variables))
        blank = "" if is_text else np.array("NaT", dtype) if dtype.kind in "mM" else np.nan
        shape = [len(axes[dim]) for dim in dims]
        merged = _overlay(
            name,
            {part: part.has_cells(*dims) for part in parts},
            xr.Variable(dims, np.full(shape, blank, dtype if dtype.kind in "mM" else object)),
            f"Correct it, make it a dimension with expand_dims({name!r}), or remove it with "
            f"drop_vars({name!r}).",
        )
        has_gaps = dtype.kind in "biu" and bool(merged.isnull().any())
        coords[name] = merged.astype(str if is_text else float if has_gaps else dtype)
    return coords


def _overlay(
    name: str, speaks_for: Mapping[Part, Any], start: xr.Variable, remedy: str | None
) -> xr.Variable:
    """Lay each part's coordinate over `start` where its mask is set, refusing two that disagree.

    Without a `remedy` a disagreement is harmless, and the first part's value stands.
    """
    dims, parts = start.dims, [part for part in speaks_for if name in part.coords]
    merged = start.values.copy()
    owners = np.full(merged.shape, -1)
    for number, part in enumerate(parts):
        given = part.coords[name].set_dims({dim: len(part.labels[str(dim)]) for dim in dims}).values
        # That a metric has no bounds is a statement. Any other gap says nothing.
        is_stated = speaks_for[part] & (name in ("best", "worst") or _is_given(given))
        place = part.place(dims)
        held, owner = np.asarray(merged[place]), owners[place]
        differs = (given != held) & ~(pd.isna(given) & pd.isna(held))
        clashes = np.argwhere(is_stated & (owner >= 0) & differs)
        if len(clashes) and remedy:
            at = tuple(clashes[0])
            raise RpxError(
                f"Conflicting {name!r} for {part.describe(dims, at)}: {parts[owner[at]].name} has "
                f"{_shown(held[at])} and {part.name} has {_shown(given[at])}. {remedy}"
            )
        is_new = is_stated & (owner < 0)
        merged[place] = np.where(is_new, given, held)
        owners[place] = np.where(is_new, number, owner)
    return xr.Variable(dims, merged)


def _is_given(values: np.ndarray) -> np.ndarray:
    return np.asarray(pd.notna(values) & (values != "" if values.dtype.kind in "OUT" else True))


def _shown(value: Any) -> str:
    return "none" if pd.isna(value) else repr(np.asarray(value).item())
