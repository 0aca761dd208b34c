"""Rows out of JSON, one at a time and each with its line, however the file arranges them."""

import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from marc_engine.errors import InputError
from marc_engine.tables.records import MAX_ROW, by_name, column_name, column_names, too_long

MAX_DEPTH = 32
"""Of the objects and arrays around the rows. What they hold is decoded once for each."""
DECODER = json.JSONDecoder(object_pairs_hook=by_name, parse_float=str, strict=False)  # 1.50 stays as typed.
_GAP = re.compile(r'(?:[\s,]+|//.*|```.*)*(?:("(?:[^"\\]|\\.){0,1000}")\s*:\s*)?')


def json_records(
    file: io.TextIOWrapper, wanted: frozenset[str], columnar: bool
) -> Iterator[tuple[int, dict[str, Any] | str]]:
    """JSON Lines, an array, or an object that holds the rows by id or in an array, whatever its name."""

    def is_row(value: Any) -> bool:
        return isinstance(value, dict) and not wanted.isdisjoint(map(column_name, value))

    head = [line for line in file.read(200_000).split("\n")[:50] if line.strip()]
    file.seek(0)
    objects = [value for value in map(_parse, head) if isinstance(value, dict)]
    opens = bool(head) and (head[0].lstrip()[0] == "[" or head[0].rstrip()[-1] in "[{")
    one_a_line = not opens and (len(objects) > 1 or any(map(is_row, objects)))
    names_of = lru_cache(256)(lambda keys: tuple(column_names(keys, wanted)))
    for line, value in _lines(file) if one_a_line else _document(file, is_row):
        if isinstance(value, dict):
            names = names_of(keys := tuple(value))
            if columnar and names and type(value[keys[0]]) is not str and (rows := _by_columns(value)):
                yield from ((line, by_name([*zip(names, cells, strict=True)])) for cells in rows)
            else:
                yield line, value if names == keys else by_name([*zip(names, value.values(), strict=True)])
        elif isinstance(value, json.JSONDecodeError):
            yield line, f"not valid JSON: {value.msg.removesuffix(' at')} at character {value.pos + 1}"
        else:
            yield line, "not a JSON object"


def _by_columns(value: dict[str, Any]) -> list[Sequence[Any]]:
    """The rows of an object whose every value is a whole column, as pandas and `datasets` write them."""
    columns = value.values()
    first = next(iter(columns)) if len(columns) > 1 else None
    if type(first) is dict and all(type(each) is dict and each.keys() == first.keys() for each in columns):
        return [[column[key] for column in columns] for key in first]
    if type(first) is list and all(type(each) is list and len(each) == len(first) for each in columns):
        return list(zip(*columns, strict=True))
    return []


def _parse(text: str) -> Any:
    try:
        value, end = DECODER.raw_decode(text := text.strip("\ufeff, \t\n"))
        return value if end == len(text) else DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        return error


def _lines(file: io.TextIOWrapper) -> Iterator[tuple[int, Any]]:
    for line, text in enumerate(iter(lambda: file.readline(MAX_ROW + 1), ""), 1):
        if len(text) > MAX_ROW:
            raise too_long(line)
        if not text.isspace():
            yield line, _parse(text)


def _document(file: io.TextIOWrapper, is_row: Callable[[Any], bool]) -> Iterator[tuple[int, Any]]:
    """Step over the brackets around the rows, and decode each from a window that slides along the file."""
    text, at, line, ended = "", 0, 1, False
    inside: list[str] = []
    while True:
        if not ended and len(text) - at < MAX_ROW:
            more = file.read(MAX_ROW)
            text, at, ended = text[at:] + more, 0, len(more) < MAX_ROW
        gap = _GAP.match(text, at)
        assert gap  # It can match nothing at all.
        start = end = gap.end()
        line += text.count("\n", at, start)
        bracket, in_array = text[start : start + 1], bool(inside) and inside[-1] == "["
        if not bracket and ended:
            if inside:
                raise InputError(f"the JSON is cut short at line {line}")
            return
        if len(inside) > MAX_DEPTH:
            raise InputError(f"line {line} is nested over {MAX_DEPTH} deep, and is in no row")
        if bracket in ("]", "}") and inside:
            inside.pop()
            end += 1
        elif bracket == "[" and not in_array:
            inside.append(bracket)
            end += 1
        elif bracket:
            try:
                value, end = DECODER.raw_decode(text, start)
            except json.JSONDecodeError as error:
                ran_out = not ended and (error.pos > len(text) - 10 or error.msg.startswith("Unterminated"))
                if not ran_out:
                    line += text.count("\n", start, error.pos)
                    raise InputError(
                        f"line {line} is not valid JSON: {error.msg.removesuffix(' at')}"
                    ) from None
                if in_array or bracket != "{" or len(inside) > 2:
                    raise too_long(line) from None
                value = {}  # Too large for a row, so it may hold the rows.
            if in_array or is_row(value):
                needs_id = gap[1] and is_row(value) and "id" not in map(column_name, value)
                yield line, {"id": json.loads(gap[1])} | value if needs_id else value
            elif isinstance(value, dict):
                inside.append(bracket)
                end = start + 1
        line += text.count("\n", start, end)
        at = end
