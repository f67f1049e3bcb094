"""The columns that the tables of an analysis are made of."""

import math
from collections.abc import Callable, Container, Iterable, Sequence
from functools import cache, partial
from statistics import median
from typing import Any, NamedTuple

from rpx_xr.cube.schema import SIGNS
from rpx_xr.cube.task_data import JEDI
from rpx_xr.protocol import MetricSpec
from rpx_xr.report import formatting
from rpx_xr.report.formatting import NOT_AVAILABLE
from rpx_xr.report.groups import ENDS
from rpx_xr.report.model import BEST, UNBEATEN, Cell, Column, transposed
from rpx_xr.report.results import PLACE, Results, Row, name_of

# `analyze` resamples these unasked, so a table shows them only where they mean something.
USUAL = ("phi", "phi_paired", "phi_rank", "jedi", "j_min")
# Without JEDI to sum the metrics up, a leaderboard shows this many of them.
MOST_METRICS = 3
MOST_ACROSS = 16
# The statistics that the labels of effects apply to.
LABELLED = ("phi", "phi_rank")
_signed_score = partial(formatting.score, sign="+")


class Notation(NamedTuple):
    """How one task's values of a statistic are shown."""

    title: str
    direction: float  # 1 where higher is better, −1 where lower is; NaN marks none as the best
    show: Callable[[float], str]
    show_difference: Callable[[float], str]

    def column(
        self, values: Sequence[float], *limits: Sequence[float], unmarked: Container[int] = ()
    ) -> Column:
        """With the best value marked, and any that prints the same, outside `unmarked`."""
        cells = [
            formatting.estimate(self.show, *each) for each in zip(values, *limits, strict=True)
        ]
        rivals = {
            at: value * self.direction
            for at, value in enumerate(values)
            if at not in unmarked and not math.isnan(value * self.direction)
        }
        if len({cells[at].text for at in rivals}) > 1:
            best = cells[max(rivals, key=rivals.__getitem__)].text
            for at in rivals:
                cells[at] = cells[at]._replace(mark=BEST) if cells[at].text == best else cells[at]
        return Column(self.title, cells)


def notation_of(results: Results, statistic: str, task: Any) -> Notation:
    title, definition = formatting.title(statistic), formatting.definition_of(statistic)
    if definition is None:  # the results have lost their record of it
        return Notation(title, math.nan, formatting.score, _signed_score)
    is_change, direction = "baseline" in definition.needs, definition.direction
    spec = _metric_of(results, statistic, task) if definition.own_units else None
    show: Callable[[float], str]
    difference: Callable[[float], str] = _signed_score
    if spec is None:
        edges = formatting.EFFECT_EDGES if statistic in LABELLED else ()
        show = partial(formatting.score, edges=[*edges, results.thresholds.get(statistic, 0)])
    else:
        direction *= SIGNS[spec.direction]
        show = partial(formatting.quantity, typical=_typical(results, spec.name, statistic, task))
        difference = partial(show, sign="+")
    if is_change:
        # The least change is often the poorest model's, so none is marked as the best.
        show, direction = formatting.ratio if spec and spec.log else difference, math.nan
    return Notation(title, direction, cache(show), difference)


def _metric_of(results: Results, statistic: str, task: Any) -> MetricSpec | None:
    """The metric that a statistic names first, or None for JEDI."""
    specs = results.rules(task).metrics or results.declared(task).metrics
    labels = statistic.partition("[")[2][:-1] + ","
    named = [spec for spec in specs if labels.startswith(f"{spec.name},")]
    unknown = None if labels.startswith(f"{JEDI},") else MetricSpec("unknown")
    return max(named, key=lambda spec: len(spec.name), default=unknown)


def _typical(results: Results, metric: str, statistic: str, task: Any) -> float | None:
    """The size of a task's values of a metric, which sets the decimals of all its tables."""
    rows = results.by_task.get(task, results.rows)
    keys = [f"mean[{metric}]", statistic]
    keys += ["shared_estimate"] * (rows[0].get("ranked_by") == statistic)
    key = next((key for key in keys if key in rows[0]), None)
    sizes = [abs(row[key]) for row in rows if key and not math.isnan(row[key])]
    return median(sizes) if sizes else None


def has_changes(results: Results, task: Any) -> bool:
    rules = results.rules(task)
    return results.has_means and rules.baseline != "" and len(rules.phases) > 1


def of_metrics(results: Results, task: Any, n: int) -> list[str]:
    """The mean of each of a task's first metrics, and its change if it has one."""
    kinds = ["mean"] + ["change"] * has_changes(results, task)
    return [f"{kind}[{spec.name}]" for spec in results.rules(task).metrics[:n] for kind in kinds]


def headline(results: Results, task: Any) -> list[str]:
    """The statistics that every leaderboard shows, of those that the task can have."""
    rules, present = results.rules(task), results.runs.columns
    has_jedi = rules.has_windows or not rules.metrics
    names = [name for name in ("j_min", "jedi") if has_jedi and name in present][:1]
    names += of_metrics(results, task, 1 if names else MOST_METRICS)
    # A selection of one phase still has the Φ of them all.
    has_phi = any(not math.isnan(row.get("phi", math.nan)) for row in results.by_task[task])
    names += ["phi"] * (has_phi or len(rules.phases) != 1)
    return [name for name in names if name in present]


def known(rows: Sequence[Row], names: Iterable[str]) -> list[str]:
    """Those of the statistics that some run has."""
    return [name for name in names if any(not math.isnan(row[name]) for row in rows)]


