"""Options that a question's own text lists, beside those in the file's columns.

The model must see one lettering only, since the panel shows the options in several orders.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from string import ascii_lowercase

from marc_engine.errors import InputError

# Spacing and punctuation, in which two copies of a list may differ.
_LOOSE = r"\s.,;:|*()\[\]'\"\u2013\u2014\u2022\u3001\u3002\uff08\uff09\uff0c\uff0e\uff1a\uff1b-"
_GAPS = re.compile(f"[{_LOOSE}]+")
_KEPT = re.compile(f"[^{_LOOSE}]")
_LABELLINGS: list[Sequence[str]] = [
    ascii_lowercase,
    [str(number) for number in range(1, 27)],
    ["i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x"],
    *(
        [chr(ord(first) + at) for at in range(9)]
        for first in "\uff41\u0430\u03b1\u2460"  # Full-width, Cyrillic, Greek and circled.
    ),
    "甲乙丙丁戊",
]
_END_OF_LABEL = r"(?:[.):\]\u3001\uff09\uff0e\uff1a]| ?[-\u2013] )"
_FIRST_LABELS = re.compile(rf"([ABab\uff21\uff22])(?<![A-Za-z0-9].)({_END_OF_LABEL}|(?<![^\n].)[ \t])")
_HEADING = re.compile(
    r"(?:^|(?<=[.?!:\n\u3002\uff1f]))[ \t#*]*(?:(?:answer|possible) )?"
    r"(?:choices|options|answers|alternativ[ae]s|opciones|optionen|选项|選択肢)[ *]*[:\uff1a]?[\s*]*\Z",
    re.IGNORECASE,
)
_ANSWER_CUE = re.compile(r"\s*(?:correct )?ans(?:wer)? ?:(.*)", re.IGNORECASE | re.DOTALL)
_CLOSING = " \t.,;|*)]'\"\u3002\uff09\uff1b"
_ENDS = (*".?!:\n\u3002\uff1f\uff1a",)


def has_lettered_list(question: str) -> bool:
    """
    >>> has_lettered_list("Which? (A) Iron (B) Zinc"), has_lettered_list("A man has hepatitis B. Why?")
    (True, False)
    """
    styles = set()
    for letter, style in _FIRST_LABELS.findall(question):
        if letter in "Aa\uff21":
            styles.add(style)
        elif style in styles:
            return True
    return False


def without_answer_cue(text: str) -> str:
    """Of what follows the options in a question: "Answer:" alone is dropped."""
    cue = _ANSWER_CUE.match(text)
    if cue and cue[1].strip():
        raise InputError("the answer is written into the question; give it a column of its own")
    return "" if cue else text


def without_listing(stem: str, options: Sequence[str], labels: Sequence[str] = ()) -> str:
    """The question without its own labelled copy of `options`, whose labels in the file are `labels`.

    >>> without_listing("Which?\\nAnswer Choices: (A) Iron (B) zinc.", ["Iron", "Zinc"])
    'Which?'
    """
    lowered = stem.lower()
    if options[-1].partition(" ")[0].lower().strip(".,") not in lowered:  # Most questions end here.
        return stem
    if not all(text.rpartition(" ")[2].lower().strip(".,") in lowered for text in options):
        return stem
    if len(lowered) != len(stem):
        lowered = "".join(character.lower()[0] for character in stem)
    whole, texts = _GAPS.sub("", lowered), [_squeezed(text) for text in options]
    for names in filter(lambda names: len(names) >= len(texts), [*_LABELLINGS, [*map(_squeezed, labels)]]):
        if (span := _find(stem, whole, names, texts)) is None:
            continue
        before, rest = stem[: span[0]].rstrip(" \t([*\uff08\u2022-"), stem[span[1] :]
        rest = rest.removeprefix("-") if options[-1].endswith("-") else rest
        after = rest.lstrip(_CLOSING)
        more = len(names) > len(texts) and rf"\W*{re.escape(names[len(texts)])}{_END_OF_LABEL}"
        if more and re.match(more, after, re.IGNORECASE):
            raise InputError("the question lists more options than the row has")
        # Otherwise the list is part of a sentence, or its last option goes on.
        is_apart = before.endswith(_ENDS) and (rest.startswith((". ", "\u3002")) or _ANSWER_CUE.match(after))
        if is_apart or after[:1] in "\r\n":
            heading = _HEADING.search(before, max(len(before) - 40, 0))
            before = before[: heading.start()] if heading else before
            return f"{before.strip()}\n{without_answer_cue(after).strip()}".strip()
    letters = [whole[at - 1] for text in texts if (at := whole.rfind(text)) > 0]
    if letters != sorted(letters) == list(ascii_lowercase[: len(texts)]) and has_lettered_list(stem):
        raise InputError("the question lists the options under other letters than the row does")
    return stem


def _squeezed(text: str) -> str:
    return _GAPS.sub("", text.replace("İ", "i").lower())


def _find(stem: str, whole: str, labels: Sequence[str], texts: Sequence[str]) -> tuple[int, int] | None:
    """Where the last list of these labels and texts starts and ends. `whole` is the squeezed stem."""
    parts = [part for pair in zip(labels, texts, strict=False) for part in pair]
    if not all(labels) or (start := whole.rfind("".join(parts))) < 0:
        return None
    places = [kept.start() for kept in _KEPT.finditer(stem)]
    cuts = list(accumulate(map(len, parts), initial=start))

    def neighbours() -> Iterator[str]:
        for first, end in zip(cuts[:-1:2], cuts[1::2], strict=True):
            yield stem[: places[first]][-1:]
            yield stem[places[end - 1] + 1 :][:1]

    if labels[0].isascii() and any(each.isascii() and each.isalnum() for each in neighbours()):
        return None  # "1025" is no list of the options 0 and 5.
    return places[start], places[cuts[-1] - 1] + 1
