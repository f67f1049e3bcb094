"""Running dask graphs: on threads by default, or on the scheduler that the user has set up."""

import asyncio
import functools
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import dask
from dask.callbacks import Callback
from dask.system import CPU_COUNT
from dask.threaded import get
from threadpoolctl import ThreadpoolController

from rpx_xr.errors import RpxError, import_extra
from rpx_xr.progress import progress

Lazy = TypeVar("Lazy")
CONNECT_SECONDS = 3


def connect(address: str) -> Any:
    """A `distributed.Client` of a running scheduler."""
    distributed = import_extra("distributed", "distributed", "--scheduler")

    # A Client waits for ever at a port that listens and does not answer, so greet it first.
    async def greet() -> None:
        security = distributed.Security().get_connection_args("client")
        await (await distributed.comm.connect(address, CONNECT_SECONDS, **security)).close()

    try:
        asyncio.run(asyncio.wait_for(greet(), CONNECT_SECONDS))
        return distributed.Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError, MemoryError) as error:
        raise RpxError(
            f"No dask scheduler answers at {address!r}. Start one with `dask scheduler`, and give "
            "its address as tcp://HOST:8786."
        ) from error


def scheduler_is_set() -> bool:
    """Whether the user chose a scheduler, as starting a `distributed.Client` does."""
    return dask.config.get("scheduler", None) is not None


def active_client() -> Any:
    """The `distributed.Client` that computations go to, or None."""
    if "distributed" not in sys.modules and not scheduler_is_set():
        return None  # asking dask would import it, which takes longer than most analyses
    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if hasattr(owner, "nthreads") else None


def worker_count() -> int:
    """How many tasks can run at once."""
    client = active_client()
    # A cluster that is still starting has no workers yet.
    threads = sum(client.nthreads().values()) if client else dask.config.get("num_workers", None)
    return threads or CPU_COUNT


def compute(lazy: Lazy, description: str) -> Lazy:
    """Compute a dask collection, or a tuple of them, with a progress bar."""
    with progress(description) as report:
        client = active_client()
        if client is None:

            def count(key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
                left = sum(len(state[stage]) for stage in ("ready", "waiting", "running"))
                report(len(state["finished"]) / (len(state["finished"]) + left))

            with Callback(posttask=count):
                return dask.compute(lazy, scheduler=None if scheduler_is_set() else get)[0]

        from distributed import as_completed, futures_of

        (started,) = dask.persist(lazy)
        futures = futures_of(started)
        try:
            for done, _ in enumerate(as_completed(futures), 1):
                report(done / len(futures))
        except KeyboardInterrupt:
            client.cancel(futures)
            raise
        return dask.compute(started)[0]


_blas_lock = threading.Lock()
_blas_users = 0
_blas_limit: Any = None


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS to one thread inside a task, since dask already fills the cores.

    The limit belongs to the process, so the first task in sets it and the last one out lifts it.
    """
    global _blas_users, _blas_limit
    with _blas_lock:
        limit = _thread_pools().limit(limits=1, user_api="blas")
        _blas_limit = _blas_limit if _blas_users else limit
        _blas_users += 1
        # threadpoolctl lets no other thread lift OpenBLAS's limit until this one leaves a block.
        with _thread_pools().limit(limits=None):
            pass
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if _blas_users == 0:
                with _blas_limit:  # leaving it restores what the first task found
                    pass
