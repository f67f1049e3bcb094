"""Safe calls into the NetCDF library, and their division into blocks."""

import itertools
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import netCDF4

Region = tuple[slice, ...]

_lock = threading.RLock()
_abandoned: list[netCDF4.Dataset] = []


@contextmanager
def library() -> Iterator[Callable[[], None]]:
    """Enter the library, which is not thread-safe, and which must not be interrupted.

    netCDF4 swallows a KeyboardInterrupt, and one inside xarray leaves its lock held for ever. So a
    signal waits until the block ends, or calls the function that is yielded.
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


def close_when_free(file: netCDF4.Dataset) -> None:
    """Close a file from the garbage collector, which could deadlock if it waited for its turn."""
    _abandoned.append(file)
    if _lock.acquire(blocking=False):
        try:
            while _abandoned:
                _abandoned.pop().close()
        finally:
            _lock.release()


def regions(shape: Sequence[int], block: Sequence[int]) -> list[Region]:
    """The blocks that tile an array, in row-major order."""
    edges = (
        [slice(start, min(start + step, size)) for start in range(0, size, step or 1)]
        for size, step in zip(shape, block, strict=True)
    )
    return list(itertools.product(*edges))
