"""What intervals and tests allow for, in words: the choice of scenes or tasks, and the training."""

from collections.abc import Sequence

from rpx_xr.report.results import Results
from rpx_xr.report.runs import Runs, task_names

ONE_TRAINING = ", for these checkpoints only"


def confidence_level(results: Results) -> float | None:
    """That of all the analyses, if they have the same."""
    levels = {arrays.options.get("confidence_level") for arrays in results.analyses.values()}
    levels.discard(None)
    return levels.pop() if len(levels) == 1 else None


def coverage(tasks: Sequence[Runs]) -> str:
    """What follows "Intervals cover": what holds for most of the tasks, and the exceptions."""
    tasks_with: dict[str, list[Runs]] = {}
    for runs in tasks:
        tasks_with.setdefault(_coverage_of_task(runs), []).append(runs)
    usual, *others = sorted(tasks_with, key=lambda phrase: -len(tasks_with[phrase]))
    # Where it holds for every task, this is said once.
    shared = ONE_TRAINING if all(phrase.endswith(ONE_TRAINING) for phrase in tasks_with) else ""
    exceptions = "; ".join(
        f"in {task_names(tasks_with[other], 2)}: {other.removesuffix(shared)}" for other in others
    )
    return usual.removesuffix(shared) + (exceptions and f" ({exceptions})") + shared


def _coverage_of_task(runs: Runs) -> str:
    if runs.interval_over == "seeds":
        return "the spread between seeds"
    if runs.interval_over == "tasks":
        drawn = "the spread between tasks"
    else:
        drawn = f"the choice of {units(runs, 'means' if runs.results.means else 'bootstrap')}"
        members = (runs.results.by_task.get(task) for task in runs.read_tasks or ())
        # Within a group, each task of one score counts as one more draw.
        if runs.is_group and any(task and task.interval_over == "seeds" for task in members):
            drawn += ", the spread between tasks of one score"
    has_seeds = runs.n_seeds[runs.n_seeds > 0] > 1
    if not has_seeds.any():
        return drawn.replace(", ", " and ") + ONE_TRAINING
    return f"{drawn} and" + (
        " the training" if has_seeds.all() else ", given several seeds, the training"
    )


def units(runs: Runs, analysis: str) -> str:
    """What an analysis takes as independent of each other, as `scenes` or `clusters`."""
    if runs.interval_over != "scenes":
        return runs.interval_over
    by = runs.results.analyses[analysis].options.get("by")
    if by == "tier" and analysis in ("means", "bootstrap"):
        return "scenes within tiers"
    if by == "scene":
        return "scenes"
    # One task with clusters is enough for "cluster" to be recorded, so each task is looked at.
    members = [runs.results.by_task.get(task) for task in runs.read_tasks or ()]
    found = {task and _has_clusters(task) for task in (members if runs.is_group else [runs])}
    if found in ({True}, {False}):
        return "clusters" if found == {True} else "scenes"
    if by != "cluster":
        return "scenes"
    return "clusters or scenes" if len(runs.results.rules) > 1 else "clusters"


def _has_clusters(task: Runs) -> bool | None:
    """Whether a task has fewer units than scenes. None if the results do not tell."""
    for source, name in (("summary", "n_eff"), ("comparison", "n_shared")):
        n_units, n_scenes = task.variable(source, "n_units"), task.variable(source, name)
        if (n_units > 0).any():
            return bool(((n_units > 0) & (n_units < n_scenes)).any())
    if task.cube is None:
        return None
    clusters = task.cube["scene_cluster"].values[task.cube["scene_in_task"].values]
    named = clusters[clusters != ""].tolist()
    return len(set(named)) < len(named)
