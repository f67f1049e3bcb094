"""Choosing chunks: a task for every worker, each short and small."""

import math
from collections.abc import Hashable, Mapping

from rpx_xr.analysis.old.part import CORE
from rpx_xr.analysis.old.view import View
from rpx_xr.analysis.schedule import worker_count
from rpx_xr.errors import RpxError, check_count, listing, nearest

# A task this long still lets Ctrl-C through promptly, and loses little when a worker dies.
TASK_SECONDS = 1.5
# Work shorter than this is not worth handing to another thread.
SPLIT_SECONDS = 0.015
TASK_BYTES = 2**26


def n_tasks(seconds: float) -> int:
    """How many tasks a job of about this length should make."""
    workers = max(1, min(worker_count(), int(seconds / SPLIT_SECONDS)))
    return workers * math.ceil(seconds / workers / TASK_SECONDS) or 1


def run_chunks(
    view: View, seconds: float, *, result_bytes: int = 0, across: tuple[str, ...] = ()
) -> dict[Hashable, int]:
    """Chunks of runs that each take about `seconds` and leave `result_bytes`."""
    sizes = {dim: size for dim, size in view.run_sizes.items() if dim not in across}
    n_runs = math.prod(sizes.values())
    run_bytes = 8 * math.prod(view.values.sizes[dim] for dim in (*across, *CORE)) + result_bytes
    room = max(1, min(TASK_BYTES // run_bytes, math.ceil(n_runs / n_tasks(n_runs * seconds))))
    chunks = {}
    # Runs of one task share their draws, so tasks are divided first.
    for dim in sorted(sizes, key=lambda dim: dim == "task"):
        chunks[dim] = math.ceil(sizes[dim] / math.ceil(sizes[dim] / room))
        room = max(1, room // chunks[dim])
    return chunks


def overridden(
    chunks: Mapping[Hashable, int], wanted: Mapping[str, int] | None, sizes: Mapping[Hashable, int]
) -> dict[Hashable, int]:
    """`chunks` with the user's choices, in which −1 is a whole dimension."""
    if wanted is not None and not isinstance(wanted, Mapping):
        raise RpxError(f"chunks must map dimensions to sizes, as {{'draw': 5000}}, not {wanted!r}.")
    chosen = dict(chunks)
    for dim, size in (wanted or {}).items():
        if dim not in chunks:
            raise RpxError(
                f"chunks can divide {listing(chunks)}, not {dim!r}.{nearest(dim, chunks)}"
            )
        if size != -1:
            check_count(f"chunks[{dim!r}]", size, 1)
        chosen[dim] = sizes[dim] if size == -1 else min(size, sizes[dim])
    return chosen
