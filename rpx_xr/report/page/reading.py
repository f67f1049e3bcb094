"""What was read, and what was left out?"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from rpx_xr.display import abridged
from rpx_xr.errors import count
from rpx_xr.report import remarks, verdicts
from rpx_xr.report.datasets import ANALYSES
from rpx_xr.report.formatting import MOST_LABELS, joined, listed, whole
from rpx_xr.report.inputs import averaging, reductions, rows_set_aside
from rpx_xr.report.page.answers import Answer, single_tasks, unranked
from rpx_xr.report.results import Results
from rpx_xr.report.runs import UNNAMED_TASK, Runs
from rpx_xr.report.tabular import Column, Table

# A folded table lists this many runs or scenes in a cell, which fill a screen.
MOST_LISTED = 500


def answer(results: Results) -> Answer:
    # What was read does not depend on which cells were then compared.
    results = results.on_all_cells
    runs = results.runs
    names = [name or "the run" for name in runs.full_names()]
    notes = remarks.by_kind(zip(names, remarks.notes_for_people(runs, ANALYSES), strict=True))
    left_out = [*rows_set_aside(results.inputs), *_incomplete_scenes(runs)]
    left_out += [note.text for note in notes.get("rare_phase", ())][:1]
    # An archive's record counts the rows of its first read, and not what a later filter took.
    options = results.provenance()["read_options"] or {}
    is_counted = any(file.get("n_excluded") for file in results.inputs)
    if (options.get("where") or options.get("exclude")) and not is_counted:
        left_out.insert(0, "Only the cells that pass where or exclude are used.")
    if not left_out and results.inputs and results.summary:
        left_out = ["The read left out no row."]
    finding = joined(
        _source(results),
        *left_out,
        *verdicts.not_ranked(unranked(runs), across_tasks=True),
        reductions(results.inputs),
        averaging(results.inputs),
    )

    further = list(_dropped(runs, names))
    for wordings in notes.values():
        title = f"{next(iter(wordings)).title}: {count(len(remarks.names_in(wordings)), 'run')}"
        texts = Column.of_prose("note", (note.text for note in wordings))
        further.append(Table((title,), title, [_listed_runs(wordings.values()), texts]))
    return Answer(finding, list(_overview(results)), further)


def _source(results: Results) -> str:
    """As `12 runs in 3 tasks, from 1,200 rows in 4 files.`"""
    tasks, inputs = single_tasks(results) or list(results.by_task.values()), results.inputs
    sentence = f"{count(sum(map(len, tasks)), 'run')} in {count(len(tasks), 'task')}"
    if inputs:
        sentence += f", from {count(sum(file['n_rows'] for file in inputs), 'row')}"
    if n_files := sum(bool(file["path"]) for file in inputs):
        sentence += f" in {count(n_files, 'file')}"
    return f"{sentence}."


def _incomplete_scenes(runs: Runs) -> Iterator[str]:
    if n_short := (runs["n_dropped"] > 0).sum():
        scores = " and ".join(runs.title_of(name) for name in runs.known(["phi", "jedi"]))
        yield (
            f"For lack of a phase or a metric, up to {count(runs['n_dropped'].max(), 'scene')} in "
            f"{count(n_short, 'run')} cannot enter {scores or 'a score over all of them'}."
        )


def _overview(results: Results) -> Iterator[Table]:
    """A row for each task, with the columns that tell something."""
    tasks, label = single_tasks(results), results.appearance.label
    if not tasks or not tasks[0].rules.phases:
        return
    body = [Column.of_numbers("runs", map(len, tasks), whole)]
    if [runs.task for runs in tasks] not in ([None], [UNNAMED_TASK]):
        body.insert(0, Column.of_text("task", (label(runs.task) for runs in tasks)))
    if any(runs.interval_over == "scenes" for runs in tasks):
        body.append(Column.of_numbers("scenes", map(_n_scenes, tasks), whole))
    if (results.n_seeds > 1).any():
        spans = (dict.fromkeys([runs.n_seeds.min(), runs.n_seeds.max()]) for runs in tasks)
        body.append(Column.of_numbers("seeds", ("–".join(map(whole, ends)) for ends in spans), str))
    if not all(runs.rules.has_one_phase for runs in tasks):
        phases = (listed(list(map(label, runs.rules.phases)), MOST_LABELS) for runs in tasks)
        body.append(Column.of_prose("phases", phases))
    metrics = ([label(spec.name) for spec in runs.rules.metrics] for runs in tasks)
    body.append(Column.of_prose("metrics", (listed(names, MOST_LABELS) for names in metrics)))
    yield Table(("read",), "", body)


def _n_scenes(runs: Runs) -> float:
    """The most that any of these runs has."""
    if runs.results.summary:
        return np.max(runs["n_eff"] + runs["n_dropped"])
    return runs.variable("means", "n_cells", "phase", "metric").max(initial=0)


def _listed_runs(rows: Iterable[list[str]]) -> Column:
    return Column.of_text("runs", (listed(names, MOST_LISTED) for names in rows))


def _dropped(runs: Runs, names: Sequence[str]) -> Iterator[Table]:
    """Runs that lack the same scenes share a row."""
    names_by_scenes: dict[tuple[str, ...], list[str]] = {}
    for name, scenes in zip(names, runs.dropped_scenes(), strict=True):
        if scenes:
            names_by_scenes.setdefault(tuple(scenes), []).append(name)
    if names_by_scenes:
        lists = (listed(list(map(abridged, scenes)), MOST_LISTED) for scenes in names_by_scenes)
        body = [
            _listed_runs(names_by_scenes.values()),
            Column.of_numbers("count", map(len, names_by_scenes), whole),
            Column.of_prose("scenes", lists),
        ]
        yield Table(("dropped",), "The scenes that lack a phase or a metric", body)
