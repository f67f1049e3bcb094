"""The tables of an analysis: scores, comparison, means, and models × tasks."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from rpx_xr.cube.schema import SIGNS
from rpx_xr.cube.task_data import JEDI
from rpx_xr.errors import RpxError
from rpx_xr.protocol import MetricSpec
from rpx_xr.report import captions, formatting, remarks
from rpx_xr.report.formatting import NOT_AVAILABLE, joined
from rpx_xr.report.model import BEST, UNBEATEN, Cell, Column, Table, as_details, upright
from rpx_xr.report.results import ENDS, SCORES, Results, Runs, names_of

NO_RECORDS = Cell("–")


class Notation(NamedTuple):
    """How one task's values of a statistic are shown."""

    title: str
    direction: float  # 1 where higher is better, −1 where lower is; NaN marks none as the best
    show: Callable[[float], str]
    show_difference: Callable[[float], str]

    @classmethod
    def of(cls, runs: Runs, statistic: str) -> "Notation":
        results, definition = runs.results, formatting.definition_of(statistic)
        title, direction = formatting.title(statistic), math.nan
        edges = formatting.EFFECT_EDGES if statistic in ("phi", "phi_rank") else ()
        show = partial(formatting.score, edges=[*edges, results.thresholds.get(statistic, 0)])
        difference = partial(formatting.score, sign="+")
        if definition is None:  # the results have lost their record of it
            return cls(title, direction, show, difference)
        direction, spec = definition.direction, definition.own_units and _metric(runs, statistic)
        if spec:
            # The size of the task's values of the metric sets the decimals of all its tables.
            task = results.by_task[runs.task]
            key = next((at for at in (f"mean[{spec.name}]", statistic) if at in task), None)
            sizes = abs(task[key or "shared_estimate"])
            typical = float(np.nanmedian(sizes)) if np.isfinite(sizes).any() else None
            direction *= SIGNS[spec.direction]
            show = partial(formatting.quantity, typical=typical)
            difference = partial(show, sign="+")
        if "baseline" in definition.needs:
            # The least change is often the poorest model's, so none is marked as the best.
            change = formatting.ratio if spec and spec.log else difference
            return cls(title, math.nan, cache(change), difference)
        return cls(title, direction, cache(show), difference)

    def column(self, is_partial: Any, values: np.ndarray, *limits: np.ndarray) -> Column:
        """With the best value of a full entry marked, and any that prints the same."""
        cells = formatting.estimates(self.show, values.tolist(), *(at.tolist() for at in limits))
        merits = np.where(is_partial, np.nan, values * self.direction)
        texts = {at: cells[at].text for at in np.flatnonzero(~np.isnan(merits)).tolist()}
        if len(set(texts.values())) > 1:
            best = texts[int(np.nanargmax(merits))]
            for at in (at for at, text in texts.items() if text == best):
                cells[at] = cells[at]._replace(mark=BEST)
        return Column(self.title, cells)


def _metric(runs: Runs, statistic: str) -> MetricSpec | None:
    """The one that a statistic names first, or None for JEDI."""
    labels = statistic.partition("[")[2][:-1] + ","
    specs = runs.rules.metrics or runs.results.protocol.for_task(str(runs.task)).metrics
    if named := [spec for spec in specs if labels.startswith(f"{spec.name},")]:
        return max(named, key=lambda spec: len(spec.name))
    return None if labels.startswith(f"{JEDI},") else MetricSpec("unknown")


def for_paper(results: Results) -> Iterator[Table]:
    """What the results hold. A comparison has its own table if rank columns are too little."""
    if not results.has_scores:
        yield from of_means(results) if results.has_means else ()
        yield from of_comparison(results) if results.comparison else ()
        return
    is_plain = results.reference is None and results.within_task == ["model"]
    for runs in results.by_task.values():
        with_ranks = is_plain and "ranked_by" in runs and runs.common("ranked_by") == runs.leading()
        yield leaderboard(runs, with_ranks=with_ranks)
        yield from (each for each in comparisons(runs, first=not with_ranks) if each.columns)
    yield from of_tasks(results) if len(results.by_task) > 1 else ()


def of_scores(results: Results) -> Iterator[Table]:
    if not results.has_scores:
        raise RpxError("These results hold no scores. Make them with analyze or summarize.")
    return map(leaderboard, results.by_task.values())


def of_comparison(results: Results) -> Iterator[Table]:
    if not results.comparison:
        attrs = getattr(results.tree.children.get("comparison"), "attrs", {})
        reason = "These results hold no comparison. Make them with analyze or compare."
        raise RpxError(attrs.get("notes", reason))
    return (table for runs in results.by_task.values() for table in comparisons(runs, least=1))


