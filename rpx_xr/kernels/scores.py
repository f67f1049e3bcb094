"""Statistics of a batch of runs under any weighting of their scenes, from one matrix product."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rpx_xr.kernels import linalg
from rpx_xr.kernels.draws import Counts, Units
from rpx_xr.kernels.guards import Checked
from rpx_xr.kernels.jedi import Windows
from rpx_xr.kernels.phi import Contrasts, phi_pillai, phi_wilks
from rpx_xr.kernels.runs import Runs, by_phase

# Runs × resamples worked on at once: enough to hide Python's overhead, few enough for the cache.
TILE = 2**13
MAX_BATCH = 40
BATCH_BYTES = 2**25

# A source is what statistics share: JEDI's phase means, the pooled fit, or a paired fit.
Source = str | tuple[int, ...]
QUALITY, POOLED, PAIRED = "quality", "pooled", "paired"
OVER_PHASES: dict[str, Callable[..., np.ndarray]] = {"jedi": np.mean, "j_min": np.min}


@dataclass(frozen=True)
class Statistic:
    kind: str  # phi, phi_pillai, phi_paired, transition_phi, jedi, j_min or jedi_phase
    phases: tuple[int, ...] = ()

    @property
    def source(self) -> Source:
        if self.kind == "transition_phi":
            return tuple(sorted(self.phases))
        return {"phi": POOLED, "phi_pillai": POOLED, "phi_paired": PAIRED}.get(self.kind, QUALITY)

    def of(self, state: np.ndarray, rank: np.ndarray) -> np.ndarray:
        """Its value from its source's state: a packed ratio, or JEDI by phase, on axis 0."""
        if self.source != QUALITY:
            return (phi_pillai if self.kind == "phi_pillai" else phi_wilks)(state, rank)
        if self.kind == "jedi_phase":
            return state[self.phases[0]]
        return OVER_PHASES[self.kind](state, axis=0)


