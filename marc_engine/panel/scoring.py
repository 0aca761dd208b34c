"""From evidence to a verdict, with no model call."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Protocol

from marc_engine.errors import InputError
from marc_engine.panel.calibrator import load_calibrator
from marc_engine.panel.consistency import compare, contradicted, inconsistency
from marc_engine.panel.fusion import check_choice, likeliest, pooled, settle, weighted_vote
from marc_engine.panel.signals import Same, Signals, ballots, first_impressions, votes
from marc_engine.panel.verdict import Configs, Decision, Mode, Specialist, Verdict
from marc_engine.panel_settings import SETTINGS, ScoringSettings, documented
from marc_engine.questions.question import first_letters

ALPHA = 0.65
FORMULAS: dict[str, Callable[[float | None, float], float | None]] = {
    "multiplicative": lambda c, i: None if c is None else c * (1 - i),
    "weighted": lambda c, i: None if c is None else ALPHA * c + (1 - ALPHA) * (1 - i),
    "pure": lambda c, i: 1 - i,
}
"""Eq. 5-7: the S-score from the stated confidence and the inconsistency."""

DEFAULT_THRESHOLD = 0.5
"""A starting point that guarantees no error rate, because the confidence is uncalibrated."""


class Asked(Protocol):
    """What scoring reads of a question. A `Question` has it, and so does its `Verdict`."""

    @property
    def options(self) -> tuple[str, ...]: ...


@documented
@dataclass(frozen=True)
class Scoring(ScoringSettings):
    """How evidence becomes a verdict. A calibrator that guarantees a risk sets the threshold."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_choice(name, value, SETTINGS[name].choices)
        if self.calibrator is not None:
            object.__setattr__(self, "calibrator", load_calibrator(self.calibrator))
        threshold = DEFAULT_THRESHOLD if self.threshold is None else fraction("threshold", self.threshold)
        if self.calibrator is None or self.calibrator.risk is None:
            object.__setattr__(self, "threshold", threshold)
        elif self.threshold in (None, self.calibrator.threshold):
            object.__setattr__(self, "threshold", self.calibrator.threshold)
        else:
            raise InputError("the calibrator has a threshold that keeps its guaranteed risk: give no other")

    def defers(self, confidence: float | None, options: Sequence[str]) -> bool:
        """A coin toss between two options just reaches the default threshold, and must not pass it."""
        if confidence is None or self.threshold is None:
            return True
        if confidence == self.threshold and not (self.calibrator and self.calibrator.risk):
            return not beats_chance(confidence, options)
        return confidence < self.threshold


def beats_chance(confidence: float, options: Sequence[str]) -> bool:
    return confidence > settle(1 / len(set(first_letters(options).values())))


def fraction(name: str, value: float) -> float:
    if not (issubclass(type(value), Real) and 0 <= value <= 1):
        raise InputError(f"{name} must be from 0 to 1, not {value!r}")
    return float(value)


def judge(specialists: Sequence[Specialist], question: Asked, mode: Mode, scoring: Scoring) -> Verdict:
    """The verdict that this evidence gives.

    Args:
        specialists: Each one's evidence. Scores that they already hold are not read.
        question: A `Question`, or its earlier verdict.
        mode: The one that gathered the evidence: `fast`, `vote` or `full`.
        scoring: The formula, rule, calibrator and threshold.
    """
    if mode == "full":
        specialists = [verified(each, scoring.formula) for each in specialists]
    return conclude(specialists, question, mode, scoring)


def rescore(verdict: Verdict, scoring: Scoring) -> Verdict:
    """What the evidence in `verdict` gives under another `scoring`, with no model call."""
    return judge(verdict.specialists, verdict, verdict.mode, scoring)


def verified(specialist: Specialist, formula: str) -> Specialist:
    """With its checks' answers compared, and the S-score that follows."""
    checks = compare(specialist.checks)
    share, against = inconsistency(checks), contradicted(checks)
    return scored(replace(specialist, checks=checks, inconsistency=share, contradicted=against), formula)


def scored(specialist: Specialist, formula: str) -> Specialist:
    """With its S-score: the paper's, times the share of its claims that a corpus does not contradict."""
    share, against = specialist.inconsistency, specialist.contradicted
    score = None if share is None else FORMULAS[formula](specialist.confidence, share)
    return replace(specialist, s_score=None if score is None else settle(score * (1 - (against or 0))))


def conclude(panel: Sequence[Specialist], question: Asked, mode: Mode, scoring: Scoring) -> Verdict:
    """The verdict from the specialists' numbers alone. In `full` mode they are `verified` already."""
    options, calibrator = question.options, scoring.calibrator
    same = first_letters(options)
    configs = _configs(panel, same, mode)
    if scoring.rule == "pooled":
        decision = pooled(ballots(panel, same), len(set(same.values())))
    else:
        impressions = [each for each in first_impressions(panel, same) if each]
        decision = configs.c4 or configs.c3 or likeliest(impressions, same)
    if mode != "fast" and not any(each.answer for each in panel):
        decision = Decision()  # Letter probabilities do not stand in for a panel that reasoned to no answer.
    elif decision.answer is None and scoring.rule == "pooled":
        decision = _show_of_hands(panel, same)

    answer_set = None
    if calibrator is not None:
        decision, scores = calibrator.scaling.apply(Signals(decision, panel, same))
        if calibrator.cutoff is not None:
            cutoff = 0 if decision.confidence is None else calibrator.cutoff
            ranked = sorted(scores, key=lambda letter: -scores[letter])
            answer_set = tuple(each for each in ranked if scores[each] >= cutoff or each == decision.answer)
    return Verdict(
        answer=decision.answer,
        confidence=decision.confidence,
        deferred=scoring.defers(decision.confidence, options),
        specialists=tuple(panel),
        configs=configs,
        mode=mode,
        options=options,
        calibrated=calibrator is not None,
        answer_set=answer_set,
    )


def _configs(panel: Sequence[Specialist], same: Same, mode: Mode) -> Configs:
    if mode == "fast":
        return Configs()
    first = panel[0]
    stated = Configs(
        c1=Decision(first.answer, first.confidence),
        c3=weighted_vote(votes(panel, [each.confidence for each in panel], same)),
    )
    if mode == "vote":
        return stated
    return replace(
        stated,
        c2=Decision() if first.s_score is None else Decision(first.answer, first.s_score),
        c4=weighted_vote(votes(panel, [each.s_score for each in panel], same)),
    )


def _show_of_hands(panel: Sequence[Specialist], same: Same) -> Decision:
    """Letters that came with no number at all give an answer, and no confidence."""
    counts = Counter(same[each.answer] for each in panel if each.answer)
    return Decision(max(counts, key=counts.__getitem__, default=None))
