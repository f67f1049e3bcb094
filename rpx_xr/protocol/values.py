"""Checks on the values of a protocol, and the rule for when two names are the same."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from numbers import Real
from typing import Any, cast

from rpx_xr.errors import RpxError, listing, nearest


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """`name` without letter case and stray spaces, and with `2.0` as `2`."""
    text = " ".join(unicodedata.normalize("NFC", name).casefold().split())
    return whole_number(text)


def whole_number(text: str) -> str:
    """What two spellings of one label share: 5.0 is 5, but 007 is not 7."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)


@contextmanager
def within(place: str) -> Iterator[None]:
    """Put `place` before the message of any error raised inside."""
    try:
        yield
    except RpxError as error:
        raise RpxError(f"{place}: {error}") from None


def label(key: str, value: object) -> str:
    """A name, which may be written as a number."""
    if isinstance(value, Real) and not isinstance(value, bool):
        return whole_number(str(value))
    if not isinstance(value, str) or not value.strip():
        raise RpxError(f"{key} must be a name, not {value!r}.")
    return str(value).strip()


def labels(key: str, values: object) -> tuple[str, ...]:
    names = tuple(label(f"each of {key}", value) for value in items(key, values))
    check_distinct(key, names)
    return names


def entries(key: str, given: object) -> tuple[str, ...]:
    """One or more values of a column, as text."""
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
    listed = list(cast(Iterable[object], given)) if several else [given]
    return tuple("" if entry is None else whole_number(str(entry).strip()) for entry in listed)


def switch(key: str, value: object) -> bool:
    if not isinstance(value, bool) and getattr(value, "dtype", None) != "bool":
        raise RpxError(f"{key} must be true or false, not {value!r}.")
    return bool(value)


def items(key: str, values: object) -> list[Any]:
    """The items of an ordered collection; a lone name is a list of one."""
    if isinstance(values, str):
        return [values]
    if not isinstance(values, Iterable) or isinstance(values, Mapping | set | frozenset | bytes):
        raise RpxError(f"{key} must be a list of names, not {values!r}.")
    return list(values)


def check_distinct(key: str, names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if fold(name) in seen:
            raise RpxError(f"{key} has {name!r} twice (letter case does not count). Remove one.")
        seen.add(fold(name))


def number(key: str, value: Any) -> float:
    is_real = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_real and abs(value) < 1e308):
        raise RpxError(f"{key} must be a finite number, not {value!r}.")
    return float(value)


def table(key: str, value: object, known: Collection[str] | None = None) -> dict[Any, Any]:
    """A copy of a mapping, whose keys must be among `known` if that is given."""
    if not isinstance(value, Mapping):
        raise RpxError(f"{key} must be a table of keys and values, not {value!r}.")
    for name in value:
        if known is not None and name not in known:
            raise RpxError(
                f"{key} has the unknown key {name!r}.{nearest(name, known)} "
                f"The keys are {listing(known, limit=20)}."
            )
    return dict(value)


class FrozenDict(dict):
    """A read-only dict that, unlike a mapping proxy, can be hashed, copied and pickled."""

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("A protocol is frozen; make a changed one with dataclasses.replace.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)
