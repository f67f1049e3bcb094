"""Every run of a cube under one statistic: in blocks if it is available, else with a reason."""

from collections.abc import Callable

import numpy as np
import xarray as xr

from rpx_xr.analysis.old import diagnosis
from rpx_xr.analysis.old.part import Part
from rpx_xr.analysis.old.statistics import Named
from rpx_xr.analysis.old.view import View
from rpx_xr.errors import RpxError, listing
from rpx_xr.kernels.runs import by_phase
from rpx_xr.kernels.scores import QUALITY, Scores
from rpx_xr.sensitivity import outputs
from rpx_xr.sensitivity.blocks import TILE, Block, Settings

ABSENT = "The model has no rows for this task."
SINGULAR = "Unavailable: the changes between phases are too few, constant or collinear."


class ScoredRuns:
    """`labels` has the runs' dimensions, and `reasons` says why a run is in none of `blocks`."""

    def __init__(self, cube: xr.DataArray, statistic: str) -> None:
        if not isinstance(statistic, str):
            raise RpxError(f"statistic must be one name, such as 'j_min', not {statistic!r:.60}.")
        view = View.of(cube.compute() if isinstance(cube, xr.DataArray) else cube)
        outputs.check_dims(list(view.run_sizes), "cube")
        self.view, self.statistic = view, statistic
        self.parts: list[Part] = list(view.parts.values.ravel())
        self.labels = xr.DataArray(
            np.zeros(tuple(view.run_sizes.values())),
            dims=list(view.run_sizes),
            coords=view.result_coords(set(view.run_sizes)),
            name=statistic,
        )
        self.blocks, reasons = _divide(view, Named.of(view, statistic, "statistic"))
        self.reasons = reasons.reshape(self.labels.shape)

    @property
    def cube(self) -> xr.DataArray:
        """In memory, with the runs' dimensions first."""
        return xr.DataArray(self.view.values, self.view.coordinates.variables)

    def score(
        self,
        settings_of: Callable[[Block], Settings] = lambda block: Settings.of(block.part),
        n_samples: int = 1,
    ) -> np.ndarray:
        """(sample, ...) the statistic of every run."""
        scores = np.full((n_samples, self.labels.size), np.nan)
        for block in self.blocks:
            settings = settings_of(block)
            if block.is_quality:
                _check_settings(block.part, settings)
            scores[:, block.runs] = block.scores(settings)
        return scores.reshape(n_samples, *self.labels.shape)


def _check_settings(part: Part, settings: Settings) -> None:
    direction = np.sign(part.windows.best - part.windows.worst)[:, None]
    faults = {
        "best meets or passes worst": np.sign(settings.best - settings.worst) != direction,
        "the weight is negative": settings.weight < 0,
    }
    for fault, where in faults.items():
        if where.any():
            raise RpxError(
                f"For metric {listing(part.metric.labels[where.any(axis=1)])}, {fault}. Give "
                "values or bounded distributions that keep windows open and weights at least 0."
            )


@np.errstate(all="ignore")
def _divide(view: View, named: Named) -> tuple[list[Block], np.ndarray]:
    """The blocks, and for each of the flattened runs the reason why it is in none, or ""."""
    tasks = view.parts.copy(data=np.arange(view.parts.size).reshape(view.parts.shape))
    task_of_run = tasks.set_dims(view.run_sizes).values.ravel()
    flat = view.values.values.reshape(len(task_of_run), *view.values.shape[-3:])
    reasons = np.full(len(flat), ABSENT, dtype=object)
    blocks = []
    for task, part in enumerate(view.parts.values.flat):
        runs = np.flatnonzero(task_of_run == task)
        cells = part.cells(flat[runs])
        present = np.flatnonzero(~np.isnan(cells).all(axis=(1, 2, 3)))
        _, job = named.job(part)
        if not job.statistics or not present.size:
            reasons[runs[present]] = f"The task lacks the phases that {named.names[0]} needs."
            continue
        (statistic,) = job.statistics
        step = max(1, TILE // cells[0].size)
        for start in range(0, len(present), step):
            own = present[start : start + step]
            scores = Scores(by_phase(cells[own]), job)
            available = ~np.isnan(scores.estimates()[:, 0])
            reasons[runs[own[available]]] = ""
            if (lacking := own[~available]).size:
                robustness = statistic.source != QUALITY
                notes = diagnosis.reasons(cells[lacking], part, robustness=robustness)
                if robustness:
                    # Where the pooled fit passed its guards, the paired one alone has failed.
                    notes[scores.checked.ok[~available, 0]] = SINGULAR
                reasons[runs[lacking]] = notes
            if available.any():
                scenes = scores.kept[available].any(axis=0)
                values = np.ascontiguousarray(scores.values[:, :, available][..., scenes])
                blocks.append(Block(task, runs[own[available]], part, statistic, values))
    return blocks, reasons
