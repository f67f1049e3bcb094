"""The tables of an analysis, in its four layouts: scores, comparison, means, and tasks.

Every number of a table that ranks or marks models is over the cells that were compared. A model
that the comparison left out has other cells, so it stands in a table of its own, without marks.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rpx_xr.cube.schema import SIGNS
from rpx_xr.errors import RpxError
from rpx_xr.protocol import MetricSpec
from rpx_xr.protocol.labels import ONLY_PHASE
from rpx_xr.report import captions, columns, coverage, formatting, remarks, titles, verdicts
from rpx_xr.report.labels import numeric_order
from rpx_xr.report.notation import Notation
from rpx_xr.report.panels import upright
from rpx_xr.report.results import ENDS, SCORES, Results
from rpx_xr.report.runs import Runs, names_of
from rpx_xr.report.tabular import (
    NOT_AVAILABLE,
    WORST_PHASE,
    Cell,
    Column,
    Table,
    as_details,
)

NO_RECORDS = Cell("–")
ALL_PHASES = "(all)"
# The column that stands for a lone comparison's statistic.
RANKING = "shared_estimate"
# The analyses whose notes go below a table of scores.
OF_SCORES = ("summary", "means", "bootstrap")


def for_paper(results: Results) -> Iterator[Table]:
    """What the results hold. A comparison has its own table if rank columns are too little."""
    if not results.has_scores:
        yield from of_means(results) if results.has_means else ()
        yield from of_comparison(results) if results.comparison else ()
        return
    for runs in results.groups_first:
        with_ranks = _ranks_fit_scores(runs)
        yield from scores(runs, with_ranks=with_ranks)
        for board in boards(runs):
            if board.ranked() and not (with_ranks and board.comparison == "comparison"):
                yield comparison(board)
    yield from of_tasks(results) if len(results.by_task) > 1 else ()


def _ranks_fit_scores(runs: Runs) -> bool:
    """Whether the ranks are by the first column of the scores, and of the same cells."""
    results, ranked, leading = runs.results, runs.ranked(), runs.leading()
    if results.reference is not None or results.within_task != ["model"] or len(ranked) < 2:
        return False
    if leading is None or not columns.is_ranked_by(ranked, leading):
        return False
    return all(columns.fits_ranking(ranked, name) for name in runs.headline())


def of_scores(results: Results) -> Iterator[Table]:
    if not results.has_scores:
        raise RpxError("These results hold no scores. Make them with analyze or summarize.")
    return (table for runs in results.groups_first for table in scores(runs))


def of_comparison(results: Results) -> Iterator[Table]:
    if not results.comparison:
        attrs = getattr(results.tree.children.get("comparison"), "attrs", {})
        reason = "These results hold no comparison. Make them with analyze or compare."
        raise RpxError(attrs.get("notes", reason))
    return (comparison(board) for runs in results.groups_first for board in boards(runs, least=1))


def of_means(results: Results) -> Iterator[Table]:
    results.required_means()
    return (table for runs in results.groups_first for table in means(runs))


# Scores


def scores(runs: Runs, *, with_ranks: bool = False) -> Iterator[Table]:
    """One task's runs: how good each is, how much it loses, and how sure that is."""
    entered, left_out = runs.entered(), runs.left_out()
    if entered:
        table = _scores(entered, with_ranks=with_ranks, mark_best=True)
        yield table._replace(reasons=[*verdicts.not_ranked(left_out), *table.reasons])
    if left_out and left_out.known(runs.headline()):
        yield _scores(left_out, with_ranks=False, mark_best=False)


