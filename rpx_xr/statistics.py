"""Each statistic, declared once. What is declared here can be resampled, ranked and reported."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rpx_xr import diagnosis
from rpx_xr.cube.layout import Layout
from rpx_xr.cube.task_data import JEDI, TaskData
from rpx_xr.kernels import intervals, means, phi_rescoring, phi_terms
from rpx_xr.kernels.draws import Units
from rpx_xr.kernels.means import ChangeTerms, MeanTerms
from rpx_xr.kernels.parts import Parts
from rpx_xr.kernels.phi import Contrasts
from rpx_xr.kernels.phi_terms import PhiTerms
from rpx_xr.kernels.ranges import Range, grid_step
from rpx_xr.kernels.terms import Terms, jackknife_parts
from rpx_xr.notes import Note, Notes

# The pooled Φ above which each label applies. These are RPX's, and are 1 less Cohen's (1988)
# small, medium and large η² of 0.01, 0.06 and 0.14.
EFFECTS = {"negligible": 0.99, "small": 0.94, "medium": 0.86, "large": -np.inf}


def effect_labels(phi: np.ndarray) -> np.ndarray:
    """Each Φ's label among EFFECTS, or "" for NaN."""
    n_thresholds_passed = (phi[..., None] > list(EFFECTS.values())).sum(axis=-1)
    return np.array(["", *reversed(EFFECTS)], dtype=object)[n_thresholds_passed, ...]


def _explain_cells(statistic: "Statistic", notes: Notes, data: TaskData) -> None:
    """Why runs lack a statistic that is made of single cells."""
    if statistic.metric not in data.layout.metric.places:
        diagnosis.explain_windows(notes, data, data.trained.cells.transpose(2, 3, 0, 1))
    unexplained = [run not in notes.of_run for run in range(len(data))]
    notes.add(
        unexplained,
        "no_rival" if statistic.needs("rivals") else "no_cells",
        statistic=statistic.name,
    )


@dataclass(frozen=True, kw_only=True)
class Definition:
    """What a statistic is. Its name is written `kind`, or `kind[a,b]` with its `arguments`."""

    kind: str
    title: str
    arguments: tuple[str, ...] = ()  # each "metric" or "phase"
    separator: str = ","
    terms: Callable[..., Terms]  # from a task's data and the arguments
    value: Callable[[Any, np.ndarray], np.ndarray]  # (R, B) from the terms and a state
    # How it is split among units, from which `inference` makes its limits and tests.
    parts: Callable[[Any, Any, Units], Parts] = jackknife_parts
    # An interval from resamples, for a statistic that Student's t on its parts would not serve.
    interval: Callable[[intervals.Resampled], intervals.Limits] | None = None
    # With `in_metric_units`, a metric gives it its direction and takes the range away.
    range: tuple[float, float] = (0.0, 1.0)
    direction: float = 1.0
    in_metric_units: bool = False
    # What it needs, of: "complete scenes", "two phases", "baseline", "direction" and "rivals".
    needs: tuple[str, ...] = ()
    # Why runs may have no value.
    explain: Callable[["Statistic", Notes, TaskData], None] = _explain_cells

    @property
    def is_minimum(self) -> bool:
        """Whether it is the worst of an estimate for each phase."""
        return self.value is means.worst

    @property
    def is_of_groups(self) -> bool:
        """Whether a mean of it over tasks makes sense, which is so for what is made of means."""
        return self.value in (means.average, means.worst)

    @property
    def gradient(self) -> Callable[[Any, np.ndarray], np.ndarray] | None:
        """The derivative of `value`, by columns or values, if `GRADIENTS` has it."""
        return GRADIENTS.get((self.terms, self.value))


class Scale(NamedTuple):
    """Of a statistic's values in one task. Kernels work on a `log` statistic's logarithm."""

    low: float
    high: float
    direction: float  # 1 where higher is better, −1 where lower is, else NaN
    log: bool

    def reported(self, values: np.ndarray) -> np.ndarray:
        return np.exp(values) if self.log else values

    def reported_error(self, estimate: np.ndarray, error: np.ndarray) -> np.ndarray:
        """A logarithm's standard error is a share of the value, by the delta method."""
        return error * np.exp(estimate) if self.log else error


