"""Reading synthetic records of each shape, beside a peer in the same run.

python -m benchmarks.reading [rows] [spare] [files] [logs] [imagenet] [mmlu]
"""

import argparse
import compileall
import gzip
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

import rpx_xr as rx
from benchmarks.released import released_path
from benchmarks.timing import COMMAND, print_table, run_process

CALCULATOR = [sys.executable, "-m", "rpx_benchmark.examples.summarize_metrics"]
METRICS = ["absrel", "rmse", "silog", "delta1"]
# Each writes the least time of three calls, without the imports, to its first argument.
TIMED = """
import pathlib, sys, timeit, pandas as pd, rpx_xr as rx, xarray
path = sys.argv[2]
pathlib.Path(sys.argv[1]).write_text(str(min(timeit.repeat(lambda: {call}, number=1, repeat=3))))
"""
READ_LOG = "rx.read(path, columns={'scene': 'doc_id'}, maximize=['acc'])"
PANDAS_LOG = "pd.read_json(path, lines=True).groupby(['model', 'doc_id', 'phase'])['acc'].mean()"

Row = list[str]


def released(*arguments: object) -> list[object]:
    return ["env", f"PYTHONPATH={released_path()}", sys.executable, "-P", *arguments]


def timed(call: str, path: Path, *, is_released: bool = False) -> tuple[float, float]:
    """The seconds of a call in a process of its own, and that process's megabytes."""
    result = path.with_name("seconds.txt")
    arguments = ["-c", TIMED.format(call=call), result, path]
    usage = run_process(released(*arguments) if is_released else [sys.executable, *arguments])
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
    return [f"{prefix}{at:05d}" for at in range(number)]


def rows(folder: Path) -> Iterator[Row]:
    """The whole command on 750,000 rows, which must give the calculator's Φ."""
    path, output = write(frames(250), folder / "records.csv"), folder / "output.json"
    usages, phis = [], []
    for command, repeats in (([*COMMAND, "summarize"], 3), (CALCULATOR, 1)):
        flags = ["--input", path, "--metrics", *METRICS, "--output", output]
        usages.append(run_process([*command, *flags], repeats))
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
    for suffix in ("csv", "csv.gz", "jsonl", "parquet"):
        path = write(table, folder / f"frames.{suffix}")
        ours, theirs = (timed("rx.read(path)", path, is_released=old) for old in (False, True))
        yield row(f"300,000 frames with spare columns, {suffix}", ours, "released", theirs)


def files(folder: Path) -> Iterator[Row]:
    records = rx.simulate(n_models=500, n_scenes=100, rng=0).drop(columns="true_phi")
    for (model, phase), part in pl.from_pandas(records).group_by("model", "phase"):
        write(part, folder / f"{model}_{phase}.csv")
    ours = run_process([*COMMAND, "summarize", folder], 2)
    theirs = run_process(released("-m", "rpx_xr", "summarize", folder))
    yield row("1,500 files of 100 rows, command", ours, "released", theirs)


def logs(folder: Path) -> Iterator[Row]:
    generator = np.random.default_rng(0)
    words = [*names("w", 900), *["\n", '"so"', "café"] * 10]
    for n_words in (100, 400):
        texts = [" ".join(generator.choice(words, n_words)) for _ in range(101)]
        path = folder / "samples.jsonl"
        with path.open("w", encoding="utf-8") as file:
            table = grid(model=names("m", 2), phase=["en", "de", "fr"], doc_id=names("", 3000))
            for at, entry in enumerate(table.iter_rows(named=True)):
                prompt, response = texts[at % 101], texts[at % 97]
                entry |= {"doc": {"question": prompt}, "arguments": [[prompt, {"until": ["\n"]}]]}
                print(json.dumps(entry | {"resps": [[response]]}, ensure_ascii=False), file=file)
        job = f"18,000 logged prompts, {path.stat().st_size / 1e6:.0f} MB"
        yield row(job, timed(READ_LOG, path), "pandas", timed(PANDAS_LOG, path))


def to_archive(path: Path) -> tuple[float, float]:
    flags = ["--bounds", "acc=1:0", "-o", path.with_suffix(".nc")]
    return run_process([*COMMAND, "summarize", path, *flags])


def imagenet(folder: Path) -> Iterator[Row]:
    phases = ["clean", *(f"{name}/{level}" for name in names("noise", 15) for level in range(1, 6))]
    with (path := folder / "imagenet.csv").open("wb") as file:
        for at, model in enumerate(names("net", 4)):
            table = grid(model=[model], phase=phases, scene=names("ILSVRC2012_val_000", 50_000))
            table.with_columns(pl.col("acc").shuffle(at)).write_csv(file, include_header=not at)
    small = write(grid(scene=names("s", 9), phase=["a", "b"]), folder / "small.csv")
    ours, imports = to_archive(path), to_archive(small)
    per_cell = (ours[1] - imports[1]) * 1e6 / (4 * 50_000 * 76)
    cells = row("4 × 50,000 × 76, CSV to archive", ours, "18 cells", imports)
    yield [*cells[:-1], f"{per_cell:.0f} bytes a cell"]


def mmlu(folder: Path) -> Iterator[Row]:
    table = grid(model=names("m", 100), phase=["a", "b", "c"], scene=names("q", 14_042))
    subject = (pl.col("scene").str.slice(1).cast(int) * 57 // 14_042).alias("task")
    alone = to_archive(write(table, folder / "one.csv"))
    path = write(table.with_columns(subject), folder / "subjects.csv")
    for job in ("100 × 14,042 × 3 in 57 tasks, CSV to archive", "the same, over that archive"):
        yield row(job, to_archive(path), "one task", alone)


def main() -> None:
    jobs = {job.__name__: job for job in (rows, spare, files, logs, imagenet, mmlu)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"of {', '.join(jobs)} (default: the first four)")
    chosen = parser.parse_args().jobs or list(jobs)[:4]
    # As an installed package is; a checkout may have no bytecode.
    compileall.compile_dir(Path(rx.__file__).parent, quiet=1)

    def results() -> Iterator[Row]:
        for name in chosen:
            with tempfile.TemporaryDirectory() as folder:
                yield from jobs[name](Path(folder))

    print_table(["job", "seconds", "MB", "peer", "its seconds", "its MB", "result"], results())


if __name__ == "__main__":
    main()
