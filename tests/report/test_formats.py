"""Each format, read back by a program that we did not write."""

import csv
import io
import re
import subprocess

import numpy as np
import pandas as pd
import pytest

import rpx_xr as rx
from rpx_xr.display import visible
from rpx_xr.report import latex_text
from tests.report.reading import Page, from_markdown, numbers


@pytest.mark.parametrize("layout", ["scores", "comparison", "means"])
def test_every_format_has_the_same_columns_and_digits(sweep, written, printed, tables_of, layout):
    results = sweep.sel(task="T1")
    tables, page = tables_of(results, layout), Page(written(results, ".html"))
    lines = printed(results, layout, width=400).out.splitlines()
    headings = [re.split("  +", line) for line in lines if line.startswith("model  ")]
    lines = [line for line in lines if re.match(r"model-\d+  ", line)]
    assert len(lines) == sum(map(len, tables))
    in_markdown = []
    for table, heading in zip(tables, headings, strict=True):
        assert any(table.equals(other) for other in page.tables)
        assert [title for title in heading[1:] if title != "95% CI"] == list(table)
        for model, cells in table.iterrows():
            assert numbers(lines.pop(0)) == numbers(model, *cells)
            in_markdown += [(model, number) for number in numbers(*cells)]

    source = re.sub(r"\$\{\\times\}10\^\{(.*?)\}\$", r"e\1", written(results, ".tex", layout))
    source = re.sub(r"\$\{(.)\}\$", r"\1", source).replace("--", "–")
    # A row may continue on a second line, and in a second tabular.
    rows = re.findall(r"^(model-\d+) &(.*\n(?: &.*\n)?)", source, re.MULTILINE)
    in_latex = [(model, number) for model, row in rows for number in numbers(row)]
    assert sorted(in_latex) == sorted(in_markdown)


@pytest.mark.parametrize("layout", [None, "means", "tasks"])
def test_csv_holds_the_table_to_the_last_digit(sweep, tmp_path, layout):
    rx.write_report(sweep, tmp_path / "board.CSV", layout=layout)
    expected = rx.table(sweep, layout=layout).replace("", np.nan)
    exact = dict.fromkeys(expected.select_dtypes(float), lambda text: float(text or "nan"))
    found = pd.read_csv(tmp_path / "board.CSV", converters=exact)
    pd.testing.assert_frame_equal(found, expected, check_exact=True, check_dtype=False)


def test_csv_keeps_names_for_excel_and_runs_none(written):
    risky = ["=1+1", "+x", "-x", "@x", "\tx", "\rx", " =x", "＝x"]
    harmless = ['a,"b"\n=c', "a\r=b", "模型", "a=b"]
    cube = rx.from_records(rx.simulate(n_models=12, n_scenes=8, rng=0))
    summary = rx.summarize(cube)
    assert written(summary[["phi", "status"]], ".csv").startswith("model,")
    text = written(summary.assign_coords(model=risky + harmless), ".csv")
    assert text.startswith("\ufeffmodel,")
    _, *rows = csv.reader(io.StringIO(text[1:], newline=""))
    assert {row[0] for row in rows} == {*(f"'{name}" for name in risky), *harmless}


def test_a_bad_suffix_or_layout_or_a_failure_leaves_files_alone(sweep, tmp_path):
    with pytest.raises(rx.RpxError, match=r"\.json, \.csv, \.md, \.tex, \.html.*save"):
        rx.write_report(sweep, tmp_path / "board.nc")
    (tmp_path / "board.md").write_text("old")
    for results, layout, cause in (
        (None, None, "results must come from"),
        (sweep, "task", "Did you mean 'tasks'"),
        (sweep["summary"], "means", "no means"),
    ):
        with pytest.raises(rx.RpxError, match=cause):
            rx.write_report(results, tmp_path / "board.md", layout=layout)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("layout", [None, "means"])
