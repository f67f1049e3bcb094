"""The metrics whose bounds are known by name: RPX's, and those that the user registers."""

from dataclasses import replace

from rpx_xr.errors import RpxError
from rpx_xr.protocol.metric import MetricSpec
from rpx_xr.protocol.values import fold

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
ERRORS = frozenset({"id_sw"}.union(*_ERRORS.values()))
# These windows are in metres or degrees, so they hold only for RPX's own records.
_IN_PHYSICAL_UNITS = frozenset(
    {"rmse", "chamfer_l1", "normal_mae", "opw", "tae", "tgm", "tgse"}
    | set(_by_range("rmse", "tae", "tgm", "tgse"))
)
# Their worst is a choice, where any other fraction's is the least that it can be.
MAY_BE_NEGATIVE = frozenset({"mota", "tcc", "tmc"})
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


def register_metric(spec: MetricSpec, *, overwrite: bool = False) -> MetricSpec:
    """Add a metric to the catalogue of this process, and return it.

    Bounds are frozen, so changing a known metric takes ``overwrite=True``. A cube or a protocol
    that already exists keeps the bounds that it was made with.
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
