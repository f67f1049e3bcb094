"""The result of `check`: its tables for people, its JSON, and JUnit XML for a CI dashboard."""

import math
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, TypeGuard
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.display import visible
from rpx_xr.errors import count
from rpx_xr.notes import parse
from rpx_xr.report import data, formatting, remarks, terminal
from rpx_xr.report.captions import may_be_binary
from rpx_xr.report.groups import flattened
from rpx_xr.report.model import Cell, Column, Table
from rpx_xr.report.results import UNNAMED_TASK, Row

VERDICTS = ("incomplete", "worse", "inconclusive", "no worse", "new")
RUN = ["model", "task"]
OF_RUN = ["against", "verdict", "n_shared", "n_units", "n_missing_scenes"]
OF_STATISTIC = [
    *("statistic", "metric", "phase", "outcome", "old", "new", "loss", "loss_low", "loss_high"),
    *("margin", "is_share", "p_adjusted", "detectable_loss", "n_cells", "n_missing"),
]
# The notes whose content the tables give.
FINDINGS = ("check_worse", "check_missing", "check_missing_task", "check_inconclusive", "check_new")
# Four such tables fit in a comment on a pull request.
MOST_ROWS = 60


def is_result(result: object) -> TypeGuard[xr.Dataset]:
    return isinstance(result, xr.Dataset) and {"verdict", "outcome", "loss"} <= set(result)


def frame(result: xr.Dataset) -> pd.DataFrame:
    """A row for each statistic of each run. A run with no counterpart has one row, and no loss."""
    runs, statistics = _runs(result).drop(columns="notes"), _statistics(result)
    for name in ("top_scene", "missing_scene"):
        statistics[name] = statistics[name].map("\n".join)
    return runs.merge(statistics.drop(columns="top_loss"), on=RUN, how="left")


def document(result: xr.Dataset) -> data.Json:
    losses: dict[tuple[Any, ...], list[data.Json]] = {}
    for row in _statistics(result).to_dict("records"):
        scenes = zip(row["top_scene"], row["top_loss"], strict=True)
        losses.setdefault((row["model"], row["task"]), []).append(
            {name: data.plain(row[name]) for name in OF_STATISTIC}
            | {"top_scenes": [{"scene": at, "loss": data.plain(loss)} for at, loss in scenes]}
            | {"missing_scenes": row["missing_scene"]}
        )
    return {
        "verdict": _overall(result),
        "passed": not _fails(result, _overall(result)),
        "results": [
            {name: data.plain(run[name]) for name in (*RUN, *OF_RUN)}
            | {"statistics": losses.get((run["model"], run["task"]), [])}
            | {"notes": [note.text for note in run["notes"]]}
            | {"note_codes": data.note_records(run["notes"])}
            for run in _runs(result).to_dict("records")
        ],
        "provenance": data.provenance(result.attrs, data.recorded_options(result.attrs)),
    }


def junit(result: xr.Dataset) -> str:
    """A test case for each run. It fails where the command's exit status counts it as a failure."""
    runs, rows = _runs(result), _statistics(result)
    own_rows = dict(iter(rows.groupby(RUN, sort=False)))
    totals = {
        "name": "rpx-xr check",
        "tests": str(len(runs)),
        "failures": str(sum(_fails(result, verdict) for verdict in runs["verdict"])),
        "errors": "0",
    }
    root = ElementTree.Element("testsuites", totals)
    n_new = str((runs["verdict"] == "new").sum())
    suite = ElementTree.SubElement(root, "testsuite", totals, skipped=n_new)
    for model, task, verdict, notes in runs[[*RUN, "verdict", "notes"]].itertuples(index=False):
        case = ElementTree.SubElement(
            suite, "testcase", classname=visible(task), name=visible(model)
        )
        message = visible(" ".join([f"{verdict}.", *(note.text for note in notes)]))
        if verdict == "new":
            ElementTree.SubElement(case, "skipped", message=message)
        elif verdict != "no worse":
            if _fails(result, verdict):
                detail = ElementTree.SubElement(case, "failure", type=verdict, message=message)
            else:
                detail = ElementTree.SubElement(case, "system-out")
            found = list(_findings(own_rows[model, task], [], None))
            detail.text = "\n".join(text for text, _ in terminal.lines(found, sys.maxsize))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def tables(result: xr.Dataset) -> list[Table]:
    """The verdict, then what is missing, what got worse, what is undecided, and every run."""
    runs, rows = _runs(result), _statistics(result)
    labels = ["model", "task"] if set(runs["task"]) != {UNNAMED_TASK} else ["model"]
    counts = Counter(runs["verdict"])
    tally = ", ".join(f"{counts[each]:,} {each}" for each in VERDICTS if counts[each])
    verdict = _overall(result)
    ending = "The check fails." if _fails(result, verdict) else "The check passes."
    opening = f"{ending} Of {count(len(runs), 'run')}: {tally}."
    names = (" / ".join(map(str, row)) for row in runs[labels].itertuples(index=False))
    notes = ([note for note in own if note.code not in FINDINGS] for own in runs["notes"])
    shown = runs.head(MOST_ROWS)
    against = shown["against"].where(shown["verdict"] != "new", "no counterpart")
    columns = [
        *(Column.of_text(name, shown[name]) for name in (*labels, "verdict")),
        *([Column.of_text("against", against)] if (against != shown["model"]).any() else []),
        Column.of_numbers("shared scenes", shown["n_shared"], formatting.whole),
    ]
    return [
        Table(("verdict",), f"Verdict: {verdict}", [], opening),
        *_findings(rows, labels, MOST_ROWS),
        Table(
            ("runs",),
            "Runs",
            columns,
            method=_method(result, rows),
            reasons=_more(len(runs) - len(shown)),
            warnings=remarks.one_line_each(list(zip(names, notes, strict=True))),
        ),
    ]