def test_markdown_names_stay_text(awkward, names, written, layout):
    page = from_markdown(written(awkward, ".md", layout))
    tags = {tag for tag, _ in page.tags} - {"table", "thead", "tbody", "tr", "th", "td"}
    assert tags <= {"h2", "p", "ul", "li", "strong", "em"}
    assert {name for table in page.tables for name in table.index} == set(map(visible, names))
    assert set(page.tables[0].get("worst phase", page.tables[0].columns[1:4])) <= {
        "10³",
        "10⁴",
        "a_&%",
    }


@pytest.mark.parametrize("name", ["- a", "1. a", "2) a", "> a", "# a", "~~a~~", "a\\", "![a](b)"])
def test_a_name_that_opens_a_markdown_note_stays_text(sweep, written, name):
    summary = sweep["summary"].to_dataset().sel(model=["model-03"], task="T1")
    page = from_markdown(written(summary.assign_coords(model=[name]), ".md"))
    tags = [tag for tag, _ in page.tags]
    assert set(tags[tags.index("ul") + 1 :]) == {"li"} and page.tables[0].index[0] == name


@pytest.fixture
def typeset(tmp_path, program):
    """A function from LaTeX source to pdfLaTeX's log and the text on the pages."""
    pdflatex, pdftotext = program("pdflatex"), program("pdftotext")

    def run(source, packages="booktabs"):
        (tmp_path / "paper.tex").write_text(
            rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
            f"\n{source}\n\\end{{document}}",
            encoding="utf-8",
        )
        command = [pdflatex, "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
        log = (tmp_path / "paper.log").read_text(errors="replace")
        assert done.returncode == 0, log[-2000:]
        for fault in ("Missing character", "Float too large", "multiply defined"):
            assert fault not in log
        text = subprocess.check_output([pdftotext, "-raw", "paper.pdf", "-"], cwd=tmp_path)
        return log, "".join(text.decode().split())

    return run


def test_latex_compiles_with_awkward_names_and_booktabs_alone(awkward, written, typeset):
    _, text = typeset(written(awkward, ".tex") + written(awkward, ".tex", "means"))
    for piece in ("&50%#1{x}$y$", r"\input{nowhere}", "<b>x</b>|pipe|", "[U+6A21]", "a--b"):
        assert piece in text
    assert "from103." in text
    assert text.count("x") > 140
    assert f"{rx.table(awkward)['j_min'].max():.3f}" in text


def test_latex_sets_any_character(typeset):
    codes = [*range(0x500), *range(0x1E00, 0x2300), *range(0xFB00, 0xFB07), 0xFF04, 0x1F600]
    cells = [latex_text.escape(chr(code) * 2) for code in codes]
    _, text = typeset(latex_text.MISSING_GLYPH + "\n".join(rf"x\\ {cell}" for cell in cells))
    assert "[U+1F600][U+1F600]" in text and "ßß" in text


def test_a_long_latex_table_loses_no_row_and_fits_the_page(analyzed, written, typeset):
    records = rx.simulate(n_models=80, n_scenes=30, phi=0.3, rng=0)
    results = analyzed(records[(records["model"] > "model-20") | (records["scene"] < "scene-004")])
    log, text = typeset(written(results, ".tex"), "booktabs,graphicx")
    assert "Overfull" not in log
    assert all(f"model-{number:02}0." in text for number in range(21, 81))
    assert "×10−" in text and "Continued" in text and "3ofthe30scenes" in text
    numbers = re.findall(r"Table(\d+):", text)
    assert len(numbers) - len(set(numbers)) == text.count("Continued")


def test_latex_takes_more_tables_than_can_wait(sweep, written, typeset):
    summary = rx.summarize(sweep["cube"]["value"].sel(task=["T1"] * 60))
    _, text = typeset(written(summary.assign_coords(task=[f"t{n}" for n in range(60)]), ".tex"))
    assert "Table60:Taskt59:" in text


def test_a_wide_latex_table_loses_no_column(quiz, written, typeset):
    means = rx.means(rx.from_records(quiz(20, 19, 10), maximize=["right"], baseline="p0"))
    log, text = typeset(written(means, ".tex"), "booktabs,graphicx")
    assert "Overfull" not in log and text.count("[") == 20 * (20 + 19)
