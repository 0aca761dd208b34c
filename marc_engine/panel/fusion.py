"""S-score weighted fusion (section 3.4 of the paper), and its counterpart for letter probabilities."""

from collections.abc import Mapping, Sequence
from math import fsum
from numbers import Real
from statistics import fmean

from marc_engine.errors import InputError
from marc_engine.panel.options import letters_for
from marc_engine.panel.verdict import Decision


def fuse(answers: Sequence[str | None], scores: Sequence[float | None], n_options: int = 4) -> Decision:
    """The panel's answer and confidence, from each specialist's letter and S-score.

    A specialist that lacks either casts no vote, but still counts in the size of the panel. A tie goes
    to the answer of the earliest specialist. With no vote at all, both results are None.

    >>> fuse(["B", "B", "A", None], [0.75, 0.25, 0.9, 0.8], n_options=4)
    Decision(answer='B', confidence=0.375)
    """
    if len(answers) != len(scores):
        raise InputError(f"{len(answers)} answers came with {len(scores)} scores")
    letters = letters_for(n_options)
    support: dict[str, list[float]] = {}
    for answer, score in zip(answers, scores, strict=True):
        if answer is not None and answer not in letters:
            raise InputError(f"an answer must be None or a letter from A to {letters[-1]}, not {answer!r}")
        if score is not None and not (issubclass(type(score), Real) and 0 <= score <= 1):
            raise InputError(f"a score must be None or from 0 to 1, not {score!r}")
        if answer is not None and score is not None:
            support.setdefault(answer, []).append(float(score))
    if not support:
        return Decision()
    winner = max(support, key=lambda answer: aggregate_score(support[answer]))
    return Decision(winner, consensus_confidence(support[winner], len(answers)))


def aggregate_score(scores: Sequence[float]) -> float:
    """Eq. 3: the vote count times the mean S-score, which is their sum."""
    return settle(fsum(scores))


def consensus_confidence(scores: Sequence[float], panel_size: int) -> float:
    """Eq. 4, from the S-scores of the winner's supporters."""
    if len(scores) == panel_size:
        return max(scores)
    vote_fraction = len(scores) / panel_size
    return settle(vote_fraction * fmean(scores) + (1 - vote_fraction) * min(scores))


def pool(letter_probabilities: Sequence[Mapping[str, float]], same: Mapping[str, str]) -> Decision:
    """The likeliest letter under the specialists' mean probabilities; `same` merges equal options.

    Mass that fell on no valid letter is spread evenly over the letters. Renormalising instead would
    turn a slight lean among unlikely tokens into certainty.
    """
    if not letter_probabilities:
        return Decision()
    mean = {letter: fmean(each[letter] for each in letter_probabilities) for letter in same}
    spread = max(0.0, 1 - fsum(mean.values())) / len(same)
    pooled = dict.fromkeys(same.values(), 0.0)
    for letter, first in same.items():
        pooled[first] += mean[letter] + spread
    winner = max(pooled, key=pooled.__getitem__)
    return Decision(winner, min(pooled[winner], 1.0))


def settle(value: float) -> float:
    """Drops rounding noise, which would otherwise break ties and cross thresholds and bin edges."""
    return round(value, 12)
