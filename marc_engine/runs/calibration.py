"""Fits a calibrator, a deferral threshold and answer sets to a run's labelled questions."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from marc_engine import metrics
from marc_engine.digests import digest
from marc_engine.errors import InputError
from marc_engine.metrics.deferral import DEFAULT_PROBABILITY, check_rates, labels_needed
from marc_engine.panel import Calibrator, Decision, Scoring
from marc_engine.panel.calibrator import fitted_for
from marc_engine.panel.fusion import check_choice
from marc_engine.panel.methods import METHODS, Labelled, LogisticScaling, Scaling, outcomes, uncalibrated
from marc_engine.panel.scoring import conclude
from marc_engine.panel.signals import SPECIALTY, Signals
from marc_engine.questions.question import first_letters
from marc_engine.runs.reader import Run
from marc_engine.runs.scores import Scores

MAX_LABELS = 20_000
FOLDS = 5
FIT_LABELS = 300
"""Beside a guarantee, the calibrator takes this many labels or a tenth of them, but at most half."""


@dataclass(frozen=True)
class CalibrationResult:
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
        weights = (
            self.calibrator.scaling.weights if isinstance(self.calibrator.scaling, LogisticScaling) else {}
        )
        return {name[len(SPECIALTY) :]: each for name, each in weights.items() if name.startswith(SPECIALTY)}


def calibrate(
    run: Run,
    *,
    method: str = "platt",
    risk: float | None = None,
    coverage: float | None = None,
    probability: float = DEFAULT_PROBABILITY,
    seed: int = 0,
) -> CalibrationResult:
    """Fits a calibrator to a run's labelled questions. It needs no model.

    Args:
        run: An open run, under the formula and the rule that the calibrator is for.
        method: `platt`, `isotonic` or `logistic`.
        risk: Sets a threshold at which at most this share of the answers that pass is wrong.
        coverage: Gives answer sets that hold the right option this often. With a risk, by default 1 - risk.
        probability: With which each of those two guarantees holds, over the draw of the labels.
        seed: Seeds the split of the labels.
    """
    check_choice("method", method, METHODS)
    kind = METHODS[method]
    check_rates(risk=risk, coverage=coverage, probability=probability)
    if kind.changes_answer and run.scoring.rule == "paper":
        raise InputError(
            f"{run.path} follows the paper's rule, whose answers the {method} method would change: "
            "use platt or isotonic, or --rule pooled"
        )
    least = kind.least_labels
    if risk is not None and coverage is None:
        coverage = 1 - risk
        check_rates(coverage=coverage)
    if coverage is not None:
        _require_random_sample(run)
        least = max(least, 2 * labels_needed(min(risk or 1, 1 - coverage), probability))
    examples = [each for _, each in heapq.nsmallest(MAX_LABELS, _examples(run, seed))]
    before = uncalibrated(examples)
    _require_enough(run, before[1], least)

    count = len(examples)
    split = count if coverage is None else min(count // 2, max(FIT_LABELS, count // 10))
    fitting, held_out = examples[:split], examples[split:]
    scaling = kind.learn(fitting)
    found = CalibrationResult(
        Calibrator(fitted_for(run.settings), labels_digest(run.scores()), method, scaling),
        fitted_on=len(fitting),
        held_out=len(held_out),
        unused=len(run) - count,
        curated=run.curated,
        uncalibrated=metrics.scores(*before),
        cross_validated=_cross_validated(kind, examples, before[1]),
    )
    if coverage is None:
        return found

    decisions, scores = zip(*(scaling.apply(signals) for signals, _ in held_out), strict=True)
    gold_scores = [options[accepted[0]] for options, (_, accepted) in zip(scores, held_out, strict=True)]
    cutoff = metrics.conformal_cutoff(gold_scores, coverage, probability)
    threshold = answered = None
    if risk is not None:
        confidence, correct = outcomes(decisions, held_out)
        pilot = outcomes([scaling.apply(signals)[0] for signals, _ in fitting], fitting)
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


def _examples(run: Run, seed: int) -> Iterator[tuple[str, Labelled]]:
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
            yield rank, (Signals(decision, verdict.specialists, same), question.accepted)


def _cross_validated(
    kind: type[Scaling], examples: Sequence[Labelled], correct: list[bool]
) -> dict[str, float | None]:
    from sklearn.model_selection import StratifiedKFold

    decisions, tested = [], []
    for train, test in StratifiedKFold(FOLDS).split(correct, correct):
        scaling = kind.learn([examples[row] for row in train])
        decisions += [scaling.apply(examples[row][0])[0] for row in test]
        tested += [examples[row] for row in test]
    return metrics.scores(*outcomes(decisions, tested))


def _require_random_sample(run: Run) -> None:
    if run.curated:
        raise InputError(
            f"{run.path} holds a curated set, which is no random sample, so no risk or coverage can be "
            "guaranteed from it: calibrate on a run of random questions, as from `marc run --sample N`"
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
