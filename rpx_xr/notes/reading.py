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
    "parent_runs": Kind(
        "info",
        "Rows without parameters",
        "Left out {n_rows:count row} without parameters, such as MLflow's parent runs.",
    ),
    "mixed_columns": Kind(
        "info",
        "A metric from several columns",
        "In task {task:names}, each row's {metric:names} is the first that it has of "
        "{columns:names}.",
    ),
    "joined_scores": Kind(
        "info",
        "Scores that were joined",
        "The tasks share no metric, so {metric:names} is the first that each has of "
        "{columns:names}. Choose others with --column {metric}=NAME,OTHER.",
    ),
    "no_item_scores": Kind(
        "info",
        "Metrics without a score for each item",
        "Left out {names:names}: the harness computes each from all the items together, so there "
        "is no score for a single item.",
    ),
    "other_splits": Kind(
        "info",
        "Splits that were left out",
        "Only the split 'test' is read, and not {names:names}. Choose with --where split=NAME.",
    ),
    "unfinished_logs": Kind(
        "warning",
        "Logs of runs that did not finish",
        "These runs did not finish, so the samples that they lack are missing values: "
        "{names:names}.",
    ),
    "emptied_logs": Kind(
        "warning",
        "Logs without the chosen filter",
        "No row is left of {paths:names}, whose filter has another name. To keep those tasks, add "
        "it to --where.",
    ),
    "logs_reducer": Kind(
        "info",
        "Repeats that the harness has reduced",
        "A sample's score is the harness's own {names:names} of its epochs. For their mean, pass "
        "--reduce mean.",
    ),
    "other_reducer": Kind(
        "warning",
        "Repeats that the harness reduces in another way",
        "The harness reduces a sample's epochs by {names:names}, but a log lacks the result, so "
        "here they become their mean. Choose with --reduce.",
    ),
    "other_figure": Kind(
        "warning",
        "Scores of which the harness reports no mean",
        "For {names:names} the harness reports another figure than the mean over samples, so its "
        "figure may differ from the mean here.",
    ),
    "against_harness": Kind(
        "warning",
        "A direction against the harness's",
        "An option reverses the direction of {metric:names}, of which {direction} is better by "
        "its harness. Unless you mean that, leave the option out.",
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
