import hashlib
import html as markup
import json
import os
import re
import subprocess

import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rpx_xr as rx
from tests.report.reading import Page, numbers

ODD = '<script>alert("x")</script> & {{ 7*7 }} 模型'
QUESTIONS = ["read", "quality", "loss", "order", "scenes"]


def page_of(results, folder):
    rx.write_report(results, folder / "report.html")
    return (folder / "report.html").read_bytes().decode()


def sections(text):
    return dict(re.findall(r'<section id="(\w+)">(.*?)</section>', text, re.DOTALL))


def finding(section):
    return markup.unescape(re.match(r'\s*<h2>.*</h2>\s*<p class="finding">(.*)</p>', section)[1])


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
    assert list(parts)[:5] == QUESTIONS
    read, quality, loss, order, _ = (finding(parts[key]) for key in QUESTIONS)
    assert f"{len(pd.read_csv(source)):,} rows" in read and "30 scenes in 2 runs" in read
    assert f"{frame['j_min'][0]:.3f} ({frame['model'][0]})" in quality
    assert frame["worst_phase"].mode()[0] in loss and f"{frame['phi'].min():.3f}" in loss
    assert all(model in order for model in frame["model"][frame["unbeaten"]])


def test_with_several_tasks_the_findings_count_them(sweep, tmp_path):
    parts, frame = sections(page_of(sweep, tmp_path)), rx.table(sweep)
    quality, loss, order = (finding(parts[key]) for key in ("quality", "loss", "order"))
    leaders = frame.loc[frame.groupby("task")["j_min"].idxmax(), "model"].value_counts()
    assert all(f"{model} in {n}" in quality for model, n in leaders.items())
    p_values = frame["p_value"].fillna(frame["p_blocked"]).dropna()
    assert f"in {(p_values < 0.05).sum()} of {len(p_values)} runs" in loss
    assert f"in {(frame['rank_high'] == 1).sum()} of 2 leaderboards" in order


def test_every_runs_details_are_there(results, text, source):
    summary = results["summary"].to_dataset().squeeze().sel(model=ODD)
    tables = Page(sections(text)["loss"]).tables
    for dim, variable, heading in (
        ("phase", "jedi_phase", "{}"),
        ("transition", "transition_phi", "{}: paired Φ"),
        ("tier", "tier_phi", "{}: Φ"),
        ("term", "mixed_eta2", "{}: η²"),
    ):
        titles = [heading.format(label) for label in summary[dim].values]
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
    links = [each[key] for _, each in tags for key in ("src", "href") if key in each]
    anchors = {f"#{each['id']}" for _, each in tags if "id" in each}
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
    assert all(finding(sections(text)[key]) for key in QUESTIONS)


def test_a_cube_without_labels_or_bounds(results, tmp_path):
    bare = results["cube"]["value"][0, 0]
    bare = bare.drop_vars(list(bare.coords)).drop_attrs()
    page = Page(sections(page_of(rx.analyze(bare, rng=0, n_resamples=50), tmp_path))["quality"])
    assert numbers(page.tables[0]["Φ"].item())[0] == round(rx.phi(bare).phi.item(), 3)


def test_a_large_board_has_every_run_and_few_figures(quiz, tmp_path):
    cube = rx.from_records(quiz(n_models=20, n_scenes=12), maximize=["right"])
    cube = cube.isel(task=[0] * 57).assign_coords(task=[f"t{n}" for n in range(57)])
    text = page_of(rx.summarize(cube), tmp_path)
    boards = [table for table in Page(sections(text)["quality"]).tables if "kept" in table]
    assert list(map(len, boards)) == [20] * 57
    assert text.count("<img") <= 24 and text.count("<details open") == 4


# The report sits in a frame, since a headless window has a least width.
MEASURE = """<body><script>
function measure(frame) {
  const page = frame.contentDocument, root = page.documentElement;
  page.querySelectorAll("details").forEach(each => each.open = true);
  const table = page.querySelector("#quality table"), box = page.querySelector("#quality input");
  const names = () => [...table.tBodies[0].rows].filter(row => row.offsetHeight)
    .map(row => row.cells[0].textContent);
  const sorted = title => {
    [...table.querySelectorAll("button")].find(each => each.textContent === title).click();
    return names();
  };
  const found = {
    width: frame.contentWindow.innerWidth,
    overflow: root.scrollWidth - root.clientWidth,
    first_score_in_view: table.rows[0].cells[1].getBoundingClientRect().right <= root.clientWidth,
    undrawn: [...page.images].filter(each => !each.naturalWidth || each.width < 320).length,
    requests: frame.contentWindow.performance.getEntriesByType("resource").length,
    by_p: sorted("p"), by_p_again: sorted("p"), by_name: sorted("model").slice(1, 11),
  };
  box.value = "MODEL-1";
  box.dispatchEvent(new Event("input"));
  found.filtered = names();
  document.body.appendChild(document.createElement("output")).textContent = JSON.stringify(found);
}
</script>"""


def test_in_chromium_at_desktop_and_phone_width(results, text, tmp_path, program):
    frames = (
        f'<iframe width="{width}" onload="measure(this)" srcdoc="{markup.escape(text)}"></iframe>'
        for width in (1280, 375)
    )
    page = tmp_path / "frames.html"
    page.write_text('<meta charset="utf-8">' + MEASURE + "".join(frames), encoding="utf-8")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --dump-dom"
    )
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [program("chromium"), *flags.split(), *as_root, f"--user-data-dir={tmp_path / 'own'}"]
    dom = subprocess.run([*command, page.as_uri()], capture_output=True, check=True, timeout=120)
    outputs = re.findall("<output>(.*?)</output>", dom.stdout.decode())
    found = sorted(
        (json.loads(markup.unescape(each)) for each in outputs), key=lambda at: at["width"]
    )
    p_values = rx.table(results).set_index("model")["p_value"]
    assert np.isnan(p_values["model-04"])
    assert found == [
        {
            "width": width,
            "overflow": 0,
            "first_score_in_view": True,
            "undrawn": 0,
            "requests": 0,
            "by_p": p_values.sort_values().index.tolist(),
            "by_p_again": p_values.sort_values(ascending=False).index.tolist(),
            "by_name": [f"model-{number:02}" for number in (1, *range(4, 13))],
            "filtered": ["model-10", "model-11", "model-12"],
        }
        for width in (375, 1280)
    ]


def test_a_selection_of_one_phase_still_gives_the_phi_of_all(sweep, tmp_path):
    summary = sweep["summary"].to_dataset().sel(task="T2", phase="clean")
    found = numbers(finding(sections(page_of(summary, tmp_path))["loss"]))
    assert any(abs(each - summary["phi"].min()) < 5e-4 for each in found)


def test_a_selection_may_leave_a_task_no_cell(analyzed, tmp_path):
    records = rx.simulate(n_models=2, n_scenes=12, rng=0)
    fewer = records[records["phase"] != "clutter"].assign(task="U")
    results = analyzed(pd.concat([records, fewer])).sel(phase=["clutter"])
    assert all(finding(sections(page_of(results, tmp_path))[key]) for key in QUESTIONS)
