"""From files and tables of records to the cube."""

import lazy_loader

# Loading on first use keeps polars out of a command that reads only archives.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
