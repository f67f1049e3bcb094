"""The names that reading, the analyses and the reports must agree on."""

RPX_PHASES = ("clutter", "interaction", "clean")
RPX_TIERS = ("easy", "medium", "hard")
DEFAULT_LABELS = {"model": "custom", "task": "unspecified"}
# The one phase of records that have no column of phases.
ONLY_PHASE = "all"
# The coordinates in which a cube describes itself, each with its dimension beside `task`.
DESCRIPTIVE = {
    "phase_order": "phase",
    "metric_order": "metric",
    "best": "metric",
    "worst": "metric",
    "weight": "metric",
    "theoretical": "metric",
    "scene_tier": "scene",
    "scene_cluster": "scene",
    "scene_in_task": "scene",
    "jedi_floor": None,
    "condition_warning": None,
    "condition_limit": None,
}
