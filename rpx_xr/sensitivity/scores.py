"""How far a leaderboard rests on its protocol, and what would raise each score."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.analysis.view import View
from rpx_xr.errors import RpxError, check_count, check_fraction, listing, nearest
from rpx_xr.protocol import MetricSpec
from rpx_xr.provenance import Rng, resolve_seed, stamp
from rpx_xr.sensitivity import sampling
from rpx_xr.sensitivity.cube_model import DEFAULT_SPREAD, OtherProtocols, ScoreModel
from rpx_xr.sensitivity.gradients import local
from rpx_xr.sensitivity.indices import ZERO_VARIANCE, sobol
from rpx_xr.sensitivity.model import as_dict
from rpx_xr.sensitivity.parameters import as_numbers
from rpx_xr.sensitivity.scored_runs import ScoredRuns, loaded_view

IMPROVEMENT = 0.01
UNMOVED = "No window or weight moves this score, so it has zero variance."

Windows = dict[str, tuple[float, float]]


def of_scores(
    cube: xr.DataArray,
    *,
    statistic: str = "j_min",
    spread: float = DEFAULT_SPREAD,
    windows: Mapping[str, Any] | None = None,
    n_samples: int = 1024,
    n_resamples: int = 1000,
    confidence_level: float = 0.95,
    rng: Rng = None,
) -> xr.Dataset:
    """The sensitivity of every run's `statistic`. `report` prints it and `table` flattens it.

    Ranks are among the models of a task, from 1; tied models share the better rank.

    Args:
        spread: In the other protocols, each bound that is not theoretical moves by up to this
            share of its window, and each weight by up to this share of itself. Below 0.5.
        windows: Maps metrics to (best, worst), for a leaderboard under those windows.
        n_samples: How many protocols to rank under, and the n of the Sobol' indices.

    Returns:
        `score` and `rank_estimate`. `gain(phase, metric)`: the change in the score when those
        values move towards better by 1% of their size, and beside a JEDI statistic `phi` and
        `phi_gain`. `gradient` and `elasticity` as from `local`, and the indices of `sobol`. Over
        the other protocols, the share that `keeps_rank`, and the extremes `rank_low`, `rank_high`,
        `score_low` and `score_high`. With `windows`, `window_score` and `window_rank`.
    """
    check_fraction("spread", spread)
    if spread >= 0.5:
        raise RpxError(f"spread must be below 0.5, or best could pass worst; it is {spread}.")
    check_count("n_samples", n_samples, 2, sampling.MAX_SAMPLES)
    seed, view = resolve_seed(rng), loaded_view(cube)
    given = _checked_windows(view, windows)
    model = ScoreModel(ScoredRuns(view, statistic))
    labels = model.runs.labels
    options: dict[str, Any] = {
        "n_samples": n_samples,
        "n_resamples": n_resamples,
        "confidence_level": confidence_level,
    }
    varied = OtherProtocols(model, spread)
    indices, slopes = sobol(varied, rng=seed, **options), local(model, rng=seed)
    score = slopes["value"].values
    rank = _ranks(score, labels)
    by_run = {"score": score, "rank_estimate": rank} | _stability(varied, rank, n_samples, seed)
    notes = [np.where(indices["notes"] == ZERO_VARIANCE, UNMOVED, indices["notes"])]
    gains = {"gain": _gains(model, notes)}
    if not statistic.startswith(("phi", "transition")) and any(
        len(part.phase) > 1 for part in view.layouts
    ):
        robustness = ScoreModel(ScoredRuns(view, "phi"))
        by_run["phi"] = robustness.function()
        notes.append(robustness.notes)
        gains["phi_gain"] = _gains(robustness, notes)
    if given:
        rescored = ScoreModel(ScoredRuns(view, statistic, given)).function()
        by_run |= {"window_score": rescored, "window_rank": _ranks(rescored, labels)}
    by_run["notes"] = _joined(notes)

    variables: dict[Any, Any] = {name: (labels.dims, values) for name, values in by_run.items()}
    variables |= {name: ((*labels.dims, "phase", "metric"), gain) for name, gain in gains.items()}
    variables |= slopes.drop_vars(["value", "notes"]).data_vars
    variables |= indices.drop_vars(["expectation", "notes"]).data_vars
    attrs = stamp(
        view.attrs, seed=seed, statistic=statistic, spread=spread, windows=given or None, **options
    )
    coords = view.result_coords({*labels.dims, "phase", "metric"})
    return xr.Dataset(variables, coords, attrs | {"analysis": "scores"})


def _checked_windows(view: View, windows: Mapping[str, Any] | None) -> Windows:
    metrics = dict.fromkeys(str(name) for part in view.layouts for name in part.metric.labels)
    checked = {}
    for metric, window in as_dict("windows", windows).items():
        if metric not in metrics:
            raise RpxError(
                f"windows: the cube has no metric {metric!r}, only {listing(metrics)}."
                + nearest(metric, metrics)
            )
        pair = (window.best, window.worst) if isinstance(window, MetricSpec) else window
        ends = as_numbers(pair, f"The window of {metric!r}")
        if ends.shape != (2,) or ends[0] == ends[1]:
            raise RpxError(
                f"The window of {metric!r} must be two different numbers (best, worst), not {pair}."
            )
        for part in view.layouts:
            own = (part.windows.best - part.windows.worst)[part.metric.labels.astype(str) == metric]
            if (np.sign(own) == np.sign(ends[1] - ends[0])).any():
                raise RpxError(
                    f"The window {pair} reverses the direction of {metric!r}. Give best first."
                )
        checked[metric] = (float(ends[0]), float(ends[1]))
    return checked


def _ranks(scores: np.ndarray, labels: xr.DataArray) -> np.ndarray:
    """Ranks along `model` of scores whose last axes are those of `labels`; NaN has none."""
    from scipy.stats import rankdata

    missing = np.isnan(scores)
    if "model" not in labels.dims:
        return np.where(missing, np.nan, 1.0)
    # Models that differ only by rounding, as when their scenes are summed in another order, tie.
    keys = np.where(missing, np.inf, -scores.round(12))
    axis = labels.dims.index("model") - labels.ndim
    return np.where(missing, np.nan, rankdata(keys, method="min", axis=axis))


def _stability(
    varied: OtherProtocols, rank: np.ndarray, n_samples: int, seed: int
) -> dict[str, np.ndarray]:
    stream = sampling.Stream.open(varied, seed, n_samples)
    task = partial(_tally, varied.runs, rank)
    kept, lowest, highest = zip(*sampling.sweep(stream, task, rank.size, "Ranking"), strict=True)
    (score_low, rank_low), (score_high, rank_high) = np.min(lowest, 0), np.max(highest, 0)
    return {
        "keeps_rank": np.where(np.isnan(rank), np.nan, sum(kept) / n_samples),
        "rank_low": np.minimum(rank_low, rank),
        "rank_high": np.maximum(rank_high, rank),
        "score_low": score_low,
        "score_high": score_high,
    }


def _tally(
    runs: ScoredRuns, rank: np.ndarray, stream: sampling.Stream, batch_size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How often each run has `rank`, and the lowest and the highest of its (score, rank)."""
    kept, lowest, highest = np.zeros(rank.shape), np.array(np.inf), np.array(-np.inf)
    for (values,) in stream.batches(batch_size):
        scores = stream.model.function(**values)
        both = np.stack([scores, _ranks(scores, runs.labels)])
        kept += (both[1] == rank).sum(axis=0)
        lowest = np.minimum(lowest, both.min(axis=1))
        highest = np.maximum(highest, both.max(axis=1))
    return kept, lowest, highest


