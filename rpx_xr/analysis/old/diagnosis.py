"""Why a run's Φ or JEDI is unavailable, in words. Every analysis gives the same reasons."""

import re
from collections.abc import Sequence

import numpy as np

from rpx_xr.analysis.old.notes import Notes, count
from rpx_xr.analysis.old.part import Part
from rpx_xr.kernels.draws import FEW_UNITS
from rpx_xr.kernels.guards import DIVERGED, Checked, Status, culprits, leverage
from rpx_xr.kernels.phi import Contrasts
from rpx_xr.kernels.runs import Runs, by_phase
from rpx_xr.kernels.scores import QUALITY, Statistic

TOO_FEW_PHASES = "Φ is unavailable: it needs at least two phases."
NO_PAIRED = "Paired Φ is unavailable: the changes between phases are constant or collinear."


def explain_no_scenes(notes: Notes, cells: np.ndarray, kept: np.ndarray, part: Part) -> None:
    def note(run: int) -> str:
        empty = np.isnan(cells[run])
        for axis, name, others in ((part.phase, "phase", (0, 2)), (part.metric, "metric", (0, 1))):
            if (lacking := empty.all(axis=others)).any():
                return (
                    f"No scene is complete: there are no values for {name} {axis.names(lacking)}."
                )
        gaps = (empty.any(axis=2) & ~empty.all(axis=(1, 2))[:, None]).any(axis=0)
        return f"No scene is complete: each lacks a value in phase {part.phase.names(gaps)}."

    notes.add(~kept.any(axis=-1), note)


def explain_jedi(notes: Notes, values: np.ndarray, part: Part) -> None:
    unbounded = np.isnan(part.windows.best)
    notes.add(
        unbounded.any(),
        f"JEDI is unavailable: there are no bounds for {part.metric.names(unbounded)}. Give best "
        "and worst in a protocol file, with --bounds NAME=BEST:WORST, or with register_metric.",
    )
    notes.add(not part.windows.weight.any(), "JEDI is unavailable: every metric has weight 0.")
    wrong = np.any(part.windows.wrong_unit(values), axis=-1)
    notes.add(
        wrong.any(axis=0),
        lambda run: (
            f"JEDI is unavailable: {part.metric.names(wrong[:, run])} has values beyond its "
            "theoretical best, so it may be in another unit, such as percent."
        ),
    )


def explain_status(notes: Notes, runs: Runs, checked: Checked, part: Part) -> None:
    status, n, n_used = checked.status[:, 0], runs.n, runs.varies.sum(axis=0)
    notes.add(
        (status == Status.too_few_scenes) & (n > 0),
        lambda run: (
            f"Φ is unavailable: it needs at least {max(n_used[run], 1) + 1} complete scenes, "
            f"not {n[run]}."
        ),
    )
    flat = status == Status.no_variation
    notes.add(flat & (n_used == 0), "Φ is unavailable: every metric is constant.")
    between = runs.only_between
    notes.add(
        flat & (n_used > 0),
        lambda run: (
            f"Φ is unavailable: {part.metric.names(between[:, run])} varies between phases but "
            "not between scenes."
        ),
    )
    notes.add(
        (n_used > 0) & (n_used < len(part.metric)),
        lambda run: f"Left out of Φ for being constant: {part.metric.names(~runs.varies[:, run])}.",
    )
    _explain_collinearity(notes, runs, checked, part)


def _explain_collinearity(notes: Notes, runs: Runs, checked: Checked, part: Part) -> None:
    condition = checked.condition[:, 0]
    refused = checked.status[:, 0] == Status.collinear
    warned = checked.ok[:, 0] & (condition > part.condition_warning)
    if len(part.metric) < 2 or not (refused | warned).any():
        return
    first, second, correlation = (each[:, 0] for each in checked.closest_pair())
    scenes = np.zeros_like(runs.kept)
    if refused.any():
        scenes[refused] = culprits(runs.values[:, :, refused], part.condition_limit)
    within = np.einsum("kkr->kr", checked.error[..., 0])
    lopsided = within.max(axis=0) / within.min(axis=0) > np.sqrt(condition)

    def note(run: int) -> str:
        one, other = (repr(str(part.metric.labels[k[run]])) for k in (first, second))
        pair = f"{one} and {other} are the most correlated metrics (r = {correlation[run]:.3f})"
        if lopsided[run]:
            steady = part.metric.names(within[:, run].argmin()[None])
            pair += f", and {steady} varies far more between phases than between scenes"
        if not refused[run]:
            return f"Φ may be unstable at a condition number of {condition[run]:.0f}: {pair}."
        remedy = (
            f"The cause is the extreme values of scene {part.scene.names(scenes[run])}."
            if scenes[run].any()
            else "Leave one metric out."
        )
        return (
            f"Φ is unavailable: the metrics are collinear (condition number {condition[run]:.3g}, "
            f"limit {part.condition_limit:g}); {pair}. {remedy}"
        )

    notes.add(refused | warned, note)


