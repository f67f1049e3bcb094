"""Whether the rows of a cell belong together, and which of them `last` and `reduce` keep.

They do not belong together if they come from two files, are crossed with an unused column such as
a second scoring rule, or are uneven as in a resumed run. Only records in which some cell has
several rows are read again for this, with their unused columns.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import polars as pl

from rpx_xr.io.records import latest, repeat_advice
from rpx_xr.io.records.cell_rows import CellRows
from rpx_xr.io.records.chunks import ROW, TABLE
from rpx_xr.io.records.gaps import TaskValues
from rpx_xr.io.records.labels import joint_codes
from rpx_xr.io.records.tallies import CodedRows, Records, Tallies
from rpx_xr.io.records.totals import summaries_among, totals_doubt
from rpx_xr.io.records.unused import UnusedColumns
from rpx_xr.protocol import Protocol

# A column is also crossed in one phase of a run, if all its groups agree and are this many. A flag
# that is true in a random half of two frames does that once in a thousand phases.
_GROUPS_IN_PHASE = 10
# In the frames of rows, these come before the name of an unused column and of a metric.
_COLUMN, _SCORE = ":", "="


def settle_repeats(
    records: Records, tasks: Sequence[TaskValues], unused: UnusedColumns, protocol: Protocol
) -> list[str]:
    """Refuse rows that must not be averaged, and drop those that later ones supersede.

    It returns the columns of repeats in which some cell's rows differ.
    """
    order = _order_of_contexts(records, protocol)
    cells = CellRows(records, tasks)
    if not cells.count():
        return []
    second_pass = _SecondPass(cells, unused, protocol, order)
    is_several = cells.n_rows > 1
    tables = cells.tables(is_several)
    has_scenes = records.has_scenes[cells.contexts[is_several]].all()
    if (
        second_pass.chooses
        or cells.spans_tables.any()
        or not has_scenes
        or any(unused.names[t] for t in tables)
    ):
        unused.find_ids(tables)
        second_pass.run()
    if not protocol.reduce and (not second_pass.chooses or cells.count()):
        _check_even(cells, second_pass.has_repeat_column, unused)
    return list(second_pass.varying)


def _order_of_contexts(records: Records, protocol: Protocol) -> np.ndarray:
    """Of a cell's rows, those of the greatest order are kept."""
    keys = [latest.ranks(records, column) for column in protocol.last]
    # In a long table, a metric's first alternative goes before the others.
    keys += [(bits.max() - bits) * records.is_long for bits in records.filled.values()]
    return joint_codes(np.zeros_like(records.table), *keys)


def _check_even(cells: CellRows, has_repeat_column: np.ndarray, unused: UnusedColumns) -> None:
    """Frames give every cell many rows. A few cells with a second row were scored twice."""
    run = cells.records.runs[cells.contexts]
    n_cells, n_single, n_few = (
        np.bincount(run, mask, len(has_repeat_column))
        for mask in (cells.n_rows > 0, cells.n_rows == 1, cells.n_rows <= 2)
    )
    is_uneven = (n_single > 0) & (n_single < n_cells) & (2 * n_few >= n_cells) & ~has_repeat_column
    if is_uneven.any():
        number = is_uneven.argmax()
        cell = int(((run == number) & (cells.n_rows > 1)).argmax())
        raise repeat_advice.uneven(cells, cell, unused, n_single[number], n_cells[number])


