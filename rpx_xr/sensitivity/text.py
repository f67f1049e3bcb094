"""The short printed report of a result."""

import io
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
import xarray as xr

from rpx_xr.display import visible
from rpx_xr.errors import check_count
from rpx_xr.sensitivity.ranking import ranked
from rpx_xr.sensitivity.scores import UNMOVED, is_quality
from rpx_xr.sensitivity.tables import as_result, run_columns, table

WIDTH = 80
MISSING = "n/a"
HEADINGS = {"parameter_value": "its value"}
IMPROVE = "The best metric and phase to improve by 1%"

Columns = dict[str, list[str]]  # a table's cells, by heading
Section = str | Columns


def report(result: xr.Dataset | xr.DataArray, *, max_rows: int = 20) -> str:
    """A result as plain text, 80 columns wide.

    A result of `of_scores` is shown for every run. Any other is cut to its `max_rows` most
    important rows, shared among the output's elements; `table` has them all.
    """
    check_count("max_rows", max_rows, 1)
    dataset = as_result(result)
    options = json.loads(dataset.attrs["options"])
    if dataset.attrs["analysis"] == "scores":
        return _render(_scores(dataset, options))
    return _render(_analysis(dataset, options, max_rows))


def _analysis(result: xr.Dataset, options: Mapping[str, Any], max_rows: int) -> Iterator[Section]:
    kind, seed = result.attrs["analysis"], result.attrs.get("seed")
    output = "" if options["output"] in (None, "value") else f" of {options['output']}"
    draws = (
        f" (n = {options['n_samples']:,}, seed {seed})" if options["distributions"] and seed else ""
    )
    if kind == "sobol":
        yield f"Sobol indices{output}, with {100 * options['confidence_level']:g}% intervals{draws}"
        summary, shown = ["variance", "unexplained"], ["first_order", "total_order", "interaction"]
    elif kind == "local":
        yield f"Local sensitivity of the {options['statistic']}{output}{draws}"
        summary, shown = ["value"], ["parameter_value", "gradient", "elasticity"]
    else:
        yield f"{kind.replace('_', ' ').capitalize()}{output}{draws}"
        summary, shown = [], [str(name) for name in result.data_vars if name != "notes"]

    item = "factor" if kind == "sobol" else "parameter"
    own_dims = list(result[summary[0]].dims if summary else ())
    n_rows = len(table(result))
    if item in result.dims:
        result = ranked(result)
        n_each = max(1, max_rows // result[summary[0]].size)
        result = result.isel({"position" if own_dims else item: slice(n_each)})
    frame = table(result).head(max_rows)
    if summary and not own_dims:
        yield ", ".join(f"{name} {_number(result[name].item())}" for name in summary)
    keys = [*own_dims, item] if summary else [n for n in frame if n not in {*shown, "notes"}]
    columns = {str(key): [_label(value) for value in frame[key]] for key in keys}
    if kind == "sobol":
        for name in shown[:2]:
            ends = zip(frame[name], frame[f"{name}_low"], frame[f"{name}_high"], strict=True)
            columns[name] = [_interval(*each) for each in ends]
        if not own_dims:
            columns["interaction"] = _numbers(frame["interaction"], "z.3f")
    else:
        columns |= {HEADINGS.get(name, name): _numbers(frame[name]) for name in shown}
    yield columns
    if n_rows > len(frame):
        yield f"{n_rows - len(frame):,} more rows are in sensitivity.table(result)."
    yield from _notes(frame, own_dims)


def _scores(result: xr.Dataset, options: Mapping[str, Any]) -> Iterator[Section]:
    statistic, frame = options["statistic"], table(result)
    if is_quality(statistic):
        spread = f"±{100 * options['spread']:g}%"
        yield (
            f"Sensitivity of {statistic} under {options['n_samples']:,} other protocols (seed "
            f"{result.attrs['seed']}). In them each bound that is not theoretical moves by up to "
            f'{spread} of its window, and each weight by up to {spread}. "keeps it" is how often '
            'the rank stays the same. "hangs on" is the choice behind the largest share of the '
            "score's variance (its total-order Sobol index); +N counts the choices tied with it."
        )
    else:
        yield f"Sensitivity of {statistic}. No window or weight moves it, or the ranks by it."
        frame["notes"] = frame["notes"].str.replace(UNMOVED, "")
    # A label that every run shares, such as the only task, would repeat in every heading.
    keys = [key for key in run_columns(result) if key == "model" or frame[key].nunique() > 1]
    groups = [key for key in keys if key != "model"]
    for labels, runs in (
        frame.groupby(groups, sort=False, dropna=False) if groups else [((), frame)]
    ):
        where = ", ".join(f"{key} {label}" for key, label in zip(groups, labels, strict=True))
        for heading, columns in _answers(runs, statistic, options["windows"]):
            yield f"{heading} ({where})" if where else heading
            yield columns
    yield from _notes(frame, keys)


def _answers(
    runs: pd.DataFrame, statistic: str, windows: Mapping[str, Sequence[float]] | None
) -> Iterator[tuple[str, Columns]]:
    """The tables of one leaderboard, each after its heading."""
    runs = runs.sort_values("rank_estimate", kind="stable")
    standing = _standing(runs, statistic, "score", "rank_estimate")
    improvements = _models(runs) | ({} if is_quality(statistic) else standing)
    improvements |= _improvements(runs, "", statistic)
    if is_quality(statistic):
        spans = map(_span, runs["rank_low"], runs["rank_high"])
        stability = {
            "keeps it": [_share(share) for share in runs["keeps_rank"]],
            "range": list(spans),
            "hangs on": list(map(_choice, runs["hangs_on"], runs["tied_with"])),
            "share": _numbers(runs["top_total_order"], ".2f"),
        }
        yield "Ranks under other protocols", _models(runs) | standing | stability
    for_phi = _improvements(runs, "phi_", "Φ") if "phi" in runs else {}
    if for_phi and _width(improvements | for_phi) > WIDTH:
        yield IMPROVE, improvements
        yield IMPROVE, _models(runs) | for_phi
    else:
        yield IMPROVE, improvements | for_phi
    if windows:
        given = ", ".join(f"{name} {best:g} → {worst:g}" for name, (best, worst) in windows.items())
        runs = runs.sort_values("window_rank", kind="stable")
        columns = _models(runs) | _standing(runs, statistic, "window_score", "window_rank")
        before = _standing(runs, statistic, "score", "rank_estimate")
        columns |= {f"{name} before": cells for name, cells in before.items()}
        yield f"Leaderboard with {given}", columns


def _standing(runs: pd.DataFrame, statistic: str, score: str, rank: str) -> Columns:
    return {statistic: _numbers(runs[score], ".4f"), "rank": _numbers(runs[rank], ".0f")}


def _models(runs: pd.DataFrame) -> Columns:
    return {"model": [_label(model) for model in runs["model"]]} if "model" in runs else {}


def _improvements(runs: pd.DataFrame, prefix: str, name: str) -> Columns:
    metrics, phases, gains = (
        runs[prefix + column] for column in ("improve_metric", "improve_phase", "top_gain")
    )
    choices = [
        f"{metric} in {phase}" if metric else MISSING if math.isnan(gain) else "none helps"
        for metric, phase, gain in zip(metrics, phases, gains, strict=True)
    ]
    return {f"for {name}": choices, f"Δ{name}": _numbers(gains.where(metrics != ""), "+.5f")}


def _notes(frame: pd.DataFrame, keys: Sequence[Any]) -> Iterator[str]:
    """Each distinct note once, after the runs or elements that have it."""
    if "notes" not in frame:
        return
    rows = frame[[*keys, "notes"]].drop_duplicates()
    owners: dict[str, list[str]] = {}
    for *labels, notes in rows.itertuples(index=False):
        for note in filter(None, notes.split("\n")):
            owners.setdefault(note, []).append(" / ".join(map(_label, labels)))
    for note, names in owners.items():
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        yield f"{'Note' if len(names) == len(rows) else ', '.join(names[:3]) + more}: {note}"


def _label(value: Any) -> str:
    return _number(value, ".6g") if isinstance(value, float) else str(value)


def _number(value: float, spec: str = "z.4g") -> str:
    return MISSING if math.isnan(value) else format(value, spec)


def _numbers(values: pd.Series, spec: str = "z.4g") -> list[str]:
    return [_number(value, spec) for value in values]


def _choice(factor: str, tied: str) -> str:
    return f"{factor} +{len(tied.splitlines())}" if tied else factor or MISSING


def _share(share: float) -> str:
    """Rounded down, so that 100% means always."""
    return MISSING if math.isnan(share) else f"{math.floor(100 * share + 1e-9)}%"


def _span(low: float, high: float) -> str:
    return f"{low:.0f}-{high:.0f}" if low < high else _number(low, ".0f")


def _interval(estimate: float, low: float, high: float) -> str:
    return MISSING if math.isnan(estimate) else f"{estimate:z.3f} [{low:z.3f}, {high:z.3f}]"


def _width(columns: Columns) -> int:
    return sum(2 + max(map(len, [heading, *cells])) for heading, cells in columns.items()) - 2


def _render(sections: Iterator[Section]) -> str:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    buffer = io.StringIO()
    console = Console(file=buffer, width=WIDTH, color_system=None, force_jupyter=False)
    for section in sections:
        if isinstance(section, str):
            console.print("", Text(visible(section)), sep="\n")
            continue
        grid = Table(box=None, pad_edge=False)
        for heading, cells in section.items():
            is_numeric = all(
                cell == MISSING or not any(map(str.isalpha, cell.replace("e", "")))
                for cell in cells
            )
            justify: Any = "right" if is_numeric else "left"
            grid.add_column(
                Text(visible(heading)), justify=justify, overflow="fold", no_wrap=is_numeric
            )
        for row in zip(*section.values(), strict=True):
            grid.add_row(*(Text(visible(cell)) for cell in row))
        console.print(grid)
    return "\n".join(line.rstrip() for line in buffer.getvalue().strip("\n").split("\n"))
