"""A cube's cells under another protocol."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.cube.recorded import (
    ROW_OPTIONS,
    known_columns,
    protocol_of,
    recorded,
)
from rpx_xr.cube.schema import describe, dims_of, mark_rare_phases, present
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.protocol import MetricSpec, Protocol, Task
from rpx_xr.protocol.labels import IGNORED, RPX_PHASES, phase_positions
from rpx_xr.protocol.metrics import Vector, by_name, without_rpx_units
from rpx_xr.protocol.overrides import METRIC_OPTIONS, candidate_metrics, check_used, with_options
from rpx_xr.protocol.protocol import with_rules
from rpx_xr.protocol.values import fold
from rpx_xr.provenance import to_json

NEEDS_RECORDS = "Leave the option out, or read the records that it was made from."


def with_protocol(
    cube: xr.DataArray | Tasks, protocol: Protocol | None = None, **options: Any
) -> Any:
    """The cube that its records would give under `protocol` and these options of `read`.

    The options are among CELL_OPTIONS. What would need the rows is refused. A `Tasks` gives a
    `Tasks`. Values are copied only if some are left out or moved.
    """
    given = {name: value for name, value in options.items() if value is not None}
    asked = with_options(protocol or Protocol(), given)
    board = Tasks.of(cube)
    current = protocol_of(board)
    wanted = with_options(current, given, inherited=True) if protocol is None else asked
    # The analyses take "clean" unasked, so RPX's choice of it is as good as none.
    is_rpx_baseline = (wanted.name, wanted.baseline) == ("rpx", RPX_PHASES[-1])
    for_tasks = replace(wanted, baseline=given.get("baseline")) if is_rpx_baseline else wanted
    sets_phases = protocol is not None or "phases" in given

    cubes: list[xr.DataArray] = []
    rules: dict[str, Task] = {}
    for part in board.cubes:
        changed, its_rules = _under(part, current, for_tasks, sets_phases)
        cubes.append(changed)
        rules |= its_rules
    names = {option: getattr(asked, option) for option in METRIC_OPTIONS if option in given}
    check_used(names, asked.baseline if "baseline" in given else None, rules.values())

    applied = {name: getattr(asked, name) for name in given}
    if "metrics" in given:
        applied["metrics"] = [spec.name for spec in asked.metrics]
    attrs = board.attrs | {
        "protocol": to_json(_as_used(wanted, current, rules).to_dict()),
        "read_options": to_json(recorded(board.attrs, "read_options", dict) | applied),
    }
    result = Tasks(cubes, models=board.models, attrs=attrs)
    if isinstance(cube, Tasks):
        return result
    # A selection of one model or task gets its own dimensions back.
    added = [dim for dim in ("model", "task") if dim not in cube.dims]
    return result.to_cube().squeeze(added).drop_vars([d for d in added if d not in cube.coords])


def _as_used(wanted: Protocol, current: Protocol, rules: Mapping[str, Task]) -> Protocol:
    """What the result records: `wanted` with each task's rules, reading rows as `current` does."""
    in_use = by_name(spec for task in rules.values() for spec in task.metrics)
    shared = _without_denied_windows(wanted.metrics, in_use)
    used = with_rules(replace(wanted, columns={}, metrics=shared), rules)
    row_options: dict[str, Any] = {name: getattr(current, name) for name in ROW_OPTIONS}
    row_options["columns"] = known_columns(current.columns, used)
    return replace(used, **row_options)


def _under(
    cube: xr.DataArray, current: Protocol, wanted: Protocol, sets_phases: bool
) -> tuple[xr.DataArray, dict[str, Task]]:
    """One of a board's cubes under `wanted`, and the rules of each of its tasks."""
    tasks = list(map(str, cube["task"].values))
    has_phase = present(cube.variable, "phase").values if sets_phases else None
    rules = {}
    # For each task: its new labels, each with the label that it has now.
    origins: dict[str, list[dict[str, str]]] = {"metric": [], "phase": []}
    for number, label in enumerate(tasks):
        before, after = current.for_task(label), wanted.for_task(label)
        vector = _metrics(label, before, after, wanted)
        phases = {phase: phase for phase in before.phases or ()}
        if has_phase is not None:
            with_cells = set(map(str, cube["phase"].values[has_phase[number]]))
            phases = _phases(label, list(phases), with_cells, wanted)
        origins["metric"].append({spec.name: origin for spec, origin in vector.items()})
        origins["phase"].append(phases)
        rules[label] = replace(
            after,
            metrics=tuple(vector),
            phases=tuple(phases),
            full_phases=None,
            ignore_phases=tuple(p for p in after.ignore_phases or () if not _among(p, phases, {})),
            baseline=after.baseline and _among(after.baseline, phases, wanted.aliases),
        )
    labels = {}
    for dim, by_task in origins.items():
        labels[dim] = list(dict.fromkeys(label for task in by_task for label in task))
        if dim == "metric" or sets_phases:
            cube = _relabelled(cube, dim, labels[dim], by_task)
    coords = describe(list(rules.values()), labels["phase"], labels["metric"])
    if not sets_phases:
        others = {name: coord for name, coord in coords.items() if "phase" not in dims_of(name)}
        return cube.assign_coords(others), rules
    inferred = [not wanted.for_task(label).phases for label in tasks]
    cube = cube.assign_coords({**coords, "phases_inferred": ("task", inferred)})
    return mark_rare_phases(cube), rules


