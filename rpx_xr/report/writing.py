"""`write_report`, and the module behind each suffix."""

import importlib
from collections.abc import Callable, Collection

from rpx_xr.errors import RpxError
from rpx_xr.files import PathLike, as_path, replacing
from rpx_xr.report.results import is_sensitivity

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

    `results` are as for `table`, or for `.csv` and `.json` a result of `sensitivity`. A failed
    write leaves an existing file as it was.
    """
    render = _renderer(results, path)
    with replacing(path) as file:
        # A file name that is not UTF-8 reaches the provenance as lone surrogates.
        file.write_text(render(results), encoding="utf-8", errors="backslashreplace", newline="")


def _renderer(results: object, path: PathLike) -> Callable[[object], str]:
    if is_sensitivity(results):
        from rpx_xr.report.sensitivity import RENDERERS

        return RENDERERS[_suffix(path, RENDERERS)]
    return importlib.import_module(f"rpx_xr.report.{_MODULES[_suffix(path, _MODULES)]}").render


def _suffix(path: PathLike, known: Collection[str]) -> str:
    suffix = as_path(path).suffix.lower()
    if suffix not in known:
        remedy = " rpx_xr.save writes archives." if suffix == ".nc" else ""
        raise RpxError(
            f"Cannot write {path}: the suffix picks the format, and must be one of "
            f"{', '.join(known)}.{remedy}"
        )
    return suffix
