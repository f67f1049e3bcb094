"""What an output may replace. The records are synthetic."""

import io
import shutil
import sys
from pathlib import Path

import matplotlib.figure
import pandas as pd
import pytest
import xarray as xr

import rpx_xr as rx
from rpx_xr.cli.arguments import COMMANDS
from rpx_xr.report import authorship
from tests.cli.conftest import RECORDS, files
from tests.io.archive.objects import FORMAT_2, seeded

OLD, NEW = (RECORDS.query(f"model {sign} 'model-03'") for sign in ("!=", "=="))


@pytest.fixture
def refused(run):
    def refused(line, *words):
        before = files()
        out, err = run(line, 2)
        assert (out, files()) == ("", before)
        assert all(word in err for word in (*words, "--overwrite")), err

    return refused


@pytest.fixture
def board(run):
    OLD.to_csv("old.csv", index=False)
    NEW.to_csv("new.csv", index=False)
    run("means old.csv -o board.nc")


@pytest.mark.parametrize("output", ["./records.csv", "link.md", "link.nc", "hard.json", "b.csv"])
def test_no_output_replaces_records(output, refused):
    for link in ("link.md", "link.nc"):
        Path(link).symlink_to("records.csv")
    Path("hard.json").hardlink_to("records.csv")
    NEW.to_csv("b.csv")
    refused(f"means records.csv -o fresh.md -o {output}", Path(output).name)


def test_nor_those_that_came_through_a_pipe(refused, monkeypatch):
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("records.csv").read_bytes()))
    )
    refused("means - -o records.csv", "records")


def test_nor_those_that_need_an_archives_options(run, refused):
    for name, rows in {"old.csv": OLD, "new.csv": NEW}.items():
        rows.rename(columns={"scene": "item"}).to_csv(name)
    NEW.rename(columns={"scene": "item"}).to_json("new.json", orient="records")
    run("means old.csv --column scene=item -o board.nc")
    for name in ("old.csv", "new.csv", "new.json", "records.csv"):
        refused(f"means board.nc -o {name}", "records")
    refused("check old.csv --against board.nc -o new.csv", "records")


def test_nor_those_whose_scene_is_in_their_path(run, refused):
    for scene, rows in RECORDS.groupby("scene"):
        rows.drop(columns="scene").to_csv(f"{scene}.csv")
    run("means 'scene-{scene}.csv' -o board.nc")
    refused("means board.nc -o scene-001.csv", "records")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("x.csv", "question,language,correct\nq1,en,1\nq1,de,0\n"),
        ("x.csv", "system;item;bleu\na;s;0,3\n"),
        ("x.csv", "model,scene,score_low,score\na,s,0.1,0.3\n"),
        ("x.csv", "question,price_low,price_high,score\nq,1,2,0.3\n"),
        ("x.csv", "model,score,score_low,score_high,notes\na,0.2,0.1,0.3,\n"),
        ("x.csv", "model,n_eff,n_dropped,rank_estimate\na,1,2,3\n"),
        ("x.csv", "model,math: score,math: score_low,math: score_high\na,0.2,0.1,0.3\n"),
        ("x.csv", "name,role\nAda,author\n"),
        ("x.json", '{"name": "mine", "rpx_xr_version": "0.1.0"}'),
        ("x.json", '["results", "provenance"]'),
        ("x.md", "# My paper\n"),
        ("x.md", "## Runs\n\n| model | acc |\n| :-- | --: |\n| a | 1 |\n"),
        ("x.tex", "\\documentclass{article}\n"),
        ("x.html", "<!DOCTYPE html>\n<p>Computed by rpx-xr and by hand.</p>"),
        ("x.nc", "stale\n"),
        ("x.csv", "posterior,n_eff,seconds\nfunnel,120,3\n"),
        ("x.csv", "question,correct\na,True\nb,False\n"),
        ("x.json", '[{"question": "q", "correct": 1}]'),
        ("x.json", '{"results": [{"question": "q", "correct": 1}]}'),
    ],
)
def test_nor_any_file_of_someones_own(name, text, refused):
    Path(name).write_text(text)
    Path("link.md").symlink_to(name)
    for output in (name, "link.md"):
        refused(f"means records.csv -o {output}", output)


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF4"])
def test_nor_another_programs_netcdf(format, run, refused):
    xr.Dataset({"rain": ("day", [1.5, 0])}).to_netcdf("rain.nc", format=format)
    refused("means records.csv -o rain.nc", "rain.nc")
    run("means records.csv -o rain.nc --overwrite")
    assert rx.read("rain.nc").sizes["model"] == 3


def test_nor_another_programs_junit(refused):
    Path("junit.xml").write_text('<?xml version="1.0"?>\n<testsuites name="pytest tests"/>')
    refused("check records.csv --against records.csv -o junit.xml", "junit.xml")


