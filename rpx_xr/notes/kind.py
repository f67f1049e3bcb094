"""What a kind of note declares: its severity, title and wording."""

from collections.abc import Callable
from typing import Literal, NamedTuple

# A number is missing; a number may mislead; or something was done that the reader should know.
Severity = Literal["unavailable", "warning", "info"]


class Kind(NamedTuple):
    """`wording` is a format string, or a function from the arguments to one.

    Besides the usual formats, `{x:names}` quotes one label or a list, and `{n:count scene}` gives
    "1 scene" or "2 scenes".
    """

    severity: Severity
    title: str
    wording: str | Callable[..., str]
