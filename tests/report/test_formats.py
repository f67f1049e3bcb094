"""CSV, Markdown and LaTeX, each read back by a program that we did not write."""

import csv
import io
import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import rpx_xr as rx
from rpx_xr.display import visible
from rpx_xr.report import latex, latex_text, markdown
from rpx_xr.report.delimited import csv_text


def test_csv_holds_the_table_to_the_last_digit(sweep, tmp_path):
    rx.write_report(sweep, tmp_path / "board.CSV")
    expected = rx.table(sweep).replace("", np.nan)
    found = pd.read_csv(tmp_path / "board.CSV", dtype=str)
    for name in expected.select_dtypes("number"):
        found[name] = found[name].map(float)
    pd.testing.assert_frame_equal(found, expected, check_exact=True, check_dtype=False)


def test_csv_text_is_no_formula_and_numbers_are_untouched():
    risky = ["=1+1", "+x", "-x", "@x", "\tx", "\rx", " =x", "＝x"]
    harmless = ['a,"b"\n=c', "a\r=b", "模型", "a=b"]
    frame = pd.DataFrame({"=name": risky + harmless, "value": -1e-34})
    header, *rows = csv.reader(io.StringIO(csv_text(frame), newline=""))
    assert header == ["'=name", "value"]
    assert rows == [[name, "-1e-34"] for name in [*(f"'{name}" for name in risky), *harmless]]


def test_a_bad_suffix_or_a_failure_leaves_files_alone(sweep, tmp_path):
    with pytest.raises(rx.RpxError, match=r"\.json, \.csv, \.md, \.tex, \.html.*save"):
        rx.write_report(sweep, tmp_path / "board.nc")
    (tmp_path / "board.md").write_text("old")
    with pytest.raises(rx.RpxError, match="results must come from"):
        rx.write_report(None, tmp_path / "board.md")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def _inlines(text):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    return [token.children for token in tokens if token.type == "inline"]


def test_markdown_names_stay_text(awkward, names):
    inlines = _inlines(markdown.render(awkward))
    kinds = {child.type for children in inlines for child in children}
    assert kinds == {"text", "strong_open", "strong_close"}
    texts = ["".join(child.content for child in children) for children in inlines]
    assert all(texts.count(visible(name)) == 2 for name in names)
    assert texts[0] == "Task t_1 #|模"
    assert any("p_#}: phases 10³, 10⁴, a_&%;" in text and "r$_% 0 → 2" in text for text in texts)


@pytest.mark.parametrize("text", ["- a", "1. a", "2) a", "> a", "# a", "~~a~~", "a\\", "![a](b)"])
def test_markdown_notes_stay_text(text):
    ((only,),) = _inlines(f"- {markdown.escape(text)}")
    assert only.content == text


def test_the_best_of_each_score_in_each_task_is_bold(sweep):
    frame = rx.table(sweep)
    sections = {
        "**{}**": markdown.render(sweep).split("## ")[1:],
        r"\textbf{{{}}}": latex.render(sweep).split(r"\begin{table*}")[1:],
    }
    for bold, tables in sections.items():
        for text, (_, own) in zip(tables, frame.groupby("task"), strict=True):
            assert text.count("**") / 2 + text.count(r"\textbf") == 3
            for name in ("phi", "phi_paired", "j_min"):
                best = own.loc[own[name].idxmax()]
                line = next(line for line in text.splitlines() if best["model"] in line)
                assert bold.format(f"{best[name]:.3f}") in line
                assert f"[{best[f'{name}_low']:.3f}, " in line
            assert "Protocol rpx" in text and "100 resamples of scenes (seed 0)" in text
        assert "model-03: " in tables[0] and "n/a" in tables[0]


@pytest.fixture
def typeset(tmp_path):
    """A function from LaTeX source to pdfLaTeX's log and the text on the pages."""
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("pdflatex or pdftotext is not installed")

    def run(source, packages="booktabs"):
        (tmp_path / "paper.tex").write_text(
            rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
            f"\n{source}\n\\end{{document}}",
            encoding="utf-8",
        )
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
        log = (tmp_path / "paper.log").read_text(errors="replace")
        assert done.returncode == 0, log[-2000:]
        for fault in ("Missing character", "Float too large", "multiply defined"):
            assert fault not in log
        text = subprocess.check_output(["pdftotext", "-raw", "paper.pdf", "-"], cwd=tmp_path)
        return log, "".join(text.decode().split())

    return run


def test_latex_compiles_with_awkward_names_and_booktabs_alone(awkward, typeset):
    _, text = typeset(latex.render(awkward))
    for piece in ("&50%#1{x}$y$", r"\input{nowhere}", "<b>x</b>|pipe|", "[U+6A21]", "a--b"):
        assert piece in text
    assert "phases103,104," in text
    assert text.count("x") > 140
    assert f"{rx.table(awkward)['j_min'].max():.3f}" in text


def test_latex_sets_any_character(typeset):
    codes = [*range(0x500), *range(0x1E00, 0x2300), *range(0xFB00, 0xFB07), 0xFF04, 0x1F600]
    cells = [latex_text.escape(chr(code) * 2) for code in codes]
    _, text = typeset(latex_text.MISSING_GLYPH + "\n".join(rf"x\\ {cell}" for cell in cells))
    assert "[U+1F600][U+1F600]" in text and "ßß" in text


def test_a_long_latex_table_loses_no_row_and_fits_the_page(analyzed, typeset):
    records = rx.simulate(n_models=80, n_scenes=30, phi=0.3, rng=0)
    results = analyzed(records[(records["model"] > "model-20") | (records["scene"] < "scene-004")])
    log, text = typeset(latex.render(results), "booktabs,graphicx")
    assert "Overfull" not in log
    assert all(f"model-{number:02}0." in text for number in range(21, 81))
    assert "×10−" in text and "Continued" in text and "needsatleast5" in text


def test_latex_takes_more_tables_than_can_wait(sweep, typeset):
    summary = rx.summarize(sweep["cube"]["value"].sel(task=["T1"] * 60))
    _, text = typeset(latex.render(summary.assign_coords(task=[f"t{n}" for n in range(60)])))
    assert "Table60:Taskt59." in text
