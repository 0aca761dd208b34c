"""Rows out of a DataFrame or any iterable of dicts, as plain as those of a file."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from marc_engine.tables.records import by_name, column_names


def memory_records(rows: Any, wanted: frozenset[str]) -> Iterator[tuple[int, dict[str, Any] | str]]:
    """One for each row, numbered from 1."""

    def fields(names: Iterable[object], cells: Iterable[object]) -> dict[str, Any]:
        return by_name([*zip(column_names(names, wanted), map(_plain, cells), strict=True)])

    if hasattr(rows, "itertuples"):  # pandas, which has several kinds of missing value
        filled = rows.astype(object).where(rows.notna(), None)
        for line, cells in enumerate(filled.itertuples(index=False, name=None), 1):
            yield line, fields(rows.columns, cells)
        return
    for line, row in enumerate(rows, 1):
        is_row = isinstance(row, Mapping)
        yield line, fields(row, row.values()) if is_row else f"a {type(row).__name__}, and not a dict"


def _plain(cell: Any) -> Any:
    """With no tuple, and no array or scalar of NumPy's."""
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    if isinstance(cell, list | tuple):
        return list(map(_plain, cell))
    return {key: _plain(each) for key, each in cell.items()} if isinstance(cell, Mapping) else cell
