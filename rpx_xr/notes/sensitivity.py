"""Notes on sensitivity analysis."""

from rpx_xr.notes.kind import Kind

KINDS = {
    "absent_run": Kind("info", "The model is absent", "The model has no rows for this task."),
    "no_finite_slope": Kind(
        "unavailable",
        "A slope is not finite",
        "The function has no finite slope in some parameters at these values.",
    ),
    "zero_variance": Kind(
        "unavailable",
        "The output does not vary",
        "The output has zero variance, so there is none to share among the factors.",
    ),
    "score_unmoved": Kind(
        "unavailable",
        "No window or weight moves the score",
        "No window or weight moves this score, so it has zero variance.",
    ),
    "ranked_on_shared": Kind(
        "info",
        "Ranks rest on fewer scenes than scores",
        "Ranked on the {n:count scene} that the ranked models share.",
    ),
    "no_gain_direction": Kind(
        "unavailable",
        "A metric without a direction has no gain",
        "No gain for {metrics:names}: without bounds, maximize or minimize, it is unknown which "
        "way is better.",
    ),
    "no_gain_phi": Kind(
        "unavailable",
        "An improvement would make Φ unavailable",
        "No gain for {metrics:names}: the change would make Φ unavailable.",
    ),
}
