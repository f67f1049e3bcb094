"""The tier and the cluster of each scene of a task."""

import warnings

import numpy as np
from numpy.typing import NDArray

from rpx_xr.errors import RpxError, listing
from rpx_xr.io.records import spelling
from rpx_xr.io.records.groups import Groups, Index, Labels
from rpx_xr.io.records.phases import commonest_spellings
from rpx_xr.protocol.labels import RPX_TIERS
from rpx_xr.protocol.values import fold

_TOTALS = ("mean", "average", "avg", "median", "total", "overall", "all")


def warn_of_totals(scenes: list[str]) -> None:
    if totals := [scene for scene in scenes if scene.lower() in _TOTALS]:
        warnings.warn(
            f"The rows of {listing(totals)} count as a scene. If they sum up the other scenes, "
            "remove them: they bias Φ and its interval.",
            stacklevel=2,
        )


def unify_tiers(groups: Groups) -> Labels:
    """The tiers with one spelling each: lower case for RPX's, else the commonest."""
    typed = groups.labels["tier"]
    counts = np.bincount(typed.codes, groups.count).astype(int).tolist()
    spellings = commonest_spellings(dict(zip(typed.names, counts, strict=True)))
    if spellings.keys() <= {"", *RPX_TIERS}:
        spellings = {key: key for key in spellings}
    names, codes = np.unique([spellings[fold(name)] for name in typed.names], return_inverse=True)
    return Labels(names.tolist(), codes[typed.codes])


def label_scenes(
    groups: Groups, members: Index, role: str, labels: Labels
) -> tuple[Index, NDArray[np.str_]]:
    """The codes of the scenes that have a tier or a cluster, and its label for each."""
    if labels.names[0] == "":
        members = members[labels.codes[members] != 0]
    scene = groups.labels["scene"]
    scenes, first, inverse = np.unique(scene.codes[members], return_index=True, return_inverse=True)
    codes = labels.codes[members]
    differs = codes != codes[first][inverse]
    if differs.any():
        at = differs.argmax()
        earlier, later = members[first[inverse[at]]], members[at]
        raise RpxError(
            f"{groups.record(later).place}: the scene {scene.of(later)!r} of task "
            f"{groups.labels['task'].of(later)!r} has two {role}s: {labels.of(later)!r} here, and "
            f"{labels.of(earlier)!r} at {groups.record(earlier).place}. Correct one, or if these "
            f"are different scenes, name them apart. Another column can be the {role} with "
            f"{spelling.column(role)}."
        )
    return scenes, np.array([labels.names[code] for code in codes[first]], dtype=str)
