"""Which option a model chose. Its last statement counts, and one that picks none or several is no choice."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from marc_engine.llm.formats import Choice
from marc_engine.llm.remote.labels import Span

_STATEMENT = re.compile(
    r"(?P<aside>\b(?:wrong|incorrect|possible|other|another|alternative|tempting|second)(?: best)? )?"
    r"(?:\b(?:answer|(?:best|correct|right|final) (?:option|choice))[*_]{0,3}"
    r"(?: ?[:\uff1a]|(?: to (?:this|the) question| here)? (?:is|would be|should be|must be)\b)"
    r"|\bbest is(?= option)|\bI (?:would )?(?:choose|pick|select)\b)|\\boxed\b",
    re.I,
)
_LEAD = re.compile(
    r"""(?:[\s*_$:({\[<"'`\u201c]|\\(?:boxed|text\w{0,2}|math\w{2}|[(\[])"""
    r"|(?:option|choice|letter|therefore|thus|clearly|actually|(?:most )?likely)\b,?){0,24}",
    re.I,
)
_CLOSERS = r"""[*_$)}\]>"'`\u201d\\]{0,8}"""
_CLAUSE_END = rf"{_CLOSERS} ?(?:$|[\n(]|[.,;:!](?!\w)|[-\u2013\u2014] |(?:because|since|as|which)\b)"
_ENDS_CLAUSE = re.compile(_CLAUSE_END)
_ABSTAINS = re.compile(
    r"(?:I )?(?:do(?:n.t| not) know|can(?:not|.t) (?:be )?(?:say|tell|determine)|none\b|n/a\b|no idea"
    r"|un(?:known|sure|clear|certain)\b|not (?:sure|listed|among))",
    re.I,
)
_LETTER = re.compile(r"[A-Za-z](?![^\W_]|[-'\u2019.+][^\W_])")
_ANOTHER = re.compile(
    rf"{_CLOSERS} ?(?:[,/&+] ?(?:and |or )?|and |or )(?i:option )?[(*$]{{0,3}}[A-Z]"
    rf"(?:{_CLAUSE_END}|{_CLOSERS} ?(?:[,/&]|and |or ))"
)
_DENIED = re.compile(rf"{_CLOSERS} is (?:not|incorrect|wrong|unlikely|a distractor)\b")
_LIST = re.compile(r"A[.)] .{0,300}\n[\s*(-]{0,8}B[.)] ")
_NEXT_WORD = re.compile(r" ([^\W_]+)")
_LINKS = {"is", "because", "since", "as", "which", "given", "due", "seems", "and", "with"}
_BETWEEN = re.compile(r"[\s*_$)}\].:,(\u2013\u2014-]{0,12}")


@dataclass(frozen=True)
class Chosen:
    option: str | None
    """None where the model declined, named several, or named one that does not exist."""
    offset: int | None = None
    """Where the option itself is spelled, if it is."""


def read_choice(text: str, choice: Choice, labelled: Sequence[Span], is_alone: bool) -> Chosen:
    """From the stretches after the field's label, or if a form has no other choice, from the whole reply."""
    named = [each for start, end in labelled for each in _statements(text, choice, start, end, True)]
    if not named and is_alone:
        named = _statements(text, choice, 0, len(text), False) or _bare(text, choice)
    return named[-1] if named else Chosen(None)


def _statements(text: str, choice: Choice, start: int, end: int, after_label: bool) -> list[Chosen]:
    places = [match.end() for match in _STATEMENT.finditer(text, start, end) if not match["aside"]]
    return [each for at in [start] * after_label + places if (each := _chosen_at(text, choice, at, end))]


def _bare(text: str, choice: Choice) -> list[Chosen]:
    """Rows that open with an option, such as `B. Heparin`, unless they go through several."""
    named = [each for row in re.finditer(r".+", text) if (each := _chosen_at(text, choice, *row.span()))]
    return named[:1] if len({each.option for each in named}) == 1 else []


def _chosen_at(text: str, choice: Choice, start: int, end: int) -> Chosen | None:
    """What stands at `start`. None if it is about no option, as in `the answer is supported by`."""
    at = _skip(_LEAD, text, start, end)
    if "\n" in text[start:at] and _LIST.match(text, at, end):
        return None
    words = {option: option for option in choice.options if len(option) > 1}
    meanings = dict(zip(choice.options, choice.meanings, strict=False))
    if option := _named(text, words, at, end):
        return Chosen(option, at)
    letter = _LETTER.match(text, at, end)
    is_option = letter and letter[0].upper() in map(str.upper, choice.options)
    # "B" is a letter even where it is also a blood group, and "B cells" is not.
    names = {option: name for option, name in meanings.items() if len(name.strip(" .")) > 1 or not is_option}
    for place in range(start, at + 1):  # A meaning may itself open with a bracket or a "<".
        if option := _named(text, names, place, end):
            return Chosen(option)
    if _ABSTAINS.match(text, at, end):
        return Chosen(None)
    if letter and any(len(option) == 1 for option in choice.options):
        return _lettered(text, choice, meanings, at, end)
    for option in sorted(choice.options, key=len, reverse=True):
        if re.compile(rf"{re.escape(option)}(?![\w/-]|[.,]\d| or )", re.I).match(text, at, end):
            return Chosen(option, at)
    return None


def _lettered(text: str, choice: Choice, meanings: dict[str, str], at: int, end: int) -> Chosen | None:
    letter, after = text[at], at + 1
    option = next((each for each in choice.options if each.upper() == letter.upper()), None)
    if _ANOTHER.match(text, after, end):
        return Chosen(None)
    if _DENIED.match(text, after, end):
        return None
    glossed = _named(text, meanings, _skip(_BETWEEN, text, after, end), end)
    if option and glossed and "\n" not in text[after : _skip(_BETWEEN, text, after, end)]:
        return Chosen(option, at) if meanings[glossed] == meanings[option] else Chosen(None)
    if (word := _NEXT_WORD.match(text, after, end)) and word[1] not in _LINKS:
        is_a_word = letter in "AI" or letter.islower() or word[1].islower()  # "A low dose", "T cells"
        if is_a_word:
            return None
    return Chosen(option, at)


def _named(text: str, names: dict[str, str], at: int, end: int) -> str | None:
    """The option whose name is the whole clause at `at`: the longest, and in any case if that is clear."""
    found: dict[str, str] = {}
    for option, name in names.items():
        name = " ".join(name.split()).rstrip(".")
        stop = at + len(name)
        if (
            name
            and stop <= end
            and text[at:stop].lower() == name.lower()
            and _ENDS_CLAUSE.match(text, stop, end)
        ):
            found.setdefault(name, option)
    size = max(map(len, found), default=0)
    longest = [option for name, option in found.items() if len(name) == size]
    return found.get(text[at : at + size], longest[0] if len(longest) == 1 else None)


def _skip(pattern: re.Pattern[str], text: str, start: int, end: int) -> int:
    match = pattern.match(text, start, end)
    return match.end() if match else start