def of_means(results: Results) -> Iterator[Table]:
    results.required_means()
    return (table for runs in results.by_task.values() for table in means(runs))


def leaderboard(runs: Runs, *, with_ranks: bool = False) -> Table:
    """One task's runs: how good each is, how much it loses, and how sure that is."""
    headline, resampled = runs.headline(), runs.results.resampled
    further = [name for name in ("phi_paired", "phi_rank") if "phi" in headline and name in runs]
    # `analyze` resamples the usual scores unasked, so they show only where they mean something.
    further += [name for name in resampled if name not in (*SCORES, "phi_rank") or not headline]
    shown = {name: of_statistic(runs, name) for name in [*headline, *further]}
    groups, ranks, finding = ["summary", "means", "bootstrap"], [], ""
    method = captions.of_leaderboard(runs, list(shown))
    if with_ranks and len(ranked := runs.ranked()) > 1:
        by = runs.common("ranked_by")
        shown[by] = _with_unbeaten(shown[by], runs)
        groups, ranks, finding = [*groups, "comparison"], _ranks(runs), captions.finding(ranked)
        basis = f"Ranks are by {formatting.title(by)}, of {captions.basis(ranked)}."
        method = joined(method, basis, captions.of_ranks(runs, "comparison"))
    # The means of further metrics make way for Φ.
    main = {"j_min", "jedi", "phi", *runs.of_metrics(1)}
    body = [shown.pop(name)._replace(is_detail=name not in main) for name in headline]
    body[1:1] = _worst_phase(runs)
    details = [*_tests(runs), *shown.values()] if "phi" in headline else list(shown.values())
    if "n_eff" in runs:
        details.append(Column.of_numbers("kept", runs["n_eff"].tolist(), formatting.whole))
    if (runs["n_dropped"] > 0).any():
        details.append(Column.of_numbers("dropped", runs["n_dropped"].tolist(), formatting.whole))
    subject = joined(
        "j_min is the worst phase's mean JEDI, from 0 to 1." * ("j_min" in headline),
        "Φ is 1 where the phase changes nothing." * ("phi" in headline),
        captions.protocol(runs),
    )
    table = _table("scores", runs, body + as_details(details + ranks), groups)
    return table._replace(finding=finding, subject=subject, method=method)


def comparisons(runs: Runs, *, first: bool = True, least: int = 2) -> Iterator[Table]:
    """The `first` and the second ranking of each board of one task that has this many models."""
    on_all_cells = runs.columns | runs.results.ranking("comparison_all_cells")
    for board in (board for board in runs.boards() if len(board) >= least and "ranked_by" in board):
        if first:
            yield _comparison(board, "comparison")
        # It is of every task, but only some have scenes that the first leaves out.
        second = replace(board, columns=on_all_cells)
        if second.common("n_shared") > board.common("n_shared") and second.ranked():
            yield _comparison(second, "comparison_all_cells")


def _comparison(runs: Runs, group: str) -> Table:
    ranked, statistic = runs.ranked(), runs.common("ranked_by")
    # A model that is left out has no row, so each of its notes is a reason.
    notes = list(zip(names_of(runs, ["model"]), runs.notes([group]), strict=True))
    table = _table(group, runs, [], [], ["model"])
    title = f"{table.title}: " * bool(table.title) + captions.basis(ranked)
    title += f", by {statistic} on all their cells" * (group != "comparison")
    reasons = remarks.one_line_each(notes, remarks.MOST_LEFT_OUT)
    if not ranked:
        return table._replace(title=title, columns=[], reasons=reasons, run_notes=[])
    direction = 1 if ranked.common("higher_is_better") else -1
    notation = Notation.of(runs, statistic)._replace(direction=direction)
    body = [
        # On the data that all share, no entry is partial.
        _with_unbeaten(notation.column(False, ranked["shared_estimate"]), ranked),
        *_ranks(ranked),
        *_differences(ranked, notation),
        Column.of_numbers("P(best)", ranked["p_best"].tolist(), formatting.share),
    ]
    context = []
    if group == "comparison":
        others = [name for name in runs.headline() if name != statistic]
        context = _worst_phase(ranked) + [of_statistic(ranked, at, limits=False) for at in others]
    shown = _table(group, ranked, context, ["summary", "means"], ["model"])
    return table._replace(
        title=title,
        columns=[shown.columns[0], *body, *as_details(context)],
        reasons=[*reasons, *shown.reasons],
        run_notes=[],
        finding=captions.finding(ranked),
        subject=captions.protocol(runs),
        method=joined(
            captions.of_ranks(runs, group),
            "P(best) is the share of resamples won.",
            "The columns after it are on each model's own data." if context else "",
            *captions.of_cells(runs),
        ),
    )


