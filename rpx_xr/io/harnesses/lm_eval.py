"""The logs of lm-evaluation-harness, as `--log_samples` writes them.

`samples_TASK_TIME.jsonl` has a line for each document and answer filter. Beside it,
`results_TIME.json` names the model, and gives each metric's direction and aggregate.
"""

import itertools
import json
import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import polars as pl

from rpx_xr.errors import RpxError, listing
from rpx_xr.io.harnesses.log import Log, frame_reader
from rpx_xr.io.paths import InputFile
from rpx_xr.io.readers.json_document import parse_json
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
    line = head.lstrip().partition(b"\n")[0]
    # A line with a very long document may go on beyond the head.
    is_cut = (
        line.startswith(b'{"doc_id"')
        and b"\n" not in head
        and bool(_SAMPLES.fullmatch(file.path.name))
    )
    is_sample = is_cut or (
        line.startswith(b"{")
        and b'"doc_id"' in line
        and b'"filtered_resps"' in line
        and not line.startswith(b'{"results"')
    )
    return is_sample or (b'"results"' in head[:40] and b'"group_subtasks"' in head)


def by_products(paths: Sequence[Path], metrics: Collection[str]) -> Iterator[Path]:
    """The results that have their samples beside them."""
    runs = {
        (path.parent, found["time"]) for path in paths if (found := _SAMPLES.fullmatch(path.name))
    }
    for path in paths:
        if (found := _RESULTS.fullmatch(path.name)) and (path.parent, found["time"]) in runs:
            yield path


def read(file: InputFile, content: Path, layout: RecordLayout) -> Log:
    if b'"results"' in read_bytes(content, 40):
        raise NoRecords(
            "these results of lm-evaluation-harness are averages. Give the samples_*.jsonl that "
            "it writes beside them with --log_samples."
        )
    first = _first_line(content)
    named = _SAMPLES.fullmatch(file.path.name)
    task = named["task"] if named else ""
    results = _results(file.path.parent, named["time"]) if named else {}
    fields = {}
    if named:
        model = results.get("model_name") or file.path.resolve().parent.name
        arguments = results.get("config", {}).get("model_args", "")
        fields = {"model": model, "task": task, "timestamp": named["time"]}
        fields |= {"model_args": arguments if isinstance(arguments, str) else json.dumps(arguments)}
        fields |= {"num_fewshot": str(results.get("n-shot", {}).get(task, ""))}
        # Someone may have added these columns to the lines.
        fields = {name: text for name, text in fields.items() if name not in first}

    listed = first.get("metrics") or [
        key
        for key in first
        if not (_OTHER_KEYS.fullmatch(key) or (layout.needs(key) and not layout.is_metric(key)))
    ]
    # A metric of the whole corpus logs its ingredients, such as a reference and a translation.
    numeric = [name for name in listed if isinstance(first.get(name), int | float | None)]
    batches = list(read_lines(content, layout.for_harness(["doc_id", "filter"], numeric)))
    frame = pl.concat((batch.frame for batch in batches), how="diagonal_relaxed")
    config = results.get("configs", {}).get(task, {})
    aggregations = {
        entry["metric"]: entry.get("aggregation")
        for entry in config.get("metric_list", ())
        if isinstance(entry.get("metric"), str)
    }
    directions = _HIGHER_IS_BETTER | results.get("higher_is_better", {}).get(task, {})

    metrics = []
    for name in numeric:
        aggregation = aggregations.get(name) or ("perplexity" if name == "perplexity" else "mean")
        if is_perplexity := aggregation == "perplexity":
            # The line holds a log-likelihood. The harness reports exp(-mean), a geometric mean.
            frame = frame.with_columns((-frame[name].cast(pl.Float64, strict=False)).exp())
        if (
            is_perplexity
            or aggregation in ("mean", "nanmean")
            or _is_mean(frame, name, results["results"][task])
        ):
            direction: Any = {True: "higher", False: "lower", None: None}[directions.get(name)]
            metrics.append(MetricSpec(name, direction=direction, log=is_perplexity))
    left_out = [name for name in listed if name not in [spec.name for spec in metrics]]
    if "scene" not in first:
        frame = frame.with_columns(scene="doc_id")
    others = [name for batch in batches for name in batch.header if name not in left_out]
    reader = frame_reader(frame.drop(left_out, strict=False), _places(content), others)

    fault = _without_scores(task, left_out, bool(metrics), layout)
    conventions = Conventions(tuple(metrics), variants=("filter",))
    return Log(fault or reader, fields, conventions, {"no_item_scores": left_out})


def _first_line(content: Path) -> dict[str, Any]:
    block = next(blocks(content))
    return parse_json(decode(block.data.lstrip().partition(b"\n")[0]), line=1)


def _results(folder: Path, time: str) -> dict[str, Any]:
    """With `--output_path out.json`, the file is out_TIME.json."""
    for path in itertools.chain([folder / f"results_{time}.json"], folder.glob(f"*_{time}.json")):
        with suppress(FileNotFoundError):
            return _parsed(path, path.stat().st_mtime_ns)
    return {}


@lru_cache(maxsize=1)
def _parsed(path: Path, version: int) -> dict[str, Any]:
    """The many tasks of one run share this file."""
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


def _places(content: Path) -> Callable[[int], str]:
    def place(row: int) -> str:
        lines = (
            number
            for block in blocks(content)
            for number, line in enumerate(block.data.split(b"\n"), block.first_line)
            if line.strip()
        )
        return f"line {next(itertools.islice(lines, row, None))}"

    return place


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
