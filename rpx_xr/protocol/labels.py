"""The names that reading, the analyses and the reports must agree on."""

RPX_PHASES = ("clutter", "interaction", "clean")
RPX_TIERS = ("easy", "medium", "hard")
DEFAULT_LABELS = {"model": "custom", "task": "unspecified"}
# The one phase of records that have no column of phases.
ONLY_PHASE = "all"
