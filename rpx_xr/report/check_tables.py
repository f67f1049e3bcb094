"""The result of `check` for people: the verdict, what is behind it, and every run's means."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter

import numpy as np
import xarray as xr

from rpx_xr.cube.recorded import recorded, recorded_protocol
from rpx_xr.display import abridged
from rpx_xr.errors import count
from rpx_xr.report import formatting, remarks
from rpx_xr.report.appearance import Appearance
from rpx_xr.report.check import VERDICTS, Checked, Row
from rpx_xr.report.inputs import averaging, reductions, rows_set_aside
from rpx_xr.report.runs import UNNAMED_TASK
from rpx_xr.report.tabular import Cell, Column, Table

# The notes whose content the tables give.
FINDINGS = ("check_worse", "check_missing", "check_missing_task", "check_inconclusive", "check_new")
# Four tables of so many rows fit in a comment on a pull request, which holds 65,536 characters.
MOST_ROWS = 60


def tables(result: xr.Dataset, appearance: Appearance) -> list[Table]:
    return CheckTables(result, appearance, Checked(result)).of_all_runs()


class CheckTables:
    def __init__(self, result: xr.Dataset, appearance: Appearance, checked: Checked) -> None:
        self._appearance, self._checked = appearance, checked
        self._inputs = recorded(result.attrs, "inputs", list)
        self._relative_to = recorded_protocol(result.attrs).relative_to
        rows = [row for run in checked.runs for row in run["statistics"]]
        self._factors = {some[0]["metric"]: self._factor(some) for some in _by_metric(rows)}
        self._has_phases = any(row["phase"] != "" for row in rows)
        self._has_margin = any(row["margin"] for row in rows)

    def _factor(self, of_metric: Sequence[Row]) -> int:
        """100 if the metric is shown in percent, which a ratio never is."""
        if self._relative_to is not None or any(row["is_share"] for row in of_metric):
            return 1
        return self._appearance.factor([(row["old"], row["new"]) for row in of_metric])

    def of_all_runs(self) -> list[Table]:
        checked, runs = self._checked, self._checked.runs
        labels = ["model"] if {run["task"] for run in runs} == {UNNAMED_TASK} else ["model", "task"]
        names = (" / ".join(self._appearance.label(run[name]) for name in labels) for run in runs)
        notes = (
            [self._appearance.note(note) for note in run["notes"] if note.code not in FINDINGS]
            for run in runs
        )
        means = self._means(runs, labels, MOST_ROWS)._replace(
            subject=self._subject(),
            method=averaging(self._inputs),
            warnings=remarks.one_line_each(list(zip(names, notes, strict=True))),
        )
        verdict = Table(
            ("verdict",), f"Verdict: {checked.verdict}", [], self._opening(), reasons=self.warnings
        )
        return [verdict, *self._findings(runs, labels, MOST_ROWS), means]

    def of_run(self, run: Row) -> list[Table]:
        return [*self._findings([run], []), self._means([run], [])] if run["statistics"] else []

    @property
    def warnings(self) -> list[str]:
        """What was not checked, which a passing verdict must not hide."""
        checked, lines = self._checked, rows_set_aside(self._inputs)
        if n_old := checked.counts["n_old_dropped"]:
            lines.append(f"Of the old runs, {count(n_old, 'row')} had a failed value dropped.")
        if names := [self._appearance.label(model) for model in checked.not_run]:
            listed = formatting.listed(names, MOST_ROWS if checked.needs_all else 6)
            lines.insert(0, f"No new run of {count(len(names), 'old model')}: {listed}.")
        return lines

    def _opening(self) -> str:
        checked = self._checked
        ending = "passes" if checked.passed else "fails"
        covers = {run["covers_training"] for run in checked.runs if run["n_shared"]}
        about = {
            (False,): " for these checkpoints",
            (True,): ", allowing for the spread between seeds",
            (False, True): ", allowing for seeds where there are several, and otherwise for these "
            "checkpoints",
        }.get(tuple(sorted(covers)), "")
        sentences = [f"The check {ending}{about}."]
        for is_group in (False, True):
            counts = Counter(run["verdict"] for run in checked.runs if run["is_group"] == is_group)
            if tally := ", ".join(f"{n:,} {verdict}" for verdict, n in counts.items()):
                sentences.append(
                    f"Across tasks: {tally}."
                    if is_group
                    else f"Of {count(counts.total(), 'run')}: {tally}."
                )
        # These fail only because of `require`, which the tally would not explain.
        if checked.lacks_models:
            sentences.append("Every old model needs a new run, by --require all.")
        if any(run["fails"] and run["verdict"] == "inconclusive" for run in checked.runs):
            sentences.append("An inconclusive run fails, by --require no-worse.")
        if any(run["fails"] and run["verdict"] == "new" for run in checked.runs):
            sentences.append("A model with no counterpart cannot be shown no worse.")
        is_undecided = any(run["verdict"] == "inconclusive" for run in checked.runs)
        if is_undecided and checked.verdict == "inconclusive":
            sentences.append(
                "To learn how many scenes or seeds would decide, run rpx-xr plan with these "
                "inputs and this margin."
                if self._has_margin
                else "No loss was found. To rule one out, give the largest that you would "
                "tolerate as --margin."
            )
        return " ".join(sentences)

    def _subject(self) -> str:
        level, runs = self._checked.options.get("confidence_level"), self._checked.runs
        kinds = sorted({row["is_share"] for run in runs for row in run["statistics"]})
        is_percent = 100 in self._factors.values()
        plain_units = "the metric's units" + (" (percentage points for %)" if is_percent else "")
        units = ("percent for a log metric" if is_share else plain_units for is_share in kinds)
        return formatting.joined(
            "A loss is how much worse the new mean is on the shared cells, in "
            f"{' or in '.join(units)}." * bool(kinds),
            "Limits are one-sided: the lower ones hold for all losses at once "
            f"({formatting.level(level)}), and each upper one for a single loss "
            f"({formatting.level((1 + level) / 2)})."
            if level and kinds
            else "",
            *self._kinds_of_mean(),
            reductions(self._inputs),
        )

    def _kinds_of_mean(self) -> Iterator[str]:
        """What makes the old and new means other than the plain means of the records."""
        label, runs, options = self._appearance.label, self._checked.runs, self._checked.options
        rows = (row for run in runs for row in run["statistics"])
        if logs := list(dict.fromkeys(label(row["metric"]) for row in rows if row["is_share"])):
            yield f"Means of {formatting.listed(logs)} are geometric."
        if self._relative_to is not None:
            yield f"Cells are relative to {label(self._relative_to)}'s."
        groups_by_weights: dict[str, list[str]] = {}
        for group in dict.fromkeys(run["task"] for run in runs if run["is_group"]):
            # The group that a check adds unasked is weighted by cells.
            is_even = group in options.get("group_tasks", ()) and options["weighting"] == "task"
            weights = "equally" if is_even else "by size"
            groups_by_weights.setdefault(weights, []).append(label(group))
        for weights, groups in groups_by_weights.items():
            yield f"In {formatting.listed(groups)}, tasks are weighted {weights}."

    def _labels(self, rows: Sequence[Row], names: Iterable[str]) -> list[Column]:
        label = self._appearance.label

        def shown(row: Row, name: str) -> str:
            is_percent = name == "metric" and self._factors.get(row.get(name)) == 100
            return label(row.get(name, "")) + (" (%)" if is_percent else "")

        return [Column.of_text(name, (shown(row, name) for row in rows)) for name in names]

    def _means(self, runs: Sequence[Row], labels: Sequence[str], most: int | None = None) -> Table:
        """Each run's old and new mean of each metric, whatever the verdict."""
        rows, more = _first_of_each(map(_metric_rows, runs), most)
        columns = self._labels(rows, labels)
        columns.append(Column.of_text("verdict", map(self._verdict, rows)))
        against = ["no counterpart" if row["verdict"] == "new" else row["against"] for row in rows]
        if against != [row["model"] for row in rows]:
            columns.append(Column.of_text("against", map(self._appearance.label, against)))
        columns += [*self._labels(rows, ["metric"]), *self._old_and_new(rows)]
        columns.append(Column("loss", [self._loss_with_limits(row) for row in rows]))
        if any(run["n_shared"] > 1 and not run["is_group"] for run in runs):
            n_shared = (row["n_shared"] for row in rows)
            columns.append(Column.of_numbers("scenes", n_shared, formatting.whole))
        if any(run["covers_training"] for run in runs):
            seeds = (
                f"{row['n_old_seeds']:,} → {row['n_seeds']:,}" if row["n_shared"] else ""
                for row in rows
            )
            columns.append(Column.of_numbers("seeds", seeds, str))
        return Table(("runs",), "Runs", columns, reasons=more, limits_title="limits")

    def _verdict(self, row: Row) -> str:
        """With the phases that it comes from, if the row's limits alone would give another."""
        if not (phases := row.get("deciding_phases")):
            return str(row["verdict"])
        where = count(len(phases), "phase") if phases[1:] else self._appearance.label(phases[0])
        return f"{row['verdict']} in {where}"

    def _findings(
        self, runs: Sequence[Row], labels: Sequence[str], most: int | None = None
    ) -> Iterator[Table]:
        of_tasks = [run for run in runs if not run["is_group"]]
        for title, among, choose, columns in (
            ("Missing", of_tasks, _missing_rows, _missing),
            ("Worse", runs, _worse_rows, self._worse),
            ("Inconclusive", runs, _undecided_rows, self._inconclusive),
        ):
            rows, more = _first_of_each((choose(run["statistics"]) for run in among), most)
            if rows:
                body = self._labels(rows, (*labels, "metric"))
                if self._has_phases:
                    phases = (self._appearance.label(row["phase"]) or "(all)" for row in rows)
                    body.append(Column.of_text("phase", phases))
                key = (title.lower(),)
                yield Table(key, title, body + columns(rows), reasons=more, limits_title="limits")

    def _worse(self, rows: Sequence[Row]) -> list[Column]:
        def scenes(row: Row) -> str:
            pairs = zip(row["top_scene"], row["top_loss"], strict=False)
            return formatting.listed(
                [f"{abridged(scene)} ({self._loss(row, loss)})" for scene, loss in pairs]
            )

        columns = [*self._losses(rows), *self._old_and_new(rows)]
        if any(row["top_scene"] and row["n_shared"] > 1 for row in rows):
            columns.append(Column.of_prose("scenes that lost most", map(scenes, rows)))
        return columns

    def _inconclusive(self, rows: Sequence[Row]) -> list[Column]:
        cells = [Cell(self._loss(row, row["detectable_loss"])) for row in rows]
        return [*self._losses(rows), Column("smallest detectable", cells)]

    def _old_and_new(self, rows: Sequence[Row]) -> list[Column]:
        return [
            Column(
                name, [Cell(self._number(row, row[name]) if name in row else "") for row in rows]
            )
            for name in ("old", "new")
        ]

    def _losses(self, rows: Sequence[Row]) -> list[Column]:
        def margin(row: Row) -> Cell:
            if row["is_share"]:
                return Cell(formatting.level(row["margin"]))
            return Cell(f"{row['margin'] * self._factors[row['metric']]:g}")

        columns = [Column("loss", [self._loss_with_limits(row) for row in rows])]
        return columns + [Column("margin", list(map(margin, rows)))] * self._has_margin

    def _loss_with_limits(self, row: Row) -> Cell:
        if math.isnan(row.get("loss", math.nan)):
            return Cell("")
        loss, *limits = (self._loss(row, row[name]) for name in ("loss", "loss_low", "loss_high"))
        return Cell(loss, tuple(limits))

    def _number(self, row: Row, value: float, sign: str = "") -> str:
        factor = self._factors[row["metric"]]
        return self._appearance.number(value, row["old"], factor=factor, sign=sign)

    def _loss(self, row: Row, value: float) -> str:
        if not row["is_share"]:
            return self._number(row, value, "+")
        return self._appearance.number(100 * value, 10, sign="+") + "%" * math.isfinite(value)


