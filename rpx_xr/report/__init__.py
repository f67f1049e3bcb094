"""Any result as a DataFrame, as a file in the format of its suffix, or on the terminal."""

import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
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
from rpx_xr.report.appearance import Appearance
from rpx_xr.report.datasets import is_sensitivity
from rpx_xr.report.model import Table
from rpx_xr.report.results import ENDS, OF_METRIC, OF_PHASE, Columns, Results


class Report(NamedTuple):
    """What one kind of result has to say, in each form. Only the one asked for gets built."""

    frame: Callable[[Any], Columns | pd.DataFrame]
    tables: Callable[[Any], Iterable[Table]]
    document: Callable[[Any], data.Json]
    others: Mapping[str, Callable[[Any], str]]  # the formats that only this kind has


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
    report, results = _report(results, layout, Appearance())
    return pd.DataFrame(report.frame(results))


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
    appearance = Appearance.of(names, percent, digits)
    (report, results), suffix = _report(results, layout, appearance), as_path(path).suffix.lower()
    formats: dict[str, Callable[[Any], str]] = {
        ".json": lambda of: data.json_text(report.document(of)),
        ".csv": lambda of: data.csv_text(report.frame(of)),
        ".md": lambda of: markdown.render(report.tables(of)),
        ".tex": lambda of: latex.render(report.tables(of)),
        **report.others,
    }
    if suffix not in formats:
        remedy = " rpx_xr.save writes archives." if suffix == ".nc" else ""
        raise RpxError(
            f"Cannot write {path}: the suffix picks the format, and must be one of "
            f"{', '.join(formats)}.{remedy}"
        )
    with replacing(path) as file:
        # A file name that is not UTF-8 reaches the provenance as lone surrogates.
        file.write_bytes(formats[suffix](results).encode(errors="backslashreplace"))


def print_report(
    results: object,
    layout: str | None = None,
    *,
    names: Mapping[Any, str] | None = None,
    percent: bool = False,
    digits: int | None = None,
) -> None:
    """Tables and the reasons for their gaps go to standard output, and other notes to stderr."""
    report, results = _report(results, layout, Appearance.of(names, percent, digits))
    shown = list(report.tables(results))
    terminal.show(terminal.lines(shown, terminal.width_of(sys.stdout)), sys.stdout)
    notes, width = remarks.of_all(shown), terminal.width_of(sys.stderr)
    wrapped = (
        line for note in notes for line in terminal.paragraph(f"note: {note}", width, indent="  ")
    )
    terminal.show(wrapped, sys.stderr)


def _report(results: object, layout: str | None, appearance: Appearance) -> tuple[Report, Any]:
    """How to report these results, and the results as its functions take them."""
    if layout is not None:
        check_choice("layout", layout, ("scores", "comparison", "means", "tasks"))
    if layout is not None and (is_sensitivity(results) or check.is_result(results)):
        raise RpxError("layout is for the results of an analysis. Leave it out for this one.")
    if is_sensitivity(results):
        report = Report(
            sensitivity.table,
            partial(sensitivity.tables, appearance=appearance),
            sensitivity.document,
            {},
        )
        appearance.check_labels(result := sensitivity.as_result(results))
        return report, result
    if check.is_result(results):
        appearance.check_labels(results)
        return Report(
            check.frame,
            partial(check.tables, appearance=appearance),
            check.document,
            {".xml": check.junit},
        ), results
    found = Results(results, appearance)
    build, frame = {
        None: (tables.for_paper, _runs),
        "scores": (tables.of_scores, _runs),
        "comparison": (tables.of_comparison, _runs),
        "means": (tables.of_means, _means),
        "tasks": (tables.of_tasks, _tasks),
    }[layout or (None if found.has_scores or found.comparison else "means")]
    set_aside = Table(("rows",), "", [], warnings=remarks.rows_set_aside(found.inputs))
    others = {".html": _html}
    return Report(frame, lambda of: [*build(of), set_aside], calculator.document, others), found


def _html(results: Results) -> str:
    from rpx_xr.report import html

    return html.render(results)


def _runs(results: Results) -> Columns:
    runs = results.runs
    notes = ["\n".join(note.text for note in own) for own in runs.notes()]
    return {name: runs[name] for name in runs.columns} | {"notes": notes}


def _means(results: Results) -> Columns:
    """A row for each run, and each metric and phase of its task, in their order."""
    means, grids = results.required_means(), [np.empty((3, 0), dtype=int)]
    for runs in results.by_task.values():
        axes = runs.places, list(runs.rules.metrics.values()), list(runs.rules.phases.values())
        grids.append(np.reshape(np.meshgrid(*axes, indexing="ij"), (3, -1)))
    place, metric, phase = np.concatenate(grids, axis=1)
    found = {dim: results.columns[dim][place] for dim in results.labels}
    found |= {"metric": means.labels("metric")[metric], "phase": means.labels("phase")[phase]}
    for name in (*OF_PHASE, *OF_METRIC, "baseline", "relative_to", "notes", "log"):
        found[name] = means.get(name, "metric", "phase")[place, metric, phase]
    return found


def _tasks(results: Results) -> Columns:
    """A row a model, and a column such as `T1: j_min` for each task and statistic."""
    numbers, everyone = results.numbers(results.within_task), results.runs
    rows, firsts = np.unique(numbers[everyone.places], return_index=True)
    found = {dim: everyone[dim][firsts] for dim in results.within_task}
    for task, runs in results.by_task.items():
        for name in (name + end for name in tables.for_tasks(runs) for end in ENDS):
            if name in runs:
                title = name if task is None else f"{task}: {name}"
                found[title] = pd.Series(runs[name], numbers[runs.places]).reindex(rows).to_numpy()
    return found
