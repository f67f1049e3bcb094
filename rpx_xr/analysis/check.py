"""Checking new runs against old ones for a regression."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr import statistics
from rpx_xr.analysis.apply import NOTES, Output
from rpx_xr.analysis.chunks import n_pieces, slices, spread
from rpx_xr.analysis.compare import distinct, level_of, place_of
from rpx_xr.analysis.resampling import N_RESAMPLES, Resampling
from rpx_xr.analysis.sweep import Cubes, Sweep
from rpx_xr.cube.schema import CORE, DIMS
from rpx_xr.cube.task_data import Axis, Layout, TaskData
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.kernels.flips import TIE
from rpx_xr.kernels.losses import Losses, judge
from rpx_xr.kernels.means import MeanTerms, full_marks
from rpx_xr.notes import Note, Notes
from rpx_xr.provenance import Rng, stamp

# From the gravest. The first two fail.
VERDICTS = ("incomplete", "worse", "inconclusive", "no worse")
N_NAMED = 3

LOSS, NAMED = ("statistic",), ("statistic", "place")
OUTPUTS = {
    "verdict": Output("incomplete, worse, inconclusive, no worse, new or absent", fill="absent"),
    "outcome": Output("worse, inconclusive or no worse", LOSS, ""),
    "old": Output("the old run's mean on the shared cells", LOSS),
    "new": Output("the new run's mean on the shared cells", LOSS),
    "loss": Output("how much worse the new run is", LOSS),
    "loss_low": Output("lower limit of the loss, for all losses at once", LOSS),
    "loss_high": Output("upper limit of the loss", LOSS),
    "p_adjusted": Output("p-value of a loss above the margin, adjusted for all of them", LOSS),
    "detectable_loss": Output("smallest loss that these data could have shown", LOSS),
    "n_cells": Output("cells that both runs have", LOSS, 0),
    "n_missing": Output("cells of the old run that the new one lacks", LOSS, 0),
    "top_scene": Output("the scenes that lost most", NAMED, ""),
    "top_loss": Output("what they lost", NAMED),
    "missing_scene": Output("the first scenes with a missing cell", NAMED, ""),
    "n_shared": Output("scenes in which both runs have a cell", fill=0),
    "n_units": Output("units among them: clusters, else scenes", fill=0),
    "n_missing_scenes": Output("scenes of the old run in which the new one has no cell", fill=0),
    **NOTES,
}


def check(
    new: Cubes,
    against: Cubes | xr.DataTree,
    *,
    margin: float | Mapping[str, float] = 0.0,
    reference: Any = None,
    by: str | None = None,
    confidence_level: float = 0.95,
    n_resamples: int = N_RESAMPLES,
    rng: Rng = None,
) -> xr.Dataset:
    """Whether new runs are worse than old ones, in any metric or phase.

    Each run is set beside the old run of the same model and task, on the cells that both have.
    Every `mean[m]` and `mean[m,p]` is tested one-sided by the sign flips of `compare`, on the
    parts d_u − margin·w_u. All runs share the level, so unchanged models fail at most 5% of the
    time in all. The limits cover the choice of scenes, not another training run.

    A run is `incomplete` if it lacks a cell of the old model, else `worse` if some loss is surely
    above its margin, `no worse` if every loss is surely within it, and otherwise `inconclusive`.

    Parameters
    ----------
    new
        A cube or its per-task form.
    against
        The same, or the results of `analyze` or `load`. Its protocol applies to both.
    margin
        The loss that is tolerated, in the metric's units, or as a share for a `log` metric. It is
        one number, or a mapping from metrics, in which those left out have 0.
    reference
        The old model to set every new one beside, in place of its namesake.
    by
        The unit that is flipped: "scene" or "cluster", by default clusters where there are any.
    confidence_level
        The chance that unchanged models all pass.
    n_resamples
        The least number of flips. More are made where the shared level needs them.
    rng
        An integer, `Generator` or `SeedSequence`. `attrs["seed"]` records it.

    Returns
    -------
    xarray.Dataset
        `passed`, the gravest verdict as `overall`, and a `message`. For each run its `verdict`,
        which is `new` where it has no counterpart. Along `statistic`, each `loss` with
        `loss_low`, `loss_high`, `p_adjusted`, `outcome`, `detectable_loss` and `n_missing`.

    Raises
    ------
    RpxError
        If a metric has no direction, or there is nothing to compare.

    References
    ----------
    Tango (1998), Equivalence test and confidence interval for the difference in proportions for
    the paired-sample design, Statistics in Medicine 17. It gives the limits for scores of 0 or 1.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> old = rx.from_records(rx.simulate(n_models=1, n_scenes=40, rng=0))
    >>> new = old.where(old.metric != "rmse", old + 0.05)
    >>> rx.check(new, old, rng=0).verdict.item()
    'worse'
    >>> result = rx.check(new, old, margin={"rmse": 0.1}, rng=0)
    >>> assert result.passed, result.message.item()
    """
    level = level_of(confidence_level)
    fresh, board = _as_tasks(new, "new"), _as_tasks(against, "against")
    if reference is not None:
        place_of(reference, board.models)
    counterparts = {m: m if reference is None else reference for m in fresh.models.tolist()}
    old = _only(board, set(counterparts.values()))
    # Old values are the divisor of both sides, so that a rerun divisor moves no other model.
    sweeps = Sweep.of(fresh, relative_to=""), Sweep.of(old)
    grouped = sweeps[0] if sweeps[0].applied(None) == "cluster" else sweeps[1]
    plan = Resampling.of(grouped, n_resamples, by, rng)
    _check_divisors(fresh, old)
    margins = _margins(margin, [*sweeps[1].metrics, *sweeps[0].metrics])
    new_runs, old_runs = (dict(_runs(sweep)) for sweep in sweeps)

    tasks = list(dict.fromkeys([*old, *fresh]))
    pairs = {
        (model, task): _Pair.of(new_runs.get((model, task)), old_runs[counterpart, task])
        for model, counterpart in counterparts.items()
        for task in tasks
        if (counterpart, task) in old_runs
    }
    n_tested = sum(bool(pair.shared.any()) for pair in pairs.values())
    if not n_tested:
        raise _nothing_to_compare(fresh, board, reference is not None or bool(pairs))
    test = _Test(margins, plan, level, n_tested)
    every = list(pairs.values())
    work = n_resamples * sum(pair.shared.size for pair in every)
    pieces = [every[some] for some in slices(len(every), math.ceil(len(every) / n_pieces(work)))]
    tested = (run for piece in spread(test, pieces, "Checking") for run in piece)
    notes = Notes(1)
    notes.add(True, "check_new")
    unmatched = {"verdict": "new"} | _text_of(notes)
    found = dict.fromkeys(new_runs, unmatched) | dict(zip(pairs, tested, strict=True))

    result = _dataset(found, pairs, list(counterparts), tasks, margins)
    result.coords["against"] = "model", list(counterparts.values())
    result.attrs = {"analysis": "check"} | stamp(
        {**board.attrs, **fresh.attrs},
        **plan.record(grouped),
        margin=margins if isinstance(margin, Mapping) else margin,
        reference=reference,
        confidence_level=confidence_level,
    )
    return result


def _as_tasks(source: object, argument: str) -> Tasks:
    tasks = Tasks.of(source)
    for cube in tasks.cubes:
        if extra := [dim for dim in cube.dims if dim not in DIMS]:
            raise RpxError(
                f"{argument} has the dimension {listing(extra)}, which a check has no room for. "
                "Select one label of it, or average over it."
            )
        for dim in ("model", "scene"):
            distinct(cube[dim].values, dim)
    return tasks


def _only(board: Tasks, models: set[Any]) -> Tasks:
    """Without the models that the check does not need."""
    cubes = []
    for cube in board.cubes:
        divisors = cube["relative_to"].values.tolist()
        needed = [at in models or str(at) in divisors for at in cube["model"].values.tolist()]
        cubes.append(cube if all(needed) else cube.isel(model=needed if any(needed) else [0]))
    return Tasks(cubes)


def _check_divisors(new: Tasks, old: Tasks) -> None:
    ours, theirs = (
        {
            task: divisor
            for cube in side.cubes
            for task, divisor in zip(cube["task"].values, cube["relative_to"].values, strict=True)
        }
        for side in (new, old)
    )
    for task, divisor in ours.items():
        if divisor and theirs.get(task, divisor) != divisor:
            raise RpxError(
                f"The new runs of task {str(task)!r} are relative to {str(divisor)!r}, and the old "
                "ones are not. Read both with the same relative_to."
            )


def _margins(margin: Any, metrics: list[str]) -> dict[str, float]:
    given = margin if isinstance(margin, Mapping) else dict.fromkeys(metrics, margin)
    for metric, value in given.items():
        if metric not in metrics:
            raise RpxError(
                f"margin: there is no metric {metric!r}.{nearest(metric, metrics)} The metrics are "
                f"{listing(dict.fromkeys(metrics))}."
            )
        if isinstance(value, bool) or not (isinstance(value, Real) and 0 <= float(value) < np.inf):
            raise RpxError(
                f"margin must be a number of at least 0, or one for each metric, not {value!r}."
            )
    return {metric: float(given.get(metric, 0)) for metric in metrics}


def _nothing_to_compare(new: Tasks, old: Tasks, models_match: bool) -> RpxError:
    for dim in DIMS[models_match:]:
        ours, theirs = (list(map(str, side.labels(dim))) for side in (new, old))
        if not set(ours) & set(theirs):
            remedy = "Name the old model with --reference (`reference`)."
            return RpxError(
                f"There is nothing to compare: the new runs have the {dim} {listing(ours, 6)}, and "
                f"the old ones {listing(theirs, 6)}. "
                + (remedy if dim == "model" else "Give both the same labels.")
            )
    return RpxError("There is nothing to compare: no new run has a cell that its old run has.")


def _runs(sweep: Sweep) -> Iterator[tuple[tuple[Any, Any], TaskData]]:
    """Each run that has values, by its model and task."""
    for swept in sweep.cubes:
        models, tasks = (swept.cube[dim].values.tolist() for dim in ("model", "task"))
        for runs, data in swept.boards():
            for place in np.flatnonzero(data.present):
                yield (models[place], tasks[runs[0]]), data.only(slice(place, place + 1))


@dataclass(frozen=True)
class _Pair:
    """A new run and its counterpart, in that order, on the old one's labels."""

    data: TaskData
    shared: np.ndarray  # (N, P, K)
    new_metrics: list[str]  # those that the old run lacks

    @classmethod
    def of(cls, new: TaskData | None, old: TaskData) -> "_Pair":
        layout, cells = old.layout, np.concatenate([np.full_like(old.cells, np.nan), old.cells])
        new_metrics = []
        if new is not None:
            places = [_places(getattr(layout, dim), getattr(new.layout, dim)) for dim in CORE]
            matched = np.ix_(*(at[at >= 0] for at in places))
            cells[0][np.ix_(*(at >= 0 for at in places))] = new.cells[0][matched]
            # Sums taken in another order are the same result.
            np.copyto(
                cells[0], cells[1], where=np.abs(cells[0] - cells[1]) <= TIE * np.abs(cells[1])
            )
            layout = _completed_by(layout, new.layout, places[0], places[2])
            ours, theirs = (
                run.layout.metric.names(~np.isnan(run.cells).all(axis=(0, 1, 2)))
                for run in (new, old)
            )
            new_metrics = [metric for metric in ours if metric not in theirs]
        data = TaskData(layout, cells, old.reference)
        shared = ~np.isnan(data.scaled).any(axis=0)
        for metric in layout.metric.names(shared.any(axis=(0, 1)) & np.isnan(layout.direction)):
            raise RpxError(Note.of("no_direction", statistic="The check", metric=metric).text)
        return cls(data, shared, new_metrics)

    @cached_property
    def rows(self) -> list[tuple[str, str]]:
        """The metric and phase of each loss, where the phase "" is all of them."""
        layout = self.data.layout
        phases = ["", *layout.phase.names()] if len(layout.phase) > 1 else [""]
        return [(metric, phase) for metric in layout.metric.names() for phase in phases]

    def by_row(self, cells: np.ndarray) -> MeanTerms:
        """From (N, P, K) cells with NaN, one run for each of `rows`."""
        phases = MeanTerms.of(cells.transpose(1, 2, 0), scores=False)
        columns = [phases.pooled(), phases] if cells.shape[1] > 1 else [phases]
        totals, counts = (
            np.concatenate(
                [np.broadcast_to(getattr(each, name), each.totals.shape) for each in columns]
            )
            .swapaxes(0, 1)
            .reshape(1, -1, len(cells))
            for name in ("totals", "counts")
        )
        return replace(phases, totals=totals, counts=counts)

    def of_metric(self, values: Any) -> np.ndarray:
        """(K,) values, one for each of `rows`."""
        return np.repeat(values, len(self.rows) // len(values))


def _places(old: Axis, new: Axis) -> np.ndarray:
    """Where each old label is among the new ones, or −1."""
    return np.array([new.places.get(label, -1) for label in old.places])


def _completed_by(old: Layout, new: Layout, scenes: np.ndarray, metrics: np.ndarray) -> Layout:
    """The old layout, with what only the new one says. The places are of old labels in it."""
    direction = np.where(metrics >= 0, new.direction[metrics], np.nan)
    for metric in old.metric.names(direction == -old.direction):
        raise RpxError(
            f"The new and the old runs give {metric!r} opposite directions. Read both with the "
            "same protocol."
        )
    clusters = old.clusters
    if clusters is None and new.clusters is not None:
        codes = np.where(scenes >= 0, new.clusters[scenes], -1)
        clusters = np.unique(codes, return_inverse=True)[1]
    direction = np.where(np.isnan(old.direction), direction, old.direction)
    log = old.log | ((metrics >= 0) & new.log[metrics])
    return replace(old, direction=direction, log=log, clusters=clusters)


@dataclass(frozen=True)
class _Test:
    margins: Mapping[str, float]
    plan: Resampling
    level: float
    n_runs: int  # those that share the level

    def __call__(self, pairs: list[_Pair]) -> list[dict[str, Any]]:
        return list(map(self._run, pairs))

    def _run(self, pair: _Pair) -> dict[str, Any]:
        notes = Notes(1)
        found = _missing(pair, notes)
        if pair.shared.any():
            found |= self._losses(pair)
            self._note_losses(found, pair, notes)
        notes.add(bool(pair.new_metrics), "check_new_metric", metrics=pair.new_metrics)
        outcomes = ["incomplete"] if found["n_missing"].any() else found.get("outcome")
        found["verdict"] = "inconclusive" if outcomes is None else _gravest(outcomes)
        return found | _text_of(notes)

    def _losses(self, pair: _Pair) -> dict[str, Any]:
        layout, values = pair.data.layout, np.where(pair.shared, pair.data.scaled, np.nan)
        direction, log = pair.of_metric(layout.direction), pair.of_metric(layout.log)
        # A log metric's loss is a share: of the old value lost, or added to it.
        margin = pair.of_metric([self.margins[metric] for metric in layout.metric.names()])
        margin = np.where(log, -direction * np.log1p(-direction * margin), margin)
        if not np.isfinite(margin).all():
            raise RpxError("margin is a share for a log metric, so below 1 where higher is better.")

        def reported(losses: np.ndarray) -> np.ndarray:
            return np.where(log, -direction * np.expm1(-direction * losses.T), losses.T).T

        lost = pair.by_row(layout.direction * (values[1] - values[0]))
        parts, weights = (each[0] for each in lost.column_parts(layout.units(self.plan.by)))
        full = pair.of_metric([full_marks(each) for each in np.moveaxis(values, -1, 0)])
        losses = Losses(
            parts,
            weights,
            margin,
            n_cells=lost.sizes[0],
            full=np.where(log | bool(layout.relative_to), np.nan, full),
            coarse=pair.of_metric(~(pair.data.cells > np.floor(pair.data.cells)).any((0, 1, 2))),
            same=pair.of_metric(~(np.abs(values[1] - values[0]) > 0).any(axis=(0, 1))),
        )
        tested = losses.n_cells > 0
        own = Losses(*(each[tested] for each in losses))
        judged = judge(own, self.level, self.n_runs, self.plan.seed, self.plan.n_resamples)
        found: dict[str, Any] = {}
        for name, each in judged._asdict().items():
            found[name] = np.full(len(tested), OUTPUTS[name].fill, OUTPUTS[name].dtype)
            found[name][tested] = each
        for name, cells in zip(("new", "old"), values, strict=True):
            means = pair.by_row(cells).means[0]
            found[name] = np.where(log, np.exp(means), means)
        by_scene = lost.totals[0] / np.maximum(lost.counts[0], 1)
        found["top_scene"], found["top_loss"] = _top_scenes(by_scene, layout)
        for name in ("loss", "loss_low", "loss_high", "detectable_loss", "top_loss"):
            found[name] = reported(found[name])
        found["n_shared"] = pair.shared.any(axis=(1, 2)).sum()
        return found | {"n_cells": losses.n_cells, "n_units": weights.any(axis=0).sum()}

    def _note_losses(self, found: Mapping[str, Any], pair: _Pair, notes: Notes) -> None:
        """The surest losses above the margin, or else the likeliest."""
        order = np.lexsort((-found["loss"], found["p_adjusted"]))
        worse, unsure = (order[found["outcome"][order] == outcome] for outcome in VERDICTS[1:3])
        for row in worse[:N_NAMED] if len(worse) else unsure[:1]:
            if not len(worse) and np.isinf(found["detectable_loss"][row]):
                notes.add(True, "check_too_few_units", statistic=_name(*pair.rows[row]))
                continue
            notes.add(
                True,
                f"check_{found['outcome'][row]}",
                statistic=_name(*pair.rows[row]),
                is_share=pair.of_metric(pair.data.layout.log)[row],
                margin=self.margins[pair.rows[row][0]],
                loss=found["loss"][row],
                low=found["loss_low"][row],
                high=found["loss_high"][row],
                detectable=found["detectable_loss"][row],
                scenes=[str(scene) for scene in found["top_scene"][row] if scene],
            )


def _gravest(verdicts: Any) -> str:
    return next(verdict for verdict in VERDICTS if verdict in verdicts)


def _text_of(notes: Notes) -> dict[str, str]:
    return {name: lines[0] for name, lines in notes.variables().items()}


def _missing(pair: _Pair, notes: Notes) -> dict[str, Any]:
    layout, (has, had) = pair.data.layout, ~np.isnan(pair.data.cells)
    missing = had & ~has
    scenes, phases, metrics = (
        had.any(axis=others) & ~has.any(axis=others) for others in ((1, 2), (0, 2), (0, 1))
    )
    notes.add(not has.any(), "check_missing_task", n=missing.sum())
    notes.add(
        missing.any() and has.any(),
        "check_missing",
        n=missing.sum(),
        scenes=layout.scene.names(missing.any(axis=(1, 2))),
        phases=layout.phase.names(phases),
        metrics=layout.metric.names(metrics),
    )
    counts = pair.by_row(missing.astype(float)).totals[0]
    return {
        "n_missing": counts.sum(axis=1),
        "missing_scene": _top_scenes(np.sign(counts), layout)[0],
        "n_missing_scenes": scenes.sum(),
    }


def _top_scenes(amounts: np.ndarray, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """The labels and amounts of each row's highest positive (H, N) amounts, which it uses up."""
    rows, places, highest = np.arange(len(amounts)), [], []
    for _ in range(N_NAMED):
        places.append(amounts.argmax(axis=1))
        highest.append(amounts[rows, places[-1]])
        amounts[rows, places[-1]] = 0
    labels, top = layout.scene.labels[np.transpose(places)].astype(str), np.transpose(highest)
    return np.where(top > 0, labels, ""), np.where(top > 0, top, np.nan)


def _name(metric: str, phase: str) -> str:
    labels = (statistics.PHASE_MEAN, metric, phase) if phase else (statistics.MEAN, metric)
    return statistics.named(*labels).name


def _dataset(
    found: Mapping[tuple[Any, Any], Mapping[str, Any]],
    pairs: Mapping[tuple[Any, Any], _Pair],
    models: list[Any],
    tasks: list[Any],
    margins: Mapping[str, float],
) -> xr.Dataset:
    order = list(margins)
    rows = list(dict.fromkeys(row for pair in pairs.values() for row in pair.rows))
    rows.sort(key=lambda row: order.index(row[0]))
    places = [{label: at for at, label in enumerate(labels)} for labels in (models, tasks, rows)]
    sizes = {"model": len(models), "task": len(tasks), "statistic": len(rows), "place": N_NAMED}
    arrays: dict[str, np.ndarray] = {
        name: np.full([sizes[dim] for dim in ("model", "task", *out.dims)], out.fill, out.dtype)
        for name, out in OUTPUTS.items()
    }
    is_share = np.zeros((len(tasks), len(rows)), bool)
    for (model, task), run in found.items():
        at = places[0][model], places[1][task]
        if pair := pairs.get((model, task)):
            own = [places[2][row] for row in pair.rows]
            is_share[at[1], own] = pair.of_metric(pair.data.layout.log)
        for name, values in run.items():
            arrays[name][(*at, own) if OUTPUTS[name].dims else at] = values

    overall = _gravest(arrays["verdict"])
    lines = [f"Verdict: {overall}"]
    for verdict in (*VERDICTS[:-1], "new"):
        for model, task in np.argwhere(arrays["verdict"] == verdict):
            lines.append(f"{models[model]!r} in task {tasks[task]!r}: {verdict}")
            lines += [f"  {line}" for line in arrays["notes"][model, task].splitlines()]
    variables = {
        name: (("model", "task", *out.dims), arrays[name], {"long_name": out.long_name})
        for name, out in OUTPUTS.items()
    }
    metrics, phases = map(list, zip(*rows, strict=True))
    return xr.Dataset(
        {
            "passed": overall not in VERDICTS[:2],
            "overall": overall,
            "message": "\n".join(lines),
            **variables,
            "margin": (LOSS, [margins[metric] for metric in metrics]),
            "is_share": (("task", *LOSS), is_share),
        },
        {
            "model": models,
            "task": tasks,
            "statistic": [_name(*row) for row in rows],
            "metric": (LOSS, metrics),
            "phase": (LOSS, phases),
            "place": np.arange(1, N_NAMED + 1),
        },
    )
