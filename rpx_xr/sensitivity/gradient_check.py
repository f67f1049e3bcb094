"""The check of a gradient: which way to step from the parameters, and when to refuse.

Axes: S samples, V elements of the parameters, T elements of the statistic. The tests at each step
are in `differences.py`, and the thresholds here were chosen as those were.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, NoReturn

import numpy as np

from rpx_xr.errors import RpxError
from rpx_xr.sensitivity.differences import STEPS, Difference, SlopeTest, ThresholdTest
from rpx_xr.sensitivity.differentiation import USE_AUTOGRAD, SampleTerms

# The steps go on at least to this one, within which a threshold passes hardly a sample.
SHORT_STEP = 1e-4
# An error counts only if it is this many times the rounding of the terms and the parameters.
ROUNDING_MARGIN = 30
# A term that ignores a step this short has lost half of its digits.
PROBE_STEP = 1e-8
# A function may have a corner at the parameters. Its gradient is then taken this far away as well.
NEIGHBOUR_DISTANCES = np.geomspace(1e-4, 1e-11, 8)
# A unit step is at least this share of its parameter, so that shorter steps still move its digits.
LEAST_UNIT = 1e-9
# Effects that are 1,000 times smaller than the rest would hide behind the tolerance. So parameters
# are put in classes at these shares of the largest effect, and each class steps by itself.
EFFECT_CLASSES = (1e-3, 1e-6, 1e-9)


class Disagreement(NamedTuple):
    excess: np.ndarray  # (T,) the differences' slope less the gradient's; 0 unless they settle
    jumps: bool

    @property
    def exists(self) -> bool:
        return self.jumps or bool(self.excess.any())


class GradientCheck:
    """The (S, T) `values` of some terms at a point, and the (T, V) `gradient` of their sum."""

    def __init__(
        self, terms: SampleTerms, point: np.ndarray, values: np.ndarray, gradient: np.ndarray
    ) -> None:
        self.terms, self.point, self.values = terms, point, values
        is_finite = np.isfinite(gradient)
        self._slopes = np.where(is_finite, gradient, 0.0)

        sizes, magnitude = np.abs(point), np.abs(self.values).sum(axis=0)
        # Both the terms and the parameters are rounded, each in proportion to its size.
        self._rounded_size = magnitude + np.abs(self._slopes) @ sizes

        # A unit step changes neither a parameter nor the statistic by more than its own size. But
        # it must move the parameter's digits, and a parameter whose slope is infinite stays put.
        doubling = np.where(magnitude > 0, magnitude, 1)[:, None] / np.abs(self._slopes)
        self._reach = np.maximum(doubling.min(axis=0), LEAST_UNIT * sizes) * is_finite.all(axis=0)
        self._units = np.minimum(self._reach, np.where(sizes > 0, sizes, 1))

    def run(self) -> None:
        """Raise an error that names a parameter, if differences contradict the gradient."""
        for units in self._groups_of_units():
            direction = self._direction(units, attempt=0)
            disagreement = self._compare(direction)
            if disagreement.jumps or (
                disagreement.exists and not self._is_corner(direction, disagreement.excess)
            ):
                self._refuse(direction)

    # Which way to step

    def _groups_of_units(self) -> Iterator[np.ndarray]:
        """(V,) units for each direction, with 0 for the parameters that stay.

        All move at once, unless some would go unseen.
        """
        effects = np.abs(self._slopes * self._units)
        shares = np.nan_to_num(effects / effects.max(axis=1, keepdims=True)).max(axis=0)
        classes = np.digitize(shares * len(shares), EFFECT_CLASSES)
        yield from (self._units * (classes == number) for number in np.unique(classes))

        # A parameter may be small by chance, beside a threshold or an output of ordinary size.
        wider = np.minimum(self._reach, np.minimum(1e9 * np.abs(self.point), 1))
        if (is_small := wider > 10 * self._units).any():
            yield wider * is_small

    def _direction(self, units: np.ndarray, attempt: int) -> np.ndarray:
        """Irregular, so that errors cannot cancel. At first a 0 rises, since it may be a limit."""
        rng = np.random.default_rng(attempt)
        lengths, heads = rng.uniform(0.5, 1, len(units)), rng.random(len(units)) < 0.5
        falls = heads & ((self.point != 0) | (attempt > 0))
        return units * np.where(falls, -lengths, lengths)

    def _move(self, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The parameters and the terms after a step; unchanged where it is not allowed."""
        low, high = self.terms.model.limits
        moved = self.point + step
        moved = np.where((moved >= low) & (moved <= high), moved, self.point)
        with suppress(Exception):  # the step may leave the function's domain
            return moved, self.terms(moved).reshape(self.values.shape)
        return self.point, self.values

    # What the differences say

    def _rounding(self, direction: np.ndarray) -> np.ndarray:
        """(T,) the largest error that rounding alone may give a difference of sums.

        Terms such as 1 − cdf are small, but have the rounding of the 1 that they came from. They
        show it by not moving in a short step, though the gradient or other samples do.
        """
        _, probed = self._move(PROBE_STEP * direction)
        still = (probed == self.values).mean(axis=0)
        should_move = (self._slopes @ direction != 0) | (still < 1)
        is_coarse = should_move & (still > 1 / 4)
        return (
            ROUNDING_MARGIN * np.finfo(float).eps * (self._rounded_size + len(probed) * is_coarse)
        )

    def _differences(self, direction: np.ndarray) -> Iterator[Difference]:
        for step in STEPS:
            (up, above), (down, below) = self._move(step * direction), self._move(-step * direction)
            if (up != down).any():
                bends = np.abs((above - self.values) + (below - self.values))
                yield Difference(step, above - below, bends, self._slopes * (up - down))

    def _compare(self, direction: np.ndarray) -> Disagreement:
        """Take ever shorter steps, until every element of the statistic is settled."""
        rounding = self._rounding(direction)
        slope, threshold = SlopeTest(rounding), ThresholdTest(self.values, rounding)
        settled = np.full(len(rounding), False)
        for difference in self._differences(direction):
            if (threshold.fails(difference, slope.confirmed) & ~settled).any():
                return Disagreement(np.zeros(len(rounding)), jumps=True)
            slope.add(difference)
            if difference.step < SHORT_STEP:
                settled |= (slope.confirmed | ~slope.visible) & ~threshold.jumping
            if settled.all():
                break
        return Disagreement(slope.excess(), slope.jumps_here())

    def _is_corner(self, direction: np.ndarray, excess: np.ndarray) -> bool:
        """Whether the differences disagree only because the function has no one slope here.

        Close to a corner, such as that of |a| at 0, the gradient is right. And it varies: it is
        neither always this one, nor always the one that the differences gave.
        """
        slope = self._slopes @ direction
        candidates = np.array([slope, slope + excess])
        has_differed = np.full(candidates.shape, False)
        for attempt, distance in enumerate(NEIGHBOUR_DISTANCES, start=1):
            point, _ = self._move(distance * self._direction(self._units, attempt))
            neighbour = GradientCheck(self.terms, point, *self.terms.with_gradient(point))
            if attempt == 1 and neighbour._compare(direction).excess.any():
                neighbour._refuse(direction)
            gaps = np.abs(neighbour._slopes @ direction - candidates)
            has_differed |= gaps > np.abs(excess) / 100
            if has_differed[:, excess != 0].all():
                return True
        return False

    def _refuse(self, direction: np.ndarray) -> NoReturn:
        """Find a parameter that is at fault by halving the suspects."""
        suspects = np.flatnonzero(direction)
        while suspects.size > 1:
            half, rest = np.array_split(suspects, 2)
            is_moved = np.isin(range(len(direction)), half)
            suspects = half if self._compare(direction * is_moved).exists else rest
        name = self.terms.model.element_labels()[suspects[0]]
        raise RpxError(
            f"The output depends on {name!r} in a way that autograd cannot differentiate, such as "
            "a comparison, rounding, a conversion to a plain number, or a ramp too steep for "
            f"n_samples: its gradient disagrees with a finite difference. {USE_AUTOGRAD} Replace "
            "a step by a gentle ramp, or make the parameter an input and use sobol()."
        )
