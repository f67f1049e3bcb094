"""What a model takes: constrained parameters, and uncertain inputs with batches of their draws.

Each distribution is a map from the unit cube. Batches depend on the model and the number of samples
alone, so every scheduler gives the same numbers.
"""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Real
from typing import Any, TypeVar

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri

from rpx_xr.analysis.chunks import spread
from rpx_xr.errors import RpxError, listing

Quantile = Callable[[np.ndarray], np.ndarray]
Samples = dict[str, np.ndarray]  # each input's values, along the first axis
Result = TypeVar("Result")

MAX_SAMPLES = 2**28
# The first batch is small, because the size of the output is not known before it.
PILOT_SAMPLES = 32
BATCH_SAMPLES = 2**13
BATCH_VALUES = 2**19
MAX_TASKS = 64

_BITS = 30
# Rounding can carry a probability to 0 or 1, where a quantile is infinite.
_EDGE = 2.0**-53


@dataclass(frozen=True, eq=False)
class Parameter:
    """A number or array that is declared to be positive or bounded.

    Parameters
    ----------
    value : float or array_like
        What the function receives. Every result refers to this value.
    positive : bool
        Whether it must be above 0.
    bounds : (float, float)
        The lowest and highest values that it may take.

    Examples
    --------
    >>> from rpx_xr.sensitivity import Model, Parameter
    >>> model = Model(lambda rate: 1 / rate, parameters={"rate": Parameter(2, positive=True)})
    >>> model.with_parameters({"rate": 0})
    Traceback (most recent call last):
    rpx_xr.errors.RpxError: Parameter 'rate' must be positive, but it holds 0.0.
    """

    value: Any
    _: KW_ONLY
    positive: bool = False
    bounds: tuple[float, float] = (-np.inf, np.inf)

    def __post_init__(self) -> None:
        ends = self.bounds
        is_pair = isinstance(ends, tuple | list) and len(ends) == 2
        if not (is_pair and all(isinstance(end, Real) for end in ends) and ends[0] < ends[1]):
            raise RpxError(f"bounds must be two numbers (low, high) with low < high, not {ends!r}.")

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and highest values that meet both constraints."""
        low, high = self.bounds
        return max(low, math.ulp(0)) if self.positive else low, high

    def checked(self, name: str, value: Any) -> Any:
        """`value` as the function will receive it, if it meets the constraints."""
        array = as_numbers(value, f"Parameter {name!r}")
        low, high = self.limits
        outside = array[(array < low) | (array > high)]
        if outside.size:
            low, high = self.bounds
            needed = "positive" if self.positive and outside[0] <= 0 else f"from {low} to {high}"
            raise RpxError(f"Parameter {name!r} must be {needed}, but it holds {outside[0]}.")
        if array.ndim:
            return array
        return value if isinstance(value, int) else float(array)


class GaussianCopula:
    """A joint distribution with any `marginals`, tied by the `correlation` of their normal scores.

    A draw is xᵢ = Fᵢ⁻¹(N(zᵢ)), where z is multivariate normal, N is the standard normal CDF and
    Fᵢ is the CDF of marginal i.

    Parameters
    ----------
    marginals : iterable of scipy distributions
        One for each input, frozen or new-style.
    correlation : float or array_like
        The correlation matrix of z, or one number for every pair.

    Examples
    --------
    >>> from scipy import stats
    >>> from rpx_xr.sensitivity import GaussianCopula, Model, expectation
    >>> pair = GaussianCopula([stats.norm(), stats.norm()], 0.5)
    >>> model = Model(lambda x, y: x * y, inputs={("x", "y"): pair})
    >>> round(float(expectation(model, rng=0)), 2)
    0.5
    """

    def __init__(self, marginals: Iterable[Any], correlation: Any) -> None:
        if not isinstance(marginals, Iterable):
            raise RpxError("marginals must be a list of scipy distributions, one for each input.")
        self.marginals = tuple(marginals)
        self._quantiles = []
        for position, marginal in enumerate(self.marginals):
            quantile, shape = _marginal(marginal, f"marginals[{position}]")
            if shape:
                raise RpxError(f"marginals[{position}] has array parameters. Give it numbers.")
            self._quantiles.append(quantile)
        size = len(self.marginals)
        matrix = as_numbers(correlation, "correlation")
        if matrix.ndim == 0:
            matrix = np.where(np.eye(size, dtype=bool), 1.0, matrix)
        if size == 0 or matrix.shape != (size, size):
            raise RpxError(
                f"correlation has shape {matrix.shape} for {size} marginals. Give at least one "
                "marginal, and one number or a square matrix with a row for each."
            )
        is_symmetric = np.allclose(matrix, matrix.T) and np.allclose(matrix.diagonal(), 1)
        if not is_symmetric or np.linalg.eigvalsh(matrix)[0] < -1e-10:
            raise RpxError(
                "correlation must be symmetric and positive semi-definite, with 1 on its diagonal."
            )
        self.correlation = matrix
        self._root = _square_root(matrix)

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        """Draws (sample, marginal) from independent uniform values of the same shape."""
        levels = ndtr(_normal(0.0, self._root, unit)).clip(_EDGE, 1 - _EDGE)
        return np.column_stack([f(u) for f, u in zip(self._quantiles, levels.T, strict=True)])


@dataclass(frozen=True)
class Factor:
    """One input, or several that are distributed jointly.

    With `n_uniforms` 0 there is no quantile function, and `sampler` is the distribution's `rvs`.
    """

    key: str | tuple[str, ...]
    shape: tuple[int, ...]
    n_uniforms: int
    sampler: Callable[..., np.ndarray]

    @property
    def names(self) -> tuple[str, ...]:
        return self.key if isinstance(self.key, tuple) else (self.key,)

    @property
    def label(self) -> str:
        return ", ".join(self.names)

    def draw(self, unit: np.ndarray, rng: np.random.Generator) -> Samples:
        """Each name's values, from `unit` (sample, n_uniforms)."""
        size = len(unit)
        if self.n_uniforms:
            values = self.sampler(unit.reshape(size, *self.shape))
        else:
            values = self.sampler(size=size, random_state=rng)
        values = as_numbers(values, f"A draw of input {self.label!r}").reshape(size, *self.shape)
        if isinstance(self.key, str):
            return {self.key: values}
        return dict(zip(self.key, values.reshape(size, -1).T, strict=True))


