"""Comparing the models of each task."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any, Self

import numpy as np
import xarray as xr

from rpx_xr import diagnosis
from rpx_xr.analysis.apply import NOTES, Analysis, Output, apply
from rpx_xr.analysis.chunks import free_workers, n_pieces, slices, spread
from rpx_xr.analysis.resampling import MAX_RESAMPLES, MIN_RESAMPLES, N_RESAMPLES, Resampling
from rpx_xr.analysis.sweep import Cubes, Sweep
from rpx_xr.cube.schema import is_selected, labels_of
from rpx_xr.cube.task_data import Layout, TaskData
from rpx_xr.errors import RpxError, check_fraction, listing, nearest
from rpx_xr.kernels.comparison import Board, Tally, count_wins, rank
from rpx_xr.kernels.flips import Flips
from rpx_xr.kernels.means import ChangeTerms, MeanTerms, full_marks
from rpx_xr.kernels.terms import Parts, jackknife_parts
from rpx_xr.notes import Note, Notes
from rpx_xr.provenance import Rng
from rpx_xr.statistics import Scale, Statistic, default_for

MAX_MODELS = 2000
# Flipping one pair once costs about as much as resampling this many values.
PAIR_WORK = 10
# Resampled values are held this many at a time.
MOST_RESAMPLED = 2**21

PAIR = ("other",)
OUTPUTS = {
    "estimate": Output("the statistic on the shared cells"),
    "rank_estimate": Output("rank, where 1 is best"),
    "rank_low": Output("best rank, in ranges that hold for all models at once"),
    "rank_high": Output("worst rank, in ranges that hold for all models at once"),
    "own_rank_low": Output("best rank, in a range that holds for this model alone"),
    "own_rank_high": Output("worst rank, in a range that holds for this model alone"),
    "unbeaten": Output("whether its own pairs show no model to be better", fill=False),
    "p_best": Output("share of resamples won"),
    "difference": Output("model minus other", PAIR),
    "ci_low": Output("lower simultaneous limit of the difference", PAIR),
    "ci_high": Output("upper simultaneous limit of the difference", PAIR),
    "p_adjusted": Output("p-value of the difference, adjusted for all of them", PAIR),
    "compared": Output("whether the model is in the comparison", fill=False),
    "n_eff": Output("scenes that the model has for the statistic", fill=0),
    "n_scenes": Output("scenes with a cell of any model that is compared", fill=0, per_board=True),
    "n_shared": Output("scenes that every compared model has", fill=0, per_board=True),
    "n_cells": Output("cells that every compared model has", fill=0, per_board=True),
    "n_units": Output("units among them: clusters, else scenes", fill=0, per_board=True),
    "n_flips": Output("flips of signs; 0 where Student's t stood in", fill=0, per_board=True),
    "n_success": Output("resamples that gave every model a value", fill=0, per_board=True),
    "ranked_by": Output("the statistic", fill="", per_board=True),
    "higher_is_better": Output("the statistic's direction", fill=True, per_board=True),
    "is_ratio": Output("whether differences are of logarithms", fill=False, per_board=True),
    **NOTES,
}
RATIOS = {
    "ratio": ("difference", "model over other"),
    "ratio_low": ("ci_low", "lower simultaneous limit of the ratio"),
    "ratio_high": ("ci_high", "upper simultaneous limit of the ratio"),
}


def compare(
    cube: Cubes,
    *,
    statistic: str | None = None,
    reference: Any = None,
    by: str | None = None,
    n_resamples: int = N_RESAMPLES,
    confidence_level: float = 0.95,
    rng: Rng = None,
    min_coverage: float = 0.9,
    baseline: str | None = None,
    floor: float | None = None,
    condition_limit: float | None = None,
) -> xr.Dataset:
    """Ranks and differences within each task, with intervals that all hold at once.

    Models are compared on the cells that they all have. A pair's difference is split into a part
    d_u for each scene or cluster, and T = Σ d_u / √(Σ d_u²). The signs of whole units are flipped,
    alike for all models, and `p_adjusted` is the share of flips whose largest |T| reaches the
    pair's. An interval lies on one side of 0 exactly when that p is significant.

    Parameters
    ----------
    cube
        A cube or its per-task form, with a `model` dimension of at most 2,000 labels.
    statistic
        Any of `bootstrap`'s that has a direction. By default it is `j_min` in a task that has
        windows, else the mean of its first metric.
    reference
        A model. The differences are then from it alone, which narrows their intervals.
        `own_rank_low`, `own_rank_high` and `unbeaten` agree with their p-values, while `rank_low`
        and `rank_high` always come from all pairs.
    by
        The unit: "scene" or "cluster", by default clusters where there are any. "tier" flips
        scenes, and resamples within tiers for `p_best`.
    n_resamples
        The flips, and the resamples behind `p_best`. Where there are fewer patterns of signs, all
        are used.
    confidence_level
        The chance that all of a task's intervals hold.
    rng
        An integer, `Generator` or `SeedSequence`. `attrs["seed"]` records it.
    min_coverage
        A model with under this share of the best-covered model's cells is left out, so that a
        partial entry does not shrink everyone's data.
    baseline, floor, condition_limit
        In place of the protocol's.

    Returns
    -------
    xarray.Dataset
        For each model its `estimate`, `rank_estimate`, `rank_low` to `rank_high` (for all models
        at once), `own_rank_low` to `own_rank_high` (for it alone), `unbeaten` and `p_best`. Along
        `other`, `difference` (model − other), `ci_low`, `ci_high` and `p_adjusted`. For a `log`
        metric those are of logarithms, beside `ratio`, `ratio_low` and `ratio_high`.

    References
    ----------
    Westfall and Young (1993), Resampling-Based Multiple Testing. Mogstad, Romano, Shaikh and
    Wilhelm (2024), Inference for ranks, Review of Economic Studies 91.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> cube = rx.from_records(rx.simulate(n_models=3, n_scenes=60, rng=0)).sel(task="T1")
    >>> board = rx.compare(cube, statistic="mean[rmse]", rng=0)
    >>> bool((board.rank_low <= board.rank_estimate).all()), board.higher_is_better.item()
    (True, False)
    """
    level = level_of(confidence_level)
    check_fraction("min_coverage", min_coverage, zero=True, one=True)
    if isinstance(cube, xr.DataArray) and is_selected(cube, "model"):
        cube = cube.expand_dims("model")
    sweep = Sweep.of(cube, baseline=baseline, floor=floor, condition_limit=condition_limit)
    plan = Resampling.of(sweep, n_resamples, by, rng)
    models = _models(sweep)
    others = models if reference is None else models[[place_of(reference, models)]]
    named = None if statistic is None else _with_direction(sweep.statistic(statistic), sweep)
    places = {label: place for place, label in enumerate(others.tolist())}
    kernel = _Comparison(named, reference, places, plan, level, float(min_coverage))
    run_values = max(len(at.scene) * len(at.phase) * len(at.metric) for at in sweep.layouts)
    options = {
        "statistic": statistic,
        "reference": reference,
        "confidence_level": confidence_level,
        "min_coverage": min_coverage,
    }
    analysis = Analysis(
        "Comparing",
        kernel,
        OUTPUTS,
        {"other": others},
        plan.record(sweep) | options,
        passes=n_resamples * (1 + PAIR_WORK * len(models) / run_values),
        by_board=True,
        spreads=math.prod(sweep.run_sizes.values()) < 4 * free_workers() * len(models),
    )
    result = apply(sweep, analysis)
    if any(kernel.statistic(layout).scale(layout).log for layout in sweep.layouts):
        for name, (logged, long_name) in RATIOS.items():
            with np.errstate(over="ignore"):
                result[name] = np.exp(result[logged].where(result["is_ratio"]))
            result[name].attrs = {"long_name": long_name}
    return result


def level_of(confidence_level: float) -> float:
    """1 − `confidence_level`, rounded so that a p-value of 0.1 is within 1 − 0.9."""
    check_fraction("confidence_level", confidence_level)
    return float(f"{1 - confidence_level:.12g}")


def _models(sweep: Sweep) -> np.ndarray:
    if "model" not in sweep.run_sizes:
        raise RpxError(
            "compare needs a 'model' dimension. Give that name to the dimension to compare along, "
            "with cube.rename."
        )
    models = labels_of(sweep.outline if sweep.per_task else sweep.cubes[0].cube, "model")
    if len(models) > MAX_MODELS:
        raise RpxError(
            f"compare takes at most {MAX_MODELS:,} models, not {len(models):,}. Select some with "
            "cube.sel(model=...)."
        )
    return distinct(models, "model")


def distinct(labels: np.ndarray, dim: str) -> np.ndarray:
    """The labels, or an error if one is there twice."""
    unique, counts = np.unique(labels, return_counts=True)
    if (counts > 1).any():
        raise RpxError(f"The cube has the {dim} {listing(unique[counts > 1])} twice.")
    return labels


def place_of(reference: Any, models: np.ndarray) -> int:
    if not isinstance(reference, Hashable) or reference not in models.tolist():
        raise RpxError(
            f"reference: there is no model {reference!r}.{nearest(reference, models)} The models "
            f"are {listing(models)}."
        )
    return models.tolist().index(reference)


def _obstacle(statistic: Statistic, layout: Layout) -> Note | None:
    """Why a task's models cannot be ranked by a statistic, if that is so."""
    if (obstacle := statistic.obstacle(layout)) or not np.isnan(statistic.scale(layout).direction):
        return obstacle
    return Note.of(
        "no_direction", statistic=f"A ranking by {statistic.name}", metric=statistic.metric
    )


