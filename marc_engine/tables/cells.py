"""What one cell of a table means. A cell that cannot be used raises ValueError."""

import math
import re
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache

from marc_engine.errors import InputError
from marc_engine.tables.json_rows import DECODER
from marc_engine.tables.records import HiddenCell, Shown

_MISSING = frozenset({"NA", "N/A", "#N/A", "NAN", "NONE", "NULL", "-", "-1"})
_LETTER = re.compile(r"[(\[]?([A-Z])(?:[.):\]]+(?: .*)?)?")
_WHOLE = re.compile(r"(-?\d+)[.,]0+")
_TRUTH = {"1": True, "TRUE": True, "YES": True, "0": False, "FALSE": False, "NO": False}


def readable(cell: object) -> object:
    """Raises the error that stands in the place of a cell that could not be read."""
    if isinstance(cell, InputError):
        raise cell
    return cell


def unhidden(cell: object) -> object:
    """For a column such as an id, which people hide since it only names or groups the rows."""
    return cell.value if isinstance(cell, HiddenCell) else cell


def text(cell: object) -> str | None:
    """pandas writes a missing text as NaN."""
    readable(cell)
    return None if cell is None or cell != cell else str(cell).strip() or None


def label(cell: object) -> str | None:
    """A label, spelled so that equal ones compare equal.

    >>> [label(cell) for cell in ("b", "(B)", "B. Aspirin", 2.0, " Yes. ", "N/A", "")]
    ['B', 'B', 'B. ASPIRIN', '2', 'YES', None, None]
    """
    if isinstance(readable(cell), list | dict):
        raise ValueError("must be one label")
    return None if cell is None else _label(str(cell))


@lru_cache(1024)
def _label(cell: str) -> str | None:
    cell = " ".join(cell.upper().split()).strip("*\"' ").rstrip(".!")
    if match := _WHOLE.fullmatch(cell) or (" " not in cell and _LETTER.fullmatch(cell)):
        cell = match[1]
    return None if not cell or cell in _MISSING else cell


def not_none(cell: object) -> None:
    """Among words such as "Mild" and "Severe", "None" could be a label as well as the lack of one."""
    if isinstance(cell, str) and cell.strip().upper() == "NONE":
        raise ValueError("must be empty if it is missing, and another word if it is a label")


def failure(cell: object) -> str | None:
    """An `error` cell, unless it says that there was none."""
    spelled = label(cell)
    return spelled if _TRUTH.get(spelled or "", True) else None


def letter(spelled: str) -> str | None:
    """The letter that a label starts with, as in "B) ASPIRIN"."""
    match = _LETTER.fullmatch(spelled)
    return match[1] if match else None


def confidence(cell: object) -> float:
    """NaN for a cell that is empty or says so. A cell that holds NaN comes of a fault, and is refused.

    >>> [confidence(cell) for cell in (0.6, "0,6", "60 %", "6E-1")]
    [0.6, 0.6, 0.6, 0.6]
    """
    if isinstance(cell, Shown) and isinstance(cell.value, float):
        cell = cell.value  # As in Excel's own sums, a display with fewer digits takes none away.
    typed = "" if readable(cell) is None else str(cell).strip()
    if not typed or typed.upper() in _MISSING - {"NAN", "-1"}:
        return math.nan
    typed = typed.replace(",", ".")
    try:
        value = float(Decimal(typed[:-1]).scaleb(-2) if typed.endswith("%") else typed)
    except (ValueError, ArithmeticError):
        value = math.nan
    if not 0 <= value <= 1:
        raise ValueError("must be from 0 to 1, a percentage with its % sign, or empty")
    return value


def nested(cell: object) -> object:
    """A list or an object, which in CSV and Parquet is JSON text. Any other cell comes back as it is."""
    if isinstance(cell, str) and cell.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return DECODER.decode(cell)
    return readable(cell)


def texts(cell: object) -> tuple[str, ...]:
    listed = nested(cell)
    return tuple(map(str, listed)) if isinstance(listed, list) else ()


def truth(cell: object) -> bool | None:
    spelled = label(cell)
    if spelled is not None and spelled not in _TRUTH:
        raise ValueError("must be true, false or empty")
    return None if spelled is None else _TRUTH[spelled]


def count(cell: object) -> int | None:
    spelled = label(cell)
    if spelled is not None and not (spelled.isdecimal() and 2 <= int(spelled) < 2**31):
        raise ValueError("must be a whole number of at least 2")
    return None if spelled is None else int(spelled)
