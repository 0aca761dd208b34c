"""Records as JSON Lines, CSV or Parquet, a few at a time."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any

from marc_engine.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

SUFFIXES = (".jsonl", ".ndjson", ".csv", ".parquet")
FORMULA_STARTS = ("=", "+", "-", "@")
ROW_GROUP = 512
MAX_CELL = 32_000
"""Excel spills a cell of over 32,767 UTF-16 units into the next rows."""

Records = Iterable[Mapping[str, Any]]

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_AS_TYPED = re.compile(r"0|[1-9]\d{0,10}|\d{4}-\d\d-\d\d")
_CONVERTED = re.compile(
    rf"(?i)true|false|#[\w/!?]+|(?=\D*\d)(?:[\d\s.,:/%$€£()+-]|(?<=\d)e|[ap]m|{_MONTH})++"
)
"""Text that a spreadsheet would take for a number or a date, and show otherwise: 007, 1/2, 1E5, MAR1."""
_readable = json.JSONEncoder(ensure_ascii=False, default=vars).encode


@dataclass(frozen=True)
class TableLayout:
    """A table's columns.

    Args:
        types: Each column's type in Parquet. One of "json" is JSON text.
        flatten: From a record to its row. JSON Lines have the record itself.
        for_spreadsheets: The CSV is for people. It names its encoding, marks text that looks like a number
            as text, and cuts what no cell can hold.
    """

    types: Mapping[str, str]
    flatten: Callable[[Any], Mapping[str, Any]] = dict
    for_spreadsheets: bool = False

    def rows(self, records: Records) -> Iterator[dict[str, Any]]:
        for row in map(self.flatten, records):
            yield {
                name: _readable(row[name]) if kind == "json" else row[name]
                for name, kind in self.types.items()
            }

    @property
    def schema(self) -> "pa.Schema":
        import pyarrow as pa

        return pa.schema({name: "string" if kind == "json" else kind for name, kind in self.types.items()})

    def batches(self, records: Records) -> "Iterator[pa.RecordBatch]":
        import pyarrow as pa

        for group in batched(self.rows(records), ROW_GROUP):
            yield pa.RecordBatch.from_pylist(list(group), self.schema)


def suffix_of(path: Path) -> str:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"cannot tell the format of {path.name}: end it with {', '.join(SUFFIXES)}")
    return path.suffix.lower()


def write_table(records: Records, layout: TableLayout, suffix: str, path: Path) -> None:
    if suffix == ".parquet":
        return _to_parquet(records, layout, path)
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(csv_lines(records, layout) if suffix == ".csv" else json_lines(records))


def json_lines(records: Records) -> Iterator[str]:
    """They are ASCII, so no control character reaches a terminal."""
    encode = json.JSONEncoder(default=vars).encode
    return (encode(record) + "\n" for record in records)


def csv_lines(records: Records, layout: TableLayout) -> Iterator[str]:
    table = csv.writer(_Echo(), quoting=csv.QUOTE_STRINGS if layout.for_spreadsheets else csv.QUOTE_MINIMAL)
    as_text = _as_shown if layout.for_spreadsheets else _as_text
    yield "\ufeff" * layout.for_spreadsheets + ",".join(layout.types) + "\r\n"
    for row in layout.rows(records):
        yield table.writerow([as_text(cell) if isinstance(cell, str) else cell for cell in row.values()])


class _Echo:
    """`writerow` returns what its file's `write` does."""

    def write(self, line: str) -> str:
        return line


def _as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(FORMULA_STARTS) else cell


def unmarked(cell: str) -> str:
    """The text that `_as_text` was given."""
    return cell[1:] if cell == _as_text(cell[1:]) else cell


def _as_shown(cell: str) -> str:
    if len(units := cell.encode("utf-16-le")) > 2 * MAX_CELL:
        cell = f"{units[: 2 * MAX_CELL].decode('utf-16-le', 'ignore')}… [cut: JSON Lines have it whole]"
    return f"'{cell}" if _CONVERTED.fullmatch(cell) and not _AS_TYPED.fullmatch(cell) else _as_text(cell)


def _to_parquet(records: Records, layout: TableLayout, path: Path) -> None:
    import pyarrow.parquet as pq

    with pq.ParquetWriter(path, layout.schema, compression="zstd", write_page_checksum=True) as file:
        for batch in layout.batches(records):
            file.write_batch(batch)
