"""Phase robustness (Φ) and quality (JEDI) of benchmarked models, with error bars."""

import importlib

import lazy_loader
import wrapt

# The public names are listed in __init__.pyi, and each loads on first use, as scipy's do (SPEC 1).
# So a command pays only for what it uses: all of them take longer to import than a small job takes.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# `cube.rpx` must exist in any program that has imported both packages, in either order.
wrapt.register_post_import_hook(lambda _: importlib.import_module("rpx_xr.accessor"), "xarray")
