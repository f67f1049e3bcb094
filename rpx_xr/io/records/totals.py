"""The doubt `totals`: a summary that would count as one more scene, seed, repeat or phase."""

import re
from collections.abc import Collection, Mapping

import polars as pl

from rpx_xr.errors import RpxError, listing
from rpx_xr.protocol.options import spelled

_WORDS = (
    r"means?|averages?|avg|median|min(imum)?|max(imum)?|overall|totals?|sum|combined|all|variance"
    r"|st(d|andard)?[ _.-]*(dev(iation)?|err(or)?)|std|summary|aggregated?|iqm"
)
# A label that is nothing but such words: "Mean", "macro avg", "COMBINED_SEQ", "mean ± SD". A remark
# in brackets may follow a mean, as in "Average (10 tasks)". But "sum (1, 2)" may be a question.
_SUMMARY = (
    rf"(?i)^[\W_]*((grand|macro|micro|weighted|geo(metric)?)[ _-]?)?({_WORDS})"
    rf"([\W_]*(of|over|across|seqs?|scenes|seeds|runs|folds|tasks|classes|scores?|acc(uracy)?|sd|sem?"
    rf"|{_WORDS}))*[\W_]*$|^(mean|average|avg|median|overall|total)\.? \([^()]*\)$"
)
# Another label with such a word before or after it. "sd", "se" and "cv" may also be languages.
_ADDED = rf"(?:{_WORDS}|sd|cv|sem?)"
_WITH_WORD = [
    re.compile(rf"(?is)(?P<stem>.+?)[\W_]+{_ADDED}[\W_]*"),
    re.compile(rf"(?is)(?:{_WORDS}|sd|cv)[\W_]+(?P<stem>.+?)\W*"),
]
# These may be ordinary labels, but beside a mean they are summaries too. Unless they are named with
# it, they count as scenes or seeds once the user has left the mean out.
_BESIDE_MEAN = re.compile(r"(?i)s\.?d\.?|s\.?e\.?m?\.?|cv|iqr|(\d\d ?% ?)?ci|(25|50|75)%")


def summaries_among(labels: Collection[str]) -> list[str]:
    """The labels that are named for a summary of the others."""
    texts = pl.Series(list(labels), dtype=pl.String)
    # With this cheap test first, a read of 300,000 scenes is 1.5 times as fast.
    candidates = texts.filter(texts.str.contains(rf"(?i)^[\W_]*{_ADDED}|{_ADDED}[\W_]*$"))
    if candidates.is_empty():
        return []
    known = set(labels)
    found = [
        label
        for label, is_summary in zip(candidates, candidates.str.contains(_SUMMARY), strict=True)
        if is_summary or _adds_word_to_another(label, known)
    ]
    return list(dict.fromkeys([*found, *_beside_mean(labels)])) if found else []


def _adds_word_to_another(label: str, known: Collection[str]) -> bool:
    matches = (form.fullmatch(label) for form in _WITH_WORD)
    return any(match and match["stem"] in known for match in matches)


def _beside_mean(labels: Collection[str]) -> list[str]:
    found = list(filter(_BESIDE_MEAN.fullmatch, labels))
    # Among the codes of languages or countries, "sd" is Sindhi and "SE" is Sweden.
    if any(len(label) == 2 and label.isalpha() and label not in found for label in labels):
        found = [label for label in found if len(label) > 2]
    # pandas' `describe` has this row too. Elsewhere "count" may be a kind of question.
    if "count" in labels and "25%" in labels:
        found.append("count")
    return found


def totals_doubt(place: str, found: Mapping[tuple[str, str], list[str]]) -> RpxError:
    """`found` has the labels for each role and its column."""
    named = " and ".join(f"the {role} {listing(labels, 40)}" for (role, _), labels in found.items())
    roles = " or ".join(dict.fromkeys(role for role, _ in found))
    excluded = {column: labels for (_, column), labels in found.items()}
    return RpxError(
        f"{place}: {named} may hold totals or other summaries of the rest, and would count as one "
        f"more {roles}. Leave such rows out with {spelled('exclude', excluded)}. If each is a "
        f"{roles} like the others, pass {spelled('accept', ['totals'])}."
    )
