"""What stands beside a table: its title, a caption that is fit for a paper, and the method."""

from collections.abc import Sequence

import numpy as np

from rpx_xr.errors import count
from rpx_xr.protocol import MetricSpec, Protocol
from rpx_xr.report import remarks
from rpx_xr.report.columns import mean_rank
from rpx_xr.report.formatting import is_change, is_phi, joined, level, listed
from rpx_xr.report.labels import numbers_in, word_for
from rpx_xr.report.model import Table
from rpx_xr.report.results import Results
from rpx_xr.report.runs import Runs, names_of

# Of a caption, with the title and the key to the marks. That is four lines in a two-column paper.
MOST_WORDS = 50
# A list of phases or tasks stops after this many, which is about a line.
MOST_LABELS = 12
ONE_TRAINING = ", for these checkpoints only"
METHODS = {"inversion": "test inversion", "bca": "BCa"}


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
    helpful, method = _definitions(runs, shown), of_statistics(runs, shown)
    if "phi" in shown and np.isfinite(runs.p_values).any():
        # Unlike the intervals, p does not allow for the spread between seeds.
        scope = " in these trained models" if (runs.n_seeds > 1).any() else ""
        helpful.insert(0, f"p tests the phase effect{scope}.")
        method.append(_of_phase_test(runs))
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
        method += _of_ranks(runs)
    helpful = [_unlike_cells(runs), _equal_weights(runs), *helpful]
    return _captioned(table, needed, helpful, method, protocol(runs))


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
    method = [*_of_ranks(ranked), *of_statistics(ranked, [statistic] if has_intervals else [])]
    return _captioned(table, needed, helpful, method, protocol(ranked))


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
    method = of_statistics(runs, runs.of_metrics(1))
    # Without these, the worst phase or a change would seem to contradict the means.
    if runs.has_uneven_phases(runs.rules.metrics[spec]):
        worst = "; the worst is judged on common ones" if spec.direction else ""
        pairing = of_pairing(runs)
        needed.append(pairing if of_changes else f"Phases have different scenes{worst}.")
        method = [sentence for sentence in method if sentence != pairing]
    return _captioned(table, needed, helpful, method, protocol(runs))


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
            helpful.append(f"In {_task_names(some, 3)}: {sentence[0].lower()}{sentence[1:]}")
    needed.append(
        _of_intervals(table, [runs for runs, name in pairs if runs.known([f"{name}_low"])])
    )
    if unlike := [runs for runs, name in pairs if _unlike_cells(runs, runs.metric_in(name))]:
        helpful.append(f"Models' scenes differ in {_task_names(unlike, 3)}, so none is best there.")
    helpful += _definitions(pairs[0][0], [pairs[0][1]])
    method = [sentence for runs, name in pairs for sentence in of_statistics(runs, [name])]
    return _captioned(table, needed, helpful, method, "")


# Titles


def where(runs: Runs, dims: Sequence[str]) -> str:
    """The labels that all the runs of a table share, as `task T1` or `mmlu (mean of 57 tasks)`."""
    appearance, first = runs.results.appearance, runs.take(slice(1))
    if not runs.is_group:
        return names_of(first, dims, appearance)[0]
    group = f"{appearance.label(runs.task)} (mean of {count(runs.common('n_tasks'), 'task')})"
    (others,) = names_of(first, [dim for dim in dims if dim != "task"])
    return f"{group}, {others}" if others else group


def title_of_scores(runs: Runs) -> str:
    """As `scores of 8 models on 100 scenes`. Where runs differ in their scenes, a column tells."""
    noun = "model" if runs.results.within_task == ["model"] else "run"
    n_scenes = set((runs["n_eff"] + runs["n_dropped"]).tolist())
    if runs.is_group or runs.interval_over != "scenes" or "n_eff" not in runs or len(n_scenes) > 1:
        return f"scores of {count(len(runs), noun)}"
    return f"scores of {count(len(runs), noun)} on {count(n_scenes.pop(), 'scene')}"


def title_of_ranks(ranked: Runs) -> str:
    """What a comparison rests on, as `mean acc of 8 models on 100 shared scenes`."""
    if not ranked:
        return "no model that can be ranked"
    is_selection = ranked["rank_high"].max() > len(ranked)
    basis = f"{len(ranked):,} of the ranked models" if is_selection else count(len(ranked), "model")
    if ranked.interval_over == "scenes":
        n_shared, n_scenes = ranked.common("n_shared"), ranked.common("n_scenes") or 0
        basis += f" on {count(n_shared, 'shared scene')}"
        basis += f" of {n_scenes:,}" if n_scenes > n_shared else ""
        if not ranked.is_group and (n_units := ranked.common("n_shared_units")) < n_shared:
            basis += f", in {count(n_units, 'cluster')}"
    if ranked.comparison != "comparison":
        basis += ", with all their cells"
    return f"{ranked.title_of(ranked.common('ranked_by'))} of {basis}"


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
        remarks.reductions(runs.inputs),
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
        return f"{_task_names(groups, 3)}: {kind} means over their tasks."
    return f"{_task_names(groups)}: {kind} mean of {count(groups[0].common('n_tasks'), 'task')}."


