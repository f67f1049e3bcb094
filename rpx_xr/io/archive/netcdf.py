"""Safe calls into the NetCDF library, and the blocks in which large variables pass through it."""

import itertools
import math
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import dask.array
import netCDF4
import numpy as np

Region = tuple[slice, ...]

# A block takes about a tenth of a second to compress, so Ctrl-C waits no longer for one.
BLOCK_BYTES = 4 * 2**20

_lock = threading.RLock()
_waiting_to_close: list[Callable[[], None]] = []


@contextmanager
def library() -> Iterator[Callable[[], None]]:
    """Enter the library, which is not thread-safe, and which must not be interrupted.

    netCDF4 swallows a KeyboardInterrupt, and one inside xarray leaves its lock held for ever. So
    Ctrl-C and SIGTERM wait until the `with` block ends, or calls the function that is yielded.
    """
    waiting: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    handlers = {int(n): handler for n in numbers if callable(handler := signal.getsignal(n))}

    def allow_signals() -> None:
        while waiting:
            handlers[number := waiting.pop()](number, None)

    with _lock, ExitStack() as undo:
        undo.callback(allow_signals)
        for number, handler in handlers.items():
            undo.callback(signal.signal, number, handler)
            signal.signal(number, lambda number, _: waiting.append(number))
        # Blocks are read and written whole, so a cache would only hold a copy of each variable.
        undo.callback(netCDF4.set_chunk_cache, *netCDF4.get_chunk_cache())
        netCDF4.set_chunk_cache(1)
        yield allow_signals


def close_when_free(close: Callable[[], None]) -> None:
    """Close a file from the garbage collector, which could deadlock if it waited for its turn."""
    _waiting_to_close.append(close)
    if _lock.acquire(blocking=False):
        try:
            with library():
                while _waiting_to_close:
                    _waiting_to_close.pop()()
        finally:
            _lock.release()


def block_shape(values: np.ndarray) -> tuple[int, ...]:
    """A shape of at most BLOCK_BYTES. Leading axes are cut first, so a model's cells stay close."""
    block = list(values.shape)
    while math.prod(block) > 1 and math.prod(block) * values.itemsize > BLOCK_BYTES:
        axis = next(axis for axis, size in enumerate(block) if size > 1)
        block[axis] = math.ceil(block[axis] / 2)
    return tuple(block)


def regions(shape: Sequence[int], block: Sequence[int]) -> list[Region]:
    """The blocks that tile an array, in row-major order."""
    edges = (
        [slice(start, min(start + step, size)) for start in range(0, size, step or 1)]
        for size, step in zip(shape, block, strict=True)
    )
    return list(itertools.product(*edges))


@dataclass
class BlockSource:
    """An array whose values come from a function, one region at a time."""

    read: Callable[[Region], np.ndarray]
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, region: Region) -> np.ndarray:
        return self.read(region)

    def to_dask(self, block: tuple[int, ...], name: str | bool = False) -> Any:
        """A dask array. By default its name is random."""
        meta = np.empty((0,) * self.ndim, self.dtype)
        return dask.array.from_array(self, block, name=name, fancy=False, meta=meta)
