"""Values that look as if they were in another unit than their metric's bounds."""

import warnings

import numpy as np

from rpx_xr.errors import RpxError
from rpx_xr.io.records import spelling
from rpx_xr.io.records.groups import Groups, Index, Totals
from rpx_xr.io.records.metrics import field_of, metric_keys
from rpx_xr.protocol import UNIT_SLACK, MetricSpec, find_metric
from rpx_xr.protocol.catalogue import ERRORS

# A run whose best row is this many windows from the best value is more likely in other units.
_FAR_WINDOWS = 10


def check_units(groups: Groups, members: Index, spec: MetricSpec, totals: Totals) -> None:
    """Refuse what cannot be in the metric's unit, and warn of what hardly can."""
    if spec.best is None or spec.worst is None or not len(members):
        return
    extremes = totals.max if spec.direction == "higher" else totals.min
    _refuse_beyond_best(groups, members, spec, extremes)

    with np.errstate(over="ignore"):
        distance = (spec.best - extremes) / (spec.best - spec.worst)
    if spec.name in ERRORS and spec.best == 0 and distance.min() < -UNIT_SLACK:
        warnings.warn(
            f"Found {spec.name!r} of {extremes[distance.argmin()]:g} in "
            f"{groups.run_name(members[distance.argmin()])}, though this error cannot be negative, "
            f"and it counts as excellent. If it marks a failure, empty it and use {spelling.DROP}.",
            stacklevel=2,
        )
    suspects = [(distance > _FAR_WINDOWS, "lies far beyond the worst value")]
    if max(spec.best, spec.worst) == 100 and spec.direction == "higher":
        fractions = (totals.min >= 0) & (totals.max <= 1) & (totals.max.max() > 0)
        suspects.append((fractions, "is between 0 and 1, like a fraction"))
    models = groups.labels["model"].codes[members]
    for suspect, symptom in suspects:
        wholly = np.flatnonzero(~np.isin(models, models[~suspect]))
        if len(wholly):
            others = len(np.unique(models[wholly])) - 1
            warnings.warn(
                f"Every {spec.name!r} of {groups.run_name(members[wholly[0]])}"
                f"{f' (and of {others:,} more)' if others else ''} {symptom}, while its bounds run "
                f"from {spec.best:g} to {spec.worst:g}. If it is in another unit, JEDI is wrong: "
                "convert the column or give bounds in its unit.",
                stacklevel=2,
            )


def _ceiling(spec: MetricSpec) -> MetricSpec | None:
    """The spec whose best no value can pass. A window inside a known range leaves it standing."""
    if spec.theoretical:
        return spec
    known = find_metric(spec.name)
    if known is None or not known.theoretical or known.direction != spec.direction:
        return None
    assert known.best is not None and known.worst is not None and spec.best is not None
    return known if 0 < (spec.best - known.worst) / (known.best - known.worst) <= 1 else None


def _refuse_beyond_best(
    groups: Groups, members: Index, spec: MetricSpec, extremes: np.ndarray
) -> None:
    ceiling = _ceiling(spec)
    if ceiling is None:
        return
    limit, best, worst = ceiling.unit_limit, ceiling.best, ceiling.worst
    assert limit is not None and best is not None and worst is not None
    beyond = extremes > limit if spec.direction == "higher" else extremes < limit
    if not beyond.any():
        return
    group, value = members[beyond.argmax()], float(extremes[beyond.argmax()])
    key = next(k for k in metric_keys(groups, spec) if np.isfinite(groups.columns[k].max[group]))
    record = groups.record_with(group, key, value)
    if best == 1 and spec.direction == "higher" and value <= 100 * limit:
        remedy = (
            "It looks like another unit, such as percent. Divide the column by 100, or give "
            f"bounds in its unit with {spelling.bounds(spec.name, 100, 100 * worst)}."
        )
    else:
        remedy = (
            "It looks like another unit, or a placeholder for a failure. Convert or empty it, or "
            "give bounds that fit it in the protocol."
        )
    raise RpxError(
        f"{record.place}, column {field_of(record, spec)[0]!r}: {value:.10g} is beyond "
        f"{best:g}, the theoretical best of {spec.name!r}. {remedy}"
    )
