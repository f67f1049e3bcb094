"""Draws of a model's inputs in bounded batches, and their evaluation on dask's schedulers.

Batches depend on the model and the number of samples alone, so every scheduler gives the same
numbers.
"""

import copy
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import dask
import numpy as np
import xarray as xr

from rpx_xr.analysis.schedule import compute, one_blas_thread
from rpx_xr.errors import RpxError
from rpx_xr.sensitivity import outputs
from rpx_xr.sensitivity.model import Model, Values

MAX_SAMPLES = 2**28
# The first batch is small, because the size of the output is not known before it.
PILOT_SAMPLES = 32
BATCH_SAMPLES = 2**13
BATCH_VALUES = 2**19
MAX_TASKS = 64

_BITS = 30

Result = TypeVar("Result")


@dataclass
class Stream:
    """The next `size` samples, from `start`, of `n_copies` independent copies of the inputs."""

    model: Model
    seed: int
    n_copies: int
    engine: Any
    start: int
    size: int

    @classmethod
    def open(cls, model: Model, seed: int, size: int, n_copies: int = 1) -> "Stream":
        dimension = n_copies * sum(factor.n_uniforms for factor in model.factors)
        engine = None
        if dimension:
            from scipy.stats.qmc import Sobol

            if dimension > Sobol.MAXDIM:
                raise RpxError(
                    f"The inputs hold {dimension // n_copies:,} variables, above the limit of "
                    f"{Sobol.MAXDIM // n_copies:,} for Sobol' points. Make some of them parameters."
                )
            # With `seed`, unlike `rng`, the points are those that SALib draws from that seed.
            engine = Sobol(dimension, bits=_BITS, seed=seed)
        return cls(model, seed, n_copies, engine, 0, size if model.factors else 1)

    def split(self, size: int) -> Callable[[Model], "Stream"]:
        """Hand the next `size` samples to a stream of their own, which the model completes."""
        size = min(size, self.size)
        fields = {"seed": self.seed, "n_copies": self.n_copies, "engine": self.engine}
        head = partial(Stream, **fields, start=self.start, size=size)
        self.start += size
        self.size -= size
        if self.engine is not None and self.size:
            self.engine = copy.deepcopy(self.engine).fast_forward(size)
        return head

    def take(self, size: int) -> list[dict[str, np.ndarray]]:
        """The inputs' values for the next `size` samples, in each copy."""
        size = min(size, self.size)
        unit = self._points(size).reshape(size, self.n_copies, -1).swapaxes(0, 1)
        rng = np.random.default_rng([self.start, 1, self.seed])
        self.start += size
        self.size -= size
        copies: list[dict[str, np.ndarray]] = [{} for _ in range(self.n_copies)]
        column = 0
        for factor in self.model.factors:
            own = unit[..., column : column + factor.n_uniforms]
            column += factor.n_uniforms
            drawn = factor.draw(own.reshape(self.n_copies * size, factor.n_uniforms), rng)
            for name, values in drawn.items():
                for index, target in enumerate(copies):
                    target[name] = values[index * size : (index + 1) * size]
        return copies

    def batches(self, size: int) -> Iterator[list[dict[str, np.ndarray]]]:
        while self.size:
            yield self.take(size)

    def _points(self, size: int) -> np.ndarray:
        if self.engine is None:
            return np.empty((size, 0))
        # scipy warns when the first draw is no power of two, but any number of samples is valid.
        first = 1 << (size.bit_length() - 1)
        points = self.engine.random(first)
        if size > first:
            points = np.concatenate([points, self.engine.random(size - first)])
        # The middle of each cell of the grid, since a quantile at 0 may be infinite.
        return points + 2.0 ** -(_BITS + 1)


def first_call(
    model: Model, values: Values, output: str | None, *, every: bool = False
) -> tuple[dict[str, np.ndarray], dict[str, xr.DataArray]]:
    """The chosen output, or `every` one if none is chosen, and the labels of one sample of it."""
    returned = model.call(values)
    names = list(returned) if every and output is None else [outputs.choose(returned, output)]
    arrays = {name: model.checked(name, returned[name], values) for name in names}
    return arrays, {name: model.template(name, returned[name], arrays[name]) for name in names}


def evaluate(
    model: Model, values: Values, shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, np.ndarray]:
    """The outputs in `shapes`, which the first call fixed."""
    returned = model.call(values)
    arrays = {}
    for name, shape in shapes.items():
        arrays[name] = model.checked(name, returned[outputs.choose(returned, name)], values)
        if arrays[name].shape[1:] != shape:
            raise RpxError(
                f"One sample of output {name!r} has shape {arrays[name].shape[1:]}, but had "
                f"{shape} before. Only the first axis may depend on the number of samples."
            )
    return arrays


def sweep(
    stream: Stream, task: Callable[[Stream, int], Result], n_outputs: int, description: str
) -> list[Result]:
    """Share out what is left of `stream`, and run `task(part, batch_size)` on each part."""
    width = max(stream.model.values_per_sample, n_outputs)
    batch_size = min(max(BATCH_VALUES // width, 1), BATCH_SAMPLES)
    task_size = batch_size * -(-stream.size // (batch_size * MAX_TASKS))
    # The model may hold a whole cube, so the graph has it once. Bound in a partial, arguments are
    # not searched for dask collections.
    job = dask.delayed(partial(_run, task, stream.model, batch_size), pure=False)
    tasks = []
    while stream.size:
        tasks.append(dask.delayed(operator.call, pure=False)(job, stream.split(task_size)))
    if not tasks:
        return []
    return list(compute(tuple(tasks), description))


def _run(
    task: Callable[[Stream, int], Result],
    model: Model,
    batch_size: int,
    part: Callable[..., Stream],
) -> Result:
    stream = part(model)
    # A cluster may run a task twice, so the engine that it holds must stay unread.
    stream.engine = copy.deepcopy(stream.engine)
    with one_blas_thread():
        return task(stream, batch_size)
