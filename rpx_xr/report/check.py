"""The result of `check`: its tables for people, its JSON, and JUnit XML for a CI dashboard."""

import math
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any, TypeGuard
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.cube.recorded import recorded
from rpx_xr.display import visible
from rpx_xr.errors import count
from rpx_xr.notes import parse
from rpx_xr.report import data, formatting, remarks, terminal
from rpx_xr.report.appearance import Appearance
from rpx_xr.report.datasets import RunArrays
from rpx_xr.report.model import Cell, Column, Table
from rpx_xr.report.results import UNNAMED_TASK

VERDICTS = ("incomplete", "worse", "inconclusive", "no worse", "new")
OF_RUN = ("model", "task", "against", "verdict", "n_shared", "n_units", "n_missing_scenes")
OF_STATISTIC = (
    *("statistic", "metric", "phase", "outcome", "old", "new", "loss", "loss_low", "loss_high"),
    *("margin", "is_share", "p_adjusted", "detectable_loss", "n_cells", "n_missing"),
)
SCENES = ("top_scene", "missing_scene")
# The notes whose content the tables give.
FINDINGS = ("check_worse", "check_missing", "check_missing_task", "check_inconclusive", "check_new")
# Four such tables fit in a comment on a pull request.
MOST_ROWS = 60

Row = dict[str, Any]


def is_result(result: object) -> TypeGuard[xr.Dataset]:
    return isinstance(result, xr.Dataset) and {"verdict", "outcome", "loss"} <= set(result)


def _runs(result: xr.Dataset) -> list[Row]:
    """The gravest verdicts first. Each has its `notes`, and a row of its own for each statistic."""
    group, runs = (
        RunArrays(result, {dim: result.sizes.get(dim, 1) for dim in ("model", "task")}),
        [],
    )
    columns = {name: group.get(name).tolist() for name in (*OF_RUN, "notes", "note_codes")}
    is_used = group.get("n_cells", "statistic") + group.get("n_missing", "statistic") > 0
    for place in np.flatnonzero(group.get("verdict") != "absent"):
        run, used = {name: columns[name][place] for name in OF_RUN}, is_used[place]
        own = {name: group.get(name, "statistic")[place, used] for name in OF_STATISTIC}
        for name in (*SCENES, "top_loss"):
            own[name] = group.get(name, "statistic", "place")[place, used]
        values = zip(*(each.tolist() for each in own.values()), strict=True)
        rows = [run | dict(zip(own, row, strict=True)) for row in values]
        for row in rows:
            row |= {name: [scene for scene in row[name] if scene != ""] for name in SCENES}
        notes = parse(columns["notes"][place], columns["note_codes"][place])
        runs.append(run | {"statistics": rows, "notes": notes})
    return sorted(runs, key=lambda run: VERDICTS.index(run["verdict"]))


def _overall(runs: Sequence[Row]) -> str:
    """The gravest verdict, also of a selection."""
    return runs[0]["verdict"] if runs else "absent"


def _fails(result: xr.Dataset, verdict: str) -> bool:
    is_strict = result.attrs.get("require") == "no-worse"
    return verdict in ("incomplete", "worse") or (is_strict and verdict == "inconclusive")


def frame(result: xr.Dataset) -> pd.DataFrame:
    """A row for each statistic of each run. A run with no counterpart has one row, and no loss."""
    rows = [row for run in _runs(result) for row in run["statistics"] or [run]]
    found = pd.DataFrame(rows, columns=[*OF_RUN, *OF_STATISTIC, *SCENES])
    return found.assign(**{name: found[name].map("\n".join, "ignore") for name in SCENES})


def document(result: xr.Dataset) -> data.Json:
    def statistic(row: Row) -> data.Json:
        scenes = zip(row["top_scene"], row["top_loss"], strict=False)
        return {name: data.plain(row[name]) for name in OF_STATISTIC} | {
            "top_scenes": [{"scene": at, "loss": data.plain(loss)} for at, loss in scenes],
            "missing_scenes": row["missing_scene"],
        }

    runs = _runs(result)
    return {
        "verdict": _overall(runs),
        "passed": not _fails(result, _overall(runs)),
        "results": [
            {name: data.plain(run[name]) for name in OF_RUN}
            | {"statistics": list(map(statistic, run["statistics"]))}
            | {"notes": [note.text for note in run["notes"]]}
            | {"note_codes": data.note_records(run["notes"])}
            for run in runs
        ],
        "provenance": data.provenance(result.attrs, data.recorded_options(result.attrs)),
    }


