"""Figures for a paper. Each draws on `ax`, or on a new figure one column wide, and returns it."""

from rpx_xr.report.figures.phases import jedi_by_phase, transitions
from rpx_xr.report.figures.rankings import differences, leaderboard
from rpx_xr.report.figures.scatter import robustness
from rpx_xr.report.figures.scenes import scene_map
from rpx_xr.report.figures.sensitivity import elasticities, sobol

__all__ = [
    "differences",
    "elasticities",
    "jedi_by_phase",
    "leaderboard",
    "robustness",
    "scene_map",
    "sobol",
    "transitions",
]
