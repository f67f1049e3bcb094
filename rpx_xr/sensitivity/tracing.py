"""Reverse-mode differentiation of a model's function, checked against differences.

autograd gives a wrong gradient, and no error, where a parameter also reaches the output by a path
that it cannot see. Axes: Q weightings, S samples, E elements of the output, V of the parameters.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple, NoReturn

import autograd.numpy as anp
import numpy as np
import xarray as xr
from autograd.core import VJPNode, backward_pass
from autograd.numpy.numpy_vjps import unbroadcast
from autograd.tracer import getval, isbox, new_box, notrace_primitives, toposort, trace_stack

from rpx_xr.errors import RpxError
from rpx_xr.sensitivity.inputs import Samples
from rpx_xr.sensitivity.model import Model, choose_output

REMEDY = (
    "Write it with `import autograd.numpy as np` (and autograd.scipy) in place of numpy, math and "
    "scipy; do not pass a parameter through float(), np.asarray() or np.full_like(), or assign "
    "into an array."
)

# The first step is long enough for a threshold on an input to pass a sample. Shorter ones are
# taken only until the gradient and the difference agree to within the tolerance.
_STEPS = np.geomspace(1e-2, 1e-14, 9)
_TOLERANCE = 1e-4
_NEIGHBOURS = 8


class _Operation(VJPNode):
    """autograd's record of an operation, extended here so that its own rules stay untouched."""

    vjp: Callable[[Any], Any]

    def __init__(self, value: Any, primitive: Any, args: Any, *rest: Any) -> None:
        super().__init__(value, primitive, args, *rest)
        if getattr(primitive, "fun", None) is np.where:
            # autograd's rule forgets to undo broadcasting, which multiplies the gradient of a
            # scalar that is used both there and elsewhere.
            rule, shapes = self.vjp, [anp.metadata(args[place]) for place in rest[1]]
            self.vjp = lambda slope: map(unbroadcast, rule(slope), shapes)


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


notrace_primitives[_Operation] = notrace_primitives[_RoundedOperation] = notrace_primitives[VJPNode]


class Trace:
    """One recorded call: `array` (S, ...) and the `labels` of one sample of it."""

    def __init__(
        self,
        model: Model,
        samples: Samples,
        output: str | None,
        at: np.ndarray | None = None,
        operation: type[_Operation] = _Operation,
    ) -> None:
        self.model, self.samples = model, samples
        self.at = model.element_values() if at is None else at
        with trace_stack.new_trace() as level:
            traced = self.unflatten(new_box(self.at, level, operation.new_root()))
            outputs = self._guarded(model.call, samples, traced)
            self.name = choose_output(outputs, output)
            returned = outputs[self.name]
            if isinstance(returned, xr.DataArray):
                returned = returned.data
            elif isinstance(returned, list | tuple):
                returned = self._guarded(anp.array, returned)
        self._last = returned._node if isbox(returned) and returned._trace == level else None
        returned = getval(returned)
        if np.asarray(returned).dtype == object:
            self._refuse("its output left autograd's arrays", None)
        self.array = model.checked(self.name, returned, samples)
        self.labels = model.labels(self.name, outputs[self.name], self.array)
        self._shape = np.shape(returned)

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        """(Q, E, V) of Σ weights × output over the samples, for (Q, S, E) weights; unchecked."""
        with np.errstate(all="ignore"):
            return np.array(
                [[self._pull_back(own, e) for e, own in enumerate(each.T)] for each in weights]
            )

    def _pull_back(self, weights: np.ndarray, element: int) -> np.ndarray:
        """(V,) from one backward pass, for (S,) weights on one element of the output."""
        if self._last is None:
            return np.zeros(len(self.at))
        seed = np.zeros((len(weights), self.labels.size))
        seed[:, element] = weights
        return self._guarded(backward_pass, seed.reshape(self._shape), self._last)

    def rounding(self, weights: np.ndarray, element: int) -> float:
        """A bound on the rounding error of that sum: Σ ε·|value × slope| over the operations."""
        twin = self._rounded
        if twin._last is None:
            return 0.0
        twin._pull_back(weights, element)
        return sum(operation.error for operation in toposort(twin._last))

    @cached_property
    def _rounded(self) -> "Trace":
        return Trace(self.model, self.samples, self.name, self.at, _RoundedOperation)

    def unflatten(self, flat: Any) -> dict[str, Any]:
        parameters, start = {}, 0
        for name, value in self.model.parameters.items():
            if isinstance(value, np.ndarray):
                parameters[name] = flat[start : start + value.size].reshape(value.shape)
                start += value.size
            else:
                parameters[name] = flat[start]
                start += 1
        return parameters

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
            f"The function cannot be differentiated ({reason}). {REMEDY} Bind a whole-number "
            "setting with functools.partial, not as a parameter."
        ) from cause


