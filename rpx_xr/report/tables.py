"""The tables of an analysis: scores, comparison, means, and models × tasks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rpx_xr.errors import RpxError
from rpx_xr.report import captions, columns, findings, formatting, remarks
from rpx_xr.report.formatting import NOT_AVAILABLE, joined
from rpx_xr.report.groups import ENDS
from rpx_xr.report.model import Cell, Column, Table, as_details
from rpx_xr.report.results import PLACE, Results, Row, name_of, rows_by

NO_RECORDS = Cell("–")

# A run with under this share of the usual run's cells is never marked as the best.
FULL_ENTRY = 0.9


def for_paper(results: Results) -> Iterator[Table]:
    """What the results hold. A comparison has its own table if rank columns are too little."""
    if not results.has_scores:
        yield from of_means(results) if results.has_means else ()
        yield from of_comparison(results) if results.comparison is not None else ()
        return
    is_plain = results.reference is None and results.within_task == ["model"]
    for rows in results.by_task.values():
        with_ranks = is_plain and rows[0].get("ranked_by", "") == columns.leading(results, rows)
        yield leaderboard(results, rows, with_ranks=with_ranks)
        for table in comparisons(results, rows):
            if table.columns and not (with_ranks and table.key[0] == "comparison"):
                yield table
    yield from of_tasks(results) if len(results.tasks) > 1 else ()


def of_scores(results: Results) -> Iterator[Table]:
    if not results.has_scores:
        raise RpxError("These results hold no scores. Make them with analyze or summarize.")
    return (leaderboard(results, rows) for rows in results.by_task.values())


def of_comparison(results: Results) -> Iterator[Table]:
    if results.comparison is None:
        empty = results.tree and results.tree.children.get("comparison")
        reason = "These results hold no comparison. Make them with analyze or compare."
        raise RpxError(reason if empty is None else empty.attrs.get("notes", reason))
    for rows in results.by_task.values():
        yield from comparisons(results, rows, least=1)


def of_means(results: Results) -> Iterator[Table]:
    results.required_means()
    return (table for rows in results.by_task.values() for table in means(results, rows))


def leaderboard(results: Results, rows: Sequence[Row], *, with_ranks: bool = False) -> Table:
    """One task's runs: how good each is, how much it loses, and how sure that is."""
    task, first = rows[0].get("task"), rows[0]
    headline = columns.headline(results, task)
    further = [name for name in ("phi_paired", "phi_rank") if "phi" in headline and name in first]
    further += [name for name in results.resampled if name not in columns.USUAL or not headline]
    shown = {name: columns.of_statistic(results, rows, name) for name in [*headline, *further]}
    groups, ranks, finding = ["summary", "means", "bootstrap"], [], ""
    method = captions.of_leaderboard(results, rows, list(shown))
    if with_ranks and len(ranked := findings.ranked(rows)) > 1:
        by = first["ranked_by"]
        shown[by] = columns.with_unbeaten(shown[by], rows)
        groups, ranks = [*groups, "comparison"], columns.ranks(results, rows)
        finding = findings.of_ranking(results, ranked)
        basis = f"Ranks are by {formatting.title(by)}, of {captions.basis(ranked)}."
        method = joined(method, basis, captions.ranks(results, first, "comparison"))
    # The means of further metrics make way for Φ.
    main = {"j_min", "jedi", "phi", *columns.of_metrics(results, task, 1)}
    scores = [shown.pop(name)._replace(is_detail=name not in main) for name in headline]
    body = [*scores[:1], *columns.worst_phase(results, rows), *scores[1:]]
    tests = columns.tests(rows) if "phi" in headline else []
    body += as_details([*tests, *shown.values(), *columns.scene_counts(rows), *ranks])
    subject = joined(
        "j_min is the worst phase's mean JEDI, from 0 to 1." * ("j_min" in headline),
        "Φ is 1 where the phase changes nothing." * ("phi" in headline),
        captions.protocol(results, task),
    )
    table = _table(results, "scores", rows, results.within_task, body, groups)
    return table._replace(finding=finding, subject=subject, method=method)


def comparisons(results: Results, rows: Sequence[Row], least: int = 2) -> Iterator[Table]:
    """Each ranking of each board of one task that has at least this many models."""
    for board in rows_by(rows, results.boards):
        if results.comparison is not None and len(board) >= least:
            yield _comparison(results, board, "comparison")
        if "comparison_all_cells" in results.groups and len(board) >= least:
            second = [findings.on_all_cells(row) for row in board]
            # It is of every task, but only some have scenes that the first leaves out.
            if findings.ranked(second) and second[0]["n_shared"] > board[0]["n_shared"]:
                yield _comparison(results, second, "comparison_all_cells")


