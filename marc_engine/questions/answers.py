"""From an answer cell to a gold letter, with no guessing.

A cell holds a code (a letter, a number, or a mark for "none") or an option's text, and some cells
can be either: `2` among the options 1, 2, 4, 8, or `B` among blood groups. So a column is surveyed
from end to end, and its unambiguous cells decide how the others are read.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal

from marc_engine.errors import InputError
from marc_engine.questions.layout import OPTION_COLUMNS
from marc_engine.questions.options import LABEL, Options, as_text
from marc_engine.questions.question import LETTERS
from marc_engine.questions.records import column_name

_Kind = Literal["letter", "number", "none", "several", "text"]
_NONE = {"-1", "-", "?", "na", "n/a", "nan", "none", "null"}
_LETTER = re.compile(r"(?:(?:the )?(?:correct )?(?:answer|ans)(?: is)?\b[:. ]*)?[(\[]?([a-z])[)\]:]?")
_NUMBER = re.compile(r"[(\[]?(-?\d{1,9})[)\]]?")
_BETWEEN = re.compile(r"\band\b|\bor\b|[\s,;/|&+()\[\]'\"\u3001]+")
_CODE_COLUMN = re.compile(r"cop|gold|.*_(idx|index|letter)")


def _fold(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
    return text.removesuffix(".0")


@lru_cache(1024)
def _code(cell: str) -> tuple[_Kind, int]:
    """What a cell says if it is a code: its kind, and a position or number (of several, the highest)."""
    folded = _fold(cell)
    if folded in _NONE:
        return "none", 0
    if number := _NUMBER.fullmatch(folded):
        return "number", int(number[1])
    if letter := _LETTER.fullmatch(folded):
        return "letter", ord(letter[1]) - ord("a")
    if (name := column_name(folded)) in OPTION_COLUMNS and name[-1].isalpha() and len(name) > 2:
        return "letter", OPTION_COLUMNS[name][1]
    parts = [part for part in _BETWEEN.split(folded) if part]
    if len(parts) == 1 and cell.isupper() and list(folded) == sorted(set(folded)):
        parts = list(folded)
    if len(parts) > 1 and all(len(part) == 1 and part.isascii() and part.isalnum() for part in parts):
        return "several", max(int(part) - 1 if part.isdigit() else ord(part) - ord("a") for part in parts)
    return "text", 0


def _with_text(cell: str, options: Options) -> set[int]:
    """The options that read as `cell` does: exactly, or else but for case, spacing and a full stop."""
    for texts in (options.texts, options.bare):
        if cell in texts:
            return {texts.index(cell)}
    if len(cell) < 3 and min(map(len, options.bare or options.texts), default=0) > 5:
        return set()  # The usual case, a code among long options, needs no folding.
    folded = _fold(cell)
    for texts in (options.texts, options.bare):
        if found := {at for at, text in enumerate(texts) if _fold(text) == folded}:
            return found
    if (label := LABEL.match(cell)) and label[2].isalpha():  # "B. Heparin", where both parts must agree.
        at, texts = LETTERS.index(label[2].upper()), options.bare or options.texts
        if at < len(texts) and _fold(texts[at]) == _fold(cell[label.end() :]):
            return {at}
    return set()


class AnswerColumn:
    """One column of answers. `observe` every row, `settle`, then `read` every row."""

    def __init__(self, name: str, label_base: int | None) -> None:
        self.name = name
        self._base = label_base
        self._told = label_base is not None
        self._holds_codes = bool(_CODE_COLUMN.fullmatch(name))
        self._seen: Counter[_Kind] = Counter()  # Of the cells that have one reading only.
        self._proof: dict[int, str] = {}  # For each base, a row that shows it.
        self._widest = 0
        self._last_options: list[tuple[int, int]] = []  # (number, line) where it equals the count of options.

    def _readings(self, value: Any, options: Options) -> tuple[str, _Kind, int, set[int]]:
        """The cell, its kind and value as a code, and the options that it names as text."""
        if isinstance(value, list):
            if len(value) > 1:
                raise InputError(f"several right answers ({value!s:.60}); a question must have one")
            value = value[0] if value else None
        cell = as_text(value)
        if not cell:
            return cell, "none", 0, set()
        kind, code = _code(cell) if len(cell) < 80 else ("text", 0)
        if options.labels and (label := column_name(cell)) in options.labels and not _numbered(options):
            kind, code = "letter", options.labels.index(label)
        if kind != "text" and self._holds_codes:
            return cell, kind, code, set()
        named = _with_text(cell, options)
        in_range = 0 <= code < len(options.texts) + (kind == "number")
        if self.name.endswith("_text") or (not in_range and (named or kind == "several")):
            kind = "text"
        return cell, kind, code, named

    def observe(self, line: int, value: Any, options: Options) -> None:
        try:
            cell, kind, code, named = self._readings(value, options)
        except InputError:
            return  # It is reported when the row is read.
        count = len(options.texts)
        self._widest = max(self._widest, count)
        if not cell or bool(named) != (kind == "text"):
            return
        self._seen[kind] += 1
        if kind != "number":
            return
        if code == 0 and 0 not in self._proof:
            self._proof[0] = f"line {line} has the answer 0"
        if code == count and len(self._last_options) < 2:
            self._last_options.append((code, line))
        if options.labels and _numbered(options):
            first = int(options.labels[0])
            self._proof.setdefault(first, f"line {line} numbers its options from {first}")

    def settle(self, *, alone: bool) -> None:
        """Decide from where the numbers count. `alone`: no other column gives the answers."""
        # One short question that is answered by its count may have lost an option; it proves nothing.
        for number, line in self._last_options:
            if number == self._widest or len(self._last_options) > 1:
                self._proof.setdefault(1, f"line {line} has the answer {number} for {number} options")
        if self._base is not None:
            if self._proof.keys() == {1 - self._base}:
                raise InputError(f"--label-base is {self._base}, but {self._proof[1 - self._base]}")
        elif self._seen["number"] <= self._seen["text"]:
            return  # A stray number among texts may be a text with its unit left out.
        elif len(self._proof) == 2:
            raise InputError(f"{self.name!r} counts from both 0 and 1: {self._proof[0]}, and {self._proof[1]}")
        elif self._proof:
            (self._base,) = self._proof
        elif alone and self._seen["number"] > self._seen["letter"]:
            raise InputError(f"the numbers in {self.name!r} could count from 0 or 1; say which with --label-base")

    def read(self, value: Any, options: Options) -> tuple[set[int | None], str]:
        """Every option that the cell can mean, None for no answer, and the complaint if that is not one."""
        cell, kind, code, named = self._readings(value, options)
        seen = self._seen
        if named and kind != "text":
            # "None" or "AB" is an option's text, unless the column is one of codes.
            single = kind in ("letter", "number")
            codes = seen["letter"] + seen["number"] + seen[kind] + (kind == "number" and self._told)
            if not codes and (seen["text"] or not single):
                kind = "text"
            elif codes and not seen["text"] and single:
                named = set()
            elif cell == "-1" and not seen["text"]:
                named = set()
        if kind == "text":
            return {*named}, f"the answer {cell!r:.60} matches {'several options' if named else 'no option'}"
        if kind == "several":
            raise InputError(f"several right answers ({cell}); a question must have one")
        if kind == "number" and self._base is None:
            return {code, code - 1, *named}, f"the answer {cell} could count from 0 or 1; give --label-base"
        at = None if kind == "none" else code - (self._base or 0) * (kind == "number")
        if at is not None and not 0 <= at < len(options.texts):
            raise InputError(f"the answer {cell} names none of the {len(options.texts)} options")
        return {at, *named}, f"the answer {cell} could be a label or an option's text" if named else ""


def _numbered(options: Options) -> bool:
    return options.labels[0] in ("0", "1")


def gold_letter(readings: Sequence[tuple[set[int | None], str]]) -> str | None:
    """The one option on which a row's answer columns agree. Empty cells, and prose beside a code, abstain."""
    naming = [possible for possible, _ in readings if possible and possible != {None}]
    agreed = set.intersection(*naming) if naming else set()
    if len(agreed) == 1:
        (at,) = agreed
        return None if at is None else LETTERS[at]
    if naming and not agreed:
        raise InputError("the answer columns name different options")
    for possible, complaint in readings:
        if len(possible) != 1:
            raise InputError(complaint)
    return None
