import hashlib
import html as markup
import re

import matplotlib
import pandas as pd
import pytest
from scipy import stats

import rpx_xr as rx
from tests.report.reading import Page, finding, numbers, sections

ODD = '<script>alert("x")</script> & {{ 7*7 }} 模型'
QUESTIONS = ["read", "quality", "loss", "order", "scenes"]


def page_of(results, folder):
    rx.write_report(results, folder / "report.html")
    return (folder / "report.html").read_bytes().decode()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    records = rx.simulate(n_models=12, n_scenes=30, tiers=True, rng=0)
    records["model"] = records.model.replace({"model-02": ODD, "model-03": "W" * 200})
    records["scene"] = records.scene.replace({"scene-003": "<img src=x>"})
    gap = (records.model == "model-01") & (records.scene == "<img src=x>")
    records = records[~((records.phase == "clean") & (gap | (records.model == "model-04")))]
    path = tmp_path_factory.mktemp("report") / "records.csv"
    records.assign(task="<i>").to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def results(source):
    return rx.analyze(rx.read(source), rng=0, n_resamples=100)


@pytest.fixture(scope="module")
def text(results, source):
    return page_of(results, source.parent)


def test_each_question_opens_with_its_finding(results, text, source):
    parts, frame = sections(text), rx.table(results)
    shown = results["compared_summary" if "compared_summary" in results else "summary"]
    assert list(parts)[:5] == QUESTIONS
    read, quality, loss, order, _ = (finding(parts[key]) for key in QUESTIONS)
    assert f"{len(pd.read_csv(source)):,} rows" in read and "30 scenes in 2 runs" in read
    assert f"{shown['j_min'].max().item():.3f} ({frame['model'][0]})" in quality
    assert frame["worst_phase"].mode()[0] in loss and f"{shown['phi'].min().item():.3f}" in loss
    assert all(model in order for model in frame["model"][frame["rank_low"] == 1])


def test_with_several_tasks_the_findings_count_them(sweep, tmp_path):
    parts, frame = sections(page_of(sweep, tmp_path)), rx.table(sweep)
    quality, loss, order = (finding(parts[key]) for key in ("quality", "loss", "order"))
    leaders = frame.loc[frame["rank_estimate"] == 1, "model"].value_counts()
    assert all(f"{model} in {n}" in quality for model, n in leaders.items())
    p_values = frame["p_value"].fillna(frame["p_blocked"])[frame["rank_estimate"].notna()]
    assert f"in {(p_values < 0.05).sum()} of {len(p_values)} runs" in loss
    assert f"in {(frame['rank_high'] == 1).sum()} of 2 " in order


def test_every_runs_details_are_there(results, text, source):
    summary = results["compared_summary" if "compared_summary" in results else "summary"]
    summary = summary.to_dataset().squeeze().sel(model=ODD)
    tables = Page(sections(text)["loss"]).tables
    for dim, variable, heading in (
        ("phase", "jedi_phase", "{}"),
        ("transition", "transition_phi", "{}: paired Φ"),
        ("tier", "tier_phi", "{}: Φ"),
        ("term", "mixed_eta2", "{}: η²"),
    ):
        titles = [heading.format(label.replace("->", " → ")) for label in summary[dim].values]
        table = [table for table in tables if set(titles) <= set(table)][-1]
        assert numbers(*table.loc[ODD, titles]) == pytest.approx(summary[variable].values, abs=5e-4)
    read = sections(text)["read"]
    assert Page(read).tables[1].loc["model-01"].tolist() == ["1", "<img src=x>"]
    assert all(
        line in markup.unescape(read) for line in "\n".join(rx.table(results).notes).split("\n")
    )
    assert hashlib.sha256(source.read_bytes()).hexdigest() in text
    assert '"seed": "0"' in markup.unescape(text) and rx.__version__ in text


