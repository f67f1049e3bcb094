"""How far a leaderboard rests on its protocol, and what would raise each score."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.analysis.old.statistics import QUALITY
from rpx_xr.errors import RpxError, check_fraction, listing
from rpx_xr.provenance import Rng, resolve_seed, stamp
from rpx_xr.sensitivity.cube_model import DEFAULT_SPREAD, OtherProtocols, ScoreModel
from rpx_xr.sensitivity.gradients import local
from rpx_xr.sensitivity.indices import ZERO_VARIANCE, sobol
from rpx_xr.sensitivity.leaderboard import Leaderboard, checked_windows, with_windows
from rpx_xr.sensitivity.scored_runs import ScoredRuns

IMPROVEMENT = 0.01
UNMOVED = "No window or weight moves this score, so it has zero variance."


def of_scores(
    cube: xr.DataArray,
    *,
    statistic: str = "j_min",
    spread: float = DEFAULT_SPREAD,
    windows: Mapping[str, Any] | None = None,
    n_samples: int = 1024,
    n_resamples: int = 1000,
    confidence_level: float = 0.95,
    min_coverage: float = 0.9,
    rng: Rng = None,
) -> xr.Dataset:
    """The sensitivity of every run's `statistic`. `report` prints it and `table` flattens it.

    Scores are those of `summarize`. Ranks are those of `compare`: within a task, on the scenes
    that its ranked models share.

    Args:
        cube: A chunked cube is loaded.
        statistic: "j_min", "jedi", "phi", "phi_paired", or another of `bootstrap`'s.
        spread: In the other protocols, each bound that is not theoretical moves by up to this
            share of its window, and each weight by up to this share of itself. Below 0.5.
        windows: Maps metrics to (best, worst), for a leaderboard under those windows.
        n_samples: How many protocols to rank under, and the n of the Sobol' indices.
        n_resamples: As in `sobol`, like `confidence_level` and `rng`.
        min_coverage: As in `compare`.

    Returns:
        For each run, `score`, `rank_estimate` and `notes`, and:

        - `gain` (phase, metric): the change in the score when those values move towards better by
          1% of their size. Beside a JEDI statistic there are `phi` and `phi_gain` too.
        - `gradient`, `elasticity` and `parameter_value` (parameter), as from `local`.
        - `first_order`, `total_order` and `interaction` (factor), each with `_low` and `_high`,
          `unexplained` and `variance`, as from `sobol`.
        - `keeps_rank`: the share of the other protocols under which the rank is the same; and the
          extremes under them, `rank_low`, `rank_high`, `score_low` and `score_high`.
        - With `windows`, `window_score` and `window_rank`.
    """
    check_fraction("spread", spread)
    if spread >= 0.5:
        raise RpxError(f"spread must be below 0.5, or best could pass worst; it is {spread}.")
    seed, runs = resolve_seed(rng), ScoredRuns(cube, statistic)
    given = checked_windows(runs, windows)
    if given and not is_quality(statistic):
        raise RpxError(f"windows have no effect on {statistic}. Use them with {listing(QUALITY)}.")
    board, model = Leaderboard(runs, min_coverage, seed), ScoreModel(runs)
    options: dict[str, Any] = {
        "n_samples": n_samples,
        "n_resamples": n_resamples,
        "confidence_level": confidence_level,
    }
    indices = sobol(OtherProtocols(model, spread), rng=seed, **options)
    slopes = local(model, rng=seed)
    by_run = {"score": slopes["value"].values, "rank_estimate": board.rank}
    by_run |= board.stability(spread, int(n_samples), seed)
    gains, gain_notes = _gains(runs)
    by_cell = {"gain": gains}
    notes = [np.where(indices["notes"] == ZERO_VARIANCE, UNMOVED, runs.reasons)]
    notes += [board.notes, gain_notes]
    if is_quality(statistic) and any(len(part.phase) > 1 for part in runs.parts):
        robustness = ScoredRuns(runs.cube, "phi")
        by_run["phi"] = robustness.score()[0]
        by_cell["phi_gain"], gain_notes = _gains(robustness)
        notes += [robustness.reasons, gain_notes]
    if given:
        other = Leaderboard(with_windows(runs, given), min_coverage, seed)
        by_run |= {"window_score": other.runs.score()[0], "window_rank": other.rank}
        notes += [other.runs.reasons, other.notes]
    by_run["notes"] = _joined(notes)

    dims, view = runs.labels.dims, runs.view
    variables: dict[Any, Any] = {name: (dims, values) for name, values in by_run.items()}
    variables |= {name: ((*dims, "phase", "metric"), values) for name, values in by_cell.items()}
    variables |= slopes.drop_vars(["value", "notes"]).data_vars
    variables |= indices.drop_vars(["expectation", "notes"]).data_vars
    options |= {"spread": spread, "windows": given or None, "min_coverage": min_coverage}
    attrs = stamp(view.attrs, seed=seed, statistic=statistic, **options) | {"analysis": "scores"}
    return xr.Dataset(variables, view.result_coords({*dims, "phase", "metric"}), attrs)


def is_quality(statistic: str) -> bool:
    """Whether it is a JEDI statistic, and so depends on windows and weights."""
    return statistic.startswith(QUALITY)


def _gains(runs: ScoredRuns) -> tuple[np.ndarray, np.ndarray]:
    """(..., phase, metric) what an improvement adds to each score, and the runs' notes."""
    labels, sizes = runs.labels, runs.view.values.sizes
    gains = np.full((labels.size, sizes["phase"], sizes["metric"]), np.nan)
    notes = np.full(labels.size, "", dtype=object)
    for block in runs.blocks:
        part, own = block.part, block.gains(IMPROVEMENT)
        gains[np.ix_(block.runs, part.phase.positions, part.metric.positions)] = own
        unbounded = np.isnan(part.windows.best)
        for run, failed in zip(block.runs, np.isnan(own).any(axis=1), strict=True):
            reasons = {
                "without bounds, it is unknown which way is better": unbounded,
                "the change would make Φ unavailable": failed & ~unbounded,
            }
            notes[run] = "\n".join(
                f"No gain for {part.metric.names(metrics)}: {reason}."
                for reason, metrics in reasons.items()
                if metrics.any()
            )
    return gains.reshape(*labels.shape, *gains.shape[1:]), notes.reshape(labels.shape)


def _joined(notes: list[np.ndarray]) -> np.ndarray:
    """Each run's distinct notes, one a line."""
    rows = np.stack(notes, axis=-1, dtype=object).reshape(-1, len(notes))
    lines = (dict.fromkeys(filter(None, "\n".join(row).split("\n"))) for row in rows)
    return np.array(["\n".join(each) for each in lines], dtype=object).reshape(notes[0].shape)