def means(task: Runs) -> Iterator[Table]:
    """For each metric of one task, model × phase: the means, and then their changes."""
    rules, method = task.rules, joined(*captions.of_means(task, changes=task.has_changes))
    kinds = {"mean": "phase_mean"} | ({"change": "change"} if task.has_changes else {})
    for spec, metric in rules.metrics.items():
        merits = SIGNS[spec.direction] * task.of("means", "overall_mean", "metric")[:, metric]
        runs = task.take(np.argsort(-merits, kind="stable"))
        for kind, variable in kinds.items():
            notation = Notation.of(runs, f"{kind}[{spec.name}]")
            values = np.array([runs.of("means", variable + end, "metric", "phase") for end in ENDS])
            body = [
                notation._replace(title=str(phase)).column(
                    runs.is_partial, *values[:, :, metric, place]
                )
                for phase, place in rules.phases.items()
                if kind == "mean" or str(phase) != str(rules.baseline)
            ]
            if len(body) > 1:
                overall = (runs.of("means", f"overall_{kind}{end}", "metric") for end in ENDS)
                column = notation.column(runs.is_partial, *(each[:, metric] for each in overall))
                body.insert(0, column._replace(title="(all)"))
            if kind == "mean":
                n_cells = runs.of("means", "n_cells", "metric", "phase")[:, metric].sum(axis=1)
                body.append(Column.of_numbers("cells", n_cells.tolist(), formatting.whole))
            # The notes are of the whole task, so they are given once.
            is_first = (spec, kind) == (rules.first_metric, "mean")
            table = _table(kind, runs, body, ["means"] if is_first else [])
            what = notation.title + f" from {rules.baseline}" * (kind == "change")
            yield table._replace(
                key=(*table.key, spec.name),
                title=f"{table.title}: {what}" if table.title else what,
                columns=upright(table.columns, "phase"),
                subject=f"{spec.direction.capitalize()} is better." if spec.direction else "",
                method=method,
            )


def for_tasks(runs: Runs) -> list[str]:
    """A task's statistics in the layout models × tasks."""
    names = runs.headline()
    return [*names, "phi_paired"] if "phi" in names and "phi_paired" in runs else names


def of_tasks(results: Results) -> Iterator[Table]:
    """Models × tasks, a table for each kind of statistic. Nothing is summed up over the tasks."""
    kinds: dict[str, dict[Any, str]] = {}
    for task, runs in results.by_task.items():
        for name in for_tasks(runs):
            # Tasks with different first metrics share a table, whose headings then name them.
            kind = name.partition("[")[0]
            kinds.setdefault(name if task in kinds.get(kind, ()) else kind, {})[task] = name
    return (_of_tasks(results, kind, statistics) for kind, statistics in kinds.items())


def _of_tasks(results: Results, kind: str, statistics: Mapping[Any, str]) -> Table:
    """A column for each task, with the statistic that is given for it."""
    numbers = results.numbers(results.within_task)
    rows, firsts = np.unique(numbers[results.runs.places], return_index=True)
    titles = {formatting.title(name) for name in statistics.values()}
    body, method = [], []
    for task, name in statistics.items():
        runs = results.by_task[task]
        column = of_statistic(runs, name)
        if runs.common("ranked_by") == name and results.within_task == ["model"]:
            column = _with_unbeaten(column, runs)
        cells = dict(zip(numbers[runs.places].tolist(), column.cells, strict=True))
        title = ("" if task is None else str(task)) + f" ({column.title})" * (len(titles) > 1)
        body.append(Column(title, [cells.get(row, NO_RECORDS) for row in rows.tolist()]))
        method += captions.of_statistics(runs, [name])
    has_dash = any(NO_RECORDS in column.cells for column in body)
    return Table(
        ("tasks", kind),
        f"Each task's {titles.pop() if len(titles) == 1 else kind}",
        upright([names(results.runs.take(firsts), results.within_task), *body], "task"),
        subject="A dash means that the model has no records for the task." * has_dash,
        method=joined(*dict.fromkeys(method)),
        limits_title=_limits_title(results),
    )


