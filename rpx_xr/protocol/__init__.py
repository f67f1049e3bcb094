"""Metric bounds and benchmark protocols. Nothing here imports an array library."""

from rpx_xr.protocol.metrics import (
    UNIT_SLACK,
    MetricSpec,
    find_metric,
    known_metrics,
    register_metric,
)
from rpx_xr.protocol.protocol import Protocol, Task, load_protocol

__all__ = [
    "UNIT_SLACK",
    "MetricSpec",
    "Protocol",
    "Task",
    "find_metric",
    "known_metrics",
    "load_protocol",
    "register_metric",
]
