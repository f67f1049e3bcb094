"""Inspect's logs: a file for each model and task, as a zip (.eval) or as JSON.

Of a zip only the header and the samples' summaries are read, and not the transcripts.
"""

import json
import re
import sys
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from rpx_xr.errors import RpxError
from rpx_xr.io.harnesses.log import Log, Reader, frame_reader
from rpx_xr.io.paths import InputFile
from rpx_xr.io.readers.files import ZIP_MAGIC
from rpx_xr.io.readers.json_document import parse_json
from rpx_xr.io.readers.layout import RecordLayout, column_key
from rpx_xr.io.readers.memory import dicts_to_frame, first_line, keys_of
from rpx_xr.io.readers.table import Batch, Conventions
from rpx_xr.io.readers.text import decode, read_bytes
from rpx_xr.io.readers.values import to_column
from rpx_xr.protocol import MetricSpec
from rpx_xr.protocol.options import spelled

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
SampleScores = dict[ScoreKey, Any]


def knows(head: bytes, file: InputFile) -> bool:
    if head.startswith(ZIP_MAGIC):
        # A zip starts with the name of its first member.
        return file.path.suffix == ".eval" or bool(re.search(rb"_journal/|header\.json", head[:60]))
    # The header comes first, and only the version and the status are before "eval".
    has_eval = re.match(rb'\s*\{[^{]{0,100}"eval"\s*:\s*\{', head)
    return bool(has_eval) and all(key in head for key in (b'"status"', b'"task_id"', b'"plan"'))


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
    remedy = "or move it out of the folder."
    if not expected:
        problem = f"this log has no samples, and the status {status!r}. Run it again with them"
        return Log(RpxError(f"{problem}, {remedy}"), fields)
    if not names or not any(sample.get("scores") or sample.get("error") for sample in expected):
        problem = "this log has no scores. Add them with `inspect score`"
        return Log(RpxError(f"{problem}, {remedy}"), fields)

    metrics = [_spec(name, key, header, scores) for key, name in names.items()]
    # The first metric is the one that models are ranked by, which takes a direction.
    headline = next((spec for spec in metrics if spec.direction), metrics[0])
    conventions = Conventions(tuple(dict.fromkeys([headline, *metrics])), repeats=("epoch",))
    remarks = {
        "unfinished_logs": [] if status == "success" else [str(file.path)],
        "other_figure": [name for key, name in names.items() if _reports_no_mean(header, key)],
    }
    read_epochs = _reader(expected, scores, names, layout)
    if not _follows_reducer(run, layout):
        return Log(read_epochs, fields, conventions, remarks)

    reducer = _reducer(run)
    values = (_number(value, _WORDS) for of_sample in scores for value in of_sample.values())
    if re.fullmatch(r"pass[@^]\d+", reducer) and all(value in (0, 1) for value in values):
        conventions = conventions._replace(reduce=reducer)
    if not header.get("reductions"):
        remarks["other_reducer"] = [] if conventions.reduce else [reducer]
        return Log(read_epochs, fields, conventions, remarks)

    def read_reduced(final: RecordLayout) -> Iterator[Batch]:
        # If all the logs agree on pass@k, that has become an option by now, which takes the epochs.
        if final.protocol.reduce:
            return read_epochs(final)
        reduced = _reduced(expected, header, final.protocol.missing)
        return _reader(reduced, list(map(_scores, reduced)), names, layout)(final)

    return Log(read_reduced, fields, conventions._replace(reducer=reducer), remarks)


def _with_lacking(samples: Sequence[Json], run: Json, status: str) -> list[Json]:
    """The samples, with an empty one for each that an unfinished run did not reach."""
    # A sample that was run again is logged again.
    logged = {(str(sample["id"]), sample["epoch"]): sample for sample in samples}
    if status == "success":
        return list(logged.values())
    for sample_id in run["dataset"].get("sample_ids") or ():
        for epoch in range(1, (run["config"].get("epochs") or 1) + 1):
            lacking = {"id": sample_id, "epoch": epoch, "error": f"the log's status is {status}"}
            logged.setdefault((str(sample_id), epoch), lacking)
    return list(logged.values())


def _follows_reducer(run: Json, layout: RecordLayout) -> bool:
    """Whether a sample's epochs become something else than their mean, as no option overrules."""
    return _reducer(run) != "mean" and not (layout.protocol.reduce or "epoch" in layout.mentioned)


def _reduced(samples: Sequence[Json], header: Json, missing: str) -> list[Json]:
    """One epoch of each sample with the log's reduced scores, then the epochs that have none."""
    reducer = header["eval"]["config"]["epochs_reducer"][0]
    scores: dict[str, Json] = defaultdict(dict)
    for reduction in header["reductions"]:
        if reduction.get("reducer") == reducer:
            for score in reduction["samples"]:
                scores[str(score["sample_id"])][reduction["scorer"]] = score
    scored = {str(sample["id"]): sample for sample in samples if sample.get("scores")}
    failed = [sample for sample in samples if not sample.get("scores")]
    if missing == "worst" and any(str(sample["id"]) in scored for sample in failed):
        # A worst epoch cannot change a maximum. What it does to the others, only Inspect knows.
        if reducer != "max":
            raise RpxError(
                f"Inspect took the {reducer} of each sample's epochs without those that errored, "
                f"so they cannot count as the worst. Pass {spelled('missing', 'drop')} for its "
                f"figures, or choose what the epochs become with {spelled('reduce')}."
            )
        failed = [sample for sample in failed if str(sample["id"]) not in scored]
    return [*(sample | {"scores": scores[key]} for key, sample in scored.items()), *failed]


