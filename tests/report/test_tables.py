"""What the tables hold, read from Markdown. test_formats.py shows that the other formats agree."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import rpx_xr as rx
from tests.report.reading import bold, from_markdown, numbers, words

ENDS = ("", "_low", "_high")
UNRANKED = ["summary", "means", "bootstrap"]
RANKED = ["comparison", "comparison_all_cells"]
QUIZ = {"maximize": ["right"], "baseline": "p0"}


def rounded(values):
    return pytest.approx(np.ravel(values).tolist(), abs=5.01e-4, rel=5.01e-4)


def codes(text):
    runs = json.loads(text)["results"]
    return {run["model"]: {note["code"] for note in run["note_codes"]} for run in runs}


@pytest.mark.parametrize("name", ["gift_eval", "sbibm"])
def test_a_leaderboard_of_real_data_has_each_runs_numbers(real_cube, tables_of, name):
    cube = real_cube(name)
    results = rx.analyze(
        cube, n_resamples=50, rng=0, baseline=cube.phase.values[0], groups=UNRANKED
    )
    board, frame = tables_of(results)[0], rx.table(results).set_index("model")
    metric = cube.metric.values[0]
    assert board.index.tolist() == frame.index.tolist()
    for model, row in frame.iterrows():
        shown, means = board.loc[model], results["means"].sel(model=model, metric=metric)
        for title, key in {"j_min": "j_min", "Φ": "phi", "paired Φ": "phi_paired"}.items():
            assert numbers(shown[title]) == rounded([row[key + end] for end in ENDS])
        for title, key in {"mean": "overall_mean", "mean change in": "overall_change"}.items():
            assert numbers(shown[f"{title} {metric}"]) == rounded(
                [means[key + end] for end in ENDS]
            )
        assert numbers(shown["rank Φ"]) == rounded(row["phi_rank"])
        assert float(shown["p"]) == pytest.approx(row["p_value"], rel=0.05)
        assert shown["worst phase"] == row["worst_phase"]
        spanned = dict.fromkeys(rx.interpret_phi(row[end]) for end in ("phi_high", "phi_low"))
        assert shown["effect"] == "–".join(spanned)


def test_without_windows_the_means_lead_in_their_direction(quiz, analyzed, tables_of):
    records = quiz().assign(wrong=lambda rows: 1 - rows["right"])
    for read, metric in ((QUIZ, "right"), ({"minimize": ["wrong"], "baseline": "p0"}, "wrong")):
        (board,) = tables_of(analyzed(records, read))
        assert board.index.tolist() == ["m0", "m1", "m2", "m3"]
        assert board.columns[0] == f"mean {metric}"
        assert not board.eq("n/a").any(axis=None)
        by_phase = records[records["model"] == "m0"].groupby("phase")[metric].mean()
        assert board.loc["m0", "worst phase"] == "p2"
        assert numbers(board.iloc[0, 0])[:1] == rounded(by_phase.mean())
        there, on_average = board.loc["m0", ["change there", f"mean change in {metric}"]]
        assert numbers(there)[:1] == rounded(by_phase["p2"] - by_phase["p0"])
        assert numbers(on_average)[:1] == rounded(by_phase[1:].mean() - by_phase["p0"])


def test_p_blocked_stands_in_and_is_marked(quiz, analyzed, tables_of):
    results = analyzed(quiz(n_phases=30, n_scenes=20), QUIZ)
    frame = rx.table(results)
    assert frame["p_value"].isna().all()
    shown = [float(text.removesuffix("†")) for text in tables_of(results)[0]["p"] if "†" in text]
    assert shown == pytest.approx(frame["p_blocked"].tolist(), rel=0.05)


@pytest.mark.parametrize("read", [QUIZ, {"bounds": {"right": (1, 0)}}, {"minimize": ["wrong"]}])
def test_a_high_phi_at_chance_gets_a_note(quiz, analyzed, written, read):
    records = quiz(n_scenes=300).assign(wrong=lambda rows: 1 - rows["right"])
    found = codes(written(analyzed(records, read), ".json"))
    assert [model for model in found if "poor_in_every_phase" in found[model]] == ["m3"]


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        ([[0.9, 0.6], [0.25, 0.25], [0.25, 0.25], [0.25, 0.25]], [1, 2, 3]),
        ([[0.9, 0.9], [0.8, 0.8], [0.85, 0.55], [0.5, 0.5]], [3]),
        ([[0.9, 0.9], [0.88, 0.88], [0.85, 0.85]], []),
        ([[0.95, 0.9], [0.6, 0.6], [0.5, 0.1]], []),
        ([[0.88, 0.64], [0.83, 0.62], [0.66, 0.48]], []),
    ],
    ids=["most guess", "steady leaders", "all good", "middling or unsteady", "merely last"],
)
def test_only_poor_and_steady_runs_get_that_note(written, shares, expected):
    right = np.random.default_rng(0).random((len(shares), 2, 600)) < np.array(shares)[..., None]
    labels = {"model": range(len(shares)), "phase": ["en", "sw"], "scene": range(600)}
    index = pd.MultiIndex.from_product(labels.values(), names=labels)
    records = pd.DataFrame({"right": right.ravel()}, index).reset_index()
    results = rx.analyze(rx.from_records(records, maximize=["right"]), groups=["summary", "means"])
    found = codes(written(results, ".json"))
    assert [int(model) for model in found if "poor_in_every_phase" in found[model]] == expected


def test_the_last_of_many_equal_runs_is_not_called_poor(quiz, written):
    records = quiz(n_models=60, n_scenes=30)
    records["right"] = np.random.default_rng(0).random(len(records)) < 0.7
    results = rx.analyze(rx.from_records(records, **QUIZ), groups=["summary", "means"])
    assert "poor_in_every_phase" not in written(results, ".json")


def test_no_run_that_gains_from_its_budget_is_called_poor_alike(real_cube, written):
    assert "poor_in_every_phase" not in written(rx.summarize(real_cube("sbibm")), ".json")


def test_means_are_model_by_phase_with_their_changes(quiz, tables_of):
    records = quiz(n_phases=11).sample(frac=0.9, random_state=0)
    means = rx.means(rx.from_records(records, **QUIZ))
    of_means, of_changes = tables_of(means)
    assert of_means["cells"].astype(int).to_dict() == records["model"].value_counts().to_dict()
    assert "p0" not in of_changes
    for table, name, overall in (
        (of_means, "phase_mean", "mean"),
        (of_changes, "change", "change"),
    ):
        for (model, phase), text in table.drop(columns="cells", errors="ignore").stack().items():
            run, key = means.sel(model=model), f"overall_{overall}"
            if phase != "(all)":
                run, key = run.sel(phase=phase), name
            assert numbers(text) == rounded([run[key + end] for end in ENDS])
    frame = rx.table(means).set_index(["model", "phase"]).sort_index()
    np.testing.assert_allclose(
        frame["phase_mean"], records.groupby(["model", "phase"])["right"].mean()
    )
    expected = means["change_high"].squeeze(drop=True).to_series().sort_index()
    np.testing.assert_array_equal(frame["change_high"], expected)


def test_many_phases_of_few_models_run_downwards(quiz, tables_of):
    records = quiz(n_phases=76, n_scenes=10)
    table, _ = tables_of(rx.means(rx.from_records(records, **QUIZ)))
    expected = records.groupby(["phase", "model"])["right"].mean().unstack()
    shown = table.loc[expected.index, expected.columns].map(lambda text: numbers(text)[0])
    np.testing.assert_allclose(shown, expected)


def test_a_log_metric_shows_geometric_means_and_ratios(analyzed, tables_of):
    scenes = np.exp(np.linspace(-3, 3, 12))
    factors = {"a": (1, 2), "b": (4, 12), "c": (2, 2)}
    rows = [
        {"model": model, "scene": scene, "phase": phase, "loss": size * by_phase[place]}
        for model, by_phase in factors.items()
        for scene, size in enumerate(scenes)
        for place, phase in enumerate("xy")
    ]
    read = {"minimize": ["loss"], "log": ["loss"], "relative_to": "c", "baseline": "x"}
    results = analyzed(rows, read, reference="a")
    (board,), (comparison,) = (tables_of(results, layout) for layout in ("scores", "comparison"))
    assert numbers(board.loc["b", "mean loss"])[0] == pytest.approx(12**0.5, abs=1e-3)
    assert board.loc["b", "change in loss"].startswith("×3.000")
    assert comparison.loc["b", "ratio"].startswith(f"×{24**0.5:.3f}")


def test_models_by_tasks_keeps_each_task_apart(sweep, tables_of):
    frame, tables = rx.table(sweep), tables_of(sweep.drop_nodes(RANKED, errors="ignore"), "tasks")
    assert [list(table) for table in tables] == [["T1", "T2"]] * 5
    assert all(table.loc["model-01", "T2"] == "–" for table in tables)
    wide = rx.table(sweep, layout="tasks").set_index("model")
    for row in frame.to_dict("records"):
        for table, name in ((tables[0], "j_min"), (tables[1], "mean[absrel]")):
            expected = [row[name + end] for end in ENDS]
            assert numbers(table.loc[row["model"], row["task"]]) == rounded(expected)
            assert wide.loc[row["model"], f"{row['task']}: {name}_low"] == expected[1]


def test_the_first_and_those_that_could_be_are_marked(analyzed, written):
    records = rx.simulate(n_models=3, n_scenes=40, phi=0.95, quality_spread=0, rng=0)
    records.loc[records["model"] == "model-01", "absrel"] += 0.2
    results = analyzed(records)
    best, second, _ = rx.table(results)["model"]
    (marks,) = from_markdown(written(results, ".md")).marks
    assert {model: tag for (model, title), tag in marks.items() if title == "j_min"} == {
        best: "strong",
        second: "em",
    }
    assert bold(marks) == {(best, "j_min")}
    lowest = records.groupby("model")["absrel"].mean().idxmin()
    (marks,) = from_markdown(written(results, ".md", "scores")).marks
    assert bold(marks) == {(best, "j_min"), (lowest, "mean absrel")}
    line = next(line for line in written(results, ".tex").splitlines() if line.startswith(second))
    assert line.startswith(rf"{second} & \underline{{")


def test_a_ranking_that_leaves_scenes_out_is_followed_by_one_on_all_cells(
    real_cube, printed, tables_of
):
    results = rx.analyze(real_cube("gift_eval"), n_resamples=50, rng=0)
    assert "34 of 55 scenes" in words(printed(results, "comparison").out)
    first, second = tables_of(results, "comparison")
    for table, group in ((first, "comparison"), (second, "comparison_all_cells")):
        ranks = results[group].to_dataset().squeeze().sel(model=table.index.tolist())
        assert [numbers(text)[0] for text in table.iloc[:, 0]] == rounded(ranks["estimate"])
        assert table["rank"].astype(int).tolist() == list(range(1, 27))
        assert [numbers(text)[0] for text in table["range"]] == ranks["rank_low"].values.tolist()
    # The means are on all 55 scenes, and so do not stand beside ranks on 21.
    assert {"worst phase", "Φ"} <= set(first) and "mean mase" not in first


@pytest.mark.parametrize("seed", range(6))
def test_with_a_reference_words_and_ranges_agree_with_p(quiz, printed, tables_of, seed):
    cube = rx.from_records(quiz(n_models=8, n_scenes=60, seed=seed), minimize=["right"])
    found = rx.compare(cube, reference="m3", n_resamples=400, rng=0)
    frame, (table,) = rx.table(found).set_index("model").drop("m3"), tables_of(found)
    text = words(printed(found).out)
    sure = frame["p_adjusted"] <= 0.05
    sides = {
        "better": sure & (frame["difference"] < 0),
        "worse": sure & (frame["difference"] > 0),
        "not shown": ~sure,
    }
    for side, chosen in sides.items():
        named = re.findall(rf"((?:m\d,? )+)(?:is|are) {side}", text)
        assert re.findall(r"m\d", "".join(named)) == frame.index[chosen].tolist()
    ends = [int(end) for end in table.loc["m3", "range"].split("–")]
    assert (ends[0], ends[-1]) == (1 + sides["better"].sum(), 8 - sides["worse"].sum())
    for model, shown in table["difference"].drop("m3").items():
        assert (
            shown.count("+") in (0, 3) and " 0.000" not in shown and "[0.000" not in shown
        ) == sure[model]


def test_a_p_at_the_floor_of_its_flips_is_shown_as_a_bound(tables_of):
    cube = rx.from_records(rx.simulate(n_models=2, quality_spread=2, rng=0))
    found = rx.compare(cube, reference="model-01", n_resamples=199, rng=0)
    least = 1 / (1 + found["n_flips"].item())
    assert tables_of(found)[0].loc["model-02", "adjusted p"] == f"≤{least:#.2g}"


def test_a_lone_result_shows_a_log_metrics_change_as_a_ratio(quiz, tables_of):
    records = quiz().assign(cost=lambda rows: 1 + rows["right"])
    cube = rx.from_records(records, minimize=["cost"], log=["cost"], baseline="p0")
    name, options = "change[cost,p2]", {"n_resamples": 50, "rng": 0}
    for found in (
        rx.compare(cube, statistic=name, **options),
        rx.bootstrap(cube, statistics=name, **options),
    ):
        estimate = found["estimate"].sel(model="m0").item()
        assert tables_of(found)[0].loc["m0", "change in cost in p2"].startswith(f"×{estimate:.3f}")


def test_a_metric_without_a_direction_has_no_best_and_no_worst(quiz, analyzed, written):
    text = written(analyzed(quiz(), {"metrics": ["right"]}), ".md")
    page = from_markdown(text)
    assert "worst phase" not in page.tables[0] and "--maximize" in text
    assert "mean right" not in {title for _, title in page.marks[0]}


@pytest.mark.parametrize("read", [{"maximize": ["right"]}, {"bounds": {"right": (1, 0)}}])
def test_one_metric_in_one_phase_shows_its_mean_once(quiz, analyzed, written, printed, read):
    results = analyzed(quiz(n_phases=1).drop(columns="phase"), read, statistic="mean[right]")
    for layout in (None, "scores", "comparison", "means"):
        (table,) = from_markdown(written(results, ".md", layout)).tables
        assert [title for title in table if "rank" not in title and title != "range"] == [
            "mean right"
        ]
        texts = [*printed(results, layout), *(written(results, s, layout) for s in (".md", ".tex"))]
        assert not re.search("Φ|Phi|JEDI|j_min|phase", "".join(texts))
    assert "Φ" not in written(results, ".html")


def test_each_rows_worst_phase_and_the_real_changes_have_their_signs(quiz, tables_of):
    records = quiz(n_phases=6, n_scenes=60)
    records.loc[records["model"] == "m1", "right"] = 1
    means = rx.means(rx.from_records(records, **QUIZ)).squeeze(["task", "metric"])
    of_means, of_changes = tables_of(means)
    by_phase = records.groupby(["model", "phase"])["right"].mean().unstack()
    is_lowest = by_phase.eq(by_phase.min(axis=1), axis=0)
    is_lowest.loc["m1"] = False  # it is the same in every phase
    for table in (of_means, of_changes):
        is_signed = table.drop(columns="(all)").map(lambda text: "▽" in text)
        assert is_signed.equals(is_lowest.loc[is_signed.index, is_signed.columns])
    is_real = ((means["change_low"] > 0) | (means["change_high"] < 0)).to_pandas()
    is_signed = of_changes.drop(columns="(all)").map(lambda text: "*" in text)
    assert is_signed.equals(is_real.loc[is_signed.index, is_signed.columns])
    assert 0 < is_signed.sum(axis=None) < is_signed.size


def test_the_sign_follows_the_results_worst_phase_and_not_the_lowest_mean(quiz, tables_of):
    means = rx.means(rx.from_records(quiz(n_scenes=300), **QUIZ))
    means["worst_phase"].loc[{"model": "m0"}] = "p1"
    assert [phase for phase, text in tables_of(means)[0].loc["m0"].items() if "▽" in text] == ["p1"]


def test_who_could_be_first_has_one_answer(analyzed, written, printed):
    records = rx.simulate(n_models=14, n_scenes=20, n_metrics=2, quality_spread=0.12, rng=2)
    results = analyzed(records, {"metrics": ["absrel", "rmse"]}, n_resamples=400)
    frame = rx.table(results).set_index("model")
    expected = set(frame.index[frame["rank_low"] == 1])
    # The own ranges would give another answer here.
    assert set(frame.index[frame["unbeaten"]]) < expected < set(frame.index)
    headline = printed(results, "comparison").out.split("\n\n")[0]
    assert set(re.findall(r"model-\d+", headline)) == expected
    page = from_markdown(written(results, ".md", "comparison"))
    assert {model for model, _ in page.marks[0]} == expected
    (ranges,) = (page.tables[0][title] for title in page.tables[0] if "range" in title)
    assert {model for model, text in ranges.items() if numbers(text)[0] == 1} == expected


def test_levels_stand_in_order_under_the_users_word(quiz, written):
    levels = {"p0": "20", "p1": "clean", "p2": "100", "p3": "5"}
    records = quiz(n_phases=4).assign(severity=lambda rows: rows.pop("phase").map(levels))
    cube = rx.from_records(records, maximize=["right"], columns={"phase": "severity"})
    text = written(rx.means(cube), ".md")
    assert list(from_markdown(text).tables[0]) == ["(all)", "clean", "5", "20", "100"]
    assert "severity" in text


@pytest.mark.parametrize(("kind", "variable"), [("mean", "phase_mean"), ("change", "change")])
def test_a_ranking_in_one_phase_has_its_interval(quiz, analyzed, tables_of, kind, variable):
    read = {"maximize": ["right"], "baseline": "p0"}
    results = analyzed(quiz(), read, statistic=f"{kind}[right,p1]")
    means = results["means"].to_dataset().sel(model="m0", phase="p1")
    expected = [means[variable + end].item() for end in ("", "_low", "_high")]
    shown = tables_of(results, "comparison")[0].loc["m0"].iloc[0]
    assert numbers(shown) == pytest.approx(expected, abs=5.01e-4)


def test_a_ranking_by_the_worst_phase_shows_its_mean_once(quiz, analyzed, tables_of):
    results = analyzed(quiz(), {"maximize": ["right"]}, statistic="worst[right]")
    assert not tables_of(results, "comparison")[0].T.duplicated().any()


@pytest.mark.parametrize("statistic", ["phi", "phi_paired"])
def test_a_model_that_leads_by_phi_for_guessing_gets_its_warning(
    quiz, analyzed, written, statistic
):
    results = analyzed(quiz(), {"maximize": ["right"]}, statistic=statistic)
    assert re.search("^- m3: .*poor", written(results, ".md", "comparison"), re.MULTILINE)
