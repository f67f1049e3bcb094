"""Groups of tasks: which tasks each named mean is over."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from rpx_xr.errors import RpxError, listing, nearest

OVERALL = "overall"
WEIGHTINGS = ("task", "cell")


def _matching(pattern: str, tasks: Sequence[str]) -> list[str]:
    # A task's own name may hold brackets, which a glob reads as a set of characters.
    return [pattern] if pattern in tasks else [task for task in tasks if fnmatchcase(task, pattern)]


def members(
    groups: Mapping[str, Sequence[str]], overall: bool, tasks: Sequence[str]
) -> dict[str, list[str]]:
    """Each group's tasks, in the order of `tasks`. A group that has none of them is left out."""
    found = {}
    for name, patterns in groups.items():
        matched = {task for pattern in patterns for task in _matching(pattern, tasks)}
        if matched:
            found[name] = [task for task in tasks if task in matched]
    if overall:
        if OVERALL in groups:
            raise RpxError(f"overall makes the group {OVERALL!r}, so give your own another name.")
        found[OVERALL] = list(tasks)
    if name := next((name for name in found if name in tasks), ""):
        raise RpxError(
            f"The group {name!r} has the name of a task. If that task is the harness's own "
            f"average, leave it out with exclude (--exclude task={name}). Otherwise give the "
            "group another name, as in --group 'average=*'."
        )
    return found


def check_groups(groups: Mapping[str, Sequence[str]], overall: bool, tasks: Sequence[str]) -> None:
    """Refuse a glob that matches no task, and a group with the name of a task."""
    for name, patterns in groups.items():
        for pattern in patterns:
            if not _matching(pattern, tasks):
                raise RpxError(
                    f"groups: {pattern!r}, of the group {name!r}, matches no task."
                    f"{nearest(pattern, tasks)} The tasks are {listing(tasks)}."
                )
    members(groups, overall, tasks)
