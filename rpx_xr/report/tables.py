"""The tables of an analysis: scores, comparison, means, and models × tasks."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from rpx_xr.errors import RpxError
from rpx_xr.report import captions, columns, findings, formatting, remarks
from rpx_xr.report.formatting import NOT_AVAILABLE, joined
from rpx_xr.report.model import Cell, Column, Table
from rpx_xr.report.results import ALL_CELLS, ENDS, PLACE, Results, Row, name_of

COMPARISONS = {"comparison": "", "comparison_all_cells": ALL_CELLS}


def for_paper(results: Results) -> Iterator[Table]:
    """What the results hold. A comparison has its own table if a rank column is too little."""
    if results.summary is not None or results.bootstrap is not None:
        with_ranks = results.reference is None and results.within_task == ["model"]
        for rows in results.rows_by(["task"]):
            yield leaderboard(results, rows, with_ranks=with_ranks)
            for table in comparisons(results, rows):
                if not with_ranks or table.key[0] != "comparison":
                    yield table
        yield from of_tasks(results) if len(results.tasks) > 1 else ()
    else:
        yield from of_means(results) if results.has_means else ()
        yield from of_comparison(results) if results.comparison is not None else ()


def of_scores(results: Results) -> Iterator[Table]:
    if results.summary is None and results.bootstrap is None:
        raise RpxError("These results hold no scores. Make them with analyze or summarize.")
    return (leaderboard(results, rows) for rows in results.rows_by(["task"]))


def of_comparison(results: Results) -> Iterator[Table]:
    if results.comparison is None:
        empty = results.tree and results.tree.children.get("comparison")
        reason = "These results hold no comparison. Make them with analyze or compare."
        raise RpxError(reason if empty is None else empty.attrs.get("notes", reason))
    for rows in results.rows_by(["task"]):
        yield from comparisons(results, rows, least=1)


def of_means(results: Results) -> Iterator[Table]:
    results.required_means()
    return (table for rows in results.rows_by(["task"]) for table in means(results, rows))


def leaderboard(results: Results, rows: Sequence[Row], *, with_ranks: bool = False) -> Table:
    """One task's runs: how good each is, how much it loses, and how sure that is."""
    task, first = rows[0].get("task"), rows[0]
    statistics = columns.headline(results, task)
    resampled = [] if results.bootstrap is None else results.bootstrap["statistic"].values.tolist()
    has_phi = "phi" in statistics
    beyond = [name for name in ("phi_paired", "phi_rank") if has_phi and name in first]
    beyond += [name for name in resampled if name not in columns.USUAL or not statistics]
    shown = {
        name: columns.of_statistic(results, rows, name)
        for name in dict.fromkeys([*statistics, *beyond])
    }
    ranked = findings.ranked(rows) if with_ranks else []
    groups = ["summary", "means", "bootstrap"]
    ranking = []
    if len(ranked) > 1:
        groups.append("comparison")
        ranking = columns.ranks(results, rows)[:2]
        if (by := first["ranked_by"]) in shown:
            shown[by] = columns.with_unbeaten(shown[by], rows)
    tests = columns.tests(rows) if has_phi else []
    scores = list(shown.values())
    body = [
        *scores[:1],
        *columns.worst_phase(results, rows),
        *scores[1 : len(statistics)],
        *tests,
        *scores[max(len(statistics), 1) :],
        *columns.scene_counts(rows),
        *ranking,
    ]
    has_means, rules = results.has_means, results.rules(task)
    subject = joined(
        "j_min is the mean JEDI of the worst phase, from 0 to 1." * ("j_min" in shown),
        "Φ is robustness to the phase, which at 1 changes nothing." * has_phi,
        "Both use the kept scenes, which have every phase and metric."
        if has_phi and "j_min" in shown
        else "Kept scenes have every phase and metric." * ("n_eff" in first),
        captions.protocol(results, task),
    )
    method = joined(
        f"The worst phase is that of {rules.metrics[0].name}."
        if len(rules.metrics) > 1 and len(rules.phases) > 1 and has_means and not rules.has_windows
        else "",
        captions.means(results, task, changes=columns.has_changes(results, task)) * has_means,
        captions.uneven(results, rows),
        remarks.averaging(results.inputs, task),
        captions.intervals(results, task) if set(shown) & set(resampled) else "",
        "effect gives the labels that Φ's interval spans." * (has_phi and "phi_low" in first),
        captions.test(results, task, blocked=any(map(columns.is_blocked, rows))) if tests else "",
    )
    if ranking:
        method = joined(
            method,
            f"The ranks are by {formatting.title(by)}, of {captions.basis(ranked)}.",
            captions.ranks(results, first, "comparison", own=False),
        )
    table = _table(results, "scores", rows, results.within_task, body, groups)
    return table._replace(
        subject=subject,
        method=method,
        limits_title=formatting.interval_title(
            results.options("bootstrap") or results.options("means")
        ),
    )


