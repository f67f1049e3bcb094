"""Do the scenes or seeds that `scenes_needed` asks for give the power asked?

All data are synthetic. A plan is the median over many pilots, and is then tried on fresh data.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import stats

import rpx_xr as rx
from benchmarks.calibration import ALPHA, SEEDS, as_cube, percent, trials
from benchmarks.timing import print_table

PILOTS, TRIALS, BATCH = 200, 1000, 50


class Design(NamedTuple):
    """A board whose first model is better than the others by `gap`."""

    gap: float
    n_models: int = 2
    n_scenes: int = 100
    n_seeds: int = 1
    training_sd: float = 0.0
    right_or_wrong: bool = False
    is_check: bool = False  # the first model is then the old run, and the second the new one

    def draw(self, n_trials):
        rng = np.random.default_rng(next(SEEDS))
        runs = (n_trials, self.n_models, self.n_seeds)
        noise = rng.normal(size=(n_trials, 1, 1, self.n_scenes))
        # A model's own liking for a scene, which all its seeds share.
        noise = noise + 0.5 * (self.n_scenes > 1) * rng.normal(size=(*runs[:2], 1, self.n_scenes))
        noise = noise + 0.5 * rng.normal(size=(*runs, self.n_scenes))
        noise += self.training_sd * rng.normal(size=(*runs, 1))
        mean = 0.7 + self.gap * (np.arange(self.n_models) == 0)[:, None, None]
        scores = mean + noise
        if self.right_or_wrong:
            scores = 1.0 * (noise < stats.norm.ppf(mean, scale=np.sqrt(1.5 + self.training_sd**2)))
        cube = as_cube(scores[..., None])
        return cube if self.n_seeds > 1 else cube.isel(seed=0)

    def plan(self, name):
        pilots = self.draw(PILOTS)
        if self.is_check:
            found = [
                rx.scenes_needed(new, against=old, difference=self.gap)[name].item()
                for old, new in pilots
            ]
        else:
            found = rx.scenes_needed(pilots, difference=self.gap)[name].isel(model=1)
        return int(np.nanmedian(found))

    def power(self):
        hits = []
        for _ in range(TRIALS // BATCH):
            cube, options = self.draw(BATCH), {"n_resamples": 999, "rng": next(SEEDS)}
            if self.is_check:
                hits.append([not rx.check(new, old, **options).passed for old, new in cube])
            else:
                hits.append(rx.compare(cube, **options).ci_low.isel(model=0, other=1) > 0)
        return percent(hits)


GAPS = {
    "two models": (Design(0.15), "scenes"),
    "a board of 6": (Design(0.25, n_models=6), "scenes"),
    "right or wrong": (Design(0.05, right_or_wrong=True), "scenes"),
    "5 seeds that vary little": (Design(0.2, n_seeds=5, training_sd=0.03), "scenes"),
    "3 seeds that vary much": (Design(0.4, n_seeds=3, training_sd=0.2), "seeds"),
    "the same, on a board of 6": (Design(0.4, 6, n_seeds=3, training_sd=0.2), "seeds"),
    "5 seeds, without scenes": (Design(0.5, 2, 1, n_seeds=5), "seeds"),
    "a check": (Design(0.15, is_check=True), "scenes"),
    "a check, right or wrong": (Design(0.05, right_or_wrong=True, is_check=True), "scenes"),
    "a check with seeds": (Design(0.4, n_seeds=3, training_sd=0.2, is_check=True), "seeds"),
}


def gaps():
    def rows():
        for name, (design, bought) in GAPS.items():
            needed = design.plan(f"{bought}_needed")
            yield name, f"{needed} {bought}", design._replace(**{f"n_{bought}": needed}).power()

    print("The power to find a gap, where 80 was asked (%).\n")
    print_table(["design", "plan", "power"], rows())


def phase_effects():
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
    gaps()
    phase_effects()
