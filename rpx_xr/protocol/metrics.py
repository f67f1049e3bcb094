"""A metric's frozen window, the catalogue of those known by name, and a task's vector of them."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

from rpx_xr.errors import RpxError, check_choice
from rpx_xr.protocol import values
from rpx_xr.protocol.values import fold

# How far past a theoretical best a value may lie, as a share of the window, before it counts as
# being in another unit. A hundredth covers rounding to two decimals; a percentage is far beyond it.
UNIT_SLACK = 0.01

# The keys of a metric's table that `to_dict` always writes, and all of them.
_WRITTEN_KEYS = ("source", "theoretical", "weight", "aliases")
_KEYS = ("best", "worst", *_WRITTEN_KEYS, "direction", "log")


@dataclass(frozen=True)
class MetricSpec:
    """The window that turns a metric's value into a desirability.

    Parameters
    ----------
    name
        The metric's label in the cube, and the column that holds it.
    best, worst
        The values with desirability 1 and 0. Both are None for a metric without bounds, which
        has a Φ but no JEDI.
    source
        Where the bounds come from.
    theoretical
        Whether no value can be better than `best`. Reading one that clearly is, is an error.
    weight
        The metric's relative weight in JEDI's geometric mean.
    aliases
        Other names of its column.
    direction
        Whether "higher" or "lower" is better. A window decides it.
    log
        Whether the metric is positive, and compared by ratios and geometric means.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> rx.MetricSpec("wer", best=0, worst=1).direction
    'lower'
    """

    name: str
    _: KW_ONLY
    best: float | None = None
    worst: float | None = None
    source: str = ""
    theoretical: bool = False
    weight: float = 1.0
    aliases: tuple[str, ...] = ()
    direction: Literal["higher", "lower"] | None = None
    log: bool = False

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {"name": values.label("A metric's name", self.name)}
        with values.within(f"metric {self.name!r}"):
            checked |= self._window()
            checked["aliases"] = values.labels("aliases", self.aliases)
            checked["weight"] = values.number("weight", self.weight)
            if checked["weight"] <= 0:
                raise RpxError(
                    f"weight must be above 0, not {self.weight!r}. To leave a metric out, remove "
                    "it from the list of metrics."
                )
            if not isinstance(self.source, str):
                raise RpxError(f"source must be text, not {self.source!r}.")
            checked["theoretical"] = values.switch("theoretical", self.theoretical)
            checked["log"] = values.switch("log", self.log)
            if self.direction is not None:
                check_choice("direction", self.direction, ("higher", "lower"))
        for key, value in checked.items():
            object.__setattr__(self, key, value)

    def _window(self) -> dict[str, Any]:
        if self.best is None and self.worst is None and not self.theoretical:
            return {}
        if self.best is None or self.worst is None:
            absent = "best" if self.best is None else "worst"
            raise RpxError(f"{absent} is missing. Give both ends.")
        best, worst = values.number("best", self.best), values.number("worst", self.worst)
        if best == worst:
            raise RpxError(
                f"best and worst are both {best:g}. They must differ: best is the value that "
                "scores 1, and worst the value that scores 0."
            )
        values.number("The distance from best to worst", best - worst)
        return {"best": best, "worst": worst, "direction": "higher" if best > worst else "lower"}

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.aliases)

    def to_dict(self) -> dict[str, Any]:
        """The metric's table in a protocol."""
        entry = {key: getattr(self, key) for key in _KEYS} | {"aliases": list(self.aliases)}
        entry |= {"direction": self.direction if self.best is None else None}
        entry |= {"log": self.log or None}
        return {key: value for key, value in entry.items() if value is not None}


Vector = tuple[MetricSpec, ...]

_TOOLKIT = "rpx-benchmark 0.3.7"
_PAPER = "The RPX paper (IRVLUTD/RPX)"


def _by_range(*names: str) -> list[str]:
    return [f"{name}_{band}" for name in names for band in ("near", "mid", "far")]


# Errors are best at 0; this maps each worst value to the metrics that have it.
_ERRORS = {
    0.1: ["opw", "tae", "tgm", "tgse", *_by_range("tae", "tgm", "tgse")],
    0.5: ["absrel", "rmselog", "chamfer_l1"],
    1.0: _by_range("absrel", "rmse"),
    2.0: ["rmse"],
    25.0: ["silog"],
    45.0: ["normal_mae"],
}
# These windows are in metres or degrees, so they hold only for RPX's own records.
_IN_PHYSICAL_UNITS = frozenset(
    {"rmse", "chamfer_l1", "normal_mae", "opw", "tae", "tgm", "tgse"}
    | set(_by_range("rmse", "tae", "tgm", "tgse"))
)
_FRACTIONS = [
    *["delta1", "delta2", "delta3", *_by_range("delta1")],
    *["fscore_5cm", "normal_acc1125", "boundary_f1", "tcc", "tmc"],
    *["ap50", "ap75", "map", "ar", "mota", "idf1", "hota", "fuzzy_acc", "exact_match"],
    *["auc_5deg", "auc_10deg", "auc_20deg", "metric_auc"],
]
_GROUNDING = {"bbox_accuracy_at_0_5": 0, "bbox_mean_giou": -1, "bbox_center_in_gt_accuracy": 0}

