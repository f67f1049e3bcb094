"""Templates such as `{scene}/{phase}`: one syntax for paths, and split, wide and joined columns."""

import re
from collections.abc import Callable
from typing import NamedTuple

from rpx_xr.errors import RpxError

_BRACES = re.compile(r"(\{\{|\}\}|\{[^{}]+\}|[{}])")


class Template(NamedTuple):
    """Text with `{name}` fields. `{{` and `}}` stand for the braces themselves.

    A field has at least one character, and earlier fields take as much as they can. A field that is
    named twice has the same text both times.
    """

    text: str
    literals: tuple[str, ...]  # around the fields, so there is one more of these
    fields: tuple[str, ...]  # in order, with repeats

    @classmethod
    def parse(cls, text: str) -> "Template":
        literals, fields = [""], []
        for piece in _BRACES.split(text):
            if piece in ("{", "}"):
                raise RpxError(
                    f"The template {text!r} has a brace that encloses no name. Write a field as "
                    "{name}, and a brace itself twice."
                )
            if piece in ("{{", "}}"):
                literals[-1] += piece[0]
            elif piece.startswith("{"):
                fields.append(piece[1:-1].strip())
                literals.append("")
            else:
                literals[-1] += piece
        return cls(text, tuple(literals), tuple(fields))

    @property
    def names(self) -> tuple[str, ...]:
        """The fields, each once."""
        return tuple(dict.fromkeys(self.fields))

    def match(self, value: str) -> dict[str, str] | None:
        """Each field's text in `value`, or None if the whole of it does not fit."""
        found = self.pattern().fullmatch(value)
        return None if found is None else dict(zip(self.names, found.groups(), strict=True))

    def pattern(
        self,
        field: Callable[[str], str] = lambda name: ".+",
        literal: Callable[[str], str] = re.escape,
    ) -> re.Pattern[str]:
        """A regex with a group for each of `names`, from the regex for a field and for the rest."""
        regex = literal(self.literals[0])
        for place, name in enumerate(self.fields):
            group = f"f{self.names.index(name)}"
            is_new = name not in self.fields[:place]
            regex += f"(?P<{group}>{field(name)})" if is_new else f"(?P={group})"
            regex += literal(self.literals[place + 1])
        return re.compile(regex, re.DOTALL)
