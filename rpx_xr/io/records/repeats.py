"""Whether the rows that a cell averages belong together.

They do not if they come from two files, or are crossed with a column that has no use: a second
model, scoring rule or training step. The unused columns are read only here, for a sample of the
cells that have several rows.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from rpx_xr import notes
from rpx_xr.errors import RpxError, listing
from rpx_xr.io.readers.layout import column_key, parts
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
_REPEAT_WORDS |= {"rollout", "attempt", "draw", "shard", "part", "chunk"}
# With one of these the name is of a setting, as in sample_size.
_SETTING_WORDS = {"size", "rate", "count", "budget", "length", "max", "per", "type", "mode"}
_ROLE_WORDS = {"model": "model|method|algorithm|algo", "task": "task", "cluster": "cluster"}
_SAMPLE_CELLS, _LEAST_CELLS, _SAMPLE_ROWS = 300, 8, 4000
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


def _spare_columns(grouped: GroupedRows, header: Sequence[str], fields: Sequence[str]) -> list[str]:
    """The columns and fields of a table that no option or role uses."""
    layout = grouped.layout.beside(frozenset(fields))
    used = {key for sources in layout.roles(header).values() for key in parts(sources[0])}
    added = layout.added(header)
    used |= layout.splits.keys()
    own = [
        name + _REPLACED * (column_key(name) in layout.supplied)
        for name in header
        if not layout.is_metric(name) and not name.startswith(METRIC_PREFIX)
        if column_key(name) not in used or column_key(name) in layout.supplied
    ]
    return [*own, *sorted(added - used - {"metric"})]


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
        is_settled = is_plain or not names
        averaged = (
            names if is_settled else _check_crossed(grouped, _rows(cells, _sample(cells), spare))
        )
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


def _sample(cells: Cells) -> np.ndarray:
    """The places of some values that are means of several rows."""
    generator, several = np.random.default_rng(0), np.flatnonzero(cells.n_rows > 1)
    chosen = generator.choice(several, min(len(several), _SAMPLE_CELLS), replace=False)
    # Where only some cells are crossed, they have more rows than the others.
    fuller = several[cells.n_rows[several] >= 2 * np.median(cells.n_rows[chosen])]
    if len(fuller):
        extra = generator.choice(fuller, len(chosen) // 2)
        chosen = np.insert(chosen, 2 * np.arange(len(extra)), extra)
    return chosen[: max(int((cells.n_rows[chosen].cumsum() <= _SAMPLE_ROWS).sum()), _LEAST_CELLS)]


def _rows(cells: Cells, places: np.ndarray, spare: Sequence[list[str]]) -> pl.DataFrame:
    """The rows of the values at these places, with their codes and each spare column as `:name`."""
    grouped, runs = cells.grouped, cells.grouped.runs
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
                "run": runs[context],
                "scene": grouped.items["scene"].codes[item],
            }
            rows = {name: np.repeat(each, entries.n_rows[hits]) for name, each in codes.items()}
            own = spare[codes["table"][0]]
            wide = {f":{key}": pl.lit(text) for key, text in groups.constants.items() if key in own}
            members.append(pl.DataFrame(rows | {"row": groups.rows(which)}).with_columns(**wide))
    coded = pl.concat(members, how="diagonal")
    texts = pl.concat(_spare_texts(grouped, np.unique(coded["row"]), spare), how="diagonal")
    return coded.join(texts, "row").sort("row", "place")


def _spare_texts(
    grouped: GroupedRows, rows: np.ndarray, spare: Sequence[list[str]]
) -> Iterator[pl.DataFrame]:
    def needless(table: int) -> set[str]:
        own = {name.removesuffix(_REPLACED) for name in spare[table]}
        splits = grouped.layout.splits
        return {
            name for name in grouped.headers[table].keys() - own if column_key(name) not in splits
        }

    # A long text is told from others by its hash, so that memory does not follow it.
    text = pl.col(pl.String)
    ending = pl.when(text.str.len_chars() > _SHOWN).then("…" + text.hash().cast(pl.String))
    shortened = (text.str.slice(0, _SHOWN) + ending.fill_null("")).name.keep()
    for table, own_rows, frame in grouped.fetch(rows, needless):
        fields = {column_key(name): label for name, label in grouped.tables[table].fields.items()}
        columns = {
            column_key(c.name) + _REPLACED * (column_key(c.name) in fields): c for c in frame
        }
        columns |= {
            key: pl.repeat(label, len(own_rows), eager=True) for key, label in fields.items()
        }
        columns = with_splits(Rows(own_rows, columns), grouped.layout, grouped.place).columns
        # Nested fields show only now.
        header = list(grouped.headers[table] | dict.fromkeys(frame.columns))
        names = [
            name
            for name in _spare_columns(grouped, header, list(fields))
            if column_key(name) in columns
        ]
        texts = {f":{name}": columns[column_key(name)] for name in names}
        yield pl.DataFrame(texts | {"row": own_rows}).with_columns(shortened)


def _check_crossed(grouped: GroupedRows, rows: pl.DataFrame) -> list[str]:
    """Refuse a crossed column, and return the repeats in which a cell's rows differ."""
    codes = rows.select("place", "cell", "scene", "run")
    columns = {c.name[1:]: label_identity(as_label(c)) for c in rows if c.name[0] == ":"}
    frames = {name: codes.with_columns(value=column) for name, column in columns.items()}
    n_places = codes["place"].n_unique()
    varying = [name for name, own in frames.items() if own.n_unique(["place", "value"]) > n_places]
    recurring = [name for name in varying if _recurs(frames[name])]
    repeats = [name for name in varying if _is_repeat(grouped, name)]
    by = [columns[name] for name in repeats if name in recurring]
    group = pl.DataFrame([codes["place"], *by]).hash_rows()
    crossed = [
        name
        for name in varying
        if name not in repeats
        if _meant_role(grouped, name) == "model"
        or (name in recurring and _is_crossed(frames[name].with_columns(group=group)))
    ]
    if crossed:
        crossed.sort(key=lambda name: (not _meant_role(grouped, name), columns[name].n_unique()))
        raise _crossed(grouped, rows, columns[crossed[0]], crossed[0], crossed[1:])
    return repeats


