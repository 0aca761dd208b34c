"""Options that a question's own text lists, beside those in the file's columns.

The model must see one lettering only, since the panel shows the options in several orders.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from string import ascii_lowercase

from marc_engine.errors import InputError

# Full-width forms and fixed spaces, each to one plain character.
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | dict.fromkeys(
    (0xA0, 0x202F, 0x3000), 0x20
)
_WIDE = re.compile("[\uff01-\uff5e\xa0\u202f\u3000İ]")
# Spacing and punctuation, in which two copies of a list may differ.
_LOOSE = r"\s.,;:=|*(){}\[\]'\"\u2013\u2014•、。-"
_GAPS = re.compile(f"[{_LOOSE}]+")
_KEPT = re.compile(f"[^{_LOOSE}]")
_LETTERED_HTML = re.compile(r"""<ol\b[^<>]{0,100}(?:type=['"]?a\b|-alpha|-latin)""", re.IGNORECASE)
_LINE_TAG = re.compile(r"</?(?:br|p|div|li|ul|ol)\b[^<>]{0,100}>")
_LABELLINGS: list[Sequence[str]] = [
    *([word + letter for letter in ascii_lowercase] for word in ("option", "choice")),
    ascii_lowercase,
    [str(number) for number in range(1, 27)],
    ["i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x"],
    *([chr(ord(first) + at) for at in range(9)] for first in "\u0430\u03b1①"),  # Cyrillic, Greek, circled.
    "甲乙丙丁戊",
]
_END_OF_LABEL = r"(?:[.):\]、]|['\"]:|\*\*| ?[-=\u2013] )"
_FIRST_LABELS = re.compile(rf"([ab])(?<![a-z0-9].)({_END_OF_LABEL}|(?<![^\n].)[ \t])")
_HEADING = re.compile(
    r"(?:^|(?<=[.?!:\n。]))[ \t#*]*(?:(?:answer|possible) )?"
    r"(?:choices|options|answers|alternativ[ae]s|opciones|optionen|选项|選択肢)[ *]*:?[\s*]*\Z"
)
_ANSWER_CUE = re.compile(r"\s*(?:correct )?ans(?:wer)? ?:(.*)", re.IGNORECASE | re.DOTALL)
_CLOSING = " \t.,;|*)]}'\"。"
_SEVERAL = re.compile(
    r"\ball (?:\w+ ){0,3}(?:that|which) (?:apply|are (?:correct|true))\b"
    r"|\b(?:select|choose|mark|tick) (?:all (?:the )?(?:correct|true)|one or more)\b"
    r"|(?:^|[.?!:(\[\n])[ *]*(?:please )?(?:select|choose|tick) (?:all|two|three)\b"
    r"|\b(?:more than one|multiple|several|one or more) (?:correct )?(?:answer|option|choice)s? "
    r"(?:(?:may|can) be|(?:is|are) (?:correct|possible|allowed))\b"
    r"|\b(?:may|can) (?:be|have|select|choose) more than one (?:correct )?(?:answer|option|choice)"
    r"|une ou plusieurs réponses|多选题"
)
_POINTS_AT_OPTIONS = re.compile(
    r"\b(?:which|all|each|none|one)\s+of\s+(?:the\s+following|these)\b|^\W{0,3}(?:options|choices) ?:",
    re.IGNORECASE | re.MULTILINE,
)


def asks_for_several(question: str) -> bool:
    """
    >>> asks_for_several("Which are vitamins? Select all that apply."), asks_for_several("All are true but")
    (True, False)
    >>> asks_for_several("Which are vitamins? Select all\\nthat apply.")
    True
    """
    text = question.lower()
    if "\n" in text and asks_for_several(" ".join(text.split())):  # The phrase may be wrapped.
        return True
    cues = ("all ", " one ", " two", " three", "multiple ", "several ", "one or")
    may = not text.isascii() or any(map(text.__contains__, cues))
    return may and bool(_SEVERAL.search(text))  # The search alone would slow a file's reading by a sixth.


def points_at_options(question: str) -> bool:
    return bool(_POINTS_AT_OPTIONS.search(question)) or asks_for_several(question)


def _folded(text: str) -> str:
    """In plain lower case, with each character in its place. HTML's line breaks become plain ones."""
    if not text.isascii() and _WIDE.search(text):
        text = text.translate(_NARROW).replace("İ", "i")  # The only letter that grows in lower case.
    text = text.lower()
    return _LINE_TAG.sub(lambda tag: "\n" * len(tag[0]), text) if "<" in text else text


def has_lettered_list(question: str) -> bool:
    """
    >>> has_lettered_list("Which? (A) Iron (B) Zinc"), has_lettered_list("A man has hepatitis B. Why?")
    (True, False)
    """
    styles = set()
    for letter, style in _FIRST_LABELS.findall(_folded(question)):
        if letter == "a":
            styles.add(style)
        elif style in styles:
            return True
    return bool(_LETTERED_HTML.search(question))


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
    last = options[-1]
    is_plain = stem.isascii() and last.isascii() and "<" not in stem and "<" not in last
    folded, last = (stem.lower(), last.lower()) if is_plain else (_folded(stem), _folded(last))
    if last.partition(" ")[0].strip(".,") not in folded:  # Most questions end here.
        return stem
    if not all(_folded(text).rpartition(" ")[2].strip(".,") in folded for text in options):
        return stem
    whole, texts = _GAPS.sub("", folded), [_squeezed(text) for text in options]
    for names in filter(lambda names: len(names) >= len(texts), [*_LABELLINGS, [*map(_squeezed, labels)]]):
        if (span := _find(folded, whole, names, texts)) is None:
            continue
        before, rest = (
            folded[: span[0]].rstrip(" \t([{*•-" + "'\"" * (folded[span[0] + 1 :][:1] in "'\"")),
            folded[span[1] :],
        )
        rest = rest.removeprefix("-") if options[-1].endswith("-") else rest
        after = rest.lstrip(_CLOSING)
        if len(names) > len(texts) and re.match(rf"\W*{re.escape(names[len(texts)])}{_END_OF_LABEL}", after):
            raise InputError("the question lists more options than the row has")
        # Otherwise the list is part of a sentence, or its last option goes on.
        is_apart = before[-1:] in ".?!:\n。" and (rest.startswith((". ", "。")) or _ANSWER_CUE.match(after))
        if is_apart or after[:1] in "\r\n":
            heading = _HEADING.search(before, max(len(before) - 40, 0))
            start = len((before[: heading.start()] if heading else before).rstrip())
            kept = stem[len(stem) - len(without_answer_cue(after).lstrip()) :]
            return f"{stem[:start].strip()}\n{kept.strip()}".strip()
    letters = [whole[at - 1] for text in texts if (at := whole.rfind(text)) > 0]
    if letters != sorted(letters) == list(ascii_lowercase[: len(texts)]) and has_lettered_list(stem):
        raise InputError("the question lists the options under other letters than the row does")
    return stem


def _squeezed(text: str) -> str:
    return _GAPS.sub("", _folded(text))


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
