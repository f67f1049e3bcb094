"""The parts of the page: questions, and their answers for each task."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rpx_xr.report import columns
from rpx_xr.report.formatting import listed
from rpx_xr.report.results import Results
from rpx_xr.report.runs import Runs
from rpx_xr.report.tabular import Column, Table

# With more runs, the folded tables are left out. They would take the page past about 5 MB.
MOST_RUNS_IN_DETAIL = 1000


@dataclass
class Answer:
    finding: str
    tables: Sequence[Table] = ()
    further: Sequence[Table] = ()  # folded until the reader asks
    pairs: Mapping[tuple[str, ...], str] = field(default_factory=dict)  # JSON, by a table's key
    figures: list[tuple[str, str]] = field(default_factory=list)  # captions and addresses


class Question(NamedTuple):
    text: str
    overall: Answer
    by_task: dict[Any, Answer]  # empty where `overall` is the only task's

    def answer_for(self, task: Any) -> Answer | None:
        return self.by_task.get(task) if self.by_task else self.overall


def question(
    results: Results,
    text: str,
    of_task: Callable[[Runs], Answer | None],
    of_all: Callable[[Results, Mapping[Any, Answer]], Answer],
) -> Question | None:
    """None if no task has an answer. The answer of a leading group opens that for all tasks."""
    answers = {runs.task: answer for runs in results.groups_first if (answer := of_task(runs))}
    if not answers:
        return None
    if len(results.by_task) == 1:
        return Question(text, answers.popitem()[1], {})
    overall, first = of_all(results, answers), results.groups_first[0]
    if first.is_group and first.task in answers:
        lead = f"{results.appearance.label(first.task)}: {answers[first.task].finding}"
        # Without these words, the counts that follow would be read as the group's.
        has_tasks = overall.finding and single_tasks(results)
        overall.finding = f"{lead} Task by task: {overall.finding}" if has_tasks else lead
    return Question(text, overall, answers)


def single_tasks(results: Results) -> list[Runs]:
    """The tasks that are no group, for counts in which a group would count them again."""
    return [runs for runs in results.by_task.values() if not runs.is_group]


def unranked(runs: Runs) -> Runs:
    """Who has no rank in these runs' tasks: those left out, then models without records there."""
    results = runs.results
    tasks = results.label_codes(["task"])
    places = np.flatnonzero(results.is_left_out & np.isin(tasks, tasks[runs.places]))
    return results.everyone.take(places[np.argsort(~np.isin(places, runs.places), kind="stable")])


def if_room(results: Results, details: Iterable[Table]) -> list[Table]:
    return list(details) if len(results.runs) <= MOST_RUNS_IN_DETAIL else []


def table_of_runs(runs: Runs, title: str, body: Sequence[Column], **sentences: Any) -> Table:
    return Table((title,), title, [columns.names(runs), *body], **sentences)


def extremes(runs: Runs, values: np.ndarray, show: Callable[[float], str]) -> list[str]:
    """The lowest and the highest value, as `0.768 (large)`. There is one if they are the same."""
    known = values[~np.isnan(values)].tolist()
    found = []
    for value in dict.fromkeys([min(known), max(known)] if known else []):
        names = listed(runs.take(values == value).names(), 2)
        found.append(f"{show(value)} ({names})" if names else show(value))
    return found


def spanned(ends: Sequence[str]) -> str:
    """The predicate of a sentence on `extremes`."""
    return f"runs from {ends[0]} to {ends[1]}" if len(ends) > 1 else f"is {ends[0]}"
