"""Which figures a result has, and drawing them to bytes or files without pyplot or a screen."""

import io
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator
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
from rpx_xr.report.datasets import is_sensitivity
from rpx_xr.report.figures import phases, rankings
from rpx_xr.report.figures.canvas import PAGE_ROWS, TRUETYPE, FittedFigure
from rpx_xr.report.figures.rows import MOST_SERIES, TOP
from rpx_xr.report.figures.scenes import scene_map
from rpx_xr.report.figures.sensitivity import elasticities, sobol
from rpx_xr.report.figures.text import MISSING_GLYPH, one_glyph_warning
from rpx_xr.report.results import UNNAMED_TASK, Results, Runs
from rpx_xr.report.sensitivity import as_result

LARGE_BOARD = 30
# Rows take most of the time, so beyond this many tasks only `rank-ranges` has all of them.
MANY_TASKS = 12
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
    "pdf": {"CreationDate": None},
    "svg": dict.fromkeys(("Creator", "Date", "Format", "Type")),
    "png": {},
}


class Picture(NamedTuple):
    name: str
    task: Any
    draw: Callable[..., object]

    def render(self, format: str, dpi: int = 300) -> bytes:
        """An SVG is for a web page, so it owes nothing to this machine's settings or fonts."""
        for_page = format == "svg"
        with matplotlib.style.context(_SETTINGS, after_reset=for_page), warnings.catch_warnings():
            if for_page:
                warnings.filterwarnings("ignore", f"{MISSING_GLYPH}|.*currently does not support")
            figure, file = FittedFigure(dpi=dpi), io.BytesIO()
            self.draw(ax=figure.add_subplot())
            # To place an empty label, matplotlib would measure the ticks again and again.
            for axis in (axis for ax in figure.axes for axis in (ax.xaxis, ax.yaxis)):
                if not axis.label.get_text():
                    axis.set_label_coords(0, 0)
            # Laid out here, since savefig would draw it all one more time to do so.
            ConstrainedLayoutEngine().execute(figure)
            figure.set_layout_engine(None)
            Figure.savefig(figure, file, format=format, dpi=dpi, metadata=_METADATA[format])
            return file.getvalue()


def pictures(runs: Runs, top: int = TOP) -> Iterator[Picture]:
    """One task's figures, the most useful first, leaving out those that would be empty."""

    def has(group: str, variable: str, *dims: str) -> bool:
        return bool(np.isfinite(runs.of(group, variable, *dims)).any())

    def picture(name: str, plot: Callable[..., object], **options: Any) -> Picture:
        return Picture(name, runs.task, partial(plot, runs, **options))

    quality, n_ranked = runs[rankings.quality_of(runs)[0]], len(runs.ranked())
    if np.isfinite(quality + runs["phi"]).any():
        yield picture("robustness", rankings.robustness)
    if n_ranked > 1:
        yield picture("leaderboard", rankings.leaderboard, top=top)
    if changed := has("means", "overall_change", "metric"):
        yield picture("changes", phases.changes, top=top)
    if has("means", "phase_mean", "phase", "metric"):
        yield picture("means", phases.means, top=top)
    if n_ranked > LARGE_BOARD:
        yield picture("rank-ranges", rankings.leaderboard, compact=True, top=None)
    if n_ranked > 1 and has("comparison", "difference", "other"):
        yield picture("differences", rankings.differences, top=top)
    if has("summary", "jedi_phase", "phase"):
        yield picture("jedi-by-phase", phases.jedi_by_phase, top=top)
    if changed and len(runs.rules.phases) - 1 > MOST_SERIES:
        yield picture("overall-change", phases.changes, overall=True, top=top)
    if np.isfinite(quality + runs["phi_paired"]).any():
        yield picture("robustness-paired", rankings.robustness, statistic="phi_paired")
    if has("summary", "transition_phi", "transition"):
        yield picture("transitions", phases.transitions, top=top)
    if runs.cube is not None:
        best = partial(scene_map, runs.take([runs.is_partial.argmin()]), top=min(top, PAGE_ROWS))
        yield Picture("scene-map", runs.task, best)


def of_sensitivity(result: object) -> Iterator[Picture]:
    result = as_result(result)
    for task in np.ravel(result["task"]).tolist() if "task" in result.coords else [None]:
        own = result.sel(task=[task]) if "task" in result.dims else result
        for plot, variable in ((sobol, "total_order"), (elasticities, "elasticity")):
            if variable in own and own[variable].notnull().any():
                yield Picture(plot.__name__, task, partial(plot, own))


def write_figures(results: object, folder: PathLike, *, format: str = "pdf") -> list[Path]:
    """Write each task's figures as `FIGURE_TASK.pdf` or `.png`, and return their paths.

    `results` come from `analyze` or `sensitivity.of_scores`. The scene map is of the task's best
    run. A figure that would be empty is not written.
    """
    check_choice("format", format, ("pdf", "png"))
    folder = as_path(folder)
    check_writable(folder / f"figure.{format}")
    if is_sensitivity(results):
        every = list(of_sensitivity(results))
    else:
        tasks = Results(results).by_task.values()
        top = LARGE_BOARD if len(tasks) > MANY_TASKS else TOP
        every = [picture for runs in tasks for picture in pictures(runs, top)]
    endings = _endings(dict.fromkeys(picture.task for picture in every))
    paths = [folder / f"{picture.name}{endings[picture.task]}.{format}" for picture in every]
    for path in paths:
        check_writable(path)
    # All are drawn first, so that a failure cannot leave new figures among old ones.
    contents = []
    with one_glyph_warning(), progress("Drawing figures") as report:
        for picture in every:
            contents.append(picture.render(format))
            report(len(contents) / len(every))
    for path, content in zip(paths, contents, strict=True):
        with replacing(path) as file:
            file.write_bytes(content)
    return paths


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
