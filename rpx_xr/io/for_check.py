"""The two sides of a check: new runs, read under the old ones' rules, and the old ones."""

from collections.abc import Mapping, Sequence
from typing import Any

from rpx_xr.cube.recorded import open_phases, protocol_of, recorded_protocol
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.files import PathLike
from rpx_xr.io import records
from rpx_xr.io.archive.board import StoredBoard
from rpx_xr.io.archived import for_records, under_options
from rpx_xr.io.combine import spelled_alike
from rpx_xr.io.paths import InputFile
from rpx_xr.io.read import Options, Paths, asked_protocol, find_inputs, read_found
from rpx_xr.io.records.boards import check_spelling, check_units
from rpx_xr.io.records.filters import FILTERS
from rpx_xr.protocol import Protocol
from rpx_xr.protocol.groups import check_groups
from rpx_xr.protocol.options import takes_read_options
from rpx_xr.protocol.overrides import with_options
from rpx_xr.protocol.protocol import ROLES
from rpx_xr.protocol.values import entries, fold, within

# For `where` and for `exclude`: the values of each column.
FilterValues = Mapping[str, Mapping[str, Sequence[str]]]


@takes_read_options
def read_for_check(
    new: Paths,
    against: Paths,
    *,
    reference: str | None = None,
    protocol: Protocol | PathLike | None = None,
    replace: bool = False,
    **options: Any,
) -> tuple[Tasks, Tasks]:
    """The new runs, read under the old ones' protocol and options, and the old ones apart.

    The old board's `models` are all that the filters leave. Of a lone old archive, its cubes have
    only those that `check` needs: the new models' namesakes or `reference`, and the model that
    values are relative to.
    """
    archives, tables = find_inputs(against, protocol, options)
    stored = StoredBoard(archives[0].path, lazy=True) if len(archives) == 1 and not tables else None
    labels, asked = stored.labels() if stored else None, asked_protocol(protocol, options)
    filters = _model_filters(asked, labels)
    needed = [
        name for name in (asked.relative_to, *(t.relative_to for t in asked.tasks.values())) if name
    ]
    needed += _divisors(labels) if labels else []
    old_options = _options_for_old_runs(options, filters, needed, reference)
    if stored and labels:
        old = under_options(stored.name, labels, protocol, old_options, has_cells=False)
        rules, given = protocol, for_records([labels], options)
    else:
        old = read_found(archives, tables, protocol, replace, old_options)
        # The old records have taken the options, so the new ones need not match each of them.
        rules, given = None, {name: options[name] for name in options.keys() & {"shards"}}

    archives, tables = find_inputs(new, recorded_protocol(old.attrs), given)
    if archives:
        new_runs = read_found(archives, tables, protocol, replace, options)
    else:
        new_runs = _read_under(old, filters, tables, rules, given)
    accepted = (*recorded_protocol(old.attrs).accept, *asked.accept)
    new_runs = Tasks(
        list(spelled_alike([old.cubes, new_runs.cubes]))[1],
        models=new_runs.models,
        attrs=new_runs.attrs,
    )
    check_spelling(old, new_runs, accepted, models=reference is None)
    check_groups(asked.groups, asked.overall, list(dict.fromkeys(map(str, (*old, *new_runs)))))

    known = list(map(str, old.models))
    counterparts = {
        model: model if reference is None else str(reference) for model in map(str, new_runs.models)
    }
    wanted = list(dict.fromkeys(counterparts.values()))
    if set(wanted).isdisjoint(known):
        raise RpxError(
            f"Nothing can be compared: the old runs have no model {listing(wanted)}, only "
            f"{listing(known)}.{nearest(wanted[0], known)} Name the old model to compare with in "
            "reference / --reference."
        )
    if stored:
        wanted += _divisors(old)
        cells = under_options(stored.name, stored.of_models(wanted), protocol, old_options)
        old = Tasks(cells.cubes, models=old.models, attrs=cells.attrs)
    check_units(old, new_runs, counterparts, accepted)
    return new_runs, old


def _model_filters(asked: Protocol, archive: Tasks | None) -> FilterValues:
    """The part of `where` and `exclude` that chooses models."""
    named = (recorded_protocol(archive.attrs).columns if archive else {}, asked.columns)
    keys = {
        *ROLES["model"],
        *(fold(name) for columns in named for name in entries("", columns.get("model"))),
    }
    return {
        option: {
            column: values
            for column, values in getattr(asked, option).items()
            if fold(column) in keys
        }
        for option in FILTERS
    }


def _options_for_old_runs(
    options: Options, filters: FilterValues, needed: Sequence[str], reference: str | None
) -> dict[str, Any]:
    """The options for the old runs: they keep the reference and the other `needed` models."""
    needed = [*needed, *([] if reference is None else [str(reference)])]
    # Beside a reference, the chosen models are new ones, which the old runs need not have.
    where = {
        column: (*(values if reference is None else ()), *needed)
        for column, values in filters["where"].items()
    }
    exclude = {
        column: [v for v in values if v not in needed]
        for column, values in filters["exclude"].items()
    }
    changed: dict[str, dict[str, Any]] = {"where": where, "exclude": exclude}
    return {
        **options,
        **{key: {**options.get(key, {}), **changed[key]} for key in changed if changed[key]},
    }


def _read_under(
    old: Tasks, filters: FilterValues, tables: Sequence[InputFile], protocol: Any, options: Options
) -> Tasks:
    """New records under the old runs' protocol, with the filters on models as they were given."""
    inherited = protocol_of(old)
    excluded = {
        column: (*inherited.exclude.get(column, ()), *values)
        for column, values in filters["exclude"].items()
    }
    inherited = with_options(inherited, {**filters, "exclude": excluded}, inherited=True)
    with within("Under the protocol of the old runs"):
        return records.read_files(
            tables,
            options,
            protocol=protocol,
            inherited=inherited,
            open_phases=open_phases(old),
            known_seeds=old.trainings(),
        )


def _divisors(board: Tasks) -> list[str]:
    """The models that values are relative to."""
    return sorted({str(name) for cube in board.cubes for name in cube["relative_to"].values} - {""})
