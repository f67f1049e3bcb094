"""Each phase's mean and its change from the baseline, in the metric's own units."""

from functools import partial

import xarray as xr

from rpx_xr.analysis.apply import apply, in_batches
from rpx_xr.analysis.group_means import group_means
from rpx_xr.analysis.groups import Globs
from rpx_xr.analysis.outputs import Analysis
from rpx_xr.analysis.sweep import Cubes, Sweep
from rpx_xr.analysis.task_means import OUTPUTS, task_means
from rpx_xr.errors import check_fraction
from rpx_xr.kernels.intervals import tail_shares


def means(
    cube: Cubes,
    *,
    baseline: str | None = None,
    by: str | None = None,
    confidence_level: float = 0.95,
    groups: Globs | None = None,
    overall: bool | None = None,
    weighting: str | None = None,
) -> xr.Dataset:
    """How good each run is in each phase, and how much it loses, on every cell that it has.

    No window, complete scene or second phase is needed. A change is the mean of
    ``x[phase] − x[baseline]`` over the scenes that have both, if those are at least half of the
    smaller phase's, and otherwise the difference of the two means.

    The limits are ``estimate ± t · se``, with the jackknife's standard error over units. Scores
    that pile up at the ends of their range get a score interval, which for 0/1 cells is Wilson's.
    With several seeds, the limits also cover another training. For a `log` metric, means are
    geometric and changes are ratios.

    Parameters
    ----------
    cube
        As for `summarize`.
    baseline
        The phase that changes are from. The default is the protocol's, else "clean" if the task
        has it. Without one there is no change.
    by
        The unit: "scene", scenes within each "tier", or "cluster". The default is clusters where a
        task has them.
    confidence_level
        Of each two-sided interval.
    groups
        Named means over the tasks that match some globs, as ``{"mmlu": ["mmlu_*"]}``. Each is one
        more label along `task`. This and the next two default to the protocol's.
    overall
        Whether to add the group "overall", of every task.
    weighting
        How a group weighs its tasks: each "task" alike, or each "cell" alike.

    Returns
    -------
    xarray.Dataset
        `phase_mean` and `change` along `phase` and `metric`, and `overall_mean` and
        `overall_change` along `metric`, each with its `_low` and `_high` limit. The two means have
        a standard error `_se`, and `phase_seed_sd` and `seed_sd` over the run's `n_seeds`. Also
        whether a change is `paired`, `n_cells`, each metric's `worst_phase`, `notes`
        and `note_codes`. `cell_set` is equal where two runs of a task have the same cells.

    References
    ----------
    Wilson (1927), Probable inference, the law of succession, and statistical inference.
    JASA 22, 209–212.
    Bonett and Price (2012), Adjusted Wald confidence interval for a difference of binomial
    proportions based on paired data. J. Educational and Behavioral Statistics 37, 479–488.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> records = {"scene": [1, 2, 1, 2], "phase": ["en", "en", "sw", "sw"], "f1": [9, 7, 5, 4]}
    >>> found = rx.means(rx.from_records(records, maximize=["f1"]), baseline="en").squeeze()
    >>> found.phase_mean.values.tolist(), found.overall_change.item()
    ([8.0, 4.5], -3.5)
    """
    check_fraction("confidence_level", confidence_level)
    sweep = Sweep.of(cube, baseline=baseline).with_groups(groups, overall, weighting)
    sweep.check_by(by)
    tails = tail_shares(float(confidence_level))
    analysis = Analysis(
        "Averaging",
        partial(in_batches, partial(task_means, by, tails)),
        OUTPUTS,
        options={"by": sweep.applied(by), "confidence_level": confidence_level},
        coords={
            "baseline": sweep.by_task(lambda layout: layout.baseline_phase),
            "relative_to": sweep.by_task(lambda layout: layout.relative_to),
        },
        passes=100,
        needs_ranges=True,
        of_group=partial(group_means, by, tails),
    )
    return apply(sweep, analysis)
