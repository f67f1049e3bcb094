"""How many scenes a run needs."""

from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.analysis.bootstrap import bootstrap
from rpx_xr.analysis.notes import Notes
from rpx_xr.analysis.summary import jedi, phi
from rpx_xr.errors import RpxError, check_fraction, nearest
from rpx_xr.kernels import power as kernel
from rpx_xr.provenance import amend

LONG_NAMES = {
    "n_needed": "complete scenes needed in all",
    "n_eff": "scenes kept now",
    "current_power": "power of p_value with the scenes kept now",
    "effect_size": "squared Mahalanobis size of the phase contrasts, corrected for bias",
    "current_width": "width of the interval now",
    "notes": "why there is no number, one reason a line",
}


def scenes_needed(
    cube: xr.DataArray,
    *,
    power: float | None = None,
    alpha: float | None = None,
    width: float | None = None,
    statistic: str | None = None,
    by: str | None = None,
    **resampling: Any,
) -> xr.Dataset:
    """The scenes at which `p_value` reaches a `power`, or an interval narrows to a `width`.

    The answer, `n_needed`, takes the scenes at hand as a pilot, so it is as uncertain as they are.
    With clusters it is whole clusters of the present mean size.

    Args:
        cube: Values over `scene`, `phase` and `metric`.
        power: The chance of finding the run's phase effect; 0.8 unless `width` is given. It uses
            the noncentral F, with the effect corrected for its bias.
        alpha: The level of that test; 0.05 by default.
        width: From `ci_low` to `ci_high`, which is taken to shrink as 1/√N.
        statistic: Whose interval; "j_min" by default.
        by: As in `summarize` and `bootstrap`.
        **resampling: With `width`, any of `bootstrap`'s options, such as `rng`.
    """
    if width is None:
        if unused := [*resampling, *(["statistic"] if statistic else [])]:
            raise RpxError(
                f"{unused[0]} is not an option without width: power is that of p_value."
                f"{nearest(unused[0], ['power', 'alpha', 'width'])}"
            )
        power, alpha = 0.8 if power is None else power, 0.05 if alpha is None else alpha
        check_fraction("power", power)
        check_fraction("alpha", alpha)
        pilot = phi(cube, by=by)
        sources = [pilot[name] for name in ("f_statistic", "df1", "df2", "notes")]
        function: Any = _for_power
        names, options = ["current_power", "effect_size"], {"target": power, "alpha": alpha}
        attrs = amend(pilot.attrs, power=power, alpha=alpha)
    else:
        if power is not None or alpha is not None:
            raise RpxError("Give either power (with alpha) or width, not both.")
        check_fraction("width", width, one=True)
        intervals = bootstrap(cube, statistics=[statistic or "j_min"], by=by, **resampling)
        intervals = intervals.squeeze("statistic")
        robustness = "phi" in str(statistic).partition("[")[0]
        pilot = (phi if robustness else jedi)(cube, by=by)
        fewest = pilot["n_metrics"] + 1 if robustness else xr.DataArray(2)
        sources = [intervals["ci_high"] - intervals["ci_low"], fewest]
        function, names, options = _for_width, ["current_width"], {"target": width}
        attrs = amend(intervals.attrs, width=width)
    arrays = xr.apply_ufunc(
        function,
        pilot["n_eff"],
        pilot["n_units"],
        *sources,
        kwargs=options,
        output_core_dims=[[]] * (len(names) + 2),
        dask="parallelized",
        output_dtypes=[float] * (len(names) + 1) + [object],
        keep_attrs=False,
    )
    found = dict(zip(["n_needed", *names, "notes"], arrays, strict=True), n_eff=pilot["n_eff"])
    return xr.Dataset(
        {name: array.assign_attrs(long_name=LONG_NAMES[name]) for name, array in found.items()},
        attrs=attrs,
    )


@np.errstate(all="ignore")
def _for_power(
    n_scenes: np.ndarray,
    n_units: np.ndarray,
    f: np.ndarray,
    df1: np.ndarray,
    df2: np.ndarray,
    reasons: np.ndarray,
    *,
    target: float,
    alpha: float,
) -> tuple[np.ndarray, ...]:
    effect = np.where(df1 == 0, 0.0, kernel.effect_size(f, df1, df2))
    n_variables = np.maximum(df1, 1)
    units = kernel.units_for_power(effect, n_variables, target, alpha)
    notes = Notes(effect.size)
    notes.text[np.isnan(f).ravel()] = np.ravel(reasons)[np.isnan(f).ravel()]
    notes.add(
        (np.isnan(effect) & ~np.isnan(f)).ravel(),
        "Too few scenes or clusters to size the effect: that takes three more than the contrasts.",
    )
    notes.add(
        np.isinf(units).ravel(),
        "The effect is no larger than chance would make it, so no number of scenes is known to "
        "be enough.",
    )
    current = kernel.power(effect, n_variables, n_units, alpha)
    return np.ceil(units * n_scenes / n_units), current, effect, notes.text.reshape(effect.shape)


@np.errstate(all="ignore")
def _for_width(
    n_scenes: np.ndarray,
    n_units: np.ndarray,
    current: np.ndarray,
    fewest: np.ndarray,
    *,
    target: float,
) -> tuple[np.ndarray, ...]:
    units = np.where(current > 0, np.maximum(np.ceil(n_units * (current / target) ** 2), 2), np.nan)
    notes = Notes(units.size)
    notes.add(
        (np.isnan(units) & (n_scenes > 0)).ravel(),
        "There is no interval to scale: it is unavailable, or has no width.",
    )
    needed = np.maximum(np.ceil(units * n_scenes / n_units), fewest)
    return needed, current, notes.text.reshape(units.shape)
