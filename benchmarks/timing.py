"""What the benchmarks share: timing a call or a process, and printing a table."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

COMMAND = [sys.executable, "-m", "rpx_xr"]


class Usage(NamedTuple):
    seconds: float
    megabytes: float


def best_time(call: Callable[[], object], repeats: int = 3) -> float:
    """The least wall time of `repeats` calls, in seconds."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def run_process(arguments: Sequence[object], repeats: int = 1) -> Usage:
    """The wall time and peak resident memory of the quickest of `repeats` runs of a process."""
    usages = []
    for _ in range(repeats):
        # A child's peak starts at its parent's, so a small process stands between the two.
        output = subprocess.run(
            [sys.executable, __file__, *map(str, arguments)], capture_output=True, text=True
        )
        if output.returncode:
            raise RuntimeError(f"{arguments} failed:\n{output.stderr}")
        usages.append(Usage(*map(float, output.stdout.split())))
    return min(usages)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, a row at a time, so that a long study shows its progress."""
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


if __name__ == "__main__":
    started = time.perf_counter()
    child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    unit = 1 if sys.platform == "darwin" else 1024
    print(time.perf_counter() - started, usage.ru_maxrss * unit / 1e6)
    sys.exit(status != 0)
