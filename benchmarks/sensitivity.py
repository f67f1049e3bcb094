"""Sensitivity analysis: `of_scores` and its command beside the released code, Sobol' indices
beside SALib, and a gradient's cost."""

import pickle
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import autograd.numpy as anp
import numpy as np
import xarray as xr
from SALib.analyze import sobol as salib_analyze
from SALib.sample import sobol as salib_sample
from scipy import stats

import rpx_xr as rx
from benchmarks.released import released_path, released_python
from benchmarks.timing import COMMAND, best_time, print_table, run_process
from rpx_xr.sensitivity import Model, local, of_scores, sobol
from tests.sensitivity.functions import Case, g_function, ishigami

N_SAMPLES, N_RESAMPLES = 2**14, 200
N_PARAMETERS = 1000
SEEDS = (1, 2)  # SALib takes a seed of 0 for none

# Models, tasks, scenes, phases and metrics; the metrics' best; the statistic.
BOARDS = [
    ((10, 1, 1000, 3, 4), 0, "j_min"),
    ((10, 1, 1000, 3, 4), 0, "jedi"),
    ((10, 1, 1000, 3, 4), 0.5, "jedi"),
    ((10, 1, 1000, 3, 4), 0, "phi"),
    ((1, 1, 14_000, 3, 4), 0, "j_min"),
    ((2, 1, 100, 3, 40), 0, "j_min"),
    ((60, 1, 100, 3, 4), 0, "j_min"),
    ((2, 1, 100, 76, 4), 0, "j_min"),
    ((10, 15, 30, 3, 4), 0, "j_min"),
]
TIME_RELEASED = """
import pickle, sys, time
from rpx_xr.sensitivity import of_scores
boards = pickle.load(open(sys.argv[1], "rb"))
of_scores(boards[0][0][:1, :1, :9, :2, :2], n_samples=64)
for cube, statistic in boards:
    started = time.perf_counter()
    of_scores(cube, statistic=statistic, rng=0)
    print(time.perf_counter() - started)
"""


def error_cube(shape: tuple[int, ...], best: float) -> xr.DataArray:
    """Synthetic errors above `best`, in which models and phases differ by up to 20% and 10%."""
    rng, dims = np.random.default_rng(0), ("model", "task", "scene", "phase", "metric")
    levels = rng.uniform(0.8, 1.2, (*shape[:2], 1, 1, shape[4])) * rng.uniform(
        0.9, 1.1, (shape[3], 1)
    )
    coords = {
        dim: [f"{dim}-{at}" for at in range(size)] for dim, size in zip(dims, shape, strict=True)
    }
    windows = {"best": best, "worst": best + 2.0}
    return xr.DataArray(best + levels * rng.gamma(4, 0.1, shape), coords, dims).assign_coords(
        {name: ("metric", np.full(shape[4], bound)) for name, bound in windows.items()}
    )


def score_rows(folder: Path) -> Iterator[list[object]]:
    boards = [(error_cube(shape, best), statistic) for shape, best, statistic in BOARDS]
    (path := folder / "boards.pickle").write_bytes(pickle.dumps(boards))
    released = map(float, released_python(TIME_RELEASED, path).split())
    for (shape, best, statistic), (cube, _), theirs in zip(BOARDS, boards, released, strict=True):
        ours = best_time(partial(of_scores, cube, statistic=statistic, rng=0), 2)
        size = " × ".join(f"{each:,}" for each in shape)
        yield [size, best, statistic, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.0f}"]


def command_rows(folder: Path) -> Iterator[list[object]]:
    released = ["env", f"PYTHONPATH={released_path()}", sys.executable, "-P", "-m", "rpx_xr"]
    for n_scenes in (1000, 3000):
        path = folder / "records.csv"
        rx.simulate(n_models=10, n_scenes=n_scenes, rng=0).to_csv(path, index=False)
        ours, summarize = (
            run_process([*COMMAND, name, path]).seconds for name in ("sensitivity", "summarize")
        )
        theirs = run_process([*released, "sensitivity", path]).seconds
        times = [f"{each:.2f}" for each in (summarize, ours, theirs)]
        yield [f"{n_scenes:,}", *times, f"{theirs / ours:.1f}"]


