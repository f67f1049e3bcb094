"""The errors about one row: a label or a value that it lacks, or that cannot be used.

Each option that they offer must be safe to follow, so none offers `na` for what may be a score.
"""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.io.readers.header import is_number
from rpx_xr.io.readers.layout import column_key
from rpx_xr.io.readers.values import as_filled, excerpt
from rpx_xr.io.records.guesses import numeric_names
from rpx_xr.io.records.scores import CLASH, stripped_words
from rpx_xr.io.records.tallies import Records, Row
from rpx_xr.protocol import MetricSpec
from rpx_xr.protocol.options import spelled
from rpx_xr.protocol.values import fold

# Letter grades for correct, incorrect, partly correct and no answer.
GRADES = {"C": 1, "I": 0, "P": 0.5, "N": 0}
_FAILURE = re.compile(
    r"(?i)\W*(fail(ed|ure)?|err(or)?|time.?out|timed.out|oom|crash(ed)?|diverged|missing|skipped"
    r"|div/0|num|value|ref|name)?\W*"
)
_WORDS_SHOWN = 12


def on_offer(numeric: Sequence[str]) -> str:
    return f"The numeric columns are {listing(numeric, 40)}." if numeric else "None is numeric."


def column_of(records: Records, row: Row, role: str) -> str:
    """The column that fills a role in a row, or the role if that takes several or a split."""
    header = list(row.fields)
    keys = records.layout.keys_of_roles(header, [role]) or {role.replace("seed", "run")}
    return next((name for name in header if {column_key(name)} == keys), role)


def no_label(records: Records, row: Row, role: str) -> RpxError:
    keys = records.layout.keys_of_roles(list(row.fields), [role])
    gaps = (
        name for name, text in row.fields.items() if column_key(name) in keys and not text.strip()
    )
    column = next(gaps, role)
    merged = ", also under merged cells" if ", sheet " in row.place else ""
    return RpxError(
        f"{row.place}, column {column!r}: the {role} is empty. Give every row its {role}{merged}. "
        f"If such rows are totals or notes, leave them out with {spelled('exclude', {column: ''})}."
    )


def unknown_phase(records: Records, context: int, phases: Sequence[str]) -> RpxError:
    label, task = (records.labels[role].of(context) for role in ("phase", "task"))
    row = records.first_row("phase", context)
    if not records.labels["phase"].is_given[context]:
        return RpxError(
            f"{row.place}: there is no column 'phase' among {listing(row.fields, 40)}, but task "
            f"{task!r} has the phases {listing(phases)}. Name their column with "
            f"{spelled('columns', {'phase': 'NAME'})}."
        )
    return RpxError(
        f"{row.place}: the phase {excerpt(label)} is not one of {listing(phases)}, the phases of "
        f"task {task!r}.{nearest(label, phases)} Correct it, list the phases with "
        f"{spelled('phases')}, or leave it out with {spelled('exclude', {'phase': label})}."
    )


def no_metric(records: Records, context: int, names: Sequence[str]) -> RpxError:
    """A table lacks these metrics of a task, or any that is known."""
    table, task = records.tables[records.table[context]], records.labels["task"].of(context)
    fields = records.first_row("task", context).fields
    layout, header = records.layout.beside(table.fields), list(fields)
    labelling = layout.keys_of_roles(header, layout.usual)
    numeric = numeric_names(
        pl.Series(n, [fields[n]]) for n in header if column_key(n) not in labelling
    )
    offer = f"{on_offer(numeric)} Choose among them with {spelled('metrics')}."
    if "metric" in layout.roles(header):
        offer = f"It is a long table. Choose among its metrics with {spelled('metrics')}."
    elif len(records.labels["task"].names) > 1:
        offer += (
            f" Where tasks name their score differently, join the names with "
            f"{spelled('columns', {'score': ['NAME', 'OTHER']})}."
        )
    if not names:
        return RpxError(f"{table.name}: task {task!r} has no values of a named metric. {offer}")
    unknown = [name for name in numeric if not layout.is_metric(name)]
    return RpxError(
        f"{table.name}: there is no column for the metric{'s' * (len(names) > 1)} "
        f"{listing(names)} of task {task!r}.{nearest(names[0], unknown)} {offer}"
    )


def field_of(row: Row, spec: MetricSpec, *, is_gap: bool = False) -> tuple[str, str]:
    """A metric's column as a row names it, and its text there. A gap is in the first column."""
    keys = row.sources.get(fold(spec.name), ())
    names = [name for key in keys for name in row.fields if column_key(name) == key]
    filled = [] if is_gap else [name for name in names if row.fields[name].strip()]
    name = [*filled, *names, spec.name][0]
    return name, row.fields.get(name, "").strip()


