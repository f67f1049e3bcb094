"""How many rows each cell has, and reading them again cell by cell."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl

from rpx_xr.io.records.chunks import ROW, TABLE
from rpx_xr.io.records.gaps import TaskValues
from rpx_xr.io.records.labels import joint_codes
from rpx_xr.io.records.tallies import CodedRows, Records
from rpx_xr.protocol.values import fold


class CellRows:
    """Numbers the cells, each within one seed. Failed rows count, since they show the design.

    Metrics that the same rows give are one *family*, and share their cells. Usually there is one
    family; a long table has one for each metric.
    """

    def __init__(self, records: Records, tasks: Sequence[TaskValues]) -> None:
        self.records, n_contexts = records, len(records.table)
        self.phase = np.zeros(n_contexts, dtype=int)
        rows_of_metric: dict[str, np.ndarray] = {}
        for task in tasks:
            self.phase[task.rows.contexts] = task.rows.phase
            masks = (task.gives | task.lacks).T
            for spec, mask in zip(task.rows.rules.metrics, masks, strict=True):
                if fold(spec.name) not in rows_of_metric:
                    rows_of_metric[fold(spec.name)] = np.zeros(n_contexts, dtype=bool)
                rows_of_metric[fold(spec.name)][task.rows.contexts] = mask
        families: dict[bytes, list[str]] = {}
        for metric, mask in rows_of_metric.items():
            families.setdefault(mask.tobytes(), []).append(metric)
        self.families = list(families.values())
        self._members = [rows_of_metric[metrics[0]] for metrics in self.families]
        self._slot = joint_codes(records.runs, records.labels["seed"].codes, self.phase)
        self._scenes = records.labels["scene"]

    def _keys(
        self, context: np.ndarray, item: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """For each family: its number, which of these rows are in it, and their cells' keys."""
        for family, members in enumerate(self._members):
            if (is_member := members[context]).any():
                slot = self._slot[context[is_member]] * len(self.families) + family
                scene = self._scenes.codes[item[is_member]]
                yield family, is_member, slot * len(self._scenes.names) + scene

    def count(self) -> bool:
        """Whether some cell has several rows. If so, these are set for each cell.

        They are `n_rows`, one of its `contexts`, and whether it `spans_tables`.
        """
        tallies = self.records.tallies
        keys = np.concatenate([k for t in tallies for *_, k in self._keys(t.context, t.item)])
        keys.sort()
        is_new = np.r_[True, keys[1:] != keys[:-1]]
        if is_new.all() and all(batch.n_rows.max() == 1 for batch in tallies):
            return False
        self._cells = keys[is_new]
        del keys
        self.n_rows, self.contexts = np.zeros((2, len(self._cells)), dtype=np.uint32)
        self.spans_tables = np.zeros(len(self._cells), dtype=bool)
        for batch in tallies:
            for _, is_member, cell in self._numbers(batch.context, batch.item):
                context = batch.context[is_member]
                first = self.n_rows[cell] == 0
                self.contexts[cell[first]] = context[first]
                table = self.records.table
                self.spans_tables[cell[table[self.contexts[cell]] != table[context]]] = True
                np.add.at(self.n_rows, cell, batch.n_rows[is_member])
        return bool(self.n_rows.max() > 1)

    def _numbers(
        self, context: np.ndarray, item: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        for family, is_member, keys in self._keys(context, item):
            yield family, is_member, np.searchsorted(self._cells, keys)

    def tables(self, cells: np.ndarray) -> list[int]:
        """Those that have rows of the cells in a mask."""
        is_wanted = np.isin(self._slot, self._slot[self.contexts[cells]])
        return np.unique(self.records.table[is_wanted]).tolist()

    def read(
        self, cells: np.ndarray, columns: Callable[[CodedRows], dict[str, pl.Series]]
    ) -> Iterator[pl.DataFrame]:
        """The rows of the cells in a mask, in frames that each hold whole cells.

        A frame has the `columns`, and each row's cell, family, context, item, TABLE and ROW. Rows
        wait only until their cell is complete, so a file in order takes little memory.
        """
        n_to_come, waiting = self.n_rows.copy(), []
        n_waiting = n_complete = 0
        for rows in self.records.read_again(self.tables(cells), with_unused=True):
            codes = {
                name: pl.Series(getattr(rows, name), dtype=pl.UInt32)
                for name in ("context", "item")
            }
            where = {key: rows.labelled.columns[key] for key in (TABLE, ROW)}
            frame = pl.DataFrame(codes | where | columns(rows))
            for family, is_member, cell in self._numbers(rows.context, rows.item):
                part = frame.filter(is_member).with_columns(
                    cell=pl.Series(cell, dtype=pl.UInt32), family=family
                )
                waiting.append(part.filter(cells[cell]))
                np.subtract.at(n_to_come, cell := cell[cells[cell]], np.uint32(1))
                n_waiting += len(cell)
                n_complete += int(self.n_rows[np.unique(cell[n_to_come[cell] == 0])].sum())
            # Sorting out the complete cells costs a pass over all that wait.
            if n_complete and 2 * n_complete >= n_waiting:
                joined = pl.concat(waiting, how="diagonal")
                is_complete = n_to_come[joined["cell"].to_numpy()] == 0
                waiting = [joined.filter(~is_complete)]
                n_waiting, n_complete = n_waiting - n_complete, 0
                yield joined.filter(is_complete)
