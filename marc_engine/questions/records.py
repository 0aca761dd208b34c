"""What a file's rows become before they mean anything."""

from dataclasses import dataclass
from typing import Any, NamedTuple


class Record(NamedTuple):
    line: int
    """The line on which the row starts, from 1. In Excel, Parquet and a JSON array, the row's number."""
    fields: dict[str, Any]
    """By column name, in lower case with `_` between words. CSV cells are text; an empty cell is "" or None."""


@dataclass(frozen=True, slots=True)
class BrokenRow:
    """A row that could not be used. The rows after it still are."""

    file: str
    line: int
    cause: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.cause}"
