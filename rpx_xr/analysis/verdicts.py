"""The kernel of `check`: each pair of runs' losses, verdict and notes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rpx_xr.analysis.matched_runs import Loss, MatchedRuns
from rpx_xr.analysis.matching import MatchedGroup
from rpx_xr.analysis.outputs import NOTES, Output
from rpx_xr.analysis.resampling import Resampling
from rpx_xr.cube.layout import Layout
from rpx_xr.errors import RpxError
from rpx_xr.inference.entrants import Entrants
from rpx_xr.inference.gate import Levels, judge, losses_of
from rpx_xr.notes import Notes

Arrays = dict[str, np.ndarray]

# From the gravest. The first two fail.
VERDICTS = ("incomplete", "worse", "inconclusive", "no worse")
# So many scenes are named for a loss, and so many losses for a run.
N_NAMED = 3

LOSS, NAMED = ("statistic",), ("statistic", "place")
OUTPUTS = {
    "verdict": Output("incomplete, worse, inconclusive, no worse, new or absent", fill="absent"),
    "outcome": Output("worse, inconclusive or no worse", LOSS, ""),
    "old": Output("the old run's mean on the shared cells", LOSS),
    "new": Output("the new run's mean on the shared cells", LOSS),
    "loss": Output("how much worse the new run is", LOSS),
    "loss_low": Output("lower limit of the loss, for all losses at once", LOSS),
    "loss_high": Output("upper limit of the loss", LOSS),
    "p_adjusted": Output("p-value of a loss above the margin, adjusted for all of them", LOSS),
    "detectable_loss": Output("smallest loss that these data could have shown", LOSS),
    "n_cells": Output("cells that both runs have", LOSS, 0),
    "n_missing": Output("cells of the old run that the new one lacks", LOSS, 0),
    "top_scene": Output("the scenes that lost most", NAMED, ""),
    "top_loss": Output("what they lost", NAMED),
    "missing_scene": Output("the first scenes with a missing cell", NAMED, ""),
    "n_shared": Output("scenes in which both runs have a cell", fill=0),
    "n_units": Output("units among them: clusters, else scenes", fill=0),
    "n_missing_scenes": Output("scenes of the old run in which the new one has no cell", fill=0),
    "n_seeds": Output("trainings of the new run", fill=0),
    "n_old_seeds": Output("trainings of the old run", fill=0),
    "covers_training": Output("whether the limits cover another training", fill=False),
    **NOTES,
}


def gravest(verdicts: Any) -> str:
    return next((verdict for verdict in VERDICTS if verdict in verdicts), "inconclusive")


@dataclass(frozen=True)
class Referee:
    """Its results have the pairs first, and then the losses."""

    margins: Mapping[str, float]
    plan: Resampling
    of_tasks: Levels
    of_groups: Levels

    def task(self, runs: MatchedRuns) -> Arrays:
        n_pairs, layout, notes = len(runs), runs.layout, Notes(len(runs))
        found = self._tested(runs.entrants(self.plan.by), runs.losses, self.of_tasks)
        found |= _missing(runs, notes)
        cells = runs.scaled.cells
        lost = runs.by_loss(np.nan_to_num(layout.direction * (cells[n_pairs:] - cells[:n_pairs])))
        n_cells = runs.by_loss(runs.entered)
        found["top_scene"], top_losses = _top_scenes(lost / np.maximum(n_cells, 1), layout)
        found["top_loss"] = _as_reported(top_losses.swapaxes(1, 2), runs.losses).swapaxes(1, 2)
        found["n_cells"] = n_cells.sum(axis=-1).T
        found["n_shared"] = runs.n_shared_scenes
        found["n_seeds"], found["n_old_seeds"] = runs.scaled.n_seeds.reshape(2, -1)
        notes.add(
            list(map(bool, runs.new_metrics)),
            "check_new_metric",
            metrics=runs.new_metrics.__getitem__,
        )
        return self._with_verdicts(found, runs.losses, notes)

    def group(self, group: MatchedGroup, models: np.ndarray) -> Arrays:
        """The tests of some models' losses. `group_verdicts` follows, once the tasks are judged."""
        return self._tested(
            group.of_models(models).entrants(models, self.plan.by), group.losses, self.of_groups
        )

    def _tested(self, entrants: Entrants, losses: Sequence[Loss], levels: Levels) -> Arrays:
        direction, log = _directions(losses)
        # A log metric's margin is a share: of the old value lost, or added to it.
        margin = np.array([self.margins[loss.metric] for loss in losses])
        margin = np.where(log, -direction * np.log1p(-direction * margin), margin)
        if not np.isfinite(margin).all():
            raise RpxError("margin is a share for a log metric, so below 1 where higher is better.")
        means = entrants.values.sum(axis=-1).T
        gaps, unit = losses_of(entrants, direction, margin)
        judged = judge(gaps, unit, levels, self.plan.seed, self.plan.n_resamples)

        tested = gaps.sums.n_units.T > 0
        found: Arrays = {}
        for name, values in judged._asdict().items():
            values = _as_reported(values.T, losses) if "loss" in name else values.T
            found[name] = np.where(tested, values, OUTPUTS[name].fill).astype(OUTPUTS[name].dtype)
        means = np.where(log, np.exp(means), means).reshape(2, *tested.shape)
        found["new"], found["old"] = np.where(tested, means, np.nan)
        found["n_units"] = np.broadcast_to(
            entrants.shares.any(axis=0).sum(axis=-1), 2 * len(tested)
        )[: len(tested)]
        found["covers_training"] = np.full(len(tested), entrants.pooled_seeds is not None)
        return found

    def _with_verdicts(self, found: Arrays, losses: Sequence[Loss], notes: Notes) -> Arrays:
        verdicts = []
        for pair, outcomes in enumerate(found["outcome"]):
            is_incomplete = found["n_missing"][pair].any()
            verdicts.append("incomplete" if is_incomplete else gravest(outcomes.tolist()))
            if {"worse", "inconclusive"} & set(outcomes):
                self._note_losses(
                    {name: values[pair] for name, values in found.items()}, losses, notes, pair
                )
        return found | {"verdict": np.array(verdicts, dtype=object)} | notes.variables()

    def group_verdicts(self, found: Arrays, losses: Sequence[Loss], highest: np.ndarray) -> Arrays:
        """`highest` is the largest of the tasks' upper limits, which bounds their mean too."""
        found["loss_high"] = np.minimum(found["loss_high"], np.maximum(highest, found["loss"]))
        margins = [self.margins[loss.metric] for loss in losses]
        is_within = (found["outcome"] == "inconclusive") & (found["loss_high"] <= margins)
        found["outcome"][is_within] = "no worse"
        return self._with_verdicts(found, losses, Notes(len(highest)))

    def _note_losses(self, run: Arrays, losses: Sequence[Loss], notes: Notes, pair: int) -> None:
        """The surest losses above the margin, or else the likeliest."""
        order = np.lexsort((-run["loss"], run["p_adjusted"]))
        worse, unsure = (order[run["outcome"][order] == outcome] for outcome in VERDICTS[1:3])
        for row in worse[:N_NAMED] if len(worse) else unsure[:1]:
            loss = losses[row]
            if not len(worse) and np.isinf(run["detectable_loss"][row]):
                notes.add_to(pair, "check_too_few_units", statistic=loss.name)
                continue
            notes.add_to(
                pair,
                f"check_{run['outcome'][row]}",
                statistic=loss.name,
                is_share=loss.log,
                margin=self.margins[loss.metric],
                loss=run["loss"][row],
                low=run["loss_low"][row],
                high=run["loss_high"][row],
                detectable=run["detectable_loss"][row],
                scenes=[str(scene) for scene in run["top_scene"][row] if scene],
            )