BUILT_IN = (
    *(
        MetricSpec(name, best=0, worst=worst, source=_TOOLKIT)
        for worst, names in _ERRORS.items()
        for name in names
    ),
    MetricSpec("id_sw", best=0, worst=100, source=_TOOLKIT, aliases=("idsw",)),
    *(MetricSpec(name, best=1, worst=0, source=_TOOLKIT, theoretical=True) for name in _FRACTIONS),
    *(
        MetricSpec(name, best=1, worst=worst, source=_PAPER, theoretical=True)
        for name, worst in _GROUNDING.items()
    ),
)
# The least that each metric can be. MOTA, TCC and TMC can be negative, though their worst is 0.
LEAST_VALUES = {
    spec.name: spec.worst if spec.theoretical else 0.0
    for spec in BUILT_IN
    if spec.name not in ("mota", "tcc", "tmc")
}

_catalogue = {fold(name): spec for spec in BUILT_IN for name in spec.names}


def find_metric(name: str) -> MetricSpec | None:
    """The catalogue's entry for a name or alias, in any letter case."""
    return _catalogue.get(fold(str(name)))


def known_metrics() -> tuple[MetricSpec, ...]:
    """Every entry of the catalogue."""
    return tuple(dict.fromkeys(_catalogue.values()))


def without_rpx_units(spec: MetricSpec) -> MetricSpec:
    """An rmse of prices is not in metres, so of the catalogue's window it keeps the direction."""
    is_borrowed = spec.name in _IN_PHYSICAL_UNITS and spec.source == _TOOLKIT
    return replace(spec, best=None, worst=None, source="") if is_borrowed else spec


def has_catalogue_window(spec: MetricSpec) -> bool:
    """Whether the window is one of RPX's, and not one that the user gave."""
    return spec.source in (_TOOLKIT, _PAPER)


def register_metric(spec: MetricSpec, *, overwrite: bool = False) -> MetricSpec:
    """Add a metric to the catalogue of this process, and return it.

    Bounds are frozen, so changing a known metric takes ``overwrite=True``. A cube or a protocol
    that already exists keeps the bounds that it was made with.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> spec = rx.register_metric(rx.MetricSpec("grasp_rate", best=1, worst=0))
    >>> rx.from_records({"scene": ["a"], "phase": ["dim"], "grasp_rate": [0.8]}).best.item()
    1.0
    """
    if not isinstance(spec, MetricSpec) or spec.best is None:
        raise RpxError(
            "register_metric takes a MetricSpec with bounds, such as "
            f'MetricSpec("smape", best=0, worst=200), not {spec!r}.'
        )
    rivals = [known for name in spec.names if (known := find_metric(name)) and known != spec]
    if rivals and not overwrite:
        raise RpxError(
            f"The metric {rivals[0].name!r} is already registered, with best {rivals[0].best:g} "
            f"and worst {rivals[0].worst:g}. Pass overwrite=True to replace it, or give the new "
            "bounds in a protocol."
        )
    for rival in rivals:
        for name in rival.names:
            _catalogue.pop(fold(name), None)
    _catalogue.update({fold(name): spec for name in spec.names})
    return spec


def parse_vector(metrics: object, inherited: Iterable[MetricSpec] = ()) -> Vector:
    """Specs from a list of names and specs, or from a mapping of names to tables.

    What an entry leaves out comes from `inherited`, else from the catalogue.
    """
    known = by_name(inherited)
    if isinstance(metrics, Mapping):
        vector = [_spec(name, entry, known) for name, entry in metrics.items()]
    else:
        listed = [metrics] if isinstance(metrics, MetricSpec) else values.items("metrics", metrics)
        vector = [
            item if isinstance(item, MetricSpec) else _spec(item, {}, known) for item in listed
        ]
    values.check_distinct("metrics", (name for spec in vector for name in spec.names))
    return tuple(vector)


def by_name(specs: Iterable[MetricSpec]) -> dict[str, MetricSpec]:
    """Specs under their folded names and aliases."""
    return {fold(name): spec for spec in specs for name in spec.names}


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
    changes = values.table(f"metric {text!r}", entry, _KEYS)
    base = inherited.get(fold(text)) or find_metric(text) or MetricSpec(text)
    if changes.keys() >= set(_WRITTEN_KEYS) and ("best" in changes) == ("worst" in changes):
        # A complete table, as `to_dict` writes it, owes nothing to the catalogue.
        return MetricSpec(text, **changes)
    if "direction" in changes:
        # A direction alone asks for no window, so one in RPX's units must not come with it.
        base = without_rpx_units(base)
    if "best" in changes and fold(text) == fold(base.name):
        # A table that defines the window also decides how the name is spelled, such as mAP.
        changes["name"] = text
    return amend(base, changes)
