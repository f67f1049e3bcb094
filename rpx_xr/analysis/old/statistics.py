"""The names of statistics and transitions, and what they mean in each task."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

from rpx_xr.analysis.old.part import Part
from rpx_xr.analysis.old.view import View
from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.kernels.scores import Job, Statistic

ROBUSTNESS = ("phi", "phi_paired", "phi_pillai")
QUALITY = ("jedi", "j_min")


def transition_pairs(
    view: View, pairs: Iterable[str | Sequence[str]] | None
) -> list[tuple[str, str]]:
    """The user's pairs of phases, or else every task's, neighbours first."""
    if pairs is None:
        every: dict[tuple[str, str], None] = {}
        for part in sorted(view.layouts, key=lambda part: -len(part.phase)):
            phases = list(part.phase_places)
            for gap in range(1, len(phases)):
                every |= dict.fromkeys(zip(phases, phases[gap:], strict=False))
        return list(every)
    known = {"->".join(pair): pair for pair in permutations(_phases(view), 2)}
    chosen = []
    items: list[Any] = (
        [pairs] if isinstance(pairs, str) or not isinstance(pairs, Iterable) else list(pairs)
    )
    if len(items) == 2 and all(str(item) in _phases(view) for item in items):
        items = [items]
    for pair in items:
        label = "->".join(map(str, pair)) if isinstance(pair, tuple | list) else str(pair)
        if label not in known:
            raise RpxError(
                f"pairs: {pair!r} is not two of the phases {listing(_phases(view))}."
                f"{nearest(label, known)}"
            )
        if known[label] in chosen or known[label][::-1] in chosen:
            raise RpxError(f"pairs names the transition {label!r} twice.")
        chosen.append(known[label])
    return chosen


def _phases(view: View) -> list[str]:
    return list(dict.fromkeys(phase for part in view.layouts for phase in part.phase_places))


@dataclass(frozen=True)
class Named:
    """Statistics by the user's names, each with its kind and the labels of its phases."""

    meanings: dict[str, tuple[str, tuple[str, ...]]]

    @classmethod
    def of(
        cls, view: View, statistics: str | Iterable[str], argument: str = "statistics"
    ) -> "Named":
        known: dict[str, tuple[str, tuple[str, ...]]] = {
            kind: (kind, ()) for kind in (*ROBUSTNESS, *QUALITY)
        }
        phases = _phases(view)
        known |= {f"jedi_phase[{phase}]": ("jedi_phase", (phase,)) for phase in phases}
        known |= {
            f"transition_phi[{a}->{b}]": ("transition_phi", (a, b))
            for a, b in permutations(phases, 2)
        }
        single = isinstance(statistics, str) or not isinstance(statistics, Iterable)
        names = [str(name) for name in ([statistics] if single else statistics)]
        if not names:
            raise RpxError(f"{argument} is empty. Choose from {listing(known)}.")
        for name in names:
            if name not in known:
                raise RpxError(
                    f"{argument}: there is no statistic {name!r}.{nearest(name, known)} Choose "
                    f"from {listing(known)}."
                )
            if names.count(name) > 1:
                raise RpxError(f"{argument} names {name!r} twice.")
        if any(name in ROBUSTNESS for name in names):
            view.require_phases()
        return cls({name: known[name] for name in names})

    @property
    def names(self) -> list[str]:
        return list(self.meanings)

    def job(self, part: Part, *, curves: bool = False) -> tuple[list[int], Job]:
        """The places of the statistics that a task has, and the job of scoring them."""
        places, statistics = [], []
        for place, (kind, phases) in enumerate(self.meanings.values()):
            enough = kind not in ROBUSTNESS or len(part.phase) >= 2
            if enough and all(phase in part.phase_places for phase in phases):
                places.append(place)
                statistics.append(Statistic(kind, tuple(part.phase_places[p] for p in phases)))
        return places, Job(statistics, part.windows, part.condition_limit, curves)
