"""Finds statements in two findings that cannot both be true, which a cosine does not show.

Entailment models call almost any two unrelated clinical statements a contradiction. So a pair is judged only
if it is about one subject: its statements share a word that names something, or are close in meaning.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from marc_engine.cases.batching import Batched
from marc_engine.cases.equations import unit

Embed = Batched[str, NDArray[np.float32]]
Contradicts = Batched[tuple[str, str], float]

LIKELY = 0.5
CLOSE = 0.4
"""The cosine from which two statements are taken to share a subject."""
NEAREST = 3
"""The most statements that one statement picks to be checked against."""
STEM = 6
BLOCK = 256
"""Statements whose cosines are in memory at once."""

_ENDS = re.compile(r"[.;!?]+(?:\s+|$)|\n+")
_QUALIFIERS = re.compile(
    r"(ab)?normal(ly)?|(mild|moderate|severe|marked|slight)(ly)?|small|large|left|right|size|acute|chronic|"
    r"anterior|posterior|inferior|lateral|upper|lower|with(in|out)?|there|seen|evidence|findings?|patient|"
    r"from|this|that|have|been|were|both|during|about"
)


@dataclass(frozen=True)
class Statement:
    finding: int
    text: str


async def contradictions(
    findings: Sequence[str], embed: Embed, contradicts: Contradicts
) -> list[tuple[Statement, Statement]]:
    """Each statement meets the one most like it in each other finding, and is judged both ways."""
    statements = [
        Statement(position, text)
        for position, finding in enumerate(findings)
        for text in dict.fromkeys(map(str.strip, _ENDS.split(finding)))
        if any(map(str.isalpha, text))
    ]
    if len({each.finding for each in statements}) < 2:
        return []
    vectors = unit(await embed([each.text for each in statements]))
    pairs = [(statements[one], statements[other]) for one, other in sorted({*_related(statements, vectors)})]
    texts = [(f"{one.text}.", f"{other.text}.") for one, other in pairs]
    chances = await contradicts([*texts, *(pair[::-1] for pair in texts)])
    both_ways = np.reshape(chances, (2, len(pairs))).mean(0)
    return [pair for pair, chance in zip(pairs, both_ways, strict=True) if chance > LIKELY]


def _related(statements: Sequence[Statement], vectors: NDArray[np.float64]) -> Iterator[tuple[int, int]]:
    findings = np.array([each.finding for each in statements])
    subjects, naming = [_subjects(each.text) for each in statements], defaultdict(list)
    for position, words in enumerate(subjects):
        for word in words:
            naming[word].append(position)
    named = {word: np.array(positions) for word, positions in naming.items()}
    blocks = (vectors[start : start + BLOCK] @ vectors.T for start in range(0, len(vectors), BLOCK))
    for one, cosines in enumerate(chain.from_iterable(blocks)):
        related = cosines >= CLOSE
        for word in subjects[one]:
            related[named[word]] = True
        other = one
        for _ in range(NEAREST):
            related &= findings != findings[other]
            if related.any():
                other = int(np.where(related, cosines, -np.inf).argmax())
                yield min(one, other), max(one, other)


def _subjects(text: str) -> set[str]:
    words = re.findall(r"[^\W\d_]{4,}", text.lower())
    return {word.removesuffix("s")[:STEM] for word in words if not _QUALIFIERS.fullmatch(word)}
