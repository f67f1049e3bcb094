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


def summaries_among(labels: Collection[str]) -> list[str]:
    texts = pl.Series(list(labels), dtype=pl.String)
    candidates = texts.filter(texts.str.contains(rf"(?i)^[\W_]*{_ADDED}|{_ADDED}[\W_]*$"))
    if candidates.is_empty():
        return []
    known = set(labels)
    return [
        label
        for label, is_summary in zip(candidates, candidates.str.contains(_SUMMARY), strict=True)
        if is_summary
        or any((found := form.fullmatch(label)) and found["stem"] in known for form in _WITH_WORD)
    ]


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
