"""Any result as a DataFrame, as a file in the format of its suffix, or on the terminal."""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import pandas as pd

from rpx_xr.errors import RpxError, check_choice
from rpx_xr.files import PathLike, as_path, replacing
from rpx_xr.report import (
    calculator,
    check,
    data,
    latex,
    markdown,
    remarks,
    sensitivity,
    tables,
    terminal,
)
from rpx_xr.report.groups import is_sensitivity
from rpx_xr.report.model import Table
from rpx_xr.report.results import Results, means_frame


def _runs_frame(results: Results) -> pd.DataFrame:
    return results.runs.reset_index(drop=True)


LAYOUTS = {
    "scores": (tables.of_scores, _runs_frame),
    "comparison": (tables.of_comparison, _runs_frame),
    "means": (tables.of_means, means_frame),
    "tasks": (tables.of_tasks, tables.tasks_frame),
}


class Report(NamedTuple):
    """What one result has to say, in each form. Only the form that is asked for gets built."""

    frame: Callable[[], pd.DataFrame]
    tables: Callable[[], Iterable[Table]]
    document: Callable[[], data.Json]
    others: dict[str, Callable[[], str]]  # the formats that only this kind of result has

    @property
    def formats(self) -> dict[str, Callable[[], str]]:
        return {
            ".json": lambda: data.json_text(self.document()),
            ".csv": lambda: data.csv_text(self.frame()),
            ".md": lambda: markdown.render(list(self.tables())),
            ".tex": lambda: latex.render(list(self.tables())),
        } | self.others


def table(results: object, *, layout: str | None = None) -> pd.DataFrame:
    """Results as a DataFrame: by default one row a run, task by task, with the best first.

    Parameters
    ----------
    results
        The tree from `analyze` or `load`, or a Dataset from `summarize`, `means`, `bootstrap` or
        `compare`; also a selection of one. Lazy results are computed. A result of `check` gives a
        row for each loss, and one of `sensitivity` gives `sensitivity.table`.
    layout
        "means" gives a row for each run, metric and phase, which is the default for means alone.
        "tasks" gives a row a model, and a column for each task and statistic.

    Returns
    -------
    pandas.DataFrame
        The runs' labels, each number with its `_low` and `_high` limits, the tests, the ranks and
        the notes, as far as `results` holds them. Absent runs are left out, and a number that is
        unavailable is NaN.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> results = rx.analyze(rx.from_records(rx.simulate(n_models=2, rng=0)), rng=0)
    >>> rx.table(results)[["model", "task", "rank_estimate"]]
          model task  rank_estimate
    0  model-01   T1            1.0
    1  model-02   T1            2.0
    """
    return _report(results, layout).frame()


def write_report(results: object, path: PathLike, *, layout: str | None = None) -> None:
    """Write results in the format that the suffix of `path` names.

    Parameters
    ----------
    results
        As for `table`.
    path
        `.csv`, `.json`, `.md` or `.tex`; also `.html` for an analysis, and `.xml` (JUnit) for a
        result of `check`. A failed write leaves an existing file as it was.
    layout
        The tables of a `.csv`, `.md` or `.tex` file: "scores", "comparison", "means" (model ×
        phase) or "tasks" (models × tasks). The default suits what `results` holds.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import rpx_xr as rx
    >>> means = rx.means(rx.from_records(rx.simulate(n_models=2, rng=0)))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rx.write_report(means, path := pathlib.Path(folder, "means.md"))
    ...     print(path.read_text(encoding="utf-8").splitlines()[0])
    ## Task T1: mean absrel
    """
    formats, suffix = _report(results, layout).formats, as_path(path).suffix.lower()
    if suffix not in formats:
        remedy = " rpx_xr.save writes archives." if suffix == ".nc" else ""
        raise RpxError(
            f"Cannot write {path}: the suffix picks the format, and must be one of "
            f"{', '.join(formats)}.{remedy}"
        )
    with replacing(path) as file:
        # A file name that is not UTF-8 reaches the provenance as lone surrogates.
        file.write_text(formats[suffix](), encoding="utf-8", errors="backslashreplace", newline="")


def print_report(results: object, layout: str | None = None) -> None:
    """Tables and the reasons for their gaps go to standard output, and other notes to stderr."""
    shown = list(_report(results, layout).tables())
    terminal.show(terminal.lines(shown, terminal.width_of(sys.stdout)), sys.stdout)
    notes, width = remarks.of_all(shown), terminal.width_of(sys.stderr)
    wrapped = (
        line for note in notes for line in terminal.paragraph(f"note: {note}", width, indent="  ")
    )
    terminal.show(wrapped, sys.stderr)


def _report(results: object, layout: str | None) -> Report:
    if layout is not None:
        check_choice("layout", layout, LAYOUTS)
    if layout is not None and (is_sensitivity(results) or check.is_result(results)):
        raise RpxError("layout is for the results of an analysis. Leave it out for this one.")
    if is_sensitivity(results):
        result = sensitivity.as_result(results)
        return Report(
            partial(sensitivity.table, result),
            partial(sensitivity.tables, result),
            partial(sensitivity.document, result),
            {},
        )
    if check.is_result(results):
        return Report(
            partial(check.frame, results),
            partial(check.tables, results),
            partial(check.document, results),
            {".xml": partial(check.junit, results)},
        )
    found = Results.of(results)
    layout = layout or ("means" if list(found.groups) == ["means"] else None)
    build, frame = LAYOUTS[layout] if layout else (tables.for_paper, _runs_frame)
    set_aside = Table(("rows",), "", [], warnings=remarks.rows_set_aside(found.inputs))
    return Report(
        partial(frame, found),
        lambda: [*build(found), set_aside],
        partial(calculator.document, found),
        {".html": partial(_html, found)},
    )


def _html(results: Results) -> str:
    from rpx_xr.report import html

    return html.render(results)
