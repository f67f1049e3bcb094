"""How far a leaderboard rests on its protocol, and what would raise each score."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.analysis.chunks import working
from rpx_xr.analysis.sweep import Cubes
from rpx_xr.cube.tasks import Tasks
from rpx_xr.cube.with_protocol import with_protocol
from rpx_xr.errors import RpxError, check_fraction, listing, nearest
from rpx_xr.notes import Notes
from rpx_xr.protocol import MetricSpec
from rpx_xr.provenance import Rng, stamp
from rpx_xr.sensitivity.arguments import as_dict, as_numbers
from rpx_xr.sensitivity.cube_model import CubeModel
from rpx_xr.sensitivity.leaderboard import Leaderboards
from rpx_xr.sensitivity.local import local
from rpx_xr.sensitivity.model import note_variables
from rpx_xr.sensitivity.protocols import DEFAULT_SPREAD, OtherProtocols
from rpx_xr.sensitivity.scored_runs import ScoredRuns, TaskRuns, copy_notes, scorers_of
from rpx_xr.sensitivity.scorers import Scorer
from rpx_xr.sensitivity.variance import Sampling, share_variance
from rpx_xr.statistics import PHI, named

# A gain is for an improvement by this share of a value, which makes it comparable to an elasticity.
IMPROVEMENT = 0.01


def of_scores(
    cube: Cubes,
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
    """What every run's score and rank hang on. `report` prints it and `table` flattens it.

    Scores are those of `summarize` and `means`. Ranks are those of `compare`: within a task, on
    the scenes that its ranked models share. With seeds, they are about the trained models at hand.

    Parameters
    ----------
    cube : xarray.DataArray or Tasks
        A chunked cube is loaded.
    statistic : str
        Any of `bootstrap`'s that has a gradient, which those made of ranks do not.
    spread : float
        In the other protocols, each bound that is a choice moves by up to this share of its window,
        and each weight by up to this share of itself. Below 0.5. A bound that is a fact stays, such
        as an error's best of 0, and none moves to a value that its metric cannot take.
    windows : dict, optional
        Maps metrics to (best, worst), for a leaderboard under those windows.
    n_samples : int
        How many protocols to rank under, and the n of the Sobol' indices.
    n_resamples : int
        As in `sobol`.
    confidence_level : float
        As in `sobol`.
    min_coverage : float
        As in `compare`.
    rng : int, numpy Generator or SeedSequence, optional
        The state of the random generator, which the result records.

    Returns
    -------
    xarray.Dataset
        For each run, `score`, `higher_is_better`, `rank_estimate`, `notes` and `note_codes`, and:

        - `compared_score`: the score that the rank is by, on the cells that ranked models share.
        - `gain` (phase, metric): the change in the score when those values move towards better by
          1% of their size. Beside a JEDI statistic there are `phi` and `phi_gain` too.
        - `gradient`, `elasticity` and `parameter_value` (parameter), as from `local`.
        - `first_order`, `total_order` and `interaction` (factor), each with `_low` and `_high`,
          `unexplained` and `variance`, as from `sobol`.
        - `keeps_rank`: the share of the other protocols under which the rank is the same; and the
          extremes under them, `rank_low`, `rank_high`, `score_low` and `score_high`.
        - With `windows`, `window_score`, `window_compared_score` and `window_rank`.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> cube = rx.from_records(rx.simulate(n_models=2, n_scenes=20, rng=0))
    >>> result = rx.sensitivity.of_scores(cube, rng=0)
    >>> result.factor.values.tolist()
    ['worst[absrel]', 'worst[rmse]', 'worst[silog]', 'weights']
    """
    check_fraction("spread", spread)
    if spread >= 0.5:
        raise RpxError(f"spread must be below 0.5, or best could pass worst; it is {spread}.")
    sampling = Sampling.checked(n_samples, n_resamples, confidence_level, rng)
    check_fraction("min_coverage", min_coverage, zero=True, one=True)
    runs = ScoredRuns(cube, statistic)
    model = CubeModel(runs)
    bounds, notes = _checked_windows(runs, windows), model.notes(runs.labels.size)

    with working():
        leaderboards = Leaderboards(runs, min_coverage, notes)
        protocols = OtherProtocols(model, spread)
        indices, constant, standings = share_variance(
            protocols,
            # Where no protocol moves any score, the fewest samples say as much as all of them.
            sampling if protocols.moving else sampling._replace(n_samples=2),
            partial(leaderboards.standings, protocols),
        )
        notes.add(constant & runs.uses_windows, "score_unmoved")
        by_run = leaderboards.variables(standings)

        by_cell = {"gain": _gains(runs, runs, notes)[1]}
        if runs.uses_windows and any(len(layout.phase) > 1 for layout in runs.layouts):
            of_phi = (
                (board, scorer)
                for board in runs.boards
                for scorer in scorers_of(board.data, board.runs, named(PHI), notes)
            )
            by_run["phi"], by_cell["phi_gain"] = _gains(runs, of_phi, notes)

        if bounds:
            source: Any = Tasks.of(cube) if runs.sweep.per_task else cube
            rescored = ScoredRuns(with_protocol(source, bounds=bounds), statistic)
            copy_notes(rescored.notes, notes, np.arange(runs.labels.size))
            by_run["window_score"] = rescored.estimate
            reranked = Leaderboards(rescored, min_coverage, notes)
            by_run["window_compared_score"] = reranked.compared_score
            by_run["window_rank"] = reranked.rank
    slopes = local(model, rng=sampling.seed).variables

    dims, shape = runs.labels.dims, runs.labels.shape
    variables: dict[Any, Any] = {
        name: (dims, values.reshape(shape)) for name, values in by_run.items()
    }
    variables |= note_variables(notes, runs.labels)
    for name, gains in by_cell.items():
        variables[name] = ((*dims, "phase", "metric"), gains.reshape(shape + gains.shape[1:]))
    variables |= {name: slopes[name] for name in ("gradient", "elasticity", "parameter_value")}
    variables |= {name: values for name, values in indices.items() if name != "expectation"}
    coords = runs.sweep.result_coords({*dims, "phase", "metric"})
    coords |= {"parameter": slopes["parameter"], "factor": xr.Variable("factor", protocols.names)}
    attrs = stamp(
        runs.sweep.attrs,
        statistic=statistic,
        uses_windows=runs.uses_windows,
        is_fraction=_is_fraction(runs),
        **sampling._asdict(),
        spread=spread,
        windows=bounds or None,
        min_coverage=min_coverage,
    )
    return xr.Dataset(variables, coords, attrs | {"analysis": "scores"})


def _is_fraction(runs: ScoredRuns) -> bool:
    """Whether a report may show the score in percent: it is of JEDI, or of means from 0 to 1."""
    metric = runs.statistic.metric
    if runs.uses_windows or metric is None:
        return runs.uses_windows
    for _, scorer in runs:
        means = np.nanmean(scorer.data.measure(metric), axis=(0, 2))
        if scorer.scale.log or scorer.layout.relative_to or ((means < 0) | (means > 1)).any():
            return False
    return True


def _gains(
    runs: ScoredRuns, scorers: Iterable[tuple[TaskRuns, Scorer]], notes: Notes
) -> tuple[np.ndarray, np.ndarray]:
    """Each run's score, and (run, phase, metric) what an improvement adds to it.

    The runs are scored again, since a slope would miss clipping, a change of the worst phase and
    the curvature of Φ, which can matter within 1%.
    """
    sizes = {**runs.sweep.cubes[0].cube.sizes, **runs.sweep.outline.sizes}
    scores = np.full(runs.labels.size, np.nan)
    gains = np.full((runs.labels.size, sizes["phase"], sizes["metric"]), np.nan)
    for board, scorer in scorers:
        reasons = Notes(len(scorer.runs))
        scores[scorer.runs] = scorer.estimate
        gains[np.ix_(scorer.runs, board.phases, board.metrics)] = _gains_of(scorer, reasons)
        copy_notes(reasons, notes, scorer.runs)
    return scores, gains


def _gains_of(scorer: Scorer, notes: Notes) -> np.ndarray:
    """(R, P, K), with a note wherever there is none."""
    layout, cells = scorer.layout, scorer.cells
    direction = np.nan_to_num(layout.direction)
    # No value improves past a theoretical best.
    to_best = np.where(layout.theoretical, direction * (layout.windows.best - cells), np.inf)
    gains = scorer.gains(cells + direction * np.clip(to_best, 0, IMPROVEMENT * np.abs(cells)))

    failed = [layout.metric.names(metrics) for metrics in np.isnan(gains).any(axis=1)]
    notes.add([bool(names) for names in failed], "no_gain_phi", metrics=failed.__getitem__)
    undirected = direction == 0
    if scorer.statistic.metric in layout.metric.places:
        # The other metrics gain nothing, whichever way they move.
        undirected &= np.array(layout.metric.names()) == scorer.statistic.metric
    notes.add(undirected.any(), "no_gain_direction", metrics=layout.metric.names(undirected))
    return np.where(undirected, np.nan, gains)


def _checked_windows(runs: ScoredRuns, windows: Any) -> dict[str, tuple[float, float]]:
    checked, metrics = {}, runs.sweep.metrics
    for metric, window in as_dict("windows", windows).items():
        if not runs.uses_windows:
            raise RpxError(
                f"windows have no effect on {runs.statistic.name}. Use them with a statistic of "
                "JEDI, such as 'j_min' or 'mean[jedi]'."
            )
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
        for layout in runs.layouts:
            place = layout.metric.places.get(metric)
            if place is not None and layout.direction[place] == np.sign(ends[1] - ends[0]):
                raise RpxError(
                    f"The window {pair} reverses the direction of {metric!r}. Give best first."
                )
        checked[metric] = (float(ends[0]), float(ends[1]))
    return checked
