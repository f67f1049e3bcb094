"""The files that a command writes, and what they may replace."""

import hashlib
import re
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rpx_xr.cli.arguments import COMMANDS
from rpx_xr.errors import RpxError, listing
from rpx_xr.files import as_path, check_writable, fingerprint, is_hdf5

if TYPE_CHECKING:
    from rpx_xr.cube.tasks import Tasks

_REMEDY = "choose another name, or pass --overwrite."
# A report in CSV has an estimate with its limits, Φ's scenes, or ranks; in JSON, its provenance.
_COLUMNS = rb'"?([^\n]{1,300}?)"?,"?\1_low"?,"?\1_high"?|n_eff,n_dropped|rank_estimate'
_REPORT = re.compile(rb'[^{[\n][^\n]*,(?:%b),|\{.*"rpx_xr_version":' % _COLUMNS, re.DOTALL)


class Outputs:
    """Made before anything is read, so that a long job fails before its work and not after it."""

    def __init__(self, options: Namespace) -> None:
        self._options = options
        suffixes = COMMANDS[options.command].suffixes
        for output in options.outputs:
            if Path(output).suffix.lower() not in suffixes:
                raise RpxError(
                    f"--output {output}: the suffix picks the format, and must be one of "
                    f"{', '.join(suffixes)}."
                )
            check_writable(output)
        if options.figures is not None:
            check_writable(Path(options.figures, f"figure.{options.figure_format}"))
        paths = list({as_path(name).resolve(): as_path(name) for name in options.outputs}.values())
        # An archive that another command writes from now on has runs that this one never saw.
        self._archives = {path: fingerprint(path) for path in paths if path.suffix.lower() == ".nc"}
        self._reports = [path for path in paths if path not in self._archives]

    def __bool__(self) -> bool:
        return bool(self._archives or self._reports) or self._options.figures is not None

    def refuse_losses(self, *read: "Tasks", with_cube: bool = False) -> None:
        """No output replaces records, nor an archive unless it holds all that the archive does.

        `read` is all that the command has read. Its archives will hold the first one's results,
        and its cube too if `with_cube`.
        """
        for path in (*self._archives, *self._reports):
            if self._options.overwrite or not path.is_file():
                continue
            if is_hdf5(path):
                _refuse_lost_runs(path, read[0] if path in self._archives else None, with_cube)
            elif any(_is_records(path, tasks) for tasks in read):
                raise RpxError(f"The output {path} would overwrite records: {_REMEDY}")

    def write(self, results: Any, layout: str | None = None) -> None:
        """Archives come first, because they can remake the rest."""
        for path, seen in self._archives.items():
            from rpx_xr.io.archive import save_over

            save_over(results, path, seen)
        for path in self._reports:
            from rpx_xr.report import write_report

            write_report(results, path, layout=layout, **self._options.display)
        if self._options.figures is not None:
            from rpx_xr.report.figures import write_figures

            write_figures(
                results,
                self._options.figures,
                format=self._options.figure_format,
                **self._options.display,
            )


def _is_records(path: Path, tasks: "Tasks") -> bool:
    """Whether `tasks` came from its bytes, by any name or pipe, or it is a table but no report."""
    from rpx_xr.cube.recorded import recorded, recorded_protocol
    from rpx_xr.io.paths import RECORD_SUFFIXES, record_suffix
    from rpx_xr.io.records import holds_records

    target = path.resolve()
    # A line of any page of prose can pass for a header.
    is_table = record_suffix(target) in RECORD_SUFFIXES
    if is_table and holds_records(target, recorded_protocol(tasks.attrs)):
        return True
    content = target.read_bytes()
    # Under other options, any table of numbers may be records.
    if is_table and re.search(rb"(?i)\d|true|false", content) and not _REPORT.match(content):
        return True
    digest = hashlib.sha256(content).hexdigest()
    return any(entry["sha256"] == digest for entry in recorded(tasks.attrs, "inputs", list))


def _refuse_lost_runs(path: Path, new: "Tasks | None", with_cube: bool) -> None:
    from rpx_xr.io.archive.board import NoCubeError, lost_by_replacing, lost_results

    cube = new if with_cube else None
    cause = "These results hold no cube:" if cube is None else "Name it as an input too,"
    try:
        lost = lost_by_replacing(path, cube)
    except NoCubeError:
        lost, cause = lost_results(path, new), "It holds results alone:"
    except RpxError as error:
        raise RpxError(f"{error} So what writing it would lose is not known: {_REMEDY}") from None
    for kind, labels in lost.items():
        names = listing((f"{label} on {task}" for label, task in labels), 5)
        raise RpxError(
            f"The output {path} would lose the archive's {kind} {names}. {cause} {_REMEDY}"
        )
