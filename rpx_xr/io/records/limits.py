"""The largest input that is read. Each limit is checked before the memory is taken."""

import math
from collections.abc import Mapping

from rpx_xr.errors import RpxError

MAX_CUBE_VALUES = 100_000_000
MAX_PHASES = 64
MAX_METRICS = 128
MAX_TASKS = 10_000
MAX_LABEL_LENGTH = 1000
MAX_SHEET_CELLS = 50_000_000
MAX_JSON_DEPTH = 100
MAX_LINE_BYTES = 64 * 2**20


def check_cube_size(sizes: Mapping[str, int]) -> None:
    """Refuse a cube with these sizes of its dimensions, if it is too large to build."""
    total = math.prod(sizes.values())
    if total > MAX_CUBE_VALUES:
        shape = " × ".join(f"{size:,} {name}{'s' * (size != 1)}" for name, size in sizes.items())
        raise RpxError(
            f"The cube would hold {total:,} values ({shape}), above the limit of "
            f"{MAX_CUBE_VALUES:,}. Check that no frame or row index is being read as a label, or "
            "read fewer tasks or models at a time."
        )
