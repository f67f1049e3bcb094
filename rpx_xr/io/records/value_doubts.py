"""Values that are probably a mistake: the doubts `impossible` and `unit`."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from rpx_xr.errors import RpxError
from rpx_xr.io.records.advice import field_of
from rpx_xr.io.records.gaps import TaskValues
from rpx_xr.io.records.scores import is_negative_whole
from rpx_xr.io.records.tallies import Records, Tallies
from rpx_xr.protocol import UNIT_SLACK, MetricSpec, Protocol, find_metric
from rpx_xr.protocol.metrics import LEAST_VALUES, has_catalogue_window
from rpx_xr.protocol.options import spelled
from rpx_xr.protocol.values import fold

# A run whose best row is this many windows from the best value is more likely in other units. The
# nearest pair of units in use, centimetres and millimetres, are a factor of ten apart.
_FAR_WINDOWS = 10
# An error may come out this far below 0 by rounding in double precision.
_ROUNDING = 1e-9
# A score under a tenth of its range might really be that small, as a percentage below 1 is.
_LEAST_SHARE = 0.1
# Programs mark a failure with 999, 9999 and so on.
_NINES = [10**digits - 1 for digits in range(3, 10)]


class CellValues(NamedTuple):
    """One metric's values. `cells` is (run, cell), NaN for none; `runs` has the words for each run.

    `place` words where a run has a value, if that is known more closely. Where `cells` are only
    each run's extremes, `means` has the mean of all its values.
    """

    cells: np.ndarray
    runs: Sequence[str]
    place: Callable[[int, float], str] | None = None
    means: np.ndarray | None = None

    def first(self, test: Callable[[np.ndarray], np.ndarray]) -> tuple[str, float] | None:
        """The first value that passes a test, after the words for it and its place."""
        if not (hits := test(self.cells)).any():
            return None
        run, cell = divmod(int(hits.argmax()), hits.shape[1])
        value = float(self.cells[run, cell])
        place = self.place(run, value) if self.place else self.runs[run]
        is_whole = value.is_integer() and abs(value) < 1e15
        return f"{place}: {value:.10g}", int(value) if is_whole else value


def check_scores(records: Records, tasks: Sequence[TaskValues], protocol: Protocol) -> None:
    """The doubts `impossible` and `unit`. Tasks may have units of their own, unless in a group."""
    has_groups = bool(protocol.groups or protocol.overall)
    scopes: dict[str, dict[tuple[MetricSpec, str], list[np.ndarray]]] = {}
    for task in tasks:
        for spec, gives in zip(task.rows.rules.metrics, task.gives.T, strict=True):
            scope = spec, "" if has_groups else task.rows.name
            scopes.setdefault(fold(spec.name), {}).setdefault(scope, []).append(
                task.rows.contexts[gives]
            )
    for metric, of_metric in scopes.items():
        contexts = {scope: np.concatenate(parts) for scope, parts in of_metric.items()}
        every_context = np.concatenate(list(contexts.values()))
        runs = _RunSummaries(records, metric, every_context, records.runs)
        for (spec, _), giving in contexts.items():
            check_values(runs.values(spec, giving), spec, protocol.accept)
        # One seed may be in percent. It may also have diverged, so no window is held against it.
        if len(records.labels["seed"].names) > 1 and "unit" not in protocol.accept:
            seeds = _RunSummaries(records, metric, every_context, records.trainings)
            for (spec, _), giving in contexts.items():
                check_percent(seeds.values(spec, giving), spec)


class _RunSummaries:
    """What the checks need of one metric in these contexts: each run's extremes and its mean.

    `runs` gives each context the number of its run, or of its training to keep seeds apart.
    """

    def __init__(
        self, records: Records, metric: str, contexts: np.ndarray, runs: np.ndarray
    ) -> None:
        self._records, self._metric = records, metric
        self._name = records.run_name if runs is records.runs else records.training_name
        # The other contexts count towards a last run, which nobody asks for.
        n_runs = runs.max() + 2
        self._run = np.full(len(records.table), n_runs - 1)
        self._run[contexts] = runs[contexts]
        least, greatest, whole = self._extremes = np.full((3, n_runs), np.nan)
        total, n_rows = np.zeros((2, n_runs))
        for tallies in records.tallies:
            if summary := tallies.metrics.get(metric):
                run, is_mark = self._run[tallies.context], is_negative_whole(summary.negative_whole)
                np.fmin.at(least, run, summary.least)
                np.fmax.at(greatest, run, summary.greatest)
                np.fmin.at(whole, run[is_mark], summary.negative_whole[is_mark])
                with np.errstate(over="ignore", invalid="ignore"):
                    total += np.bincount(run, summary.total, n_runs)
                n_rows += np.bincount(run, tallies.n_rows, n_runs)
        self._means = total / np.maximum(n_rows, 1)

    def values(self, spec: MetricSpec, contexts: np.ndarray) -> CellValues:
        records = self._records
        runs, first = np.unique(self._run[contexts], return_index=True)

        def place(number: int, value: float) -> str:
            def has_value(tallies: Tallies) -> np.ndarray:
                examples = np.array(tallies.metrics.get(self._metric, [[np.nan]] * 2)[1:])
                return (self._run[tallies.context] == runs[number]) & (examples == value).any(0)

            row = records.find(*records.first_tally(has_value), self._metric, value)
            return f"{row.place}, column {field_of(row, spec)[0]!r}"

        names = [
            f"{records.tables[records.table[c]].name}, {self._name(c)}" for c in contexts[first]
        ]
        return CellValues(self._extremes.T[runs], names, place, self._means[runs])


def check_values(values: CellValues, spec: MetricSpec, accepted: Collection[str]) -> None:
    """Refuse the values that a metric cannot take, and a run that is in another unit."""
    if spec.log and (found := values.first(lambda x: x <= 0)):
        # An error of 0 is a perfect score.
        remedy = _if_failure(found[1]) if is_negative_whole(np.array(found[1])) else ""
        raise RpxError(
            f"{found[0]} is not above 0, so {spec.name!r} has no logarithm. Leave out log.{remedy}"
        )
    if "impossible" not in accepted:
        _check_possible(values, spec)
    if "unit" not in accepted:
        _check_window(values, spec)
        check_percent(values, spec)


def _if_failure(value: float) -> str:
    return (
        f" If it marks a failure, pass {spelled('na', [value])} with {spelled('missing', 'worst')} "
        "or drop."
    )


def _check_possible(values: CellValues, spec: MetricSpec) -> None:
    def refuse(test: Callable[[np.ndarray], np.ndarray], problem: str) -> None:
        if found := values.first(test):
            # 84 may be a percentage, but no score is -1 or 999.
            is_mark = found[1] < 0 or found[1] in _NINES
            remedy = _if_failure(found[1]) if is_mark else ""
            raise RpxError(
                f"{found[0]} {problem}{remedy} If it is right as it "
                f"stands, pass {spelled('accept', ['impossible'])}."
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
    # The catalogue's window for MOTA ends at 0, though MOTA can really be -1.
    is_users = spec.best is not None and not has_catalogue_window(spec)
    if is_users and min(spec.best or 0, spec.worst or 0) >= 0:
        window = f"{spec.best:g} to {spec.worst:g}"
        refuse(is_negative_whole, f"is negative, while the window of {name!r} is {window}.")
        reach = _FAR_WINDOWS * max(spec.best or 0, spec.worst or 0)
        marks = [mark for mark in _NINES if mark > reach]
        refuse(lambda x: np.isin(x, marks), f"is far outside the window of {name!r}, {window}.")


def _theoretical_window(spec: MetricSpec, usual: MetricSpec | None) -> tuple[float, float] | None:
    """The window whose best no value can pass. A best inside the usual one leaves that standing."""
    limit = spec if spec.theoretical else usual
    if (
        not (limit and limit.theoretical)
        or limit.best is None
        or limit.worst is None
        or spec.best is None
    ):
        return None
    is_inside = 0 < (spec.best - limit.worst) / (limit.best - limit.worst) <= 1
    return (limit.best, limit.worst) if is_inside else None


def _ends(values: CellValues) -> tuple[np.ndarray, np.ndarray]:
    return np.fmin.reduce(values.cells, axis=1), np.fmax.reduce(values.cells, axis=1)


def _check_window(values: CellValues, spec: MetricSpec) -> None:
    best, worst = spec.best, spec.worst
    if best is None or worst is None:
        return
    reach, (low, high) = _FAR_WINDOWS * abs(best - worst), _ends(values)
    is_far = (low > best + reach) | (high < best - reach)
    symptoms = {f"lies over {_FAR_WINDOWS} windows from the best": is_far}
    if best == 100 and worst < 99:
        symptoms["is between 0 and 1, like a fraction"] = (low >= 0) & (high > 0) & (high <= 1)
    for symptom, shows in symptoms.items():
        if shows.any():
            raise RpxError(
                f"{values.runs[int(shows.argmax())]}: every {spec.name!r} {symptom}, while its "
                f"window runs from {best:g} to {worst:g}. If it is in another unit, convert it "
                f"or give its window with {spelled('bounds')}. If the run is that far off, pass "
                f"{spelled('accept', ['unit'])}."
            )


def _scales(values: CellValues) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each run's mean, whether it looks like a fraction, and whether like a percentage."""
    low, high = _ends(values)
    means = values.means
    if means is None:
        with np.errstate(over="ignore", invalid="ignore"):
            means = np.nansum(values.cells, axis=1) / np.isfinite(values.cells).sum(axis=1)
    return (
        means,
        (low >= 0) & (high <= 1) & (means > _LEAST_SHARE),
        (high <= 100) & (means > 100 * _LEAST_SHARE),
    )


def check_percent(values: CellValues, spec: MetricSpec, is_new: np.ndarray | None = None) -> None:
    """Refuse a score that is a fraction in one run and in percent in another.

    With `is_new`, the one run must be new and the other old.
    """
    if spec.direction != "higher":
        return
    means, is_share, is_percent = _scales(values)
    sides = [(True, True)] if is_new is None else [(is_new, ~is_new), (~is_new, is_new)]
    for one, other in sides:
        if (is_share & one).any() and (is_percent & other).any():
            small, large = int((is_share & one).argmax()), int((is_percent & other).argmax())
            raise RpxError(
                f"{spec.name!r} seems to be in two units: it lies within 0 to 1 with a mean of "
                f"{means[small]:.3g} for {values.runs[small]}, and has a mean of "
                f"{means[large]:.3g}, like a percentage, for {values.runs[large]}. Convert one of "
                f"them. If the runs really are that far apart, pass {spelled('accept', ['unit'])}."
            )
