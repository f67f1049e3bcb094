"""Is the order real?"""

from collections.abc import Iterator

import numpy as np

from rpx_xr.errors import count
from rpx_xr.report import columns, formatting, tables, verdicts
from rpx_xr.report.formatting import joined
from rpx_xr.report.page import pairs
from rpx_xr.report.page.answers import Answer, if_room, single_tasks, table_of_runs, unranked
from rpx_xr.report.results import Results
from rpx_xr.report.runs import Runs
from rpx_xr.report.tabular import Column, Table


def of_task(runs: Runs) -> Answer | None:
    boards = list(tables.boards(runs))
    if not boards:
        return None
    shown = [tables.comparison(board) for board in boards]
    verdict = next(
        (table.finding for table in shown if table.finding), "There is no order to test."
    )
    finding = joined(verdict, *verdicts.not_ranked(unranked(runs)))
    further = (table for board in boards for table in _other_views(board.ranked()))
    data = {
        table.key: pairs.as_json(board)
        for board, table in zip(boards, shown, strict=True)
        if len(board.ranked()) > 1 and "ci_low" in runs.results.comparison
    }
    return Answer(finding, shown, if_room(runs.results, further), data)


def of_all(results: Results, _: object) -> Answer:
    boards = [board.ranked() for task in single_tasks(results) for board in task.boards()]
    n_boards, boards = len(boards), list(filter(verdicts.has_order, boards))
    if not boards:
        return Answer("No single task has an order to test.")
    if (reference := results.reference) is not None:
        differs = np.concatenate([verdicts.differs(b)[b["model"] != reference] for b in boards])
        name = results.appearance.label(reference)
        verdict = f"{differs.sum():,} of {count(len(differs), 'run')} differ from {name}"
    else:
        n_settled = sum(board.common("rank_high") == 1 for board in boards)
        noun = "task" if results.within_task == ["model"] else "leaderboard"
        verdict = f"first place is settled in {n_settled:,} of {count(len(boards), noun)}"
        verdict += " with an order to test" if len(boards) < n_boards else ""
    ranked = results.everyone.take(np.concatenate([board.places for board in boards]))
    sentence = verdicts.with_scope(verdict, ranked)
    return Answer(sentence[0].upper() + sentence[1:])


def _other_views(ranked: Runs) -> Iterator[Table]:
    """The figures that answer a narrower question than the leaderboard's, with what they mean."""
    if not verdicts.has_order(ranked):
        return
    body = columns.ranks(ranked)
    sentences = ["The range is that of the leaderboard, and agrees with the verdicts on pairs."]
    if "own_rank_low" in ranked and ranked.results.reference is None:
        body.append(
            columns.rank_ranges("own range", ranked["own_rank_low"], ranked["own_rank_high"])
        )
        sentences.append(
            "It holds for all models at once. An own range holds for one model that was chosen "
            "before the results were seen, such as your own, and so it may be narrower."
        )
    body.append(Column.of_numbers("P(best)", ranked["p_best"].tolist(), formatting.share))
    sentences.append(
        "P(best) is the share of resamples in which a model comes first. It is no test, so rest "
        "no claim on it."
    )
    views = " and ".join(column.title for column in body[2:])
    title = f"Other views of the ranks by {ranked.title_of(ranked.common('ranked_by'))}: {views}"
    yield table_of_runs(ranked, title, body, subject=joined(*sentences))
