"""What a column or a part of a path is probably for, judged by its name or its values.

A guess is only ever offered as a hint. It names no index, hash or setting as a metric or a phase.
"""

import re
from collections.abc import Iterable, Sequence

import polars as pl

from rpx_xr.io.readers.header import is_score
from rpx_xr.protocol.overrides import METRIC_PREFIX

_ITEMS = (
    "scene doc question problem instance example item query image img video seq sequence "
    "utt utterance case patient speaker file"
)
# What the column of each role is called, the likeliest first.
_NAMES = {
    "scene": [
        *(rf"{word}(_?(id|name|idx))?" for word in _ITEMS.split()),
        *("(task|sample|prompt)_?id", "q?id", "dataset(_?name)?", "(hf_)?subset"),
    ],
    "phase": ["condition|lang(uage)?|corruption|severity|horizon|noise(_level)?|la?mbda"],
    "model": ["(model|method|algo(rithm)?|system)(_?(id|name))?"],
    "metric": ["metric(_?name)?|key|variable|measure|name"],
    "value": ["value|score"],
}
_SCORES = re.compile(
    r"((is|test|val|eval|main|top\d)_)?(acc|accuracy|correct|score|f1|em|loss|error|mse|mae|psnr|ssim"
    r"|bleu|chrf|rouge\w?|wer|cer|dice|iou|auc|reward|resolved|passed|success|win)(_(db|norm|rate|score))?"
)
_SETTINGS = re.compile(r"(h?params?|config|args|tags)\.")
# Languages, and the usual conditions.
_PHASES = re.compile(
    r"[a-z]{2}([-_][A-Za-z]{2,4})?|clean|noisy|original|blur|fog|rain|snow|day|night"
)


def _plain(name: str) -> str:
    """A column's own name, without the objects that it is nested in."""
    return re.sub(r"[ -]", "_", name.rpartition(".")[2].strip().lower())


def is_condition(name: str) -> bool:
    return bool(re.fullmatch(_NAMES["phase"][0], _plain(name)))


def column_for(role: str, columns: Iterable[pl.Series]) -> pl.Series | None:
    """The column of labels whose name best suits a role."""
    labels = [
        column
        for column in sorted(columns, key=lambda column: column.name.count("."))
        if column.count() and not column.str.contains(r"^[\[{]").any()
        if role != "scene" or not column.str.contains(r"^-?\d*\.\d+(e-?\d+)?$").any()
    ]
    named = (c for pattern in _NAMES[role] for c in labels if re.fullmatch(pattern, _plain(c.name)))
    return next(named, None)


def holds_phase(column: pl.Series) -> bool:
    """Whether each value ends in one of a few words, after a slash."""
    ends = column.str.extract(r"^.+/([A-Za-z][^/.]*)$")
    return not ends.has_nulls() and 1 < ends.n_unique() <= column.n_unique() / 2


def numeric_names(columns: Iterable[pl.Series]) -> list[str]:
    names = [
        column.name
        for column in columns
        if (texts := [text for text in column.drop_nulls()[:20] if text.strip()])
        if all(map(is_score, texts))
    ]
    prefixed = [name for name in names if name.startswith(METRIC_PREFIX)]
    return [name.removeprefix(METRIC_PREFIX) for name in prefixed or names]


def score_names(columns: Iterable[pl.Series]) -> list[str]:
    """The numeric columns that are named as scores are."""
    names = numeric_names(columns)
    return [name for name in names if _SCORES.fullmatch(_plain(name)) and not _SETTINGS.match(name)]


def field_names(parts: Sequence[Sequence[str]], free: Sequence[str]) -> list[str] | None:
    """A field for each part in which paths differ, from its values. None if one is unclear.

    `free` are the roles that have no column yet.
    """
    names: list[str] = []
    for values in parts:

        def all_match(pattern: str | re.Pattern[str], values: Sequence[str] = values) -> bool:
            return all(re.fullmatch(pattern, value) for value in values)

        if all_match(r"(?i)(seed|run)[\W_]*\d+"):
            suitable = ["seed"]
        elif all_match(r"(?i)(step|epoch|checkpoint|ckpt)[\W_]*\d+"):
            suitable = ["step"]
        elif all_match(r"(?i)[\d\W_]+|[0-9a-f]{7,}|(lr|bs|shard|part|rank|fold|trial)[\W_]*\d.*"):
            suitable = []
        else:
            roles = ["phase"] if all_match(_PHASES) else ["model", "task"]
            suitable = [role for role in roles if role in free]
        if not (suitable := [name for name in suitable if name not in names]):
            return None
        names.append(suitable[0])
    return names
