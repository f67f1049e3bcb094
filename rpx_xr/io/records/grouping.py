"""The one pass over the rows: each batch shrinks to a line for each group of like rows.

Rows are alike if they have the same labels as typed, and the same state in each column that may be
a metric. That is enough to settle afterwards which phases, metrics and rows count.
"""

import warnings

import polars as pl

from rpx_xr.errors import RpxError
from rpx_xr.io.records import spelling
from rpx_xr.io.records.layout import ABLATION, Layout
from rpx_xr.io.records.limits import MAX_PHASES, check_cube_size
from rpx_xr.io.records.numbers import FINITE, NumberReader
from rpx_xr.io.records.source import Batch, Source
from rpx_xr.io.records.text import as_label, as_strings
from rpx_xr.progress import Report
from rpx_xr.protocol.protocol import ROLES

LABELS = (*ROLES, ABLATION)
# Before spellings and aliases are resolved, only a count far past the limit is surely wrong.
_MAX_PHASE_LABELS = 16 * MAX_PHASES
_MERGE_ROWS = 500_000


def group_rows(source: Source, layout: Layout, report: Report) -> tuple[pl.DataFrame, list[str]]:
    """A source's groups, and the names of the columns that were read.

    A group has its LABELS, its first `row`, its `count` and, for each metric's column,
    `state:KEY`, `sum:KEY`, `min:KEY` and `max:KEY`.
    """
    numbers = NumberReader()
    parts: list[pl.DataFrame] = []
    header: dict[str, None] = {}
    overlooked: dict[str, str] = {}
    for start, batch in source.batches(layout):
        header |= dict.fromkeys(batch.frame.columns)
        overlooked |= layout.overlooked(batch.header)
        if batch.frame.height:
            parts.append(_group_batch(source, batch, start, layout, numbers))
            _check_phases(source, parts[-1])
        if sum(part.height for part in parts[1:]) > _MERGE_ROWS + (parts[0].height if parts else 0):
            parts = [_merge(parts)]
            _check_size(parts[0])
        report(batch.share)
    if not parts:
        raise no_rows(source)
    groups = _merge(parts)
    for role, name in overlooked.items():
        if (groups[role] == "").all():
            # One wording for all files, so that it is shown once.
            warnings.warn(
                f"The column {name!r} is not used, so rows that differ in it are not told apart. "
                f"If it holds the {role}, name it with {spelling.column(role, name)}.",
                stacklevel=2,
            )
    if numbers.mark == ",":
        groups = groups.with_columns(pl.col("phase").str.replace(r"^(-?\d+),(\d+)$", "$1.$2"))
    return groups, list(header)


def no_rows(source: Source) -> RpxError:
    return RpxError(
        f"{source.name} has no rows: it is empty of records. It needs one for each scene and phase."
    )


def _group_batch(
    source: Source, batch: Batch, start: int, layout: Layout, numbers: NumberReader
) -> pl.DataFrame:
    columns = _by_key(source, batch, layout)
    roles = layout.roles(batch.frame.columns)
    used = {key for keys in roles.values() for key in keys}
    metrics = {key: column for key, column in columns.items() if key in layout.metrics}
    numbers.learn_mark(metrics.values(), comma_is_decimal=batch.comma_is_decimal)

    keys = {f"label:{key}": _groupable(columns[key]) for key in used}
    values = {}
    for key, column in metrics.items():
        values[f"value:{key}"], state = numbers.read(column)
        if state is not None:
            keys[f"state:{key}"] = state
    rows = pl.int_range(start, start + batch.frame.height, dtype=pl.Int64, eager=True)
    totals = [pl.col("row").min(), pl.len().cast(pl.Int64).alias("count")]
    for key in metrics:
        value = pl.col(f"value:{key}")
        totals += [
            value.sum().alias(f"sum:{key}"),
            value.min().alias(f"min:{key}"),
            value.max().alias(f"max:{key}"),
        ]
    frame = pl.DataFrame({**keys, **values, "row": rows})
    groups = frame.group_by(list(keys)).agg(totals) if keys else frame.select(totals)

    labels = {}
    for role, sources in roles.items():
        texts = [as_label(groups[f"label:{key}"]) for key in sources]
        labels[role] = pl.coalesce(*(pl.when(text != "").then(text) for text in texts), pl.lit(""))
    finite = {f"state:{key}": pl.lit(FINITE, pl.UInt8) for key in metrics}
    finite = {name: state for name, state in finite.items() if name not in keys}
    return groups.with_columns(**labels, **finite).drop(f"label:{key}" for key in used)


def _groupable(column: pl.Series) -> pl.Series:
    return column if column.dtype.is_numeric() or column.dtype.is_temporal() else as_strings(column)


def _by_key(source: Source, batch: Batch, layout: Layout) -> dict[str, pl.Series]:
    """The batch's columns by key. Rows of JSON may spell one key in different ways."""
    columns: dict[str, pl.Series] = {}
    for column in batch.frame.iter_columns():
        key = layout.key(column.name)
        if key in columns:
            earlier = columns[key]
            both = (earlier.is_not_null() & column.is_not_null()).arg_true()
            if len(both):
                raise RpxError(
                    f"{source.name}, {batch.record(both[0]).place}: the column {column.name!r} "
                    f"is repeated as {earlier.name!r}. Remove or rename one."
                )
            column = as_strings(earlier).fill_null(as_strings(column))
        columns[key] = column
    return columns


def _merge(parts: list[pl.DataFrame]) -> pl.DataFrame:
    if len(parts) == 1:
        return parts[0]
    groups = pl.concat(parts, how="diagonal")
    return groups.group_by(*LABELS, "^state:.*$").agg(
        pl.col("row", "^min:.*$").min(), pl.col("count", "^sum:.*$").sum(), pl.col("^max:.*$").max()
    )


def _check_phases(source: Source, groups: pl.DataFrame) -> None:
    if groups.height > _MAX_PHASE_LABELS:
        most = groups.group_by("task").agg(pl.col("phase").n_unique())["phase"].max()
        if isinstance(most, int) and most > _MAX_PHASE_LABELS:
            raise too_many_phases(source.name, f"at least {most:,}")


def too_many_phases(place: str, count: str) -> RpxError:
    return RpxError(
        f"{place}: the phase column has {count} different labels, above the limit of {MAX_PHASES} "
        "phases. If it holds a frame index or a time, name the column of phases with "
        f"{spelling.column('phase')}."
    )


def _check_size(groups: pl.DataFrame) -> None:
    """Stop a long read as soon as even one phase of one metric would be too much."""
    check_cube_size({role: groups[role].n_unique() for role in ("model", "task", "scene")})
