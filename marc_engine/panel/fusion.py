"""From votes to one answer and its confidence: by majority, by pooling, or by section 3.4 of the paper."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import fsum
from numbers import Real
from statistics import fmean

from marc_engine.errors import InputError
from marc_engine.panel.verdict import Decision
from marc_engine.panel_settings import RULES
from marc_engine.questions.kinds import letters_for

PRIOR_SUPPORT, PRIOR_BALLOTS = 0.5, 2
"""Jeffreys' prior over four options. It does not follow the real count, or more options would cost a
unanimous panel confidence."""

Ballot = Mapping[str, float]
"""The support that one signal of one specialist gives each letter. It adds up to at most 1."""


def fuse(
    answers: Sequence[str | None],
    scores: Sequence[float | None],
    n_options: int = 4,
    *,
    rule: str = RULES[0],
) -> Decision:
    """The panel's answer and confidence, from each specialist's letter and its score from 0 to 1.

    A specialist that lacks either lends no support, but still counts in the size of the panel. A tie goes
    to the higher scores, and then to the earliest specialist. With no support, both results are None.

    Args:
        answers: Each specialist's letter, or None.
        scores: Each one's score, or None.
        n_options: How many options the question has.
        rule: `majority`; `pooled`, where the highest sum of scores wins; or `paper`, for Eq. 3 and 4.

    >>> fuse(["B", "B", "A", None], [0.75, 0.85, 0.9, 0.8], n_options=4)
    Decision(answer='B', confidence=0.35)
    >>> fuse(["B", "B", "A", None], [0.75, 0.25, 0.9, 0.8], n_options=4, rule="paper")
    Decision(answer='B', confidence=0.375)
    """
    check_choice("rule", rule, RULES)
    if len(answers) != len(scores):
        raise InputError(f"{len(answers)} answers came with {len(scores)} scores")
    letters = letters_for(n_options)
    ballots: list[Ballot] = []
    for answer, score in zip(answers, scores, strict=True):
        if answer is not None and answer not in letters:
            raise InputError(f"an answer must be None or a letter from A to {letters[-1]}, not {answer!r}")
        if score is not None and not (issubclass(type(score), Real) and 0 <= score <= 1):
            raise InputError(f"a score must be None or from 0 to 1, not {score!r}")
        ballots.append(vote(answer, score))
    if rule == "majority":
        return majority(answers, ballots, letters) if any(ballots) else Decision()
    return pooled(ballots, 1 / n_options) if rule == "pooled" else weighted_vote(ballots)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if choices and value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def vote(answer: str | None, score: float | None) -> Ballot:
    return {} if answer is None or score is None else {answer: float(score)}


def majority(answers: Sequence[str | None], ballots: Sequence[Ballot], letters: Iterable[str]) -> Decision:
    """The answer that most specialists gave, and its share of the ballots, which also break a tie.

    Where the missing answers could have made another option win, the confidence is the lower of the two
    shares. So no missing answer or ballot can raise it.
    """
    counts, support = Counter(filter(None, answers)), supports(ballots)
    if not counts:
        return Decision()
    winner = max(counts, key=lambda letter: (counts[letter], support.get(letter, 0)))
    if not support:
        return Decision(winner)
    missing = len(answers) - counts.total()
    rivals = (letter for letter in letters if counts[letter] + missing > counts[winner])
    least = min(support.get(letter, 0) for letter in (winner, *rivals))
    return Decision(winner, settle(_share(least, len(ballots))))


def best_supported(ballots: Sequence[Ballot]) -> Decision:
    """The letter with the most support, and its share of the ballots."""
    return majority(list(supports(ballots)), ballots, ())


def supports(ballots: Sequence[Ballot]) -> dict[str, float]:
    return {letter: aggregate_score(scores) for letter, scores in _by_letter(ballots).items()}


def pooled(ballots: Sequence[Ballot], chance: float) -> Decision:
    """`best_supported`, but no less than chance, unless the scores would be less even if they all agreed."""
    if not (support := supports(ballots)):
        return Decision()
    winner = max(support, key=support.__getitem__)
    floor = min(chance, _share(fsum(support.values()), len(ballots)))
    return Decision(winner, settle(max(_share(support[winner], len(ballots)), floor)))


def shares(ballots: Sequence[Ballot], letters: Iterable[str]) -> dict[str, float]:
    """Each letter's share of the ballots. What the ballots withhold goes to none."""
    scores = _by_letter(ballots)
    return {letter: settle(_share(fsum(scores.get(letter, ())), len(ballots))) for letter in letters}


def weighted_vote(ballots: Sequence[Ballot]) -> Decision:
    """Eq. 3 and 4, from one vote for each specialist."""
    support = _by_letter(ballots)
    if not support:
        return Decision()
    winner = max(support, key=lambda answer: aggregate_score(support[answer]))
    return Decision(winner, consensus_confidence(support[winner], len(ballots)))


def aggregate_score(scores: Sequence[float]) -> float:
    """Eq. 3: the vote count times the mean S-score, which is their sum."""
    return settle(fsum(scores))


def consensus_confidence(scores: Sequence[float], panel_size: int) -> float:
    """Eq. 4, from the S-scores of the winner's supporters."""
    if len(scores) == panel_size:
        return max(scores)
    vote_fraction = len(scores) / panel_size
    return settle(vote_fraction * fmean(scores) + (1 - vote_fraction) * min(scores))


def likeliest(letter_probabilities: Sequence[Mapping[str, float]], same: Mapping[str, str]) -> Decision:
    """The likeliest letter under the specialists' mean probabilities; `same` merges equal options.

    Mass that fell on no valid letter is spread evenly over the letters. Renormalising instead would
    turn a slight lean among unlikely tokens into certainty.
    """
    if not letter_probabilities:
        return Decision()
    mean = {letter: fmean(each.get(letter, 0) for each in letter_probabilities) for letter in same}
    spread = max(0.0, 1 - fsum(mean.values())) / len(same)
    merged = dict.fromkeys(same.values(), 0.0)
    for letter, first in same.items():
        merged[first] += mean[letter] + spread
    winner = max(merged, key=merged.__getitem__)
    return Decision(winner, settle(min(merged[winner], 1.0)))


def settle(value: float) -> float:
    """Drops rounding noise, which would otherwise break ties and cross thresholds and bin edges."""
    return round(value, 12)


def _share(support: float, ballots: int) -> float:
    return min((support + PRIOR_SUPPORT) / (ballots + PRIOR_BALLOTS), 1.0)


def _by_letter(ballots: Sequence[Ballot]) -> dict[str, list[float]]:
    """In the order of each letter's first vote."""
    support: dict[str, list[float]] = {}
    for ballot in ballots:
        for letter, score in ballot.items():
            support.setdefault(letter, []).append(score)
    return support
