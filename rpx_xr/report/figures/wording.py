"""The words on axes and in footnotes."""

from rpx_xr.protocol import Protocol
from rpx_xr.report.coverage import coverage
from rpx_xr.report.datasets import RunArrays
from rpx_xr.report.figures.text import short, short_list
from rpx_xr.report.formatting import level
from rpx_xr.report.labels import word_for
from rpx_xr.report.runs import Runs


def column_name(protocol: Protocol, role: str) -> str:
    """The user's word for a role, short enough for an axis."""
    return short(word_for(protocol, role))


def interval(analysis: RunArrays, kind: str = "interval") -> str:
    """As `95% interval`."""
    confidence = analysis.options.get("confidence_level")
    return f"{level(confidence)} {kind}" if confidence else kind


def coverage_of(runs: Runs) -> str:
    """What the runs' intervals and tests allow for, and in which tasks it is something else."""
    return coverage(runs.split(["task"]))


def intervals_of(runs: Runs, analysis: str) -> str:
    """As `95% intervals, which cover the choice of scenes`."""
    return f"{interval(runs.results.analyses[analysis])}s, which cover {coverage_of(runs)}"


def ranked_by(runs: Runs, *, with_unit: bool = False) -> str:
    """The statistics by which the runs' tasks are ranked."""
    titles = []
    for task in runs.split(["task"]):
        if statistic := task.common("ranked_by"):
            unit = axis_note(task.factor(statistic)) if with_unit else ""
            titles.append(task.title_of(statistic) + unit)
    return short_list(titles, 3)


def axis_note(factor: int, direction: str | None = None, *, is_difference: bool = False) -> str:
    """As ` (%, higher is better)`, for an axis whose values were multiplied by `factor`."""
    unit = "" if factor == 1 else "percentage points" if is_difference else "%"
    note = ", ".join(filter(None, [unit, direction and f"{direction} is better"]))
    return note and f" ({note})"
