"""Test functions whose Sobol' indices are known in closed form."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from scipy import stats

from rpx_xr import sensitivity


def codes(result):
    """The codes of the notes on each element of a result."""
    return [
        [line.split()[0] for line in each.splitlines()] for each in result.note_codes.values.flat
    ]


class Case(NamedTuple):
    """`on_rows` takes (sample, factor) values, uniform between `bounds`."""

    on_rows: object
    bounds: list
    first_order: np.ndarray
    total_order: np.ndarray

    @property
    def problem(self):
        """As SALib describes it."""
        names = [f"x{index}" for index in range(len(self.bounds))]
        return {"num_vars": len(names), "names": names, "bounds": self.bounds}

    def model(self, transform=lambda output: output, quantiles=True):
        """Without `quantiles` the samples are independent, the bootstrap's hardest case."""
        names = self.problem["names"]
        inputs = {
            name: stats.uniform(low, high - low)
            for name, (low, high) in zip(names, self.bounds, strict=True)
        }
        if not quantiles:
            inputs = {name: SimpleNamespace(rvs=each.rvs) for name, each in inputs.items()}
        return sensitivity.Model(
            lambda **x: transform(self.on_rows(np.array([x[name] for name in names]).T)),
            inputs=inputs,
        )


def ishigami(a=7.0, b=0.1):
    def on_rows(x):
        return np.sin(x[:, 0]) * (1 + b * (x[:, 2] ** 2) ** 2) + a * np.sin(x[:, 1]) ** 2

    first = np.array([(1 + b * np.pi**4 / 5) ** 2 / 2, a**2 / 8, 0])
    joint = 8 * b**2 * np.pi**8 / 225
    variance = first.sum() + joint
    total = first + joint * np.array([1, 0, 1])
    return Case(on_rows, [[-np.pi, np.pi]] * 3, first / variance, total / variance)


def g_function(n_factors):
    a = np.arange(n_factors) / 2

    def on_rows(x):
        return ((np.abs(4 * x - 2) + a) / (1 + a)).prod(axis=1)

    first = 1 / (3 * (1 + a) ** 2)
    variance = (1 + first).prod() - 1
    total = first * (1 + first).prod() / (1 + first)
    return Case(on_rows, [[0.0, 1.0]] * n_factors, first / variance, total / variance)
