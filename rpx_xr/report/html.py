"""The report as one HTML page that makes no request. Its one script sorts and filters tables."""

import base64
import hashlib
import json
from collections.abc import Iterator
from html import escape
from typing import Any

import jinja2

from rpx_xr.display import visible
from rpx_xr.errors import count
from rpx_xr.report import captions, formatting, questions
from rpx_xr.report.figures import pictures
from rpx_xr.report.model import BEST, UNBEATEN, Cell, Column, Table
from rpx_xr.report.questions import Question
from rpx_xr.report.results import Results
from rpx_xr.statistics import EFFECTS

# Figures take most of the page's time and bytes, so the tasks share an allowance.
MOST_FIGURES, LEAST_OF_TASK = 24, 4
MOST_FIGURE_ROWS = 30
# The figures of the page: the question that each answers, and its caption.
FIGURES = {
    "robustness": ("quality", "Robustness against quality."),
    "means": ("quality", "The mean in each phase."),
    "changes": ("loss", "The change from the baseline in each phase."),
    "transitions": ("loss", "Robustness to each change of phase."),
    "leaderboard": ("order", "The ranks that the data leave open for each model."),
    "rank-ranges": ("order", "The range of ranks of every model on the board."),
    "differences": ("order", "Differences between the models."),
    "scene-map": ("scenes", "Where the best run fails. Dark is bad."),
}
_MARKS = {"": "{}", BEST: "<b>{}</b>", UNBEATEN: "<u>{}</u>"}


def render(results: Results) -> str:
    """Equal results give equal text."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rpx_xr.report"),
        autoescape=True,
        finalize=lambda value: value if hasattr(value, "__html__") else visible(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    asked = questions.of(results)
    n_left_out = _add_figures(results, asked)
    script = environment.get_template("report.js").render().encode()
    *labels, last = EFFECTS
    return environment.get_template("report.html").render(
        heading=": ".join(filter(None, ["Quality and robustness", captions.benchmark(results)])),
        questions=asked,
        rows=_rows,
        has_more_figures=n_left_out > 0,
        has_more_tables=len(results.runs) > questions.MOST_RUNS_IN_DETAIL,
        script_hash=base64.b64encode(hashlib.sha256(script).digest()).decode(),
        effects=", ".join(f"{label} above {EFFECTS[label]}" for label in labels) + f", else {last}",
        thresholds=" and ".join(
            f"{formatting.title(name)} {value}" for name, value in results.thresholds.items()
        ),
        version=results.attrs.get("rpx_xr_version", "(version not recorded)"),
        inputs=_inputs(results),
        settings=list(_settings(results)),
    )


def _rows(table: Table) -> Iterator[str]:
    """Their markup. A large board has too many cells for a template's loop."""
    names, *others = table.columns
    strips = [[f'<th scope="row">{_cell(cell)}</th>' for cell in names.cells]]
    for column in others:
        start = '<td class="prose">' if column.is_prose else "<td>"
        strips.append([f"{start}{_cell(cell)}</td>" for cell in column.cells])
    return map("".join, zip(*strips, strict=True))


def _cell(cell: Cell) -> str:
    text = _MARKS[cell.mark].format(escape(cell.text))
    return f"{text} <small>{escape(cell.interval)}</small>" if cell.limits else text


def _add_figures(results: Results, asked: dict[str, Question]) -> int:
    """Put each task's most useful figures into the answers. Gives how many had no room."""
    tasks = list(results.by_task.values())
    share = max(MOST_FIGURES // max(len(tasks), 1), LEAST_OF_TASK)
    n_left_out = len(tasks[MOST_FIGURES // share :])
    for runs in tasks[: MOST_FIGURES // share]:
        own = [picture for picture in pictures(runs, MOST_FIGURE_ROWS) if picture.name in FIGURES]
        n_left_out += len(own[share:])
        for picture in own[:share]:
            key, caption = FIGURES[picture.name]
            svg = base64.b64encode(picture.render("svg", dpi=200)).decode()
            answer = asked[key].by_task.get(runs.task, asked[key].overall)
            answer.figures.append((caption, f"data:image/svg+xml;base64,{svg}"))
    return n_left_out


def _inputs(results: Results) -> Table | None:
    files = results.inputs
    body = [
        Column.of_text("input", (file["path"] or "Records in memory" for file in files)),
        Column.of_numbers("rows", (file["n_rows"] for file in files), formatting.whole),
        Column.of_prose("SHA-256", (file["sha256"] or "" for file in files)),
    ]
    return Table(("inputs",), count(len(files), "input"), body) if files else None


def _settings(results: Results) -> Iterator[tuple[str, list[str]]]:
    """The recorded JSON under each heading, as lines."""
    recorded: dict[str, Any] = {
        "Protocol": json.loads(results.attrs.get("protocol") or "{}"),
        "Options of the read": json.loads(results.attrs.get("read_options") or "{}"),
        **{f"Options of the {name}": group.options for name, group in results.groups.items()},
    }
    for heading, value in recorded.items():
        if value:
            yield heading, json.dumps(value, indent=2, ensure_ascii=False).split("\n")