def checked_gradient(trace: Trace, weights: np.ndarray) -> np.ndarray:
    """`trace.gradient`, or an error if a difference shows it to be wrong."""
    with np.errstate(all="ignore"):
        check = _GradientCheck(trace, weights)
        check.run()
    return check.gradient


class _Disagreement(NamedTuple):
    """Along one direction; (Q, E) each."""

    excess: np.ndarray  # the slope by differences less the gradient's; 0 unless that is certain
    jumps: bool  # the output has a step, here or where a threshold passes a sample


class _GradientCheck:
    """A trace's gradient beside central differences along one direction through all parameters."""

    def __init__(self, trace: Trace, weights: np.ndarray) -> None:
        self.trace, self.weights = trace, weights
        self.outputs = trace.array.reshape(weights.shape[1:])
        self.gradient = trace.gradient(weights)
        self.slopes = np.where(np.isfinite(self.gradient), self.gradient, 0.0)
        self.magnitude = abs(weights * self.outputs).sum(axis=1)
        # A unit step changes neither a parameter nor an output by more than its own size.
        own, sizes = abs(trace.at), np.where(self.magnitude > 0, self.magnitude, 1)[..., None]
        self.longest = np.maximum((sizes / abs(self.slopes)).min(axis=(0, 1)), 1e-9 * own)
        self.longest[~np.isfinite(self.gradient).all(axis=(0, 1))] = 0
        self.units = np.minimum(self.longest, np.where(own > 0, own, 1))

    def run(self) -> None:
        for units in self._units():
            direction = self._direction(units, 0)
            found = self._compare(direction, _STEPS)
            if found.jumps or (found.excess.any() and not self._is_corner(direction, found.excess)):
                self._refuse(direction, _STEPS)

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

    def _compare(self, direction: np.ndarray, steps: np.ndarray) -> _Disagreement:
        rounding = np.finfo(float).eps * (self.magnitude + abs(self.slopes) @ abs(self.trace.at))
        errors, allowed = np.full((2, len(steps), *rounding.shape), np.nan)
        undecided, agrees = np.full(rounding.shape, True), np.full(rounding.shape, False)
        for rung, step in enumerate(steps):
            (up, above), (down, below) = self._move(step * direction), self._move(-step * direction)
            if (up == down).all():
                continue
            effects = self.slopes * (up - down)
            errors[rung] = (self.weights * (above - below)).sum(axis=1) - effects.sum(axis=-1)
            allowed[rung] = _TOLERANCE * np.hypot.reduce(effects, axis=-1, initial=0)
            small = abs(errors[rung]) <= np.maximum(allowed[rung], 10 * rounding)
            # An error that has only shrunk into the rounding is no agreement.
            agrees |= undecided & small & ~(abs(errors[rung - 1]) < 1e3 * rounding)
            undecided &= ~small
            if not undecided.any():
                break
        # The long step's error is from curvature if it goes with the cube of the step.
        beyond, curvature = 10 * (allowed[0] + rounding), errors[1] * (steps[0] / steps[1]) ** 3
        may_jump = (abs(errors[0]) > beyond) & ~(abs(errors[0] - curvature) <= beyond)
        jump = self._lone_jump(steps[0] * direction) if may_jump.any() else np.zeros(())
        errors[:, agrees] = 0
        # Cancellation or float32 inside the function may explain an error, at a further cost.
        for q, e in np.argwhere((np.nan_to_num(errors) != 0).sum(axis=0) + 2 * (jump > 0) > 1):
            rounding[q, e] += self.trace.rounding(self.weights[q, :, e], e)
        found = _settled(errors, steps, rounding)
        crosses = bool((jump > 10 * rounding / len(self.outputs)).any())
        return _Disagreement(found.excess, found.jumps or crosses)

    def _lone_jump(self, reach: np.ndarray) -> np.ndarray:
        """(Q, E) how far one sample jumps within ±`reach`, found by narrowing in on it; or 0.

        The mean then has a slope that no sample's own slope shows. A jump that the samples share
        lies in the parameters alone, away from their values, and does no harm.
        """
        low, high, first = -1.0, 1.0, 0.0
        outputs = lru_cache(8)(lambda place: self._move(place * reach)[1])
        for _ in range(26):
            places = np.linspace(low, high, 5)
            rises = np.diff([outputs(place) for place in places], axis=0)
            gaps = abs((rises - np.median(rises, axis=0))[:, None] * self.weights)
            sizes = (gaps / np.where(self.magnitude > 0, self.magnitude, 1)[:, None]).max((1, 3))
            first = first or sizes.max()
            if len(self.outputs) < 2 or not sizes.max() > first / 3:
                return np.zeros(())
            quarter = sizes.max(axis=1).argmax()
            low, high = places[quarter : quarter + 2]
        is_lone = np.count_nonzero(sizes[quarter] > 1e-3 * sizes.max()) == 1
        return gaps[quarter].max(axis=1) * is_lone

    def _is_corner(self, direction: np.ndarray, excess: np.ndarray) -> bool:
        """Whether the differences disagree only because the function has no one slope here.

        Close by, the gradient is then right, and is neither always this one nor always theirs.
        """
        own = self.slopes @ direction
        leaves = np.zeros((2, *excess.shape), dtype=bool)
        for attempt in range(1, 1 + _NEIGHBOURS):
            at, _ = self._move(self._direction(self.units, attempt) / 10 ** (3 + attempt))
            trace = Trace(self.trace.model, self.trace.samples, self.trace.name, at)
            close_by = _GradientCheck(trace, self.weights)
            if attempt == 1 and close_by._compare(direction, _STEPS[2:]).excess.any():
                close_by._refuse(direction, _STEPS[2:])
            leaves |= np.abs(close_by.slopes @ direction - [own, own + excess]) > abs(excess) / 100
            if leaves[:, excess != 0].all():
                return True
        return False

    def _refuse(self, direction: np.ndarray, steps: np.ndarray) -> NoReturn:
        suspects = np.flatnonzero(direction)
        while suspects.size > 1:
            half, rest = np.array_split(suspects, 2)
            found = self._compare(direction * np.isin(np.arange(len(direction)), half), steps)
            suspects = half if found.jumps or found.excess.any() else rest
        name = self.trace.model.element_labels()[suspects[0]]
        raise RpxError(
            f"The output depends on {name!r} in a way that autograd cannot differentiate, such as "
            "a comparison, rounding or a conversion to a plain number: its gradient disagrees with "
            f"a finite difference. {REMEDY} Replace a step by a smooth function, or make the "
            "parameter an input and use sobol()."
        )

    def _direction(self, units: np.ndarray, index: int) -> np.ndarray:
        """Irregular, so that errors cannot cancel. In the first a zero rises: it may be a limit."""
        sizes, sides = np.random.default_rng(index).uniform(0.5, 1, (2, len(units)))
        falls = (sides < 0.75) & ((self.trace.at != 0) | (index > 0))
        return units * np.where(falls, -sizes, sizes)

    def _move(self, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The parameters and (S, E) outputs after a step; as they were where it is not allowed."""
        trace, (low, high) = self.trace, self._limits
        at = trace.at + step
        at = np.where((at >= low) & (at <= high), at, trace.at)
        if (at == trace.at).all():
            return at, self.outputs
        try:
            returned = trace.model.call(trace.samples, trace.unflatten(at))[trace.name]
            outputs = np.asarray(returned, dtype=float).reshape(self.outputs.shape)
        except Exception:  # the step left the function's domain
            return trace.at, self.outputs
        return (at, outputs) if np.isfinite(outputs).all() else (trace.at, self.outputs)

    @cached_property
    def _limits(self) -> np.ndarray:
        model = self.trace.model
        sizes = [np.size(value) for value in model.parameters.values()]
        return np.repeat([each.limits for each in model.constraints.values()], sizes, axis=0).T


def _settled(errors: np.ndarray, steps: np.ndarray, rounding: np.ndarray) -> _Disagreement:
    """From the (step, Q, E) errors of differences. Only the last two above rounding count.

    An error that is proportional to the step is the gradient's, and a constant one is a jump. One
    that falls faster belongs to the difference.
    """
    usable = np.logical_and.accumulate(~(abs(errors) <= 30 * rounding), axis=0).sum(axis=0)
    last = np.maximum(usable - 1, 0)[None]
    fine, coarse = (np.take_along_axis(errors, at, axis=0)[0] for at in (last, last - 1))
    ratio = np.where(usable > 1, coarse / fine, np.nan)
    is_slope = np.abs(ratio * steps[1] / steps[0] - 1) < 0.2
    excess = np.where(is_slope, coarse / (2 * steps[last[0] - 1]), 0.0)
    return _Disagreement(excess, bool((np.abs(ratio - 1) < 0.01).any()))
