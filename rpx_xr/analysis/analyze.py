"""Everything that the command reports and archives, in one tree."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import xarray as xr

from rpx_xr.analysis.bootstrap import bootstrap
from rpx_xr.analysis.compare import MAX_MODELS, compare
from rpx_xr.analysis.compared_cells import on_compared_cells
from rpx_xr.analysis.groups import Globs
from rpx_xr.analysis.means import means
from rpx_xr.analysis.phase_effect import Pairs
from rpx_xr.analysis.resampling import N_RESAMPLES
from rpx_xr.analysis.summary import summarize
from rpx_xr.analysis.sweep import Cubes
from rpx_xr.cube.schema import with_core_dims
from rpx_xr.cube.tasks import Tasks, is_per_task
from rpx_xr.errors import check_choice
from rpx_xr.notes import Note
from rpx_xr.provenance import Rng, resolve_seed, stamp

STATISTICS = ("phi", "phi_paired", "jedi", "j_min")
GROUPS = ("cube", "summary", "means", "bootstrap", "comparison")
# A ranking that leaves out more of a task's scenes than this gets a second, on all cells.
MOST_LEFT_OUT = 0.1
Options = dict[str, Any]


def analyze(
    cube: Cubes,
    *,
    statistics: str | Iterable[str] = STATISTICS,
    n_resamples: int = N_RESAMPLES,
    confidence_level: float = 0.95,
    method: str = "inversion",
    by: str | None = None,
    rng: Rng = None,
    min_success: float = 0.5,
    statistic: str | None = None,
    reference: Any = None,
    min_coverage: float = 0.9,
    pairs: Pairs = None,
    baseline: str | None = None,
    floor: float | None = None,
    condition_warning: float | None = None,
    condition_limit: float | None = None,
    chunks: Mapping[str, int] | None = None,
    groups: Iterable[str] | Globs = GROUPS,
    overall: bool | None = None,
    weighting: str | None = None,
) -> xr.DataTree:
    """Everything that the command reports and archives, in one tree.

    The options are those of `summarize`, `means`, `bootstrap` and `compare`, which share one seed.
    A list as `groups` names the groups of the tree to make. A mapping names groups of tasks, as in
    `means`.

    Returns
    -------
    xarray.DataTree
        The groups `cube`, `summary`, `means`, `bootstrap` and `comparison`. The last is empty,
        with a `notes` attribute, unless there are 1 to 2,000 models. If no `statistic` is named
        and `j_min` leaves out over a tenth of a task's scenes, `comparison_all_cells` ranks by
        `mean[jedi]` too. If some ranked model has cells that another lacks, `compared_means`,
        `compared_summary` and `compared_bootstrap` repeat those analyses on the cells that all
        have, for tables that rank. A chunked cube is searched for neither. `Tasks.of` gets the
        cube back.

    Examples
    --------
    The root's attributes reproduce it all:

    >>> import json
    >>> import rpx_xr as rx
    >>> tree = rx.analyze(rx.from_records(rx.simulate(n_models=2)))
    >>> options = json.loads(tree.attrs["options"])
    >>> rx.analyze(tree["cube"]["value"], rng=tree.attrs["seed"], **options).identical(tree)
    True
    """
    of_tasks: Options = {"overall": overall, "weighting": weighting}
    if isinstance(groups, Mapping):
        of_tasks["groups"], groups = groups, GROUPS
    of_tasks = {name: value for name, value in of_tasks.items() if value is not None}
    seed, wanted = resolve_seed(rng), [groups] if isinstance(groups, str) else list(groups)
    for group in wanted:
        check_choice("each of groups", group, GROUPS)
    if not isinstance(statistics, str) and isinstance(statistics, Iterable):
        statistics = list(statistics)
    if not isinstance(pairs, str) and isinstance(pairs, Iterable):
        pairs = list(pairs)
    if is_per_task(cube):
        cube = Tasks.of(cube)
    else:
        with_core_dims(cube)  # which refuses what is no cube
    shared: Options = {"by": by, "floor": floor, "condition_limit": condition_limit}
    for_means: Options = {"by": by, "baseline": baseline, "confidence_level": confidence_level}
    for_means |= of_tasks
    drawn: Options = shared | for_means | {"n_resamples": n_resamples}
    for_summary: Options = shared | {"pairs": pairs, "condition_warning": condition_warning}
    for_bootstrap: Options = drawn | {
        "statistics": statistics,
        "method": method,
        "min_success": min_success,
    }
    for_comparison = drawn | {
        "statistic": statistic,
        "reference": reference,
        "min_coverage": min_coverage,
    }

    of_each_run: dict[str, Callable[[Cubes], xr.Dataset]] = {
        "summary": partial(summarize, **for_summary),
        "means": partial(means, **for_means),
        "bootstrap": partial(bootstrap, rng=seed, chunks=chunks, **for_bootstrap),
    }
    of_each_run = {name: analysis for name, analysis in of_each_run.items() if name in wanted}

    # The comparison comes first, so that a mistyped reference does not wait for the rest.
    compared = _comparisons(cube, seed, for_comparison) if "comparison" in wanted else {}
    found = {name: analysis(cube) for name, analysis in of_each_run.items()}
    if compared and (alike := on_compared_cells(cube, compared["comparison"])) is not None:
        compared |= {f"compared_{name}": analysis(alike) for name, analysis in of_each_run.items()}
    if "cube" in wanted:
        stored = (
            cube.to_groups()
            if isinstance(cube, Tasks)
            else {"cube": cube.copy().to_dataset(name="value")}
        )
        found = stored | found
    options = for_summary | for_bootstrap | for_comparison
    options |= {} if set(wanted) == set(GROUPS) else {"groups": wanted}
    root = xr.Dataset(attrs=stamp(cube.attrs, seed=seed, **options))
    return xr.DataTree.from_dict({"/": root} | found | compared)


def _comparisons(cube: Cubes, seed: int, options: Options) -> dict[str, xr.Dataset]:
    n_models = (
        len(cube.models)
        if isinstance(cube, Tasks)
        else cube.sizes.get("model", "model" in cube.coords)
    )
    if options["reference"] is None and not 0 < n_models <= MAX_MODELS:
        note = Note.of("no_comparison", limit=MAX_MODELS)
        return {"comparison": xr.Dataset(attrs={"notes": note.text, "note_codes": note.coded()})}
    found = {"comparison": (first := compare(cube, rng=seed, **options))}
    if options["statistic"] is None and not first.chunks:
        left_out = 1 - first.variables["n_shared"] / first.variables["n_scenes"]
        if ((first.variables["ranked_by"] == "j_min") & (left_out > MOST_LEFT_OUT)).any():
            all_cells: Options = options | {"statistic": "mean[jedi]"}
            found["comparison_all_cells"] = compare(cube, rng=seed, **all_cells)
    return found
