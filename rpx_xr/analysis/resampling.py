"""What the analyses that resample share: their options, and statistics under every resample."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from rpx_xr.analysis.chunks import slices, spread
from rpx_xr.analysis.sweep import Sweep
from rpx_xr.cube.task_data import TaskData
from rpx_xr.errors import check_count
from rpx_xr.kernels.draws import Counts
from rpx_xr.kernels.scratch import KEEP_BYTES
from rpx_xr.kernels.terms import TILE, Resamplable, resample
from rpx_xr.provenance import Rng, resolve_seed
from rpx_xr.statistics import Statistic

N_RESAMPLES = 2000
MIN_RESAMPLES = 50
MAX_RESAMPLES = 10_000_000
MAX_BATCH = 40


@dataclass(frozen=True)
class Resampling:
    n_resamples: int
    by: str | None
    seed: int
    draw_chunk: int = MAX_RESAMPLES  # more resamples than this are shared among the workers

    @classmethod
    def of(cls, sweep: Sweep, n_resamples: int, by: str | None, rng: Rng) -> Self:
        check_count("n_resamples", n_resamples, MIN_RESAMPLES, MAX_RESAMPLES)
        sweep.check_by(by)
        return cls(int(n_resamples), by, resolve_seed(rng))

    def record(self, sweep: Sweep) -> dict[str, Any]:
        """The options for provenance."""
        return {"seed": self.seed, "n_resamples": self.n_resamples, "by": sweep.applied(self.by)}

    def states(
        self,
        data: TaskData,
        statistics: Sequence[Statistic],
        *,
        draws: range | None = None,
        for_interval: bool = False,
    ) -> Iterator[tuple[TaskData, list[tuple[Resamplable, np.ndarray]]]]:
        """Each batch of the runs, with each statistic's terms and state under the `draws`, or all.

        A batch's states last until the next is asked for.
        """
        draws, units = draws or range(self.n_resamples), data.layout.units(self.by)
        pieces = [draws[some] for some in slices(len(draws), self.draw_chunk)]
        counts = [Counts(self.seed, units, at.start, at.stop) for at in pieces]
        all_runs = batches(data, len(statistics), len(draws))
        for each in counts:
            each.reused = len(all_runs) > 1
        for runs in all_runs:
            batch = data.batch(runs)
            terms = [
                at.terms(batch).for_interval(at.definition.value, units)
                if for_interval
                else at.terms(batch)
                for at in statistics
            ]
            distinct = list(dict.fromkeys(terms))
            if len(counts) == 1:
                states = resample(distinct, counts[0], transient=True)
            else:
                found = spread(partial(resample, distinct), counts, "Resampling")
                states = [np.concatenate(parts, axis=-1) for parts in zip(*found, strict=True)]
            yield batch, [(each, states[distinct.index(each)]) for each in terms]

    def values(
        self, data: TaskData, statistics: Sequence[Statistic], draws: range | None = None
    ) -> np.ndarray:
        """(R, statistics, draws) on the kernels' scale; NaN where a resample fails."""
        return np.concatenate(
            [
                np.stack(
                    [
                        at.value(batch, state)
                        for at, (_, state) in zip(statistics, states, strict=True)
                    ],
                    1,
                )
                for batch, states in self.states(data, statistics, draws=draws)
            ]
        )


def batches(data: TaskData, n_statistics: int, n_weightings: int) -> list[slice]:
    """The runs in batches whose terms and states stay small."""
    _, n_scenes, n_phases, n_metrics = data.cells.shape
    n_terms = n_phases * n_metrics + n_metrics**2 // 2
    n_rows = max(3, n_phases, min(n_phases - 1, n_metrics) ** 2 // 2)
    room = KEEP_BYTES // (8 * n_statistics * max(n_terms * n_scenes, n_rows * n_weightings))
    return slices(len(data), min(room, max(MAX_BATCH, 2 * TILE // n_weightings)))