def _reader(
    samples: Sequence[Json],
    scores: Sequence[SampleScores],
    names: Mapping[ScoreKey, str],
    layout: RecordLayout,
) -> Reader:
    of_user = set(map(column_key, (*layout.protocol.values, *layout.protocol.na)))
    words = {word: number for word, number in _WORDS.items() if column_key(word) not in of_user}
    columns = _metadata(samples, layout)
    for name in _COLUMNS:
        if name in ("id", "epoch", "error") or layout.needs(name):
            values = (sample.get(name) for sample in samples)
            columns[name] = to_column(name, [_plain(v) if type(v) is dict else v for v in values])
    for key, name in names.items():
        columns[name] = to_column(name, [_number(found.get(key), words) for found in scores])
        # An option may also name a score by its place in a sample's JSON.
        if layout.needs(path := ".".join(["scores", key[0], "value", *key[1:]])):
            columns[path] = columns[name]
    ids, epochs = columns["id"], columns["epoch"]
    return frame_reader(
        pl.DataFrame(columns | {"scene": ids}),
        lambda row: f"sample {ids[row]!r}, epoch {epochs[row]}",
        [*_COLUMNS, *(f"metadata.{key}" for key in _metadata_keys(samples))],
    )


def _read_zip(path: Path, layout: RecordLayout) -> tuple[Json, list[Json]]:
    """The header and the summaries. A run that was killed has only its journal of them."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()

            def load(name: str) -> Any:
                return json.loads(archive.read(name))

            header = load("header.json" if "header.json" in names else _START)
            if "reductions.json" in names and _follows_reducer(header["eval"], layout):
                header["reductions"] = load("reductions.json")
            parts = ["summaries.json"]
            if parts[0] not in names:
                journal = {name for name in names if name.startswith(_JOURNAL)}
                parts = sorted(journal, key=lambda name: int(Path(name).stem))
            samples = [sample for name in parts for sample in load(name)]
            for sample in _with_thin_metadata(samples, layout):
                whole = load(f"samples/{sample['id']}_epoch_{sample['epoch']}.json")
                sample["metadata"] = whole.get("metadata", {})
            return header, samples
    except (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, NotImplementedError) as error:
        raise RpxError(
            f"cannot read it as a log of Inspect ({first_line(error)}). It may be cut off, or "
            "still being written: copy it again."
        ) from None


def _with_thin_metadata(samples: Sequence[Json], layout: RecordLayout) -> list[Json]:
    """The summaries that lack metadata which an option names.

    Older summaries have no metadata, and newer ones no long values.
    """
    wanted = [key for key in _metadata_keys(samples) if _is_named(key, layout)]
    if not (wanted or any(key.startswith("metadata.") for key in layout.keys)):
        return []
    return [
        sample
        for sample in samples
        if "metadata" not in sample
        or any(str(sample["metadata"].get(key)).endswith(_THINNED) for key in wanted)
    ]


def _is_named(key: str, layout: RecordLayout) -> bool:
    """Whether an option names a key of the metadata, with its prefix or without."""
    name = f"metadata.{key}"
    return (
        layout.needs(name)
        or column_key(name) in layout.parents
        or column_key(key) in layout.mentioned
    )


def _metadata_keys(samples: Sequence[Json]) -> Collection[str]:
    return keys_of([sample.get("metadata") or {} for sample in samples])


def _metadata(samples: Sequence[Json], layout: RecordLayout) -> dict[str, pl.Series]:
    """The columns of the metadata that an option names."""
    if not (keys := [key for key in _metadata_keys(samples) if _is_named(key, layout)]):
        return {}
    rows = [{key: (sample.get("metadata") or {}).get(key) for key in keys} for sample in samples]
    columns = dicts_to_frame([{"metadata": row} for row in rows], layout)[0].to_dict()
    # Without its prefix, a key must not pass for the log's own model or task.
    unprefixed = [key for key in keys if column_key(key) in layout.mentioned - {"model", "task"}]
    return columns | {key: to_column(key, [row[key] for row in rows]) for key in unprefixed}


def _scores(sample: Json) -> SampleScores:
    found: SampleScores = {}
    for scorer, score in (sample.get("scores") or {}).items():
        if isinstance(value := score.get("value"), dict):
            found |= {(scorer, key): entry for key, entry in value.items()}
        else:
            found[scorer,] = value
    return found


def _score_names(header: Json, scores: Sequence[SampleScores]) -> dict[ScoreKey, str]:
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


def _figures(header: Json, key: ScoreKey) -> list[str]:
    """The names of the figures that the log reports for a score, such as accuracy and stderr."""
    return [
        metric
        for score in (header.get("results") or {}).get("scores", ())
        if (score["scorer"], score["name"]) == (key[0], key[-1])
        for metric in score["metrics"]
    ]


def _reports_no_mean(header: Json, key: ScoreKey) -> bool:
    figures = _figures(header, key)
    return bool(figures) and not any(re.fullmatch(r"(accuracy|mean)\d*", name) for name in figures)


def _spec(name: str, key: ScoreKey, header: Json, scores: Sequence[SampleScores]) -> MetricSpec:
    """A log does not say which way is better, unless it reports an accuracy or gives grades."""
    reported = _figures(header, key)
    # An unfinished log has no figures, but says which it was to have.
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
        return words[value] if value in words else words.get(value.lower(), value)
    return float(value) if isinstance(value, int) else value


def _plain(value: Json) -> Any:
    """A whole sample has an object where a summary has its message or its type."""
    return value.get("message", value.get("type"))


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


def _reducer(run: Json) -> str:
    """The log's first reducer of epochs, as the option `reduce` spells it."""
    if (run["config"].get("epochs") or 1) == 1:
        return "mean"
    name = (run["config"].get("epochs_reducer") or ["mean"])[0]
    return name.replace("pass_at_", "pass@").replace("pass_k_", "pass^")
