"""Weighs a panel's models: each one is calibrated alone, and their opinions are pooled by stacking.

The pool is logarithmic (Genest and Zidek 1986): a weighted sum of log probabilities. No weight is negative
(Breiman 1996), which keeps models that err together from being played off against each other.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from marc_engine.panel.fusion import settle, supports
from marc_engine.panel.signals import (
    LEAST_PROBABILITY,
    Signals,
    by_member,
    first_impressions,
    votes,
)
from marc_engine.panel.verdict import Decision
from marc_engine.questions.question import is_right
from marc_engine.stored import Finite

if TYPE_CHECKING:
    from marc_engine.panel.methods import Calibrated, Labelled

SIGNALS = ("log_letters", "votes", "confidence", "s_score")
OWN_PENALTY = 0.5
"""The precision of a normal prior, about 0, on the coefficients of one model's signals."""
POOL_PENALTY = 10.0
"""The same for the models' weights, about equal ones that sum to 1."""


@dataclass(frozen=True)
class MemberScaling:
    weights: tuple[Finite, ...]
    """Of each model, in the panel's order."""
    coefficients: tuple[tuple[Finite, Finite, Finite, Finite], ...]
    """For each model, what turns its `SIGNALS` into log probabilities."""
    least_labels: ClassVar = 100
    changes_answer: ClassVar = True

    def __post_init__(self) -> None:
        if len(self.weights) != len(self.coefficients):
            raise ValueError("its models and their weights differ in number")

    @classmethod
    def learn(cls, examples: Sequence["Labelled"]) -> Self:
        questions = [evidence(signals) for signals, _ in examples]
        x, sizes = np.concatenate(questions), np.array(list(map(len, questions)))
        right = np.array([is_right(one, accepted) for each, accepted in examples for one in _options(each)])
        count = x.shape[1]
        own = [
            softmax_fit(x[:, at], right, sizes, np.zeros(len(SIGNALS)), OWN_PENALTY, 0) for at in range(count)
        ]
        weights = softmax_fit((x * own).sum(2), right, sizes, np.full(count, 1 / count), POOL_PENALTY, 0)
        return cls(tuple(weights.tolist()), tuple(tuple(each.tolist()) for each in own))

    def apply(self, signals: Signals) -> "Calibrated":
        scores = (evidence(signals) * self.coefficients).sum(2) @ self.weights
        shares = np.exp(scores - np.logaddexp.reduce(scores))
        chances = dict(zip(_options(signals), map(settle, shares.tolist()), strict=True))
        if signals.decision.confidence is None:
            return signals.decision, chances
        best = max(chances, key=lambda letter: (chances[letter], letter == signals.decision.answer))
        return Decision(best, chances[best]), chances


def evidence(signals: Signals) -> np.ndarray:
    """[option, model, signal], as means over a model's specialists. A missing signal favours no option."""
    same, options, found = signals.same, _options(signals), []
    for panel in by_member(signals.panel):
        reasoned = signals.mode != "fast"
        kinds = (
            first_impressions(panel, same),
            votes(panel, [1.0 if reasoned or not each.letters_before else None for each in panel], same),
            votes(panel, [each.confidence for each in panel], same),
            votes(panel, [each.s_score for each in panel], same),
        )
        found.append([[sums.get(one, 0) / len(panel) for one in options] for sums in map(supports, kinds)])
    x = np.array(found).transpose(2, 0, 1)
    x[..., 0] = np.log(x[..., 0] + LEAST_PROBABILITY)
    return x


def softmax_fit(
    x: np.ndarray,
    right: np.ndarray,
    sizes: np.ndarray,
    prior: np.ndarray,
    penalty: float,
    least: float | None = None,
) -> np.ndarray:
    """A conditional logit's coefficients, none under `least`, with a normal prior of the precision `penalty`.

    `x` and `right` have a row for each option, and `sizes` says how many belong to each question.
    """
    from scipy.optimize import minimize

    starts = sizes.cumsum() - sizes

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores, away = x @ weights, weights - prior
        logs = scores - np.logaddexp.reduceat(scores, starts).repeat(sizes)
        value = penalty * away @ away / 2 - logs[right].sum()
        return value, x.T @ (np.exp(logs) - right) + penalty * away

    return minimize(loss, prior, jac=True, method="L-BFGS-B", bounds=[(least, None)] * len(prior)).x


def _options(signals: Signals) -> list[str]:
    return list(dict.fromkeys(signals.same.values()))
