"""Whether the scenes that `scenes_needed` asks for give the power asked, on synthetic data."""

import itertools

import numpy as np

import rpx_xr as rx
from benchmarks.calibration import ALPHA, percent, trials
from benchmarks.timing import print_table


def main():
    def rows():
        for phi, target in itertools.product((0.99, 0.96), (0.8, 0.9)):
            cells = [phi, percent(target)]
            for pilot in (trials(20_000, 1, phi=phi), trials(100, phi=phi)):
                needed = rx.scenes_needed(pilot, power=target).n_needed.values
                n = int(np.median(needed))
                cells += [n, percent(rx.summarize(trials(n, phi=phi)).p_value <= ALPHA)]
            yield cells

    pilots = ["N from a pilot of 20,000", "power", "median N from pilots of 100", "power"]
    print_table(["true Φ", "power asked", *pilots], rows())


if __name__ == "__main__":
    main()
