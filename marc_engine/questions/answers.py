"""From an answer cell to the gold letters, with no guessing.

A cell holds a code (a letter, a number, a mask, or a mark for "none"), an option's text, or a list of those.
Some cells can be either: `2` among the options 1, 2, 4, 8, or `B` among blood groups. So a column is surveyed
from end to end, and its unambiguous cells decide how the others are read.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from marc_engine.errors import InputError
from marc_engine.questions.layout import OPTION_COLUMNS
from marc_engine.questions.options import LABEL, MARKS, Options, as_text, is_marked, written_out
from marc_engine.questions.question import LETTERS
from marc_engine.tables.records import Shown, column_name

_Kind = Literal["letter", "number", "mask", "none", "several", "text"]
AnswerCell = tuple[str, _Kind, int, tuple[int, ...], tuple["AnswerCell", ...]]
"""A cell, its kind and value as a code, the options that it names as text, and its parts if it is a list."""
Meaning = tuple[set[int | str | None], str]
"""All that a cell can mean, and the complaint if that is not exactly one thing: an option's position, the
letters of several, or None for no answer."""


_UNMARKED = "no option is marked as right"
_BASES = ("0", "1")
_NONE = {"-1", "-", "?", "na", "n/a", "#n/a", "<na>", "nan", "none", "null", "[]"}
_LETTER = re.compile(
    r"(?:(?:the )?(?:correct )?(?:answer|ans)(?: is)?\b[:. ]*)?[(\[]?['\"]?([a-z])['\"]?[)\]:]?"
)
_NUMBER = re.compile(r"[(\[]?(-?\d{1,9})(?:\.00)?[)\]]?")
_BETWEEN = re.compile(r"\band\b|\bor\b|[\s,;/|&+()\[\]'\"\u3001]+")
# These fit a mask, and are also a number or two: 10, 001, "0, 1".
_MASK_OR_NUMBERS = re.compile(r"1[01]*|0+1|0+|\W*0\W+1\W*|1,0")
_MASK_MARKS = dict.fromkeys(("1", "1.0", "true", "t", "yes", "y"), True)
_MASK_MARKS |= dict.fromkeys(("0", "0.0", "false", "f", "no", "n"), False)
_CODE_COLUMN = re.compile(r"cop|.*_(idx|index|letter)")


@lru_cache(1024)
def _fold_short(text: str) -> str:
    return _fold(text)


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
    parts = _codes_in(folded)
    if len(parts) > 1 and all(len(part) == 1 and part.isascii() and part.isalnum() for part in parts):
        return "several", max(int(part) - 1 if part.isdigit() else ord(part) - ord("a") for part in parts)
    return "text", 0


def _codes_in(folded: str) -> list[str]:
    parts = [part for part in _BETWEEN.split(folded) if part]
    return list(folded) if len(parts) == 1 and list(folded) == sorted(set(folded)) else parts


def could_name_options(cell: str) -> bool:
    """
    >>> [could_name_options(cell) for cell in ("(b)", "3", "A, C", "B. Heparin", "25", "Gout", "E. coli")]
    [True, True, True, True, False, False, False]
    """
    kind, code = _code(cell)
    if kind == "text":
        return bool((label := LABEL.match(cell)) and not cell[label.end()].islower())
    return kind == "letter" or (kind != "none" and 0 <= code < 10)


def _listed(cell: str, kind: _Kind, options: Options) -> list[str]:
    """The parts of a cell that names several options; none if it does not."""
    if kind == "several":
        return _codes_in(_fold(cell))
    if kind == "text" and cell.startswith("["):
        with suppress(InputError):
            return [*map(as_text, written_out(cell))][: len(LETTERS) + 1]
    for between in (";", "|", "\n", ",") if kind == "text" else ():
        parts = [part.strip() for part in cell.split(between, len(LETTERS))]
        if len(parts) > 1 and all(_with_text(part, options) for part in parts):
            return parts
    return []


def _mask(cell: str, count: int) -> tuple[int, ...] | None:
    """The options that a mask marks as right. It may go on over option columns that the row leaves empty.

    >>> _mask("0 1 0 0", 4), _mask("[true, false, true]", 3), _mask("0100", 3), _mask("0 1", 4)
    ((1,), (0, 2), (1,), None)
    """
    cell = cell.lower()
    marks = list(cell) if cell.isdecimal() else [part for part in _BETWEEN.split(cell) if part]
    if len(marks) < count or not _MASK_MARKS.keys() >= {*marks}:
        return None
    return tuple(at for at, mark in enumerate(marks) if _MASK_MARKS[mark])


@lru_cache(1024)
def _code_among(cell: str, labels: tuple[str, ...], count: int) -> tuple[_Kind, int]:
    """The same among `count` options, which may have labels: their columns' names, or a mapping's keys."""
    kind, code = _code(cell)
    if labels and labels[0] not in _BASES:
        if re.fullmatch(r"[(\[]?\w[\w :-]*[.)\]]?", cell) and column_name(cell) in labels:
            return "letter", labels.index(column_name(cell))
        if kind == "letter" and len(labels[0]) == 1 and not labels[0].isascii():
            return "text", 0  # A Latin B may stand for the Cyrillic letter like it, which comes third.
        if kind == "number" and labels[0].isdecimal():
            return "text", 0  # The id of another question's option.
    if _mask(cell, count) is not None and not _MASK_OR_NUMBERS.fullmatch(cell):
        return "mask", 0
    return kind, code


def _as_cell(value: Any, options: Options) -> str:
    """A list of answers, or a mapping that says of each option if it is right, as the text of one cell."""
    if type(value) is str and value.startswith("{"):
        with suppress(InputError):
            value = written_out(value)
    if isinstance(value, dict) and len(value) > 1:
        value = [str(key).removesuffix("_correct") for key, mark in value.items() if is_marked(mark)]
        if not value:
            raise InputError(_UNMARKED)
    if isinstance(value, list):
        if len(value) < 2:
            return as_text(value[0]) if value else ""
        if len(value) > len(LETTERS):
            raise InputError(f"the answer is a list of {len(value):,}")
        texts = [*map(as_text, value)]
        return str(texts) if _mask(cell := " ".join(texts), len(options.texts)) is None else cell
    return "" if isinstance(value, Shown) and value.value is None else as_text(value)


def joined_answer(cells: Sequence[Any], count: int) -> Any:
    """One answer out of columns that each name a right option, or each say whether one of `count` is right.

    >>> joined_answer(["B", ""], 4), joined_answer(["A", "C"], 4), joined_answer(["", "x", ""], 3)
    (['B'], ['A', 'C'], [False, True, False])
    """
    texts = [as_text(cell) for cell in cells]
    given = [text for text in dict.fromkeys(texts) if text]
    if given and len(texts) >= count and all(text.lower() in MARKS for text in given):
        return [MARKS[text.lower()] for text in texts]
    return [text for text in given if _code(text)[0] != "none"] or given[:1]


def _with_text(cell: str, options: Options) -> tuple[int, ...]:
    """The options that read as `cell` does: exactly, or else but for case, spacing and a full stop."""
    for texts in (options.texts, options.bare):
        if cell in texts:
            return tuple([at for at, text in enumerate(texts) if text == cell])
    if len(cell) < 3:  # The usual case, a code, is compared with the short options only.
        texts = options.bare or options.texts
        if min(map(len, texts)) > 4:
            return ()
        folded = _fold_short(cell)
        return tuple([at for at, text in enumerate(texts) if len(text) < 5 and _fold_short(text) == folded])
    folded = _fold(cell)
    for texts in (options.texts, options.bare):
        if found := [at for at, text in enumerate(texts) if _fold(text) == folded]:
            return tuple(found)
    if (label := LABEL.match(cell)) and label[2].isalpha():  # "B. Heparin", where both parts must agree.
        at, texts = LETTERS.index(label[2].upper()), options.bare or options.texts
        if at < len(texts) and _fold(texts[at]) == _fold(cell[label.end() :]):
            return (at,)
    return ()


def _in_range(kind: _Kind, code: int, count: int) -> bool:
    return 0 <= code < count + (kind == "number")


@dataclass(slots=True)
class _Repeated:
    """Cells that are alike, in rows with as many options. `line` is the first one's."""

    cell: AnswerCell
    line: int
    count: int
    labels: tuple[str, ...]
    other_case: str
    times: int = 0


