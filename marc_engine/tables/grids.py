"""Rows of cells under a header: CSV and Excel."""

import csv
import io
import zipfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from statistics import mode
from typing import IO, Any, NamedTuple

from marc_engine.errors import InputError
from marc_engine.tables.records import MAX_ROW, by_name, column_name, column_names, too_long

MAX_WORKBOOK = 500_000_000
"""Bytes of a workbook once unpacked. Its texts are held in memory, unlike those of any other format."""
_HEAD = 50  # Rows among which the header is looked for.

Headerless = Callable[[list[list[Any]]], list[str] | None]
_Row = tuple[int, list[Any] | str]  # A line's number, and its cells or why it has none.
_Records = Iterator[tuple[int, dict[str, Any] | str]]


class _Header(NamedTuple):
    matches: int
    """How many of its cells are wanted names."""
    line: float
    """Where the file has no header of its own, half a line above its first row."""
    cells: list[Any]
    usual_width: int


def _find_header(rows: Iterable[_Row], wanted: frozenset[str], headerless: Headerless | None) -> _Header:
    head = {line: cells for line, cells in islice(rows, _HEAD) if not isinstance(cells, str)}
    if not head:
        return _Header(0, 0, [], 0)
    filled = {line: sum(cell != "" for cell in cells) for line, cells in head.items()}
    first = next((line for line in head if filled[line] > 1), 0)  # Below any title.
    if headerless and (names := headerless(list(head.values()))):
        return _Header(len(names), first - 0.5, names, mode(map(len, head.values())))
    matches = dict.fromkeys(head, 0)
    for line, cells in head.items():
        found = wanted.intersection(map(column_name, cells[:1000]))
        # Cells of one letter are often data, so alone they make a header only of the first row.
        if any(len(name) > 1 for name in found) or (line == first and len(found) > 1):
            matches[line] = len(found)
    line = max(head, key=lambda line: (matches[line], matches[line] and filled[line]))
    widths = [len(cells) for below, cells in head.items() if below > line]
    return _Header(matches[line], line, head[line], mode(widths or [0]))


def _records(rows: Iterable[_Row], header: _Header, wanted: frozenset[str], *, counted: bool) -> _Records:
    """`counted`: a row with too few or too many cells is broken, since any of them may have slipped."""
    if not header.cells:
        return
    if not header.matches:
        raise InputError(f"no header row names the columns needed; the first row is {header.cells!s:.200}")
    names = column_names(header.cells, wanted)
    heading, known = {*header.cells}, {*names}
    named = max(index for index, name in enumerate(names, 1) if name)
    widest = max(len(names), header.usual_width)
    distinct = len(names) if len(known) == len(names) else -1
    for line, cells in rows:
        if line <= header.line:
            continue
        if isinstance(cells, str):
            yield line, cells
        elif cells[-1] in heading and {*map(column_name, cells)} == known:
            names = column_names(cells, wanted)  # Files joined end to end, perhaps in another column order.
            distinct = len(names) if len(known) == len(names) else -1
        elif len(cells) == distinct:
            yield line, dict(zip(names, cells))  # noqa: B905, which doubles the call's time
        elif counted and (not named <= len(cells) <= widest or any(cells[len(names) :])):
            yield line, f"{len(cells)} cells where the table has {named} columns"
        else:
            yield line, by_name([*zip(names, cells + [""] * (named - len(cells)), strict=False)])


def csv_records(file: io.TextIOWrapper, wanted: frozenset[str], headerless: Headerless | None) -> _Records:
    """The separator is the one under which a header is found first."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))
    head = io.StringIO(file.read(200_000) + file.readline(MAX_ROW))
    headers = {}
    for separator in ",;\t|":
        head.seek(0)
        headers[separator] = _find_header(_csv_rows(head, separator), wanted, headerless)
    ranks = {each: (min(head.matches, 2), -head.line, head.matches) for each, head in headers.items()}
    separator = max(ranks, key=ranks.__getitem__)
    file.seek(0)
    return _records(_csv_rows(file, separator), headers[separator], wanted, counted=True)


def _csv_rows(file: IO[str], separator: str) -> Iterator[_Row]:
    """A quote that never closes costs its own line only: the lines it swallowed are read again."""
    again: deque[str] = deque()
    taken: list[str] = []
    line, size = 1, 0

    def lines() -> Iterator[str]:
        nonlocal size
        while text := again.popleft() if again else file.readline(MAX_ROW + 1):
            taken.append(text)
            size += len(text)
            if size > MAX_ROW:
                if len(text) > MAX_ROW:
                    raise too_long(line + len(taken) - 1)
                return
            yield text.rstrip(" \n") + "\n" if text[-2:] == " \n" or text[-1] != "\n" else text
            if taken and again:  # Inside a quote, these lines have already been seen not to close it.
                return

    def reader(source: Iterable[str], strict: bool) -> Iterator[list[str]]:
        return csv.reader(source, delimiter=separator, skipinitialspace=True, strict=strict)

    rows = reader(lines(), strict=True)
    while True:
        cells: list[str] | str
        try:
            cells = next(rows)
        except StopIteration:
            return
        except csv.Error:
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
            rows = reader(lines(), strict=True)
            # Quotes in pairs, as in `"Dished face" is seen in`, are read as a spreadsheet reads them.
            cells = "a quote is not closed" if taken[0].count('"') % 2 else next(reader(taken, strict=False))
        if cells and (cells[0].strip() or any(map(str.strip, cells))):
            yield line, cells
        line, size = line + len(taken), 0
        taken.clear()


def excel_records(
    file: IO[bytes], sheet: str, wanted: frozenset[str], headerless: Headerless | None
) -> _Records:
    """The rows of `sheet`, or of the one visible sheet that has the header."""
    archive = zipfile.ZipFile(file)
    if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK:
        raise InputError(f"the workbook unpacks to over {MAX_WORKBOOK // 10**6} MB; save it as CSV")
    from marc_engine.tables.workbook import Sheet, Workbook

    book = Workbook(archive)
    sheets = {title: Sheet(book, title) for title in ([sheet] if sheet else book.visible)}
    headers = {
        title: _find_header(each.rows(unhidden=True), wanted, headerless) for title, each in sheets.items()
    }
    title = _only_sheet(headers)
    chosen, header = sheets[title], headers[title]
    for cell in header.cells:
        if header.matches and isinstance(cell, InputError):
            raise InputError(f"in the header, {cell}")
    names = dict(enumerate(map(column_name, header.cells)))
    for line, fields in _records(chosen.rows(), header, wanted, counted=False):
        if isinstance(fields, dict):
            if isinstance(fields.get(""), InputError):  # A column with no name is no part of the table.
                fields[""] = ""
            for column, is_drawn in chosen.pictures.pop(line, ()):
                if (name := names.get(column)) or not is_drawn:
                    fields[f"picture_in_{name}" if name else "picture"] = InputError("the row has a picture")
        yield line, fields


def _only_sheet(headers: Mapping[str, _Header]) -> str:
    enough = 2 if any(header.matches > 1 for header in headers.values()) else 1
    tables = [title for title, header in headers.items() if header.matches >= enough]
    if len(tables) > 1:
        raise InputError(f"the sheets {tables} each hold a table; name one, as in 'FILE.xlsx#{tables[0]}'")
    return max(headers, key=lambda title: headers[title].matches)
