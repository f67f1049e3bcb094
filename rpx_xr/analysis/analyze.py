"""Everything that the command reports and archives, in one tree."""

from collections.abc import Iterable, Mapping
from typing import Any

import xarray as xr

from rpx_xr.analysis.bootstrap import bootstrap
from rpx_xr.analysis.compare import MAX_MODELS, compare
from rpx_xr.analysis.resampling import N_RESAMPLES
from rpx_xr.analysis.summary import Pairs, summarize
from rpx_xr.provenance import Rng, resolve_seed, stamp

STATISTICS = ("phi", "phi_paired", "jedi", "j_min")
Options = dict[str, Any]


def analyze(
    cube: xr.DataArray,
    *,
    statistics: str | Iterable[str] = STATISTICS,
    n_resamples: int = N_RESAMPLES,
    confidence_level: float = 0.95,
    method: str = "inversion",
    by: str | None = None,
    rng: Rng = None,
    min_success: float = 0.5,
    statistic: str = "j_min",
    reference: Any = None,
    min_coverage: float = 0.9,
    pairs: Pairs = None,
    floor: float | None = None,
    condition_warning: float | None = None,
    condition_limit: float | None = None,
    chunks: Mapping[str, int] | None = None,
) -> xr.DataTree:
    """A tree with the groups `cube`, `summary`, `bootstrap` and `comparison`.

    The options are those of `summarize`, `bootstrap` and `compare`, which share one seed.
    `comparison` is empty, with a `notes` attribute, unless there are 1 to 2,000 models.
    The root's attributes reproduce it all:
    `analyze(tree["cube"]["value"], rng=tree.attrs["seed"], **json.loads(tree.attrs["options"]))`.
    """
    seed = resolve_seed(rng)
    if not isinstance(statistics, str) and isinstance(statistics, Iterable):
        statistics = list(statistics)
    if not isinstance(pairs, str) and isinstance(pairs, Iterable):
        pairs = list(pairs)
    shared: Options = {"by": by, "floor": floor, "condition_limit": condition_limit}
    drawn: Options = shared | {"n_resamples": n_resamples, "confidence_level": confidence_level}
    for_summary: Options = shared | {"pairs": pairs, "condition_warning": condition_warning}
    for_bootstrap: Options = drawn | {
        "statistics": statistics,
        "method": method,
        "min_success": min_success,
    }
    for_comparison: Options = drawn | {
        "statistic": statistic,
        "reference": reference,
        "min_coverage": min_coverage,
    }
    summary = summarize(cube, **for_summary)
    # Before the bootstrap, so that a mistyped reference does not wait for it.
    if reference is not None or 0 < cube.sizes.get("model", "model" in cube.coords) <= MAX_MODELS:
        comparison = compare(cube, rng=seed, **for_comparison)
    else:
        reason = f"No comparison: it needs a 'model' dimension of at most {MAX_MODELS:,} labels."
        comparison = xr.Dataset(attrs={"notes": reason})
    intervals = bootstrap(cube, rng=seed, chunks=chunks, **for_bootstrap)
    attrs = stamp(cube.attrs, seed=seed, **for_summary | for_bootstrap | for_comparison)
    return xr.DataTree.from_dict(
        {
            "/": xr.Dataset(attrs=attrs),
            "cube": cube.copy().to_dataset(name="value"),
            "summary": summary,
            "bootstrap": intervals,
            "comparison": comparison,
        }
    )
