"""Refusing an output that would destroy records, or runs that an archive holds."""

import json
import warnings
from collections.abc import Iterable
from pathlib import Path

import xarray as xr

from rpx_xr.errors import RpxError, listing
from rpx_xr.files import PathLike, as_path, is_archive
from rpx_xr.io.archived import StoredBoard
from rpx_xr.io.combine import combine
from rpx_xr.io.paths import expand_paths


def check_outputs(
    paths: PathLike | Iterable[PathLike], outputs: Iterable[PathLike], cube: xr.DataArray | None
) -> None:
    """Refuse outputs that would destroy the inputs in `paths`, or a leaderboard left out of them.

    `cube` is what an archive among the outputs will hold: None if it will hold results alone.
    """
    existing = [path for path in map(as_path, outputs) if path.is_file()]
    files = [file for file in expand_paths(paths) if file.is_file()] if existing else []
    for output in existing:
        same = next(filter(output.samefile, files), None)
        if same is None:
            if is_archive(output):
                _check_bystander(output, cube)
        elif not is_archive(same):
            raise RpxError(
                f"The output {output} would overwrite the records in {same}, which is an input. "
                "Choose another name."
            )
        elif lost := _lost(StoredBoard(same).whole().to_cube(), cube if is_archive(output) else None):
            raise RpxError(
                f"The output {output} would overwrite the input archive {same}, and lose {lost}. "
                "Choose another name."
            )


def _check_bystander(output: Path, cube: xr.DataArray | None) -> None:
    """An archive that is not an input is replaced, unless it looks meant to be one."""
    try:
        old = _whole(StoredBoard(output).whole().to_cube())
    except RpxError:
        # Whatever it is, it is no leaderboard that could have been an input.
        return
    if cube is not None:
        cube = _whole(cube)
        if not set(old["scene"].values) & set(cube["scene"].values):
            return  # Another benchmark's.
        if set(_sources(old)[:2]) & set(_sources(cube)):
            # The command that made it is run again, perhaps after the leaderboard has grown.
            if lost := _lost(old, cube):
                warnings.warn(
                    f"The output {output} replaces an archive, and loses {lost}.", stacklevel=2
                )
            return
    if lost := _lost(old, cube):
        raise RpxError(
            f"The output {output} is an archive that is not among the inputs, and writing it would "
            f"lose {lost}. Name it as an input too, delete it first, or choose another name."
        )


def _whole(cube: xr.DataArray) -> xr.DataArray:
    """A selection or a hand-built cube, with every dimension and coordinate."""
    return combine([cube])


def _sources(cube: xr.DataArray) -> list[str]:
    """The path and the digest of each file that the cube was read from, in turn."""
    inputs = json.loads(cube.attrs["inputs"])
    return [entry[key] for entry in inputs if entry["path"] for key in ("path", "sha256")]


def _lost(old: xr.DataArray, new: xr.DataArray | None) -> str:
    """What `old` holds and `new` does not, in words; "" if there is nothing."""
    if new is None:
        return "all its runs, since these results hold no cube"
    before, after = _whole(old), _whole(new)
    for kind, dim in (("runs", "model"), ("metrics", "metric"), ("phases", "phase")):
        if lost := _pairs(before, dim) - _pairs(after, dim):
            return f"its {kind} {listing((f'{x} on {task}' for x, task in sorted(lost)), 5)}"
    return ""


def _pairs(cube: xr.DataArray, dim: str) -> set[tuple[str, str]]:
    """Each label along `dim` that has a value in a task, with that task."""
    present = cube.notnull().any([other for other in cube.dims if other not in (dim, "task")])
    labels, tasks = present.transpose(dim, "task").values.nonzero()
    return set(zip(cube[dim].values[labels], cube["task"].values[tasks], strict=True))
