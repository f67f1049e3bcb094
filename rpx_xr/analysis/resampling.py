"""What the analyses that resample share: their options, and statistics under every resample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from rpx_xr.analysis.chunks import Found, map_on_workers, slices
from rpx_xr.analysis.sweep import Sweep
from rpx_xr.cube.task_data import TaskData
from rpx_xr.errors import check_count
from rpx_xr.kernels.draws import Counts
from rpx_xr.kernels.linalg import packed_size
from rpx_xr.kernels.terms import MOST_COUNTS, TILE, Resamplable, resample
from rpx_xr.provenance import Rng, resolve_seed
from rpx_xr.statistics import Statistic

N_RESAMPLES = 2000
MIN_RESAMPLES = 50
MAX_RESAMPLES = 10_000_000
MAX_BATCH = 128
BATCH_BYTES = 2**25
KEPT_COUNTS = 2**27  # of a byte each, for the next batch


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

    def in_batches(
        self,
        function: Callable[[TaskData, list[tuple[Resamplable, np.ndarray]]], Found],
        data: TaskData,
        statistics: Sequence[Statistic],
        *,
        draws: range | None = None,
        for_interval: bool = False,
    ) -> list[Found]:
        """The function of each batch of the runs, and of each statistic's terms and state in it.

        The states are under the `draws`, or under all. A batch is freed before the next is made.
        """
        draws, units = draws or range(self.n_resamples), data.layout.units(self.by)
        pieces = [draws[some] for some in slices(len(draws), self.draw_chunk)]
        all_runs = _batches(data, statistics, len(draws))
        n_kept = (KEPT_COUNTS if len(all_runs) > 1 else MOST_COUNTS) // (len(units) * len(pieces))
        counts = [Counts(self.seed, units, at.start, at.stop, n_kept) for at in pieces]

        def of_batch(batch: TaskData) -> Found:
            terms = [
                at.terms(batch).for_interval(at.definition.value, units)
                if for_interval
                else at.terms(batch)
                for at in statistics
            ]
            distinct = list(dict.fromkeys(terms))
            if len(counts) == 1:
                states = resample(distinct, counts[0])
            else:
                found = map_on_workers(partial(resample, distinct), counts, "Resampling")
                states = [np.concatenate(parts, axis=-1) for parts in zip(*found, strict=True)]
            return function(batch, [(each, states[distinct.index(each)]) for each in terms])

        return [of_batch(data.batch(runs)) for runs in all_runs]

    def values(
        self, data: TaskData, statistics: Sequence[Statistic], draws: range | None = None
    ) -> np.ndarray:
        """(R, statistics, draws) on the kernels' scale; NaN where a resample fails."""

        def of_batch(batch: TaskData, states: list[tuple[Resamplable, np.ndarray]]) -> np.ndarray:
            pairs = zip(statistics, states, strict=True)
            return np.stack([statistic.value(batch, state) for statistic, (_, state) in pairs], 1)

        return np.concatenate(self.in_batches(of_batch, data, statistics, draws=draws))


def _batches(data: TaskData, statistics: Sequence[Statistic], n_draws: int) -> list[slice]:
    """The runs in batches whose terms and states stay small."""
    _, n_scenes, n_phases, n_metrics = data.cells.shape
    n_terms = n_rows = 0
    for each in {(at.definition.terms, at.labels): at for at in statistics}.values():
        phases = len(each.phases) or n_phases
        is_phi = each.needs("two phases")
        n_terms += phases * n_metrics + packed_size(n_metrics) if is_phi else phases
        n_rows += max(packed_size(min(phases - 1, n_metrics)), 3) if is_phi else phases
    room = BATCH_BYTES // (8 * max(n_terms * n_scenes, n_rows * n_draws))
    most_runs = min(room, max(MAX_BATCH, TILE // n_draws))
    # Seeds multiply a run's terms, and not its states.
    return data.batches(most_runs, most_rows=BATCH_BYTES // (8 * n_terms * n_scenes))
