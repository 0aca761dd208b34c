"""The calibration methods, behind one protocol. Slow to import, and most panels have no calibrator."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import exp, fsum, log1p, tanh
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from marc_engine.metrics.scaling import END_ROWS, Isotonic, Platt, logit
from marc_engine.panel.calibrator import LOG_ODDS, WEIGHTS
from marc_engine.panel.fusion import settle, shares
from marc_engine.panel.pooling import MemberScaling, softmax_fit
from marc_engine.panel.signals import POOLED, Signals, ballots
from marc_engine.panel.verdict import Decision
from marc_engine.questions.kinds import Accepted, is_right
from marc_engine.stored import Finite, Share

PENALTY = 2.0
"""The precision of a normal prior on each logistic weight, about the pooled rule."""
ODDS_PENALTY = 1.0
"""The same for the log-odds method's weights of standardized signals, about 0."""
SLOPES = ("confidence", "letters")
LEAST_DOUBT = 1e-9
"""Keeps the odds finite where a model gives the other options no probability at all."""

Labelled = tuple[Signals, Accepted]
"""A question, and its accepted answers."""
Outcomes = tuple[list[Any], list[Any]]
Calibrated = tuple[Decision, dict[str, float]]
"""The calibrated decision, and each distinct option's score for an answer set."""


class Scaling(Protocol):
    """A fitted method: a dataclass of plain numbers, which a calibrator's file holds."""

    least_labels: ClassVar[int]
    changes_answer: ClassVar[bool]
    """One that does scores every option, so it is only for questions with one right option."""

    @classmethod
    def learn(cls, examples: Sequence[Labelled]) -> Self: ...

    def apply(self, signals: Signals) -> Calibrated: ...


def outcomes(decisions: Sequence[Decision], examples: Sequence[Labelled]) -> Outcomes:
    """Each decision's confidence, and whether it is right."""
    correct = [is_right(one.answer, accepted) for one, (_, accepted) in zip(decisions, examples, strict=True)]
    return [each.confidence for each in decisions], correct


def uncalibrated(examples: Sequence[Labelled]) -> Outcomes:
    return outcomes([signals.decision for signals, _ in examples], examples)


class _Curve(ABC):
    """A method that keeps the answer, and gives it another confidence."""

    least_labels: ClassVar = 50
    changes_answer: ClassVar = False

    @abstractmethod
    def chance_of(self, confidence: float, signals: Signals) -> float: ...

    def apply(self, signals: Signals) -> Calibrated:
        decision, same = signals.decision, signals.same
        support = shares(ballots(signals.panel, same), same.values())
        # As shares of their sum: a panel that withholds its support must not rule every option out.
        scores = {letter: settle(share / fsum(support.values())) for letter, share in support.items()}
        if decision.confidence is None:
            return decision, scores
        return Decision(decision.answer, settle(self.chance_of(decision.confidence, signals))), scores


@dataclass(frozen=True)
class LogOddsScaling(_Curve):
    """A logistic regression on the confidence's log odds, and on those of the answer's letter probabilities.

    The confidence is a smoothed share, in which 0.99 and 0.9999 are all but equal. Their log odds are not.
    """

    weights: dict[str, Finite]
    """For each of `odds_features`. Those of `SLOPES` are never negative."""
    intercept: Finite
    highest: Finite
    """The log odds stop here, since too few labels showed what higher ones are worth."""

    @classmethod
    def learn(cls, examples: Sequence[Labelled]) -> Self:
        confidence, correct = uncalibrated(examples)
        rows = [odds_features(one, signals) for one, (signals, _) in zip(confidence, examples, strict=True)]
        names = sorted({name for row in rows for name in row})
        x = np.array([[row.get(name, 0.0) for name in names] for row in rows])
        mean, spread = x.mean(0), np.where(np.ptp(x, 0) > 1e-9, x.std(0), np.inf)
        pairs = np.zeros((len(x), 2, len(names) + 1))  # Two options: the answer is right, or it is not.
        pairs[:, 0] = np.c_[(x - mean) / spread, np.ones(len(x))]
        right = np.c_[correct, np.logical_not(correct)].ravel()
        least = [0 if name in SLOPES else -np.inf for name in (*names, None)]
        sizes, zeros = np.full(len(x), 2), np.zeros(len(least))
        fitted = softmax_fit(np.concatenate(pairs), right, sizes, zeros, ODDS_PENALTY, least)
        weights, highest = fitted[:-1] / spread, np.sort(pairs[:, 0] @ fitted)[-_top_rows(examples)]
        intercept = fitted[-1] - weights @ mean
        return cls(dict(zip(names, weights.tolist(), strict=True)), float(intercept), float(highest))

    def chance_of(self, confidence: float, signals: Signals) -> float:
        found = odds_features(confidence, signals)
        log_odds = self.intercept + fsum(self.weights.get(name, 0.0) * each for name, each in found.items())
        return (1 + tanh(min(log_odds, self.highest) / 2)) / 2