def comparisons(results: Results, rows: Sequence[Row], least: int = 2) -> Iterator[Table]:
    """Each ranking of each board of one task that has at least this many models."""
    dims = [dim for dim in results.run_dims if dim != "model"]
    boards: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        boards.setdefault(tuple(row[dim] for dim in dims), []).append(row)
    for board in boards.values():
        for group, prefix in COMPARISONS.items():
            if group in results.groups and len(board) >= least:
                own = [findings.by_ranking(row, prefix) for row in board]
                # The second ranking is of every task, but only some have scenes that need it.
                is_whole = board[0]["n_shared"] == own[0]["n_shared"]
                if not prefix or (findings.ranked(own) and not is_whole):
                    yield _comparison(results, own, group, dims)


def _comparison(results: Results, rows: Sequence[Row], group: str, dims: Sequence[str]) -> Table:
    task, ranked = rows[0].get("task"), findings.ranked(rows)
    statistic = rows[0]["ranked_by"]
    table = _table(results, group, rows, ["model"], [], [group])
    table = table._replace(title=f"{table.title}: " * bool(table.title) + captions.basis(ranked))
    # A model that is left out has no row, so each of its notes is a reason.
    notes = [(str(row["model"]), results.notes(row, [group])) for row in rows]
    table = table._replace(reasons=remarks.grouped(notes), warnings=[], run_notes=[])
    if not ranked:
        return table._replace(columns=[])
    scale = columns.scale_of(results, statistic, task)
    direction = 1 if ranked[0]["higher_is_better"] else -1
    score = scale._replace(direction=direction).column([row["shared_estimate"] for row in ranked])
    ranks = columns.ranks(results, ranked)
    body = [
        columns.with_unbeaten(score, ranked),
        *ranks,
        *columns.differences(results, ranked, scale),
        Column.of_numbers("P(best)", (row["p_best"] for row in ranked), formatting.share),
    ]
    context = []
    if group == "comparison":
        others = [name for name in columns.headline(results, task) if name != statistic]
        context = columns.worst_phase(results, ranked)[:1]
        context += [columns.of_statistic(results, ranked, name, limits=False) for name in others]
    return table._replace(
        columns=[columns.names(ranked, ["model"]), *body, *context],
        finding=joined(
            f"By {statistic}, on all the cells that the models share:" * (group != "comparison"),
            findings.order(results, ranked),
            findings.unused(ranked),
        ),
        subject=captions.protocol(results, task),
        method=joined(
            captions.ranks(results, rows[0], group, own=len(ranks) > 2),
            captions.P_BEST,
            "The columns after it are on each model's own data." * bool(context),
            remarks.averaging(results.inputs, task),
            captions.scaling(results, task),
        ),
        limits_title=formatting.interval_title(results.options(group)),
    )


