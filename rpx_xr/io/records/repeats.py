"""Whether the rows that a cell averages belong together.

They do not if they come from two files, or are crossed with a column that has no use: a second
model, scoring rule or training step. Such spare columns are read only here, for some cells of every
*stratum*: the rows of one file, model, task and phase.
"""

import functools
import math
import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from rpx_xr import notes
from rpx_xr.errors import RpxError, listing
from rpx_xr.io.readers.layout import RUN, Layout, column_key, parts
from rpx_xr.io.readers.values import as_label, label_identity
from rpx_xr.io.records import advice
from rpx_xr.io.records.cells import UNUSED, Cells
from rpx_xr.io.records.groups import FRAME, GroupedRows
from rpx_xr.io.records.reshape import ROW
from rpx_xr.protocol.options import spelled
from rpx_xr.protocol.overrides import METRIC_PREFIX

# Repeats that differ in these are other training runs, which the intervals do not cover.
_SEED_WORDS = {"seed", "run", "trial", "fold", "replicate", "replica"}
_REPEAT_WORDS = _SEED_WORDS | {"frame", "sample", "episode", "repeat", "repetition", "rep"}
_REPEAT_WORDS |= {"rollout", "attempt", "draw", "shard", "chunk"}
# With one of these the name is of a setting, as in sample_size.
_SETTING_WORDS = {"size", "rate", "count", "budget", "length", "max", "per", "type", "mode"}
_SETTING_WORDS |= {"method", "strategy", "steps", "temperature"}
_ROLE_WORDS = {"model": "model|method|algorithm|algo", "task": "task", "cluster": "cluster"}
# Whole numbers under such a name count the rows, as where a table for each scene was joined.
_INDEX = re.compile(r"index|idx|Unnamed: \d+|\(column 1\)")
_LEAST_CELLS, _MOST_CELLS, _SAMPLE_ROWS = 12, 300, 3000
# So many strata get a closer look where a column may be crossed in them alone.
_SUSPECTS = 4
_SHOWN = 60
# A column of the file that a field of its path replaces.
_REPLACED = " (in the file)"


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)}


def is_seed(name: str) -> bool:
    return not _words(name).isdisjoint(_SEED_WORDS)


def _is_averaged(name: str, layout: Layout) -> bool:
    seeds = layout.named.get("seed", ["seed", RUN]) if layout.averages_seeds else []
    return column_key(name) in (*seeds, *map(column_key, layout.protocol.average))


def _is_repeat(name: str, layout: Layout) -> bool:
    words = _words(name)
    if column_key(name) == RUN and not _is_averaged(name, layout) and not layout.averages_seeds:
        return False
    return bool(words & _REPEAT_WORDS and not words & _SETTING_WORDS) or _is_averaged(name, layout)


def _meant_role(name: str, grouped: GroupedRows) -> str | None:
    """The role without a column that this one looks meant for."""
    for role, words in _ROLE_WORDS.items():
        pattern = rf"(.*[:./])?\W*({words})s?[ _.-]?(id|name)?"
        if re.fullmatch(pattern, column_key(name)) and not grouped.labels[role].is_given.any():
            return role
    return None


def check_repeats(cells: Cells) -> list[list[str]]:
    """Refuse rows that must not be averaged, and return each table's repeats that were."""
    grouped, layout, source = cells.grouped, cells.grouped.layout, _SpareColumns(cells)
    spare = list(map(source.names, range(len(grouped.tables))))
    names = list(dict.fromkeys(name for own in spare for name in own))
    averaged: list[str] = []
    if cells.has_repeats:
        if len(grouped.tables) > 1 and not layout.protocol.shards:
            _check_one_file(cells, source)
        is_plain = len(names) == 1 and _is_repeat(names[0], layout) and not is_seed(names[0])
        averaged = names if is_plain or not names else _check_crossed(cells, source)
    for name in names:
        if (role := _meant_role(name, grouped)) and column_key(name) not in layout.labels:
            option = spelled("columns", {role: name})
            notes.warn("unused_column", column=name, role=role, option=option)
    return [[name for name in averaged if {name, name.split(".")[0]} & set(own)] for own in spare]


