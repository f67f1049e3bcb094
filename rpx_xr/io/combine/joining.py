"""`combine`: from the caller's cubes to one board."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import xarray as xr

from rpx_xr.cube.schema import CORE, DIMS
from rpx_xr.cube.tasks import Tasks, pack
from rpx_xr.errors import RpxError
from rpx_xr.io.combine.attributes import joint_attributes
from rpx_xr.io.combine.merging import merged
from rpx_xr.io.combine.sources import Parts, labels_by_task, sources_of
from rpx_xr.io.combine.trainings import drop_replaced, unlabel_plain_repeats
from rpx_xr.protocol.values import switch


def combine(cubes: Iterable[xr.DataArray | Tasks], *, replace: bool = False) -> Any:
    """Join cubes into the one that reading all their records at once would give.

    They may bring other models, seeds, tasks, scenes, phases or metrics. Cubes that disagree on a
    task's protocol, or on a scene's tier or cluster, are refused, and so is a cell that two of them
    hold for one seed. Chunked cubes are computed.

    Parameters
    ----------
    cubes
        Cubes, selections of them, labelled arrays, or `Tasks`.
    replace
        Whether a run (a model on a task) in a later cube replaces that run in earlier ones. Where
        both have labelled seeds, each seed replaces that seed alone, and the others stay.

    Returns
    -------
    xarray.DataArray or Tasks
        A `Tasks` if any of `cubes` is one.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> cube = rx.from_records(rx.simulate(n_models=3, rng=0))
    >>> rx.combine([cube[2], cube[:2]]).identical(cube)
    True
    """
    if isinstance(cubes, xr.DataArray | Mapping | str) or not isinstance(cubes, Iterable):
        raise RpxError(
            f"cubes must be a list of cubes, not a {type(cubes).__name__}. "
            "The call is combine([first, second])."
        )
    named = [(f"cubes[{number}]", cube) for number, cube in enumerate(cubes)]
    if not named:
        raise RpxError("cubes is empty. Give combine at least one cube.")
    is_dense = not any(isinstance(cube, Tasks) for _, cube in named)
    joined = combine_named(named, replace=replace, is_dense=is_dense)
    return joined.to_cube() if is_dense else joined


def combine_named(
    named: Sequence[tuple[str, Any]], *, replace: bool, is_dense: bool = False
) -> Tasks:
    """`combine`, with the name by which messages call each cube.

    The result is one cube if `is_dense`, and otherwise is packed as reading packs it.
    """
    sources = sources_of(named, is_dense)
    if switch("replace", replace):
        drop_replaced(sources)
    unlabel_plain_repeats([source.board for source in sources])
    parts = [(source, cube) for source in sources for cube in source.board.cubes]
    # The per-task form has no room for a dimension of the user's own.
    is_dense |= parts[0][1].dims != DIMS
    cubes = [merged(parts)] if is_dense else list(map(merged, _packed(parts)))
    joined = Tasks(cubes, models=sorted({model for c in cubes for model in c.indexes["model"]}))
    joined.attrs = joint_attributes(sources, joined, replace)
    return joined


def _packed(parts: Parts) -> Iterator[Parts]:
    """For each cube of the result, the parts less the labels that its tasks do not use."""
    cubes = [cube for _, cube in parts]
    used = {name: labels_by_task(cubes, name) for name in ("training", *CORE)}
    tasks = sorted(used["training"])
    for places in pack([[by_task[task] for by_task in used.values()] for task in tasks]):
        if len(places) == len(tasks):
            yield parts
            return
        names = tasks[places.start : places.stop]
        labels = {name: set().union(*(used[name][task] for task in names)) for name in used}
        models = {model for model, _ in labels.pop("training")}
        labels |= {"task": set(names), "model": models}
        yield [
            (source, _only(cube, labels))
            for source, cube in parts
            if not labels["task"].isdisjoint(cube.indexes["task"])
        ]


def _only(cube: xr.DataArray, labels: Mapping[str, set[str]]) -> xr.DataArray:
    masks = {dim: cube.get_index(dim).isin(wanted) for dim, wanted in labels.items()}
    return cube.isel({dim: mask for dim, mask in masks.items() if not mask.all()})