def bad_value(
    records: Records, context: int, spec: MetricSpec, state: int, n_rows: int
) -> RpxError:
    row, protocol = records.first_row("model", context), records.layout.protocol
    column, value = field_of(row, spec, is_gap=True)
    values = "it" if n_rows == 1 else f"the bad values of {n_rows:,} rows"
    drop = f"leave {values} out with {spelled('missing', 'drop')}"
    if state == CLASH:
        problem = f"it and another both stand for the metric {spec.name!r}, and differ. Remove one."
    elif protocol.missing == "worst" and spec.worst is None:
        problem = (
            f"the value is missing, but {spec.name!r} has no worst bound to score it by. Give its "
            f"window with {spelled('bounds')}, or {drop}."
        )
    elif protocol.missing == "worst":
        problem = (
            f"the row has no value, and nothing says of which metric it failed. Correct it, or "
            f"{drop}."
        )
    else:
        is_mark = fold(value) in map(fold, protocol.na)
        what = f"{excerpt(value)} {'marks a failure' if is_mark else 'is not a finite number'}"
        error = row.fields.get("error")
        cause = f" ({excerpt(error, 120)})" if error and column != "error" else ""
        problem = (
            f"{what if value else 'the value is empty'}{cause}. Correct it, score failures as the "
            f"worst value with {spelled('missing', 'worst')}, {drop}, or choose other metrics with "
            f"{spelled('metrics')}."
        )
    return RpxError(f"{row.place}, column {column!r}: {problem}")


def no_number(
    records: Records, contexts: np.ndarray, spec: MetricSpec, is_measured: bool
) -> RpxError:
    """These contexts have text for a metric, whose other values may be measurements or 0 and 1."""
    row = records.first_row("model", contexts[0])
    column, text = field_of(row, spec)
    is_failure = _FAILURE.fullmatch(text)
    if _is_header(row):
        remedy = (
            "The row looks like a second header. Save each table as a file of its own, and give "
            "both files."
        )
    elif text.lower() in ("true", "false"):
        remedy = "A boolean counts as 1 or 0 only in a column of them."
    elif text.endswith("%"):
        remedy = "Write it without the percent sign, in the unit of the metric's other values."
    elif text.startswith(("[", "{")) and re.search(r"[,:\[]", text[1:]):
        remedy = (
            f"A row has one score for each metric. Name a field of it with {spelled('columns')}, "
            f"or make a row of each element with {spelled('records')}."
        )
    elif re.fullmatch(r"[-+−\d.,eE '\u00a0\u202f]*\d[\d.,]*", text):
        remedy = "Write one kind of decimal mark throughout the file, and no thousands separators."
    elif is_measured and is_failure:
        remedy = f"Correct it, or if it marks a failure, pass {spelled('na', [text])}."
    elif not is_failure and re.search(r"\d" if is_measured else r"^\W*\d|\d\.\d", text):
        remedy = "Write it as a plain number."
    else:
        remedy = _values_advice(_words_in(records, contexts, spec), spec, is_measured)
    return RpxError(f"{row.place}, column {column!r}: {excerpt(text)} is not a number. {remedy}")


def _is_header(row: Row) -> bool:
    """Whether a row repeats the name of one of its columns, and has no number."""
    repeats_name = any(column_key(text) == column_key(name) for name, text in row.fields.items())
    return repeats_name and not any(map(is_number, row.fields.values()))


def _words_in(records: Records, contexts: np.ndarray, spec: MetricSpec) -> list[str]:
    words: dict[str, None] = {}
    for rows in records.read_again(np.unique(records.table[contexts])):
        for key in rows.labelled.sources.get(fold(spec.name), ()):
            texts = as_filled(rows.labelled.columns[key].filter(np.isin(rows.context, contexts)))
            words |= dict.fromkeys(
                stripped_words(texts).unique(maintain_order=True)[: _WORDS_SHOWN + 1]
            )
    return [word for word in words if word]


def _values_advice(words: Sequence[str], spec: MetricSpec, is_measured: bool) -> str:
    if len(words) > _WORDS_SHOWN or max(map(len, words)) > 40:
        return f"The column holds text. Name a column of scores with {spelled('metrics')}."
    known: dict[str, float] = {}
    if spec.direction != "lower" and not is_measured:
        known = {word: 0 for word in words if _FAILURE.fullmatch(word) and word.isalpha()}
        # C beside A and B is no grade for a right answer.
        known |= GRADES if set(words) - known.keys() <= GRADES.keys() else {}
    numbers = {word: known.get(word, "NUMBER") for word in words}
    return f"Give each word its score with {spelled('values', numbers)}."
