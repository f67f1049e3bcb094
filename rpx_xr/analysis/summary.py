"""`summarize` and its parts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.analysis.apply import Analysis, Output, apply
from rpx_xr.analysis.batch_summary import TERMS, Summarizer, effect_labels
from rpx_xr.analysis.chunks import run_chunks
from rpx_xr.analysis.part import CORE, Part
from rpx_xr.analysis.statistics import transition_pairs
from rpx_xr.analysis.view import View
from rpx_xr.errors import RpxError
from rpx_xr.kernels.runs import Runs, by_phase
from rpx_xr.provenance import stamp

Pairs = Iterable[str | Sequence[str]] | None
SECONDS_PER_VALUE = 4e-8

RUN = {
    "status": Output("whether Φ is available", fill="absent"),
    "notes": Output("reasons and warnings, one a line", fill=""),
    "n_eff": Output("scenes kept", fill=0),
    "n_units": Output("independent units among them: clusters, else scenes", fill=0),
    "n_dropped": Output("scenes dropped for lacking a phase or metric", fill=0),
    "dropped": Output("whether the scene was dropped", ("scene",), False),
}
PHI = {
    "phi": Output("robustness to the phase, pooled (Φ)"),
    "phi_paired": Output("robustness to the phase, within scenes (paired Φ)"),
    "phi_wilks": Output("pooled Φ from Wilks' lambda"),
    "phi_pillai": Output("pooled Φ from Pillai's trace"),
    "wilks_lambda": Output("Wilks' lambda, pooled"),
    "pillai_trace": Output("Pillai's trace, pooled"),
    "effect": Output("size of the phase effect, by pooled Φ", fill=""),
    "p_value": Output("p-value of the phase effect (Hotelling's T²)"),
    "f_statistic": Output("F statistic of p_value"),
    "df1": Output("numerator degrees of freedom of p_value"),
    "df2": Output("denominator degrees of freedom of p_value"),
    "p_blocked": Output("p-value of the phase effect, assuming sphericity (Rao's F)"),
    "n_metrics": Output("metrics that are not constant", fill=0),
    "condition_number": Output("condition number of the standardised pooled error matrix"),
}
JEDI = {
    "jedi": Output("quality over all cells (JEDI)"),
    "j_min": Output("JEDI of the worst phase"),
    "worst_phase": Output("phase with the lowest JEDI", fill=""),
    "jedi_phase": Output("JEDI of the phase", ("phase",)),
    "metric_mean": Output("mean over kept scenes", ("phase", "metric")),
    "n_out_of_bounds": Output("cell values outside their window", fill=0),
}
TRANSITIONS = {
    "transition_phi": Output("paired Φ of the transition", ("transition",)),
    "transition_t2": Output("Hotelling's T² of the transition", ("transition",)),
    "transition_p": Output("p-value of the transition", ("transition",)),
    "transition_p_holm": Output("Holm-adjusted p-value of the transition", ("transition",)),
}
TIERS = {
    "tier_phi": Output("pooled Φ within the tier", ("tier",)),
    "tier_phi_paired": Output("paired Φ within the tier", ("tier",)),
    "tier_phi_pillai": Output("pooled Φ from Pillai's trace within the tier", ("tier",)),
    "tier_wilks_lambda": Output("Wilks' lambda within the tier", ("tier",)),
    "tier_pillai_trace": Output("Pillai's trace within the tier", ("tier",)),
    "tier_n_metrics": Output("metrics behind the tier's Φ", ("tier",)),
    "tier_p": Output("p-value of the phase effect within the tier", ("tier",)),
    "tier_count": Output("scenes kept in the tier", ("tier",), 0),
    "mixed_eta2": Output("η² of the mixed design's term", ("term",)),
    "mixed_phi": Output("Φ of the mixed design's term", ("term",)),
    "mixed_p": Output("p-value of the mixed design's term", ("term",)),
}


def summarize(
    cube: xr.DataArray,
    *,
    by: str | None = None,
    pairs: Pairs = None,
    floor: float | None = None,
    condition_warning: float | None = None,
    condition_limit: float | None = None,
) -> xr.Dataset:
    """Every run's Φ, paired Φ, p-values, transitions, tier statistics and JEDI.

    Φ = Λ^(1/s), with Wilks' Λ = |E| / |H + E| for the phase and s = min(K, P − 1). What is
    unavailable is NaN, with its reason in `status` and `notes`.

    Args:
        cube: Values over `scene`, `phase` and `metric`. Any other dimension is broadcast.
        by: Tests take each cluster's mean as one scene where there are clusters. "scene" treats
            scenes as independent all the same.
        pairs: The transitions to test, as ("a", "b") or "a->b". The default is every pair.
        floor: The least desirability in JEDI. This and the next two default to the protocol's.
        condition_warning: The condition number above which a run gets a note.
        condition_limit: The condition number above which a run is `collinear`.
    """
    return _summary(
        cube,
        None,
        by=by,
        pairs=pairs,
        floor=floor,
        condition_warning=condition_warning,
        condition_limit=condition_limit,
    )


def phi(cube: xr.DataArray, **options: Any) -> xr.Dataset:
    """The pooled and paired Φ of `summarize`, with their tests. It takes the same options."""
    return _summary(cube, PHI, **options)


def transitions(cube: xr.DataArray, **options: Any) -> xr.Dataset:
    """Hotelling's T² for pairs of phases, from `summarize`. It takes the same options."""
    return _summary(cube, TRANSITIONS, **options)


