"""Effect sizes equal those of RPX's own calculator, on seeded synthetic cubes."""

from functools import partial

import numpy as np
import pytest
from rpx_benchmark import jedi as their_jedi
from rpx_benchmark import paper_depth_analysis
from rpx_benchmark import phi as their_phi
from rpx_benchmark.metrics.specs import MetricSpec

import rpx_xr as rx
from tests.analysis import cubes

close = partial(np.testing.assert_allclose, rtol=1e-10, atol=0)
SIZES = [(8, 2), (9, 4), (20, 2), (33, 3), (33, 6), (100, 4), (100, 9), (400, 5)]


@pytest.mark.parametrize("p", [2, 3, 4, 7])
@pytest.mark.parametrize(("n", "k"), [(5, 1), (40, 1), *SIZES])
def test_pooled_phi(n, p, k):
    x = cubes.values(n, p, k, models=3)
    cube = cubes.cube_of(x)
    ours = rx.summarize(cube)
    z = [their_phi.standardise(run) for run in x]
    theirs = [their_phi.compute_phi_oneway(run) for run in z]
    close(rx.standardise(cube), z, atol=1e-12)
    close(ours["phi"], [min(run.phi_wilks, run.phi_pillai) for run in theirs])
    close(ours["pillai_trace"], [run.pillai_V for run in theirs])
    for name in ("phi_wilks", "phi_pillai", "wilks_lambda", "n_eff"):
        close(ours[name], [getattr(run, name) for run in theirs], err_msg=name)
    assert list(ours["effect"]) == [their_phi.phi_interpretation(t.phi_wilks) for t in theirs]


@pytest.mark.parametrize(("n", "k"), SIZES)
def test_transitions(n, k):
    x = cubes.values(n, 3, k, effect=n**-0.5)
    ours = rx.transitions(cubes.cube_of(x))
    theirs = their_phi.compute_phi_per_transition(their_phi.standardise(x)).values()
    assert list(ours["transition"]) == ["a->b", "b->c", "a->c"]
    close(ours["transition_phi"], [each.phi for each in theirs])
    close(ours["transition_t2"], [each.T2 for each in theirs])
    # It takes p as 1 − CDF, which is good to an absolute 1e-15.
    close(ours["transition_p"], [each.p_value for each in theirs], atol=1e-14)
    close(ours["transition_p_holm"], [each.p_holm for each in theirs], atol=1e-14)


@pytest.mark.parametrize("shares", [(1, 1), (1, 1, 1), (3, 1, 2), (2, 1, 1, 2)])
@pytest.mark.parametrize(("n", "k"), [(36, 1), (40, 2), (60, 4), (100, 6)])
def test_mixed_design(n, k, shares):
    tiers = np.resize(np.repeat(np.arange(len(shares)), shares), n)
    x = cubes.values(n, 3, k) + 0.2 * tiers[:, None, None] * np.arange(3)[:, None]
    cube = cubes.cube_of(x, tiers=tiers)
    ours = rx.mixed_design(cube)
    theirs = their_phi.compute_phi_mixed_design(
        their_phi.standardise(x), cube["scene_tier"].values.tolist()
    )
    terms = ours.sel(term=["phase", "tier", "interaction"])
    close(terms["mixed_eta2"], [theirs.eta2_phase, theirs.eta2_diff, theirs.eta2_interaction])
    close(terms["mixed_phi"], [theirs.phi_phase, theirs.phi_diff, theirs.phi_interaction])
    labels = ours["tier"].values.tolist()
    close(ours["tier_phi"], [theirs.phi_per_tier[tier].phi_wilks for tier in labels])
    close(ours["tier_count"], [theirs.tier_counts[tier] for tier in labels])


@pytest.mark.parametrize("floor", [0.0, 0.05])
@pytest.mark.parametrize(("n", "p", "k"), [(1, 3, 2), (12, 2, 1), (40, 3, 4), (25, 5, 7)])
def test_jedi(n, p, k, floor):
    x = cubes.values(n, p, k)
    best = np.resize([1.5, -1.0, 2.0], k)
    cube = cubes.cube_of(x, best=("metric", best), worst=("metric", -1.2 * best))
    specs = {
        f"m{i}": MetricSpec(f"m{i}", "higher" if b > 0 else "lower", b, -1.2 * b, False, "")
        for i, b in enumerate(best)
    }
    score = partial(their_jedi.compute_jedi, epsilon=floor, specs=specs)
    theirs = their_jedi.aggregate_jedi(
        [
            (phase, score(dict(zip(specs, cell, strict=True))))
            for scene in x
            for phase, cell in enumerate(scene)
        ]
    )
    ours = rx.jedi(cube, floor=floor)
    close(ours["jedi"], theirs.jedi)
    close(ours["jedi_phase"], list(theirs.per_phase.values()))
    close(ours["j_min"], min(theirs.per_phase.values()))
    assert ours["worst_phase"] == cube["phase"][min(theirs.per_phase, key=theirs.per_phase.get)]
    assert ours["n_out_of_bounds"] == theirs.n_out_of_bounds


@pytest.mark.parametrize("n", [8, 15, 33, 100])
def test_paired_phi_is_that_of_the_papers_analysis(n):
    x = cubes.values(n, 3, len(paper_depth_analysis.PAPER_METRIC_KEYS))
    theirs = paper_depth_analysis._repeated_phase_test(x)
    ours = rx.phi(cubes.cube_of(x))
    close(ours["phi_paired"], theirs["phi_wilks"])


@pytest.mark.parametrize("value", [0, 0.5, 0.86, 0.8601, 0.94, 0.9401, 0.99, 0.9901, 1])
def test_effect_labels(value):
    assert rx.interpret_phi(value) == their_phi.phi_interpretation(value)
