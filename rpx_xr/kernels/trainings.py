"""Runs that were trained several times.

A *training* is one seed of one run, and T counts them. Two runs with three seeds and two have five
rows, whose `Trainings.run` is 0, 0, 0, 1, 1.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from rpx_xr.kernels.runs import VALUE_ROUNDING


@dataclass(frozen=True, eq=False)
class Trainings:
    """Which run each of T rows belongs to. Every run has a row, and its rows lie side by side."""

    run: np.ndarray  # (T,) rising from 0
    number: np.ndarray  # (T,) the same for a model's seed in every task

    def __len__(self) -> int:
        return len(self.run)

    @cached_property
    def counts(self) -> np.ndarray:
        """(R,) each run's rows."""
        return np.bincount(self.run)

    @cached_property
    def starts(self) -> np.ndarray:
        """(R,) each run's first row."""
        return np.cumsum(self.counts) - self.counts

    @property
    def position(self) -> np.ndarray:
        """(T,) each row's place among its run's."""
        return np.arange(len(self)) - self.starts[self.run]

    @cached_property
    def blocks(self) -> list[slice]:
        """The runs, cut wherever the number of seeds changes."""
        ends = [*(np.flatnonzero(np.diff(self.counts)) + 1).tolist(), len(self.counts)]
        return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    def of_runs(self, runs: Any) -> tuple[Any, Self]:
        """The rows of some runs, and those runs' trainings."""
        chosen = np.arange(len(self.counts))[runs]
        counts = self.counts[chosen]
        run = np.repeat(np.arange(len(chosen)), counts)
        rows = np.arange(len(run)) + (self.starts[chosen] - np.cumsum(counts) + counts)[run]
        trainings = type(self)(run, self.number[rows])
        # A slice of runs gives a slice of rows, which selects cells without copying them.
        is_range = isinstance(runs, slice) and len(rows) and runs.step is None
        return (slice(rows[0], rows[-1] + 1) if is_range else rows), trainings

    def sum(self, values: np.ndarray, axis: int) -> np.ndarray:
        """Add up each run's rows along an axis."""
        return np.add.reduceat(values, self.starts, axis=axis)

    def mean(self, values: np.ndarray, axis: int) -> np.ndarray:
        """The mean over each run's rows that are not NaN."""
        sums = self.sum(values, axis)
        # Complete cells need no masks, here and in `SeedParts.of`. That makes `means` 2.3 times as
        # fast on 20 models × 5 seeds × 5,000 scenes × 40 phases × 2 metrics (1.0 s against 2.3 s).
        if not np.isnan(sums).any():
            return sums / np.expand_dims(self.counts, tuple(range(1, values.ndim - axis)))
        present = ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            return self.sum(np.where(present, values, 0.0), axis) / self.sum(present, axis)

    def side_by_side(self, values: np.ndarray) -> np.ndarray:
        """(..., T, N) values as (..., R, S, N), with NaN where a run has under S seeds."""
        *leading, _, n_scenes = values.shape
        padded = np.full((*leading, len(self.counts), self.counts.max(), n_scenes), np.nan)
        padded[..., self.run, self.position, :] = values
        return padded


class SeedParts(NamedTuple):
    """How far each training moves J estimates of its run, split among scenes or units.

    A training's *effect* is the sum of its `deviations`. They are scaled so that the squares of a
    run's effects add up to s²/S, the variance of a mean over its S seeds.
    """

    trainings: Trainings
    deviations: np.ndarray  # (J, T, U)
    scores: np.ndarray  # (J, T) each training's own estimate; NaN where it has no cell
    overlaps: np.ndarray  # (T,) whether it shares a cell with another, and so shows its effect

    @classmethod
    def of(cls, cells: np.ndarray, means: np.ndarray, trainings: Trainings) -> Self:
        """From (J, T, N) cells and their (J, R, N) means over seeds, in the cells' units.

        In a cell that m seeds have, a training's deviation is (x − x̄)/√(m(m − 1)).
        """
        of_run = means[:, trainings.run]
        deviations = cells - of_run
        # The mean of equal numbers can differ from them by rounding. NaN becomes 0 here too.
        np.copyto(deviations, 0.0, where=~(np.abs(deviations) > VALUE_ROUNDING * np.abs(of_run)))
        present = ~np.isnan(cells)
        if present.all():
            n_seeds = trainings.counts[trainings.run]
            deviations *= _unbiased(n_seeds)[:, None]
            return cls(trainings, deviations, cells.mean(axis=-1), n_seeds > 1)

        n_seeds = trainings.sum(present, axis=1)[:, trainings.run]
        weights = present / np.maximum(n_seeds, 1)
        # A cell of one seed shows no effect, so the training's other cells speak for it.
        shared_weight = np.sum(weights, axis=-1, where=n_seeds > 1)
        scale = np.where(shared_weight > 0, weights.sum(axis=-1) / shared_weight, 0.0)
        deviations *= _unbiased(n_seeds) * scale[..., None]
        scores = np.sum(cells, axis=-1, where=present) / present.sum(axis=-1)
        return cls(trainings, deviations, scores, (shared_weight > 0).any(axis=0))

    @property
    def n_seeds(self) -> np.ndarray:
        """(R,) the seeds whose spread is known, or 1."""
        return count_seeds(self.trainings, self.overlaps)

    def of_runs(self, runs: Any) -> "SeedParts":
        rows, trainings = self.trainings.of_runs(runs)
        return SeedParts(
            trainings, self.deviations[:, rows], self.scores[:, rows], self.overlaps[rows]
        )

    @staticmethod
    def concatenate(blocks: "list[SeedParts]") -> "SeedParts":
        """Of several batches of runs, in turn."""
        counts = np.concatenate([block.trainings.counts for block in blocks])
        trainings = replace(
            blocks[0].trainings,
            run=np.repeat(np.arange(len(counts)), counts),
            number=np.concatenate([block.trainings.number for block in blocks]),
        )
        return SeedParts(
            trainings,
            np.concatenate([block.deviations for block in blocks], axis=1),
            np.concatenate([block.scores for block in blocks], axis=1),
            np.concatenate([block.overlaps for block in blocks]),
        )


def sum_over_seeds(values: np.ndarray, n_seeds: int) -> np.ndarray:
    """(..., N) from (..., S·N) values, whose scenes are listed once for each seed."""
    return values if n_seeds == 1 else values.reshape(*values.shape[:-1], n_seeds, -1).sum(axis=-2)


def count_seeds(trainings: Trainings, counted: np.ndarray) -> np.ndarray:
    """(R,) how many of each run's rows are in a (T,) mask, and at least 1."""
    return np.maximum(trainings.sum(counted, axis=0), 1)


def _unbiased(n_seeds: np.ndarray) -> np.ndarray:
    """1/√(m(m − 1)): a seed is 1/m of its cell, and a variance of m values has m − 1 degrees."""
    return 1 / np.sqrt(np.maximum(n_seeds * (n_seeds - 1), 1))
