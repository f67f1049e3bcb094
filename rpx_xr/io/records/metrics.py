"""A task's metrics, the columns that hold them, and the rows whose values are usable."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.io.records import spelling
from rpx_xr.io.records.groups import Groups, Index, Totals
from rpx_xr.io.records.layout import METRIC_PREFIX, Layout, column_key
from rpx_xr.io.records.limits import MAX_METRICS
from rpx_xr.io.records.numbers import ABSENT, EMPTY, FINITE, NOT_A_NUMBER, NumberReader
from rpx_xr.io.records.request import Request
from rpx_xr.io.records.source import Record
from rpx_xr.io.records.text import to_column
from rpx_xr.protocol import MetricSpec
from rpx_xr.protocol.vector import Vector


def choose_vector(groups: Groups, members: Index, request: Request, task: str) -> Vector:
    """The protocol's vector for the task, else the known metrics that its rows have."""
    vector = request.protocol.for_task(task).metrics
    if not vector:
        known = {column_key(name): spec for spec in request.known for name in spec.names}
        filled = (
            known[key]
            for key, column in groups.columns.items()
            if key in known and np.isin(column.state[members], (FINITE, NOT_A_NUMBER)).any()
        )
        vector = tuple(dict.fromkeys(filled))
    if not vector:
        record = groups.record(members[0])
        raise RpxError(
            f"{groups.sources[groups.source[members[0]]].name}: no column of task {task!r} is a "
            f"metric that the catalogue knows. {_on_offer(record, groups.layout)} Choose among "
            f"them with {spelling.METRICS}, or in a protocol."
        )
    if len(vector) > MAX_METRICS:
        raise RpxError(
            f"Task {task!r} has {len(vector):,} metrics, above the limit of {MAX_METRICS}. Choose "
            f"fewer with {spelling.METRICS}."
        )
    return vector


def metric_keys(groups: Groups, spec: MetricSpec) -> list[str]:
    """The keys of the columns in the records that go by one of the metric's names."""
    return [key for key in dict.fromkeys(map(column_key, spec.names)) if key in groups.columns]


def metric_totals(groups: Groups, members: Index, spec: MetricSpec) -> Totals:
    """A metric's totals for some groups, from whichever of its columns each has."""
    nothing = np.full(len(members), np.nan)
    totals = Totals(np.full(len(members), ABSENT, dtype=np.uint8), nothing, nothing, nothing)
    keys = metric_keys(groups, spec)
    for key in keys:
        column = groups.columns[key].take(members)
        clash = (totals.state == FINITE) & (column.state == FINITE) & (totals.sum != column.sum)
        if clash.any():
            raise RpxError(
                f"{groups.record(members[clash.argmax()]).place}: the columns {listing(keys)} "
                f"both stand for the metric {spec.name!r}, and differ. Remove or rename one."
            )
        take = np.isin(totals.state, (EMPTY, ABSENT)) & (column.state != ABSENT)
        totals = Totals._make(map(partial(np.where, take), column, totals))
    return totals


def check_present(
    groups: Groups, members: Index, vector: Vector, totals: list[Totals], task: str
) -> None:
    """Refuse a source whose rows of this task have no column for one of its metrics."""
    source = groups.source[members]
    has = {
        spec.name: set(source[column.state != ABSENT].tolist())
        for spec, column in zip(vector, totals, strict=True)
    }
    for index in np.unique(source).tolist():
        if lacking := [name for name, sources in has.items() if index not in sources]:
            record = groups.record(members[(source == index).argmax()])
            present = _numeric_columns(record, groups.layout)
            spare = [name for name in present if column_key(name) not in map(column_key, has)]
            raise RpxError(
                f"{groups.sources[index].name}: there is no column for the "
                f"metric{'s' * (len(lacking) > 1)} {listing(lacking)} of task {task!r}."
                f"{nearest(lacking[0], spare)} {_on_offer(record, groups.layout)} Choose among "
                f"them with {spelling.METRICS}."
            )