def _comparison(results: Results, rows: Sequence[Row], group: str) -> Table:
    task, ranked = rows[0].get("task"), findings.ranked(rows)
    statistic = rows[0]["ranked_by"]
    table = _table(results, group, rows, ["model"], [], [group])
    title = f"{table.title}: " * bool(table.title) + captions.basis(ranked)
    title += f", by {statistic} on all their cells" * (group != "comparison")
    # A model that is left out has no row, so each of its notes is a reason.
    notes = [(str(row["model"]), results.notes(row, [group])) for row in rows]
    table = table._replace(
        title=title,
        reasons=remarks.one_line_each(notes, remarks.MOST_LEFT_OUT),
        warnings=[],
        run_notes=[],
    )
    if not ranked:
        return table._replace(columns=[])
    notation = columns.notation_of(results, statistic, task)
    direction = 1 if ranked[0]["higher_is_better"] else -1
    score = notation._replace(direction=direction).column(
        [row["shared_estimate"] for row in ranked]
    )
    body = [
        columns.with_unbeaten(score, ranked),
        *columns.ranks(results, ranked),
        *columns.differences(results, ranked, notation),
        Column.of_numbers("P(best)", (row["p_best"] for row in ranked), formatting.share),
    ]
    context = []
    if group == "comparison":
        others = [name for name in columns.headline(results, task) if name != statistic]
        context = columns.worst_phase(results, ranked)
        context += [columns.of_statistic(results, ranked, name, limits=False) for name in others]
    gaps = _table(results, group, ranked, ["model"], context, ["summary", "means"]).reasons
    return table._replace(
        columns=[columns.names(ranked, ["model"]), *body, *as_details(context)],
        reasons=[*table.reasons, *gaps],
        finding=findings.of_ranking(results, ranked),
        subject=captions.protocol(results, task),
        method=joined(
            captions.ranks(results, rows[0], group),
            "P(best) is the share of resamples won.",
            "The columns after it are on each model's own data."
            * (bool(context) and captions.is_ragged(results, rows)),
            *captions.of_cells(results, task),
        ),
    )


def means(results: Results, rows: Sequence[Row]) -> Iterator[Table]:
    """For each metric of one task, model × phase: the means, and then their changes."""
    task, group = rows[0].get("task"), results.groups["means"]
    rules, places = results.rules(task), [row[PLACE] for row in rows]
    phases = group.get_index("phase").get_indexer(list(rules.phases))
    changes = columns.has_changes(results, task)
    kinds = {"mean": "phase_mean"} | ({"change": "change"} if changes else {})
    method = joined(*captions.of_means(results, rows, changes=changes))
    for spec in rules.metrics:
        metric = group.get_index("metric").astype(str).get_loc(spec.name)

        def values(name: str, *dims: str, metric: int = metric) -> np.ndarray:
            return results.flat(group.variables[name].isel(metric=metric), *dims)[places]

        direction = columns.notation_of(results, f"mean[{spec.name}]", task).direction
        order = np.argsort(-direction * values("overall_mean"), kind="stable").tolist()
        in_order = [rows[place] for place in order]
        n_cells = values("n_cells", "phase")[order].sum(axis=1)
        partial = {
            *columns.partial_entries(results, in_order),
            *np.flatnonzero(n_cells < FULL_ENTRY * np.median(n_cells)).tolist(),
        }
        for kind, variable in kinds.items():
            notation = columns.notation_of(results, f"{kind}[{spec.name}]", task)
            by_phase = np.stack([values(variable + end, "phase")[order] for end in ENDS]).T
            body = [
                notation._replace(title=str(phase)).column(
                    *by_phase[place].T.tolist(), unmarked=partial
                )
                for phase, place in zip(rules.phases, phases, strict=True)
                if kind == "mean" or str(phase) != str(rules.baseline)
            ]
            if len(body) > 1:
                overall = (values(f"overall_{kind}{end}")[order].tolist() for end in ENDS)
                body.insert(0, notation._replace(title="(all)").column(*overall, unmarked=partial))
            if kind == "mean":
                body.append(Column.of_numbers("cells", n_cells.tolist(), formatting.whole))
            # The notes are of the whole task, so they are given once.
            is_first = (spec, kind) == (rules.metrics[0], "mean")
            table = _table(results, kind, in_order, results.within_task, body, ["means"] * is_first)
            what = notation.title + f" from {rules.baseline}" * (kind == "change")
            yield table._replace(
                key=(*table.key, spec.name),
                title=f"{table.title}: {what}" if table.title else what,
                columns=columns.upright(table.columns, "phase"),
                subject=f"{(spec.direction or '').capitalize()} is better." * bool(spec.direction),
                method=method,
            )


