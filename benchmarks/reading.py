"""Reading synthetic records of each shape, beside a peer in the same run.

python -m benchmarks.reading [rows] [spare] [files] [logs] [repeats] [harness] [imagenet] [mmlu]

The job `inspect` needs Inspect, which has many dependencies: install `inspect_ai`, `pandas` and
`pyarrow` into another environment, and give its interpreter as INSPECT_PYTHON.
"""

import argparse
import compileall
import gzip
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

import rpx_xr as rx
from benchmarks.timing import COMMAND, print_table, run_process
from tests.io.harnesses.logs import lm_eval_run

CALCULATOR = [sys.executable, "-m", "rpx_benchmark.examples.summarize_metrics"]
METRICS = ["absrel", "rmse", "silog", "delta1"]
# Each writes the least time of three calls, without the imports, to its first argument.
TIMED = """
import glob, pathlib, sys, timeit, pandas as pd, {imports}
path = sys.argv[2]
pathlib.Path(sys.argv[1]).write_text(str(min(timeit.repeat(lambda: {call}, number=1, repeat=3))))
"""
READ_LOG = "rx.read(path, columns={'scene': 'doc_id'}, maximize=['acc'])"
PANDAS_LOG = "pd.read_json(path, lines=True).groupby(['model', 'doc_id', 'phase'])['acc'].mean()"
PANDAS_CELLS = f".groupby(['model', 'task', 'scene', 'phase'])[{METRICS}].mean()"
PANDAS_READERS = {
    "csv": "pd.read_csv(path)",
    "csv.gz": "pd.read_csv(path)",
    "jsonl": "pd.read_json(path, lines=True)",
    "parquet": "pd.read_parquet(path)",
}
# Four mock models answer 2,500 sums each.
INSPECT_LOGS = """
import sys
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import match
from inspect_ai.solver import solver

@solver
def answer():
    async def solve(state, generate):
        state.output = ModelOutput.from_content("mock", str(state.sample_id // 3 * 3))
        return state
    return solve

samples = [Sample(f"What is {n} + 0?", target=str(n), id=n) for n in range(1, 2501)]
task = Task(samples, solver=answer(), scorer=match(), name="sums")
eval(task, model=[f"mockllm/{name}" for name in "abcd"], log_dir=sys.argv[1], display="none")
"""

Row = list[str]


def timed(
    call: str,
    path: Path,
    imports: str = "rpx_xr as rx, rpx_xr.io.read",
    python: str = sys.executable,
) -> tuple[float, float]:
    """The seconds of a call in a process of its own, and that process's megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "seconds.txt")
        usage = run_process([python, "-c", TIMED.format(call=call, imports=imports), result, path])
        return float(result.read_text()), usage.megabytes


def row(job: str, ours: tuple[float, float], peer: str, theirs: tuple[float, float]) -> Row:
    figures = [f"{ours[0]:.2f}", f"{ours[1]:.0f}", peer, f"{theirs[0]:.2f}", f"{theirs[1]:.0f}"]
    return [job, *figures, f"{theirs[0] / ours[0]:.1f}× as fast"]


def write(table: pl.DataFrame, path: Path) -> Path:
    if path.suffix == ".gz":
        path.write_bytes(gzip.compress(table.write_csv().encode(), compresslevel=1))
    else:
        getattr(table, f"write_{path.suffix[1:].replace('jsonl', 'ndjson')}")(path)
    return path


def frames(n_frames: int) -> pl.DataFrame:
    records = rx.simulate(n_models=10, n_scenes=100, n_frames=n_frames, tiers=True, rng=0)
    return pl.from_pandas(records.drop(columns="true_phi"))


def grid(**labels: list[str]) -> pl.DataFrame:
    """A row for each combination, with a score of 0 or 1."""
    table, *others = (pl.DataFrame({name: values}) for name, values in labels.items())
    for other in others:
        table = table.join(other, how="cross")
    return table.with_columns(acc=np.random.default_rng(0).random(table.height).round().astype(int))


def names(prefix: str, number: int) -> list[str]:
    return [f"{prefix}{n:05d}" for n in range(number)]


def rows(folder: Path) -> Iterator[Row]:
    """The whole command on 750,000 rows, which must give the calculator's Φ."""
    path, output = write(frames(250), folder / "records.csv"), folder / "output.json"
    usages, phis = [], []
    for command, n_times in (([*COMMAND, "summarize"], 3), (CALCULATOR, 1)):
        flags = ["--input", path, "--metrics", *METRICS, "--output", output]
        usages.append(run_process([*command, *flags], n_times))
        runs = json.loads(output.read_text(encoding="utf-8"))["results"]
        phis.append([run["phi"]["phi_conservative"] for run in runs])
    np.testing.assert_allclose(*phis, rtol=1e-10)
    yield row("750,000 CSV rows, command", usages[0], "calculator", usages[1])


