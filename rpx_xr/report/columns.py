"""The columns from which the tables of an analysis are put together."""

import math
from collections.abc import Sequence

import numpy as np

from rpx_xr.protocol import MetricSpec
from rpx_xr.report import formatting
from rpx_xr.report.notation import Notation
from rpx_xr.report.results import ENDS, SCORES
from rpx_xr.report.runs import Runs, names_of
from rpx_xr.report.tabular import CONTENDER, FIRST, NOT_AVAILABLE, Cell, Column
from rpx_xr.statistics import EFFECTS

LIMITS = ENDS[1:]


def names(runs: Runs, dims: Sequence[str] | None = None) -> Column:
    """What tells the rows apart: by default, the runs of a task."""
    dims = runs.results.within_task if dims is None else dims
    title = "model" if list(dims) == ["model"] else "run"
    return Column.of_text(title, names_of(runs, dims, runs.results.appearance))


def is_like_with_like(runs: Runs, statistic: str) -> bool:
    """Whether the runs' values of a statistic are over the same cells."""
    spec = runs.metric_in(statistic)
    return runs.share_cells(metric=runs.rules.metrics.get(spec) if spec else None)


def fits_ranking(ranked: Runs, statistic: str) -> bool:
    """Whether a statistic may stand beside the ranks: it is on none but the compared scenes.

    A mean does not where j_min ranks, if some scenes lack a phase.
    """
    n_scenes = ranked["n_eff"]
    if (spec := ranked.metric_in(statistic)) and spec in ranked.rules.metrics:
        n_scenes = ranked.variable("means", "n_cells", "metric", "phase")[
            :, ranked.rules.metrics[spec]
        ]
    has_more = (n_scenes > ranked.common("n_shared")).any()
    return is_like_with_like(ranked, statistic) and not has_more


def of_statistic(
    runs: Runs, statistic: str, *, with_limits: bool = True, mark_best: bool = False
) -> Column:
    """With `mark_best` the best is bold, provided that all the values are over the same cells."""
    limits = [runs[statistic + end] for end in LIMITS] if with_limits else []
    spreads = _seed_sd(runs, statistic) if with_limits else None
    is_ranked = mark_best and is_ranked_by(runs, statistic)
    mark_best = mark_best and not is_ranked and is_like_with_like(runs, statistic)
    notation = Notation.of(runs, statistic)
    column = notation.column(runs[statistic], limits, spreads, mark_best=mark_best)
    if statistic in runs.of_metrics(len(runs.rules.metrics)) and formatting.is_change(statistic):
        # Beside the worst phase, a bare "change" would be taken for that phase's.
        is_mean = len(runs.rules.phases) > 2
        column = column._replace(title=f"mean {column.title}" if is_mean else column.title)
    return with_rank_marks(column, runs) if is_ranked else column


def _seed_sd(runs: Runs, statistic: str) -> np.ndarray | None:
    """The standard deviation over seeds, which the results have for a metric's mean."""
    spec = runs.metric_in(statistic)
    return runs[f"seed_sd[{spec.name}]"] if spec and statistic == f"mean[{spec.name}]" else None


def is_ranked_by(runs: Runs, statistic: str) -> bool:
    """Whether these runs are one board, which was ranked by just these values."""
    if runs.common("ranked_by") != statistic or len(runs.boards()) > 1:
        return False
    return _are_ranked_values(runs, runs[statistic])


def _are_ranked_values(runs: Runs, values: np.ndarray) -> bool:
    """Values on other cells than the compared ones differ by more than rounding."""
    return np.allclose(values, runs["shared_estimate"], rtol=1e-9, atol=0, equal_nan=True)


def with_rank_marks(column: Column, runs: Runs) -> Column:
    """The first model is bold, and the others that could be first get the second mark."""
    ranks = runs["rank_estimate"]
    if np.isfinite(ranks).sum() < 2 and runs["rank_high"].max(initial=1) < 2:
        return column
    return column.marked(FIRST, ranks == 1).marked(CONTENDER, runs.is_contender)


def of_ranking(ranked: Runs) -> Column:
    """The statistic that ranks a board. It has intervals if the results hold them for its cells."""
    statistic = ranked.common("ranked_by")
    # A task's JEDI has its interval in the table of scores, so `compare` need not resample for it.
    if is_ranked_by(ranked, statistic) and (ranked.is_group or statistic not in SCORES):
        return of_statistic(ranked, statistic, mark_best=True)
    limits, spreads = _in_named_phase(ranked, statistic)
    column = Notation.of(ranked, statistic).column(ranked["shared_estimate"], limits, spreads)
    return with_rank_marks(column, ranked)


def _in_named_phase(ranked: Runs, statistic: str) -> tuple[list[np.ndarray], np.ndarray | None]:
    """The limits and seeds' SD of a statistic such as `mean[acc,sw]`, if the means have them."""
    variable = {"mean": "phase_mean", "change": "change"}.get(statistic.partition("[")[0])
    _, *phase = formatting.labels_in(statistic, ranked.results.metric_names) or [""]
    places = [place for label, place in ranked.rules.phases.items() if [str(label)] == phase]
    spec = ranked.metric_in(statistic)
    metric = ranked.rules.metrics.get(spec) if spec else None
    if not (variable and places and ranked.results.has_means) or metric is None:
        return [], None
    values, low, high, spreads = (
        ranked.variable("means", name, "metric", "phase")[:, metric, places[0]]
        for name in (*(variable + end for end in ENDS), "phase_seed_sd")
    )
    if not _are_ranked_values(ranked, values):
        return [], None
    return [low, high], spreads if variable == "phase_mean" else None


