"""Dividing a block of a cube's runs into each task's data. This runs on the workers.

A *block* is the whole cube or one chunk of it. A *board* is its models at one place along the runs'
other dimensions, which is usually one task.
"""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rpx_xr.cube.layout import Layout
from rpx_xr.cube.task_data import SeedCells, TaskData
from rpx_xr.kernels.ranges import extremes
from rpx_xr.kernels.trainings import Trainings


class BlockArrays(NamedTuple):
    """What a block of runs brings along: Variables, or the arrays that `apply_ufunc` makes them.

    With seeds, `model` has a row for each training.
    """

    values: Any  # (*runs, scene, phase, metric)
    layout: Any  # (task) each task's number among the layouts
    has_phase: Any  # (task, phase) False where a chunked cube turns out to have no values
    has_metric: Any
    references: Any  # (*runs but model, reference, *CORE), or a scalar without `relative_to`
    row: Any  # (model) each row's place in the whole cube, or a scalar without seeds
    extremes: Any  # (*runs but model, 2, metric) over all models, or a scalar if none is needed

    def board(self, place: tuple[int, ...], n_model_dims: int) -> "BlockArrays":
        """Of arrays in memory: the models at one place along the runs' other dimensions."""

        def at_the_place(array: np.ndarray) -> np.ndarray:
            sizes = array.shape[n_model_dims:]
            # Along a dimension of size 1 an array is the same for all places.
            along = (
                slice(index, index + 1) if size > 1 else slice(None)
                for index, size in zip(place, sizes, strict=False)
            )
            return array[(slice(None),) * n_model_dims + tuple(along)]

        return BlockArrays(*map(at_the_place, self))


