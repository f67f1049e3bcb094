"""The logs of lm-evaluation-harness, as `--log_samples` writes them.

`samples_TASK_TIME.jsonl` has a line for each document and answer filter. Beside it,
`results_TIME.json` names the model, and gives each metric's direction and aggregate.
"""

import itertools
import json
import math
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import polars as pl

from rpx_xr.errors import RpxError, listing
from rpx_xr.io.harnesses.log import Log, frame_reader
from rpx_xr.io.paths import InputFile
from rpx_xr.io.readers.json_document import parse_json, read_document
from rpx_xr.io.readers.json_lines import read_lines
from rpx_xr.io.readers.layout import RecordLayout, column_key
from rpx_xr.io.readers.table import Conventions, NoRecords, Unreadable
from rpx_xr.io.readers.text import blocks, decode, read_bytes
from rpx_xr.protocol import MetricSpec
from rpx_xr.protocol.options import spelled

NAME = "lm-evaluation-harness"
_TIME = r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d(?:\.\d+)?"
_SAMPLES = re.compile(rf"samples_(?P<task>.+)_(?P<time>{_TIME})\.jsonl(\.gz)?")
_RESULTS = re.compile(rf".*_(?P<time>{_TIME})\.json")
# The keys of a line that are no metric, for older logs that do not list their metrics.
_OTHER_KEYS = re.compile(r"doc_id|doc|target|arguments|resps|filtered_resps|filter|\w+_hash")
# The directions of the harness's own metrics, for samples that come without their results.
_HIGHER_IS_BETTER = dict.fromkeys(
    ["acc", "acc_norm", "acc_mutual_info", "acc_bytes", "exact_match"], True
) | {"perplexity": False}


def knows(head: bytes, file: InputFile) -> bool:
    if _is_results(head):
        return b'"group_subtasks"' in head
    # Early versions wrote a list in place of lines.
    start = head if re.match(rb'\s*\[\s*\{\s*"doc_id"', head) else head.lstrip().partition(b"\n")[0]
    # A very long document may push the other keys beyond the head.
    has_responses = b'"filtered_resps"' in start or (
        len(start) == len(head) and _SAMPLES.fullmatch(file.path.name)
    )
    return start.lstrip(b"[ \r\n").startswith(b"{") and b'"doc_id"' in start and bool(has_responses)


def _is_results(head: bytes) -> bool:
    return bool(re.match(rb'\s*\{\s*"results"', head))


def by_products(paths: Sequence[Path], metrics: Collection[str]) -> Iterator[Path]:
    """The results that have their samples beside them."""
    runs = {
        (path.parent, found["time"]) for path in paths if (found := _SAMPLES.fullmatch(path.name))
    }
    for path in paths:
        if (found := _RESULTS.fullmatch(path.name)) and (path.parent, found["time"]) in runs:
            yield path


def read(file: InputFile, content: Path, layout: RecordLayout) -> Log:
    if _is_results(head := read_bytes(content, 100)):
        raise NoRecords(
            "these results of lm-evaluation-harness are averages. Give the samples_*.jsonl that "
            "it writes beside them with --log_samples."
        )
    is_list = head.lstrip().startswith(b"[")
    if is_list:
        first = parse_json(decode(read_bytes(content)))[0]
    else:
        first = parse_json(decode(next(blocks(content)).data.lstrip().partition(b"\n")[0]), line=1)
    named = _SAMPLES.fullmatch(file.path.name)
    task = named["task"] if named else ""
    results = _results(file.path.parent, named["time"]) if named else {}

    listed = first.get("metrics") or [
        key
        for key in first
        if not _OTHER_KEYS.fullmatch(key) and (layout.is_metric(key) or not layout.needs(key))
    ]
    # A metric of the whole corpus logs its ingredients, such as a reference and a translation.
    plain = [name for name in listed if not isinstance(first.get(name), list | dict)]
    read_rows = read_document if is_list else read_lines
    frames: list[pl.DataFrame] = []
    header: dict[str, None] = {}
    for batch in read_rows(content, layout.for_harness(["doc_id", "filter"], plain)):
        frames.append(batch.frame)
        header |= dict.fromkeys(batch.header)
    frame = pl.concat(frames, how="diagonal_relaxed")

    metrics = [spec for name in plain if (spec := _spec(name, task, results, frame))]
    for spec in (spec for spec in metrics if spec.log):
        # The line holds a log-likelihood. The harness reports exp(-mean), a geometric mean.
        frame = frame.with_columns((-frame[spec.name].cast(pl.Float64, strict=False)).exp())
    left_out = [name for name in listed if name not in [spec.name for spec in metrics]]
    frame = frame.drop(left_out, strict=False)
    frame = frame if "scene" in first else frame.with_columns(scene="doc_id")
    place = partial(_place, content, is_list)
    reader = frame_reader(frame, place, [name for name in header if name not in left_out])
    fields = _fields(file.path, task, named["time"], results) if named else {}
    return Log(
        _without_scores(task, left_out, bool(metrics), layout) or reader,
        # Someone may have added such columns to the lines.
        {name: value for name, value in fields.items() if name not in first},
        Conventions(tuple(metrics), variants=("filter",)),
        {"no_item_scores": left_out},
    )