def _with_direction(statistic: Statistic, sweep: Sweep) -> Statistic:
    obstacles = [_obstacle(statistic, layout) for layout in sweep.layouts]
    for obstacle in obstacles:
        if obstacle and obstacle.code == "no_direction" and all(obstacles):
            raise RpxError(obstacle.text)
    return statistic


@dataclass(frozen=True)
class _Comparison:
    named: Statistic | None
    reference: Any
    others: dict[Any, int]  # each model's place along `other`
    plan: Resampling
    level: float
    min_coverage: float

    def statistic(self, layout: Layout) -> Statistic:
        return self.named or default_for(layout)

    def __call__(self, data: TaskData) -> dict[str, Any]:
        statistic, notes = self.statistic(data.layout), Notes(len(data))
        notes.add(~data.present, "not_entered")
        if obstacle := _obstacle(statistic, data.layout):
            notes.add(data.present, obstacle.code, **obstacle.arguments)
            return notes.variables()
        scale, scored = statistic.scale(data.layout), data.only(slice(None))
        cells, available = statistic.cells(scored), ~np.isnan(statistic.estimate(scored))
        notes.add(data.present & ~available, "not_scored", statistic=statistic.name)
        statistic.explain(notes, scored, data.present & ~available)
        chosen, entrants = line_up(
            statistic, scored, available, self.min_coverage, self.plan.by, notes
        )
        del scored  # what was derived from this copy goes before the workers resample
        found = {
            "ranked_by": statistic.name,
            "higher_is_better": scale.direction > 0,
            "is_ratio": scale.log,
            "n_eff": cells.any(axis=2).sum(axis=1),
        }
        if entrants:
            shared, n_units = cells[chosen].all(axis=0), np.full(len(data), entrants.n_units)
            tested = chosen & (min(chosen.sum(), entrants.n_units) > 1)
            diagnosis.explain_units(notes, data, tested, n_units, self.plan.by)
            found |= self._ranking(entrants, chosen, notes)
            found |= {"compared": chosen, "n_cells": shared.sum()}
            found["n_shared"] = shared.any(axis=1).sum()
        has_scene = ~np.isnan(data.cells).all(axis=(2, 3))
        found["n_scenes"] = has_scene[chosen if entrants else data.present].any(axis=0).sum()
        return found | notes.variables()

    def _ranking(self, entrants: "_Entrants", chosen: np.ndarray, notes: Notes) -> dict[str, Any]:
        """The outputs for all the task's models, of which the entrants are the `chosen`."""
        models, scale, estimate = entrants.models, entrants.scale, entrants.estimate
        board, name = entrants.board(self.level), entrants.statistic.name
        reference = models.index(self.reference) if self.reference in models else None
        tally, wins = self._drawn(entrants, board, reference)
        findings = board.findings(tally, reference, entrants.freedom, entrants.span < np.inf)
        own = findings.ranks | {
            "estimate": scale.reported(estimate),
            "rank_estimate": rank(scale.direction * estimate),
        }
        found = {"n_units": entrants.n_units, "n_flips": tally.n_flips if tally else 0}
        difference = np.where(board.pairs.total == 0, 0, estimate[:, None] - estimate)
        pairs: dict[str, np.ndarray] = {"difference": difference}
        if entrants.n_units > 1:
            low = findings.low if scale.direction > 0 else findings.low.T
            low = low.clip(-entrants.span, entrants.span)
            pairs |= {"ci_low": low, "ci_high": 0 - low.T, "p_adjusted": findings.p_adjusted}
            n_draws = self.plan.n_resamples
            found["n_success"] = n_success = round(wins.sum())
            if n_success >= min(MIN_RESAMPLES, n_draws / 2):
                own["p_best"] = wins / n_success
            else:
                notes.add(chosen, "no_p_best", n_success=n_success, n_resamples=n_draws)
        columns = [place for place, model in enumerate(models) if model in self.others]
        for pair, between in pairs.items():
            own[pair] = np.full((len(models), len(self.others)), np.nan)
            own[pair][:, [self.others[models[place]] for place in columns]] = between[:, columns]
        twins = (board.pairs.squares == 0).sum(axis=1) > 1
        notes.add(_among(chosen, twins, False), "same_scores", statistic=name)
        notes.add(chosen & (len(models) == 1), "only_model")
        notes.add(chosen & entrants.rests_on_one_unit, "one_unit")
        notes.add(chosen & (not columns), "reference_left_out")
        return found | {key: _among(chosen, own[key], OUTPUTS[key].fill) for key in own}

    def _drawn(
        self, entrants: "_Entrants", board: Board, reference: int | None
    ) -> tuple[Tally | None, np.ndarray]:
        """The flips' tally and each model's wins in resamples, from all workers."""
        n_draws, n_models = self.plan.n_resamples, len(entrants.data)
        n_flips = max(n_draws, min(math.ceil(1 / self.level), MAX_RESAMPLES))
        flips = Flips(self.plan.seed, board.n_units, n_flips, two_sided=True)
        n_flips = len(flips) * board.takes_flips
        work = n_flips * n_models * (board.n_units + PAIR_WORK * n_models)
        n_shares = min(n_pieces(work + n_draws * entrants.data.cells.size), n_draws)
        shares = [
            [range(at * n // n_shares, (at + 1) * n // n_shares) for n in (n_flips, n_draws)]
            for at in range(n_shares)
        ]
        tally = partial(board.tally, flips, reference)
        draw = partial(_draw, tally, self.plan, entrants.statistic, entrants.data)
        tallies: list[Tally] = []
        wins = np.zeros(n_models)
        # Only a few shares' results are held at a time.
        for some in slices(n_shares, 8 * free_workers()):
            for tallied, won in spread(draw, shares[some], "Comparing"):
                wins += won
                if tallied:
                    tallies = [Tally.join([*tallies, tallied])]
        return next(iter(tallies), None), wins


@dataclass(frozen=True)
class _Entrants:
    """Models that all have the same cells, with their statistic split among the units."""

    statistic: Statistic
    data: TaskData
    scale: Scale
    estimate: np.ndarray
    parts: Parts
    freedom: float  # the jackknife's degrees of freedom, or inf if the parts are the cells' own
    full: float  # what a right answer adds, if cells are right or wrong; else NaN

    @classmethod
    def of(cls, statistic: Statistic, data: TaskData, by: str | None) -> Self:
        layout, terms = data.layout, statistic.terms(data)
        units, scale = layout.units(by), statistic.scale(layout)
        parts, freedom, full = statistic.parts(data, units), np.inf, np.nan
        if parts.jackknifed:
            freedom = float(np.count_nonzero(parts.weights[0, 0]) - 1)
        elif statistic.metric not in layout.metric.places:
            full = 1.0 if isinstance(terms, MeanTerms) and terms.binary.all() else np.nan
        elif not (scale.log or layout.relative_to):
            full = full_marks(data.measure(statistic.metric))
            full = full if statistic.definition.own_units else np.minimum(full, 1)
        if isinstance(terms, ChangeTerms) and np.any(terms.unpaired):
            # Each phase is centred on its own mean, so a small one shows too little of its error.
            freedom = float(np.median(terms.estimates(units).weighted(terms.weights).freedom))
            parts = jackknife_parts(terms, statistic.definition.value, units)
        estimate = statistic.estimate(data)
        if freedom == 0:  # there is nothing to leave out, and no difference can be shown
            parts = parts._replace(values=estimate[:, None] * parts.weights)
        return cls(statistic, data.only(slice(None)), scale, estimate, parts, freedom, full)

    @property
    def models(self) -> list[Any]:
        return np.asarray(self.data.models).tolist()

    @property
    def n_units(self) -> int:
        return int(self.parts.weights.any(axis=(0, 1)).sum())

    @property
    def rests_on_one_unit(self) -> bool:
        return self.freedom == 0 or 1 in np.count_nonzero(self.parts.weights[:, 0], axis=1)

    @property
    def failing(self) -> np.ndarray:
        return np.isnan(self.estimate) | np.isnan(self.parts.values).any(axis=(0, 2))

    @property
    def span(self) -> float:
        """The largest difference that there can be."""
        by_marks = self.full * np.ptp(self.statistic.definition.range)
        return float(np.fmin(self.scale.high - self.scale.low, by_marks))

    def board(self, level: float) -> Board:
        weights = self.parts.weights[:, 0]
        phases = weights.sum(axis=1) > 0
        parts = list(compress(self.parts.values, phases))
        return Board.of(parts, weights[phases], self.scale.direction, level, self.full)


def line_up(
    statistic: Statistic,
    data: TaskData,
    available: np.ndarray,
    min_coverage: float,
    by: str | None,
    notes: Notes,
) -> tuple[np.ndarray, _Entrants | None]:
    """Which of a task's `available` models are ranked, and those on the cells that they share."""
    cells = statistic.cells(data)
    # A phase that only one odd entry has must not make all the others partial.
    usual = cells & data.layout.scored
    chosen = _well_covered(
        usual if usual.any() else cells, available, statistic, min_coverage, notes
    )
    # Leaving a model out widens the shared cells, so the others are scored again.
    while chosen.any() and (shared := cells[chosen].all(axis=0)).any():
        alike = chosen.all() and (cells == shared).all()
        entrants = _Entrants.of(
            statistic, data if alike else data.only(chosen, shared[..., None]), by
        )
        if not entrants.failing.any():
            return chosen, entrants
        failing = _among(chosen, entrants.failing, False)
        notes.add(failing, "not_scored_on_shared", statistic=statistic.name)
        chosen &= ~failing
    notes.add(chosen, "nothing_shared")
    return chosen, None


def _well_covered(
    cells: np.ndarray,
    available: np.ndarray,
    statistic: Statistic,
    min_coverage: float,
    notes: Notes,
) -> np.ndarray:
    """The models with enough of the (M, N, P) cells."""
    noun = "scene" if statistic.needs("complete scenes") else "cell"
    has = cells.sum(axis=2) > 0 if noun == "scene" else cells.reshape(len(cells), -1)
    chosen = available.copy()
    # As many cells, but other ones than most models have, would shrink the data just the same.
    for code in ("low_coverage", "unusual_coverage"):
        n = has.sum(axis=1)
        most = n[chosen].max(initial=0)
        short = chosen & (n < min_coverage * most - 1e-9)
        notes.add(short, code, n=n.__getitem__, most=most, noun=noun, share=min_coverage)
        chosen &= ~short
        has = has[:, 2 * has[chosen].sum(axis=0) > chosen.sum()]
    return chosen


def _draw(
    tally: Callable[[range], Tally],
    plan: Resampling,
    statistic: Statistic,
    data: TaskData,
    share: list[range],
) -> tuple[Tally | None, np.ndarray]:
    flips, draws = share
    direction, wins = statistic.scale(data.layout).direction, np.zeros(len(data))
    for some in slices(len(draws), MOST_RESAMPLED // len(data)):
        wins += count_wins(direction * plan.values(data, [statistic], draws[some])[:, 0])
    return tally(flips) if flips else None, wins


def _among(chosen: np.ndarray, values: np.ndarray, fill: Any) -> np.ndarray:
    """The chosen models' values, with a fill for the rest."""
    every = np.full((len(chosen), *values.shape[1:]), fill)
    every[chosen] = values
    return every
