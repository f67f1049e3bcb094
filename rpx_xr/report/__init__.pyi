from .writing import print_report as print_report
from .writing import table as table
from .writing import write_report as write_report
