"""Which figures a result has, and drawing them without pyplot or a screen."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.layout_engine import ConstrainedLayoutEngine

from rpx_xr.report.figures.board import TOP, chosen
from rpx_xr.report.figures.canvas import PAGE_ROWS, Column
from rpx_xr.report.figures.phases import jedi_by_phase, transitions
from rpx_xr.report.figures.rankings import differences, leaderboard
from rpx_xr.report.figures.scatter import robustness
from rpx_xr.report.figures.scenes import scene_map
from rpx_xr.report.results import Results

_SETTINGS: Any = {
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


@dataclass(frozen=True)
class Picture:
    name: str
    task: Any
    draw: Callable[..., object]

    def render(self, format: str, dpi: int = 300) -> bytes:
        with matplotlib.rc_context(_SETTINGS), io.BytesIO() as file:
            figure = Column(dpi=dpi)
            self.draw(ax=figure.add_subplot())
            # Laid out here, since savefig would draw it all one more time to do so.
            ConstrainedLayoutEngine().execute(figure)
            figure.set_layout_engine(None)
            figure.savefig(file, format=format, dpi=dpi, metadata=_METADATA[format])
            return file.getvalue()


def of_results(results: Results, task: Any, top: int = TOP) -> Iterator[Picture]:
    """One task's figures, leaving out those that would be empty."""
    runs = chosen(results.runs, {"task": task})
    summary = results.summary or xr.Dataset()

    def has(*columns: str) -> bool:
        return set(columns) <= set(runs) and runs[list(columns)].notna().all(axis=1).any()

    def picture(name: str, plot: Callable[..., object], **options: Any) -> Picture:
        return Picture(name, task, partial(plot, results, task=task, **options))

    if has("phi", "j_min"):
        yield picture("robustness", robustness)
    if has("rank_estimate") and runs["rank_estimate"].count() > 1:
        yield picture("leaderboard", leaderboard, top=top)
        yield picture("differences", differences, top=top)
    if "jedi_phase" in summary and has("j_min"):
        yield picture("jedi-by-phase", jedi_by_phase, top=top)
    if has("phi_paired", "j_min"):
        yield picture("robustness-paired", robustness, statistic="phi_paired")
    if (
        "transition_phi" in summary
        and np.isfinite(results.flat(summary["transition_phi"], "transition")[runs.index]).any()
    ):
        yield picture("transitions", transitions, top=top)
    if results.cube is not None and has("j_min"):
        best = {dim: runs[dim].iloc[0] for dim in results.run_dims}
        yield Picture(
            "scene-map", task, partial(scene_map, results.select(**best), top=min(top, PAGE_ROWS))
        )


def of_sensitivity(result: object) -> Iterator[Picture]:
    from rpx_xr.report.figures.sensitivity import elasticities, sobol
    from rpx_xr.sensitivity.tables import as_result

    result = as_result(result)
    for task in np.ravel(result["task"]).tolist() if "task" in result.coords else [None]:
        own = result.sel(task=[task]) if "task" in result.dims else result
        for plot, variable in ((sobol, "total_order"), (elasticities, "elasticity")):
            if variable in own and own[variable].notnull().any():
                yield Picture(plot.__name__, task, partial(plot, own))
