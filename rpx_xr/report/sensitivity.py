"""The results of a sensitivity analysis: in order of influence, as a DataFrame, and as tables."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.errors import RpxError, check_choice, check_count, count
from rpx_xr.notes import parse
from rpx_xr.report import data, formatting, remarks, terminal
from rpx_xr.report.appearance import Appearance
from rpx_xr.report.datasets import RunArrays, is_sensitivity, never_read
from rpx_xr.report.formatting import NOT_AVAILABLE
from rpx_xr.report.model import Cell, Column, Table

Result = TypeVar("Result", xr.Dataset, xr.DataArray)

WIDTH, MOST_ROWS = 80, 20
NOTES = ("notes", "note_codes")
_DEFAULT_KEYS = {"parameter": "elasticity", "factor": "total_order"}


def as_result(result: object) -> xr.Dataset:
    """A result as a Dataset, however it was loaded."""
    if isinstance(result, xr.DataTree):
        result = result.to_dataset()
    if isinstance(result, xr.DataArray) and result.name is not None:
        result = result.to_dataset(promote_attrs=True)
    if not isinstance(result, xr.Dataset) or not is_sensitivity(result):
        raise RpxError(
            "Expected a result of of_scores, local, sobol, expectation or conditional_expectation, "
            f"with its attributes; this {type(result).__name__} is none."
        )
    return result


def ranked(result: Result, *, by: str | None = None) -> Result:
    """A result of `local` or `sobol`, or one variable of it, by falling magnitude with NaN last.

    If the output has dimensions of its own, each element has its own order: it runs along
    `position`, from 1, and `parameter` or `factor` becomes a coordinate that says what is there.

    Parameters
    ----------
    result
        A result of `local` or `sobol`, or one of its variables.
    by
        The variable to order by: `elasticity` or `total_order` unless given.

    Returns
    -------
    xarray.Dataset or xarray.DataArray

    Examples
    --------
    >>> from rpx_xr.sensitivity import Model, local, ranked
    >>> slopes = local(Model(lambda a, b: a * b**2, parameters={"a": 1.0, "b": 3.0}))
    >>> ranked(slopes).parameter.values.tolist()
    ['b', 'a']
    """
    is_labelled = isinstance(result, xr.Dataset | xr.DataArray)
    dim = next((dim for dim in _DEFAULT_KEYS if is_labelled and dim in result.dims), None)
    if dim is None:
        raise RpxError("ranked takes a result of local() or sobol(), or one variable of it.")
    key: xr.DataArray
    if isinstance(result, xr.DataArray):
        if by not in (None, result.name):
            raise RpxError(f"by={by!r} names another variable. Pass the whole result with it.")
        key = result
    else:
        by = _DEFAULT_KEYS[dim] if by is None else by
        check_choice("by", by, [str(name) for name in result if dim in result[name].dims])
        key = result[by]
    key = key.transpose(..., dim)
    order = np.argsort(-np.abs(key.values), axis=-1, kind="stable")
    if key.ndim == 1:
        return result.isel({dim: order})
    ordered = result.isel({dim: xr.Variable((*key.dims[:-1], "position"), order)})
    return ordered.assign_coords(position=np.arange(1, order.shape[-1] + 1))


def table(result: xr.Dataset | xr.DataArray) -> pd.DataFrame:
    """A result as a DataFrame with a plain index. Absent runs are left out.

    Parameters
    ----------
    result
        A result of any function of `rpx_xr.sensitivity`.

    Returns
    -------
    pandas.DataFrame
        For `of_scores`, one row a run: the answers first, then every gain and total-order index.
        Otherwise a row for each parameter, factor or scenario of each element of the output.

    Examples
    --------
    >>> from rpx_xr.sensitivity import Model, local, table
    >>> slopes = local(Model(lambda a, b: a * b**2, parameters={"a": 1.0, "b": 3.0}))
    >>> table(slopes)["gradient"].tolist()
    [9.0, 6.0]
    """
    return _with_codes(as_result(result)).drop(columns="note_codes", errors="ignore")


def _with_codes(result: xr.Dataset) -> pd.DataFrame:
    """`table`, and the codes of the notes if the result has them."""
    frame = _runs(result) if result.attrs["analysis"] == "scores" else _flatten(result)
    if "note_codes" in frame:
        absent = frame["note_codes"].str.startswith("absent_run ").to_numpy()
    else:
        absent = never_read(frame, result.attrs)
    return frame[~absent].reset_index(drop=True)


def document(result: xr.Dataset) -> data.Json:
    return {
        "results": data.records(table(result), lists=("notes", "tied_with")),
        "provenance": data.provenance(result.attrs, data.recorded_options(result.attrs)),
    }


def _flatten(dataset: xr.Dataset) -> pd.DataFrame:
    widest = max((variable.dims for variable in dataset.data_vars.values()), key=len)
    dims = list(dict.fromkeys([*widest, *dataset.dims]))
    if not dims:
        return pd.DataFrame({name: [dataset[name].item()] for name in dataset.variables})
    frame = dataset.to_dataframe(dims).reset_index()
    return frame[list(dict.fromkeys([*dims, *dataset.coords, *dataset.data_vars]))]


def _run_columns(result: xr.Dataset) -> list[Hashable]:
    """What names a run of `of_scores`, including labels that a selection has left as scalars."""
    named = [name for name in ("model", "task") if name in result.coords]
    return list(dict.fromkeys([*named, *result["score"].dims]))


def _runs(result: xr.Dataset) -> pd.DataFrame:
    """A row for each run of `of_scores`: its answers, then what they were chosen from."""
    runs = RunArrays(result, {str(dim): size for dim, size in result["score"].sizes.items()})
    answers = [name for name in result if set(result[name].dims) == set(runs.runs)]
    frame, details = _flatten(result[answers]), {}
    columns = {name: frame[name] for name in _run_columns(result)}
    columns["statistic"] = runs.options["statistic"]
    columns |= {name: frame[name] for name in answers if name not in NOTES}
    phases, metrics = (runs.labels(dim).astype(str) for dim in ("phase", "metric"))
    cells = np.array([*product(phases, metrics), ("", "")])
    better = np.where(runs.get("higher_is_better", default=True), 1, -1)
    signs = {"": better} | ({"phi_": np.ones_like(better)} if "phi_gain" in runs else {})
    for prefix, sign in signs.items():
        gains = runs.get(f"{prefix}gain", "phase", "metric").reshape(len(frame), -1)
        place, largest = _largest(gains * sign[:, None])
        columns[f"{prefix}top_gain"] = largest * sign
        columns[f"{prefix}improve_metric"], columns[f"{prefix}improve_phase"] = cells[place, ::-1].T
        for known in np.flatnonzero(~np.isnan(gains).all(axis=0)):
            details[f"{prefix}gain[{','.join(cells[known])}]"] = gains[:, known]
    factors, totals = runs.labels("factor").astype(str), runs.get("total_order", "factor")
    place, share = _largest(totals)
    columns |= {"hangs_on": np.append(factors, "")[place], "top_total_order": share}
    # Equally weighted `best` bounds often matter equally, and then chance picks the largest.
    tied = (runs.get("total_order_high", "factor") >= share[:, None]) & (place[:, None] >= 0)
    tied &= np.arange(len(factors)) != place[:, None]
    columns["tied_with"] = ["\n".join(factors[own]) for own in tied]
    details |= {f"total_order[{f}]": values for f, values in zip(factors, totals.T, strict=True)}
    return pd.DataFrame(columns | details | {name: frame[name] for name in NOTES if name in frame})


def _largest(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's largest value, after its place: −1 where none is above rounding error."""
    largest = np.fmax.reduce(values, axis=1)
    return np.where(largest > 1e-14, (values == largest[:, None]).argmax(axis=1), -1), largest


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


