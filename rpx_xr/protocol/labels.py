"""The names that reading, the analyses and the reports must agree on."""

RPX_PHASES = ("clutter", "interaction", "clean")
RPX_TIERS = ("easy", "medium", "hard")
DEFAULT_LABELS = {"model": "custom", "task": "unspecified"}
# The one phase of records that have no column of phases.
ONLY_PHASE = "all"
# What `simulate` calls a task that is none of RPX's, and its numbered phases.
SYNTHETIC_TASK, SYNTHETIC_PHASE = "synthetic", "phase"
