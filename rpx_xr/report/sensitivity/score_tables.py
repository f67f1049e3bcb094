"""The tables of a result of `of_scores`: up to three for each task, and then the notes."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.errors import count
from rpx_xr.report import data, formatting
from rpx_xr.report.appearance import Appearance
from rpx_xr.report.formatting import NOT_AVAILABLE, joined
from rpx_xr.report.sensitivity.frames import run_columns, table_with_codes
from rpx_xr.report.sensitivity.wording import MODELS_AT_HAND, label, note_lines, renamed_bounds
from rpx_xr.report.tabular import Cell, Column, Table

_KINDS = ("stability", "improvement", "windows")


def score_tables(result: xr.Dataset, appearance: Appearance) -> Iterator[Table]:
    frame = table_with_codes(result)
    # A label that every run shares, such as the only task, would repeat in every heading.
    keys = [str(key) for key in run_columns(result) if key == "model" or frame[key].nunique() > 1]
    outer = [key for key in keys if key != "model"]
    boards = frame.groupby(outer, sort=False, dropna=False) if outer else [((), frame)]
    tables = []
    for labels, runs in boards:
        pairs = zip(outer, labels, strict=True)
        where = ", ".join(f"{key} {label(value, key, appearance)}" for key, value in pairs)
        for table in _TaskTables(result, runs, appearance):
            title = f"{table.title} ({where})" if where else table.title
            tables.append(table._replace(key=(*table.key, *map(str, labels)), title=title))
    # Tables of one kind stand together, so that the terminal prints their caption once.
    yield from sorted(tables, key=lambda table: _KINDS.index(table.key[0]))
    if notes := note_lines(frame, keys, appearance):
        yield Table(("notes",), "", [], reasons=notes)


class _TaskTables:
    """Those tables of one leaderboard that have something to show."""

    def __init__(self, result: xr.Dataset, runs: pd.DataFrame, appearance: Appearance) -> None:
        self.result, self.appearance = result, appearance
        self.runs = runs.sort_values("rank_estimate", kind="stable")
        self.options = options = data.recorded_options(result.attrs)
        statistic = options["statistic"]
        self.name = appearance.title(statistic, np.ravel(result["metric"]).astype(str))

        # Results from archives of earlier releases lack these two options.
        self.uses_windows = options.get("uses_windows", statistic.startswith(("jedi", "j_min")))
        is_fraction = options.get("is_fraction", self.uses_windows)
        self.factor = 100 if appearance.percent and is_fraction else 1
        self.unit = " (%)" if self.factor > 1 else ""

    def __iter__(self) -> Iterator[Table]:
        runs = self.runs
        moves = (runs["hangs_on"] != "").any()
        if moves:
            yield self._stability()
        if runs["score"].notna().any():
            yield self._improvement(with_ranks=not moves)
        if "window_score" in runs and runs["window_score"].notna().any():
            yield self._given_windows()

    def _stability(self) -> Table:
        runs, options = self.runs, self.options
        columns = [self._models(runs), *self._standing(runs)]
        legend = []
        if runs["rank_estimate"].count() > 1:
            ranges = map(formatting.rank_range, runs["rank_low"], runs["rank_high"])
            columns.append(Column.of_numbers("keeps it", runs["keeps_rank"], formatting.share))
            columns.append(Column("range", [Cell(text) for text in ranges]))
            legend.append("Keeps it: how often the rank holds.")
        columns.append(Column.of_text("hangs on", self._choices()))
        # An estimate of a share can come out slightly above 1.
        shares = runs["top_total_order"].clip(upper=1)
        columns.append(Column.of_numbers("share", shares, formatting.share))
        legend.append("Hangs on: the choice behind the largest share of the variance")
        legend[-1] += "; +N are tied with it." if (runs["tied_with"] != "").any() else "."

        spread = formatting.level(options["spread"])
        protocols = count(options["n_samples"], "protocol")
        return Table(
            ("stability",),
            f"Ranks by {self.name} under other protocols",
            columns,
            subject=joined(
                f"Windows and weights move by up to ±{spread} in {protocols}.",
                *legend,
                MODELS_AT_HAND,
            ),
            method=(
                "Each bound that is a choice moves by a share of its window, and each weight by a "
                f"share of itself (rng {options['seed']}). The share of the variance is the "
                "total-order Sobol index."
            ),
        )

    def _improvement(self, with_ranks: bool) -> Table:
        runs = self.runs
        columns = [self._models(runs), *(self._standing(runs) if with_ranks else [])]
        columns += self._best_gain("", self.name, self.factor)
        if "phi" in runs and runs["phi"].notna().any():
            columns += self._best_gain("phi_", "Φ", 1)
        return Table(
            ("improvement",),
            "What is best to improve by 1%",
            columns,
            subject=joined(
                "Δ is the change in the score when those values improve by 1% of their size.",
                "" if self.uses_windows else "No window or weight moves this score.",
                MODELS_AT_HAND,
            ),
        )

    def _given_windows(self) -> Table:
        given = ", ".join(
            f"{self.appearance.label(metric)} {best:g} → {worst:g}"
            for metric, (best, worst) in self.options["windows"].items()
        )
        runs = self.runs.sort_values("window_rank", kind="stable")
        columns = [self._models(runs), *self._standing(runs, "window_", "window_rank")]
        if runs["score"].notna().any():
            columns += self._standing(runs, suffix=" before")
        return Table(("windows",), f"Leaderboard with {given}", columns, subject=MODELS_AT_HAND)

    def _models(self, runs: pd.DataFrame) -> Column:
        models = runs.get("model", [""] * len(runs))
        return Column.of_text("model", (label(model, "model", self.appearance) for model in models))

    def _standing(
        self, runs: pd.DataFrame, prefix: str = "", rank: str = "rank_estimate", suffix: str = ""
    ) -> list[Column]:
        """The score on the cells that were compared, and the rank by it if there is one."""
        scores = runs[f"{prefix}score"]
        scores = runs.get(f"{prefix}compared_score", scores).fillna(scores)
        # A digit more than elsewhere, since it is close scores that change their ranks.
        typical = (0.5 if self.uses_windows else scores.abs().median()) / 10
        show = partial(self.appearance.number, typical=typical, factor=self.factor)
        columns = [Column.of_numbers(self.name + suffix + self.unit, scores, show)]
        if len(runs) > 1 and runs[rank].notna().any():
            columns.append(Column.of_numbers(f"rank{suffix}", runs[rank], formatting.whole))
        return columns

    def _choices(self) -> Iterator[str]:
        """What each run hangs on, with the number of choices that are tied with it."""
        names = renamed_bounds(self.result, self.appearance)
        for factor, tied in zip(self.runs["hangs_on"], self.runs["tied_with"], strict=True):
            name = names.get(factor, factor) or NOT_AVAILABLE
            yield f"{name} +{len(tied.splitlines())}" if tied else name

    def _best_gain(self, prefix: str, name: str, factor: int) -> list[Column]:
        """For the score, or with the prefix `phi_` for Φ: what to improve, and what it gains."""
        runs, rename = self.runs, self.appearance.label
        metrics, phases = runs[f"{prefix}improve_metric"], runs[f"{prefix}improve_phase"]
        has_phases = np.size(self.result["phase"]) > 1
        choices = []
        for metric, phase, gain in zip(metrics, phases, runs[f"{prefix}top_gain"], strict=True):
            if metric:
                choices.append(rename(metric) + (f" in {rename(phase)}" if has_phases else ""))
            else:
                choices.append(NOT_AVAILABLE if math.isnan(gain) else "none helps")

        gains = runs[f"{prefix}top_gain"].where(metrics != "")
        # A gain is about a hundredth of a score, so the digits that suit scores would hide it.
        show = partial(formatting.quantity, typical=gains.abs().max(), sign="+", factor=factor)
        title = f"Δ{name}" + (" (points)" if factor > 1 else "")
        return [Column.of_text(f"for {name}", choices), Column.of_numbers(title, gains, show)]