def jedi(cube: xr.DataArray, **options: Any) -> xr.Dataset:
    """The JEDI of `summarize`. It takes the same options, and one phase is enough.

    A cell's JEDI is the geometric mean of clip((x − worst)/(best − worst), floor, 1).
    """
    return _summary(cube, JEDI, **options)


def mixed_design(cube: xr.DataArray, **options: Any) -> xr.Dataset:
    """The phase × tier MANOVA and each tier's Φ, from `summarize`. It takes the same options."""
    return _summary(cube, TIERS, **options)


def _summary(
    cube: xr.DataArray,
    section: Mapping[str, Output] | None,
    *,
    by: str | None = None,
    pairs: Pairs = None,
    floor: float | None = None,
    condition_warning: float | None = None,
    condition_limit: float | None = None,
) -> xr.Dataset:
    settings: dict[str, Any] = {
        "floor": floor,
        "condition_warning": condition_warning,
        "condition_limit": condition_limit,
    }
    view = View.of(cube, **settings)
    view.check_by(by)
    if section is not JEDI:
        view.require_phases()
    if section is TIERS and not len(view.tiers):
        raise RpxError(
            "mixed_design needs tiers, and the cube has none. Give the records a 'difficulty' or "
            "'tier' column, or name one with columns={'tier': ...}."
        )
    chosen = transition_pairs(view, pairs)
    outputs = PHI | JEDI | RUN | TRANSITIONS
    labels: dict[str, Any] = {"transition": np.array(["->".join(pair) for pair in chosen], str)}
    recorded = None if pairs is None else chosen
    if len(view.tiers):
        outputs |= TIERS
        labels |= {"tier": view.tiers, "term": list(TERMS)}
    analysis = Analysis(Summarizer(chosen, view.tiers, by), outputs, labels)
    result = apply(view, analysis, _chunks(view), "Summarising")
    if not view.is_lazy and result["n_dropped"].values.any() and not result["n_eff"].values.any():
        reason = next(filter(None, result["notes"].values.flat)).splitlines()[0]
        raise RpxError(
            f"No run can be scored. {reason} Add the missing records, or name the phases to use "
            "with `phases`."
        )
    if section is not None:
        result = result[[*section, *RUN]]
    result.attrs = stamp(view.attrs, by=by, pairs=recorded, **settings)
    return result


def _chunks(view: View) -> dict[Any, int]:
    return run_chunks(view, SECONDS_PER_VALUE * np.prod(view.values.shape[-3:]))


def standardise(cube: xr.DataArray) -> xr.DataArray:
    """z-scores of each metric over each run's kept cells, with divisor N·P.

    A dropped scene is NaN, and a constant metric 0.
    """
    view = View.of(cube)
    analysis = Analysis(_standardised, {"value": Output("z-score", CORE)})
    scores = apply(view, analysis, _chunks(view), "Standardising")["value"].variable
    scores = scores.squeeze([dim for dim in CORE if dim not in cube.dims]).transpose(*cube.dims)
    # The windows are in the old units, so the result has none and its JEDI is unavailable.
    windows = {"best": np.nan, "worst": np.nan}
    result = cube.drop_vars(list(windows), errors="ignore").copy(data=scores.data)
    result.attrs = stamp(view.attrs) | {"long_name": "z-score"}
    return result.assign_coords(windows)


def _standardised(cells: np.ndarray, part: Part) -> dict[str, np.ndarray]:
    return {"value": Runs.of(by_phase(cells)).standardised().transpose(2, 3, 0, 1)}


def interpret_phi(value: Any) -> Any:
    """The effect label of a pooled Φ, or of an array of them; "" for NaN.

    Above 0.99 is "negligible", above 0.94 "small", above 0.86 "medium", and the rest "large".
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
    return effect_labels(values)