def as_factor(key: Any, distribution: Any) -> Factor:
    names = key if isinstance(key, tuple) else (key,)
    if not names or not all(isinstance(name, str) for name in names):
        raise RpxError(f"A key of inputs must be a name or a tuple of names, not {key!r}.")
    subject = f"Input {listing(names)}"
    # Testing for a type would import scipy.stats' private classes.
    kind = type(distribution).__name__
    sampler: Quantile
    shape: tuple[int, ...]
    has_quantiles = True
    if isinstance(distribution, GaussianCopula):
        sampler, shape = distribution.from_unit, (len(distribution.marginals),)
    elif kind == "multivariate_normal_frozen":
        sampler = partial(_normal, distribution.mean, _square_root(distribution.cov))
        shape = (distribution.dim,)
    elif kind == "dirichlet_frozen":
        sampler, shape = partial(_dirichlet, distribution.alpha), distribution.alpha.shape
    elif hasattr(distribution, "rvs") and not hasattr(distribution, "ppf"):
        sampler, has_quantiles = distribution.rvs, False
        shape = np.shape(_try(partial(sampler, size=2, random_state=0), subject))[1:]
    else:
        sampler, shape = _marginal(distribution, subject)
    size = math.prod(shape)
    if isinstance(key, tuple) and size != len(key):
        raise RpxError(
            f"{subject}: {len(key)} names for a distribution of {size} variable(s). Give a joint "
            "distribution with one variable for each name, or give each name its own."
        )
    return Factor(key, shape, size if has_quantiles else 0, sampler)


def as_numbers(value: Any, subject: str) -> np.ndarray:
    """A new float array of finite numbers. `subject` names it in the error."""
    try:
        array = np.array(value)
    except ValueError as error:
        raise RpxError(f"{subject} must be a number or a rectangular array of numbers.") from error
    if array.dtype.kind not in "biuf":
        raise RpxError(f"{subject} must hold real numbers, not {value!r:.60}.")
    if not np.isfinite(array).all():
        raise RpxError(f"{subject} holds NaN or infinity. Give finite numbers.")
    return array.astype(float, copy=False)


def _marginal(distribution: Any, subject: str) -> tuple[Quantile, tuple[int, ...]]:
    """The quantile function of a frozen or new-style distribution, and the shape of one draw."""
    quantile = getattr(distribution, "ppf", None) or getattr(distribution, "icdf", None)
    if quantile is None:
        raise RpxError(
            f"{subject} must be a scipy distribution such as scipy.stats.norm(0, 1), not "
            f"{distribution!r:.60}. A fixed value belongs in parameters."
        )
    median = _try(partial(quantile, 0.5), subject)
    if not np.isfinite(median).all():
        raise RpxError(f"{subject} has invalid distribution parameters, such as a scale of 0.")
    return quantile, np.shape(median)