def spare(folder: Path) -> Iterator[Row]:
    """A row for each frame, with columns that are read only to see whether they are crossed."""
    table = frames(100).with_columns(
        file=pl.format("{}/{}.png", "scene", pl.int_range(pl.len())),
        seconds=pl.col("rmse").round(3),
        camera=pl.lit("left"),
    )
    for suffix, reader in PANDAS_READERS.items():
        path = write(table, folder / f"frames.{suffix}")
        ours, theirs = timed("rx.read(path)", path), timed(reader + PANDAS_CELLS, path)
        yield row(f"300,000 frames with spare columns, {suffix}", ours, "pandas", theirs)


def files(folder: Path) -> Iterator[Row]:
    records = rx.simulate(n_models=500, n_scenes=100, rng=0).drop(columns="true_phi")
    for (model, phase), part in pl.from_pandas(records).group_by("model", "phase"):
        write(part, folder / f"{model}_{phase}.csv")
    joined = "pd.concat(map(pd.read_csv, glob.glob(path + '/*')))" + PANDAS_CELLS
    yield row(
        "1,500 files of 100 rows", timed("rx.read(path)", folder), "pandas", timed(joined, folder)
    )


def logs(folder: Path) -> Iterator[Row]:
    generator = np.random.default_rng(0)
    words = [*names("w", 900), *["\n", '"so"', "café"] * 10]
    for n_words in (100, 400):
        texts = [" ".join(generator.choice(words, n_words)) for _ in range(101)]
        path = folder / "samples.jsonl"
        with path.open("w", encoding="utf-8") as file:
            table = grid(model=names("m", 2), phase=["en", "de", "fr"], doc_id=names("", 3000))
            for n, entry in enumerate(table.iter_rows(named=True)):
                prompt, response = texts[n % 101], texts[n % 97]
                entry |= {"doc": {"question": prompt}, "arguments": [[prompt, {"until": ["\n"]}]]}
                print(json.dumps(entry | {"resps": [[response]]}, ensure_ascii=False), file=file)
        job = f"18,000 logged prompts, {path.stat().st_size / 1e6:.0f} MB"
        yield row(job, timed(READ_LOG, path), "pandas", timed(PANDAS_LOG, path))


def repeats(folder: Path) -> Iterator[Row]:
    """The options that choose among a cell's rows, at the size of MMLU."""
    table = grid(model=names("m", 20), step=["1", "2", "3", "4", "5"], scene=names("q", 14_042))
    cells = "pd.read_csv(path){}.groupby(['model', 'scene']).acc.{}()"
    for column, options, peer in (
        ("step", "last=['step']", cells.format(".sort_values('step')", "last")),
        ("sample", "reduce='pass@5'", cells.format("", "max")),
        ("seed", "", "pd.read_csv(path).groupby(['model', 'seed', 'scene']).acc.mean()"),
    ):
        path = write(table.rename({"step": column}), folder / "repeats.csv")
        ours = timed(f"rx.read(path, maximize=['acc'], {options})", path)
        yield row(f"20 × 14,042 × 5, {options or 'seeds'}", ours, "pandas", timed(peer, path))


