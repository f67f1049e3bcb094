"""How a table's numbers were computed, and under which protocol. A paper gets this as a comment."""

from collections.abc import Sequence

import numpy as np

from rpx_xr.errors import count
from rpx_xr.protocol import MetricSpec, Protocol
from rpx_xr.report.columns import mean_rank
from rpx_xr.report.coverage import units
from rpx_xr.report.formatting import MOST_LABELS, is_change, is_minimum, is_phi, joined, listed
from rpx_xr.report.inputs import averaging
from rpx_xr.report.results import Results
from rpx_xr.report.runs import Runs

METHODS = {"inversion": "test inversion", "bca": "BCa"}


def of_statistics(runs: Runs, statistics: Sequence[str]) -> list[str]:
    """What a cell is, and where the intervals of these statistics come from."""
    sentences = [averaging(runs.inputs)]
    if runs.rules.relative_to != "" and runs.rules.has_windows:
        sentences.append("JEDI is of the cells as they were read, and not relative.")
    with_limits = [name for name in statistics if runs.known([f"{name}_low"])]
    resampled = [name for name in with_limits if _is_resampled(runs, name)]
    of_means = [name for name in with_limits if name not in resampled]
    if any(map(is_change, of_means)) and runs.interval_over == "scenes":
        sentences.append(of_pairing(runs))
    if of_means:
        sentences.append(_of_means(runs, of_means))
    if resampled and "method" in runs.results.bootstrap.options:
        sentences.append(_of_resampling(runs, resampled))
    return sentences


def _of_means(runs: Runs, statistics: Sequence[str]) -> str:
    unit = units(runs, "means")
    for_rates = "wider ones" if runs.is_group else "Wilson's"
    has_seeds = (runs.n_seeds > 1).any() and runs.interval_over != "seeds"
    has_minima = any(map(is_minimum, statistics))
    return joined(
        f"Means have t intervals over {unit}, or {for_rates} for rates near their ends.",
        "The spread between seeds is added." if has_seeds else "",
        "A worst phase's interval allows for ties between phases." if has_minima else "",
    )


def _is_resampled(runs: Runs, statistic: str) -> bool:
    """Whether a statistic's limits come from resamples, and not from its parts."""
    bootstrap = runs.results.bootstrap
    if statistic not in runs.results.resampled or runs.is_group or runs.interval_over != "scenes":
        return False
    # Results of formats 1 and 2, which count no seeds, took every limit from resamples.
    is_default = bootstrap.options.get("method") == "inversion" and "n_seeds" in bootstrap
    return is_phi(statistic) or not is_default


def of_pairing(runs: Runs) -> str:
    codes = {note.code for notes in runs.notes(["means"]) for note in notes}
    proviso = ", if those are enough" if "unpaired" in codes else ""
    return f"A change is on the scenes that both phases have{proviso}."


def _of_resampling(runs: Runs, statistics: Sequence[str]) -> str:
    options = runs.results.bootstrap.options
    titles_by_method: dict[str, dict[str, None]] = {}
    for name in statistics:
        method = METHODS.get(options["method"], options["method"])
        # Only a Φ has a test to invert, so earlier results have this for the rest.
        if options["method"] == "inversion" and not is_phi(name):
            method = "percentile (Wilson's for rates)"
        title = "Φ" if is_phi(name) else runs.title_of(name)
        titles_by_method.setdefault(method, {})[title] = None
    used = (f"{method} for {listed(list(titles))}" for method, titles in titles_by_method.items())
    return (
        f"Scores have intervals from {count(options['n_resamples'], 'resample')} of "
        f"{units(runs, 'bootstrap')} (rng {options['seed']}): {', '.join(used)}."
    )


def of_phase_test(runs: Runs) -> str:
    unit, tests = units(runs, "summary"), []
    if runs.known(["p_value"]):
        tests.append("Hotelling's T²" + (" on cluster means" if unit == "clusters" else ""))
    if runs.is_blocked.any():
        tests.append(f"sign flips of whole {unit} where it has a † (p_blocked)")
    return f"p is from {', or from '.join(tests)}."


def of_ranks(ranked: Runs) -> list[str]:
    """How the models of one board were tested."""
    options = ranked.results.analyses[ranked.comparison].options
    if "confidence_level" not in options or not ranked.has_rivals:
        return []
    unit, n_flips = (
        units(ranked, ranked.comparison),
        ranked.variable(ranked.comparison, "n_flips")[0],
    )
    if np.isnan(n_flips):  # results of format 1
        test = f"{count(options['n_resamples'], 'resample')} of {unit} (rng {options['seed']})"
    elif n_flips:
        test = f"{n_flips:,} sign flips of whole {unit} (rng {options['seed']})"
    else:
        test = f"t-tests over {unit}, with Bonferroni's correction"
    if (ranked.n_seeds > 1).any() and unit != "seeds":
        test += ", allowing for the spread between seeds"
    sentences = [f"Pairs of models are tested by {test}."]
    if mean_rank(ranked):
        sentences.append("The mean rank averages a model's ranks in the single cells.")
    return sentences


def benchmark(results: Results) -> str:
    """The protocol's name, if it has one."""
    return "" if results.protocol.name == Protocol.name else results.protocol.name


def protocol(runs: Runs) -> str:
    """A task's phases, metrics and windows, or the tasks of a group."""
    results, rules, label = runs.results, runs.rules, runs.results.appearance.label
    if runs.is_group:
        tasks = list(map(label, runs.read_tasks or ()))
        return f"The tasks of {label(runs.task)}: {listed(tasks, None)}." if tasks else ""
    facts = []
    # A summary that is cut to one phase or metric still has the scores of them all.
    if rules.phases and (
        not results.summary or {"phase", "metric"} <= {*results.summary.dataset.dims}
    ):
        if not rules.has_one_phase:
            facts.append(f"phases {listed(list(map(label, rules.phases)), MOST_LABELS)}")
        has_weights = len(set(rules.weights)) > 1
        metrics = [
            _metric(label(spec.name), spec, weight if has_weights else None)
            for spec, weight in zip(rules.metrics, rules.weights, strict=True)
        ]
        heading = "metrics (best → worst)" if rules.has_windows else "metrics"
        facts.append(f"{heading} {listed(metrics, None)}")
    if rules.floor:
        facts.append(f"JEDI floor {rules.floor:g}")
    name = benchmark(results)
    if not facts:
        return name and f"Protocol {name}."
    return f"{joined('Protocol', name)}: {'; '.join(facts)}."


def _metric(name: str, spec: MetricSpec, weight: float | None) -> str:
    if spec.best is None:
        return f"{name} ({spec.direction} is better)" if spec.direction else name
    window = f"{name} {spec.best:.10g} → {spec.worst:.10g}"
    return window if weight is None else f"{window} (weight {weight:.10g})"
