"""Local sensitivity: a statistic's gradient by every parameter, checked against differences.

autograd gives a wrong gradient, and no error, where a parameter also reaches the output by a path
that it cannot see. Axes: Q weightings, S samples, E elements of the output, V of the parameters.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import Any, NoReturn

import autograd.numpy as anp
import numpy as np
import xarray as xr
from autograd.core import VJPNode, backward_pass
from autograd.numpy.numpy_vjps import unbroadcast
from autograd.tracer import getval, isbox, new_box, notrace_primitives, toposort, trace_stack
from scipy.special import ndtr

from rpx_xr.errors import RpxError, check_choice, check_count
from rpx_xr.provenance import Rng, resolve_seed
from rpx_xr.sensitivity.cube_model import CubeModel
from rpx_xr.sensitivity.inputs import MAX_SAMPLES, Samples, SampleStream, as_numbers
from rpx_xr.sensitivity.model import Model, Outputs, check_model, choose_output, note_variables

_NOT_SMOOTH = ("quantile", "percentile", "median", "cvar", "var")
_USE_SOBOL = "For what drives the output's spread, use Sobol indices: sensitivity.sobol(model)."
# The backward pass keeps every intermediate array, so a very large sample is traced in parts.
_TRACED_SAMPLES = 2**17
_TRACED_VALUES = 2**24
_REMEDY = (
    "Write it with `import autograd.numpy as np` (and autograd.scipy) in place of numpy, math and "
    "scipy; do not pass a parameter through float(), np.asarray() or np.full_like(), or assign "
    "into an array."
)
# The first step is long enough for a threshold on an input to pass a sample.
_STEPS = np.geomspace(1e-2, 1e-14, 9)
_SHORT_STEP, _LONG_STEP = 3e-7, 0.05
_TOLERANCE = 1e-4
_NEIGHBOURS = 8
_LIBRARIES = ("numpy", "scipy", "autograd")


def local(
    model: Model,
    *,
    statistic: str = "mean",
    at: Any = None,
    output: str | None = None,
    n_samples: int = 4096,
    rng: Rng = None,
) -> xr.Dataset:
    """The gradient of a statistic of the output, from one backward pass for all parameters.

    The elasticity of a statistic s in a parameter θ is (∂s/∂θ)·θ/s: its change in percent for 1%
    of θ. The function must be written with `autograd.numpy`. Its gradient is checked against a
    finite difference along one direction, and refused where they disagree.

    Parameters
    ----------
    model : Model
    statistic : {"mean", "cdf"}
        The mean output, or P(output + noise ≤ `at`) for a model that declares `noise`.
    at : float or array_like, optional
        The points of the CDF.
    output : str, optional
        Which of several named outputs to take.
    n_samples : int
        How many draws of the inputs to average over.
    rng : int, numpy Generator or SeedSequence, optional
        The seed, which the result records.

    Returns
    -------
    xarray.Dataset
        The statistic's `value`, `notes` and `note_codes`, and along `parameter` the `gradient`,
        the `parameter_value` and the `elasticity`, which is NaN where θ or s is zero.

    Examples
    --------
    >>> from scipy import stats
    >>> from rpx_xr.sensitivity import Model, local
    >>> model = Model(
    ...     lambda x, a, b: a * b**2 * x, inputs={"x": stats.expon()}, parameters={"a": 2, "b": 3}
    ... )
    >>> local(model, rng=0).elasticity.values.round(6)
    array([1., 2.])
    """
    check_model(model)
    points = _check_statistic(model, statistic, at)
    check_count("n_samples", n_samples, 1, MAX_SAMPLES)
    if not model.parameters:
        raise RpxError(f"The model has no parameters to differentiate by. {_USE_SOBOL}")
    seed = resolve_seed(rng)
    stream = SampleStream(model.factors, seed, int(n_samples))
    size, value, gradient = stream.size, np.zeros(()), np.zeros(())
    batch_size = min(_TRACED_SAMPLES, math.ceil(_TRACED_VALUES / max(model.values_per_sample, 1)))
    for place, (samples,) in enumerate(stream.batches(batch_size)):
        # The first batch is enough to show a path that autograd misses.
        labels, total, slopes = _sums(model, samples, output, points, check=place == 0)
        value, gradient = value + total / size, gradient + slopes / size
    if points is not None:
        labels = labels.expand_dims(at=points) if points.ndim else labels.assign_coords(at=points)
    names, parameter_value = model.element_labels(), model.element_values()
    value = value.reshape(labels.shape)
    gradient = gradient.reshape(*labels.shape, -1)
    with np.errstate(all="ignore"):
        elasticity = gradient * (parameter_value / value[..., None])
    elasticity[(parameter_value == 0) | (value[..., None] == 0)] = np.nan
    notes = model.notes(labels.size)
    notes.add((np.isfinite(value) & ~np.isfinite(gradient).all(axis=-1)).ravel(), "no_finite_slope")
    dims = (*labels.dims, "parameter")
    return xr.Dataset(
        {
            "value": (labels.dims, value),
            "gradient": (dims, gradient),
            "elasticity": (dims, elasticity),
            "parameter_value": (dims[-parameter_value.ndim :], parameter_value),
            **note_variables(notes, labels),
        },
        {**labels.coords, "parameter": names},
        model.stamp(
            "local", seed=seed, statistic=statistic, at=points, output=labels.name, n_samples=size
        ),
    )


def _check_statistic(model: Model, statistic: str, at: Any) -> np.ndarray | None:
    """The points of the CDF, or None for the mean."""
    if isinstance(statistic, str) and statistic.casefold().startswith(_NOT_SMOOTH):
        raise RpxError(
            f"statistic={statistic!r} is no mean of smooth terms, so it has no gradient here. "
            f"Use 'mean' or 'cdf'. {_USE_SOBOL}"
        )
    check_choice("statistic", statistic, ["mean", "cdf"])
    if statistic == "mean":
        if at is not None:
            raise RpxError("at is the point of a CDF. Set statistic='cdf', or leave at out.")
        return None
    if model.noise is None:
        raise RpxError(
            "Without noise the CDF is a mean of steps, which has no gradient. Declare "
            f"Model(..., noise=...). {_USE_SOBOL}"
        )
    if at is None or (points := as_numbers(at, "at")).ndim > 1 or points.size == 0:
        raise RpxError("statistic='cdf' needs at: the point, or a list of points, to take it at.")
    return points


def _sums(
    model: Model, samples: Samples, output: str | None, points: np.ndarray | None, check: bool
) -> tuple[xr.DataArray, np.ndarray, np.ndarray]:
    """The output's labels, the sum of the statistic's terms (point, output), and its gradient."""
    if isinstance(model, CubeModel):  # it has no noise, and so no CDF
        (scores,) = Outputs(model, output)(samples).values()
        return model.runs.labels, scores.sum(axis=0), model.slopes(samples)
    trace, noise = _Trace(model, samples, output, model.element_values()), model.noise
    terms, weights = trace.outputs[None], np.ones((1, *trace.outputs.shape))
    with np.errstate(all="ignore"):
        if points is not None:
            deviation: Any = model.parameters[noise] if isinstance(noise, str) else noise
            # Beyond 40 deviations the density is 0 in floating point, and the square may overflow.
            z = ((points.reshape(-1, 1, 1) - terms) / deviation).clip(-40, 40)
            terms, weights = ndtr(z), -np.exp(-z * z / 2) / (deviation * math.sqrt(2 * math.pi))
        gradient = _GradientCheck(trace, weights).checked() if check else trace.gradient(weights)
    if points is not None and isinstance(noise, str):
        gradient[..., model.element_labels().index(noise)] += (weights * z).sum(axis=1)
    return trace.labels, terms.sum(axis=1), gradient


class _Slopeless(set[Any]):
    """The operations that autograd leaves out of a trace, such as comparisons and rounding.

    autograd asks about every operation on a traced value, so `last_step` is new whenever a function
    may have jumped. Another thread's step costs only a fuller check.
    """

    last_step = object()

    def __contains__(self, primitive: Any) -> bool:
        is_slopeless, own = primitive in notrace_primitives[VJPNode], primitive.fun
        is_users = not str(getattr(own, "__module__", "numpy")).startswith(_LIBRARIES)
        if is_slopeless or is_users or own in (np.where, np.mod, np.arctan2, np.angle):
            self.last_step = object()
        return is_slopeless


class _Operation(VJPNode):
    """autograd's record of an operation, extended here so that its own rules stay untouched."""

    vjp: Callable[[Any], Any]

    def __init__(self, value: Any, primitive: Any, args: Any, kwargs: Any, *rest: Any) -> None:
        super().__init__(value, primitive, args, kwargs, *rest)
        if primitive.fun is np.where:
            # autograd's rule forgets to undo broadcasting, which multiplies the gradient of a
            # scalar that is used both there and elsewhere.
            rule, shapes = self.vjp, [anp.metadata(args[place]) for place in rest[0]]
            self.vjp = lambda slope: map(unbroadcast, rule(slope), shapes)
        elif primitive.fun is np.sum and [*kwargs] == ["axis"] and kwargs["axis"] is not None:
            # autograd's rule writes the slope out for every term, where a view will do.
            axis, shape = kwargs["axis"], np.shape(args[0])
            self.vjp = lambda slope: [np.broadcast_to(np.expand_dims(slope, axis), shape)]


