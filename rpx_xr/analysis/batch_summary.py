"""The summary of a batch of one task's runs: kernels in, named arrays and notes out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rpx_xr.analysis import diagnosis
from rpx_xr.analysis.notes import Notes, count
from rpx_xr.analysis.part import Part
from rpx_xr.errors import listing
from rpx_xr.kernels.guards import Checked, Status, distance
from rpx_xr.kernels.phi import Contrasts, phi_pillai, phi_wilks, pillai_trace, wilks_lambda
from rpx_xr.kernels.runs import Runs, by_phase
from rpx_xr.kernels.significance import FTest, Variables, holm, rao_test

BATCH_VALUES = 2**19
TERMS = ("phase", "tier", "interaction")
# The lowest Φ above which each label applies.
EFFECTS = {"negligible": 0.99, "small": 0.94, "medium": 0.86, "large": -np.inf}
STATUS_NAMES = np.array([status.name for status in Status], dtype=object)

Arrays = dict[str, np.ndarray]


def effect_labels(phi: np.ndarray) -> np.ndarray:
    return np.select([phi > lowest for lowest in EFFECTS.values()], list(EFFECTS), "").astype(
        object
    )


@dataclass(frozen=True)
class Summarizer:
    pairs: Sequence[tuple[str, str]]
    tiers: np.ndarray
    by: str | None

    def __call__(self, cells: np.ndarray, part: Part) -> Arrays:
        step = max(1, BATCH_VALUES // cells[0].size)
        batches = [self._batch(cells[at : at + step], part) for at in range(0, len(cells), step)]
        return {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}

    def _batch(self, cells: np.ndarray, part: Part) -> Arrays:
        notes = Notes(len(cells))
        values = by_phase(cells)
        kept = ~np.isnan(values[0, 0])
        dropped = np.zeros_like(kept)
        dropped[~kept] = ~np.isnan(cells[~kept]).all(axis=(1, 2))
        found = {"n_eff": kept.sum(axis=-1), "dropped": dropped, "n_dropped": dropped.sum(axis=-1)}
        found["n_units"] = part.units(self.by if self.by == "scene" else None).in_strata(kept)[:, 0]
        diagnosis.explain_no_scenes(notes, cells, kept, part)
        if len(part.phase) < 2:
            found["status"] = np.full(len(cells), Status.too_few_phases.name, dtype=object)
            notes.add(True, diagnosis.TOO_FEW_PHASES)
        else:
            found |= self._robustness(Runs.of(values), part, notes)
        found |= _quality(values, kept, part)
        diagnosis.explain_jedi(notes, values, part)
        return found | {"notes": notes.text}

    def _robustness(self, runs: Runs, part: Part, notes: Notes) -> Arrays:
        clusters = part.test_clusters(self.by)
        fit = _Fit(runs, clusters, Checked.of(runs, part.condition_limit))
        diagnosis.explain_status(notes, runs, fit.checked, part)
        diagnosis.explain_diverged(notes, distance(runs), part)
        found = fit.phase_effect()
        _explain_paired(notes, fit, found, part)
        found |= self._transitions(fit, part, notes)
        if part.tiers is not None:
            found |= self._tiers(fit, part, part.tiers, notes)
        return found

    def _transitions(self, fit: "_Fit", part: Part, notes: Notes) -> Arrays:
        phi, t2, p = np.full((3, len(fit.ok), len(self.pairs)), np.nan)
        failed = np.zeros(p.shape, dtype=bool)
        for place, pair in enumerate(self.pairs):
            if all(phase in part.phase_places for phase in pair):
                _, ratio, test = fit.paired([part.phase_places[phase] for phase in pair])
                phi[:, place], p[:, place] = 1 / ratio[0], test.p
                t2[:, place] = (ratio[0] - 1) * (fit.runs.n - 1)
                failed[:, place] = fit.ok & np.isnan(test.p)
        labels = np.array(["->".join(pair) for pair in self.pairs])
        notes.add(
            failed.any(axis=1),
            lambda run: (
                f"No test of the transition {listing(labels[failed[run]], 6)}: too few "
                f"{fit.unit}s, or the changes are constant or collinear."
            ),
        )
        return {
            "transition_phi": phi,
            "transition_t2": t2,
            "transition_p": p,
            "transition_p_holm": holm(p),
        }

    def _tiers(self, fit: "_Fit", part: Part, tiers: np.ndarray, notes: Notes) -> Arrays:
        runs, n_runs = fit.runs, len(fit.ok)
        present, groups = np.unique(tiers, return_inverse=True)
        counts = np.zeros((n_runs, len(self.tiers)), dtype=int)
        for tier in present[present >= 0]:
            counts[:, tier] = runs.kept[:, tiers == tier].sum(axis=-1)
        tiered = counts.sum(axis=-1) == runs.n
        notes.add(
            fit.ok & ~tiered, "The tier statistics are unavailable: some scenes have no tier."
        )
        eligible = fit.ok & tiered & ((counts > 0).sum(axis=-1) >= 2) & (runs.n >= 4)
        notes.add(
            fit.ok & tiered & ~eligible,
            "The tier statistics are unavailable: they need two tiers and four complete scenes.",
        )

        effects = tests = _mixed_design(runs, groups)
        testable = eligible
        if fit.clusters is not None:
            pieces, piece = np.unique(fit.clusters * len(present) + groups, return_inverse=True)
            means = runs.cluster_means(piece)
            tests = _mixed_design(means, pieces % len(present))
            testable = eligible & (means.n == fit.units.n)
            notes.add(
                eligible & ~testable,
                "The tiers' p-values are unavailable: a cluster spans several tiers. by='scene' "
                "treats the scenes as independent.",
            )
        eta2 = np.where(eligible, [test.eta2 for test in effects], np.nan).T
        p = np.where(testable, [test.p for test in tests], np.nan).T
        failed = (eligible[:, None] & np.isnan(eta2)) | (testable[:, None] & np.isnan(p))
        notes.add(
            failed.any(axis=1),
            lambda run: (
                f"No test of the mixed design's {listing(np.array(TERMS)[failed[run]])}: too few "
                f"{fit.unit}s, or its error matrix is singular."
            ),
        )
        found = {"tier_count": counts, "mixed_eta2": eta2, "mixed_phi": 1 - eta2, "mixed_p": p}
        return found | self._each_tier(fit, part, tiers, eligible, testable, notes)

    def _each_tier(
        self,
        fit: "_Fit",
        part: Part,
        tiers: np.ndarray,
        eligible: np.ndarray,
        testable: np.ndarray,
        notes: Notes,
    ) -> Arrays:
        sources = {f"tier_{name}": name for name in TIER_VARIABLES} | {"tier_p": "p_value"}
        found = {name: np.full((len(eligible), len(self.tiers)), np.nan) for name in sources}
        present = np.zeros(found["tier_p"].shape, dtype=bool)
        for tier in np.unique(tiers[tiers >= 0]):
            scenes = np.flatnonzero(tiers == tier)
            present[:, tier] = eligible & fit.runs.kept[:, scenes].any(axis=-1)
            if len(scenes) < 2:
                continue
            runs, clusters = fit.runs.on_scenes(scenes), fit.clusters
            if clusters is not None:
                clusters = np.unique(clusters[scenes], return_inverse=True)[1]
            checked = Checked.of(runs, part.condition_limit, scale=fit.checked.scale)
            own, ok = _Fit(runs, clusters, checked).phase_effect(), eligible & checked.ok[:, 0]
            for name, source in sources.items():
                found[name][:, tier] = np.where(ok, own[source], np.nan)
            _explain_constant(notes, ok & fit.runs.varies & ~runs.varies, self.tiers[[tier]], part)
        found["tier_p"][~testable] = np.nan

        has_phi = ~np.isnan(found["tier_phi"])
        for what, lacking in {
            "Φ": present & ~has_phi,
            "paired Φ": has_phi & np.isnan(found["tier_phi_paired"]),
            "p-value": has_phi & testable[:, None] & np.isnan(found["tier_p"]),
        }.items():
            self._explain_tiers(notes, what, lacking, fit.unit if what == "p-value" else "scene")
        return found

    def _explain_tiers(self, notes: Notes, what: str, lacking: np.ndarray, unit: str) -> None:
        notes.add(
            lacking.any(axis=1),
            lambda run: (
                f"No {what} for tier {listing(self.tiers[lacking[run]], 6)}: too few {unit}s, or "
                "its values are constant or collinear."
            ),
        )


def _explain_constant(notes: Notes, constant: np.ndarray, tier: np.ndarray, part: Part) -> None:
    notes.add(
        constant.any(axis=0),
        lambda run: (
            f"The tier {listing(tier)} leaves out what is constant in it: "
            f"{part.metric.names(constant[:, run])}."
        ),
    )


TIER_VARIABLES = ("phi", "phi_paired", "phi_pillai", "wilks_lambda", "pillai_trace", "n_metrics")


class _Fit:
    """Effect sizes come from the scenes, and tests from the `units`: clusters' means, if any."""

    def __init__(self, runs: Runs, clusters: np.ndarray | None, checked: Checked) -> None:
        self.runs, self.clusters, self.checked = runs, clusters, checked
        self.units = runs.cluster_means(clusters)
        self.unit = "scene" if clusters is None else "cluster"
        self.ok = checked.ok[:, 0]

    def paired(self, phases: Sequence[int] | None = None) -> tuple[Contrasts, np.ndarray, FTest]:
        on_scenes = on_units = Contrasts.paired(self.runs, phases)
        ratio = tested = np.where(self.ok, on_scenes.estimate(self.runs.n), np.nan)
        if self.clusters is not None:
            on_units = Contrasts.paired(self.units, phases)
            tested = np.where(self.ok, on_units.estimate(self.units.n), np.nan)
        q = len(on_units.offset)
        test = rao_test(wilks_lambda(tested), on_units.used.sum(axis=0), q, (self.units.n - 1) * q)
        return on_scenes, ratio, test

    def phase_effect(self) -> Arrays:
        ratio, n_metrics = self.checked.ratio[..., 0], self.runs.varies.sum(axis=0)
        rank = np.minimum(n_metrics, len(self.runs.values) - 1)
        phi = phi_wilks(ratio, rank)
        contrasts, paired, blocked = self.paired()
        self.changed = contrasts.used
        hotelling = FTest(
            *np.where(self.ok, Variables.phase_contrasts(self.units).test_mean(), np.nan)
        )
        return {
            "status": STATUS_NAMES[self.checked.status[:, 0]],
            "phi": phi,
            "phi_paired": phi_wilks(paired, contrasts.rank),
            "phi_wilks": phi,
            "phi_pillai": np.maximum(phi_pillai(ratio, rank), phi),  # equal at s = 1
            "wilks_lambda": wilks_lambda(ratio),
            "pillai_trace": pillai_trace(ratio),
            "effect": effect_labels(phi),
            "p_value": hotelling.p,
            "f_statistic": hotelling.f,
            "df1": hotelling.df1,
            "df2": hotelling.df2,
            "p_blocked": blocked.p,
            "n_metrics": n_metrics,
            "condition_number": np.where(
                self.ok | (self.checked.status[:, 0] == Status.collinear),
                self.checked.condition[:, 0],
                np.nan,
            ),
        }


