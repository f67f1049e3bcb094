"""One HTML page that makes no request: the reader's questions, in order, each with its answer."""

import base64
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from html import escape
from itertools import chain, compress, islice, zip_longest
from typing import Any, NamedTuple

import jinja2
import numpy as np

from rpx_xr.display import visible
from rpx_xr.errors import count
from rpx_xr.report import captions, formatting, remarks, tables
from rpx_xr.report.figures import pictures
from rpx_xr.report.figures.scenes import SceneScores, scene_scores
from rpx_xr.report.formatting import EFFECT_EDGES, joined, listed, p_value, score, whole
from rpx_xr.report.model import BEST, UNBEATEN, Cell, Column, Table
from rpx_xr.report.results import UNNAMED_TASK, Results, Runs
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
WEAKEST_OF_TASK, WEAKEST_OF_RUN = 20, 5
MOST_TRANSITIONS, MOST_LISTED, MOST_RUNS_IN_DETAIL = 6, 500, 1000
NO_LOSS = "These results do not say: they hold no means or Φ."
NO_ORDER = "There is no order to test: these results rank fewer than two models."
NO_SCENES = "No scenes can be ranked: that takes the cube, and a metric with a direction."
# For a dimension of the summary: a title, and the heading and format of each variable along it.
BREAKDOWNS: dict[str, tuple[str, dict[str, tuple[str, Callable[..., str]]]]] = {
    "phase": ("JEDI in each phase", {"jedi_phase": ("", score)}),
    "transition": (
        "Transitions",
        {
            "transition_phi": ("paired Φ", score),
            "transition_p": ("p", p_value),
            "transition_p_holm": ("Holm p", p_value),
        },
    ),
    "tier": (
        "Tiers",
        {
            "tier_phi": ("Φ", partial(score, edges=EFFECT_EDGES)),
            "tier_phi_paired": ("paired Φ", score),
            "tier_p": ("p", p_value),
            "tier_count": ("scenes", whole),
        },
    ),
    "term": ("Phase × tier", {"mixed_eta2": ("η²", score), "mixed_p": ("p", p_value)}),
}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("rpx_xr.report"),
    autoescape=True,
    finalize=lambda value: value if hasattr(value, "__html__") else visible(value),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


@dataclass
class Answer:
    finding: str
    tables: Sequence[Table] = ()
    further: Sequence[Table] = ()  # folded until the reader asks
    figures: list[tuple[str, str]] = field(default_factory=list)  # captions and addresses


class Question(NamedTuple):
    text: str
    overall: Answer
    by_task: dict[Any, Answer]  # empty where `overall` is the only task's


