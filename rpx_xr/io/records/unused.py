"""The columns that are neither a label nor a score, and what their names say about them."""

import re
from collections import defaultdict
from collections.abc import Iterable

import polars as pl

from rpx_xr import notes
from rpx_xr.io.readers.layout import ABLATION, RUN, VIEW, column_key
from rpx_xr.io.readers.values import as_label, label_identity
from rpx_xr.io.records.chunks import REPLACED, ROW, TABLE, UNUSED
from rpx_xr.io.records.seeds import Seeds, seed_keys
from rpx_xr.io.records.tallies import CodedRows, Records
from rpx_xr.protocol import Protocol
from rpx_xr.protocol.options import spelled
from rpx_xr.protocol.overrides import METRIC_PREFIX

# Repeats that differ in these may be other trainings, which the intervals then do not cover.
_TRAINING_WORDS = {"seed", "run", "trial", "fold", "replicate", "replica"}
_REPEAT_WORDS = _TRAINING_WORDS | {"frame", "sample", "episode", "repeat", "repetition", "rep"}
_REPEAT_WORDS |= {"rollout", "attempt", "draw", "shard", "chunk", "iteration"}
_NUMBERING_WORDS = {"id", "idx", "index", "number", "no", "num"}
# Rows that differ in these are of a model at different points of its training.
PROGRESS_WORDS = {"step", "epoch", "checkpoint", "ckpt"}
# A task_id is an item's id in many benchmarks.
_ROLE_WORDS = {
    "model": "model|method|algorithm|algo",
    "task": "task(?!s?[ _.-]?id)",
    "cluster": "cluster",
}
# Such a column counts the rows, as where a table for each scene was joined to the others.
_INDEX = re.compile(r"index|idx|Unnamed: \d+|\(column 1\)")


