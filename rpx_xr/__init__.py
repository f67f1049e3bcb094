"""Phase robustness (Φ) and quality (JEDI) of benchmarked models, with error bars."""

import importlib

import lazy_loader
import wrapt

# The public names are listed in __init__.pyi and load on first use, so `rpx-xr --help` is instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

wrapt.register_post_import_hook(lambda _: importlib.import_module("rpx_xr.accessor"), "xarray")
