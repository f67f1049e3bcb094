"""Which of a run's trainings stay apart, become one, or are replaced.

A run is a model on a task, and a training one of its seeds. The seed "" is one that is not known.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr import notes
from rpx_xr.cube.schema import CORE, present
from rpx_xr.cube.seeds import SEED_LABEL, first_rows, model_numbers, seed_labels, seed_order
from rpx_xr.cube.tasks import Tasks
from rpx_xr.io.combine.attributes import without_runs
from rpx_xr.io.combine.sources import Source, with_scenes

# The labels along any dimensions of the user's own, then the model and the task.
Run = tuple[Any, ...]


def _filled_trainings(cube: xr.DataArray) -> Iterator[tuple[tuple[int, ...], Run, str]]:
    """For each training that has a cell in a task: its position in the cube, its run and seed."""
    dims = [str(dim) for dim in cube.dims[: -len(CORE)]]
    labels, seeds = [cube[dim].values.tolist() for dim in dims], seed_labels(cube).tolist()
    for position in np.argwhere(present(cube.variable, *dims).values).tolist():
        run = tuple(along[index] for along, index in zip(labels, position, strict=True))
        yield tuple(position), run, seeds[position[-2]]


def seeds_by_run(board: Tasks) -> dict[Run, set[str]]:
    found = defaultdict(set)
    for cube in board.cubes:
        for _, run, seed in _filled_trainings(cube):
            found[run].add(seed)
    return dict(found)


def drop_replaced(sources: Sequence[Source]) -> None:
    """Empty each training that a later source replaces, and say which seeds stay beside the new."""
    later: dict[Run, set[str]] = {}
    for source in reversed(sources):
        board, seeds = source.board, seeds_by_run(source.board)
        kept = {run: seeds[run] - _replaced(seeds[run], later.get(run, set())) for run in seeds}
        board.cubes = [_with_only(cube, kept) for cube in board.cubes]
        stay = {run[-2:] for run in kept if kept[run]}
        board.attrs = without_runs(board.attrs, {run[-2:] for run in kept} - stay)

        # Whoever has trained a changed recipe fewer times does not expect the old seeds to stay.
        if mixed := [run for run in kept if set() < kept[run] < seeds[run]]:
            names = [seed or "(no label)" for seed in sorted(kept[mixed[0]], key=seed_order)]
            model, n_models = str(mixed[0][-2]), len({run[-2] for run in mixed})
            notes.warn("seeds_not_replaced", model=model, seeds=names, n_models=n_models)
        later |= {run: later.get(run, set()) | kept[run] for run in kept}


def _replaced(old: set[str], new: set[str]) -> set[str]:
    """Which old seeds of a run give way to the new ones.

    A seed replaces the one with its label. A training without a label may be any seed, or all of
    them, so it is taken for the same as those that find no match on the other side.
    """
    if new == {""} and "" not in old:
        return old
    return old & (new | {""} if new - old else new)


def _with_only(cube: xr.DataArray, kept: dict[Run, set[str]]) -> xr.DataArray:
    is_dropped = np.zeros(cube.shape[: -len(CORE)], bool)
    for position, run, seed in _filled_trainings(cube):
        is_dropped[position] = seed not in kept[run]
    if not is_dropped.any():
        return cube
    rest = cube.copy(deep=False, data=cube.values.astype(float))
    rest.values[is_dropped] = np.nan
    # A selection of models remembers the other models' scenes, which fix its draws. So only the
    # scenes that have just lost their last cell leave the task.
    emptied = present(cube.variable, "scene") & ~present(rest.variable, "scene")
    return with_scenes(rest, rest["scene_in_task"].variable & ~emptied)


def unlabel_plain_repeats(boards: Sequence[Tasks]) -> None:
    """Take the label from a seed that no other seed of its run can be set beside, as reading does.

    Such a seed has only one of its run's several scenes, so the spread between scenes already holds
    its own. Or each phase of the run has one seed, and not the same one.
    """
    cubes = [cube for board in boards for cube in board.cubes]
    if not any(SEED_LABEL in cube.coords for cube in cubes):
        return
    # By run and seed: its phases, and two of its scenes, which is enough to tell one from several.
    scenes: dict[Run, dict[str, set[Any]]] = defaultdict(lambda: defaultdict(set))
    phases: dict[Run, dict[str, set[Any]]] = defaultdict(lambda: defaultdict(set))
    for cube in cubes:
        run_dims = list(map(str, cube.dims[: -len(CORE)]))
        has_scene, has_phase = (present(cube.variable, *run_dims, d).values for d in CORE[:2])
        scene_labels, phase_labels = cube["scene"].values, cube["phase"].values
        for position, run, seed in _filled_trainings(cube):
            scenes[run][seed].update(scene_labels[np.flatnonzero(has_scene[position])[:2]].tolist())
            phases[run][seed].update(phase_labels[has_phase[position]].tolist())

    repeats = set()
    for run, by_seed in phases.items():
        share_no_phase = sum(map(len, by_seed.values())) == len(set().union(*by_seed.values()))
        has_several_scenes = len(set().union(*scenes[run].values())) > 1
        for seed in filter(None, by_seed):
            has_one_scene = has_several_scenes and len(scenes[run][seed]) == 1
            if len(by_seed) > 1 and (share_no_phase or has_one_scene):
                repeats.add((run, seed))

    if not repeats:
        return
    for board in boards:
        for number, cube in enumerate(board.cubes):
            is_repeat = np.zeros(cube.shape[: -len(CORE)], bool)
            for position, run, seed in _filled_trainings(cube):
                is_repeat[position] = (run, seed) in repeats
            if is_repeat.any():
                board.cubes[number] = averaged(cube, is_repeat)


def averaged(cube: xr.DataArray, is_repeat: np.ndarray) -> xr.DataArray:
    """The cube with some trainings averaged into their model's unlabelled one.

    `is_repeat` runs along the dimensions before `scene`.
    """
    seeds, starts, axis = seed_labels(cube), first_rows(cube), cube.get_axis_num("model")
    is_pooled = (is_repeat | (seeds == "")[:, None])[..., None, None, None] & ~np.isnan(cube.values)
    totals = np.add.reduceat(np.where(is_pooled, cube.values, 0), starts, axis)
    with np.errstate(invalid="ignore"):  # 0 / 0 is the NaN of a cell that none of them has.
        means = totals / np.add.reduceat(is_pooled, starts, axis, dtype=int)

    # Each model's new row goes before its old ones, and the rows that are left empty go.
    rows = np.concatenate([starts, np.arange(len(seeds))])
    values = np.concatenate([means, np.where(is_pooled, np.nan, cube.values)], axis)
    labels = np.array([*itertools.repeat("", len(starts)), *seeds])
    whole = cube.isel(model=rows).copy(deep=False, data=values)
    whole = whole.assign_coords({SEED_LABEL: ("model", labels)})
    order = np.argsort(model_numbers(cube)[rows], kind="stable")
    is_filled = present(whole.variable, "model").any("task").values
    return without_blank_labels(whole.isel(model=order[is_filled[order]]))


def without_blank_labels(cube: xr.DataArray) -> xr.DataArray:
    """A cube in which no seed is known has no coordinate for seeds."""
    return cube if any(seed_labels(cube)) else cube.drop_vars(SEED_LABEL, errors="ignore")
