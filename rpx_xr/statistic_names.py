"""From a name that the user wrote, such as "mean[rmse,clean]", to its statistic."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice, product

from rpx_xr.cube.task_data import JEDI
from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.statistics import DEFINITIONS, TRANSITION_PHI, Statistic, named

# A misspelt name is compared with at most this many of each form, so that the error comes at once.
MAX_SUGGESTIONS = 1000


def parse(
    name: object, metrics: Collection[str], phases: Collection[str], argument: str = "statistic"
) -> Statistic:
    """The statistic of this name.

    A label may itself hold commas and brackets. So the name is not split by a grammar: every way
    to cut it is tried against the labels that exist.
    """
    name, known = str(name), {"metric": {*metrics, JEDI}, "phase": set(phases)}
    readings = list(_readings(name, known))
    if len(readings) == 1:
        return readings[0]
    if readings:
        labels = " or ".join(listing(reading.labels) for reading in readings)
        raise RpxError(f"{argument}: {name!r} could be of {labels}. Rename one of those labels.")
    forms = [named(definition, *definition.arguments).name for definition in DEFINITIONS]
    hint = nearest(name, set(_similar_names(name, known)) - {name})
    raise RpxError(
        f"{argument}: there is no statistic {name!r}.{hint} Choose from {listing(forms, 20)}, "
        f"where a metric is {listing([*metrics, JEDI])} and a phase {listing(phases)}."
    )


def _readings(name: str, known: Mapping[str, set[str]]) -> Iterator[Statistic]:
    """Every statistic that a name could mean."""
    kind, _, inside = name.partition("[")
    for definition in DEFINITIONS:
        has_its_form = name.endswith("]") if definition.arguments else name == kind
        if definition.kind != kind or not has_its_form:
            continue
        choices = [known[argument] for argument in definition.arguments]
        for labels in _splits(inside[:-1], choices, definition.separator):
            if definition is not TRANSITION_PHI or labels[0] != labels[1]:
                yield Statistic(name, definition, labels)


def _similar_names(name: str, known: Mapping[str, set[str]]) -> Iterator[str]:
    """The valid names of the same kind, and those that take no labels."""
    kind = name.partition("[")[0]
    for definition in DEFINITIONS:
        if definition.kind == kind or not definition.arguments:
            choices = [sorted(known[argument]) for argument in definition.arguments]
            for labels in islice(product(*choices), MAX_SUGGESTIONS):
                yield named(definition, *labels).name


def _splits(text: str, known: Sequence[set[str]], separator: str) -> Iterator[tuple[str, ...]]:
    """Every way to cut a text at separators into one label from each of the `known` sets."""
    if not known:
        yield ()
    elif len(known) == 1:
        yield from {(label,) for label in (text, text.strip()) if label in known[0]}
    else:
        pieces = text.split(separator)
        for cut in range(1, len(pieces)):
            for first in _splits(separator.join(pieces[:cut]), known[:1], separator):
                for rest in _splits(separator.join(pieces[cut:]), known[1:], separator):
                    yield first + rest


def parse_all(
    names: str | Iterable[str], metrics: Collection[str], phases: Collection[str]
) -> list[Statistic]:
    given = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    if not given:
        raise RpxError("statistics is empty. Name at least one, such as 'phi' or 'j_min'.")
    for name in given:
        if given.count(name) > 1:
            raise RpxError(f"statistics names {name!r} twice.")
    return [parse(name, metrics, phases, "statistics") for name in given]
