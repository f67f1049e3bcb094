"""Notes of the permutation test."""

from rpx_xr.notes import Kind

KINDS = {
    "one_cluster": Kind(
        "unavailable",
        "No test from one cluster",
        "The test needs two clusters. by='scene' treats the scenes as independent.",
    ),
}
