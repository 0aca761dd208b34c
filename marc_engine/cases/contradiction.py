"""Finds statements in two findings that cannot both be true, which a cosine does not show.

Entailment models take two unrelated clinical statements for rival accounts of one thing, and call many such
pairs a contradiction. So the less two statements have to do with each other, the surer the model must be.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from marc_engine.cases.batching import Batched
from marc_engine.cases.equations import unit
from marc_engine.cases.outcome import CaseFinding

Embed = Batched[str, NDArray[np.float32]]
Contradicts = Batched[tuple[str, str], float]

CLOSE, LIKELY = 0.4, 0.5
"""From this closeness two statements share a subject, and this probability makes them a contradiction."""
LOOSE, CERTAIN = 0.2, 0.99
"""The same for statements that may share one. Those that are further apart are not judged."""
NEAREST = 3
"""The most statements that one statement is checked against."""
BLOCK = 256
"""Statements whose cosines are in memory at once."""

_ENDS = re.compile(r"[.;!?]+(?:\s+|$)|\n+")
_SENTENCE = re.compile(r"(?i)(no|the|there)\b")
_NAMED = re.compile(
    r"(?i)\b(?:(?P<ecg>e[ck]g|electrocardiogram)|(?P<echo>echo(?:cardiogram)?)"
    r"|(?P<cxr>cxr|chest (?:x-?ray|radiograph))|(?P<ct>ct)|(?P<mri>mri))\b"
)


@dataclass(frozen=True)
class Statement:
    finding: int
    text: str
    modality: str
    """The one that it names, as "Normal ECG" does, or else its finding's."""


async def contradictions(
    findings: Sequence[CaseFinding], embed: Embed, contradicts: Contradicts
) -> list[tuple[Statement, Statement]]:
    """Each statement meets the closest one in each other finding, and is judged both ways."""
    statements = [
        Statement(position, text, ((named := _NAMED.search(text)) and named.lastgroup) or finding.modality)
        for position, finding in enumerate(findings)
        for text in dict.fromkeys(map(str.strip, _ENDS.split(finding.text)))
        if any(map(str.isalpha, text))
    ]
    if len({each.finding for each in statements}) < 2:
        return []
    vectors = unit(await embed([each.text for each in statements]))
    closeness = dict(sorted(_closest(statements, vectors)))
    pairs = [(statements[one], statements[other]) for one, other in closeness]
    texts = [(_claim(one.text), _claim(other.text)) for one, other in pairs]
    chances = await contradicts([*texts, *(pair[::-1] for pair in texts)])
    both_ways = np.reshape(chances, (2, len(pairs))).mean(0)
    return [
        pair
        for pair, chance, close in zip(pairs, both_ways, closeness.values(), strict=True)
        if chance > (LIKELY if close >= CLOSE else CERTAIN)
    ]


def _closest(
    statements: Sequence[Statement], vectors: NDArray[np.float64]
) -> Iterator[tuple[tuple[int, int], float]]:
    """Pairs with their closeness: the cosine, and 1 more for two statements of one modality."""
    findings = np.array([each.finding for each in statements])
    _, modalities = np.unique([each.modality for each in statements], return_inverse=True)
    blocks = (vectors[start : start + BLOCK] @ vectors.T for start in range(0, len(vectors), BLOCK))
    for one, cosines in enumerate(chain.from_iterable(blocks)):
        closeness = cosines + (modalities == modalities[one])
        left, other = closeness >= LOOSE, one
        for _ in range(NEAREST):
            left &= findings != findings[other]
            if left.any():
                other = int(np.where(left, closeness, -np.inf).argmax())
                yield (min(one, other), max(one, other)), float(closeness[other])


def _claim(text: str) -> str:
    """As a sentence, which is what entailment models are trained on. An abbreviation keeps its capitals."""
    if _SENTENCE.match(text):
        return f"{text}."
    return f"The patient has {text if text[:2].isupper() else text[0].lower() + text[1:]}."