def usable_rows(
    groups: Groups, members: Index, vector: Vector, totals: list[Totals], *, drop: bool
) -> NDArray[np.bool_]:
    """Which groups have every metric. Any other is an error, unless it may be dropped."""
    states = np.stack([column.state for column in totals], axis=1)
    refused = states == NOT_A_NUMBER if drop else states != FINITE
    usable = (states == FINITE).all(axis=1)
    if refused.any():
        at, metric = divmod(int(refused.argmax()), len(vector))
        count = int(groups.count[members[refused.any(axis=1)]].sum())
        raise _bad_value(groups, members[at], vector[metric], int(states[at, metric]), count)
    if len(members) and not usable.any():
        scarce = vector[int((states == FINITE).sum(axis=0).argmin())].name
        raise RpxError(
            f"{groups.sources[groups.source[members[0]]].name}: every row of task "
            f"{groups.labels['task'].of(members[0])!r} lacks a finite value of {scarce!r} or "
            f"another metric, so none is left. Choose other metrics with {spelling.METRICS}."
        )
    return usable


def field_of(record: Record, spec: MetricSpec) -> tuple[str, Any]:
    """The metric's column as the record names it, and its value there."""
    keys = set(map(column_key, spec.names))
    fields = [(str(name), v) for name, v in record.fields.items() if column_key(name) in keys]
    filled = [(name, value) for name, value in fields if value is not None and str(value).strip()]
    return (filled or [(name, None) for name, _ in fields] or [(spec.name, None)])[0]


def _bad_value(groups: Groups, group: int, spec: MetricSpec, state: int, count: int) -> RpxError:
    record = groups.record(group)
    column, value = field_of(record, spec)
    shown = spelling.excerpt(value)
    if state == NOT_A_NUMBER:
        problem = f"{shown} is not a number. {_number_advice(value)}"
    else:
        found = "the value is empty" if value is None else f"{shown} is not a finite number"
        rows = "this row" if count == 1 else f"the {count:,} rows with a bad value"
        problem = (
            f"{found}. Correct it, leave out {rows} with {spelling.DROP}, or choose other "
            f"metrics with {spelling.METRICS}."
        )
    return RpxError(f"{record.place}, column {column!r}: {problem}")


def _number_advice(value: object) -> str:
    text = str(value).strip()
    if text.lower() in ("true", "false"):
        return "Write a boolean as 1 or 0."
    if text.endswith("%"):
        return "Write it without the percent sign, in the unit of the metric's bounds."
    if text.strip("+-−.,0123456789eE '\u00a0\u202f") == "" and ("," in text or "." in text):
        return "Write one kind of decimal mark throughout the file, and no thousands separators."
    return f"Correct it, or empty it and pass {spelling.DROP}."


def _numeric_columns(record: Record, layout: Layout) -> list[str]:
    fields: Mapping[Any, Any] = record.fields
    labels = {key for keys in layout.roles(fields).values() for key in keys}
    names = [name for name in fields if column_key(name) not in labels and str(name).strip()]
    texts = [str(fields[name]).replace(",", ".") for name in names]
    _, states = NumberReader().read(to_column("", texts))
    kept = [states is None or states[at] not in (EMPTY, NOT_A_NUMBER) for at in range(len(names))]
    numeric = [str(name) for name, keep in zip(names, kept, strict=True) if keep]
    prefixed = [name for name in numeric if name.startswith(METRIC_PREFIX)]
    return [name.removeprefix(METRIC_PREFIX) for name in prefixed or numeric]


def _on_offer(record: Record, layout: Layout) -> str:
    numeric = _numeric_columns(record, layout)
    if numeric:
        return f"The numeric columns are {listing(numeric, 40)}."
    return f"No column is numeric; the columns are {listing(record.fields, 40)}."
