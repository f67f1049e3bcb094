"""The results of a sensitivity analysis, as tables for people."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr

from rpx_xr.errors import check_count, count
from rpx_xr.notes import parse
from rpx_xr.report import data, formatting, remarks, terminal
from rpx_xr.report.formatting import NOT_AVAILABLE
from rpx_xr.report.model import Cell, Column, Table
from rpx_xr.report.sensitivity import NOTES, as_result, ranked, run_columns, with_codes

WIDTH = 80
MOST_ROWS = 20


def report(result: xr.Dataset | xr.DataArray, *, max_rows: int = MOST_ROWS) -> str:
    """A result as plain text, 80 columns wide.

    Parameters
    ----------
    result
        A result of any function of `rpx_xr.sensitivity`.
    max_rows
        A result of `of_scores` is shown for every run. Any other is cut to this many of its most
        important rows, shared among the output's elements; `table` has them all.

    Returns
    -------
    str

    Examples
    --------
    >>> from rpx_xr.sensitivity import Model, local, report
    >>> print(report(local(Model(lambda a, b: a * b**2, parameters={"a": 1.0, "b": 3.0}))))
    Local sensitivity of the mean
    parameter  its value  gradient  elasticity
    ------------------------------------------
    b              3.000     6.000       2.000
    a              1.000     9.000       1.000
    value 9.000
    """
    check_count("max_rows", max_rows, 1)
    return "\n".join(text for text, _ in terminal.lines(tables(as_result(result), max_rows), WIDTH))


def tables(result: xr.Dataset, max_rows: int = MOST_ROWS) -> list[Table]:
    options = data.recorded_options(result.attrs)
    if result.attrs["analysis"] == "scores":
        return list(_of_scores(result, options))
    return [_of_model(result, options, max_rows)]


def _of_model(result: xr.Dataset, options: Mapping[str, Any], max_rows: int) -> Table:
    kind = result.attrs["analysis"]
    title = f"{kind.replace('_', ' ').capitalize()}"
    overall, shown = [], [str(name) for name in result.data_vars if name not in NOTES]
    if kind == "sobol":
        title, overall = "Sobol indices", ["variance", "unexplained"]
        shown = ["first_order", "total_order", "interaction"]
    elif kind == "local":
        title, overall = f"Local sensitivity of the {options['statistic']}", ["value"]
        shown = ["parameter_value", "gradient", "elasticity"]
    title += "" if options["output"] in (None, "value") else f" of {options['output']}"
    if options["distributions"] and "seed" in options:
        title += f" (n = {options['n_samples']:,}, seed {options['seed']})"

    item = "factor" if kind == "sobol" else "parameter"
    own_dims = [str(dim) for dim in result[overall[0]].dims] if overall else []
    n_rows = len(with_codes(result))
    if item in result.dims:
        n_each = max(1, max_rows // result[overall[0]].size)
        result = ranked(result).isel({"position" if own_dims else item: slice(n_each)})
    frame = with_codes(result).head(max_rows)
    keys = [*own_dims, item] if overall else [n for n in frame if n not in {*shown, *NOTES}]
    columns = [Column.of_text(str(key), map(_label, frame[key])) for key in keys]
    show = partial(formatting.quantity, typical=1 if kind == "sobol" else None)
    for name in shown:
        ends = [frame[key] for key in (name, f"{name}_low", f"{name}_high") if key in frame]
        cells = [formatting.estimate(show, *each) for each in zip(*ends, strict=True)]
        columns.append(Column("its value" if name == "parameter_value" else name, cells))
    totals = (f"{name} {formatting.quantity(result[name].item())}" for name in overall)
    more = [f"sensitivity.table(result) has {count(n_rows - len(frame), 'more row')}."]
    return Table(
        (kind,),
        title,
        columns,
        finding="" if own_dims else ", ".join(totals),
        reasons=more * (n_rows > len(frame)) + _notes(frame, own_dims),
        limits_title=formatting.interval_title(options),
    )


def _of_scores(result: xr.Dataset, options: Mapping[str, Any]) -> Iterator[Table]:
    statistic, frame = options["statistic"], with_codes(result)
    uses_windows = options.get("uses_windows", statistic.startswith(("jedi", "j_min")))
    title = f"Sensitivity of {formatting.title(statistic)}"
    if uses_windows:
        spread = f"±{formatting.level(options['spread'])}"
        method = (
            f"Under {options['n_samples']:,} other protocols (seed {options['seed']}), each bound "
            f"that is not theoretical moves by up to {spread} of its window, and each weight by up "
            f'to {spread}. "keeps it" is how often the rank stays the same. "hangs on" is the '
            "choice behind the largest share of the score's variance (its total-order Sobol "
            "index); +N counts the choices tied with it."
        )
    else:
        method = "No window or weight moves it, or the ranks by it."
    yield Table(("sensitivity",), title, [], method)
    # A label that every run shares, such as the only task, would repeat in every heading.
    keys = [str(key) for key in run_columns(result) if key == "model" or frame[key].nunique() > 1]
    groups = [key for key in keys if key != "model"]
    boards = frame.groupby(groups, sort=False, dropna=False) if groups else [((), frame)]
    for labels, runs in boards:
        where = ", ".join(f"{key} {label}" for key, label in zip(groups, labels, strict=True))
        for kind, heading, columns in _answers(runs, options, uses_windows):
            key = (kind, *map(str, labels))
            yield Table(key, f"{heading} ({where})" if where else heading, columns)
    if notes := _notes(frame, keys):
        yield Table(("notes",), "", [], reasons=notes)


def _answers(
    runs: pd.DataFrame, options: Mapping[str, Any], uses_windows: bool
) -> Iterator[tuple[str, str, list[Column]]]:
    """The kind, heading and columns of each table of one leaderboard."""
    name = formatting.title(options["statistic"])
    runs = runs.sort_values("rank_estimate", kind="stable")
    typical = 1 if uses_windows else runs["score"].abs().median()

    def standing(score: str, rank: str, suffix: str = "") -> list[Column]:
        show = partial(formatting.quantity, typical=typical)
        return [
            Column.of_numbers(name + suffix, runs[score], show),
            Column.of_numbers(f"rank{suffix}", runs[rank], formatting.whole),
        ]

    current = standing("score", "rank_estimate")
    if uses_windows:
        ranges = map(formatting.rank_range, runs["rank_low"], runs["rank_high"])
        stability = [
            Column.of_numbers("keeps it", runs["keeps_rank"], formatting.share),
            Column("range", [Cell(each) for each in ranges]),
            Column.of_text("hangs on", map(_choice, runs["hangs_on"], runs["tied_with"])),
            Column.of_numbers("share", runs["top_total_order"], formatting.share),
        ]
        yield "stability", "Ranks under other protocols", [_models(runs), *current, *stability]
    columns = [_models(runs), *([] if uses_windows else current), *_improvements(runs, "", name)]
    columns += _improvements(runs, "phi_", "Φ") if "phi" in runs else []
    yield "improvement", "The best metric and phase to improve by 1%", columns
    if windows := options["windows"]:
        given = ", ".join(f"{key} {best:g} → {worst:g}" for key, (best, worst) in windows.items())
        runs = runs.sort_values("window_rank", kind="stable")
        columns = [_models(runs), *standing("window_score", "window_rank")]
        columns += standing("score", "rank_estimate", " before")
        yield "windows", f"Leaderboard with {given}", columns


def _models(runs: pd.DataFrame) -> Column:
    return Column.of_text("model", map(_label, runs.get("model", [""] * len(runs))))


def _improvements(runs: pd.DataFrame, prefix: str, name: str) -> list[Column]:
    metrics, phases, gains = (
        runs[prefix + column] for column in ("improve_metric", "improve_phase", "top_gain")
    )
    choices = [
        f"{metric} in {phase}" if metric else NOT_AVAILABLE if math.isnan(gain) else "none helps"
        for metric, phase, gain in zip(metrics, phases, gains, strict=True)
    ]
    gains = gains.where(metrics != "")
    show = partial(formatting.quantity, typical=gains.abs().max(), sign="+")
    return [Column.of_text(f"for {name}", choices), Column.of_numbers(f"Δ{name}", gains, show)]


def _notes(frame: pd.DataFrame, keys: Sequence[str]) -> list[str]:
    if "notes" not in frame:
        return []
    rows = frame.reindex(columns=[*keys, *NOTES], fill_value="").drop_duplicates()
    return remarks.grouped(
        [
            (" / ".join(map(_label, labels)), parse(text, codes))
            for *labels, text, codes in rows.itertuples(index=False)
        ]
    )


def _label(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _choice(factor: str, tied: str) -> str:
    return f"{factor} +{len(tied.splitlines())}" if tied else factor or NOT_AVAILABLE
