"""A panel's evidence as numbers for each option: ballots for a rule, and features for a fit."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from math import log

from marc_engine.panel.fusion import Ballot, shares, vote
from marc_engine.panel.verdict import Asked, Decision, Mode, Specialist
from marc_engine.questions.kinds import first_letters

Same = Mapping[str, str]
"""Each answer, mapped to the one that stands for it: for a letter, the first option with the same text."""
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
    mode: Mode
    kind: str = "choice"
    """As a calibrator's scope names it."""

    @cached_property
    def features(self) -> Features:
        return features(self.panel, self.same)


def groups(question: Asked, panel: Sequence[Specialist]) -> Same:
    """Of all the letters, where one is right. Other kinds have only the answers that were given."""
    if question.kind == "choice":
        return first_letters(question.options)
    return {each.answer: each.same_as or each.answer for each in panel if each.answer}


def all_ballots(panel: Sequence[Specialist], same: Same, mode: Mode, kind: str = "choice") -> list[Ballot]:
    """Each specialist's letter probabilities twice, its stated confidence, and its S-score.

    Whatever the mode gathers for the `kind` counts, and is blank where it is missing. So is a check that was
    not made.
    """
    found = first_impressions(panel, same, blanks_count=True) * LETTER_BALLOTS if kind == "choice" else []
    if mode != "fast":
        found += votes(panel, [each.confidence for each in panel], same)
    if mode == "full":
        found += votes(panel, [each.s_score and each.s_score * _checked(each) for each in panel], same)
    return found


def confirmed(specialist: Specialist) -> float:
    """Of the checks that it was to make, the share that bear its explanation out."""
    if not specialist.s_score or specialist.inconsistency is None:
        return 0.0
    return _checked(specialist) * (1 - specialist.inconsistency) * (1 - (specialist.contradicted or 0))


def _checked(specialist: Specialist) -> float:
    """Runs of format 2 do not hold it, and go by the checks that counted."""
    return 1.0 if specialist.checked is None else specialist.checked


def ballots(panel: Sequence[Specialist], same: Same) -> list[Ballot]:
    """As `all_ballots`, for the pooled rule and for calibrators: a kind that none has cast is left out."""
    kinds = (
        votes(panel, [each.confidence for each in panel], same),
        votes(panel, [each.s_score for each in panel], same),
        first_impressions(panel, same) * LETTER_BALLOTS,
    )
    return [ballot for kind in kinds if any(kind) for ballot in kind]


def by_member(panel: Sequence[Specialist]) -> list[list[Specialist]]:
    """The specialists of each model, in the panel's order."""
    return [list(group) for _, group in groupby(panel, lambda each: each.model)]


def answer_counts(panel: Sequence[Specialist], same: Same) -> Counter[str]:
    return Counter(same[each.answer] for each in panel if each.answer)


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
            found[letter][SPECIALTY + each.specialty] += 1.0
            for name in ("confidence", "s_score", "inconsistency", "contradicted"):
                add(name, vote(letter, getattr(each, name)))
            add("cut", vote(letter, bool(each.cut)))
    return found


def first_impressions(panel: Sequence[Specialist], same: Same, *, blanks_count: bool = False) -> list[Ballot]:
    weights = order_weights(panel if blanks_count else [each for each in panel if each.letters_before])
    return [
        {letter: p * weights[each.order] for letter, p in _merged(each.letters_before, same).items()}
        for each in panel
    ]


def order_weights(readers: Sequence[Specialist]) -> dict[str | None, float]:
    """A reader's weight, by its order of the options. Each order weighs the same, however many read it."""
    counts = Counter(each.order for each in readers)
    return {order: len(readers) / len(counts) / count for order, count in counts.items()}


def _merged(probabilities: Mapping[str, float] | None, same: Same) -> Ballot:
    merged: dict[str, float] = defaultdict(float)
    for letter, probability in (probabilities or {}).items():
        merged[same[letter]] += probability
    return merged