def _try(call: Callable[[], Any], subject: str) -> Any:
    try:
        return call()
    except (TypeError, ValueError) as error:
        raise RpxError(
            f"{subject} cannot be sampled ({error}). Call the distribution with its parameters, "
            "as in scipy.stats.beta(2, 5)."
        ) from error


def _square_root(covariance: np.ndarray) -> np.ndarray:
    """R with RᵀR = `covariance`, which may be singular or mix very different units."""
    deviation = np.sqrt(covariance.diagonal())
    unit = np.where(deviation > 0, deviation, 1.0)
    values, vectors = np.linalg.eigh(covariance / np.outer(unit, unit))
    # Largest first, because a Sobol' sequence is most even in its first coordinates.
    return (vectors * np.sqrt(values.clip(0))).T[::-1] * unit


def _normal(mean: Any, root: np.ndarray, unit: np.ndarray) -> np.ndarray:
    return mean + ndtri(unit) @ root


def _dirichlet(alpha: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Break a stick with beta quantiles; normalised gammas would be 0/0 for a small alpha."""
    shares = np.ones_like(unit)
    shares[:, :-1] = betaincinv(alpha[:-1], np.cumsum(alpha[::-1])[::-1][1:], unit[:, :-1])
    shares[:, 1:] *= np.cumprod(1 - shares[:, :-1], axis=1)
    return shares


def describe(distribution: Any) -> Any:
    """A distribution for the record. Most of scipy's have no repr beyond an address."""
    if hasattr(distribution, "dist"):
        return {"name": distribution.dist.name, "args": distribution.args, **distribution.kwds}
    if hasattr(distribution, "icdf"):
        return str(distribution)
    described = {"name": type(distribution).__name__.removesuffix("_frozen")}
    for field in ("mean", "cov", "alpha", "correlation"):
        if isinstance(getattr(distribution, field, None), np.ndarray):
            described[field] = getattr(distribution, field)
    if hasattr(distribution, "marginals"):
        return described | {"marginals": [describe(one) for one in distribution.marginals]}
    return described


class SampleStream:
    """The next `size` samples, from `start`, of `n_copies` independent copies of the inputs."""

    def __init__(self, factors: Sequence[Factor], seed: int, size: int, n_copies: int = 1) -> None:
        self.factors, self.seed, self.n_copies = factors, seed, n_copies
        self.start, self.size = 0, size if factors else 1
        self._engine: Any = None
        if dimension := n_copies * sum(factor.n_uniforms for factor in factors):
            from scipy.stats.qmc import Sobol  # slow to import, and a cube's gradient needs none

            if dimension > Sobol.MAXDIM:
                raise RpxError(
                    f"The inputs hold {dimension // n_copies:,} variables, above the limit of "
                    f"{Sobol.MAXDIM // n_copies:,} for Sobol' points. Make some of them parameters."
                )
            # With `seed`, unlike `rng`, the points are those that SALib draws from that seed.
            self._engine = Sobol(dimension, bits=_BITS, seed=seed)

    def batches(self, size: int) -> Iterator[list[Samples]]:
        """The inputs' values in each copy, for so many samples at a time."""
        while self.size:
            yield self.take(size)

    def take(self, size: int) -> list[Samples]:
        size = min(size, self.size)
        # (sample of each copy in turn, variable), with each variable's values side by side.
        unit: np.ndarray = self._points(size).reshape(size, self.n_copies, -1).T
        unit = unit.reshape(len(unit), self.n_copies * size).T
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
        batch_size = min(max(BATCH_VALUES // width, 1), BATCH_SAMPLES)
        length = batch_size * math.ceil(self.size / (batch_size * MAX_TASKS))
        stretches = [self.split(length) for _ in range(0, self.size, length or 1)]
        # Each reads a copy, since a cluster may run a task twice.
        return spread(
            lambda own: task(copy.copy(own).split(length), batch_size), stretches, description
        )

    def _points(self, size: int) -> np.ndarray:
        if self._engine is None:
            return np.empty((size, 0))
        # scipy warns when the first draw is no power of two, but any number of samples is valid.
        first = 1 << (size.bit_length() - 1)
        points = self._engine.random(first)
        if size > first:
            points = np.concatenate([points, self._engine.random(size - first)])
        # The middle of each cell of the grid, since a quantile at 0 may be infinite.
        return points + 2.0 ** -(_BITS + 1)
