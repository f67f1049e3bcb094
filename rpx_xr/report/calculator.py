"""The JSON of RPX's calculator, with our additions under new keys."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from rpx_xr.errors import RpxError
from rpx_xr.notes import Note
from rpx_xr.protocol import MetricSpec
from rpx_xr.protocol.labels import DEFAULT_LABELS
from rpx_xr.report.data import Json, note_records, plain, provenance
from rpx_xr.report.groups import (
    GROUPS,
    OF_METRIC,
    OF_PHASE,
    OWN_DIMS,
    PAIRED,
    Rules,
    transitions_of,
)
from rpx_xr.report.remarks import ABOUT_TIERS
from rpx_xr.report.results import ALL_CELLS, PLACE, RANKS, UNNAMED_TASK, Results, Row

# Of more transitions than 64 phases have, only those between neighbours are written.
MOST_TRANSITIONS = 2016
SHORT_PHASES = {"clutter": "clu", "interaction": "int", "clean": "cln"}
# The calculator's name for each term of the mixed design.
TERMS = {"phase": "phase", "tier": "diff", "interaction": "interaction"}
# The summary's variables that the calculator has no key for.
ADDED = (
    "status",
    "phi_paired",
    "phi_rank",
    "worst_phase",
    "p_blocked",
    "f_statistic",
    "df1",
    "df2",
    "n_units",
    "condition_number",
)
COMPARED = (
    *("shared_estimate", *RANKS, "n_shared_units", "own_rank_low", "own_rank_high", "unbeaten"),
    *(name.replace("ci_", "difference_") for name in PAIRED),
)


def document(results: Results) -> Json:
    rules = {task: results.rules(task) for task in results.tasks}
    specs: Json = {}
    for spec in (_spec(spec) for each in rules.values() for spec in each.metrics):
        # Where tasks give one metric different windows, only `tasks` can tell them.
        specs[spec["name"]] = spec if specs.get(spec["name"], spec) == spec else None
    longest_first = sorted((each.phases for each in rules.values()), key=len, reverse=True)
    three = bool(results.summary) and all(len(phases) == 3 for phases in longest_first)
    return {
        "protocol": "three_phase_complete_case" if three else "complete_case",
        "metric_specs": specs,
        "phase_order": list(dict.fromkeys(phase for each in longest_first for phase in each)),
        "results": list(_runs(results, rules)),
        "input_sha256": results.inputs[0]["sha256"] if len(results.inputs) == 1 else None,
        "tasks": {
            UNNAMED_TASK if task is None else str(task): {
                "phase_order": each.phases,
                "metric_specs": {spec.name: _spec(spec) for spec in each.metrics},
                "weights": {spec.name: spec.weight for spec in each.metrics},
                "floor": each.floor,
                "baseline": plain(each.baseline),
                "relative_to": plain(each.relative_to),
                "log": [spec.name for spec in each.metrics if spec.log],
            }
            for task, each in rules.items()
        },
        "provenance": provenance(
            results.attrs, {group: results.options(group) for group in results.groups}
        ),
    }


def _spec(spec: MetricSpec) -> Json:
    fields = ("name", "direction", "best", "worst", "theoretical")
    return {field: getattr(spec, field) for field in fields} | {"description": spec.source}


def _runs(results: Results, rules: Mapping[Any, Rules]) -> Iterator[Json]:
    """In the order in which the runs first appear in the records, as the calculator has them."""
    n_rows: Counter[tuple[str, str]] = Counter()
    for run in (run for file in results.inputs for run in file["runs"]):
        n_rows[run["model"], run["task"]] += run["n_rows"]
    order = {key: place for place, key in enumerate(n_rows)}
    transitions = {task: _written_transitions(results, own.phases) for task, own in rules.items()}
    written = [label for keys, _ in transitions.values() for label in keys]
    summary = _Group(results, "summary", transition=written)
    bootstrap, means = _Group(results, "bootstrap"), _Group(results, "means")
    for row in sorted(results.rows, key=lambda row: (order.get(_key(row), len(order)), row[PLACE])):
        run, intervals, notes = summary.of(row), bootstrap.of(row), results.notes(row, GROUPS)
        own, (keys, omission) = rules[row.get("task")], transitions[row.get("task")]
        notes += omission
        model, task = map(plain, _key(row))
        others = [dim for dim in results.run_dims if dim not in ("model", "task")]
        yield {
            "model": model,
            "task": task,
            "input_rows": n_rows.get(_key(row)),
            **_scores(run, own, keys, notes),
            "labels": {dim: plain(row[dim]) for dim in others},
            **{name: run.get(name) for name in ADDED},
            "dropped_scenes": results.dropped_scenes(row) if run else None,
            "intervals": {
                statistic: {name: at[statistic] for name, at in intervals.items()}
                for statistic in intervals.get("estimate", ())
            },
            "comparison": _comparison(results, row, ""),
            "comparison_all_cells": _comparison(results, row, ALL_CELLS),
            "means": _means(means.of(row), own),
            "note_codes": note_records(notes),
        }


def _key(row: Row) -> tuple[Any, Any]:
    return row.get("model", DEFAULT_LABELS["model"]), row.get("task", UNNAMED_TASK)


def _written_transitions(
    results: Results, phases: Sequence[Any]
) -> tuple[dict[str, str], list[Note]]:
    """The key of each transition of a task that is written, and a note if that is not all."""
    summary, known = results.summary, transitions_of(phases)
    labels = summary.get_index("transition") if summary and "transition" in summary.dims else ()
    pairs, notes = {label: known[label] for label in labels if label in known}, []
    if (n := len(pairs)) > MOST_TRANSITIONS:
        neighbours = set(pairwise(map(str, phases)))
        pairs = {label: pair for label, pair in pairs.items() if pair in neighbours}
        notes = [Note.of("transitions_left_out", written=len(pairs), n=n)]
    short = SHORT_PHASES if SHORT_PHASES.keys() >= set(phases) else {}
    return {
        label: "->".join(short.get(phase, phase) for phase in pair) for label, pair in pairs.items()
    }, notes


def _scores(run: Json, rules: Rules, transitions: Mapping[str, str], notes: Sequence[Note]) -> Json:
    n_eff = run.get("n_eff")
    # A phase that few models have is the task's, but enters no score.
    means = run.get("metric_mean", {})
    phases = [phase for phase in rules.phases if set(means.get(str(phase), {}).values()) - {None}]
    metrics = [spec.name for spec in rules.metrics]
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
        "phi_per_transition": _transitions(run, transitions),
        "phi_interpretation": run.get("effect"),
        "phi_mixed": _mixed(run, len(phases), notes),
        "jedi": jedi,
        "metrics_used": metrics,
        "n_eff": n_eff,
        "n_dropped": run.get("n_dropped"),
        "notes": [note.text for note in notes],
        "per_phase_metric_means": {
            metric: {phase: run["metric_mean"][str(phase)][metric] for phase in phases}
            for metric in (metrics if n_eff else ())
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


def _transitions(run: Json, keys: Mapping[str, str]) -> Json:
    if run.get("phi") is None:
        return {}
    return {
        key: {
            "label": key,
            "phi": (phi := run["transition_phi"][label]),
            "eta2": None if phi is None else 1 - phi,
            "T2": run["transition_t2"][label],
            "p_value": run["transition_p"][label],
            "p_holm": run["transition_p_holm"][label],
            "n_eff": run["n_eff"],
        }
        for label, key in keys.items()
    }


def _mixed(run: Json, n_phases: int, notes: Sequence[Note]) -> Json | None:
    counts = {tier: n for tier, n in run.get("tier_count", {}).items() if n}
    found = [*run.get("mixed_eta2", {}).values(), *run.get("tier_phi", {}).values()]
    if all(value is None for value in found):
        return None
    sources = {"p_value": "tier_p", "n_eff": "tier_count"} | {
        name: f"tier_{name}"
        for name in ("phi", "phi_paired", "phi_pillai", "n_metrics", "wilks_lambda", "pillai_trace")
    }
    tiers = {tier: {name: run[source][tier] for name, source in sources.items()} for tier in counts}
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


def _comparison(results: Results, row: Row, prefix: str) -> Json | None:
    if prefix + "ranked_by" not in row:
        return None
    found = {"statistic": row[prefix + "ranked_by"], "reference": results.reference}
    found |= {name: row.get(prefix + name) for name in COMPARED}
    return {key: plain(value) for key, value in found.items()}


def _means(run: Json, rules: Rules) -> Json | None:
    """For each metric: its figures over all the phases, and under `phases` each phase's."""
    if not run:
        return None
    return {
        spec.name: {name: run[name][spec.name] for name in OF_METRIC}
        | {
            "phases": {
                phase: {name: run[name][phase][spec.name] for name in OF_PHASE}
                for phase in map(str, rules.phases)
            }
        }
        for spec in rules.metrics
    }


