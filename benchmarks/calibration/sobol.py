"""Do the intervals of Sobol' indices cover the closed forms?"""

from collections.abc import Iterator

import numpy as np

from benchmarks.timing import print_table
from rpx_xr.sensitivity import sobol
from tests.sensitivity.functions import g_function, ishigami

INDICES = ("first_order", "total_order", "interaction")
N_TRIALS = 200


def rows() -> Iterator[list[object]]:
    for name, case in [("Ishigami", ishigami()), ("Sobol' g, 8 factors", g_function(8))]:
        truth = np.array([case.first_order, case.total_order, case.total_order - case.first_order])
        for points, model in [("Sobol'", case.model()), ("random", case.model(quantiles=False))]:
            for n_samples in (256, 4096):
                covered = np.zeros(truth.shape)
                for seed in range(N_TRIALS):
                    result = sobol(model, n_samples=n_samples, rng=seed)
                    low, high = (
                        np.array([result[f"{index}_{end}"] for index in INDICES])
                        for end in ("low", "high")
                    )
                    covered += (low <= truth) & (truth <= high)
                shares = [f"{row.mean():.1%} ({row.min():.0%})" for row in covered / N_TRIALS]
                yield [name, points, f"{n_samples:,}", *shares]


def main() -> None:
    print(f"Coverage of 95% intervals in {N_TRIALS} trials: mean (lowest) over factors.\n")
    print_table(["function", "points", "n", *INDICES], rows())


if __name__ == "__main__":
    main()
