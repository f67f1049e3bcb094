"""The public `read`, which joins records files and archives, and the guard on its outputs."""

import lazy_loader

# Loading on first use lets records be read before xarray is imported.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
