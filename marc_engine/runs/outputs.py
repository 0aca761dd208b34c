"""Keeps a command's output from replacing a file that cannot be made again."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from marc_engine.errors import InputError
from marc_engine.files import would_overwrite
from marc_engine.tables import BrokenRow, read_table


def check_output(path: Path, columns: Collection[str], kind: str) -> None:
    """`path` must be new, or hold no rows, or be an earlier output, which is known by its `columns`."""
    if not would_overwrite(path):
        return
    with suppress(InputError):
        row = next(read_table(path, columns), None)
        if row is None or (not isinstance(row, BrokenRow) and row.fields.keys() >= set(columns)):
            return
    raise InputError(f"{path} exists, and is no earlier {kind}: choose another name, or remove it")