def test_the_weakest_scenes_by_jedi(results, text):
    overall, of_runs = Page(sections(text)["scenes"]).tables
    cube = results["cube"]["value"][:, 0]
    desirability = ((cube - cube.worst) / (cube.best - cube.worst)).clip(0, 1)
    jedi = desirability.reduce(stats.gmean, "metric")
    means = jedi.mean(["model", "phase"]).to_series().sort_values()[:20]
    assert overall.index.tolist() == means.index.tolist()
    assert numbers(*overall["mean JEDI"]) == pytest.approx(means.tolist(), abs=5e-4)
    lowest = jedi.sel(model=ODD).min("phase").to_series().sort_values()[:5]
    for cell, (scene, value) in zip(of_runs.loc[ODD], lowest.items(), strict=True):
        assert cell.startswith(f"{scene} {value:.3f}")


@pytest.mark.parametrize(("option", "group"), [("maximize", "means"), ("minimize", "summary")])
def test_a_scene_that_is_wrong_in_every_phase_comes_first(option, group, tmp_path):
    n_right = {"a": 10, "b": 4, "c": 11, "z": 0}
    rows = [
        {"scene": scene, "phase": f"p{phase}", "score": (phase < n) == (option == "maximize")}
        for scene, n in n_right.items()
        for phase in range(11)
    ]
    results = rx.analyze(rx.from_records(rows, **{option: ["score"]}), groups=["cube", group])
    text = page_of(results, tmp_path)
    overall, of_runs = Page(sections(text)["scenes"]).tables
    assert overall.index.tolist() == [cell[0] for cell in of_runs.iloc[0]] == list("zbac")
    assert (
        "rpx" not in re.search("<title>(.*)</title>", text)[1].lower() and "Thresholds" not in text
    )


def test_without_a_complete_scene_the_means_say_how_good_each_model_is(tmp_path):
    records = rx.simulate(n_models=2, n_scenes=10, rng=0)
    cube = rx.from_records(records.assign(scene=records["scene"] + records["phase"]))
    parts = sections(page_of(rx.analyze(cube, groups=["summary", "means"]), tmp_path))
    assert f"{records.groupby('model')['absrel'].mean().min():.3f}" in finding(parts["quality"])


def test_a_run_that_is_right_everywhere_has_no_worst_phase(quiz, tmp_path):
    records = quiz(n_models=2, n_scenes=300)
    records["right"] = records["right"].where(records["model"] == "m0", 1)
    cube = rx.from_records(records, maximize=["right"])
    parts = sections(page_of(rx.analyze(cube, groups=["summary", "means"]), tmp_path))
    worst = Page(parts["quality"]).tables[0]["worst phase"]
    assert worst["m0"] == "p2" and worst["m1"] not in set(records["phase"])
    assert "“p2” in 1 of 2 runs" in finding(parts["loss"])


def test_names_stay_text_and_nothing_is_fetched(text):
    tags = Page(text).tags
    kinds = [tag for tag, _ in tags]
    assert kinds.count("script") == 1 and not {"i", "iframe", "object"} & set(kinds)
    links = [given[key] for _, given in tags for key in ("src", "href") if key in given]
    anchors = {f"#{given['id']}" for _, given in tags if "id" in given}
    assert all(link.startswith("data:") or link in anchors for link in links)
    assert "url(" not in text and "@import" not in text
    assert all("<img" in sections(text)[key] for key in QUESTIONS[1:])


def test_an_archive_gives_the_same_bytes_under_any_settings(results, text, tmp_path):
    rx.save(results, tmp_path / "results.nc")
    with matplotlib.rc_context({"font.family": "serif", "axes.grid": True}):
        assert page_of(rx.load(tmp_path / "results.nc"), tmp_path) == text


@pytest.mark.parametrize("group", ["summary", "means", "bootstrap", "comparison"])
def test_one_group_is_enough(results, group, tmp_path):
    text = page_of(results[group].sel(model=["model-01", ODD]), tmp_path)
    assert any(set(table.index) == {"model-01", ODD} for table in Page(text).tables)
    asked = sections(text).keys() & set(QUESTIONS)
    assert len(asked) > 1 and all(finding(sections(text)[key]) for key in asked)


