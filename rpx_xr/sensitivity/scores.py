"""How far a leaderboard rests on its protocol, and what would raise each score."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.analysis.chunks import working
from rpx_xr.analysis.compare import line_up
from rpx_xr.analysis.sweep import Cubes
from rpx_xr.cube.tasks import Tasks
from rpx_xr.cube.with_protocol import with_protocol
from rpx_xr.errors import RpxError, check_fraction, listing, nearest
from rpx_xr.kernels.comparison import rank
from rpx_xr.notes import Notes
from rpx_xr.protocol import MetricSpec
from rpx_xr.provenance import Rng, resolve_seed, stamp
from rpx_xr.sensitivity.cube_model import CubeModel
from rpx_xr.sensitivity.inputs import Samples, as_numbers
from rpx_xr.sensitivity.local import local
from rpx_xr.sensitivity.model import as_dict, note_variables
from rpx_xr.sensitivity.protocols import DEFAULT_SPREAD, TOO_CLOSE, OtherProtocols
from rpx_xr.sensitivity.scored_runs import Batch, ScoredRuns, add_notes
from rpx_xr.sensitivity.sobol import check_sampling, share_variance
from rpx_xr.statistics import PHI, named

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
    the scenes that its ranked models share.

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
        The seed, which the result records.

    Returns
    -------
    xarray.Dataset
        For each run, `score`, `higher_is_better`, `rank_estimate`, `notes` and `note_codes`, and:

        - `gain` (phase, metric): the change in the score when those values move towards better by
          1% of their size. Beside a JEDI statistic there are `phi` and `phi_gain` too.
        - `gradient`, `elasticity` and `parameter_value` (parameter), as from `local`.
        - `first_order`, `total_order` and `interaction` (factor), each with `_low` and `_high`,
          `unexplained` and `variance`, as from `sobol`.
        - `keeps_rank`: the share of the other protocols under which the rank is the same; and the
          extremes under them, `rank_low`, `rank_high`, `score_low` and `score_high`.
        - With `windows`, `window_score` and `window_rank`.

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
    check_sampling(n_samples, n_resamples, confidence_level)
    check_fraction("min_coverage", min_coverage, zero=True, one=True)
    seed, runs = resolve_seed(rng), ScoredRuns.of(cube, statistic)
    given, notes = _checked_windows(runs, windows), runs.notes()

    model, leaderboard = CubeModel(runs), _Leaderboard(runs, min_coverage, notes)
    protocols = OtherProtocols(model, spread)
    tally = _Stability(leaderboard, protocols, spread)
    n_protocols = int(n_samples) if protocols.moving else 2
    shares = share_variance(
        protocols, None, n_protocols, int(n_resamples), confidence_level, seed, tally
    )
    notes.add(shares.constant & runs.uses_windows, "score_unmoved")
    by_run = {
        "score": runs.estimate,
        "higher_is_better": ~(leaderboard.direction < 0),
        "rank_estimate": leaderboard.rank,
        **tally.combine(shares.tallies, n_protocols),
    }
    by_cell = {"gain": _gains(runs, runs.batches, notes)[1]}
    if runs.uses_windows and any(len(layout.phase) > 1 for layout in runs.layouts):
        phi = replace(runs, statistic=named(PHI))
        by_run["phi"], by_cell["phi_gain"] = _gains(phi, phi.score(notes), notes)
    if given:
        whole: Any = Tasks.of(cube) if runs.sweep.per_task else cube
        other = ScoredRuns.of(with_protocol(whole, bounds=given), statistic)
        add_notes(notes, np.arange(runs.labels.size), other.notes())
        by_run["window_score"] = other.estimate
        by_run["window_rank"] = _Leaderboard(other, min_coverage, notes).rank

    dims, shape = runs.labels.dims, runs.labels.shape
    variables: dict[Any, Any] = {name: (dims, each.reshape(shape)) for name, each in by_run.items()}
    variables |= note_variables(notes, runs.labels)
    for name, gains in by_cell.items():
        variables[name] = ((*dims, "phase", "metric"), gains.reshape(shape + gains.shape[1:]))
    slopes = local(model, rng=seed)
    variables |= {
        name: slopes.variables[name] for name in ("gradient", "elasticity", "parameter_value")
    }
    variables |= {name: each for name, each in shares.variables.items() if name != "expectation"}
    coords = runs.sweep.result_coords({*dims, "phase", "metric"}) | {
        "parameter": slopes.variables["parameter"],
        "factor": xr.Variable("factor", protocols.input_names),
    }
    attrs = stamp(
        runs.sweep.attrs,
        seed=seed,
        statistic=statistic,
        uses_windows=runs.uses_windows,
        n_samples=n_samples,
        n_resamples=n_resamples,
        confidence_level=confidence_level,
        spread=spread,
        windows=given or None,
        min_coverage=min_coverage,
    )
    return xr.Dataset(variables, coords, attrs | {"analysis": "scores"})


class _Leaderboard:
    """The models that `compare` ranks, on the cells that they share. Arrays are by flat run."""

    def __init__(self, runs: ScoredRuns, min_coverage: float, notes: Notes) -> None:
        self.runs, self.ranked, narrowed, statistic = runs, [], [], runs.statistic
        self.direction = np.ones(runs.labels.size)
        for board in runs.boards:
            own, available = Notes(len(board.runs)), ~np.isnan(runs.estimate[board.runs])
            self.direction[board.runs] = direction = statistic.scale(board.data.layout).direction
            if np.isnan(direction):
                own.add(available, "no_direction", statistic="A rank", metric=statistic.metric)
            elif available.any():
                data = board.data.only(slice(None))  # what is derived from a copy is freed with it
                with working():
                    chosen, entrants = line_up(statistic, data, available, min_coverage, None, own)
                    cells = statistic.cells(data)
                if entrants:
                    self.ranked.append(board.runs[chosen])
                    shared = cells[chosen].all(axis=0)
                    loses = chosen & (cells != shared).any(axis=(1, 2))
                    own.add(loses, "ranked_on_shared", n=shared.any(axis=1).sum())
                    if loses.any():
                        data = entrants.data.only(slice(None))
                        narrowed.append(board._replace(runs=board.runs[chosen], data=data))
            add_notes(notes, board.runs, own)
        self.shared = replace(runs, boards=narrowed)
        self.is_narrowed = ~np.isnan(self.shared.estimate)
        self.rank = self.ranks(np.where(self.is_narrowed, self.shared.estimate, runs.estimate))

    def ranks(self, scores: np.ndarray) -> np.ndarray:
        """From (..., run) scores on the shared cells."""
        ranks = np.full(scores.shape, np.nan)
        for runs in self.ranked:
            ranks[..., runs] = rank(scores[..., runs] * self.direction[runs])
        return ranks

    def close_calls(self, scores: np.ndarray) -> np.ndarray:
        """Which of (sample, run) scores are too close to a rival's to be ranked as they are."""
        close = np.zeros(scores.shape, dtype=bool)
        for runs in self.ranked:
            order = runs[np.argsort(scores[:, runs], axis=1)]
            sample, place = np.nonzero(np.diff(np.take_along_axis(scores, order, 1)) < TOO_CLOSE)
            close[sample, order[sample, place]] = close[sample, order[sample, place + 1]] = True
        return close