def _mixed_design(runs: Runs, groups: np.ndarray) -> list[FTest]:
    """The tests of TERMS."""
    contrasts = Variables.phase_contrasts(runs)
    tier = Variables.scene_means(runs).test_groups(groups)
    return [contrasts.test_mean(groups), tier, contrasts.test_groups(groups)]


def _explain_paired(notes: Notes, fit: _Fit, found: Mapping[str, np.ndarray], part: Part) -> None:
    still = fit.runs.varies & ~fit.changed
    notes.add(
        fit.ok & still.any(axis=0),
        lambda run: (
            "Left out of the paired statistics, since no phase changes it in any scene: "
            f"{part.metric.names(still[:, run])}."
        ),
    )
    notes.add(
        fit.ok & np.isnan(found["phi_paired"]),
        diagnosis.NO_PAIRED,
    )
    n_variables, n_units = fit.changed.sum(axis=0) * (len(part.phase) - 1), fit.units.n
    untested = fit.ok & np.isnan(found["p_value"])
    notes.add(
        untested & (n_units <= n_variables),
        lambda run: (
            f"p_value is unavailable: it needs at least {count(n_variables[run] + 1, fit.unit)}, "
            f"not {n_units[run]}."
            + (
                ""
                if np.isnan(found["p_blocked"][run])
                else " Use permutation_test, which needs fewer."
            )
        ),
    )
    notes.add(
        untested & (n_units > n_variables),
        "p_value is unavailable: some changes between phases are constant or collinear.",
    )


def _quality(values: np.ndarray, kept: np.ndarray, part: Part) -> Arrays:
    n = kept.sum(axis=-1)
    phases = (part.windows.terms(values).sum(axis=-1) / n).T
    worst = part.phase.labels.astype(str).astype(object)[phases.argmin(axis=1)]
    return {
        "jedi": phases.mean(axis=1),
        "j_min": phases.min(axis=1),
        "worst_phase": np.where(np.isnan(phases[:, 0]), "", worst),
        "jedi_phase": phases,
        "n_out_of_bounds": part.windows.n_outside(values),
        "metric_mean": (np.where(kept, values, 0.0).sum(axis=-1) / n).transpose(2, 0, 1),
    }
