"""Fits a calibrator, a deferral threshold and answer sets to a run's labelled questions."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from marc_engine import metrics
from marc_engine.digests import digest
from marc_engine.errors import InputError
from marc_engine.metrics.deferral import DEFAULT_PROBABILITY, check_rates, labels_needed
from marc_engine.metrics.scaling import END_ROWS
from marc_engine.panel import Calibrator, Decision, Scoring, Specialist
from marc_engine.panel.calibrator import METHODS, Scaling, circumstances
from marc_engine.panel.scoring import conclude, scaled
from marc_engine.panel.signals import SPECIALTY, Features, Same, features
from marc_engine.panel.weights import Weights
from marc_engine.questions.question import first_letters
from marc_engine.runs.reader import Run
from marc_engine.runs.scores import Scores

MIN_LABELS, MAX_LABELS = 50, 20_000
LOGISTIC_LABELS = 200
"""With fewer, its dozen weights are mostly noise, and so are its cross-validated scores."""
FOLDS = 5
FIT_LABELS = 300
"""Beside a promise, the calibrator takes this many labels or a tenth of them, but at most half."""


@dataclass(frozen=True)
class Calibration:
    calibrator: Calibrator
    fitted_on: int
    held_out: int
    """The other labels, which alone chose the threshold and the answer sets."""
    unused: int
    """Finished questions that are unlabelled, repeated, without a confidence, or past `MAX_LABELS`."""
    curated: bool
    uncalibrated: dict[str, float | None]
    cross_validated: dict[str, float | None]
    """`metrics.scores` over all the labels, each from a fit that did not see it."""
    answered: float | None = None
    """The share of the held-out questions that are not deferred."""
    mean_set_size: float | None = None

    @property
    def specialties(self) -> dict[str, float]:
        """From a logistic fit: the log odds that each one's vote adds, beyond the signals that all share."""
        weights = self.calibrator.scaling.weights if isinstance(self.calibrator.scaling, Weights) else {}
        return {name[len(SPECIALTY) :]: each for name, each in weights.items() if name.startswith(SPECIALTY)}


@dataclass(frozen=True)
class _Example:
    decision: Decision
    panel: Sequence[Specialist]
    same: Same
    gold: str

    @cached_property
    def features(self) -> Features:
        return features(self.panel, self.same)

    def under(self, scaling: Scaling) -> tuple[Decision, dict[str, float]]:
        return scaled(self.decision, self.panel, self.same, scaling)


