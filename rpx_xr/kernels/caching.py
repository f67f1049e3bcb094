"""A cached property that workers can compute at the same time."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

Found = TypeVar("Found")


class cached_property(functools.cached_property[Found]):
    """Before Python 3.12, the library's has one lock for all instances, so threads take turns."""

    def __init__(self, func: Callable[[Any], Found]) -> None:
        super().__init__(func)
        self.lock = nullcontext()