def odds_features(confidence: float, signals: Signals) -> dict[str, float]:
    """`letters` is the specialists' mean log(1 + odds), so that a missing reading adds nothing.

    Each mode and kind has an intercept of its own, since their confidences are on different scales.
    """
    answer, same, letters = signals.decision.answer, signals.same, 0.0
    for read in filter(None, (each.letters_before for each in signals.panel)):
        own = fsum(p for letter, p in read.items() if same[letter] == answer)
        doubt = fsum(p for letter, p in read.items() if same[letter] != answer)
        letters += log1p(own / (doubt + LEAST_DOUBT)) / len(signals.panel)
    return {
        "confidence": float(logit(confidence)),
        "letters": letters,
        f"{signals.mode}, {signals.kind}": 1.0,
    }


def _top_rows(examples: Sequence[Labelled]) -> int:
    """A curve rises only as far as this many labels reach."""
    return min(END_ROWS, len(examples) // 10)


@dataclass(frozen=True)
class PlattScaling(Platt, _Curve):
    highest: Share = field()

    @classmethod
    def learn(cls, examples: Sequence[Labelled]) -> Self:
        return cls.fit(*uncalibrated(examples), support=_top_rows(examples))

    def chance_of(self, confidence: float, signals: Signals) -> float:
        return self(confidence)


@dataclass(frozen=True)
class IsotonicScaling(Isotonic, _Curve):
    confidence: tuple[Share, ...]
    chance: tuple[Share, ...]

    def __post_init__(self) -> None:
        if not 0 < len(self.confidence) == len(self.chance) or list(self.confidence) != sorted(
            self.confidence
        ):
            raise ValueError("its points make no line")

    @classmethod
    def learn(cls, examples: Sequence[Labelled]) -> Self:
        return cls.fit(*uncalibrated(examples))

    def chance_of(self, confidence: float, signals: Signals) -> float:
        return self(confidence)


@dataclass(frozen=True)
class LogisticScaling:
    """A softmax over the options (a conditional logit) that weighs every signal, and so each specialty.

    Section 6 of the paper proposes it. With under 200 labels, its dozen weights are mostly noise.
    """

    weights: dict[str, Finite]
    least_labels: ClassVar = 200
    changes_answer: ClassVar = True

    @classmethod
    def learn(cls, examples: Sequence[Labelled]) -> Self:
        questions = [signals.features for signals, _ in examples]
        options = [found for question in questions for found in question.values()]
        names = sorted({name for found in options for name in found})
        x = np.array([[found.get(name, 0.0) for name in names] for found in options])
        right = np.array(
            [is_right(each, accepted) for signals, accepted in examples for each in signals.features]
        )
        sizes = np.array([len(question) for question in questions])
        prior = np.array([float(name == POOLED) for name in names])
        fitted = softmax_fit(x, right, sizes, prior, PENALTY)
        return cls(dict(zip(names, fitted.tolist(), strict=True)))

    def apply(self, signals: Signals) -> Calibrated:
        scores = {
            letter: fsum(self.weights.get(name, 0.0) * value for name, value in found.items())
            for letter, found in signals.features.items()
        }
        top = max(scores.values())
        total = fsum(exp(score - top) for score in scores.values())
        chances = {letter: exp(score - top) / total for letter, score in scores.items()}
        if signals.decision.confidence is None:
            return signals.decision, chances
        best = max(chances, key=chances.__getitem__)
        return Decision(best, settle(chances[best])), chances


METHODS: dict[str, type[Scaling]] = {
    LOG_ODDS: LogOddsScaling,
    "platt": PlattScaling,
    "isotonic": IsotonicScaling,
    "logistic": LogisticScaling,
    WEIGHTS: MemberScaling,
}