@dataclass(frozen=True)
class Statistic:
    """A definition with its arguments, under the name that the user gave."""

    name: str
    definition: Definition
    labels: tuple[str, ...] = ()

    def _labels_of(self, dimension: str) -> list[str]:
        pairs = zip(self.definition.arguments, self.labels, strict=True)
        return [label for argument, label in pairs if argument == dimension]

    @property
    def metric(self) -> str | None:
        return next(iter(self._labels_of("metric")), None)

    @property
    def phases(self) -> list[str]:
        return self._labels_of("phase")

    def needs(self, what: str) -> bool:
        return what in self.definition.needs

    def scale(self, layout: Layout) -> Scale:
        """Its range and direction in a task."""
        definition, place = self.definition, layout.metric.places.get(self.metric or "")
        if definition.in_metric_units and place is not None:
            direction = definition.direction * layout.direction[place]
            return Scale(-np.inf, np.inf, direction, bool(layout.log[place]))
        return Scale(*definition.range, definition.direction, log=False)

    def obstacle(self, layout: Layout) -> Note | None:
        """Why no run of a task has it, if that is so. Nothing else may be asked of it there."""
        phases = layout.scored_phase if self.needs("complete scenes") else layout.phase
        for dimension, known in (
            ("metric", {*layout.metric.places, JEDI}),
            ("phase", phases.places),
        ):
            for label in self._labels_of(dimension):
                if label not in known:
                    return Note.of(
                        "not_in_task", statistic=self.name, dimension=dimension, label=label
                    )
        if self.needs("two phases") and len(phases) < 2:
            return Note.of("too_few_phases")
        if self.needs("baseline") and layout.baseline_place is None:
            return Note.of("no_baseline")
        if self.needs("direction") and np.isnan(_direction(layout, self.metric or JEDI)):
            return Note.of("no_direction", statistic=self.name, metric=self.metric)
        return None

    def terms(self, data: TaskData) -> Terms:
        """Statistics with the same terms get the same object."""
        return data.shared(self.definition.terms, *self.labels)

    def value(self, data: TaskData, state: np.ndarray) -> np.ndarray:
        """(R, B) from a state of its terms."""
        return self.definition.value(self.terms(data), state)

    def _in_batches(self, data: TaskData) -> list[TaskData]:
        """Φ lists a run's scenes for each seed, so a board of unequal numbers goes in pieces."""
        if (
            data.trainings is None
            or len(data.trainings.blocks) == 1
            or not self.needs("two phases")
        ):
            return [data]
        return data.shared(_by_number_of_seeds)

    def estimate(self, data: TaskData) -> np.ndarray:
        """(R,) its value on the data, on the kernels' scale."""
        batches = self._in_batches(data)
        return np.concatenate(
            [self.value(batch, self.terms(batch).observed)[:, 0] for batch in batches]
        )

    def parts(self, data: TaskData, units: Units) -> Parts:
        """What each unit adds to it."""
        split, value = self.definition.parts, self.definition.value
        batches = [split(self.terms(batch), value, units) for batch in self._in_batches(data)]
        return batches[0] if len(batches) == 1 else Parts.concatenate(batches)

    def step(self, data: TaskData) -> np.ndarray | float:
        """(R,) the `grid_step` of the cells that it is a mean of; 0 for any other statistic."""
        if not self.definition.is_of_groups or self.needs("rivals"):
            return 0.0
        if self.scale(data.layout).log or data.reference is not None:
            return 0.0
        terms = self.terms(data)
        assert isinstance(terms, MeanTerms)
        return grid_step((terms.phases or terms).totals)

    def estimates_of(self, layout: Layout) -> list[str]:
        """A name for each estimate of its `parts`: a minimum's phases, or else just one."""
        if not self.definition.is_minimum:
            return [""]
        return (layout.scored_phase if self.needs("complete scenes") else layout.phase).names()

    def cells(self, data: TaskData) -> np.ndarray:
        """(R, N, P) the cells that it draws on."""
        layout = data.layout
        if self.needs("complete scenes"):
            kept = data.kept if self.needs("two phases") else data.kept_as_read
            return kept[..., None] & layout.scored
        if self.definition is WORST:
            terms = self.terms(data)
            assert isinstance(terms, MeanTerms)
            return np.broadcast_to(terms.counts, terms.totals.shape).transpose(1, 2, 0)
        present = ~np.isnan(data.measure(self.metric or JEDI)).transpose(1, 2, 0)
        if self.phases:
            used = [layout.phase.places[phase] for phase in self.phases]
            if self.needs("baseline"):
                used.append(layout.baseline_place or 0)
            present &= np.isin(np.arange(len(layout.phase)), used)
        return present

    def explain(self, notes: Notes, data: TaskData, runs: np.ndarray | bool = True) -> None:
        """Note why the runs in a mask have no value."""
        if not np.any(runs):
            return
        runs = runs & data.present
        if obstacle := self.obstacle(data.layout):
            notes.add(runs, obstacle.code, **obstacle.arguments)
            return
        first = 0
        for batch in self._in_batches(data):
            reasons = Notes(len(batch))
            self.definition.explain(self, reasons, batch)
            notes.extend(np.asarray(runs), reasons, first)
            first += len(batch)


