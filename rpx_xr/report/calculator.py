"""The JSON of RPX's calculator, with our additions under new keys."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from rpx_xr.errors import RpxError
from rpx_xr.notes import Note
from rpx_xr.protocol import MetricSpec
from rpx_xr.protocol.labels import DEFAULT_LABELS
from rpx_xr.report.data import Json, note_records, plain, plain_lists
from rpx_xr.report.datasets import OWN_DIMS
from rpx_xr.report.remarks import ABOUT_TIERS
from rpx_xr.report.results import OF_METRIC, OF_PHASE, PAIRED, RANKS, Results, Runs, transitions_of

# Of more transitions than 64 phases have, only those between neighbours are written.
MOST_TRANSITIONS = 2016
SHORT_PHASES = {"clutter": "clu", "interaction": "int", "clean": "cln"}
# The calculator's name for each term of the mixed design.
TERMS = {"phase": "phase", "tier": "diff", "interaction": "interaction"}
# The summary's variables that the calculator has no key for.
ADDED = (
    *("status", "phi_paired", "phi_rank", "worst_phase", "p_blocked"),
    *("f_statistic", "df1", "df2", "n_units", "condition_number"),
)
COMPARED = (
    *("shared_estimate", *RANKS, "n_shared_units", "own_rank_low", "own_rank_high", "unbeaten"),
    *(name.replace("ci_", "difference_") for name in PAIRED),
)


def document(results: Results) -> Json:
    summary = results.summary.dataset
    needed = {"status", "phi", "jedi", "transition", "phase", "metric"}
    is_cut = any(dim in summary and dim not in summary.dims for dim in OWN_DIMS)
    if summary and (is_cut or not needed <= {*summary.variables, *summary.dims}):
        raise RpxError(
            "The JSON needs the whole of summarize's result, selected only by its runs. Write "
            "a part of it as .csv, .md or .tex."
        )
    rules = {task: runs.rules for task, runs in results.by_task.items()}
    specs: Json = {}
    for spec in (_spec(spec) for each in rules.values() for spec in each.metrics):
        # Where tasks give one metric different windows, only `tasks` can tell them.
        specs[spec["name"]] = spec if specs.get(spec["name"], spec) == spec else None
    longest_first = sorted((each.phases for each in rules.values()), key=len, reverse=True)
    three = summary and all(len(phases) == 3 for phases in longest_first)
    return {
        "protocol": "three_phase_complete_case" if three else "complete_case",
        "metric_specs": specs,
        "phase_order": list(dict.fromkeys(phase for each in longest_first for phase in each)),
        "results": _results(results),
        "input_sha256": results.inputs[0]["sha256"] if len(results.inputs) == 1 else None,
        "tasks": {
            DEFAULT_LABELS["task"] if task is None else str(task): {
                "phase_order": list(each.phases),
                "metric_specs": {spec.name: _spec(spec) for spec in each.metrics},
                "weights": dict(zip((at.name for at in each.metrics), each.weights, strict=True)),
                "floor": each.floor,
                "baseline": plain(each.baseline),
                "relative_to": plain(each.relative_to),
                "log": [spec.name for spec in each.metrics if spec.log],
            }
            for task, each in rules.items()
        },
        "provenance": results.provenance(),
    }


def _spec(spec: MetricSpec) -> Json:
    fields = ("name", "direction", "best", "worst", "theoretical")
    return {field: getattr(spec, field) for field in fields} | {"description": spec.source}


def _results(results: Results) -> list[Json]:
    """In the order in which the runs first appear in the records, as the calculator has them."""
    n_rows: Counter[tuple[str, str]] = Counter()
    for run in (run for file in results.inputs for run in file["runs"]):
        n_rows[run["model"], run["task"]] += run["n_rows"]
    order, found = {key: number for number, key in enumerate(n_rows)}, {}
    for runs in results.by_task.values():
        labels = _records({dim: runs[dim].tolist() for dim in results.labels}, len(runs))
        for place, own, (scores, added) in zip(runs.places, labels, _of_task(runs), strict=True):
            model, task = (plain(own.pop(dim, DEFAULT_LABELS[dim])) for dim in ("model", "task"))
            others = {"labels": {dim: plain(label) for dim, label in own.items()}}
            run = {"model": model, "task": task, "input_rows": n_rows.get((model, task))}
            found[order.get((model, task), len(order)), place] = run | scores | others | added
    return [found[key] for key in sorted(found)]


def _of_task(runs: Runs) -> Iterator[tuple[Json, Json]]:
    """For each run: the calculator's keys, and ours."""
    results, rules = runs.results, runs.rules
    transitions, omission = _transition_keys(runs)
    summaries = _variables(runs, "summary", transition=list(transitions))
    intervals = _variables(runs, "bootstrap")
    groups = {name: _comparisons(runs, name) for name in ("comparison", "comparison_all_cells")}
    groups["means"] = _means(runs)
    phases, metrics = list(rules.phases), [spec.name for spec in rules.metrics]
    dropped = runs.dropped_scenes()
    for at, (run, notes) in enumerate(zip(summaries, runs.notes(), strict=True)):
        notes += omission
        added = {name: run.get(name) for name in ADDED}
        added["dropped_scenes"] = dropped[at] if run else None
        added["intervals"] = {
            statistic: {name: each[statistic] for name, each in intervals[at].items()}
            for statistic in results.resampled
        }
        added |= {name: each[at] for name, each in groups.items()}
        added["note_codes"] = note_records(notes)
        yield _scores(run, phases, metrics, transitions, notes), added


