"""One HTML page that makes no request: the reader's questions, in order, each with its answer."""

import base64
import hashlib
import json
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import jinja2

from rpx_xr.display import visible
from rpx_xr.report import formatting, methods
from rpx_xr.report.figures import pictures
from rpx_xr.report.page import loss, order, quality, reading, scenes
from rpx_xr.report.page.answers import MOST_RUNS_IN_DETAIL, Question, question
from rpx_xr.report.results import Results
from rpx_xr.report.tabular import BEST, CONTENDER, FIRST, REAL_CHANGE, WORST_PHASE
from rpx_xr.statistics import EFFECTS

# Figures take most of the page's time, so the tasks share an allowance. Each task that gets any
# has enough for one under each question.
MOST_FIGURES, LEAST_OF_TASK = 24, 4
# With this many rows a figure still fits on a printed page.
MOST_FIGURE_ROWS = 30
# The figures of the page: the question that each answers, and its caption.
FIGURES = {
    "robustness": ("quality", "Robustness against quality."),
    "means": ("quality", "The means."),
    "changes": ("loss", "The change from the baseline in each phase."),
    "overall-change": ("loss", "The mean change from the baseline."),
    "transitions": ("loss", "Robustness to each change of phase."),
    "leaderboard": ("order", "The ranks that the data leave open for each model."),
    "rank-ranges": ("order", "The range of ranks of every model on the board."),
    "mean-ranks": ("order", "Average ranks, and which models cannot be told apart."),
    "differences": ("order", "Differences between the models."),
    "scene-map": ("scenes", "Where the best run fails. Dark is bad."),
}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("rpx_xr.report.page"),
    autoescape=True,
    finalize=lambda value: value if hasattr(value, "__html__") else visible(value),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def render(results: Results) -> str:
    """Equal results give equal text."""
    questions = _questions(results)
    has_more_figures = _add_figures(results, questions) > 0
    script = _TEMPLATES.get_template("report.js").render().encode()
    tasks = results.groups_first
    statistics = {name for runs in tasks for name in runs.known(runs.headline())}
    return _TEMPLATES.get_template("report.html").render(
        benchmark=methods.benchmark(results),
        questions=questions,
        anchors=_anchors(results) if len(tasks) > 1 else {},
        label=results.appearance.label,
        tags={FIRST: "b", BEST: "b", CONTENDER: "u"},
        classes={REAL_CHANGE: "real", WORST_PHASE: "worst"},
        has_more_figures=has_more_figures,
        has_more_tables=len(results.runs) > MOST_RUNS_IN_DETAIL,
        # The guide explains only what the page has.
        has={
            "phi": "phi" in statistics,
            "jedi": bool(statistics & {"j_min", "jedi"}),
            "changes": any(runs.has_changes for runs in tasks),
            "scenes": (results.interval_over == "scenes").any(),
            "seeds": (results.n_seeds > 1).any(),
            "groups": results.is_group.any(),
        },
        script_hash=base64.b64encode(hashlib.sha256(script).digest()).decode(),
        effects=list(EFFECTS.items()),
        thresholds=[
            f"{formatting.title(name)} {threshold}"
            for name, threshold in results.thresholds.items()
            if name in statistics
        ],
        provenance=results.provenance(),
        as_json=partial(json.dumps, indent=2, ensure_ascii=False),
    )


def _questions(results: Results) -> dict[str, Question]:
    """By their anchors. A question that the results cannot answer is not asked."""
    ask = partial(question, results)
    questions = {
        "read": Question("What was read, and what was left out?", reading.answer(results), {}),
        "quality": ask("How good is each model?", quality.of_task, quality.of_all),
        "loss": ask("How much does it lose, and where?", loss.of_task, loss.of_all),
        "order": ask("Is the order real?", order.of_task, order.of_all),
        "scenes": ask("Which scenes should you look at?", scenes.of_task, scenes.of_all),
    }
    return {anchor: asked for anchor, asked in questions.items() if asked}


def _anchors(results: Results) -> dict[Any, str]:
    """A word for each task's links. It follows from the name, so it lasts from page to page."""
    anchors: dict[Any, str] = {}
    for runs in results.groups_first:
        words = re.findall(r"[\w.]+", results.appearance.label(runs.task))
        anchor = stem = "-".join(words) or "task"
        number = 1
        while anchor in anchors.values():
            number += 1
            anchor = f"{stem}-{number}"
        anchors[runs.task] = anchor
    return anchors


def _add_figures(results: Results, questions: Mapping[str, Question]) -> int:
    """Put each task's most useful figures into the answers. Gives how many had no room."""
    tasks = results.groups_first
    share = max(MOST_FIGURES // max(len(tasks), 1), LEAST_OF_TASK)
    n_left_out = len(tasks[MOST_FIGURES // share :])
    for runs in tasks[: MOST_FIGURES // share]:
        wanted = []
        for picture in pictures(runs, MOST_FIGURE_ROWS):
            anchor, caption = FIGURES.get(picture.name, ("", ""))
            if anchor in questions and (answer := questions[anchor].answer_for(runs.task)):
                wanted.append((picture, caption, answer))
        n_left_out += len(wanted[share:])
        for picture, caption, answer in wanted[:share]:
            svg = base64.b64encode(picture.render("svg")).decode()
            answer.figures.append((caption, f"data:image/svg+xml;base64,{svg}"))
    return n_left_out
