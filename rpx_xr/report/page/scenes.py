"""Which scenes should you look at?"""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from rpx_xr.display import abridged
from rpx_xr.report.figures.scenes import SceneScores, scene_scores
from rpx_xr.report.notation import Notation
from rpx_xr.report.page.answers import Answer, if_room, table_of_runs
from rpx_xr.report.results import Results
from rpx_xr.report.runs import Runs
from rpx_xr.report.tabular import Cell, Column, Table

# As many scenes as fill a screen downwards for a task, and across for a run.
WEAKEST_OF_TASK, WEAKEST_OF_RUN = 20, 5
# The characters of a scene's label that a task's table shows: two lines of its first column.
LABEL_LENGTH = 100


def of_task(runs: Runs) -> Answer | None:
    """None without the cube, several scenes, and a metric with a direction."""
    if runs.cube is None or runs.cube["scene_in_task"].sum() < 2:
        return None
    # One run at a time, since all their cells together may be large.
    scores = scene_scores(runs.cube, runs, None, runs.rules.floor)
    first = next(scores)
    if np.isnan(first.direction):
        return None
    notation = Notation.of(runs, first.statistic)
    weakest, total, n_runs = [], np.zeros(()), np.zeros(())
    for run in chain([first], scores):
        places = run.weakest_first()[:WEAKEST_OF_RUN]
        weakest.append([_scene_cell(run, place, notation.show) for place in places])
        total, n_runs = total + np.nan_to_num(run.values), n_runs + ~np.isnan(run.values)
    if not any(weakest):
        return None

    with np.errstate(invalid="ignore"):
        by_phase, overall = total / n_runs, total.sum(axis=1) / n_runs.sum(axis=1)
    order = first._replace(values=overall[:, None]).weakest_first()[:WEAKEST_OF_TASK]
    means = list(map(notation.show, first.reported(overall[order]).tolist()))
    labels = [abridged(scene, LABEL_LENGTH) for scene in first.scenes[order]]
    title = notation.title
    body = [Column.of_text("scene", labels), Column.of_numbers(title, means, str)]
    if len(first.phases) > 1:
        worst = np.nanargmin(by_phase[order] * first.direction, axis=1)
        in_worst = first.reported(by_phase[order, worst]).tolist()
        phases = map(runs.results.appearance.label, first.phases[worst])
        body.append(Column.of_text("worst phase", phases))
        body.append(Column.of_numbers("mean there", in_worst, notation.show))
    tie = ", which others share" if means.count(means[0]) > 1 else ""
    return Answer(
        f"Over all runs, the weakest scene is “{labels[0]}”, with a {title} of {means[0]}{tie}.",
        [Table(("scenes",), "The weakest scenes over all runs", body)],
        if_room(runs.results, [_of_each_run(runs, weakest, len(first.phases))]),
    )


def _of_each_run(runs: Runs, weakest: Sequence[Sequence[Cell]], n_phases: int) -> Table:
    places = enumerate(zip_longest(*weakest, fillvalue=Cell("")), start=1)
    body = [Column(str(place), cells, is_text=True) for place, cells in places]
    detail = " in the worst phase, and over the phases" if n_phases > 1 else ""
    subject = f"Below each scene is its score{detail}."
    return table_of_runs(runs, "Each run's weakest scenes", body, subject=subject)


def _scene_cell(run: SceneScores, scene: int, show: Callable[[float], str]) -> Cell:
    known = run.values[scene][~np.isnan(run.values[scene])]
    ends = run.reported(np.array([known[np.argmin(known * run.direction)], known.mean()]))
    worst, mean = map(show, ends.tolist())
    below = f"{worst}, mean {mean}" if len(run.phases) > 1 else worst
    return Cell(abridged(run.scenes[scene]), (below,))


def of_all(results: Results, answers: Mapping[Any, Answer]) -> Answer:
    task, answer = next(iter(answers.items()))
    return Answer(f"In task {results.appearance.label(task)}: {answer.finding}")
