import csv
import io
import re

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import rpx_xr as rx


@pytest.fixture
def text(rows, write):
    return write("clean.csv", rows).read_text("utf-8")


def european(text):
    return text.replace(",", ";").replace(".", ",")


def rewritten(text, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(csv.reader(io.StringIO(text)))
    return out.getvalue()


def with_column(text, name, value):
    header, *lines = text.splitlines()
    return "\n".join([f"{name},{header}", *(f"{value},{line}" for line in lines)])


def joined(text, between=""):
    lines = text.splitlines(keepends=True)
    return "".join([*lines[:20], between, lines[0], *lines[20:]])


SAVED_AS = {
    "no final newline": str.rstrip,
    "carriage returns": lambda text: text.replace("\n", "\r"),
    "doubled carriage returns": lambda text: text.replace("\n", "\r\r\n"),
    "rows of separators": lambda text: text.replace("\n", "\n,,,,,,,,\n"),
    "rows of spaces": lambda text: text.replace("\n", "\n  \n"),
    "title": lambda text: 'Results, by scene\n\n"by phase\n' + text,
    "title with an open quote": lambda text: '"Results\n' + text,
    "separator line": lambda text: "sep=;\n" + european(text),
    "index": lambda text: with_column(text, "", "0"),
    "decimal commas": european,
    "quoted decimal commas": lambda text: re.sub(r"0\.(\d+)", r'"0,\1"', text),
    "tabs and decimal commas": lambda text: european(text).replace(";", "\t"),
    "semicolons": lambda text: text.replace(",", ";"),
    "bars": lambda text: text.replace(",", "|"),
    "spaces": lambda text: text.replace(",", " , "),
    "quoted": lambda text: rewritten(text, quoting=csv.QUOTE_ALL),
    "quoted after spaces": lambda text: rewritten(text, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "newlines in a field": lambda text: with_column(text, "note", '"one\nscene,phase\n""3"""'),
    "newline in the header": lambda text: with_column(text, '"a\nnote"', "x"),
    "inches": lambda text: with_column(text, "screen", '5" wide'),
    "unused column twice": lambda text: with_column(text, "note,note", "x,y"),
    "trailing separators": lambda text: text.replace("\n", ",\n"),
    "trailing in the header": lambda text: text.replace("\n", ",\n", 1),
    "trailing in the rows": lambda text: text.replace("\n", ",\n").replace(",\n", "\n", 1),
    "joined": joined,
    "joined with marks": lambda text: "\ufeff" + joined(text, "\ufeff"),
}


@pytest.mark.parametrize("change", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_as_people_save_it(change, text, write, same):
    path = write("records.csv", change(text))
    same(rx.read(path))


def test_pandas_index_columns(rows, tmp_path, same):
    pd.DataFrame(rows).reset_index().to_csv(tmp_path / "records.csv")
    same(rx.read(tmp_path / "records.csv"))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text(' ,;"\n\tab#', max_size=5), min_size=3, max_size=3),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_the_csv_module_writes_comes_back(write, pieces, delimiter, quoting):
    records = [(piece, f"{n}{piece}.", "clean", n / 4, piece) for n, piece in enumerate(pieces)]
    out = io.StringIO()
    header = ("before", "scene", "phase", "rmse", "after")
    csv.writer(out, delimiter=delimiter, quoting=quoting).writerows([header, *records])
    cube = rx.read(write("records.csv", out.getvalue()))
    assert cube.scene.values.tolist() == [record[1] for record in records]
    assert cube.sel(phase="clean").values.ravel().tolist() == [0, 0.25, 0.5]


@pytest.mark.parametrize("line", [2, 20, 49])
@pytest.mark.parametrize("ending", ["\n", ",\n", ",note\n"])
@pytest.mark.parametrize("old, new", [(".", ","), (",T1", "")], ids=["long", "short"])
def test_a_ragged_row_is_never_shifted_or_padded(line, ending, old, new, text, write, refused):
    lines = text.splitlines()
    lines[line - 1] = lines[line - 1].replace(old, new, 1)
    path = write("records.csv", ending.join([*lines, ""]))
    # Where the first row alone is odd, the second is the first to disagree.
    named = 3 if (line, ending) == (2, ",\n") else line
    refused(path, f"line {named}:", "ragged", missing="drop")


def test_lines_are_counted_through_titles_gaps_and_quoted_newlines(write, refused):
    text = 'Title\n\nscene,phase,rmse,note\na,clean,1,"x\ny"\n\nb,clean,oops,\n'
    refused(write("records.csv", text), "line 7, column 'rmse'", "'oops'")


def test_a_joined_file_with_other_columns_is_refused(text, write, refused):
    swapped = text.replace("absrel,rmse", "rmse,absrel")
    refused(write("records.csv", text + swapped), "line 50")


def test_a_repeated_column_is_refused(text, write, refused):
    refused(write("records.csv", with_column(text, "RMSE ", "1")), "line 1", "'rmse' is repeated")


def test_an_open_quote_is_refused(text, write, refused):
    refused(write("records.csv", text.replace("\nb,", '\n"b,', 1)), "line 26", "not closed")


@pytest.mark.parametrize(
    "body",
    [
        'scene,phase,rmse\na,clean,"1,234"\nb,clean,12\n',
        'scene,phase,rmse\na,clean,"1,234.5"\nb,clean,0.5\n',
        "scene;phase;rmse\na;clean;1.234,5\nb;clean;0,5\n",
        "scene;phase;rmse\na;clean;1.234\nb;clean;0,5\nc;clean;0,25\n",
        "scene;phase;rmse\na;clean;1 234\nb;clean;0,5\n",
        "scene\tphase\trmse\na\tclean\t1,234\nb\tclean\t2,345\n",
    ],
)
def test_thousands_separators_are_never_guessed(body, write, refused):
    refused(write("records.csv", body), "line 2", "not a number")


def test_a_semicolon_makes_the_comma_decimal(write):
    cube = rx.read(
        write("records.csv", "scene;phase;x\na;0,0;1,234\na;1,0;−1,5e-3\n"), metrics=["x"]
    )
    assert cube.values.ravel()[:2].tolist() == [1.234, -0.0015]


def as_r_writes(text, quote, separator, note):
    header, *lines = (
        line.split(",") + note[at > 0 :][:1] for at, line in enumerate(text.splitlines())
    )
    named = ([f"{quote}{at}{quote}", *line] for at, line in enumerate(lines, 1))
    return "\n".join(map(separator.join, [header, *named]))


@pytest.mark.parametrize("note", [[], ["note", ""]])
@pytest.mark.parametrize("quote, separator", [('"', "\t"), ("", "\t"), ('"', ",")])
def test_rs_row_names_shift_no_column(quote, separator, note, text, write, same):
    same(rx.read(write("records.tsv", as_r_writes(text, quote, separator, note))))


def test_a_field_too_many_is_no_row_name_without_evidence(write, refused):
    refused(write("a.csv", "scene,phase,rmse\n1,clean,0,5\n2,clean,0,25\n"), "line 2", "ragged")
    refused(write("a.tsv", "scene\trmse\tx\n1\t7\t0.5\t\n2\t8\t0.5\t\n"), "as in R")


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("is_indexed", [True, False])
def test_a_header_of_several_rows_is_named(suffix, is_indexed, rows, tmp_path, refused):
    table = pd.DataFrame(rows).groupby(["model", "scene", "phase"])[["absrel", "rmse"]]
    table, path = table.agg(["mean", "std"]), tmp_path / f"records.{suffix}"
    table = table if is_indexed else table.reset_index()
    (table.to_csv if suffix == "csv" else table.to_excel)(path)
    refused(path, "several rows")


@pytest.mark.parametrize("n_between", [0, 40])
@pytest.mark.parametrize("is_last", [True, False])
def test_two_stray_quotes_swallow_no_rows(n_between, is_last, text, write, refused, origin):
    notes = ["note", "x", '"open', *["x"] * n_between, 'shut"', *["x"] * 48]
    pairs = zip(text.splitlines(), notes, strict=False)
    path = write("a.csv", "\n".join(",".join(pair if is_last else pair[::-1]) for pair in pairs))
    refused(path, "line 3, column 'note'", "--accept multiline")
    assert origin(rx.read(path, accept=["multiline"], reduce="mean"))["n_rows"] == 47 - n_between


def test_a_first_row_that_looks_like_a_zlib_stream(write):
    path = write("a.csv", "scene,phase,rmse\nx^2,clean,1\nx^2,clean,2\n")
    assert rx.read(path).sel(scene="x^2").max() == 1.5


def test_a_quoted_field_may_span_blocks(write, refused):
    text = "scene,note,phase,rmse\n" + ('a,"' + "words\n" * 1_000_000 + '",clean,1\n') * 2
    assert rx.read(write("a.csv", text + "b,,clean,2\n"), reduce="mean").sum() == 3
    refused(write("a.csv", text + "b,,clean,oops\n"), "line 2000004,", reduce="mean")


def test_numbered_rows_without_a_header_for_their_numbers(rows, write, same):
    same(rx.read(write("a.csv", pd.DataFrame(rows).to_csv(index_label=False))))


@pytest.mark.parametrize("text", ["scene,^x$\na,1.5\nb,2\n", "scene;^x$\na;1,5\nscene;^x$\nb;2\n"])
def test_a_name_is_never_a_pattern(text, write):
    assert rx.read(write("a.csv", text), metrics=["^x$"]).values.ravel().tolist() == [1.5, 2]


@pytest.mark.parametrize("other", ["987", "2.345"])
def test_a_point_that_may_part_thousands_is_a_doubt_among_semicolons(other, write, refused):
    text = f"scene;x\na;{other}\nb;1.234\n"
    refused(write("a.csv", text), "'x'", "--accept decimal", metrics=["x"])
    assert rx.read(write("a.csv", text), metrics=["x"], accept=["decimal"]).min() == 1.234
    assert rx.read(write("a.csv", text + "c;1.25\n"), metrics=["x"]).min() == 1.234


@pytest.mark.parametrize("second", ["scene,loss,acc", "loss,scene,acc", "scene,acc"])
def test_a_second_header_is_named_even_under_a_filter(second, write, refused):
    path = write("a.csv", f"scene,acc,loss\n1,0.5,2\n{second}\n2,3,0.5\n")
    refused(path, "line 3", "second header", maximize=["acc"], where={"scene": [1, 2]})


@pytest.mark.parametrize(
    "text",
    [
        "map\t1\t0.5\nmap\t2\t0.4\nmap\tall\t0.45\n",
        "1,0.5\n2,0.4\n",
        "1,0.5\n2,0.4\nscene,map\n3,0.1\n",
    ],
)
def test_rows_without_a_header_above_them_are_refused(text, write, refused):
    refused(write("a.csv", text), "no header", maximize=["map"])


@pytest.mark.parametrize("block_bytes", [8, 2**20])
def test_two_runs_that_were_joined_end_to_end_are_refused(block_bytes, write, refused, monkeypatch):
    monkeypatch.setattr("rpx_xr.io.readers.text.BLOCK_BYTES", block_bytes)
    path = write("a.csv", "scene,acc\na,0\nb,0\nscene,acc\na,1\nb,1\n")
    refused(path, "--average", "line 2", "line 5", maximize=["acc"])
    assert rx.read(path, maximize=["acc"], average=["part of the file"]).mean() == 0.5