def _scores(runs: Runs, *, with_ranks: bool, mark_best: bool) -> Table:
    headline, leading = runs.headline(), runs.leading()
    further = [name for name in ("phi_paired", "phi_rank") if "phi" in headline and name in runs]
    # `analyze` resamples the usual scores unasked, so they show only where they mean something.
    usual = (*SCORES, "phi_rank") if headline else ()
    asked = [name for name in runs.results.resampled if name not in usual]
    further += runs.known(asked) if runs.is_group else asked
    shown = {}
    for name in dict.fromkeys([*headline, *further]):
        # Beside ranks, bold means first place and nothing else. A high Φ is no merit in itself.
        is_marked = name == leading if with_ranks else not formatting.is_phi(name)
        shown[name] = columns.of_statistic(runs, name, mark_best=mark_best and is_marked)
    # For right-or-wrong scores the ranks are the scores, and so are their Φ.
    if "phi_rank" in shown and np.allclose(runs["phi_rank"], runs["phi"], equal_nan=True):
        del shown["phi_rank"]
    statistics = list(shown)

    # The means of further metrics make way for Φ.
    main = {"j_min", "jedi", "phi", *runs.of_metrics(1)}
    body = [shown.pop(name)._replace(is_detail=name not in main) for name in headline]
    after_first = [*(columns.ranks(runs) if with_ranks else []), *columns.worst_phase(runs)]
    # j_min is itself the score in the worst phase.
    after_first += columns.in_worst_phase(runs) if runs.is_led_by_mean else []
    body[1:1] = after_first
    details = [*(columns.phase_tests(runs) if "phi" in headline else []), *shown.values()]
    details += columns.mean_rank(runs) if with_ranks else []
    details += _sizes(runs, uses_kept_scenes=bool(set(SCORES) & set(statistics)))

    analyses = [*OF_SCORES, "comparison"] if with_ranks else OF_SCORES
    table = _table(
        "scores", titles.title_of_scores(runs), runs, body + as_details(details), analyses
    )
    table = table._replace(finding=verdicts.order(runs) if with_ranks else "")
    return captions.for_scores(table, runs, statistics, with_ranks=with_ranks)


def _sizes(runs: Runs, *, uses_kept_scenes: bool) -> list[Column]:
    """How much data each run has, where the title and the caption cannot say it for all."""
    found = columns.counts("seeds", runs.n_seeds)
    if uses_kept_scenes and "n_eff" in runs and not runs.is_group:
        if (runs["n_dropped"] == 0).all():
            return found + columns.counts("scenes", runs["n_eff"])
        kept, dropped = runs["n_eff"].tolist(), runs["n_dropped"].tolist()
        found.append(Column.of_numbers("kept", kept, formatting.whole))
        return [*found, Column.of_numbers("dropped", dropped, formatting.whole)]
    return found + (_cells(runs, runs.rules.first_metric) if runs.results.has_means else [])


def _cells(runs: Runs, spec: MetricSpec) -> list[Column]:
    if runs.interval_over != "scenes":
        return []
    return columns.counts("scenes" if runs.rules.has_one_phase else "cells", runs.n_cells(spec))


# Comparisons


def boards(runs: Runs, *, least: int = 2) -> Iterator[Runs]:
    """Each ranking of one task that has this many models."""
    for board in runs.boards():
        if len(board) < least or "ranked_by" not in board:
            continue
        yield board
        # The second ranking is of every task, but only some have scenes that the first leaves out.
        second = board.with_ranks_of("comparison_all_cells")
        if second.common("n_shared") > board.common("n_shared") and second.ranked():
            yield second


def comparison(board: Runs) -> Table:
    ranked = board.ranked()
    left_out = board.take(np.isnan(board["rank_estimate"]))
    title = titles.title_of_ranks(ranked)
    if not ranked:  # then there is no row, and each note is a reason
        table = _table(board.comparison, title, board, [], [], ["model"])
        names = names_of(board, ["model"], board.results.appearance)
        notes = remarks.notes_for_people(board, [board.comparison])
        reasons = remarks.one_line_each(list(zip(names, notes, strict=True)))
        return table._replace(columns=[], reasons=reasons)

    body = [columns.of_ranking(ranked), *columns.ranks(ranked), *columns.differences(ranked)]
    details, context = columns.mean_rank(ranked), []
    # The other scores were cut down to the cells of the first ranking, not of the second.
    is_first_ranking = board.comparison == "comparison"
    if is_first_ranking:
        others = (name for name in board.headline() if name != board.common("ranked_by"))
        context = [name for name in ranked.known(others) if columns.fits_ranking(ranked, name)]
        if (leading := ranked.leading()) is None or columns.fits_ranking(ranked, leading):
            details += columns.worst_phase(ranked)
        if leading and ranked.is_led_by_mean and columns.fits_ranking(ranked, leading):
            there = columns.in_worst_phase(ranked, with_limits=False)
            # A ranking by the worst phase's mean already shows it.
            details += [column for column in there if _texts(column) != _texts(body[0])]
        details += [columns.of_statistic(ranked, name, with_limits=False) for name in context]
    details += columns.counts("seeds", ranked.n_seeds)

    # The notes of an analysis come with its columns.
    shown = [board.common("ranked_by"), *context]
    has_scores = any(name in SCORES or formatting.is_phi(name) for name in shown)
    analyses = [board.comparison, *(["summary"] if has_scores and is_first_ranking else [])]
    analyses += ["means"] if context or body[0].has_limits else []
    table = _table(board.comparison, title, ranked, body + as_details(details), analyses, ["model"])
    left_out_names = names_of(left_out, ["model"], board.results.appearance)
    why_unscored = remarks.why_unavailable(left_out, [board.comparison], left_out_names)
    reasons = [*verdicts.not_ranked(left_out), *why_unscored, *table.reasons]
    table = table._replace(finding=verdicts.order(ranked), reasons=reasons)
    return captions.for_comparison(table, ranked, context)