def _first_of_each(
    of_runs: Iterable[Iterable[Row]], most: int | None
) -> tuple[list[Row], list[str]]:
    """At most so many rows, each run's first before any run's last; and a word on the rest."""
    rows = [turn_and_row for run in of_runs for turn_and_row in enumerate(run)]
    kept = np.argsort([turn for turn, _ in rows], kind="stable")[:most]
    n_more = len(rows) - len(kept)
    more = [f"The JSON and CSV reports have {count(n_more, 'more row')}."] if n_more else []
    return [rows[place][1] for place in sorted(kept)], more


def _by_metric(rows: list[Row]) -> Iterator[list[Row]]:
    metrics = dict.fromkeys(row["metric"] for row in rows)
    return ([row for row in rows if row["metric"] == metric] for metric in metrics)


def _metric_rows(run: Row) -> list[Row]:
    """A row for each metric over all its phases, with the gravest verdict on any of them."""
    rows = []
    for of_metric in _by_metric(run["statistics"]):
        verdicts = {"incomplete" if row["n_missing"] else row["outcome"] for row in of_metric}
        verdict = min(verdicts.intersection(VERDICTS), key=VERDICTS.index, default=run["verdict"])
        phases = [row["phase"] for row in of_metric if row["outcome"] == verdict]
        is_from_phases = verdict in ("worse", "inconclusive") and "" not in phases
        found = {"verdict": verdict, "deciding_phases": phases if is_from_phases else []}
        rows += [row | found for row in of_metric if row["phase"] == ""]
    if any(row["verdict"] == run["verdict"] for row in rows):
        return rows
    # The verdict has a cause beyond the metrics, such as a lost seed.
    return [row | {"verdict": run["verdict"], "deciding_phases": []} for row in rows] or [run]


def _missing_rows(rows: list[Row]) -> Iterator[Row]:
    """A phase is named where it is missing whole, or is the only one with gaps. Else it is all."""
    for of_metric in _by_metric(rows):
        lacking = [row for row in of_metric if row["n_missing"]]
        if len(of_metric) == 1 or not any(row["n_cells"] for row in of_metric):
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
    for of_metric in () if any(_worse_rows(rows)) else _by_metric(undecided):
        phases = [
            row for row in of_metric if row["phase"] != "" and not math.isnan(row["loss_high"])
        ]
        worst = max(phases, key=itemgetter("loss_high"), default=None)
        yield from (row for row in of_metric if row["phase"] == "" or row is worst)


def _missing(rows: Sequence[Row]) -> list[Column]:
    shares = (f"{row['n_missing']:,} of {row['n_missing'] + row['n_cells']:,}" for row in rows)
    scenes = (formatting.listed(list(map(abridged, row["missing_scene"]))) for row in rows)
    return [Column.of_numbers("missing cells", shares, str), Column.of_prose("such as", scenes)]