def render(results: Results) -> str:
    """Equal results give equal text."""
    asked, script = _questions(results), _TEMPLATES.get_template("report.js").render().encode()
    return _TEMPLATES.get_template("report.html").render(
        benchmark=captions.benchmark(results),
        questions=asked,
        rows=_rows,
        has_more_figures=_add_figures(results, asked) > 0,
        has_more_tables=len(results.runs) > MOST_RUNS_IN_DETAIL,
        script_hash=base64.b64encode(hashlib.sha256(script).digest()).decode(),
        effects=list(EFFECTS.items()),
        thresholds=[f"{formatting.title(name)} {at}" for name, at in results.thresholds.items()],
        provenance=results.provenance(),
        as_json=partial(json.dumps, indent=2, ensure_ascii=False),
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
            svg = base64.b64encode(picture.render("svg")).decode()
            answer = asked[key].by_task.get(runs.task, asked[key].overall)
            answer.figures.append((caption, f"data:image/svg+xml;base64,{svg}"))
    return n_left_out


def _questions(results: Results) -> dict[str, Question]:
    def question(text: str, of_task: Callable[[Runs], Answer], of_all: Any) -> Question:
        answers = {task: of_task(runs) for task, runs in results.by_task.items()}
        if len(answers) == 1:
            return Question(text, answers.popitem()[1], {})
        return Question(text, of_all(results, answers), answers)

    return {
        "read": Question("What was read, and what was left out?", _read(results), {}),
        "quality": question("How good is each model?", _quality, _quality_of_all),
        "loss": question("How much does it lose, and where?", _loss, _loss_of_all),
        "order": question("Is the order real?", _order, _order_of_all),
        "scenes": question("Which scenes should you look at?", _scenes, _scenes_of_all),
    }


def _if_room(results: Results, details: Iterable[Table]) -> list[Table]:
    return list(details) if len(results.runs) <= MOST_RUNS_IN_DETAIL else []


def _of_runs(runs: Runs, title: str, body: Sequence[Column], **sentences: Any) -> Table:
    names = tables.names(runs, runs.results.within_task)
    return Table((title,), title, [names, *body], **sentences)


def _read(results: Results) -> Answer:
    runs, inputs, tasks = results.runs, results.inputs, list(results.by_task.values())
    n_files = sum(bool(file["path"]) for file in inputs)
    source = f" from {count(sum(file['n_rows'] for file in inputs), 'row')}" * bool(inputs)
    source += f" in {count(n_files, 'file')}" * bool(n_files)
    left_out = remarks.rows_set_aside(inputs)
    if n_short := (runs["n_dropped"] > 0).sum():
        most = count(runs["n_dropped"].max(), "scene")
        left_out.append(
            f"For lack of a phase or a metric, Φ and JEDI leave out up to {most} in "
            f"{count(n_short, 'run')}; the means use them."
        )
    names = [name or "the run" for name in runs.full_names()]
    kinds = remarks.by_kind(zip(names, runs.notes(), strict=True))
    left_out += [note.text for note in kinds.get("rare_phase", ())][:1]
    finding = joined(
        f"{count(len(runs), 'run')} in {count(len(tasks), 'task')}{source}.",
        *(left_out or ["No row or scene was left out." * bool(inputs and results.summary)]),
        results.averaging[None],
    )
    metrics = ([spec.name for spec in own.rules.metrics] for own in tasks)
    overview = [
        Column.of_text("task", results.by_task),
        Column.of_numbers("runs", map(len, tasks), whole),
        Column.of_numbers("scenes", map(_n_scenes, tasks), whole),
        Column.of_prose("phases", (listed([*map(str, own.rules.phases)], 12) for own in tasks)),
        Column.of_prose("metrics", (listed(own, 12) for own in metrics)),
    ]
    if list(results.by_task) in ([None], [UNNAMED_TASK]):
        del overview[0]
    shown = [Table(("read",), "", overview)] if tasks and tasks[0].rules.phases else []
    further = list(_dropped(runs, names))
    for wordings in kinds.values():
        title = f"{next(iter(wordings)).title}: {count(len(remarks.names_in(wordings)), 'run')}"
        texts = Column.of_prose("note", (note.text for note in wordings))
        further.append(Table((title,), title, [_listed_runs(wordings.values()), texts]))
    return Answer(finding, shown, further)


def _listed_runs(rows: Iterable[list[str]]) -> Column:
    return Column.of_text("runs", (listed(names, MOST_LISTED) for names in rows))


def _dropped(runs: Runs, names: Sequence[str]) -> Iterator[Table]:
    alike: dict[tuple[str, ...], list[str]] = {}
    for name, scenes in zip(names, runs.dropped_scenes(), strict=True):
        if scenes:
            alike.setdefault(tuple(scenes), []).append(name)
    if alike:
        body = [_listed_runs(alike.values()), Column.of_numbers("count", map(len, alike), whole)]
        body.append(Column.of_prose("scenes", (listed(own, MOST_LISTED) for own in alike)))
        yield Table(("dropped",), "The scenes that Φ and JEDI leave out", body)


def _n_scenes(runs: Runs) -> float:
    """The most that any of these runs has."""
    if runs.results.summary:
        return np.max(runs["n_eff"] + runs["n_dropped"])
    return runs.of("means", "n_cells", "phase", "metric").max(initial=0)


def _quality(runs: Runs) -> Answer:
    results, name = runs.results, runs.leading()
    finding = (name and _ends(runs, name)) or "These results hold no measure of quality."
    if results.has_scores:
        return Answer(finding, [tables.leaderboard(runs)], _if_room(results, _resampled(runs)))
    means = tables.means(runs) if results.has_means else ()
    return Answer(finding, [table for table in means if table.key[0] == "mean"])


def _quality_of_all(results: Results, _: object) -> Answer:
    """Who has the best estimate in most tasks. It is a count, and no score over the tasks."""
    wins: Counter[str] = Counter()
    for runs in results.by_task.values():
        if name := runs.leading():
            cells = tables.of_statistic(runs, name, limits=False).cells
            wins.update(compress(runs.names(), (cell.mark for cell in cells)))
    shown = listed([f"{name} in {n_tasks:,}" for name, n_tasks in wins.most_common()], 3)
    finding = f"Of {count(len(results.by_task), 'task')}, the best estimate is held by {shown}."
    side_by_side = tables.of_tasks(results)
    first, further = list(islice(side_by_side, 1)), _if_room(results, side_by_side)
    return Answer(finding if wins else "No run stands out in any task.", first, further)


def _ends(runs: Runs, name: str) -> str:
    """The range of a statistic over one task's full entries."""
    notation, runs = tables.Notation.of(runs, name), runs.take(~np.isnan(runs[name]))
    end = ", of the runs with nearly all the data." if runs.is_partial.any() else "."
    if not (runs := runs.take(~runs.is_partial)):
        return ""
    values = sorted(runs[name].tolist(), reverse=bool(notation.direction > 0))
    holders = (listed(runs.take(runs[name] == at).names(), 2) for at in (values[0], values[-1]))
    ends = zip(map(notation.show, (values[0], values[-1])), holders, strict=True)
    first, last = (f"{value} ({names})" if names else value for value, names in ends)
    subject = notation.title if name == "phi" else f"The {notation.title}"
    if values[0] == values[-1]:
        return f"{subject} is {first}{end}"
    if np.isnan(notation.direction) or name == "phi":
        return f"{subject} runs from {first} to {last}{end}"
    return f"The best {notation.title} is {first}, and the worst is {last}{end}"


def _resampled(runs: Runs) -> Iterator[Table]:
    """Every resampled statistic, with what the leaderboard has no room for."""
    names, body = runs.results.resampled, []
    for name in runs.known(names):
        debiased, failed = (
            runs.of("bootstrap", key, "statistic")[:, names.index(name)]
            for key in ("debiased", "n_failed")
        )
        body.append(tables.of_statistic(runs, name))
        if np.isfinite(debiased).any():
            show = tables.Notation.of(runs, name).show
            body.append(Column.of_numbers("debiased", debiased.tolist(), show))
        if failed.any():
            body.append(Column.of_numbers("failed", failed.tolist(), whole))
    if body:
        subject = "“debiased” corrects an estimate, and “failed” counts resamples with no value."
        method = joined(*captions.of_statistics(runs, names))
        yield _of_runs(runs, "Every resampled score", body, subject=subject, method=method)


def _loss(runs: Runs) -> Answer:
    results, n_phases, headline = runs.results, len(runs.rules.phases), runs.headline()
    means = list(tables.means(runs)) if results.has_means and n_phases > 1 else []
    means = [table for table in means if results.has_scores or table.key[0] == "change"]
    first = [table for table in means if table.key[-1] == runs.rules.first_metric.name]
    further = [*means[len(first) :], *_if_room(results, _breakdowns(runs))]
    shown = [*runs.of_metrics(1)[1:], "phi"]
    ends = (_ends(runs, name) for name in shown if name in headline)
    return Answer(joined(_worst_phase(runs), *ends) or NO_LOSS, first[::-1], further)


def _loss_of_all(results: Results, _: object) -> Answer:
    p_values = results.runs.p_values
    n_sure, n_tested = (p_values < captions.SIGNIFICANT).sum(), np.isfinite(p_values).sum()
    tests = f"The phase effect has p below {captions.SIGNIFICANT} in {n_sure:,} of "
    tests += f"{count(n_tested, 'run')}."
    return Answer(joined(_worst_phase(results.runs), tests if n_tested else "") or NO_LOSS)


def _worst_phase(runs: Runs) -> str:
    """The one in which most of the runs do worst, of whichever tasks."""
    has_phases = np.array([len(rules.phases) != 1 for rules in runs.results.rules.values()], bool)
    runs = runs.take(has_phases[runs.results.numbers(["task"])[runs.places]])
    if not runs:
        return "These results hold only one phase."
    runs = runs.take(runs["worst_phase"] != "" if "worst_phase" in runs else slice(0))
    phases = Counter(runs["worst_phase"][~runs.results.is_tied[runs.places]].tolist())
    for phase, n_runs in phases.most_common(1):
        where = f" in {n_runs:,} of {count(len(runs), 'run')}" * (len(runs) > 1)
        return f"The worst phase is “{phase}”{where}."
    return ""


def _breakdowns(runs: Runs) -> Iterator[Table]:
    """A label is left out where no run has a number for it."""
    for dim, (title, fields) in BREAKDOWNS.items():
        values, body = [runs.of("summary", name, dim).T for name in fields], []
        used = np.flatnonzero(np.isfinite(values[0]).any(axis=1))
        if dim == "transition" and len(used) > MOST_TRANSITIONS:
            title = (
                f"The {MOST_TRANSITIONS} of {len(used):,} transitions with the lowest mean paired Φ"
            )
            used = used[np.argsort(np.nanmean(values[0][used], axis=1))[:MOST_TRANSITIONS]]
        for place, label in zip(used, runs.results.summary.labels(dim)[used], strict=True):
            for own, (heading, show) in zip(values, fields.values(), strict=True):
                heading = f"{label}: {heading}".removesuffix(": ") if own is values[0] else heading
                body.append(Column.of_numbers(heading, own[place].tolist(), show))
        if body:
            yield _of_runs(runs, title, body)


def _order(runs: Runs) -> Answer:
    own = list(tables.comparisons(runs))
    return Answer(next((table.finding for table in own if table.finding), NO_ORDER), own)


def _order_of_all(results: Results, _: object) -> Answer:
    boards = [own for board in results.runs.boards() if captions.order(own := board.ranked())]
    if not boards:
        return Answer(NO_ORDER)
    if (reference := results.reference) is not None:
        sure = np.concatenate([captions.differs(own)[own["model"] != reference] for own in boards])
        return Answer(
            f"{sure.sum():,} of {count(len(sure), 'run')} surely differ from {reference}."
        )
    n_sure, n_boards = sum(own.common("rank_high") == 1 for own in boards), len(boards)
    where = f"{n_sure:,} of {count(n_boards, 'leaderboard')}"
    return Answer(f"One model is surely better than every other in {where}.")


def _scenes(runs: Runs) -> Answer:
    if runs.cube is None:
        return Answer(NO_SCENES)
    each = scene_scores(runs.cube, runs, None, runs.rules.floor)
    if np.isnan((own := next(each)).direction):
        return Answer(NO_SCENES)
    show = tables.Notation.of(runs, own.statistic).show
    weakest, total, n_runs = [], np.zeros(()), np.zeros(())
    for run in chain([own], each):
        weakest.append([_scene_cell(run, at, show) for at in run.weakest_first()[:WEAKEST_OF_RUN]])
        total, n_runs = total + np.nan_to_num(run.values), n_runs + ~np.isnan(run.values)
    if not any(weakest):
        return Answer(NO_SCENES)
    with np.errstate(invalid="ignore"):
        by_phase, overall = total / n_runs, total.sum(axis=1) / n_runs.sum(axis=1)
    order = own._replace(values=overall[:, None]).weakest_first()[:WEAKEST_OF_TASK]
    worst = np.nanargmin(by_phase[order] * own.direction, axis=1)
    means = list(map(show, own.reported(overall[order]).tolist()))
    body = [
        Column.of_text("scene", own.scenes[order]),
        Column.of_numbers(f"mean {own.name}", means, str),
        Column.of_text("worst phase", own.phases[worst]),
        Column.of_numbers("mean in it", own.reported(by_phase[order, worst]).tolist(), show),
    ]
    body = body if len(own.phases) > 1 else body[:2]
    places = enumerate(zip_longest(*weakest, fillvalue=Cell("")), start=1)
    of_runs = [Column(str(place), cells, is_text=True) for place, cells in places]
    subject = f"Below each scene: its {own.name} in the worst phase, and over the phases."
    return Answer(
        f"Over all runs, the weakest scene is “{own.scenes[order[0]]}”, with a mean {own.name} of "
        f"{means[0]}{', which others share' * (means.count(means[0]) > 1)}.",
        [Table(("scenes",), "The weakest scenes over all runs", body)],
        [_of_runs(runs, "Each run's weakest scenes", of_runs, subject=subject)],
    )


def _scene_cell(run: SceneScores, scene: int, show: Callable[[float], str]) -> Cell:
    known = run.values[scene][~np.isnan(run.values[scene])]
    ends = run.reported(np.array([known[np.argmin(known * run.direction)], known.mean()]))
    worst, mean = map(show, ends.tolist())
    return Cell(
        str(run.scenes[scene]), (f"{worst}, mean {mean}" if len(run.phases) > 1 else worst,)
    )


def _scenes_of_all(_: object, answers: dict[Any, Answer]) -> Answer:
    named = (f"In task {task}: {own.finding}" for task, own in answers.items() if own.tables)
    return Answer(next(named, NO_SCENES))