def our_indices(case: Case, seed: int) -> np.ndarray:
    result = sobol(case.model(), n_samples=N_SAMPLES, n_resamples=N_RESAMPLES, rng=seed)
    return np.array([result.first_order, result.total_order])


def salib_indices(case: Case, seed: int) -> np.ndarray:
    options = {"calc_second_order": False, "seed": seed}
    outputs = case.on_rows(salib_sample.sample(case.problem, N_SAMPLES, **options))
    result = salib_analyze.analyze(case.problem, outputs, num_resamples=N_RESAMPLES, **options)
    return np.array([result["S1"], result["ST"]])


def time_and_error(indices, case: Case) -> tuple[float, float]:
    """The least time over the seeds, and the root mean square error of all their indices."""
    found = []
    seconds = [best_time(lambda s=seed: found.append(indices(case, s)), 1) for seed in SEEDS]
    errors = np.array(found) - [case.first_order, case.total_order]
    return min(seconds), np.sqrt(np.mean(errors**2))


def sobol_rows() -> Iterator[list[object]]:
    for name, case in [("Ishigami", ishigami()), ("Sobol' g", g_function(20))]:
        ours, our_error = time_and_error(our_indices, case)
        theirs, their_error = time_and_error(salib_indices, case)
        times = [f"{ours:.3f}", f"{theirs:.2f}", f"{theirs / ours:.1f}"]
        yield [name, len(case.bounds), *times, f"{our_error:.2e}", f"{their_error:.2e}"]


def gradient_rows() -> Iterator[list[object]]:
    """One evaluation is the function alone, on the same number of samples as `local` draws."""
    slopes = np.linspace(0.1, 1, N_PARAMETERS)
    forms = {
        "one array": (lambda x, w: anp.sum(anp.tanh(x[:, None] * w), axis=1), {"w": slopes}),
        "separate numbers": (
            lambda x, **w: sum(anp.tanh(x * slope) for slope in w.values()),
            {f"w{index}": slope for index, slope in enumerate(slopes.tolist())},
        ),
    }
    x = np.random.default_rng(0).normal(size=4096)
    for form, (function, parameters) in forms.items():
        model = Model(function, inputs={"x": stats.norm()}, parameters=parameters)
        once = best_time(partial(function, x, **parameters))
        gradient = best_time(partial(local, model, n_samples=len(x), rng=0))
        yield [form, f"{once:.3f}", f"{gradient:.3f}", f"{gradient / once:.1f}"]


def main() -> None:
    times = ["ours (s)", "released (s)", "times faster"]
    with tempfile.TemporaryDirectory() as folder:
        print("`of_scores` with its defaults. A best of 0 is fixed, and one of 0.5 varies.\n")
        header = ["models × tasks × scenes × phases × metrics", "best", "statistic", *times]
        print_table(header, score_rows(Path(folder)))
        print("`rpx-xr sensitivity` on 10 models, 3 phases and 4 metrics.\n")
        print_table(["scenes", "our `summarize` (s)", *times], command_rows(Path(folder)))
    print(f"Sobol indices: n = {N_SAMPLES:,}, {N_RESAMPLES} resamples, sampling included.\n")
    header = ["function", "factors", "ours (s)", "SALib (s)", "times faster"]
    print_table([*header, "our RMS error", "SALib's"], sobol_rows())
    print(f"A checked gradient for {N_PARAMETERS:,} parameters.\n")
    print_table(["parameters", "one evaluation (s)", "local (s)", "evaluations"], gradient_rows())


if __name__ == "__main__":
    main()
