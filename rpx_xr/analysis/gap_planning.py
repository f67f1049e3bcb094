"""`scenes_needed(difference=)`: whether to buy more scenes or more seeds, and how many."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.analysis.apply import apply
from rpx_xr.analysis.check import margins_of, shared_levels
from rpx_xr.analysis.chunks import working
from rpx_xr.analysis.compare import models_of, place_of, with_direction
from rpx_xr.analysis.contests import Contest, Contests
from rpx_xr.analysis.lineup import among
from rpx_xr.analysis.matched_runs import Loss
from rpx_xr.analysis.matching import Matching
from rpx_xr.analysis.outputs import N_SEEDS, NOTES, Analysis, Output
from rpx_xr.analysis.sweep import Cubes, Sweep
from rpx_xr.errors import RpxError, check_fraction
from rpx_xr.inference.entrants import Entrants
from rpx_xr.inference.gaps import Gaps
from rpx_xr.inference.gate import losses_of
from rpx_xr.inference.power import Pilot
from rpx_xr.kernels.flips import Differences
from rpx_xr.notes import Notes
from rpx_xr.provenance import stamp

Arrays = dict[str, Any]

# That of `compare`.
MIN_COVERAGE = 0.9
OUTPUTS = {
    "scenes_needed": Output("scenes needed in all, at today's seeds"),
    "seeds_needed": Output("seeds needed of each model, at today's scenes"),
    "current_power": Output("chance of finding the difference today"),
    "buy": Output("nothing, scenes, seeds, either or both", fill=""),
    "against": Output("the model that it is set beside", fill=""),
    "planned_for": Output("the statistic", fill=""),
    "n_eff": Output("scenes that the two models share", fill=0),
    **N_SEEDS,
    **NOTES,
}


@dataclass(frozen=True)
class Target:
    difference: float | Mapping[str, float]
    power: float
    level: float

    def __post_init__(self) -> None:
        check_fraction("power", self.power)
        check_fraction("alpha", self.level)
        given = self.difference
        for size in given.values() if isinstance(given, Mapping) else [given]:
            if isinstance(size, bool) or not (isinstance(size, Real) and 0 < float(size) < np.inf):
                raise RpxError(f"difference must be a number above 0, not {size!r}.")

    def record(self, **options: Any) -> dict[str, Any]:
        """The options for provenance."""
        return {"difference": self.difference, "power": self.power, "alpha": self.level} | options


def plan_comparison(
    cube: Cubes,
    target: Target,
    statistic: str | None,
    reference: Any,
    by: str | None,
    rules: Mapping[str, Any],
) -> xr.Dataset:
    if isinstance(target.difference, Mapping):
        raise RpxError("difference must be one number, unless it is for a check with `against`.")
    sweep = Sweep.of(cube, **rules).with_groups(None, None, None)
    sweep.check_by(by)
    if len(models := models_of(sweep)) < 2:
        raise RpxError(
            "A difference needs two models. To plan a check, give the old runs as against "
            "(--against)."
        )
    if reference is not None:
        place_of(reference, models)
    named = None if statistic is None else with_direction(sweep.statistic(statistic), sweep)
    contests = Contests(named, by, MIN_COVERAGE, partial(_of_contest, target, reference))
    analysis = Analysis(
        "Planning",
        partial(_only_outputs, contests.of_task),
        OUTPUTS,
        options=target.record(statistic=statistic, reference=reference, by=sweep.applied(by)),
        by_board=True,
        of_group=partial(_only_outputs, contests.of_group),
    )
    return apply(sweep, analysis)


def _only_outputs(kernel: Any, board: Any) -> Arrays:
    return {name: values for name, values in kernel(board).items() if name in OUTPUTS}


def _of_contest(target: Target, reference: Any, contest: Contest, notes: Notes) -> Arrays:
    """Each model against one, at the level that `compare` gives a pair among all that it tests."""
    entrants, models, chosen = contest.entrants, contest.models, contest.chosen
    if len(models) < 2 or reference not in (None, *models):
        notes.add(chosen, "only_model" if len(models) < 2 else "reference_left_out")
        return {}
    totals, runs = entrants.values.sum(axis=-1), np.arange(len(models))
    worst = totals.argmin(axis=0)
    other = int(totals.min(axis=0).argmax()) if reference is None else models.index(reference)
    is_other = runs == other
    first, second = (worst[[other]], runs[[other]]), (worst[~is_other], runs[~is_other])
    parts = entrants.values[first] - entrants.values[second]
    sums = Differences.of(parts, entrants.shares_at(second))
    gaps = Gaps(entrants, first, second, sums, largest=np.full(len(parts), np.nan))

    n_pairs = (len(models) - 1) * (len(models) / 2 if reference is None else 1)
    assert not isinstance(target.difference, Mapping)
    size = np.log1p(target.difference) if contest.scale.log else target.difference
    pilot = Pilot(gaps, size / contest.unit, target.level / 2 / n_pairs)
    needs = {name: values[None] for name, values in _needs(pilot, target, contest.n_scenes).items()}
    planned = among(chosen, ~is_other, False)
    notes.add(chosen & ~planned, "plan_is_reference")
    found = _advice(needs, contest.n_scenes, target, planned, notes)
    found["against"] = np.where(planned, str(models[other]), "")
    return found | {"planned_for": contest.statistic.name, "n_eff": contest.n_scenes * chosen}


def plan_check(
    new: Cubes, against: Cubes | xr.DataTree, target: Target, reference: Any, by: str | None
) -> xr.Dataset:
    """Each new run against its old one, for the loss that is hardest to find."""
    matching = Matching.of(new, against, reference)
    matching.clustered_sweep.check_by(by)
    if not matching.n_tested:
        raise matching.nothing_to_compare(reference is not None)
    sizes = margins_of(target.difference, matching.metrics, "difference")
    of_tasks, of_groups = shared_levels(matching, target.level)
    models, tasks = list(matching.counterparts), [*matching.matched, *matching.groups]
    arrays: Arrays = {
        name: np.full((len(models), len(tasks)), output.fill, output.dtype)
        for name, output in OUTPUTS.items()
    }
    n_scenes = arrays["n_eff"]
    with working():
        for place, task in enumerate(tasks):
            if runs := matching.matched.get(task):
                rows, losses, level = runs.models, runs.losses, of_tasks.run
                entrants, n_scenes[rows, place] = runs.entrants(by), runs.n_shared_scenes
            else:
                group, level = matching.groups[task], of_groups.run
                if not len(rows := group.tested_models(len(models))):
                    continue
                entrants, losses = group.of_models(rows).entrants(rows, by), group.losses
                in_group = [str(each) in group.tasks for each in tasks]
                n_scenes[rows, place] = n_scenes[rows][:, in_group].sum(axis=1)
            found = _of_losses(entrants, losses, sizes, level, target, n_scenes[rows, place])
            for name, values in found.items():
                arrays[name][rows, place] = values
    arrays["against"][:] = np.array([str(name) for name in matching.counterparts.values()])[:, None]
    variables = {
        name: (("model", "task"), values, {"long_name": OUTPUTS[name].long_name})
        for name, values in arrays.items()
    }
    options = target.record(reference=reference, by=by, against=True)
    attrs = stamp({**matching.old.attrs, **matching.new.attrs}, **options)
    coords: dict[str, Any] = {"model": models, "task": tasks}
    if matching.groups:
        coords["task"] = list(map(str, tasks))
        coords["is_group"] = "task", np.arange(len(tasks)) >= len(matching.matched)
    return xr.Dataset(variables, coords, attrs)


def _of_losses(
    entrants: Entrants,
    losses: list[Loss],
    sizes: Mapping[str, float],
    level: float,
    target: Target,
    n_scenes: np.ndarray,
) -> Arrays:
    size = np.array([sizes[loss.metric] for loss in losses])
    size = np.where([loss.log for loss in losses], np.log1p(size), size)
    gaps, unit = losses_of(entrants, np.ones(len(losses)), np.zeros(len(losses)))
    tested = gaps.sums.n_units > 0
    pilot = Pilot(gaps, size[:, None] / unit, level / np.maximum(tested.sum(axis=0), 1))
    # A metric that the mapping leaves out is not planned for.
    wanted = tested & (size > 0)[:, None]
    needs = _needs(pilot, target, n_scenes)
    needs = {name: np.where(wanted, values, np.nan) for name, values in needs.items()}
    notes, planned = Notes(len(n_scenes)), np.any(wanted, axis=0)
    needs = {name: values[:, planned] for name, values in needs.items()}
    found = _advice(needs, n_scenes[planned], target, planned, notes)
    hardest = np.nan_to_num(needs["current_power"], nan=np.inf).argmin(axis=0)
    names = np.array([loss.name for loss in losses], dtype=object)
    found["planned_for"] = among(planned, names[hardest], "")
    return found | {"n_seeds": pilot.n_seeds.max(axis=0)} | notes.variables()


def _needs(pilot: Pilot, target: Target, n_scenes: np.ndarray | int) -> Arrays:
    """What each of a pilot's gaps needs."""
    power = pilot.power(pilot.n_units)
    needs = {
        "scenes_needed": np.ceil(pilot.units_needed(target.power) * n_scenes / pilot.n_units),
        "seeds_needed": pilot.seeds_needed(target.power),
        "n_seeds": pilot.n_seeds,
    }
    is_hopeless = np.isinf(needs["scenes_needed"]) & np.isinf(needs["seeds_needed"])
    needs["factor"] = pilot.factor_needed(target.power) if is_hopeless.any() else power * np.nan
    needs = {name: np.where(np.isnan(power), np.nan, values) for name, values in needs.items()}
    return needs | {"current_power": power}


