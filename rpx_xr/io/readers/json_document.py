"""A JSON file that is one value, and the option `records`, which says where its rows are."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rpx_xr.errors import RpxError, listing
from rpx_xr.io.readers import memory
from rpx_xr.io.readers.layout import RecordLayout, column_key
from rpx_xr.io.readers.table import Batch, NoRecords, Unreadable
from rpx_xr.io.readers.text import decode, read_bytes
from rpx_xr.io.template import Template
from rpx_xr.protocol.options import spelled

# Far deeper than any harness writes, and well short of Python's limit on recursion.
MAX_JSON_DEPTH = 100
_CONTAINERS = (list, dict)

# A row, and the keys that lead to it.
Found = tuple[dict[str, Any], tuple[Any, ...]]


def read_document(path: Path, layout: RecordLayout) -> Iterator[Batch]:
    return read_content(parse_json(decode(read_bytes(path)), layout), layout)


def read_content(content: Any, layout: RecordLayout) -> Iterator[Batch]:
    if not (path := layout.json_path):
        return memory.read_dicts(_plain_rows(content, layout), layout)
    if not (found := rows_at(content, path, layout)):
        raise NoRecords(
            f"it has no rows at {spelled('records', path)}.{_contents(content, layout)}"
        )
    rows, keys = zip(*found, strict=True)
    return memory.read_dicts(rows, layout, lambda row: "at /" + "/".join(map(str, keys[row])))


def rows_at(content: Any, path: str, layout: RecordLayout) -> list[Found]:
    """The rows that a path such as `results/{model}/*` leads to. A key's own slash is `\\/`."""
    steps = [step.replace("\\/", "/") for step in re.split(r"(?<!\\)/", path) if step]
    found = list(_walk(content, list(map(Template.parse, steps)), (), {}, {}))
    # A score beside the rows is their average, which must not fill the gap of a row that failed.
    in_rows = {key for row, *_ in found for key in row if layout.is_metric(str(key))}
    return [
        ({key: inherited[key] for key in inherited if key not in in_rows} | row | fields, keys)
        for row, keys, inherited, fields in found
    ]


def _walk(
    node: Any,
    steps: Sequence[Template],
    keys: tuple[Any, ...],
    inherited: dict[str, Any],
    fields: dict[str, str],
) -> Iterator[tuple[dict[str, Any], tuple[Any, ...], dict[str, Any], dict[str, str]]]:
    """Each row below `node`, with its keys, what it inherits, and the fields of the path."""
    if not steps:
        if not isinstance(node, list):
            yield _as_row(node), keys, inherited, fields
            return
        # A final list gives a row for each element.
        steps = [Template.parse("*")]
    if not isinstance(node, _CONTAINERS) and node is not None:
        return  # A setting beside the results, such as a date.
    step, is_empty = steps[0], True
    members = node if isinstance(node, dict) else dict(enumerate(node or ()))
    if not step.names and step.text != "*" and isinstance(node, dict):
        plain = {key: value for key, value in node.items() if not isinstance(value, _CONTAINERS)}
        inherited = inherited | plain
    for key, member in members.items():
        if (matched := {} if step.text == "*" else step.match(str(key))) is not None:
            is_empty = False
            yield from _walk(member, steps[1:], (*keys, key), inherited, fields | matched)
    # A model or scene that has a name and no results must not vanish: its row has no values.
    if is_empty and fields:
        yield {}, keys, inherited, fields