class _SpareColumns:
    """The columns and fields that are neither a label nor a measurement."""

    def __init__(self, cells: Cells) -> None:
        self._cells, self._grouped = cells, cells.grouped
        self._measured = cells.grouped.layout.measurements.union(
            *(keys for groups in cells.grouped.batches for keys in groups.sources.values())
        )
        self._among = functools.cache(self._find)

    def names(self, table: int, nested: Sequence[str] = ()) -> list[str]:
        header = self._grouped.headers[table] | dict.fromkeys(nested)
        return self._among(tuple(header), frozenset(self._grouped.tables[table].fields))

    def _find(self, header: tuple[str, ...], fields: frozenset[str]) -> list[str]:
        layout = self._grouped.layout.beside(fields)
        used, roles = layout.used(header), layout.roles(header)
        seeds, stated = (self._grouped.labels[role] for role in ("seed", "stated seed"))
        if seeds.is_given.any() and seeds.names == stated.names:
            used.update(*map(parts, roles.get("seed") or roles.get(RUN, [])))
        own = [
            name + _REPLACED * (column_key(name) in layout.supplied)
            for name in header
            if column_key(name) not in (used - layout.supplied) | self._measured
            if not name.startswith(METRIC_PREFIX)
        ]
        return [*own, *sorted(layout.added(header) - used - {"metric"})]

    def read(self, places: np.ndarray) -> pl.DataFrame:
        """The rows of the values at these places: their codes, and each spare column as `:name`."""
        grouped, members = self._grouped, []
        is_chosen = np.zeros(len(self._cells.values), dtype=bool)
        is_chosen[places] = True
        for groups, place, _ in self._cells.entries():
            if (hits := is_chosen[place]).any():
                codes = {"place": place, "context": groups.context, "item": groups.item}
                codes["cell"] = self._cells.places(groups, self._cells.cell_offset)
                at = np.repeat(np.flatnonzero(hits), groups.n_rows[hits])
                rows = {name: each[at].astype(int) for name, each in codes.items()}
                own = self.names(grouped.table[rows["context"][0]])
                wide = {f":{key}": text for key, text in groups.constants.items() if key in own}
                members.append(pl.DataFrame(rows | {ROW: groups.rows(hits)} | wide))
        coded = pl.concat(members, how="diagonal")
        fetched = grouped.fetch(np.unique(coded[ROW]), self._needless)
        texts = pl.concat((self._texts(*batch) for batch in fetched), how="diagonal")
        return coded.join(texts, ROW).sort(ROW, "place")

    def _needless(self, table: int) -> set[str]:
        names = self._grouped.headers[table].keys()
        others = names - {name.removesuffix(_REPLACED) for name in self.names(table)}
        return {name for name in others if column_key(name) not in self._grouped.layout.splits}

    def _texts(self, table: int, rows: np.ndarray, frame: pl.DataFrame) -> pl.DataFrame:
        fields = self._grouped.tables[table].fields.items()
        columns = {column_key(name): pl.Series([text] * len(rows)) for name, text in fields}
        own = {column_key(column.name): column for column in frame}
        columns |= {key + _REPLACED * (key in columns): column for key, column in own.items()}
        columns = self._grouped.reshaper.with_splits(columns | {ROW: pl.Series(rows)})
        names = (name for name in self.names(table, frame.columns) if column_key(name) in columns)
        # Spare columns such as K and k share a key.
        twins = {each.name: each for each in frame if own[column_key(each.name)].name != each.name}
        texts = {f":{name}": twins.get(name, columns[column_key(name)]) for name in names}
        return pl.DataFrame({ROW: rows} | texts)


def _check_one_file(cells: Cells, source: _SpareColumns) -> None:
    """Files may share a cell only if they differ in a field of repeats or a column of `average`."""
    grouped, layout, shared = cells.grouped, cells.grouped.layout, []
    for groups, place, _ in cells.entries():
        is_shared = cells.n_rows[place] > groups.n_rows
        tables = grouped.table[groups.context[is_shared]]
        shared.append(pl.DataFrame({"place": place[is_shared], "table": tables}))
    fields = (sorted(table.fields.items()) for table in grouped.tables)
    repeats = pl.Series([str([f for f in own if _is_repeat(f[0], layout)]) for own in fields])
    repeat = pl.lit(repeats.rank("dense")).gather("table").alias("repeat")
    is_clash = pl.min("table") != pl.max("table")
    clashes = pl.concat(shared).with_columns(repeat).filter(is_clash.over("place", "repeat"))
    if clashes.is_empty():
        return
    # One cell of each file shows whether its rows are other repeats than the others'.
    chosen = clashes.unique("table", keep="first", maintain_order=True)["place"].to_numpy()
    rows = source.read(chosen if layout.protocol.average else chosen[:1])
    rows = rows.with_columns(table=grouped.table[rows["context"]]).with_columns(repeat)
    spare = [name for name in rows.columns if name[0] == ":"]
    by = [name for name in spare if _is_averaged(name[1:], layout)]
    if not (rows := rows.filter(is_clash.over("place", "repeat", *by))).is_empty():
        rows = rows.filter(place=rows["place"][0])
        pair = rows.unique("table", keep="first", maintain_order=True)[:2]
        differing = (name[1:] for name in spare if pair[name].n_unique() > 1)
        raise advice.two_files(grouped, pair, [n for n in differing if _is_repeat(n, layout)])


