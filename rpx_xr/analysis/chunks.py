"""Sharing work out: a piece for every worker, each short and small.

Work is counted in values × resamples. Nothing here changes a result.
"""

import math
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import dask
import numpy as np

from rpx_xr.analysis.schedule import compute, one_blas_thread, scheduler_is_set, worker_count
from rpx_xr.errors import RpxError, check_count, listing, nearest

Item = TypeVar("Item")
Found = TypeVar("Found")

# Less work than this is not worth handing to a thread.
LEAST_WORK = 10**8
# This takes about a second, which lets Ctrl-C through and loses little when a worker dies.
MOST_WORK = 10**10
# However small a run, a pass over it is the work of this many values more.
RUN_WORK = 1000
# The values in one chunk: 64 MB.
MOST_VALUES = 2**23
# `_hold_heap` frees enough bytes for a batch's arrays. It asks for them in small blocks, since
# glibc takes a block above 128 KiB from outside the heap.
HELD_BYTES, HEAP_BLOCK = 80 * 10**6, 10**5

_thread = threading.local()


def _is_on_worker() -> bool:
    return getattr(_thread, "busy", False)


def free_workers() -> int:
    """How many workers `map_on_workers` would use from here."""
    return 1 if _is_on_worker() else worker_count()


def n_pieces(work: float) -> int:
    """How many pieces this much work should make."""
    workers = max(1, min(free_workers(), int(work / LEAST_WORK)))
    return workers * math.ceil(work / workers / MOST_WORK) or 1


def slices(length: int, most: int) -> list[slice]:
    """Nearly equal slices, each of at most this size."""
    n_slices = math.ceil(length / max(most, 1))
    return [
        slice(place * length // n_slices, (place + 1) * length // n_slices)
        for place in range(n_slices)
    ]


def run_chunks(
    sizes: Mapping[Hashable, int], run_values: int, passes: float, wanted: Mapping[str, int]
) -> dict[Hashable, int]:
    """Chunks of runs that each have `run_values`, and take so many `passes` over them."""
    n_runs = math.prod(sizes.values())
    runs_per_chunk = math.ceil(n_runs / n_pieces(n_runs * (run_values + RUN_WORK) * passes))
    runs_per_chunk = max(1, min(MOST_VALUES // run_values, runs_per_chunk))
    chunks = {}
    # Runs of one task share their draws, so tasks are divided first.
    for dim in sorted(sizes, key=lambda dim: dim == "task"):
        size = wanted.get(str(dim), math.ceil(sizes[dim] / math.ceil(sizes[dim] / runs_per_chunk)))
        chunks[dim] = sizes[dim] if size == -1 else min(size, sizes[dim])
        runs_per_chunk = max(1, runs_per_chunk // chunks[dim])
    return chunks


def checked_chunks(chunks: Mapping[str, int] | None, dims: Sequence[Hashable]) -> dict[str, int]:
    """The user's `chunks`, in which −1 is a whole dimension."""
    if chunks is not None and not isinstance(chunks, Mapping):
        raise RpxError(f"chunks must map dimensions to sizes, as {{'draw': 5000}}, not {chunks!r}.")
    for dim, size in (chunks or {}).items():
        if dim not in dims:
            raise RpxError(f"chunks can divide {listing(dims)}, not {dim!r}.{nearest(dim, dims)}")
        if size != -1:
            check_count(f"chunks[{dim!r}]", size, 1)
    return dict(chunks or {})


@contextmanager
def working() -> Iterator[None]:
    """The setting in which kernels run. They mark what is unavailable by letting NaN through."""
    _hold_heap()
    with one_blas_thread(), np.errstate(all="ignore"):
        yield


def _hold_heap() -> None:
    """Give this thread free memory that its arrays use again and again.

    dask's worker processes set glibc to hand freed memory straight back to the system, and fetching
    it anew for each array costs more than the arithmetic. But glibc hands back only the top of a
    heap, so the gap below one block that is kept stays, and is used first. Only what is used of it
    takes real memory. Under that setting, 10,000 resamples of 300 runs × 100 scenes × 3 phases × 4
    metrics are 3.8 times as fast (0.7 s against 2.7 s).
    """
    if not hasattr(_thread, "top_block"):
        blocks = [np.empty(HEAP_BLOCK, np.uint8) for _ in range(HELD_BYTES // HEAP_BLOCK)]
        _thread.top_block = blocks[-1]


def on_worker(function: Callable[..., Found], *arguments: object, **options: object) -> Found:
    """Call a function as one piece of work, which `map_on_workers` does not divide again."""
    before, _thread.busy = _is_on_worker(), True
    try:
        with working():
            return function(*arguments, **options)
    finally:
        _thread.busy = before


def map_on_workers(
    function: Callable[[Item], Found], items: Sequence[Item], description: str
) -> list[Found]:
    """The function of each item, on dask's workers; in turn if this is already on one."""
    if _is_on_worker() or (len(items) <= 1 and not scheduler_is_set()):
        with working():
            return [function(item) for item in items]
    calls = (partial(on_worker, function, item) for item in items)
    pieces = tuple(dask.delayed(call, pure=False, traverse=False)() for call in calls)
    return list(compute(pieces, description))
