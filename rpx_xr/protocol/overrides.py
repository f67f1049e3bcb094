"""A protocol under the options of a caller."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.protocol import values
from rpx_xr.protocol.metrics import MetricSpec, Vector, amend, by_name, known_metrics, parse_vector
from rpx_xr.protocol.options import OPTIONS, ReadOptions, spelled
from rpx_xr.protocol.protocol import Protocol, Task, parse_columns
from rpx_xr.protocol.values import fold

# RPX's runner writes it before the name of each metric's column.
METRIC_PREFIX = "metric:"
# The options that say something about single metrics.
METRIC_OPTIONS = ("bounds", "maximize", "minimize", "log")


def checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """As a protocol holds them, but without `metrics`, whose windows depend on the protocol."""
    names = (name for name in OPTIONS if name in options and name != "metrics")
    return {name: OPTIONS[name].check(name, options[name]) for name in names}


def with_options(
    protocol: Protocol, options: Mapping[str, Any], *, inherited: bool = False
) -> Protocol:
    """`protocol` with the options in force, and every vector amended by them.

    Tables of options merge key by key, and lists add up, but `metrics` and `phases` replace. An
    `inherited` protocol is a cube's, whose own options are in its vectors already.
    """
    given = checked_options(options)
    # That some files were shards says nothing about the next.
    changes: dict[str, Any] = {"shards": False} if inherited else {}
    for name, opposite in (("maximize", "minimize"), ("minimize", "maximize")):
        overruled = set(map(fold, given.get(opposite, ())))
        changes[name] = tuple(m for m in getattr(protocol, name) if fold(m) not in overruled)
    for name, value in given.items():
        before = changes.get(name, getattr(protocol, name))
        if isinstance(value, Mapping):
            changes[name] = {**before, **(parse_columns(value) if name == "columns" else value)}
        elif isinstance(value, tuple) and name != "phases":
            changes[name] = tuple({fold(item): item for item in (*before, *value)}.values())
        else:
            changes[name] = value

    tasks = dict(protocol.tasks)
    overridden: dict[str, Any] = dict.fromkeys(given.keys() & {"baseline", "relative_to", "phases"})
    if "phases" in given:
        changes["aliases"] = _aliases_for(protocol, given["phases"])
        overridden |= {"full_phases": None, "phases_inferred": None}
    metrics = protocol.metrics
    if "metrics" in options:
        metrics = _chosen(options["metrics"], protocol.metrics)
        for name, task in tasks.items():
            vector = _chosen(options["metrics"], (*protocol.metrics, *task.metrics))
            tasks[name] = replace(task, metrics=() if vector == metrics else vector)

    merged = {name: changes.get(name, getattr(protocol, name)) for name in OPTIONS}
    amendments = ReadOptions(**(given if inherited else merged))
    for name, task in tasks.items():
        vector = tuple(_amended(spec, amendments) for spec in task.metrics)
        tasks[name] = replace(task, metrics=vector, **overridden)
    metrics = tuple(_amended(spec, amendments) for spec in metrics)
    return replace(protocol, **changes, metrics=metrics, tasks=tasks)


def candidate_metrics(protocol: Protocol) -> Vector:
    """The metrics that a task without a vector may have: those named, and the catalogue's."""
    known = by_name(known_metrics())
    named = (known.get(fold(name)) or MetricSpec(name) for name in protocol.named_metrics)
    return tuple(_amended(spec, protocol) for spec in dict.fromkeys((*named, *known.values())))


def check_used(
    names: Mapping[str, Iterable[str]], baseline: str | None, tasks: Collection[Task]
) -> None:
    """Refuse a metric that an option names, or a baseline, that no task has: it is mistyped."""
    specs = by_name(spec for task in tasks for spec in task.metrics)
    used = list(dict.fromkeys(spec.name for spec in specs.values()))
    for option, metrics in names.items():
        for name in metrics:
            if fold(name) not in specs:
                raise RpxError(
                    f"{option} names {name!r}, which is not among the metrics in use: "
                    f"{listing(used)}.{nearest(name, used)} Correct it, or choose the metrics "
                    f"with {spelled('metrics')}."
                )
    if baseline is not None and not any(task.baseline for task in tasks):
        phases = list(dict.fromkeys(name for task in tasks for name in task.phases or ()))
        raise RpxError(
            f"The baseline {baseline!r} is not one of the phases {listing(phases)}."
            f"{nearest(baseline, phases)}"
        )


def _amended(spec: MetricSpec, options: ReadOptions) -> MetricSpec:
    names = set(map(fold, spec.names))
    for name, (best, worst) in options.bounds.items():
        if fold(name) in names:
            spec = amend(spec, {"best": best, "worst": worst})
    for option, direction in (("maximize", "higher"), ("minimize", "lower")):
        if names.intersection(map(fold, getattr(options, option))):
            if spec.best is not None and spec.direction != direction:
                raise RpxError(
                    f"{option} names {spec.name!r}, but its window has the best value "
                    f"{spec.best:g} and the worst {spec.worst:g}. Leave the option out, or give "
                    f"another window with {spelled('bounds')}."
                )
            spec = amend(spec, {"direction": direction})
    return replace(spec, log=True) if names.intersection(map(fold, options.log)) else spec


def _chosen(metrics: object, inherited: Vector) -> Vector:
    """The `metrics` option, each with the window that it has among `inherited`."""
    if not isinstance(metrics, Mapping | MetricSpec):
        names = values.items("metrics", metrics)
        metrics = [n.removeprefix(METRIC_PREFIX) if isinstance(n, str) else n for n in names]
    if not (vector := parse_vector(metrics, inherited)):
        raise RpxError("metrics is empty. Name at least one, or leave the option out.")
    return vector


def _aliases_for(protocol: Protocol, phases: tuple[str, ...]) -> dict[str, str]:
    if not phases:
        raise RpxError("phases is empty. Name at least one, or leave the option out.")
    targets = {fold(name) for name in (*phases, *protocol.ignore_phases)}
    for task in protocol.tasks.values():
        targets.update(map(fold, task.ignore_phases or ()))
    return {alias: to for alias, to in protocol.aliases.items() if fold(to) in targets}
