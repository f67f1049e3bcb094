"""Does a diverged scene hide a loss, and do the tests that prevent it keep their level?"""

import itertools

import numpy as np

import rpx_xr as rx
from benchmarks.calibration import ALPHA, DATA, SEEDS, as_cube, percent
from benchmarks.timing import print_table

TRIALS = 1000
TAILS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "t3": lambda rng, shape: rng.standard_t(3, shape),
    "Cauchy": lambda rng, shape: rng.standard_cauchy(shape),
    "Cauchy cubed": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
}


def fails(losses):
    """Whether (units, phases) losses fail the check."""
    new, old = (as_cube(values[None, None]).isel(trial=0) for values in (-losses, 0 * losses))
    return rx.check(new, old, rng=next(SEEDS))["overall"].item() == "worse"


def false_alarms():
    def rows():
        for n_units, n_phases in itertools.product((5, 10, 30, 200), (1, 39)):
            rng = np.random.default_rng(next(SEEDS))
            yield (
                n_units,
                n_phases + (n_phases > 1),
                *(
                    percent([fails(noise(rng, (n_units, n_phases))) for _ in range(TRIALS)])
                    for noise in TAILS.values()
                ),
            )

    print("Synthetic losses that are symmetric about 0 fail `check` (%).\n")
    print_table(["units", "tests", *TAILS], rows())


def false_differences():
    def rows():
        for n_models, n_units in itertools.product((2, 9), (6, 10, 30, 200)):
            rng, cells = np.random.default_rng(next(SEEDS)), []
            for noise in TAILS.values():
                boards = (as_cube(noise(rng, (100, n_models, n_units, 1))) for _ in range(20))
                found = [rx.compare(at, n_resamples=199, rng=next(SEEDS)) for at in boards]
                cells.append(
                    percent([(at.p_adjusted <= ALPHA).any(["model", "other"]) for at in found])
                )
            yield n_models, n_units, *cells

    print("`compare` finds a difference among equal synthetic models (%), in 2,000 trials.\n")
    print_table(["models", "units", *TAILS], rows())


def clear_failures():
    def rows():
        for n_units in (4, 5, 6, 8, 12, 30, 200):
            rng, kept = np.random.default_rng(next(SEEDS)), []
            while len(kept) < TRIALS // 5:
                losses = rng.normal(size=(n_units, 3))
                losses[:, 0] += {4: 20, 5: 10, 6: 6, 8: 4}.get(n_units, 8 / np.sqrt(n_units))
                if fails(losses):
                    once, twice = losses.copy(), losses.copy()
                    once[0, 0] = twice[:2, 0] = 1e9
                    kept.append((fails(once), fails(twice)))
            yield n_units, *map(percent, np.transpose(kept))

    print("A clear loss in one of three phases still fails after scenes diverge (%).\n")
    print_table(["units", "one scene", "two scenes"], rows())


def real_pairs():
    cube = rx.read(DATA / "gift_eval/records.csv", protocol=DATA / "gift_eval/protocol.toml")
    names = ("mean[mase]", "mean[crps]", "j_min")
    separated = (int((rx.compare(cube, statistic=name, rng=0).ci_low > 0).sum()) for name in names)
    print_table(["GIFT-Eval", *names], [["pairs separated, of 325", *separated]])


def main():
    for study in (real_pairs, clear_failures, false_differences, false_alarms):
        study()


if __name__ == "__main__":
    main()