def _task_names(tasks: Sequence[Runs], most: int = MOST_LABELS) -> str:
    return listed([runs.results.appearance.label(runs.task) for runs in tasks], most)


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
    n_cells = runs.of("means", "n_cells", "metric", "phase")[:, runs.rules.metrics[spec]]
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
    if not confidence or not _has_rivals(ranked) or not _has_intervals(table):
        return ""
    return f"Rank ranges hold for {_scope_of_ranges(ranked)} ({level(confidence)})."


def _has_rivals(ranked: Runs) -> bool:
    """Whether these models were tested against others, which a selection may not hold."""
    return bool(ranked.is_tested.any()) and (len(ranked) > 1 or ranked["rank_high"].max() > 1)


def _scope_of_ranges(ranked: Runs) -> str:
    return "all models at once" if ranked.results.reference is None else "one model at a time"


def _has_intervals(table: Table) -> bool:
    return any(len(cell.limits) == 2 for column in table.columns for cell in column.cells)


# What the intervals cover


def confidence_level(results: Results) -> float | None:
    """That of all the analyses, if they have the same."""
    levels = {arrays.options.get("confidence_level") for arrays in results.analyses.values()}
    levels.discard(None)
    return levels.pop() if len(levels) == 1 else None


def coverage(tasks: Sequence[Runs]) -> str:
    """What follows "Intervals cover": what holds for most of the tasks, and the exceptions."""
    tasks_with: dict[str, list[Runs]] = {}
    for runs in tasks:
        tasks_with.setdefault(_coverage_of_task(runs), []).append(runs)
    usual, *others = sorted(tasks_with, key=lambda phrase: -len(tasks_with[phrase]))
    # Where it holds for every task, this is said once.
    shared = ONE_TRAINING if all(phrase.endswith(ONE_TRAINING) for phrase in tasks_with) else ""
    exceptions = "; ".join(
        f"in {_task_names(tasks_with[other], 2)}: {other.removesuffix(shared)}" for other in others
    )
    return usual.removesuffix(shared) + (exceptions and f" ({exceptions})") + shared


def _coverage_of_task(runs: Runs) -> str:
    if runs.interval_over == "seeds":
        return "the spread between seeds"
    if runs.interval_over == "tasks":
        drawn = "the spread between tasks"
    else:
        drawn = f"the choice of {units(runs, 'means' if runs.results.means else 'bootstrap')}"
        members = (runs.results.by_task.get(task) for task in runs.read_tasks or ())
        # Within a group, each task of one score counts as one more draw.
        if runs.is_group and any(task and task.interval_over == "seeds" for task in members):
            drawn += ", the spread between tasks of one score"
    has_seeds = runs.n_seeds[runs.n_seeds > 0] > 1
    if not has_seeds.any():
        return drawn.replace(", ", " and ") + ONE_TRAINING
    return f"{drawn} and" + (
        " the training" if has_seeds.all() else ", given several seeds, the training"
    )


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


def units(runs: Runs, analysis: str) -> str:
    """What an analysis takes as independent of each other, as `scenes` or `clusters`."""
    if runs.interval_over != "scenes":
        return runs.interval_over
    by = runs.results.analyses[analysis].options.get("by")
    if by == "tier" and analysis in ("means", "bootstrap"):
        return "scenes within tiers"
    if by == "scene":
        return "scenes"
    # One task with clusters is enough for "cluster" to be recorded, so each task is looked at.
    members = [runs.results.by_task.get(task) for task in runs.read_tasks or ()]
    found = {task and _has_clusters(task) for task in (members if runs.is_group else [runs])}
    if found in ({True}, {False}):
        return "clusters" if found == {True} else "scenes"
    if by != "cluster":
        return "scenes"
    return "clusters or scenes" if len(runs.results.rules) > 1 else "clusters"


def _has_clusters(task: Runs) -> bool | None:
    """Whether a task has fewer units than scenes. None if the results do not tell."""
    for source, name in (("summary", "n_eff"), ("comparison", "n_shared")):
        n_units, n_scenes = task.of(source, "n_units"), task.of(source, name)
        if (n_units > 0).any():
            return bool(((n_units > 0) & (n_units < n_scenes)).any())
    if task.cube is None:
        return None
    clusters = task.cube["scene_cluster"].values[task.cube["scene_in_task"].values]
    named = clusters[clusters != ""].tolist()
    return len(set(named)) < len(named)


# The method


