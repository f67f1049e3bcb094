"""A model's uncertain inputs. Each distribution becomes a map from the unit cube to its draws."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri

from rpx_xr.errors import RpxError, listing
from rpx_xr.sensitivity.arguments import as_numbers

Quantile = Callable[[np.ndarray], np.ndarray]
Samples = dict[str, np.ndarray]  # each input's values, along the first axis

# Rounding can carry a probability to 0 or 1, where a quantile is infinite. This is the distance
# from 1 to the float64 below it.
_EDGE = 2.0**-53
# How far below 0 rounding may take an eigenvalue of a singular correlation matrix.
_EIGENVALUE_ROUNDING = 1e-10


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
        if not is_symmetric or np.linalg.eigvalsh(matrix)[0] < -_EIGENVALUE_ROUNDING:
            raise RpxError(
                "correlation must be symmetric and positive semi-definite, with 1 on its diagonal."
            )
        self.correlation = matrix
        self._root = _square_root(matrix)

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        """Draws (sample, marginal) from independent uniform values of the same shape."""
        levels = ndtr(_normal(0.0, self._root, unit)).clip(_EDGE, 1 - _EDGE)
        pairs = zip(self._quantiles, levels.T, strict=True)
        return np.column_stack([quantile(column) for quantile, column in pairs])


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
    """From one entry of a model's `inputs`."""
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
    """By stick-breaking: share i takes Beta(αᵢ, the sum of the later α) of what is left.

    The usual normalised gammas would be 0/0 for a small α.
    """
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
        return described | {"marginals": list(map(describe, distribution.marginals))}
    return described
