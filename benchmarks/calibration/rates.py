"""Do the intervals of rates cover, and are other scores spared their width?

Each AlpacaEval model's win probabilities are a real population. The other data are synthetic.
"""

import numpy as np
import pandas as pd
from scipy import stats

import rpx_xr as rx
from benchmarks.calibration import DATA, SEEDS, as_cube, covers, percent
from benchmarks.timing import print_table

TRIALS = 2000


def alpaca_eval():
    """(models, items), on the items that all have. The baseline always draws with itself."""
    records = pd.read_csv(DATA / "alpaca_eval" / "records.csv")
    wins = records.pivot(index="model", columns="scene", values="win").dropna(axis=1)
    return wins[wins.std(axis=1) > 0].to_numpy()


def sampled(population, n_items):
    """(trials, models, items) the same items for every model."""
    picks = np.random.default_rng(next(SEEDS)).integers(population.shape[1], size=(TRIALS, n_items))
    return population[:, picks].swapaxes(0, 1)


def t_covers(samples, truth):
    low, high = stats.ttest_1samp(samples, 0, axis=-1).confidence_interval()
    return (low <= truth) & (truth <= high)


def span(by_model):
    """The least and the most over models, of (trials, models) hits."""
    shares = np.mean(by_model, axis=0)
    return f"{percent(shares.min())}–{percent(shares.max())}"


def real_means():
    wins, window = alpaca_eval(), {"best": 1.0, "worst": 0.0}
    designs = {
        "a board of 11": (wins, {}, False),
        "turned over, 1 − win": (1 - wins, {}, False),
        "turned over, and lower is better": (1 - wins, {"direction": -1.0}, False),
        "lower is better, near 0": (wins, {"direction": -1.0}, False),
        "in percent": (100 * wins, {}, False),
        "one model, with a window": (wins, window, True),
        "one model, with none": (wins, {}, True),
        "one model, turned over, with none": (1 - wins, {}, True),
    }

    def rows():
        for name, (population, coords, apart) in designs.items():
            truth, cells = population.mean(axis=1), []
            for n_items in (30, 100):
                samples = sampled(population, n_items)
                boards = samples.reshape(-1, 1, n_items) if apart else samples
                found = rx.means(as_cube(boards[..., None], **coords)).squeeze("metric")
                low, high = (
                    found[f"overall_mean_{end}"]
                    .transpose("trial", "model")
                    .values.reshape(TRIALS, -1)
                    for end in ("low", "high")
                )
                cells += [span((low <= truth) & (truth <= high)), span(t_covers(samples, truth))]
            yield name, *cells

    print("A model's mean win rate is covered (%), from the worst model to the best.\n")
    print_table(["AlpacaEval", "30 items", "t", "100 items", "t"], rows())


def real_changes():
    """Two models stand for two phases of one."""
    wins = alpaca_eval()
    pairs = np.stack([wins, np.roll(wins, 1, axis=0)], axis=-1)
    truth = np.diff(pairs.mean(axis=1))[:, 0]

    def rows():
        for n_items in (30, 100):
            samples = sampled(pairs, n_items)
            found = rx.means(as_cube(samples)).squeeze("metric")
            ours = covers(found, "overall_change", truth[:, None]).transpose("trial", "model")
            yield n_items, span(ours.values), span(t_covers(np.diff(samples)[..., 0], truth))

    print("A paired difference between two of those models is covered (%).\n")
    print_table(["items", "`change`", "t"], rows())


def synthetic():
    shape, rng = (TRIALS, 1, 30), np.random.default_rng(next(SEEDS))
    grades = [0.005, 0.01, 0.01, 0.01, 0.015, 0.02, 0.03, 0.9]
    designs = {
        "pass rates of 5 trials, 97%": (rng.binomial(5, rng.beta(0.97, 0.03, shape)) / 5, 0.97, {}),
        "a judge's 1 to 10, mostly 10": (
            rng.choice([1, 3, 5, 6, 7, 8, 9, 10], shape, p=grades),
            np.dot([1, 3, 5, 6, 7, 8, 9, 10], grades),
            {},
        ),
        "SSIM near 1": (1 - rng.gamma(4, 1e-4, shape), 1 - 4e-4, {}),
        "SSIM that is now and then 1": (np.minimum(rng.normal(0.99, 0.01, shape), 1), 0.989167, {}),
        "errors near 1e-4": (rng.gamma(4, 2.5e-5, shape), 1e-4, {"direction": -1.0}),
    }

    def rows():
        for name, (samples, truth, coords) in designs.items():
            found = rx.means(as_cube(1.0 * samples[..., None], **coords)).squeeze()
            t_width = 2 * stats.t.isf(0.025, 29) * stats.sem(samples, axis=-1).mean()
            width = (found["overall_mean_high"] - found["overall_mean_low"]).mean().item() / t_width
            ours, theirs = covers(found, "overall_mean", truth), t_covers(samples, truth)
            yield name, percent(ours), percent(theirs), f"{width:.2f}"

    print_table(["30 synthetic items", "covered (%)", "by t", "width over t's"], rows())


def main():
    for study in (real_means, real_changes, synthetic):
        study()


if __name__ == "__main__":
    main()
