"""The one path from any table to the cube."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from rpx_xr._version import __version__
from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.io.readers.files import file_source, on_disk, sha256
from rpx_xr.io.readers.memory import memory_source
from rpx_xr.io.records.cube import build_cube
from rpx_xr.io.records.grouping import group_rows, no_rows
from rpx_xr.io.records.groups import Groups, collect_groups
from rpx_xr.io.records.layout import column_key
from rpx_xr.io.records.origin import describe_inputs, warn_of_lost_runs
from rpx_xr.io.records.request import Request, make_request
from rpx_xr.io.records.source import Source
from rpx_xr.io.records.tasks import split_tasks
from rpx_xr.progress import progress
from rpx_xr.protocol import MetricSpec, Protocol
from rpx_xr.protocol.protocol import with_rules
from rpx_xr.protocol.values import within
from rpx_xr.provenance import to_json

if TYPE_CHECKING:
    import xarray as xr


def from_records(
    records: Any,
    *,
    metrics: Sequence[str | MetricSpec] | None = None,
    protocol: Protocol | str | os.PathLike[str] | None = None,
    phases: Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    missing: str = "raise",
    shards: bool = False,
) -> "xr.DataArray":
    """The cube of cell means (model, task, scene, phase, metric) from records in memory.

    Parameters
    ----------
    records
        Dicts, a dict of columns, or a pandas, polars or Arrow table. A row has a `scene` or
        `scene_id`, a `phase` and the metrics; `model`, `task`, `difficulty` or `tier`, and
        `cluster` are optional.
    metrics
        The metrics of every task. By default, the protocol's vector for each task, else the
        columns that the catalogue knows.
    protocol
        A `Protocol` or the path of its TOML file. The default is RPX's.
    phases
        The phases of every task, in order.
    columns
        The column for a role or a metric, as ``{"scene": "dataset"}``.
    bounds
        The best and the worst value of a metric, as ``{"smape": (0, 200)}``.
    missing
        "raise", or "drop" to count and leave out rows with an empty or non-finite value.
    shards
        Whether several files may hold rows of the same cell.
    """
    request = make_request(
        metrics=metrics,
        protocol=protocol,
        phases=phases,
        columns=columns,
        bounds=bounds,
        missing=missing,
        shards=shards,
    )
    return _to_cube(_read_groups([memory_source(records)], [1], request), [(None, None)], request)


def read_files(named: Sequence[Path], **options: Any) -> "xr.DataArray":
    """The cube from the files that `expand_paths` lists, given all options of `from_records`."""
    request = make_request(**options)
    with ExitStack() as stack:
        files = [stack.enter_context(on_disk(path)) for path in named]
        hashing = ThreadPoolExecutor(1)
        stack.callback(hashing.shutdown, cancel_futures=True)
        hashes = [hashing.submit(sha256, file) for file in files]
        sources = [file_source(path, file) for path, file in zip(named, files, strict=True)]
        groups = _read_groups(sources, [file.stat().st_size for file in files], request)
        # A name that is not valid Unicode could not be written to a report.
        names = [str(path).encode(errors="backslashreplace").decode() for path in named]
        digests = [digest.result() for digest in hashes]
        return _to_cube(groups, list(zip(names, digests, strict=True)), request)


def _read_groups(sources: list[Source], sizes: list[int], request: Request) -> Groups:
    parts: list[pl.DataFrame] = []
    seen: set[str] = set()
    edges = np.cumsum([0, *sizes]) / max(sum(sizes), 1)
    with progress("Reading") as report:
        for at, source in enumerate(sources):
            span = edges[at : at + 2]
            part, header = group_rows(
                source,
                request.layout,
                lambda share, span=span: report(float(np.interp(share, (0, 1), span))),  # type: ignore[misc]
            )
            parts.append(part)
            seen.update(map(column_key, header))
    groups = collect_groups(sources, request.layout, parts)
    for at in np.setdiff1d(np.arange(len(sources)), groups.source):
        # Only empty rows, or rows of JSON with none of our keys.
        record = sources[at].record(request.layout, 0)
        with within(record.place):
            request.layout.check_header(list(record.fields))
        raise no_rows(sources[at])
    _check_named_columns(groups, seen, request)
    return groups


def _check_named_columns(groups: Groups, seen: set[str], request: Request) -> None:
    """A column that the caller names must exist. A protocol's may give way to the usual name."""
    for role, column in {**request.protocol.columns, **request.metric_columns}.items():
        stand_in = role not in request.options["columns"] and request.layout.roles(seen).get(role)
        if column_key(column) not in seen and not stand_in:
            header = list(groups.record(0).fields)
            raise RpxError(
                f"{groups.sources[0].name}: there is no column {column!r}, which is named as the "
                f"{role}.{nearest(column, header)} The columns are {listing(header, 40)}."
            )


def _to_cube(
    groups: Groups, files: Sequence[tuple[str | None, str | None]], request: Request
) -> "xr.DataArray":
    parts, fate = split_tasks(groups, request)
    cube = build_cube(groups, parts, shards=request.options["shards"])
    warn_of_lost_runs(groups, fate)
    protocol = with_rules(request.protocol, {part.name: part.rules for part in parts})
    cube.attrs = {
        "inputs": to_json(describe_inputs(groups, fate, files)),
        "protocol": to_json(protocol.to_dict()),
        "read_options": to_json(request.options),
        "rpx_xr_version": __version__,
    }
    return cube