def _check_crossed(cells: Cells, source: _SpareColumns) -> list[str]:
    """Refuse a crossed column, and return the repeats in which a cell's rows differ."""
    grouped = cells.grouped
    strata = _codes(grouped.table * len(cells.values) + cells.cell_offset)
    sample = _Sample(source.read(_draw(cells, strata)), grouped)
    crossed = {
        name: sample
        for name in sample.others
        if _meant_role(name, grouped) == "model" or sample.is_crossed(name, 0.5)
    }
    for name in sample.others:
        if not crossed and len(suspects := sample.suspects(name, strata)):
            among = np.where(np.isin(strata, suspects), np.searchsorted(suspects, strata), -1)
            closer = _Sample(source.read(_draw(cells, among)), grouped)
            # Of many strata some look crossed by chance, so here nearly all groups must be.
            if name in closer.others and closer.cell.max() >= 3 and closer.is_crossed(name, 0.9):
                crossed[name] = closer
    if crossed:
        name, *rest = sorted(
            crossed, key=lambda n: (not _meant_role(n, grouped), crossed[n].varying[n].max())
        )
        raise _crossed(grouped, crossed[name], name, rest)
    return sample.repeats


def _draw(cells: Cells, strata: np.ndarray) -> np.ndarray:
    """The places of some values that are means of several rows, from each of the `strata`.

    `strata` runs along the contexts, and is -1 for those to pass over. The values are drawn at
    random. But if only a few cells are crossed they have more rows, or more for each frame, so each
    stratum's fullest by either count is among them.
    """
    n_strata, n_rows = strata.max() + 1, cells.n_rows.mean(where=cells.n_rows > 1)
    n_draws = math.ceil(np.clip(_SAMPLE_ROWS / n_rows, _LEAST_CELLS, _MOST_CELLS) / n_strata)
    # Of the metrics that the same rows give, one stands for all.
    keys = {(own < UNUSED).tobytes(): key for key, own in cells.offsets.items()}.values()
    first, last = np.full((2, len(cells.values)), np.nan)
    for groups, place, _ in cells.entries(keys):
        if frames := groups.metrics.get(FRAME):
            np.fmin.at(first, place, frames.low)
            np.fmax.at(last, place, frames.high)
    # Each draw, and two more for the fullest cells, goes to the highest of its lots.
    highest, drawn = np.zeros((n_strata, n_draws + 2)), np.full((n_strata, n_draws + 2), -1)
    generator = np.random.default_rng(0)
    for groups, place, _ in cells.entries(keys):
        stratum = strata[groups.context]
        eligible = (stratum >= 0) & (cells.n_rows[place] > 1)
        stratum, place, item = stratum[eligible], place[eligible], groups.item[eligible].astype(int)
        lots = generator.random(len(place))
        fullness = cells.n_rows[place] * (1 + lots / 1e6)
        by_frame = fullness / np.fmax(last[place] - first[place] + 1, 1)
        for draw, lot in ((item % n_draws, lots), (-1, fullness), (-2, by_frame)):
            slot = stratum * (n_draws + 2) + draw % (n_draws + 2)
            np.maximum.at(highest.ravel(), slot, lot)
            wins = lot == highest.flat[slot]
            drawn.flat[slot[wins]] = place[wins]
    return drawn[drawn >= 0]


