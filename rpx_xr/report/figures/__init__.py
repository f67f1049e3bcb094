"""Which figures a result has, and drawing them to bytes or files without pyplot or a screen."""

import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from rpx_xr.errors import check_choice
from rpx_xr.files import PathLike, as_path, check_writable, replacing
from rpx_xr.progress import progress
from rpx_xr.report.appearance import Appearance
from rpx_xr.report.authorship import AUTHOR
from rpx_xr.report.datasets import is_sensitivity
from rpx_xr.report.figures.canvas import COLUMN_WIDTH, PAGE_ROWS, PAGE_WIDTH, TRUETYPE, FittedFigure
from rpx_xr.report.figures.grid import MOST_SERIES
from rpx_xr.report.figures.mean_ranks import mean_ranks
from rpx_xr.report.figures.phases import changes, jedi_by_phase, means
from rpx_xr.report.figures.rankings import differences, leaderboard
from rpx_xr.report.figures.robustness import QualityAxis, robustness
from rpx_xr.report.figures.rows import TOP, Names
from rpx_xr.report.figures.scenes import scene_map
from rpx_xr.report.figures.sensitivity import elasticities, sobol
from rpx_xr.report.figures.text import no_glyph_warnings, one_glyph_warning
from rpx_xr.report.figures.transitions import transitions
from rpx_xr.report.results import Results
from rpx_xr.report.runs import UNNAMED_TASK, Runs
from rpx_xr.report.sensitivity import as_result

# A board with more models also gets `rank-ranges`, which has them all on a third of a page.
LARGE_BOARD = 30
# Rows take most of the time, so beyond this many tasks only `rank-ranges` and the figures of a
# group have all of them.
MANY_TASKS = 12
# What journals ask of an image; and for the maps within an SVG, twice a screen's pixels.
PRINT_DPI, PAGE_DPI = 300, 200
_SETTINGS: Any = {
    **TRUETYPE,
    "svg.fonttype": "none",  # the browser draws the text, in whatever script
    "svg.hashsalt": "rpx_xr",
    "savefig.bbox": "standard",
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
}
# Without a date, the same results give the same bytes.
_METADATA = {
    "pdf": {"CreationDate": None, "Creator": AUTHOR},
    "svg": dict.fromkeys(("Creator", "Date", "Format", "Type")),
    "png": {"Software": AUTHOR},
}


class Picture(NamedTuple):
    """A figure that is not yet drawn. `draw` takes `ax`."""

    name: str
    task: Any
    draw: Callable[..., object]

    def render(self, format: str) -> bytes:
        """A PDF or PNG for one column of a paper, or an SVG for the whole width of a web page.

        The SVG owes nothing to this machine's settings or fonts.
        """
        for_page, file = format == "svg", io.BytesIO()
        width, dpi = (PAGE_WIDTH, PAGE_DPI) if for_page else (COLUMN_WIDTH, PRINT_DPI)
        with (
            matplotlib.style.context(_SETTINGS, after_reset=for_page),
            no_glyph_warnings() if for_page else nullcontext(),
        ):
            figure = FittedFigure(width, dpi=dpi)
            self.draw(ax=figure.add_subplot())
            # Laid out here, since savefig would draw it all one more time to do so.
            ConstrainedLayoutEngine().execute(figure)
            figure.set_layout_engine(None)
            # Not FittedFigure's own savefig, which would warn of missing glyphs once a figure.
            Figure.savefig(figure, file, format=format, dpi=dpi, metadata=_METADATA[format])
        return file.getvalue()


