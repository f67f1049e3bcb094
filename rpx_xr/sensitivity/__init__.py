"""Sensitivity analysis, of any vectorised model and of a cube's own scores."""

from rpx_xr.report.sensitivity import ranked, report, table
from rpx_xr.sensitivity.averages import conditional_expectation, expectation
from rpx_xr.sensitivity.cube_model import from_cube
from rpx_xr.sensitivity.inputs import GaussianCopula
from rpx_xr.sensitivity.local import local
from rpx_xr.sensitivity.model import Model
from rpx_xr.sensitivity.parameters import Parameter
from rpx_xr.sensitivity.scores import of_scores
from rpx_xr.sensitivity.sobol import sobol

__all__ = [
    "GaussianCopula",
    "Model",
    "Parameter",
    "conditional_expectation",
    "expectation",
    "from_cube",
    "local",
    "of_scores",
    "ranked",
    "report",
    "sobol",
    "table",
]
