"""A table's caption, which is fit for a paper. What does not fit in it joins the method."""

from collections.abc import Sequence

import numpy as np

from rpx_xr.errors import count
from rpx_xr.protocol import MetricSpec
from rpx_xr.report import methods
from rpx_xr.report.coverage import confidence_level, coverage
from rpx_xr.report.formatting import is_change, is_phi, joined, level, listed
from rpx_xr.report.inputs import reductions
from rpx_xr.report.labels import numbers_in, word_for
from rpx_xr.report.results import Results
from rpx_xr.report.runs import Runs, task_names
from rpx_xr.report.tabular import Table

# Of a caption, with the title and the key to the marks. That is four lines in a two-column paper.
MOST_WORDS = 50


def _captioned(
    table: Table,
    needed: Sequence[str],
    helpful: Sequence[str],
    method: Sequence[str],
    protocol: str,
) -> Table:
    """The `needed` sentences are in the caption, and of the `helpful` ones those that fit.

    The others join the method.
    """
    subject, spilled = joined(*needed), []
    n_words = len(f"{table.title} {subject} {table.caption('underlined')}".split())
    for sentence in helpful:
        if n_words + len(sentence.split()) <= MOST_WORDS:
            subject, n_words = joined(subject, sentence), n_words + len(sentence.split())
        else:
            spilled.append(sentence)
    method = list(dict.fromkeys([*spilled, *method]))
    return table._replace(subject=subject, method=joined(*method), protocol=protocol)


# Each layout's sentences


def for_scores(table: Table, runs: Runs, statistics: Sequence[str], *, with_ranks: bool) -> Table:
    rules, shown = runs.rules, runs.known(statistics)
    needed = [*_of_values(runs, shown), _of_intervals(table, [runs])]
    helpful, method = _definitions(runs, shown), methods.of_statistics(runs, shown)
    if "phi" in shown and np.isfinite(runs.p_values).any():
        # Unlike the intervals, p does not allow for the spread between seeds.
        scope = " in these trained models" if (runs.n_seeds > 1).any() else ""
        helpful.insert(0, f"p tests the phase effect{scope}.")
        method.append(methods.of_phase_test(runs))
    if runs.results.has_means and not rules.has_windows:
        metric = runs.results.appearance.label(rules.first_metric.name)
        if rules.lacks_direction:
            method.append(f"For an order, give {metric} a direction: --maximize or --minimize.")
        elif min(len(rules.metrics), len(rules.phases)) > 1:
            helpful.append(f"The worst phase is that of {metric}.")
    scores = " and ".join(runs.title_of(name) for name in ("j_min", "phi") if name in shown)
    if scores and runs.results.has_means and (runs["n_dropped"] > 0).any():
        needed.append(f"Means use all scenes, {scores} only the kept ones.")
    if with_ranks:
        helpful.insert(0, _of_ranges(table, runs))
        method += methods.of_ranks(runs)
    helpful = [_unlike_cells(runs), _equal_weights(runs), *helpful]
    return _captioned(table, needed, helpful, method, methods.protocol(runs))


def for_comparison(table: Table, ranked: Runs, context: Sequence[str]) -> Table:
    statistic = ranked.common("ranked_by")
    needed = _of_values(ranked, [statistic, *context], says_cells=False)
    needed.append(_of_intervals(table, [ranked]))
    if (reference := ranked.results.reference) is not None:
        name = ranked.results.appearance.label(reference)
        gaps = "Ratios are to" if ranked.known(["ratio"]) else "Differences are from"
        needed.append(f"{gaps} {name}, adjusted for multiplicity.")
    helpful = [_equal_weights(ranked), _of_ranges(table, ranked)]
    helpful += _definitions(ranked, [statistic, *context])
    has_intervals = table.columns[1].has_limits
    method = [
        *methods.of_ranks(ranked),
        *methods.of_statistics(ranked, [statistic] if has_intervals else []),
    ]
    return _captioned(table, needed, helpful, method, methods.protocol(ranked))


