"""Every run of a cube under one statistic: in blocks if it is available, else with a reason."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from rpx_xr.analysis import diagnosis
from rpx_xr.analysis.notes import Notes
from rpx_xr.analysis.part import Part
from rpx_xr.analysis.statistics import Named
from rpx_xr.analysis.view import View
from rpx_xr.errors import RpxError, listing
from rpx_xr.kernels.runs import by_phase
from rpx_xr.kernels.scores import QUALITY, Scores
from rpx_xr.sensitivity import outputs
from rpx_xr.sensitivity.blocks import TILE, Block, Settings

ABSENT = "The model has no rows for this task."


def loaded_view(cube: xr.DataArray) -> View:
    view = View.of(cube.compute() if isinstance(cube, xr.DataArray) else cube)
    outputs.check_dims(list(view.run_sizes), "cube")
    return view


class ScoredRuns:
    def __init__(
        self, view: View, statistic: str, windows: Mapping[str, tuple[float, float]] | None = None
    ) -> None:
        if not isinstance(statistic, str):
            raise RpxError(f"statistic must be one name, such as 'j_min', not {statistic!r:.60}.")
        self.view, self.statistic = view, statistic
        self.parts = _task_parts(view, windows or {})
        self.blocks, reasons = _divide(view, self.parts, Named.of(view, statistic, "statistic"))
        self.labels = xr.DataArray(
            np.zeros(tuple(view.run_sizes.values())),
            dims=list(view.run_sizes),
            coords=view.result_coords(set(view.run_sizes)),
            name=statistic,
        )
        self.reasons = reasons.reshape(self.labels.shape)

    def score(self, settings_of: Callable[[Block], Settings], n_samples: int) -> np.ndarray:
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
                f"For metric {listing(part.metric.labels[where.any(axis=1)])}, {fault}. Give values "
                "or bounded distributions that keep windows open and weights at least 0."
            )


def _task_parts(view: View, windows: Mapping[str, tuple[float, float]]) -> list[Part]:
    """Each task's part, with `windows` in place of its own."""
    parts = []
    for part in view.parts.values.ravel():
        best, worst, ceiling = (
            each.copy() for each in (part.windows.best, part.windows.worst, part.windows.ceiling)
        )
        for k, metric in enumerate(map(str, part.metric.labels)):
            if metric in windows:
                (best[k], worst[k]), ceiling[k] = windows[metric], np.inf
        changed = replace(part.windows, best=best, worst=worst, ceiling=ceiling)
        parts.append(replace(part, windows=changed))
    return parts


def _divide(view: View, parts: list[Part], named: Named) -> tuple[list[Block], np.ndarray]:
    """The blocks, and for each of the flattened runs the reason why it is in none, or ""."""
    tasks = view.parts.copy(data=np.arange(len(parts)).reshape(view.parts.shape))
    task_of_run = tasks.set_dims(view.run_sizes).values.ravel()
    flat = view.values.values.reshape(len(task_of_run), *view.values.shape[-3:])
    reasons = np.full(len(flat), ABSENT, dtype=object)
    blocks = []
    for task, part in enumerate(parts):
        runs = np.flatnonzero(task_of_run == task)
        cells = part.cells(flat[runs])
        present = np.flatnonzero(~np.isnan(cells).all(axis=(1, 2, 3)))
        _, job = named.job(part)
        if not job.statistics or not present.size:
            reasons[runs[present]] = f"The task lacks the phases that {named.names[0]} needs."
            continue
        step = max(1, TILE // cells[0].size)
        for start in range(0, len(present), step):
            own = present[start : start + step]
            scores = Scores(by_phase(cells[own]), job)
            with np.errstate(all="ignore"):
                available = ~np.isnan(scores.estimates()[:, 0])
                reasons[runs[own]] = np.where(available, "", _reasons(cells[own], scores, part))
            if available.any():
                scenes = scores.kept[available].any(axis=0)
                values = np.ascontiguousarray(scores.values[:, :, available][..., scenes])
                blocks.append(Block(task, runs[own][available], part, job.statistics[0], values))
    return blocks, reasons


def _reasons(cells: np.ndarray, scores: Scores, part: Part) -> np.ndarray:
    notes = Notes(len(cells))
    diagnosis.explain_no_scenes(notes, cells, scores.kept, part)
    if scores.job.statistics[0].source == QUALITY:
        diagnosis.explain_jedi(notes, scores.values, part)
    else:
        diagnosis.explain_status(notes, scores.runs, scores.checked, part)
        notes.add(
            scores.checked.ok[:, 0],
            "Unavailable: the changes between phases are constant or collinear.",
        )
    return notes.text
