"""A table's rows, and the names of its columns."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from marc_engine.errors import InputError

MAX_ROW = 4_000_000
"""Characters in one row of a file, every column counted."""


class Record(NamedTuple):
    """One row of a table.

    Args:
        line: The line on which the row starts, from 1. In Excel and Parquet, the row's number.
        fields: The cells, by column name in lower case with underscores. An empty cell is "" or None, and
            NaN stays NaN. CSV cells, Excel numbers and JSON decimals are text. A cell that cannot
            be read holds an InputError that says why: a name with two values or, in Excel, an error or
            something hidden. A picture adds one, under `picture_in_COLUMN` or `picture`.
    """

    line: int
    fields: dict[str, Any]


class Shown(str):
    """The text of a workbook's cell that stands for another `value`.

    That is a number before it was rounded, a time or part of a date, or None for Excel's `#N/A`.
    """

    value: Any

    def __new__(cls, text: str, value: Any = None) -> Self:
        self = super().__new__(cls, text)
        self.value = value
        return self


class HiddenCell(InputError):
    """Stands for a cell in a workbook's hidden column, whose `value` a harmless use may still take."""

    def __init__(self, message: str, value: Any = None) -> None:
        super().__init__(message)
        self.value = value


@dataclass(frozen=True, slots=True)
class BrokenRow:
    """A row that could not be used. The rows after it still are.

    Args:
        file: The path, as it was given.
        line: The line on which the row starts, from 1. In Excel and Parquet, the row's number.
        cause: What is wrong with it, in one line.
    """

    file: str
    line: int
    cause: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.cause}"


def column_name(typed: object) -> str:
    """One spelling for a column's name.

    >>> column_name("Correct Answer: "), column_name("answerKey")
    ('correct_answer', 'answer_key')
    """
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", str(typed)[:100]))
    return re.sub(r"[\W_]+", "_", words.casefold()).strip("_")


def column_names(typed: Iterable[object], wanted: Collection[str]) -> list[str]:
    """A header's names. Two columns may share a name only if it is not wanted."""
    names = [column_name(name) for name in typed]
    found = [name for name in names if name in wanted]
    if len(set(found)) < len(found):
        raise InputError(f"two columns are named {Counter(found).most_common(1)[0][0]!r}; rename one")
    return names


def by_name(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """A name with two values gets an error in their place, for whoever uses that name to raise."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        twice = {
            name for name, value in pairs if name and value is not fields[name] and value != fields[name]
        }
        fields |= {name: InputError(f"{name!r:.60} is given twice") for name in twice}
    return fields


def too_long(line: int) -> InputError:
    return InputError(f"the row at line {line} is over the limit of {MAX_ROW:,} characters")