def for_means(table: Table, runs: Runs, spec: MetricSpec, *, of_changes: bool) -> Table:
    statistic = f"{'change' if of_changes else 'mean'}[{spec.name}]"
    # The title of a table of changes names the baseline.
    needed = [*_of_values(runs, [statistic], says_baseline=False), _of_intervals(table, [runs])]
    helpful = [_equal_weights(runs)]
    helpful += [] if of_changes else [_unlike_cells(runs, spec), _of_size(runs, spec)]
    # A heading such as "0.05" does not say what it is a level of.
    word = word_for(runs.results.protocol, "phase")
    if word and np.isfinite(numbers_in(runs.rules.phases)).any():
        helpful.insert(0, f"The phases are levels of {word}.")
    if of_changes and len(runs.rules.phases) > 2:
        helpful.append("(all) is the mean change over the phases.")
    helpful += [f"{spec.direction.capitalize()} is better."] if spec.direction else []
    # One method for all the task's tables, so that the terminal can print it once.
    method = methods.of_statistics(runs, runs.of_metrics(1))
    # Without these, the worst phase or a change would seem to contradict the means.
    if runs.has_uneven_phases(runs.rules.metrics[spec]):
        worst = "; the worst is judged on common ones" if spec.direction else ""
        pairing = methods.of_pairing(runs)
        needed.append(pairing if of_changes else f"Phases have different scenes{worst}.")
        method = [sentence for sentence in method if sentence != pairing]
    return _captioned(table, needed, helpful, method, methods.protocol(runs))


def for_tasks(
    table: Table, tasks: Sequence[Runs], statistics: Sequence[str], *, has_dash: bool
) -> Table:
    """`statistics` has one for each of the `tasks`."""
    pairs = [(runs.entered(), name) for runs, name in zip(tasks, statistics, strict=True)]
    # What holds for every task is said in the caption, and the rest with the task's name.
    tasks_with: dict[str, list[Runs]] = {}
    for runs, statistic in pairs:
        for sentence in filter(None, _of_values(runs, [statistic], says_weights=False)):
            tasks_with.setdefault(sentence, []).append(runs)
    needed = [_of_groups([runs for runs in tasks if runs.is_group])]
    helpful = ["–: no records."] if has_dash else []
    for sentence, some in tasks_with.items():
        if len(some) == len(tasks):
            needed.append(sentence)
        else:
            helpful.append(f"In {task_names(some, 3)}: {sentence[0].lower()}{sentence[1:]}")
    needed.append(
        _of_intervals(table, [runs for runs, name in pairs if runs.known([f"{name}_low"])])
    )
    if unlike := [runs for runs, name in pairs if _unlike_cells(runs, runs.metric_in(name))]:
        helpful.append(f"Models' scenes differ in {task_names(unlike, 3)}, so none is best there.")
    helpful += _definitions(pairs[0][0], [pairs[0][1]])
    method = [sentence for runs, name in pairs for sentence in methods.of_statistics(runs, [name])]
    return _captioned(table, needed, helpful, method, "")


# What the numbers are


def _of_values(
    runs: Runs,
    statistics: Sequence[str],
    *,
    says_cells: bool = True,
    says_weights: bool = True,
    says_baseline: bool = True,
) -> list[str]:
    """What a reader would get wrong without being told."""
    results, label = runs.results, runs.results.appearance.label
    specs = [spec for spec in map(runs.metric_in, statistics) if spec]
    logs = list(dict.fromkeys(label(spec.name) for spec in specs if spec.log))
    is_relative = runs.rules.relative_to != "" and (specs or any(map(is_phi, statistics)))
    is_by_size = runs.is_group and _is_weighted_by_size(results)
    has_changes = any(map(is_change, statistics)) and runs.rules.baseline != ""
    return [
        "Tasks are weighted by size." if is_by_size and says_weights else "",
        reductions(runs.inputs),
        f"Means of {listed(logs)} are geometric." if logs else "",
        f"Cells are relative to {label(runs.rules.relative_to)}'s." if is_relative else "",
        f"Changes are from {label(runs.rules.baseline)}." if has_changes and says_baseline else "",
        "Only shared cells count." if says_cells and runs.is_cut else "",
    ]


