"""Labels as integer codes."""

from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from rpx_xr.io.readers.values import as_filled, as_label, label_identity

Along = Literal["context", "item"]
# No column of the user's starts with this, so it sets ours apart.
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
        if role not in ("model", "task"):
            both = pl.DataFrame({"label": labels, "identity": label_identity(labels)})
            if not both["identity"].equals(labels):
                labels = both.select(pl.first("label").over("identity")).to_series()
        return cls(*_names_and_codes(labels), table[role].is_not_null().to_numpy(), along)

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
        names, codes = _names_and_codes(pl.Series(names, dtype=pl.String).gather(codes))
        return self._replace(names=names, codes=codes)

    def disagreement(self, members: np.ndarray, keys: np.ndarray) -> tuple[int, int] | None:
        """The first two of these contexts or items that have one key, but different labels."""
        _, first, inverse = np.unique(keys[members], return_index=True, return_inverse=True)
        earlier = members[first][inverse]
        differ = np.flatnonzero(self.codes[members] != self.codes[earlier])
        return (earlier[differ[0]], members[differ[0]]) if len(differ) else None


def _names_and_codes(labels: pl.Series) -> tuple[list[str], np.ndarray]:
    # Polars orders text by its UTF-8 bytes, which is also the order of Python's strings.
    return labels.unique().sort().to_list(), labels.rank("dense").to_numpy().astype(np.intp) - 1


class Combinations:
    """Numbers each combination of some columns' values as it first appears."""

    def __init__(self) -> None:
        self.size = 0
        self._known: dict[tuple[tuple[str, ...], tuple[tuple[str, int], ...]], pl.DataFrame] = {}

    def encode(self, frame: pl.DataFrame, constants: Mapping[str, int]) -> np.ndarray:
        """Each row's number. The `constants` are further columns, each with its one value.

        Columns whose names start with MARK hold integers, and the others become text.
        """
        # Only the first of equal neighbours is looked up. The frames of a scene are neighbours, so
        # a Parquet file of frames is read twice as fast.
        changes = frame.select(pl.any_horizontal(pl.all().ne_missing(pl.all().shift()))).to_series()
        starts = np.r_[0, np.flatnonzero(changes.to_numpy()[1:]) + 1]
        texts = pl.DataFrame([c if c.name[0] == MARK else as_filled(c) for c in frame[starts]])

        def look_up(known: pl.DataFrame) -> pl.Series:
            return texts.join(known, frame.columns, "left", maintain_order="left")["code"]

        kind = tuple(frame.columns), tuple(constants.items())
        known = self._known.setdefault(kind, texts.clear().with_row_index("code"))
        if (codes := look_up(known)).has_nulls():
            new = texts.filter(codes.is_null()).unique(maintain_order=True)
            new = new.with_row_index("code", self.size)
            codes = codes.fill_null(look_up(new))
            self._known[kind] = known.vstack(new)
            self.size += new.height
        # A code is kept for each row, so its type decides the memory of a large read.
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


def members(codes: np.ndarray, n_codes: int) -> list[np.ndarray]:
    """The indices that have each code from 0 on."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.searchsorted(codes[order], np.arange(n_codes)))[1:]


def anywhere(scope: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """For each row of the mask: whether it holds in any row that has the same code in `scope`."""
    seen = np.zeros((scope.max(initial=0) + 1, *mask.shape[1:]), dtype=bool)
    np.logical_or.at(seen, scope, mask)
    return seen[scope]
