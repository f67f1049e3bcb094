"""What an analysis declares: its kernels, and the variables that they give."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.analysis.groups import TaskGroup
from rpx_xr.cube.task_data import TaskData

# From a task's data to arrays with its runs first, on its own scenes, phases and metrics. What a
# kernel leaves out keeps its fill.
Kernel = Callable[[TaskData], Mapping[str, Any]]
GroupKernel = Callable[[TaskGroup], Mapping[str, Any]]


@dataclass(frozen=True)
class Output:
    """One variable of a result. Its `dims` come after those of the runs."""

    long_name: str
    dims: tuple[str, ...] = ()
    fill: float | int | bool | str = np.nan  # for an absent run; it also sets the dtype
    per_board: bool = False  # it is the same for all models, and so has no such dimension

    @property
    def dtype(self) -> type:
        return object if isinstance(self.fill, str) else type(self.fill)


NOTES = {
    "notes": Output("reasons and warnings, one a line", fill=""),
    "note_codes": Output("each note's code and arguments, one a line", fill=""),
}
N_SEEDS = {"n_seeds": Output("trainings of the model", fill=0)}


@dataclass(frozen=True)
class Analysis:
    """What `apply` needs to run a kernel on every run, and to label what comes back."""

    description: str  # for the progress bar
    kernel: Kernel
    outputs: Mapping[str, Output]
    labels: Mapping[str, Any] = field(default_factory=dict)  # of the outputs' new dimensions
    options: Mapping[str, Any] = field(default_factory=dict)  # for the result to record
    coords: Mapping[str, xr.Variable] = field(default_factory=dict)  # more, on the runs' dimensions
    passes: float = 500  # roughly its work on a value, in resamples; it only sets the chunks
    by_board: bool = False  # the kernel needs all of a task's models at once
    shares_work: bool = False  # the kernel shares its own work out, so it is called here
    needs_ranges: bool = False  # the kernel asks for `TaskData.range_of`
    by_training: bool = False  # the outputs have a row for each training, not for each run
    of_group: GroupKernel | None = None  # the kernel for a group of tasks, if there can be any

    def empty_records(self, n_runs: int, sizes: Mapping[Any, int]) -> np.ndarray:
        """A record of all the outputs for each run, filled as for an absent one."""
        sizes = {**sizes, **{dim: len(labels) for dim, labels in self.labels.items()}}
        fields = [
            (name, output.dtype, tuple(sizes[dim] for dim in output.dims))
            for name, output in self.outputs.items()
        ]
        records = np.zeros(n_runs, fields)
        for name, output in self.outputs.items():
            records[name] = output.fill
        return records
