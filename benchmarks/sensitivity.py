"""Sensitivity analysis: Sobol' indices beside SALib, a gradient's cost, the command, coverage."""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import autograd.numpy as anp
import numpy as np
from SALib.analyze import sobol as salib_analyze
from SALib.sample import sobol as salib_sample
from scipy import stats

import rpx_xr as rx
from benchmarks.timing import COMMAND, best_time, print_table, run_process
from rpx_xr.sensitivity import Model, local, sobol
from tests.sensitivity.functions import Case, g_function, ishigami

N_SAMPLES, N_RESAMPLES = 2**14, 200
N_PARAMETERS = 1000
SEEDS = (1, 2, 3)  # SALib takes a seed of 0 for none
INDICES = ("first_order", "total_order", "interaction")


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
    for name, case, target in [("Ishigami", ishigami(), 5), ("Sobol' g", g_function(20), 25)]:
        ours, our_error = time_and_error(our_indices, case)
        theirs, their_error = time_and_error(salib_indices, case)
        times = [f"{ours:.3f}", f"{theirs:.2f}", f"{theirs / ours:.1f}", f"≥ {target}"]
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
        once = best_time(partial(function, x, **parameters), 5)
        gradient = best_time(partial(local, model, n_samples=len(x), rng=0), 5)
        yield [form, f"{once:.3f}", f"{gradient:.3f}", f"{gradient / once:.1f}", "< 10"]


def command_row(name: str, inputs: list[object]) -> list[object]:
    summarize, sensitivity = (
        run_process([*COMMAND, command, *inputs], repeats=2).seconds
        for command in ("summarize", "sensitivity")
    )
    return [
        name,
        f"{summarize:.2f}",
        f"{sensitivity:.2f}",
        f"{sensitivity / summarize:.1f}",
        "< 10",
    ]


def command_rows(data: Path | None) -> Iterator[list[object]]:
    with tempfile.TemporaryDirectory() as folder:
        records = Path(folder, "records.csv")
        rx.simulate(n_models=20, rng=0).to_csv(records, index=False)
        yield command_row("synthetic: 20 models, 100 scenes", [records])
    if data is not None:
        yield command_row(data.name, [data / "records.csv", "--protocol", data / "protocol.toml"])


def coverage_rows(n_trials: int) -> Iterator[list[object]]:
    for name, case in [("Ishigami", ishigami()), ("Sobol' g, 8 factors", g_function(8))]:
        truth = np.array([case.first_order, case.total_order, case.total_order - case.first_order])
        for points, model in [("Sobol'", case.model()), ("random", case.model(quantiles=False))]:
            for n_samples in (256, 4096):
                covered = np.zeros(truth.shape)
                for seed in range(n_trials):
                    result = sobol(model, n_samples=n_samples, rng=seed)
                    low, high = (
                        np.array([result[f"{index}_{end}"] for index in INDICES])
                        for end in ("low", "high")
                    )
                    covered += (low <= truth) & (truth <= high)
                shares = [f"{row.mean():.1%} ({row.min():.0%})" for row in covered / n_trials]
                yield [name, points, f"{n_samples:,}", *shares]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with records.csv and protocol.toml")
    parser.add_argument("--trials", type=int, default=200, help="for each row of coverage")
    options = parser.parse_args()

    print(f"Sobol indices: n = {N_SAMPLES:,}, {N_RESAMPLES} resamples, sampling included.\n")
    header = ["function", "factors", "ours (s)", "SALib (s)", "times faster", "target"]
    print_table([*header, "our RMS error", "SALib's"], sobol_rows())
    print(f"A gradient for {N_PARAMETERS:,} parameters.\n")
    header = ["parameters", "one evaluation (s)", "local (s)", "evaluations", "target"]
    print_table(header, gradient_rows())
    print("The command with its defaults.\n")
    header = ["records", "summarize (s)", "sensitivity (s)", "ratio", "target"]
    print_table(header, command_rows(options.data))
    print(f"Coverage of 95% intervals in {options.trials} trials: mean (lowest) over factors.\n")
    print_table(["function", "points", "n", *INDICES], coverage_rows(options.trials))


if __name__ == "__main__":
    main()
