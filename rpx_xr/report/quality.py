"""How good runs are in each phase, and when a high Φ flatters a poor one."""

from typing import NamedTuple

import numpy as np

from rpx_xr.notes import Note
from rpx_xr.statistics import EFFECTS

# These are rules of thumb, set so that a model at chance gets the note and a middling one does not.
# A run is poor if even its best phase falls short of the leader's mean by this share of the larger,
POOR_GAP = 1 / 5
# and its mean lies in this lowest part of the way from the last run's mean to the leader's.
LOWEST_PART = 1 / 4
# A JEDI below this in every phase is poor, whatever the others score.
POOR_JEDI = 1 / 3
# The best and worst of a hundred equal runs lie about 5 standard errors apart, and a 95% interval
# is 4 wide. So chance alone seldom parts them by this many widths.
CHANCE_GAP = 1.5


class Quality(NamedTuple):
    """How good the runs of one task are."""

    name: str
    direction: float
    by_phase: np.ndarray  # (run, phase)
    widths: np.ndarray  # (run,) of the interval of the mean over the phases; NaN without one
    factor: int = 1  # 100 if it is shown in percent

    def is_flat(self) -> np.ndarray:
        """(run,) whether it scores the same in all its phases, so that none is the worst."""
        lowest = np.fmin.reduce(self.by_phase, axis=1)
        highest = np.fmax.reduce(self.by_phase, axis=1)
        return (lowest == highest) & (np.isfinite(self.by_phase).sum(axis=1) > 1)

    @np.errstate(invalid="ignore")
    def merits(self) -> tuple[np.ndarray, np.ndarray]:
        """(run,) the mean over the phases, and the best phase's, signed so that more is better."""
        signed = self.by_phase * self.direction
        mean = np.nansum(signed, axis=1) / np.isfinite(signed).sum(axis=1)
        return mean, np.fmax.reduce(signed, axis=1)

    @np.errstate(invalid="ignore")
    def is_poor(self) -> np.ndarray:
        """(run,) whether it is so poor in every phase that it has little to lose."""
        mean, best_phase = self.merits()
        leader, last = np.fmax.reduce(mean), np.fmin.reduce(mean)
        is_behind = leader - best_phase > POOR_GAP * np.maximum(abs(best_phase), abs(leader))
        is_behind &= leader - mean > CHANCE_GAP * np.nan_to_num(self.widths)
        is_behind &= mean - last <= LOWEST_PART * (leader - last)
        return is_behind | (best_phase < POOR_JEDI) if self.name == "JEDI" else is_behind


def flattered(phi: np.ndarray, quality: Quality) -> dict[int, Note]:
    """A note for each run that has a high Φ and yet is poor, by the run's index."""
    if np.isnan(phi).all():
        return {}
    mean, best_phase = quality.merits()
    leader, is_poor = np.fmax.reduce(mean), quality.is_poor()
    # A Φ that most runs exceed flatters no one, unless it calls the effect negligible.
    is_high = (phi > EFFECTS["negligible"]) | (phi >= np.nanmedian(phi))
    return {
        run: Note.of(
            "poor_in_every_phase",
            measure=quality.name + (" (%)" if quality.factor > 1 else ""),
            best=best_phase[run] * quality.direction * quality.factor,
            leader=leader * quality.direction * quality.factor,
            is_behind=best_phase[run] < leader,
        )
        for run in np.flatnonzero(is_poor & is_high & (phi > EFFECTS["small"])).tolist()
    }