def _table(
    kind: str,
    runs: Runs,
    body: Sequence[Column],
    groups: Sequence[str],
    dims: Sequence[str] | None = None,
) -> Table:
    """Rows that `dims` tell apart, or that a task does, with the notes of `groups`."""
    dims, first = dims or runs.results.within_task, runs.take(slice(1))
    shared = [dim for dim in runs.results.labels if dim not in dims and names_of(first, [dim])[0]]
    labels, explaining, others = names(runs, dims), [], []
    for place, notes in enumerate(runs.notes(groups)):
        reasons = list(filter(remarks.may_explain, notes))
        if reasons and not any(column.cells[place].is_gap for column in body):
            reasons = []
        explaining.append((labels.cells[place].text, reasons))
        others.append((labels.cells[place].text, [note for note in notes if note not in reasons]))
    return Table(
        (kind, *(str(runs.common(dim)) for dim in shared)),
        names_of(first, shared)[0],
        [labels, *body],
        reasons=remarks.one_line_each(explaining),
        warnings=remarks.one_line_each(others),
        run_notes=[(name, own) for name, (_, own) in zip(runs.full_names(), others, strict=True)],
        limits_title=_limits_title(runs.results),
    )


def _limits_title(results: Results) -> str:
    levels = {group.options.get("confidence_level") for group in results.analyses.values()} - {None}
    return formatting.interval_title(levels.pop() if len(levels) == 1 else None)


def names(runs: Runs, dims: Sequence[str]) -> Column:
    return Column.of_text("model" if list(dims) == ["model"] else "run", names_of(runs, dims))


def of_statistic(runs: Runs, name: str, *, limits: bool = True) -> Column:
    ends = ENDS if limits and f"{name}_low" in runs else ENDS[:1]
    return Notation.of(runs, name).column(runs.is_partial, *(runs[name + end] for end in ends))


def _with_unbeaten(column: Column, runs: Runs) -> Column:
    cells = [
        cell._replace(mark=cell.mark or UNBEATEN) if is_contender else cell
        for cell, is_contender in zip(column.cells, runs.is_contender, strict=True)
    ]
    return column._replace(cells=cells)


def _worst_phase(runs: Runs) -> list[Column]:
    if "worst_phase" not in runs or len(runs.rules.phases) == 1 or runs.rules.lacks_direction:
        return []
    pairs = zip(runs["worst_phase"].tolist(), runs.results.is_tied[runs.places], strict=True)
    phases = ("(all equal)" if is_tied else str(at) or NOT_AVAILABLE for at, is_tied in pairs)
    return [Column.of_text("worst phase", phases)]


def _tests(runs: Runs) -> list[Column]:
    """The size of the phase effect, and its p."""
    if "p_value" not in runs:
        return []
    pairs = zip(runs.p_values.tolist(), runs.is_blocked.tolist(), strict=True)
    effects = map(formatting.effect, *(runs[f"phi{end}"].tolist() for end in ENDS))
    return [
        Column.of_text("effect", effects),
        Column("p", [Cell(formatting.p_value(p) + "†" * is_blocked) for p, is_blocked in pairs]),
    ]


def _ranks(runs: Runs) -> list[Column]:
    """The rank and its ranges. Only the own range agrees with a reference's p-values."""
    ranges = {"range": "rank", "own range": "own_rank"}
    found = [Column.of_numbers("rank", runs["rank_estimate"].tolist(), formatting.whole)]
    for title, name in (
        ranges if runs.results.reference is None else {"range": "own_rank"}
    ).items():
        if f"{name}_low" in runs:
            texts = map(formatting.rank_range, *(runs[name + end].tolist() for end in ENDS[1:]))
            found.append(Column.of_numbers(title, texts, str))
    return found


def _differences(runs: Runs, notation: Notation) -> list[Column]:
    """From the reference, with their p. Nothing without one."""
    if runs.results.reference is None:
        return []
    name = "ratio" if runs.known(["ratio"]) else "difference"
    show = formatting.ratio if name == "ratio" else notation.show_difference
    gaps = formatting.estimates(show, *(runs[name + end].tolist() for end in ENDS))
    draws = "n_flips" if "n_flips" in runs.results.comparison else "n_success"  # in format 1
    n_draws = runs.of("comparison", draws)[0]
    least_p = 1 / (1 + n_draws) if n_draws else math.nan
    p_values = [
        Cell("≤" * math.isclose(p, least_p) + formatting.p_value(p))
        for p in runs["p_adjusted"].tolist()
    ]
    for at in np.flatnonzero(runs["model"] == runs.results.reference):
        gaps[at], p_values[at] = Cell("reference"), Cell("")
    return [Column(name, gaps), Column("adjusted p", p_values)]
