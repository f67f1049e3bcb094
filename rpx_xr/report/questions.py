"""The reader's questions, in order, each with its answer: what the HTML page is made of."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice, zip_longest
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from rpx_xr.errors import count
from rpx_xr.report import captions, columns, findings, formatting, remarks, scenes, tables
from rpx_xr.report.formatting import joined, listed
from rpx_xr.report.groups import GROUPS
from rpx_xr.report.model import Cell, Column, Table
from rpx_xr.report.results import PLACE, UNNAMED_TASK, Results, Row

WEAKEST_OF_TASK, WEAKEST_OF_RUN = 20, 5
MOST_TRANSITIONS = 6
MOST_LISTED = 500
MOST_RUNS_IN_DETAIL = 1000
NO_LOSS = "These results do not say: they hold no means or Φ."
NO_ORDER = "There is no order to test: these results rank fewer than two models."
NO_SCENES = "No scenes can be ranked: that takes the cube, and a metric with a direction."


@dataclass
class Answer:
    finding: str
    tables: Sequence[Table] = ()
    further: Sequence[Table] = ()  # folded until the reader asks
    figures: list[tuple[str, str]] = field(default_factory=list)  # captions and addresses


class Question(NamedTuple):
    key: str
    text: str
    overall: Answer
    by_task: dict[Any, Answer]  # empty where `overall` is the only task's


def of(results: Results) -> list[Question]:
    def question(
        key: str, text: str, of_task: Callable[[Results, Sequence[Row]], Answer]
    ) -> Question:
        answers = {task: of_task(results, rows) for task, rows in results.by_task.items()}
        if len(answers) == 1:
            return Question(key, text, answers.popitem()[1], {})
        return Question(key, text, _over_tasks(results, key, answers), answers)

    return [
        Question("read", "What was read, and what was left out?", _read(results), {}),
        question("quality", "How good is each model?", _quality),
        question("loss", "How much does it lose, and where?", _loss),
        question("order", "Is the order real?", _order),
        question("scenes", "Which scenes should you look at?", _scenes),
    ]


def _if_room(results: Results, details: Iterable[Table]) -> list[Table]:
    return list(details) if len(results.rows) <= MOST_RUNS_IN_DETAIL else []


def _over_tasks(results: Results, key: str, answers: dict[Any, Answer]) -> Answer:
    if key == "quality":
        side_by_side = tables.of_tasks(results)
        first = list(islice(side_by_side, 1))
        return Answer(findings.leaders(results), first, _if_room(results, side_by_side))
    if key == "loss":
        return Answer(findings.loss(results, results.rows) or NO_LOSS)
    if key == "order":
        return Answer(findings.sure_leaders(results) or NO_ORDER)
    named = (f"In task {task}: {own.finding}" for task, own in answers.items() if own.tables)
    return Answer(next(named, NO_SCENES))


def _read(results: Results) -> Answer:
    rows, inputs, by_task = results.rows, results.inputs, results.by_task.values()
    n_files = sum(bool(file["path"]) for file in inputs)
    source = f" from {count(sum(file['n_rows'] for file in inputs), 'row')}" * bool(inputs)
    source += f" in {count(n_files, 'file')}" * bool(n_files)
    n_short = sum(bool(row.get("n_dropped")) for row in rows)
    left_out = remarks.rows_set_aside(inputs)
    if n_short:
        most = count(max(row["n_dropped"] for row in rows), "scene")
        left_out.append(
            f"For lack of a phase or a metric, Φ and JEDI leave out up to {most} in "
            f"{count(n_short, 'run')}; the means use them."
        )
    notes = (note for row in rows for note in results.notes(row, ["summary"]))
    left_out += [note.text for note in notes if note.code == "rare_phase"][:1]
    finding = joined(
        f"{count(len(rows), 'run')} in {count(len(by_task), 'task')}{source}.",
        *(left_out or ["No row or scene was left out." * bool(inputs and results.summary)]),
        results.averaging[None],
    )
    rules = [results.rules(task) for task in results.tasks]
    body = [
        Column.of_text("task", results.tasks),
        Column.of_numbers("runs", map(len, by_task), formatting.whole),
        Column.of_numbers("scenes", (_n_scenes(results, own) for own in by_task), formatting.whole),
        Column.of_prose("phases", (listed([*map(str, each.phases)], 12) for each in rules)),
        Column.of_prose(
            "metrics", (listed([spec.name for spec in each.metrics], 12) for each in rules)
        ),
    ]
    if results.tasks in ([None], [UNNAMED_TASK]):
        del body[0]
    overview = [Table(("read",), "", body)] if rules and rules[0].phases else []
    return Answer(finding, overview, [*_dropped(results), *_notes(results)])


def _n_scenes(results: Results, rows: Sequence[Row]) -> int:
    """The most that any of these runs has."""
    if results.summary is not None or not results.has_means:
        return max(row.get("n_eff", 0) + row.get("n_dropped", 0) for row in rows)
    return int(results.n_cells[[row[PLACE] for row in rows]].max())


def _dropped(results: Results) -> Iterator[Table]:
    if "scene" not in (results.summary or xr.Dataset()).dims:
        return
    alike: dict[tuple[Any, ...], list[str]] = {}
    for row in results.rows:
        if dropped := results.dropped_scenes(row):
            alike.setdefault(tuple(dropped), []).append(results.name(row) or "the run")
    if alike:
        body = [
            Column.of_text("runs", (listed(names, MOST_LISTED) for names in alike.values())),
            Column.of_numbers("count", map(len, alike), formatting.whole),
            Column.of_prose("scenes", (listed(own, MOST_LISTED) for own in alike)),
        ]
        yield Table(("dropped",), "The scenes that Φ and JEDI leave out", body)


def _notes(results: Results) -> Iterator[Table]:
    """Each kind of note, with every run's own wording."""
    runs = ((results.name(row) or "the run", results.notes(row, GROUPS)) for row in results.rows)
    for kind, wordings in remarks.by_kind(runs).items():
        title = f"{next(iter(wordings)).title}: {count(len(remarks.names_in(wordings)), 'run')}"
        body = [
            Column.of_text("runs", (listed(names, MOST_LISTED) for names in wordings.values())),
            Column.of_prose("note", (note.text for note in wordings)),
        ]
        yield Table(("notes", kind), title, body)


