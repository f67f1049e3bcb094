"""Populations of trainings of one recipe. Each gives (..., seeds, scenes, phases) scores.

The scenes are drawn anew for each trial too, so the truth is the whole population's mean.
"""

import functools
import warnings

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from benchmarks.calibration import DATA

N_NETWORKS = 200


@functools.cache
def hans():
    """(100, 15, 2) real fine-tunings of one BERT: subcases whose label is not entailed, and is."""
    table = pd.read_csv(DATA / "hans" / "accuracies_by_run.csv").iloc[:100, -30:].astype(float)
    phases = [table.loc[:, table.columns.str[1] == label].to_numpy() for label in "ne"]
    return np.stack(phases, axis=-1)


@functools.cache
def digits():
    """(200, 1000, 3) whether small networks, trained here, read a digit under growing noise."""
    images, labels = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    train, test = np.split(rng.permutation(len(labels)), [len(labels) - 1000])
    noisy = [images[test] / 16 + rng.normal(0, sd, (1000, 64)) for sd in (0, 0.2, 0.4)]
    scores = []
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        for seed in range(N_NETWORKS):
            network = MLPClassifier((16,), max_iter=15, learning_rate_init=0.01, random_state=seed)
            network.fit(images[train] / 16, labels[train])
            scores.append([network.predict(inputs) == labels[test] for inputs in noisy])
    return np.transpose(scores, (0, 2, 1)).astype(float)


def from_real(population, n_scenes):
    def draw(rng, n_trials, n_models, n_seeds):
        everything = population()
        seeds = rng.integers(len(everything), size=(n_trials, n_models, n_seeds, 1))
        scenes = rng.integers(everything.shape[1], size=(n_trials, 1, 1, n_scenes))
        return everything[seeds, scenes]

    draw.whole = population
    return draw


def synthetic(skewed=False, unequal=False, ragged=False, per_scene=False):
    """60 scenes in 3 phases. A seed moves all scenes, and each phase, by about their error.

    Skewed seeds have their long tail below, as real trainings do.
    """

    def draw(rng, n_trials, n_models, n_seeds):
        runs = (n_trials, n_models, n_seeds)

        def effects(*shape):
            shape = (*runs, *shape)
            return 1 - rng.exponential(size=shape) if skewed else rng.normal(size=shape)

        n_effects = 60 if per_scene else 1
        by_seed = 0.15 * effects(n_effects, 1) + 0.1 * effects(n_effects, 3)
        if unequal:
            by_seed *= np.geomspace(0.5, 2, n_models)[:, None, None, None]
        scores = np.array([0, -0.5, -1]) + by_seed + 0.5 * rng.normal(size=(*runs, 60, 3))
        scores += 0.7 * rng.normal(size=(n_trials, 1, 1, 60, 3))
        if ragged:
            scores[rng.random(scores.shape[:-1]) < 1 / 3] = np.nan
        return scores

    draw.whole = lambda: draw(np.random.default_rng(0), 1500, 1, 2).reshape(1, -1, 3)
    return draw


POPULATIONS = {
    "`hans`": from_real(hans, 15),
    "digits, 1,000 items": from_real(digits, 1000),
    "normal": synthetic(),
    "skewed": synthetic(skewed=True),
    "unequal spread": synthetic(unequal=True),
    "ragged": synthetic(ragged=True),
    "separate for each scene": synthetic(per_scene=True),
}
