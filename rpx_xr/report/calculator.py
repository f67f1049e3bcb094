"""The JSON of RPX's calculator, with our additions under new keys. See docs/calculator.md."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations
from typing import Any

import numpy as np

from rpx_xr.errors import RpxError
from rpx_xr.protocol import MetricSpec
from rpx_xr.protocol.labels import DEFAULT_LABELS
from rpx_xr.report.columns import UNNAMED_TASK, Row, grouped
from rpx_xr.report.results import OWN_DIMS, PAIRED, RANKS, Results
from rpx_xr.report.rules import Rules
from rpx_xr.report.strict_json import Json, json_text, plain, provenance

SHORT_PHASES = {"clutter": "clu", "interaction": "int", "clean": "cln"}
# The calculator's name for each term of the mixed design.
TERMS = {"phase": "phase", "tier": "diff", "interaction": "interaction"}
# The summary's variables that the calculator has no key for.
ADDED = (
    "status",
    "phi_paired",
    "worst_phase",
    "p_blocked",
    "f_statistic",
    "df1",
    "df2",
    "n_units",
    "condition_number",
)
_ABOUT_TIERS = re.compile(r"The tier|No .{1,8} for tier|No test of the mixed design")


def render(results: object) -> str:
    return json_text(_document(Results.of(results)))


def _document(results: Results) -> Json:
    rules = {task: Rules.of(results, task) for task in results.tasks}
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
    summary, bootstrap = _Group(results, "summary"), _Group(results, "bootstrap")
    rows = [row for rows in grouped(results, []) for row in rows]
    for row in sorted(rows, key=lambda row: (order.get(_key(row), len(order)), row["_place"])):
        run, intervals = summary.of(row), bootstrap.of(row)
        model, task = map(plain, _key(row))
        others = [dim for dim in results.run_dims if dim not in ("model", "task")]
        yield {
            "model": model,
            "task": task,
            "input_rows": n_rows.get(_key(row)),
            **_scores(run, rules[row.get("task")], row["notes"]),
            "labels": {dim: plain(row[dim]) for dim in others},
            **{name: run.get(name) for name in ADDED},
            "dropped_scenes": run.get("dropped"),
            "intervals": {
                statistic: {
                    name: at[statistic] for name, at in intervals.items() if name != "notes"
                }
                for statistic in intervals.get("estimate", ())
            },
            "comparison": _comparison(results, row),
        }


def _key(row: Row) -> tuple[Any, Any]:
    return row.get("model", DEFAULT_LABELS["model"]), row.get("task", UNNAMED_TASK)


def _scores(run: Json, rules: Rules, notes: str) -> Json:
    phases, n_eff = rules.phases, run.get("n_eff")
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
        "phi_per_transition": _transitions(run, phases),
        "phi_interpretation": run.get("effect"),
        "phi_mixed": _mixed(run, len(phases)),
        "jedi": jedi,
        "metrics_used": metrics,
        "n_eff": n_eff,
        "n_dropped": run.get("n_dropped"),
        "notes": notes.splitlines(),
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


def _transitions(run: Json, phases: Sequence[Any]) -> Json:
    if run.get("phi") is None:
        return {}
    short = SHORT_PHASES if SHORT_PHASES.keys() >= set(phases) else {}
    labels = {
        f"{one}->{other}": f"{short.get(one, one)}->{short.get(other, other)}"
        for one, other in permutations(phases, 2)
    }
    return {
        labels[pair]: {
            "label": labels[pair],
            "phi": phi,
            "eta2": None if phi is None else 1 - phi,
            "T2": run["transition_t2"][pair],
            "p_value": run["transition_p"][pair],
            "p_holm": run["transition_p_holm"][pair],
            "n_eff": run["n_eff"],
        }
        for pair, phi in run["transition_phi"].items()
        if pair in labels
    }


def _mixed(run: Json, n_phases: int) -> Json | None:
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
        "notes": [note for note in (run["notes"] or "").splitlines() if _ABOUT_TIERS.match(note)],
    }


def _comparison(results: Results, row: Row) -> Json | None:
    if results.comparison is None:
        return None
    names = ["shared_estimate", *RANKS, "n_shared", "n_shared_units"]
    found = {"statistic": results.ranked_by, "reference": results.reference}
    names += [name.replace("ci_", "difference_") for name in PAIRED]
    return {key: plain(value) for key, value in (found | {n: row.get(n) for n in names}).items()}


class _Group:
    """A group's variables for one run at a time, as dicts by label."""

    def __init__(self, results: Results, name: str) -> None:
        self.variables: dict[str, tuple[np.ndarray, list[list[str]]]] = {}
        group = results.groups.get(name)
        if group is None:
            return
        whole = name == "bootstrap" or (
            {"status", "phi", "jedi", "transition"} <= group.variables.keys()
            and all(dim in group.dims for dim in OWN_DIMS if dim in group.coords)
        )
        if not whole:
            raise RpxError(
                "The JSON needs the whole of summarize's result, selected only by its runs. Write "
                "a part of it as .csv, .md or .tex."
            )
        for key, variable in group.data_vars.items():
            dims = [dim for dim in OWN_DIMS if dim in variable.dims]
            labels = [[str(label) for label in group[dim].values.tolist()] for dim in dims]
            self.variables[str(key)] = results.flat(variable, *dims), labels

    def of(self, row: Row) -> Json:
        run = {}
        for name, (values, labels) in self.variables.items():
            own = values[row["_place"], ...]
            if name == "dropped":
                run[name] = [labels[0][scene] for scene in np.flatnonzero(own)]
            else:
                run[name] = _labelled(own.tolist(), labels)
        return run


def _labelled(values: Any, labels: Sequence[Sequence[str]]) -> Any:
    if not labels:
        return plain(values)
    pairs = zip(labels[0], values, strict=True)
    return {label: _labelled(each, labels[1:]) for label, each in pairs}
