"""The page as a reader uses it, in Chromium, and as Chromium prints it."""

import re
import subprocess
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import rpx_xr as rx
from tests.report.reading import numbers

ODD = 'a/b <i>"x"</i> & 100% 模型'
QUICK = {"n_resamples": 200, "rng": 0}
LEVELS = ["0", "0.05", "0.1", "0.25", "2", "10"]


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program("chromium"))
        yield chromium
        chromium.close()


@pytest.fixture
def opened(browser, tmp_path, monkeypatch):
    """A function from results to their page in a tab. A script's error or a request fails."""
    tab, faults = browser.new_page(), []
    tab.set_default_timeout(20_000)
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("console", lambda message: faults.append(message.text))
    tab.on("request", lambda sent: sent.url.startswith(("file:", "data:")) or faults.append(sent))

    def open_page(results, with_figures=False, **shown):
        if not with_figures:  # they take most of the time
            monkeypatch.setattr("rpx_xr.report.page.FIGURES", {})
        rx.write_report(results, tmp_path / "report.html", **shown)
        tab.goto((tmp_path / "report.html").as_uri())
        return tab

    yield open_page
    tab.close()
    assert not faults


@pytest.fixture(scope="module")
def cube(quiz):
    """Synthetic. The last model has half of the scenes, and `cost` is 1 or 3."""
    records = quiz(n_models=6, n_phases=2, n_scenes=120).replace({"m1": ODD})
    records = records[(records["model"] != "m5") | (records["scene"].str[1:].astype(int) < 60)]
    records["cost"] = 3 - 2 * records["right"]
    return rx.from_records(records, maximize=["right"], minimize=["cost"], log=["cost"])


@pytest.fixture(scope="module")
def several_tasks(quiz):
    records = pd.concat(
        quiz(n_models=4, n_phases=14, n_scenes=20, seed=seed).assign(task=task)
        for seed, task in enumerate(["first", "second task", "模型"])
    )
    cube = rx.from_records(records, maximize=["right"], baseline="p0")
    return rx.analyze(cube, groups=["means", "comparison"], **QUICK)


def pick(tab, first, second):
    for menu, name in zip(tab.locator("#order select").all(), (first, second), strict=False):
        menu.select_option(label=name)
    return tab.locator("#order output").first.inner_text()


def gap_and_limits(sentence):
    return numbers(re.search(r" is ×?([-+\d].*?),.*\[(.*)\]", sentence).expand(r"\1 \2"))


def side_in(sentence):
    return ("better than" in sentence) - ("worse than" in sentence)


def column(table, title):
    """Its visible cells, from the top."""
    place = table.locator("thead th").all_text_contents().index(title) + 1
    return table.locator(f"tbody tr:visible > :nth-child({place})").all_text_contents()


def sorted_by(table, title):
    table.get_by_role("button", name=re.compile(f"^{re.escape(title)}\\W*$")).click()
    return column(table, title)


@pytest.mark.parametrize(
    ("statistic", "shown", "factor"),
    [("mean[right]", {}, 1), ("mean[right]", {"percent": True}, 100), ("mean[cost]", {}, 1)],
)
def test_any_pair_gets_the_difference_interval_and_verdict(cube, opened, statistic, shown, factor):
    found = rx.compare(cube, statistic=statistic, **QUICK).squeeze()
    tab, sides = opened(found, **shown), set()
    is_ratio = "cost" in statistic
    names = (
        ["ratio", "ratio_low", "ratio_high"] if is_ratio else ["difference", "ci_low", "ci_high"]
    )
    for first, second in permutations(["m0", ODD, "m4"], 2):
        sentence, pair = pick(tab, first, second), found.sel(model=first, other=second)
        expected = [factor * pair[name].item() for name in names]
        assert gap_and_limits(sentence) == pytest.approx(expected, abs=5.1e-4 * factor)
        side = np.sign(pair["difference"].item()) * (pair["p_adjusted"].item() <= 0.05)
        assert side_in(sentence) == (-side if is_ratio else side)
        assert sentence.index(first) < sentence.index(second) and "checkpoints" in sentence
        sides.add(side)
    assert sides == {-1, 0, 1}