def _transition_keys(runs: Runs) -> tuple[dict[str, str], list[Note]]:
    """The key of each transition of a task that is written, and a note if that is not all."""
    phases, labels = runs.rules.phases, runs.results.summary.labels("transition").tolist()
    known, notes = transitions_of(phases), []
    pairs = {label: known[label] for label in labels if label in known}
    if (n := len(pairs)) > MOST_TRANSITIONS:
        neighbours = set(pairwise(map(str, phases)))
        pairs = {label: pair for label, pair in pairs.items() if pair in neighbours}
        notes = [Note.of("transitions_left_out", written=len(pairs), n=n)]
    short = SHORT_PHASES if SHORT_PHASES.keys() >= phases.keys() else {}
    keys = {label: "->".join(short.get(at, at) for at in pair) for label, pair in pairs.items()}
    return keys, notes


def _scores(
    run: Json, phases: list[Any], metrics: list[str], transitions: Json, notes: Sequence[Note]
) -> Json:
    # A phase that few models have is the task's, but enters no score.
    means = run.get("metric_mean", {})
    phases = [phase for phase in phases if set(means.get(str(phase), {}).values()) - {None}]
    jedi = None
    if run.get("jedi") is not None and phases:
        jedi = {
            "jedi": run["jedi"],
            "per_phase": {phase: run["jedi_phase"][str(phase)] for phase in phases},
            "n_cells": run["n_eff"] * len(phases),
            "n_out_of_bounds": run["n_out_of_bounds"],
        }
    return {
        "j_min": run.get("j_min"),
        "phi": _oneway(run, len(phases)),
        "phi_per_transition": {
            key: {
                "label": key,
                "phi": (phi := run["transition_phi"][label]),
                "eta2": None if phi is None else 1 - phi,
                "T2": run["transition_t2"][label],
                "p_value": run["transition_p"][label],
                "p_holm": run["transition_p_holm"][label],
                "n_eff": run["n_eff"],
            }
            for label, key in transitions.items()
            if run["phi"] is not None
        },
        "phi_interpretation": run.get("effect"),
        "phi_mixed": _mixed(run, len(phases), notes),
        "jedi": jedi,
        "metrics_used": metrics,
        "n_eff": run.get("n_eff"),
        "n_dropped": run.get("n_dropped"),
        "notes": [note.text for note in notes],
        "per_phase_metric_means": {
            metric: {phase: means[str(phase)][metric] for phase in phases}
            for metric in (metrics if run.get("n_eff") else ())
        },
    }