class _Group:
    """A group's variables for one run at a time, as dicts by label."""

    def __init__(self, results: Results, name: str, **labels: Sequence[str]) -> None:
        self.variables: dict[str, tuple[np.ndarray, list[list[str]]]] = {}
        group = results.groups.get(name)
        if group is None:
            return
        if name == "means":
            results.required_means()
        whole = name != "summary" or (
            {"status", "phi", "jedi", "transition"} <= group.variables.keys()
            and all(dim in group.dims for dim in OWN_DIMS if dim in group.coords)
        )
        if not whole:
            raise RpxError(
                "The JSON needs the whole of summarize's result, selected only by its runs. Write "
                "a part of it as .csv, .md or .tex."
            )
        group = group.drop_vars(["notes", "note_codes", "dropped"], errors="ignore")
        group = group.isel({dim: group.get_index(dim).isin(own) for dim, own in labels.items()})
        for key, variable in group.items():
            dims = [dim for dim in OWN_DIMS if dim in variable.dims]
            texts = [[str(label) for label in group[dim].values.tolist()] for dim in dims]
            self.variables[str(key)] = results.flat(variable, *dims), texts

    def of(self, row: Row) -> Json:
        return {
            name: _labelled(values[row[PLACE], ...].tolist(), labels)
            for name, (values, labels) in self.variables.items()
        }


def _labelled(values: Any, labels: Sequence[Sequence[str]]) -> Any:
    if not labels:
        return plain(values)
    pairs = zip(labels[0], values, strict=True)
    return {label: _labelled(each, labels[1:]) for label, each in pairs}
