"""Labels as integer codes."""

from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from rpx_xr.io.readers.values import as_filled, as_label, label_identity

Along = Literal["context", "item"]
MARK = "\0"
# This stops a column of free text from being taken for a role. A scene or a cluster may be longer,
# since it may be a whole prompt.
MAX_LABEL_LENGTH = 1000


class Labels(NamedTuple):
    """One role's different labels in sorted order, and their index `along` contexts or items.

    Where the table has no column for the role, `is_given` is False and the label "".
    """

    names: list[str]
    codes: np.ndarray
    is_given: np.ndarray
    along: Along

    @classmethod
    def of_column(cls, table: pl.DataFrame, role: str, along: Along) -> "Labels":
        if role not in table:
            return cls([""], np.zeros(table.height, np.intp), np.zeros(table.height, bool), along)
        labels = as_label(table[role])
        # A gap turns a column of whole numbers into 5.0. But 2 and 2.0 may be two versions.
        if role not in ("model", "task") and not (identity := label_identity(labels)).equals(
            labels
        ):
            both = pl.DataFrame({"label": labels, "identity": identity})
            labels = both.select(pl.first("label").over("identity")).to_series()
        # Polars orders text by its UTF-8 bytes, which is also the order of Python's strings.
        codes = labels.rank("dense").to_numpy().astype(np.intp) - 1
        return cls(
            labels.unique().sort().to_list(), codes, table[role].is_not_null().to_numpy(), along
        )

    def of(self, index: int) -> str:
        return self.names[self.codes[index]]

    def among(self, test: Callable[[str], object]) -> np.ndarray:
        """The mask of the contexts or items whose label passes a test."""
        return np.array([bool(test(name)) for name in self.names])[self.codes]

    def renamed(self, renames: Mapping[str, str]) -> "Labels":
        return self._recoded([renames.get(name, name) for name in self.names], self.codes)

    def replaced(self, which: np.ndarray, others: "Labels") -> "Labels":
        """With the labels of `others` where the mask holds."""
        codes = np.where(which, others.codes + len(self.names), self.codes)
        return self._recoded([*self.names, *others.names], codes)

    def _recoded(self, names: list[str], codes: np.ndarray) -> "Labels":
        labels = pl.Series(names, dtype=pl.String).gather(codes)
        codes = labels.rank("dense").to_numpy().astype(np.intp) - 1
        return self._replace(names=labels.unique().sort().to_list(), codes=codes)

    def disagreement(self, members: np.ndarray, keys: np.ndarray) -> tuple[int, int] | None:
        """The first two of these contexts or items that have one key, but different labels."""
        _, first, inverse = np.unique(keys[members], return_index=True, return_inverse=True)
        earlier = members[first][inverse]
        differ = np.flatnonzero(self.codes[members] != self.codes[earlier])
        return (earlier[differ[0]], members[differ[0]]) if len(differ) else None


class Combinations:
    """Numbers each combination of some columns' values as it first appears."""

    def __init__(self) -> None:
        self.size = 0
        self._known: dict[tuple[tuple[str, ...], tuple[tuple[str, int], ...]], pl.DataFrame] = {}

    def encode(self, frame: pl.DataFrame, constants: Mapping[str, int]) -> np.ndarray:
        """Each row's number. The `constants` are further columns, each with its one value.

        Columns whose names start with MARK hold integers, and the others become text.
        """
        # Files are mostly in order, and comparing neighbours is much cheaper than hashing them.
        changes = frame.select(pl.any_horizontal(pl.all().ne_missing(pl.all().shift()))).to_series()
        starts = np.r_[0, np.flatnonzero(changes.to_numpy()[1:]) + 1]
        heads = pl.DataFrame([c if c.name[0] == MARK else as_filled(c) for c in frame[starts]])

        def look_up(known: pl.DataFrame) -> pl.Series:
            return heads.join(known, frame.columns, "left", maintain_order="left")["code"]

        kind = tuple(frame.columns), tuple(constants.items())
        known = self._known.get(kind)
        if known is None or (codes := look_up(known)).has_nulls():
            new = heads if known is None else heads.filter(codes.is_null())
            new = new.unique(maintain_order=True).with_row_index("code", self.size)
            codes = look_up(new) if known is None else codes.fill_null(look_up(new))
            self._known[kind] = new if known is None else known.vstack(new)
            self.size += new.height
        numbers = codes.to_numpy().astype(np.min_scalar_type(self.size))
        return np.repeat(numbers, np.diff(starts, append=frame.height))

    def table(self) -> pl.DataFrame:
        """A row for each number."""
        parts = (known.with_columns(**dict(kind[1])) for kind, known in self._known.items())
        return pl.concat(parts, how="diagonal_relaxed").sort("code")


def label_array(labels: Iterable[object]) -> np.ndarray:
    """Labels for a cube. A type of fixed width would give each the room of the longest prompt."""
    texts = list(map(str, labels))
    is_long = max(map(len, texts), default=0) > MAX_LABEL_LENGTH
    return np.array(texts, dtype=object if is_long else str)


def joint_codes(*codes: np.ndarray) -> np.ndarray:
    """A code from 0 on for each combination of these codes, in their sorted order."""
    joint = np.zeros(len(codes[0]), dtype=np.int64)
    for part in codes:
        joint = np.unique(joint * (int(part.max(initial=0)) + 1) + part, return_inverse=True)[1]
    return joint


def anywhere(scope: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """For each row of the mask: whether it holds in any row that has the same code in `scope`."""
    seen = np.zeros((scope.max(initial=0) + 1, *mask.shape[1:]), dtype=bool)
    np.logical_or.at(seen, scope, mask)
    return seen[scope]


def ends_by(scope: np.ndarray, values: np.ndarray, size: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value for each code of `scope`, or NaN."""
    least, greatest = np.full((2, max(size, scope.max(initial=0) + 1)), np.nan)
    np.fmin.at(least, scope, values.astype(float))
    np.fmax.at(greatest, scope, values.astype(float))
    return least, greatest
