"""What the results say, a sentence at a time."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from rpx_xr.errors import count
from rpx_xr.report import columns, formatting
from rpx_xr.report.formatting import joined, listed
from rpx_xr.report.results import ALL_CELLS, PLACE, Results, Row, name_of, rows_by

MOST_CONTENDERS = 12
SIGNIFICANT = 0.05
BETTER, WORSE, UNDECIDED = "Better than", "Worse than", "Not shown to differ from"


def ranked(rows: Iterable[Row]) -> list[Row]:
    """The rows that are in the comparison, best first."""
    compared = (row for row in rows if not math.isnan(row.get("rank_estimate", math.nan)))
    return sorted(compared, key=lambda row: row["rank_estimate"])


def on_all_cells(row: Row) -> Row:
    """A row with the second ranking's columns in place of the first's."""
    names = (name for name in row if name.startswith(ALL_CELLS))
    return {**row, **{name.removeprefix(ALL_CELLS): row[name] for name in names}}


def order(results: Results, in_order: Sequence[Row]) -> str:
    """Which models may be the best; with a reference, which differ from it."""
    if len(in_order) < 2 or in_order[0]["n_shared_units"] < 2:
        return ""

    def models(chosen: Iterable[Row]) -> str:
        return listed([str(row["model"]) for row in chosen], MOST_CONTENDERS)

    if (reference := results.reference) is not None:
        sides: dict[str, list[Row]] = {BETTER: [], WORSE: [], UNDECIDED: []}
        for row in in_order:
            if row["model"] != reference and not math.isnan(row["p_adjusted"]):
                sides[_side(results, row)].append(row)
        return joined(
            *(f"{side} {reference}: {models(own)}." for side, own in sides.items() if own)
        )
    if in_order[0]["rank_high"] == 1:
        return f"{in_order[0]['model']} is better than every other ranked model."
    contenders = models(filter(columns.is_contender, in_order))
    return f"Not shown to be worse than any other: {contenders}." * bool(contenders)


def _side(results: Results, row: Row) -> str:
    """Of the reference, by the same p that the table shows."""
    level = results.options("comparison").get("confidence_level", 1 - SIGNIFICANT)
    if not row["p_adjusted"] <= round(1 - level, 12):
        return UNDECIDED
    return BETTER if (row["difference"] > 0) == row["higher_is_better"] else WORSE


def of_ranking(results: Results, in_order: Sequence[Row]) -> str:
    """The `order`, and how many scenes it leaves out if the results tell."""
    first = in_order[0]
    if (n_left := first.get("n_scenes", 0) - first["n_shared"]) <= 0:
        return order(results, in_order)
    return joined(
        order(results, in_order),
        f"{formatting.title(first['ranked_by'])} leaves out {n_left:,} of "
        f"{count(first['n_scenes'], 'scene')}, since a model or a phase lacks them.",
    )


def quality(results: Results, rows: Sequence[Row]) -> str:
    """The ends of one task's leaderboard."""
    name = columns.leading(results, rows)
    return _ends(results, rows, name) if name else ""


def loss(results: Results, rows: Sequence[Row]) -> str:
    """Where runs do worst, and for one task by how much."""
    tasks = {row.get("task") for row in rows}
    rows = [row for row in rows if len(results.rules(row.get("task")).phases) != 1]
    if not rows:
        return "There is only one phase, so nothing can be lost between phases."
    scored = [row for row in rows if row.get("worst_phase", "") != ""]
    phases = Counter(row["worst_phase"] for row in scored if row[PLACE] not in results.tied_phases)
    sentences = []
    for phase, n_runs in phases.most_common(1):
        where = f" in {n_runs:,} of {count(len(scored), 'run')}" * (len(scored) > 1)
        sentences.append(f"The worst phase is “{phase}”{where}.")
    if len(tasks) == 1:
        names = columns.headline(results, *tasks)
        shown = [name for name in names if name.startswith("change[")][:1]
        sentences += [_ends(results, rows, name) for name in shown + ["phi"] * ("phi" in names)]
    else:
        p_values = [
            row["p_blocked" if columns.is_blocked(row) else "p_value"]
            for row in rows
            if "p_value" in row
        ]
        if tested := [p for p in p_values if not math.isnan(p)]:
            n_sure = sum(p < SIGNIFICANT for p in tested)
            sentences.append(
                f"The phase effect has p below {SIGNIFICANT} in {n_sure:,} of "
                f"{count(len(tested), 'run')}."
            )
    return joined(*sentences)


def leaders(results: Results) -> str:
    """Who has the best estimate in most tasks. It is a count, and no score over the tasks."""
    wins: Counter[str] = Counter()
    for rows in results.by_task.values():
        if name := columns.leading(results, rows):
            cells = columns.of_statistic(results, rows, name, limits=False).cells
            pairs = zip(rows, cells, strict=True)
            wins.update(name_of(row, results.within_task) for row, cell in pairs if cell.mark)
    if not wins:
        return "No run stands out in any task."
    shown = listed([f"{name} in {n_tasks:,}" for name, n_tasks in wins.most_common()], 3)
    return f"Of {count(len(results.tasks), 'task')}, the best estimate is held by {shown}."


def sure_leaders(results: Results) -> str:
    boards = [ranked(rows) for rows in rows_by(results.rows, results.boards)]
    boards = [board for board in boards if order(results, board)]
    if not boards:
        return ""
    if results.reference is not None:
        others = [row for board in boards for row in board if row["model"] != results.reference]
        n_sure = sum(_side(results, row) != UNDECIDED for row in others)
        return f"{n_sure:,} of {count(len(others), 'run')} surely differ from {results.reference}."
    n_sure = sum(board[0]["rank_high"] == 1 for board in boards)
    return (
        f"One model is surely better than every other in {n_sure:,} of "
        f"{count(len(boards), 'leaderboard')}."
    )


def _ends(results: Results, rows: Sequence[Row], name: str) -> str:
    notation = columns.notation_of(results, name, rows[0].get("task"))
    partial = columns.partial_entries(results, rows)
    known = [row for at, row in enumerate(rows) if at not in partial and not math.isnan(row[name])]
    if not known:
        return ""
    sign = -1 if notation.direction > 0 else 1

    def end(pick: Callable[..., Row]) -> str:
        value = pick(known, key=lambda row: sign * row[name])[name]
        tied = [name_of(row, results.within_task) for row in known if row[name] == value]
        return f"{notation.show(value)} ({listed(tied, 2)})".removesuffix(" ()")

    subject = notation.title if name == "phi" else f"The {notation.title}"
    if len({row[name] for row in known}) == 1:
        return f"{subject} is {end(min)}."
    if math.isnan(notation.direction) or name == "phi":
        return f"{subject} runs from {end(min)} to {end(max)}."
    return f"The best {notation.title} is {end(min)}, and the worst is {end(max)}."