def _quality(results: Results, rows: Sequence[Row]) -> Answer:
    finding = findings.quality(results, rows) or "These results hold no measure of quality."
    if not results.has_scores:
        own = tables.means(results, rows) if results.has_means else ()
        return Answer(finding, [table for table in own if table.key[0] == "mean"])
    return Answer(
        finding, [tables.leaderboard(results, rows)], _if_room(results, _resampled(results, rows))
    )


def _loss(results: Results, rows: Sequence[Row]) -> Answer:
    rules = results.rules(rows[0].get("task"))
    means = list(tables.means(results, rows)) if results.has_means and len(rules.phases) > 1 else []
    if not results.has_scores:
        means = [table for table in means if table.key[0] == "change"]
    first = [table for table in means if table.key[-1] == rules.metrics[0].name]
    further = [*means[len(first) :], *_if_room(results, _of_summary(results, rows))]
    return Answer(findings.loss(results, rows) or NO_LOSS, first[::-1], further)


def _order(results: Results, rows: Sequence[Row]) -> Answer:
    own = list(tables.comparisons(results, rows))
    return Answer(next((table.finding for table in own if table.finding), NO_ORDER), own)


def _scenes(results: Results, rows: Sequence[Row]) -> Answer:
    task = rows[0].get("task")
    if (cube := results.cube_of(task)) is None or not cube.size:
        return Answer(NO_SCENES)
    notation = cache(partial(columns.notation_of, results, task=task))
    weakest, total, n_runs = [], np.zeros(()), np.zeros(())
    for own in scenes.of_runs(cube, rows, None, results.rules(task).floor):
        show = notation(own.statistic).show
        order = scenes.weakest_first(own.values * own.direction)[:WEAKEST_OF_RUN]
        weakest.append([_scene_cell(own, scene, show) for scene in order])
        total = total + np.nan_to_num(np.log(own.values) if own.is_log else own.values)
        n_runs = n_runs + ~np.isnan(own.values)
    if not any(weakest):
        return Answer(NO_SCENES)
    overall = _over_runs(own, total, n_runs, show)
    names, means = ([cell.text for cell in column.cells] for column in overall.columns[:2])
    tie = ", which others share" * (means.count(means[0]) > 1)
    places = enumerate(zip_longest(*weakest, fillvalue=Cell("")), start=1)
    body = [Column(str(place), cells, is_text=True) for place, cells in places]
    subject = f"Below each scene: its {own.name} in the worst phase, and over the phases."
    return Answer(
        f"Over all runs, the weakest scene is “{names[0]}”, with a mean {own.name} of "
        f"{means[0]}{tie}.",
        [overall],
        [_of_runs(results, rows, "Each run's weakest scenes", body)._replace(subject=subject)],
    )


def _scene_cell(run: scenes.SceneScores, scene: int, show: Callable[[float], str]) -> Cell:
    known = [value for value in run.values[scene].tolist() if not math.isnan(value)]
    worst = (min if run.higher_is_better else max)(known)
    mean = f", mean {show((geometric_mean if run.is_log else fmean)(known))}"
    return Cell(str(run.scenes[scene]), (show(worst) + mean * (len(run.phases) > 1),))


