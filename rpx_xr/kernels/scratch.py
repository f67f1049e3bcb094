"""Working arrays that a thread uses again and again.

dask's worker processes hand freed memory straight back to the system, and fetching it anew for each
tile of resamples would cost them twice as much as the arithmetic.
"""

import math
import threading

import numpy as np
from numpy.typing import DTypeLike

KEEP_BYTES = 2**25

_buffers = threading.local()


def scratch(name: str, shape: tuple[int, ...], dtype: DTypeLike = float) -> np.ndarray:
    """An unset array, valid until this thread next asks for the same name."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size > KEEP_BYTES:
        return np.empty(shape, dtype)
    kept = vars(_buffers)
    if name not in kept or len(kept[name]) < size:
        kept[name] = np.empty(size, np.uint8)
    return np.ndarray(shape, dtype, kept[name])