def of_statistics(runs: Runs, statistics: Sequence[str]) -> list[str]:
    """What a cell is, and where the intervals of these statistics come from."""
    results = runs.results
    sentences = [remarks.averaging(runs.inputs)]
    if runs.rules.relative_to != "" and runs.rules.has_windows:
        sentences.append("JEDI is of the cells as they were read, and not relative.")
    with_limits = [name for name in statistics if runs.known([f"{name}_low"])]
    resampled = [name for name in with_limits if name in results.resampled]
    of_means = [name for name in with_limits if name not in resampled]
    if any(map(is_change, of_means)) and runs.interval_over == "scenes":
        sentences.append(of_pairing(runs))
    if of_means:
        sentences.append(
            f"Means have t intervals over {units(runs, 'means')}, or Wilson's for rates near "
            "their ends."
        )
    if resampled and "method" in results.bootstrap.options:
        sentences.append(_of_resampling(runs, resampled))
    return sentences


def of_pairing(runs: Runs) -> str:
    codes = {note.code for notes in runs.notes(["means"]) for note in notes}
    proviso = ", if those are enough" if "unpaired" in codes else ""
    return f"A change is on the scenes that both phases have{proviso}."


def _of_resampling(runs: Runs, statistics: Sequence[str]) -> str:
    options = runs.results.bootstrap.options
    titles_by_method: dict[str, dict[str, None]] = {}
    for name in statistics:
        method = METHODS.get(options["method"], options["method"])
        # Only a Φ has a test to invert.
        if options["method"] == "inversion" and not is_phi(name):
            method = "percentile (Wilson's for rates)"
        title = "Φ" if is_phi(name) else runs.title_of(name)
        titles_by_method.setdefault(method, {})[title] = None
    used = (f"{method} for {listed(list(titles))}" for method, titles in titles_by_method.items())
    return (
        f"Scores have intervals from {count(options['n_resamples'], 'resample')} of "
        f"{units(runs, 'bootstrap')} (rng {options['seed']}): {', '.join(used)}."
    )


def _of_phase_test(runs: Runs) -> str:
    unit, tests = units(runs, "summary"), []
    if runs.known(["p_value"]):
        tests.append("Hotelling's T²" + (" on cluster means" if unit == "clusters" else ""))
    if runs.is_blocked.any():
        tests.append(f"sign flips of whole {unit} where it has a † (p_blocked)")
    return f"p is from {', or from '.join(tests)}."


def _of_ranks(ranked: Runs) -> list[str]:
    """How the models of one board were tested."""
    options = ranked.results.analyses[ranked.comparison].options
    if "confidence_level" not in options or not _has_rivals(ranked):
        return []
    unit, n_flips = units(ranked, ranked.comparison), ranked.of(ranked.comparison, "n_flips")[0]
    if np.isnan(n_flips):  # results of format 1
        test = f"{count(options['n_resamples'], 'resample')} of {unit} (rng {options['seed']})"
    elif n_flips:
        test = f"{n_flips:,} sign flips of whole {unit} (rng {options['seed']})"
    else:
        test = f"t-tests over {unit}, with Bonferroni's correction"
    if (ranked.n_seeds > 1).any() and unit != "seeds":
        test += ", allowing for the spread between seeds"
    sentences = [f"Pairs of models are tested by {test}."]
    if mean_rank(ranked):
        sentences.append("The mean rank averages a model's ranks in the single cells.")
    return sentences


# The protocol


def benchmark(results: Results) -> str:
    """The protocol's name, if it has one."""
    return "" if results.protocol.name == Protocol.name else results.protocol.name


def protocol(runs: Runs) -> str:
    """A task's phases, metrics and windows, or the tasks of a group."""
    results, rules, label = runs.results, runs.rules, runs.results.appearance.label
    if runs.is_group:
        tasks = list(map(label, runs.read_tasks or ()))
        return f"The tasks of {label(runs.task)}: {listed(tasks, None)}." if tasks else ""
    facts = []
    # A summary that is cut to one phase or metric still has the scores of them all.
    if rules.phases and (
        not results.summary or {"phase", "metric"} <= {*results.summary.dataset.dims}
    ):
        if not rules.has_one_phase:
            facts.append(f"phases {listed(list(map(label, rules.phases)), MOST_LABELS)}")
        has_weights = len(set(rules.weights)) > 1
        metrics = [
            _metric(label(spec.name), spec, weight if has_weights else None)
            for spec, weight in zip(rules.metrics, rules.weights, strict=True)
        ]
        heading = "metrics (best → worst)" if rules.has_windows else "metrics"
        facts.append(f"{heading} {listed(metrics, None)}")
    if rules.floor:
        facts.append(f"JEDI floor {rules.floor:g}")
    name = benchmark(results)
    if not facts:
        return name and f"Protocol {name}."
    return f"{joined('Protocol', name)}: {'; '.join(facts)}."


def _metric(name: str, spec: MetricSpec, weight: float | None) -> str:
    if spec.best is None:
        return f"{name} ({spec.direction} is better)" if spec.direction else name
    window = f"{name} {spec.best:.10g} → {spec.worst:.10g}"
    return window if weight is None else f"{window} (weight {weight:.10g})"
