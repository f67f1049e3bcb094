"""Means over tasks, against pandas and the stratified formulas. The data are synthetic."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import rpx_xr as rx
from tests.analysis import cubes

close = partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-12)
DRAWS = {"n_resamples": 500, "rng": 0}
SIZES = {"math_a": 5, "math_b": 12, "law": 30}


def records(sizes=SIZES, ids="distinct", n_seeds=1):
    rng, tables = np.random.default_rng(0), []
    for level, (task, size) in enumerate(sizes.items()):
        scenes = [f"{task if ids == 'distinct' else ''}{at}" for at in range(size)]
        labels = {
            "model": list("abc"),
            "seed": range(n_seeds),
            "scene": scenes,
            "phase": ["x", "y"],
        }
        table = pd.MultiIndex.from_product(labels.values(), names=labels).to_frame(index=False)
        score = rng.normal(size=len(table)) + table["model"].map({"a": 0, "b": 0.2, "c": 1.5})
        tables.append(table.assign(task=task, score=score + 0.3 * table["seed"] - 9 - level))
    return pd.concat(tables, ignore_index=True)


def read(table, **options):
    return rx.from_records(table, **({"maximize": ["score"], "baseline": "x"} | options))


def interval(found, name="overall_mean"):
    return [found[f"{name}_low"].item(), found[f"{name}_high"].item()]


@pytest.mark.parametrize("weighting", ["task", "cell"])
def test_averages_equal_pandas(weighting):
    table = records()
    cube = read(table, groups={"math": ["math_*"]}, overall=True, weighting=weighting)
    ours = rx.means(cube).squeeze("metric")
    assert ours["task"].values.tolist()[3:] == ["math", "overall"]
    for name, rows in (("math", table[table["task"] != "law"]), ("overall", table)):
        for variable, keys in (("overall_mean", ["model"]), ("phase_mean", ["model", "phase"])):
            tasks = rows.groupby([*keys, "task"])["score"].mean()
            expected = (tasks if weighting == "task" else rows.set_index(keys)["score"]).groupby(
                keys
            )
            close(ours[variable].sel(task=name).values.ravel(), expected.mean())
        found = ours.sel(task=name)
        close(found["change"][:, 1], found["phase_mean"].diff("phase")[:, 0])
        close(rx.compare(cube, **DRAWS)["estimate"].sel(task=name), found["overall_mean"])
        drawn = rx.bootstrap(cube, statistics=["mean[score]", "worst[score]"], **DRAWS).sel(
            task=name
        )
        close(drawn["ci_low"][:, 0], found["overall_mean_low"])
        close(drawn["estimate"][:, 1], found["phase_mean"].min("phase"))


def test_no_group_unless_asked_for():
    assert rx.means(read(records())).sizes["task"] == 3


def test_distinct_scenes_have_the_stratified_error_on_satterthwaites_freedom():
    table = records()
    scenes = table.query("model == 'a'").groupby(["task", "scene"])["score"].mean().groupby("task")
    terms = scenes.sem() ** 2 / 9
    freedom = terms.sum() ** 2 / (terms**2 / (scenes.size() - 1)).sum()
    ours = rx.means(read(table), overall=True).sel(model="a", task="overall")
    close(ours["overall_mean_se"], np.sqrt(terms.sum()))
    close(interval(ours), stats.t.interval(0.95, freedom, scenes.mean().mean(), terms.sum() ** 0.5))


def test_shared_scenes_are_one_unit_across_tasks():
    table = records(dict.fromkeys("pqr", 12), ids="shared")
    ours = rx.means(read(table), overall=True).sel(model="a", task="overall")
    scenes = table.query("model == 'a'").groupby("scene")["score"].mean()
    close(interval(ours), stats.ttest_1samp(scenes, 0).confidence_interval())


def test_a_rates_task_adds_its_padded_variance():
    rows = [
        {"task": t, "scene": f"{t}{at}", "ok": 1}
        for t, n in (("p", 1), ("q", 8))
        for at in range(n)
    ]
    ours = rx.means(rx.from_records(rows, maximize=["ok"], overall=True)).sel(task="overall")
    close(ours["overall_mean_se"], np.sqrt(np.var([1, 1, 0]) + np.var([1] * 9 + [0]) / 8) / 2)
    assert ours["overall_mean"] == ours["overall_mean_high"] == 1


def test_tasks_of_one_score_take_the_spread_between_tasks():
    scores = np.random.default_rng(0).uniform(0.3, 0.9, (2, 9))
    cube = xr.DataArray(
        scores[..., None, None, None],
        {"task": list("abcdefghi"), "metric": ["x"], "direction": ("metric", [1.0])},
        ("model", "task", *cubes.CORE),
    )
    ours = rx.means(cube, overall=True).sel(task="overall")
    close(interval(ours.isel(model=0)), stats.ttest_1samp(scores[0], 0).confidence_interval())
    assert ours["interval_over"] == "tasks"
    theirs = stats.permutation_test(scores, lambda a, b: np.mean(a - b), permutation_type="samples")
    close(rx.compare(cube, overall=True, **DRAWS)["p_adjusted"][0, -1, 1], theirs.pvalue)


@pytest.mark.parametrize("n_seeds", [1, 3])
def test_a_micro_average_is_tested_as_one_task_of_all_the_cells(n_seeds):
    table = records(n_seeds=n_seeds).sort_values("scene")
    ours = rx.compare(read(table), overall=True, weighting="cell", **DRAWS).sel(task="overall")
    theirs = rx.compare(read(table.assign(task="one")), **DRAWS).squeeze("task")
    for name in ("estimate", "mean_rank", "rank_low", "rank_high", "n_cells", "n_seeds"):
        close(ours[name], theirs[name], err_msg=name)
    np.testing.assert_allclose(ours["ci_low"], theirs["ci_low"], atol=0.05)
    np.testing.assert_allclose(ours["p_best"], theirs["p_best"], atol=0.05)


def test_a_seed_is_one_training_in_all_tasks():
    table = records(n_seeds=3)
    ours = rx.means(read(table), overall=True).sel(task="overall")
    by_seed = (
        table.groupby(["model", "seed", "task"])["score"].mean().groupby(["model", "seed"]).mean()
    )
    close(ours["seed_sd"][:, 0], by_seed.groupby("model").std())
    averaged = rx.means(read(table, average=["seed"]), overall=True).sel(task="overall")
    assert (ours["overall_mean_se"] > averaged["overall_mean_se"]).all()


def test_a_log_metrics_average_is_geometric():
    table = records().assign(score=lambda rows: np.exp(rows["score"]))
    ours = rx.means(read(table, log=["score"], overall=True))["overall_mean"][..., 0]
    close(ours[:, -1], stats.gmean(ours[:, :-1], axis=1))


@pytest.mark.parametrize("analysis", [rx.means, partial(rx.compare, **DRAWS)])
def test_a_model_that_lacks_a_task_has_no_average(analysis):
    table = records()
    ours = analysis(read(table.query("model != 'b' or task != 'law'"), overall=True))
    found = ours.sel(task="overall")
    values = found["estimate" if "estimate" in found else "overall_mean"]
    assert values.isnull().values.ravel().tolist() == [False, True, False]
    assert cubes.notes(found.sel(model="b"))["group_lacks_task"] == {"tasks": ["law"]}


def test_a_metric_that_a_task_lacks_has_no_average():
    table = records().melt(["model", "task", "scene", "phase"], ["score"], "metric")
    table.loc[table["task"] == "law", "metric"] = "other"
    tasks = rx.Tasks.of(
        {
            task: rx.from_records(rows.drop(columns="task"), maximize=list(set(rows["metric"])))
            for task, rows in table.groupby("task")
        }
    )
    found = rx.means(tasks, overall=True).sel(task="overall", model="a")
    assert found["overall_mean"].isnull().all() and "group_lacks_statistic" in cubes.notes(found)


def test_a_group_has_no_phi():
    cube = read(records(), overall=True)
    tree = rx.analyze(cube, **DRAWS)
    assert "overall" not in tree["summary"]["task"]
    assert tree["bootstrap"]["estimate"].sel(task="overall", statistic="phi").isnull().all()
    found = rx.compare(cube, statistic="phi", **DRAWS).sel(task="overall", model="a")
    assert "not_of_groups" in cubes.notes(found)


@pytest.mark.parametrize("analysis", [rx.means, partial(rx.compare, **DRAWS)])
@pytest.mark.parametrize("n_seeds", [1, 3])
def test_chunks_and_the_per_task_form_change_nothing(analysis, n_seeds):
    cube = read(records(n_seeds=n_seeds), overall=True)
    expected = analysis(cube)
    cubes.assert_same(expected, analysis(cube.chunk(model=1, task=2)).compute())
    tasks = rx.Tasks.of(cube)
    cubes.assert_same(expected, analysis(rx.Tasks([tasks[task] for task in tasks])))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"groups": {"g": ["maths_*"]}}, r"maths_\*"),
        ({"groups": {"law": ["math_*"]}}, "'law'"),
        ({"weighting": "item"}, "weighting"),
    ],
)
def test_bad_groups_are_refused(options, cause):
    with pytest.raises(rx.RpxError, match=cause):
        rx.means(read(records()), **options)


def test_mean_rank_is_friedmans():
    table = records().round(0)
    ranks = table.groupby(["task", "scene", "phase"])["score"].rank(ascending=False)
    by_task = ranks.groupby([table["model"], table["task"]]).mean().unstack()
    ours = rx.compare(read(table), overall=True, **DRAWS)["mean_rank"]
    close(ours.sel(task=list(by_task)), by_task)
    close(ours.sel(task="overall"), by_task.mean(axis=1))


def test_a_groups_ranks_are_among_the_models_that_have_all_its_tasks():
    table = records()
    ours = rx.compare(read(table.query("model != 'b' or task != 'law'"), overall=True), **DRAWS)
    theirs = rx.compare(read(table.query("model != 'b'"), overall=True), **DRAWS)
    for name in ("mean_rank", "estimate", "rank_high"):
        close(ours[name].sel(task="overall", model=["a", "c"]), theirs[name].sel(task="overall"))
