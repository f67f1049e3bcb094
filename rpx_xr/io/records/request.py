"""What a read is asked for: the protocol under the caller's options, and whose rules hold."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from rpx_xr import notes
from rpx_xr.errors import RpxError, listing
from rpx_xr.io.readers.layout import RUN, Layout, column_key, parts
from rpx_xr.io.readers.table import Table
from rpx_xr.io.records.reshape import FILTERS, no_column
from rpx_xr.protocol import MetricSpec, Protocol, Task, find_metric, load_protocol
from rpx_xr.protocol.labels import RPX_PHASES, SYNTHETIC_PHASE, SYNTHETIC_TASK, phase_positions
from rpx_xr.protocol.metrics import by_name, without_rpx_units
from rpx_xr.protocol.options import DEFAULTS, OPTIONS
from rpx_xr.protocol.overrides import METRIC_OPTIONS, check_used, checked_options, with_options
from rpx_xr.protocol.protocol import parse_columns, plain, with_rules
from rpx_xr.protocol.values import fold, whole_number

# `read_options` lists these even where they are not given, with these values.
_ALWAYS_RECORDED: dict[str, Any] = {"metrics": None, "phases": None, "columns": {}, "bounds": {}}
_ALWAYS_RECORDED |= {name: DEFAULTS[name] for name in ("missing", "shards")}


class Request:
    """`protocol` has the options in it.

    What is `given` must fit the records, where what is inherited from a cube need not.
    """

    def __init__(
        self,
        options: Mapping[str, Any],
        protocol: object = None,
        inherited: Protocol | None = None,
        open_phases: Collection[str] = (),
    ) -> None:
        self.options, self._rpx = options, Protocol.rpx()
        self.open_phases = set() if "phases" in options else set(map(whole_number, open_phases))
        self._is_chosen, self._joins_cube = protocol is not None, inherited is not None
        chosen = load_protocol(protocol)
        self._of_protocol = {
            name: getattr(chosen, name)
            for name in OPTIONS
            if name not in ("metrics", "phases", "baseline")
            if getattr(chosen, name) != DEFAULTS[name]
        }
        self._base = chosen
        if inherited is not None:
            self._base = with_options(inherited, self._of_protocol, inherited=True)
        self.protocol = with_options(self._base, options, inherited=self._joins_cube)
        self.given = checked_options(options)
        self.required_columns = dict(parse_columns(self.given.get("columns", {})))
        self.layout = Layout(self.protocol)
        self.can_read = cache(lambda header, fields: self.layout.beside(fields).can_read(header))
        self.lacking = cache(lambda header, fields: self.layout.beside(fields).lacking(header))
        self._warn_of_reversal()

    def required_filters(self) -> set[tuple[str, str]]:
        """Each option and column of `where` and `exclude` that is not just inherited."""
        return {
            (option, column_key(name))
            for option in FILTERS
            for source in (self._of_protocol, self.given)
            for name in source.get(option, ())
        }

    def check_columns(self, tables: Sequence[Table], header: list[str]) -> None:
        """A column that the caller names must exist. A protocol's may yield to the usual name."""
        fields = frozenset(name for table in tables for name in table.fields)
        layout = self.layout.beside(fields)
        present, roles = {*map(column_key, header), *layout.added(header)}, layout.roles(header)
        wanted = [
            (f"as the {role}", layout.named[fold(role)])
            for role in {**self._of_protocol.get("columns", {}), **self.required_columns}
            if role in self.required_columns or (role in layout.usual and role not in roles)
            if role in layout.usual or not ("metric" in roles or layout.wide)
        ]
        for option in ("split", "average"):
            wanted += [(f"by {option}", [column_key(name)]) for name in self.given.get(option, ())]
        if roles.keys() & {"seed", RUN}:
            present.add("seed")
        for use, choices in wanted:
            if all(absent := [set(parts(choice)) - present for choice in choices]):
                raise no_column(tables[0].name, min(absent[-1]), use, [*header, *fields])
        if "wide" in self.given and not any(map(layout.wide_fields, header)):
            raise RpxError(
                f"wide={self.given['wide']!r} matches none of the columns {listing(header, 40)}."
            )

    def _warn_of_reversal(self) -> None:
        """`delta1=0:1` reads like a range, and would reward the worst values."""
        declared = by_name(self._base.declared)
        for name, (best, worst) in self.given.get("bounds", {}).items():
            usual = declared.get(fold(name)) or find_metric(name)
            if usual and usual.direction == ("lower" if best > worst else "higher"):
                notes.warn("reversed_bounds", metric=name, best=best, worst=worst)

    def settled(self, task: str, rules: Task) -> Task:
        """A task's rules with the baseline that it has, and no window in another's units."""
        phases, baseline = rules.phases or (), rules.baseline
        if baseline is not None:
            position = phase_positions([baseline], phases, (), self.protocol.aliases)[baseline]
            # The analyses take "clean" anyway, so RPX's choice is as good as none.
            is_rpx_default = self._base.name == "rpx" and "baseline" not in self.given
            is_rpx_default &= baseline == RPX_PHASES[-1]
            baseline = None if position is None or is_rpx_default else phases[position]
        metrics = rules.metrics
        # `simulate` writes RPX's metrics, in their units, whatever its phases.
        is_simulated = task == SYNTHETIC_TASK and all(SYNTHETIC_PHASE + "-" in at for at in phases)
        if not (is_simulated or self._is_rpx(task, rules)):
            metrics = self._without_borrowed_windows(metrics, self._base.for_task(task).metrics)
        return replace(rules, baseline=baseline, metrics=metrics)

    def _is_rpx(self, task: str, rules: Task) -> bool:
        """Whether the records have RPX's phases or task, or the caller asked for its protocol."""
        phases = set(map(fold, rules.phases or ()))
        has_phases = phases >= set(RPX_PHASES) or (len(phases) > 1 and phases <= set(RPX_PHASES))
        is_asked = self._is_chosen and self._base.name == "rpx"
        return has_phases or is_asked or self._rpx.task_name(task) is not None

    def _without_borrowed_windows(
        self, vector: Sequence[MetricSpec], declared: Sequence[MetricSpec]
    ) -> tuple[MetricSpec, ...]:
        """The vector without windows in RPX's units that nobody asked for."""
        given = self.options.get("metrics", ())
        given = given if isinstance(given, list | tuple) else [given]
        specs = [*declared, *(entry for entry in given if isinstance(entry, MetricSpec))]
        asked = {*by_name(specs), *map(fold, self.protocol.bounds)}
        return tuple(
            spec if fold(spec.name) in asked else without_rpx_units(spec) for spec in vector
        )

    def check_used(self, tasks: Sequence[Task]) -> None:
        """An option about a metric or a phase that no task has is most likely mistyped."""
        if not tasks or self._joins_cube:
            return
        names = {option: self.given.get(option, ()) for option in METRIC_OPTIONS}
        names["columns"] = [key for key in self.required_columns if key not in self.layout.usual]
        is_rpx = self._base.name == "rpx"
        check_used(names, self.given.get("baseline") if is_rpx else self.protocol.baseline, tasks)

    def as_used(self, tasks: Mapping[str, Task]) -> Protocol:
        """The protocol with each task's rules. Other records than RPX's do not get its name."""
        protocol = self.protocol
        if not any(self._is_rpx(*task) for task in tasks.items()):
            metrics = self._without_borrowed_windows(protocol.metrics, self._base.metrics)
            protocol = replace(protocol, metrics=metrics)
            if protocol.name == "rpx":
                baseline = self.given.get("baseline")
                protocol = replace(
                    protocol, name="custom", thresholds={}, tasks={}, aliases={}, baseline=baseline
                )
        return with_rules(protocol, tasks)

    def recorded_options(self) -> dict[str, Any]:
        """The options that were given, for the attribute `read_options`."""
        options: dict[str, Any] = _ALWAYS_RECORDED | self.given | {"columns": self.required_columns}
        if "metrics" in self.options:
            options["metrics"] = [spec.name for spec in self.protocol.metrics]
        return plain(options)
