"""The intervals against plain implementations and scipy, and what the draws may depend on."""

import json
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import rpx_xr as rx
from tests import oracles
from tests.analysis import cubes

close = partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-13)
DRAWS = {"n_resamples": 400, "rng": 3}
METHODS = ["inversion", "percentile", "basic", "bca"]
NAMES = [
    "phi",
    "phi_paired",
    "phi_pillai",
    "transition_phi[a->c]",
    "jedi",
    "j_min",
    "jedi_phase[b]",
]


def limits(result):
    return [result["ci_low"].item(), result["ci_high"].item()]


@pytest.mark.parametrize("name", ["dysts", "gift_eval", "sbibm"])
def test_real_intervals_hold_their_estimates(real_cube, name):
    cube = real_cube(name)
    names = ["phi", "phi_paired", "phi_pillai", "jedi", "j_min"]
    ours, summary = rx.bootstrap(cube, statistics=names, **DRAWS), rx.summarize(cube)
    close(ours["estimate"], summary[names].to_dataarray("statistic").transpose(..., "statistic"))
    ordered = (ours["ci_low"] <= ours["estimate"]) & (ours["estimate"] <= ours["ci_high"])
    ordered &= (ours["ci_low"] >= 0) & (ours["ci_high"] <= 1)
    assert (ordered == ours["estimate"].notnull()).all()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("method", METHODS[1:])
def test_textbook_intervals_equal_scipys_on_the_same_resamples(name, method):
    run = cubes.cube(24, 3, 2, effect=0.8)
    drawn = rx.bootstrap_distribution(run, statistics=name, **DRAWS).values[0]
    best, worst = run["best"].values, run["worst"].values
    theirs = stats.bootstrap(
        (np.arange(24),),
        lambda scenes: oracles.statistic(name, run.values[scenes], list("abc"), best, worst),
        n_resamples=0,
        bootstrap_result=SimpleNamespace(bootstrap_distribution=drawn),
        method=method,
        confidence_level=0.9,
    )
    ours = rx.bootstrap(run, statistics=name, method=method, confidence_level=0.9, **DRAWS)
    close(limits(ours), np.clip(theirs.confidence_interval, 0, 1))
    close(ours["standard_error"], theirs.standard_error)
    close(ours["resample_mean"], drawn.mean())
    close(ours["debiased"], np.clip(2 * cubes.plain(name, run) - drawn.mean(), 0, 1))


@pytest.mark.parametrize("by", ["tier", "cluster"])
def test_bca_takes_its_jackknife_over_what_is_resampled(by):
    groups = np.resize([0, 1, 1, 2, 2, 2] if by == "tier" else [*range(9), 0, 4], 30)
    run = cubes.cube(30, 3, 2, **{f"{by}s": groups})
    members = [np.flatnonzero(groups == each) for each in np.unique(groups)]

    def statistic(*samples):
        scenes = samples if by == "tier" else [members[each] for each in samples[0]]
        return oracles.phi(run.values[np.concatenate(scenes)])

    drawn = rx.bootstrap_distribution(run, statistics="phi", by=by, **DRAWS).values[0]
    theirs = stats.bootstrap(
        members if by == "tier" else (np.arange(len(members)),),
        statistic,
        n_resamples=0,
        bootstrap_result=SimpleNamespace(bootstrap_distribution=drawn),
    )
    ours = rx.bootstrap(run, statistics="phi", method="bca", by=by, **DRAWS)
    close(limits(ours), theirs.confidence_interval)


@pytest.mark.parametrize("shape", [(4, 2, 2), (5, 3, 3), (8, 3, 2)])
def test_a_singular_resample_is_skipped_and_counted(shape):
    cube = cubes.cube_of(cubes.coarse(*shape, models=40))
    draws = {"n_resamples": 50, "rng": 0}
    counts = cubes.drawn_counts(cube, **draws)
    found = rx.bootstrap_distribution(cube, statistics="phi", **draws).values[:, 0]
    ours = rx.bootstrap(cube, statistics="phi", method="percentile", **draws).squeeze("statistic")
    available = ours["estimate"].notnull().values
    for x, values in zip(cube.values[available], found[available], strict=True):
        x = x[..., np.ptp(x, axis=(0, 1)) > 0]
        fits = [oracles.contrasts_and_error(oracles.resample(x, each)) for each in counts]
        close(
            values,
            [np.nan if oracles.is_singular(e) else oracles.phi_of(m, e, len(x)) for m, e in fits],
        )
    failed = np.isnan(found).sum(axis=1)
    assert failed[available].any()
    close(ours["n_failed"], failed)
    close(ours["n_success"], 50 - failed)
    enough = failed <= 25
    assert (ours["ci_low"].notnull() == enough).all()
    close(ours["ci_low"][enough], np.nanquantile(found[enough], 0.025, axis=1))


