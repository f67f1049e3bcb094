"""The groups of all sources as arrays, with the way back from a group to its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rpx_xr.errors import RpxError
from rpx_xr.io.records.grouping import LABELS
from rpx_xr.io.records.layout import Layout
from rpx_xr.io.records.limits import MAX_LABEL_LENGTH
from rpx_xr.io.records.numbers import ABSENT, EMPTY, NumberReader
from rpx_xr.io.records.source import Record, Source
from rpx_xr.io.records.text import as_label
from rpx_xr.protocol.labels import DEFAULT_LABELS
from rpx_xr.protocol.protocol import ROLES
from rpx_xr.protocol.values import fold, within

Index = NDArray[np.intp]


class Labels(NamedTuple):
    """A column of labels: the different ones in sorted order, and each group's index in them."""

    names: list[str]
    codes: Index

    def of(self, group: int) -> str:
        return self.names[self.codes[group]]


class Totals(NamedTuple):
    """A metric's column, with an entry for each group. The numbers hold where it is FINITE."""

    state: NDArray[np.uint8]
    sum: NDArray[np.float64]
    min: NDArray[np.float64]
    max: NDArray[np.float64]

    def take(self, which: NDArray[Any]) -> "Totals":
        return Totals._make(array[which] for array in self)


@dataclass(frozen=True)
class Groups:
    """Groups of like rows, in the order of the sources and of their first rows."""

    sources: Sequence[Source]
    layout: Layout
    source: Index
    row: Index
    count: Index
    labels: dict[str, Labels]
    columns: dict[str, Totals]

    def record(self, group: int) -> Record:
        """The first row of a group."""
        return self.sources[self.source[group]].record(self.layout, int(self.row[group]))

    def record_with(self, group: int, key: str, value: float) -> Record:
        """The row of a group where the column `key` has this value."""
        source, numbers = self.sources[self.source[group]], NumberReader()
        for start, batch in source.batches(self.layout):
            frame = batch.frame
            named = [(self.layout.key(column.name), column) for column in frame.iter_columns()]
            metrics = [column for name, column in named if name in self.layout.metrics]
            numbers.learn_mark(metrics, comma_is_decimal=batch.comma_is_decimal)
            hit = np.zeros(frame.height, dtype=bool)
            for name, column in named:
                if name == key:
                    hit |= numbers.read(column)[0].to_numpy() == value
            hit[: max(self.row[group] - start, 0)] = False
            roles = self.layout.roles(frame.columns)
            for role in ("model", "task", "scene"):
                own = [column for name, column in named if name in roles[role]]
                if len(own) == 1 and hit.any():
                    labels = as_label(own[0]).fill_null("")
                    hit &= labels.is_in(["", self.labels[role].of(group)]).to_numpy()
            if hit.any():
                place, fields = batch.record(int(hit.argmax()))
                return Record(f"{source.name}, {place}", fields)
        return self.record(group)

    def run_name(self, group: int) -> str:
        return f"model {self.labels['model'].of(group)!r}, task {self.labels['task'].of(group)!r}"


def collect_groups(
    sources: Sequence[Source], layout: Layout, parts: Sequence[pl.DataFrame]
) -> Groups:
    """Join each source's groups, leaving out the empty rows."""
    frame = pl.concat(
        [part.with_columns(source=pl.lit(index)) for index, part in enumerate(parts)],
        how="diagonal",
    )
    keys = [name.removeprefix("sum:") for name in frame.columns if name.startswith("sum:")]
    blank = [pl.col(role) == "" for role in LABELS]
    blank += [pl.col(f"state:{key}").fill_null(EMPTY) == EMPTY for key in keys]
    frame = frame.filter(~pl.all_horizontal(blank)).sort("source", "row")
    columns = {
        key: Totals(
            frame[f"state:{key}"].fill_null(ABSENT).to_numpy(),
            *(frame[f"{total}:{key}"].to_numpy() for total in ("sum", "min", "max")),
        )
        for key in keys
    }
    source, row, count = (
        frame[name].to_numpy().astype(np.intp) for name in ("source", "row", "count")
    )
    labels = {role: _encode(frame[role], DEFAULT_LABELS.get(role, "")) for role in LABELS}
    groups = Groups(sources, layout, source, row, count, labels, columns)
    for role in ROLES:
        _check_labels(groups, role, frame[role])
    _check_no_header(groups)
    return groups


def _check_labels(groups: Groups, role: str, labels: pl.Series) -> None:
    lengths = labels.str.len_chars().to_numpy()
    if (lengths > MAX_LABEL_LENGTH).any():
        raise RpxError(
            f"{groups.record(int(lengths.argmax())).place}: the {role} has {lengths.max():,} "
            f"characters, above the limit of {MAX_LABEL_LENGTH:,} for a label. Shorten it."
        )
    empty = lengths == 0
    if role in DEFAULT_LABELS:
        # Among named rows, one without a name is a merged cell or a gap, not a run of its own.
        empty &= np.isin(groups.source, groups.source[~empty])
    if role in ("scene", "phase", *DEFAULT_LABELS) and empty.any():
        record = groups.record(int(empty.argmax()))
        with within(record.place):
            groups.layout.check_header(list(record.fields))
        column = [*groups.layout.roles(record.fields)[role], role][0]
        raise RpxError(
            f"{record.place}, column {column!r}: the {role} is empty. Give every row its {role}, "
            "also under merged cells; remove rows of totals or notes."
        )


def _check_no_header(groups: Groups) -> None:
    """The readers drop a header that is repeated exactly, so one that is left has changed."""
    phases = groups.labels["phase"]
    for code, name in enumerate(phases.names):
        if fold(name) == groups.layout.named.get("phase", "phase"):
            raise RpxError(
                f"{groups.record(int((phases.codes == code).argmax())).place}: this is a second "
                "header, with other columns than the first. Give each table as its own file."
            )


def _encode(column: pl.Series, unnamed: str) -> Labels:
    # Polars orders text by its UTF-8 bytes, which is also the order of Python's strings.
    column = column.replace("", unnamed) if unnamed else column
    codes = column.rank("dense").to_numpy().astype(np.intp) - 1
    return Labels(column.unique().sort().to_list(), codes)


def first_of_each(codes: Index) -> Index:
    """Where each different code first appears, in order of appearance."""
    return np.sort(np.unique(codes, return_index=True)[1])
