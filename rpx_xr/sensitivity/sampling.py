"""Draws of a model's inputs, in batches that workers can share.

The draws come from scrambled Sobol' points. Batches depend on the model and the number of samples
alone, so every scheduler gives the same numbers.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from scipy.stats.qmc import Sobol

from rpx_xr.analysis.chunks import map_on_workers
from rpx_xr.errors import RpxError
from rpx_xr.sensitivity.inputs import Factor, Samples

Result = TypeVar("Result")

# scipy's default, which gives 2**30 distinct points. The limit on samples stays well below that.
SOBOL_BITS = 30
MAX_SAMPLES = 2**28
# The first batch is small, because the size of the output is not known before it.
PILOT_SAMPLES = 32
# A later batch has enough samples to hide Python's overhead, and at most 4 MB in one array.
BATCH_SAMPLES = 2**13
SAMPLE_BATCH_VALUES = 2**19
# Enough stretches of batches to keep many workers busy, and few enough for a small task graph.
MAX_STRETCHES = 64


class SampleStream:
    """The next `size` samples, from `start`, of `n_copies` independent copies of the inputs."""

    def __init__(self, factors: Sequence[Factor], seed: int, size: int, n_copies: int = 1) -> None:
        self.factors, self.seed, self.n_copies = factors, seed, n_copies
        # A model without inputs has one outcome, so one sample says everything.
        self.start, self.size = 0, size if factors else 1
        self._engine: Any = None
        if dimension := n_copies * sum(factor.n_uniforms for factor in factors):
            if dimension > Sobol.MAXDIM:
                raise RpxError(
                    f"The inputs hold {dimension // n_copies:,} variables, above the limit of "
                    f"{Sobol.MAXDIM // n_copies:,} for Sobol' points. Make some of them parameters."
                )
            # With `seed`, unlike `rng`, the points are those that SALib draws from that seed.
            self._engine = Sobol(dimension, bits=SOBOL_BITS, seed=seed)

    def batches(self, size: int) -> Iterator[list[Samples]]:
        """The inputs' values in each copy, for so many samples at a time."""
        while self.size:
            yield self.take(size)

    def take(self, size: int) -> list[Samples]:
        """The inputs' values in each copy, for the next samples."""
        size = min(size, self.size)
        # A point holds the variables of every copy. The copies' samples are put one after another,
        # with each variable's values side by side in memory, so that a factor is drawn in one call.
        unit: np.ndarray = self._points(size).reshape(size, self.n_copies, -1).T
        unit = unit.reshape(len(unit), self.n_copies * size).T
        # For the distributions that have no quantile function.
        rng = np.random.default_rng([self.start, 1, self.seed])
        self.start, self.size = self.start + size, self.size - size
        drawn: Samples = {}
        for factor in self.factors:
            drawn |= factor.draw(unit[:, : factor.n_uniforms], rng)
            unit = unit[:, factor.n_uniforms :]
        return [
            {name: values[start : start + size] for name, values in drawn.items()}
            for start in range(0, len(unit), size)
        ]

    def split(self, size: int) -> "SampleStream":
        """A stream of the next `size` samples, which this one then skips."""
        part = copy.copy(self)
        part.size, part._engine = min(size, self.size), copy.deepcopy(self._engine)
        self.start, self.size = self.start + part.size, self.size - part.size
        if self._engine is not None and self.size:
            self._engine.fast_forward(part.size)
        return part

    def share_out(
        self, task: Callable[["SampleStream", int], Result], width: int, description: str
    ) -> list[Result]:
        """Run `task(stream, batch_size)` on stretches of what is left, on dask's scheduler.

        `width` is how many numbers the work on one sample takes, which bounds a batch.
        """
        batch_size = min(max(SAMPLE_BATCH_VALUES // width, 1), BATCH_SAMPLES)
        length = batch_size * math.ceil(self.size / (batch_size * MAX_STRETCHES))
        stretches = [self.split(length) for _ in range(0, self.size, length or 1)]
        # Each reads a copy, since a cluster may run a task twice.
        return map_on_workers(
            lambda stretch: task(copy.copy(stretch).split(length), batch_size),
            stretches,
            description,
        )

    def _points(self, size: int) -> np.ndarray:
        """The next (size, variable) points in the unit cube."""
        if self._engine is None:
            return np.empty((size, 0))
        # scipy warns when the first draw is no power of two, but any number of samples is valid.
        first = 1 << (size.bit_length() - 1)
        points = self._engine.random(first)
        if size > first:
            points = np.concatenate([points, self._engine.random(size - first)])
        # The middle of each cell of the grid, since a quantile at 0 may be infinite.
        return points + 2.0 ** -(SOBOL_BITS + 1)
