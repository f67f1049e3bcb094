"""Figures for a paper. Each draws on `ax`, or on a new figure one column wide, and returns it."""

from rpx_xr.report.figures.mean_ranks import mean_ranks
from rpx_xr.report.figures.phases import changes, jedi_by_phase, means
from rpx_xr.report.figures.rankings import differences, leaderboard
from rpx_xr.report.figures.robustness import robustness
from rpx_xr.report.figures.scenes import scene_map
from rpx_xr.report.figures.sensitivity import elasticities, sobol
from rpx_xr.report.figures.transitions import transitions

__all__ = [
    "changes",
    "differences",
    "elasticities",
    "jedi_by_phase",
    "leaderboard",
    "mean_ranks",
    "means",
    "robustness",
    "scene_map",
    "sobol",
    "transitions",
]
