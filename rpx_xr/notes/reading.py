"""Notes on reading. They belong to no run, so they come as warnings."""

from rpx_xr.notes.kind import Kind

KINDS = {
    "skipped_files": Kind(
        "info", "Files without records", "Skipped files that hold no records: {paths:names}."
    ),
    "unused_column": Kind(
        "warning",
        "A column that looks meant for a role",
        "The column {column:names} is not used. If it holds the {role}, name it with {option}.",
    ),
    "lost_runs": Kind(
        "warning",
        "Runs without a row to use",
        "No row is left of {n_runs:count run}, such as {run}: each lacks a value, has an ignored "
        "phase or is an ablation.",
    ),
    "reversed_bounds": Kind(
        "warning",
        "A window against the metric's usual direction",
        "The bounds make {best:g} the best {metric:names} and {worst:g} the worst, against its "
        "usual direction. Unless you mean that, JEDI is wrong: give the best value first.",
    ),
}
