"""`summarize`, and the functions that each give one section of it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr import diagnosis, statistics
from rpx_xr.analysis.apply import apply, in_batches
from rpx_xr.analysis.outputs import N_SEEDS, NOTES, Analysis, Output
from rpx_xr.analysis.phase_effect import (
    PHI,
    TRANSITIONS,
    Arrays,
    Pairs,
    robustness,
    transition_pairs,
    transition_tests,
)
from rpx_xr.analysis.sweep import Cubes, Sweep
from rpx_xr.analysis.tiers import TERMS, TIERS, tier_statistics
from rpx_xr.cube.task_data import TaskData
from rpx_xr.errors import RpxError
from rpx_xr.kernels import means
from rpx_xr.kernels.guards import Status
from rpx_xr.notes import Notes

Section = Callable[[TaskData, Notes], Arrays]
STATUS_NAMES = np.array([status.name for status in Status], dtype=object)

RUN = {
    "status": Output("whether Φ is available", fill="absent"),
    **NOTES,
    "n_eff": Output("scenes kept", fill=0),
    **N_SEEDS,
    "n_units": Output("independent units among them: clusters, else scenes", fill=0),
    "n_dropped": Output("scenes dropped for lacking a phase or metric", fill=0),
    "dropped": Output("whether the scene was dropped", ("scene",), False),
}
JEDI = {
    "jedi": Output("quality over all cells (JEDI)"),
    "j_min": Output("JEDI of the worst phase"),
    "worst_phase": Output("phase with the lowest JEDI", fill=""),
    "jedi_phase": Output("JEDI of the phase", ("phase",)),
    "metric_mean": Output("mean over kept scenes", ("phase", "metric")),
    "n_out_of_bounds": Output("cell values outside their window", fill=0),
}


def summarize(
    cube: Cubes,
    *,
    by: str | None = None,
    pairs: Pairs = None,
    floor: float | None = None,
    condition_warning: float | None = None,
    condition_limit: float | None = None,
) -> xr.Dataset:
    """Every run's Φ, paired Φ, p-values, transitions, tier statistics and JEDI.

    They use the run's complete scenes: those with every phase and metric. What is unavailable is
    NaN, with its reason in `notes`, and stops no other run.

    Parameters
    ----------
    cube
        Values over `scene`, `phase` and `metric`, or their per-task form. Each place along the
        other dimensions is a run. A chunked cube gives lazy results.
    by
        Tests take each cluster's mean as one scene where there are clusters. "scene" treats
        scenes as independent all the same.
    pairs
        The transitions to test, as ("a", "b") or "a->b". The default is every pair, or the
        neighbours where there are over 200 phases.
    floor
        The least desirability in JEDI. This and the next two default to the protocol's.
    condition_warning
        The condition number above which a run gets a note.
    condition_limit
        The condition number above which a run is `collinear`.

    Returns
    -------
    xarray.Dataset
        The variables of `phi`, `jedi`, `transitions` and, with tiers, `mixed_design`. Like each of
        those it has `status`; `n_eff`, `n_units` and `n_dropped`, the scenes kept, their clusters
        and the scenes dropped; `dropped` along `scene`; `notes` and `note_codes`.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> cube = rx.from_records(rx.simulate(n_models=2, rng=0))
    >>> summary = rx.summarize(cube)
    >>> summary.phi.dims, summary.n_eff.values.tolist()
    (('model', 'task'), [[100], [100]])
    """
    outputs = PHI | JEDI | TRANSITIONS | TIERS
    return _summary(cube, outputs, by, pairs, floor, condition_warning, condition_limit)


def phi(
    cube: Cubes,
    *,
    by: str | None = None,
    pairs: Pairs = None,
    floor: float | None = None,
    condition_warning: float | None = None,
    condition_limit: float | None = None,
) -> xr.Dataset:
    """Each run's robustness to the phase, with its tests. The options are `summarize`'s.

    With the phases' and the error's sums of squares and products H and E, Wilks' Λ is
    ``|E| / |H + E|`` and ``Φ = Λ^(1/s)``, where ``s = min(K, P − 1)`` for K metrics and P phases.

    Returns
    -------
    xarray.Dataset
        `phi`, whose E holds all the variation between scenes, and its label `effect`;
        `phi_paired`, whose E is within scenes; `phi_rank`, which is `phi` on each metric's ranks;
        `phi_wilks`, `phi_pillai`, `wilks_lambda` and `pillai_trace`; Hotelling's `p_value` with
        `f_statistic`, `df1` and `df2`; `p_blocked`, from sign flips of whole scenes, which serves
        any number of them; `n_metrics` and `condition_number`.

    References
    ----------
    Wilks (1932), Certain generalizations in the analysis of variance. Biometrika 24, 471–494.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> cube = rx.from_records(rx.simulate(n_models=1, n_scenes=2000, phi=0.9, rng=0))
    >>> round(rx.phi(cube).phi.item(), 1)
    0.9
    """
    return _summary(cube, PHI, by, pairs, floor, condition_warning, condition_limit)


def transitions(
    cube: Cubes,
    *,
    by: str | None = None,
    pairs: Pairs = None,
    floor: float | None = None,
    condition_warning: float | None = None,
    condition_limit: float | None = None,
) -> xr.Dataset:
    """The paired effect between each two phases. The options are `summarize`'s.

    With the mean d and covariance S of N scenes' changes, ``T² = N dᵀS⁻¹d`` and
    ``Φ = 1 − T²/(T² + N − 1)``.

    Returns
    -------
    xarray.Dataset
        Along `transition`: `transition_phi`, `transition_t2`, `transition_p`, and
        `transition_p_holm`, which allows for all of the run's transitions.

    References
    ----------
    Hotelling (1931), The generalization of Student's ratio. Ann. Math. Statist. 2, 360–378.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> cube = rx.from_records(rx.simulate(rng=0))
    >>> rx.transitions(cube).transition.values.tolist()
    ['clutter->interaction', 'interaction->clean', 'clutter->clean']
    """
    return _summary(cube, TRANSITIONS, by, pairs, floor, condition_warning, condition_limit)


def jedi(
    cube: Cubes,
    *,
    by: str | None = None,
    pairs: Pairs = None,
    floor: float | None = None,
    condition_warning: float | None = None,
    condition_limit: float | None = None,
) -> xr.Dataset:
    """Each run's quality. The options are `summarize`'s, and one phase is enough.

    A cell's JEDI is the weighted geometric mean of its metrics' desirabilities,
    ``clip((x − worst)/(best − worst), floor, 1)``.

    Returns
    -------
    xarray.Dataset
        `jedi_phase` along `phase`; `jedi`, their mean; `j_min`, the lowest, and its `worst_phase`;
        `metric_mean` along `phase` and `metric`; `n_out_of_bounds`. No Φ is computed, so `status`
        says only whether the run has a complete scene.

    References
    ----------
    Derringer and Suich (1980), Simultaneous optimization of several response variables.
    J. Quality Technology 12, 214–219.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> records = [{"scene": "a", "phase": "clean", "absrel": 0.375, "delta1": 1.0}]
    >>> rx.jedi(rx.from_records(records, phases=["clean"])).jedi.item()
    0.5
    """
    return _summary(cube, JEDI, by, pairs, floor, condition_warning, condition_limit)


def mixed_design(
    cube: Cubes,
    *,
    by: str | None = None,
    pairs: Pairs = None,
    floor: float | None = None,
    condition_warning: float | None = None,
    condition_limit: float | None = None,
) -> xr.Dataset:
    """The phase × tier MANOVA, and each tier's own Φ. The options are `summarize`'s.

    A term of D variables and q degrees of freedom has ``η² = 1 − Λ^(1/min(D, q))`` and Rao's F.

    Returns
    -------
    xarray.Dataset
        Along `term`: `mixed_eta2`, `mixed_phi` and `mixed_p`. Along `tier`: `tier_phi`,
        `tier_phi_paired`, `tier_phi_pillai`, `tier_wilks_lambda`, `tier_pillai_trace`,
        `tier_n_metrics`, `tier_p` and `tier_count`.

    References
    ----------
    Rao (1951), An asymptotic expansion of the distribution of Wilks' criterion.
    Bull. Int. Statist. Inst. 33, 177–180.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> cube = rx.from_records(rx.simulate(tiers=True, rng=0))
    >>> rx.mixed_design(cube).term.values.tolist()
    ['phase', 'tier', 'interaction']
    """
    return _summary(cube, TIERS, by, pairs, floor, condition_warning, condition_limit)


def _summary(
    cube: Cubes,
    outputs: Mapping[str, Output],
    by: str | None,
    pairs: Pairs,
    floor: float | None,
    condition_warning: float | None,
    condition_limit: float | None,
) -> xr.Dataset:
    """The sections whose variables are among `outputs`."""
    sweep = Sweep.of(
        cube, floor=floor, condition_warning=condition_warning, condition_limit=condition_limit
    )
    sweep.check_by(by)
    if not len(sweep.tiers):
        if outputs is TIERS:
            raise RpxError(
                "mixed_design needs tiers, and the cube has none. Give the records a 'difficulty' "
                "or 'tier' column, or name one with columns={'tier': ...}."
            )
        outputs = {name: out for name, out in outputs.items() if name not in TIERS}
    sections: list[Section] = []
    labels: dict[str, Any] = {}
    chosen = None if pairs is None else transition_pairs(sweep, pairs)
    if "phi" in outputs:
        sections.append(partial(robustness, by=by))
    if "transition_phi" in outputs:
        tested = transition_pairs(sweep, None) if chosen is None else chosen
        labels["transition"] = np.array(["->".join(pair) for pair in tested], str)
        sections.append(partial(transition_tests, by=by, pairs=tested, chosen=chosen is not None))
    if "tier_phi" in outputs:
        labels |= {"tier": sweep.tiers, "term": TERMS}
        sections.append(partial(tier_statistics, by=by, labels=sweep.tiers))
    kernel = partial(in_batches, partial(_summarised, sections, "jedi" in outputs, by))
    options = {"by": by, "pairs": chosen}
    return apply(sweep, Analysis("Summarising", kernel, {**outputs, **RUN}, labels, options))


def _summarised(
    phi_sections: Sequence[Section], with_quality: bool, by: str | None, data: TaskData
) -> Arrays:
    """The kernel: the variables of `RUN`, of each section that rests on Φ, and of `JEDI`."""
    layout, notes = data.layout, Notes(len(data))
    kept = data.kept if phi_sections else data.kept_as_read
    dropped = np.zeros_like(kept)
    dropped[~kept] = ~np.isnan(data.cells[~kept]).all(axis=(1, 2))
    results = {"n_eff": kept.sum(axis=-1), "dropped": dropped, "n_dropped": dropped.sum(axis=-1)}
    results["n_units"] = layout.units(by if by == "scene" else None).in_strata(kept)[:, 0]
    results["n_seeds"] = data.n_seeds
    status = np.where(kept.any(axis=-1), Status.ok, Status.too_few_scenes)
    if not layout.scored.all():
        rare = ~np.isnan(data.cells[:, :, ~layout.scored]).all(axis=(1, 3))
        names = layout.phase.where(~layout.scored).names
        notes.add(rare.any(axis=1), "rare_phase", phases=lambda run: names(rare[run]))
    if phi_sections:
        diagnosis.explain_left_out(notes, data)
        diagnosis.explain_phi(notes, data)
        if len(layout.scored_phase) < 2:
            status[:] = Status.too_few_phases
        else:
            status = data.shared(diagnosis.pooled_fit).status[:, 0]
            for section in phi_sections:
                results |= section(data, notes)
    if with_quality:
        diagnosis.explain_jedi(notes, data)
        results |= _quality(data)
    return results | {"status": STATUS_NAMES[status]} | notes.variables()


def _quality(data: TaskData) -> Arrays:
    """The variables of `JEDI`."""
    layout, values, kept = data.layout, data.complete, data.kept_as_read
    j_min, overall = statistics.named(statistics.J_MIN), statistics.named(statistics.MEAN_JEDI)
    terms = j_min.terms(data)
    assert isinstance(terms, means.MeanTerms)
    phases = np.full((len(data), len(layout.phase)), np.nan)
    metrics = np.full((*phases.shape, len(layout.metric)), np.nan)
    phases[:, layout.scored] = terms.means.T
    totals = np.where(kept, values, 0.0).sum(axis=-1)
    metrics[:, layout.scored] = (totals / kept.sum(axis=-1)).transpose(2, 0, 1)
    worst = np.array(layout.scored_phase.names(), dtype=object)[terms.means.argmin(axis=0)]
    return {
        "jedi": overall.estimate(data),
        "j_min": j_min.estimate(data),
        "worst_phase": np.where(np.isnan(terms.means[0]), "", worst),
        "jedi_phase": phases,
        "n_out_of_bounds": layout.windows.n_outside(values),
        "metric_mean": metrics,
    }


def interpret_phi(value: Any) -> Any:
    """The effect label of a pooled Φ, or of an array of them; "" for NaN.

    Above 0.99 is "negligible", above 0.94 "small", above 0.86 "medium", and the rest "large".

    Examples
    --------
    >>> import rpx_xr as rx
    >>> rx.interpret_phi(0.95)
    'small'
    """
    if isinstance(value, xr.DataArray):
        labels = xr.apply_ufunc(
            _labels, value, dask="parallelized", output_dtypes=[object], keep_attrs=False
        )
        return labels.rename("effect")
    return _labels(value)[()]


def _labels(value: Any) -> np.ndarray:
    values = np.asarray(value)
    if values.dtype.kind not in "fiu" or ((values < 0) | (values > 1)).any():
        raise RpxError(f"value must be a Φ between 0 and 1, not {value!r}.")
    return statistics.effect_labels(values)