def _directions(losses: Sequence[Loss]) -> tuple[np.ndarray, np.ndarray]:
    """(H,) each: which way is better, and whether the loss is of logarithms."""
    direction = np.nan_to_num([loss.direction for loss in losses], nan=1.0)  # only without cells
    return direction, np.array([loss.log for loss in losses])


def _as_reported(values: np.ndarray, losses: Sequence[Loss]) -> np.ndarray:
    """(..., H) losses, with those of logarithms as shares."""
    direction, log = _directions(losses)
    return np.where(log, -direction * np.expm1(-direction * values), values)


def _missing(runs: MatchedRuns, notes: Notes) -> Arrays:
    layout, missing, entered = runs.layout, runs.missing, runs.entered
    n_missing, has_any = missing.sum(axis=(1, 2, 3)), entered.any(axis=(1, 2, 3))
    if not n_missing.any():
        return {"n_missing": np.zeros((len(runs), len(runs.losses)), dtype=int)}
    scenes, phases, metrics = (
        np.any(missing, axis=others) & ~np.any(entered, axis=others)
        for others in ((2, 3), (1, 3), (1, 2))
    )
    notes.add(~has_any, "check_missing_task", n=n_missing.__getitem__)
    notes.add(
        (n_missing > 0) & has_any,
        "check_missing",
        n=n_missing.__getitem__,
        scenes=lambda pair: layout.scene.names(missing[pair].any(axis=(1, 2))),
        phases=lambda pair: layout.phase.names(phases[pair]),
        metrics=lambda pair: layout.metric.names(metrics[pair]),
    )
    counts = runs.by_loss(missing)
    return {
        "n_missing": counts.sum(axis=-1).T,
        "missing_scene": _top_scenes(1.0 * (counts > 0), layout)[0],
        "n_missing_scenes": scenes.sum(axis=1),
    }


def _top_scenes(amounts: np.ndarray, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """(R, H, N_NAMED) the labels and sizes of the highest positive (H, R, N) amounts, used up."""
    places, highest = [], []
    for _ in range(N_NAMED):
        places.append(amounts.argmax(axis=-1, keepdims=True))
        highest.append(np.take_along_axis(amounts, places[-1], -1))
        np.put_along_axis(amounts, places[-1], 0, -1)
    top, chosen = (np.concatenate(each, axis=-1).swapaxes(0, 1) for each in (highest, places))
    labels = np.array(layout.scene.names(), dtype=object)[chosen]
    return np.where(top > 0, labels, ""), np.where(top > 0, top, np.nan)
