"""The released code, as a peer to time against."""

import functools
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

COMMIT = "ed523ef"


@functools.cache
def _folder() -> tempfile.TemporaryDirectory:
    folder = tempfile.TemporaryDirectory()
    root = Path(__file__).resolve().parents[1]
    packed = subprocess.check_output(["git", "archive", COMMIT, "rpx_xr"], cwd=root)
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        archive.extractall(folder.name, filter="data")
    subprocess.check_call([sys.executable, "-m", "compileall", "-q", folder.name])
    return folder


def released_path() -> Path:
    """A folder that holds the released package. Put it on a child process's PYTHONPATH."""
    return Path(_folder().name)


def released_python(code: str, *arguments: object) -> str:
    """What `code` prints when `rpx_xr` is the released package."""
    return subprocess.check_output(
        [sys.executable, "-P", "-c", code, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(released_path())},
        text=True,
    )
