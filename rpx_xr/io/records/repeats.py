"""Whether the rows that a cell averages belong together.

They do not if they come from two files, or are crossed with a column that has no use: a second
model, scoring rule or training step. The unused columns are read only here, for a sample of the
cells that have several rows.
"""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from rpx_xr import notes
from rpx_xr.errors import RpxError, listing
from rpx_xr.io.readers.layout import column_key, parts
from rpx_xr.io.readers.values import as_label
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
_SAMPLE_CELLS, _LEAST_CELLS, _SAMPLE_ROWS = 300, 12, 4000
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
    spare = {kind: _spare_columns(grouped, *kind) for kind in dict.fromkeys(kinds)}
    names = list(dict.fromkeys(name for own in spare.values() for name in own))
    needless = {
        kind: {
            name
            for name in kind[0]
            if {name, name + _REPLACED}.isdisjoint(own)
            and column_key(name) not in grouped.layout.splits
        }
        for kind, own in spare.items()
    }
    averaged: list[str] = []
    if cells.has_repeats:
        if len(grouped.tables) > 1 and not grouped.layout.protocol.shards:
            _check_one_file(cells)
        is_plain = len(names) == 1 and _is_repeat(grouped, names[0]) and not is_seed(names[0])
        averaged = (
            names
            if is_plain or not names
            else _check_crossed(cells, [needless[kind] for kind in kinds])
        )
    for name in names:
        if (role := _meant_role(grouped, name)) and column_key(name) not in grouped.layout.labels:
            notes.warn(
                "unused_column", column=name, role=role, option=spelled("columns", {role: name})
            )
    keys = {kind: set(map(column_key, own)) for kind, own in spare.items()}
    return [[name for name in averaged if column_key(name) in keys[kind]] for kind in kinds]


def _check_one_file(cells: Cells) -> None:
    """Two files may share a cell only if they differ in a field or column of repeats."""
    grouped = cells.grouped
    places, contexts, items = [], [], []
    for entries in cells.entries():
        groups = entries.groups
        is_shared = cells.n_rows[entries.place] > entries.count
        places.append(entries.place[is_shared])
        contexts.append(groups.context[entries.which][is_shared])
        items.append(groups.item[entries.which][is_shared])
    place, context, item = map(np.concatenate, (places, contexts, items))
    repeats = [
        str(sorted(field for field in table.fields.items() if _is_repeat(grouped, field[0])))
        for table in grouped.tables
    ]
    table = grouped.table[context]
    repeat = np.unique(repeats, return_inverse=True)[1][table]
    order = np.lexsort((table, repeat, place))
    place, repeat, table = place[order], repeat[order], table[order]
    clashes = np.flatnonzero((np.diff(place) == 0) & (np.diff(repeat) == 0) & (np.diff(table) != 0))
    _, firsts = np.unique(table[clashes] * len(repeats) + table[clashes + 1], return_index=True)
    for at in clashes[np.sort(firsts)]:
        pair = [
            grouped.find(lambda g, k=k: (g.context == context[k]) & (g.item == item[k]))  # type: ignore[misc]
            for k in order[at : at + 2]
        ]
        records = [grouped.record(found[0].rows(found[1])[0]) for found in pair if found]
        keys = set(map(column_key, grouped.layout.protocol.average))
        first, second = ({v for k, v in r.fields.items() if column_key(k) in keys} for r in records)
        if first == second:
            raise advice.two_files(grouped, context[order[at : at + 2]], item[order[at]], records)


