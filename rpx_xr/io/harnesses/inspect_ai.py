"""Inspect's logs: a file for each model and task, as a zip (.eval) or as JSON.

Of a zip only the header and the samples' summaries are read, and not the transcripts.
"""

import json
import re
import sys
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rpx_xr.errors import RpxError
from rpx_xr.io.harnesses.log import Log, Reader, frame_reader
from rpx_xr.io.paths import InputFile
from rpx_xr.io.readers.files import ZIP_MAGIC
from rpx_xr.io.readers.json_document import parse_json
from rpx_xr.io.readers.layout import RecordLayout, column_key
from rpx_xr.io.readers.memory import dicts_to_frame, first_line, flattened, keys_of
from rpx_xr.io.readers.table import Conventions
from rpx_xr.io.readers.text import decode, read_bytes
from rpx_xr.protocol import MetricSpec

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

NAME = "Inspect"
# As Inspect's `value_to_float` scores them. C is correct, I incorrect, P partial and N no answer.
_WORDS = {"C": 1.0, "I": 0.0, "P": 0.5, "N": 0.0, "yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
# Inspect's own scorers that report a mean and no accuracy, though higher is better.
_HIGHER = ("f1", "exact")
_COLUMNS = ("id", "epoch", "target", "error", "limit", "total_time", "working_time")
_START, _JOURNAL = "_journal/start.json", "_journal/summaries/"
# What a summary holds in place of long metadata, and the end of a text that it shortened.
_THINNED = ("Key removed from summary (> 1k)", "...")

Json = dict[str, Any]
# A scorer's name, and then a key if the scorer gives several scores.
ScoreKey = tuple[str, ...]
Scores = dict[ScoreKey, Any]


def knows(head: bytes, file: InputFile) -> bool:
    if head.startswith(ZIP_MAGIC):
        return file.path.suffix == ".eval" or bool(
            re.search(rb"_journal/|header\.json", head[:200])
        )
    is_object = head.lstrip().startswith(b"{")
    return (
        is_object
        and bool(re.search(rb'"eval"\s*:\s*\{', head[:500]))
        and b'"task_id"' in head
        and b'"status"' in head
        and b'"plan"' in head
    )


def by_products(paths: Sequence[Path], metrics: Collection[str]) -> Iterator[Path]:
    """The indexes that Inspect writes beside its logs, whose names start with a time."""
    folders = {
        path.parent
        for path in paths
        if path.suffix == ".eval" or re.match(r"\d{4}-\d\d-\d\dT", path.name)
    }
    indexes = ("logs.json", "listing.json", "eval-set.json")
    return (path for path in paths if path.name in indexes and path.parent in folders)


def read(file: InputFile, content: Path, layout: RecordLayout) -> Log:
    if read_bytes(content, len(ZIP_MAGIC)) == ZIP_MAGIC:
        header, samples = _read_zip(content, layout)
    else:
        header = parse_json(decode(read_bytes(content)))
        samples = header.get("samples") or []
    run, status = header["eval"], header.get("status", "started")
    fields = {"model": run["model"], "task": run["task"], "timestamp": run["created"]}
    fields |= _settings(run)
    expected = _with_lacking(samples, run, status)
    scores = list(map(_scores, expected))
    names = _score_names(header, scores)
    if not expected:
        problem = f"this log has no samples, and the status {status!r}. Run it again with them"
    elif not names or not any(sample.get("scores") or sample.get("error") for sample in expected):
        problem = "this log has no scores. Add them with `inspect score`"
    else:
        metrics = tuple(_spec(name, key, header, scores) for key, name in names.items())
        return Log(
            _reader(expected, scores, names, layout),
            fields,
            Conventions(metrics, repeats=("epoch",), reduce=_reducer(run)),
            {"unfinished_logs": [str(file.path)] * (status != "success")},
        )
    return Log(RpxError(f"{problem}, or move it out of the folder."), fields)


def _with_lacking(samples: Sequence[Json], run: Json, status: str) -> list[Json]:
    """The samples, with an empty one for each that an unfinished run did not reach."""
    # A sample that was run again is logged again.
    logged = {(str(sample["id"]), sample["epoch"]): sample for sample in samples}
    for sample_id in (run["dataset"].get("sample_ids") or ()) if status != "success" else ():
        for epoch in range(1, (run["config"].get("epochs") or 1) + 1):
            lacking = {"id": sample_id, "epoch": epoch, "error": f"the log's status is {status}"}
            logged.setdefault((str(sample_id), epoch), lacking)
    return list(logged.values())


def _reader(
    samples: Sequence[Json],
    scores: Sequence[Scores],
    names: Mapping[ScoreKey, str],
    layout: RecordLayout,
) -> Reader:
    of_user = set(map(column_key, (*layout.protocol.values, *layout.protocol.na)))
    words = {word: number for word, number in _WORDS.items() if column_key(word) not in of_user}
    columns = [name for name in _COLUMNS if name in ("id", "epoch", "error") or layout.needs(name)]
    rows = [
        _metadata(sample, layout)
        | {"scene": sample["id"]}
        | {column: _plain(sample.get(column)) for column in columns}
        | {name: _number(of_sample.get(key), words) for key, name in names.items()}
        for sample, of_sample in zip(samples, scores, strict=True)
    ]
    frame, _ = dicts_to_frame(rows, layout.for_harness(keys_of(rows)))
    others = [f"metadata.{key}" for key in keys_of([s.get("metadata") or {} for s in samples])]
    ids, epochs = frame["id"], frame["epoch"]
    return frame_reader(
        frame, lambda row: f"sample {ids[row]!r}, epoch {epochs[row]}", [*_COLUMNS, *others]
    )


def _read_zip(path: Path, layout: RecordLayout) -> tuple[Json, list[Json]]:
    """The header and the summaries. A run that was killed has only its journal of them."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()

            def load(name: str) -> Any:
                return json.loads(archive.read(name))

            header = load("header.json" if "header.json" in names else _START)
            journal = sorted(
                (n for n in set(names) if n.startswith(_JOURNAL)), key=lambda n: int(Path(n).stem)
            )
            parts = ["summaries.json"] if "summaries.json" in names else journal
            samples = [sample for name in parts for sample in load(name)]
            for sample in samples:
                # Older summaries have no metadata, and newer ones no long values.
                wanted = [
                    v for k, v in sample.get("metadata", {}).items() if _names_metadata(k, layout)
                ]
                is_thinned = any(isinstance(v, str) and v.endswith(_THINNED) for v in wanted)
                if is_thinned or (
                    "metadata" not in sample
                    and any(key.startswith("metadata") for key in layout.keys)
                ):
                    whole = load(f"samples/{sample['id']}_epoch_{sample['epoch']}.json")
                    sample["metadata"] = whole.get("metadata", {})
            return header, samples
    except (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, NotImplementedError) as error:
        raise RpxError(
            f"cannot read it as a log of Inspect ({first_line(error)}). It may be cut off, or "
            "still being written: copy it again."
        ) from None


def _names_metadata(key: str, layout: RecordLayout) -> bool:
    """Whether an option names a key of the metadata, with its prefix or without."""
    name = f"metadata.{key}"
    return (
        layout.needs(name)
        or column_key(name) in layout.parents
        or column_key(key) in layout.mentioned
    )


def _metadata(sample: Json, layout: RecordLayout) -> Json:
    metadata = sample.get("metadata") or {}
    wanted = {key: metadata[key] for key in metadata if _names_metadata(key, layout)}
    # Without its prefix, a key must not pass for the log's own model, task or scene.
    bare = {
        k: v for k, v in wanted.items() if column_key(k) in layout.mentioned - {"model", "task"}
    }
    return bare | flattened({"metadata": wanted}, layout.opens) if wanted else {}


def _scores(sample: Json) -> Scores:
    found: Scores = {}
    for scorer, score in (sample.get("scores") or {}).items():
        if isinstance(value := score.get("value"), dict):
            found |= {(scorer, key): entry for key, entry in value.items()}
        else:
            found[scorer,] = value
    return found


def _score_names(header: Json, scores: Sequence[Scores]) -> dict[ScoreKey, str]:
    """The metric's name for each score: its key, with its scorer's name if that is needed."""
    keys = list(keys_of(scores))
    # A scorer that gives several scores gives one NaN where it could not score.
    keys = [
        key for key in keys if len(key) > 1 or not any(k[0] == key[0] and len(k) > 1 for k in keys)
    ]
    # Of several, only those that the log reports are scores, and not a judge's explanation.
    reported = {(s["scorer"], s["name"]) for s in (header.get("results") or {}).get("scores", ())}
    keys = [
        k
        for k in keys
        if len(k) == 1 or k in reported or not any(r[0] == k[0] != r[1] for r in reported)
    ]
    if not keys:
        for scorer in header["eval"].get("scorers") or ():
            name, metrics = scorer["name"].rpartition("/")[2], scorer.get("metrics")
            keys += [(name, key) for key in metrics] if isinstance(metrics, dict) else [(name,)]
    counts = Counter(key[-1] for key in keys)
    return {
        key: key[-1]
        if counts[key[-1]] == 1 and key[-1] not in (*_COLUMNS, "scene", "model", "task")
        else ".".join(key)
        for key in keys
    }


def _spec(name: str, key: ScoreKey, header: Json, scores: Sequence[Scores]) -> MetricSpec:
    """A log does not say which way is better, unless it reports an accuracy or gives grades."""
    reported = [
        metric
        for score in (header.get("results") or {}).get("scores", ())
        if (score["scorer"], score["name"]) == (key[0], key[-1])
        for metric in score["metrics"]
    ]
    for scorer in header["eval"].get("scorers") or ():
        if scorer["name"].rpartition("/")[2] == key[0] and (metrics := scorer.get("metrics")):
            listed = metrics.get(key[-1], ()) if isinstance(metrics, dict) else metrics
            reported += [metric["name"].rpartition("/")[2] for metric in listed if "name" in metric]
    has_grades = any(of_sample.get(key) in ("C", "I") for of_sample in scores)
    is_higher = "accuracy" in reported or has_grades or key[-1] in _HIGHER
    return MetricSpec(name, direction="higher" if is_higher else None)


def _number(value: Any, words: Mapping[str, float]) -> Any:
    """A grade's number. Any other value is left to the rules for all scores."""
    if isinstance(value, str):
        return words.get(value, words.get(value.lower(), value))
    return float(value) if isinstance(value, int) else value


def _plain(value: Any) -> Any:
    """A whole sample has an object where a summary has its message or its type."""
    return value.get("message", value.get("type")) if isinstance(value, dict) else value


def _settings(run: Json) -> dict[str, str]:
    """What may tell two logs of one model and task apart."""
    groups = {name: run.get(name) or {} for name in ("task_args", "model_generate_config")}
    settings = {
        f"{name}.{key}": value for name, group in groups.items() for key, value in group.items()
    }
    settings |= {"solver": run["solver"]} if run.get("solver") else {}
    return {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in settings.items()
    }


def _reducer(run: Json) -> str | None:
    """The log's first reducer of epochs, as the option `reduce` spells it."""
    if (run["config"].get("epochs") or 1) == 1:
        return None
    name = (run["config"].get("epochs_reducer") or ["mean"])[0]
    return name.replace("pass_at_", "pass@").replace("pass_k_", "pass^")
