from .results import table as table
from .writing import SUFFIXES as SUFFIXES
from .writing import write_report as write_report
