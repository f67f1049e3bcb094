"""Every figure of a result, as files."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rpx_xr.errors import check_choice
from rpx_xr.files import PathLike, as_path, check_writable, replacing
from rpx_xr.report.columns import UNNAMED_TASK
from rpx_xr.report.figures import gallery
from rpx_xr.report.results import Results, is_sensitivity


def write_figures(results: object, folder: PathLike, *, format: str = "pdf") -> list[Path]:
    """Write each task's figures as `FIGURE_TASK.pdf` or `.png`, and return their paths.

    `results` come from `analyze` or `sensitivity.of_scores`. The scene map is of the task's best
    run. A figure that would be empty is not written.
    """
    check_choice("format", format, ("pdf", "png"))
    folder = as_path(folder)
    check_writable(folder / f"figure.{format}")
    if is_sensitivity(results):
        pictures = list(gallery.of_sensitivity(results))
    else:
        found = Results.of(results)
        pictures = [each for task in found.tasks for each in gallery.of_results(found, task)]
    endings = _endings(dict.fromkeys(picture.task for picture in pictures))
    paths = [folder / f"{picture.name}{endings[picture.task]}.{format}" for picture in pictures]
    # All are drawn first, so that a failure cannot leave new figures among old ones.
    contents = [picture.render(format) for picture in pictures]
    for path in paths:
        check_writable(path)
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
