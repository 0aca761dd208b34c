"""A panel's evidence as numbers for each option: ballots for the pooled rule, and features for a fit."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import log

from marc_engine.panel.fusion import Ballot, shares, vote
from marc_engine.panel.verdict import Decision, Specialist

Same = Mapping[str, str]
"""Each letter, mapped to that of the first option with the same text."""
Features = dict[str, dict[str, float]]
"""For each distinct option, its signals by name. One that is missing lends it no support."""

LETTER_BALLOTS = 2
"""So that what a specialist believes before it reasons weighs as much as all that it says after."""
POOLED, SPECIALTY = "log_pooled", "specialty:"
LEAST_PROBABILITY = 1e-3


@dataclass(frozen=True)
class Signals:
    """What a calibration method reads of one question: the uncalibrated decision, and the evidence for it."""

    decision: Decision
    panel: Sequence[Specialist]
    same: Same

    @cached_property
    def features(self) -> Features:
        return features(self.panel, self.same)


def ballots(panel: Sequence[Specialist], same: Same) -> list[Ballot]:
    """Up to four for each specialist: its stated confidence, its S-score, and its letter probabilities twice.

    A kind that no specialist has is left out. One that only some have is blank for the others.
    """
    kinds = (
        votes(panel, [each.confidence for each in panel], same),
        votes(panel, [each.s_score for each in panel], same),
        first_impressions(panel, same) * LETTER_BALLOTS,
    )
    return [ballot for kind in kinds if any(kind) for ballot in kind]


def votes(panel: Sequence[Specialist], scores: Sequence[float | None], same: Same) -> list[Ballot]:
    return [vote(each.answer and same[each.answer], score) for each, score in zip(panel, scores, strict=True)]


def features(panel: Sequence[Specialist], same: Same) -> Features:
    """Every stored signal, averaged over the panel, and each specialty's own vote."""
    pooled = shares(ballots(panel, same), dict.fromkeys(same.values()))
    found: Features = {letter: defaultdict(float, {POOLED: log(share)}) for letter, share in pooled.items()}

    def add(name: str, ballot: Ballot) -> None:
        for letter, value in ballot.items():
            found[letter][name] += value / len(panel)

    for each in panel:
        before = _merged(each.letters_before, same)
        add("letters_before", before)
        add("log_letters_before", {letter: log(p + LEAST_PROBABILITY) for letter, p in before.items()})
        add("letters_at_answer", _merged(each.letters_at_answer, same))
        if each.answer:
            letter = same[each.answer]
            found[letter][SPECIALTY + each.specialty] = 1.0
            for name in ("confidence", "s_score", "inconsistency", "contradicted"):
                add(name, vote(letter, getattr(each, name)))
            add("cut", vote(letter, bool(each.cut)))
    return found


def first_impressions(panel: Sequence[Specialist], same: Same) -> list[Ballot]:
    """Each order of the options weighs the same, however many specialists read it."""
    readers = Counter(each.order for each in panel if each.letters_before)
    found: list[Ballot] = []
    for each in panel:
        weight = readers.total() / len(readers) / readers[each.order] if each.letters_before else 0
        found.append({letter: p * weight for letter, p in _merged(each.letters_before, same).items()})
    return found


def _merged(probabilities: Mapping[str, float] | None, same: Same) -> Ballot:
    merged: dict[str, float] = defaultdict(float)
    for letter, probability in (probabilities or {}).items():
        merged[same[letter]] += probability
    return merged
