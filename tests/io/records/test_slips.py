"""Records that could be read without a word, and wrongly."""

import pandas as pd
import pytest

import rpx_xr as rx

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "parquet", "xlsx"])
@pytest.mark.parametrize(
    ("role", "name"), [("model", "method"), ("model", "Model Name"), ("task", "task_id")]
)
def test_a_column_that_looks_meant_for_a_role_is_pointed_out(suffix, role, name, rows, write, same):
    renamed = [{name if key == role else key: value for key, value in row.items()} for row in rows]
    path = write(f"a.{suffix}", renamed)
    with pytest.warns(UserWarning, match=f"'{name}' is not used.*--column {role}="):
        rx.read(path)
    same(rx.read(path, columns={role: name}))


def test_such_a_column_is_passed_over_when_the_role_has_its_own(rows, same):
    same(rx.from_records([row | {"method": "stereo"} for row in rows]))


@pytest.mark.parametrize("mark", ["#", "# "])
@pytest.mark.parametrize("first", ["model", "scene", "rmse"])
def test_a_header_may_be_a_comment(mark, first, rows, write, same):
    text = write("a.csv", [{first: None} | row for row in rows]).read_text("utf-8")
    same(rx.read(write("a.csv", mark + text)))


def test_a_comment_that_is_taken_for_the_header_does_not_silently_merge_models(rows, write):
    text = write("a.csv", rows).read_text("utf-8")
    with pytest.warns(UserWarning, match="'columns: model' is not used"):
        rx.read(write("a.csv", f"# columns: {text.splitlines()[0]}\n{text}"))


def test_row_names_without_a_header_are_named_as_a_cause(write, refused):
    refused(write("a.tsv", "scene\tphase\trmse\n1\ta\tclean\t0.5\n"), "line 2", "as in R")


@pytest.mark.parametrize("typed", ["a\u00a0b", "a b\0\0", "\ufeffa b\u200b"])
def test_labels_that_look_the_same_are_the_same(typed, rows, write, same):
    clean = [row | {"model": "a b"} for row in rows]
    same(rx.read(write("a.jsonl", [clean[0] | {"model": typed}, *clean[1:]])), clean)


def test_a_row_of_averages_is_pointed_out(rows):
    with pytest.warns(UserWarning, match="'Average' count as a scene"):
        rx.from_records([*rows, rows[0] | {"scene": "Average"}])


def test_a_column_that_is_named_for_a_metric_must_exist(rows, refused):
    records = [row | {"rmse_cm": 1} for row in rows]
    refused(records, "no column 'rmse_mc'", "Did you mean", columns={"rmse": "rmse_mc"})


def test_an_empty_budget_may_be_written_like_an_empty_value(rows, same):
    same(rx.from_records([row | {"frame_budget": "#N/A"} for row in rows]))


def test_a_numpy_record_array_is_a_table(rows, same):
    same(rx.from_records(pd.DataFrame(rows).to_records()))
