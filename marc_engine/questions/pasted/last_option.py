"""Where a pasted question's last option ends. No label marks that, as one does for every other option."""

import re
from collections.abc import Sequence

from marc_engine.errors import InputError

# What a user says to whoever answers. It is narrow, since "Explain the risks" may well be an option.
_REQUEST = re.compile(
    r"""(?:please|kindly|thanks|thank\ you|think\ step|let'?s\ think|(?:can|could)\ you)\b
    | be\ (?:brief|concise)\b | why\? | (?:which|what)\b[^.?\n]{0,300}\?
    | (?:explain|justify)(?:\ why|\ briefly)?\ ?(?:[.!]|$)
    | (?:explain|justify|give|show|state)\ (?:me\ )?(?:only\ |just\ )?(?:your|the|each)
      \ (?:correct\ |best\ |final\ )?(?:answer|choice|letter|option|reasoning)\b
    | (?:choose|pick|select)\ (?:only\ )?(?:one\ ?(?:[.!]|$)|[\w\ ]{0,30}\b(?:answer|choice|letter|option)\b)
    | (?:answer|reply|respond)\ (?:briefly|[\w\ ]{0,30}\b(?:letter|word|sentence)\b)
    | (?:correct\ )?ans(?:wer)?\ ?:""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_OF_THE_CASE = re.compile(r"(?:He|She|They|His|Her|(?:The p|P)atient|Note)\b|[^.?\n]{0,300}\?")
_SENTENCE_END = re.compile(r"[.!?\u3002][\"\u201d]?[ \t]++(?=\S)|(?<=\S)[ \t]++(?=Which |What |Answer ?:)")
_BREAK = re.compile(rf"\n|{_SENTENCE_END.pattern}")
_QUOTED = re.compile(r"[\"\u201c][^\"\u201d\n]*?(?=[.!?]?[\"\u201d])")
_UNFINISHED = re.compile(r"(?:[,;:+/(-]|\b(?:an?|and|by|for|from|give|in|of|on|or|the|then|to|with))\Z")
NARROWEST_PAGE = 40
"""Characters. Shorter lines were not wrapped by a page's edge."""


def split_last(text: str, others: Sequence[str], in_a_line: bool, width: int) -> tuple[str, str]:
    """The last option, and what follows it. Where that is in doubt, an `InputError` says how to show it.

    `text` runs from the option to the end of the message, whose longest line has `width` characters.

    >>> split_last("Stop warfarin. Give vitamin K. Be brief.", ["Wait"], True, 80)
    ('Stop warfarin. Give vitamin K.', 'Be brief.')
    """
    style = _Style(others, in_a_line, width)
    quoted, line_start = _QUOTED.match(text), 0
    for gap in _BREAK.finditer(text, quoted.end() if quoted else 0):
        following = text[gap.end() : gap.end() + 400].partition("\n")[0]
        if gap[0] == "\n":
            ends = style.ends_at_line(text[line_start : gap.start()].rstrip(), following)
            line_start = gap.end()
        else:
            ends = style.ends_at_sentence(following)
        if ends:
            return text[: gap.end()].strip(), text[gap.end() :].strip()
    return text.strip(), ""


class _Style:
    """How the other options are written, which is how the last is likely to be."""

    def __init__(self, others: Sequence[str], in_a_line: bool, width: int) -> None:
        self._in_a_line, self._width = in_a_line, width
        self._asks = any("?" in each for each in others)
        self._has_sentences = self._asks or any(map(_SENTENCE_END.search, others))
        self._has_lines = any("\n" in each for each in others)
        self._has_stops = any(each.endswith(".") for each in others)

    def ends_at_sentence(self, sentence: str) -> bool:
        """A sentence in the option's line is the option's, unless it is plainly not."""
        if _REQUEST.match(sentence) and not (self._asks and "?" in sentence):
            return True
        if self._in_a_line and not self._has_sentences and _OF_THE_CASE.match(sentence):
            raise _doubt(sentence)
        return False

    def ends_at_line(self, above: str, line: str) -> bool:
        """A new line is the question's, unless something shows that the option goes on."""
        if not line.strip() or _REQUEST.match(line.strip()):
            return True
        if not line[0].isalpha() or line[0].islower() or _UNFINISHED.search(above[-10:]):
            return False
        if _OF_THE_CASE.match(line):
            if self._has_lines:
                raise _doubt(line)
            return True
        if self._has_lines or (above.endswith(".") and not self._has_stops and not self._in_a_line):
            return False
        if not self._in_a_line and NARROWEST_PAGE <= self._width < len(f"A. {above} {line.split()[0]}"):
            raise _doubt(line)
        return True


def _doubt(text: str) -> InputError:
    return InputError(
        f"{text[:40]!r} could belong to the last option or to the question: put each option on one line "
        "of its own, and a blank line before what follows them"
    )
