"""The files that a command writes, and what they may replace."""

import hashlib
import os
import sys
import tempfile
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from rpx_xr.cli.arguments import COMMANDS
from rpx_xr.cube.recorded import recorded
from rpx_xr.cube.seeds import SEED
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError, count, listing
from rpx_xr.files import as_path, check_writable, fingerprint, reporting_failure
from rpx_xr.io.archive import save_over
from rpx_xr.io.archive.board import NoCubeError, StoredBoard
from rpx_xr.io.archive.header import ForeignFileError
from rpx_xr.io.archive.losses import LostCells, lost_cells, lost_results
from rpx_xr.report import authorship, write_report
from rpx_xr.report.appearance import Appearance

_REMEDY = "choose another name, or pass --overwrite."
_MOST_NAMES = 5  # in a message


class Outputs:
    """Made before anything is read, so that a long job fails before its work and not after it."""

    def __init__(self, options: Namespace) -> None:
        self._options = options
        self._streams: list[Path] = []
        files = {}
        for output in options.outputs:
            path = as_path(output)
            is_stream = _is_stream(path)
            suffix = _stream_format(path) if is_stream else path.suffix.lower()
            if suffix not in (suffixes := COMMANDS[options.command].suffixes):
                raise RpxError(
                    f"--output {output}: the suffix picks the format, and must be one of "
                    f"{', '.join(suffixes)}."
                )
            if is_stream and suffix != ".nc":
                self._streams.append(path)
            else:
                check_writable(output)
                files[path.resolve()] = path
        if options.figures is not None:
            check_writable(Path(options.figures, f"figure.{options.figure_format}"))
        # An archive that another command writes from now on has cells that this one never saw.
        self._archives = {p: fingerprint(p) for p in files.values() if p.suffix.lower() == ".nc"}
        self._reports = [path for path in files.values() if path not in self._archives]
        for path in self._reports:
            self._refuse_foreign(path)

    def __bool__(self) -> bool:
        return bool(self._options.outputs) or self._options.figures is not None

    def refuse_losses(self, *read: Tasks, with_cube: bool = False) -> None:
        """No output replaces an input's records, nor an archive that has a cell which it lacks.

        `read` is all that the command has read. Its archives will hold the first one's results,
        and its cube too if `with_cube`.
        """
        inputs = (entry for tasks in read for entry in recorded(tasks.attrs, "inputs", list))
        digests = {entry["sha256"] for entry in inputs}
        # A report of ours can itself be read as records, under another name or through a pipe.
        for path in filter(self._is_guarded, self._reports):
            if hashlib.sha256(_content(path)).hexdigest() in digests:
                raise RpxError(f"The output {path} would overwrite records: {_REMEDY}")
        for path in filter(self._is_guarded, self._archives):
            _refuse_lost_cells(path, read[0], with_cube)

    def write(self, results: Any, layout: str | None = None) -> None:
        """Archives come first, because they can remake the rest."""
        options = self._options
        if options.figures is not None:
            # Only now, since matplotlib's first import scans the fonts and writes to the home
            # folder, which a command that draws nothing must not do.
            from rpx_xr.report.figures import figure_files, write_figures

            # Which figures there are depends on the results, so they cannot be tested earlier.
            appearance = Appearance.of(**options.display)
            for path in figure_files(results, options.figures, options.figure_format, appearance):
                self._refuse_foreign(path)
        for path, seen in self._archives.items():
            save_over(results, path, seen)
        for path in self._reports:
            write_report(results, path, layout=layout, **options.display)
        for path in self._streams:
            with tempfile.TemporaryDirectory() as folder:
                report = Path(folder, f"report{_stream_format(path)}")
                write_report(results, report, layout=layout, **options.display)
                _append(path, report.read_bytes())
        if options.figures is not None:
            write_figures(results, options.figures, format=options.figure_format, **options.display)

    def _is_guarded(self, path: Path) -> bool:
        """Whether the path holds something that must not be lost unasked."""
        with reporting_failure(path):
            return not self._options.overwrite and path.is_file() and path.stat().st_size > 0

    def _refuse_foreign(self, path: Path) -> None:
        if not self._is_guarded(path):
            return
        content = _content(path)
        if content.strip() and not authorship.is_ours(content, path.suffix.lower()):
            raise _not_ours(path)


def _not_ours(path: Path) -> RpxError:
    return RpxError(
        f"The output {path} would overwrite records or other work: the file there is not known as "
        f"an unedited output of rpx-xr. To go on, {_REMEDY}"
    )


def _content(path: Path) -> bytes:
    with reporting_failure(path):
        return path.read_bytes()


def _is_standard_output(path: Path) -> bool:
    """As /dev/stdout is. A plain file that the shell has also redirected to is only a file."""
    with suppress(OSError, ValueError, AttributeError):
        return path.is_symlink() and os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    return False


def _is_stream(path: Path) -> bool:
    """Whether a report is added to it, and replaces nothing: a device, or GitHub's step summary."""
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    with reporting_failure(path):
        is_summary = bool(summary) and os.path.realpath(path) == os.path.realpath(str(summary))
        return is_summary or _is_standard_output(path) or path.is_char_device()


def _stream_format(path: Path) -> str:
    return path.suffix.lower() or ".md"


def _append(path: Path, content: bytes) -> None:
    with reporting_failure(path):
        if _is_standard_output(path):  # Opened anew, it would not share the table's position.
            sys.stdout.flush()
            sys.stdout.buffer.write(content)
        else:
            with path.open("ab") as stream:
                stream.write(b"\n" + content if stream.seekable() and stream.tell() else content)


def _refuse_lost_cells(path: Path, new: Tasks, with_cube: bool) -> None:
    try:
        old = StoredBoard(path, lazy=False).whole()
    except NoCubeError:
        if lost := lost_results(path, new):
            raise RpxError(
                f"The output {path} would lose the archive's results for "
                f"{listing(lost, _MOST_NAMES)}: {_REMEDY}"
            ) from None
        return
    except ForeignFileError:
        raise _not_ours(path) from None
    except RpxError as error:
        raise RpxError(f"{error} So what writing it would lose is not known: {_REMEDY}") from None
    cells = lost_cells(old, new if with_cube else None)
    if cells.n_lost:
        advice = (
            "To keep them, name the archive as an input too, with no option that drops them. Or"
            if with_cube
            else "These results hold no cells, so"
        )
        raise RpxError(f"The output {path} would lose {_described(cells)}. {advice} {_REMEDY}")


def _described(cells: LostCells) -> str:
    example = ", ".join(f"{name} {label!r}" for name, label in cells.example.items())
    text = f"{cells.n_lost:,} of the archive's {count(cells.n_cells, 'cell')}, such as {example}"
    kinds = list(cells.labels)
    if cells.n_lost == cells.n_cells:  # Every label goes, so one kind says enough.
        kinds = [SEED if SEED in kinds else "model"]
    gone = "; ".join(f"{kind} {listing(cells.labels[kind], _MOST_NAMES)}" for kind in kinds)
    return f"{text}. Nothing would be left of {gone}" if gone else text
