"""Checking new runs against old ones for a regression."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from numbers import Real
from operator import call
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.analysis.chunks import map_on_workers, n_pieces, slices
from rpx_xr.analysis.compare import level_of
from rpx_xr.analysis.groups import Globs
from rpx_xr.analysis.matched_runs import Loss
from rpx_xr.analysis.matching import Matching
from rpx_xr.analysis.resampling import N_RESAMPLES, Resampling
from rpx_xr.analysis.sweep import Cubes
from rpx_xr.analysis.verdict_table import VerdictTable
from rpx_xr.analysis.verdicts import Arrays, Referee
from rpx_xr.errors import RpxError, check_choice, listing, nearest
from rpx_xr.inference.gate import Levels
from rpx_xr.provenance import Rng, stamp

REQUIREMENTS = ("no-worse", "all")
# A job's parts hold about this many values, which is 16 MB.
JOB_VALUES = 2**21


def check(
    new: Cubes,
    against: Cubes | xr.DataTree,
    *,
    margin: float | Mapping[str, float] = 0.0,
    reference: Any = None,
    require: str | Iterable[str] = (),
    by: str | None = None,
    confidence_level: float = 0.95,
    n_resamples: int = N_RESAMPLES,
    rng: Rng = None,
    groups: Globs | None = None,
    overall: bool | None = None,
    weighting: str | None = None,
) -> xr.Dataset:
    """Whether new runs are worse than old ones, in any metric or phase.

    Each run is set beside the old run of the same model and task, on the cells that both have.
    Every `mean[m]` and `mean[m,p]` is tested one-sided by the sign flips of `compare`, on the
    parts d_u − margin·w_u. Several tasks are also tested as one, so that a loss cannot hide
    by being spread over them. All tests share the level, so unchanged models fail at most 5% of
    the time in all. Where either side has several seeds, the limits cover another training too.

    A run is `incomplete` if it lacks a cell of the old model, else `worse` if some loss is surely
    above its margin, `no worse` if every loss is surely within it, and otherwise `inconclusive`.

    Parameters
    ----------
    new
        A cube or its per-task form.
    against
        The same, or the results of `analyze` or `load`. Its protocol applies to both.
    margin
        The loss that is tolerated, in the metric's units, or as a share for a `log` metric. It is
        one number, or a mapping from metrics, in which those left out have 0.
    reference
        The old model to set every new one beside, in place of its namesake.
    require
        "no-worse" also fails an `inconclusive` run, and a new model with no counterpart. "all"
        also fails if an old model has no new run. Both may be given.
    by
        The unit that is flipped: "scene" or "cluster", by default clusters where there are any.
    confidence_level
        The chance that unchanged models all pass.
    n_resamples
        The least number of flips. More are made where the shared level needs them.
    rng
        An integer, `Generator` or `SeedSequence`. `attrs["seed"]` records it.
    groups, overall, weighting
        As in `means`. Unless these groups cover the tasks, all cells are tested as one more group.

    Returns
    -------
    xarray.Dataset
        `passed`, the gravest verdict as `overall`, and a `message`. `not_run` names the old
        models without a new run, one a line, and `n_dropped` and `n_old_dropped` count the rows
        with a failed value. For each run, and each group after the tasks, its `verdict`, which is
        `new` where it has no counterpart, whether it `fails`, and whether its verdict
        `covers_training`. Along `statistic`, the `old` and `new` mean and the `loss`, with
        `loss_low`, `loss_high`, `p_adjusted`, `outcome`, `detectable_loss` and `n_missing`.

    Raises
    ------
    RpxError
        If a metric has no direction, or there is nothing to compare.

    References
    ----------
    Tango (1998), Equivalence test and confidence interval for the difference in proportions for
    the paired-sample design, Statistics in Medicine 17. It gives the limits for scores of 0 or 1.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> old = rx.from_records(rx.simulate(n_models=1, n_scenes=40, rng=0))
    >>> new = old.where(old.metric != "rmse", old + 0.05)
    >>> rx.check(new, old, rng=0).verdict.item()
    'worse'
    >>> result = rx.check(new, old, margin={"rmse": 0.1}, rng=0)
    >>> assert result.passed, result.message.item()
    """
    level = level_of(confidence_level)
    required = [require] if isinstance(require, str) else list(require or ())
    for requirement in required:
        check_choice("require", requirement, REQUIREMENTS)
    matching = Matching.of(new, against, reference, groups, overall, weighting)
    plan = Resampling.of(matching.clustered_sweep, n_resamples, by, rng)
    margins = margins_of(margin, matching.metrics)
    if not matching.n_tested and not matching.empty_models:
        raise matching.nothing_to_compare(reference is not None)

    table = VerdictTable(matching, margins)
    _judge(matching, Referee(margins, plan, *shared_levels(matching, level)), table)
    result = table.dataset(required)
    result.attrs = {"analysis": "check"} | stamp(
        {**matching.old.attrs, **matching.new.attrs},
        **plan.record(matching.clustered_sweep),
        margin=margins if isinstance(margin, Mapping) else margin,
        reference=reference,
        require=required,
        confidence_level=confidence_level,
        **matching.grouping.record(),
    )
    return result


def margins_of(margin: Any, metrics: list[str], argument: str = "margin") -> dict[str, float]:
    given = margin if isinstance(margin, Mapping) else dict.fromkeys(metrics, margin)
    for metric, value in given.items():
        if metric not in metrics:
            raise RpxError(
                f"{argument}: there is no metric {metric!r}.{nearest(metric, metrics)} "
                f"The metrics are {listing(metrics)}."
            )
        if isinstance(value, bool) or not (isinstance(value, Real) and 0 <= float(value) < np.inf):
            raise RpxError(
                f"{argument} must be a number of at least 0, or one for each metric, not {value!r}."
            )
    return {metric: float(given.get(metric, 0)) for metric in metrics}


def shared_levels(matching: Matching, level: float) -> tuple[Levels, Levels]:
    """Of each task's run, and of each group's. Any groups get half of the level."""
    n_models = len(matching.counterparts)
    n_of_groups = sum(len(group.tested_models(n_models)) for group in matching.groups.values())
    half = level / 2 if n_of_groups else level
    return Levels(level, half / max(matching.n_tested, 1)), Levels(
        level, half / max(n_of_groups, 1)
    )


def _batches(n_pairs: int, pair_values: int, has_seeds: bool) -> list[slice]:
    """Runs borrow their spread between seeds from each other, so those stay together."""
    return slices(n_pairs, n_pairs if has_seeds else JOB_VALUES // (2 * pair_values))


def _judge(matching: Matching, referee: Referee, table: VerdictTable) -> None:
    """Test every pair of runs on the workers, and enter what they find."""
    jobs: list[Callable[[], Arrays]] = []
    entries: list[tuple[Any, np.ndarray, Sequence[Loss]]] = []
    n_values = 0
    for task, runs in matching.matched.items():
        pair_values = len(runs.losses) * len(runs.layout.scene)
        n_values += pair_values * len(runs)
        for some in _batches(len(runs), pair_values, runs.scaled.seeds is not None):
            jobs.append(partial(referee.task, runs.only(np.arange(len(runs))[some])))
            entries.append((task, runs.models[some], runs.losses))
    for name, group in matching.groups.items():
        models, tasks = group.tested_models(len(matching.counterparts)), group.tasks.values()
        pair_values = len(group.losses) * sum(len(runs.layout.scene) for runs in tasks)
        has_seeds = any(runs.scaled.seeds is not None for runs in tasks)
        for some in _batches(len(models), pair_values, has_seeds):
            jobs.append(partial(referee.group, group, models[some]))
            entries.append((name, models[some], group.losses))

    # Every so many-th job makes a piece, so that the groups' are spread among the workers.
    n_shares = min(n_pieces(referee.plan.n_resamples * n_values), max(len(jobs), 1))
    pieces = [jobs[first::n_shares] for first in range(n_shares)]
    found = map_on_workers(_in_turn, pieces, "Checking")
    for number, (task, models, losses) in enumerate(entries):
        arrays = found[number % n_shares][number // n_shares]
        if task in matching.groups:
            inherited, highest = table.of_tasks(
                matching.groups[task], models, arrays["outcome"] != ""
            )
            arrays = referee.group_verdicts(arrays | inherited, losses, highest)
        table.enter(task, models, losses, arrays)


def _in_turn(jobs: list[Callable[[], Arrays]]) -> list[Arrays]:
    return list(map(call, jobs))