def junit(result: xr.Dataset) -> str:
    """A test case for each run. It fails where the command's exit status counts it as a failure."""
    runs, add = _runs(result), ElementTree.SubElement
    n_failed = sum(_fails(result, run["verdict"]) for run in runs)
    n_new = sum(run["verdict"] == "new" for run in runs)
    totals = {"name": "rpx-xr check", "tests": str(len(runs)), "failures": str(n_failed)}
    root = ElementTree.Element("testsuites", totals, errors="0")
    suite = add(root, "testsuite", root.attrib, skipped=str(n_new))
    for run in runs:
        case = add(suite, "testcase", classname=visible(run["task"]), name=visible(run["model"]))
        verdict, lines = run["verdict"], terminal.lines(list(_findings([run], [])), sys.maxsize)
        message = visible(" ".join([f"{verdict}.", *(note.text for note in run["notes"])]))
        details = "\n".join(text for text, _ in lines)
        if verdict == "new":
            add(case, "skipped", message=message)
        elif _fails(result, verdict):
            add(case, "failure", type=verdict, message=message).text = details
        elif verdict != "no worse":
            add(case, "system-out").text = details
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def tables(result: xr.Dataset, appearance: Appearance) -> list[Table]:
    """The verdict, then what is missing, what got worse, what is undecided, and every run."""
    runs = _runs(result)
    labels = ["model"] if {run["task"] for run in runs} == {UNNAMED_TASK} else ["model", "task"]
    counts = Counter(run["verdict"] for run in runs)
    tally = ", ".join(f"{n:,} {verdict}" for verdict, n in counts.items())
    ending = "fails" if _fails(result, _overall(runs)) else "passes"
    opening = f"The check {ending}. Of {count(len(runs), 'run')}: {tally}."
    shown = runs[:MOST_ROWS]
    columns = [Column.of_text(name, (run[name] for run in shown)) for name in (*labels, "verdict")]
    against = ["no counterpart" if run["verdict"] == "new" else run["against"] for run in shown]
    if against != [run["model"] for run in shown]:
        columns.append(Column.of_text("against", against))
    n_shared = (run["n_shared"] for run in shown)
    columns.append(Column.of_numbers("shared scenes", n_shared, formatting.whole))
    names = (" / ".join(str(run[name]) for name in labels) for run in runs)
    notes = ([note for note in run["notes"] if note.code not in FINDINGS] for run in runs)
    warnings = remarks.one_line_each(list(zip(names, notes, strict=True)))
    method, more = _method(result, runs), _more(len(runs) - len(shown))
    return [
        Table(("verdict",), f"Verdict: {_overall(runs)}", [], opening),
        *_findings(runs, labels, MOST_ROWS),
        Table(("runs",), "Runs", columns, method=method, reasons=more, warnings=warnings),
    ]


def _method(result: xr.Dataset, runs: Sequence[Row]) -> str:
    level = data.recorded_options(result.attrs).get("confidence_level")
    kinds = sorted({row["is_share"] for run in runs for row in run["statistics"]})
    units = ("percent for a log metric" if is_share else "the metric's units" for is_share in kinds)
    return formatting.joined(
        "A loss is how much worse the new mean is than the old on the cells that they share, in "
        f"{' or in '.join(units)}.",
        f"The lower limits hold for all losses at once ({formatting.level(level)}, one-sided), and "
        "an upper limit for its own. They are from sign flips of whole scenes or clusters, or t "
        "where those are few (score limits for any cells of 0 or 1)."
        if level
        else "",
        "The smallest detectable loss is the least that these data could have shown as worse."
        * any(run["verdict"] == "inconclusive" for run in runs),
        "The limits cover the choice of scenes, not another training run.",
        remarks.averaging(recorded(result.attrs, "inputs", list)),
    )


