from .outputs import check_outputs as check_outputs
from .reading import read as read
