"""What a result records about its origin. Every attribute is text, so NetCDF can hold it.

| attribute        | on          | holds                                                      |
|------------------|-------------|------------------------------------------------------------|
| `inputs`         | cube        | JSON list, an item a file: `path`, `sha256` and row counts |
| `protocol`       | cube        | JSON: the protocol as used, with any override              |
| `read_options`   | cube        | JSON: the options of the read                              |
| `rpx_xr_version` | all         | the version that made the object                           |
| `options`        | results     | JSON: the options of the analysis                          |
| `seed`           | if resampled| what the random draws started from, in decimal digits      |

Results inherit the cube's attributes.
"""

import json
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from rpx_xr._version import __version__
from rpx_xr.errors import RpxError

CUBE_ATTRIBUTES = ("inputs", "protocol", "read_options")

Rng = int | np.integer | np.random.Generator | np.random.SeedSequence | None


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=lambda item: np.asarray(item).tolist())


def stamp(source: Mapping[Any, Any], *, seed: int | None = None, **options: Any) -> dict[str, str]:
    """The attributes of a result, from those of its cube and the options of the analysis."""
    attributes = {name: source[name] for name in CUBE_ATTRIBUTES if name in source}
    attributes |= {"rpx_xr_version": __version__, "options": to_json(options)}
    if seed is not None:
        attributes["seed"] = str(seed)
    return attributes


def amend(attributes: Mapping[Any, Any], **options: Any) -> dict[Any, Any]:
    """A result's attributes, with more options recorded."""
    return {**attributes, "options": to_json(json.loads(attributes["options"]) | options)}


def resolve_seed(rng: Rng | str) -> int:
    """The integer that reproduces `rng`. A recorded `seed` attribute is accepted as it stands."""
    if isinstance(rng, str) and rng.isdecimal():
        return int(rng)
    if isinstance(rng, Integral) and not isinstance(rng, bool) and int(rng) >= 0:
        return int(rng)
    if rng is None or isinstance(rng, np.random.Generator | np.random.SeedSequence):
        # 128 bits, which is as much entropy as numpy's SeedSequence takes by default.
        return int.from_bytes(np.random.default_rng(rng).bytes(16), "little")
    raise RpxError(
        f"rng must be a whole number of at least 0, a numpy Generator or SeedSequence, or None, "
        f"not {rng!r}."
    )
