import contextlib
import csv
import gzip
import json

import numpy as np
import pandas as pd
import pytest

import rpx_xr as rx

PHASES = ["clutter", "interaction", "clean"]
METRICS = ["absrel", "rmse", "silog", "delta1"]


@pytest.fixture
def rows():
    """Synthetic records of RPX's T1: 2 models × 4 scenes × 3 phases × 2 frames."""
    generator = np.random.default_rng(0)
    return [
        {"model": model, "task": "T1", "scene": scene, "phase": phase, "difficulty": tier}
        | dict(zip(METRICS, generator.uniform(0.1, 0.9, 4).round(14).tolist(), strict=True))
        for model in ("a", "b")
        for scene, tier in [("007", "easy"), ("7", "easy"), ("NA", "hard"), ("café", "hard")]
        for phase in PHASES
        for _ in range(2)
    ]


@pytest.fixture
def write(tmp_path):
    """A function that writes text, bytes, or dicts in the format of the name's suffix."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        suffix = path.suffix
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        elif suffix == ".gz":
            path.write_bytes(gzip.compress(write(f".plain/{path.stem}", content).read_bytes()))
        elif suffix in (".csv", ".tsv"):
            with path.open("w", newline="", encoding="utf-8") as file:
                header = list(dict.fromkeys(key for row in content for key in row))
                delimiter = "," if suffix == ".csv" else "\t"
                table = csv.DictWriter(file, header, delimiter=delimiter, lineterminator="\n")
                table.writeheader()
                table.writerows(content)
        elif suffix == ".jsonl":
            path.write_text("".join(json.dumps(row) + "\n" for row in content))
        elif suffix == ".json":
            path.write_text(json.dumps(content, indent=1))
        elif suffix == ".parquet":
            pd.DataFrame(content).to_parquet(path)
        else:
            pd.DataFrame(content).to_excel(path, index=False, engine="openpyxl")
        return path

    return write


@pytest.fixture
def same(rows):
    """A function that asserts a cube to be that of `rows`, or of the records given."""

    def same(cube, records=rows, **options):
        expected = rx.from_records(records, **options)
        np.testing.assert_allclose(cube.values, expected.values, rtol=1e-14)
        assert cube.coords.to_dataset().equals(expected.coords.to_dataset())

    return same


@pytest.fixture
def refused():
    """A function that asserts a read to be refused with a message that has these parts."""

    def refused(source, *parts, **options):
        in_memory = isinstance(source, list) and source and isinstance(source[0], dict)
        with pytest.raises(rx.RpxError) as caught:
            (rx.from_records if in_memory else rx.read)(source, **options)
        for part in parts:
            assert part in str(caught.value)

    return refused


@pytest.fixture(params=["csv", "jsonl", "json", "parquet", "xlsx", "pandas"])
def read_any(request, write):
    """A function that reads dicts by way of each format in turn."""

    def read_any(records, **options):
        if request.param == "pandas":
            return rx.from_records(pd.DataFrame(records), **options)
        return rx.read(write(f"records.{request.param}", records), **options)

    return read_any


@pytest.fixture
def origin():
    """A function that gives what a cube records of its first input."""
    return lambda cube: json.loads(cube.attrs["inputs"])[0]


@pytest.fixture
def noted():
    """A context in which one note with this code must be raised as a warning."""

    @contextlib.contextmanager
    def noted(code):
        with pytest.warns(UserWarning) as caught:
            yield caught
        assert [warning.message.note.code for warning in caught] == [code]

    return noted
