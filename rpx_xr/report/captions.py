"""Plain sentences beside a table: its protocol, its methods, and what a ranking shows."""

from collections.abc import Sequence

import numpy as np

from rpx_xr.errors import count
from rpx_xr.protocol import MetricSpec, Protocol
from rpx_xr.report.formatting import joined, level, listed, title
from rpx_xr.report.results import Results, Runs

METHODS = {"inversion": "test inversion", "bca": "BCa"}
MOST_LABELS = 12
SIGNIFICANT = 0.05


def benchmark(results: Results) -> str:
    """The protocol's name, if it has one."""
    return "" if results.protocol.name == Protocol.name else results.protocol.name


def protocol(runs: Runs) -> str:
    rules, name, facts = runs.rules, benchmark(runs.results), []
    # A summary that is cut to one phase or metric still has the scores of them all.
    summary = runs.results.summary
    if rules.phases and (not summary or {"phase", "metric"} <= {*summary.dataset.dims}):
        weights = [f" (weight {at:.10g})" * (len(set(rules.weights)) > 1) for at in rules.weights]
        metrics = list(map(_metric, rules.metrics, weights))
        facts.append(f"phases {listed(list(map(str, rules.phases)), MOST_LABELS)}")
        facts.append(f"metrics{' (best → worst)' * rules.has_windows} {listed(metrics, None)}")
    if rules.floor:
        facts.append(f"JEDI floor {rules.floor:g}")
    if not facts:
        return name and f"Protocol {name}."
    return f"{joined('Protocol', name)}: {'; '.join(facts)}."


def _metric(spec: MetricSpec, weight: str) -> str:
    if spec.best is None:
        return f"{spec.name} ({spec.direction} is better)" if spec.direction else spec.name
    return f"{spec.name} {spec.best:.10g} → {spec.worst:.10g}{weight}"


def of_cells(runs: Runs) -> list[str]:
    rules, sentences = runs.rules, [runs.results.averaging[runs.task]]
    if rules.relative_to != "":
        exception = ", except in JEDI" if rules.has_windows else ""
        sentences.append(f"Each cell is divided by {rules.relative_to}'s{exception}.")
    if logs := [spec.name for spec in rules.metrics if spec.log]:
        sentences.append(f"Means of {listed(logs)} are geometric.")
    return sentences


def _of_own_cells(runs: Runs) -> list[str]:
    caveat = "A run that lacks much of the others' data does not count as the best."
    return [*of_cells(runs), caveat * bool(runs.is_partial.any())]


def of_means(runs: Runs, *, changes: bool) -> list[str]:
    sentences = _of_own_cells(runs)
    if changes:
        codes = {note.code for notes in runs.notes(["means"]) for note in notes}
        pairing = "on the scenes that both have" + " if those are enough" * ("unpaired" in codes)
        sentences.append(f"Changes are from the phase {runs.rules.baseline}, {pairing}.")
    if confidence := runs.results.means.options.get("confidence_level"):
        units = _units(runs, "means") + _if_binary(runs)
        sentences.append(f"Means have {level(confidence)} t intervals over {units}.")
    return sentences


def _if_binary(runs: Runs) -> str:
    """The exception to a method for means, if some run's are whole numbers of its cells."""
    means, n_cells = (runs.of("means", key, "phase", "metric") for key in ("phase_mean", "n_cells"))
    hits = means * n_cells
    is_share = (means >= 0) & (means <= 1) & (abs(hits - hits.round()) <= 1e-12 * hits)
    is_binary = (is_share | (n_cells == 0)).all(axis=1) & is_share.any(axis=1)
    return " (Wilson's for cells of 0 or 1)" * bool(is_binary.any() and not runs.rules.relative_to)


def of_statistics(runs: Runs, names: Sequence[str]) -> list[str]:
    """Where the intervals of these columns come from."""
    options = runs.results.bootstrap.options
    resampled = [name for name in names if name in runs.results.resampled]
    of_metrics = [name for name in names if name not in resampled and f"{name}_low" in runs]
    changes = any(name.startswith("change[") for name in of_metrics)
    sentences = of_means(runs, changes=changes) if of_metrics else _of_own_cells(runs)
    if not resampled or "method" not in options:
        return sentences
    methods: dict[str, dict[str, None]] = {}
    for name in resampled:
        is_phi = "phi" in name.partition("[")[0]
        method = METHODS.get(options["method"], options["method"])
        if options["method"] == "inversion" and not is_phi:
            method = "percentile" + _if_binary(runs)
        methods.setdefault(method, {})["Φ" if is_phi else title(name)] = None
    used = ", ".join(f"{method} for {listed(list(own))}" for method, own in methods.items())
    return [
        *sentences,
        f"Scores have {level(options['confidence_level'])} intervals from "
        f"{count(options['n_resamples'], 'resample')} of {_units(runs, 'bootstrap')} "
        f"(seed {options['seed']}): {used}.",
    ]


