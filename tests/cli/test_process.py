"""The command as a process: its imports, streams and signals. The records are synthetic."""

import os
import select
import signal
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

import rpx_xr as rx
from tests.cli.conftest import RECORDS, files

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and terminals")


@pytest.fixture
def start():
    """A function that starts the command in a process, which ends with the test."""
    started = []

    def start(line, stdout=PIPE, stderr=PIPE, **variables):
        variables |= {"TERM": "xterm", "PYTHONPATH": str(Path(rx.__path__[0]).parent)}
        command = [sys.executable, "-m", "rpx_xr", *line.split()]
        started.append(
            subprocess.Popen(command, env=os.environ | variables, stdout=stdout, stderr=stderr)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.parametrize(
    ("line", "spared"),
    [
        ("summarize --help", {"xarray", "numpy", "pandas", "polars", "dask", "matplotlib"}),
        ("summarize records.csv", {"matplotlib", "distributed"}),
    ],
)
def test_a_command_imports_only_what_it_needs(start, line, spared):
    process = start(line, PYTHONPROFILEIMPORTTIME="1")
    _, err = process.communicate(timeout=120)
    imported = {line.split("|")[-1].strip() for line in err.decode().splitlines()}
    assert process.returncode == 0 and "argparse" in imported
    assert not imported & spared


def test_a_failed_check_of_an_archive_exits_with_1(start):
    rx.save(rx.read("records.csv"), "board.nc")
    RECORDS.assign(rmse=RECORDS.rmse + 0.1).to_csv("records.csv", index=False)
    process = start("check records.csv --against board.nc")
    assert process.communicate(timeout=120)[0].startswith(b"Verdict: worse")
    assert process.returncode == 1


def test_redirected_output_is_utf8(start):
    RECORDS.replace({"model-01": "模型"}).to_csv("records.csv", index=False)
    out, _ = start("summarize records.csv", PYTHONIOENCODING="cp1252").communicate(timeout=120)
    assert "Φ" in out.decode() and "模型" in out.decode()


@posix
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -15)])
def test_a_signal_in_mid_sweep_leaves_the_old_file_and_no_other(start, number, status):
    rx.save(rx.from_records(rx.simulate(n_models=400, n_scenes=20, rng=0)), "board.nc")
    before = files()
    screen, terminal = os.openpty()
    with os.fdopen(screen, "rb", 0) as shown, os.fdopen(terminal, "wb") as stream:
        line = "summarize board.nc --n-resamples 50000 --workers 1 -o board.nc -o a.csv"
        process, seen = start(line, stderr=stream), b""
        while b"%" not in seen:  # the progress bar
            assert select.select([shown], [], [], 120)[0], seen
            seen += shown.read(4096)
        process.send_signal(number)
        out, _ = process.communicate(timeout=120)
        while select.select([shown], [], [], 0)[0]:
            seen += shown.read(4096)
    assert (process.returncode, out, files()) == (status, b"", before)
    assert b"Traceback" not in seen


@posix
def test_a_report_may_go_to_standard_output_or_nowhere(start):
    Path("link.csv").symlink_to("/dev/stdout")
    with Path("log").open("wb") as log:
        process = start("means records.csv -o /dev/stdout -o link.csv -o /dev/null", stdout=log)
    assert process.wait(timeout=120) == 0
    markdown, _, rest = Path("log").read_text().partition("model,task,")
    assert markdown.startswith("## ") and "phase_mean" in rest and "-----" in rest


@posix
def test_a_closed_pipe_ends_quietly_once_the_files_are_written(start):
    reader, writer = os.pipe()
    os.close(reader)
    process = start("summarize records.csv -o a.csv", stdout=writer)
    os.close(writer)
    _, err = process.communicate(timeout=120)
    assert (process.returncode, err, Path("a.csv").exists()) == (141, b"", True)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_standard_output_gets_one_message(start):
    with Path("/dev/full").open("wb") as full:
        process = start("means records.csv", stdout=full)
    _, err = process.communicate(timeout=120)
    assert (process.returncode, err.count(b"\n")) == (2, 1) and b"standard output" in err
