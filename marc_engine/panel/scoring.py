"""From evidence to a verdict, with no model call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real

from marc_engine.errors import InputError
from marc_engine.panel.calibrator import WEIGHTS, load_calibrator, option_count, scope_kind
from marc_engine.panel.consistency import checked, compare, contradicted, inconsistency
from marc_engine.panel.deferral import forced
from marc_engine.panel.fusion import (
    best_supported,
    check_choice,
    likeliest,
    majority,
    pooled,
    settle,
    weighted_vote,
)
from marc_engine.panel.signals import Same, Signals, all_ballots, ballots, first_impressions, groups, votes
from marc_engine.panel.verdict import Asked, Configs, Decision, Mode, Specialist, Verdict
from marc_engine.panel_settings import RULES, SETTINGS, ScoringSettings, documented

ALPHA = 0.65
FORMULAS: dict[str, Callable[[float | None, float], float | None]] = {
    "multiplicative": lambda c, i: None if c is None else c * (1 - i),
    "weighted": lambda c, i: None if c is None else ALPHA * c + (1 - ALPHA) * (1 - i),
    "pure": lambda c, i: 1 - i,
}
"""Eq. 5-7: the S-score from the stated confidence and the inconsistency."""

CALIBRATED_THRESHOLD = 0.5
"""Beside a calibrator that guarantees no risk, an answer passes if it is likelier right than wrong."""


@documented
@dataclass(frozen=True)
class Scoring(ScoringSettings):
    """How evidence becomes a verdict. A calibrator that guarantees a risk sets the threshold."""

    def __post_init__(self) -> None:
        calibrator = None if self.calibrator is None else load_calibrator(self.calibrator)
        threshold = None if self.threshold is None else fraction("threshold", self.threshold)
        if calibrator and calibrator.risk is not None:
            if threshold not in (None, calibrator.threshold):
                raise InputError(
                    "the calibrator has a threshold that keeps its guaranteed risk: give no other"
                )
            threshold = calibrator.threshold
        elif calibrator and threshold is None:
            threshold = CALIBRATED_THRESHOLD
        rule = calibrator.made_for.get("rule") if calibrator and self.rule is None else self.rule
        vars(self).update(calibrator=calibrator, threshold=threshold, rule=RULES[0] if rule is None else rule)
        for name, value in vars(self).items():
            check_choice(name, value, SETTINGS[name].choices)

    def decide(self, verdict: Verdict) -> Verdict:
        """The verdict, deferred or passed. Its confidence is this scoring's already."""
        calibrator, threshold, confidence = self.calibrator, self.threshold, verdict.confidence
        has_risk = calibrator is not None and calibrator.risk is not None
        decision, same = Decision(verdict.answer, confidence), groups(verdict, verdict.specialists)
        weighed = verdict.calibrated and calibrator is not None and calibrator.method == WEIGHTS
        reasons = forced(decision, verdict.specialists, same, verdict.mode, weighed)
        if calibrator and has_risk and calibrator.scope is None:  # Its guarantee was tested on those too.
            reasons = [each for each in reasons if each != "unverified"]
        if calibrator and not verdict.calibrated:
            reasons, threshold = [*reasons, "uncalibrated", "out_of_scope"], None
        elif threshold is None:
            reasons.append("risk" if calibrator else "uncalibrated")
        elif confidence is not None:
            is_guess = not has_risk and not beats_chance(confidence, verdict)
            if confidence < threshold or (confidence == threshold and is_guess):
                reasons.append("threshold")
        return replace(verdict, deferred=bool(reasons), reasons=tuple(reasons), threshold=threshold)


def chance(question: Asked) -> float:
    """That a guess at one letter is right. No confidence in another kind of answer rests on a guess."""
    return 1 / option_count(question) if question.kind == "choice" else 0.0


def beats_chance(confidence: float, question: Asked) -> bool:
    return confidence > settle(chance(question))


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
    return scored(
        replace(
            specialist, checks=checks, inconsistency=share, contradicted=against, checked=checked(checks)
        ),
        formula,
    )


def scored(specialist: Specialist, formula: str) -> Specialist:
    """With its S-score: the paper's, times the share of its claims that a corpus does not contradict."""
    share, against = specialist.inconsistency, specialist.contradicted
    score = None if share is None else FORMULAS[formula](specialist.confidence, share)
    return replace(specialist, s_score=None if score is None else settle(score * (1 - (against or 0))))


def conclude(panel: Sequence[Specialist], question: Asked, mode: Mode, scoring: Scoring) -> Verdict:
    """The verdict from the specialists' numbers alone. In `full` mode they are `verified` already."""
    same, calibrator = groups(question, panel), scoring.calibrator
    configs = _configs(panel, same, mode)
    decision, answer_set = _fused(panel, question, same, mode, scoring.rule, configs), None
    if calibrator and not calibrator.covers(question):
        calibrator = None
    if calibrator:
        decision, scores = calibrator.scaling.apply(
            Signals(decision, panel, same, mode, scope_kind(question))
        )
        if calibrator.cutoff is not None and question.kind == "choice":
            cutoff = 0 if decision.confidence is None else calibrator.cutoff
            ranked = sorted(scores, key=lambda letter: -scores[letter])
            answer_set = tuple(each for each in ranked if scores[each] >= cutoff or each == decision.answer)
    undecided = Verdict(
        answer=decision.answer,
        confidence=decision.confidence,
        deferred=True,
        specialists=tuple(panel),
        configs=configs,
        mode=mode,
        options=question.options,
        calibrated=calibrator is not None,
        answer_set=answer_set,
        subject=question.subject,
        kind=question.kind,
        has_images=question.has_images,
    )
    return scoring.decide(undecided)


def _fused(
    panel: Sequence[Specialist], question: Asked, same: Same, mode: Mode, rule: str, configs: Configs
) -> Decision:
    answers = [each.answer and same[each.answer] for each in panel]
    if mode != "fast" and not any(answers):
        return Decision()  # Letter probabilities do not stand in for a panel that reasoned to no answer.
    if rule == "paper":
        return configs.c4 or configs.c3 or likeliest(list(filter(None, first_impressions(panel, same))), same)
    if rule == "pooled":
        cast = ballots(panel, same)
        if any(cast):
            return pooled(cast, chance(question))
    else:
        cast = all_ballots(panel, same, mode, question.kind)
        if mode == "fast" and any(cast):
            return best_supported(cast)
    unnamed = [] if question.kind == "choice" else [""]  # A missing answer could be one that nobody gave.
    return majority(answers, cast, [*same.values(), *unnamed])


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