def _by_number_of_seeds(data: TaskData) -> list[TaskData]:
    assert data.trainings is not None
    return [data.only(runs) for runs in data.trainings.blocks]


# Φ


def _pooled_terms(data: TaskData) -> PhiTerms:
    fit = data.shared(diagnosis.pooled_fit)
    return PhiTerms(fit.pooled, fit, data.trainings)


def _paired_terms(data: TaskData, *phases: str) -> PhiTerms:
    places = sorted(data.layout.scored_phase.places[phase] for phase in phases)
    contrasts = Contrasts.paired(data.runs, places or None)
    return PhiTerms(contrasts, data.shared(diagnosis.pooled_fit), data.trainings)


def _rank_terms(data: TaskData) -> PhiTerms:
    fit = diagnosis.rank_fit(data)
    return phi_terms.RankTerms(fit.pooled, fit, data.trainings)


def _explain_phi(statistic: Statistic, notes: Notes, data: TaskData) -> None:
    diagnosis.explain_phi(notes, data)
    failed = data.shared(diagnosis.pooled_fit).ok[:, 0] & np.isnan(statistic.estimate(data))
    notes.add(failed, "no_rank_phi" if statistic.definition is PHI_RANK else "no_paired_phi")


PHI = Definition(
    kind="phi",
    title="Φ",
    terms=_pooled_terms,
    value=phi_terms.wilks,
    interval=phi_terms.inverted_limits,
    needs=("complete scenes", "two phases"),
    explain=_explain_phi,
)
PHI_PILLAI = replace(PHI, kind="phi_pillai", title="Pillai's Φ", value=phi_terms.pillai)
PHI_PAIRED = replace(PHI, kind="phi_paired", title="paired Φ", terms=_paired_terms)
PHI_RANK = replace(PHI, kind="phi_rank", title="rank Φ", terms=_rank_terms)
TRANSITION_PHI = replace(
    PHI_PAIRED, kind="transition_phi", title="Φ", arguments=("phase", "phase"), separator="->"
)


# JEDI


def _jedi_by_phase(data: TaskData, *phases: str) -> MeanTerms:
    values = data.trained_complete
    cells = data.jedi_of(values)
    places = [data.layout.scored_phase.places[phase] for phase in phases]
    terms = MeanTerms.of(
        cells[places] if places else cells, data.trainings, range=data.range_of_jedi()
    )
    # A run's only scene in another unit is all that keeps it from having a JEDI.
    wrong = data.wrong_unit(values).any(axis=0)
    return replace(terms, decisive=wrong & (wrong.sum(axis=-1, keepdims=True) == 1))


MEAN_JEDI = Definition(
    kind="jedi",
    title="JEDI",
    terms=_jedi_by_phase,
    value=means.average,
    parts=means.average_parts,
    needs=("complete scenes",),
    explain=lambda _, notes, data: diagnosis.explain_jedi(notes, data),
)
JEDI_PHASE = replace(MEAN_JEDI, kind="jedi_phase", arguments=("phase",))
J_MIN = replace(
    MEAN_JEDI,
    kind="j_min",
    title="j_min",
    value=means.worst,
    parts=means.worst_parts,
)


# In a metric's own units, on every cell


def _direction(layout: Layout, metric: str) -> float:
    place = layout.metric.places.get(metric)
    return 1.0 if place is None else float(layout.direction[place])


def phase_means(data: TaskData, metric: str, *phases: str) -> MeanTerms:
    """A column for each of these phases, or for each of the task's."""
    layout, cells = data.layout, data.measure_by_training(metric)
    return MeanTerms.of(
        cells[[layout.phase.places[phase] for phase in phases]] if phases else cells,
        data.trainings,
        direction=_direction(layout, metric),
        range=data.range_of(metric),
    )