def _findings(
    runs: Sequence[Row], labels: Sequence[str], most: int | None = None
) -> Iterator[Table]:
    for title, choose, columns in (
        ("Missing", _missing_rows, _missing),
        ("Worse", _worse_rows, _worse),
        ("Inconclusive", _undecided_rows, _inconclusive),
    ):
        rows = [each for run in runs for each in enumerate(choose(run["statistics"]))]
        # Where there is no room for all, every run's first rows come before any run's last.
        kept = np.argsort([turn for turn, _ in rows], kind="stable")[:most]
        if shown := [rows[at][1] for at in sorted(kept)]:
            body = [Column.of_text(at, (row[at] for row in shown)) for at in (*labels, "metric")]
            body.append(Column.of_text("phase", (row["phase"] or "(all)" for row in shown)))
            more, key = _more(len(rows) - len(shown)), (title.lower(),)
            yield Table(key, title, body + columns(shown), reasons=more, limits_title="limits")


def _by_metric(rows: list[Row]) -> Iterator[list[Row]]:
    metrics = dict.fromkeys(row["metric"] for row in rows)
    return ([row for row in rows if row["metric"] == metric] for metric in metrics)


def _missing_rows(rows: list[Row]) -> Iterator[Row]:
    """A phase is named where it is missing whole, or is the only one with gaps. Else it is all."""
    for own in _by_metric(rows):
        lacking = [row for row in own if row["n_missing"]]
        if not any(row["n_cells"] for row in own):
            yield from (row for row in lacking if row["phase"] == "")
        elif sum(row["phase"] != "" and row["n_cells"] > 0 for row in lacking) > 1:
            yield from (row for row in lacking if row["phase"] == "" or not row["n_cells"])
        else:
            yield from (row for row in lacking if row["phase"] != "")


def _worse_rows(rows: list[Row]) -> Iterator[Row]:
    yield from sorted(
        (row for row in rows if row["outcome"] == "worse"), key=itemgetter("p_adjusted")
    )


def _undecided_rows(rows: list[Row]) -> Iterator[Row]:
    """If none is worse: each metric over all its phases, and in the one that may have lost most."""
    undecided = [row for row in rows if row["outcome"] == "inconclusive"]
    for own in () if any(_worse_rows(rows)) else _by_metric(undecided):
        phases = [row for row in own if row["phase"] != "" and not math.isnan(row["loss_high"])]
        worst = max(phases, key=itemgetter("loss_high"), default=None)
        yield from (row for row in own if row["phase"] == "" or row is worst)


def _missing(rows: Sequence[Row]) -> list[Column]:
    shares = (f"{row['n_missing']:,} of {row['n_missing'] + row['n_cells']:,}" for row in rows)
    return [
        Column.of_numbers("missing cells", shares, str),
        Column.of_prose("such as", (formatting.listed(row["missing_scene"]) for row in rows)),
    ]


def _worse(rows: Sequence[Row]) -> list[Column]:
    def scenes(row: Row) -> str:
        pairs = zip(row["top_scene"], row["top_loss"], strict=False)
        return formatting.listed([f"{scene} ({_loss(row, loss)})" for scene, loss in pairs])

    old, new = (
        Column(name, [Cell(formatting.quantity(row[name], row["old"])) for row in rows])
        for name in ("old", "new")
    )
    return [*_losses(rows), old, new, Column.of_prose("scenes that lost most", map(scenes, rows))]


def _inconclusive(rows: Sequence[Row]) -> list[Column]:
    cells = [Cell(_loss(row, row["detectable_loss"])) for row in rows]
    return [*_losses(rows), Column("smallest detectable", cells)]


def _losses(rows: Sequence[Row]) -> list[Column]:
    losses, margins = [], []
    for row in rows:
        loss, *limits = (_loss(row, row[name]) for name in ("loss", "loss_low", "loss_high"))
        losses.append(Cell(loss, tuple(limits)))
        margin = row["margin"]
        margins.append(Cell(formatting.level(margin) if row["is_share"] else f"{margin:g}"))
    has_margin = any(row["margin"] for row in rows)
    return [Column("loss", losses), *([Column("margin", margins)] if has_margin else [])]


def _loss(row: Row, value: float) -> str:
    if not row["is_share"]:
        return formatting.quantity(value, row["old"], sign="+")
    return formatting.quantity(100 * value, 10, sign="+") + "%" * math.isfinite(value)


def _more(n_rows: int) -> list[str]:
    return [f"The JSON and CSV reports have {count(n_rows, 'more row')}."] if n_rows else []
