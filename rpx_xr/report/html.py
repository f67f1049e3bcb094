"""The report as one HTML page that makes no request and runs no script."""

import base64
import json
import warnings
from collections.abc import Iterator
from typing import Any

import jinja2
import matplotlib.style

from rpx_xr.analysis.old.notes import count
from rpx_xr.display import visible
from rpx_xr.report import columns, details, paper
from rpx_xr.report.figures import gallery
from rpx_xr.report.remarks import rows_left_out
from rpx_xr.report.results import Results

# Figures take most of the page's time and bytes, so the tasks share an allowance.
MOST_FIGURES = 42
MOST_FIGURE_ROWS = 30


def render(results: object) -> str:
    """The page for a tree from `analyze`, or for one of its groups. Equal results, equal text."""
    found = Results.of(results)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rpx_xr.report"),
        autoescape=True,
        finalize=visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("report.html").render(
        results=found,
        count=count,
        tasks=list(_tasks(found)),
        left_out=rows_left_out(found),
        settings=list(_settings(found)),
    )


def _tasks(results: Results) -> Iterator[dict[str, Any]]:
    tasks = results.tasks
    share = max(MOST_FIGURES // max(len(tasks), 1), 1)
    for number, task in enumerate(tasks):
        own = results.select(task=task)
        pictures = list(gallery.of_results(own, task, MOST_FIGURE_ROWS))
        shown = pictures[: share if number < MOST_FIGURES else 0]
        yield {
            "name": None if task in (None, columns.UNNAMED_TASK) else str(task),
            "tables": list(paper.tables(own)),
            "figures": [(picture.name, _address(picture)) for picture in shown],
            "has_more_figures": len(shown) < len(pictures),
            "runs": details.of_runs(own, task),
            "dropped": details.dropped_scenes(own),
        }


def _address(picture: gallery.Picture) -> str:
    with matplotlib.style.context("default"), warnings.catch_warnings():
        # The browser draws the text, with fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        svg = picture.render("svg", dpi=200)
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


def _settings(results: Results) -> Iterator[tuple[str, list[str]]]:
    """The recorded JSON under each heading, as lines."""
    recorded = {
        "Protocol": json.loads(results.attrs.get("protocol") or "{}"),
        "Options of the read": json.loads(results.attrs.get("read_options") or "{}"),
        **{f"Options of the {group}": results.options(group) for group in results.groups},
    }
    for heading, value in recorded.items():
        if value:
            yield heading, json.dumps(value, indent=2, ensure_ascii=False).split("\n")
