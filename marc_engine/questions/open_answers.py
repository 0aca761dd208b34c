"""Rows that have no options. The whole file tells whether they ask for yes or no, a number or a text."""

import re
from collections import Counter
from contextlib import suppress
from datetime import date, datetime
from typing import Any

from marc_engine.errors import InputError
from marc_engine.questions.answers import could_name_options
from marc_engine.questions.forms import in_unit, read_quantity, text_form
from marc_engine.questions.layout import Layout
from marc_engine.questions.listings import has_lettered_list, points_at_options
from marc_engine.questions.options import LABEL, as_text, written_out
from marc_engine.questions.question import LETTERS
from marc_engine.questions.units import is_unit, same_unit

OpenCells = dict[str, Any]
"""A row's cells by role, with its accepted texts as `answers`. Plain, for `marshal`."""

MAX_SHORT_TEXT = 200
_UNLABELLED = {"", "-", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "nan", "NaN", "null"}
_WEEKS_AND_DAYS = re.compile(r"\('(\d+ weeks?)', '(\d days?)'\)")  # MedCalc-Bench's gestational ages.
_DECIMAL_MARK = re.compile(r"(?<![\d.,])(?:\d+([.,])(?:\d\d?|\d{4,})|(?:0|\d{4,})([.,])\d+)(?![\d.,])")
_MAY_GROUP = re.compile(r"^\W*[1-9]\d{0,2}([.,])\d{3}(?![\d.,])")
_VERDICTS = (("Yes", "No"), ("Yes", "No", "Maybe"), ("True", "False"))
_VERDICT_WORDS = {word for words in _VERDICTS for word in words}
_LIKE_OPTIONS = re.compile(r"option|choice|distractor|alternative|incorrect|wrong|candidate")
_BULLET = re.compile(r"^\W*(?:\w{1,3}[.):\]] )?", re.MULTILINE)
_CLOSING_ANSWER = re.compile(r"\bans(?:wer)? ?:\s*(.+)\Z", re.IGNORECASE)
_ASKS_FOR_A_DATE = re.compile(
    r"\b(?:what|which|give|calculate|estimate)\b[^.?]{0,80}(?<!\bto[ -])\bdate\b|^when\b[^.,?]*\?",
    re.IGNORECASE | re.MULTILINE,
)


def open_cells(fields: dict[str, Any], layout: Layout, kind: str, *, accepts_all: bool) -> OpenCells:
    """`kind` is empty where the whole file is to decide. `accepts_all`: every answer column counts."""
    answers = (_accepted_texts(fields.get(name)) for name in layout.answer or layout.answer_parts)
    cells = {
        role: as_text(fields.get(names[0]))
        for role in ("unit", "tolerance", "margin")
        if (names := getattr(layout, role))
    }
    limits = [_listed(fields.get(name)) for name in layout.limits]
    return cells | {
        "kind": kind,
        "is_relative": bool(layout.kind) or not layout.tolerance_is_vague,
        "answers": sum(answers, ())
        if accepts_all or layout.answer_parts
        else next(filter(None, answers), ()),
        "limits": [text for each in limits for text in each if text not in _UNLABELLED],
    }


def _listed(value: Any) -> list[str]:
    """The texts of a cell that may hold a list, as it is, written out, or under `text` as in SQuAD."""
    if type(value) is str and value.lstrip()[:1] in ("[", "{"):
        with suppress(InputError):
            value = written_out(value.strip())
    if isinstance(value, dict):
        value = value.get("text", value)
    items = value if isinstance(value, list) else [value]
    return [*map(_cell_text, items)]


def _cell_text(value: Any) -> str:
    """A whole date is an answer. What Excel makes of 1/2 or 1:2 is not one, and `as_text` refuses it."""
    if type(value) is date or (isinstance(value, datetime) and value.time() == datetime.min.time()):
        return f"{value:%Y-%m-%d}"
    return as_text(value)


def _accepted_texts(value: Any) -> tuple[str, ...]:
    texts = (_WEEKS_AND_DAYS.sub(r"\1, \2", text) for text in _listed(value) if text not in _UNLABELLED)
    return tuple(dict.fromkeys(texts))


