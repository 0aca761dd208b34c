"""From an answer cell to a gold letter, with no guessing.

A cell holds a code (a letter, a number, or a mark for "none") or an option's text, and some cells
can be either: `2` among the options 1, 2, 4, 8, or `B` among blood groups. So a column is surveyed
from end to end, and its unambiguous cells decide how the others are read.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal

from marc_engine.errors import InputError
from marc_engine.questions.layout import OPTION_COLUMNS
from marc_engine.questions.options import LABEL, Options, as_text
from marc_engine.questions.question import LETTERS
from marc_engine.tables.records import column_name

_Kind = Literal["letter", "number", "none", "several", "text"]
AnswerCell = tuple[str, _Kind, int, tuple[int, ...]]
"""A cell, its kind and value as a code, and the options that it names as text."""
Meaning = tuple[set[int | None], str]
"""Every option that a cell can mean, None for no answer, and the complaint if that is not exactly one."""

_BASES = ("0", "1")
_NONE = {"-1", "-", "?", "na", "n/a", "#n/a", "<na>", "nan", "none", "null", "[]"}
_LETTER = re.compile(
    r"(?:(?:the )?(?:correct )?(?:answer|ans)(?: is)?\b[:. ]*)?[(\[]?['\"]?([a-z])['\"]?[)\]:]?"
)
_NUMBER = re.compile(r"[(\[]?(-?\d{1,9})[)\]]?")
_BETWEEN = re.compile(r"\band\b|\bor\b|[\s,;/|&+()\[\]'\"\u3001]+")
_CODE_COLUMN = re.compile(r"cop|.*_(idx|index|letter)")


def _fold(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
    return text.removesuffix(".0")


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
    if len(parts) == 1 and list(folded) == sorted(set(folded)):
        parts = list(folded)
    if len(parts) > 1 and all(len(part) == 1 and part.isascii() and part.isalnum() for part in parts):
        return "several", max(int(part) - 1 if part.isdigit() else ord(part) - ord("a") for part in parts)
    return "text", 0


@lru_cache(1024)
def _code_among(cell: str, labels: tuple[str, ...]) -> tuple[_Kind, int]:
    """The same where the options have labels of their own: their columns' names, or a mapping's keys."""
    kind, code = _code(cell)
    if labels and labels[0] not in _BASES:
        if re.fullmatch(r"[(\[]?\w[\w ]*[.)\]]?", cell) and column_name(cell) in labels:
            return "letter", labels.index(column_name(cell))
        if kind == "letter" and len(labels[0]) == 1 and not labels[0].isascii():
            return "text", 0  # A Latin B may stand for the Cyrillic letter like it, which comes third.
    return kind, code


def _with_text(cell: str, options: Options) -> tuple[int, ...]:
    """The options that read as `cell` does: exactly, or else but for case, spacing and a full stop."""
    for texts in (options.texts, options.bare):
        if cell in texts:
            return tuple([at for at, text in enumerate(texts) if text == cell])
    if len(cell) < 3 and min(map(len, options.bare or options.texts)) > 4:
        return ()  # The usual case, a code among long options, needs no folding.
    folded = _fold(cell)
    for texts in (options.texts, options.bare):
        if found := [at for at, text in enumerate(texts) if _fold(text) == folded]:
            return tuple(found)
    if (label := LABEL.match(cell)) and label[2].isalpha():  # "B. Heparin", where both parts must agree.
        at, texts = LETTERS.index(label[2].upper()), options.bare or options.texts
        if at < len(texts) and _fold(texts[at]) == _fold(cell[label.end() :]):
            return (at,)
    return ()


class AnswerColumn:
    """One column of answers. `observe` every row, `settle`, then `read` what was observed."""

    def __init__(self, name: str, label_base: int | None) -> None:
        self.name = name
        self._base = label_base
        self._told = label_base is not None
        self._holds_codes = bool(_CODE_COLUMN.fullmatch(name))
        self._holds_texts = name.endswith("_text")
        self._kinds: dict[str, int] = defaultdict(int)  # The kinds of the cells with one reading only.
        self._numbers: dict[int, int] = defaultdict(int)
        self._proof: dict[int, str] = {}  # For each base, a row that shows it.
        self._widths: dict[int, int] = defaultdict(int)
        self._last_options: dict[int, int] = {}  # By count of options, a line whose answer is that count.

    def observe(self, line: int, value: Any, options: Options) -> AnswerCell:
        cell, kind, code, named = reading = self._reading(value, options)
        count = len(options.texts)
        self._widths[count] += 1
        if kind == "several" and named:  # "AB" among blood groups.
            self._kinds["text"] += 1
        if not cell or bool(named) != (kind == "text"):
            return reading
        if kind == "number" and not 0 <= code <= count:
            self._kinds["quantity"] += 1
            return reading
        self._kinds[kind] += 1
        if kind == "number":
            self._numbers[code] += 1
            if code == 0 and 0 not in self._proof:
                self._proof[0] = f"line {line} has the answer 0"
            if code == count:
                self._last_options.setdefault(count, line)
            if options.labels and options.labels[0] in _BASES:
                first = int(options.labels[0])
                self._proof.setdefault(first, f"line {line} numbers its options from {first}")
        return reading

    def _reading(self, value: Any, options: Options) -> AnswerCell:
        if isinstance(value, list):
            if len(value) > 1:
                raise _several(f"{value!s:.60}")
            value = value[0] if value else None
        cell = as_text(value)
        if not cell:
            return cell, "none", 0, ()
        kind, code = _code_among(cell, options.labels) if len(cell) < 80 else ("text", 0)
        if kind != "text" and self._holds_codes:
            return cell, kind, code, ()
        named = _with_text(cell, options)
        in_range = 0 <= code < len(options.texts) + (kind == "number")
        if (self._holds_texts and kind != "none") or (not in_range and (named or kind == "several")):
            kind = "text"
        return cell, kind, code, named

    def settle(self, *, alone: bool) -> None:
        """Decide from where the numbers count. `alone`: no other column gives the answers."""
        # A question shorter than most proves nothing: it may have lost an option, as "None" is in pandas.
        usual = max(self._widths, key=lambda width: (self._widths[width], width), default=0)
        for count, line in self._last_options.items():
            if count >= usual:
                self._proof.setdefault(1, f"line {line} has the answer {count} for {count} options")
        kinds = self._kinds
        if self._base is not None:
            # A rare slip costs its own row. More than that are two files joined, each with its own base.
            against = self._numbers[0 if self._base else usual]
            if self._proof.keys() == {1 - self._base} or (
                len(self._proof) == 2 and 50 * against > kinds["number"]
            ):
                raise InputError(f"--label-base is {self._base}, but {self._proof[1 - self._base]}")
        elif kinds["number"] <= kinds["text"] + kinds["quantity"]:
            return  # A small number among texts or large numbers may be a text with its unit left out.
        elif self.name == "correct" and self._numbers.keys() <= {0, 1}:
            raise InputError(
                "'correct' holds only 0 and 1, as marks do; if they name options, give --label-base"
            )
        elif len(self._proof) == 2:
            raise InputError(
                f"{self.name!r} counts from both 0 and 1: {self._proof[0]}, and {self._proof[1]}"
            )
        elif self._proof:
            (self._base,) = self._proof
        elif alone and kinds["number"] > kinds["letter"]:
            raise InputError(
                f"the numbers in {self.name!r} could count from 0 or 1; say which with --label-base"
            )

    def read(self, reading: AnswerCell, count: int) -> Meaning:
        cell, kind, code, named = reading
        if named and kind != "text":
            # "None", "2" or "AB" is an option's text, unless the column is one of codes.
            kinds, single = self._kinds, kind in ("letter", "number")
            codes = kinds["letter"] + kinds["number"] + kinds[kind] + (kind == "number" and self._told)
            if not codes and (kinds["text"] or not (single or cell == "-1")):
                kind = "text"
            elif not kinds["text"] and (cell == "-1" or (single and (codes or self.name == "gold"))):
                named = ()
        if kind == "text":
            return {*named}, f"the answer {cell!r:.60} matches {'several options' if named else 'no option'}"
        shown = " ".join(cell.split())
        if kind == "several":
            raise _several(shown)
        base = self._base if kind == "number" else 0
        if kind != "none" and not 0 <= code - (base or 0) < count + (base is None):
            raise InputError(f"the answer {shown} names none of the {count} options")
        if base is None:  # With None among them, only another column can settle it.
            either = {at for at in (code, code - 1) if 0 <= at < count}
            return {None, *either, *named}, f"the answer {shown} could count from 0 or 1; give --label-base"
        at = None if kind == "none" else code - base
        return {at, *named}, f"the answer {shown} could be a label or an option's text" if named else ""


def _several(cell: str) -> InputError:
    return InputError(f"several right answers ({cell}); a question must have one")


def gold_letter(meanings: Mapping[str, Meaning], options: Sequence[object]) -> str | None:
    """The one option on which a row's answer columns agree. Empty cells, and prose beside a code, abstain."""
    naming = [possible for possible, _ in meanings.values() if possible and possible != {None}]
    agreed = set.intersection(*naming) if naming else set()
    places = [at for at in agreed if at is not None]
    if len(places) == len(agreed) and len({options[at] for at in places}) == 1:  # Equal options count as one.
        return LETTERS[min(places)]
    if naming and not places:
        raise InputError(f"{' and '.join(meanings)} name different options; choose with --column answer=NAME")
    for possible, complaint in meanings.values():
        if len(possible) != 1:
            raise InputError(complaint)
    return None
