"""What a read is asked for: the protocol under the caller's options, and whose rules hold."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rpx_xr import notes
from rpx_xr.errors import RpxError, listing
from rpx_xr.io.readers.layout import RUN, RecordLayout, column_key, source_keys
from rpx_xr.io.readers.table import InputTable
from rpx_xr.io.records.filters import FILTERS, no_column
from rpx_xr.protocol import MetricSpec, Protocol, Task, find_metric, labels, load_protocol
from rpx_xr.protocol.labels import RPX_PHASES, SYNTHETIC_PHASE, SYNTHETIC_TASK, phase_positions
from rpx_xr.protocol.metrics import by_name, without_rpx_units
from rpx_xr.protocol.options import DEFAULTS, OPTIONS
from rpx_xr.protocol.overrides import METRIC_OPTIONS, check_used, checked_options, with_options
from rpx_xr.protocol.protocol import LONG_ROLES, ROLES, parse_columns, plain, with_rules
from rpx_xr.protocol.values import fold, whole_number

# The one metric of a mean over tasks whose harness names their scores differently.
_JOINED_SCORE = "score"


class Request:
    """`protocol` has the options in it, and `layout` the columns that it needs.

    What is `given` must fit the records, where what is inherited from a cube need not.
    """

    def __init__(
        self,
        options: Mapping[str, Any],
        protocol: object = None,
        inherited: Protocol | None = None,
        open_phases: Collection[str] = (),
        has_logs: bool = False,
    ) -> None:
        self.open_phases = set() if "phases" in options else set(map(whole_number, open_phases))
        self._is_chosen, self.joins_cube = protocol is not None, inherited is not None
        chosen = load_protocol(protocol)
        self._of_protocol = {
            name: getattr(chosen, name)
            for name in OPTIONS
            if name not in ("metrics", "phases", "baseline")
            if getattr(chosen, name) != DEFAULTS[name]
        }
        # The protocol before the caller's options.
        self._base = chosen
        if inherited is not None:
            self._base = with_options(inherited, self._of_protocol, inherited=True)
        self.is_from_rpx = (self._is_chosen or self.joins_cube) and self._base.name == "rpx"
        self.options = options
        # A harness knows the direction of its scores, so `columns` is enough to name a metric.
        columns = parse_columns(checked_options(options).get("columns", {}))
        metrics = [key for key in columns if key not in (*ROLES, *LONG_ROLES)]
        self._apply(
            {"metrics": metrics} if has_logs and metrics and not self._names_metrics() else {}
        )
        self._warn_of_reversal()

    def _apply(self, more: Mapping[str, Any], scores: Iterable[MetricSpec] = ()) -> None:
        """Take the options, with `more` of them that the records imply."""
        self.options = {**self.options, **more}
        self.protocol = with_options(self._base, self.options, inherited=self.joins_cube)
        self.given = checked_options(self.options)
        self.required_columns = dict(parse_columns(self.given.get("columns", {})))
        self.layout = RecordLayout(self.protocol, scores)

    def _names_metrics(self) -> bool:
        base = self._base
        is_declared = base.metrics or base.named_metrics or self.joins_cube
        return bool(is_declared or self.options.keys() & {"metrics", *METRIC_OPTIONS})

    def for_logs(self, tables: Sequence[InputTable]) -> "Request":
        """Take on the scores of the harnesses' logs, and how they reduce a scene's repeats."""
        logs = [table.conventions for table in tables if table.conventions.metrics]
        if not logs:
            return self
        more: dict[str, Any] = {}
        reduce = logs[0].reduce
        if reduce and all(log.reduce == reduce for log in logs) and not self.joins_cube:
            more["reduce"] = reduce
        if self.protocol.overall or self.protocol.groups:
            more |= self._joined_scores([log.metrics for log in logs])
        self._apply(more, dict.fromkeys(spec for log in logs for spec in log.metrics))
        return self

    def _joined_scores(self, vectors: Sequence[Sequence[MetricSpec]]) -> dict[str, Any]:
        """A mean over tasks needs a metric that all have. Else it takes their headline scores."""
        shared = set.intersection(*({spec.name for spec in vector} for vector in vectors))
        scores = [
            [spec.name for spec in vector if spec.direction == "higher"] for vector in vectors
        ]
        if shared or self._names_metrics() or not all(scores):
            return {}
        names = list(dict.fromkeys(of_task[0] for of_task in scores))
        notes.warn("joined_scores", metric=_JOINED_SCORE, columns=names)
        columns = {**self.options.get("columns", {}), _JOINED_SCORE: names}
        return {"columns": columns, "metrics": [_JOINED_SCORE], "maximize": [_JOINED_SCORE]}

    def settle_benchmark(
        self, phases: Iterable[str], tasks: Iterable[str], columns: Iterable[str]
    ) -> None:
        """Give up the default protocol, which is RPX's, unless the records use its names."""
        self.is_from_rpx |= labels.is_from_rpx([*phases, *self.protocol.phases], tasks, columns)
        if not (self.is_from_rpx or self._is_chosen or self.joins_cube):
            self._base = Protocol()
            self.protocol = with_options(self._base, self.options)

    def inherits_rules(self, task: str) -> bool:
        """Whether the cube that the records are to join has this task."""
        return (
            self.joins_cube
            and self._base.for_task(task).phases is not None
            and bool(self._base.task_name(task))
        )

    def required_filters(self) -> set[tuple[str, str]]:
        """Each option and column of `where` and `exclude` that is not just inherited."""
        return {
            (option, column_key(name))
            for option in FILTERS
            for source in (self._of_protocol, self.given)
            for name in source.get(option, ())
        }

    def check_columns(self, tables: Sequence[InputTable], header: list[str]) -> None:
        """A column that the caller names must exist. A protocol's may yield to the usual name."""
        fields = list(dict.fromkeys(name for table in tables for name in table.fields))
        layout = self.layout.beside(fields)
        present, roles = {*map(column_key, header), *layout.added(header)}, layout.roles(header)
        wanted = [
            (f"as the {role}", layout.named[fold(role)])
            for role in {**self._of_protocol.get("columns", {}), **self.required_columns}
            if role in self.required_columns or (role in layout.usual and role not in roles)
            if role in layout.usual or not ("metric" in roles or layout.wide)
        ]
        for option in ("split", "average", "last"):
            keys = set(map(column_key, self.given.get(option, ())))
            # `average` takes the role seed, whichever column fills it.
            keys -= {"seed"} if option == "average" and roles.keys() & {"seed", RUN} else set()
            wanted += [(f"by {option}", [key]) for key in sorted(keys)]
        for use, sources in wanted:
            if all(absent := [set(source_keys(source)) - present for source in sources]):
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
        is_simulated = task == SYNTHETIC_TASK and all(SYNTHETIC_PHASE + "-" in p for p in phases)
        if not (is_simulated or self._is_rpx(task, rules)):
            metrics = self._without_borrowed_windows(metrics, self._base.for_task(task).metrics)
        return replace(rules, baseline=baseline, metrics=metrics)

    def _is_rpx(self, task: str, rules: Task) -> bool:
        """Whether the records have RPX's phases or task, or the caller asked for its protocol."""
        phases = set(map(fold, rules.phases or ()))
        has_phases = phases >= set(RPX_PHASES) or (len(phases) > 1 and phases <= set(RPX_PHASES))
        is_asked = self._is_chosen and self._base.name == "rpx"
        has_task = self.is_from_rpx and Protocol.rpx().task_name(task) is not None
        return has_phases or is_asked or has_task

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
        if not tasks or self.joins_cube:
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
        options: dict[str, Any] = dict(self.given)
        if self.required_columns:
            options["columns"] = self.required_columns
        if "metrics" in self.options:
            options["metrics"] = [spec.name for spec in self.protocol.metrics]
        return plain(options)
