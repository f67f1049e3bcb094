"""Φ's default interval, against its definition worked out plainly in double precision."""

import numpy as np
import pytest
from scipy import linalg, stats

import rpx_xr as rx
from tests import oracles
from tests.analysis import cubes

DRAWS = {"n_resamples": 399, "rng": 3}
PHIS = ["phi", "phi_paired", "phi_pillai", "phi_rank", "transition_phi[a->c]"]
# The standard error of a 2.5% quantile of so many normal values, as a share of the 95% interval.
MONTE_CARLO = np.sqrt(0.025 * 0.975 / 399) / stats.norm.pdf(1.96) / 3.92
LIMITS = ["ci_low", "debiased", "ci_high"]


class PlainInversion:
    """Of (N, P, K) complete scenes, each in one of `units`."""

    def __init__(self, x, units, *, paired, pillai):
        x = oracles.scaled(x)
        rows = linalg.helmert(x.shape[1], full=not paired) @ x
        self.n_contrasts, self.pillai = x.shape[1] - 1, pillai
        self.members = np.unique(units)[:, None] == units
        self.residuals = rows - rows.mean(axis=0)
        self.effect = rows.mean(axis=0)[-self.n_contrasts :]
        self.ones = np.ones(len(x))

    def error(self, weights):
        """For one scene, about the means under these weights."""
        shares = weights / weights.sum(axis=-1, keepdims=True)
        means = np.tensordot(shares, self.residuals, 1)
        return np.tensordot(shares, self.residuals.mT @ self.residuals, 1) - means.mT @ means

    def noise(self, weights):
        shares = weights / weights.sum(axis=-1, keepdims=True)
        return np.tensordot(shares, self.residuals[:, -self.n_contrasts :], 1)

    def size(self, effect, error):
        return np.sqrt(np.maximum(1 / oracles.phi_of(effect, error, 1, pillai=self.pillai) - 1, 0))

    def sizes(self, counts, shares):
        """Where F reaches each share, by bisection."""
        total = oracles.sscp(self.residuals)
        eigenvalues = [
            linalg.eigvalsh(oracles.sscp(self.residuals[unit]), total) for unit in self.members
        ]
        damping = np.maximum(np.max(eigenvalues, axis=1) - 0.2, 0) @ self.members / 0.8
        noise, errors = self.noise(counts), self.error(1 + (counts - 1) * (1 - damping))
        usable = [linalg.eigvalsh(error, self.error(self.ones))[0] > 1e-4 for error in errors]
        noise, errors = noise[usable], errors[usable]
        observed = self.size(self.effect, self.error(self.ones))
        for share in shares:

            def reached(scale, needed=round(share * (len(noise) + 1))):  # noqa: B008
                return (self.size(scale * self.effect + noise, errors) >= observed).sum() >= needed

            low, high = 0.0, 0.0 if reached(0) else 1.0
            while not reached(high):
                low, high = high, 2 * high
            for _ in range(24):
                middle = (low + high) / 2
                low, high = (low, middle) if reached(middle) else (middle, high)
            yield self.size(high * self.effect, self.error(self.ones))

    def skewness(self):
        """From the change in −log Λ when a unit's weight moves, in M alone and in M and E."""

        def slopes(moves_error):
            values = []
            for weights in (1 + 1e-5 * self.members, 1 - 1e-5 * self.members):
                error = self.error(weights if moves_error else self.ones)
                values.append(-np.log(oracles.phi_of(self.effect + self.noise(weights), error, 1)))
            return values[0] - values[1]

        direct, whole = slopes(False), slopes(True)
        return np.array([np.sum(direct**3), -np.sum(whole**3)]) / np.sum(whole**2) ** 1.5

    def limits(self, counts, level, n_strata):
        tail, n_units = (1 - level) / 2, len(self.members)
        small, middle, large = self.sizes(counts, [tail, 0.5, 1 - tail])
        z, freedom = stats.norm.isf(tail), n_units - n_strata
        student = stats.t.isf(tail, freedom) / z * np.sqrt(n_units / freedom)
        up, down = np.maximum(student * (1 + z / 2 * self.skewness().clip(0, 1)) - 0.05, 1)
        observed = self.size(self.effect, self.error(self.ones))
        small = middle * (small / middle) ** down if small else 0
        sizes = [max(middle + (large - middle) * up, observed), middle, min(small, observed)]
        return 1 / (1 + np.square(sizes))


