"""A plan for people: whether to get more scenes or seeds, and how many."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import xarray as xr

from rpx_xr.analysis.planning import DEFAULT_POWER
from rpx_xr.errors import count
from rpx_xr.notes import parse
from rpx_xr.report import formatting, remarks
from rpx_xr.report.appearance import Appearance
from rpx_xr.report.data import recorded_options
from rpx_xr.report.labels import report_order
from rpx_xr.report.plan import runs_of
from rpx_xr.report.runs import UNNAMED_TASK
from rpx_xr.report.tabular import Column, Table

# The notes that the table's columns or its caption already give.
SAID_ANYWAY = ("plan_is_reference", "plan_one_seed", "plan_seeds_only", "plan_both", "not_entered")
Row = dict[str, Any]


def tables(result: xr.Dataset, appearance: Appearance) -> list[Table]:
    options, (labels, found) = recorded_options(result.attrs), runs_of(result)
    if "task" in labels and set(found["task"]) <= {UNNAMED_TASK}:
        labels.remove("task")
    # Groups lead, and a task's rows stand together.
    runs: list[Any] = found.to_dict("records")
    tasks = result["task"].values.ravel().tolist() if "task" in result else [None]
    runs.sort(key=lambda run: tasks.index(run.get("task")))
    runs.sort(key=lambda run: report_order(run.get("task"), run["is_group"]))
    planned = [run for run in runs if run["buy"]]
    notes = [
        (
            " / ".join(appearance.label(run[name]) for name in labels),
            [
                appearance.note(note)
                for note in parse(run["notes"], run["note_codes"])
                if note.code not in SAID_ANYWAY
            ],
        )
        for run in runs
    ]
    table = Table(
        ("plan",),
        _title(planned, options, appearance),
        [],
        "There is nothing to plan from.",
        reasons=remarks.one_line_each(notes),
    )
    if planned:
        table = table._replace(
            columns=_columns(planned, labels, appearance),
            finding=_finding(planned, options, appearance),
            subject=_subject(planned, options),
        )
    return [table]


def _title(rows: Sequence[Row], options: Mapping[str, Any], appearance: Appearance) -> str:
    size = options.get("difference", math.nan)
    if isinstance(size, Mapping):
        sizes = ", ".join(f"{value:g} in {appearance.label(name)}" for name, value in size.items())
    else:
        sizes = f"{size:g}"
    if options.get("against"):
        return f"To decide a check with a margin of {sizes}"
    statistics = list(dict.fromkeys(appearance.title(row["planned_for"]) for row in rows))
    where = f" in {formatting.listed(statistics, 3)}" if statistics else ""
    return f"To find a difference of {sizes}{where}"


def _applies(rows: Sequence[Row], name: str) -> bool:
    """Whether scenes, or seeds, were planned. The pilot must have several to judge by."""
    return any(not math.isnan(row[f"{name}_needed"]) for row in rows)


def _columns(rows: Sequence[Row], labels: Sequence[str], appearance: Appearance) -> list[Column]:
    def numbers(title: str, name: str, show: Any = _amount) -> Column:
        return Column.of_numbers(title, (row[name] for row in rows), show)

    if any(row["against"] != str(row.get("model")) for row in rows):
        labels = [*labels, "against"]
    columns = [Column.of_text(name, (appearance.label(r[name]) for r in rows)) for name in labels]
    columns.append(numbers("power now", "current_power", formatting.share))
    if _applies(rows, "scenes"):
        columns += [numbers("scenes", "n_eff"), numbers("scenes needed", "scenes_needed")]
    if _applies(rows, "seeds"):
        columns += [numbers("seeds", "n_seeds"), numbers("seeds needed", "seeds_needed")]
    columns.append(Column.of_text("buy", (row["buy"] for row in rows)))
    together = [_together([row]) if row["buy"] == "both" else "" for row in rows]
    return columns + [Column.of_prose("together", together)] * any(together)


def _amount(value: float) -> str:
    return "no number" if math.isinf(value) else formatting.whole(value)


def _subject(rows: Sequence[Row], options: Mapping[str, Any]) -> str:
    chance = formatting.level(options.get("power", DEFAULT_POWER))
    aim = (
        "that an unchanged model is shown no worse, or that one which lost twice the margin fails"
        if options.get("against")
        else "of finding the difference"
    )
    if not _applies(rows, "seeds"):
        scope = "This is about these checkpoints, not another training."
    elif _applies(rows, "scenes"):
        scope = "Scenes are needed at today's seeds, and seeds at today's scenes."
    else:
        scope = ""
    return formatting.joined(
        f"Power is the chance {aim}. The totals needed raise it to about {chance}.",
        scope,
    )


def _finding(rows: Sequence[Row], options: Mapping[str, Any], appearance: Appearance) -> str:
    """What to buy for each group of tasks, and then for the single tasks."""
    whose = "of the old and of the new model" if options.get("against") else "of each model"
    scopes: dict[str, list[Row]] = {}
    for row in rows:
        scope = appearance.label(row["task"]) if row["is_group"] else "the single tasks"
        scopes.setdefault(scope, []).append(row)
    if len({row.get("task") for row in rows}) == 1:
        advice = _advice(rows, whose)
        return advice[0].upper() + advice[1:]
    return " ".join(f"For {scope}, {_advice(some, whose)}" for scope, some in scopes.items())


def _advice(rows: Sequence[Row], whose: str) -> str:
    """A purchase that is enough for all these rows."""
    short = [row for row in rows if row["buy"] != "nothing"]
    if not short:
        return "buy nothing: the results at hand are enough."
    scenes, seeds = (_most(short, name) for name in ("scenes_needed", "seeds_needed"))
    # Each task needs its own number of scenes, which the table gives.
    up_to = "up to " if len({row.get("task") for row in short}) > 1 else ""
    in_scenes, in_seeds = f"{up_to}{scenes:,.0f} scenes", f"{seeds:,.0f} seeds {whose}"
    if math.isfinite(scenes) and math.isfinite(seeds):
        return f"buy either: it takes {in_scenes}, or {in_seeds}."
    if math.isfinite(scenes):
        futile = " No number of seeds is enough." if math.isinf(seeds) else ""
        return f"buy scenes: it takes {in_scenes}.{futile}"
    if math.isfinite(seeds):
        futile = " No number of scenes is enough." if math.isinf(scenes) else ""
        return f"buy seeds: it takes {in_seeds}.{futile}"
    if together := _together(short):
        return f"buy both: neither is enough alone, but {up_to}{together} {whose} are."
    return "no number of scenes or seeds is enough."


def _most(rows: Sequence[Row], name: str) -> float:
    """The largest need. It is NaN if some row cannot be helped that way at all."""
    return float(pd.Series([row[name] for row in rows]).max(skipna=False))


def _together(rows: Sequence[Row]) -> str:
    """Scenes and seeds that are together enough for all these rows, or "" if none are known."""
    scenes, seeds = 0.0, 0.0
    # A row that either would help comes last, since the others' purchase may already serve it.
    for row in sorted(rows, key=lambda row: row["buy"] == "either"):
        ways = ((max(scenes, way[0]), max(seeds, way[1])) for way in _ways(row))
        scenes, seeds = min(ways, key=math.prod)  # the fewest scores to compute
    if math.isinf(scenes + seeds):
        return ""
    return f"{count(math.ceil(scenes), 'scene')} and {count(math.ceil(seeds), 'seed')}"


def _ways(row: Row) -> list[tuple[float, float]]:
    """Each number of scenes and of seeds that is known to be enough for this row."""
    ways = [(row["scenes_needed"], row["n_seeds"]), (row["n_eff"], row["seeds_needed"])]
    for note in parse(row["notes"], row["note_codes"]):
        if note.code == "plan_both":
            ways.append((note.arguments["scenes"], note.arguments["seeds"]))
    return [way for way in ways if math.isfinite(sum(way))] or [(math.inf, math.inf)]
