"""Does a method beat itself? Copies of one recipe, each trained with its own seeds."""

import itertools
import sys

import numpy as np
from scipy import stats

import rpx_xr as rx
from benchmarks.calibration import ALPHA, SEEDS, as_cube, covers, in_batches, percent
from benchmarks.calibration.seed_populations import POPULATIONS, digits
from benchmarks.timing import print_table

TRIALS, BATCH = 1000, 50
PAIRS = ["model", "other"]


def boards(draw, n_models, n_seeds, n_trials=TRIALS):
    rng = np.random.default_rng(next(SEEDS))
    return (draw(rng, BATCH, n_models, n_seeds) for _ in range(n_trials // BATCH))


def compared(scores, statistic):
    # A ragged seed's gaps leave the models with a few different cells.
    options = {"n_resamples": 199, "min_coverage": 0.5, "rng": next(SEEDS)}
    return rx.compare(as_cube(scores), statistic=statistic, **options)


def false_differences():
    shapes = [(2, 3), (2, 10), (12, 3), (2, 2)]

    def rows():
        for (name, draw), statistic in itertools.product(
            POPULATIONS.items(), ("mean[x]", "worst[x]", "phi")
        ):
            cells = []
            for shape in shapes:
                found = (compared(scores, statistic) for scores in boards(draw, *shape))
                cells.append(percent([(at.p_adjusted <= ALPHA).any(PAIRS) for at in found]))
            yield name, f"`{statistic}`", *cells

    print("Any false difference among copies (%).\n")
    print_table(["recipe", "statistic", *(f"{m} × {s} seeds" for m, s in shapes)], rows())


def false_alarms():
    shapes = [(3, 3), (3, 1), (5, 1)]

    def fails(scores, n_new):
        old, new = (as_cube(side[None, None]).isel(trial=0) for side in scores)
        return rx.check(new.isel(seed=slice(n_new)), old, rng=next(SEEDS))["overall"] == "worse"

    def rows():
        for name, draw in POPULATIONS.items():
            if name != "ragged":  # one new seed with gaps is rightly incomplete
                trials = (itertools.chain(*boards(draw, 2, n_old)) for n_old, _ in shapes)
                each = zip(trials, shapes, strict=True)
                yield name, *(percent([fails(at, n) for at in of]) for of, (_, n) in each)

    print("An unchanged recipe fails `check` (%).\n")
    print_table(["recipe", *(f"{old} old seeds, {new} new" for old, new in shapes)], rows())


def coverage():
    def rows():
        for (name, draw), n_seeds in itertools.product(POPULATIONS.items(), (2, 3, 5)):
            whole = draw.whole()
            phases = np.nanmean(whole, axis=(0, 1))
            phi = rx.phi(as_cube(whole.reshape(1, 1, -1, len(phases))))["phi"].item()
            cube = as_cube(np.concatenate(list(boards(draw, 1, n_seeds, 2 * TRIALS))))
            found = rx.means(cube)
            drawn = in_batches(
                rx.bootstrap, cube, "trial", statistics=["worst[x]", "phi"], n_resamples=400
            )
            held = (drawn["ci_low"] <= [phases.min(), phi]) & (
                drawn["ci_high"] >= [phases.min(), phi]
            )
            averaged = rx.means(cube.mean("seed"))
            yield (
                name,
                n_seeds,
                percent(covers(found, "overall_mean", phases.mean())),
                percent(covers(found, "overall_change", phases[1:].mean() - phases[0])),
                *map(percent, held.values.reshape(-1, 2).T),
                percent(covers(averaged, "overall_mean", phases.mean())),
            )

    print("Intervals hold the recipe's value (%).\n")
    header = ["recipe", "seeds", "mean", "change", "minimum", "Φ", "mean of averaged seeds"]
    print_table(header, rows())


def power():
    """Ten models of three seeds, of which five are better by some standard errors of a pair."""

    def rows():
        population = digits()
        error = np.sqrt(2 * population.mean(axis=(1, 2)).var() / 3)
        for size in (4, 5, 6):
            ours, welch = [], []
            for scores in boards(POPULATIONS["digits, 1,000 items"], 10, 3, 200):
                scores[:, :5] += size * error
                ours.append(
                    compared(scores, "mean[x]").p_adjusted.transpose("trial", ...)[:, :5, 5:]
                )
                means = scores.mean(axis=(3, 4))
                tests = stats.ttest_ind(
                    means[:, :5, None], means[:, None, 5:], axis=-1, equal_var=False
                )
                welch.append(45 * tests.pvalue)
            yield size, percent(np.less(ours, ALPHA)), percent(np.less(welch, ALPHA))

    print("Real gaps on a board of 10 networks are found (%).\n")
    print_table(["gap in standard errors", "`compare`", "Welch's t with Bonferroni"], rows())


STUDIES = (coverage, power, false_alarms, false_differences)


def main():
    for study in STUDIES:
        if study.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            study()


if __name__ == "__main__":
    main()
