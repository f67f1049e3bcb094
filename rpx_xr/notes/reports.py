"""Notes that reports and figures add."""

from rpx_xr.notes.kind import Kind

KINDS = {
    "poor_in_every_phase": Kind(
        "warning",
        "Φ is high, but the model is poor",
        lambda is_behind, **_: (
            "Φ is high, but the model is poor in every phase: its {measure} is {best:.3g} at best"
            + (", where the leader averages {leader:.3g}." if is_behind else ".")
        ),
    ),
    # How a table without scenes words `one_unit`.
    "one_seed": Kind("unavailable", "No interval from one seed", "No interval from one seed."),
    "transitions_left_out": Kind(
        "info",
        "The JSON has only some transitions",
        "This JSON has only the {written:,} transitions between neighbouring phases, of {n:,}. An "
        "archive has them all, and `pairs` chooses others.",
    ),
    "missing_glyphs": Kind(
        "warning",
        "The figures' font lacks characters",
        "The figures' font lacks {characters:names}, so they show boxes. Add a font that has them "
        "to matplotlib's font.family, as in a matplotlibrc file.",
    ),
}
