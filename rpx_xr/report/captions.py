"""Plain sentences that state the protocol and the methods. Each format escapes them itself."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rpx_xr.errors import count
from rpx_xr.protocol import MetricSpec
from rpx_xr.report import columns
from rpx_xr.report.formatting import joined, level, listed, title
from rpx_xr.report.groups import Rules
from rpx_xr.report.results import PLACE, Results, Row

METHODS = {"inversion": "test inversion", "bca": "BCa"}
UNNAMED_PROTOCOL = "custom"
MOST_LABELS = 12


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


def of_cells(results: Results, task: Any) -> list[str]:
    rules = results.rules(task)
    return [
        results.averaging[task],
        f"Each cell is divided by {rules.relative_to}'s{', except in JEDI' * rules.has_windows}."
        * (rules.relative_to != ""),
        f"Means of {listed(logs)} are geometric."
        if (logs := [spec.name for spec in rules.metrics if spec.log])
        else "",
    ]


def of_means(results: Results, rows: Sequence[Row], *, changes: bool) -> list[str]:
    task, options = rows[0].get("task"), results.options("means")
    sentences = of_cells(results, task)
    if changes:
        codes = {note.code for row in rows for note in results.notes(row, ["means"])}
        pairing = ", on the scenes that both have" + " if those are enough" * ("unpaired" in codes)
        baseline = f"the phase {results.rules(task).baseline}"
        sentences.append(f"Changes are from {baseline}{pairing * is_ragged(results, rows)}.")
    if "confidence_level" in options:
        sentences.append(
            f"Means have {level(options['confidence_level'])} t intervals over "
            f"{_units(results, task, options)}{_if_binary(results, rows)}."
        )
    return sentences


def _if_binary(results: Results, rows: Sequence[Row]) -> str:
    """The exception to a method for means, if some run may have it."""
    if not results.has_means or results.rules(rows[0].get("task")).relative_to != "":
        return ""
    places = [row[PLACE] for row in rows]
    means = results.flat(results.groups["means"]["phase_mean"], "phase", "metric")[places]
    n_cells = results.n_cells[places]
    is_binary = (may_be_binary(means, n_cells) | (n_cells == 0)).all(axis=1) & n_cells.any(axis=1)
    return " (Wilson's for cells of 0 or 1)" * bool(is_binary.any())


def may_be_binary(means: np.ndarray, n_cells: np.ndarray) -> np.ndarray:
    """Where a mean could be that of cells of 0 or 1."""
    hits = np.clip(means, 0, 1) * n_cells
    return (means >= 0) & (means <= 1) & np.isclose(hits, hits.round(), rtol=1e-12, atol=0)


def is_ragged(results: Results, rows: Sequence[Row]) -> bool:
    """Whether some of a task's runs, or some of their phases, lack scenes that others have."""
    counts = {(row.get("n_eff"), row.get("n_dropped")) for row in rows}
    if results.has_means:
        n_cells = results.n_cells[[row[PLACE] for row in rows]]
        if len(np.unique(n_cells[:, n_cells.any(axis=0)])) > 1:
            return True
    return len(counts) > 1 or any(n_dropped for _, n_dropped in counts)


def of_statistics(results: Results, rows: Sequence[Row], names: Sequence[str]) -> list[str]:
    """Where the intervals of these columns come from."""
    task, options = rows[0].get("task"), results.options("bootstrap")
    resampled = [name for name in names if name in results.resampled]
    of_metrics = [name for name in names if name not in resampled and f"{name}_low" in rows[0]]
    changes = any(name.startswith("change[") for name in of_metrics)
    sentences = of_means(results, rows, changes=changes) if of_metrics else of_cells(results, task)
    if not resampled or "method" not in options:
        return sentences
    methods: dict[str, list[str]] = {}
    for name in resampled:
        is_phi = "phi" in name.partition("[")[0]
        method = METHODS.get(options["method"], options["method"])
        if options["method"] == "inversion" and not is_phi:
            method = "percentile" + _if_binary(results, rows)
        methods.setdefault(method, []).append("Φ" if is_phi else title(name))
    used = (f"{method} for {listed(list(dict.fromkeys(own)))}" for method, own in methods.items())
    return [
        *sentences,
        f"Scores have {level(options['confidence_level'])} intervals from "
        f"{count(options['n_resamples'], 'resample')} of {_units(results, task, options)} "
        f"(seed {options['seed']}): {', '.join(used)}.",
    ]


def of_leaderboard(results: Results, rows: Sequence[Row], shown: Sequence[str]) -> str:
    task, shown = rows[0].get("task"), columns.known(rows, shown)
    sentences = of_statistics(results, rows, shown)
    if results.has_means:
        sentences.insert(0, _worst_phase(results.rules(task)))
        if is_ragged(results, rows) and (scores := [n for n in ("j_min", "phi") if n in shown]):
            names = " and ".join(map(title, scores))
            sentences.append(f"Means are of all of a run's cells, {names} of its kept scenes.")
    if "phi" in shown and "p_value" in rows[0]:
        units = _units(results, task, results.options("summary"), tiers=False)
        hotelling = "Hotelling's T²" + " on cluster means" * (units == "clusters")
        tests = [hotelling] * any(not np.isnan(row["p_value"]) for row in rows)
        tests += [f"†: p_blocked, by sign flips of whole {units}"] * any(
            map(columns.is_blocked, rows)
        )
        sentences.append(f"p tests the phase effect ({'; '.join(tests)})." * bool(tests))
    return joined(*sentences)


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
    scope += ", an own range for that model alone" * ("own_rank_low" in comparison)
    if results.reference is not None:
        scope = f"Differences are from {results.reference}, and are adjusted for their number"
        scope += "; a range holds for its model alone" * ("n_flips" in comparison)
    return f"{scope} ({level(options['confidence_level'])}, from {test})."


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
