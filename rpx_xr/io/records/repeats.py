"""Whether the rows that a cell averages belong together.

They do not if they come from two files, or are crossed with a column that has no use: a second
model, scoring rule or training step. Such spare columns are read only here, for some cells of every
*stratum*: the rows of one file, model, task and phase.
"""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import polars as pl

from rpx_xr import notes
from rpx_xr.errors import RpxError, listing
from rpx_xr.io.readers.layout import VIEW, column_key, parts
from rpx_xr.io.readers.values import as_label, label_identity
from rpx_xr.io.records import advice
from rpx_xr.io.records.cells import Cells
from rpx_xr.io.records.groups import GroupedRows
from rpx_xr.io.records.reshape import Rows, with_splits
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


def _is_repeat(grouped: GroupedRows, name: str) -> bool:
    if column_key(name) in map(column_key, grouped.layout.protocol.average):
        return True
    words = _words(name)
    return bool(words & _REPEAT_WORDS) and not words & _SETTING_WORDS


def _meant_role(grouped: GroupedRows, name: str) -> str | None:
    """The role without a column that this one looks meant for."""
    for role, words in _ROLE_WORDS.items():
        labels = grouped.items[role] if role == "cluster" else grouped.contexts[role]
        pattern = rf"(.*[:./])?\W*({words})s?[ _.-]?(id|name)?"
        if re.fullmatch(pattern, column_key(name)) and not labels.is_given.any():
            return role
    return None


def _spare_columns(
    grouped: GroupedRows, header: Collection[str], fields: Collection[str]
) -> list[str]:
    """The columns and fields of a table that are neither a label nor a measurement."""
    layout = grouped.layout.beside(frozenset(fields))
    roles = layout.roles(list(header))
    used = {key for role in roles.keys() - {VIEW} for key in parts(roles[role][0])}
    used |= layout.splits.keys()
    own = [
        name + _REPLACED * (key in layout.supplied)
        for name, key in zip(header, map(column_key, header), strict=True)
        if key not in layout.measurements and key not in grouped.metric_columns
        if not name.startswith(METRIC_PREFIX) and (key not in used or key in layout.supplied)
    ]
    return [*own, *sorted(layout.added(header) - used - {"metric"})]


def check_repeats(cells: Cells) -> list[list[str]]:
    """Refuse rows that must not be averaged, and return each table's repeats that were."""
    grouped = cells.grouped
    kinds = [
        (tuple(header), tuple(table.fields))
        for header, table in zip(grouped.headers, grouped.tables, strict=True)
    ]
    by_kind = {kind: _spare_columns(grouped, *kind) for kind in dict.fromkeys(kinds)}
    spare = [by_kind[kind] for kind in kinds]
    names = list(dict.fromkeys(name for own in by_kind.values() for name in own))
    averaged: list[str] = []
    if cells.has_repeats:
        if len(grouped.tables) > 1 and not grouped.layout.protocol.shards:
            _check_one_file(cells, spare)
        is_plain = len(names) == 1 and _is_repeat(grouped, names[0]) and not is_seed(names[0])
        averaged = names if is_plain or not names else _check_crossed(cells, spare)
    for name in names:
        if (role := _meant_role(grouped, name)) and column_key(name) not in grouped.layout.labels:
            option = spelled("columns", {role: name})
            notes.warn("unused_column", column=name, role=role, option=option)
    return [[name for name in averaged if {name, name.split(".")[0]} & set(own)] for own in spare]


