"""Plain sentences that state the protocol and the method. Each format escapes them itself."""

from collections.abc import Mapping, Sequence
from typing import Any

from rpx_xr.analysis.old.notes import count
from rpx_xr.kernels.draws import FEW_UNITS
from rpx_xr.protocol import MetricSpec
from rpx_xr.report.columns import Row, ranked
from rpx_xr.report.formatting import level, title
from rpx_xr.report.results import Results
from rpx_xr.report.rules import Rules

METHODS = {
    "inversion": "test inversion for Φ, percentiles for JEDI",
    "percentile": "percentile method",
    "basic": "basic method",
    "bca": "BCa method",
}
WIDENED = (
    f"With under {FEW_UNITS} scenes JEDI's are widened to Student's t, and with under {FEW_UNITS} "
    "clusters all are."
)
P_BEST = "P(best) is the share of resamples won."


def joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def protocol(results: Results, task: Any = None) -> str:
    rules, facts = Rules.of(results, task), []
    if rules.phases:
        weighted = len({spec.weight for spec in rules.metrics}) > 1
        windows = ", ".join(_window(spec, weighted) for spec in rules.metrics)
        facts += [f"phases {', '.join(map(str, rules.phases))}"]
        facts += [f"metrics (best → worst) {windows}"]
    if rules.floor:
        facts.append(f"JEDI floor {rules.floor:g}")
    name = f"Protocol {results.protocol.name}" if results.protocol else "Protocol"
    if not facts:
        return f"{name}." if results.protocol else ""
    return f"{name}: {'; '.join(facts)}."


def intervals(results: Results, task: Any = None) -> str:
    options = results.options("bootstrap")
    if "method" not in options:
        return ""
    return joined(
        f"{level(options['confidence_level'])} intervals from {_resamples(results, options, task)}"
        f": {METHODS[options['method']]}.",
        WIDENED if options["method"] == "inversion" and _has_few_units(results, task) else "",
    )


def test(results: Results, task: Any = None) -> str:
    if results.summary is None or "p_value" not in results.summary:
        return ""
    means = " on cluster means"
    units = {True: means, False: "", None: f"{means} where a task has clusters"}
    return f"p tests the phase effect (Hotelling's T²{units[_clustered(results, task)]})."


def ranks(results: Results, task: Any = None, *, in_full: bool = False) -> str:
    """Unless `in_full`, it does not repeat what `intervals` says of the resamples."""
    options = results.options("comparison")
    if "statistic" not in options:
        return ""
    drawn = ("n_resamples", "by", "seed")
    same = all(options[key] == results.options("bootstrap").get(key) for key in drawn)
    return (
        f"Ranks are by {title(options['statistic'])} on the scenes that all ranked models kept, "
        f"with {level(options['confidence_level'])} intervals that hold for all models at once"
        + ("." if same and not in_full else f", from {_resamples(results, options, task)}.")
    )


def differences(results: Results) -> str:
    if results.reference is None:
        return ""
    return (
        f"Differences are each model minus {results.reference}; their intervals and p-values are "
        "adjusted for their number."
    )


def basis(rows: Sequence[Row]) -> str:
    """What the comparison of these rows rests on, as `8 models on 100 shared scenes`."""
    compared = ranked(rows)
    if not compared:
        return "no model that can be ranked"
    n_shared, n_units = rows[0]["n_shared"], rows[0]["n_shared_units"]
    clusters = f" in {count(n_units, 'cluster')}" if n_units < n_shared else ""
    selected = max(row["rank_high"] for row in compared) > len(compared)
    models = (
        f"{len(compared):,} of the ranked models" if selected else count(len(compared), "model")
    )
    return f"{models} on {count(n_shared, 'shared scene')}{clusters}"


def _window(spec: MetricSpec, weighted: bool) -> str:
    if spec.best is None:
        return f"{spec.name} (no bounds)"
    weight = f" (weight {spec.weight:.10g})" if weighted else ""
    return f"{spec.name} {spec.best:.10g} → {spec.worst:.10g}{weight}"


def _resamples(results: Results, options: Mapping[str, Any], task: Any) -> str:
    units = {"scene": "scenes", "tier": "scenes within tiers", "cluster": "clusters"}[options["by"]]
    # One task with clusters is enough for "cluster" to be recorded.
    if options["by"] == "cluster":
        mixed = "clusters where a task has them, else scenes"
        units = {True: units, False: "scenes", None: mixed}[_clustered(results, task)]
    return f"{count(options['n_resamples'], 'resample')} of {units} (seed {options['seed']})"


def _has_few_units(results: Results, task: Any) -> bool:
    """Whether a run has so few that its intervals are widened. Only the summary counts them."""
    summary = results.select(task=task).summary
    if summary is None or "n_units" not in summary:
        return False
    return bool(((summary["n_units"] > 1) & (summary["n_units"] < FEW_UNITS)).any())


def _clustered(results: Results, task: Any) -> bool | None:
    """Whether the units are clusters. None if the runs differ, or the results do not tell."""
    groups = results.select(task=task).groups
    for name, scenes in (("summary", "n_eff"), ("comparison", "n_shared")):
        if name in groups and "n_units" in groups[name]:
            units = groups[name]["n_units"].variable
            fewer = (units > 0) & (units < groups[name][scenes].variable)
            others = [dim for dim in units.dims if dim != "task"]
            found = set(fewer.any(others).values[(units > 0).any(others).values].tolist())
            return None if len(found) > 1 else any(found)
    return None
