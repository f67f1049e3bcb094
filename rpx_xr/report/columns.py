"""What the tables for people show: their rows task by task, and each column's text."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rpx_xr.report import formatting
from rpx_xr.report.results import Results

Row = Mapping[str, Any]
UNNAMED_TASK = "unspecified"


class Column(NamedTuple):
    """A value for each row, and beside it perhaps a detail, such as its interval."""

    title: str
    values: Sequence[str]
    detail_title: str = ""
    details: Sequence[str] = ()
    is_text: bool = False


def grouped(results: Results, dims: Sequence[str]) -> dict[tuple[Any, ...], list[Row]]:
    """The rows of `table`, for each set of labels along `dims`."""
    columns = {str(name): values.tolist() for name, values in results.runs.items()}
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for place, *values in zip(results.runs.index, *columns.values(), strict=True):
        row = dict(zip(columns, values, strict=True)) | {"_place": place}
        groups.setdefault(tuple(row[dim] for dim in dims), []).append(row)
    return groups


def name_of(row: Row, dims: Iterable[str]) -> str:
    """As `depth-net, seed 3`; empty if there is nothing to tell."""
    return ", ".join(
        str(row[dim]) if dim == "model" else f"{dim} {row[dim]}"
        for dim in dims
        if (dim, row[dim]) != ("task", UNNAMED_TASK)
    )


def text(rows: Sequence[Row], name: str, show: Callable[[Any], str]) -> list[str]:
    """One of `table`'s columns, or nothing if the results lack it."""
    return [show(row[name]) for row in rows] if name in rows[0] else []


def limits(rows: Sequence[Row], name: str, show: Callable[[float, float], str]) -> list[str]:
    """The intervals of a column. One n/a is enough where its value is unavailable too."""
    low, high = (f"{name.removesuffix('_estimate')}_{end}" for end in ("low", "high"))
    if low not in rows[0]:
        return []
    return [show(row[low], row[high]) if row[name] == row[name] else "" for row in rows]


def scores(results: Results, rows: Sequence[Row], name: str) -> list[str]:
    """A score's column, rounded so that it stays on its side of each threshold."""
    edges = list(formatting.EFFECT_EDGES if name == "phi" else ())
    if results.protocol and name in results.protocol.thresholds:
        edges.append(results.protocol.thresholds[name])
    return text(rows, name, lambda value: formatting.score(value, edges))


def score_names(results: Results) -> list[str]:
    """Both Φ and j_min, with whatever else was resampled. JEDI only stands in for j_min."""
    statistics = [] if results.bootstrap is None else results.bootstrap["statistic"].values.tolist()
    names = dict.fromkeys(["phi", "phi_paired", "j_min", "jedi", *statistics])
    if "j_min" in results.runs:
        del names["jedi"]
    return [name for name in names if name in results.runs]