def _check_one_file(cells: Cells, spare: Sequence[list[str]]) -> None:
    """Files may share a cell only if they differ in a field of repeats or a column of `average`."""
    grouped = cells.grouped
    places, tables = [], []
    for entries in cells.entries():
        is_shared = cells.n_rows[entries.place] > entries.n_rows
        places.append(entries.place[is_shared])
        tables.append(grouped.table[entries.groups.context[entries.narrowed(is_shared)]])
    repeats = [
        str(sorted(field for field in table.fields.items() if _is_repeat(grouped, field[0])))
        for table in grouped.tables
    ]
    repeat = pl.lit(pl.Series(repeats).rank("dense")).gather("table").alias("repeat")
    is_clash = pl.min("table") != pl.max("table")
    shared = pl.DataFrame({"place": np.concatenate(places), "table": np.concatenate(tables)})
    clashes = shared.with_columns(repeat).filter(is_clash.over("place", "repeat"))
    if clashes.is_empty():
        return
    # One cell of each file shows whether its rows are other repeats than the others'.
    averaged = set(map(column_key, grouped.layout.protocol.average))
    chosen = clashes.unique("table", keep="first", maintain_order=True)["place"]
    rows = _rows(cells, chosen[: None if averaged else 1].to_numpy(), spare).with_columns(repeat)
    by = [name for name in rows.columns if name[0] == ":" and column_key(name[1:]) in averaged]
    rows = rows.filter(is_clash.over("place", "repeat", *by))
    if not rows.is_empty():
        pair = rows.filter(place=rows["place"][0]).unique(
            "table", keep="first", maintain_order=True
        )
        columns = [
            each.name[1:] for each in pair[:2] if each.name[0] == ":" and each.n_unique() > 1
        ]
        differing = [name for name in columns if _is_repeat(grouped, name)]
        raise advice.two_files(grouped, pair[:2], differing)


def _sample(cells: Cells, strata: np.ndarray) -> np.ndarray:
    """The places of some values that are means of several rows, from each of the `strata`.

    `strata` runs along the contexts, and is -1 for those to pass over. The values are drawn at
    random, but each stratum's fullest cell is among them: if few are crossed, they have more rows.
    """
    n_strata, n_rows = strata.max() + 1, cells.n_rows.mean(where=cells.n_rows > 1)
    n_draws = math.ceil(np.clip(_SAMPLE_ROWS / n_rows, _LEAST_CELLS, _MOST_CELLS) / n_strata)
    # Each draw, and a last one for the fullest cell, goes to the highest of its lots.
    highest, drawn = np.zeros((n_strata, n_draws + 1)), np.full((n_strata, n_draws + 1), -1)
    generator = np.random.default_rng(0)
    for entries in cells.entries():
        stratum = strata[entries.groups.context[entries.which]]
        eligible = (stratum >= 0) & (cells.n_rows[entries.place] > 1)
        stratum, place = stratum[eligible], entries.place[eligible]
        draw = entries.groups.item[entries.which][eligible].astype(int) % n_draws
        lots = generator.random(len(place))
        for own, lot in ((draw, lots), (np.full_like(draw, n_draws), lots + cells.n_rows[place])):
            np.maximum.at(highest, (stratum, own), lot)
            wins = lot == highest[stratum, own]
            drawn[stratum[wins], own[wins]] = place[wins]
    return drawn[drawn >= 0]


def _rows(cells: Cells, places: np.ndarray, spare: Sequence[list[str]]) -> pl.DataFrame:
    """The rows of the values at these places, with their codes and each spare column as `:name`."""
    grouped = cells.grouped
    is_chosen = np.zeros(len(cells.values), dtype=bool)
    is_chosen[places] = True
    members = []
    for entries in cells.entries():
        if (hits := is_chosen[entries.place]).any():
            groups, which = entries.groups, entries.narrowed(hits)
            context, item = groups.context[which].astype(int), groups.item[which]
            codes = {
                "place": entries.place[hits],
                "cell": cells.cell_of[context] + cells.item_part[item],
                "context": context,
                "table": grouped.table[context],
                "scene": grouped.items["scene"].codes[item],
            }
            rows = {name: np.repeat(each, entries.n_rows[hits]) for name, each in codes.items()}
            own = spare[codes["table"][0]]
            wide = {f":{key}": text for key, text in groups.constants.items() if key in own}
            members.append(pl.DataFrame(rows | {"row": groups.rows(which)} | wide))
    coded = pl.concat(members, how="diagonal")
    texts = pl.concat(_spare_texts(grouped, np.unique(coded["row"]), spare), how="diagonal")
    return coded.join(texts, "row").sort("row", "place")