def _texts(column: Column) -> list[str]:
    return [cell.text for cell in column.cells]


# Means


def means(task: Runs, *, mark_best: bool = True) -> Iterator[Table]:
    """For each metric of one task, model × phase: the means, and then their changes."""
    entered, left_out = task.entered(), task.left_out()
    for place, table in enumerate(_means(entered, mark_best=mark_best) if entered else ()):
        reasons = [*(verdicts.not_ranked(left_out) if place == 0 else []), *table.reasons]
        yield table._replace(reasons=reasons)
    if left_out and left_out.known(task.of_metrics(len(task.rules.metrics))):
        yield from _means(left_out, mark_best=False)


def _means(task: Runs, *, mark_best: bool) -> Iterator[Table]:
    for spec, metric in task.rules.metrics.items():
        merits = SIGNS[spec.direction] * task.variable("means", "overall_mean", "metric")[:, metric]
        runs = task.take(np.argsort(-merits, kind="stable"))
        for kind in ["mean", "change"] if task.has_changes else ["mean"]:
            notation = Notation.of(runs, f"{kind}[{spec.name}]")
            body, title = _by_phase(runs, spec, kind, notation, mark_best), notation.title
            if kind == "mean":
                body += [*columns.counts("seeds", runs.n_seeds), *_cells(runs, spec)]
            else:
                baseline = runs.results.appearance.label(runs.rules.baseline)
                title = f"{notation.name} from {baseline}{notation.unit}"
            # The notes are of the whole task, so they are given once.
            is_first = (spec, kind) == (runs.rules.first_metric, "mean")
            table = _table(kind, title, runs, body, ["means"] if is_first else [])
            table = captions.for_means(table, runs, spec, of_changes=kind == "change")
            yield table._replace(
                key=(*table.key, spec.name), columns=upright(table.columns, "phase")
            )


def _by_phase(
    runs: Runs, spec: MetricSpec, kind: str, notation: Notation, mark_best: bool
) -> list[Column]:
    """A column of means or changes for each phase, after one for them all."""
    rules, metric, label = runs.rules, runs.rules.metrics[spec], runs.results.appearance.label
    variable = "phase_mean" if kind == "mean" else "change"
    values, *limits = (
        runs.variable("means", variable + end, "metric", "phase")[:, metric] for end in ENDS
    )
    spreads = runs.variable("means", "phase_seed_sd", "metric", "phase")[:, metric]
    is_worst = columns.is_worst_phase(runs, spec)
    overall = columns.of_statistic(runs, f"{kind}[{spec.name}]", mark_best=mark_best)
    if rules.has_one_phase and label(next(iter(rules.phases))) == ONLY_PHASE:
        return [overall]

    body = []
    phases = list(rules.phases.items())
    for phase, place in (phases[number] for number in numeric_order(list(rules.phases))):
        if kind == "change" and str(phase) == str(rules.baseline):
            continue
        column = notation.column(
            values[:, place],
            [limit[:, place] for limit in limits],
            spreads[:, place] if kind == "mean" else None,
            mark_best=mark_best and runs.share_cells(metric, place),
        )
        body.append(column._replace(title=label(phase)))
        if kind == "mean" or len(rules.phases) > 2:
            body[-1] = body[-1].signed(WORST_PHASE, is_worst[:, place])
    return [overall._replace(title=ALL_PHASES), *body] if len(body) > 1 else body


# Models × tasks


def for_tasks(runs: Runs) -> list[str]:
    """A task's statistics in the layout models × tasks."""
    names = runs.headline() or runs.known(runs.results.resampled) or runs.known([RANKING])
    return [*names, "phi_paired"] if "phi" in names and "phi_paired" in runs else names


def of_tasks(results: Results) -> Iterator[Table]:
    """Models × tasks, a table for each kind of statistic. Groups of tasks lead."""
    kinds: dict[str, dict[Any, str]] = {}
    for runs in results.groups_first:
        for name in for_tasks(runs):
            # Tasks with different first metrics share a table, whose headings then name them.
            # A task's further metrics each get a table of their own.
            kind = name.partition("[")[0]
            kind = name if runs.task in kinds.get(kind, ()) else kind
            kinds.setdefault(kind, {})[runs.task] = name
    rows = _models_in_order(results)
    return (_of_tasks(rows, kind, statistics) for kind, statistics in kinds.items())


