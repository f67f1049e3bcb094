"""Labels that are probably a mistake: the doubts `totals` and `spelling`."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from rpx_xr.errors import RpxError
from rpx_xr.io.readers.layout import source_keys
from rpx_xr.io.records.advice import column_of
from rpx_xr.io.records.labels import Labels, members
from rpx_xr.io.records.tallies import Records
from rpx_xr.io.records.tasks import TaskRows
from rpx_xr.io.records.totals import summaries_among, totals_doubt
from rpx_xr.protocol import Protocol
from rpx_xr.protocol.labels import ONLY_SCENE
from rpx_xr.protocol.options import spelled
from rpx_xr.protocol.values import whole_number


def spelling_key(label: str) -> str:
    """What two models or tasks share if they are probably one: Large and large., or 2 and 2.0."""
    return whole_number(unicodedata.normalize("NFKC", label).lower().removesuffix("."))


def check_labels(
    records: Records, tasks: Sequence[TaskRows], seeds: Labels, protocol: Protocol
) -> None:
    """The doubts `totals` and `spelling`. `seeds` are those that the records state."""
    contexts = np.concatenate([task.contexts for task in tasks])
    task_of_context = np.full(len(records.table), -1)
    for number, task in enumerate(tasks):
        task_of_context[task.contexts] = number
    task_of_item = np.full(len(records.labels["scene"].codes), -1)
    for tallies in records.tallies:
        np.maximum.at(task_of_item, tallies.item, task_of_context[tallies.context])

    if "totals" not in protocol.accept:
        scopes = {"scene": np.flatnonzero(task_of_item >= 0), "seed": contexts}
        # A phase may be called max, unless it is the name of a wide table's column.
        inferred = [
            task.contexts for task in tasks if task.rules.phases_inferred and task.phase.any()
        ]
        wide = source_keys(records.layout.wide) if records.layout.wide else []
        if inferred and "phase" in wide:
            scopes["phase"] = np.concatenate(inferred)
        if "task" in wide or (
            (protocol.overall or protocol.groups) and not records.has_scenes.all()
        ):
            scopes["task"] = contexts
        _check_totals(records, scopes, records.labels | {"seed": seeds})
    if "spelling" not in protocol.accept:
        for role in ("model", "task"):
            _check_spelling(records, role, [contexts])
        for role in ("scene", "cluster"):
            _check_spelling(records, role, members(task_of_item, len(tasks)))


def _check_totals(
    records: Records, scopes: dict[str, np.ndarray], labels: dict[str, Labels]
) -> None:
    found, places = {}, []
    for role, used in scopes.items():
        names = [labels[role].names[code] for code in np.unique(labels[role].codes[used]).tolist()]
        # A table without scenes has the scene "all", and so does a copy of it.
        if role == "scene" and (names == [ONLY_SCENE] or not records.has_scenes.all()):
            names = [name for name in names if name != ONLY_SCENE]
        if totals := summaries_among(names):
            row = records.first_row(role, used[labels[role].among(totals[0].__eq__)[used]][0])
            found[role, column_of(records, row, role)] = totals
            places.append(row.place)
    if found:
        raise totals_doubt(places[0], found)


def _check_spelling(records: Records, role: str, scopes: Sequence[np.ndarray]) -> None:
    labels = records.labels[role]
    # Scenes 2 and 2.0 are one label already.
    key = spelling_key if labels.along == "context" else str.lower
    codes = {name: code for code, name in enumerate(map(key, labels.names))}
    if len(codes) == len(labels.names):
        return
    keys = np.array([codes[key(name)] for name in labels.names])[labels.codes]
    if twins := next(filter(None, (labels.disagreement(scope, keys) for scope in scopes)), None):
        earlier, later = twins
        raise RpxError(
            f"{records.first_row(role, later).place}: the {role} {labels.of(later)[:200]!r} "
            f"differs only in its spelling from {labels.of(earlier)[:200]!r} at "
            f"{records.first_row(role, earlier).place}. If they are one {role}, spell it one way. "
            f"If they are two, pass {spelled('accept', ['spelling'])}."
        )
