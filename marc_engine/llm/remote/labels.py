"""Finds a form's labels in a reply, however the model has marked them up or shortened them.

Every repeat in these patterns is bounded, so that the time grows in line with the reply.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from marc_engine.llm.formats import Number, Text
from marc_engine.llm.remote.form import Line

Span = tuple[int, int]

_MARKUP = r"(?:[^\w\n]|_){0,12}"
_OPENING = rf"^{_MARKUP}(?:(?:step )?\d\d?[.):]{_MARKUP})?"
_COLON = r"[ *_]{0,6}(?:\([^()\n]{0,40}\)[ *_]{0,6})?[:\uff1a=][*_]{0,3}"
_END = rf"(?:{_COLON}|[ *_.]{{0,6}}$|[ *_]{{1,6}}[-\u2013\u2014] )"
_APART = r"(?<![^\W\d]{2} )\b(?:the |my )?"
"""Not the end of a longer phrase, as in `pre-test probability`."""
_REPLY = rf"(?:a|(?:direct )?answer) ?\d?{_COLON}"


def sections(text: str, lines: Sequence[Line]) -> list[list[Span]]:
    """For each line, the stretches of `text` that run from one of its labels to the next label."""
    marks, reached = [], 0
    for start, end, index in sorted(_marks(text, lines), key=lambda mark: (mark[0], -mark[1])):
        if start >= reached:
            marks.append((start, end, index))
            reached = end
    found: list[list[Span]] = [[] for _ in lines]
    for (_, start, index), (end, _, _) in pairwise([*marks, (len(text), 0, 0)]):
        found[index].append((start, end))
    return found if marks else _unlabelled(text, lines)


def phrase(words: str) -> str:
    """A pattern for these words, with any spacing and punctuation between them."""
    return r"[\W_]{1,12}".join(re.findall(r"[^\W_]+", words))


def _marks(text: str, lines: Sequence[Line]) -> Iterator[tuple[int, int, int]]:
    """Each line takes the first of its cues that the reply holds.

    A cue that several lines share counts only if it occurs once for each. Otherwise one skipped line would
    give every later line its neighbour's value.
    """
    cues = [list(_cues(line, number, lines)) for number, line in enumerate(lines, 1)]
    owners = defaultdict(list)
    for index, patterns in enumerate(cues):
        for pattern in dict.fromkeys(patterns):
            owners[pattern].append(index)
    for index, patterns in enumerate(cues):
        for pattern in patterns:
            matches, sharing = list(re.finditer(pattern, text, re.I | re.M)), owners[pattern]
            if len(sharing) > 1:
                matches = [matches[sharing.index(index)]] if len(matches) == len(sharing) else []
            if matches:
                yield from ((*match.span(), index) for match in matches)
                break


def _cues(line: Line, number: int, lines: Sequence[Line]) -> Iterator[str]:
    """Patterns for a line's label, the surest first."""
    head, name = phrase(line.head), phrase(line.field.name)
    if head.isdigit():
        yield _numbered(head)
        return
    is_told_by_above = phrase(line.above) and sum(each.head == line.head for each in lines) > 1
    if is_told_by_above:
        yield _under(line.above, head)
    if head:
        yield rf"{_OPENING}(?:(?:the|my|final|correct|best) ){{0,3}}{head}{_END}"
    if step := re.match(r"[^\W\d_]+ \d+\b", line.head):
        yield rf"^{_MARKUP}{step[0]}\b(?:[^:\n]{{0,80}}{_COLON})?"
    if head:
        yield rf"{_APART}{head}{_COLON}"
    if name and not name.isdigit():
        yield rf"{_OPENING}(?:final )?{name}{_END}"
    if isinstance(line.field, Number):
        for words in filter(None, (head, phrase(line.head.partition(",")[0]), name)):
            yield rf"{_APART}{words}(?: level| score)?(?:{_COLON}| is\b)"
        if first_word := phrase(line.head.partition(" ")[0]):
            yield rf"{_OPENING}{first_word}{_COLON}"
    if is_told_by_above:
        yield _OPENING + _REPLY
    if len(lines) > 1 and all(isinstance(each.field, Text) for each in lines):
        reworded = rf"(?:.{{0,300}}\?{_MARKUP}$)?" if is_told_by_above else ""
        yield _numbered(str(number)) + reworded


def _numbered(number: str) -> str:
    return rf"^{_MARKUP}(?:q|question |a|answer )?{number}[*_]{{0,3}}[.):](?!\d)[*_]{{0,3}}"


def _under(above: str, head: str) -> str:
    """A label's upper line, such as `Q: Why?`, and then its head, a stand-in for that, or just the value."""
    tag, words = re.findall(r"^(?:([^\W_]{1,12}):(?=\W*\w))?(.*)", above, re.S)[0]
    tagged = rf"{tag} ?\d?[*_]{{0,3}}[:.]{_MARKUP}" if tag else "(?!)"
    upper = rf"{_OPENING}(?:{tagged})?{phrase(words)}(?:{_MARKUP}$|[^\w\n]{{0,6}}[?:])"
    return rf"{upper}(?:[\W_]{{0,24}}(?:{head}{_COLON}|{_REPLY})|(?![\W_]{{0,24}}{tagged}))"


def _unlabelled(text: str, lines: Sequence[Line]) -> list[list[Span]]:
    """A reply with no label at all is the only field's value, or else has exactly one row for each field."""
    if len(lines) == 1:
        return [[(0, len(text))] if isinstance(lines[0].field, Text | Number) else []]
    rows = [row.span() for row in re.finditer(r"\w.*", text)]
    is_one_each = len(rows) == len(lines) and all(isinstance(line.field, Text) for line in lines)
    return [[row] for row in rows] if is_one_each else [[] for _ in lines]
