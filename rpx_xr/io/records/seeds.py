"""Which rows belong to which training of a model."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from rpx_xr.io.readers.layout import RUN, column_key
from rpx_xr.io.records.labels import Labels, anywhere, joint_codes
from rpx_xr.io.records.tallies import Records
from rpx_xr.io.records.totals import summaries_among

# "3", "Run 3" and "bert_run3" count trainings, where "resnet18" names a model.
_COUNTED_RUN = re.compile(r"\d+(\.0+)?|.*run[\W_]*\d+", re.IGNORECASE)


class Seeds(NamedTuple):
    """What became of the columns `seed` and `run`. The seeds themselves are in the labels."""

    stated: Labels  # As the records have them, also where they became plain repeats.
    runs_are_counted: bool
    are_repeats: bool  # Whether any became plain repeats.


def settle_seeds(records: Records, known: Collection[tuple[str, str]]) -> Seeds:
    """Give each context its seed, or "" where its rows are plain repeats.

    The `known` (model, seed) are trainings of a cube that the records are to join.
    """
    stated, runs = records.labels["seed"], records.labels[RUN]
    # A row of means below the runs must be refused as such, and not hide that the rest are seeds.
    names = set(runs.names) - {"", *summaries_among(runs.names)}
    runs_are_counted = bool(names) and all(map(_COUNTED_RUN.fullmatch, names))
    if runs_are_counted:
        stated = stated.replaced(~stated.is_given, runs)
    is_repeat = stated.among(bool)
    if is_repeat.any() and not averages_seeds(records):
        is_repeat &= _is_plain_repeat(records, stated)
        if any(seed for _, seed in known):
            models = records.labels["model"]
            for context in np.flatnonzero(is_repeat).tolist():
                is_repeat[context] = (models.of(context), stated.of(context)) not in known
    unlabelled = stated._replace(names=[""], codes=np.zeros_like(stated.codes))
    records.labels["seed"] = stated.replaced(is_repeat, unlabelled)
    return Seeds(stated, runs_are_counted, bool(is_repeat.any()))


def seed_keys(records: Records, table: int, runs_are_counted: bool) -> set[str]:
    """The keys of the columns that gave a table its seeds."""
    layout, header = records.layout.beside(records.tables[table].fields), [*records.headers[table]]
    keys = layout.keys_of_roles(header, ["seed"])
    return layout.keys_of_roles(header, [RUN]) if runs_are_counted and not keys else keys


def averages_seeds(records: Records) -> bool:
    """Whether `average` names the role, or the column that fills it."""
    averaged = set(map(column_key, records.layout.protocol.average))
    return bool(averaged) and (
        "seed" in averaged
        or any(averaged & seed_keys(records, table, True) for table in range(len(records.tables)))
    )


def _is_plain_repeat(records: Records, seeds: Labels) -> np.ndarray:
    """Which contexts have a seed that no other seed of their run could be set beside.

    Such a seed has only one of its run's several scenes, so the spread between scenes already holds
    its own. Or each of the run's several phases has one seed, and not the same one.
    """
    scenes, n_contexts = records.labels["scene"].codes, len(seeds.codes)
    first, last = np.full(n_contexts, len(scenes)), np.full(n_contexts, -1)
    for tallies in records.tallies:
        np.minimum.at(first, tallies.context, scenes[tallies.item])
        np.maximum.at(last, tallies.context, scenes[tallies.item])

    runs, trainings = records.runs, joint_codes(records.runs, seeds.codes)
    has_one_scene = _is_constant(trainings, first, last) & ~_is_constant(runs, first, last)
    phase_has_one_seed = _is_constant(joint_codes(runs, records.labels["phase"].codes), seeds.codes)
    follows_phase = ~anywhere(runs, ~phase_has_one_seed) & ~_is_constant(runs, seeds.codes)
    return has_one_scene | follows_phase


def _is_constant(scope: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """For each row: whether the columns hold just one value in all rows with its `scope`."""
    example = np.zeros(scope.max() + 1, dtype=int)
    example[scope] = columns[0]
    return ~anywhere(scope, np.any([column != example[scope] for column in columns], axis=0))