def test_a_cube_without_labels_or_bounds(results, tmp_path):
    bare = results["cube"]["value"][0, 0]
    bare = bare.drop_vars(list(bare.coords)).drop_attrs()
    page = Page(sections(page_of(rx.analyze(bare, rng=0, n_resamples=50), tmp_path))["quality"])
    assert numbers(page.tables[0]["Φ"].item())[0] == round(rx.phi(bare).phi.item(), 3)


def test_a_large_board_has_every_run_and_few_figures(quiz, tmp_path):
    cube = rx.from_records(quiz(n_models=20, n_scenes=12), maximize=["right"])
    cube = cube.isel(task=[0] * 57).assign_coords(task=[f"t{n}" for n in range(57)])
    text = page_of(rx.summarize(cube), tmp_path)
    boards = [table for table in Page(sections(text)["quality"]).tables if "effect" in table]
    assert list(map(len, boards)) == [20] * 57
    assert text.count("<img") <= 24 and text.count(" open>") == 2


def test_a_selection_of_one_phase_still_gives_the_phi_of_all(sweep, tmp_path):
    summary = sweep["summary"].to_dataset().sel(task="T2", phase="clean")
    found = numbers(finding(sections(page_of(summary, tmp_path))["loss"]))
    assert any(abs(number - summary["phi"].min()) < 5e-4 for number in found)


def test_a_selection_may_leave_a_task_no_cell(analyzed, tmp_path):
    records = rx.simulate(n_models=2, n_scenes=12, rng=0)
    fewer = records[records["phase"] != "clutter"].assign(task="U")
    results = analyzed(pd.concat([records, fewer])).sel(phase=["clutter"])
    parts = sections(page_of(results, tmp_path))
    assert all(finding(parts[key]) for key in ("read", "quality", "order"))


def test_the_worst_phase_stands_beside_its_own_loss(quiz, tmp_path):
    records = quiz(n_models=1, n_phases=11, n_scenes=100)
    records.loc[records["phase"] == "p4", "right"] = 0
    means = rx.means(rx.from_records(records, maximize=["right"], baseline="p0"))
    sentences = finding(sections(page_of(means, tmp_path))["loss"]).split(". ")
    by_phase = records.groupby("phase")["right"].mean()
    changes = by_phase.drop("p0") - by_phase["p0"]
    on_p4 = " ".join(sentence for sentence in sentences if "p4" in sentence)
    assert numbers(on_p4) == pytest.approx([changes["p4"]], abs=5e-4)
    assert numbers(sentences[-1]) == pytest.approx([10, changes.mean()], abs=5e-4)


def test_the_summary_says_who_was_left_out_and_why(sweep, written):
    text = written(sweep.drop_nodes("cube"), ".html")
    summary = markup.unescape(text.partition("</header>")[0])
    assert "model-03 in T1 (has 3 of the 30 scenes)" in summary
    assert re.search(r"T2</b>:[^<]*model-01[^<]*no records", sections(text)["order"])


def test_tasks_with_like_names_have_anchors_of_their_own(quiz, written):
    records = pd.concat(quiz(2, 1, 10).assign(task=task) for task in ("a b", "a/b", "模", "?"))
    text = written(rx.compare(rx.from_records(records, maximize=["right"]), rng=0), ".html")
    tags = [attributes for _, attributes in Page(text).tags]
    ids = [attributes["id"] for attributes in tags if "id" in attributes]
    links = {attributes["href"][1:] for attributes in tags if attributes.get("href", " ")[0] == "#"}
    assert len(set(ids)) == len(ids) and links <= set(ids)
    assert len([link for link in links if link.startswith("order-")]) == 4


def test_the_summary_tells_of_a_filter_on_an_archive(quiz, written, tmp_path):
    rx.save(rx.from_records(quiz(2, 1, 10), maximize=["right"]), tmp_path / "board.nc")
    for where in (None, {"model": "m0"}):
        results = rx.analyze(rx.read(tmp_path / "board.nc", where=where), groups=["summary"])
        assert ("where" in finding(sections(written(results, ".html"))["read"])) == bool(where)
