"""From a name that the user wrote, such as "mean[rmse,clean]", to its statistic."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice, product

from rpx_xr.cube.task_data import JEDI
from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.statistics import DEFINITIONS, TRANSITION_PHI, Statistic, named


def parse(
    name: object, metrics: Collection[str], phases: Collection[str], argument: str = "statistic"
) -> Statistic:
    """The statistic of this name. Labels are matched, as they may hold commas and brackets."""
    name, known = str(name), {"metric": {*metrics, JEDI}, "phase": set(phases)}
    kind, _, inside = name.partition("[")
    found = [
        Statistic(name, each, labels)
        for each in DEFINITIONS
        if each.kind == kind and (name.endswith("]") if each.arguments else name == kind)
        for labels in _splits(inside[:-1], [known[at] for at in each.arguments], each.separator)
        if each is not TRANSITION_PHI or labels[0] != labels[1]
    ]
    if len(found) == 1:
        return found[0]
    if found:
        readings = " or ".join(listing(each.labels) for each in found)
        raise RpxError(f"{argument}: {name!r} could be of {readings}. Rename one of those labels.")
    forms = [named(each, *each.arguments).name for each in DEFINITIONS]
    close = [
        named(each, *labels).name
        for each in DEFINITIONS
        if each.kind == kind or not each.arguments
        for labels in islice(product(*(sorted(known[at]) for at in each.arguments)), 1000)
    ]
    hint = nearest(name, set(close) - {name})
    raise RpxError(
        f"{argument}: there is no statistic {name!r}.{hint} Choose from {listing(forms, 20)}, "
        f"where a metric is {listing([*metrics, JEDI])} and a phase {listing(phases)}."
    )


def _splits(text: str, known: Sequence[set[str]], separator: str) -> Iterator[tuple[str, ...]]:
    if not known:
        yield ()
    elif len(known) == 1:
        yield from {(label,) for label in (text, text.strip()) if label in known[0]}
    else:
        pieces = text.split(separator)
        for at in range(1, len(pieces)):
            for first in _splits(separator.join(pieces[:at]), known[:1], separator):
                for rest in _splits(separator.join(pieces[at:]), known[1:], separator):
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