def _spare_texts(
    grouped: GroupedRows, rows: np.ndarray, spare: Sequence[list[str]]
) -> Iterator[pl.DataFrame]:
    """The spare columns of these rows, in a frame for each kind of table."""

    def needless(table: int) -> set[str]:
        own = {name.removesuffix(_REPLACED) for name in spare[table]}
        splits = grouped.layout.splits
        return {
            name for name in grouped.headers[table].keys() - own if column_key(name) not in splits
        }

    by_kind = defaultdict(list)
    for table, own_rows, frame in grouped.fetch(rows, needless):
        # Nested fields show only now.
        header = tuple(grouped.headers[table] | dict.fromkeys(frame.columns))
        fields = grouped.tables[table].fields
        by_kind[header, tuple(fields)].append((own_rows, frame, fields))
    # A long text is told from others by its hash, and shown by its start.
    text = pl.col(pl.String)
    ending = pl.when(text.str.len_chars() > _SHOWN).then("…" + text.hash().cast(pl.String))
    shortened = (text.str.slice(0, _SHOWN) + ending.fill_null("")).name.keep()
    for (header, names), members in by_kind.items():
        numbers, frames, paths = zip(*members, strict=True)
        own = Rows(np.concatenate(numbers), {})
        for name in names:
            labels = np.repeat([each[name] for each in paths], list(map(len, numbers)))
            own.columns[column_key(name)] = pl.Series(labels)
        supplied = set(own.columns)
        for column in pl.concat(frames, how="diagonal"):
            key = column_key(column.name)
            own.columns[key + _REPLACED * (key in supplied)] = column
        columns = with_splits(own, grouped.layout, grouped.place).columns
        texts = {
            f":{name}": columns[column_key(name)]
            for name in _spare_columns(grouped, header, names)
            if column_key(name) in columns
        }
        yield pl.DataFrame(texts | {"row": own.positions}).with_columns(shortened)


def _check_crossed(cells: Cells, spare: Sequence[list[str]]) -> list[str]:
    """Refuse a crossed column, and return the repeats in which a cell's rows differ."""
    grouped = cells.grouped
    keys = np.stack([grouped.table, cells.cell_of], axis=1)
    strata = np.unique(keys, axis=0, return_inverse=True)[1]
    repeats, others = _varying(grouped, _rows(cells, _sample(cells, strata), spare))
    crossed = {
        name: rows
        for name, rows in others.items()
        if _meant_role(grouped, name) == "model" or _is_crossed(rows, 0.5)
    }
    for name, rows in others.items():
        if not crossed and len(suspects := _suspects(rows, strata)):
            among = np.where(np.isin(strata, suspects), np.searchsorted(suspects, strata), -1)
            closer = _varying(grouped, _rows(cells, _sample(cells, among), spare))[1].get(name)
            # Of many strata some look crossed by chance, so here nearly all groups must be.
            if closer is not None and closer["cell"].n_unique() > 3 and _is_crossed(closer, 0.9):
                crossed[name] = closer
    if crossed:
        name, *rest = sorted(
            crossed, key=lambda n: (not _meant_role(grouped, n), crossed[n]["value"].n_unique())
        )
        raise _crossed(grouped, crossed[name], name, rest)
    return repeats


def _varying(grouped: GroupedRows, rows: pl.DataFrame) -> tuple[list[str], dict[str, pl.DataFrame]]:
    """The spare columns in which a cell's rows differ: the repeats, and the others.

    Each other comes with the rows: its `value`, and their `group` by cell and repeats.
    """
    codes = rows.select("place", "cell", "scene", "context", "row")
    n_places = codes["place"].n_unique()
    frames = {
        column.name[1:]: codes.with_columns(value=label_identity(as_label(column)))
        for column in rows
        if column.name[0] == ":" and column.n_unique() > 1
    }
    varying = {
        name: own for name, own in frames.items() if own.n_unique(["place", "value"]) > n_places
    }
    repeats = [
        name
        for name, own in varying.items()
        if _is_repeat(grouped, name)
        or (_INDEX.fullmatch(name) and own["value"].str.contains(r"^\d+$").all())
    ]
    by = [varying[name]["value"].alias(f":{name}") for name in repeats if _recurs(varying[name])]
    group = pl.DataFrame([codes["place"], *by]).hash_rows()
    others = {n: own.with_columns(group=group) for n, own in varying.items() if n not in repeats}
    return repeats, others