def pictures(runs: Runs, top: int = TOP) -> Iterator[Picture]:
    """One task's figures, the most useful first, leaving out those that would be empty."""

    def has(analysis: str, variable: str, *dims: str) -> bool:
        return bool(np.isfinite(runs.variable(analysis, variable, *dims)).any())

    def picture(name: str, plot: Callable[..., object], **options: Any) -> Picture:
        return Picture(name, runs.task, partial(plot, runs, **options))

    quality = runs[QualityAxis.of(runs).statistic]
    # With one score for each model there are no tests, and `means` shows all that is known.
    n_ranked = len(runs.ranked()) if runs.is_tested.any() else 0
    if np.isfinite(quality + runs["phi"]).any():
        yield picture("robustness", robustness)
    if n_ranked > 1:
        yield picture("leaderboard", leaderboard, top=top)
    if changed := has("means", "overall_change", "metric"):
        yield picture("changes", changes, top=top)
    if has("means", "phase_mean", "phase", "metric"):
        yield picture("means", means, top=top)
    if n_ranked > 1 and has("comparison", "mean_rank"):
        yield picture("mean-ranks", mean_ranks, top=top)
    if n_ranked > LARGE_BOARD:
        yield picture("rank-ranges", leaderboard, compact=True, top=None)
    if n_ranked > 1 and has("comparison", "difference", "other"):
        yield picture("differences", differences, top=top)
    if has("summary", "jedi_phase", "phase"):
        yield picture("jedi-by-phase", jedi_by_phase, top=top)
    if changed and len(runs.rules.phases) - 1 > MOST_SERIES:
        yield picture("overall-change", changes, overall=True, top=top)
    if np.isfinite(quality + runs["phi_paired"]).any():
        yield picture("robustness-paired", robustness, statistic="phi_paired")
    if has("summary", "transition_phi", "transition"):
        yield picture("transitions", transitions, top=top)
    if runs.cube is not None and runs.cube["scene_in_task"].sum() > 1:
        best_run = runs.take([runs.is_partial.argmin()])
        yield Picture("scene-map", runs.task, partial(scene_map, best_run, top=min(top, PAGE_ROWS)))


def of_sensitivity(result: object, appearance: Appearance) -> Iterator[Picture]:
    result = as_result(result)
    appearance.check_labels(result)
    for task in np.ravel(result["task"]).tolist() if "task" in result.coords else [None]:
        of_task = result.sel(task=[task]) if "task" in result.dims else result
        # A rename may be for another task, and `plot` would refuse it as matching nothing.
        labels = {str(label) for dim in of_task.coords for label in np.ravel(of_task[dim])}
        names = {old: new for old, new in appearance.names.items() if old in labels}
        for plot, variable in ((sobol, "total_order"), (elasticities, "elasticity")):
            if variable in of_task and of_task[variable].notnull().any():
                yield Picture(plot.__name__, task, partial(plot, of_task, names=names))


def write_figures(
    results: object,
    folder: PathLike,
    *,
    format: str = "pdf",
    names: Names = None,
    percent: bool = False,
    digits: int | None = None,
) -> list[Path]:
    """Write each task's figures as `FIGURE_TASK.pdf` or `.png`, and return their paths.

    `results` come from `analyze` or `sensitivity.of_scores`. The scene map is of the task's best
    run. A figure that would be empty is not written. `names`, `percent` and `digits` are those of
    `write_report`; file names keep the real labels.
    """
    check_choice("format", format, ("pdf", "png"))
    folder, appearance = as_path(folder), Appearance.of(names, percent, digits)
    check_writable(folder / f"figure.{format}")
    files = figure_files(results, folder, format, appearance)
    for path in files:
        check_writable(path)
    # All are drawn first, so that a failure cannot leave new figures among old ones.
    contents = []
    with one_glyph_warning(), progress("Drawing figures") as report:
        for picture in files.values():
            contents.append(picture.render(format))
            report(len(contents) / len(files))
    for path, content in zip(files, contents, strict=True):
        with replacing(path) as file:
            file.write_bytes(content)
    return list(files)


def figure_files(
    results: object, folder: PathLike, format: str, appearance: Appearance
) -> dict[Path, Picture]:
    """The files that `write_figures` writes, each with its figure, which is not yet drawn."""
    if is_sensitivity(results):
        all_pictures = list(of_sensitivity(results, appearance))
    else:
        tasks = Results(results, appearance).by_task.values()
        top = LARGE_BOARD if len(tasks) > MANY_TASKS else TOP
        all_pictures = [
            picture for runs in tasks for picture in pictures(runs, TOP if runs.is_group else top)
        ]
    endings = _endings(dict.fromkeys(picture.task for picture in all_pictures))
    names = (f"{picture.name}{endings[picture.task]}.{format}" for picture in all_pictures)
    return dict(zip(map(as_path(folder).joinpath, names), all_pictures, strict=True))


def _endings(tasks: Iterable[Any]) -> dict[Any, str]:
    """A part of a file name for each task, distinct also where file names ignore case."""
    endings, taken = {}, set()
    for task in tasks:
        words = re.findall(r"\w+", unicodedata.normalize("NFKC", str(task)))
        stem = "" if task in (None, UNNAMED_TASK) else "_" + ("-".join(words)[:50] or "task")
        ending, number = stem, 1
        while ending.casefold() in taken:
            number += 1
            ending = f"{stem}-{number}"
        taken.add(ending.casefold())
        endings[task] = ending
    return endings