def calibrate(
    run: Run,
    *,
    method: str = "platt",
    risk: float | None = None,
    coverage: float | None = None,
    probability: float = DEFAULT_PROBABILITY,
    seed: int = 0,
) -> Calibration:
    """With `probability`, at most `risk` of the answered questions are wrong.

    With it too, `coverage` of the answer sets hold the right option. Left out, that is 1 - `risk`.
    """
    if method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    check_rates(risk=risk, coverage=coverage, probability=probability)
    if method == "logistic" and run.scoring.rule == "paper":
        raise InputError(
            f"{run.path} follows the paper's rule, whose answers the logistic method would change: "
            "use platt or isotonic, or --rule pooled"
        )
    least = LOGISTIC_LABELS if method == "logistic" else MIN_LABELS
    if risk is not None and coverage is None:
        coverage = 1 - risk
        check_rates(coverage=coverage)
    if coverage is not None:
        _require_random_sample(run)
        least = max(least, 2 * labels_needed(min(risk or 1, 1 - coverage), probability))
    examples = [each for _, each in heapq.nsmallest(MAX_LABELS, _examples(run, seed))]
    outcomes = _outcomes([each.decision for each in examples], examples)
    _require_enough(run, outcomes[1], least)

    count = len(examples)
    split = count if coverage is None else min(count // 2, max(FIT_LABELS, count // 10))
    fitting, held_out = examples[:split], examples[split:]
    scaling = _fit(method, fitting)
    found = Calibration(
        Calibrator(circumstances(run.settings), labels_digest(run.scores()), method, scaling),
        fitted_on=len(fitting),
        held_out=len(held_out),
        unused=len(run) - count,
        curated=run.curated,
        uncalibrated=metrics.scores(*outcomes),
        cross_validated=_cross_validated(method, examples, outcomes[1]),
    )
    if coverage is None:
        return found

    decisions, scores = zip(*(each.under(scaling) for each in held_out), strict=True)
    gold_scores = [options[each.gold] for options, each in zip(scores, held_out, strict=True)]
    cutoff = metrics.conformal_cutoff(gold_scores, coverage, probability)
    threshold = answered = None
    if risk is not None:
        confidence, correct = _outcomes(decisions, held_out)
        pilot = _outcomes([each.under(scaling)[0] for each in fitting], fitting)
        threshold = metrics.risk_threshold(confidence, correct, risk, probability, pilot=pilot)
        answered = fmean(threshold is not None and each >= threshold for each in confidence)
    calibrator = replace(
        found.calibrator,
        probability=probability,
        risk=risk,
        threshold=threshold,
        coverage=coverage,
        cutoff=cutoff,
    )
    return replace(
        found,
        calibrator=calibrator,
        answered=answered,
        mean_set_size=fmean(sum(score >= cutoff for score in options.values()) for options in scores),
    )


def labels_digest(scores: Scores) -> str:
    return digest(sorted({each for each, gold in zip(scores.hash, scores.gold, strict=True) if gold}))


def _examples(run: Run, seed: int) -> Iterator[tuple[str, _Example]]:
    """Each with a random rank that its text decides. A repeat would stand on both sides of a split."""
    plain, seen = Scoring(run.scoring.formula, rule=run.scoring.rule), set()
    for result in run.results(replies=False):
        question, verdict = result.question, result.verdict
        rank = digest([seed, question.question, question.options])
        if verdict is None or question.gold is None or rank in seen:
            continue
        seen.add(rank)
        if verdict.calibrated:
            verdict = conclude(verdict.specialists, question, verdict.mode, plain)
        if verdict.confidence is not None:
            same, decision = first_letters(question.options), Decision(verdict.answer, verdict.confidence)
            yield rank, _Example(decision, verdict.specialists, same, same[question.gold])


def _outcomes(decisions: Sequence[Decision], examples: Sequence[_Example]) -> tuple[list[Any], list[bool]]:
    correct = [one.answer == each.gold for one, each in zip(decisions, examples, strict=True)]
    return [each.confidence for each in decisions], correct


def _fit(method: str, examples: Sequence[_Example]) -> Scaling:
    if method == "logistic":
        return Weights.fit([each.features for each in examples], [each.gold for each in examples])
    outcomes = _outcomes([each.decision for each in examples], examples)
    if method == "isotonic":
        return metrics.Isotonic.fit(*outcomes)
    return metrics.Platt.fit(*outcomes, support=min(END_ROWS, len(examples) // 10))


def _cross_validated(
    method: str, examples: Sequence[_Example], correct: list[bool]
) -> dict[str, float | None]:
    from sklearn.model_selection import StratifiedKFold

    decisions, tested = [], []
    for train, test in StratifiedKFold(FOLDS).split(correct, correct):
        scaling = _fit(method, [examples[row] for row in train])
        decisions += [examples[row].under(scaling)[0] for row in test]
        tested += [examples[row] for row in test]
    return metrics.scores(*_outcomes(decisions, tested))


def _require_random_sample(run: Run) -> None:
    if run.curated:
        raise InputError(
            f"{run.path} holds a curated set, which is no random sample, so no risk or coverage can be "
            "promised from it: calibrate on a run of random questions, as from `marc run --sample N`"
        )


def _require_enough(run: Run, correct: Sequence[bool], least: int) -> None:
    right, wrong = sum(correct), len(correct) - sum(correct)
    if len(correct) < least:
        raise InputError(
            f"too few labels: {run.path} has {len(correct):,} distinct labelled questions with a confidence, "
            f"and this needs at least {least:,}"
        )
    if min(right, wrong) < FOLDS:
        raise InputError(
            f"{run.path} has {right:,} right and {wrong:,} wrong answers, "
            f"and a calibrator needs at least {FOLDS} of each"
        )