class _RoundedOperation(_Operation):
    """One that a backward pass leaves with `error`: the most that its rounding adds to the sum."""

    error = 0.0

    def __init__(self, value: Any, *rest: Any) -> None:
        super().__init__(value, *rest)
        if isinstance(value, np.ndarray | np.floating) and value.dtype.kind in "fc":
            self.vjp = partial(self._count, self.vjp, value)

    def _count(self, rule: Callable[[Any], Any], value: Any, slope: Any) -> Any:
        self.error = np.finfo(value.dtype).eps * np.nansum(np.abs(value * slope))
        return rule(slope)


notrace_primitives[_Operation] = notrace_primitives[_RoundedOperation] = _SLOPELESS = _Slopeless()


class _Trace:
    """One recorded call, with the parameters `at` a flat vector: `outputs` (S, E) and `labels`."""

    def __init__(
        self,
        model: Model,
        samples: Samples,
        output: str | None,
        at: np.ndarray,
        operation: type[_Operation] = _Operation,
    ) -> None:
        self.model, self.samples, self.at = model, samples, at
        self._slopes = model.unflatten(np.zeros_like(at))
        last_step = _SLOPELESS.last_step
        with trace_stack.new_trace() as level:
            traced = model.unflatten(at)
            for name, value in traced.items():
                root = operation.new_root()
                root.vjp = partial(_keep, self._slopes, name)
                traced[name] = new_box(value, level, root)
            outputs = self._guarded(model.call, samples, traced)
            self.name = choose_output(outputs, output)
            returned = outputs[self.name]
            if isinstance(returned, xr.DataArray):
                returned = returned.data
            elif isinstance(returned, list | tuple):
                returned = self._guarded(anp.array, returned)
        self.may_jump = _SLOPELESS.last_step is not last_step
        self._last = returned._node if isbox(returned) and returned._trace == level else None
        returned = getval(returned)
        if np.asarray(returned).dtype == object:
            self._refuse("its output left autograd's arrays", None)
        array, self._shape = model.checked(self.name, returned, samples), np.shape(returned)
        self.outputs = array.reshape(len(array), -1)
        self.labels = model.labels(self.name, outputs[self.name], array)

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        """(Q, E, V) of Σ weights × output over the samples, for (Q, S, E) weights; unchecked."""
        return np.array([[self._pull_back(own, e) for e, own in enumerate(q.T)] for q in weights])

    def _pull_back(self, weights: np.ndarray, element: int) -> np.ndarray:
        """(V,) from one backward pass, for (S,) weights on one element of the output."""
        seed = np.zeros_like(self.outputs)
        seed[:, element] = weights
        if self._last is not None:
            self._guarded(backward_pass, seed.reshape(self._shape), self._last)
        return np.concatenate([*self._slopes.values()], axis=None, dtype=float)

    def rounding(self, weights: np.ndarray, element: int) -> float:
        """A bound on the rounding error of that sum: Σ ε·|value × slope| over the operations."""
        twin = self._rounded
        twin._pull_back(weights, element)
        return sum(operation.error for operation in toposort(twin._last)) if twin._last else 0.0

    @cached_property
    def _rounded(self) -> "_Trace":
        return _Trace(self.model, self.samples, self.name, self.at, _RoundedOperation)

    def _guarded(self, function: Callable[..., Any], *args: Any) -> Any:
        try:
            return function(*args)
        except (RpxError, MemoryError):
            raise
        except Exception as error:
            self._refuse(f"{type(error).__name__}: {error!s:.200}", error)

    def _refuse(self, reason: str, cause: Exception | None) -> NoReturn:
        # A fault that has nothing to do with tracing is raised as itself.
        for name, returned in self.model.call(self.samples).items():
            self.model.checked(name, returned, self.samples)
        raise RpxError(
            f"The function cannot be differentiated ({reason}). {_REMEDY} Bind a whole-number "
            "setting with functools.partial, not as a parameter."
        ) from cause