def leading(results: Results, rows: Sequence[Row]) -> str | None:
    """The first statistic of a leaderboard that says how good some run is."""
    names = known(rows, headline(results, rows[0].get("task")))
    return next((name for name in names if name.startswith(("j_min", "jedi", "mean["))), None)


def for_tasks(results: Results, task: Any) -> list[str]:
    """The statistics of the layout models × tasks."""
    names = headline(results, task)
    return names + ["phi_paired"] * ("phi" in names and "phi_paired" in results.runs)


def names(rows: Sequence[Row], dims: Sequence[str]) -> Column:
    title = "model" if list(dims) == ["model"] else "run"
    return Column.of_text(title, (name_of(row, dims) for row in rows))


def upright(columns: Sequence[Column], corner: str) -> Sequence[Column]:
    """Many phases or tasks of a few models read better downwards."""
    is_wide = len(columns) - 1 > max(MOST_ACROSS, len(columns[0].cells))
    return transposed(columns, corner) if is_wide else columns


def of_statistic(
    results: Results, rows: Sequence[Row], name: str, *, limits: bool = True
) -> Column:
    keys = [name + end for end in (ENDS if limits else ENDS[:1]) if name + end in rows[0]]
    notation = notation_of(results, name, rows[0].get("task"))
    values = ([row[key] for row in rows] for key in keys)
    return notation.column(*values, unmarked=partial_entries(results, rows))


def partial_entries(results: Results, rows: Sequence[Row]) -> set[int]:
    """The places of the runs that lack much of the others' data, and may look best for it."""
    notes = (results.notes(row, ["comparison"]) for row in rows)
    codes = ("low_coverage", "unusual_coverage")
    return {at for at, own in enumerate(notes) if any(note.code in codes for note in own)}


def with_unbeaten(column: Column, rows: Sequence[Row]) -> Column:
    cells = [
        cell._replace(mark=cell.mark or UNBEATEN) if is_contender(row) else cell
        for cell, row in zip(column.cells, rows, strict=True)
    ]
    return column._replace(cells=cells)


def is_contender(row: Row) -> bool:
    """Whether a model was tested against others, and none is shown to be better."""
    return row["unbeaten"] and row["n_shared_units"] > 1


def worst_phase(results: Results, rows: Sequence[Row]) -> list[Column]:
    rules = results.rules(rows[0].get("task"))
    if "worst_phase" not in rows[0] or len(rules.phases) == 1 or rules.lacks_direction:
        return []
    phases = [NOT_AVAILABLE if row["worst_phase"] == "" else row["worst_phase"] for row in rows]
    ties = (row[PLACE] in results.tied_phases for row in rows)
    phases = ["(all equal)" if tie else phase for phase, tie in zip(phases, ties, strict=True)]
    return [Column.of_text("worst phase", phases)]


def is_blocked(row: Row) -> bool:
    return math.isnan(row["p_value"]) and not math.isnan(row.get("p_blocked", math.nan))


def tests(rows: Sequence[Row]) -> list[Column]:
    """The size of the phase effect, and its p."""
    if "p_value" not in rows[0]:
        return []
    p_values = [
        formatting.p_value(row["p_blocked"]) + "†"
        if is_blocked(row)
        else formatting.p_value(row["p_value"])
        for row in rows
    ]
    effects = [formatting.effect(*(row.get(f"phi{end}", math.nan) for end in ENDS)) for row in rows]
    return [Column.of_text("effect", effects), Column("p", [Cell(text) for text in p_values])]


def scene_counts(rows: Sequence[Row]) -> list[Column]:
    kept, dropped = (
        Column.of_numbers(title, (row.get(name, 0) for row in rows), formatting.whole)
        for title, name in (("kept", "n_eff"), ("dropped", "n_dropped"))
    )
    any_dropped = any(row.get("n_dropped") for row in rows)
    return [kept] * ("n_eff" in rows[0]) + [dropped] * any_dropped


def ranks(results: Results, rows: Sequence[Row]) -> list[Column]:
    """The rank and its ranges. Only the own range agrees with a reference's p-values."""
    ranges = {"range": "rank", "own range": "own_rank"}
    found = [Column.of_numbers("rank", (row["rank_estimate"] for row in rows), formatting.whole)]
    for title, name in (ranges if results.reference is None else {"range": "own_rank"}).items():
        if f"{name}_low" in rows[0]:
            texts = (formatting.rank_range(row[f"{name}_low"], row[f"{name}_high"]) for row in rows)
            found.append(Column(title, [Cell(text) for text in texts]))
    return found


def differences(results: Results, rows: Sequence[Row], notation: Notation) -> list[Column]:
    """From the reference, with their p. Nothing without one."""
    if results.reference is None:
        return []
    name = "difference" if all(math.isnan(row.get("ratio", math.nan)) for row in rows) else "ratio"
    show = formatting.ratio if name == "ratio" else notation.show_difference
    comparison = results.groups["comparison"]
    n_draws = results.flat(comparison.get("n_flips", comparison["n_success"]))[rows[0][PLACE]]
    least_p = 1 / (1 + n_draws) if n_draws else math.nan
    gaps, p_values = [], []
    for row in rows:
        if row["model"] == results.reference:
            gaps.append(Cell("reference"))
            p_values.append(Cell(""))
        else:
            ends = (row[name + end] for end in ENDS)
            gaps.append(formatting.estimate(show, *ends))
            p = row["p_adjusted"]
            p_values.append(Cell("≤" * math.isclose(p, least_p) + formatting.p_value(p)))
    return [Column(name, gaps), Column("adjusted p", p_values)]
