"""How much does it lose, and where?"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from rpx_xr.errors import count
from rpx_xr.report import tables
from rpx_xr.report.formatting import joined, p_value, score, whole
from rpx_xr.report.labels import transitions_of
from rpx_xr.report.notation import Notation
from rpx_xr.report.page.answers import (
    Answer,
    extremes,
    if_room,
    single_tasks,
    spanned,
    table_of_runs,
)
from rpx_xr.report.results import Results
from rpx_xr.report.runs import Runs
from rpx_xr.report.tabular import Column, Table
from rpx_xr.report.verdicts import SIGNIFICANT

# With three columns each, this many transitions are about two screens wide.
MOST_TRANSITIONS = 6
# For a dimension of the summary: a title, and for each variable along it a heading, and how it is
# shown: by a function, or as a statistic is.
BREAKDOWNS: dict[str, tuple[str, dict[str, tuple[str, str | Callable[..., str]]]]] = {
    "phase": ("JEDI in each phase", {"jedi_phase": ("", "jedi")}),
    "transition": (
        "Transitions",
        {
            "transition_phi": ("paired Φ", "phi_paired"),
            "transition_p": ("p", p_value),
            "transition_p_holm": ("Holm p", p_value),
        },
    ),
    "tier": (
        "Tiers",
        {
            "tier_phi": ("Φ", "phi"),
            "tier_phi_paired": ("paired Φ", "phi_paired"),
            "tier_p": ("p", p_value),
            "tier_count": ("scenes", whole),
        },
    ),
    "term": ("Phase × tier", {"mixed_eta2": ("η²", score), "mixed_p": ("p", p_value)}),
}


def of_task(task: Runs) -> Answer | None:
    results, rules, runs = task.results, task.rules, task.entered()
    means = list(tables.means(task)) if results.has_means and len(rules.phases) > 1 else []
    # Without scores, the means already answer the question before.
    means = [table for table in means if results.has_scores or table.key[0].startswith("change")]
    first = [table for table in means if table.key[-1] == rules.first_metric.name]
    # The changes lead, and the models that are not ranked follow the others.
    first.sort(key=lambda table: (table.key[0].endswith("unranked"), table.key[0] == "mean"))
    further = [table for table in means if table not in first]
    further += if_room(results, _breakdowns(task))

    worst, finding = _usual_worst_phase([runs])
    finding = joined(finding, _in_phase(runs, worst), _mean_change(runs), _phi(runs))
    if not (finding or first):
        return None
    return Answer(finding or "No phase is known to be the worst.", first, further)


def of_all(results: Results, _: object) -> Answer:
    tasks = [task.entered() for task in single_tasks(results)]
    p_values = np.concatenate([[], *(runs.p_values for runs in tasks)])
    tests = ""
    if n_tested := np.isfinite(p_values).sum():
        tests = (
            f"In these trained models, the phase effect has p below {SIGNIFICANT} in "
            f"{(p_values < SIGNIFICANT).sum():,} of {count(n_tested, 'run')}."
        )
    return Answer(joined(_usual_worst_phase(tasks)[1], tests) or "See each task.")


def _usual_worst_phase(tasks: Sequence[Runs]) -> tuple[Any, str]:
    """The phase in which most of the runs do worst, and a sentence that says so."""
    n_runs = 0
    phases: Counter[Any] = Counter()
    for task in tasks:
        if "worst_phase" in task and not task.rules.has_one_phase:
            runs = task.take(task["worst_phase"] != "")
            phases.update(runs["worst_phase"][~runs.results.is_flat[runs.places]].tolist())
            n_runs += len(runs)
    if not phases:
        return None, ""
    ((phase, n_worst),) = phases.most_common(1)
    where = f" in {n_worst:,} of {count(n_runs, 'run')}" if n_runs > 1 else ""
    return phase, f"The worst phase is “{tasks[0].results.appearance.label(phase)}”{where}."


def _in_phase(runs: Runs, phase: Any) -> str:
    """The first metric in one phase: its change, or where there is none its mean."""
    rules, label = runs.rules, runs.results.appearance.label
    place = {str(name): place for name, place in rules.phases.items()}.get(str(phase))
    if phase is None or place is None or not runs.results.has_means:
        return ""
    is_change = runs.has_changes and str(phase) != str(rules.baseline)
    kind, variable = ("change", "change") if is_change else ("mean", "phase_mean")
    notation = Notation.of(runs, f"{kind}[{rules.first_metric.name}]")
    values = runs.variable("means", variable, "metric", "phase")[:, runs.first_metric_place, place]
    if not (ends := extremes(runs, values, notation.show)):
        return ""
    origin = f" from “{label(rules.baseline)}”" if is_change else ""
    return f"In “{label(phase)}”, the {notation.name}{origin}{notation.unit} {spanned(ends)}."


def _mean_change(runs: Runs) -> str:
    if not runs.has_changes:
        return ""
    statistic, n_others = runs.of_metrics(1)[1], len(runs.rules.phases) - 1
    notation, baseline = Notation.of(runs, statistic), runs.rules.baseline
    ends = extremes(runs, runs[statistic], notation.show)
    worst, _ = _usual_worst_phase([runs])
    # With one phase beside the baseline, its change is the mean change, and may have been given.
    if not ends or (n_others == 1 and worst is not None and str(worst) != str(baseline)):
        return ""
    if n_others == 1:
        return _in_phase(runs, next(p for p in runs.rules.phases if str(p) != str(baseline)))
    return (
        f"Averaged over the {n_others:,} phases other than "
        f"“{runs.results.appearance.label(baseline)}”, the {notation.title} {spanned(ends)}."
    )


def _phi(runs: Runs) -> str:
    ends = extremes(runs, runs["phi"], Notation.of(runs, "phi").show)
    return f"Φ, which is 1 where the phase changes nothing, {spanned(ends)}." if ends else ""


def _breakdowns(runs: Runs) -> Iterator[Table]:
    """The summary by phase, transition and tier. A label that no run has is left out."""
    summary = runs.results.summary
    for dim, (title, fields) in BREAKDOWNS.items():
        values = {variable: runs.variable("summary", variable, dim) for variable in fields}
        leading = next(iter(values.values()))
        used = np.flatnonzero(np.isfinite(leading).any(axis=0))
        if dim == "transition" and len(used) > MOST_TRANSITIONS:
            title = f"The {MOST_TRANSITIONS} of {len(used):,} transitions with the lowest paired Φ"
            used = used[np.argsort(np.nanmean(leading[:, used], axis=0))[:MOST_TRANSITIONS]]
        body = []
        for place, label in zip(
            used, _shown_labels(runs, dim, summary.labels(dim)[used]), strict=True
        ):
            for variable, (heading, shown_as) in fields.items():
                show = Notation.of(runs, shown_as).show if isinstance(shown_as, str) else shown_as
                heading = f"{label}: {heading}" if heading else label
                body.append(Column.of_numbers(heading, values[variable][:, place].tolist(), show))
        if body and dim == "phase":
            yield table_of_runs(runs, title + (" (%)" if runs.factor("jedi") > 1 else ""), body)
        elif body:
            subject = "The tests are about these trained models, and not about another training."
            yield table_of_runs(runs, title, body, subject=subject)


def _shown_labels(runs: Runs, dim: str, labels: np.ndarray) -> list[str]:
    rename = runs.results.appearance.label
    if dim == "transition":
        phases_of = transitions_of(runs.rules.phases)
        return [" → ".join(map(rename, phases_of.get(label, [label]))) for label in labels]
    return list(map(rename if dim == "phase" else str, labels))
