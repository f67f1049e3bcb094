"""The `cube.rpx` accessor. Each method calls the function of the same name on the cube."""

from collections.abc import Callable
from types import MethodType
from typing import Any

import xarray as xr

import rpx_xr

ANALYSES = (
    "analyze",
    "bootstrap",
    "bootstrap_distribution",
    "check",
    "compare",
    "influence",
    "jedi",
    "means",
    "mixed_design",
    "permutation_test",
    "phi",
    "scenes_needed",
    "standardise",
    "summarize",
    "transitions",
)


class _Forward:
    """A method that calls the package's function of a name, and shows that function's help.

    The function is looked up on use. This module is imported as soon as xarray is, which may be in
    the middle of importing the very module that defines it.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, accessor: "RpxAccessor | None", owner: type) -> Callable[..., Any]:
        function = getattr(rpx_xr, self._name)
        return MethodType(function, accessor._cube) if accessor else function


@xr.register_dataarray_accessor("rpx")
class RpxAccessor:
    """The analyses of rpx_xr as methods of a cube, such as `cube.rpx.summarize()`."""

    def __init__(self, cube: xr.DataArray) -> None:
        self._cube = cube


for _name in ANALYSES:
    setattr(RpxAccessor, _name, _Forward(_name))
