"""Any number of runs as one table of models by data sets."""

from marc_engine.reports.grid.files import as_table, write_grid
from marc_engine.reports.grid.grid import Grid

__all__ = ["Grid", "as_table", "write_grid"]