def of_tasks(results: Results) -> Iterator[Table]:
    """Models × tasks, a table for each kind of statistic. Nothing is summed up over the tasks."""
    kinds: dict[str, dict[Any, str]] = {}
    for task in results.tasks:
        for name in columns.for_tasks(results, task):
            # Tasks with different first metrics share a table, whose headings then name them.
            kind = name.partition("[")[0]
            kinds.setdefault(name if task in kinds.get(kind, ()) else kind, {})[task] = name
    return (_of_tasks(results, kind, statistics) for kind, statistics in kinds.items())


def _of_tasks(results: Results, kind: str, statistics: Mapping[Any, str]) -> Table:
    """A column for each task, with the statistic that is given for it."""
    runs = dict(sorted({results.position(row): row for row in results.rows}.items()))
    titles = {formatting.title(name) for name in statistics.values()}
    body, method = [], []
    for task, name in statistics.items():
        rows = results.by_task[task]
        column = columns.of_statistic(results, rows, name)
        if rows[0].get("ranked_by") == name and results.within_task == ["model"]:
            column = columns.with_unbeaten(column, rows)
        cells = dict(zip(map(results.position, rows), column.cells, strict=True))
        title = ("" if task is None else str(task)) + f" ({column.title})" * (len(titles) > 1)
        body.append(Column(title, [cells.get(run, NO_RECORDS) for run in runs]))
        method += captions.of_statistics(results, rows, [name])
    return Table(
        ("tasks", kind),
        f"Each task's {titles.pop() if len(titles) == 1 else kind}",
        columns.upright([columns.names(list(runs.values()), results.within_task), *body], "task"),
        subject="A dash means that the model has no records for the task."
        * any(NO_RECORDS in column.cells for column in body),
        method=joined(*dict.fromkeys(method)),
        limits_title=_limits_title(results),
    )


def _table(
    results: Results,
    kind: str,
    rows: Sequence[Row],
    dims: Sequence[str],
    body: Sequence[Column],
    groups: Iterable[str],
) -> Table:
    """Rows that `dims` tell apart, with the notes of `groups`."""
    shared = [dim for dim in results.run_dims if dim not in dims]
    title = name_of(rows[0], shared)
    names = columns.names(rows, dims)
    reasons, warnings = [], []
    for place, (row, name) in enumerate(zip(rows, names.cells, strict=True)):
        notes = results.notes(row, groups)
        has_gap = bool(notes) and any(_is_gap(column.cells[place]) for column in body)
        explaining = [note for note in notes if has_gap and remarks.may_explain(note)]
        reasons.append((name.text, explaining))
        warnings.append((name.text, [note for note in notes if note not in explaining]))
    return Table(
        (kind, *(str(rows[0][dim]) for dim in shared if name_of(rows[0], [dim]))),
        title,
        [names, *body],
        reasons=remarks.one_line_each(reasons),
        warnings=remarks.one_line_each(warnings),
        run_notes=[(results.name(row), own) for row, (_, own) in zip(rows, warnings, strict=True)],
        limits_title=_limits_title(results),
    )


def _limits_title(results: Results) -> str:
    options = [results.options(group) for group in results.groups]
    levels = {each["confidence_level"] for each in options if "confidence_level" in each}
    return formatting.interval_title(levels.pop() if len(levels) == 1 else None)


def _is_gap(cell: Cell) -> bool:
    return NOT_AVAILABLE in (cell.text, *cell.limits)


def tasks_frame(results: Results) -> pd.DataFrame:
    """A row a model, and a column such as `T1: j_min` for each task and statistic."""
    found: dict[tuple[object, ...], dict[str, object]] = {}
    titles = dict.fromkeys(results.within_task)
    for task, rows in results.by_task.items():
        names = (name + end for name in columns.for_tasks(results, task) for end in ENDS)
        own = {
            f"{task}: {name}" if task is not None else name: name
            for name in names
            if name in rows[0]
        }
        titles |= dict.fromkeys(own)
        for row in rows:
            labels = {dim: row[dim] for dim in results.within_task}
            cells = found.setdefault(results.position(row), labels)
            cells |= {title: row[name] for title, name in own.items()}
    return pd.DataFrame([found[key] for key in sorted(found)], columns=list(titles))
