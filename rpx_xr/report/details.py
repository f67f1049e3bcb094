"""What the HTML report says of each run of one task, as plain text."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rpx_xr.report import columns, formatting
from rpx_xr.report.cells import Cells
from rpx_xr.report.remarks import listed
from rpx_xr.report.results import Results
from rpx_xr.report.rules import Rules

WEAKEST_SCENES = 5
MOST_LISTED = 500


class Grid(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


class Run(NamedTuple):
    name: str
    notes: list[str]
    grids: list[Grid]


def _number(value: float) -> str:
    return formatting.NOT_AVAILABLE if math.isnan(value) else f"{value:.4g}"


_pooled_phi = partial(formatting.score, edges=formatting.EFFECT_EDGES)

# By dimension: the title, and each variable's heading and format.
_PARTS: dict[str, tuple[str, dict[str, tuple[str, Callable[[Any], str]]]]] = {
    "transition": (
        "Transitions",
        {
            "transition_phi": ("paired Φ", formatting.score),
            "transition_p": ("p", formatting.p_value),
            "transition_p_holm": ("Holm p", formatting.p_value),
        },
    ),
    "tier": (
        "Tiers",
        {
            "tier_count": ("scenes", formatting.whole),
            "tier_phi": ("Φ", _pooled_phi),
            "tier_phi_paired": ("paired Φ", formatting.score),
            "tier_p": ("p", formatting.p_value),
        },
    ),
    "term": (
        "Phase × tier",
        {"mixed_eta2": ("η²", formatting.score), "mixed_p": ("p", formatting.p_value)},
    ),
}


def of_runs(results: Results, task: Any) -> list[Run]:
    sources = [_scores(results), _phases(results, task), *(_part(results, dim) for dim in _PARTS)]
    sources.append(_weakest(results))
    grids: dict[int, list[Grid]] = {place: [] for place in results.runs.index}
    for source in sources:
        for place, grid in source:
            grids[place].append(grid)
    notes = results.runs["notes"]
    return [
        Run(name, notes[place].splitlines(), grids[place])
        for place, name in _names(results).items()
    ]


def dropped_scenes(results: Results) -> list[tuple[str, int, str]] | None:
    """The runs, the number and the names of each set of dropped scenes. None if not recorded."""
    summary = results.summary
    if summary is None or "dropped" not in summary:
        return None
    dropped, scenes = results.flat(summary["dropped"], "scene"), summary.get_index("scene")
    alike: dict[tuple[int, ...], list[str]] = {}
    for place, name in _names(results).items():
        if dropped[place].any():
            alike.setdefault(tuple(np.flatnonzero(dropped[place]).tolist()), []).append(name)
    return [
        (
            "Every run" if len(names) == len(results.runs) > 1 else listed(names, MOST_LISTED),
            len(places),
            listed([str(scene) for scene in scenes[list(places)]], MOST_LISTED),
        )
        for places, names in alike.items()
    ]


def _names(results: Results) -> dict[int, str]:
    (rows,) = columns.grouped(results, [])
    dims = [dim for dim in results.run_dims if dim != "task"]
    return {row["_place"]: columns.name_of(row, dims) or "The run" for row in rows}


def _scores(results: Results) -> Iterator[tuple[int, Grid]]:
    """Every resampled statistic, with what the leaderboard has no room for."""
    if (bootstrap := results.bootstrap) is None:
        return
    names = bootstrap["statistic"].values.tolist()
    fields = ("estimate", "ci_low", "ci_high", "debiased", "n_failed")
    values = np.stack([results.flat(bootstrap[field], "statistic") for field in fields], axis=-1)
    header = ["", "estimate", "interval", "debiased", "failed"]
    for place in results.runs.index:
        rows = [
            [
                formatting.title(name),
                columns.score_text(results, name)(value),
                formatting.interval(low, high),
                columns.score_text(results, name)(debiased),
                formatting.whole(failed),
            ]
            for name, (value, low, high, debiased, failed) in zip(
                names, values[place].tolist(), strict=True
            )
        ]
        yield place, Grid("Resampled scores", header, rows)


def _phases(results: Results, task: Any) -> Iterator[tuple[int, Grid]]:
    summary = results.summary
    if summary is None or not {"jedi_phase", "metric_mean"} <= set(summary):
        return
    rules = Rules.of(results, task)
    names = [spec.name for spec in rules.metrics]
    phases = summary.get_index("phase").get_indexer(list(rules.phases))
    metrics = summary.get_index("metric").astype(str).get_indexer(names)
    jedi = results.flat(summary["jedi_phase"], "phase")[:, phases].tolist()
    means = results.flat(summary["metric_mean"], "phase", "metric")[:, phases][..., metrics]
    for place in results.runs.index:
        rows = [
            [phase, columns.score_text(results, "j_min")(score), *map(_number, own)]
            for phase, score, own in zip(rules.phases, jedi[place], means[place], strict=True)
        ]
        yield place, Grid("Means in each phase", ["", "JEDI", *names], rows)


def _part(results: Results, dim: str) -> Iterator[tuple[int, Grid]]:
    """A label is left out where no run of the task has a number for it, or a scene in it."""
    summary, (title, fields) = results.summary, _PARTS[dim]
    if summary is None or not set(fields) <= set(summary):
        return
    values = np.stack([results.flat(summary[name], dim) for name in fields], axis=-1, dtype=float)
    first = values[results.runs.index, :, 0]
    used = (first > 0 if dim == "tier" else np.isfinite(first)).any(axis=0)
    labels, (headings, formats) = summary[dim].values[used], zip(*fields.values(), strict=True)
    for place in results.runs.index if used.any() else ():
        rows = [
            [label, *(show(value) for show, value in zip(formats, own, strict=True))]
            for label, own in zip(labels, values[place, used].tolist(), strict=True)
        ]
        yield place, Grid(title, ["", *headings], rows)


def _weakest(results: Results) -> Iterator[tuple[int, Grid]]:
    if results.cube is None:
        return
    cells = Cells.of(results.cube, results.labels, results.options("summary").get("floor"))
    jedi = cells.jedi()
    for place in results.runs.index:
        lowest = jedi[place].min(axis=1)
        rows = [
            [cells.scenes[scene], *map(formatting.score, jedi[place, scene].tolist())]
            for scene in np.argsort(lowest, kind="stable")[:WEAKEST_SCENES]
            if not np.isnan(lowest[scene])
        ]
        if rows:
            yield place, Grid("JEDI of the weakest scenes", ["", *cells.phases], rows)