def _oneway(run: Json, n_phases: int) -> Json | None:
    if run.get("phi") is None:
        return None
    return {
        "phi_wilks": run["phi"],
        "phi_pillai": run["phi_pillai"],
        "phi_conservative": run["phi"],
        "p_value": run["p_value"],
        "n_eff": run["n_eff"],
        "K": int(run["n_metrics"]),
        "s": min(int(run["n_metrics"]), n_phases - 1),
        "wilks_lambda": run["wilks_lambda"],
        "pillai_V": run["pillai_trace"],
    }


def _mixed(run: Json, n_phases: int, notes: Sequence[Note]) -> Json | None:
    if not {*run.get("mixed_eta2", {}).values(), *run.get("tier_phi", {}).values()} - {None}:
        return None
    counts = {tier: n for tier, n in run["tier_count"].items() if n}
    of_tiers = {name[5:]: each for name, each in run.items() if name.startswith("tier_")}
    of_tiers |= {"p_value": run["tier_p"], "n_eff": counts}
    tiers = {tier: {name: each[tier] for name, each in of_tiers.items()} for tier in counts}
    return {
        "phi_per_tier": {
            tier: oneway | {"phi_paired": own["phi_paired"]}
            for tier, own in tiers.items()
            if (oneway := _oneway(own, n_phases))
        },
        **{
            f"{field}_{name}": run[f"mixed_{field}"][term]
            for field in ("eta2", "phi", "p")
            for term, name in TERMS.items()
        },
        "K": run["n_metrics"],
        "n_scenes": run["n_eff"],
        "tier_counts": counts,
        "notes": [note.text for note in notes if note.code in ABOUT_TIERS],
    }


def _comparisons(runs: Runs, group: str) -> Sequence[Json | None]:
    if not (columns := runs.results.ranking(group)):
        return [None] * len(runs)
    own = Runs(runs.results, runs.places, columns)
    found = {"statistic": plain_lists(own["ranked_by"])}
    found["reference"] = [plain(runs.results.reference)] * len(runs)
    return _records(found | {name: plain_lists(own[name]) for name in COMPARED}, len(runs))


def _means(runs: Runs) -> Sequence[Json | None]:
    """For each metric: its figures over all the phases, and under `phases` each phase's."""
    if not runs.results.means:
        return [None] * len(runs)
    runs.results.required_means()
    n, metrics = len(runs), {}

    def figures(names: Sequence[str], **at: int) -> dict[str, Any]:
        index: Any = (..., *at.values())
        return {name: plain_lists(runs.of("means", name, *at)[index]) for name in names}

    for spec, metric in runs.rules.metrics.items():
        phases = {
            str(phase): _records(figures(OF_PHASE, metric=metric, phase=place), n)
            for phase, place in runs.rules.phases.items()
        }
        overall = figures(OF_METRIC, metric=metric)
        metrics[spec.name] = _records(overall | {"phases": _records(phases, n)}, n)
    return _records(metrics, n)


def _variables(runs: Runs, name: str, **chosen: Sequence[str]) -> list[Json]:
    """Each run's variables of a group, as dicts by label. Of a dimension, only those `chosen`."""
    group, found = runs.results.analyses[name], {}
    for key in (str(key) for key in group.dataset if key not in ("notes", "note_codes", "dropped")):
        own = group.dataset.variables[key].dims
        dims = ["statistic"] if name == "bootstrap" else [dim for dim in OWN_DIMS if dim in own]
        values, labels = runs.of(name, key, *dims), [group.labels(at).astype(str) for at in dims]
        if dims and dims[0] in chosen:
            kept = np.isin(labels[0], chosen[dims[0]])
            values, labels[0] = values[:, kept], labels[0][kept]
        found[key] = _labelled(plain_lists(values), [each.tolist() for each in labels])
    return _records(found, len(runs))


def _labelled(rows: list[Any], labels: Sequence[Sequence[str]]) -> list[Any]:
    if not labels:
        return rows
    return [dict(zip(labels[0], _labelled(row, labels[1:]), strict=True)) for row in rows]


def _records(columns: Mapping[Any, Iterable[Any]], n_runs: int) -> list[Json]:
    rows = zip(*columns.values(), strict=True) if columns else [()] * n_runs
    return [dict(zip(columns, row, strict=True)) for row in rows]