def _recurs(rows: pl.DataFrame) -> bool:
    """Whether most values recur in a tenth of the cells, and in several scenes.

    That spares ids, timings and the names of files.
    """
    n_cells, n_scenes = pl.col("cell").n_unique(), pl.col("scene").n_unique()
    values = rows.group_by("value").agg(pl.len(), n_cells, n_scenes)
    all_cells, all_scenes = rows.select(n_cells, n_scenes).row(0)
    widely = (values["cell"] >= max(2, all_cells / 10)) & (values["scene"] >= min(2, all_scenes))
    return values["len"].filter(widely).sum() > rows.height / 2


def _groups(rows: pl.DataFrame) -> pl.DataFrame:
    """The groups of several rows, and whether each takes two or more values equally often."""
    counts = rows.group_by("group", "value").agg(pl.len(), pl.min("context"))
    groups = counts.group_by("group").agg(
        pl.min("context"),
        pl.sum("len"),
        n_values=pl.len(),
        values=pl.col("value").hash().sum(),
        is_even=(pl.len() > 1) & (pl.min("len") == pl.max("len")),
    )
    return groups.filter(pl.col("len") > 1)


def _is_crossed(rows: pl.DataFrame, share: float) -> bool:
    """Whether the column's values recur, and are even in over this share of the groups."""
    if not _recurs(rows) or (groups := _groups(rows)).is_empty():
        return False
    is_crossed, values = pl.col("is_even"), rows["value"].unique()
    if not values.replace("", "0").cast(pl.Float64, strict=False).has_nulls():
        # A rounded measurement recurs and differs too, but other groups have other values of it.
        is_shared = pl.len().over("values") >= max(2, groups.height / 10)
        is_crossed &= is_shared | (pl.col("n_values") >= len(values) / 2)
    return groups.select(is_crossed.mean() > share).item()


def _suspects(rows: pl.DataFrame, strata: np.ndarray) -> np.ndarray:
    """The first strata in which the column is even, unless its values belong to single scenes."""
    is_own = pl.min("scene").over("value") == pl.max("scene").over("value")
    if rows.select(is_own.mean() > 0.9).item():
        return np.zeros(0, dtype=int)
    groups = _groups(rows)
    stratum = strata[groups["context"].to_numpy()]
    n_even = np.bincount(stratum, groups["is_even"].to_numpy())
    return np.flatnonzero((n_even > 0) & (2 * n_even >= np.bincount(stratum)))[:_SUSPECTS]


def _crossed(grouped: GroupedRows, rows: pl.DataFrame, name: str, others: list[str]) -> RpxError:
    pair = rows.filter(pl.n_unique("value").over("place") > 1)
    pair = pair.filter(place=pair["place"][0]).unique("value", keep="first", maintain_order=True)
    values = [text.partition("…")[0] for text in rows["value"].unique(maintain_order=True)]
    if name.endswith(_REPLACED):
        remedy = "A field of the path replaces this column: give the field another name."
    elif re.fullmatch(r"\(column \d+\)", name):
        remedy = "Give it a header, such as model, or seed if they are repeats."
    else:
        role = _meant_role(grouped, name) or next(
            (r for r in ("phase", "model", "task") if not grouped.contexts[r].is_given.any()), None
        )
        label = spelled("columns", {role: name} if role else {"model": f"{{model}}/{{{name}}}"})
        kept = pair["value"][0] if len(pair["value"][0]) <= _SHOWN else "VALUE"
        remedy = (
            f"Keep one value with {spelled('where', {name: kept})}, tell them apart "
            f"with {label}, or if they are repeats, pass {spelled('average', [name])}."
        )
    also = f" They also differ in {listing(others)}." if others else ""
    return RpxError(
        f"The rows of a cell differ in the unused column {name!r} ({listing(values, 6)}), and "
        f"would be averaged: for one, {grouped.place(pair['row'][0])} and "
        f"{grouped.place(pair['row'][1])}.{also} {remedy}"
    )