def harness(folder: Path) -> Iterator[Row]:
    """lm-evaluation-harness's logs of MMLU, with a prompt of 3 kB for each document."""
    lines = [{"doc_id": n, "doc": {"question": "Why? " * 600}, "acc": n % 2} for n in range(246)]
    for model in names("m", 10):
        lm_eval_run(folder, model, dict.fromkeys(names("subject", 57), lines))
    peer = "[pd.read_json(p, lines=True).acc.mean() for p in glob.glob(path + '/*/samples_*')]"
    ours = timed("rx.read_tasks(path)", folder)
    yield row("lm-eval, 10 models × 57 tasks, 460 MB", ours, "pandas", timed(peer, folder))


def inspect(folder: Path) -> Iterator[Row]:
    python = os.environ["INSPECT_PYTHON"]
    subprocess.run([python, "-c", INSPECT_LOGS, folder], check=True)
    theirs = timed("analysis.samples_df(path)", folder, "inspect_ai.analysis as analysis", python)
    yield row(
        "Inspect, 4 logs of 2,500 samples", timed("rx.read(path)", folder), "samples_df", theirs
    )


def to_archive(path: Path) -> tuple[float, float]:
    flags = ["--bounds", "acc=1:0", "-o", path.with_suffix(".nc")]
    return run_process([*COMMAND, "summarize", path, *flags])


def imagenet(folder: Path) -> Iterator[Row]:
    phases = ["clean", *(f"{name}/{level}" for name in names("noise", 15) for level in range(1, 6))]
    with (path := folder / "imagenet.csv").open("wb") as file:
        for n, model in enumerate(names("net", 4)):
            table = grid(model=[model], phase=phases, scene=names("ILSVRC2012_val_000", 50_000))
            table.with_columns(pl.col("acc").shuffle(n)).write_csv(file, include_header=not n)
    # One call in each process, since a second would start from the memory that the first left.
    read = "import sys, rpx_xr as rx; rx.read(sys.argv[1], bounds={'acc': (1, 0)})"
    group_by = (
        "import sys, polars as pl; "
        "pl.scan_csv(sys.argv[1]).group_by('model', 'scene', 'phase').mean().collect()"
    )
    ours, theirs = (run_process([sys.executable, "-c", code, path]) for code in (read, group_by))
    yield row("15,200,000 rows, read", ours, "polars group_by", theirs)
    small = write(grid(scene=names("s", 9), phase=["a", "b"]), folder / "small.csv")
    ours, imports = to_archive(path), to_archive(small)
    per_cell = (ours[1] - imports[1]) * 1e6 / (4 * 50_000 * 76)
    cells = row("4 × 50,000 × 76, CSV to archive", ours, "18 cells", imports)
    yield [*cells[:-1], f"{per_cell:.0f} bytes a cell"]


def mmlu(folder: Path) -> Iterator[Row]:
    table = grid(model=names("m", 100), phase=["a", "b", "c"], scene=names("q", 14_042))
    subject = (pl.col("scene").str.slice(1).cast(int) * 57 // 14_042).alias("task")
    one_task = to_archive(write(table, folder / "one.csv"))
    path = write(table.with_columns(subject), folder / "subjects.csv")
    for job in ("100 × 14,042 × 3 in 57 tasks, CSV to archive", "the same, over that archive"):
        yield row(job, to_archive(path), "one task", one_task)


def main() -> None:
    every_job = rows, spare, files, logs, repeats, harness, inspect, imagenet, mmlu
    jobs = {job.__name__: job for job in every_job}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"of {', '.join(jobs)} (default: the first six)")
    chosen = parser.parse_args().jobs or list(jobs)[:6]
    # As an installed package is; a checkout may have no bytecode.
    compileall.compile_dir(Path(rx.__file__).parent, quiet=1)

    def results() -> Iterator[Row]:
        for name in chosen:
            with tempfile.TemporaryDirectory() as folder:
                yield from jobs[name](Path(folder))

    print_table(["job", "seconds", "MB", "peer", "its seconds", "its MB", "result"], results())


if __name__ == "__main__":
    main()
