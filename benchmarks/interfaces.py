"""Each feature through Python, the accessor and the command, on a small and a large board."""

import argparse
import compileall
import tempfile
from functools import partial
from pathlib import Path

import rpx_xr as rx
from benchmarks.timing import COMMAND, best_time, print_table, run_process
from rpx_xr.accessor import ANALYSES
from rpx_xr.report.figures import write_figures

# Models and scenes.
BOARDS = [(3, 40), (120, 400)]
SUFFIXES = ("nc", "json", "csv", "md", "tex", "html")


def in_python(records, folder):
    def timed(call, *arguments, **options):
        call(*arguments, **options)  # its imports
        return best_time(partial(call, *arguments, **options), 2)

    cube = rx.read(records)
    results = rx.analyze(cube)
    times = {"read": timed(rx.read, records)}
    for name in sorted({*ANALYSES} - {"bootstrap_distribution"}):
        times[name] = timed(getattr(rx, name), cube)
    times["cube.rpx.bootstrap"] = timed(cube.rpx.bootstrap)
    times["sensitivity.of_scores"] = timed(rx.sensitivity.of_scores, cube)
    times["save"] = timed(rx.save, results, folder / "board.nc")
    times["load"] = timed(rx.load, folder / "board.nc")
    for suffix in SUFFIXES[1:]:
        times[f"write_report .{suffix}"] = timed(rx.write_report, results, folder / f"a.{suffix}")
    times["all figures"] = timed(write_figures, results, folder / "figures")
    return {f"`{name}`": f"{seconds * 1e3:,.0f} ms" for name, seconds in times.items()}


def by_command(inputs, folder):
    jobs = {
        "summarize": ["summarize"],
        "compare": ["compare"],
        "sensitivity": ["sensitivity"],
        **{f"summarize -o .{end}": ["summarize", "-o", folder / f"b.{end}"] for end in SUFFIXES},
        "summarize --figures": ["summarize", "--figures", folder / "figures"],
    }
    times = {name: run_process([*COMMAND, *job, *inputs], 2).seconds for name, job in jobs.items()}
    return {
        f"`{name}`": f"{seconds:.1f} s ({seconds / times['summarize']:.1f}×)"
        for name, seconds in times.items()
    }


def print_columns(title, columns):
    names = next(iter(columns.values()))
    rows = ([name, *(column[name] for column in columns.values())] for name in names)
    print_table([title, *columns], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with records.csv and protocol.toml")
    data = parser.parse_args().data
    # As an installed package is; a checkout may have no bytecode.
    compileall.compile_dir(Path(rx.__file__).parent, quiet=1)
    python, command = {}, {}
    for n_models, n_scenes in BOARDS:
        with tempfile.TemporaryDirectory() as folder:
            board, records = f"{n_models} models × {n_scenes} scenes", Path(folder, "records.csv")
            frame = rx.simulate(n_models=n_models, n_scenes=n_scenes, tiers=True, rng=0)
            frame.to_csv(records, index=False)
            python[board] = in_python(records, Path(folder))
            command[board] = by_command([records], Path(folder))
    if data:
        with tempfile.TemporaryDirectory() as folder:
            inputs = [data / "records.csv", "--protocol", data / "protocol.toml"]
            command[data.name] = by_command(inputs, Path(folder))
    print_columns("in Python", python)
    print_columns("`rpx-xr` (times its plain summary)", command)


if __name__ == "__main__":
    main()
