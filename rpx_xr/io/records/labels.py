"""Checks on the labels of the rows, and each scene's tier and cluster."""

from collections import Counter

import numpy as np

from rpx_xr.errors import RpxError
from rpx_xr.io.readers.layout import column_key, parts
from rpx_xr.io.records.groups import GroupedRows, Labels, Record
from rpx_xr.protocol.labels import DEFAULT_LABELS, ONLY_PHASE, RPX_TIERS, commonest_spellings
from rpx_xr.protocol.options import spelled
from rpx_xr.protocol.values import fold, whole_number

MAX_LABEL_LENGTH = 1000


def settle_labels(grouped: GroupedRows) -> None:
    """Refuse a row without its labels, and give the default to a table without a column."""
    contexts, items = grouped.contexts, grouped.items
    for role, labels in (items | contexts).items():
        if len(longest := max(labels.names, key=len)) > MAX_LABEL_LENGTH:
            raise RpxError(
                f"{grouped.first(labels, longest).place}: the {role} has {len(longest):,} "
                f"characters, above the limit of {MAX_LABEL_LENGTH:,} for a label. Shorten it."
            )
    if "" in items["scene"].names:
        raise _empty(grouped, grouped.first(items["scene"], ""), "scene")
    for role in ("phase", *DEFAULT_LABELS):
        empty = _is_empty(contexts[role])
        # Among named rows, one without a name is a merged cell or a gap, not a run of its own.
        scope = contexts["task"].codes if role == "phase" else grouped.table
        wrong = empty & np.isin(scope, scope[~empty])
        if (wrong := wrong | (empty & contexts[role].is_given & (role == "phase"))).any():
            raise _empty(grouped, grouped.first(contexts[role], wrong), role)
    for columns, role in ((contexts, "model"), (contexts, "task"), (items, "task")):
        columns[role] = _renamed(columns[role], {"": DEFAULT_LABELS[role]})
    _check_no_header(grouped)
    contexts["phase"] = _renamed(contexts["phase"], {"": ONLY_PHASE})
    # Items and contexts may have met different spellings of a task's number first.
    spellings = {whole_number(name): name for name in contexts["task"].names}
    names = {name: spellings[whole_number(name)] for name in items["task"].names}
    items["task"] = _renamed(items["task"], names)

    tiers = items["tier"]
    spellings = commonest_spellings(Counter(map(tiers.names.__getitem__, tiers.codes.tolist())))
    if spellings.keys() <= {"", *RPX_TIERS}:
        spellings = {key: key for key in spellings}
    items["tier"] = _renamed(tiers, {name: spellings[fold(name)] for name in tiers.names})


def _is_empty(labels: Labels) -> np.ndarray:
    return (labels.codes == 0) & (labels.names[0] == "")


def _renamed(labels: Labels, renames: dict[str, str]) -> Labels:
    names, codes = np.unique([renames.get(n, n) for n in labels.names], return_inverse=True)
    return labels._replace(names=names.tolist(), codes=codes[labels.codes])


def column_of(grouped: GroupedRows, record: Record, role: str) -> str:
    """The column that fills a role in a row, or the role if that takes several or a split."""
    sources = grouped.layout.roles(list(record.fields)).get(role, [])
    return next((name for name in record.fields if [column_key(name)] == sources[:1]), role)


def _empty(grouped: GroupedRows, record: Record, role: str) -> RpxError:
    keys = parts(grouped.layout.roles(list(record.fields)).get(role, [role])[0])
    gaps = (
        n for n, text in record.fields.items() if column_key(n) in keys and not fold(text or "")
    )
    return RpxError(
        f"{record.place}, column {next(gaps, role)!r}: the {role} is empty. Give every row its "
        f"{role}, also under merged cells; remove rows of totals or notes."
    )


def _check_no_header(grouped: GroupedRows) -> None:
    """The readers drop a header that is repeated exactly, so one that is left has changed."""
    layout, phases = grouped.layout, grouped.contexts["phase"]
    own = {key for choice in layout.named.get("phase", ["phase"]) for key in parts(choice)}
    for name in phases.names:
        if fold(name) in own:
            raise RpxError(
                f"{grouped.first(phases, name).place}: this is a "
                "second header, with other columns than the first. Give each table as its own file."
            )


def scene_attribute(grouped: GroupedRows, items: np.ndarray, role: str) -> np.ndarray:
    """Those of a task's `items` that give their scene its tier or cluster. They must agree."""
    labels, scene = grouped.items[role], grouped.items["scene"]
    items = items[~_is_empty(labels)[items]]
    if pair := labels.disagreement(items, scene.codes):
        earlier, later = pair
        raise RpxError(
            f"{grouped.first(scene, later).place}: the scene {scene.of(later)!r} of task "
            f"{grouped.items['task'].of(later)!r} has two {role}s: {labels.of(later)!r} here, and "
            f"{labels.of(earlier)!r} at {grouped.first(scene, earlier).place}. Correct one, or if "
            f"these are different scenes, name them apart. Another column can be the {role} with "
            f"{spelled('columns', {role: 'NAME'})}."
        )
    return items
