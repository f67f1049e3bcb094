"""Which columns of a table matter, and what each is for."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.io.records import spelling
from rpx_xr.protocol.protocol import ROLES
from rpx_xr.protocol.values import fold

CUBE_DIMS = ("model", "task", "scene", "phase", "metric")
METRIC_PREFIX = "metric:"
ABLATION = "ablation"
# The runner's table of cells may call the tier "split". Anywhere else that means train or test.
_RUNNER_TIER = "split"
# Without these roles, rows that do not belong together are averaged or taken as independent.
_LOOKALIKES = {"model": "model|method|algorithm|algo", "task": "task", "cluster": "cluster"}


def column_key(name: object) -> str:
    """What a header is matched by: its folded text, without the runner's prefix for metrics."""
    return fold(str(name)).removeprefix(METRIC_PREFIX).strip()


class Layout:
    """The columns to look for: those that label a row, and those that may be metrics."""

    def __init__(
        self, columns: Mapping[str, str], metrics: Iterable[str], ablation: str | None
    ) -> None:
        self.named = {role: column_key(name) for role, name in columns.items()}
        self.metrics = {column_key(name) for name in metrics} - set(self.named.values())
        taken = self.metrics | set(self.named.values())
        self.defaults = {
            role: [name for name in names if name not in taken] for role, names in ROLES.items()
        }
        self.defaults[ABLATION] = [column_key(ablation)] if ablation else []
        self.labels = {*self.named.values(), _RUNNER_TIER}.union(*self.defaults.values())
        self.keys = self.labels | self.metrics
        self.key = cache(column_key)

    def wants(self, name: object) -> bool:
        return self.key(name) in self.keys

    def is_metric(self, name: object) -> bool:
        return self.key(name) in self.metrics

    def roles(self, header: Iterable[object]) -> dict[str, list[str]]:
        """The keys of the columns that fill each role. A row's label is its first that is set."""
        header = list(header)
        present = set(map(self.key, header))
        found = {
            role: [self.named[role]]
            if self.named.get(role) in present
            else [name for name in names if name in present]
            for role, names in self.defaults.items()
        }
        from_runner = any(str(name).startswith(METRIC_PREFIX) for name in header)
        if from_runner and _RUNNER_TIER in present - set(self.named.values()):
            found["tier"].append(_RUNNER_TIER)
        return found

    def overlooked(self, header: Iterable[object]) -> dict[str, str]:
        """The unused columns that look meant for a role, by role."""
        return {
            role: str(name)
            for name in header
            for role, words in _LOOKALIKES.items()
            if re.fullmatch(rf"(.*:)?\W*({words})s?[ _.-]?(id|name)?", self.key(name))
            and not self.wants(name)
        }

    def lacking(self, header: Iterable[object]) -> list[str]:
        """Which of the two roles that every table needs have no column."""
        found = self.roles(header)
        return [role for role in ("scene", "phase") if not found[role]]

    def check_header(self, header: Sequence[object]) -> None:
        if self.lacking(header):
            raise self.header_error(header)

    def header_error(self, header: Sequence[object]) -> RpxError:
        """The error for a header without a scene or a phase column."""
        role = self.lacking(header)[0]
        names = [name[:60] for name in map(str, header) if name.strip()]
        sought = self.named.get(role, role)
        cause = {
            "scene": "Φ needs a row for each scene, which a table of averages does not have.",
            "phase": "Each row needs the phase that it was measured in.",
        }[role]
        if any(self.key(name) == sought for name in names):
            return RpxError(
                f"the column {sought!r} is named for another use, which leaves none for the "
                f"{role}. Name that too, with {spelling.column(role)}."
            )
        others = [name for name in names if not self.wants(name)]
        return RpxError(
            f"there is no column {sought!r} among {listing(names, 20) or 'the columns'}."
            f"{nearest(sought, others)} {cause} If another column holds the {role}, name it with "
            f"{spelling.column(role)}."
        )

    def select(self, header: Sequence[object]) -> list[int]:
        """The positions of the columns that matter, in a header that must not repeat one."""
        positions: dict[str, int] = {}
        for position, name in enumerate(header):
            if self.wants(name) and positions.setdefault(self.key(name), position) != position:
                raise RpxError(
                    f"the column {str(name)!r} is repeated, as columns "
                    f"{positions[self.key(name)] + 1} and {position + 1}. Remove or rename one."
                )
        return list(positions.values())