@dataclass(frozen=True)
class Job:
    """What to score. With `curves`, each Φ also keeps what test inversion needs."""

    statistics: Sequence[Statistic]
    windows: Windows
    condition_limit: float
    curves: bool = False

    @property
    def sources(self) -> list[Source]:
        return list(dict.fromkeys(statistic.source for statistic in self.statistics))

    def sizes(self, n_phases: int) -> dict[Source, tuple[int, int]]:
        """For each source, how many terms a scene has and how many numbers a resample leaves."""
        n_metrics = len(self.windows.best)
        sizes = {}
        for source in self.sources:
            contrasts = 1 if isinstance(source, tuple) else n_phases - 1
            terms = (contrasts + (source == POOLED)) * n_metrics + linalg.packed_size(n_metrics)
            state = linalg.packed_size(min(contrasts, n_metrics)) * (3 if self.curves else 1)
            sizes[source] = (n_phases, n_phases) if source == QUALITY else (terms, state)
        return sizes

    def widths(self, n_phases: int) -> tuple[int, int]:
        """The totals of `sizes`."""
        sizes = self.sizes(n_phases).values()
        return 1 + sum(terms for terms, _ in sizes), sum(state for _, state in sizes)

    def batches(self, cells: np.ndarray, counts: Counts | None) -> Iterator[tuple[slice, "Scores"]]:
        """Split (R, N, P, K) cells into batches whose terms and states stay small."""
        n_runs, n_scenes, n_phases, _ = cells.shape
        n_terms, n_state = self.widths(n_phases)
        n_draws = n_scenes if counts is None else len(counts)
        largest = BATCH_BYTES // (8 * max(n_terms * n_scenes, n_state * n_draws))
        n_batches = -(-n_runs // max(1, min(largest, max(MAX_BATCH, 4 * TILE // n_draws))))
        if counts is not None and n_batches > 1:
            counts.reused = True
        for batch in range(n_batches):
            runs = slice(batch * n_runs // n_batches, (batch + 1) * n_runs // n_batches)
            yield runs, Scores(by_phase(cells[runs]), self)


class Scores:
    """A batch of runs, ready to be scored. A *state* is (R, ·, B): what each weighting leaves."""

    def __init__(self, values: np.ndarray, job: Job) -> None:
        self.values, self.job = values, job
        self.kept = ~np.isnan(values[0, 0])
        self._term_rows: dict[Source, slice] = {}
        self._state_rows: dict[Source, slice] = {}
        term, state = 0, 0
        for source, (n_terms, n_state) in job.sizes(len(values)).items():
            self._term_rows[source] = slice(term, term := term + n_terms)
            self._state_rows[source] = slice(state, state := state + n_state)
        self._n_state = state

    @cached_property
    def runs(self) -> Runs:
        return Runs.of(self.values)

    @cached_property
    def _pooled(self) -> Contrasts:
        return Contrasts.pooled(self.runs)

    @cached_property
    def contrasts(self) -> dict[Source, Contrasts]:
        return {
            source: self._pooled
            if source == POOLED
            else Contrasts.paired(self.runs, source if isinstance(source, tuple) else None)
            for source in self.job.sources
            if source != QUALITY
        }

    @cached_property
    def checked(self) -> Checked:
        return Checked.of(self.runs, self.job.condition_limit, pooled=self._pooled)

    @cached_property
    def terms(self) -> np.ndarray:
        """(T, R, N). The first term counts the scene itself."""
        blocks = [
            self.job.windows.terms(self.values)
            if source == QUALITY
            else self.contrasts[source].terms()
            for source in self.job.sources
        ]
        return np.concatenate([self.kept[None], *blocks], dtype=float)

    @cached_property
    def observed(self) -> np.ndarray:
        """The state with every scene counted once; NaN for a source that is unavailable."""
        state = self._state_of(self.terms.sum(axis=-1, keepdims=True))
        for source in self.contrasts:
            state[~self.checked.ok[:, 0], self._state_rows[source]] = np.nan
        return state

    def resampled(self, counts: Counts) -> np.ndarray:
        terms = counts.units.sum(self.terms)
        # Where every unit has as many scenes, so has every resample, and no sum need count them.
        fixed = (terms[0] == terms[0, :, :1]).all()
        size = terms[0].sum(axis=-1, keepdims=True)
        terms = terms[1:] if fixed else terms
        n_terms, n_runs, n_units = terms.shape
        state = np.empty((n_runs, self._n_state, len(counts)))
        step = max(1, min(max(TILE // n_runs, 64), BATCH_BYTES // (8 * max(n_units, n_terms))))
        for first in range(0, len(counts), step):
            block = counts.block(first, min(first + step, len(counts)))
            sums = (terms.reshape(-1, n_units) @ block.T).reshape(n_terms, n_runs, -1)
            n, sums = (size, sums) if fixed else (sums[0], sums[1:])
            self._fill(n, sums, state[..., first : first + step])
        for rows in self._state_rows.values():
            state[np.isnan(self.observed[:, rows.start, 0]), rows] = np.nan
        return state

    def left_out(self, units: Units, *, guarded: bool = False) -> np.ndarray:
        """The state without each unit in turn. `guarded` applies the guards to each afresh."""
        terms = units.sum(self.terms)
        # Adding up the others, unlike subtracting from the total, survives an extreme scene.
        sums = np.zeros_like(terms)
        np.cumsum(terms[..., :-1], axis=-1, out=sums[..., 1:])
        sums[..., :-1] += np.cumsum(terms[..., :0:-1], axis=-1)[..., ::-1]
        state = self._state_of(sums)
        if guarded and self.contrasts:
            pooled = sums[1:][self._term_rows[POOLED]], sums[0]
            ok = Checked.of(
                self.runs, self.job.condition_limit, pooled=self._pooled, sums=pooled
            ).ok
            for source in self.contrasts:
                np.copyto(state[:, self._state_rows[source]], np.nan, where=~ok[:, None])
        return state

    def rows(self, state: np.ndarray, source: Source) -> np.ndarray:
        """(R, ·, B): one source's part of a state."""
        return state[:, self._state_rows[source]]

    def value(self, state: np.ndarray, statistic: Statistic) -> np.ndarray:
        """(R, B) values of a statistic; NaN where it fails."""
        rows = self.rows(state, statistic.source).swapaxes(0, 1)
        if statistic.source == QUALITY:
            return statistic.of(rows, np.empty(0))
        contrasts = self.contrasts[statistic.source]
        return statistic.of(rows[: contrasts.ratio_size], contrasts.rank[:, None])

    def estimates(self) -> np.ndarray:
        """(R, S) for the job's statistics."""
        return self.table(self.observed)[..., 0]

    def table(self, state: np.ndarray) -> np.ndarray:
        """(R, S, B) for the job's statistics."""
        return np.stack([self.value(state, each) for each in self.job.statistics], axis=1)

    @cached_property
    def _means(self) -> dict[Source, np.ndarray]:
        return {source: each.means(self.runs.n) for source, each in self.contrasts.items()}

    def _state_of(self, sums: np.ndarray) -> np.ndarray:
        state = np.empty((sums.shape[1], self._n_state, sums.shape[2]))
        self._fill(sums[0], sums[1:], state)
        return state

    def _fill(self, n: np.ndarray, sums: np.ndarray, state: np.ndarray) -> None:
        for source, term_rows in self._term_rows.items():
            own, out = sums[term_rows], self.rows(state, source).swapaxes(0, 1)
            if source == QUALITY:
                np.divide(own, n, out=out)
            elif self.job.curves:
                curve = out.reshape(3, -1, *out.shape[1:], copy=False)
                self.contrasts[source].ratio_curve(own, n, self._means[source], curve)
            else:
                out[...] = self.contrasts[source].ratio(own, n)