class _Stability:
    """How the ranks and the scores fare under other protocols, tallied a batch at a time."""

    def __init__(self, leaderboard: _Leaderboard, protocols: OtherProtocols, spread: float) -> None:
        self.leaderboard, self.own, self.shared = leaderboard, protocols, None
        if leaderboard.shared.boards:
            self.shared = OtherProtocols(CubeModel(leaderboard.shared), spread)

    def __call__(self, samples: Samples, scores: np.ndarray) -> tuple[np.ndarray, ...]:
        leaderboard, scores = self.leaderboard, scores.reshape(len(scores), -1)
        ranked = scores.copy()
        if self.shared:
            shared = self.shared.function(**samples).reshape(scores.shape)
            np.copyto(ranked, shared, where=leaderboard.is_narrowed)
        close = leaderboard.close_calls(ranked)
        self.own.refine(samples, ranked, close & ~leaderboard.is_narrowed)
        if self.shared:
            self.shared.refine(samples, ranked, close)
        both = np.array([scores, leaderboard.ranks(ranked)])
        return (both[1] == leaderboard.rank).sum(axis=0), both.min(axis=1), both.max(axis=1)

    def combine(self, tallies: list[Any], n_samples: int) -> dict[str, np.ndarray]:
        kept, lowest, highest = zip(*tallies, strict=True)
        own = [self.leaderboard.runs.estimate, self.leaderboard.rank]
        low, high = np.min([own, *lowest], axis=0), np.max([own, *highest], axis=0)
        return {
            "keeps_rank": np.where(np.isnan(own[1]), np.nan, sum(kept) / n_samples),
            "rank_low": low[1],
            "rank_high": high[1],
            "score_low": low[0],
            "score_high": high[0],
        }


def _gains(
    runs: ScoredRuns, batches: Iterable[Batch], notes: Notes
) -> tuple[np.ndarray, np.ndarray]:
    """Each flat run's score, and (run, phase, metric) what an improvement adds to it.

    The runs are scored again, since a slope would miss clipping, a change of the worst phase and
    the curvature of Φ, which can matter within 1%.
    """
    sizes = {**runs.sweep.cubes[0].cube.sizes, **runs.sweep.outline.sizes}
    scores = np.full(runs.labels.size, np.nan)
    gains = np.full((runs.labels.size, sizes["phase"], sizes["metric"]), np.nan)
    with working():
        for board, places, scorer, estimate in batches:
            layout, cells, own = scorer.layout, scorer.data.cells, Notes(len(places))
            direction = np.nan_to_num(layout.direction)
            room = np.where(layout.theoretical, direction * (layout.windows.best - cells), np.inf)
            found = scorer.gains(cells + direction * np.clip(room, 0, IMPROVEMENT * np.abs(cells)))
            failed = [layout.metric.names(each) for each in np.isnan(found).any(axis=1)]
            own.add([bool(each) for each in failed], "no_gain_phi", metrics=failed.__getitem__)
            unknown = direction == 0
            if runs.statistic.metric in layout.metric.places:
                unknown &= np.array(layout.metric.names()) == runs.statistic.metric
            own.add(unknown.any(), "no_gain_direction", metrics=layout.metric.names(unknown))
            add_notes(notes, places, own)
            scores[places] = estimate
            gains[np.ix_(places, *board.cells)] = np.where(unknown, np.nan, found)
    return scores, gains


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