def _advice(
    needs: Arrays, n_scenes: np.ndarray | int, target: Target, planned: np.ndarray, notes: Notes
) -> Arrays:
    """For all of a board's runs, from the (H, R) needs of the `planned` ones' H gaps."""
    found = {
        name: among(
            planned, (np.fmin if name == "current_power" else np.fmax).reduce(values), np.nan
        )
        for name, values in needs.items()
    }
    factor, n_seeds = found.pop("factor"), found.pop("n_seeds")
    scenes, seeds, power = found["scenes_needed"], found["seeds_needed"], found["current_power"]
    by_scenes, by_seeds = np.isfinite(scenes), np.isfinite(seeds)
    choices = {
        "": np.isnan(power),
        "nothing": power >= target.power,
        "either": by_scenes & by_seeds,
        "scenes": by_scenes,
        "seeds": by_seeds,
    }
    found["buy"] = np.select(list(choices.values()), list(choices), "both").astype(object)

    all_scenes = among(planned, np.broadcast_to(n_scenes, planned.sum()), 0)
    notes.add(planned & np.isnan(power), "plan_no_spread")
    notes.add(np.isnan(seeds) & ~np.isnan(power), "plan_one_seed")
    notes.add(np.isinf(scenes) & by_seeds, "plan_seeds_only", n=lambda run: int(n_seeds[run]))
    notes.add(
        (found["buy"] == "both") & np.isfinite(factor),
        "plan_both",
        scenes=(all_scenes * factor).__getitem__,
        seeds=(n_seeds * factor).__getitem__,
    )
    return found
