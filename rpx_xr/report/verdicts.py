"""The sentences that people act on: who could be first, and who was left out of a ranking."""

import numpy as np

from rpx_xr.errors import count
from rpx_xr.notes import Note
from rpx_xr.report.formatting import joined, listed
from rpx_xr.report.runs import Runs, names_of

# The level of a test where results do not record theirs.
SIGNIFICANT = 0.05
# A verdict names this many models, which take a few lines, and counts the rest.
MOST_NAMED = 20
# An aside names only this many.
FEW_NAMED = 4
# It opens a verdict on models that were trained once, since another training might differ.
OF_CHECKPOINTS = "Of these checkpoints, "
# Why a model has no rank, by the code of its note. Each follows the model's name.
WHY_LEFT_OUT = {
    "not_entered": "has no records for this task",
    "not_scored": "has no {statistic}",
    "not_scored_on_shared": "has no {statistic} on the shared scenes",
    "low_coverage": "has {n:,} of the {of:,} {noun}s",
    "unusual_coverage": "has only {n:,} of the {noun}s that most models have",
    "group_lacks_task": "lacks all or part of {tasks}",
}


def differs(runs: Runs) -> np.ndarray:
    """From the reference, by the same p that the table shows."""
    confidence = runs.results.comparison.options.get("confidence_level", 1 - SIGNIFICANT)
    return runs["p_adjusted"] <= round(1 - confidence, 12)


def has_order(ranked: Runs) -> bool:
    """Whether there is anything to test."""
    return len(ranked) > 1 and bool(ranked.is_tested.any())


def order(ranked: Runs) -> str:
    """Which models could be first; with a reference, which differ from it."""
    if not has_order(ranked):
        return ""
    has_reference = ranked.results.reference is not None
    verdict = _against_reference(ranked) if has_reference else _first_place(ranked)
    return joined(verdict and with_scope(verdict, ranked), _unshared_scenes(ranked))


def _models(runs: Runs, most: int = MOST_NAMED) -> str:
    return listed(list(dict.fromkeys(names_of(runs, ["model"], runs.results.appearance))), most)


def _first_place(ranked: Runs) -> str:
    contenders = ranked.take(ranked.is_contender)
    by = f"by {ranked.title_of(ranked.common('ranked_by'))}"
    if ranked.common("rank_high") == 1:
        return f"{_models(ranked.take(slice(1)))} is better than every other ranked model {by}"
    if not contenders:  # a selection of the results may hold none
        return ""
    return f"{count(len(contenders), 'model')} could be first {by}: {_models(contenders)}"


def _against_reference(ranked: Runs) -> str:
    reference = ranked.results.reference
    is_tested = (ranked["model"] != reference) & ~np.isnan(ranked["p_adjusted"])
    is_better = (ranked["difference"] > 0) == ranked["higher_is_better"]
    sides = {
        "better than": is_tested & differs(ranked) & is_better,
        "worse than": is_tested & differs(ranked) & ~is_better,
        "not shown to differ from": is_tested & ~differs(ranked),
    }
    name = ranked.results.appearance.label(reference)
    clauses = [
        f"{_models(ranked.take(chosen))} {'is' if chosen.sum() == 1 else 'are'} {side} {name}"
        for side, chosen in sides.items()
        if chosen.any()
    ]
    return "; ".join(clauses)


def with_scope(verdict: str, ranked: Runs) -> str:
    """The verdict as a sentence that says which models it judges by one training alone."""
    trained_once = ranked.take(ranked.n_seeds < 2)
    if len(trained_once) == len(ranked):
        return f"{OF_CHECKPOINTS}{verdict}."
    if not trained_once:
        return f"{verdict}."
    return (
        f"{verdict} (for {_models(trained_once, FEW_NAMED)} this is about one checkpoint, "
        "taken to vary between seeds as the others do)."
    )


def _unshared_scenes(ranked: Runs) -> str:
    n_scenes = ranked.common("n_scenes") or 0
    if (n_left_out := n_scenes - ranked.common("n_shared")) <= 0:
        return ""
    # JEDI and Φ need every phase of a scene.
    is_by_score = ranked.metric_in(ranked.common("ranked_by")) is None
    who = "a model or a phase" if is_by_score and not ranked.rules.has_one_phase else "a model"
    scenes = count(n_scenes, "scene")
    return f"The ranking leaves out {n_left_out:,} of {scenes}, since {who} lacks them."


def not_ranked(left_out: Runs, *, across_tasks: bool = False) -> list[str]:
    """Who was left out and why, in one sentence. The list is empty if no one was."""
    if not left_out:
        return []
    appearance = left_out.results.appearance
    names = left_out.full_names() if across_tasks else names_of(left_out, ["model"], appearance)
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in zip(names, why_left_out(left_out), strict=True):
        names_by_reason.setdefault(reason, []).append(name)
    parts = [
        f"{listed(names, FEW_NAMED if reason == WHY_LEFT_OUT['not_entered'] else MOST_NAMED)} "
        f"({'each ' if len(names) > 1 else ''}{reason})"
        for reason, names in list(names_by_reason.items())[:MOST_NAMED]
    ]
    if n_more := sum(map(len, list(names_by_reason.values())[MOST_NAMED:])):
        parts.append(f"and {n_more:,} more")
    return [f"Not ranked: {'; '.join(parts)}."]


def why_left_out(left_out: Runs) -> list[str]:
    """For each run, words that follow its name, such as "has 12 of the 20 scenes"."""
    return [_reason(left_out, notes) for notes in left_out.notes([left_out.comparison])]


def _reason(runs: Runs, notes: list[Note]) -> str:
    note = next((note for note in notes if note.code in WHY_LEFT_OUT), None)
    if note is None:  # results of format 1 have only the notes' text
        return " ".join(note.text for note in notes).removesuffix(".") or "has no rank"
    arguments = dict(note.arguments)
    arguments.setdefault("of", arguments.get("most"))  # its name in format 2
    if "statistic" in arguments:
        arguments["statistic"] = runs.title_of(arguments["statistic"])
    if "tasks" in arguments:
        tasks = list(map(runs.results.appearance.label, arguments["tasks"]))
        arguments["tasks"] = f"the task{'s' if len(tasks) > 1 else ''} {listed(tasks, FEW_NAMED)}"
    return WHY_LEFT_OUT[note.code].format(**arguments)
