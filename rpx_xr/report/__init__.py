"""Any result as a DataFrame, as a file in the format of its suffix, or on the terminal."""

import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from rpx_xr.errors import RpxError, check_choice
from rpx_xr.files import PathLike, as_path, replacing
from rpx_xr.report import (
    authorship,
    calculator,
    check,
    check_tables,
    data,
    frames,
    junit,
    latex,
    markdown,
    plan,
    plan_tables,
    remarks,
    sensitivity,
    tables,
    terminal,
)
from rpx_xr.report.appearance import Appearance
from rpx_xr.report.datasets import is_sensitivity
from rpx_xr.report.formatting import listed
from rpx_xr.report.inputs import rows_set_aside
from rpx_xr.report.results import Results
from rpx_xr.report.tabular import Table

# For each layout: its tables for people, and its DataFrame.
LAYOUTS = {
    "scores": (tables.of_scores, frames.of_runs),
    "comparison": (tables.of_comparison, frames.of_runs),
    "means": (tables.of_means, frames.of_means),
    "tasks": (tables.of_tasks, frames.of_tasks),
}


class Report(NamedTuple):
    """What a result has to say, in each form. Only the form that is asked for gets built."""

    frame: Callable[[], pd.DataFrame]
    tables: Callable[[], Iterable[Table]]
    document: Callable[[], data.Json]
    other_formats: Mapping[str, Callable[[], str]]  # those that only this kind of result has
    hints: Callable[[], list[str]] = list  # for the terminal alone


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
        the notes, as far as `results` holds them. Absent runs are left out, a number that is
        unavailable is NaN, and columns without any value come last. A run's numbers are on all its
        cells, but for `shared_estimate` and the ranks, which are on those that were compared.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> results = rx.analyze(rx.from_records(rx.simulate(n_models=2, rng=0)), rng=0)
    >>> rx.table(results)[["model", "task", "rank_estimate"]]
          model task  rank_estimate
    0  model-01   T1            1.0
    1  model-02   T1            2.0
    """
    return _report(results, layout, Appearance()).frame()


def write_report(
    results: object,
    path: PathLike,
    *,
    layout: str | None = None,
    names: Mapping[Any, str] | None = None,
    percent: bool = False,
    digits: int | None = None,
) -> None:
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
    names
        Other names to show for models, tasks, phases or metrics, as `{"old": "new"}`. One that
        matches no label, or that gives two labels one name, is an error.
    percent
        Show scores from 0 to 1 as 0 to 100. Φ, ratios and metrics in other units stay as they are.
    digits
        The decimal places of estimates and their limits. Like `names` and `percent`, it does not
        change a `.csv` or `.json` file.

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
    report = _report(results, layout, Appearance.of(names, percent, digits))
    formats: dict[str, Callable[[], str]] = {
        ".json": lambda: data.json_text(report.document()),
        ".csv": lambda: data.csv_text(report.frame()),
        ".md": lambda: markdown.render(report.tables()),
        ".tex": lambda: latex.render(report.tables()),
        **report.other_formats,
    }
    suffix = as_path(path).suffix.lower()
    if suffix not in formats:
        remedy = " rpx_xr.save writes archives." if suffix == ".nc" else ""
        raise RpxError(
            f"Cannot write {path}: the suffix picks the format, and must be one of "
            f"{', '.join(formats)}.{remedy}"
        )
    with replacing(path) as file:
        # A file name that is not UTF-8 reaches the provenance as lone surrogates.
        file.write_bytes(
            authorship.stamped(formats[suffix](), suffix).encode(errors="backslashreplace")
        )


def print_report(
    results: object,
    layout: str | None = None,
    *,
    names: Mapping[Any, str] | None = None,
    percent: bool = False,
    digits: int | None = None,
) -> None:
    """Tables and the reasons for their gaps go to standard output, and other notes to stderr."""
    report = _report(results, layout, Appearance.of(names, percent, digits))
    shown = list(report.tables())
    terminal.show(terminal.lines(shown, terminal.width_of(sys.stdout)), sys.stdout)
    for note in (*remarks.of_all(shown), *report.hints()):
        wrapped = terminal.paragraph(f"note: {note}", terminal.width_of(sys.stderr), indent="  ")
        terminal.show(wrapped, sys.stderr)


def _report(results: object, layout: str | None, appearance: Appearance) -> Report:
    if layout is not None:
        check_choice("layout", layout, LAYOUTS)
        if is_sensitivity(results) or check.is_result(results) or plan.is_result(results):
            raise RpxError("layout is for the results of an analysis. Leave it out for this one.")
    if is_sensitivity(results):
        appearance.check_labels(result := sensitivity.as_result(results))
        return Report(
            partial(sensitivity.table, result),
            partial(sensitivity.tables, result, appearance=appearance),
            partial(sensitivity.document, result),
            {},
        )
    if check.is_result(results):
        appearance.check_labels(results)
        return Report(
            partial(check.frame, results),
            partial(check_tables.tables, results, appearance),
            partial(check.document, results),
            {".xml": partial(junit.render, results, appearance)},
        )
    if plan.is_result(results):
        appearance.check_labels(results)
        tables_of = partial(plan_tables.tables, results, appearance)
        return Report(partial(plan.frame, results), tables_of, partial(plan.document, results), {})
    return _of_analysis(Results(results, appearance), layout)


def _of_analysis(results: Results, layout: str | None) -> Report:
    if layout is None and (results.has_scores or results.comparison):
        tables_of, frame_of = tables.for_paper, frames.of_runs
    else:
        tables_of, frame_of = LAYOUTS[layout or "means"]
    set_aside = Table(("rows",), "", [], warnings=rows_set_aside(results.inputs))
    # Programs get the results as they are: real labels, and each run on all its cells.
    return Report(
        lambda: frame_of(results.as_recorded()),
        lambda: [*tables_of(results), set_aside],
        lambda: calculator.document(results.as_recorded()),
        {".html": partial(_page, results)},
        partial(_not_in_percent, results),
    )


def _page(results: Results) -> str:
    # The page draws with matplotlib, whose first import scans the machine's fonts and writes a
    # cache into the home folder. A check in a fresh container, which draws nothing, must not.
    from rpx_xr.report import page

    return page.render(results)


def _not_in_percent(results: Results) -> list[str]:
    others = [name for name in results.metric_names if name not in results.in_percent]
    if not (results.appearance.percent and others):
        return []
    return [f"--percent is for scores from 0 to 1, so it leaves {listed(others)} unchanged."]
