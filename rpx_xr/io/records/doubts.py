"""Labels and values that are probably a mistake, and would change a number."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from rpx_xr.errors import RpxError, listing
from rpx_xr.io.records.advice import column_of, field_of
from rpx_xr.io.records.groups import GroupedRows, Groups
from rpx_xr.io.records.tasks import TaskRows
from rpx_xr.protocol import MetricSpec, find_metric
from rpx_xr.protocol.labels import number_in
from rpx_xr.protocol.metrics import BUILT_IN, ERRORS, MAY_BE_NEGATIVE
from rpx_xr.protocol.options import spelled
from rpx_xr.protocol.values import fold

_TOTAL = "mean|average|avg|median|std(d?ev)?|overall|totals?|sum|combined|all"
_TOTALS = (
    rf"(?i)^[\W_]*((grand|macro|micro|weighted)[ _-]?)?({_TOTAL})"
    rf"([\W_]*(seqs?|scenes|{_TOTAL}))?[\W_]*$"
)
# A run whose best row is this many windows from the best value is more likely in other units.
_FAR_WINDOWS = 10
# An error may come out this far below 0 by rounding.
_ROUNDING = 1e-9
_LEAST = {spec.name: spec.worst for spec in BUILT_IN if spec.theoretical}


def _accept(doubt: str) -> str:
    return spelled("accept", [doubt])


def check_records(grouped: GroupedRows, tasks: Sequence[TaskRows]) -> None:
    accepted = grouped.layout.protocol.accept
    if "totals" not in accepted:
        _check_totals(grouped, tasks)
    if "spelling" not in accepted:
        for role in ("model", "task"):
            _check_spelling(grouped, role, [np.concatenate([task.contexts for task in tasks])])
        for role in ("scene", "cluster"):
            _check_spelling(grouped, role, [task.items for task in tasks])
    by_spec: dict[MetricSpec, list[np.ndarray]] = {}
    for task in tasks:
        for spec, gives in zip(task.rules.metrics, task.gives.T, strict=True):
            by_spec.setdefault(spec, []).append(task.contexts[gives])
    for spec, contexts in by_spec.items():
        check_values(_extremes(grouped, spec, np.concatenate(contexts)), spec, accepted)


def _check_totals(grouped: GroupedRows, tasks: Sequence[TaskRows]) -> None:
    scenes, used = grouped.labels["scene"], np.concatenate([task.items for task in tasks])
    if len(
        totals := used[pl.Series(scenes.names).str.contains(_TOTALS).to_numpy()[scenes.codes[used]]]
    ):
        row, names = (
            grouped.first_row("scene", totals[0]),
            list(dict.fromkeys(map(scenes.of, totals))),
        )
        raise RpxError(
            f"{grouped.place(row)}: the scene {listing(names)} looks like a row of totals, which "
            "would count as one more scene. Leave it out with "
            f"{spelled('exclude', {column_of(grouped, row, 'scene'): names})}. If it is a scene, "
            f"pass {_accept('totals')}."
        )
    phases = [name for t in tasks if t.rules.phases_inferred for name in t.rules.phases or ()]
    for name in phases if grouped.layout.wide and len(phases) > 1 else ():
        if re.match(_TOTALS, name):
            raise RpxError(
                f"The phase {name!r} looks like a column of totals, which would count as one more "
                f"phase. Leave it out with {spelled('exclude', {'phase': name})}. If it is a "
                f"phase, pass {_accept('totals')}."
            )


def _check_spelling(grouped: GroupedRows, role: str, scopes: Sequence[np.ndarray]) -> None:
    labels = grouped.labels[role]
    if len(set(folded := list(map(str.lower, labels.names)))) == len(folded):
        return
    keys = np.unique(folded, return_inverse=True)[1][labels.codes]
    for earlier, later in filter(None, (labels.disagreement(own, keys) for own in scopes)):
        raise RpxError(
            f"{grouped.place_of(role, later)}: the {role} {labels.of(later)!r} differs only in "
            f"letter case from {labels.of(earlier)!r} at {grouped.place_of(role, earlier)}. If "
            f"they are one {role}, spell it one way. If they are two, pass {_accept('spelling')}."
        )


class CellValues(NamedTuple):
    """One metric's values. `cells` is (run, cell), NaN for none; `runs` has the words for each run.

    `place` words where a run has a value, if that is known more closely.
    """

    cells: np.ndarray
    runs: Sequence[str]
    place: Callable[[int, float], str] | None = None

    def first(self, test: Callable[[np.ndarray], np.ndarray]) -> tuple[str, float] | None:
        """The first value that passes a test, after the words for its place."""
        run, cell = np.nonzero(test(self.cells))
        if not len(run):
            return None
        value = float(self.cells[run[0], cell[0]])
        place = self.place(run[0], value) if self.place else self.runs[run[0]]
        return place, int(value) if value.is_integer() and abs(value) < 1e15 else value


def check_values(values: CellValues, spec: MetricSpec, accepted: Collection[str]) -> None:
    """Refuse the values that a metric cannot take, and a run that is in another unit."""
    if spec.log and (found := values.first(lambda x: x <= 0)):
        raise RpxError(
            f"{found[0]}: {found[1]:.10g} is not above 0, so {spec.name!r} has no logarithm. Leave "
            f"out log, or if it marks a failure, pass {spelled('na', [found[1]])} with "
            f"{spelled('missing', 'drop')}."
        )
    if "impossible" not in accepted:
        _check_possible(values, spec)
    if "unit" not in accepted:
        _check_unit(values, spec)


def _extremes(grouped: GroupedRows, spec: MetricSpec, contexts: np.ndarray) -> CellValues:
    """What the checks need of these contexts' rows: each run's least, greatest and least whole."""
    key = fold(spec.name)
    _, first, inverse = np.unique(grouped.runs[contexts], return_index=True, return_inverse=True)
    # The other contexts count towards a last run, which is dropped.
    run = np.full(len(grouped.table), len(first))
    run[contexts] = inverse
    low, high, whole = extremes = np.full((3, len(first) + 1), [[np.inf], [-np.inf], [np.inf]])
    for groups in grouped.batches:
        if own := groups.metrics.get(key):
            runs, is_whole = run[groups.context], (own.low < 0) & (own.low == np.floor(own.low))
            with np.errstate(invalid="ignore"):
                np.minimum.at(low, runs, own.low)
                np.maximum.at(high, runs, own.high)
            np.minimum.at(whole, runs[is_whole], own.low[is_whole])

    def place(number: int, value: float) -> str:
        def has_value(groups: Groups) -> np.ndarray:
            _, low, high = groups.metrics.get(key, [np.nan] * 3)
            return (run[groups.context] == number) & ((low == value) | (high == value))

        groups, rows = grouped.find(has_value)
        for _, own, frame in grouped.fetch(rows):
            for row, fields in zip(own, frame.iter_rows(named=True), strict=True):
                column, text = field_of(groups, fields, spec)
                if number_in(str(text).strip().replace(",", ".")) == value:
                    return f"{grouped.place(row)}, column {column!r}"
        return f"{grouped.place(rows[0])}, column {column!r}"

    names = [
        f"{grouped.tables[grouped.table[context]].name}, {grouped.run_name(context)}"
        for context in contexts[first]
    ]
    return CellValues(np.where(np.isinf(extremes), np.nan, extremes).T[:-1], names, place)


def _check_possible(values: CellValues, spec: MetricSpec) -> None:
    name, known = spec.name, find_metric(spec.name)
    is_usual = known is not None and known.direction == spec.direction
    ceiling = _ceiling(spec)
    if ceiling and ceiling.best is not None and ceiling.worst is not None:
        sign, limit = 1 if spec.direction == "higher" else -1, ceiling.unit_limit or 0.0
        if found := values.first(lambda x: sign * x > sign * limit):
            remedy = f"Convert it, or give bounds that fit it with {spelled('bounds')}."
            if ceiling.best == sign == 1 and found[1] <= 100 * limit:
                percent = spelled("bounds", {name: (100, round(100 * ceiling.worst))})
                remedy = f"If it is in percent, divide it by 100, or pass {percent}."
            cause = f"is beyond {ceiling.best:g}, the theoretical best of {name!r}"
            raise _impossible(found, f"{cause}, as if in another unit. {remedy}")

    least = _LEAST.get(known.name) if known and known.name not in MAY_BE_NEGATIVE else None
    if known and known.name in ERRORS:
        least = 0
    if is_usual and least is not None and min(spec.best or 0, spec.worst or 0) >= least:
        floor = least - _ROUNDING
        if found := values.first(lambda x: x < floor):
            raise _impossible(found, f"is below {least:g}, the least that {name!r} can be.")
    is_error = spec.best == 0 and spec.direction == "lower"
    if is_error and (found := values.first(lambda x: (x < 0) & (x == np.floor(x)))):
        raise _impossible(found, f"is better than 0, the best {name!r}, so it would score 1.")


def _impossible(found: tuple[str, float], problem: str) -> RpxError:
    return RpxError(
        f"{found[0]}: {found[1]:.10g} {problem} If it marks a failure, pass "
        f"{spelled('na', [found[1]])} with {spelled('missing', 'worst')} or drop. If it "
        f"is a true value, pass {_accept('impossible')}."
    )


def _ceiling(spec: MetricSpec) -> MetricSpec | None:
    """The spec whose best no value can pass. A window inside a known range leaves it standing."""
    if spec.theoretical:
        return spec
    known = find_metric(spec.name)
    if known is None or not known.theoretical or known.direction != spec.direction:
        return None
    if known.best is None or known.worst is None or spec.best is None:
        return None
    return known if 0 < (spec.best - known.worst) / (known.best - known.worst) <= 1 else None


def _check_unit(values: CellValues, spec: MetricSpec) -> None:
    best, worst = spec.best, spec.worst
    if best is None or worst is None:
        return
    reach = _FAR_WINDOWS * abs(best - worst)
    low, high = np.fmin.reduce(values.cells, axis=1), np.fmax.reduce(values.cells, axis=1)
    is_far = (low > best + reach) | (high < best - reach)
    symptoms = {f"lies over {_FAR_WINDOWS} windows from the best": is_far}
    if best == 100 and worst < 99:
        symptoms["is between 0 and 1, like a fraction"] = (low >= 0) & (high > 0) & (high <= 1)
    for symptom, shows in symptoms.items():
        if shows.any():
            run = values.runs[shows.argmax()]
            raise RpxError(
                f"{run}: every {spec.name!r} {symptom}, while its window runs from {best:g} to "
                f"{worst:g}. If it is in another unit, convert it or give its window with "
                f"{spelled('bounds')}. If the run is that far off, pass {_accept('unit')}."
            )
