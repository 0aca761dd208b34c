"""A question as it is pasted into the page: whole, or with its options in a box of their own."""

import re
from typing import TypedDict

from marc_engine.questions.pasted import find_question, read_typed

_ANSWER = re.compile(
    r"^[ \t*(\[]*+(?:the )?(?:"
    r"(?:(?:correct |right )?ans(?:wer)?|correct (?:option|choice))[ *]*+(?:[:=]|[.\u2013\u2014-] |is )"
    r"|(?:explanation|rationale)[ *]*+:"
    r"|(?:ans(?:wer)?|(?:answer )?key:) \(?[a-z][.)]?[ *]*+$)",
    re.IGNORECASE | re.MULTILINE,
)
_LETTER = r"(?:[-*•] )?[*(\[\uff08]{{0,3}}[{}]\**(?:[.):\]\uff09\uff1a\uff0e\u3001]| - )"
_FIRST, _ANY = re.compile(_LETTER.format("Aa")), re.compile(_LETTER.format("A-Za-z"))
_SPACE_BEFORE_ANSWER = re.compile(r"(?<=[?.]) +(?=(?:correct )?answer ?:)", re.IGNORECASE)
_STEM = "Which?"


class Understood(TypedDict):
    question: str
    options: tuple[str, ...]
    kind: str
    unit: str | None
    left_out: str
    """A line such as "Answer: A" below the question, and all after it. The panel must not see it."""


def understand(question: str, options: str, kind: str | None, unit: str | None) -> Understood:
    is_open = not options.strip() and (kind in ("number", "text") or unit is not None)
    if not is_open and (found := _with_options(question, options)):
        question, texts, left_out = found
    else:
        text = _SPACE_BEFORE_ANSWER.sub("\n", question.strip())
        end = answer.start() if (answer := _ANSWER.search(text, 1)) else len(text)
        question, texts, left_out = text[:end], (), text[end:]
    checked = read_typed(question.strip(), [" ".join(each.split()) for each in texts], kind=kind, unit=unit)
    return {
        "question": checked.question,
        "options": checked.options,
        "kind": checked.kind,
        "unit": checked.unit,
        "left_out": left_out.strip(),
    }


def _with_options(question: str, options: str) -> tuple[str, tuple[str, ...], str] | None:
    """The question, its options and what is left out."""
    text = "\n".join((options if options.strip() else question).strip().splitlines())
    left_out = ""
    for line in reversed([*_ANSWER.finditer(text)][-4:]):
        if options.strip() or find_question(text[: line.start()]):
            text, left_out = text[: line.start()], text[line.start() :] + left_out
    found = _beside(question, text) if options.strip() else find_question(text)
    if found is None:
        return None
    stem, _, after = found[0].rpartition("\n\n")
    if stem and _ANSWER.match(after):  # It stood in the last option's line.
        return stem, found[1], f"{after}\n{left_out}"
    return *found, left_out


def _beside(question: str, options: str) -> tuple[str, tuple[str, ...]]:
    """With letters, a line that has none continues the one above. Without, each line is an option."""
    lines = tuple(filter(None, map(str.strip, options.splitlines())))
    joined = "".join(f"\n{line}" if _ANY.match(line) else f" {line}" for line in lines)
    if lines and _FIRST.match(lines[0]) and (found := find_question(_STEM + joined)):
        return question.strip() + found[0].removeprefix(_STEM), found[1]
    return question, lines
