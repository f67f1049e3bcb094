"""Running dask graphs: on threads by default, or on the scheduler that the user has set up."""

import asyncio
import functools
import logging
import multiprocessing
import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import dask
import dask.threaded
from dask.callbacks import Callback
from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController

from rpx_xr.errors import RpxError, import_extra
from rpx_xr.progress import progress

Lazy = TypeVar("Lazy")
# A scheduler that is up answers in milliseconds, so this is ample on any network.
CONNECT_SECONDS = 3
LOST = "The dask scheduler has closed, or the connection to it was lost. Start it and try again."
_USE_SPAWN = "Start the process with multiprocessing.get_context('spawn')."

_IMPORTED_IN = os.getpid()
_this_thread = threading.local()


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """Compute on a running scheduler, whose `distributed.Client` is yielded."""
    distributed = import_extra("distributed", "distributed", "--scheduler")

    # A Client waits for ever at a port that listens and does not answer, so greet it first.
    async def greet() -> None:
        security = distributed.Security().get_connection_args("client")
        await (await distributed.comm.connect(address, CONNECT_SECONDS, **security)).close()

    try:
        asyncio.run(asyncio.wait_for(greet(), CONNECT_SECONDS))
        client = distributed.Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError, MemoryError) as error:
        raise RpxError(
            f"No dask scheduler answers at {address!r}. Start one with `dask scheduler`, and give "
            "its address as tcp://HOST:8786."
        ) from error
    # The client logs tracebacks when it loses the scheduler, which our own error says.
    log = logging.getLogger("distributed.client")
    level = log.level
    log.setLevel(logging.CRITICAL)
    try:
        with client:
            yield client
    finally:
        log.setLevel(level)


def scheduler_is_set() -> bool:
    """Whether the user chose a scheduler, as starting a `distributed.Client` does."""
    return dask.config.get("scheduler", None) is not None


def active_client() -> Any:
    """The `distributed.Client` that computations go to, or None."""
    if "distributed" not in sys.modules and not scheduler_is_set():
        return None  # Nobody can have made a client without importing it.
    try:
        client: Any = getattr(dask.base.get_scheduler(), "__self__", None)
    except RuntimeError as error:
        raise RpxError(f"dask cannot use the scheduler that it is set to: {error}") from error
    if not hasattr(client, "nthreads"):
        return None
    _check_connected(client)
    # A forked process inherits the client, but not the thread that does its talking.
    if multiprocessing.parent_process() is not None:
        answered = threading.Event()
        client.loop.add_callback(answered.set)
        if not answered.wait(CONNECT_SECONDS):
            raise RpxError(f"A forked process cannot use its parent's dask client. {_USE_SPAWN}")
    return client


def check_can_compute_later() -> None:
    """Refuse to make lazy results in a forked process, where their `compute` could hang for ever.

    They go to dask's own threads, and dask does not notice that a fork has left those behind.
    """
    is_child = multiprocessing.parent_process() is not None
    is_forked = is_child and multiprocessing.get_start_method(allow_none=True) == "fork"
    if (is_forked or os.getpid() != _IMPORTED_IN) and not scheduler_is_set():
        raise RpxError(
            f"A forked process cannot analyse a chunked cube on dask's threads. {_USE_SPAWN}"
        )


def _check_connected(client: Any) -> None:
    """Raise if the client has lost its scheduler."""
    if client.status != "running":
        raise RpxError(LOST)


@contextmanager
def cluster_errors(client: Any) -> Iterator[None]:
    """Turn the loss of the scheduler, or of every worker that tried a task, into an RpxError."""
    from distributed import KilledWorker  # an optional dependency
    from distributed.comm import CommClosedError

    try:
        yield
    except KilledWorker as error:
        raise RpxError(
            "The cluster's workers died on this job. Give them more memory, or use smaller chunks."
        ) from error
    except (CommClosedError, CancelledError) as error:
        raise RpxError(LOST) from error
    except Exception:
        _check_connected(client)
        raise


def worker_count() -> int:
    """How many tasks can run at once."""
    client = active_client()
    if client is None:
        return dask.config.get("num_workers", None) or CPU_COUNT
    with cluster_errors(client):
        # A cluster that is still starting has no workers yet.
        return sum(client.nthreads().values()) or CPU_COUNT


def on_threads(graph: Any, keys: Any, **options: Any) -> Any:
    """dask's threaded scheduler, with a pool of threads that belongs to the calling thread."""
    # A forked process inherits the pools without their threads, so it must make new ones.
    pools, key = vars(_this_thread), f"{worker_count()} threads of process {os.getpid()}"
    if key not in pools:
        pools[key] = ThreadPoolExecutor(worker_count())
    return dask.threaded.get(graph, keys, pool=dask.config.get("pool", pools[key]), **options)


def compute(lazy: Lazy, description: str) -> Lazy:
    """Compute a dask collection, or a tuple of them, with a progress bar."""
    with progress(description) as report:
        client = active_client()
        if client is None:

            def after_task(key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
                left = sum(len(state[stage]) for stage in ("ready", "waiting", "running"))
                report(len(state["finished"]) / (len(state["finished"]) + left))

            # dask's registry of callbacks is shared by all threads, so it is only read.
            # A callback is (start, start_state, pretask, posttask, finish).
            callbacks = [*Callback.active, (None, None, None, after_task, None)]
            scheduler = None if scheduler_is_set() else on_threads
            return dask.compute(lazy, scheduler=scheduler, callbacks=callbacks)[0]

        from distributed import as_completed, futures_of  # an optional dependency

        with cluster_errors(client):
            (started,) = dask.persist(lazy)
            futures = futures_of(started)
            try:
                for done, _ in enumerate(as_completed(futures), 1):
                    report(done / len(futures))
            except KeyboardInterrupt:
                client.cancel(futures)
                raise
            _check_connected(client)
            return dask.compute(started)[0]


_blas_lock = threading.Lock()
_blas_users = 0  # the tasks that are inside `one_blas_thread`
_blas_limit: Any = None  # the first one's limit, which knows what to restore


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
