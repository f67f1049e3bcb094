"""What central differences at ever shorter steps say about a gradient.

autograd gives a wrong gradient, and no error, in two ways. Each has a test here.

- A parameter also reaches the output by a path that autograd cannot see. The differences then
  settle on another slope, or on a jump.
- The output jumps where a threshold passes a sample, as (x > a) does, or climbs so steeply that no
  sample lies on the ramp. Every sample's slope is then right, but their mean misses the jumps. As
  the step shrinks, fewer samples jump, but they jump just as far.

Axes: S samples, V elements of the parameters, T elements of the statistic. The thresholds were
chosen on the right and wrong gradients of `tests/sensitivity/test_local.py`.
"""

from typing import NamedTuple

import numpy as np

# Steps are shares of each parameter's unit. The longest lets a threshold pass many samples, and
# the shortest is about the least that moves a float64.
STEP_RATIO = 5
STEPS = 0.25 / float(STEP_RATIO) ** np.arange(20)
# A difference confirms the gradient if it is within this share of the change.
SLOPE_TOLERANCE = 1e-4
# Once a gradient is confirmed, a jump below this share of the terms is the rounding of float32.
FLOAT32_JUMP = 4 * float(np.finfo(np.float32).eps)
# Errors at three steps in turn have settled if they agree to this share.
STEADY_WITHIN = 0.1
# Jumps are missed if the gradient's error is above this many standard deviations of their sum.
MISSED_JUMP_DEVIATIONS = 3


class Difference(NamedTuple):
    """What one step h, taken both ways, does to each sample's terms f."""

    step: float
    changes: np.ndarray  # (S, T) f(+h) − f(−h)
    bends: np.ndarray  # (S, T) |f(+h) − 2·f(0) + f(−h)|
    effects: np.ndarray  # (T, V) what each parameter adds to the summed change, by the gradient

    @property
    def error(self) -> np.ndarray:
        """(T,) the summed change less the gradient's."""
        return self.changes.sum(axis=0) - self.effects.sum(axis=1)


class SlopeTest:
    """Whether the differences settle on the gradient. `rounding` is (T,) the error to ignore."""

    def __init__(self, rounding: np.ndarray) -> None:
        self._rounding = rounding
        self.confirmed, self.visible, self._has_moved = np.full((3, len(rounding)), False)
        self._steps: list[float] = []
        self._errors: list[np.ndarray] = []  # NaN where a step says nothing

    def add(self, difference: Difference) -> None:
        error = difference.error
        size = _norm(difference.effects, axis=1) + _norm(difference.changes, axis=0)
        allowed = SLOPE_TOLERANCE * size
        self.confirmed |= (np.abs(error) <= allowed) & (allowed > self._rounding)

        # Terms that moved in a longer step, and now stand still, are too coarse for this one.
        moves = difference.changes.any(axis=0)
        self.visible = (np.abs(error) > self._rounding) & (moves | ~self._has_moved)
        self._has_moved |= moves
        self._steps.append(difference.step)
        self._errors.append(np.where(self.visible, error, np.nan))

    def excess(self) -> np.ndarray:
        """(T,) the differences' slope less the gradient's, where three steps agree on it; or 0.

        The error of a wrong slope is in proportion to the step. One that falls faster is the
        curvature's, and an erratic one is rounding.
        """
        slopes = [error / (2 * step) for error, step in zip(self._errors, self._steps, strict=True)]
        excess = np.zeros(len(self._rounding))
        for last in range(2, len(slopes)):
            excess = np.where(_is_steady(slopes[last - 2 : last + 1]), slopes[last], excess)
        return np.where(self.confirmed, 0.0, excess)

    def jumps_here(self) -> bool:
        """Whether an error stays as it is down to the shortest step, as floor(a)'s does at 2."""
        return len(self._errors) > 2 and bool(
            (_is_steady(self._errors[-3:]) & ~self.confirmed).any()
        )


class ThresholdTest:
    """Whether samples jump in a way that the gradient misses, given their (S, T) `values`."""

    def __init__(self, values: np.ndarray, rounding: np.ndarray) -> None:
        self._rounding = rounding / len(values)  # of one sample
        self._float32_rounding = FLOAT32_JUMP * np.abs(values).max(axis=0)
        self._last_bends = np.full(values.shape, np.inf)
        self.jumping, self._explained = np.full((2, len(rounding)), False)

    def fails(self, difference: Difference, confirmed: np.ndarray) -> np.ndarray:
        """(T,) at the next shorter step.

        From one step to the next, a bend falls 25-fold on a curve, 5-fold or more across a kink,
        and not at all across a jump.
        """
        bends, last_bends, self._last_bends = difference.bends, self._last_bends, difference.bends
        # A sample has jumped if its bend is among the largest, and has not even halved.
        least_jump = np.maximum(bends.max(axis=0) / 4, self._rounding)
        least_jump = np.maximum(least_jump, self._float32_rounding * confirmed)
        jumped = (bends > least_jump) & (bends > last_bends / 2)
        self.jumping = jumped.any(axis=0)
        if not self.jumping.any():
            return self.jumping

        # A jump in the parameters alone, as of floor(a) near 2, takes all its samples at once. It
        # lies away from the point, and does no harm. A threshold takes few, and ever fewer.
        size = np.where(jumped, bends, 0.0).max(axis=0)
        are_few = (bends > size / 4).mean(axis=0) < 1 / 4
        have_stopped = (last_bends > size / 4) & (bends < last_bends / (2 * STEP_RATIO**2))
        is_threshold = self.jumping & are_few & have_stopped.any(axis=0) & ~self._explained

        # Once the gradient accounts for most of the jumps, the fewer of a shorter step say no more.
        jumps, error = np.where(jumped, difference.changes, 0.0), difference.error
        self._explained |= is_threshold & (np.abs(error) < np.abs(jumps.sum(axis=0)) / 2)
        return is_threshold & _misses_jumps(jumps, error)


def _misses_jumps(jumps: np.ndarray, error: np.ndarray) -> np.ndarray:
    """(T,) whether the gradient fails to account for (S, T) jumps, by three standard deviations.

    It does account for those of coarse rounding, and of a ramp that enough samples lie on. Their
    number is about Poisson, so their sum has the variance size × expected sum.
    """
    total = jumps.sum(axis=0)
    expected = np.maximum((total - error) * np.sign(total), 0)
    deviation = np.sqrt(np.abs(jumps).max(axis=0)) * np.sqrt(expected)
    return np.abs(error) > MISSED_JUMP_DEVIATIONS * deviation


def _is_steady(rows: list[np.ndarray]) -> np.ndarray:
    """Whether they are all within STEADY_WITHIN of the last."""
    return (np.abs(np.divide(rows, rows[-1]) - 1) < STEADY_WITHIN).all(axis=0)


def _norm(values: np.ndarray, axis: int) -> np.ndarray:
    """The root of the sum of squares, without overflow."""
    largest = np.abs(values).max(axis=axis, keepdims=True)
    return largest.squeeze(axis) * np.linalg.norm(np.nan_to_num(values / largest), axis=axis)
