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
from rpx_xr.report.datasets import INNER_DIMS
from rpx_xr.report.frames import LATER_OF_METRIC, LATER_OF_PHASE
from rpx_xr.report.labels import transitions_of
from rpx_xr.report.remarks import ABOUT_TIERS
from rpx_xr.report.results import OF_METRIC, OF_PHASE, PAIRED, RANKS, Results
from rpx_xr.report.rules import Rules
from rpx_xr.report.runs import Runs

# Of more transitions than 64 phases have, only those between neighbours are written.
MOST_TRANSITIONS = 2016
# The calculator's own short names, in the keys of transitions.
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
    "mean_rank",
    *(name.replace("ci_", "difference_") for name in PAIRED),
)


def document(results: Results) -> Json:
    summary = results.summary.dataset
    needed = {"status", "phi", "jedi", "transition", "phase", "metric"}
    is_cut = any(dim in summary and dim not in summary.dims for dim in INNER_DIMS)
    if summary and (is_cut or not needed <= {*summary.variables, *summary.dims}):
        raise RpxError(
            "The JSON needs the whole of summarize's result, selected only by its runs. Write "
            "a part of it as .csv, .md or .tex."
        )
    task_rules = [runs.rules for runs in results.by_task.values() if not runs.is_group]
    specs: Json = {}
    for spec in (_spec(spec) for rules in task_rules for spec in rules.metrics):
        # Where tasks give one metric different windows, only `tasks` can tell them.
        specs[spec["name"]] = spec if specs.get(spec["name"], spec) == spec else None
    longest_first = sorted((rules.phases for rules in task_rules), key=len, reverse=True)
    has_three_phases = summary and all(len(phases) == 3 for phases in longest_first)
    return {
        "protocol": "three_phase_complete_case" if has_three_phases else "complete_case",
        "metric_specs": specs,
        "phase_order": list(dict.fromkeys(phase for phases in longest_first for phase in phases)),
        "results": _results(results),
        "input_sha256": results.inputs[0]["sha256"] if len(results.inputs) == 1 else None,
        "tasks": {
            DEFAULT_LABELS["task"] if task is None else str(task): _rules(runs.rules) | _group(runs)
            for task, runs in results.by_task.items()
        },
        "provenance": results.provenance(),
    }


def _rules(rules: Rules) -> Json:
    return {
        "phase_order": list(rules.phases),
        "metric_specs": {spec.name: _spec(spec) for spec in rules.metrics},
        "weights": dict(zip((spec.name for spec in rules.metrics), rules.weights, strict=True)),
        "floor": rules.floor,
        "baseline": plain(rules.baseline),
        "relative_to": plain(rules.relative_to),
        "log": [spec.name for spec in rules.metrics if spec.log],
    }