def _gains(model: ScoreModel, notes: list[np.ndarray]) -> np.ndarray:
    """(..., phase, metric) what an improvement adds to the score. Appends to `notes`.

    The runs are scored again, since a slope would miss clipping, a change of the worst phase and
    the curvature of Φ, which can all matter within 1%.
    """
    labels, sizes = model.runs.labels, model.runs.view.values.sizes
    gains = np.full((labels.size, sizes["phase"], sizes["metric"]), np.nan)
    reasons = np.full(labels.size, "", dtype=object)
    for block in model.runs.blocks:
        part, settings = block.part, model.settings(block, {})
        before = block.scores(settings)[0]
        direction = np.sign(part.windows.best - part.windows.worst)
        for p, k in np.ndindex(block.values.shape[:2]):
            if not np.isnan(direction[k]):
                values = block.values.copy()
                values[p, k] += IMPROVEMENT * direction[k] * np.abs(values[p, k])
                after = replace(block, values=values).scores(settings)[0]
                gains[block.runs, part.phase.positions[p], part.metric.positions[k]] = (
                    after - before
                )
        if np.isnan(direction).any():
            reasons[block.runs] = (
                f"No gain for {part.metric.names(np.isnan(direction))}: without bounds, it is "
                "unknown which way is better."
            )
    notes.append(reasons.reshape(labels.shape))
    return gains.reshape(*labels.shape, *gains.shape[1:])


def _joined(notes: list[np.ndarray]) -> np.ndarray:
    """Each run's distinct notes, one a line."""
    rows = np.stack(notes, axis=-1, dtype=object).reshape(-1, len(notes))
    lines = (dict.fromkeys(filter(None, "\n".join(row).split("\n"))) for row in rows)
    return np.array(["\n".join(each) for each in lines], dtype=object).reshape(notes[0].shape)
