"""What the analyses that resample share: their options, their cost and their chunks."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rpx_xr.analysis.old.chunks import TASK_BYTES, n_tasks, overridden, run_chunks
from rpx_xr.analysis.old.part import Part
from rpx_xr.analysis.old.statistics import Named
from rpx_xr.analysis.old.view import View
from rpx_xr.errors import check_count
from rpx_xr.kernels.draws import Counts
from rpx_xr.kernels.scores import Job
from rpx_xr.provenance import Rng, resolve_seed

N_RESAMPLES = 2000
MIN_RESAMPLES = 50
MAX_RESAMPLES = 10_000_000

# Rough costs for one core, which only steer the chunks.
SECONDS_PER_DRAWN_UNIT = 5e-9
SECONDS_PER_PRODUCT = 4e-11
SECONDS_PER_NUMBER = 4e-9


@dataclass(frozen=True)
class Resampling:
    statistics: Named
    n_resamples: int
    by: str | None
    seed: int
    curves: bool = False

    @classmethod
    def of(
        cls,
        view: View,
        statistics: Named,
        n_resamples: int,
        by: str | None,
        rng: Rng,
        curves: bool = False,
    ) -> "Resampling":
        check_count("n_resamples", n_resamples, MIN_RESAMPLES, MAX_RESAMPLES)
        view.check_by(by)
        return cls(statistics, int(n_resamples), by, resolve_seed(rng), curves)

    def job(self, part: Part) -> tuple[list[int], Job]:
        return self.statistics.job(part, curves=self.curves)

    def counts(self, part: Part, draws: range | None = None) -> Counts:
        draws = range(self.n_resamples) if draws is None else draws
        return Counts(self.seed, part.units(self.by), draws.start, draws.stop)

    def record(self, view: View) -> dict[str, Any]:
        """The options for provenance, with `by` as it was applied."""
        clustered = any(part.clusters is not None for part in view.layouts)
        return {
            "seed": self.seed,
            "n_resamples": self.n_resamples,
            "by": self.by or ("cluster" if clustered else "scene"),
        }

    def state_rows(self, view: View) -> int:
        return max(1, *(self.job(part)[1].widths(len(part.phase))[1] for part in view.layouts))

    def seconds(self, view: View) -> tuple[float, float]:
        """About how long it takes to draw the resamples, and to score one run on them."""
        drawing = scoring = 0.0
        for part in view.layouts:
            n_units = len(part.units(self.by))
            n_terms, n_state = self.job(part)[1].widths(len(part.phase))
            numbers = (n_terms + n_state) * max(1, len(part.metric) / 4)
            drawing = max(drawing, n_units * SECONDS_PER_DRAWN_UNIT)
            scoring = max(
                scoring, n_terms * n_units * SECONDS_PER_PRODUCT + numbers * SECONDS_PER_NUMBER
            )
        return drawing * self.n_resamples, scoring * self.n_resamples

    def chunks(
        self, view: View, wanted: Mapping[str, int] | None, *, kept_rows: int | None = None
    ) -> dict[Hashable, int]:
        """Chunks of runs and of `draw`. `kept_rows` is the size of a result that keeps each draw.

        A task that has all the draws of its runs returns only their intervals. Dividing the draws
        means moving their states, which pays only if drawing them in every task costs more.
        """
        drawing, scoring = self.seconds(view)
        n_runs = math.prod(view.run_sizes.values())
        chunks = run_chunks(view, scoring)
        n_draw_chunks = 1
        state_bytes = 8 * (kept_rows or self.state_rows(view)) * self.n_resamples
        if kept_rows or drawing > 0.3 * scoring * math.prod(chunks.values()):
            chunks = run_chunks(view, 0, result_bytes=state_bytes)
            together = math.prod(chunks.values())
            n_run_chunks = math.ceil(n_runs / together)
            seconds = n_run_chunks * (drawing + together * scoring)
            n_draw_chunks = max(
                math.ceil(n_tasks(seconds) / n_run_chunks), together * state_bytes // TASK_BYTES
            )
        chunks["draw"] = math.ceil(self.n_resamples / n_draw_chunks)
        return overridden(chunks, wanted, view.run_sizes | {"draw": self.n_resamples})


def resampled_values(plan: Resampling, cells: np.ndarray, part: Part, draws: range) -> np.ndarray:
    """(R, statistics, draws) for a task's (R, N, P, K) cells."""
    values = np.full((len(cells), len(plan.statistics.names), len(draws)), np.nan)
    places, job = plan.job(part)
    if places:
        counts = plan.counts(part, draws)
        for runs, scores in job.batches(cells, counts):
            values[runs, places] = scores.table(scores.resampled(counts))
    return values