@pytest.mark.parametrize("name", ["a.md", "a.tex", "a.html"])
def test_nor_a_report_that_someone_has_worked_on(name, run, refused):
    run(line := f"means records.csv -o {name}")
    text = Path(name).read_text()
    for edited in (f"Mine.\n\n{text}", f"{text}\nMine.\n", text.replace("model-01", "Ours")):
        Path(name).write_text(edited)
        refused(line, name)
    Path(name).write_text(text.rstrip(), newline="\r\n")  # as git and editors leave it
    run(line)


def test_nor_a_report_that_was_read_as_records(run, refused):
    run("means records.csv -o a.csv")
    options = "--column scene=metric --metrics phase_mean"
    refused(f"means a.csv {options} -o a.csv", "a.csv")


@pytest.mark.parametrize("format", ["pdf", "png"])
def test_figures_replace_their_own_files_alone(format, run, refused):
    Path("figures").mkdir()
    matplotlib.figure.Figure().savefig(f"figures/mine.{format}")
    mine = Path(f"figures/mine.{format}").read_bytes()
    line = f"means records.csv --metrics rmse --figures figures --figure-format {format}"
    run(line)
    run(line)
    assert Path(f"figures/mine.{format}").read_bytes() == mine
    Path(f"figures/means_T1.{format}").write_bytes(mine)
    refused(f"{line} -o fresh.nc", f"means_T1.{format}")


@pytest.mark.parametrize("old", sorted((FORMAT_2 / "reports").iterdir()), ids=lambda p: p.name)
def test_what_was_written_before_there_were_marks_is_known_too(old):
    assert authorship.is_ours(old.read_bytes(), old.suffix)
    if old.suffix == ".md":
        assert not authorship.is_ours(old.read_bytes() + b"\nWe conclude that it works.\n", ".md")


def test_an_empty_file_is_no_loss(run):
    names = ("a.csv", "a.json", "a.md", "a.nc")
    for name in names:
        Path(name).touch()
    run("means records.csv -o " + " -o ".join(names))
    assert all(Path(name).stat().st_size for name in names)


def test_reports_are_added_to_a_step_summary(run, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary := Path("step_summary_1").absolute()))
    summary.write_text("Built.")
    run(f"means records.csv -o {summary} -o a.md")
    assert summary.read_text() == "Built.\n" + Path("a.md").read_text()


def test_a_report_replaces_one_of_another_kind(run):
    rx.write_report(rx.summarize(rx.read("records.csv")), "a.csv")
    for line in ("means --layout tasks", "sensitivity --statistic phi --n-samples 16", "means"):
        run(f"{line} records.csv -o a.csv -o a.json")
    assert "phase_mean" in Path("a.csv").read_text()


def test_a_folder_may_hold_its_own_reports(run):
    line = "summarize . -o a.csv -o a.json -o a.nc"
    first = run(line).out
    run("means . -o b.csv")
    out, err = run(line)
    assert out == first and all(name in err for name in ("a.csv", "a.json", "b.csv"))


def test_the_first_command_does_not_destroy_a_model_added_since(board, run, refused):
    run("means old.csv -o board.nc")
    run("means board.nc new.csv -o board.nc")
    refused("means old.csv -o board.nc", "'model-03'")
    run("means old.csv -o board.nc --overwrite")
    assert rx.read("board.nc").sizes["model"] == 2


@pytest.mark.parametrize(
    ("line", "lost"),
    [
        ("means new.csv", "model-01"),
        ("means board.nc --metrics rmse", "absrel"),
        ("means old.csv --exclude phase=clutter --phases clean interaction", "clutter"),
        ("means old.csv --exclude phase=clutter", "clutter"),
        ("means board.nc --exclude phase=clutter", "clutter"),
        ("means board.nc --exclude scene=scene-007", "scene-007"),
        ("sensitivity board.nc", "model-01"),
    ],
)
def test_an_archive_is_not_replaced_with_less(line, lost, board, refused):
    refused(f"{line} -o board.nc", f"'{lost}'")


@pytest.mark.parametrize("flags", ["", "board.nc --replace"])
@pytest.mark.parametrize(
    ("lost", "n_cells"),
    [
        ("scene > 'scene-005'", 2 * 15 * 3 * 4),
        ("model == 'model-02' and phase == 'clean'", 20 * 4),
        ("model == 'model-02' and phase == 'clean' and scene == 'scene-011'", 4),
    ],
)
def test_nor_with_fewer_cells_of_the_same_runs(lost, n_cells, flags, board, refused):
    OLD.query(f"not ({lost})").to_csv("few.csv", index=False)
    refused(f"means few.csv {flags} -o board.nc", f" {n_cells} of ")


def test_nor_with_fewer_seeds(run, refused):
    for seeds in ([1, 2], [2], [3]):
        seeded("a", seeds).to_csv(f"seeds{seeds[0]}.csv", index=False)
    run("means seeds1.csv --maximize acc -o board.nc")
    for inputs in (
        "seeds2.csv --maximize acc",
        "board.nc --average seed",
        "board.nc --where seed=2",
    ):
        refused(f"means {inputs} -o board.nc", "seed '1'")
    run("means board.nc seeds3.csv -o board.nc")
    run("means board.nc seeds2.csv --replace -o board.nc")
    assert rx.read("board.nc")["seed_label"].values.tolist() == [["1", "2", "3"]]


