import pytest

import rpx_xr as rx
from rpx_xr.notes import Note
from rpx_xr.report.appearance import Appearance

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