def of_leaderboard(runs: Runs, names: Sequence[str]) -> str:
    rules, shown, sentences = runs.rules, runs.known(names), []
    metric, by_mean = rules.first_metric.name, runs.results.has_means and not rules.has_windows
    if by_mean and rules.lacks_direction:
        remedy = f"give {metric} a direction: --maximize or --minimize"
        sentences.append(f"For an order and the worst phase, {remedy}.")
    elif by_mean and min(len(rules.metrics), len(rules.phases)) > 1:
        sentences.append(f"The worst phase is that of {metric}.")
    sentences += of_statistics(runs, shown)
    scores = " and ".join(title(name) for name in ("j_min", "phi") if name in shown)
    if scores and runs.results.has_means and (runs["n_dropped"] > 0).any():
        sentences.append(f"Means are of all of a run's cells, {scores} of its kept scenes.")
    units, tests = _units(runs, "summary"), []
    if runs.known(["p_value"]):
        tests.append("Hotelling's T²" + " on cluster means" * (units == "clusters"))
    if runs.is_blocked.any():
        tests.append(f"†: p_blocked, by sign flips of whole {units}")
    if tests and "phi" in shown:
        sentences.append(f"p tests the phase effect ({'; '.join(tests)}).")
    return joined(*sentences)


def _units(runs: Runs, group: str) -> str:
    """One task with clusters is enough for "cluster" to be recorded, so the counts decide."""
    by = runs.results.analyses[group].options.get("by")
    if by == "tier" and group in ("means", "bootstrap"):
        return "scenes within tiers"
    if by == "scene":
        return "scenes"
    for source, name in (("summary", "n_eff"), ("comparison", "n_shared")):
        n_units, n_scenes = runs.of(source, "n_units"), runs.of(source, name)
        if (n_units > 0).any():
            return "clusters" if ((n_units > 0) & (n_units < n_scenes)).any() else "scenes"
    if by == "cluster" and len(runs.results.rules) > 1:
        return "clusters where the task has them, else scenes"
    return "clusters" if by == "cluster" else "scenes"


def of_ranks(runs: Runs, group: str) -> str:
    """How the models of one board were tested."""
    options, reference = runs.results.analyses[group].options, runs.results.reference
    if "confidence_level" not in options:
        return ""
    units, n_flips = _units(runs, group), runs.of(group, "n_flips")[0]
    is_format_1 = np.isnan(n_flips)
    if is_format_1:
        test = f"{count(options['n_resamples'], 'resample')} of {units}, seed {options['seed']}"
    elif n_flips:
        test = f"{n_flips:,} sign flips of whole {units}, seed {options['seed']}"
    else:
        test = f"paired t-tests over {units} with Bonferroni's correction"
    if reference is None:
        scope, own = "A range holds for all models at once", ", an own range for that model alone"
    else:
        scope = f"Differences are from {reference}, and are adjusted for their number"
        own = "; a range holds for its model alone"
    return (
        f"{scope}{'' if is_format_1 else own} ({level(options['confidence_level'])}, from {test})."
    )


def basis(ranked: Runs) -> str:
    """What a comparison rests on, as `8 models on 100 shared scenes`."""
    if not ranked:
        return "no model that can be ranked"
    n_shared, n_units = ranked.common("n_shared"), ranked.common("n_shared_units")
    clusters = f" in {count(n_units, 'cluster')}" if n_units < n_shared else ""
    selected = ranked["rank_high"].max() > len(ranked)
    models = f"{len(ranked):,} of the ranked models" if selected else count(len(ranked), "model")
    return f"{models} on {count(n_shared, 'shared scene')}{clusters}"


def differs(runs: Runs) -> np.ndarray:
    """From the reference, by the same p that the table shows."""
    confidence = runs.results.comparison.options.get("confidence_level", 1 - SIGNIFICANT)
    return runs["p_adjusted"] <= round(1 - confidence, 12)


def order(ranked: Runs) -> str:
    """Which models may be the best; with a reference, which differ from it."""
    if len(ranked) < 2 or ranked.common("n_shared_units") < 2:
        return ""
    if (reference := ranked.results.reference) is not None:
        tested = (ranked["model"] != reference) & ~np.isnan(ranked["p_adjusted"])
        is_better = (ranked["difference"] > 0) == ranked["higher_is_better"]
        sides = {
            f"Better than {reference}": tested & differs(ranked) & is_better,
            f"Worse than {reference}": tested & differs(ranked) & ~is_better,
            f"Not shown to differ from {reference}": tested & ~differs(ranked),
        }
    elif ranked.common("rank_high") == 1:
        return f"{ranked.common('model')} is better than every other ranked model."
    else:
        sides = {"Not shown to be worse than any other": ranked.is_contender}
    models = {side: list(map(str, ranked["model"][own])) for side, own in sides.items()}
    return joined(*(f"{side}: {listed(own, MOST_LABELS)}." for side, own in models.items() if own))


def finding(ranked: Runs) -> str:
    """The `order`, and how many scenes it leaves out if the results tell."""
    n_scenes = ranked.common("n_scenes") or 0
    if (n_left := n_scenes - ranked.common("n_shared")) <= 0:
        return order(ranked)
    return joined(
        order(ranked),
        f"{title(ranked.common('ranked_by'))} leaves out {n_left:,} of {count(n_scenes, 'scene')}, "
        "since a model or a phase lacks them.",
    )
