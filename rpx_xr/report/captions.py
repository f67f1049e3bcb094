"""Plain sentences that state the protocol and the methods. Each format escapes them itself."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rpx_xr.errors import count
from rpx_xr.protocol import MetricSpec
from rpx_xr.report import columns, remarks
from rpx_xr.report.formatting import joined, level, listed
from rpx_xr.report.groups import Rules
from rpx_xr.report.results import PLACE, Results, Row

METHODS = {
    "inversion": "test inversion for Φ, percentiles for the others",
    "percentile": "percentile method",
    "basic": "basic method",
    "bca": "BCa method",
}
UNNAMED_PROTOCOL = "custom"
MOST_LABELS = 12
P_BEST = "P(best) is the share of resamples won."


def benchmark(results: Results) -> str:
    """The protocol's name, if it has one."""
    name = results.protocol.name if results.protocol else UNNAMED_PROTOCOL
    return "" if name == UNNAMED_PROTOCOL else name


def protocol(results: Results, task: Any) -> str:
    rules, facts = results.rules(task), []
    if rules.phases:
        weighted = len({spec.weight for spec in rules.metrics}) > 1
        metrics = [_metric(spec, weighted) for spec in rules.metrics]
        facts += [f"phases {listed(list(map(str, rules.phases)), MOST_LABELS)}"]
        facts += [f"metrics{' (best → worst)' * rules.has_windows} {listed(metrics, None)}"]
    if rules.floor:
        facts.append(f"JEDI floor {rules.floor:g}")
    name = f"Protocol {benchmark(results)}".strip()
    if not facts:
        return f"{name}." if benchmark(results) else ""
    return f"{name}: {'; '.join(facts)}."


def scaling(results: Results, task: Any) -> str:
    rules = results.rules(task)
    return joined(
        f"Each cell is divided by {rules.relative_to}'s{', except in JEDI' * rules.has_windows}."
        * (rules.relative_to != ""),
        "A log metric has geometric means, and ratios for changes."
        * any(spec.log for spec in rules.metrics),
    )


def means(results: Results, task: Any, *, changes: bool) -> str:
    rules, options = results.rules(task), results.options("means")
    return joined(
        scaling(results, task),
        f"A change is from the phase {rules.baseline}, paired on the scenes that have both."
        * changes,
        f"Means use every cell, and have {level(options['confidence_level'])} t intervals over "
        f"{_units(results, task, options)} (score intervals where every cell is 0 or 1)."
        if "confidence_level" in options
        else "",
    )


def of_leaderboard(
    results: Results, rows: Sequence[Row], shown: Collection[str], resampled: Collection[str]
) -> str:
    """The methods behind the statistics that a leaderboard shows."""
    task, sentences = rows[0].get("task"), []
    rules = results.rules(task)
    if results.has_means:
        n_cells = results.n_cells[[row[PLACE] for row in rows]]
        sentences += [
            _worst_phase(rules),
            means(results, task, changes=columns.has_changes(results, task)),
            "The runs differ in their cells: only a ranking takes those that they share."
            * bool((n_cells != n_cells[0]).any()),
        ]
    sentences.append(remarks.averaging(results.inputs, task))
    if any(name in resampled for name in shown):
        sentences.append(intervals(results, task))
    if "phi" in shown and "p_value" in rows[0]:
        units = _units(results, task, results.options("summary"), tiers=False)
        on_means = " on cluster means" * (units == "clusters")
        sentences += [
            "effect gives the labels that Φ's interval spans." * ("phi_low" in rows[0]),
            f"p tests the phase effect (Hotelling's T²{on_means}).",
            f"† marks p_blocked, by sign flips of whole {units}, where T² is unavailable."
            * any(map(columns.is_blocked, rows)),
        ]
    return joined(*sentences)


def intervals(results: Results, task: Any) -> str:
    options = results.options("bootstrap")
    if "method" not in options:
        return ""
    return (
        f"Scores have {level(options['confidence_level'])} intervals from "
        f"{count(options['n_resamples'], 'resample')} of {_units(results, task, options)} "
        f"(seed {options['seed']}): {METHODS[options['method']]}."
    )


def ranks(results: Results, row: Row, group: str) -> str:
    """Of the board that has this row."""
    options, comparison = results.options(group), results.groups[group]
    if "confidence_level" not in options:
        return ""
    units = _units(results, row.get("task"), options, tiers=False)
    if "n_flips" not in comparison:  # format 1
        test = f"{count(options['n_resamples'], 'resample')} of {units}, seed {options['seed']}"
    elif n_flips := results.flat(comparison["n_flips"])[row[PLACE]]:
        test = f"{n_flips:,} sign flips of whole {units}, seed {options['seed']}"
    else:
        test = f"paired t-tests over {units} with Bonferroni's correction"
    scope = "A range holds for all models at once"
    scope += ", and an own range for that model alone" * ("own_rank_low" in comparison)
    if results.reference is not None:
        scope = f"Differences are from {results.reference}, and are adjusted for their number"
        scope += "; a range holds for its model alone" * ("n_flips" in comparison)
    return (
        f"Ranks are on the data that all ranked models share. {scope} "
        f"({level(options['confidence_level'])}, from {test})."
    )


def basis(ranked: Sequence[Row]) -> str:
    """What a comparison rests on, as `8 models on 100 shared scenes`."""
    if not ranked:
        return "no model that can be ranked"
    n_shared, n_units = ranked[0]["n_shared"], ranked[0]["n_shared_units"]
    clusters = f" in {count(n_units, 'cluster')}" if n_units < n_shared else ""
    selected = max(row["rank_high"] for row in ranked) > len(ranked)
    models = f"{len(ranked):,} of the ranked models" if selected else count(len(ranked), "model")
    return f"{models} on {count(n_shared, 'shared scene')}{clusters}"


def _worst_phase(rules: Rules) -> str:
    if rules.has_windows or not rules.metrics:
        return ""
    name = rules.metrics[0].name
    if rules.lacks_direction:
        return (
            f"For an order and the worst phase, give {name} a direction: --maximize or --minimize."
        )
    return f"The worst phase is that of {name}." * (min(len(rules.metrics), len(rules.phases)) > 1)


def _metric(spec: MetricSpec, weighted: bool) -> str:
    if spec.best is None:
        return spec.name + f" ({spec.direction} is better)" * bool(spec.direction)
    weight = f" (weight {spec.weight:.10g})" if weighted else ""
    return f"{spec.name} {spec.best:.10g} → {spec.worst:.10g}{weight}"


def _units(results: Results, task: Any, options: Mapping[str, Any], *, tiers: bool = True) -> str:
    """One task with clusters is enough for "cluster" to be recorded, so the counts decide."""
    if options.get("by") == "scene":
        return "scenes"
    if options.get("by") == "tier" and tiers:
        return "scenes within tiers"
    clustered = results.has_clusters(task)
    if clustered is None and options.get("by") == "cluster":
        mixed = "clusters where the task has them, else scenes"
        return mixed if len(results.labels.get("task", ())) > 1 else "clusters"
    return "clusters" if clustered else "scenes"
