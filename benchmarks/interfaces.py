"""Every public function and command, on a usual board and with each of its dimensions grown."""

import compileall
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import rpx_xr as rx
from benchmarks.timing import COMMAND, best_time, print_table, run_process
from rpx_xr.accessor import ANALYSES

USUAL = {"models": 15, "tasks": 2, "scenes": 150, "phases": 3, "metrics": 3, "seeds": 1}
GROWTH = {"models": 10, "tasks": 10, "scenes": 10, "phases": 10, "metrics": 10, "seeds": 5}
REPORTS = ("json", "csv", "md", "tex", "html")


def write_board(folder, models, tasks, scenes, phases, metrics, seeds):
    """Synthetic records and their protocol. Returns the arguments that read them."""
    rng = np.random.default_rng(0)
    labels = {"model": models, "task": tasks, "seed": seeds, "scene": scenes, "phase": phases}
    index = pd.MultiIndex.from_product(map(range, labels.values()), names=list(labels))
    shape = (*labels.values(), metrics)
    scores = rng.normal(size=shape) + rng.normal(size=(1, tasks, 1, scenes, 1, metrics))
    scores += 0.3 * rng.normal(size=(models, tasks, 1, 1, phases, 1))
    names = [f"score{k}" for k in range(metrics)]
    frame = pd.DataFrame(0.5 + scores.reshape(-1, metrics) / 15, index, names).reset_index()
    frame.assign(tier=frame["scene"] % 3).to_csv(folder / "records.csv", index=False)
    windows = "".join(f"[metrics.{name}]\nbest = 1\nworst = 0\n" for name in names)
    (folder / "protocol.toml").write_text(f'baseline = "0"\n{windows}')
    return folder / "records.csv", folder / "protocol.toml"


def in_python(records, protocol):
    def timed(call, *arguments, **options):
        first = best_time(partial(call, *arguments, **options), 1)
        return first if first > 2 else best_time(partial(call, *arguments, **options), 2)

    cube, archive = rx.read(records, protocol=protocol), records.with_suffix(".nc")
    results = rx.analyze(cube)
    times = {"read": timed(rx.read, records, protocol=protocol)}
    for name in sorted({*ANALYSES} - {"bootstrap_distribution", "check"}):
        times[name] = timed(getattr(rx, name), cube)
    times["cube.rpx.bootstrap"] = timed(cube.rpx.bootstrap)
    for name in ("means", "compare"):
        times[f"{name}(overall=True)"] = timed(getattr(rx, name), cube, overall=True)
    times["scenes_needed(difference=)"] = timed(rx.scenes_needed, cube, difference=0.01)
    times["check"] = timed(rx.check, cube.copy(data=cube.values[::-1]), cube)
    times["sensitivity.of_scores"] = timed(rx.sensitivity.of_scores, cube)
    times["save"] = timed(rx.save, results, archive)
    times["load"] = timed(rx.load, archive, lazy=False)
    for end in REPORTS:
        times[f"write_report .{end}"] = timed(
            rx.write_report, results, records.with_name(f"a.{end}")
        )
    return {f"`{name}`": f"{seconds * 1e3:,.0f}" for name, seconds in times.items()}


def by_command(records, protocol):
    jobs = {name: [name] for name in ("summarize", "means", "compare", "sensitivity")}
    jobs["summarize -o .nc"] = ["summarize", "-o", records.with_name("b.nc")]
    jobs["check"] = ["check", "--against", records.with_name("b.nc")]
    jobs["compare --overall"] = ["compare", "--overall"]
    jobs["plan"] = ["plan", "--difference", 0.01]
    inputs = [records, "--protocol", protocol]
    times = {name: run_process([*COMMAND, job[0], *inputs, *job[1:]]) for name, job in jobs.items()}
    return {f"`rpx-xr {name}`": f"{usage.seconds * 1e3:,.0f}" for name, usage in times.items()}


def main():
    # As an installed package is; a checkout may have no bytecode.
    compileall.compile_dir(Path(rx.__file__).parent, quiet=1)
    shapes = {"usual": USUAL} | {
        f"{factor}× {dim}": USUAL | {dim: factor * USUAL[dim]} for dim, factor in GROWTH.items()
    }
    columns = {}
    for name, shape in shapes.items():
        with tempfile.TemporaryDirectory() as folder:
            inputs = write_board(Path(folder), **shape)
            columns[name] = in_python(*inputs) | (
                {} if "--python" in sys.argv else by_command(*inputs)
            )
    rows = ([job, *(column[job] for column in columns.values())] for job in columns["usual"])
    print_table(["milliseconds", *columns], rows)


if __name__ == "__main__":
    main()
