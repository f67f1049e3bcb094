"""Which rows belong to which training of a model."""

import re

import numpy as np

from rpx_xr.io.readers.layout import RUN
from rpx_xr.io.records.groups import GroupedRows, Labels

# "3", "Run 3" and "bert_run3" count trainings, where "resnet18" names a model.
_COUNTED_RUN = re.compile(r"(\d+(\.0+)?|.*run[\W_]*\d+)?", re.IGNORECASE)


def settle_seeds(grouped: GroupedRows) -> None:
    """Give each context its seed, or "" where its rows are plain repeats."""
    seeds, runs = grouped.labels["seed"], grouped.labels[RUN]
    if runs.is_given.any() and all(map(_COUNTED_RUN.fullmatch, runs.names)):
        seeds = _first_given(seeds, runs)
    grouped.labels["seed"] = grouped.labels["stated seed"] = seeds
    if seeds.names != [""]:
        is_repeat = grouped.layout.averages_seeds | _has_one_scene_of_several(grouped, seeds)
        grouped.labels["seed"] = _unlabelled(seeds, is_repeat)


def _first_given(first: Labels, second: Labels) -> Labels:
    both = np.array([*first.names, *second.names])
    labels = both[np.where(first.is_given, first.codes, second.codes + len(first.names))]
    names, codes = np.unique(labels, return_inverse=True)
    return Labels(names.tolist(), codes, first.is_given | second.is_given, "context")


def _unlabelled(seeds: Labels, which: np.ndarray) -> Labels:
    names = np.array(["", *seeds.names])[np.where(which, 0, seeds.codes + 1)]
    distinct, codes = np.unique(names, return_inverse=True)
    return seeds._replace(names=distinct.tolist(), codes=codes)


def _has_one_scene_of_several(grouped: GroupedRows, seeds: Labels) -> np.ndarray:
    """The spread between scenes already holds the spread between such seeds."""
    scenes, n_contexts = grouped.labels["scene"].codes, len(seeds.codes)
    first, last = np.full(n_contexts, len(scenes)), np.full(n_contexts, -1)
    for groups in grouped.batches:
        np.minimum.at(first, groups.context, scenes[groups.item])
        np.maximum.at(last, groups.context, scenes[groups.item])

    def has_one_scene(keys: np.ndarray) -> np.ndarray:
        _, key = np.unique(keys, return_inverse=True)
        low, high = np.full(n_contexts, len(scenes)), np.full(n_contexts, -1)
        np.minimum.at(low, key, first)
        np.maximum.at(high, key, last)
        return (low == high)[key]

    trainings = grouped.runs * len(seeds.names) + seeds.codes
    return has_one_scene(trainings) & ~has_one_scene(grouped.runs)