def _models_in_order(results: Results) -> Runs:
    """One run of each model. The best is first, where a group or the only task says who it is."""
    models, places = results.label_codes(results.within_task), results.runs.places
    if len(results.by_task) == 1 or results.is_group[places].any():
        places = np.concatenate([results.groups_first[0].places, places])
    else:
        places = places[np.argsort(models[places], kind="stable")]
    _, firsts = np.unique(models[places], return_index=True)
    return results.everyone.take(places[np.sort(firsts)])


def _of_tasks(rows: Runs, kind: str, statistics: Mapping[Any, str]) -> Table:
    """A column for each task, with the statistic that is given for it."""
    results = rows.results
    tasks = [results.by_task[task] for task in statistics]
    body = [_of_task(rows, runs, statistics[runs.task]) for runs in tasks]
    headings = {column.title for column in body}
    for place, task in enumerate(statistics):
        heading = "" if task is None else results.appearance.label(task)
        heading += f" ({body[place].title})" if len(headings) > 1 else ""
        body[place] = body[place]._replace(title=heading)

    shown = results.everyone.take(np.concatenate([runs.places for runs in tasks]))
    has_no_value = np.concatenate([np.isnan(runs[statistics[runs.task]]) for runs in tasks])
    gaps = shown.take(has_no_value & ~shown.is_left_out)
    reasons = verdicts.not_ranked(shown.left_out(), across_tasks=True)
    reasons += remarks.why_unavailable(gaps, OF_SCORES, gaps.full_names())
    table = Table(
        ("tasks", kind),
        f"{headings.pop() if len(headings) == 1 else kind} in each task",
        upright([columns.names(rows), *body], "task"),
        reasons=reasons,
        limits_title=_limits_title(results),
    )
    has_dash = any(NO_RECORDS in column.cells for column in body)
    names = [
        runs.common("ranked_by") if kind == RANKING else statistics[runs.task] for runs in tasks
    ]
    return captions.for_tasks(table, tasks, names, has_dash=has_dash)


def _of_task(rows: Runs, task: Runs, statistic: str) -> Column:
    """A model that the task's ranking left out has other cells, so it gets n/a."""
    models = rows.results.label_codes(rows.results.within_task)
    entered = task.entered()
    if statistic == RANKING:
        column = columns.of_ranking(entered)
    else:
        is_marked = not formatting.is_phi(statistic)
        column = columns.of_statistic(entered, statistic, mark_best=is_marked)
    cells = dict.fromkeys(models[task.places].tolist(), Cell(NOT_AVAILABLE))
    cells |= zip(models[entered.places].tolist(), column.cells, strict=True)
    in_rows = [cells.get(model, NO_RECORDS) for model in models[rows.places].tolist()]
    return column._replace(cells=in_rows)


# What all share


def _table(
    kind: str,
    title: str,
    runs: Runs,
    body: Sequence[Column],
    analyses: Sequence[str],
    dims: Sequence[str] | None = None,
) -> Table:
    """Rows that `dims` tell apart, by default a task's runs, with the notes of `analyses`."""
    results, first = runs.results, runs.take(slice(1))
    dims = dims or results.within_task
    shared = [dim for dim in results.labels if dim not in dims and names_of(first, [dim])[0]]
    key = (kind, *(str(runs.common(dim)) for dim in shared))
    if runs.is_left_out.all() and body and kind not in ("comparison", "comparison_all_cells"):
        key, title = (f"{kind}-unranked", *key[1:]), f"{title} (not ranked, on their own cells)"
    where = titles.where(first, [dim for dim in results.labels if dim not in dims])

    labels, explaining, others = columns.names(runs, dims), [], []
    for place, all_notes in enumerate(remarks.notes_for_people(runs, analyses)):
        notes = [note for note in all_notes if note.code not in remarks.ABOUT_BREAKDOWNS]
        reasons = list(filter(remarks.may_explain, notes))
        if reasons and not any(column.cells[place].is_gap for column in body):
            reasons = []
        name = labels.cells[place].text
        explaining.append((name, reasons))
        others.append((name, [note for note in notes if note not in reasons]))
    return Table(
        key,
        f"{where}: {title}" if where else title,
        [labels, *body],
        reasons=remarks.one_line_each(explaining),
        warnings=remarks.one_line_each(others, with_hints=False),
        run_notes=[
            (name, notes) for name, (_, notes) in zip(runs.full_names(), others, strict=True)
        ],
        limits_title=_limits_title(results),
        opens_with_label=runs.is_group,
    )


def _limits_title(results: Results) -> str:
    return formatting.interval_title(coverage.confidence_level(results))