def _is_weighted_by_size(results: Results) -> bool:
    return results.group_options.get("weighting") == "cell"


def _equal_weights(runs: Runs) -> str:
    """A reader takes "mean of 3 tasks" for just this, so a full caption may leave it out."""
    is_equal = runs.is_group and not _is_weighted_by_size(runs.results)
    return "Tasks are weighted equally." if is_equal else ""


def _of_groups(groups: Sequence[Runs]) -> str:
    if not groups:
        return ""
    kind = "size-weighted" if _is_weighted_by_size(groups[0].results) else "unweighted"
    if len(groups) > 1:
        return f"{task_names(groups, 3)}: {kind} means over their tasks."
    return f"{task_names(groups)}: {kind} mean of {count(groups[0].common('n_tasks'), 'task')}."


def _definitions(runs: Runs, statistics: Sequence[str]) -> list[str]:
    sentences = []
    if "j_min" in statistics and not runs.rules.has_one_phase:
        sentences.append("j_min is the worst phase's mean JEDI.")
    if "phi" in statistics:
        sentences.append("Φ is 1 where the phase changes nothing.")
    return sentences


def _unlike_cells(runs: Runs, spec: MetricSpec | None = None) -> str:
    if runs.is_left_out.any() or runs.share_cells(runs.rules.metrics.get(spec) if spec else None):
        return ""
    return "Where models' scenes differ, none is marked as best."


def _of_size(runs: Runs, spec: MetricSpec) -> str:
    """How much data each run has, if all have as much. Otherwise the table has a column for it."""
    if runs.interval_over != "scenes" or len(set(runs.n_cells(spec).tolist()) - {0}) != 1:
        return ""
    n_cells = runs.variable("means", "n_cells", "metric", "phase")[:, runs.rules.metrics[spec]]
    in_a_phase = set(n_cells[n_cells > 0].tolist())
    if len(in_a_phase) != 1:
        return f"Each model has {count(runs.n_cells(spec).max(), 'cell')}."
    scenes = count(in_a_phase.pop(), "scene")
    return f"Over {scenes}." if runs.rules.has_one_phase else f"Each phase has {scenes}."


def _of_ranges(table: Table, ranked: Runs) -> str:
    """In a table without intervals, `_of_intervals` says this."""
    confidence = ranked.results.analyses[ranked.comparison].options.get("confidence_level")
    if len(ranked) > 1 and not ranked.is_tested.any():
        return "The order is untested, since each model has one score."
    if not confidence or not ranked.has_rivals or not _has_intervals(table):
        return ""
    return f"Rank ranges hold for {_scope_of_ranges(ranked)} ({level(confidence)})."


def _scope_of_ranges(ranked: Runs) -> str:
    return "all models at once" if ranked.results.reference is None else "one model at a time"


def _has_intervals(table: Table) -> bool:
    return any(len(cell.limits) == 2 for column in table.columns for cell in column.cells)


# What the intervals cover


def _of_intervals(table: Table, tasks: Sequence[Runs]) -> str:
    """What follows a ±, and what the intervals cover in each of the table's tasks."""
    cells = [cell for column in table.columns for cell in column.cells]
    spread = ""
    if tasks and any(cell.spread for cell in cells):
        n_seeds = {n for runs in tasks for n in runs.n_seeds.tolist() if n}
        spread = f"Mean ± SD over {count(n_seeds.pop(), 'seed') if len(n_seeds) == 1 else 'seeds'}."
    has_intervals = _has_intervals(table)
    has_ranges = any(column.title == "range" for column in table.columns)
    if not tasks or not (has_intervals or has_ranges):
        return spread
    confidence = confidence_level(tasks[0].results)
    subject = (
        "intervals" if has_intervals else f"rank ranges hold for {_scope_of_ranges(tasks[0])}, and"
    )
    opening = level(confidence) if confidence else "The"
    return joined(spread, f"{opening} {subject} cover {coverage(tasks)}.")
