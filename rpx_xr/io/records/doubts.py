"""Labels and values that are probably a mistake, and would change a number."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from rpx_xr.errors import RpxError, listing
from rpx_xr.io.records.advice import column_of, field_of
from rpx_xr.io.records.groups import GroupedRows, Groups
from rpx_xr.io.records.tasks import TaskRows
from rpx_xr.protocol import UNIT_SLACK, MetricSpec, find_metric
from rpx_xr.protocol.labels import number_in
from rpx_xr.protocol.metrics import LEAST_VALUES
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
    """Those of a scene are rows, and in a wide table those of a phase are columns."""
    with_scenes = [task.items for task in tasks if grouped.has_scenes[task.contexts].any()]
    scopes = {"scene": with_scenes} if with_scenes else {}
    found = [task for task in tasks if task.rules.phases_inferred and task.phase.any()]
    if grouped.layout.wide and found:
        scopes["phase"] = [task.contexts for task in found]
    for role, members in scopes.items():
        labels, used = grouped.labels[role], np.concatenate(members)
        is_total = pl.Series(labels.names).str.contains(_TOTALS).to_numpy()[labels.codes]
        if len(totals := used[is_total[used]]):
            row, names = grouped.first_row(role, totals[0]), sorted(set(map(labels.of, totals)))
            raise RpxError(
                f"{grouped.place(row)}: the {role} {listing(names)} looks like totals, which would "
                f"count as one more {role}. Leave it out with "
                f"{spelled('exclude', {column_of(grouped, row, role): names})}. If it is a {role}, "
                f"pass {_accept('totals')}."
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
        """The first value that passes a test, after the words for it and its place."""
        if not (hits := test(self.cells)).any():
            return None
        run, cell = divmod(int(hits.argmax()), hits.shape[1])
        value = float(self.cells[run, cell])
        place = self.place(run, value) if self.place else self.runs[run]
        is_whole = value.is_integer() and abs(value) < 1e15
        return f"{place}: {value:.10g}", int(value) if is_whole else value


def check_values(values: CellValues, spec: MetricSpec, accepted: Collection[str]) -> None:
    """Refuse the values that a metric cannot take, and a run that is in another unit."""
    if spec.log and (found := values.first(lambda x: x <= 0)):
        raise RpxError(
            f"{found[0]} is not above 0, so {spec.name!r} has no logarithm. Leave out log. If it "
            f"marks a failure, pass {spelled('na', found[1:])} with {spelled('missing', 'drop')}."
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
    def refuse(test: Callable[[np.ndarray], np.ndarray], problem: str) -> None:
        if found := values.first(test):
            raise RpxError(
                f"{found[0]} {problem} If it marks a failure, pass {spelled('na', found[1:])} with "
                f"{spelled('missing', 'worst')} or drop. If not, pass {_accept('impossible')}."
            )

    name, sign, known = spec.name, 1 if spec.direction == "higher" else -1, find_metric(spec.name)
    usual = known if known and known.direction == spec.direction else None
    if ends := _theoretical_window(spec, usual):
        best, worst = ends
        remedy = (
            f"If it is in another unit, convert it, or give its window with {spelled('bounds')}."
        )
        if best == sign == 1:
            percent = spelled("bounds", {name: (100, round(100 * worst))})
            remedy = f"If it is in percent, divide it by 100, or pass {percent}."
        refuse(
            lambda x: sign * x > sign * (best + UNIT_SLACK * (best - worst)),
            f"is beyond {best:g}, the theoretical best of {name!r}. {remedy}",
        )
    least = LEAST_VALUES.get(usual.name) if usual else None
    if least is not None and min(spec.best or 0, spec.worst or 0) >= least:
        refuse(lambda x: x < least - _ROUNDING, f"is below {least:g}, the least {name!r} can be.")
    if spec.best == 0 and sign < 0:
        refuse(lambda x: (x < 0) & (x == np.floor(x)), f"is better than 0, the best {name!r}.")


def _theoretical_window(spec: MetricSpec, usual: MetricSpec | None) -> tuple[float, float] | None:
    """The window whose best no value can pass. A best inside the usual one leaves that standing."""
    own = spec if spec.theoretical else usual
    if not (own and own.theoretical) or own.best is None or own.worst is None or spec.best is None:
        return None
    return (
        (own.best, own.worst) if 0 < (spec.best - own.worst) / (own.best - own.worst) <= 1 else None
    )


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