def assert_inverted(run, name, *, level=0.95, by="scene"):
    """Exact at s = 1. Otherwise within the Monte Carlo error of these few resamples."""
    kept = run.notnull().all(["phase", "metric"]).values
    x = run.values[kept]
    if name.startswith("transition"):
        x = x[:, [0, 2]]
    if name == "phi_rank":
        x = stats.rankdata(x.reshape(-1, x.shape[2]), axis=0).reshape(x.shape)
    units = run["scene_cluster" if by == "cluster" else "scene"].values[kept]
    paired = name == "phi_paired" or name.startswith("transition")
    plain = PlainInversion(x, units, paired=paired, pillai=name == "phi_pillai")
    values = rx.bootstrap_distribution(run, statistics=name, by=by, **DRAWS).values[0]
    counts = cubes.drawn_counts(run, by=by, **DRAWS)[:, kept]
    n_strata = len(np.unique(run["scene_tier"])) if by == "tier" else 1
    expected = plain.limits(counts, level, n_strata)

    ours = rx.bootstrap(run, statistics=name, confidence_level=level, by=by, **DRAWS).squeeze()
    error = 1e-5 if min(plain.effect.shape) == 1 else MONTE_CARLO * np.ptp(expected)
    np.testing.assert_allclose(ours[LIMITS].to_dataarray(), expected, atol=error, rtol=0)
    assert ours["n_failed"] == np.isnan(values).sum()
    moments = [ours["resample_mean"], ours["standard_error"]]
    np.testing.assert_allclose(moments, [np.nanmean(values), np.nanstd(values, ddof=1)], atol=1e-6)


@pytest.mark.parametrize("effect", [0.1, 0.4, 3, 300])
@pytest.mark.parametrize("shape", [(33, 2, 4), (40, 6, 1), (33, 3, 3), (25, 5, 2), (60, 4, 5)])
def test_shapes(shape, effect):
    assert_inverted(cubes.cube(*shape, effect=effect), "phi")


@pytest.mark.parametrize("name", PHIS)
@pytest.mark.parametrize(("level", "extreme"), [(0.5, 0), (0.99, 0), (0.95, 8), (0.95, 1e12)])
def test_every_phi_with_and_without_an_extreme_scene(name, level, extreme):
    run = cubes.cube()
    run[4, 0, 1] += extreme
    assert_inverted(run, name, level=level)


@pytest.mark.parametrize("by", ["scene", "tier", "cluster"])
@pytest.mark.parametrize("n_metrics", [1, 3])
def test_dropped_scenes_and_uneven_tiers_and_clusters(by, n_metrics):
    groups = {"tiers": np.arange(50) % 3, "clusters": np.sqrt(4 * np.arange(50)).astype(int)}
    run = cubes.cube(50, 3, n_metrics, **groups)
    run[[1, 8, 30, 31], 2, 0] = np.nan
    run[5, 1, 0] = 15
    assert_inverted(run, "phi", by=by)


def test_where_f_is_not_monotone_the_sizes_at_which_it_is_below_a_share_are_added_up():
    x = np.random.default_rng(0).uniform(size=(40, 2, 1))
    x -= x.mean(axis=0) + np.array([[0], [0.0445]])
    run = cubes.cube_of(x)
    plain = PlainInversion(x, np.arange(40), paired=False, pillai=False)
    counts, scales = cubes.drawn_counts(run, **DRAWS), np.linspace(0, 2, 20_001)
    observed = plain.size(plain.effect, plain.error(plain.ones))
    effects = scales[:, None] * plain.effect.item() + plain.noise(counts).ravel()
    below = (abs(effects) / np.sqrt(plain.error(counts).ravel()) >= observed).sum(axis=1) < 200
    assert below[0] and np.count_nonzero(np.diff(below)) > 1
    debiased = rx.bootstrap(run, statistics="phi", **DRAWS)["debiased"].item()
    np.testing.assert_allclose(np.sqrt(1 / debiased - 1), 2 * below.mean() * observed, rtol=2e-3)


def test_extreme_scenes_that_mask_each_others_leverage():
    run = cubes.cube(50, 2, 3)
    run[:5, 0, 0] = 1e5
    assert (cubes.drawn_counts(run, **DRAWS)[:, :5].sum(axis=1) == 0).any()
    assert_inverted(run, "phi")


def test_where_some_resamples_fail():
    run = cubes.cube(6, 2, 3)
    assert rx.bootstrap(run, statistics="phi_paired", **DRAWS)["n_failed"] > 50
    assert_inverted(run, "phi_paired")


def test_many_scenes_and_a_tiny_effect_keep_their_digits():
    run = cubes.cube(800, 2, 2, effect=0.02)
    assert_inverted(run, "phi")


@pytest.mark.parametrize(
    ("name", "model", "statistic", "by"),
    [("gift_eval", "auto_ets", "phi", "scene"), ("sbibm", "NPE", "phi_paired", "cluster")],
)
def test_real_runs(real_cube, name, model, statistic, by):
    run = real_cube(name).sel(model=model).isel(task=0)
    assert_inverted(cubes.in_task_order(run), statistic, by=by)


