"""Handing the blocks of dask arrays to this thread as they finish, so that none are gathered."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any

from dask.callbacks import Callback
from dask.core import flatten
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from rpx_xr.analysis.schedule import active_client, compute
from rpx_xr.progress import progress

Sink = Callable[[int, Any], None]


class _Parcel:
    """A block that can be taken away while the scheduler still holds the task's result."""

    def __init__(self, block: Any) -> None:
        self.block = block


def stream_blocks(streams: Sequence[tuple[Any, Sink]], description: str) -> None:
    """Compute all the arrays in one graph, calling each one's sink with (block number, block)."""
    name = f"save-{uuid.uuid4().hex}"
    tasks: dict[Any, Any] = {}
    waiting: dict[Any, tuple[Sink, int]] = {}
    for array, sink in streams:
        for number, block_key in enumerate(flatten(array.__dask_keys__())):
            key = (name, len(tasks))
            tasks[key] = (_Parcel, block_key)
            waiting[key] = (sink, number)
    keys = list(tasks)
    tasks[name] = (list, keys)
    graph = HighLevelGraph.from_collections(name, tasks, [array for array, _ in streams])

    def deliver(key: Any, parcel: _Parcel, *_: Any) -> None:
        if key in waiting:
            sink, number = waiting.pop(key)
            sink(number, parcel.block)
            parcel.block = None

    client = active_client()
    if client is None:
        with Callback(posttask=deliver):
            parcels = compute(Delayed(name, graph), description)
        # A scheduler need not call back.
        for key, parcel in zip(keys, parcels, strict=True):
            deliver(key, parcel)
        return

    from distributed import as_completed

    futures = client.get(graph.cull(set(keys)), keys, sync=False)
    try:
        with progress(description) as report:
            for future in as_completed(futures):
                deliver(future.key, future.result())
                future.release()
                report(1 - len(waiting) / len(keys))
    finally:
        client.cancel([future for future in futures if future.key in waiting])