def _metrics(label: str, before: Task, after: Task, wanted: Protocol) -> dict[MetricSpec, str]:
    """A task's new metrics, each with the name of the stored one that holds its values."""
    stored = by_name(before.metrics)
    vector = {}
    # A task whose metrics nobody has named keeps those that an option or the catalogue knows.
    candidates = after.metrics or candidate_metrics(wanted)
    if not after.metrics and wanted.name != "rpx":
        candidates = _without_denied_windows(candidates, stored)
    for spec in candidates:
        if matches := [stored[fold(name)] for name in spec.names if fold(name) in stored]:
            vector[spec] = matches[0].name
        elif after.metrics:
            names = [metric.name for metric in before.metrics]
            raise RpxError(
                f"task {label!r} has no metric {spec.name!r}, only {listing(names)}."
                f"{nearest(spec.name, names)} {NEEDS_RECORDS}"
            )
    if not vector:
        raise RpxError(f"the protocol names no metric of task {label!r}. Name them with metrics.")
    return vector


def _without_denied_windows(vector: Vector, stored: Mapping[str, MetricSpec]) -> Vector:
    """The catalogue's windows are in RPX's units. A metric that reading gave none gets none now."""
    denied = {name for name, spec in stored.items() if spec.best is None}
    return tuple(without_rpx_units(spec) if spec.name in denied else spec for spec in vector)


def _phases(
    label: str, stored: list[str], with_cells: Collection[str], wanted: Protocol
) -> dict[str, str]:
    """A task's new phases, each with the phase that holds its cells."""
    after = wanted.for_task(label)
    ignored, names = after.ignore_phases or (), after.phases
    # As in reading: a task without a vector of its own takes its full phases if it has them all.
    if after.full_phases and not wanted.tasks[wanted.task_name(label) or label].metrics:
        is_full = all(_among(phase, with_cells, {}) for phase in after.full_phases)
        names = after.full_phases if is_full else names
    if not names:
        positions = phase_positions(stored, (), ignored, wanted.aliases)
        names = tuple(phase for phase, position in positions.items() if position != IGNORED)
    origin_of: dict[str, str] = {}
    # Where two stored phases stand for one new phase, the one that has cells wins.
    filled_first = sorted(stored, key=lambda phase: phase not in with_cells)
    for phase, position in phase_positions(filled_first, names, ignored, wanted.aliases).items():
        if position is None and phase in with_cells:
            raise RpxError(
                f"the phase {phase!r} is not one of {listing(names)}, the phases of task "
                f"{label!r}. List it too, or leave it out with exclude."
            )
        if position is not None and position != IGNORED:
            name = names[position]
            if origin_of.setdefault(name, phase) != phase and phase in with_cells:
                raise RpxError(f"they join phases that it keeps apart: {name!r}. {NEEDS_RECORDS}")
    if not names:
        raise RpxError(f"the protocol ignores every phase of task {label!r}. Exclude the task.")
    if lacking := [name for name in names if name not in origin_of]:
        raise RpxError(f"they have a phase that it lacks: {listing(lacking)}. {NEEDS_RECORDS}")
    return {name: origin_of[name] for name in names}


def _among(phase: str, names: Iterable[str], aliases: Mapping[str, str]) -> str | None:
    """The one of `names` that a phase's label stands for."""
    names = list(names)
    position = phase_positions([phase], names, (), aliases)[phase]
    return None if position is None else names[position]


def _relabelled(
    cube: xr.DataArray, dim: str, labels: list[str], by_task: list[dict[str, str]]
) -> xr.DataArray:
    """The cube along these labels of `dim`, which each task fills from the labels that it has."""
    stored = {str(label).strip(): place for place, label in enumerate(cube[dim].values)}
    # For each task and new label, the place of its values now. At -1 the task lacks the label.
    places = np.array([[stored.get(task.get(name, ""), -1) for name in labels] for task in by_task])
    in_use = np.where(cube[f"{dim}_order"].notnull(), np.arange(cube.sizes[dim]), -1)
    if labels == list(stored) and np.array_equal(places, in_use):
        return cube
    index = xr.Variable(("task", dim), places).set_dims(cube.dims).values
    values = np.take_along_axis(cube.values, index, cube.dims.index(dim)).astype(float, copy=False)
    np.copyto(values, np.nan, where=index < 0)
    coords = cube.coords.to_dataset().drop_dims(dim).assign_coords({dim: labels}).coords
    return xr.DataArray(values, coords, cube.dims, cube.name)
