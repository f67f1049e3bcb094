"""Writing a file so that it is either whole or as it was."""

import os
import shutil
import signal
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from rpx_xr.errors import RpxError

PathLike = str | os.PathLike[str]
Fingerprint = tuple[int, ...]

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# So much of a file's name goes into those of its helper files. At four bytes a character, that
# leaves room for their endings within the usual limit of 255 bytes.
_NAME_CHARACTERS = 40
# The lock is held for an instant, so one that lasts this long was left by a killed process.
_LOCK_SECONDS, _POLL_SECONDS = 10, 0.01


class ChangedError(RpxError):
    """Another program wrote the file while this one was making its replacement."""


class _Terminated(SystemExit):
    """SIGTERM, as an exception that lets a write be undone."""


def as_path(path: PathLike) -> Path:
    """`path` as a Path, with `~` expanded."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or not text or "\0" in text:
        shown = repr(text) if isinstance(text, str) else f"a {type(path).__name__}"
        raise RpxError(f"path must be a file's name, as a str or Path, not {shown}.")
    # Path.expanduser raises on a name such as "~draft.nc".
    return Path(os.path.expanduser(text))  # noqa: PTH111


def is_archive(path: Path) -> bool:
    """Whether a file is named or begins as an archive does. A pipe is not looked into."""
    if path.suffix.lower() in (".nc", ".nc4"):
        return True
    with suppress(OSError):
        if path.is_file():
            with path.open("rb", buffering=0) as file:
                return file.read(len(HDF5_SIGNATURE)) == HDF5_SIGNATURE
    return False


def fingerprint(file: PathLike | int) -> Fingerprint:
    """What tells a file's versions apart: its inode, size and time. () if it is absent."""
    try:
        status = os.stat(file if isinstance(file, int) else as_path(file))  # noqa: PTH116
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


def check_writable(path: PathLike) -> None:
    """Refuse a path that cannot become a file, so that a long job can fail before it starts."""
    with reporting_failure(path):
        target = _target(path)
        if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
            raise RpxError(f"Cannot write {path}: it is a folder. Give a file's name.")
        if target.is_symlink() or (target.exists() and not target.is_file()):
            raise RpxError(f"Cannot write {path}: it is not a regular file. Choose another path.")
        folder = next((parent for parent in target.parents if parent.exists()), None)
        if folder is None:  # On Windows, not even the root of a path need exist.
            raise RpxError(f"Cannot write {path}: there is no drive or share {target.anchor}.")
        if not folder.is_dir():
            raise RpxError(f"Cannot write {path}: {folder} is not a folder. Choose another path.")
        for place in (target, folder):
            if place.exists() and not os.access(place, os.W_OK):
                raise RpxError(
                    f"Cannot write {path}: {place} is read-only. "
                    "Change its permissions or choose another path."
                )


@contextmanager
def replacing(path: PathLike, seen: Fingerprint | None = None) -> Iterator[Path]:
    """Yield an empty temporary file beside `path`, and rename it over `path` on success.

    Missing folders are made, a symbolic link is followed, and an existing file's permissions are
    kept. Any exception, or SIGTERM, leaves things as they were. The temporary name ends in `.tmp`,
    so that what a killed process leaves is never read as an input. If `path` no longer has the
    fingerprint `seen`, it stays, and this raises ChangedError.
    """
    check_writable(path)
    with _unwinding_on_sigterm(), reporting_failure(path), ExitStack() as undo:
        target = _target(path)
        for folder in reversed(target.parents):
            if not folder.exists():
                undo.callback(_remove_if_empty, folder)
                folder.mkdir(exist_ok=True)
        temporary = _hidden_beside(target, f"{uuid.uuid4().hex[:12]}.tmp")
        undo.callback(temporary.unlink, missing_ok=True)
        # A private file's new contents must not be readable while they are written either.
        temporary.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        with nullcontext() if seen is None else _unchanged(target, seen):
            temporary.replace(target)
        undo.pop_all()


@contextmanager
def _unchanged(target: Path, seen: Fingerprint) -> Iterator[None]:
    """Test the fingerprint, and keep others from doing so until the file has been renamed."""
    lock = _hidden_beside(target, "lock")
    for _ in range(round(_LOCK_SECONDS / _POLL_SECONDS)):
        with suppress(FileExistsError):
            lock.touch(exist_ok=False)
            break
        time.sleep(_POLL_SECONDS)
    try:
        if fingerprint(target) != seen:
            raise ChangedError(
                f"Another command wrote {target} while this one was at work, and its results would "
                "be lost. Run this command again."
            )
        yield
    finally:
        lock.unlink(missing_ok=True)


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Where SIGTERM would end the process, let it do so only after the block has cleaned up."""

    def unwind(number: int, frame: object) -> None:
        raise _Terminated(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if isinstance(sys.exception(), _Terminated):
            signal.raise_signal(signal.SIGTERM)


def _target(path: PathLike) -> Path:
    return Path(os.path.realpath(as_path(path)))


def _hidden_beside(target: Path, ending: str) -> Path:
    return target.with_name(f".{target.name[:_NAME_CHARACTERS]}.{ending}")


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def reporting_failure(path: PathLike) -> Iterator[None]:
    """Turn a system error inside the block into ours, which names `path` as what is written."""
    try:
        yield
    except OSError as error:
        raise RpxError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Check the name, the folder's permissions and the free space."
        ) from error
