"""Handing the blocks of dask arrays to this thread as they finish, so that none are gathered."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any

import dask
from dask.callbacks import Callback
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph

from rpx_xr.analysis.schedule import active_client, cluster_errors, on_threads, scheduler_is_set
from rpx_xr.progress import progress


def stream(arrays: Sequence[Any], sink: Callable[[int, int, Any], None]) -> None:
    """Compute the arrays in one graph, and call `sink(array's number, block's number, block)`."""
    name = f"save-{uuid.uuid4().hex}"
    tasks: dict[Any, Any] = {}
    for number, array in enumerate(arrays):
        for block, key in enumerate(flatten(array.__dask_keys__())):
            tasks[name, number, block] = (_boxed, key)
    keys, waiting = list(tasks), set(tasks)
    graph = HighLevelGraph.from_collections(name, tasks, arrays).cull(set(keys))

    with progress("Saving") as report:

        def deliver(key: Any, box: list[Any], *_: Any) -> None:
            if key in waiting:
                waiting.remove(key)
                sink(key[1], key[2], box.pop())
                report(1 - len(waiting) / len(keys))

        client = active_client()
        if client is None:
            get = dask.base.get_scheduler() if scheduler_is_set() else on_threads
            boxes = get(
                graph, keys, callbacks=[*Callback.active, (None, None, None, deliver, None)]
            )
            # A scheduler need not call back.
            for key, box in zip(keys, boxes, strict=True):
                deliver(key, box)
            return

        from distributed import as_completed

        with cluster_errors(client):
            futures = client.get(graph, keys, sync=False)
            try:
                for future in as_completed(futures):
                    deliver(future.key, list(future.result()))
                    future.release()
            finally:
                client.cancel([future for future in futures if future.key in waiting])


def _boxed(block: Any) -> list[Any]:
    """A block that can be taken away while the scheduler still holds the task's result."""
    return [block]