def _overall(result: xr.Dataset) -> str:
    """The gravest verdict, also of a selection."""
    return next((verdict for verdict in VERDICTS if (result["verdict"] == verdict).any()), "absent")


def _fails(result: xr.Dataset, verdict: str) -> bool:
    is_strict = result.attrs.get("require") == "no-worse"
    return verdict in ("incomplete", "worse") or (is_strict and verdict == "inconclusive")


def _method(result: xr.Dataset, rows: pd.DataFrame) -> str:
    level = data.recorded_options(result.attrs).get("confidence_level")
    units = {False: "the metric's units", True: "percent for a log metric"}
    shared = rows[rows["n_cells"] > 0]
    is_binary = may_be_binary(shared["old"].to_numpy(), shared["n_cells"].to_numpy())
    is_binary &= ~shared["is_share"].to_numpy()
    return formatting.joined(
        "A loss is how much worse the new mean is than the old on the cells that they share, in "
        f"{' or in '.join(units[each] for each in sorted(set(rows['is_share'])))}.",
        f"The lower limits hold for all losses at once ({formatting.level(level)}, one-sided), and "
        "an upper limit for its own. They are from sign flips of whole scenes or clusters, or t "
        f"where those are few{' (score limits for cells of 0 or 1)' * bool(is_binary.any())}."
        if level
        else "",
        "The smallest detectable loss is the least that these data could have shown as worse."
        * bool((result["verdict"] == "inconclusive").any()),
        "The limits cover the choice of scenes, not another training run.",
        remarks.averaging(data.recorded_inputs(result.attrs))[None],
    )


def _runs(result: xr.Dataset) -> pd.DataFrame:
    """The gravest verdicts come first."""
    names = [*OF_RUN, "notes", "note_codes"]
    runs = pd.DataFrame(_at(result, ["model", "task"], result["verdict"] != "absent", names))
    codes = runs.pop("note_codes")
    runs["notes"] = pd.Series(list(map(parse, runs["notes"], codes)), dtype=object)
    order = runs["verdict"].map(VERDICTS.index).argsort(kind="stable")
    return runs.iloc[order].reset_index(drop=True)


def _statistics(result: xr.Dataset) -> pd.DataFrame:
    wanted = (result["n_cells"] > 0) | (result["n_missing"] > 0)
    names = [*OF_STATISTIC, "top_scene", "top_loss", "missing_scene"]
    columns = _at(result, [*RUN, "statistic"], wanted, names)
    for name, key in (("top_loss", "top_scene"), ("top_scene",) * 2, ("missing_scene",) * 2):
        pairs = zip(columns[name], columns[key] != "", strict=True)
        columns[name] = pd.Series([values[given].tolist() for values, given in pairs], dtype=object)
    return pd.DataFrame(columns)


