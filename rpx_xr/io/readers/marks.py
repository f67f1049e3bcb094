"""Whether a table writes its decimals with a point or a comma."""

from collections.abc import Iterable, Iterator

import polars as pl

from rpx_xr.io.readers.layout import RecordLayout
from rpx_xr.io.readers.table import Batch, Unreadable
from rpx_xr.protocol.options import spelled

_DECIMAL_COMMA = r"^\s*[-+−]?\d*,\d+([eE][-+]?\d+)?\s*$"
# These could as well be a whole number with a separator after its thousands.
_COMMA_THOUSANDS, _POINT_THOUSANDS = (
    rf"^\s*[-+−]?[1-9]\d{{0,2}}[{mark}]\d{{3}}\s*$" for mark in ",."
)


def with_decimal_marks(batches: Iterable[Batch], layout: RecordLayout) -> Iterator[Batch]:
    """The batches, marked as having decimal commas if the first scores that have a mark do."""
    mark, ambiguity = None, None
    is_sure = "decimal" in layout.protocol.accept
    for batch in batches:
        # Without their names, since polars takes one such as ^x$ for a pattern.
        scores = (batch.frame.get_column(n) for n in batch.frame.columns if layout.is_metric(n))
        columns = {column.name: column.alias("") for column in scores if column.dtype == pl.String}
        if columns and not mark:
            mark = _commonest_mark(pl.concat(columns.values()), batch.has_semicolons)
        # Semicolons part the fields where the comma is decimal, and there 1.234 is 1234.
        if batch.has_semicolons and mark == ".":
            for name, column in columns.items():
                may_be_thousands = column.str.contains(_POINT_THOUSANDS)
                is_sure = is_sure or (column.str.contains(r"\.\d") & ~may_be_thousands).any()
                if not ambiguity and may_be_thousands.any():
                    row = may_be_thousands.arg_true()[0]
                    ambiguity = f"{batch.place(row)}, column {name!r}", column[row].strip()
        yield batch._replace(has_decimal_commas=mark == ",")
    if ambiguity and not is_sure:
        place, text = ambiguity
        raise Unreadable(
            place,
            f"{text} may be {text.replace('.', '')}: a file with semicolons often has a point "
            "after the thousands, and no other score here shows that its points are decimal. If "
            f"they are, pass {spelled('accept', ['decimal'])}. If not, save it without them.",
        )


def _commonest_mark(texts: pl.Series, has_semicolons: bool) -> str | None:
    with_comma = texts.filter(texts.str.contains(",", literal=True))
    n_commas, n_unclear = (
        with_comma.str.contains(form).sum() for form in (_DECIMAL_COMMA, _COMMA_THOUSANDS)
    )
    n_points = texts.str.contains(".", literal=True).sum()
    if n_commas > n_points and (has_semicolons or n_commas > n_unclear):
        return ","
    return "." if n_points else None
