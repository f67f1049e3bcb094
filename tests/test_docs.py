"""Every example in the README and the manual runs, each page in an empty folder of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import rpx_xr as rx
from rpx_xr.cli.arguments import parse

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def script_of(page):
    """One program, so that a page's blocks share their names and their files."""
    steps = ["import pathlib as _pathlib, subprocess as _subprocess"]
    for language, title, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title:
            steps.append(f"_pathlib.Path({title!r}).write_text({text!r}, encoding='utf-8')")
        elif language == "python":
            steps.append(text)
        elif language == "sh":
            steps.append(f"_subprocess.run(['bash', '-ec', {text!r}], check=True)")
    return "\n".join(steps) if len(steps) > 1 else None


def run(page, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        [sys.executable, "-c", script_of(page)],
        cwd=folder,
        env=os.environ | {"PATH": path, "MPLBACKEND": "agg", "COLUMNS": "80"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page)], ids=lambda p: p.name)
def test_examples_run_and_print_what_the_page_shows(page, tmp_path):
    printed = " ".join(run(page, tmp_path).split())
    for language, title, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "text" and not title:
            for line in text.splitlines():
                assert line.strip() in ("...", "…") or " ".join(line.split()) in printed


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    names = [*rx.__all__, *rx.plot.__all__, *rx.sensitivity.__all__]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", reference)] == []


@pytest.mark.parametrize("command", ["summarize", "compare", "sensitivity"])
def test_the_reference_has_every_option(command, capsys):
    with pytest.raises(SystemExit):
        parse([command, "--help"])
    options = set(re.findall(r"--[a-z-]+", capsys.readouterr().out))
    reference = (ROOT / "docs" / "command.md").read_text(encoding="utf-8")
    assert options <= set(re.findall(r"--[a-z-]+", reference))