class AnswerColumn:
    """One column of answers. `observe` every row, `settle`, then `read` what was observed."""

    def __init__(self, name: str, label_base: int | None) -> None:
        self.name = name
        self._base = label_base
        self._told = label_base is not None
        self._holds_codes = bool(_CODE_COLUMN.fullmatch(name))
        self._holds_texts = name.endswith("_text")
        self._holds_masks = False
        self._kinds: dict[str, int] = defaultdict(int)  # The kinds of the cells with one reading only.
        self._numbers: dict[int, int] = defaultdict(int)
        self._proof: dict[int, str] = {}  # For each base, a row that shows it.
        self._widths: dict[int, int] = defaultdict(int)
        self._last_options: dict[int, int] = {}  # By count of options, a line whose answer is that count.
        self._maybe_masks = 0
        self._has_lists = False
        # Most cells are one of a few codes. Each is worked out once, and then only counted.
        self._codes: dict[tuple[str, tuple[str, ...], int], _Repeated] = {}
        # In a column that is named for codes, those that are an option's text too wait until it is settled.
        self._either: dict[tuple[object, ...], _Repeated] = {}

    def observe(self, line: int, value: Any, options: Options) -> AnswerCell:
        texts = options.bare or options.texts
        if type(value) is str and value[:1] != "{":
            cell = value.strip()
        else:
            cell = str(value) if type(value) is int else _as_cell(value, options)
        key = cell, options.labels, len(texts)
        known = self._codes.get(key)
        if (
            known
            and (self._holds_codes or min(map(len, texts)) > 4)
            and cell not in texts
            and known.other_case not in texts
        ):
            known.times += 1
            return known.cell
        count = len(texts)
        if len(cell) > 12 and cell in texts:  # Too long for a code.
            found: AnswerCell = cell, "text", 0, _with_text(cell, options), ()
        else:
            found = self._parsed(cell, options)
        _, kind, code, named, _ = found
        if kind == "several" or (kind == "text" and not named):
            parts = tuple(self._parsed(part, options) for part in _listed(cell, kind, options))
            found = cell, kind, code, named, parts
            self._has_lists |= bool(parts)
            for part in () if named or _mask(cell, count) is not None else parts:
                self._count(_Repeated(part, line, count, options.labels, "", 1))
        new = _Repeated(found, line, count, options.labels, cell.swapcase() if len(cell) < 3 else "")
        if named and kind not in ("text", "several") and self._holds_codes and _in_range(kind, code, count):
            self._either.setdefault(
                (kind, code, count, options.labels[:1] in (("0",), ("1",))), new
            ).times += 1
        elif not named and not found[4] and len(cell) < 3 and len(self._codes) < 1000:
            self._codes.setdefault(key, new).times += 1
        else:
            new.times = 1
            self._count(new)
        return found

    def _parsed(self, cell: str, options: Options) -> AnswerCell:
        if not cell:
            return cell, "none", 0, (), ()
        count = len(options.texts)
        kind, code = _code_among(cell, options.labels, count) if len(cell) < 200 else ("text", 0)
        named = _with_text(cell, options)
        is_beyond = not _in_range(kind, code, count) and (
            kind == "several" or (named and not self._holds_codes)
        )
        return cell, "text" if is_beyond or (self._holds_texts and kind != "none") else kind, code, named, ()

    def _count(self, found: _Repeated, *, as_code: bool = False) -> None:
        (cell, kind, code, named, _), line, count, times = found.cell, found.line, found.count, found.times
        self._widths[count] += times
        if kind in ("number", "several") and _mask(cell, count) is not None:
            self._maybe_masks += times
        if named and not as_code:
            if kind in ("text", "several") or not _in_range(kind, code, count):  # "AB" is a blood group.
                self._kinds["text"] += times
        elif kind == "number" and not 0 <= code <= count:
            self._kinds["quantity"] += times
        elif cell and kind != "text":
            self._kinds[kind] += times
            if kind == "number":
                self._numbers[code] += times
                if code == 0:
                    self._proof.setdefault(0, f"line {line} has the answer 0")
                if code == count:
                    self._last_options.setdefault(count, line)
                if found.labels and (first := found.labels[0]) in _BASES:
                    self._proof.setdefault(int(first), f"line {line} numbers its options from {first}")

    def settle(self, *, alone: bool) -> None:
        """Decide what the column holds, and from where it counts. `alone`: no other gives the answers."""
        kinds = self._kinds
        for each in self._codes.values():
            self._count(each)
        if kinds["text"] > kinds["letter"] + kinds["number"]:  # Its cells outweigh its name.
            self._holds_codes = False
        for each in self._either.values():
            self._count(each, as_code=self._holds_codes)
        self._holds_masks = kinds["mask"] > 0 and 2 * (kinds["mask"] + self._maybe_masks) > sum(
            kinds.values()
        )
        if self._holds_masks:
            return
        # A question shorter than most proves nothing: it may have lost an option, as "None" is in pandas.
        usual = max(self._widths, key=lambda width: (self._widths[width], width), default=0)
        for count, line in self._last_options.items():
            if count >= usual:
                self._proof.setdefault(1, f"line {line} has the answer {count} for {count} options")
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

    @property
    def has_answers(self) -> bool:
        return any(count for kind, count in self._kinds.items() if kind != "none")

    @property
    def may_name_several(self) -> bool:
        return self._has_lists or self._kinds["mask"] > 0

    def read(self, reading: AnswerCell, options: Sequence[object]) -> Meaning:
        (cell, kind, code, named, parts), count = reading, len(options)
        if self._holds_masks and _mask(cell, count) is not None:
            kind, named = "mask", ()
        elif self._holds_codes and kind != "text":
            named = ()
        elif named and not _in_range(kind, code, count):
            kind = "text"
        elif named and kind != "text":
            # "None", "2" or "AB" is an option's text, unless the column is one of codes.
            kinds, single = self._kinds, kind in ("letter", "number")
            codes = kinds["letter"] + kinds["number"] + kinds[kind] + (kind == "number" and self._told)
            if not codes and (kinds["text"] or not (single or cell == "-1")):
                kind = "text"
            elif not kinds["text"] and (cell == "-1" or (single and (codes or self.name == "gold"))):
                named = ()
        shown = " ".join(cell.split())
        if parts and (kind == "several" or (kind == "text" and not named)):
            if kind == "several" and "or" in _fold(cell).split():
                raise InputError(f"the answer {shown:.60} leaves open which option is right")
            try:
                letters = [gold_letters({self.name: self.read(part, options)}, options) for part in parts]
            except InputError as error:
                return set(), str(error)
            together = _together([LETTERS.index(each) for each in "".join(filter(None, letters))])
            return {together, *named}, f"the answer {shown:.60} could be labels or an option's text"
        if kind == "text":
            return {*named}, f"the answer {cell!r:.60} matches {'several options' if named else 'no option'}"
        if kind == "mask":
            marked = _mask(cell, count) or ()
            if not marked:
                raise InputError(_UNMARKED)
            if marked[-1] >= count:
                raise InputError(f"the answer {shown} names none of the {count} options")
            return {_together(marked)}, ""
        base = self._base if kind == "number" else 0
        if kind != "none" and not 0 <= code - (base or 0) < count + (base is None):
            raise InputError(f"the answer {shown} names none of the {count} options")
        if base is None:  # With None among them, only another column can settle it.
            either = {at for at in (code, code - 1) if 0 <= at < count}
            return {None, *either, *named}, f"the answer {shown} could count from 0 or 1; give --label-base"
        at = None if kind == "none" else code - base
        return {at, *named}, f"the answer {shown} could be a label or an option's text" if named else ""


def _together(places: Sequence[int]) -> int | str | None:
    distinct = sorted(set(places))
    return "".join(LETTERS[at] for at in distinct) if len(distinct) > 1 else next(iter(distinct), None)


def gold_letters(meanings: Mapping[str, Meaning], options: Sequence[object]) -> str | None:
    """The options on which a row's answer columns agree. Empty cells, and prose beside a code, abstain."""
    naming = [possible for possible, _ in meanings.values() if possible and possible != {None}]
    agreed = set.intersection(*naming) if naming else set()
    places = [at for at in agreed if isinstance(at, int)]
    if not places and (several := agreed - {None}):
        return str(several.pop())
    if len(places) == len(agreed) and len({options[at] for at in places}) == 1:  # Equal options count as one.
        return LETTERS[min(places)]
    if naming and not places:
        raise InputError(f"{' and '.join(meanings)} name different options; choose with --column answer=NAME")
    for possible, complaint in meanings.values():
        if len(possible) != 1:
            raise InputError(complaint)
    return None
