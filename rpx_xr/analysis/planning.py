"""How many scenes a run needs to show its phase effect, narrow an interval, or find a gap."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr import diagnosis
from rpx_xr.analysis.apply import apply
from rpx_xr.analysis.bootstrap_intervals import Intervals
from rpx_xr.analysis.chunks import checked_chunks
from rpx_xr.analysis.compare import level_of
from rpx_xr.analysis.gap_planning import Target, plan_check, plan_comparison
from rpx_xr.analysis.outputs import NOTES, Analysis, Output
from rpx_xr.analysis.phase_effect import robustness, tested_units
from rpx_xr.analysis.resampling import N_RESAMPLES, Resampling
from rpx_xr.analysis.sweep import Cubes, Sweep
from rpx_xr.cube.task_data import TaskData
from rpx_xr.errors import RpxError, check_fraction
from rpx_xr.kernels import sample_size
from rpx_xr.notes import Notes
from rpx_xr.provenance import Rng

# The conventional power and level (Cohen, 1988).
DEFAULT_POWER, DEFAULT_ALPHA = 0.8, 0.05

SHARED = {
    "n_needed": Output("scenes needed in all"),
    "n_eff": Output("scenes that the statistic has now", fill=0),
    **NOTES,
}
FOR_POWER = {
    "current_power": Output("power of p_value with the scenes kept now"),
    "effect_size": Output("squared Mahalanobis size of the phase contrasts, corrected for bias"),
}
FOR_WIDTH = {"current_width": Output("width of the interval now")}


def scenes_needed(
    cube: Cubes,
    *,
    power: float | None = None,
    alpha: float | None = None,
    width: float | None = None,
    difference: float | Mapping[str, float] | None = None,
    statistic: str | None = None,
    reference: Any = None,
    against: Cubes | xr.DataTree | None = None,
    by: str | None = None,
    n_resamples: int | None = None,
    confidence_level: float | None = None,
    method: str | None = None,
    rng: Rng = None,
    min_success: float | None = None,
    chunks: Mapping[str, int] | None = None,
    baseline: str | None = None,
    floor: float | None = None,
    condition_limit: float | None = None,
) -> xr.Dataset:
    """The scenes that it takes to find a `difference`, a phase effect, or a `width`.

    The scenes at hand are the pilot, so the answer is as uncertain as they are. With clusters, it
    is in whole clusters of the present mean size.

    With `difference`, it is what `compare` needs to find that gap between each model and the
    `reference`, or the best one; with `against`, what `check` needs to find that loss. More scenes
    shrink only the scenes' part of the variance, so with seeds it gives their number too.

    With `width`, an interval is taken to shrink as 1/√N. With neither, it is where `p_value`
    reaches the `power`, by the noncentral F with the effect corrected for its bias.

    Parameters
    ----------
    cube
        As for `summarize`.
    power
        The chance of finding the difference or the phase effect; 0.8 by default.
    alpha
        The level of that test; 0.05 by default.
    width
        From `ci_low` to `ci_high`, in the statistic's units.
    difference
        In the statistic's units, or a share for a `log` metric. With `against` it may be a mapping
        from metrics, like `check`'s margin.
    statistic
        One of `bootstrap`'s. The default is "j_min", or without windows the first metric's mean.
    reference, against
        With `difference`, as in `compare` and `check`.
    by, baseline, floor, condition_limit
        As in `bootstrap`.
    n_resamples, confidence_level, method, rng, min_success, chunks
        With `width`, as in `bootstrap`.

    Returns
    -------
    xarray.Dataset
        For a difference: `scenes_needed` at today's seeds, `seeds_needed` for each model at today's
        scenes, `current_power`, and what to `buy`. A number is infinite if none would do.
        Otherwise `n_needed`, which is infinite if the effect is no larger than chance would make
        it, with `current_power` and `effect_size`, or with `current_width`. Each includes the
        `n_eff` scenes at hand. Also `notes` and `note_codes`.

    References
    ----------
    Anderson (2003), An Introduction to Multivariate Statistical Analysis, section 5.4.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> cube = rx.from_records(rx.simulate(n_models=1, rng=0))
    >>> now = rx.scenes_needed(cube, width=0.1, rng=0).current_width.item()
    >>> rx.scenes_needed(cube, width=now / 2, rng=0).n_needed.item()
    400.0
    """
    of_interval = {
        "confidence_level": confidence_level,
        "method": method,
        "min_success": min_success,
    }
    rules = {"baseline": baseline, "floor": floor, "condition_limit": condition_limit}
    drawn = {"n_resamples": n_resamples, "rng": rng, "chunks": chunks} | of_interval
    if difference is not None:
        # Nothing is drawn, so `rng` does no harm, and the confidence level says what `alpha` does.
        _refuse(drawn | {"width": width, "rng": None, "confidence_level": None}, "with difference")
        level = DEFAULT_ALPHA if alpha is None else alpha
        if alpha is None and confidence_level is not None:
            level = level_of(confidence_level)
        target = Target(difference, DEFAULT_POWER if power is None else power, level)
        if against is None:
            return plan_comparison(cube, target, statistic, reference, by, rules)
        _refuse({"statistic": statistic} | rules, "with against, which tests every mean")
        return plan_check(cube, against, target, reference, by)

    _refuse({"reference": reference, "against": against}, "without difference")
    sweep = Sweep.of(cube, **rules)
    sweep.check_by(by)
    if width is None:
        _refuse({"statistic": statistic} | drawn, "without width or difference")
        power = DEFAULT_POWER if power is None else power
        alpha = DEFAULT_ALPHA if alpha is None else alpha
        check_fraction("power", power)
        check_fraction("alpha", alpha)
        options = {"by": by, "power": power, "alpha": alpha}
        kernel = partial(_for_power, by, power, alpha)
        return apply(sweep, Analysis("Planning", kernel, SHARED | FOR_POWER, options=options))

    if power is not None or alpha is not None:
        raise RpxError("Give either power (with alpha) or width, not both.")
    has_windows = any(layout.has_windows for layout in sweep.layouts)
    chosen = sweep.statistic(statistic or ("j_min" if has_windows else f"mean[{sweep.metrics[0]}]"))
    _check_width(width, widest=max(np.ptp(chosen.scale(layout)[:2]) for layout in sweep.layouts))
    plan = Resampling.of(sweep, N_RESAMPLES if n_resamples is None else n_resamples, by, rng)
    given: dict[str, Any] = {
        name: value for name, value in of_interval.items() if value is not None
    }
    intervals = Intervals(plan, [chosen], **given)
    analysis = Analysis(
        "Resampling",
        partial(_for_width, intervals, float(width)),
        SHARED | FOR_WIDTH,
        options=intervals.record(sweep) | {"width": width},
        passes=plan.n_resamples,
        by_board=chosen.needs("rivals"),
        needs_ranges=intervals.needs_ranges,
    )
    result = apply(sweep, analysis, checked_chunks(chunks, [*sweep.run_sizes, "draw"]))
    return result.assign_coords(statistic=chosen.name)


def _check_width(width: Any, widest: float) -> None:
    is_number = isinstance(width, int | float | np.number) and not isinstance(width, bool)
    if not is_number or not 0 < width <= widest:
        most = f" and at most {widest:g}" if np.isfinite(widest) else ""
        raise RpxError(f"width must be a number above 0{most}, not {width!r}.")


def _refuse(options: Mapping[str, Any], when: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise RpxError(f"{name} is not an option {when}.")


def _for_power(
    by: str | None, target: float, alpha: float, data: TaskData
) -> dict[str, np.ndarray]:
    """The kernel that plans for the power of `p_value`."""
    n_scenes, notes, reasons = data.kept.sum(axis=-1), Notes(len(data)), Notes(len(data))
    diagnosis.explain_phi(reasons, data)
    if len(data.layout.scored_phase) < 2:
        reasons.add(True, "plan_needs_difference")
        return {"n_eff": n_scenes} | reasons.variables()
    pilot, n_units = robustness(data, reasons, by), data.shared(tested_units, by).n
    f, df1, df2 = (pilot[name] for name in ("f_statistic", "df1", "df2"))
    effect = np.where(df1 == 0, 0.0, sample_size.effect_size(f, df1, df2))
    n_variables = np.maximum(df1, 1)
    units = sample_size.units_for_power(effect, n_variables, target, alpha)
    notes.extend(np.isnan(f), reasons)
    notes.add(np.isnan(effect) & ~np.isnan(f), "unsized_effect")
    notes.add(np.isinf(units), "chance_effect")
    return notes.variables() | {
        "n_needed": np.ceil(units * n_scenes / n_units),
        "n_eff": n_scenes,
        "current_power": sample_size.power(effect, n_variables, n_units, alpha),
        "effect_size": effect,
    }


def _for_width(intervals: Intervals, target: float, data: TaskData) -> dict[str, np.ndarray]:
    """The kernel that plans for a width: n × (current width / target)² units, and at least 2."""
    (statistic,), layout, notes = intervals.statistics, data.layout, Notes(len(data))
    interval = intervals(data)
    statistic.explain(notes, data, np.isnan(interval["estimate"][:, 0]))
    if statistic.obstacle(layout):
        return notes.variables()
    kept = np.any(statistic.cells(data), axis=-1)
    n_scenes = kept.sum(axis=-1)
    n_units = layout.units(intervals.plan.by).in_strata(kept).sum(axis=-1)
    current = (interval["ci_high"] - interval["ci_low"])[:, 0]
    units = np.where(current > 0, np.maximum(np.ceil(n_units * (current / target) ** 2), 2), np.nan)
    # A Φ takes more scenes than it has metrics.
    fewest = data.runs.varies.sum(axis=0) + 1 if statistic.needs("two phases") else 2
    notes.add(np.isnan(units) & (n_scenes > 0), "no_width")
    needed = np.maximum(np.ceil(units * n_scenes / n_units), fewest)
    return {"n_needed": needed, "n_eff": n_scenes, "current_width": current} | notes.variables()