def test_a_click_sets_every_row_against_that_model_also_after_sorting(quiz, opened):
    cube = rx.from_records(quiz(n_models=120, n_phases=1, n_scenes=150), maximize=["right"])
    found = rx.compare(cube, **QUICK).squeeze()
    tab = opened(found)
    table = tab.locator("#order table").first
    sorted_by(table, "model")
    table.get_by_role("button", name="m100", exact=True).click()
    assert "m100" in tab.locator("#order output").inner_text()
    for model, text in zip(column(table, "model"), column(table, "against m100"), strict=True):
        pair = found.sel(model=model, other="m100")
        expected = [pair[name].item() for name in ("difference", "ci_low", "ci_high")]
        assert numbers(text) == pytest.approx([] if model == "m100" else expected, abs=5.1e-4)
        assert bool(re.search("better|worse", text)) == (pair["p_adjusted"].item() <= 0.05)


def test_a_limit_that_rounds_to_0_keeps_its_verdict(cube, opened):
    found = rx.compare(cube, **QUICK).squeeze()
    for name, pair, limit in (("ci_low", ("m0", "m4"), 1e-12), ("ci_high", ("m4", "m0"), -1e-12)):
        found[name].loc[{"model": pair[0], "other": pair[1]}] = limit
    tab = opened(found, digits=1)
    assert [side_in(pick(tab, *pair)) for pair in (("m0", "m4"), ("m4", "m0"))] == [1, -1]


def test_with_a_reference_only_its_pairs_have_verdicts(cube, opened):
    found = rx.compare(cube, reference="m4", **QUICK).squeeze("task")
    tab, pair = opened(found), found.sel(model="m0", other="m4")
    expected = np.array([pair[name].item() for name in ("difference", "ci_low", "ci_high")])
    assert gap_and_limits(pick(tab, "m0", "m4")) == pytest.approx(expected, abs=5.1e-4)
    assert gap_and_limits(pick(tab, "m4", "m0")) == pytest.approx(-expected[[0, 2, 1]], abs=5.1e-4)
    assert "m4" in (sentence := pick(tab, "m0", "m2")) and "[" not in sentence
    assert "m4" in tab.locator("#order .pair small").inner_text()


def test_picking_a_model_that_was_left_out_says_why(cube, opened):
    sentence = pick(opened(rx.compare(cube, **QUICK)), "m0", "m5")
    assert "m5" in sentence and numbers(sentence) in ([60, 120], [120, 240])


def test_a_link_shares_a_pair(cube, opened):
    tab = opened(rx.compare(cube, **QUICK))
    sentence, address = pick(tab, "m3", ODD), tab.url
    tab.goto("about:blank")
    tab.goto(address)
    assert tab.locator("#order output").inner_text() == sentence


@pytest.mark.parametrize("task", ["second task", "模型"])
def test_a_link_opens_a_tasks_leaderboard(several_tasks, opened, task):
    tab = opened(several_tasks)
    table = tab.locator("#order .task", has_text=task).locator("table").first
    assert not table.is_visible()
    tab.get_by_label("Tasks").get_by_text(task).click()
    address = tab.url
    tab.goto("about:blank")
    tab.goto(address)
    assert table.is_visible() and 0 <= table.bounding_box()["y"] < tab.viewport_size["height"]


def test_numbers_within_labels_sort_by_their_value(quiz, opened):
    labels = [f"noise {level}" for level in LEVELS]
    records = quiz(n_models=6, n_phases=6)
    for dim, names in (("model", labels), ("phase", LEVELS)):
        records[dim] = np.array(names)[records[dim].str[1:].astype(int)]
    records["right"] = 1.0 * (records["model"] != "noise " + records["phase"]) + records["right"]
    cube = rx.from_records(records, maximize=["right"])
    table = opened(rx.analyze(cube, groups=["summary", "means"])).locator("#quality table").first
    assert sorted_by(table, "worst phase") == LEVELS
    assert sorted_by(table, "model") == labels and sorted_by(table, "model") == labels[::-1]


