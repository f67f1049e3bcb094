"""A task's vector of metrics, from any of the ways to write one."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from rpx_xr.protocol import values
from rpx_xr.protocol.catalogue import find_metric, without_rpx_units
from rpx_xr.protocol.metric import METRIC_KEYS, WRITTEN_KEYS, MetricSpec

Vector = tuple[MetricSpec, ...]


def parse_vector(metrics: object, inherited: Iterable[MetricSpec] = ()) -> Vector:
    """Specs from a list of names and specs, or from a mapping of names to tables.

    What an entry leaves out comes from `inherited`, else from the catalogue.
    """
    known = by_name(inherited)
    if isinstance(metrics, Mapping):
        vector = [_spec(name, entry, known) for name, entry in metrics.items()]
    else:
        entries = [metrics] if isinstance(metrics, MetricSpec) else values.items("metrics", metrics)
        vector = [
            entry if isinstance(entry, MetricSpec) else _spec(entry, {}, known) for entry in entries
        ]
    values.check_distinct("metrics", (name for spec in vector for name in spec.names))
    return tuple(vector)


def by_name(specs: Iterable[MetricSpec]) -> dict[str, MetricSpec]:
    """Specs under their folded names and aliases."""
    return {values.fold(name): spec for spec in specs for name in spec.names}


def amend(spec: MetricSpec, changes: Mapping[str, Any]) -> MetricSpec:
    """`spec` with changes. A moved window loses its source, and a moved best is not theoretical."""
    implied: dict[str, Any] = {}
    if changes.get("best", spec.best) != spec.best:
        implied = {"theoretical": False, "source": ""}
    if changes.get("worst", spec.worst) != spec.worst:
        implied["source"] = ""
    return replace(spec, **implied | dict(changes))


def _spec(name: object, entry: object, inherited: Mapping[str, MetricSpec]) -> MetricSpec:
    text = values.label("each of metrics", name)
    if isinstance(entry, MetricSpec):
        entry = entry.to_dict()
    changes = values.table(f"metric {text!r}", entry, METRIC_KEYS)
    base = inherited.get(values.fold(text)) or find_metric(text)
    if base is None:
        base = MetricSpec(text)
    if changes.keys() >= set(WRITTEN_KEYS) and ("best" in changes) == ("worst" in changes):
        # A complete table, as `to_dict` writes it, owes nothing to the catalogue.
        return MetricSpec(text, **changes)
    if "direction" in changes:
        # Who gives a direction does not count on a window, let alone one in RPX's units.
        base = without_rpx_units(base)
    if "best" in changes and values.fold(text) == values.fold(base.name):
        # Who defines the window also spells the name: mAP, say.
        changes["name"] = text
    return amend(base, changes)
