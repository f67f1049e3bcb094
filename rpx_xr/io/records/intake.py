"""Which of the tables that a user points at hold records."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from rpx_xr import notes
from rpx_xr.errors import RpxError, listing
from rpx_xr.io.paths import record_suffix
from rpx_xr.io.readers.table import Batch, InputTable, NoRecords
from rpx_xr.io.records.chunks import NumberedTables
from rpx_xr.io.records.request import Request
from rpx_xr.io.records.tallies import Records
from rpx_xr.io.records.tutorial import NotRecords
from rpx_xr.progress import Report, progress
from rpx_xr.protocol.options import spelled


def tally_tables(tables: Sequence[InputTable], request: Request) -> Records:
    """Tally the tables' rows. In a folder, files that hold something else are skipped."""
    records = Records(request.layout, request.required_filters())
    # Each file that holds no records, with the error that it would get on its own.
    skipped: dict[InputTable, RpxError] = {}
    with progress("Reading") as report:
        records.read(_numbered(tables, records, skipped, report))
    if skipped and not records.tables:
        # The largest file is the likeliest to have been meant.
        raise skipped[max(skipped, key=lambda table: table.size)]
    if skipped:
        notes.warn("skipped_files", paths=[table.name for table in skipped])
    reshaper, protocol = records.reshaper, request.protocol
    if reshaper.n_parent_runs:
        notes.warn("parent_runs", n_rows=reshaper.n_parent_runs)
    header = list(dict.fromkeys(name for names in records.headers for name in names))
    if records.tables:
        request.check_columns(records.tables, header)
    reshaper.filters.check_matched(header)
    with_rows = set(records.table.tolist() if records.tallies else ())
    for number, table in enumerate(records.tables):
        if number not in with_rows and number not in reshaper.n_excluded:
            raise _no_rows(table)
    if not records.tallies:
        options = [spelled(o, dict(v)) for o in ("where", "exclude") if (v := getattr(protocol, o))]
        if reshaper.passed_over:
            options.append(f"metrics other than {listing(reshaper.passed_over)}")
        raise RpxError(f"No row is left of the records under {' and '.join(options)}.")
    # One task's filter is no filter of another task, which would be lost without a word.
    emptied = [
        table.name
        for number, table in enumerate(records.tables)
        if number not in with_rows and not reshaper.filters.rule_out(table.fields)
        if protocol.where.keys() & set(table.conventions.variants)
    ]
    if emptied:
        notes.warn("emptied_logs", paths=emptied)
    return records


def _numbered(
    tables: Sequence[InputTable],
    records: Records,
    skipped: dict[InputTable, RpxError],
    report: Report,
) -> NumberedTables:
    """The tables that hold records, each entered in `records`. The others go to `skipped`."""
    total, done = max(sum(table.size for table in tables), 1), 0

    def numbered(
        table: InputTable, batches: Iterable[Batch]
    ) -> tuple[int, InputTable, Iterator[Batch]]:
        records.tables.append(table)
        records.headers.append(header := {})

        def watched() -> Iterator[Batch]:
            nonlocal done
            for batch in batches:
                header.update(dict.fromkeys(batch.header))
                yield batch
                report((done + batch.share_read * table.size) / total)
            done += table.size

        return len(records.tables) - 1, table, watched()

    summaries, has_scenes = [], False
    for table in tables:
        layout, rest = records.layout.beside(table.fields), table.batches(records.layout)
        in_folder = bool(table.file and table.file.in_folder)
        fault: RpxError
        try:
            if (first := next(rest, None)) is None:
                raise _no_rows(table)
        except RpxError as error:
            fault, is_no_records = error.with_traceback(None), isinstance(error, NoRecords)
        else:
            if layout.can_read(first.header):
                lacks_scenes = bool(layout.lacking(first.header))
                has_scenes |= not lacks_scenes
                is_json = table.file and record_suffix(table.file.path) == ".json"
                if lacks_scenes and in_folder and is_json:
                    summaries.append(table)
                else:
                    yield numbered(table, itertools.chain([first], rest))
                continue
            # With a scene or a metric of its own it was meant as records.
            fault, is_no_records = NotRecords(table), len(records.layout.lacking(first.header)) != 1
        # A file that its path leaves out need not be sound.
        if not records.reshaper.filters.rule_out(table.fields):
            if not (is_no_records and in_folder):
                raise fault
            skipped[table] = fault
    # Beside the scores of single items, a seed's metrics.json only repeats their mean.
    for table in summaries:
        if has_scenes:
            skipped[table] = NotRecords(table)
        else:
            yield numbered(table, table.batches(records.layout))


def _no_rows(table: InputTable) -> RpxError:
    return RpxError(f"{table.name} has no rows: it is empty. Each scene and phase needs one.")
