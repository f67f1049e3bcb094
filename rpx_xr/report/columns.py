"""What the tables for people show: their rows, group by group, and each column's text."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from rpx_xr.protocol.labels import DEFAULT_LABELS
from rpx_xr.report import formatting
from rpx_xr.report.results import Results

# A row of `table`, and under `_place` its place in `Results.flat`.
Row = Mapping[str, Any]
Interval = Callable[[float, float], str]
UNNAMED_TASK = DEFAULT_LABELS["task"]


class Column(NamedTuple):
    """A value for each row, and perhaps a detail of it, such as its interval.

    `values` is empty where the results lack the column.
    """

    title: str
    values: Sequence[str]
    detail_title: str = ""
    details: Sequence[str] = ()
    flush_left: bool = False


def grouped(results: Results, dims: Sequence[str]) -> list[list[Row]]:
    """The rows of `table`, for each set of labels along `dims`."""
    columns = {str(name): values.tolist() for name, values in results.runs.items()}
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for place, *values in zip(results.runs.index, *columns.values(), strict=True):
        row = dict(zip(columns, values, strict=True)) | {"_place": place}
        groups.setdefault(tuple(row[dim] for dim in dims), []).append(row)
    return list(groups.values())


def ranked(rows: Iterable[Row]) -> list[Row]:
    """The rows that are in the comparison, best first."""
    compared = (row for row in rows if not math.isnan(row.get("rank_estimate", math.nan)))
    return sorted(compared, key=lambda row: row["rank_estimate"])


def name_of(row: Row, dims: Iterable[str]) -> str:
    """As `depth-net, seed 3`; empty if there is nothing to tell."""
    return ", ".join(
        str(row[dim]) if dim == "model" else f"{dim} {row[dim]}"
        for dim in dims
        if (dim, row[dim]) != ("task", UNNAMED_TASK)
    )


def names(rows: Sequence[Row], dims: Sequence[str]) -> Column:
    title = "model" if list(dims) == ["model"] else "run"
    return Column(title, [name_of(row, dims) for row in rows], flush_left=True)


def score_text(results: Results, statistic: str) -> Callable[[float], str]:
    """Shows its estimates, which are never rounded onto its threshold or an effect's edge."""
    thresholds = results.protocol.thresholds if results.protocol else {}
    edges = formatting.EFFECT_EDGES if statistic == "phi" else ()
    return partial(formatting.score, edges=[*edges, thresholds.get(statistic, 0)])


def scores(results: Results, rows: Sequence[Row], interval: Interval) -> dict[str, Column]:
    """Both Φ and j_min, with whatever else was resampled. JEDI only stands in for j_min."""
    resampled = [] if results.bootstrap is None else results.bootstrap["statistic"].values.tolist()
    level = results.options("bootstrap").get("confidence_level")
    columns = {}
    for name in dict.fromkeys(["phi", "phi_paired", "j_min", "jedi", *resampled]):
        if name in rows[0] and not (name == "jedi" and "j_min" in columns):
            columns[name] = Column(
                formatting.title(name),
                _text(rows, name, score_text(results, name)),
                f"{formatting.level(level)} CI" if level else "interval",
                _limits(rows, name, interval),
                flush_left=True,
            )
    return columns


def plain(rows: Sequence[Row], name: str) -> Column:
    """One of the columns that have no interval."""
    title, show = _PLAIN[name]
    return Column(title, _text(rows, name, show), flush_left=name == "effect")


def shared_score(results: Results, rows: Sequence[Row]) -> Column:
    title = formatting.title(results.ranked_by)
    return Column(title, _text(rows, "shared_estimate", score_text(results, results.ranked_by)))


def ranks(rows: Sequence[Row], interval: Interval) -> Column:
    values = _text(rows, "rank_estimate", formatting.whole)
    return Column("rank", values, "range", _limits(rows, "rank_estimate", interval))


def differences(results: Results, rows: Sequence[Row]) -> list[Column]:
    """From the reference, with their p. Nothing without one."""
    if results.reference is None or results.comparison is None:
        return []
    n_draws = results.flat(results.comparison["n_success"])

    def adjusted(row: Row) -> str:
        at_floor = row["p_adjusted"] <= 1 / (1 + n_draws[row["_place"]])
        return "≤" * bool(at_floor) + formatting.p_value(row["p_adjusted"])

    def others(cells: list[str], own: str = "") -> list[str]:
        pairs = zip(rows, cells, strict=True)
        return [own if row["model"] == results.reference else cell for row, cell in pairs]

    values = others(_text(rows, "difference", formatting.difference), "reference")
    limits = others(_limits(rows, "difference", partial(formatting.interval, signed=True)))
    return [
        Column("difference", values, "interval", limits),
        Column("adjusted p", others([adjusted(row) for row in rows])),
    ]


_PLAIN: dict[str, tuple[str, Callable[[Any], str]]] = {
    "effect": ("effect", lambda effect: effect or formatting.NOT_AVAILABLE),
    "p_value": ("p", formatting.p_value),
    "n_eff": ("kept", formatting.whole),
    "n_dropped": ("dropped", formatting.whole),
    "p_best": ("P(best)", formatting.share),
}


def _text(rows: Sequence[Row], name: str, show: Callable[[Any], str]) -> list[str]:
    return [show(row[name]) for row in rows] if name in rows[0] else []


def _limits(rows: Sequence[Row], name: str, show: Interval) -> list[str]:
    """One n/a is enough where the value is unavailable too."""
    low, high = (f"{name.removesuffix('_estimate')}_{end}" for end in ("low", "high"))
    if low not in rows[0]:
        return []
    return ["" if math.isnan(row[name]) else show(row[low], row[high]) for row in rows]
