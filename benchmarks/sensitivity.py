"""Sensitivity analysis: `of_scores` beside plain numpy, its command beside `summarize`, Sobol'
indices beside SALib, and a gradient beside one evaluation."""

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
from benchmarks.timing import COMMAND, best_time, print_table, run_process
from rpx_xr.sensitivity import Model, local, of_scores, sobol
from tests.sensitivity.functions import Case, g_function, ishigami

N_SAMPLES, N_RESAMPLES = 2**14, 200
N_PARAMETERS = 1000
N_PROTOCOLS = 1024  # the default of `of_scores`
RNG_STATES = (1, 2)  # SALib takes a 0 for none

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


def error_cube(shape: tuple[int, ...], best: float) -> xr.DataArray:
    """Synthetic errors above `best`, in which models and phases differ by up to 20% and 10%."""
    rng, dims = np.random.default_rng(0), ("model", "task", "scene", "phase", "metric")
    levels = rng.uniform(0.8, 1.2, (*shape[:2], 1, 1, shape[4])) * rng.uniform(
        0.9, 1.1, (shape[3], 1)
    )
    coords = {
        dim: [f"{dim}-{i}" for i in range(size)] for dim, size in zip(dims, shape, strict=True)
    }
    windows = {"best": best, "worst": best + 2.0}
    return xr.DataArray(best + levels * rng.gamma(4, 0.1, shape), coords, dims).assign_coords(
        {name: ("metric", np.full(shape[4], bound)) for name, bound in windows.items()}
    )


def plain_jedi(values: np.ndarray, best: float, worst: float) -> np.ndarray:
    """Each phase's mean JEDI under one protocol, as a user would write it in numpy."""
    logs = np.log(np.clip((values - worst) / (best - worst), 1e-300, 1))
    return np.exp(logs @ np.full(values.shape[-1], 1 / values.shape[-1])).mean(axis=2)


def score_rows() -> Iterator[list[object]]:
    """Plain numpy's time is that of one protocol, times the number that the indices need."""
    for shape, best, statistic in BOARDS:
        cube = error_cube(shape, best)
        analyse = partial(of_scores, cube, statistic=statistic, rng=0)
        n_protocols = (analyse().sizes["factor"] + 2) * N_PROTOCOLS
        ours = best_time(analyse)
        plain = n_protocols * best_time(partial(plain_jedi, cube.values, best, best + 2), 20)
        peer = ["", ""] if statistic == "phi" else [f"{plain:.2f}", f"{plain / ours:.1f}"]
        yield [" × ".join(f"{size:,}" for size in shape), best, statistic, f"{ours:.2f}", *peer]


def command_rows(folder: Path) -> Iterator[list[object]]:
    for n_scenes in (1000, 3000):
        path = folder / "records.csv"
        rx.simulate(n_models=10, n_scenes=n_scenes, rng=0).to_csv(path, index=False)
        ours, summarize = (
            run_process([*COMMAND, name, path], 2).seconds for name in ("sensitivity", "summarize")
        )
        yield [f"{n_scenes:,}", f"{ours:.2f}", f"{summarize:.2f}", f"{ours / summarize:.1f}"]


def our_indices(case: Case, seed: int) -> np.ndarray:
    result = sobol(case.model(), n_samples=N_SAMPLES, n_resamples=N_RESAMPLES, rng=seed)
    return np.array([result.first_order, result.total_order])


def salib_indices(case: Case, seed: int) -> np.ndarray:
    options = {"calc_second_order": False, "seed": seed}
    outputs = case.on_rows(salib_sample.sample(case.problem, N_SAMPLES, **options))
    result = salib_analyze.analyze(case.problem, outputs, num_resamples=N_RESAMPLES, **options)
    return np.array([result["S1"], result["ST"]])


def time_and_error(indices, case: Case) -> tuple[float, float]:
    """The least time of the runs, and the root mean square error of all their indices."""
    found = []
    seconds = [best_time(lambda s=seed: found.append(indices(case, s)), 1) for seed in RNG_STATES]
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
    print("`of_scores` with its defaults. A best of 0 is fixed, and one of 0.5 varies.\n")
    header = ["models × tasks × scenes × phases × metrics", "best", "statistic", "ours (s)"]
    print_table([*header, "plain numpy (s)", "times faster"], score_rows())
    print("`rpx-xr sensitivity` on 10 models, 3 phases and 4 metrics.\n")
    with tempfile.TemporaryDirectory() as folder:
        header = ["scenes", "sensitivity (s)", "summarize (s)", "times as long"]
        print_table(header, command_rows(Path(folder)))
    print(f"Sobol indices: n = {N_SAMPLES:,}, {N_RESAMPLES} resamples, sampling included.\n")
    header = ["function", "factors", "ours (s)", "SALib (s)", "times faster"]
    print_table([*header, "our RMS error", "SALib's"], sobol_rows())
    print(f"A checked gradient for {N_PARAMETERS:,} parameters.\n")
    print_table(["parameters", "one evaluation (s)", "local (s)", "evaluations"], gradient_rows())


if __name__ == "__main__":
    main()
