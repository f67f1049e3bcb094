from .reading import from_records as from_records
from .reading import holds_records as holds_records
from .reading import read_files as read_files