def tables(
    result: xr.Dataset, max_rows: int = MOST_ROWS, appearance: Appearance | None = None
) -> list[Table]:
    options = data.recorded_options(result.attrs)
    if result.attrs["analysis"] == "scores":
        return list(_of_scores(result, options))
    return [_of_model(result, options, max_rows)]


def _of_model(result: xr.Dataset, options: Mapping[str, Any], max_rows: int) -> Table:
    kind = result.attrs["analysis"]
    title = kind.replace("_", " ").capitalize()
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
    n_rows = len(_with_codes(result))
    if item in result.dims:
        n_each = max(1, max_rows // result[overall[0]].size)
        result = ranked(result).isel({"position" if own_dims else item: slice(n_each)})
    frame = _with_codes(result).head(max_rows)
    keys = [*own_dims, item] if overall else [n for n in frame if n not in {*shown, *NOTES}]
    columns = [Column.of_text(str(key), map(_label, frame[key])) for key in keys]
    show = partial(formatting.quantity, typical=1 if kind == "sobol" else None)
    for name in shown:
        ends = [frame[key] for key in (name, f"{name}_low", f"{name}_high") if key in frame]
        cells = formatting.estimates(show, *ends)
        columns.append(Column("its value" if name == "parameter_value" else name, cells))
    totals = (f"{name} {formatting.quantity(result[name].item())}" for name in overall)
    more = [f"sensitivity.table(result) has {count(n_rows - len(frame), 'more row')}."]
    return Table(
        (kind,),
        title,
        columns,
        finding="" if own_dims else ", ".join(totals),
        reasons=more * (n_rows > len(frame)) + _notes(frame, own_dims),
        limits_title=formatting.interval_title(options.get("confidence_level")),
    )


def _of_scores(result: xr.Dataset, options: Mapping[str, Any]) -> Iterator[Table]:
    statistic, frame = options["statistic"], _with_codes(result)
    uses_windows = options.get("uses_windows", statistic.startswith(("jedi", "j_min")))
    title = f"Sensitivity of {formatting.title(statistic)}"
    if uses_windows:
        spread = f"±{formatting.level(options['spread'])}"
        method = (
            f"Under {options['n_samples']:,} other protocols (seed {options['seed']}), each bound "
            f"that is a choice moves by up to {spread} of its window, and each weight by up "
            f'to {spread}. "keeps it" is how often the rank stays the same. "hangs on" is the '
            "choice behind the largest share of the score's variance (its total-order Sobol "
            "index); +N counts the choices tied with it."
        )
    else:
        method = "No window or weight moves it, or the ranks by it."
    yield Table(("sensitivity",), title, [], method)
    # A label that every run shares, such as the only task, would repeat in every heading.
    keys = [str(key) for key in _run_columns(result) if key == "model" or frame[key].nunique() > 1]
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
    # A digit more than elsewhere, since it is close scores that change their ranks.
    typical = (0.5 if uses_windows else runs["score"].abs().median()) / 10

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
            Column.of_numbers("share", runs["top_total_order"].clip(upper=1), formatting.share),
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
    return remarks.one_line_each(
        [
            (" / ".join(map(_label, labels)), parse(text, codes))
            for *labels, text, codes in rows.itertuples(index=False)
        ]
    )


def _label(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _choice(factor: str, tied: str) -> str:
    return f"{factor} +{len(tied.splitlines())}" if tied else factor or NOT_AVAILABLE
