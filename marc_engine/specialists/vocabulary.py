"""Words and their numbers (HetMedAgent, Table 13, steps 5 to 7)."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

SPECIAL = ("<blank>", "<unk>", "<s>", "</s>")
BLANK, UNKNOWN, START, END = range(4)
MIN_COUNT, MAX_SIZE = 2, 30_000
_NUMBERING = re.compile(r"(?:^[ \t]*|(?<=\. )|(?<=[.: ],))1?\d[.)](?=\s)", re.MULTILINE)
_STOP = re.compile(r"(?<!\d)\.|\.(?!\d)|;")
_LABEL = r"(?=[ \t*•-]{0,8}[^\W\d][\w /-]{0,40}[:?](?!\d\d))"  # and no time of day
_FIELD_LINE = re.compile(rf"\n{_LABEL}|\n(?=[ \t]{{0,8}}[*•-] )")
_NEXT_FIELD = re.compile(rf"([:?][^:?.;\n]{{1,80}}?)[,|]{_LABEL}")
_ANSWER_BELOW = re.compile(r":[ \t\r]*\n")


def sentences(text: str) -> list[str]:
    """In lower case. A form's field is a sentence, and so is each line of a report with no full stop.

    >>> sentences("Effusion: no, mass: yes\\nHeart: not\\nenlarged.")
    ['effusion: no', 'mass: yes', 'heart: not enlarged']
    """
    text = _folded(text)
    wrapped = _STOP.search(_NUMBERING.sub("", text))
    text = _NEXT_FIELD.sub(r"\1;", _ANSWER_BELOW.sub(": ", _FIELD_LINE.sub(";", _NUMBERING.sub(";", text))))
    parts = _STOP.split(text.replace("\n", " " if wrapped else ";"))
    return [each for part in parts if (each := " ".join(part.split()).strip(" -"))]


def report_tokens(text: str) -> list[str]:
    """The paper's words, and also the marks without which a finding cannot be read.

    >>> report_tokens("1. No effusion\\n2. COVID-19; EF 35%")
    ['no', 'effusion', '.', 'covid', '-', '19', '.', 'ef', '35', '%', '.']
    """
    worded = [re.findall(r"\d+\.\d+|\w+|[-/%<>]", each) for each in sentences(text)]
    return [token for words in worded if words for token in (*words, ".")]


def source_tokens(text: str) -> list[str]:
    """An echo report's tokens. Each digit is one, so that a model can compare a number with a threshold.

    >>> source_tokens("LVEF: 55%, LA 4.1cm")
    ['lvef', '5', '5', '%', 'la', '4', '.', '1', 'cm']
    """
    return re.findall(r"[^\W\d_]+|[\d.%<>]", _NUMBERING.sub(" ", _folded(text)))


def text_of(tokens: Iterable[str]) -> str:
    return re.sub(r"(?<=\.) \.| (?=[-/.%])|(?<=[-/]) ", "", " ".join(tokens))


def _folded(text: str) -> str:
    """In lower case, with decimal points."""
    return re.sub(r"(?<=\d),(?=\d\d?(?![\d.]))", ".", unicodedata.normalize("NFKC", text).lower())


@dataclass(frozen=True)
class Vocabulary:
    words: tuple[str, ...]

    @classmethod
    def of(cls, texts: Iterable[Sequence[str]]) -> "Vocabulary":
        counts = Counter(token for tokens in texts for token in tokens).most_common(MAX_SIZE)
        return cls((*SPECIAL, *sorted(token for token, count in counts if count >= MIN_COUNT)))

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words)}

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, tokens: Iterable[str]) -> list[int]:
        return [self._numbers.get(token, UNKNOWN) for token in tokens]

    def decode(self, numbers: Iterable[int]) -> str:
        return text_of(self.words[number] for number in numbers if number != END)