def ranks(ranked: Runs) -> list[Column]:
    rank = Column.of_numbers("rank", ranked["rank_estimate"].tolist(), formatting.whole)
    return [rank, rank_ranges("range", *ranked.rank_range)] if ranked.is_tested.any() else [rank]


def rank_ranges(title: str, low: np.ndarray, high: np.ndarray) -> Column:
    return Column(title, list(map(Cell, map(formatting.rank_range, low.tolist(), high.tolist()))))


def mean_rank(ranked: Runs) -> list[Column]:
    # With one cell, a model's mean rank is its rank.
    if not ranked.known(["mean_rank"]) or ranked.variable(ranked.comparison, "n_cells")[0] == 1:
        return []
    return [Column.of_numbers("mean rank", ranked["mean_rank"].tolist(), formatting.mean_rank)]


def differences(ranked: Runs) -> list[Column]:
    """From the reference, with their p. Nothing without a reference."""
    reference = ranked.results.reference
    if reference is None:
        return []
    notation = Notation.of(ranked, ranked.common("ranked_by"))
    name = "ratio" if ranked.known(["ratio"]) else "difference"
    show = notation.show_ratio if name == "ratio" else notation.show_difference
    gaps = formatting.estimates(show, *(ranked[name + end].tolist() for end in ENDS))
    # The least p that the flips can give is only a bound. Format 1 drew resamples instead.
    draws = "n_flips" if "n_flips" in ranked.results.comparison else "n_success"
    n_draws = ranked.variable(ranked.comparison, draws)[0]
    least_p = 1 / (1 + n_draws) if n_draws else math.nan
    p_values = [
        Cell(("≤" if math.isclose(p, least_p) else "") + formatting.p_value(p))
        for p in ranked["p_adjusted"].tolist()
    ]
    for run in np.flatnonzero(ranked["model"] == reference):
        gaps[run], p_values[run] = Cell("reference"), Cell("")
    return [Column(name, gaps), Column("adjusted p", p_values)]


def has_worst_phase(runs: Runs) -> bool:
    rules = runs.rules
    return "worst_phase" in runs and not rules.has_one_phase and not rules.lacks_direction


def worst_phase(runs: Runs) -> list[Column]:
    if not has_worst_phase(runs):
        return []
    label = runs.results.appearance.label
    pairs = zip(runs["worst_phase"].tolist(), runs.results.is_flat[runs.places], strict=True)
    phases = (
        "(all equal)" if is_flat else label(phase) or NOT_AVAILABLE for phase, is_flat in pairs
    )
    return [Column.of_text("worst phase", phases)]


def in_worst_phase(runs: Runs, *, with_limits: bool = True) -> list[Column]:
    """The first metric in each run's worst phase: its change, or without a baseline its mean."""
    rules = runs.rules
    # With one phase beside the baseline, the column of changes already has it.
    has_one_change = runs.has_changes and len(rules.phases) == 2
    if not (has_worst_phase(runs) and runs.results.has_means) or has_one_change:
        return []
    kind, variable = ("change", "change") if runs.has_changes else ("mean", "phase_mean")
    places = {str(phase): place for phase, place in rules.phases.items()}
    worst = np.array([places.get(str(phase), -1) for phase in runs["worst_phase"].tolist()])
    index = np.arange(len(runs)), rules.metrics[rules.first_metric], worst
    values, *limits = (
        np.where(
            worst < 0, np.nan, runs.variable("means", variable + end, "metric", "phase")[index]
        )
        for end in ENDS
    )
    notation = Notation.of(runs, f"{kind}[{rules.first_metric.name}]")
    column = notation.column(values, limits if with_limits else ())
    is_baseline = runs.has_changes & (worst == places.get(str(rules.baseline)))
    pairs = zip(column.cells, is_baseline, strict=True)
    cells = [Cell("baseline") if is_it else cell for cell, is_it in pairs]
    return [Column(f"{notation.name if len(rules.metrics) > 1 else kind} there", cells)]


def is_worst_phase(runs: Runs, spec: MetricSpec) -> np.ndarray:
    """(run, phase) the results' worst phase of a metric, and any that ties with it.

    A run that scores the same in all its phases has none.
    """
    metric = runs.rules.metrics[spec]
    means = runs.variable("means", "phase_mean", "metric", "phase")[:, metric]
    worst = runs.variable("means", "worst_phase", "metric")[:, [metric]].astype(str)
    is_named = runs.results.means.labels("phase").astype(str) == worst
    is_worst = means == np.fmax.reduce(np.where(is_named, means, np.nan), axis=1, keepdims=True)
    return is_worst & (is_worst != ~np.isnan(means)).any(axis=1, keepdims=True)


def phase_tests(runs: Runs) -> list[Column]:
    """The size of the phase effect, and its p."""
    if "p_value" not in runs:
        return []
    sizes, effects = list(EFFECTS), []
    for labels in map(formatting.effects, *(runs[f"phi{end}"].tolist() for end in ENDS)):
        order = tuple(map(sizes.index, labels))
        effects.append(Cell("–".join(labels) or NOT_AVAILABLE, order=order))
    pairs = zip(runs.p_values.tolist(), runs.is_blocked.tolist(), strict=True)
    p_values = [Cell(formatting.p_value(p) + ("†" if blocked else "")) for p, blocked in pairs]
    found = [Column("effect", effects, is_text=True), Column("p", p_values)]
    # The test is over scenes, so a table of seeds alone never has one.
    return found[:1] if runs.interval_over == "seeds" and not runs.known(["p_value"]) else found


def counts(title: str, values: np.ndarray) -> list[Column]:
    """Nothing if every run with any has the same count, which a caption then gives."""
    if len(set(values.tolist()) - {0}) < 2:
        return []
    return [Column.of_numbers(title, values.tolist(), formatting.whole)]
