"""Which metrics are scores from 0 to 1, and so can be shown in percent."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from rpx_xr.report.results import Results


def metrics_in_percent(results: "Results") -> set[str]:
    """A metric is judged in all its tasks together, so that it has one unit in a report."""
    by_means = {name for name in results.metric_names if _has_means_from_0_to_1(results, name)}
    # A loss can have small means too, and its cells give it away. But those of a word error rate
    # can pass 1 as well, so where no other metric is left, the user must mean that one.
    return {name for name in by_means if _has_cells_from_0_to_1(results, name)} or by_means


def _has_means_from_0_to_1(results: "Results", metric: str) -> bool:
    """So must its window lie, if it has one. A logarithmic or relative metric is no share."""
    evidence = []
    for task, runs in results.by_task.items():
        for spec in (spec for spec in results.metrics_of(task) if spec.name == metric):
            if spec.log or runs.rules.relative_to != "":
                return False
            window = [] if spec.best is None else [spec.best, spec.worst]
            evidence += [np.array(window, dtype=float), runs.levels_of(metric)]
    values = np.concatenate([[], *evidence])
    return bool(np.isfinite(values).any()) and results.appearance.factor(values) > 1


def _has_cells_from_0_to_1(results: "Results", metric: str) -> bool:
    """It is taken to, if it has a window or the results have no cube."""
    specs = (spec for task in results.rules for spec in results.metrics_of(task))
    if results.cubes is None or all(spec.best is not None for spec in specs if spec.name == metric):
        return True
    cells = (
        cube.isel(metric=cube["metric"].values.astype(str) == metric)
        for cube in results.cubes.cubes
    )
    return all(results.appearance.factor(part) > 1 for part in cells)