@pytest.mark.parametrize("n_scenes", [50, 100])
def test_one_extreme_scene_barely_moves_the_interval_where_other_metrics_have_the_effect(n_scenes):
    x = 1 + 0.1 * np.random.default_rng(0).normal(size=(n_scenes, 3, 3))
    x[:, 1, 1:] += 0.15
    x = np.stack([x, x, x])
    x[1:, 0, 1, 0] = 20, 10_000
    found = rx.bootstrap(cubes.cube_of(x), statistics=PHIS, rng=0)
    width = (found["ci_high"] - found["ci_low"])[0]
    for limit in (found["ci_low"], found["ci_high"]):
        assert (abs(limit - limit[0]) < 0.3 * width).all()


def test_few_significant_real_runs_have_an_upper_limit_of_one(real_cube):
    cube = real_cube("dysts")
    found = rx.bootstrap(cube, statistics=["phi", "phi_paired", "phi_rank"], rng=0)
    opened = (found["ci_high"] == 1).where(rx.summarize(cube)["p_value"] < 0.01)
    assert (opened.mean(["model", "task"]) < 0.15).all()


@pytest.mark.parametrize(("errors", "phi"), [("normal", 0.99), ("t", 0.9), ("skewed", 0.6)])
def test_coverage(errors, phi):
    records = rx.simulate(n_models=2000, phi=phi, errors=errors, quality_spread=0, rng=0)
    x = records.select_dtypes(float).drop(columns="true_phi").to_numpy().reshape(10, 200, 100, 3, 4)
    covered = []
    for seed, runs in enumerate(x):
        found = rx.bootstrap(cubes.cube_of(runs), statistics="phi", n_resamples=399, rng=seed)
        covered.append((found["ci_low"] <= phi) & (phi <= found["ci_high"]))
    assert 0.925 < np.mean(covered) < 0.97


def test_no_effect_at_all_and_no_run_with_a_phi():
    x = cubes.values(20, 1, 2).repeat(2, axis=1)
    x[:, 1] = x[::-1, 1]
    found = rx.bootstrap(cubes.cube_of(x), statistics=PHIS[:4], **DRAWS)
    np.testing.assert_allclose(found[LIMITS].to_dataarray(), 1)
    none = rx.bootstrap(cubes.cube(2), statistics=PHIS, **DRAWS)
    assert none[LIMITS].to_dataarray().isnull().all()


def test_one_wrong_answer_in_fifty_leaves_room_for_a_larger_effect():
    x = np.ones((50, 2, 1))
    x[0, 1] = 0
    found = rx.bootstrap(cubes.cube_of(x), statistics="phi", **DRAWS)
    x[1, 1] = 0
    assert found["ci_low"] < oracles.phi(x)


@pytest.mark.parametrize("noise", [1e-9, 1e-25, 1e-100])
def test_an_overwhelming_effect_scales_the_interval(noise):
    def relative(noise):
        x = cubes.values(30, 3, 1) * noise
        x[:, 1] = 1
        found = rx.bootstrap(cubes.cube_of(x), statistics="phi", **DRAWS)
        return found[[*LIMITS, "resample_mean"]].to_dataarray() / found["estimate"]

    np.testing.assert_allclose(relative(noise), relative(1e-5), rtol=1e-4)


def test_changes_that_differ_by_rounding_alone_are_singular():
    before = 0.1 * np.arange(8)
    x = np.column_stack([before, before + 0.7])[..., None]
    x[0, 1] += 0.5
    run = cubes.cube_of(x)
    lacks_the_odd_scene = cubes.drawn_counts(run, **DRAWS)[:, 0] == 0
    values = rx.bootstrap_distribution(run, statistics="phi_paired", **DRAWS)[0]
    np.testing.assert_array_equal(values.isnull(), lacks_the_odd_scene)


@pytest.mark.parametrize("shape", [(12, 3, 2), (100, 3, 4), (40, 7, 9), (700, 4, 2)])
def test_single_precision_does_not_show_in_chunks_selections_or_orders(shape):
    x = cubes.values(*shape, models=7)
    x[2, 0, 0, 0], x[3, 1, 0, 0], x[4, 2] = 30, 1e20, np.nan
    cube, options = cubes.cube_of(x), {"statistics": PHIS[:4], **DRAWS}
    whole = rx.bootstrap(cube, **options)
    cubes.assert_same(whole, rx.bootstrap(cube, chunks={"model": 2, "draw": 57}, **options), 1e-10)
    for model in (0, 2, 3):
        cubes.assert_same(rx.bootstrap(cube[model], **options), whole.isel(model=model), 1e-10)
    reordered = rx.bootstrap(cube[:3, :, ::-1, ::-1], **options)
    cubes.assert_same(reordered, whole.isel(model=slice(3)), 1e-10)
