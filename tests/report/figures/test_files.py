import subprocess
import sys

import matplotlib
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.image import imread

import rpx_xr as rx
from rpx_xr.report.figures import write_figures


@pytest.fixture(scope="module")
def records():
    return rx.simulate(n_models=2, n_scenes=10, rng=0)


@pytest.fixture(scope="module")
def cube(records):
    return rx.from_records(records)


def test_pdfs_are_fit_for_a_journal_and_repeat(cube, tmp_path):
    results, before = rx.analyze(cube, rng=0, n_resamples=50), matplotlib.rcParams.copy()
    paths = write_figures(results, tmp_path / "new" / "folder")
    assert sorted(paths) == sorted((tmp_path / "new" / "folder").iterdir())
    assert [path.name.removesuffix("_T1.pdf") for path in paths] == [
        "robustness",
        "leaderboard",
        "changes",
        "means",
        "mean-ranks",
        "differences",
        "jedi-by-phase",
        "robustness-paired",
        "transitions",
        "scene-map",
    ]
    for content in (path.read_bytes() for path in paths):
        assert b"/FontFile2" in content and b"/Type3" not in content
    assert matplotlib.rcParams["pdf.fonttype"] == before["pdf.fonttype"] == 3
    for path in write_figures(results["comparison"], tmp_path):
        assert path.read_bytes() == (paths[0].parent / path.name).read_bytes()


def test_a_figure_saved_from_python_is_fit_for_a_journal_too(cube, tmp_path):
    figure = rx.plot.jedi_by_phase(rx.jedi(cube)).figure
    figure.savefig(tmp_path / "own.pdf")
    pyplot.close(figure)
    content = (tmp_path / "own.pdf").read_bytes()
    assert b"/FontFile2" in content and b"/Type3" not in content
    assert matplotlib.rcParams["pdf.fonttype"] == 3


def test_task_labels_give_safe_distinct_names(records, tmp_path):
    tasks = ["../up", "UP", "up", "///", "é" * 300]
    cube = rx.from_records(
        pd.concat([records.assign(task=task) for task in tasks]),
        bounds={"rmse": (0, 2)},
        accept=["spelling"],
    )
    paths = write_figures(rx.jedi(cube), tmp_path, format="png")
    assert sorted(paths) == sorted(tmp_path.iterdir())
    assert len({path.name.casefold() for path in paths}) == len(tasks)
    assert imread(paths[0]).shape[1] == 1020


def test_one_phase_without_windows_has_no_empty_figure(records, tmp_path):
    cube = rx.from_records(
        records[records.phase == "clean"].drop(columns=["phase", "task"]), minimize=["silog"]
    )
    paths = write_figures(rx.analyze(cube, rng=0, n_resamples=50), tmp_path, format="png")
    assert [path.stem for path in paths] == [
        "leaderboard",
        "means",
        "mean-ranks",
        "differences",
        "scene-map",
    ]


def test_missing_glyphs_give_one_note(records, tmp_path):
    named = records.assign(model=records.model.map({"model-01": "模型", "model-02": "मॉडल"}))
    means = rx.means(rx.from_records(named))
    figure = rx.plot.means(means).figure
    for write in (
        lambda: write_figures(means, tmp_path),
        lambda: figure.savefig(tmp_path / "a.png"),
    ):
        with pytest.warns(UserWarning) as caught:
            write()
        assert [each.message.note.code for each in caught] == ["missing_glyphs"]
    pyplot.close(figure)


def test_sensitivity_figures(cube, tmp_path):
    scores = rx.sensitivity.of_scores(cube, n_samples=16, n_resamples=50, rng=0)
    names = [path.name for path in write_figures(scores, tmp_path)]
    assert names == ["sobol_T1.pdf", "elasticities_T1.pdf"]


def test_a_refusal_leaves_the_old_figures(cube, tmp_path):
    old = tmp_path / "robustness_T1.pdf"
    old.write_text("old")
    (tmp_path / "transitions_T1.pdf").mkdir()
    summary = rx.summarize(cube)
    with pytest.raises(rx.RpxError, match="transitions_T1"):
        write_figures(summary, tmp_path)
    with pytest.raises(rx.RpxError, match="robustness_T1"):
        write_figures(summary, old)
    with pytest.raises(rx.RpxError, match="jpg"):
        write_figures(summary, tmp_path, format="jpg")
    assert old.read_text() == "old" and len(list(tmp_path.iterdir())) == 2


def test_writing_needs_no_pyplot(tmp_path):
    program = """
import sys, rpx_xr as rx
from rpx_xr.report.figures import write_figures
assert write_figures(rx.jedi(rx.from_records(rx.simulate(rng=0))), sys.argv[1])
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
