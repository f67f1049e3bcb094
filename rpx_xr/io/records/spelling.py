"""Each option as a message names it, since the library and the command show the same text."""

import shlex

METRICS = "metrics=[...] / --metrics"
PHASES = "phases=[...] / --phases"
DROP = 'missing="drop" / --missing drop'
SHARDS = "shards=True / --shards"


def column(role: str, name: str = "NAME") -> str:
    return f'columns={{"{role}": "{name}"}} / --column {role}={shlex.quote(name)}'


def bounds(metric: str, best: float, worst: float) -> str:
    return f'bounds={{"{metric}": ({best:g}, {worst:g})}} / --bounds {metric}={best:g}:{worst:g}'


def excerpt(value: object, limit: int = 60) -> str:
    """A user's value for a message: quoted, escaped and short."""
    text = repr(value)
    return text if len(text) <= limit else f"{text[:limit]}…"
