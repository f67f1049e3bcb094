"""`write_report`, and the module behind each suffix."""

import importlib

from rpx_xr.errors import RpxError
from rpx_xr.files import PathLike, as_path, replacing

# Each has `render(results) -> str`.
_MODULES = {
    ".json": "calculator",
    ".csv": "delimited",
    ".md": "markdown",
    ".tex": "latex",
    ".html": "html",
}
SUFFIXES = tuple(_MODULES)


def write_report(results: object, path: PathLike) -> None:
    """Write results as `.json`, `.csv`, `.md`, `.tex` or `.html`, by the suffix of `path`.

    `results` are as for `table`. A failed write leaves an existing file as it was.
    """
    suffix = as_path(path).suffix.lower()
    if suffix not in _MODULES:
        remedy = " rpx_xr.save writes archives." if suffix == ".nc" else ""
        raise RpxError(
            f"Cannot write {path}: the suffix picks the format, and must be one of "
            f"{', '.join(SUFFIXES)}.{remedy}"
        )
    with replacing(path) as file:
        text = importlib.import_module(f"rpx_xr.report.{_MODULES[suffix]}").render(results)
        # A file name that is not UTF-8 reaches the provenance as lone surrogates.
        file.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
