import base64
import hashlib
import html as markup
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rpx_xr as rx
from rpx_xr.report import html

ODD = '<script>alert("x")</script> & {{ 7*7 }} 模型'


class Page(HTMLParser):
    """The tags of a page, and its tables as rows of text."""

    def __init__(self, text):
        super().__init__()
        self.tags, self.tables, self.in_cell = [], [], False
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("td", "th"):
            self.tables[-1][-1].append("")
            self.in_cell = True

    def handle_endtag(self, tag):
        self.in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        if self.in_cell:
            self.tables[-1][-1][-1] += data


def numbers(cells):
    return [float(each) for each in re.findall(r"\d[\d.]*(?:e-\d+)?", " ".join(cells))]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    records = rx.simulate(n_models=4, n_scenes=30, tiers=True, rng=0)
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
def text(results):
    return html.render(results)


def test_the_leaderboard_holds_the_results(results, text):
    _, *rows = Page(text).tables[0]
    table = rx.table(results)
    assert [row[0] for row in rows] == table.model.tolist()
    names = [name + end for name in ("phi", "phi_paired", "j_min") for end in ("", "_low", "_high")]
    for row, expected in zip(rows[:3], table[names].to_numpy(), strict=False):
        assert numbers(row[1:4]) == pytest.approx(expected, abs=5e-4)
    assert [cell.strip() for cell in rows[3][1:4]] == ["n/a"] * 3


def test_each_run_has_its_own_detail_and_notes(results, text):
    parts = text.split('<details class="run">')[1:]
    table = rx.table(results)
    for part, model, notes in zip(parts, table.model, table.notes, strict=True):
        part = part.split("</details>")[0]
        assert all(each in markup.unescape(part) for each in [model, *notes.splitlines()])
        if model == "model-04":
            assert notes and "weakest" not in part
            continue
        _, phases, transitions, tiers, terms, weakest = Page(part).tables
        own = results["summary"].to_dataset().sel(model=model).squeeze()
        for phase, *cells in phases[1:]:
            means = own.metric_mean.sel(phase=phase, metric=phases[0][2:])
            expected = [own.jedi_phase.sel(phase=phase).item(), *means.values]
            assert numbers(cells) == pytest.approx(expected, rel=1e-3)
        for rows, dim, variable, column in (
            (transitions, "transition", "transition_phi", 1),
            (tiers, "tier", "tier_phi", 2),
            (terms, "term", "mixed_eta2", 1),
        ):
            shown = {row[0]: float(row[column]) for row in rows[1:]}
            assert shown == pytest.approx(own[variable].to_series().to_dict(), abs=5e-4), dim
        cube = results["cube"]["value"].sel(model=model, phase=weakest[0][1:])[0]
        jedi = stats.gmean(((cube - cube.worst) / (cube.best - cube.worst)).clip(0, 1), axis=-1)
        order = np.argsort(jedi.min(axis=1))[:5]
        assert [row[0] for row in weakest[1:]] == cube.scene.values[order].tolist()
        np.testing.assert_allclose(
            [numbers(row[1:]) for row in weakest[1:]], jedi[order], atol=5e-4
        )


def test_dropped_scenes_and_provenance(source, text):
    assert "model-01 <small>1 scene</small></summary>\n<p>&lt;img src=x&gt;</p>" in text
    assert hashlib.sha256(source.read_bytes()).hexdigest() in text
    assert '"seed": "0"' in markup.unescape(text) and rx.__version__ in text


def test_names_stay_text_and_nothing_is_fetched(text):
    tags = Page(text).tags
    assert not {"script", "i", "iframe", "object"} & {tag for tag, _ in tags}
    links = [each[key] for _, each in tags for key in ("src", "href") if key in each]
    anchors = {f"#{each['id']}" for _, each in tags if "id" in each}
    assert all(link.startswith("data:") or link in anchors for link in links)
    assert "url(" not in text and "@import" not in text
    images = [each["src"].split(",")[1] for tag, each in tags if tag == "img"]
    drawn = ["".join(ElementTree.fromstring(base64.b64decode(each)).itertext()) for each in images]
    assert len(drawn) == 7 and all("Task <i>." in each for each in drawn)
    assert "模型" in drawn[0]


def test_an_archive_gives_the_same_bytes_under_any_settings(results, text, tmp_path):
    rx.save(results, tmp_path / "results.nc")
    with matplotlib.rc_context({"font.family": "serif", "axes.grid": True}):
        rx.write_report(rx.load(tmp_path / "results.nc"), tmp_path / "report.html")
    assert (tmp_path / "report.html").read_bytes() == text.encode()


@pytest.fixture
def two_figures(monkeypatch):
    monkeypatch.setattr(html, "MOST_FIGURES", 2)


@pytest.mark.parametrize("group", ["summary", "bootstrap", "comparison"])
def test_one_group_is_enough(results, group, two_figures):
    rows = Page(html.render(results[group])).tables[0]
    assert len(rows) == 5 and ODD in [row[0] for row in rows]


def test_a_cube_without_labels_or_bounds(results):
    bare = results["cube"]["value"][0, 0]
    bare = bare.drop_vars(list(bare.coords)).drop_attrs()
    page = html.render(rx.analyze(bare, rng=0, n_resamples=50))
    assert numbers(Page(page).tables[0][1][1:2])[0] == round(rx.phi(bare).phi.item(), 3)


def test_many_tasks_share_the_figures_and_keep_every_run(two_figures):
    records = rx.simulate(n_models=2, n_scenes=8, rng=0)
    cube = rx.from_records(pd.concat([records.assign(task=task) for task in "abc"]))
    page = html.render(rx.summarize(cube))
    assert page.count("<img") == 2 and page.count('<details class="run">') == 6
    assert "some figures are left out" in page


# The report sits in a frame, since a headless window has a least width.
MEASURE = """<body><script>
function measure(frame) {
  const page = frame.contentDocument, root = page.documentElement;
  page.querySelectorAll("details").forEach(each => each.open = true);
  const images = [...page.images];
  const jMin = page.querySelector(".board thead th:nth-child(4)").getBoundingClientRect();
  const found = document.body.appendChild(document.createElement("output"));
  found.textContent = JSON.stringify({
    width: frame.contentWindow.innerWidth,
    overflow: root.scrollWidth - root.clientWidth,
    j_min_in_view: jMin.right <= root.clientWidth,
    drawn: images.filter(each => each.naturalWidth > 0 && each.width >= 320).length,
    requests: frame.contentWindow.performance.getEntriesByType("resource").length,
  });
}
</script>"""


def test_in_chromium_at_desktop_and_phone_width(text, tmp_path):
    chromium = shutil.which("chromium")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on PATH")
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
    command = [chromium, *flags.split(), *as_root, f"--user-data-dir={tmp_path / 'profile'}"]
    dom = subprocess.run([*command, page.as_uri()], capture_output=True, check=True, timeout=120)
    found = [json.loads(each) for each in re.findall(rb"<output>(.*?)</output>", dom.stdout)]
    assert sorted(found, key=lambda each: each["width"]) == [
        {"width": width, "overflow": 0, "j_min_in_view": True, "drawn": 7, "requests": 0}
        for width in (375, 1280)
    ]
