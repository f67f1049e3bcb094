"""The result of `check` for programs: a row for each loss, and JSON."""

from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.notes import parse
from rpx_xr.report import data
from rpx_xr.report.data import recorded_options
from rpx_xr.report.datasets import RunArrays
from rpx_xr.report.labels import report_order

VERDICTS = ("incomplete", "worse", "inconclusive", "no worse", "new")
OF_RUN = ("model", "task", "against", "verdict", "n_shared", "n_units", "n_missing_scenes")
OF_STATISTIC = (
    *("statistic", "metric", "phase", "outcome", "old", "new", "loss", "loss_low", "loss_high"),
    *("margin", "is_share", "p_adjusted", "detectable_loss", "n_cells", "n_missing"),
)
SCENES = ("top_scene", "missing_scene")
MORE_OF_RUN = ("fails", "is_group", "n_seeds", "n_old_seeds", "covers_training")
OF_CHECK = ("n_dropped", "n_old_dropped")

Row = dict[str, Any]


def is_result(result: object) -> TypeGuard[xr.Dataset]:
    return isinstance(result, xr.Dataset) and {"verdict", "outcome", "loss"} <= set(result)


class Checked:
    """A result, or a selection of one, as its runs."""

    def __init__(self, result: xr.Dataset) -> None:
        self.options = recorded_options(result.attrs)
        self.runs = _runs(result)
        self.not_run: list[str] = (
            result["not_run"].item().splitlines() if "not_run" in result else []
        )
        self.counts = {name: int(result[name]) if name in result else 0 for name in OF_CHECK}
        self.needs_all = "all" in self.options.get("require", ())

    @property
    def lacks_models(self) -> bool:
        return self.needs_all and bool(self.not_run)

    @property
    def passed(self) -> bool:
        return not (self.lacks_models or any(run["fails"] for run in self.runs))

    @property
    def verdict(self) -> str:
        """The gravest. A new model that had to be shown no worse has not been."""
        verdicts = [
            "inconclusive" if run["verdict"] == "new" and run["fails"] else run["verdict"]
            for run in self.runs
        ]
        return min(
            verdicts + ["incomplete"] * self.lacks_models, key=VERDICTS.index, default="absent"
        )


def _runs(result: xr.Dataset) -> list[Row]:
    """The gravest verdicts first. Each has its `notes`, and a row for each of its `statistics`."""
    arrays = RunArrays(result, {dim: result.sizes.get(dim, 1) for dim in ("model", "task")})
    columns = {name: arrays.get(name).tolist() for name in (*OF_RUN, "notes", "note_codes")}
    columns |= {name: arrays.get(name, default=False).tolist() for name in MORE_OF_RUN}
    # An archive of results from before `fails` has only the verdicts.
    columns["fails"] = (
        arrays.get("fails", default=False) | np.isin(columns["verdict"], VERDICTS[:2])
    ).tolist()
    is_used = arrays.get("n_cells", "statistic") + arrays.get("n_missing", "statistic") > 0
    runs = []
    for place in np.flatnonzero(arrays.get("verdict") != "absent"):
        run, used = {name: columns[name][place] for name in (*OF_RUN, *MORE_OF_RUN)}, is_used[place]
        losses = {name: arrays.get(name, "statistic")[place, used] for name in OF_STATISTIC}
        for name in (*SCENES, "top_loss"):
            losses[name] = arrays.get(name, "statistic", "place")[place, used]
        values = zip(*(column.tolist() for column in losses.values()), strict=True)
        rows = [run | dict(zip(losses, row, strict=True)) for row in values]
        for row in rows:
            row |= {name: [scene for scene in row[name] if scene != ""] for name in SCENES}
        notes = parse(columns["notes"][place], columns["note_codes"][place])
        runs.append(run | {"statistics": rows, "notes": notes})
    runs.sort(key=lambda run: report_order(run["task"], bool(run["is_group"])))
    return sorted(runs, key=lambda run: VERDICTS.index(run["verdict"]))


def frame(result: xr.Dataset) -> pd.DataFrame:
    """A row for each statistic of each run. A run with no counterpart has one row, and no loss.

    Where every old model was required, each that has no new run has a row too.
    """
    checked = Checked(result)
    rows: Sequence[Row] = [
        *(row for run in checked.runs for row in run["statistics"] or [run]),
        *(
            {"model": model, "verdict": "not run", "fails": True}
            for model in checked.not_run
            if checked.needs_all
        ),
    ]
    found = pd.DataFrame(rows, columns=[*OF_RUN, *OF_STATISTIC, *SCENES, *MORE_OF_RUN])
    scenes = {name: found[name].map("\n".join, "ignore") for name in SCENES}
    # A row without a loss would otherwise turn every count into a float.
    counts = [name for name in found if str(name).startswith("n_")]
    found[counts] = found[counts].fillna(0).astype(int)
    return found.assign(**scenes, **checked.counts, not_run="\n".join(checked.not_run))


def document(result: xr.Dataset) -> data.Json:
    def statistic(row: Row) -> data.Json:
        scenes = zip(row["top_scene"], row["top_loss"], strict=False)
        return {name: data.plain(row[name]) for name in OF_STATISTIC} | {
            "top_scenes": [{"scene": scene, "loss": data.plain(loss)} for scene, loss in scenes],
            "missing_scenes": row["missing_scene"],
        }

    checked = Checked(result)
    return {
        "verdict": checked.verdict,
        "passed": checked.passed,
        "not_run": checked.not_run,
        **checked.counts,
        "results": [
            {name: data.plain(run[name]) for name in (*OF_RUN, *MORE_OF_RUN)}
            | {"statistics": list(map(statistic, run["statistics"]))}
            | {"notes": [note.text for note in run["notes"]]}
            | {"note_codes": data.note_records(run["notes"])}
            for run in checked.runs
        ],
        "provenance": data.provenance(result.attrs, checked.options),
    }
