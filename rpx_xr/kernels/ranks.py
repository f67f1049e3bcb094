"""Ranks of models' scores, where higher is better."""

import math

import numpy as np

from rpx_xr.kernels.flips import TIE
from rpx_xr.kernels.mid_ranks import mid_ranks
from rpx_xr.kernels.trainings import Trainings

# Ranking takes several times the memory of what is ranked, so it takes this many values at a time.
RANKED_AT_ONCE = 2**16


def rank(scores: np.ndarray) -> np.ndarray:
    """1 for the highest of (..., M) scores; ties share the better rank."""
    order = np.argsort(-scores, axis=-1)
    ordered = np.take_along_axis(scores, order, axis=-1)
    is_lower = np.roll(ordered, 1, axis=-1) > ordered + TIE * np.abs(ordered)
    # A score takes the place of the last one that was clearly lower than its predecessor.
    places = np.maximum.accumulate(is_lower * np.arange(scores.shape[-1]), axis=-1)
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, 1 + places, axis=-1)
    return ranks


def count_wins(resampled: np.ndarray) -> np.ndarray:
    """(M,) how often each model is the highest in (M, B) resamples, with ties split evenly.

    A resample in which some model has no value has no winner.
    """
    best = resampled.max(axis=0)
    wins = resampled >= best - TIE * np.abs(best)
    return np.einsum("mb,b->m", wins, 1 / np.maximum(wins.sum(axis=0), 1))


def mean_ranks(scores: np.ndarray) -> np.ndarray:
    """(M,) each model's mean rank over (cells, M) scores, as in Friedman's (1937) test."""
    if not len(scores) or np.isnan(scores).any():
        return np.full(scores.shape[1], np.nan)
    batches = np.array_split(scores, math.ceil(scores.size / RANKED_AT_ONCE))
    total = sum(mid_ranks(batch).sum(axis=0) for batch in batches)
    # Mid-ranks give 1 to the lowest, so they are turned round.
    return scores.shape[1] + 1 - total / len(scores)


def wins(scores: np.ndarray, trainings: Trainings | None) -> np.ndarray:
    """In each cell of (P, M, N) scores, the share of its rivals that a model beats; a tie is half.

    With (P, T, N) scores of trainings, each meets every training of a rival, and those count as one
    rival together. This is the probability of improvement of Agarwal and others (2021).
    """
    by_cell = np.ascontiguousarray(scores.swapaxes(1, 2))
    present = ~np.isnan(by_cell)
    if trainings is None:
        beaten, n_models = mid_ranks(by_cell) - 1, present.sum(axis=-1, keepdims=True)
    else:
        n_seeds = trainings.sum(present, axis=2)
        weights = present / np.maximum(n_seeds[..., trainings.run], 1)
        beaten, n_models = _weight_below(by_cell, weights), (n_seeds > 0).sum(-1, keepdims=True)
        for first, count in zip(trainings.starts, trainings.counts, strict=True):
            siblings = np.s_[..., first : first + count]  # a model does not beat itself
            beaten[siblings] -= _weight_below(by_cell[siblings], weights[siblings])
    return np.where(present & (n_models > 1), beaten / (n_models - 1), np.nan).swapaxes(1, 2)


def _weight_below(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Along the last axis: the weight of the lower values, and half that of the equal ones.

    In sorted order, that is the mean of the cumulative weights before and after a group of ties.
    """
    order = np.argsort(values, axis=-1)
    ordered = np.take_along_axis(values, order, -1)
    ordered_weights = np.take_along_axis(weights, order, -1)
    cumulative = np.cumsum(ordered_weights, axis=-1)
    starts_group = np.diff(ordered, axis=-1, prepend=np.nan) != 0
    ends_group = np.roll(starts_group, -1, axis=-1)

    at_starts = np.where(starts_group, cumulative - ordered_weights, 0)
    at_ends = np.where(ends_group, cumulative, np.inf)
    before = np.maximum.accumulate(at_starts, axis=-1)
    after = np.minimum.accumulate(at_ends[..., ::-1], axis=-1)[..., ::-1]
    below = np.empty_like(weights)
    np.put_along_axis(below, order, (before + after) / 2, axis=-1)
    return below
