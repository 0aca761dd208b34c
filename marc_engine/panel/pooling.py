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
from marc_engine.questions.kinds import is_right
from marc_engine.stored import Finite

if TYPE_CHECKING:
    from marc_engine.panel.methods import Calibrated, Labelled

SIGNALS = ("log_letters", "votes", "confidence", "s_score")
OWN_PENALTY = 0.5
"""The precision of a normal prior, about 0, on the coefficients of one model's signals."""
POOL_PENALTY = 10.0
"""The same for the models' weights, about equal ones that sum to 1."""
BEST_PENALTIES = (30.0, 100.0, 300.0, 1000.0)
"""The same, about the weights of the best model alone."""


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
        zeros = np.zeros(len(SIGNALS))
        own = [softmax_fit(each, right, sizes, zeros, OWN_PENALTY, 0) for each in x.swapaxes(0, 1)]
        weights = stack((x * own).sum(2), right, sizes)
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


def stack(scores: np.ndarray, right: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The models' weights, from their calibrated `scores`, [option, model].

    Likelihood alone lets weaker models that err together outvote the best one. So while the pool gets fewer
    questions right than that model, the weights are pulled toward it, harder each time.
    """
    starts = sizes.cumsum() - sizes

    def answered_right(weights: np.ndarray) -> float:
        pooled = scores @ weights
        top = pooled == np.maximum.reduceat(pooled, starts).repeat(sizes)
        return (np.add.reduceat(top & right, starts) / np.add.reduceat(top, starts)).sum()

    likelihoods = scores[right].sum(0) - np.logaddexp.reduceat(scores, starts).sum(0)
    best = np.eye(len(likelihoods))[likelihoods.argmax()]
    weights = softmax_fit(scores, right, sizes, np.full(len(best), 1 / len(best)), POOL_PENALTY, 0)
    for penalty in BEST_PENALTIES:
        if answered_right(weights) >= answered_right(best):
            break
        weights = softmax_fit(scores, right, sizes, best, penalty, 0)
    return weights


def softmax_fit(
    x: np.ndarray,
    right: np.ndarray,
    sizes: np.ndarray,
    prior: np.ndarray,
    penalty: float,
    least: float | Sequence[float] = -np.inf,
) -> np.ndarray:
    """A conditional logit's coefficients, none under `least`, with a normal prior of the precision `penalty`.

    `x` and `right` have a row for each option, and `sizes` says how many belong to each question.
    """
    from scipy.optimize import Bounds, minimize

    starts = sizes.cumsum() - sizes

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores, away = x @ weights, weights - prior
        logs = scores - np.logaddexp.reduceat(scores, starts).repeat(sizes)
        value = penalty * away @ away / 2 - logs[right].sum()
        return value, x.T @ (np.exp(logs) - right) + penalty * away

    return minimize(loss, prior, jac=True, method="L-BFGS-B", bounds=Bounds(least, np.inf)).x


def _options(signals: Signals) -> list[str]:
    return list(dict.fromkeys(signals.same.values()))
