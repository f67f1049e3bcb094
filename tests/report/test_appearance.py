import json
import re

import numpy as np
import pytest

import rpx_xr as rx
from rpx_xr.notes import Note
from rpx_xr.report.appearance import Appearance
from tests.report.reading import numbers

LABELS = {"model": ["a", "b"], "phase": ["en", 1], "metric": ["acc"]}


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ({"ac": "x"}, "'ac'.*'acc'"),
        ({"a": "b"}, "'a' and 'b'"),
        ({"a": "x", "b": "x"}, "'a' and 'b'"),
        ({"a": " "}, "'a'"),
        (["a=b"], "names"),
    ],
)
def test_a_rename_that_matches_nothing_or_merges_is_refused(names, cause):
    with pytest.raises(rx.RpxError, match=cause):
        Appearance.of(names).check_labels(LABELS)


def test_labels_may_swap_names_or_share_one_across_dimensions():
    appearance = Appearance.of({"a": "b", "b": "a", 1: "a", "en": "1", "acc": "Accuracy"})
    appearance.check_labels(LABELS)
    assert [appearance.label(label) for label in ("a", "b", 1)] == ["b", "a", "a"]
    assert appearance.title("mean[acc,en]") == "mean Accuracy in 1"
    note = appearance.note(Note.of("lacks_phase", phases=["en", "1"]))
    assert "'1', 'a'" in note.text
    assert "'1'" in appearance.note(Note.of("diverged", scenes=["1"])).text


@pytest.mark.parametrize("options", [{"digits": -1}, {"digits": 1.5}, {"percent": "no"}])
def test_bad_options_are_named(options):
    with pytest.raises(rx.RpxError, match=next(iter(options))):
        Appearance.of(**options)


@pytest.mark.parametrize(
    ("digits", "value", "text"),
    [(None, 0.7844, "78.4"), (None, 0.9996, "99.96"), (0, 0.7844, "78"), (2, 1, "100.00")],
)
def test_percent_keeps_the_significant_digits_unless_told(digits, value, text):
    appearance = Appearance.of(percent=True, digits=digits)
    assert appearance.number(value, 0.5, factor=appearance.factor([0, value])) == text
    assert appearance.factor([0.5, 78]) == appearance.factor([-0.1, 0.5]) == 1


LAYOUTS = [None, "scores", "comparison", "means", "tasks"]
RAW = {"raw_m0": "Ours", "raw_m3": "Chance", "raw_t": "Quiz", "raw_p0": "English"}
RAW |= {"raw_m2": "Partial", "raw_p1": "German", "raw_p2": "Swahili", "raw_acc": "Accuracy"}


@pytest.fixture(scope="module")
def raw(quiz, analyzed):
    """Results in which every label that `RAW` renames starts with "raw_"."""
    records = quiz(n_scenes=200).rename(columns={"right": "raw_acc"}).assign(task="raw_t")
    records = records.query("not (model == 'm2' and phase == 'p2')")
    for dim in ("model", "phase"):
        records[dim] = ("raw_" + records[dim]).replace({"raw_m1": "m1"})
    read = {"maximize": ["raw_acc"], "baseline": "raw_p0"}
    return analyzed(records, read, reference="raw_m0")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_people_see_no_old_name(raw, written, printed, layout):
    texts = ["".join(printed(raw, layout, names=RAW)), written(raw, ".md", layout, names=RAW)]
    texts.append(re.sub(r"\\label.*", "", written(raw, ".tex", layout, names=RAW)))
    for text in texts:
        assert "raw" not in text and all(name in text for name in ("Ours", "Quiz", "Accuracy"))


def test_the_page_has_the_old_names_only_in_its_provenance(raw, written):
    body, _ = written(raw, ".html", names=RAW).split('<section id="provenance">')
    assert "raw_" not in body and all(name in body for name in RAW.values())


@pytest.mark.parametrize("suffix", [".csv", ".json"])
def test_programs_get_the_real_labels_and_numbers(raw, written, suffix):
    assert written(raw, suffix, names=RAW, percent=True, digits=0) == written(raw, suffix)
    with pytest.raises(rx.RpxError, match="'nobody'"):
        written(raw, suffix, names={"nobody": "x"})


def test_a_lone_comparison_can_rename_its_metric(raw, tables_of):
    (table,) = tables_of(raw["comparison"], names={"raw_acc": "Accuracy"})
    assert "mean Accuracy" in table


@pytest.mark.parametrize("layout", LAYOUTS)
def test_percent_scales_scores_changes_and_their_limits_but_not_phi(raw, tables_of, layout):
    tables = zip(tables_of(raw, layout), tables_of(raw, layout, percent=True), strict=True)
    for place, (plain, scaled) in enumerate(tables):
        for (title, before), (_, after) in zip(plain.items(), scaled.items(), strict=True):
            is_score = re.search(r"acc|there|difference|raw_p|\(all\)", title)
            factor = 100 if (place < 2 if layout == "tasks" else is_score) else 1
            # A value such as 0.2475 may round either way.
            expected = factor * np.array(numbers(*before))
            assert numbers(*after) == pytest.approx(expected, abs=1.01e-3 * factor), title


def test_percent_leaves_other_units_alone(quiz, tables_of, printed):
    records = quiz(n_phases=1).assign(
        bleu=lambda rows: 40 * rows["right"], loss=lambda rows: 1.1 * (1 - rows["right"])
    )
    cube = rx.from_records(records, maximize=["right", "bleu"], minimize=["loss"])
    results = rx.analyze(cube, groups=["cube", "means"])
    shown = [numbers(table.loc["m0", "p0"])[0] for table in tables_of(results, percent=True)]
    means = records.query("model == 'm0'")[["right", "bleu", "loss"]].mean()
    assert sorted(shown) == pytest.approx(sorted(means * [100, 1, 1]), rel=5e-3)
    assert all(name in printed(results, percent=True).err for name in ("bleu", "loss"))


@pytest.mark.parametrize(("percent", "digits"), [(False, 2), (False, 5), (True, 0), (True, 1)])
def test_digits_are_those_of_every_estimate_and_limit(raw, tables_of, percent, digits):
    for layout in ("means", "comparison"):
        table = tables_of(raw, layout, percent=percent, digits=digits)[0]
        cells = table.filter(regex="acc|difference|raw_p|all").stack()
        found = re.findall(r"\d+\.?(\d*)", " ".join(cells))
        assert found and {len(decimals) for decimals in found} == {digits}


def test_a_long_scene_is_abridged_for_people_and_whole_for_programs(analyzed, written, printed):
    records = rx.simulate(n_models=2, n_scenes=12, n_metrics=2, rng=0)
    records["scene"] = "Answer this. " * 200 + records["scene"]
    records.loc[3, "rmse"] = 1e30
    results = analyzed(records.iloc[1:], {"metrics": ["absrel", "rmse"]})
    assert "diverged" in written(results, ".json")
    for text in (
        written(results, ".html"),
        written(results, ".md"),
        printed(results, width=999).err,
    ):
        assert "Answer this. " in text and "Answer this. " * 10 not in text
    runs = json.loads(written(results, ".json"))["results"]
    assert runs[0]["dropped_scenes"] == [records["scene"][0]]