def _quantity(answers: tuple[str, ...]) -> tuple[float, str] | None:
    """Not a name that starts with a digit, as 5-FU does."""
    found = read_quantity(answers[0]) if len(answers) == 1 else None
    return found if found and not found[1].startswith(("-", "'", "+")) else None


def _is_plainly_a_number(cells: OpenCells) -> bool:
    """The model is told the unit, so the rest of "21 hydroxylase" or "47 XXY" must not pass for one."""
    found = _quantity(cells["answers"])
    return found is not None and (is_unit(found[1]) or cells.get("unit", "") not in _UNLABELLED)


def _is_serial(answer: str) -> bool:
    """Excel counts a date in days, and pandas' JSON in milliseconds."""
    return bool(re.fullmatch(r"-?\d{5,}(?:\.\d+)?", answer))


def _verdict(answers: tuple[str, ...]) -> str | None:
    word = answers[0].rstrip(".").capitalize() if len(answers) == 1 else None
    return word if word in _VERDICT_WORDS else None


class OpenAnswers:
    """A file's rows that have no options. `observe` each, `settle`, then `read` what was observed.

    `kind` and `tolerance` are the user's.
    """

    def __init__(self, kind: str | None, tolerance: float | None) -> None:
        self.rows = 0
        """Those that do not say their kind."""
        self._kind, self._tolerance = kind, tolerance
        self._labelled = self._numbers = 0
        self._verdicts: Counter[str | None] = Counter()
        self._doubts: Counter[str] = Counter()
        self._options: tuple[str, ...] = ()
        self._decimal_marks: set[str] = set()

    def observe(self, cells: OpenCells, stem: str, fields: dict[str, Any], layout: Layout) -> None:
        for text in (*cells["answers"][:1], *cells["limits"]):
            if mark := _DECIMAL_MARK.search(text):
                self._decimal_marks.add(mark[1] or mark[2])
        if cells["kind"]:
            return
        self.rows += 1
        if answers := cells["answers"]:
            self._labelled += 1
            self._numbers += _quantity(answers) is not None
            self._verdicts[_verdict(answers)] += 1
        if doubt := self._doubt(cells, stem, fields, layout):
            self._doubts[doubt] += 1

    def _doubt(self, cells: OpenCells, stem: str, fields: dict[str, Any], layout: Layout) -> str | None:
        """Why the row may be one whose options were not found, or may ask for no short answer."""
        answers = cells["answers"]
        if cells["limits"] or cells.get("tolerance") or cells.get("margin"):
            return None
        for name in layout.others:
            if _LIKE_OPTIONS.search(name) or (answers and _lists(fields[name], answers[0])):
                return f"the column {name!r:.60} may hold options"
        if has_lettered_list(stem):
            return "they hold lettered lists"
        if points_at_options(stem) or (answers and answers[0] in _BULLET.sub("", stem).splitlines()):
            return "their wording points at some"
        if not answers:
            return "no answer shows their kind" if layout.others and not layout.answer else None
        if len(answers[0]) > MAX_SHORT_TEXT:
            return f"their answers are over {MAX_SHORT_TEXT} characters long"
        has_unit = cells.get("unit") and len(layout.others) < 2  # Beside options, it may be a course's.
        if _verdict(answers) or (_quantity(answers) and (has_unit or self._tolerance is not None)):
            return None
        written = (text for name in layout.answer for text in _accepted_texts(fields.get(name)))
        return "their answers could name options" if any(map(could_name_options, written)) else None

    def settle(self) -> None:
        """Refuses a file in which most of the rows could be something else."""
        if not self.rows:
            return
        advice = "Name the options with --column options=NAME,NAME"
        if self._kind is None and 2 * self._doubts.total() > self.rows:
            cause = self._doubts.most_common(1)[0][0]
            raise InputError(
                f"the questions have no options, and {cause}. {advice}, or give --kind number or --kind text"
            )
        self._options = max(_VERDICTS, key=lambda words: sum(self._verdicts[word] for word in words))
        covered = sum(self._verdicts[word] for word in self._options)
        if self._kind != "several" and covered > 0.95 * self._labelled:
            self._kind = "choice"
        elif self._kind:
            raise InputError(f"--kind is {self._kind}, but the questions have no options. {advice}")
        elif self._labelled:
            self._kind = "number or text" if 2 * self._numbers > self._labelled else "text"

    def read(self, cells: OpenCells, stem: str) -> dict[str, Any]:
        """The fields of a `Question` that the cells decide."""
        answers = cells["answers"]
        kind = cells["kind"] or self._kind
        if (cue := _CLOSING_ANSWER.search(stem[-300:])) and text_form(cue[1]) in map(text_form, answers):
            raise InputError("the answer is written into the question")
        if kind == "choice":
            if answers and _verdict(answers) not in self._options:
                raise InputError(f"the answer {answers[0]!r:.60} is not {' or '.join(self._options)}")
            gold = LETTERS[self._options.index(_verdict(answers))] if answers else None
            return {"options": self._options, "gold": gold}
        if kind is None:  # The file has no answers.
            is_number = self._tolerance is not None or cells.get("unit") or cells.get("tolerance")
            kind = "number" if is_number else "text"
        if kind != "number" and answers and _is_serial(answers[0]) and _ASKS_FOR_A_DATE.search(stem):
            raise InputError(
                f"the answer {answers[0]:.20} is a date that was saved as a number: write it out"
            )
        if kind == "text" or (kind != "number" and answers and not _is_plainly_a_number(cells)):
            return {"kind": "text", "gold": answers or None}
        return self._number(cells)

    def _number(self, cells: OpenCells) -> dict[str, Any]:
        answers, unit = cells["answers"], "" if cells.get("unit", "") in _UNLABELLED else cells["unit"]
        found = _quantity(tuple(map(self._with_point, answers)))
        if answers and not found:
            raise InputError(f"the answer {', '.join(answers)!r:.60} is not one number")
        gold, own_unit = in_unit(found, unit) if found else (None, "")
        if not same_unit(own_unit, unit):
            raise InputError(f"the answer is in {own_unit}, and its unit is {unit:.60}")
        limits = sorted(_number(self._with_point(each), "a limit") for each in cells["limits"])
        if cells.get("margin") and gold is not None and not limits:
            margin = abs(_number(cells["margin"], "the margin")) * (1 + 1e-12)
            limits = [gold - margin, gold + margin]
        if len(limits) not in (0, 2):
            raise InputError(f"the limits are {limits}, and not a lower and an upper one")
        if limits and gold is not None and not limits[0] <= gold <= limits[1]:
            raise InputError(f"the answer {answers[0]} is outside its own limits, {limits[0]} to {limits[1]}")
        return {
            "kind": "number",
            "gold": gold,
            "unit": unit or own_unit or None,
            "limits": tuple(limits) or None,
            "tolerance": _tolerance(cells) if self._tolerance is None else self._tolerance,
        }

    def _with_point(self, text: str) -> str:
        """Whether 1,250 is more than a thousand is told by the file's other numbers."""
        found = _MAY_GROUP.match(text)
        if not found or self._decimal_marks == {"."} or (found[1] == "." and "," not in self._decimal_marks):
            return text
        if self._decimal_marks == {found[1]}:
            return text.replace(",", ".", 1)
        raise InputError(f"the {found[1]!r} in {text:.60} could mark thousands or decimals")


def _lists(cell: Any, answer: str) -> bool:
    """Whether a cell is the answer, or a list that holds it."""
    if isinstance(cell, list | dict):
        return any(_lists(each, answer) for each in (cell.values() if isinstance(cell, dict) else cell))
    if not isinstance(cell, str | int | float) or answer not in (text := str(cell)):
        return False
    parts = (part.strip(" []'\"") for part in re.split(r"[|;,\n]", text))
    return answer == text.strip() or answer in parts or bool(LABEL.match(text) and has_lettered_list(text))


def _number(text: str, what: str) -> float:
    if not (found := read_quantity(text.removeprefix("±"))):
        raise InputError(f"{what} is {text!r:.60}, which is not a number")
    return found[0]


def _tolerance(cells: OpenCells) -> float | None:
    if (text := cells.get("tolerance", "")) in _UNLABELLED:
        return None
    if text.endswith("%"):
        return _number(text, "the tolerance") / 100
    if not cells["is_relative"]:
        raise InputError(
            f"the tolerance {text:.20} could be a share of the answer or a distance from it; "
            "say which with --column tolerance=NAME or --column margin=NAME"
        )
    return _number(text, "the tolerance")