class _SecondPass:
    """The rows again, with their unused columns.

    A *group* is the rows of a cell that agree in every column of repeats.

    An unused column is held as a 32-bit hash of its text. Two groups have the same values in the
    same shares exactly when the means of their hashes are equal, but for one chance in billions.
    """

    def __init__(
        self, cells: CellRows, unused: UnusedColumns, protocol: Protocol, order: np.ndarray
    ) -> None:
        self._cells, self._records = cells, cells.records
        self._unused, self._protocol = unused, protocol
        self._order = pl.Series(order)
        self.chooses = bool(order.any()) or protocol.reduce == "last"
        runs = self._records.runs
        self.varying: dict[str, None] = {}
        self.has_repeat_column = np.zeros(runs.max() + 1, dtype=bool)
        self._labels_of_repeats: dict[str, set[str]] = defaultdict(set)
        # A stratum is one phase of one run.
        self._strata = pl.DataFrame({"run": runs, "stratum": joint_codes(runs, cells.phase)})
        self._n_groups: list[pl.DataFrame] = []
        self._mixes: dict[str, list[pl.DataFrame]] = defaultdict(list)

    def run(self) -> None:
        records, kept = self._records, []
        # To choose among rows is to tally them anew, which takes the cells of one row too.
        least_rows = 1 if self.chooses else 2
        for rows in self._cells.read(self._cells.n_rows >= least_rows, self._columns):
            names = [name[1:] for name in rows.columns if name.startswith(_COLUMN)]
            rows = rows.with_columns(
                pl.col(_COLUMN + name).fill_null(_hashes(pl.Series([""]))[0]) for name in names
            )
            repeats = list(filter(self._unused.is_repeat, names))
            group = ["cell", *(_COLUMN + name for name in repeats)]
            if self._order.max():
                order = pl.lit(self._order).gather("context")
                rows = rows.filter(order == order.max().over(group))
            self._note_repeats(rows, repeats)
            # Files may share a cell only if they differ in a field of repeats, or one of `average`.
            of_files = ["cell", *(_COLUMN + n for n in repeats if self._unused.separates_files(n))]
            self._check_one_file(rows, of_files)
            self._note_mixes(rows, group, [name for name in names if name not in repeats])
            self._check_has_scenes(rows, of_files)
            if self._protocol.reduce == "last":
                rows = rows.sort(TABLE, ROW).filter(pl.col("cell").is_last_distinct())
            if self.chooses:
                kept += self._tallies(rows)
        self._check_totals()
        self._check_crossed()
        if self.chooses:
            n_kept = np.zeros((len(self._cells.families), len(records.table)), dtype=np.int64)
            for family, tallies in kept:
                np.add.at(n_kept[family], tallies.context, tallies.n_rows)
            records.tallies, records.n_kept = [tallies for _, tallies in kept], n_kept.max(axis=0)

    def _columns(self, rows: CodedRows) -> dict[str, pl.Series]:
        columns = {_SCORE + m: pl.Series(v) for m, v in rows.values.items()} if self.chooses else {}
        for name, texts in self._unused.texts(rows).items():
            if self._unused.is_repeat(name):
                self._labels_of_repeats[name].update(texts.unique())
            if not self._unused.numbers_rows(name, texts):
                columns[_COLUMN + name] = _hashes(texts)
        return columns

    def _tallies(self, rows: pl.DataFrame) -> list[tuple[int, Tallies]]:
        found = []
        for part in rows.partition_by("family"):
            family = part["family"][0]
            metrics = (metric for metric in self._cells.families[family] if _SCORE + metric in part)
            values = {metric: part[_SCORE + metric].to_numpy() for metric in metrics}
            found.append(
                (family, Tallies.of(part["context"].to_numpy(), part["item"].to_numpy(), values))
            )
        return found

    def _note_repeats(self, rows: pl.DataFrame, repeats: Sequence[str]) -> None:
        if repeats:
            cells = rows.group_by("cell").agg(pl.first("context"), *map(_varies, repeats))
            for name in repeats:
                if len(contexts := cells["context"].filter(cells[_COLUMN + name])):
                    self.varying[name] = None
                    self.has_repeat_column[self._records.runs[contexts]] = True

    def _check_one_file(self, rows: pl.DataFrame, group: Sequence[str]) -> None:
        """Refuse rows from two files that agree in the columns of `group`."""
        if self._cells.spans_tables.any() and not self._protocol.shards:
            clashes = rows.filter((pl.min(TABLE) != pl.max(TABLE)).over(group))
            if clashes.height:
                same = clashes.join(clashes[0], group, "semi", maintain_order="left")
                tables = same[TABLE].unique(maintain_order=True)[:2].to_list()
                raise repeat_advice.two_files(self._cells, same["cell"][0], tables, self._unused)

    def _check_has_scenes(self, rows: pl.DataFrame, group: Sequence[str]) -> None:
        """A table without scenes has one score for each seed. More rows are unlabelled items."""
        if not self._records.has_scenes.all():
            rows = rows.filter(~self._records.has_scenes[rows["context"]])
            if len(cells := rows.filter(pl.len().over(group) > 1)["cell"]):
                raise repeat_advice.unlabelled_items(self._cells, cells[0], self._unused)

    def _note_mixes(self, rows: pl.DataFrame, group: Sequence[str], others: Sequence[str]) -> None:
        """Count the groups that have each mix of a column's values."""
        # A second model is crossed however its rows are numbered.
        for name in (name for name in others if self._unused.likely_role(name) == "model"):
            if len(cells := rows.filter(_varies(name).over("cell"))["cell"]):
                raise repeat_advice.crossed(self._cells, cells[0], [name], self._unused)
        if not others or (rows := rows.filter(pl.len().over(group) > 1)).is_empty():
            return
        mixes = (
            pl.when(_varies(name)).then(pl.col(_COLUMN + name).cast(pl.Int64).sum() / pl.len())
            for name in others
        )
        groups = rows.group_by(group, maintain_order=True).agg(pl.first("context"), *mixes)
        groups = groups.hstack(self._strata[groups["context"]])
        self._n_groups.append(groups.group_by("run", "stratum").agg(n_groups=pl.len()))
        for name in others:
            mixed = groups.select("run", "stratum", "cell", mix=_COLUMN + name).drop_nulls()
            if mixed.height and self._unused.must_not_vary(name):
                raise repeat_advice.crossed(self._cells, mixed["cell"][0], [name], self._unused)
            self._mixes[name].append(
                mixed.group_by("run", "stratum", "mix").agg(pl.min("cell"), n=pl.len())
            )

    def _check_crossed(self) -> None:
        """A column is crossed if over half of a run's groups, and two at least, have one mix.

        A random flag has some mix in over half of one run's groups now and then. So unless all of
        that run's groups have the mix, no other run may have it in only a few.
        """
        crossed: dict[str, int] = {}
        n, n_groups = pl.col("n"), pl.col("n_groups")
        rules = {
            "run": (n >= 2) & ((n == n_groups) | (2 * n > n_groups).all().over("mix")),
            "stratum": (n >= _GROUPS_IN_PHASE) & (n == n_groups),
        }
        for name, parts in self._mixes.items():
            mixes = pl.concat(parts)
            if self._protocol.reduce == "last":
                # The retries of a resumed run may all differ from their first rows alike.
                resumed = self._records.runs[self._cells.contexts[self._cells.n_rows == 1]]
                mixes = mixes.filter(~np.isin(mixes["run"], resumed))
            for scope, rule in rules.items():
                counts = mixes.group_by(scope, "mix").agg(pl.min("cell"), n.sum())
                totals = pl.concat(self._n_groups).group_by(scope).agg(n_groups.sum())
                if (cell := counts.join(totals, scope).filter(rule)["cell"].min()) is not None:
                    crossed.setdefault(name, int(cell))  # type: ignore[arg-type]
        if crossed:
            raise repeat_advice.crossed(
                self._cells, min(crossed.values()), list(crossed), self._unused
            )

    def _check_totals(self) -> None:
        labels = {name: sorted(self._labels_of_repeats[name]) for name in self.varying}
        found = {
            ("repeat", name): totals for name in labels if (totals := summaries_among(labels[name]))
        }
        if found and "totals" not in self._protocol.accept:
            name = next(iter(found))[1]
            tables = zip(self._records.tables, self._unused.names, strict=True)
            raise totals_doubt(
                next((t.name for t, names in tables if name in names), "The records"), found
            )


def _hashes(texts: pl.Series) -> pl.Series:
    return (texts.hash() // 2**32).cast(pl.UInt32)


def _varies(name: str) -> pl.Expr:
    return pl.min(_COLUMN + name) != pl.max(_COLUMN + name)