def means(results: Results, rows: Sequence[Row]) -> Iterator[Table]:
    """For each metric of one task, model × phase: the means, and then their changes."""
    task, group = rows[0].get("task"), results.groups["means"]
    rules, places = results.rules(task), [row[PLACE] for row in rows]
    phases = group.get_index("phase").get_indexer(list(rules.phases))
    changes = columns.has_changes(results, task)
    kinds = {"mean": "phase_mean"} | ({"change": "change"} if changes else {})
    method = joined(
        captions.means(results, task, changes=changes), remarks.averaging(results.inputs, task)
    )
    for spec in rules.metrics:
        metric = group.get_index("metric").astype(str).get_loc(spec.name)

        def values(name: str, *dims: str, metric: int = metric) -> np.ndarray:
            return results.flat(group.variables[name].isel(metric=metric), *dims)[places]

        direction = columns.scale_of(results, f"mean[{spec.name}]", task).direction
        order = np.argsort(-direction * values("overall_mean"), kind="stable").tolist()
        in_order = [rows[place] for place in order]
        for kind, variable in kinds.items():
            scale = columns.scale_of(results, f"{kind}[{spec.name}]", task)
            by_phase = np.stack([values(variable + end, "phase")[order] for end in ENDS]).T
            body = [
                scale._replace(title=str(phase)).column(*by_phase[place].T.tolist())
                for phase, place in zip(rules.phases, phases, strict=True)
                if kind == "mean" or str(phase) != str(rules.baseline)
            ]
            if len(body) > 1:
                overall = (values(f"overall_{kind}{end}")[order].tolist() for end in ENDS)
                body.insert(0, scale._replace(title="(all)").column(*overall))
            if kind == "mean":
                n_cells = values("n_cells", "phase")[order].sum(axis=1).tolist()
                body.append(Column.of_numbers("(cells)", n_cells, formatting.whole))
            # The notes are of the whole task, so they are given once.
            is_first = (spec, kind) == (rules.metrics[0], "mean")
            table = _table(results, kind, in_order, results.within_task, body, ["means"] * is_first)
            what = scale.title + f" from {rules.baseline}" * (kind == "change")
            yield table._replace(
                key=(*table.key, spec.name),
                title=f"{table.title}: {what}" if table.title else what,
                columns=columns.upright(table.columns, "phase"),
                subject=f"{(spec.direction or '').capitalize()} is better." * bool(spec.direction),
                method=method,
                limits_title=formatting.interval_title(results.options("means")),
            )


def of_tasks(results: Results) -> Iterator[Table]:
    """Models × tasks, a table for each kind of statistic. Nothing is summed up over the tasks."""
    by_task = results.rows_by(["task"])
    in_order = sorted(results.rows, key=results.position)
    runs = {name_of(row, results.within_task): row for row in in_order}
    kinds: dict[str, list[tuple[Column, str, Any]]] = {}
    for rows in by_task:
        task, seen = rows[0].get("task"), set()
        for name in columns.by_task(results, task):
            # Tasks with different first metrics share a table, whose headings then name them.
            kind = columns.scale_of(results, name, task).family
            kind = name if kind in seen else kind
            seen.add(kind)
            column = columns.of_statistic(results, rows, name)
            if rows[0].get("ranked_by") == name and results.within_task == ["model"]:
                column = columns.with_unbeaten(column, rows)
            names = (name_of(row, results.within_task) for row in rows)
            cells = dict(zip(names, column.cells, strict=True))
            every = [cells.get(run, Cell("–")) for run in runs]
            kinds.setdefault(kind, []).append((column._replace(cells=every), name, task))
    for kind, found in kinds.items():
        titles = {column.title for column, _, _ in found}
        body = [
            column._replace(title=str(task or "") + f" ({column.title})" * (len(titles) > 1))
            for column, _, task in found
        ]
        is_resampled = (
            results.bootstrap is not None and found[0][1] in results.bootstrap["statistic"]
        )
        methods = (
            captions.intervals(results, task)
            if is_resampled
            else captions.means(results, task, changes=kind == "change")
            for _, name, task in found
            if f"{name}_low" in results.runs
        )
        subject = titles.pop() if len(titles) == 1 else kind
        yield Table(
            ("tasks", kind),
            f"Each task's {subject}",
            columns.upright(
                [columns.names(list(runs.values()), results.within_task), *body], "task"
            ),
            subject="A dash means that the model has no records for the task."
            * any(cell.text == "–" for column in body for cell in column.cells),
            method=joined(*dict.fromkeys(methods)),
            limits_title=formatting.interval_title(
                results.options("bootstrap") or results.options("means")
            ),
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
        reasons=remarks.grouped(reasons),
        warnings=remarks.grouped(warnings),
        run_notes=warnings,
    )


def _is_gap(cell: Cell) -> bool:
    return NOT_AVAILABLE in (cell.text, *cell.limits)