def _as_row(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {} if value is None else {"value": value}


def _plain_rows(content: Any, layout: RecordLayout) -> list[Any]:
    """Without `records`, a list is the rows. An object holds one list of them, or is one row."""
    if isinstance(content, list):
        return content
    members = content if isinstance(content, dict) else {}
    labels = {
        role: members[role]
        for role in ("model", "task", "seed")
        if isinstance(members.get(role), str | int)
    }
    headers = {
        key: list(memory.flattened(labels | rows[0], layout.opens))
        for key, rows in members.items()
        if rows and isinstance(rows, list) and isinstance(rows[0], dict)
    }
    readable = [key for key in headers if layout.can_read(headers[key])]
    if len(lists := [key for key in readable if not layout.lacking(headers[key])] or readable) == 1:
        return with_labels(members[lists[0]], labels, layout)
    flat = memory.flattened(members, layout.opens)
    if layout.can_read([key for key in flat if not isinstance(flat[key], _CONTAINERS)]):
        return [members]
    raise NoRecords(
        "it has no rows: it is not a record with a scene and a metric, a list of records, or an "
        f"object with one such list.{_contents(content, layout)}"
    )


def with_labels(rows: list[Any], labels: Mapping[str, Any], layout: RecordLayout) -> list[Any]:
    """The rows with the model, task or seed that stands beside them, unless they have their own."""
    keys = {column_key(key) for row in rows if isinstance(row, dict) for key in row}
    shared = {
        role: labels[role] for role in labels if role in keys or keys.isdisjoint(layout.usual[role])
    }
    return [shared | row if isinstance(row, dict) else row for row in rows]


def _contents(content: Any, layout: RecordLayout) -> str:
    """What a file without rows holds, and the path of its rows if that is clear."""
    if not isinstance(content, dict) or not content:
        return ""
    text = f" Its keys are {listing(content)}."
    if any(layout.is_metric(key) and isinstance(content[key], dict) for key in content):
        return text + ' From pandas, write JSON with orient="records".'
    if path := _likely_path(content, layout):
        first, keys = rows_at(content, path, layout)[0]
        text += f" There are rows such as /{'/'.join(map(str, keys))}: pass "
        text += spelled("records", path)
        if "{model}" in path:
            text += f" if {first.get('model')!r} is a model, or else write {{phase}}, {{task}} or "
            text += "{seed} in the place of {model}"
        return f"{text}."
    text += f" If its rows lie deeper, give their path with {spelled('records')}."
    if not (layout.protocol.named_metrics or layout.protocol.metrics):
        text += f" They are looked for once {spelled('maximize')} or --minimize names their metric."
    return text


def _likely_path(node: Any, layout: RecordLayout) -> str:
    """Go down through the largest members to a row with a metric. "" if its labels are unclear."""

    def header(row: Any) -> list[str]:
        return list(memory.flattened(row, layout.opens)) if isinstance(row, dict) else []

    steps: list[str] = []
    n_labels: dict[int, int] = {}  # for each step whose keys are labels
    while isinstance(node, dict) and not layout.has_metric(header(node)):
        if not (inner := {k: v for k, v in node.items() if isinstance(v, _CONTAINERS) and v}):
            return ""
        key = "test" if "test" in inner else max(inner, key=lambda key: len(inner[key]))
        is_keyed = len(inner) == len(node) > 1 and len(set(map(type, inner.values()))) == 1
        if is_keyed and key != "test":
            n_labels[len(steps)] = len(inner)
        steps.append(key.replace("/", "\\/").replace("{", "{{").replace("}", "}}"))
        node = inner[key]
    rows = node if isinstance(node, list) else [node]
    lacking = layout.lacking(header(rows[0]))
    fields = ["{scene}", "{model}"] if "scene" in lacking else ["{model}"]
    # A few keys above long lists name something else than the scenes.
    is_unclear = "scene" in lacking and 0 < max(n_labels.values(), default=0) < len(rows)
    if "metric" in lacking or len(n_labels) > len(fields) or is_unclear:
        return ""
    # There are more scenes than models, whichever of them are the outer keys.
    by_size = sorted(n_labels, key=lambda step: (n_labels[step], step), reverse=True)
    for step, field in zip(by_size, fields, strict=False):
        steps[step] = field
    return "/".join(steps)


def parse_json(text: str, layout: RecordLayout | None = None, line: int | None = None) -> Any:
    """The value in a file, or in its line with this number. No key that we read may be repeated."""

    def to_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(entries := dict(pairs)) < len(pairs) and layout:
            names = [name for name, _ in pairs]
            layout.select(names)
            if layout.json_path:
                twice = next(name for name in names if names.count(name) > 1)
                raise RpxError(
                    f"the key {twice!r} is repeated in one object. Remove or rename one."
                )
        return entries

    try:
        value = json.loads(text, object_pairs_hook=to_dict if layout else None)
        if layout and text.count("[") + text.count("{") > MAX_JSON_DEPTH and _is_too_deep(value):
            raise RecursionError
        return value
    except json.JSONDecodeError as error:
        cut_off = not text[error.pos :].strip() or error.msg.startswith("Unterminated")
        remedy = "It looks cut off: write it again." if cut_off else "Correct it there."
        raise Unreadable(
            f"line {line or error.lineno}, column {error.colno}",
            f"this is not valid JSON ({error.msg.removesuffix(' at')}). {remedy}",
        ) from None
    except RecursionError:
        problem = f"the JSON is nested past the limit of {MAX_JSON_DEPTH} levels. Flatten it."
    except RpxError as error:
        problem = str(error)
    except ValueError as error:
        problem = f"this JSON cannot be read ({str(error).partition(';')[0]})."
    raise Unreadable(f"line {line}", problem) if line else RpxError(problem)


def _is_too_deep(value: object) -> bool:
    level: list[Any] = [[value]]
    for _ in range(MAX_JSON_DEPTH + 1):
        members = (item.values() if type(item) is dict else item for item in level)
        if not (level := [m for items in members for m in items if type(m) in _CONTAINERS]):
            return False
    return True
