import collections
import copy
import datetime
import os
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rpx_xr as rx

TABLES = {
    "generator": iter,
    "columns": lambda rows: pd.DataFrame(rows).to_dict("list"),
    "named tuples": lambda rows: [collections.namedtuple("Row", row)(**row) for row in rows],
    "numpy scalars": lambda rows: [{k: np.array(v)[()] for k, v in row.items()} for row in rows],
    "pandas": pd.DataFrame,
    "index": lambda rows: pd.DataFrame(rows).set_index("scene"),
    "index and column": lambda rows: pd.DataFrame(rows).set_index("scene", drop=False),
    "multi-index": lambda rows: pd.DataFrame(rows).set_index(["model", "scene", "phase"]),
    "repeated index": lambda rows: pd.DataFrame(rows, index=[0] * len(rows)),
    "categorical": lambda rows: pd.DataFrame(rows).astype("category"),
    "nullable": lambda rows: pd.DataFrame(rows).convert_dtypes(),
    "arrow-backed": lambda rows: pd.DataFrame(rows).convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda rows: pd.DataFrame(rows).astype(object),
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "polars categorical": lambda rows: pl.DataFrame(rows).cast({pl.String: pl.Categorical}),
    "arrow": pa.Table.from_pylist,
    "arrow batch": pa.RecordBatch.from_pylist,
}


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_any_table_gives_the_same_cube(make, rows, same):
    same(rx.from_records(make(rows)))
    rows[30]["rmse"] = float("nan")
    with pytest.raises(rx.RpxError, match=r"row 31 \(position 30\), column 'rmse'"):
        rx.from_records(make(rows))


@pytest.mark.parametrize("kind", ["index", "multi-index", "categorical", "nullable"])
def test_parquet_from_pandas(kind, rows, tmp_path, same):
    TABLES[kind](rows).to_parquet(tmp_path / "records.parquet")
    same(rx.read(tmp_path / "records.parquet"))


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "uint64", ">f8"])
def test_narrow_numbers_are_added_in_double_precision(dtype):
    values = np.array([100] * 4999 + [101], dtype=dtype)
    table = pd.DataFrame({"scene": "a", "phase": 0, "x": values})
    assert rx.from_records(table, metrics=["x"]).max() == 100.0002


@pytest.mark.parametrize("make", [list, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    "label, text",
    [
        (datetime.date(2024, 1, 2), "2024-01-02"),
        (datetime.datetime(2024, 1, 2), "2024-01-02"),
        (datetime.datetime(2024, 1, 2, 3, 4), "2024-01-02 03:04:00"),
        (7.0, "7"),
        (0.25, "0.25"),
        (1e-5, "1e-05"),
        (1e-7, "1e-07"),
        (2**53 + 1, "9007199254740993"),
        (b"raw", "raw"),
    ],
)
def test_a_label_is_spelt_alike_from_any_table(make, label, text):
    assert rx.from_records(make([{"scene": label, "phase": 0, "rmse": 1}])).scene.item() == text


def test_inputs_are_not_modified(rows):
    table = pd.DataFrame(rows).set_index("scene")
    options = {"columns": {"tier": "difficulty", "rmse": "rmse"}, "metrics": ["rmse"]}
    before = copy.deepcopy((rows, options, table))
    rx.from_records(rows, **options)
    rx.from_records(table, **options)
    assert (rows, options) == before[:2]
    pd.testing.assert_frame_equal(table, before[2])


@pytest.mark.parametrize(
    "records, cause",
    [
        ("records.csv", "use read"),
        (None, "must be dicts"),
        ([], "no rows"),
        ([(1, 2)], "not a record"),
        ({"scene": "a", "phase": 0}, "list of dicts"),
        (pd.DataFrame(columns=["scene", "phase"]), "no rows"),
        (pd.DataFrame([["a", 0, 1, 2]], columns=["scene", "phase", "rmse", "rmse"]), "repeated"),
        (pl.DataFrame({"phase": [0]}), "'scene'"),
    ],
)
def test_what_is_no_table_of_records_is_refused(records, cause):
    with pytest.raises(rx.RpxError, match=cause):
        rx.from_records(records)


UUIDS = [uuid.UUID(bytes=end * 2 + b"\xff" * 14) for end in (b" ", b"\t")]
TWO_LABELS = {
    "nanoseconds": (pd.to_datetime([1, 2]), "1970-01-01 00:00:00.000000001"),
    "durations": (pd.to_timedelta([1, 2]), "0:00:00 1 ns"),
    "periods": (pd.period_range("2024-01", periods=2, freq="M"), "2024-01"),
    "offsets": (pd.date_range("2024-01-01T12:00+05:30", periods=2), "2024-01-01 06:30:00+00:00"),
    "uuids": (pd.arrays.ArrowExtensionArray(pa.array([u.bytes for u in UUIDS])), str(UUIDS[1])),
}


@pytest.mark.parametrize("labels, first", TWO_LABELS.values(), ids=TWO_LABELS)
def test_parquet_labels_of_any_type_stay_apart(labels, first, tmp_path):
    table = pd.DataFrame({"scene": labels, "spare": labels, "rmse": [1, 2]})
    pd.concat([table, table]).to_parquet(tmp_path / "records.parquet")
    cube = rx.read(tmp_path / "records.parquet")
    assert (cube.scene[0], cube.sum()) == (first, 3)
    assert rx.from_records(table).sizes["scene"] == 2


def test_reading_parquet_leaves_the_environment_as_it_was(rows, write):
    before = dict(os.environ)
    rx.read(write("a.parquet", [row | {"note": "x"} for row in rows]))
    assert os.environ == before


def test_threads_read_parquet_with_an_offset_at_once(tmp_path):
    times = pd.date_range("2024-01-01T12:00+05:30", periods=2)
    pd.DataFrame({"scene": times, "rmse": [1, 2]}).to_parquet(path := tmp_path / "a.parquet")
    before = dict(os.environ)
    with ThreadPoolExecutor(4) as pool:
        assert [cube.sum() for cube in pool.map(rx.read, [path] * 40)] == [3] * 40
    assert os.environ == before
