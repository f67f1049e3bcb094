"""The whole command on synthetic records in each format, beside the calculator's.

The calculator reads CSV, JSONL and JSON. The other formats are set beside its run on the CSV.
"""

import argparse
import compileall
import gzip
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import polars as pl

import rpx_xr as rx
from benchmarks.timing import COMMAND, Usage, print_table, run_process

CALCULATOR = [sys.executable, "-m", "rpx_benchmark.examples.summarize_metrics"]
METRICS = ["absrel", "rmse", "silog", "delta1"]
FORMATS = ("csv", "jsonl", "json", "csv.gz", "parquet", "xlsx")
CALCULATOR_FORMATS = FORMATS[:3]
STREAMED_FORMATS = ("csv", "jsonl", "parquet")
# No command built on these libraries can be quicker than this.
BARE = """
import sys, dask.array, polars, scipy.special, xarray
polars.read_csv(sys.argv[1]).group_by("model", "task", "scene", "phase", "difficulty").mean()
"""


def write(records: pd.DataFrame, path: Path) -> None:
    table = pl.from_pandas(records)
    if path.suffix == ".csv":
        table.write_csv(path)
    elif path.suffix == ".gz":
        with gzip.open(path, "wb", compresslevel=1) as file:
            file.write(table.write_csv().encode())
    elif path.suffix == ".parquet":
        table.write_parquet(path)
    elif path.suffix == ".xlsx":
        import openpyxl

        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        sheet.append(table.columns)
        for row in table.iter_rows():
            sheet.append(row)
        book.save(path)
    elif path.suffix == ".json":
        table.write_json(path)
    else:
        table.write_ndjson(path)


def measure(command: list[str], path: Path, repeats: int) -> tuple[Usage, dict[str, float]]:
    """The usage of a command with the calculator's flags, and the Φ of each model."""
    output = path.with_name("output.json")
    flags = ["--input", path, "--metrics", *METRICS, "--output", output]
    usage = run_process([*command, *flags], repeats)
    runs = json.loads(output.read_text(encoding="utf-8"))["results"]
    return usage, {run["model"]: run["phi"]["phi_conservative"] for run in runs}


def beside_calculator(
    records: pd.DataFrame, formats: list[str], folder: Path, ours: dict[str, Usage]
) -> Iterator[list[str]]:
    theirs = {}
    for suffix in formats:
        peer = suffix if suffix in CALCULATOR_FORMATS else "csv"
        for needed in {suffix, peer} - theirs.keys():
            write(records, folder / f"records.{needed}")
        if peer not in theirs:
            theirs[peer] = measure(CALCULATOR, folder / f"records.{peer}", 1)
        slow, expected = theirs[peer]
        repeats = 3 if suffix in STREAMED_FORMATS else 1
        usage, phi = measure([*COMMAND, "summarize"], folder / f"records.{suffix}", repeats)
        ours[suffix] = usage
        yield [
            suffix,
            f"{usage.seconds:.2f}",
            f"{slow.seconds:.1f}",
            f"{slow.seconds / usage.seconds:.1f}×",
            f"{usage.megabytes:.0f}",
            f"{slow.megabytes:.0f}",
            f"{usage.megabytes / slow.megabytes:.2f}",
            f"{max(abs(phi[model] - value) for model, value in expected.items()):.0e}",
        ]


def tenfold(records: pd.DataFrame, folder: Path, ours: dict[str, Usage]) -> Iterator[list[str]]:
    for suffix in filter(ours.__contains__, STREAMED_FORMATS):
        path = folder / f"tenfold.{suffix}"
        write(records, path)
        usage, _ = measure([*COMMAND, "summarize"], path, 1)
        path.unlink()
        growth = usage.seconds / ours[suffix].seconds
        yield [suffix, f"{usage.seconds:.1f}", f"{growth:.1f}×", f"{usage.megabytes:.0f}"]


def simulate(n_frames: int) -> pd.DataFrame:
    records = rx.simulate(n_models=10, n_scenes=100, n_frames=n_frames, tiers=True, rng=0)
    print(f"{len(records):,} rows: 10 models × 100 scenes × 3 phases × {n_frames:,} frames\n")
    return records.drop(columns="true_phi")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=250, help="for each cell (default: 250)")
    parser.add_argument(
        "--formats",
        nargs="+",
        choices=FORMATS,
        default=FORMATS[:-1],
        help="default: all but xlsx, which takes minutes to write",
    )
    parser.add_argument("--tenfold", action="store_true", help="also read ten times the rows")
    options = parser.parse_args()
    # As an installed package is; a checkout may have no bytecode.
    compileall.compile_dir(Path(rx.__file__).parent, quiet=1)
    ours: dict[str, Usage] = {}
    with tempfile.TemporaryDirectory() as name:
        header = ["format", "seconds", "calculator's", "speed-up", "MB", "calculator's"]
        rows = beside_calculator(simulate(options.frames), options.formats, Path(name), ours)
        print_table([*header, "memory ratio", "largest gap in Φ"], rows)
        if "csv" in ours:
            bare = run_process([sys.executable, "-c", BARE, Path(name, "records.csv")], 3).seconds
            print(f"Imports and a bare polars read and group-by of the CSV: {bare:.2f} s.\n")
        if options.tenfold:
            rows = tenfold(simulate(10 * options.frames), Path(name), ours)
            print_table(["format", "seconds", "growth in time", "MB"], rows)


if __name__ == "__main__":
    main()
