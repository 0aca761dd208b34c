"""From evidence to a verdict, with no model call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real

from marc_engine.errors import InputError
from marc_engine.panel.consistency import compare, inconsistency
from marc_engine.panel.fusion import fuse, pool, settle
from marc_engine.panel.options import first_letters
from marc_engine.panel.verdict import Configs, Decision, Mode, Specialist, Verdict

ALPHA = 0.65
FORMULAS: dict[str, Callable[[float | None, float], float | None]] = {
    "multiplicative": lambda c, i: None if c is None else c * (1 - i),
    "weighted": lambda c, i: None if c is None else ALPHA * c + (1 - ALPHA) * (1 - i),
    "pure": lambda c, i: 1 - i,
}
"""Eq. 5-7: the S-score from the stated confidence and the inconsistency."""

DEFAULT_FORMULA = "multiplicative"
DEFAULT_THRESHOLD = 0.5
"""A starting point that promises no error rate, because the confidence is uncalibrated."""


@dataclass(frozen=True)
class Scoring:
    formula: str = DEFAULT_FORMULA
    threshold: float = DEFAULT_THRESHOLD
    """A verdict with less confidence than this is deferred."""

    def __post_init__(self) -> None:
        if self.formula not in FORMULAS:
            raise InputError(f"formula must be one of {', '.join(FORMULAS)}, not {self.formula!r}")
        if not (issubclass(type(self.threshold), Real) and 0 <= self.threshold <= 1):
            raise InputError(f"threshold must be from 0 to 1, not {self.threshold!r}")
        object.__setattr__(self, "threshold", float(self.threshold))


def judge(specialists: Sequence[Specialist], options: Sequence[str], mode: Mode, scoring: Scoring) -> Verdict:
    """The verdict that this evidence gives. Scores that the specialists already hold are not read."""
    same = first_letters(options)

    def fused(panel: Sequence[Specialist], scores: Sequence[float | None]) -> Decision:
        return fuse([each.answer and same[each.answer] for each in panel], scores, len(options))

    if mode == "fast":
        configs = Configs()
        decision = pool([each.letters_before for each in specialists if each.letters_before], same)
    else:
        decision = fused(specialists, [each.confidence for each in specialists])
        configs = Configs(c1=Decision(specialists[0].answer, specialists[0].confidence), c3=decision)
    if mode == "full":
        specialists = [_verified(each, scoring.formula) for each in specialists]
        first = specialists[0]
        decision = fused(specialists, [each.s_score for each in specialists])
        alone = Decision() if first.s_score is None else Decision(first.answer, first.s_score)
        configs = replace(configs, c2=alone, c4=decision)
    deferred = decision.confidence is None or decision.confidence < scoring.threshold
    return Verdict(
        decision.answer, decision.confidence, deferred, tuple(specialists), configs, mode, tuple(options)
    )


def rescore(verdict: Verdict, scoring: Scoring) -> Verdict:
    """The same evidence under another formula or threshold."""
    return judge(verdict.specialists, verdict.options, verdict.mode, scoring)


def _verified(specialist: Specialist, formula: str) -> Specialist:
    checks = compare(specialist.checks)
    share = inconsistency(checks)
    score = None if share is None else FORMULAS[formula](specialist.confidence, share)
    return replace(specialist, checks=checks, inconsistency=share, s_score=score and settle(score))
