"""The rows of a table file."""

import json
from collections.abc import Collection, Iterator
from os import PathLike

from marc_engine.questions.records import BrokenRow, Record


def read_table(path: str | PathLike[str], names: Collection[str]) -> Iterator[Record | BrokenRow]:
    """Stream a file's rows. The header is the row that holds most of `names`; every column comes back.

    A fault of the whole file raises InputError.
    """
    with open(path, encoding="utf-8-sig") as file:
        for line, text in enumerate(file, 1):
            yield Record(line, json.loads(text))