def reasons(cells: np.ndarray, part: Part, *, robustness: bool) -> np.ndarray:
    """(R,) notes on the Φ, or else the JEDI, of a task's (R, N, P, K) cells."""
    notes, values = Notes(len(cells)), by_phase(cells)
    explain_no_scenes(notes, cells, ~np.isnan(values[0, 0]), part)
    if not robustness:
        explain_jedi(notes, values, part)
    elif len(part.phase) < 2:
        notes.add(True, TOO_FEW_PHASES)
    else:
        runs = Runs.of(values)
        explain_status(notes, runs, Checked.of(runs, part.condition_limit), part)
    return notes.text


def explain_estimates(
    notes: Notes,
    cells: np.ndarray,
    part: Part,
    statistics: Sequence[Statistic],
    estimates: np.ndarray,
) -> None:
    """Why some of the (R, S) estimates are unavailable."""
    quality = np.array([each.source == QUALITY for each in statistics])
    lines: dict[int, list[str]] = {}
    for robustness in (True, False):
        runs = np.flatnonzero(np.isnan(estimates[:, quality != robustness]).any(axis=1))
        if len(runs):
            found = reasons(cells[runs], part, robustness=robustness)
            for run, reason in zip(runs.tolist(), found, strict=True):
                lines.setdefault(run, []).extend(reason.splitlines())
                if robustness and not re.search("^(Φ is unavailable|No scene)", reason, re.M):
                    lines[run].append(NO_PAIRED)
    notes.add(np.isnan(estimates).any(axis=1), lambda run: "\n".join(dict.fromkeys(lines[run])))


def explain_diverged(notes: Notes, far: np.ndarray, part: Part) -> None:
    """From each scene's (R, N) `distance`."""

    def note(run: int) -> str:
        worst_first = np.argsort(-far[run])[: (far[run] > DIVERGED).sum()]
        return f"Diverged values in scene {part.scene.names(worst_first)}."

    notes.add((far > DIVERGED).any(axis=-1), note)


def explain_units(
    notes: Notes, runs: np.ndarray, kept: np.ndarray, part: Part, by: str | None, verdict: str
) -> None:
    """Where resampling the (R, N) kept scenes `by` these units is less sure than it looks."""
    units = part.units(by)
    n_units = units.in_strata(kept).sum(axis=-1)
    unit = "scene" if len(units) == len(part.scene) else "cluster"
    notes.add(
        runs & (n_units < FEW_UNITS),
        lambda run: f"Intervals from only {count(n_units[run], unit)} are {verdict}.",
    )
    notes.add(
        runs & (by == "tier" and len(part.units(None)) < len(units)),
        "Resampling within tiers ignores the clusters, so the intervals may be too narrow.",
    )


def explain_open_limits(notes: Notes, runs: np.ndarray, cells: np.ndarray, part: Part) -> None:
    """For `runs` with an upper limit of 1 for a Φ: the scene that may be the cause."""
    dominant = np.zeros(cells.shape[:2], dtype=bool)
    if runs.any():
        own = Runs.of(by_phase(cells[runs]))
        # Among a few scenes, one often holds half by chance.
        many = own.n[:, None] >= 2 * FEW_UNITS
        shares = np.maximum(leverage(Contrasts.pooled(own)), leverage(Contrasts.paired(own)))
        dominant[runs] = many & (shares > 0.5).any(axis=0)
    notes.add(
        dominant.any(axis=1),
        lambda run: (
            f"An upper limit of 1 for Φ may be due to scene {part.scene.names(dominant[run])}, "
            "which holds most of a metric's variation."
        ),
    )
