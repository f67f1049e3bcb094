"""From files and tables of records to the cube."""

import lazy_loader

# Loading on first use lets `limits` and `paths` be imported without polars.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
