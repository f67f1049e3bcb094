import datetime
import sys

import openpyxl
import pandas as pd
import pytest

import rpx_xr as rx


@pytest.fixture
def book(tmp_path):
    def book(**sheets):
        workbook = openpyxl.Workbook()
        for name, lines in sheets.items():
            sheet = workbook.create_sheet(name)
            for line in lines:
                sheet.append(line)
        workbook.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return book


@pytest.fixture
def lines(rows):
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def test_the_table_may_lie_anywhere_on_any_sheet(book, lines, same, refused):
    def path():
        shifted = [[None, *line] for line in lines]
        return book(notes=[["Read me"]], data=[[], ["Title"], *shifted[:9], [], *shifted[9:]])

    same(rx.read(path()))
    lines[9][5] = "oops"
    refused(path(), "sheet 'data', row 13, column 'absrel'")


def test_numbers_keep_their_digits(book):
    values = [1.234567890123456e-12, 0.1234567890123456, 1e200, 123456789.1234567]
    lines = [["scene", "phase", "x"], *([n, 0, value] for n, value in enumerate(values))]
    cube = rx.read(book(data=lines), metrics=["x"])
    assert cube.sel(phase="0").values.ravel().tolist() == values


def test_a_column_of_labels_may_mix_types(book):
    labels = ["007", 7, 1.5, datetime.date(2024, 1, 2), datetime.datetime(2024, 1, 2, 3, 4)]
    cube = rx.read(book(data=[["scene", "phase", "rmse"], *([label, 0, 1] for label in labels)]))
    assert cube.scene.values.tolist() == ["007", "1.5", "2024-01-02", "2024-01-02 03:04:00", "7"]


@pytest.mark.parametrize("value", ["#DIV/0!", "=1+1", datetime.date(2024, 1, 5)])
def test_errors_uncomputed_formulas_and_dates_are_no_values(value, book, lines, refused):
    lines[3][5] = value
    refused(book(data=lines), "row 4, column 'absrel'")


def test_an_error_is_never_dropped_and_matters_only_where_it_is_read(book, lines, refused, same):
    path = book(data=lines, other=[["#REF!"]])
    workbook = openpyxl.load_workbook(path)
    workbook["other"]["A1"].value, workbook["other"]["A1"].data_type = "#SPILL!", "e"
    workbook.save(path)
    same(rx.read(path))
    lines[3][5] = "#DIV/0!"
    refused(book(data=lines), "'#DIV/0!'", "--na", missing="drop")


def test_two_sheets_of_records_are_not_averaged(book, lines, refused):
    refused(book(one=lines, two=lines), "'one', 'two'")


def test_merged_cells_do_not_make_an_unnamed_model(rows, tmp_path, refused):
    pd.DataFrame(rows).set_index(["model", "absrel"]).to_excel(tmp_path / "book.xlsx")
    refused(tmp_path / "book.xlsx", "row 3", "merged cells")


def test_a_stray_cell_far_away_is_refused_before_it_is_allocated(book, lines, refused):
    path = book(data=lines)
    workbook = openpyxl.load_workbook(path)
    workbook["data"]["XFD1048576"] = 1
    workbook.save(path)
    refused(path, "XFD1048576", "limit")


def test_the_extra_is_named_and_pyarrow_is_not_needed(book, lines, refused, monkeypatch):
    path = book(data=lines)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert rx.read(path).count() == 96
    monkeypatch.setitem(sys.modules, "fastexcel", None)
    refused(path, "pip install fastexcel")