def test_seeds_take_the_place_of_their_average_in_a_released_archive(run):
    shutil.copyfile(FORMAT_2 / "seeds.nc", "board.nc")
    pd.concat([seeded(model, [1, 2]) for model in ("a", "bb")]).to_csv("seeds.csv", index=False)
    run("means seeds.csv --bounds acc=1:0 -o board.nc")
    assert rx.read("board.nc").sizes["seed"] == 2


def test_nor_are_cells_that_were_saved_under_another_name(refused):
    rx.save(rx.read("records.csv").to_dataset(name="accuracy"), "mine.nc")
    refused("means records.csv -o mine.nc", "'accuracy'")


def test_nor_is_an_archive_of_results_alone(board, run, refused):
    run("sensitivity old.csv --n-samples 16 -o alone.nc")
    for command in ("sensitivity", "means"):
        refused(f"{command} new.csv -o alone.nc", "'model-01 on T1'")
    run("sensitivity records.csv --n-samples 16 -o alone.nc")


@pytest.mark.parametrize("dim", ["model", "task", "scene"])
def test_an_archive_without_labels_is_scored_and_kept_but_cannot_grow(dim, board, run, refused):
    rx.save(rx.read("old.csv").drop_vars(dim), "bare.nc")
    run("means bare.nc -o bare.nc")
    refused("means new.csv -o bare.nc", "cells")
    assert repr(dim) in run("means bare.nc new.csv", 2).err


def test_a_phase_that_was_always_empty_is_no_loss(run):
    for _ in range(2):
        run("means records.csv --exclude phase=clutter -o board.nc")


def test_nor_through_a_link_nor_when_it_cannot_be_read(board, refused):
    Path("link.md").symlink_to("board.nc")
    refused("means board.nc -o link.md", "link.md")
    Path("cut.nc").write_bytes(Path("board.nc").read_bytes()[:2000])
    refused("means old.csv -o cut.nc")


def test_an_archive_is_replaced_with_other_windows_or_more_runs(board, run):
    run("means board.nc --bounds rmse=0:9 -o board.nc -o ./board.nc")
    run("means records.csv -o board.nc")


def test_a_command_does_not_undo_another_that_wrote_meanwhile(board, run, monkeypatch):
    class SlowPipe(io.BytesIO):
        def read(self, size=-1):
            if not self.tell():
                rx.save(rx.read(["board.nc", "new.csv"]), "board.nc")
            return super().read(size)

    piped = SlowPipe(NEW.assign(model="other").to_csv().encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
    run("means board.nc - -o board.nc", 2)
    assert "model-03" in rx.read("board.nc")["model"]


# What each command needs besides its inputs, or else is quicker with.
SETTINGS = {
    "check": "--against own.csv",
    "plan": "--difference 0.05",
    "sensitivity": "--n-samples 16",
}
BOARDS = {
    "phases": (RECORDS.query("scene < 'scene-009'"), "--metrics rmse"),
    "one phase, seeds and a group": (
        pd.concat([seeded(model, [1, 2]) for model in ("a", "bb")]).query("phase == 'en'"),
        "--bounds acc=1:0 --overall --percent --rename a=Ours",
    ),
}


@pytest.mark.parametrize("board", BOARDS)
@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_may_write_over_its_own_outputs_in_every_format(run, name, board):
    (rows, options), command = BOARDS[board], COMMANDS[name]
    rows.to_csv("own.csv", index=False)
    line = f"{name} own.csv {options} {SETTINGS.get(name, '')}"
    line += " --n-resamples 50" * ("n_resamples" in command.settings)
    # The page is slow to draw, and is the same for each command that has it.
    suffixes = [suffix for suffix in command.suffixes if suffix != ".html" or name == "compare"]
    run(line + "".join(f" -o report{suffix}" for suffix in suffixes))
    quick = "".join(f" -o report{suffix}" for suffix in suffixes if suffix != ".html")
    for layout in [f" --layout {layout}" for layout in command.layouts[1:]] + [""]:
        run(line + layout + quick)
    assert ".html" not in suffixes or authorship.is_ours(Path("report.html").read_bytes(), ".html")


@pytest.mark.parametrize(
    ("line", "metric"),
    [("check own.csv --against own.csv", "loss"), ("sensitivity own.csv", "score")],
)
def test_a_report_whose_column_is_named_like_the_metric_is_no_records(run, line, metric):
    RECORDS[["model", "scene", "phase"]].assign(**{metric: RECORDS["absrel"]}).to_csv("own.csv")
    line += f" --bounds {metric}=0:1 -o report.csv"
    assert run(line).out == run(line).out