def test_effects_ranges_and_p_values_sort_by_what_they_mean(analyzed, opened):
    records = rx.simulate(n_models=12, n_scenes=40, n_metrics=2, quality_spread=0.2, rng=0)
    tab = opened(analyzed(records, {"metrics": ["absrel", "rmse"]}))
    scores, ranks = (tab.locator(f"#{part} table").first for part in ("quality", "order"))
    sizes = ["negligible", "small", "medium", "large"]
    effects = [list(map(sizes.index, text.split("–"))) for text in sorted_by(scores, "effect")]
    assert effects == sorted(effects) and len({effect[0] for effect in effects}) > 2
    p_values = list(map(float, sorted_by(scores, "p")))
    assert p_values == sorted(p_values) and p_values[0] < 1e-4
    # From the last model up, so that a sort by the start alone would leave the ends reversed.
    sorted_by(ranks, "rank"), sorted_by(ranks, "rank")
    ranges = [numbers(text) for text in sorted_by(ranks, "range")]
    assert ranges == sorted(ranges) and len({tuple(r) for r in ranges if r[0] == 1}) > 1


def test_what_is_unavailable_sorts_last_either_way(sweep, opened):
    table = opened(sweep["summary"].sel(task="T1")).locator("#quality table").first
    assert sorted_by(table, "Φ")[-1] == sorted_by(table, "Φ")[-1] == "n/a"


@pytest.mark.parametrize("width", [375, 1280])
def test_the_page_fits_the_screen_and_its_figures_fill_it(sweep, opened, width):
    tab = opened(sweep.sel(task=["T2"]), with_figures=True)
    tab.set_viewport_size({"width": width, "height": 800})
    tab.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
    first_score = tab.locator("#quality td").first.bounding_box()
    assert first_score["x"] + first_score["width"] <= width
    drawn = tab.evaluate("[...document.images].map(image => image.naturalWidth && image.width)")
    assert drawn and min(drawn) > 0.7 * width


def printed_text(tab, folder, program, **paper):
    tab.pdf(path=folder / "page.pdf", **paper)
    return subprocess.check_output(
        [program("pdftotext"), "-layout", folder / "page.pdf", "-"]
    ).decode()


@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_print_has_every_task_and_column(several_tasks, opened, tmp_path, program, paper):
    tab = opened(several_tasks)
    on_screen = tab.locator("main").inner_html()
    text = printed_text(tab, tmp_path, program, format=paper)
    intervals = tab.locator("td small").all_text_contents()
    assert len(intervals) > 3 * 4 * 2 * 14
    printed = pd.Series(re.findall(r"\[[^][]*\]", text)).value_counts()
    expected = pd.Series(intervals).value_counts()
    assert (printed.reindex(expected.index) >= expected).all()
    assert tab.locator("main").inner_html() == on_screen


def test_a_table_that_runs_over_pages_has_its_heading_on_each(quiz, opened, tmp_path, program):
    cube = rx.from_records(quiz(n_models=120, n_phases=1, n_scenes=20), maximize=["right"])
    pages = printed_text(opened(rx.means(cube)), tmp_path, program).split("\f")
    with_rows = [page for page in pages if re.search(r"^ *m\d+ +\d", page, re.MULTILINE)]
    assert len(with_rows) > 1 and all(re.search("model +p0", page) for page in with_rows)


def test_print_names_an_active_filter(cube, opened, tmp_path, program):
    tab = opened(rx.means(cube).sel(metric=["right"]))
    assert "Filter" not in printed_text(tab, tmp_path, program)
    tab.locator("#quality input").first.fill("M3")
    assert column(tab.locator("#quality table").first, "model") == ["m3"]
    text = printed_text(tab, tmp_path, program)
    assert re.search("M3.*1 of 6", text) and not re.search(r"^ *m2 ", text, re.MULTILINE)


def test_a_pairs_sentence_says_who_was_trained_once(quiz, opened):
    records = pd.concat(quiz(3, 1, 60, seed).assign(seed=seed) for seed in range(3))
    cube = rx.from_records(records.query("model != 'm2' or seed == 0"), maximize=["right"])
    found = rx.compare(cube, **QUICK).squeeze("task")
    tab, pair = opened(found), found.sel(model="m0", other="m1")
    sentence = pick(tab, "m0", "m1")
    expected = [pair[name].item() for name in ("difference", "ci_low", "ci_high")]
    assert gap_and_limits(sentence) == pytest.approx(expected, abs=5.1e-4)
    assert "training" in sentence and "checkpoint" not in sentence
    assert re.search(r"for m2 .*checkpoint", pick(tab, "m0", "m2"))
