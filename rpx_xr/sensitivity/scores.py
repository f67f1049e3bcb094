"""How far a leaderboard rests on its protocol, and what would raise each score."""

from collections.abc import Iterable, Mapping
from functools import partial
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
from rpx_xr.provenance import Rng, stamp
from rpx_xr.sensitivity.cube_model import DEFAULT_SPREAD, CubeModel, OtherProtocols
from rpx_xr.sensitivity.inputs import Samples, as_numbers
from rpx_xr.sensitivity.local import local
from rpx_xr.sensitivity.model import as_dict, note_variables
from rpx_xr.sensitivity.scorers import ScoredRuns, Scorer, add_notes, scorers_of
from rpx_xr.sensitivity.sobol import Sampling, share_variance
from rpx_xr.statistics import PHI, named

IMPROVEMENT = 0.01
# Scores from float32 that lie closer than this may be tied, or in the other order.
_TOO_CLOSE = 2e-6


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
    sampling = Sampling.checked(n_samples, n_resamples, confidence_level, rng)
    check_fraction("min_coverage", min_coverage, zero=True, one=True)
    model = CubeModel(runs := ScoredRuns(cube, statistic))
    given, notes = _checked_windows(runs, windows), model.notes(runs.labels.size)

    with working():
        leaderboard = _Leaderboard(runs, min_coverage, notes)
        protocols = OtherProtocols(model, spread)
        indices, constant, tallies = share_variance(
            protocols,
            sampling if protocols.moving else sampling._replace(n_samples=2),
            partial(leaderboard.tally, protocols),
        )
        notes.add(constant & runs.uses_windows, "score_unmoved")
        by_run = leaderboard.variables(tallies)
        arrays = {"gain": _gains(runs, runs.scorers, notes)[1]}
        if runs.uses_windows and any(len(layout.phase) > 1 for layout in runs.layouts):
            of_phi = (
                each for board in runs.boards for each in scorers_of(board, named(PHI), notes)
            )
            by_run["phi"], arrays["phi_gain"] = _gains(runs, of_phi, notes)
        if given:
            whole: Any = Tasks.of(cube) if runs.sweep.per_task else cube
            other = ScoredRuns(with_protocol(whole, bounds=given), statistic)
            add_notes(notes, np.arange(runs.labels.size), other.notes)
            by_run["window_score"] = other.estimate
            by_run["window_rank"] = _Leaderboard(other, min_coverage, notes).rank

    dims, shape = runs.labels.dims, runs.labels.shape
    variables: dict[Any, Any] = {name: (dims, each.reshape(shape)) for name, each in by_run.items()}
    variables |= note_variables(notes, runs.labels)
    for name, gains in arrays.items():
        variables[name] = ((*dims, "phase", "metric"), gains.reshape(shape + gains.shape[1:]))
    slopes = local(model, rng=sampling.seed).variables
    variables |= {name: slopes[name] for name in ("gradient", "elasticity", "parameter_value")}
    variables |= {name: each for name, each in indices.items() if name != "expectation"}
    coords = runs.sweep.result_coords({*dims, "phase", "metric"})
    coords |= {"parameter": slopes["parameter"], "factor": xr.Variable("factor", protocols.names)}
    attrs = stamp(
        runs.sweep.attrs,
        statistic=statistic,
        uses_windows=runs.uses_windows,
        **sampling._asdict(),
        spread=spread,
        windows=given or None,
        min_coverage=min_coverage,
    )
    return xr.Dataset(variables, coords, attrs | {"analysis": "scores"})


