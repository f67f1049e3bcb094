"""Notes on drawing figures."""

from rpx_xr.notes import Kind

KINDS = {
    "missing_glyphs": Kind(
        "warning",
        "The figures' font lacks characters",
        "The figures' font lacks {characters:names}, so they show boxes. Add a font that has them "
        "to matplotlib's font.family, as in a matplotlibrc file.",
    ),
}