def _group(runs: Runs) -> Json:
    if not runs.is_group:
        return {}
    return {
        "group_tasks": runs.read_tasks,
        "weighting": runs.results.group_options.get("weighting"),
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
        for place, named, (scores, added) in zip(runs.places, labels, _of_task(runs), strict=True):
            model, task = (plain(named.pop(dim, DEFAULT_LABELS[dim])) for dim in ("model", "task"))
            others = {"labels": {dim: plain(label) for dim, label in named.items()}}
            run = {"model": model, "task": task, "input_rows": n_rows.get((model, task))}
            # Groups were never read, so they come last.
            found[order.get((model, task), len(order)), runs.is_group, place] = (
                run | scores | others | added
            )
    return [found[key] for key in sorted(found)]


def _of_task(runs: Runs) -> Iterator[tuple[Json, Json]]:
    """For each run: the calculator's keys, and ours."""
    results, rules = runs.results, runs.rules
    transitions, omission = _transition_keys(runs)
    summaries = _variables(runs, "summary", transition=list(transitions))
    summaries = [{}] * len(runs) if runs.is_group else summaries
    intervals = _variables(runs, "bootstrap")
    by_run = {name: _comparisons(runs, name) for name in ("comparison", "comparison_all_cells")}
    by_run["means"] = _means(runs)
    by_run |= {name: plain_lists(runs[name]) for name in results.descriptions()}
    phases, metrics = list(rules.phases), [spec.name for spec in rules.metrics]
    dropped = runs.dropped_scenes()
    for row, (run, notes) in enumerate(zip(summaries, runs.notes(), strict=True)):
        notes += omission
        added = {name: run.get(name) for name in ADDED}
        added["dropped_scenes"] = dropped[row] if run else None
        added["intervals"] = {
            statistic: {name: values[statistic] for name, values in intervals[row].items()}
            for statistic in results.resampled
        }
        added |= {name: values[row] for name, values in by_run.items()}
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
    keys = {label: "->".join(map(short.get, pair, pair)) for label, pair in pairs.items()}
    return keys, notes


def _scores(
    run: Json, phases: list[Any], metrics: list[str], transitions: Json, notes: Sequence[Note]
) -> Json:
    """The calculator's keys, from a run's variables of the summary."""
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
            if run.get("phi") is not None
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
    """The one-way design: the effect of the phase alone."""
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
    """The mixed design: phase × tier."""
    if not {*run.get("mixed_eta2", {}).values(), *run.get("tier_phi", {}).values()} - {None}:
        return None
    counts = {tier: n for tier, n in run["tier_count"].items() if n}
    of_tiers = {name.removeprefix("tier_"): run[name] for name in run if name.startswith("tier_")}
    of_tiers |= {"p_value": run["tier_p"], "n_eff": counts}
    tiers = {tier: {name: values[tier] for name, values in of_tiers.items()} for tier in counts}
    return {
        "phi_per_tier": {
            tier: oneway | {"phi_paired": values["phi_paired"]}
            for tier, values in tiers.items()
            if (oneway := _oneway(values, n_phases))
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


def _comparisons(runs: Runs, analysis: str) -> Sequence[Any]:
    if not (columns := runs.results.ranking(analysis)):
        return [None] * len(runs)
    ranking = Runs(runs.results, runs.places, columns)
    found = {"statistic": plain_lists(ranking["ranked_by"])}
    found["reference"] = [plain(runs.results.reference)] * len(runs)
    return _records(found | {name: plain_lists(ranking[name]) for name in COMPARED}, len(runs))


def _means(runs: Runs) -> Sequence[Json | None]:
    """For each metric: its figures over all the phases, and under `phases` each phase's."""
    if not runs.results.means:
        return [None] * len(runs)
    runs.results.required_means()
    n_runs, metrics = len(runs), {}

    def figures(names: Sequence[str], **places: int) -> dict[str, Any]:
        index: Any = (..., *places.values())
        return {name: plain_lists(runs.variable("means", name, *places)[index]) for name in names}

    for spec, metric in runs.rules.metrics.items():
        phases = {
            str(phase): _records(
                figures([*OF_PHASE, *LATER_OF_PHASE], metric=metric, phase=place), n_runs
            )
            for phase, place in runs.rules.phases.items()
        }
        overall = figures([*OF_METRIC, *LATER_OF_METRIC], metric=metric)
        metrics[spec.name] = _records(overall | {"phases": _records(phases, n_runs)}, n_runs)
    return _records(metrics, n_runs)


def _variables(runs: Runs, analysis: str, **chosen: Sequence[str]) -> list[Json]:
    """Each run's variables of an analysis, as dicts by label. Of a dimension, only the `chosen`."""
    arrays, found = runs.results.analyses[analysis], {}
    for name in map(str, arrays.dataset):
        if name in ("notes", "note_codes", "dropped"):
            continue
        dims = [dim for dim in INNER_DIMS if dim in arrays.dataset.variables[name].dims]
        dims = ["statistic"] if analysis == "bootstrap" else dims
        values = runs.variable(analysis, name, *dims)
        labels = [arrays.labels(dim).astype(str) for dim in dims]
        if dims and dims[0] in chosen:
            kept = np.isin(labels[0], chosen[dims[0]])
            values, labels[0] = values[:, kept], labels[0][kept]
        found[name] = _labelled(plain_lists(values), [along.tolist() for along in labels])
    return _records(found, len(runs))


def _labelled(rows: list[Any], labels: Sequence[Sequence[str]]) -> list[Any]:
    """Nested lists as nested dicts, with `labels` as the keys at each depth."""
    if not labels:
        return rows
    return [dict(zip(labels[0], _labelled(row, labels[1:]), strict=True)) for row in rows]


def _records(columns: Mapping[Any, Iterable[Any]], n_runs: int) -> list[Json]:
    """A dict for each run, from a list for each key."""
    rows = zip(*columns.values(), strict=True) if columns else [()] * n_runs
    return [dict(zip(columns, row, strict=True)) for row in rows]
