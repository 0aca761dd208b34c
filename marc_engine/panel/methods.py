"""The calibration methods, behind one protocol. Slow to import, and most panels have no calibrator."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import exp, fsum
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from marc_engine.metrics.scaling import END_ROWS, Isotonic, Platt
from marc_engine.panel.calibrator import WEIGHTS
from marc_engine.panel.fusion import settle, shares
from marc_engine.panel.pooling import MemberScaling, softmax_fit
from marc_engine.panel.signals import POOLED, Signals, ballots
from marc_engine.panel.verdict import Decision
from marc_engine.questions.question import is_right
from marc_engine.stored import Finite, Share

PENALTY = 2.0
"""The precision of a normal prior on each logistic weight, about the pooled rule."""

Labelled = tuple[Signals, tuple[str, ...]]
"""A question, and its accepted answers."""
Outcomes = tuple[list[Any], list[Any]]
Calibrated = tuple[Decision, dict[str, float]]
"""The calibrated decision, and each distinct option's score for an answer set."""


class Scaling(Protocol):
    """A fitted method: a dataclass of plain numbers, which a calibrator's file holds."""

    least_labels: ClassVar[int]
    changes_answer: ClassVar[bool]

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
    """A method that maps the confidence alone."""

    least_labels: ClassVar = 50
    changes_answer: ClassVar = False

    @abstractmethod
    def __call__(self, confidence: float) -> float: ...

    def apply(self, signals: Signals) -> Calibrated:
        decision, same = signals.decision, signals.same
        support = shares(ballots(signals.panel, same), same.values())
        # As shares of their sum: a panel that withholds its support must not rule every option out.
        scores = {letter: settle(share / fsum(support.values())) for letter, share in support.items()}
        if decision.confidence is None:
            return decision, scores
        return Decision(decision.answer, settle(self(decision.confidence))), scores


@dataclass(frozen=True)
class PlattScaling(Platt, _Curve):
    highest: Share = field()

    @classmethod
    def learn(cls, examples: Sequence[Labelled]) -> Self:
        return cls.fit(*uncalibrated(examples), support=min(END_ROWS, len(examples) // 10))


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
    "platt": PlattScaling,
    "isotonic": IsotonicScaling,
    "logistic": LogisticScaling,
    WEIGHTS: MemberScaling,
}
