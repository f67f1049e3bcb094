"""What an output may replace. The records are synthetic."""

import io
import sys
from pathlib import Path

import pytest

import rpx_xr as rx
from tests.cli.conftest import RECORDS, files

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
    refused(f"means records.csv -o fresh.md -o {output}", "records")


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
        ("x.csv", "posterior,n_eff,seconds\nfunnel,120,3\n"),
        ("x.csv", "question,correct\na,True\nb,False\n"),
        ("x.json", '[{"question": "q", "correct": 1}]'),
        ("x.json", '{"results": [{"question": "q", "correct": 1}]}'),
    ],
)
def test_nor_those_of_another_benchmark(name, text, refused):
    Path(name).write_text(text)
    Path("link.md").symlink_to(name)
    for output in (name, "link.md"):
        refused(f"means records.csv -o {output}", "records")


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


@pytest.mark.parametrize("text", ["", "stale\n"])
def test_any_other_file_is_replaced(text, run):
    for name in ("a.csv", "a.json", "a.nc"):
        Path(name).write_text(text)
    run("means records.csv -o a.csv -o a.json -o a.nc")
    assert rx.read("a.nc").sizes["model"] == 3


def test_the_first_command_does_not_destroy_a_model_added_since(board, run, refused):
    run("means old.csv -o board.nc")
    run("means board.nc new.csv -o board.nc")
    refused("means old.csv -o board.nc", "'model-03 on T1'")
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
        ("sensitivity board.nc", "model-01"),
    ],
)
def test_an_archive_is_not_replaced_with_less(line, lost, board, refused):
    refused(f"{line} -o board.nc", f"'{lost} on T1'")


def test_nor_is_an_archive_of_results_alone(board, run, refused):
    run("sensitivity old.csv --n-samples 16 -o alone.nc")
    for command in ("sensitivity", "means"):
        refused(f"{command} new.csv -o alone.nc", "'model-01 on T1'")
    run("sensitivity records.csv --n-samples 16 -o alone.nc")


@pytest.mark.parametrize("dim", ["model", "task", "scene"])
def test_an_archive_without_labels_is_scored_and_kept_but_cannot_grow(dim, board, run, refused):
    rx.save(rx.read("old.csv").drop_vars(dim), "bare.nc")
    run("means bare.nc -o bare.nc")
    refused("means new.csv -o bare.nc", "runs")
    assert f"no {dim!r} labels" in run("means bare.nc new.csv", 2).err


def test_a_phase_that_was_always_empty_is_no_loss(run):
    for _ in range(2):
        run("means records.csv --exclude phase=clutter -o board.nc")


def test_nor_through_a_link_nor_when_it_cannot_be_read(board, refused):
    Path("link.md").symlink_to("board.nc")
    refused("means board.nc -o link.md", "model-01")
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


@pytest.mark.parametrize(
    ("line", "suffixes"),
    [
        ("compare records.csv --n-resamples 50", "html md tex csv json nc"),
        ("means records.csv", "md tex csv json nc"),
        ("summarize records.csv --n-resamples 50 --layout tasks", "md tex csv"),
        ("sensitivity records.csv --n-samples 64", "md tex csv json nc"),
        ("check records.csv --against records.csv", "md csv json xml"),
    ],
)
def test_a_command_may_be_run_again_over_its_own_outputs(run, line, suffixes):
    outputs = " ".join(f"-o report.{suffix}" for suffix in suffixes.split())
    assert run(f"{line} {outputs}").out == run(f"{line} {outputs}").out


@pytest.mark.parametrize(
    ("line", "metric"),
    [("check own.csv --against own.csv", "loss"), ("sensitivity own.csv", "score")],
)
def test_a_report_whose_column_is_named_like_the_metric_is_no_records(run, line, metric):
    RECORDS[["model", "scene", "phase"]].assign(**{metric: RECORDS["absrel"]}).to_csv("own.csv")
    line += f" --bounds {metric}=0:1 -o report.csv"
    assert run(line).out == run(line).out