def comparable_phase_means(data: TaskData, metric: str) -> MeanTerms:
    """The phases' means on their shared scenes.

    Which phase is worst must not depend on which scenes each happens to have.
    """
    return data.shared(phase_means, metric).on_shared_scenes()


def overall_mean(data: TaskData, metric: str) -> MeanTerms:
    return data.shared(phase_means, metric).pooled()


def changes(data: TaskData, metric: str) -> ChangeTerms:
    return ChangeTerms.between(data.shared(phase_means, metric), data.layout.baseline_place or 0)


def _change_in_phase(data: TaskData, metric: str, phase: str) -> ChangeTerms:
    return ChangeTerms.between(phase_means(data, metric, data.layout.baseline_phase, phase), 0)


def _wins(data: TaskData, metric: str) -> MeanTerms:
    wins = data.wins(metric, _direction(data.layout, metric))
    zero_to_one = Range.of(np.zeros(len(data)), np.ones(len(data)), direction=1)
    # What a seed wins its rivals lose, so among M models it moves a gap M/(M − 1) times as far.
    scale = data.n_entered / max(data.n_entered - 1, 1)
    return replace(
        MeanTerms.of(wins, data.trainings, range=zero_to_one), seed_effect_scale=scale
    ).pooled()


MEAN = replace(
    MEAN_JEDI,
    kind="mean",
    title="mean",
    arguments=("metric",),
    terms=overall_mean,
    in_metric_units=True,
    needs=(),
    explain=_explain_cells,
)
PHASE_MEAN = replace(MEAN, arguments=("metric", "phase"), terms=phase_means)
CHANGE = replace(
    MEAN, kind="change", title="change", terms=changes, range=(-1.0, 1.0), needs=("baseline",)
)
PHASE_CHANGE = replace(CHANGE, arguments=("metric", "phase"), terms=_change_in_phase)
WORST = replace(
    J_MIN,
    kind="worst",
    title="worst phase",
    arguments=("metric",),
    terms=comparable_phase_means,
    in_metric_units=True,
    needs=("direction",),
    explain=_explain_cells,
)
WIN_RATE = replace(
    MEAN,
    kind="win_rate",
    title="win rate",
    terms=_wins,
    in_metric_units=False,
    needs=("direction", "rivals"),
)

DEFINITIONS = [
    *(PHI, PHI_PAIRED, PHI_PILLAI, PHI_RANK, TRANSITION_PHI),
    *(MEAN_JEDI, J_MIN, JEDI_PHASE),
    *(MEAN, PHASE_MEAN, CHANGE, PHASE_CHANGE, WORST, WIN_RATE),
]

# A gradient holds for certain terms and a certain value, so a copy that changes either has none.
# A new value can be added here. New terms also need a scorer, in `sensitivity.scorers`.
GRADIENTS: dict[Any, Callable[[Any, np.ndarray], np.ndarray]] = {
    (_pooled_terms, phi_terms.wilks): phi_rescoring.wilks_slopes,
    (_paired_terms, phi_terms.wilks): phi_rescoring.wilks_slopes,
    (_pooled_terms, phi_terms.pillai): phi_rescoring.pillai_slopes,
    (_paired_terms, phi_terms.pillai): phi_rescoring.pillai_slopes,
    (_jedi_by_phase, means.average): means.average_slopes,
    (phase_means, means.average): means.average_slopes,
    (overall_mean, means.average): means.average_slopes,
    (changes, means.average): means.average_slopes,
    (_change_in_phase, means.average): means.average_slopes,
    (_jedi_by_phase, means.worst): means.worst_slopes,
    (comparable_phase_means, means.worst): means.worst_slopes,
}


def named(definition: Definition, *labels: str) -> Statistic:
    """The statistic of a definition and its arguments, under its usual name."""
    inside = f"[{definition.separator.join(labels)}]" if labels else ""
    return Statistic(definition.kind + inside, definition, labels)


def applicable(statistics: Sequence[Statistic], layout: Layout) -> list[int]:
    """The places of those statistics that a task can have."""
    return [place for place, statistic in enumerate(statistics) if not statistic.obstacle(layout)]


def default_for(layout: Layout) -> Statistic:
    """What ranks a task's models unless the user says: `j_min`, or the first metric's mean.

    With one metric in one phase, `j_min` would only rescale that mean, so the mean is taken.
    """
    is_one_mean = len(layout.metric) == len(layout.phase) == 1
    if layout.has_windows and not is_one_mean:
        return named(J_MIN)
    return named(MEAN, layout.metric.names(0)[0])