def _at(
    result: xr.Dataset, dims: Sequence[str], wanted: xr.DataArray, names: Sequence[str]
) -> dict[str, Any]:
    """Variables at the wanted places along `dims`, as (row, any further dimension)."""
    sizes = {dim: result.sizes.get(dim, 1) for dim in dims}
    places = flattened(wanted, sizes)
    return {
        name: flattened(each, sizes, *(str(dim) for dim in each.dims if dim not in sizes))[places]
        for name in dict.fromkeys([*RUN, *names])
        for each in [result[name]]
    }


def _findings(rows: pd.DataFrame, labels: Sequence[str], most: int | None) -> Iterator[Table]:
    is_overall, by_metric = rows["phase"] == "", [rows[name] for name in (*RUN, "metric")]
    # A phase is named where it is missing whole, or is the only one with gaps. Else it is "all".
    lacking, is_empty = rows["n_missing"] > 0, rows["n_cells"] == 0
    n_gappy = (lacking & ~is_empty & ~is_overall).groupby(by_metric).transform("sum")
    has_none = is_empty.groupby(by_metric).transform("all")
    by_phase = ~has_none & (is_empty | (n_gappy == 1))
    missing = lacking & np.where(is_overall, has_none | (n_gappy > 1), by_phase)
    worse = rows["outcome"] == "worse"
    # Of an undecided metric: all its phases together, and the one that may have lost most.
    is_open = (rows["outcome"] == "inconclusive") & ~worse.groupby(by_metric[:2]).transform("any")
    place = rows["loss_high"].where(is_open & ~is_overall).groupby(by_metric).rank("first", False)
    for title, chosen, columns in (
        ("Missing", rows[missing], _missing),
        ("Worse", rows[worse].sort_values("p_adjusted", kind="stable"), _worse),
        ("Inconclusive", rows[is_open & (is_overall | (place == 1))], _inconclusive),
    ):
        # Where there is no room for all, every run's first rows come before any run's last.
        turn = chosen.groupby(RUN).cumcount().sort_values(kind="stable")
        if shown := chosen.loc[turn.index[:most].sort_values()].to_dict("records"):
            yield Table(
                (title.lower(),),
                title,
                [
                    *(Column.of_text(at, (row[at] for row in shown)) for at in (*labels, "metric")),
                    Column.of_text("phase", (row["phase"] or "(all)" for row in shown)),
                    *columns(shown),
                ],
                reasons=_more(len(chosen) - len(shown)),
                limits_title="limits",
            )


def _missing(rows: Sequence[Row]) -> list[Column]:
    shares = (f"{row['n_missing']:,} of {row['n_missing'] + row['n_cells']:,}" for row in rows)
    return [
        Column("missing cells", [Cell(share) for share in shares]),
        Column.of_prose("such as", (formatting.listed(row["missing_scene"]) for row in rows)),
    ]


def _worse(rows: Sequence[Row]) -> list[Column]:
    def scenes(row: Row) -> str:
        pairs = zip(row["top_scene"], row["top_loss"], strict=True)
        return formatting.listed([f"{scene} ({_loss(row, loss)})" for scene, loss in pairs])

    old, new = (
        Column(name, [Cell(formatting.quantity(row[name], row["old"])) for row in rows])
        for name in ("old", "new")
    )
    most = Column.of_prose("scenes that lost most", map(scenes, rows))
    return [*_losses(rows), old, new, most]


def _inconclusive(rows: Sequence[Row]) -> list[Column]:
    cells = [Cell(_loss(row, row["detectable_loss"])) for row in rows]
    return [*_losses(rows), Column("smallest detectable", cells)]


def _losses(rows: Sequence[Row]) -> list[Column]:
    def cell(row: Row) -> Cell:
        low, high = (_loss(row, row[name]) for name in ("loss_low", "loss_high"))
        return Cell(_loss(row, row["loss"]), (low, high))

    margins = [
        Cell(formatting.level(row["margin"]) if row["is_share"] else f"{row['margin']:g}")
        for row in rows
    ]
    return [
        Column("loss", list(map(cell, rows))),
        *([Column("margin", margins)] if any(row["margin"] for row in rows) else []),
    ]


def _loss(row: Row, value: float) -> str:
    if not row["is_share"]:
        return formatting.quantity(value, row["old"], sign="+")
    return formatting.quantity(100 * value, 10, sign="+") + "%" * math.isfinite(value)


def _more(n_rows: int) -> list[str]:
    return [f"The JSON and CSV reports have {count(n_rows, 'more row')}."] if n_rows else []
