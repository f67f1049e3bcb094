"""The gaps that decide whether one model's minimum is above another's.

A model's score is the lowest of its P estimates, one for each phase. Most statistics have P = 1,
and then there is just one gap for each pair of models.
"""

from collections.abc import Iterator

import numpy as np

from rpx_xr.inference.entrants import Entrants
from rpx_xr.inference.gaps import Gaps
from rpx_xr.kernels.flips import Differences
from rpx_xr.kernels.pairs import Split, between

# A phase could be a model's worst unless it is above the lowest by this normal score. A phase that
# really ties is then passed over once in 740 times, which adds little to a level of 5%.
SURELY_ABOVE = 3.0
# So many gaps are tested at once, which bounds the memory that the tests take.
GAPS_AT_ONCE = 2**15


class Minima:
    """Each of M models' lowest phase, and the other phases that could be its worst."""

    def __init__(self, entrants: Entrants) -> None:
        self.entrants, self.weights = entrants, entrants.shares[:, 0]
        self.models = np.arange(entrants.values.shape[1])
        self.worst = entrants.values.sum(axis=-1).argmin(axis=0)  # (M,)
        self.lowest = Split.of(entrants.values[self.worst, self.models], self.weights[self.worst])
        # Two phases are paired if the units have the same shares in both.
        designs: dict[bytes, int] = {}
        self._design = np.array(
            [designs.setdefault(shares.tobytes(), len(designs)) for shares in self.weights]
        )
        phases = range(len(self.weights))
        self.is_worst = self.worst == np.array(phases)[:, None]  # (P, M), like the next
        self.could_be_worst = np.array([self._could_be_worst(phase) for phase in phases])

    def _could_be_worst(self, phase: int) -> np.ndarray:
        if self.is_worst[phase].all():
            return self.is_worst[phase]
        weights = self.weights[phase]
        above = Split.of(self.entrants.values[phase], weights)
        above.total[:] -= self.lowest.total
        above.residuals[:] -= self.lowest.residuals
        sums = self._against_worst(Differences.of(above.parts(weights), weights), phase)
        is_above = sums.score() >= SURELY_ABOVE
        if (pooled := self.entrants.pooled_seeds) is not None:
            # Another training could have another worst phase.
            by_seeds = pooled.added[phase] + pooled.added[self.worst, self.models]
            is_above |= not self.entrants.has_scenes
            is_above &= sums.total > SURELY_ABOVE * np.sqrt(sums.standard_error**2 + by_seeds)
        return ~is_above

    def _is_paired(self, phase: int) -> np.ndarray:
        """(M,) whether a phase is paired with each model's worst."""
        return self._design[self.worst] == self._design[phase]

    def _against_worst(self, sums: Differences, phase: int) -> Differences:
        """Sums of a phase less each model's worst, where those may have other units.

        There it is Welch's t at its safest: on the degrees of freedom of the phase that has fewer.
        """
        paired = self._is_paired(phase)
        if paired.all():
            return sums
        n_units, concentration = (
            np.count_nonzero(self.weights, 1),
            np.vecdot(self.weights, self.weights),
        )
        return sums._replace(
            lean=np.where(paired, sums.lean, 0),
            concentration=np.maximum(concentration[phase], concentration[self.worst]),
            n_units=np.minimum(n_units[phase], n_units[self.worst]),
        )

    def gaps(self, chosen: np.ndarray) -> Iterator[list[Gaps]]:
        """For the models' phases in a (P, M) mask, in batches: the (batch, M) gaps to all models.

        A phase is set against the other model's same phase, and against its worst. Either gap shows
        that it is above that model's minimum. The first gains from the pairing, and the second pays
        for the phases that could have been the lowest.
        """
        batch_size = 1 + GAPS_AT_ONCE // len(self.models)
        for design in np.unique(self._design):
            all_phases, all_rows = np.nonzero(chosen & (self._design == design)[:, None])
            for start in range(0, len(all_rows), batch_size):
                phases, rows = (each[start : start + batch_size] for each in (all_phases, all_rows))
                found = [self._to_same_phase(phases, rows)]
                if not self.is_worst[phases].all():
                    found.append(self._to_worst_phase(phases, rows))
                yield found

    def _to_same_phase(self, phases: np.ndarray, rows: np.ndarray) -> Gaps:
        weights, of_phases, largest = self.weights[phases[0]], [], []
        for phase in np.unique(phases):
            parts, some = self.entrants.values[phase], rows[phases == phase]
            some = slice(None) if len(some) == len(parts) else some  # which copies nothing
            largest.append(_largest_parts(parts[some], parts))
            split = self.lowest if self.is_worst[phase].all() else Split.of(parts, weights)
            of_phases.append(between(split.select(some), split, weights))
        first, second = (phases[:, None], rows[:, None]), (phases[:, None], self.models)
        sums = Differences.concatenate(of_phases)
        return Gaps(self.entrants, first, second, sums, np.concatenate(largest))

    def _to_worst_phase(self, phases: np.ndarray, rows: np.ndarray) -> Gaps:
        parts, weights = self.entrants.values[phases, rows], self.weights[phases[0]]
        sums = between(Split.of(parts, weights), self.lowest, weights)
        largest = _largest_parts(parts, self.entrants.values[self.worst, self.models])
        largest[:, ~self._is_paired(phases[0])] = np.nan
        return Gaps(
            self.entrants,
            first=(phases[:, None], rows[:, None]),
            second=(self.worst, self.models),
            sums=self._against_worst(sums, phases[0]),
            largest=largest,
            n_choices=self.could_be_worst.sum(axis=0),
        )


def _largest_parts(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """(A, B) an upper bound on each pair's largest part, from (A, U) and (B, U) parts.

    It is the tighter of two: from the parts as they are, and less what the models have in common.
    """
    common = right.mean(axis=0)
    plain = np.subtract.outer(left.max(axis=1), right.min(axis=1))
    centred = np.subtract.outer((left - common).max(axis=1), (right - common).min(axis=1))
    # A diverged model takes the digits of the second, so that has room for its rounding error.
    return np.minimum(plain, centred + 1e-12 * np.abs(common).max())