class _Sample:
    """Some cells' rows, and codes for their `place`, `cell`, `scene`, and each column that varies.

    Those columns are `repeats` or `others`. A `group` is the rows of a cell with the same repeats.
    """

    def __init__(self, rows: pl.DataFrame, grouped: GroupedRows) -> None:
        self.rows = rows
        self.place, self.cell = (_codes(rows[name].to_numpy()) for name in ("place", "cell"))
        self.scene = _codes(grouped.labels["scene"].codes[rows["item"]])
        self.texts: dict[str, pl.Series] = {}
        self.varying: dict[str, np.ndarray] = {}
        for column in (each for each in rows if each.name[0] == ":" and each.n_unique() > 1):
            texts = self.texts[column.name[1:]] = label_identity(as_label(column))
            codes = texts.rank("dense").to_numpy().astype(int) - 1
            if _n_different(codes, self.place).max() > 1:
                self.varying[column.name[1:]] = codes
        self.repeats = [
            name
            for name in self.varying
            if _is_repeat(name, grouped.layout)
            or (_INDEX.fullmatch(name) and self.texts[name].str.contains(r"^\d+$").all())
        ]
        self.others = [name for name in self.varying if name not in self.repeats]
        self.group = self.place
        for name in filter(self._recurs, self.repeats):
            self.group = _codes(self.group * rows.height + self.varying[name])

    def _recurs(self, name: str) -> bool:
        """Whether most values recur in a tenth of the cells, and in several scenes.

        That spares ids, timings and the names of files.
        """
        value = self.varying[name]
        widely = _n_different(self.cell, value) >= max(2, (self.cell.max() + 1) / 10)
        widely &= _n_different(self.scene, value) > min(1, self.scene.max())
        return widely[value].mean() > 0.5

    def _evenness(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """For each group: whether it has several rows, and takes several values equally often."""
        pair = _codes(self.group * self.rows.height + self.varying[name])
        size, n_values = np.bincount(self.group), _n_different(pair, self.group)
        is_odd = np.bincount(pair)[pair] * n_values[self.group] != size[self.group]
        return size > 1, (n_values > 1) & (np.bincount(self.group, is_odd) == 0)

    def is_crossed(self, name: str, share: float) -> bool:
        """Whether the column's values recur, and are even in over this share of the groups."""
        if not self._recurs(name):
            return False
        (is_several, is_even), value = self._evenness(name), self.varying[name]
        if not self.texts[name].replace("", "0").cast(pl.Float64, strict=False).has_nulls():
            # A rounded measurement recurs and differs too, but other groups have other values.
            # The mean of random marks tells one set of values from another.
            marks = np.random.default_rng(0).integers(2**32, size=len(value))[value]
            kind = _codes(np.bincount(self.group, marks) / np.bincount(self.group))
            is_shared = np.bincount(kind, is_several)[kind] >= max(2, is_several.sum() / 10)
            is_even &= is_shared | (_n_different(value, self.group) > value.max() / 2)
        return is_even.sum() > share * is_several.sum()

    def suspects(self, name: str, strata: np.ndarray) -> np.ndarray:
        """The first strata in which the column is even, unless each value is of one scene."""
        value = self.varying[name]
        if (_n_different(self.scene, value)[value] == 1).mean() > 0.9:
            return np.zeros(0, dtype=int)
        stratum = strata[self.rows["context"]][np.unique(self.group, return_index=True)[1]]
        n_several, n_even = (np.bincount(stratum, mask) for mask in self._evenness(name))
        return np.flatnonzero((n_even > 0) & (2 * n_even >= n_several))[:_SUSPECTS]


def _codes(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def _n_different(codes: np.ndarray, within: np.ndarray) -> np.ndarray:
    """For each code of `within`, how many different `codes` go with it."""
    return np.bincount(np.unique_counts(within * len(codes) + codes).values // len(codes))


def _crossed(grouped: GroupedRows, sample: _Sample, name: str, others: list[str]) -> RpxError:
    value, texts = sample.varying[name], sample.texts[name]
    place = sample.place[(_n_different(value, sample.place) > 1)[sample.place].argmax()]
    first = int((sample.place == place).argmax())
    second = int(((sample.place == place) & (value != value[first])).argmax())
    if name.endswith(_REPLACED):
        remedy = "A field of the path replaces this column: give the field another name."
    elif re.fullmatch(r"\(column \d+\)", name):
        remedy = "Give it a header, such as model, or seed if they are repeats."
    else:
        free = (r for r in ("phase", "model", "task") if not grouped.labels[r].is_given.any())
        role = _meant_role(name, grouped) or next(free, None)
        label = spelled("columns", {role: name} if role else {"model": f"{{model}}/{{{name}}}"})
        kept = texts[first] if len(texts[first]) <= _SHOWN else "VALUE"
        remedy = (
            f"Keep one value with {spelled('where', {name: kept})}, tell them apart "
            f"with {label}, or if they are repeats, pass {spelled('average', [name])}."
        )
    values = listing(texts.unique(maintain_order=True).str.slice(0, _SHOWN), 6)
    places = " and ".join(map(grouped.place, sample.rows[ROW][[first, second]]))
    also = f" They also differ in {listing(others)}." if others else ""
    return RpxError(
        f"The rows of a cell differ in the unused column {name!r} ({values}), and would be "
        f"averaged: for one, {places}.{also} {remedy}"
    )
