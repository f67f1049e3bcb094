"""Our error, and the pieces that its messages share."""

import difflib
import importlib
from collections.abc import Iterable
from numbers import Integral, Real
from types import ModuleType


class RpxError(ValueError):
    """Bad input. The message names the argument or file, the label or row, and the remedy."""


def listing(names: Iterable[object], limit: int = 12) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(str(name)) for name in names]
    more = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + more


def count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def nearest(name: object, known: Iterable[object]) -> str:
    """A sentence that suggests the known name closest to `name`, or "" if none is close."""
    by_folded = {str(option).casefold(): str(option) for option in known}
    close = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[close[0]]!r}?" if close else ""


def check_choice(argument: str, value: object, choices: Iterable[str]) -> None:
    options = list(choices)
    if not isinstance(value, str) or value not in options:
        raise RpxError(
            f"{argument} must be one of {listing(options)}, not {value!r}.{nearest(value, options)}"
        )


def check_count(argument: str, value: object, minimum: int, maximum: int | None = None) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise RpxError(f"{argument} must be a whole number of at least {minimum}, not {value!r}.")
    if maximum is not None and int(value) > maximum:
        raise RpxError(f"{argument} is {int(value):,}, above the limit of {maximum:,}.")


def check_fraction(argument: str, value: object, *, zero: bool = False, one: bool = False) -> None:
    """Require a number between 0 and 1; `zero` and `one` admit the ends."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if 0 < number < 1 or (zero and number == 0) or (one and number == 1):
            return
    span = f"{'at least' if zero else 'above'} 0 and {'at most' if one else 'below'} 1"
    raise RpxError(f"{argument} must be a number {span}, not {value!r}.")


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise RpxError(
            f"{purpose} needs the package {module!r}. Install it with `pip install {module}`, or "
            f'with `pip install ".[{extra}]"` in a checkout of rpx-xr.'
        ) from error