def _over_runs(
    task: scenes.SceneScores, total: np.ndarray, n_runs: np.ndarray, show: Callable[[float], str]
) -> Table:
    """From each (scene, phase) sum over the runs that have the cell: of logarithms, if logged."""
    with np.errstate(invalid="ignore"):
        by_phase, overall = total / n_runs, total.sum(axis=1) / n_runs.sum(axis=1)
    if task.is_log:
        by_phase, overall = np.exp(by_phase), np.exp(overall)
    order = scenes.weakest_first(overall[:, None] * task.direction)[:WEAKEST_OF_TASK]
    worst = np.nanargmin(by_phase[order] * task.direction, axis=1)
    body = [
        Column.of_text("scene", task.scenes[order]),
        Column.of_numbers(f"mean {task.name}", overall[order].tolist(), show),
        Column.of_text("worst phase", task.phases[worst]),
        Column.of_numbers("mean in it", by_phase[order, worst].tolist(), show),
    ]
    title = "The weakest scenes over all runs"
    return Table(("scenes",), title, body if len(task.phases) > 1 else body[:2])


def _of_runs(results: Results, rows: Sequence[Row], title: str, body: Sequence[Column]) -> Table:
    return Table((title,), title, [columns.names(rows, results.within_task), *body])


def _resampled(results: Results, rows: Sequence[Row]) -> Iterator[Table]:
    """Every resampled statistic, with what the leaderboard has no room for."""
    if (bootstrap := results.bootstrap) is None:
        return
    places, task, body = [row[PLACE] for row in rows], rows[0].get("task"), []
    fields = (
        results.flat(bootstrap[key], "statistic")[places].T for key in ("debiased", "n_failed")
    )
    for name, debiased, failed in zip(results.resampled, *fields, strict=True):
        if not columns.known(rows, [name]):
            continue
        body.append(columns.of_statistic(results, rows, name))
        if np.isfinite(debiased).any():
            show = columns.notation_of(results, name, task).show
            body.append(Column.of_numbers("debiased", debiased.tolist(), show))
        if failed.any():
            body.append(Column.of_numbers("failed", failed.tolist(), formatting.whole))
    if body:
        subject = "“debiased” corrects an estimate, and “failed” counts resamples with no value."
        table = _of_runs(results, rows, "Every resampled score", body)
        method = joined(*captions.of_statistics(results, rows, results.resampled))
        yield table._replace(subject=subject, method=method)


_pooled_phi = partial(formatting.score, edges=formatting.EFFECT_EDGES)
# A title, a dimension of the summary, and the heading and format of each variable along it.
_BREAKDOWNS: list[tuple[str, str, dict[str, tuple[str, Callable[[Any], str]]]]] = [
    ("JEDI in each phase", "phase", {"jedi_phase": ("", formatting.score)}),
    (
        "Transitions",
        "transition",
        {
            "transition_phi": ("paired Φ", formatting.score),
            "transition_p": ("p", formatting.p_value),
            "transition_p_holm": ("Holm p", formatting.p_value),
        },
    ),
    (
        "Tiers",
        "tier",
        {
            "tier_phi": ("Φ", _pooled_phi),
            "tier_phi_paired": ("paired Φ", formatting.score),
            "tier_p": ("p", formatting.p_value),
            "tier_count": ("scenes", formatting.whole),
        },
    ),
    (
        "Phase × tier",
        "term",
        {"mixed_eta2": ("η²", formatting.score), "mixed_p": ("p", formatting.p_value)},
    ),
]


def _of_summary(results: Results, rows: Sequence[Row]) -> Iterator[Table]:
    """A label is left out where no run has a number for it."""
    summary, places = results.summary, [row[PLACE] for row in rows]
    for title, dim, fields in _BREAKDOWNS:
        if summary is None or dim not in summary.dims or not set(fields) <= set(summary):
            continue
        values = [results.flat(summary[name], dim)[places].T for name in fields]
        used = np.flatnonzero(np.isfinite(values[0]).any(axis=1))
        if dim == "transition" and len(used) > MOST_TRANSITIONS:
            title = (
                f"The {MOST_TRANSITIONS} of {len(used):,} transitions with the lowest mean paired Φ"
            )
            used = used[np.argsort(np.nanmean(values[0][used], axis=1))[:MOST_TRANSITIONS]]
        body = []
        for place in used:
            label = f"{summary[dim].values[place]}"
            for own, (heading, show) in zip(values, fields.values(), strict=True):
                heading = ": ".join(filter(None, [label, heading]))
                body.append(Column.of_numbers(heading, own[place].tolist(), show))
                label = ""
        if body:
            yield _of_runs(results, rows, title, body)
