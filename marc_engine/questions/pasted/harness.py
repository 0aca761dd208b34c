"""An evaluation harness's request for a line such as `ANSWER: B`, and that line."""

import re
from typing import NamedTuple

from marc_engine.questions.question import LETTERS

_OPENING = r"""the\ (?:entire\ content|last\ line|final\ line)\ of\ your
    | your\ (?:final\ )?(?:answer|response|reply)\ (?:should|must)
    | (?:provide|give|write|put|state|output|format)\ (?:only\ )?(?:your|the)\ (?:final\ )?(?:answer|response)
    | (?:answer|reply|respond|end|finish|conclude)\ (?:only\ )?(?:with|in|as|using|your)
    | use\ (?:the|this)\ (?:following\ )?format"""
_PLACEHOLDER = r"[$<\[{]+(?:your\ |the\ |final\ )*(?:letter|answer|choice|option|number|x\b)|x(?![\w-])"
_REQUEST = re.compile(
    rf"""(?:,?\ (?:and|then)\ )?\b(?:please\ |remember\ to\ )?(?:{_OPENING})\b[^.?!\n]{{0,200}}?\n{{0,2}}
    ["'`*]*answer\ ?:\ ?(?:{_PLACEHOLDER})[^.?!\n]{{0,200}}(?:[.!]["'`]?|$)""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_BEFORE = re.compile(
    r"(?:^|(?<=[.?!] ))(?:(?:answer|solve) the following|before answering|think step)[^.?!\n]{0,120}[.!] *\Z",
    re.IGNORECASE | re.MULTILINE,
)
_AFTER = re.compile(r" *(?:think step|let's think)[^.?!\n]{0,60}[.!]", re.IGNORECASE)
_NAMED = re.compile(r"\bis one (or more )?of (A(?:,[B-Z])+)\.")


class Prompt(NamedTuple):
    """What is left of a harness's prompt. `kind` and `options` are set where its instruction shows them."""

    text: str
    kind: str | None = None
    options: tuple[str, ...] = ()


def without_request(text: str) -> Prompt | None:
    """None if the text asks for no such line.

    >>> without_request("Which drug reverses heparin? End with 'ANSWER: X'.").text
    'Which drug reverses heparin?'
    """
    found = _REQUEST.search(text)
    if found is None:
        return None
    start, end = found.span()
    if before := _BEFORE.search(text, max(start - 200, 0), start):
        start = before.start()
    if after := _AFTER.match(text, end):
        end = after.end()
    rest = (text[:start] + text[end:]).strip()
    if (named := _NAMED.search(found[0])) is None:
        return Prompt(rest)
    kind = "several" if named[1] else "choice"
    # Inspect's own layout leaves no doubt, whatever lists or lines the question and its options hold.
    stem, _, remaining = rest.rpartition("\n\nA) ")
    options = []
    for letter in LETTERS[1 : named[2].count(",") + 1]:
        option, _, remaining = remaining.partition(f"\n{letter}) ")
        options.append(option)
    if start == 0 and stem and remaining and "\n\n" not in remaining:
        return Prompt(stem.strip(), kind, tuple(each.strip() for each in (*options, remaining)))
    return Prompt(rest, kind)


def answer_line(answer: str | None, kind: str) -> str:
    """With no answer there is no such line, which a harness scores as wrong."""
    if answer is None:
        return "The panel gave no answer."
    return f"ANSWER: {','.join(answer) if kind == 'several' else answer}"