def _sample(cells: Cells, needless: Sequence[set[str]]) -> pl.DataFrame:
    """The rows of some values that are means of several: their place, labels and spare columns."""
    grouped = cells.grouped
    several = np.flatnonzero(cells.n_rows > 1)
    chosen = np.random.default_rng(0).choice(several, min(len(several), _SAMPLE_CELLS), False)
    # Where only some cells are crossed, they have more rows than the others.
    typical = np.median(cells.n_rows[chosen])
    if len(fuller := several[cells.n_rows[several] >= 2 * typical]):
        extra = np.random.default_rng(0).choice(fuller, len(chosen) // 2)
        chosen = np.insert(chosen, 2 * np.arange(len(extra)), extra)
    n_within = int((cells.n_rows[chosen].cumsum() <= _SAMPLE_ROWS).sum())
    is_chosen = np.zeros(len(cells.values), dtype=bool)
    is_chosen[chosen[: max(n_within, _LEAST_CELLS)]] = True

    members = []
    runs = grouped.runs
    for entries in cells.entries():
        if (hits := is_chosen[entries.place]).any():
            groups, which = entries.groups, entries.narrowed(hits)
            context, item = groups.context[which], groups.item[which]
            labels = {
                "place": entries.place[hits],
                "cell": cells.cell_of[context] + cells.item_part[item],
                "scene": grouped.items["scene"].codes[item],
                "run": runs[context],
            }
            rows = {name: np.repeat(codes, groups.count[which]) for name, codes in labels.items()}
            constants = {f":{key}": pl.lit(text) for key, text in groups.constants.items()}
            members.append(
                pl.DataFrame(rows | {"row": groups.rows(which)}).with_columns(**constants)
            )
    sample = pl.concat(members, how="diagonal")

    fetched, spare = [], set()
    for table, rows, frame in grouped.fetch(np.unique(sample["row"].to_numpy()), needless):
        fields = grouped.tables[table].fields
        replaced = set(map(column_key, fields))
        columns = {
            column_key(c.name) + _REPLACED * (column_key(c.name) in replaced): c for c in frame
        }
        for name, text in fields.items():
            columns[column_key(name)] = pl.repeat(text, len(rows), eager=True)
        columns = with_splits(Rows(rows, columns), grouped.layout, grouped.place).columns
        own = _spare_columns(
            grouped, [*grouped.headers[table] | dict.fromkeys(frame.columns)], list(fields)
        )
        spare.update(own)
        texts = {
            f":{name}": columns[column_key(name)] for name in own if column_key(name) in columns
        }
        # A long text is told from others by its hash, so that memory does not follow it.
        text = pl.col(pl.String)
        short = text.str.slice(0, _SHOWN) + pl.when(text.str.len_bytes() > _SHOWN).then(
            "…" + text.hash().cast(pl.String)
        ).otherwise(pl.lit(""))
        fetched.append(pl.DataFrame(texts | {"row": rows}).with_columns(short.name.keep()))
    unused = [name for name in sample.columns if name[0] == ":" and name[1:] not in spare]
    return sample.drop(unused).join(pl.concat(fetched, how="diagonal"), "row").sort("row")


def _check_crossed(cells: Cells, needless: Sequence[set[str]]) -> list[str]:
    """Refuse a crossed column, and return the repeats in which a cell's rows differ."""
    grouped, sample = cells.grouped, _sample(cells, needless)
    keys = sample.select("place", "cell", "scene", "run")
    columns = {c.name[1:]: as_label(c) for c in sample if c.name[0] == ":"}
    varying = {
        name: frame
        for name, column in columns.items()
        if (frame := keys.with_columns(value=column.str.replace(r"^(-?\d+)\.0+$", "$1")))
        .select("place", "value")
        .n_unique()
        > keys["place"].n_unique()
    }
    recurring = {name: frame for name, frame in varying.items() if _recurs(frame)}
    repeats = [name for name in varying if _is_repeat(grouped, name)]
    by = [recurring[name]["value"].alias(f":{name}") for name in repeats if name in recurring]
    group = keys.select("place").with_columns(by).hash_rows()
    crossed = [
        name
        for name, frame in varying.items()
        if name not in repeats
        and (
            _meant_role(grouped, name) == "model"
            or (name in recurring and _is_crossed(frame.with_columns(group=group)))
        )
    ]
    if crossed:
        name = min(crossed, key=lambda n: (not _meant_role(grouped, n), columns[n].n_unique()))
        others = [other for other in crossed if other != name]
        raise _crossed(grouped, sample, columns[name], name, others)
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