def test_too_few_successes_give_no_interval_and_a_reason():
    run = cubes.cube(5, 2, 4, seed=1)
    options = {"statistics": ["phi_paired", "jedi"], "condition_limit": 1e9, **DRAWS}
    ours = rx.bootstrap(run, **options)
    all_distinct = (cubes.drawn_counts(run, **DRAWS) == 1).all(axis=1).sum()
    assert ours["n_success"].values.tolist() == [all_distinct, 400]
    assert ours["estimate"].notnull().all()
    assert ours["ci_low"].isnull().values.tolist() == [True, False]
    assert cubes.notes(ours)["resamples_failed"]["statistics"] == ["phi_paired"]
    assert rx.bootstrap(run, min_success=0.01, **options)["ci_low"].notnull().all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(6, 2, 1), (10, 3, 2), (30, 4, 3)])
def test_coarse_scores_give_ordered_limits_or_a_true_reason(shape, method):
    cube = cubes.cube_of(cubes.coarse(*shape, models=60))
    ours = rx.bootstrap(cube, statistics=NAMES[:3] + NAMES[4:], method=method, **DRAWS)
    low, high = ours["ci_low"], ours["ci_high"]
    assert (((low >= 0) & (low <= high) & (high <= 1)) == (ours["n_success"] >= 200)).all()


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_run_that_scores_zero_everywhere_has_limits_of_zero(method):
    ours = rx.bootstrap(cubes.cube_of(cubes.values() - 99), method=method, **DRAWS)
    assert limits(ours.sel(statistic="j_min")) == [0, 0]


@pytest.mark.parametrize(
    ("run", "by"),
    [
        (cubes.cube(1), None),
        (cubes.cube(clusters=[0] * 30), None),
        (cubes.cube(tiers=range(30)), "tier"),
    ],
    ids=["one scene", "one cluster", "one scene a tier"],
)
def test_nothing_to_resample_gives_no_interval(run, by):
    ours = rx.bootstrap(run, by=by, **DRAWS)
    assert ours["ci_low"].isnull().all() and ours["standard_error"].isnull().all()
    assert "one_unit" in cubes.notes(ours)


def test_a_run_without_an_estimate_has_its_reason():
    assert "too_few_scenes" in cubes.notes(rx.bootstrap(cubes.cube(3), **DRAWS))
    assert "no_window" in cubes.notes(
        rx.bootstrap(cubes.cube().drop_vars(["best", "worst"]), **DRAWS)
    )


def test_intervals_from_a_handful_of_clusters_carry_a_warning():
    """With three units, a nominal 95% percentile interval covers about 75% of the time."""
    ours = rx.bootstrap(cubes.cube(clusters=np.arange(30) % 3), **DRAWS)
    assert cubes.notes(ours)["few_units"] == {"n": 3, "unit": "cluster"}


@pytest.mark.parametrize("method", METHODS)
def test_an_interval_does_not_depend_on_the_other_runs_or_statistics(method):
    cube = cubes.cube(models=40)
    whole = rx.bootstrap(cube, statistics=NAMES, method=method, **DRAWS)
    alone = rx.bootstrap(cube[37], statistics=NAMES[:2], method=method, **DRAWS)
    cubes.assert_same(alone, whole.isel(model=37))


@pytest.mark.parametrize(
    "rng", [None, 0, 2**100, np.int8(4), np.random.SeedSequence(1)], ids=range(5)
)
def test_the_recorded_seed_reproduces_the_result(rng):
    first = rx.bootstrap(cubes.cube(), n_resamples=50, rng=rng)
    for seed in (first.attrs["seed"], int(first.attrs["seed"])):
        xr.testing.assert_identical(rx.bootstrap(cubes.cube(), n_resamples=50, rng=seed), first)


def test_a_generator_advances_and_no_seed_is_fresh():
    def seeds(rng):
        return [rx.bootstrap(cubes.cube(), n_resamples=50, rng=rng).attrs["seed"] for _ in "12"]

    assert seeds(np.random.default_rng(1)) == seeds(np.random.default_rng(1))
    assert len({*seeds(np.random.default_rng(1)), *seeds(None)}) == 4


def test_defaults():
    ours = rx.bootstrap(cubes.cube(), rng=0)
    assert list(ours["statistic"]) == ["phi", "jedi", "j_min"]
    assert (ours["n_success"] == 2000).all() and not ours["n_failed"].any()
    expected = {"method": "inversion", "confidence_level": 0.95, "by": "scene"}
    assert expected.items() <= json.loads(ours.attrs["options"]).items()
    assert "draw" in rx.bootstrap_distribution(cubes.cube(), rng=0).chunksizes


def test_intervals_from_three_clusters_cover():
    """Unwidened, they cover about 80% of the time for Φ and 73% for JEDI."""
    options = {"n_scenes": 30, "n_metrics": 4, "n_clusters": 3, "phi": 0.8, "quality_spread": 0}
    cube = rx.from_records(rx.simulate(n_models=400, rng=0, **options))
    ours = rx.bootstrap(cube, statistics=["phi", "jedi"], **DRAWS).squeeze("task")
    truth = [0.8, ours["estimate"].sel(statistic="jedi").mean().item()]
    assert (((ours["ci_low"] <= truth) & (ours["ci_high"] >= truth)).mean("model") > 0.9).all()
