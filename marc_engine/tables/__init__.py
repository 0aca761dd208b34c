"""Any table file in, rows out. `writer` goes the other way."""

from marc_engine.tables.reader import read_table
from marc_engine.tables.records import BrokenRow, Record

__all__ = ["BrokenRow", "Record", "read_table"]
