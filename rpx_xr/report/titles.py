"""The titles of the tables of an analysis."""

from collections.abc import Sequence

from rpx_xr.errors import count
from rpx_xr.report.runs import Runs, names_of


def where(runs: Runs, dims: Sequence[str]) -> str:
    """The labels that all the runs of a table share, as `task T1` or `mmlu (mean of 57 tasks)`."""
    appearance, first = runs.results.appearance, runs.take(slice(1))
    if not runs.is_group:
        return names_of(first, dims, appearance)[0]
    group = f"{appearance.label(runs.task)} (mean of {count(runs.common('n_tasks'), 'task')})"
    (others,) = names_of(first, [dim for dim in dims if dim != "task"])
    return f"{group}, {others}" if others else group


def title_of_scores(runs: Runs) -> str:
    """As `scores of 8 models on 100 scenes`. Where runs differ in their scenes, a column tells."""
    noun = "model" if runs.results.within_task == ["model"] else "run"
    n_scenes = set((runs["n_eff"] + runs["n_dropped"]).tolist())
    if runs.is_group or runs.interval_over != "scenes" or "n_eff" not in runs or len(n_scenes) > 1:
        return f"scores of {count(len(runs), noun)}"
    return f"scores of {count(len(runs), noun)} on {count(n_scenes.pop(), 'scene')}"


def title_of_ranks(ranked: Runs) -> str:
    """What a comparison rests on, as `mean acc of 8 models on 100 shared scenes`."""
    if not ranked:
        return "no model that can be ranked"
    is_selection = ranked["rank_high"].max() > len(ranked)
    basis = f"{len(ranked):,} of the ranked models" if is_selection else count(len(ranked), "model")
    if ranked.interval_over == "scenes":
        n_shared, n_scenes = ranked.common("n_shared"), ranked.common("n_scenes") or 0
        basis += f" on {count(n_shared, 'shared scene')}"
        basis += f" of {n_scenes:,}" if n_scenes > n_shared else ""
        if not ranked.is_group and (n_units := ranked.common("n_shared_units")) < n_shared:
            basis += f", in {count(n_units, 'cluster')}"
    if ranked.comparison != "comparison":
        basis += ", with all their cells"
    return f"{ranked.title_of(ranked.common('ranked_by'))} of {basis}"