class _Leaderboard:
    """The models that `compare` ranks, on the cells that they share. Arrays are by flat run."""

    def __init__(self, runs: ScoredRuns, min_coverage: float, notes: Notes) -> None:
        statistic, self.score = runs.statistic, runs.estimate
        self.direction, self.rank = np.ones_like(self.score), np.full_like(self.score, np.nan)
        # For each board: its ranked runs, their scorers, and whether those leave cells out.
        self._ranked: list[tuple[np.ndarray, list[Scorer], bool]] = []
        shared_score = self.score.copy()
        for board, scorers in zip(runs.boards, runs.by_board, strict=True):
            own, available = Notes(len(board.runs)), ~np.isnan(self.score[board.runs])
            self.direction[board.runs] = direction = statistic.scale(board.data.layout).direction
            data, entrants = board.data.only(slice(None)), None  # a copy's derived data go with it
            if np.isnan(direction):
                own.add(available, "no_direction", statistic="A rank", metric=statistic.metric)
            elif scorers:
                chosen, entrants = line_up(statistic, data, available, min_coverage, None, own)
            if entrants:
                cells, ranked = statistic.cells(data), board.runs[chosen]
                shared = cells[chosen].all(axis=0)
                loses = chosen & (cells != shared).any(axis=(1, 2))
                own.add(loses, "ranked_on_shared", n=shared.any(axis=1).sum())
                if loses.any():
                    narrowed = board._replace(runs=ranked, data=entrants.data)
                    scorers = list(scorers_of(narrowed, statistic, Notes(len(self.score))))
                for scorer in scorers:
                    shared_score[scorer.board.runs] = scorer.estimate
                self.rank[ranked] = rank(shared_score[ranked] * direction)
                self._ranked.append((ranked, scorers, loses.any()))
            add_notes(notes, board.runs, own)

    def tally(self, protocols: OtherProtocols, samples: Samples, scores: np.ndarray) -> np.ndarray:
        """From (sample, run) scores: the extremes of scores and ranks, and the ranks kept."""
        exact, ranks = scores.copy(), np.full(scores.shape, np.nan)
        for runs, scorers, is_narrowed in self._ranked:
            again = (np.diff(np.sort(scores[:, runs])) < _TOO_CLOSE).any(axis=1) | is_narrowed
            for scorer in scorers if again.any() else ():
                settings = protocols.tasks[scorer.board.task].at(samples["levels"][again])
                exact[np.ix_(again, scorer.board.runs)] = scorer.scores(settings)
            ranks[:, runs] = rank(exact[:, runs] * self.direction[runs])
        counts = [(ranks == self.rank).sum(axis=0), np.isfinite(ranks).sum(axis=0)]
        both = np.array([scores, ranks])
        return np.array([both.min(axis=1), both.max(axis=1), counts])

    def variables(self, tallies: list[np.ndarray]) -> dict[str, np.ndarray]:
        lowest, highest, counts = np.swapaxes(tallies, 0, 1)
        own, (n_kept, n_ranked) = [self.score, self.rank], counts.sum(axis=0)
        low, high = np.min([own, *lowest], axis=0), np.max([own, *highest], axis=0)
        return {
            "score": self.score,
            "higher_is_better": ~(self.direction < 0),
            "rank_estimate": self.rank,
            "keeps_rank": n_kept / n_ranked,
            "rank_low": low[1],
            "rank_high": high[1],
            "score_low": low[0],
            "score_high": high[0],
        }


def _gains(
    runs: ScoredRuns, scorers: Iterable[Scorer], notes: Notes
) -> tuple[np.ndarray, np.ndarray]:
    """Each flat run's score, and (run, phase, metric) what an improvement adds to it.

    The runs are scored again, since a slope would miss clipping, a change of the worst phase and
    the curvature of Φ, which can matter within 1%.
    """
    sizes = {**runs.sweep.cubes[0].cube.sizes, **runs.sweep.outline.sizes}
    scores = np.full(runs.labels.size, np.nan)
    gains = np.full((runs.labels.size, sizes["phase"], sizes["metric"]), np.nan)
    for scorer in scorers:
        board, layout, cells = scorer.board, scorer.layout, scorer.data.cells
        direction, own = np.nan_to_num(layout.direction), Notes(len(cells))
        room = np.where(layout.theoretical, direction * (layout.windows.best - cells), np.inf)
        found = scorer.gains(cells + direction * np.clip(room, 0, IMPROVEMENT * np.abs(cells)))
        failed = [layout.metric.names(each) for each in np.isnan(found).any(axis=1)]
        own.add([bool(each) for each in failed], "no_gain_phi", metrics=failed.__getitem__)
        unknown = direction == 0
        if scorer.statistic.metric in layout.metric.places:
            unknown &= np.array(layout.metric.names()) == scorer.statistic.metric
        own.add(unknown.any(), "no_gain_direction", metrics=layout.metric.names(unknown))
        add_notes(notes, board.runs, own)
        scores[board.runs] = scorer.estimate
        gains[np.ix_(board.runs, *board.cells)] = np.where(unknown, np.nan, found)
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
