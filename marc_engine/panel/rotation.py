"""Rotated option orders, which cancel a model's liking for a position.

No text is rewritten. An option that might point at others holds them in place, so a false alarm, such as
"Hepatitis A and B", costs some rotation and never changes a meaning.
"""

import re
from collections.abc import Sequence
from itertools import groupby

from marc_engine.questions.question import letters_for

_LABEL = r"(?<![\w.-])(?:[a-z]|\d\d?)(?![\w%-]|\.\d)"
_JOINT = r"(?:[\s()]*+(?:[,&+/]|\b(?:and|or|nor|not|but|to|y|o|ni)\b))++[\s()]*+"
_NAMED = rf"\b(?:option|answer|choice|opción|respuesta)s?\W++{_LABEL}(?:{_JOINT}{_LABEL})*"
_POINTER = (
    rf"{_NAMED}|{_LABEL}(?:{_JOINT}{_LABEL})+|\b(?:only|except|but|as)\W++{_LABEL}\W*$"
    rf"|^\W*+{_LABEL}\W++(?:only|alone|is (?:true|false|correct))\b"
)
_SWEEPING = (
    r"(?<!or )(?<!and )\b(above|below|foregoing|aforementioned)\W*$|\banteriores\b"
    r"|\b(all|none|both|neither|either|any|of|the)\W++(above|below|foregoing|aforementioned)\b"
    r"|\bof the (previous|preceding|following)\b|^\W*+(all|none|both|neither|either|any|todas|ninguna|ambas)"
    r"(\W++(of|the|these|those|them|two|three|four|options?|answers?|are|is|true|false|correct|son|es|\w*correctas?))*\W*$"
)
_ORDINAL = (
    r"\b(first|second|third|last|previous|preceding|next)( \w+)? (option|answer|choice)s?\b"
    r"|\bthe (former|latter|(first|last) (two|three))\W*$"
)


def orders(question: str, options: Sequence[str], count: int) -> list[str]:
    """`count` evenly spaced rotations, each as the options' own letters in the order that they are shown.

    >>> orders("Which?", ["Iron", "Zinc", "Copper", "All of the above"], 3)
    ['ABCD', 'BCAD', 'CABD']
    """
    letters = letters_for(len(options))
    held = _named(letters, _found(_NAMED, [question]) + _found(_POINTER, options))
    if _found(_ORDINAL, options):
        held = set(letters)
    shown = [list(letters) for _ in range(count)]
    # Options rotate only between one "of the above" and the next, so each keeps the same ones above it.
    for sweeping, run in groupby(range(len(options)), lambda at: bool(_found(_SWEEPING, [options[at]]))):
        free = [at for at in run if not sweeping and letters[at] not in held]
        for turn, order in enumerate(shown):
            shift = turn * len(free) // count
            for at, source in zip(free, free[shift:] + free[:shift], strict=True):
                order[at] = letters[source]
    return ["".join(order) for order in shown]


def _named(letters: Sequence[str], pointers: Sequence[str]) -> set[str]:
    """The letters that these phrases name, as letters or as numbers from 1."""
    labels = {label.upper() for label in _found(_LABEL, pointers)}
    return {letter for number, letter in enumerate(letters, 1) if {letter, str(number)} & labels}


def _found(pattern: str, texts: Sequence[str]) -> list[str]:
    return [match[0] for text in texts for match in re.finditer(pattern, text, re.IGNORECASE)]
