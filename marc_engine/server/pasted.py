"""A question as it is pasted into the page: whole, or with its options in a box of their own."""

import re
from typing import TypedDict

from marc_engine.errors import InputError
from marc_engine.questions import Question
from marc_engine.server.question import find_question

_ANSWER = re.compile(
    r"^[ \t*(\[]*+(?:the )?(?:"
    r"(?:(?:correct |right )?ans(?:wer)?|correct (?:option|choice))[ *]*+(?:[:=]|[.\u2013\u2014-] |is )"
    r"|(?:explanation|rationale)[ *]*+:"
    r"|(?:ans(?:wer)?|(?:answer )?key:) \(?[a-z][.)]?[ *]*+$)",
    re.IGNORECASE | re.MULTILINE,
)
_LETTER = r"(?:[-*•] )?[*(\[\uff08]{{0,3}}[{}]\**(?:[.):\]\uff09\uff1a\uff0e\u3001]| - )"
_FIRST, _ANY = re.compile(_LETTER.format("Aa")), re.compile(_LETTER.format("A-Za-z"))
_STEM = "Which?"


class Understood(TypedDict):
    question: str
    options: tuple[str, ...]
    left_out: str
    """A line such as "Answer: A" below the options, and all after it. The panel must not see it."""


def understand(question: str, options: str = "") -> Understood:
    text = "\n".join((options if options.strip() else question).strip().splitlines())
    left_out = ""
    for line in reversed([*_ANSWER.finditer(text)][-4:]):
        if options.strip() or find_question(text[: line.start()]):
            text, left_out = text[: line.start()], text[line.start() :] + left_out
    found = _beside(question, text) if options.strip() else find_question(text)
    if found is None:
        raise InputError("no options were found: letter them A, B, C, or put them in their own box")
    stem, _, after = found[0].rpartition("\n\n")
    if stem and _ANSWER.match(after):  # It stood in the last option's line.
        found, left_out = (stem, found[1]), f"{after}\n{left_out}"
    checked = Question.of(found[0].strip(), [" ".join(each.split()) for each in found[1]])
    return {"question": checked.question, "options": checked.options, "left_out": left_out.strip()}


def _beside(question: str, options: str) -> tuple[str, tuple[str, ...]]:
    """With letters, a line that has none continues the one above. Without, each line is an option."""
    lines = tuple(filter(None, map(str.strip, options.splitlines())))
    joined = "".join(f"\n{line}" if _ANY.match(line) else f" {line}" for line in lines)
    if lines and _FIRST.match(lines[0]) and (found := find_question(_STEM + joined)):
        return question.strip() + found[0].removeprefix(_STEM), found[1]
    return question, lines
