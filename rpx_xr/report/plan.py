"""The result of `scenes_needed(difference=)`: what to buy, and how much of it."""

import math
from collections.abc import Mapping
from typing import Any, TypeGuard

import pandas as pd
import xarray as xr

from rpx_xr.notes import parse
from rpx_xr.report import data, formatting, remarks
from rpx_xr.report.appearance import Appearance
from rpx_xr.report.data import recorded_options
from rpx_xr.report.datasets import RunArrays
from rpx_xr.report.model import Column, Table
from rpx_xr.report.runs import UNNAMED_TASK

VARIABLES = (
    *("against", "planned_for", "buy", "current_power"),
    *("n_eff", "scenes_needed", "n_seeds", "seeds_needed", "notes", "note_codes"),
)
# The notes that the table's columns or its caption already give.
SAID_ANYWAY = ("plan_is_reference", "plan_one_seed", "not_entered")

Row = dict[str, Any]


def is_result(result: object) -> TypeGuard[xr.Dataset]:
    return isinstance(result, xr.Dataset) and {"scenes_needed", "buy"} <= set(result)


def frame(result: xr.Dataset) -> pd.DataFrame:
    """A row for each run that has a plan or a note."""
    sizes = {str(dim): size for dim, size in result["buy"].sizes.items()}
    arrays = RunArrays(result.compute(), sizes)
    labels = [name for name in dict.fromkeys(["model", "task", *sizes]) if name in result]
    rows = pd.DataFrame({name: arrays.get(name) for name in (*labels, *VARIABLES)})
    return rows[(rows["buy"] != "") | (rows["notes"] != "")].reset_index(drop=True)


def document(result: xr.Dataset) -> data.Json:
    rows = frame(result).drop(columns="note_codes").to_dict("records")
    return {
        "results": [{str(name): data.plain(value) for name, value in row.items()} for row in rows],
        "provenance": data.provenance(result.attrs, recorded_options(result.attrs)),
    }


def tables(result: xr.Dataset, appearance: Appearance) -> list[Table]:
    options, everything = recorded_options(result.attrs), frame(result)
    labels = list(everything.columns[: -len(VARIABLES)])
    if "task" in labels and set(everything["task"]) <= {UNNAMED_TASK}:
        labels.remove("task")
    every_run: list[Any] = everything.to_dict("records")
    rows = [row for row in every_run if row["buy"]]
    has_seeds = any(not math.isnan(row["seeds_needed"]) for row in rows)
    has_scenes = any(not math.isnan(row["scenes_needed"]) for row in rows)

    def numbers(title: str, name: str, show: Any = _amount) -> Column:
        return Column.of_numbers(title, (row[name] for row in rows), show)

    columns = [
        Column.of_text(name, (appearance.label(row[name]) for row in rows))
        for name in (*labels, "against")
    ]
    columns.append(numbers("power now", "current_power", formatting.share))
    if has_scenes:
        columns += [numbers("scenes", "n_eff"), numbers("scenes needed", "scenes_needed")]
    if has_seeds:
        columns += [numbers("seeds", "n_seeds"), numbers("seeds needed", "seeds_needed")]
    columns.append(Column.of_text("buy", (row["buy"] for row in rows)))

    notes = [
        (
            " / ".join(appearance.label(run[name]) for name in labels),
            [
                appearance.note(note)
                for note in parse(run["notes"], run["note_codes"])
                if note.code not in SAID_ANYWAY
            ],
        )
        for run in every_run
    ]
    statistics = list(dict.fromkeys(appearance.title(row["planned_for"]) for row in rows))
    subject = formatting.joined(
        f"Totals for a {formatting.level(options.get('power', 0.8))} chance of finding it in "
        f"{formatting.listed(statistics, 3)}, with these results as the pilot."
        if rows
        else "",
        "Scenes are at today's seeds, and seeds are for each model at today's scenes."
        if has_seeds
        else "Each model was trained once, so this is about these checkpoints." * bool(rows),
    )
    return [
        Table(
            ("plan",),
            f"To find a {'loss' if options.get('against') else 'difference'} of {_size(options)}",
            columns if rows else [],
            _finding(rows, appearance),
            subject,
            reasons=remarks.one_line_each(notes),
        )
    ]


def _amount(value: float) -> str:
    return "no number" if math.isinf(value) else formatting.whole(value)


def _size(options: Mapping[str, Any]) -> str:
    size = options.get("difference", math.nan)
    if isinstance(size, Mapping):
        return ", ".join(f"{value:g} in {metric}" for metric, value in size.items())
    return f"{size:g}"


def _finding(rows: list[Row], appearance: Appearance) -> str:
    """The advice for the pair that is furthest from its target."""
    if not rows:
        return "There is nothing to plan from."
    row = min(rows, key=lambda row: row["current_power"])
    scenes = f"{_amount(row['scenes_needed'])} scenes in place of {row['n_eff']:,}"
    seeds = f"{_amount(row['seeds_needed'])} seeds of each model in place of {row['n_seeds']:,}"
    advice = {
        "nothing": "Buy nothing: the results at hand are enough",
        "scenes": f"Buy scenes: it takes {scenes}",
        "seeds": f"Buy seeds: it takes {seeds}",
        "either": f"Buy either: it takes {scenes}, or {seeds}",
        "both": "Buy both: neither more scenes nor more seeds alone are enough",
    }[row["buy"]]
    if len(rows) == 1 or row["buy"] == "nothing":
        return f"{advice}."
    task = row.get("task", UNNAMED_TASK)
    where = "" if task == UNNAMED_TASK else f" in {appearance.label(task)}"
    return f"{advice}. That is for the hardest case, {appearance.label(row['model'])}{where}."