def last_word(name: str) -> str:
    """The word that says what a column holds: "seed" in params.randomSeed_id."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    return next((word for word in reversed(words) if word not in _NUMBERING_WORDS), "")


class UnusedColumns:
    """Tells the columns of repeats from the others. `names` has each table's."""

    def __init__(self, records: Records, seeds: Seeds, protocol: Protocol) -> None:
        self._records, self._seeds = records, seeds
        tables = range(len(records.tables))
        of_seeds = [seed_keys(records, table, seeds.runs_are_counted) for table in tables]
        # These are repeats whatever their names, and so are the files that differ in them.
        self._of_seeds: set[str] = set().union(*of_seeds)
        self._declared = self._of_seeds.union(map(column_key, protocol.average))
        self._fields = {column_key(name) for table in records.tables for name in table.fields}
        self._of_harness = {name for table in records.tables for name in table.conventions.repeats}
        self._variants = {name for table in records.tables for name in table.conventions.variants}
        self._ids: set[str] = set()

        roles = records.layout.usual.keys() - {"seed", RUN, VIEW}
        if not protocol.ablation_column:
            roles.discard(ABLATION)
        scores = records.layout.measurements | records.score_keys
        self._used: list[set[str]] = []
        self._spellings: list[dict[str, str]] = []
        self.names: list[list[str]] = []
        for table, header, keys in zip(records.tables, records.headers, of_seeds, strict=True):
            layout = records.layout.beside(table.fields)
            used = layout.keys_of_roles([*header], roles).union(scores, layout.splits)
            if layout.wide_metric:
                used.add("metric")  # A wide table's field {metric} becomes no column.
            if not seeds.are_repeats:
                used |= keys
            spellings = {key: key for key in layout.added([*header])}
            spellings |= {column_key(name): name for name in (*header, *table.fields)}
            self._used.append(used)
            self._spellings.append(spellings)
            names = [name for key, name in spellings.items() if key not in used]
            names += [name + REPLACED for name in header if column_key(name) in layout.supplied]
            self.names.append([name for name in names if not name.startswith(METRIC_PREFIX)])

    def texts(self, rows: CodedRows) -> dict[str, pl.Series]:
        """The unused columns of rows that were read with them, as labels."""
        table, found = rows.labelled.columns[TABLE][0], {}
        for key, column in rows.labelled.columns.items():
            if key in (TABLE, ROW) or key in self._used[table]:
                continue
            name = (
                key.removeprefix(UNUSED)
                if key.startswith(UNUSED)
                else self._spellings[table].get(key, key)
            )
            if not name.startswith(METRIC_PREFIX):
                # Spelling out images or embeddings would take long, and tell nothing more.
                is_bulky = column.dtype.is_nested() or column.dtype == pl.Binary
                found[name] = label_identity(as_label(column.hash() if is_bulky else column))
        return found

    def may_hold_trainings(self, name: str) -> bool:
        return column_key(name) in self._of_seeds or last_word(name) in _TRAINING_WORDS

    def is_repeat(self, name: str) -> bool:
        if column_key(name) in self._declared or name in self._of_harness:
            return True
        if column_key(name) == RUN and not self._seeds.runs_are_counted:
            return False
        return last_word(name) in _REPEAT_WORDS and name not in self._ids

    def separates_files(self, name: str) -> bool:
        """Whether files that differ in this column hold different repeats of a cell."""
        key = column_key(name)
        return key in self._declared or (key in self._fields and self.is_repeat(name))

    def must_not_vary(self, name: str) -> bool:
        return last_word(name) in PROGRESS_WORDS or name in self._variants

    def numbers_rows(self, name: str, texts: pl.Series) -> bool:
        """Whether a column only counts the rows, and so is neither repeats nor crossed."""
        is_index = bool(_INDEX.fullmatch(name)) and texts.str.contains(r"^\d+$").all()
        return is_index or name in self._ids

    def likely_role(self, name: str) -> str | None:
        """The role without a column that this one looks meant for."""
        labels, key = self._records.labels, column_key(name)
        if last_word(name) == "seed" and key not in self._declared:
            return None if self._seeds.stated.among(bool).any() else "seed"
        for role, words in _ROLE_WORDS.items():
            if re.fullmatch(rf"(.*[:./])?\W*({words})s?[ _.-]?(id|name)?", key):
                return None if labels[role].is_given.any() else role
        return None

    def warn_of_likely_roles(self) -> None:
        for name in dict.fromkeys(name for names in self.names for name in names):
            is_mentioned = column_key(name) in self._records.layout.mentioned
            if not is_mentioned and (role := self.likely_role(name)):
                option = spelled("columns", {role: name})
                notes.warn("unused_column", column=name, role=role, option=option)

    def find_ids(self, tables: Iterable[int]) -> None:
        """A column that is named for repeats, but in which no value recurs, holds the rows' ids."""

        def may_be_id(name: str) -> bool:
            return (
                self.is_repeat(name)
                and not self.separates_files(name)
                and name not in self._of_harness
            )

        tables = list(tables)
        undecided = {name for table in tables for name in self.names[table] if may_be_id(name)}
        seen: dict[str, list[pl.DataFrame]] = defaultdict(list)

        def recurs(name: str) -> bool:
            # A row of a wide table comes once for each of its columns.
            return pl.concat(seen[name]).unique()["value"].is_duplicated().any()

        if not undecided:
            return
        # Nearly always the first rows settle it.
        for rows in self._records.read_again(tables, with_unused=True):
            where = {key: rows.labelled.columns[key] for key in (TABLE, ROW)}
            for name, texts in self.texts(rows).items():
                if name in undecided:
                    seen[name].append(
                        pl.DataFrame(where | {"value": texts.hash()}).filter(texts != "")
                    )
                    if len(seen[name]) == 1 and recurs(name):
                        undecided.remove(name)
            if not undecided:
                break
        self._ids = {name for name in undecided if name in seen and not recurs(name)}
