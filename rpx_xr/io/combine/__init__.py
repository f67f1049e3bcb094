"""Joining cubes into the one that reading all their records at once would give.

`sources` makes the inputs alike, `trainings` settles which seeds stay, `merging` makes one cube of
several, `orders` puts its phases and metrics in order, and `attributes` joins their provenance.
`joining` calls these in turn.
"""

from rpx_xr.io.combine.joining import combine, combine_named
from rpx_xr.io.combine.sources import spelled_alike

__all__ = ["combine", "combine_named", "spelled_alike"]