@dataclass(frozen=True)
class Divider:
    """All that a worker needs to know of a cube."""

    layouts: list[Layout]
    run_dims: tuple[Hashable, ...]  # the model's is the first, if there is one
    models: np.ndarray | None
    references: list[str]  # the model of each row of `BlockArrays.references`
    trainings: Trainings | None  # of all the cube's rows, where some model has several

    def trainings_of(self, block: BlockArrays) -> Trainings | None:
        """Of the block's rows, which are those of whole models."""
        if self.trainings is None:
            return None
        first, last = self.trainings.run[np.ravel(block.row)[[0, -1]]]
        return self.trainings.of_runs(slice(first, last + 1))[1]

    def run_shape(self, block: BlockArrays) -> tuple[int, ...]:
        shape, trainings = block.values.shape[: len(self.run_dims)], self.trainings_of(block)
        return shape if trainings is None else (len(trainings.counts), *shape[1:])

    def layout_of(self, board: BlockArrays) -> Layout:
        """Of the arrays of one task."""
        layout = self.layouts[int(np.ravel(board.layout)[0])]
        return _narrowed(layout, np.ravel(board.has_phase), np.ravel(board.has_metric))

    def __call__(self, block: BlockArrays, by_board: bool) -> Iterator[tuple[np.ndarray, TaskData]]:
        """Each set of runs that are laid out alike, with its places among the flat runs.

        With `by_board` a set is one task's models, and only then has absent runs.
        """
        shape, trainings = block.values.shape[: len(self.run_dims)], self.trainings_of(block)
        flat = block.values.reshape(math.prod(shape), *block.values.shape[len(shape) :])
        # The model is the first dimension, so each place along the others is one board.
        n_boards = math.prod(shape[self.models is not None :])

        def of_rows(array: np.ndarray, rows: Any, n_core_dims: int) -> np.ndarray:
            """The entries of one of the block's arrays at some places among the flat runs."""
            core = np.shape(array)[np.ndim(array) - n_core_dims :]
            for_every_run = np.broadcast_to(array, (1, *shape, *core))
            return for_every_run[np.unravel_index(rows, (1, *shape))]

        # Runs with the same key are taken together: those with one layout, unless something else
        # differs between boards.
        keys = np.broadcast_to(block.layout, shape).ravel()
        lacks_labels = not (np.all(block.has_phase) and np.all(block.has_metric))
        if by_board or self.references or lacks_labels or trainings:
            keys = np.arange(len(flat)) % n_boards
        order = np.argsort(keys, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            layout = self.layouts[int(of_rows(block.layout, rows[0], 0))]
            if lacks_labels:
                masks = (of_rows(each, rows[0], 1) for each in (block.has_phase, block.has_metric))
                layout = _narrowed(layout, *masks)
            cells = layout.cells(flat if len(rows) == len(flat) else flat[rows])
            data, runs = TaskData(layout, cells), rows
            if trainings is not None:
                data = _with_seeds(data, trainings)
                runs = np.arange(len(data)) * n_boards + rows[0]
            if not (present := data.present).any():
                continue

            task_extremes = reference = None
            if np.size(block.extremes) > 1:
                task_extremes = of_rows(block.extremes, rows[: len(data)], 2)[
                    ..., layout.metric.positions
                ]
            elif by_board:
                task_extremes = np.broadcast_to(
                    board_extremes(extremes(cells)), (len(data), 2, cells.shape[3])
                )
            if layout.relative_to:
                reference = self._reference(layout, of_rows(block.references, rows[0], 4))
            models = self.models if by_board else None
            data = replace(data, reference=reference, models=models, extremes=task_extremes)
            yield from [(runs, data)] if by_board else _by_number_of_seeds(runs, data, present)

    def _reference(self, layout: Layout, references: np.ndarray) -> np.ndarray:
        """The divisor's cells: the mean of its seeds, which is geometric for a `log` metric."""
        cells = layout.cells(references[np.equal(self.references, layout.relative_to)])
        if len(cells) == 1:
            return cells[0]
        seeds = Trainings(np.zeros(len(cells), dtype=int), np.arange(len(cells)))
        with np.errstate(divide="ignore"):
            geometric = np.exp(seeds.mean(np.log(cells.clip(0)), axis=0))
        return np.where(layout.log, geometric, seeds.mean(cells, axis=0))[0]


def _narrowed(layout: Layout, has_phase: np.ndarray, has_metric: np.ndarray) -> Layout:
    """Without the cube's phases and metrics that turn out to have no values."""
    phases, metrics = has_phase[layout.phase.positions], has_metric[layout.metric.positions]
    return layout if phases.all() and metrics.all() else layout.narrowed(phases, metrics)


def board_extremes(of_runs: np.ndarray) -> np.ndarray:
    """(..., 2, K) from the (M, ..., 2, K) `extremes` of each model."""
    return np.stack([of_runs[..., 0, :].min(axis=0), of_runs[..., 1, :].max(axis=0)], axis=-2)


def _with_seeds(rows: TaskData, trainings: Trainings) -> TaskData:
    """One task's runs from its rows, less the trainings that it lacks."""
    cells, gaps = rows.cells, np.isnan(rows.cells)
    if gaps.any():
        cells, kept = _merge_repeats(cells, trainings, has_scene=~gaps.all(axis=(2, 3)))
        kept[trainings.starts] |= trainings.sum(kept, axis=0) == 0  # an absent run keeps its place
        if not kept.all():
            cells, trainings = cells[kept], Trainings(trainings.run[kept], trainings.number[kept])
    return TaskData(rows.layout, trainings.mean(cells, axis=0), seeds=SeedCells(trainings, cells))


def _merge_repeats(
    cells: np.ndarray, trainings: Trainings, has_scene: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The (T, N, P, K) cells with each run's repeats averaged into one row, and the rows in use.

    A seed that has only one of its run's several scenes is a plain repeat, and no training whose
    effect could be told from the scene's. The variance over scenes already holds it.
    """
    n_scenes = has_scene.sum(axis=1)
    run_has_several = (trainings.sum(has_scene, axis=0) > 0).sum(axis=1) > 1
    repeats = (n_scenes == 1) & run_has_several[trainings.run]
    in_use = (n_scenes > 0) & ~repeats
    if repeats.any():
        means = trainings.mean(np.where(repeats[:, None, None, None], cells, np.nan), axis=0)
        runs, firsts = np.unique(trainings.run[repeats], return_index=True)
        rows = np.flatnonzero(repeats)[firsts]
        cells = cells.copy()
        cells[rows], in_use[rows] = means[runs], True
    return cells, in_use


def _by_number_of_seeds(
    runs: np.ndarray, data: TaskData, present: np.ndarray
) -> Iterator[tuple[np.ndarray, TaskData]]:
    """The runs that have cells, in sets that need no padding."""
    n_seeds = present if data.trainings is None else data.trainings.counts * present
    for count in np.unique(n_seeds[present]):
        chosen = n_seeds == count
        yield (runs, data) if chosen.all() else (runs[chosen], data.only(chosen))