def _fields(path: Path, task: str, time: str, results: dict[str, Any]) -> dict[str, str]:
    arguments = results.get("config", {}).get("model_args", "")
    return {
        "model": results.get("model_name") or path.resolve().parent.name,
        "task": task,
        "timestamp": time,
        "model_args": arguments if isinstance(arguments, str) else json.dumps(arguments),
        "num_fewshot": str(results.get("n-shot", {}).get(task, "")),
    }


def _spec(name: str, task: str, results: dict[str, Any], frame: pl.DataFrame) -> MetricSpec | None:
    """None for a metric whose figure is not the mean of its lines. A perplexity is `log`."""
    entries = results.get("configs", {}).get(task, {}).get("metric_list", ())
    stated = next((entry.get("aggregation") for entry in entries if entry["metric"] == name), None)
    aggregation = stated or ("perplexity" if name == "perplexity" else "mean")
    is_known = aggregation in ("mean", "nanmean", "perplexity")
    if name not in frame or not (is_known or _is_mean(frame, name, results["results"][task])):
        return None
    directions = results.get("higher_is_better", {}).get(task, {})
    is_higher = (_HIGHER_IS_BETTER | directions).get(name)
    if is_higher is None and len(directions) == 1 and directions.keys().isdisjoint(frame.columns):
        # HumanEval declares the function pass_at_k, and logs its results as pass@1 and so on.
        (is_higher,) = directions.values()
    return MetricSpec(
        name,
        direction=None if is_higher is None else "higher" if is_higher else "lower",
        log=aggregation == "perplexity",
    )


def _results(folder: Path, time: str) -> dict[str, Any]:
    """With `--output_path out.json`, the file is out_TIME.json."""
    for path in itertools.chain([folder / f"results_{time}.json"], folder.glob(f"*_{time}.json")):
        with suppress(FileNotFoundError):
            return _parsed(path, path.stat().st_mtime_ns)
    return {}


@lru_cache(maxsize=1)
def _parsed(path: Path, version: int) -> dict[str, Any]:
    """A run's tasks share this file. Parsed once, 400 tasks are read 3.4 times as fast."""
    try:
        return parse_json(decode(read_bytes(path)))
    except Unreadable as error:
        raise RpxError("its results, {}, {}: {}".format(path.name, *error.args)) from None


def _is_mean(frame: pl.DataFrame, metric: str, reported: dict[str, Any]) -> bool:
    """Whether an aggregation of the task's own gives the mean of the lines, under each filter."""
    filters = frame["filter"] if "filter" in frame else pl.repeat("none", frame.height, eager=True)
    means = pl.DataFrame({"filter": filters, "value": frame[metric].cast(pl.Float64, strict=False)})
    return all(
        isinstance(figure := reported.get(f"{metric},{name}"), int | float)
        and mean is not None
        and math.isclose(figure, mean)
        for name, mean in means.group_by("filter").mean().rows()
    )


def _place(content: Path, is_list: bool, row: int) -> str:
    lines = (
        number
        for block in blocks(content)
        for number, line in enumerate(block.data.split(b"\n"), block.first_line)
        if line.strip()
    )
    return f"row {row + 1}" if is_list else f"line {next(itertools.islice(lines, row, None))}"


def _without_scores(
    task: str, left_out: Sequence[str], has_others: bool, layout: RecordLayout
) -> RpxError | None:
    """The fault of a log that has no scores, or not those that are asked for."""
    protocol = layout.protocol
    asked = {
        column_key(name)
        for name in (*protocol.named_metrics, *(spec.name for spec in protocol.metrics))
    }
    asked |= {keys[0] for name in list(asked) if len(keys := layout.alternatives(name)) == 1}
    problem = (
        "the harness computes {} from all the documents together, so there is no score for a "
        "single one, and no interval."
    )
    if refused := [name for name in left_out if column_key(name) in asked]:
        return RpxError(
            f"{problem.format(listing(refused))} Choose another metric, or leave the task out with "
            f"{spelled('exclude', {'task': task or 'NAME'})}."
        )
    return None if has_others else NoRecords(problem.format(listing(left_out)))