def _keep(slopes: dict[str, Any], name: str, slope: Any) -> tuple[()]:
    slopes[name] = np.asarray(slope).reshape(slopes[name].shape)
    return ()


class _GradientCheck:
    """A trace's `gradient` beside differences along a direction through all the parameters."""

    def __init__(self, trace: _Trace, weights: np.ndarray) -> None:
        self.trace, self.weights, self.gradient = trace, weights, trace.gradient(weights)
        self.slopes = np.where(np.isfinite(self.gradient), self.gradient, 0.0)
        own, self.magnitude = abs(trace.at), abs(weights * trace.outputs).sum(axis=1)
        self.rounding = np.finfo(float).eps * (self.magnitude + abs(self.slopes) @ own)
        self.magnitude[self.magnitude == 0] = 1
        # A unit step changes neither a parameter nor an output by more than its own size.
        reach = (self.magnitude[..., None] / abs(self.slopes)).min(axis=(0, 1))
        self.longest = np.maximum(reach, 1e-9 * own) * np.isfinite(self.gradient).all(axis=(0, 1))
        self.units = np.minimum(self.longest, np.where(own > 0, own, 1))

    def checked(self) -> np.ndarray:
        """The gradient, or an error if a difference shows it to be wrong."""
        for units in self._units():
            direction = self._direction(units, 0)
            if self.trace.may_jump or not self._agrees_at_once(direction):
                excess, jumps = self._disagreement(direction, _STEPS)
                if jumps or (excess.any() and not self._is_corner(direction, excess)):
                    self._refuse(direction, _STEPS)
        return self.gradient

    def _units(self) -> Iterator[np.ndarray]:
        """(V,) for each direction. There is one, unless some parameters would go unseen in it."""
        own, units = abs(self.trace.at), self.units
        # A far smaller effect would hide behind the others, unless it is just the least of many.
        effects = abs(self.slopes * units)
        shares = np.nan_to_num(effects / effects.max(axis=-1, keepdims=True)).max(axis=(0, 1))
        tiers = np.digitize(shares * len(shares), [1e-3, 1e-6, 1e-9])
        yield from (units * (tiers == tier) for tier in np.unique(tiers))
        # A parameter may be small by chance, beside a threshold or an output of ordinary size.
        wider = np.minimum(self.longest, np.minimum(1e9 * own, 1))
        if (is_small := wider > 10 * units).any():
            yield wider * is_small

    def _agrees_at_once(self, direction: np.ndarray) -> bool:
        """Whether one short step confirms the gradient, and no sample seems to jump further on.

        Rounding must be negligible beside it or, where the samples cancel, its standard error.
        """
        at, outputs = self._move(_SHORT_STEP * direction)
        step, change = at - self.trace.at, outputs - self.trace.outputs
        error, allowed = self._error(step, change)
        spread = np.hypot.reduce(self.weights * change, axis=1, initial=0)
        is_clear = 10 * self.rounding < allowed + _TOLERANCE * spread
        agrees = is_clear & (abs(error) <= allowed + self.rounding)
        is_right = agrees.all() and step[direction != 0].all()
        return bool(is_right) and not self._samples_part(direction, change / _SHORT_STEP)

    def _samples_part(self, direction: np.ndarray, rates: np.ndarray) -> bool:
        """Whether a long step on a few samples takes some far from the rest, given (S, E) `rates`.

        It shows the thresholds that autograd is never asked about, such as on a `getval`.
        """
        if len(rates) == 1:
            return False
        size = max(len(rates) // 8, 512)
        at, after = self._move(_LONG_STEP * direction, size)
        errors = np.sort(after - self.trace.outputs[:size] - _LONG_STEP * rates[:size], axis=0)
        widest, rounding = np.diff(errors, axis=0).max(axis=0), 1e-9 * abs(after).max(axis=0)
        is_blocked = (at == self.trace.at)[direction != 0].any()
        return bool(is_blocked or (widest > (errors[-1] - errors[0]) / 2 + rounding).any())

    def _error(self, step: np.ndarray, change: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(Q, E) by how much the outputs' change exceeds the gradient's, and how much it may."""
        effects = self.slopes * step
        error = (self.weights * change).sum(axis=1) - effects.sum(axis=-1)
        return error, _TOLERANCE * np.hypot.reduce(effects, axis=-1, initial=0)

    def _disagreement(self, direction: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, bool]:
        """(Q, E) the slope by central differences less the gradient's, or 0 unless that is certain;
        and whether the output jumps, here or where a threshold passes a sample.
        """
        errors, rounding = np.full((len(steps), *self.rounding.shape), np.nan), self.rounding.copy()
        agrees, jump = np.full(rounding.shape, False), np.zeros(())
        for rung, step in enumerate(steps):
            (up, above), (down, below) = self._move(step * direction), self._move(-step * direction)
            if (up == down).all():
                continue
            errors[rung], allowed = self._error(up - down, above - below)
            is_small = abs(errors[rung]) <= np.maximum(allowed, 10 * rounding)
            # An error that has only shrunk into the rounding is no agreement.
            agrees |= is_small & ~(abs(errors[rung - 1]) < 1e3 * rounding)
            if rung == 0 and (abs(errors[0]) > 10 * (allowed + rounding)).any():
                jump = self._lone_jump(step * direction)
            if (agrees | is_small).all():
                break
        errors[:, agrees] = 0
        # Cancellation or float32 inside the function may explain an error, at a further cost.
        for q, e in np.argwhere((abs(errors) > 10 * rounding).any(axis=0) | (jump > 0)):
            rounding[q, e] += self.trace.rounding(self.weights[q, :, e], e)
        # Only the last two errors above rounding count. If they are in proportion to the step they
        # are the gradient's, and if equal a jump. One that falls faster belongs to the difference.
        n_usable = np.logical_and.accumulate(~(abs(errors) <= 30 * rounding), axis=0).sum(axis=0)
        fine, coarse = (np.take_along_axis(errors, n_usable[None] - at, axis=0)[0] for at in (1, 2))
        ratio = np.where(n_usable > 1, coarse / fine, np.nan)
        is_slope = np.abs(ratio * steps[1] / steps[0] - 1) < 0.2
        jumps = (np.abs(ratio - 1) < 0.01) | (jump > 10 * rounding / len(self.trace.outputs))
        return np.where(is_slope, coarse / (2 * steps[n_usable - 2]), 0.0), bool(jumps.any())

    def _lone_jump(self, reach: np.ndarray) -> np.ndarray:
        """(Q, E) how far one sample jumps within ±`reach`, found by narrowing in on it; or 0.

        The mean then has a slope that no sample's own slope shows. A jump that the samples share
        lies in the parameters alone, away from their values, and does no harm.
        """
        low, high, first = -1.0, 1.0, 0.0
        outputs = lru_cache(8)(lambda place: self._move(place * reach)[1])
        # Any closer, and a place might be the threshold itself, where `sign` has half of its jump.
        for _ in range(12):
            places = np.linspace(low, high, 5)
            rises = np.diff([outputs(place) for place in places], axis=0)
            gaps = abs((rises - np.median(rises, axis=0))[:, None] * self.weights)
            sizes = (gaps / self.magnitude[:, None]).max((1, 3))
            first = first or sizes.max()
            if len(self.trace.outputs) < 2 or not sizes.max() > first / 3:
                return np.zeros(())
            quarter = sizes.max(axis=1).argmax()
            low, high = places[quarter : quarter + 2]
        is_lone = np.count_nonzero(sizes[quarter] > 1e-3 * sizes.max()) == 1
        return gaps[quarter].max(axis=1) * is_lone

    def _is_corner(self, direction: np.ndarray, excess: np.ndarray) -> bool:
        """Whether the differences disagree only because the function has no one slope here.

        Close by, the gradient is then right, and is neither always this one nor always theirs.
        """
        own, trace = self.slopes @ direction, self.trace
        leaves = np.zeros((2, *excess.shape), dtype=bool)
        for attempt in range(1, 1 + _NEIGHBOURS):
            at, _ = self._move(self._direction(self.units, attempt) / 10 ** (3 + attempt))
            moved = _Trace(trace.model, trace.samples, trace.name, at)
            close_by = _GradientCheck(moved, self.weights)
            if attempt == 1 and close_by._disagreement(direction, _STEPS[2:])[0].any():
                close_by._refuse(direction, _STEPS[2:])
            leaves |= np.abs(close_by.slopes @ direction - [own, own + excess]) > abs(excess) / 100
            if leaves[:, excess != 0].all():
                return True
        return False

    def _refuse(self, direction: np.ndarray, steps: np.ndarray) -> NoReturn:
        suspects = np.flatnonzero(direction)
        while suspects.size > 1:
            half, rest = np.array_split(suspects, 2)
            is_moved = np.isin(range(len(direction)), half)
            excess, jumps = self._disagreement(direction * is_moved, steps)
            suspects = half if jumps or excess.any() else rest
        name = self.trace.model.element_labels()[suspects[0]]
        raise RpxError(
            f"The output depends on {name!r} in a way that autograd cannot differentiate, such as "
            "a comparison, rounding or a conversion to a plain number: its gradient disagrees with "
            f"a finite difference. {_REMEDY} Replace a step by a smooth function, or make the "
            "parameter an input and use sobol()."
        )

    def _direction(self, units: np.ndarray, index: int) -> np.ndarray:
        """Irregular, so that errors cannot cancel. In the first a zero rises: it may be a limit."""
        sizes, sides = np.random.default_rng(index).uniform(0.5, 1, (2, len(units)))
        falls = (sides < 0.75) & ((self.trace.at != 0) | (index > 0))
        return units * np.where(falls, -sizes, sizes)

    def _move(self, step: np.ndarray, size: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The parameters and (size, E) outputs after a step; unchanged where it is not allowed."""
        trace, model, (low, high) = self.trace, self.trace.model, self.trace.model.limits
        samples = {name: values[:size] for name, values in trace.samples.items()}
        at, before = trace.at + step, trace.outputs[:size]
        at = np.where((at >= low) & (at <= high), at, trace.at)
        with suppress(Exception):  # the step may leave the function's domain
            returned = model.call(samples, model.unflatten(at))[trace.name]
            return at, model.checked(trace.name, returned, samples).reshape(before.shape)
        return trace.at, before
