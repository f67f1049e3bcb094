"""Comparing the models of each task."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.analysis.old import diagnosis
from rpx_xr.analysis.old.apply import Analysis, Output, apply
from rpx_xr.analysis.old.chunks import run_chunks
from rpx_xr.analysis.old.notes import Notes, count
from rpx_xr.analysis.old.part import Part
from rpx_xr.analysis.old.resampling import MIN_RESAMPLES, N_RESAMPLES, Resampling, resampled_values
from rpx_xr.analysis.old.statistics import Named
from rpx_xr.analysis.old.view import View
from rpx_xr.errors import RpxError, check_fraction, listing, nearest
from rpx_xr.kernels import comparison
from rpx_xr.kernels.scores import QUALITY
from rpx_xr.provenance import Rng, stamp

MAX_MODELS = 2000
SECONDS_PER_PAIR = 1.5e-9
MODEL, PAIR = ("model",), ("model", "other")
OUTPUTS = {
    "estimate": Output("the statistic on the shared scenes", MODEL),
    "rank_estimate": Output("rank, where 1 is best", MODEL),
    "rank_low": Output("best rank within the simultaneous intervals", MODEL),
    "rank_high": Output("worst rank within the simultaneous intervals", MODEL),
    "p_best": Output("share of resamples won", MODEL),
    "difference": Output("model minus other", PAIR),
    "ci_low": Output("lower simultaneous limit of the difference", PAIR),
    "ci_high": Output("upper simultaneous limit of the difference", PAIR),
    "p_adjusted": Output("p-value of the difference, adjusted for all of them", PAIR),
    "compared": Output("whether the model is in the comparison", MODEL, False),
    "n_eff": Output("scenes that the model kept", MODEL, 0),
    "n_shared": Output("scenes that every compared model kept", fill=0),
    "n_units": Output("resampled units among them: clusters, else scenes", fill=0),
    "n_success": Output("resamples that gave every compared model a value", fill=0),
    "notes": Output("why a model is left out, and warnings, one a line", MODEL, ""),
}


def compare(
    cube: xr.DataArray,
    *,
    statistic: str = "j_min",
    reference: Any = None,
    by: str | None = None,
    n_resamples: int = N_RESAMPLES,
    confidence_level: float = 0.95,
    rng: Rng = None,
    min_coverage: float = 0.9,
    floor: float | None = None,
    condition_limit: float | None = None,
) -> xr.Dataset:
    """Ranks and differences within each task, with intervals that all hold at once.

    Models are compared on the scenes that they all kept, and on the same resamples. The critical
    value is the quantile of max |d* − d|/sd(d*) over the differences d, moved to Student's t.

    Args:
        cube: As for `bootstrap`, with a `model` dimension of at most 2,000 labels.
        statistic: "j_min", "jedi", "phi", "phi_paired", or another of `bootstrap`'s.
        reference: A model. The differences are then from it alone, which narrows their
            intervals. Rank intervals always come from all pairs.
        by: As in `bootstrap`, like `n_resamples`, `rng`, `floor` and `condition_limit`.
        confidence_level: The chance that all of a task's intervals hold.
        min_coverage: A model that kept under this share of the best-covered model's scenes is
            left out, so that a partial entry does not shrink everyone's data.
    """
    check_fraction("confidence_level", confidence_level)
    check_fraction("min_coverage", min_coverage, zero=True, one=True)
    if isinstance(cube, xr.DataArray) and "model" in cube.coords and cube["model"].ndim == 0:
        cube = cube.expand_dims("model")
    view = View.of(cube, floor=floor, condition_limit=condition_limit)
    models = _models(view)
    plan = Resampling.of(view, Named.of(view, [statistic], "statistic"), n_resamples, by, rng)
    place = None if reference is None else _place(reference, models)
    kernel = _Kernel(plan, place, 1 - float(confidence_level), float(min_coverage))
    others = models if place is None else models[[place]]
    seconds = sum(plan.seconds(view)) * len(models)
    seconds += SECONDS_PER_PAIR * len(models) ** 2 / 2 * plan.n_resamples
    chunks = run_chunks(view, seconds, result_bytes=32 * len(models) ** 2, across=MODEL)
    result = apply(view, Analysis(kernel, OUTPUTS, {"other": others}, MODEL), chunks, "Comparing")
    result.attrs = stamp(
        view.attrs,
        **plan.record(view),
        statistic=statistic,
        reference=reference,
        confidence_level=confidence_level,
        min_coverage=min_coverage,
        floor=floor,
        condition_limit=condition_limit,
    )
    return result


def _models(view: View) -> np.ndarray:
    if "model" not in view.run_sizes:
        raise RpxError(
            "compare needs a 'model' dimension. Give that name to the dimension to compare along, "
            "with cube.rename."
        )
    models = view.coordinates.labels("model")
    if len(models) > MAX_MODELS:
        raise RpxError(
            f"compare takes at most {MAX_MODELS:,} models, not {len(models):,}. Select some with "
            "cube.sel(model=...)."
        )
    labels, counts = np.unique(models, return_counts=True)
    if (counts > 1).any():
        raise RpxError(f"The cube has the model {listing(labels[counts > 1])} twice.")
    return models


def _place(reference: Any, models: np.ndarray) -> int:
    if not isinstance(reference, Hashable) or reference not in models.tolist():
        raise RpxError(
            f"reference: there is no model {reference!r}.{nearest(reference, models)} The models "
            f"are {listing(models)}."
        )
    return models.tolist().index(reference)


@dataclass(frozen=True)
class _Kernel:
    plan: Resampling
    reference: int | None
    alpha: float
    min_coverage: float

    def __call__(self, cells: np.ndarray, part: Part) -> dict[str, np.ndarray]:
        """From (boards, M, N, P, K) cells."""
        boards = [self._board(board, part) for board in cells]
        return {name: np.array([board[name] for board in boards]) for name in OUTPUTS}

    def _board(self, cells: np.ndarray, part: Part) -> dict[str, Any]:
        n_models = len(cells)
        sizes = {"model": n_models, "other": n_models if self.reference is None else 1}
        found: dict[str, Any] = {
            name: np.full([sizes[dim] for dim in out.dims], out.fill)
            for name, out in OUTPUTS.items()
        }
        notes = Notes(n_models)
        kept = ~np.isnan(cells).any(axis=(2, 3))
        found |= {"notes": notes.text, "n_eff": kept.sum(axis=1)}
        chosen = self._eligible(cells, kept, part, notes)
        # Leaving a model out widens the shared scenes, so the others are scored again.
        while chosen.any():
            shared = kept[chosen].all(axis=0)
            if not shared.any():
                notes.add(chosen, "No comparison: the models have no complete scene in common.")
                break
            own = np.where(shared[:, None, None], cells[chosen], np.nan)
            estimate = self._estimates(own, part)
            resampled = resampled_values(self.plan, own, part, range(self.plan.n_resamples))[:, 0]
            failing = np.zeros_like(chosen)
            failing[chosen] = np.isnan(resampled).mean(axis=1) > 0.5
            if not failing.any():
                found |= {"compared": chosen, "n_shared": shared.sum()}
                self._rank(found, notes, estimate, resampled, shared, part)
                break
            notes.add(
                failing,
                f"Left out: on the {count(shared.sum(), 'shared scene')}, {self._name} is "
                "unavailable or most of its resamples fail.",
            )
            chosen &= ~failing
        return found

    @property
    def _name(self) -> str:
        return self.plan.statistics.names[0]

    def _estimates(self, cells: np.ndarray, part: Part) -> np.ndarray:
        places, job = self.plan.job(part)
        if not places:
            return np.full(len(cells), np.nan)
        return np.concatenate([scores.estimates()[:, 0] for _, scores in job.batches(cells, None)])

    def _eligible(
        self, cells: np.ndarray, kept: np.ndarray, part: Part, notes: Notes
    ) -> np.ndarray:
        absent = np.isnan(cells).all(axis=(1, 2, 3))
        notes.add(absent, "Left out: no records for this task.")
        available = ~np.isnan(self._estimates(cells, part))
        if (lacking := ~available & ~absent).any():
            robustness = any(source != QUALITY for source in self.plan.job(part)[1].sources)
            reasons = diagnosis.reasons(cells[lacking], part, robustness=robustness)
            reason = dict(zip(np.flatnonzero(lacking), reasons, strict=True))
            notes.add(lacking, lambda run: f"Left out: no {self._name}.\n{reason[run]}".strip())
        n = kept.sum(axis=1)
        most = n[available].max(initial=0)
        partial = available & (n < self.min_coverage * most - 1e-9)
        notes.add(
            partial,
            lambda run: (
                f"Left out: it kept {count(n[run], 'scene')}, under {100 * self.min_coverage:g}% "
                f"of the best-covered model's {most:,} (see min_coverage)."
            ),
        )
        chosen = available & ~partial
        # As many scenes, but other ones, would shrink the shared data just the same.
        n_usual = kept[:, 2 * kept[chosen].sum(axis=0) > chosen.sum()].sum(axis=1)
        apart = chosen & (n_usual < self.min_coverage * n_usual[chosen].max(initial=0) - 1e-9)
        notes.add(
            apart,
            lambda run: (
                f"Left out: it kept only {n_usual[run]:,} of the scenes that most models kept "
                "(see min_coverage)."
            ),
        )
        return chosen & ~apart

    def _rank(
        self,
        found: dict[str, Any],
        notes: Notes,
        estimate: np.ndarray,
        resampled: np.ndarray,
        shared: np.ndarray,
        part: Part,
    ) -> None:
        chosen, units = found["compared"], part.units(self.plan.by)
        valid = ~np.isnan(resampled).any(axis=0)
        resampled = resampled if valid.all() else resampled[:, valid]
        n_units, freedom = int(units.in_strata(shared).sum()), int(units.freedom(shared))
        found |= {"n_units": n_units, "n_success": valid.sum()}
        found["estimate"][chosen] = estimate
        found["rank_estimate"][chosen] = comparison.rank(estimate)
        notes.add(chosen & (len(estimate) == 1), "It is the only model in the comparison.")

        if freedom and valid.sum() >= min(MIN_RESAMPLES, len(valid) / 2):
            test = comparison.Comparison(estimate, resampled, n_units, freedom, self.alpha)
            found["p_best"][chosen] = comparison.share_of_wins(resampled)
            ranked, scenes = chosen & (len(estimate) > 1), np.tile(shared, (len(chosen), 1))
            verdict = "rough, and P(best) overstates a lead"
            diagnosis.explain_units(notes, ranked, scenes, part, self.plan.by, verdict)
        else:
            test = None
            cause = "too many resamples fail" if freedom else "there is only one scene or cluster"
            notes.add(chosen, f"No intervals for the comparison: {cause}.")
        unknown = np.full((3, len(estimate), len(estimate)), np.nan)
        pairs = (
            test.all_pairs()
            if test
            else comparison.Differences(estimate[:, None] - estimate, *unknown)
        )
        found["rank_low"][chosen], found["rank_high"][chosen] = comparison.rank_interval(pairs)
        twinned = np.zeros_like(chosen)
        twinned[chosen] = ((pairs.ci_low == 0) & (pairs.ci_high == 0)).sum(axis=1) > 1
        notes.add(twinned, f"Another model has the same {self._name} in every resample.")

        others = chosen
        if self.reference is not None:
            if not chosen[self.reference]:
                notes.add(chosen, "No differences: the reference is left out.")
                return
            place, others = int(chosen[: self.reference].sum()), np.array([True])
            column = comparison.Differences(*(each[:, [place]] for each in pairs))
            pairs = test.against(place) if test else column
        for name, values in pairs._asdict().items():
            found[name][np.ix_(chosen, others)] = values
