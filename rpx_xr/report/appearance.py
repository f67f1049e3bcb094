"""How people see labels and numbers: `--rename`, `--percent` and `--digits`.

Results keep their real labels and numbers. These apply only as a table or a figure is drawn.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from rpx_xr.display import abridged
from rpx_xr.errors import RpxError, check_count, listing, nearest
from rpx_xr.notes import Note
from rpx_xr.report import formatting

RENAMED_DIMS = ("model", "task", "phase", "metric")
# A float holds no more decimal digits than this.
MOST_DIGITS = 15
# The arguments of a note that name scenes or tiers, which are never renamed.
_NOT_RENAMED = ("scenes", "tier", "tiers")


@dataclass(frozen=True)
class Appearance:
    names: Mapping[str, str] = field(default_factory=dict)
    percent: bool = False
    digits: int | None = None

    @classmethod
    def of(
        cls,
        names: Mapping[Any, Any] | None = None,
        percent: bool = False,
        digits: int | None = None,
    ) -> Self:
        """From a user's keywords, which it checks."""
        if not isinstance(names, Mapping | None):
            raise RpxError(f"names must map each old label to its new one, not {names!r}.")
        if not isinstance(percent, bool | np.bool_):
            raise RpxError(f"percent must be True or False, not {percent!r}.")
        if digits is not None:
            check_count("digits", digits, 0, MOST_DIGITS)
        renames = {str(old): str(new) for old, new in (names or {}).items()}
        if blank := [old for old, new in renames.items() if not new.strip()]:
            raise RpxError(f"names (--rename): the new name of {listing(blank)} is empty.")
        return cls(renames, bool(percent), digits)

    def check_labels(self, *sources: xr.Dataset | Mapping[str, Any]) -> None:
        """Refuse a rename that matches nothing, or that gives two labels one name.

        Each source is a result, or a mapping from dimensions to their labels.
        """
        if not self.names:
            return
        known: dict[str, None] = {}
        for dim in RENAMED_DIMS:
            found = (np.ravel(source[dim]).tolist() for source in sources if dim in source)
            labels = dict.fromkeys(str(label) for along in found for label in along)
            known |= labels
            shown_as: dict[str, str] = {}
            for label in labels:
                if (other := shown_as.setdefault(self.label(label), label)) != label:
                    raise RpxError(
                        f"names (--rename) would show both the {dim}s {other!r} and {label!r} as "
                        f"{self.label(label)!r}. Give each a name of its own."
                    )
        for old in (old for old in self.names if old not in known):
            raise RpxError(
                f"names (--rename): there is no model, task, phase or metric {old!r}."
                f"{nearest(old, known)} The results have {listing(known)}."
            )

    def label(self, label: object) -> str:
        """The name to show for a model, task, phase or metric."""
        return self.names.get(str(label), str(label))

    def title(self, statistic: str, metrics: Collection[str] = ()) -> str:
        """As `paired Φ`, or `mean acc in sw` for `mean[acc,sw]`.

        A metric's name may hold a comma, so pass the `metrics` where they are known.
        """
        return formatting.title(statistic, metrics, self.label)

    def note(self, note: Note) -> Note:
        """The note with its labels renamed, and long scenes abridged.

        Its text quotes each label among its arguments, or has it within a statistic's name.
        """
        replacements = {}
        for key, value in note.arguments.items():
            for item in value if isinstance(value, list) else [value]:
                if not isinstance(item, str):
                    continue
                if key.startswith("statistic"):
                    if "[" in item and self.names:
                        replacements[item] = self.title(item)
                elif (shown := abridged(item) if key in _NOT_RENAMED else self.label(item)) != item:
                    replacements[repr(item)] = repr(shown)
        if not replacements:
            return note
        # In one pass, so that two labels can swap their names.
        pattern = "|".join(map(re.escape, replacements))
        text = re.sub(pattern, lambda found: replacements[found[0]], note.text)
        return Note(note.code, text, note.arguments)

    def factor(self, values: ArrayLike) -> int:
        """100 if a score with these values is shown in percent, else 1."""
        if not self.percent:
            return 1
        values = np.asarray(values, dtype=float)
        return 1 if ((values < 0) | (values > 1)).any() else 100

    def number(
        self, value: float, typical: float | None = None, *, factor: int = 1, sign: str = ""
    ) -> str:
        """A real value times `factor`, with `digits` or else the decimals that suit `typical`."""
        if self.digits is None:
            return formatting.quantity(value, typical, sign=sign, factor=factor)
        return formatting.fixed(value, self.digits, sign=sign, factor=factor)