def _recurs(frame: pl.DataFrame) -> bool:
    """Whether most values recur in a tenth of the cells, or in half of their run's.

    That spares ids, timings and the names of files, which belong to one scene.
    """
    n_cells, n_scenes = pl.col("cell").n_unique(), pl.col("scene").n_unique()
    widely = n_cells.over("value") >= pl.max_horizontal(2, n_cells / 10)
    widely &= n_scenes.over("value") >= pl.min_horizontal(2, n_scenes)
    in_run = n_cells.over("run", "value") >= n_cells.over("run") / 2
    in_run &= n_scenes.over("run", "value") >= 3
    return frame.select((widely | in_run).mean() > 0.5).item()


def _is_crossed(frame: pl.DataFrame) -> bool:
    """Whether, in most groups of several rows, the column takes some values equally often."""
    counts = frame.group_by("group", "run", "value").len()
    groups = counts.group_by("group", "run").agg(
        rows=pl.sum("len"),
        is_even=(pl.len() > 1) & (pl.min("len") == pl.max("len")),
        values=pl.col("value").hash().sum(),
        share=pl.len() / frame["value"].n_unique(),
    )
    is_crossed = pl.col("is_even")
    if not frame["value"].replace("", "0").cast(pl.Float64, strict=False).has_nulls():
        # A rounded measurement recurs and differs too, but other groups have other values of it.
        is_shared = pl.len().over("values") >= pl.max_horizontal(2, pl.len() / 10)
        is_shared |= pl.len().over("run", "values") >= pl.max_horizontal(
            3, pl.len().over("run") / 2
        )
        is_crossed &= is_shared | (pl.col("share") >= 0.5)
    return bool(groups.filter(pl.col("rows") > 1).select(is_crossed.mean() > 0.5).item())


def _crossed(
    grouped: GroupedRows, sample: pl.DataFrame, column: pl.Series, name: str, others: list[str]
) -> RpxError:
    rows = sample.select("place", "row", value=column)
    pair = rows.filter(pl.n_unique("value").over("place") > 1)
    pair = pair.filter(place=pair["place"][0]).unique("value", keep="first", maintain_order=True)
    values = [text.partition("…")[0] for text in column.unique(maintain_order=True)]
    if name.endswith(_REPLACED):
        remedy = "A field of the path replaces this column: give the field another name."
    else:
        role = _meant_role(grouped, name) or next(
            (r for r in ("phase", "model", "task") if not grouped.contexts[r].is_given.any()), None
        )
        label = spelled("columns", {role: name} if role else {"model": f"{{model}}/{{{name}}}"})
        remedy = (
            f"Keep one value with {spelled('where', {name: pair['value'][0]})}, tell them apart "
            f"with {label}, or if they are repeats, pass {spelled('average', [name])}."
        )
    also = f" They also differ in {listing(others)}." if others else ""
    return RpxError(
        f"The rows of a cell differ in the unused column {name!r} ({listing(values, 6)}), and "
        f"would be averaged: for one, {grouped.place(pair['row'][0])} and "
        f"{grouped.place(pair['row'][1])}.{also} {remedy}"
    )
