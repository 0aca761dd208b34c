"""Fits a calibrator, a deferral threshold and answer sets to a run's labelled questions."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from marc_engine import metrics
from marc_engine.digests import digest
from marc_engine.errors import InputError
from marc_engine.llm.identity import members_of
from marc_engine.metrics.deferral import DEFAULT_PROBABILITY, check_rates, expected_share, labels_needed
from marc_engine.panel import Calibrator, Decision
from marc_engine.panel.calibrator import (
    LOG_ODDS,
    WEIGHTS,
    Scope,
    fitted_for,
)
from marc_engine.panel.deferral import forced
from marc_engine.panel.fusion import check_choice
from marc_engine.panel.methods import (
    METHODS,
    Labelled,
    LogisticScaling,
    Outcomes,
    Scaling,
    outcomes,
    uncalibrated,
)
from marc_engine.panel.pooling import MemberScaling
from marc_engine.panel.signals import SPECIALTY, by_member
from marc_engine.runs.joining import require_joinable
from marc_engine.runs.labels import common_subjects, read_labels
from marc_engine.runs.reader import Run
from marc_engine.runs.scores import Scores

MAX_LABELS = 20_000
FOLDS = 5
SCOPE_LABELS = 20
"""A kind with a number of options that has fewer labels than this is left out of the fit."""
FIT_LABELS = 300
"""Beside a guarantee, the calibrator takes this many labels or a tenth of them, but at most half."""
RISKS = (0.05, 0.1, 0.2, 0.3)
GROWTH = (2, 4, 10)
"""The outlook is for these risks, and for so many times the labels."""


@dataclass(frozen=True)
class Member:
    """One of a panel's models."""

    model: str
    weight: float
    """What its own calibrated log probabilities are multiplied by, in the panel's."""
    alone: dict[str, float | None]
    """Its cross-validated scores on the same questions, with no other model."""


@dataclass(frozen=True)
class Outlook:
    """What calibrating for one risk gives on these labels, and would give on more."""

    risk: float
    threshold: float | None
    answered: float
    """The share of the held-out questions that are not deferred."""
    expected: dict[int, float]
    """An estimate of that share, for each larger number of labels."""


@dataclass(frozen=True)
class CalibrationResult:
    calibrator: Calibrator
    fitted_on: int
    held_out: int
    """The other labels, which alone chose the threshold and the answer sets."""
    unused: int
    """Questions that are unlabelled, repeated, without a confidence, out of scope, or past `MAX_LABELS`."""
    curated: bool
    uncalibrated: dict[str, float | None]
    cross_validated: dict[str, float | None]
    """`metrics.scores` over all the labels, each from a fit that did not see it."""
    forced: int
    """Of all the labels, how many are deferred whatever the threshold: ties, and failed verifications."""
    members: tuple[Member, ...] = ()
    """From the method `weights`."""
    answered: float | None = None
    """The share of the held-out questions that are not deferred."""
    mean_set_size: float | None = None
    outlook: tuple[Outlook, ...] = ()
    """Empty where the labels can guarantee no risk at all."""
    judged: int = 0
    """Of all the labels, how many are model-judged grades of a short text."""

    @property
    def specialties(self) -> dict[str, float]:
        """From a logistic fit: the log odds that each one's vote adds, beyond the signals that all share."""
        weights = (
            self.calibrator.scaling.weights if isinstance(self.calibrator.scaling, LogisticScaling) else {}
        )
        return {name[len(SPECIALTY) :]: each for name, each in weights.items() if name.startswith(SPECIALTY)}


def calibrate(
    run: Run | Sequence[Run],
    *,
    method: str | None = None,
    risk: float | None = None,
    coverage: float | None = None,
    probability: float = DEFAULT_PROBABILITY,
    seed: int = 0,
) -> CalibrationResult:
    """Fits a calibrator to a run's labelled questions. It needs no model.

    Args:
        run: An open run, under the formula and the rule that the calibrator is for. Or runs of
            different models on the same questions, for a panel of those models in that order.
        method: `logodds`, `platt`, `isotonic`, `logistic` or `weights`. The default is `logodds`, but
            `weights` for several models, and `platt` under the paper's rule.
        risk: Sets a threshold at which at most this share of the answers that pass is wrong.
        coverage: Gives answer sets that hold the right option this often. With a risk, by default 1 - risk.
            Only questions with one right option have them.
        probability: With which each of those two guarantees holds, over the draw of the labels.
        seed: Seeds the split of the labels.
    """
    runs = [run] if isinstance(run, Run) else list(run)
    require_joinable(runs)
    made_for = fitted_for(*(each.settings for each in runs))
    name = " with ".join(str(each.path) for each in runs)
    models, rule = [each["model"] for each in members_of(made_for)], made_for["rule"]
    columns, subjects = [each.scores() for each in runs], common_subjects(runs)
    ranked = heapq.nsmallest(MAX_LABELS, read_labels(runs, columns, seed))
    sizes = Counter((each.kind, each.option_count) for each in ranked)
    common = [each for each, size in sizes.items() if size >= SCOPE_LABELS]
    kinds, option_counts = {each for each, _ in common}, {each for _, each in common}
    method, least = plan(name, len(models), rule, kinds, method, risk, coverage, probability)
    is_split, curated = (risk, coverage) != (None, None), any(each.curated for each in runs)
    if is_split:
        require_random_sample(name, curated)
    _require_enough(name, uncalibrated([each.labelled for each in ranked])[1], least)
    ranked = [each for each in ranked if each.kind in kinds and each.option_count in option_counts]
    examples = [each.labelled for each in ranked]
    before = uncalibrated(examples)
    _require_enough(name, before[1], least)

    kind, count = METHODS[method], len(examples)
    split = _fitted_labels(count) if is_split else count
    scaling = kind.learn(examples[:split])
    can_split = is_split or (not curated and len(set(before[1][: _fitted_labels(count)])) == 2)
    outlook = tuple(_outlook(kind, examples, {*RISKS, risk or RISKS[0]}, probability)) if can_split else ()
    tested = next((each for each in outlook if each.risk == risk), None)
    choices = [each.labelled for each in ranked[split:] if each.kind.startswith("choice")]
    if coverage is None and risk is not None and len(choices) >= labels_needed(risk, probability):
        coverage = 1 - risk
    cutoff, set_size = _answer_sets(scaling, choices, coverage, probability) if coverage else (None, None)
    hashes = tuple(sorted(each.hash for each in ranked))
    calibrator = Calibrator(
        made_for,
        labels_digest(columns[0]),
        method,
        scaling,
        probability=probability if is_split else None,
        risk=risk,
        threshold=tested.threshold if tested else None,
        coverage=coverage,
        cutoff=cutoff,
        scope=Scope(tuple(sorted(kinds)), tuple(sorted(option_counts)), subjects, hashes),
    )
    return CalibrationResult(
        calibrator,
        fitted_on=split,
        held_out=count - split,
        unused=max(map(len, runs)) - count,
        curated=curated,
        uncalibrated=metrics.scores(*before),
        forced=count - len(_passable(scaling, examples)[0]),
        cross_validated=_cross_validated(kind, examples, before[1]),
        members=_members(models, scaling, examples, before[1]) if isinstance(scaling, MemberScaling) else (),
        answered=tested.answered if tested else None,
        mean_set_size=set_size,
        outlook=outlook,
        judged=sum(each.is_judged for each in ranked),
    )


def plan(
    name: str,
    models: int,
    rule: str,
    kinds: Collection[str],
    method: str | None,
    risk: float | None,
    coverage: float | None,
    probability: float,
) -> tuple[str, int]:
    """The method, and the fewest labels that will do. It refuses what no labels could give."""
    others = sorted(each for each in kinds if not each.startswith("choice"))
    method = method or ("platt" if rule == "paper" else WEIGHTS if models > 1 and not others else LOG_ODDS)
    check_choice("method", method, METHODS)
    if method == WEIGHTS and models == 1:
        raise InputError(f"the method {WEIGHTS} is for several models, and {name} has one")
    check_rates(risk=risk, coverage=coverage, probability=probability)
    if METHODS[method].changes_answer and rule == "paper":
        raise InputError(
            f"{name} follows the paper's rule, whose answers the {method} method would change: "
            "use platt or isotonic, or --rule pooled"
        )
    if METHODS[method].changes_answer and others:
        raise InputError(
            f"the {method} method needs questions with one right option, and {name} has the kind "
            f"{others[0]}: use {LOG_ODDS}"
        )
    if coverage is not None and 0 < len(others) == len(kinds):
        raise InputError(
            f"answer sets need questions with one right option, and {name} has the kind {others[0]}: "
            "give a --risk, and no --coverage"
        )
    if risk is not None and coverage is None:
        check_rates(coverage=1 - risk)
    miss_rates = filter(None, (risk, coverage and 1 - coverage))
    tested = max((labels_needed(each, probability) for each in miss_rates), default=0)
    return method, max(METHODS[method].least_labels, 2 * tested)


def labels_digest(scores: Scores) -> str:
    return digest(sorted({each for each, gold in zip(scores.hash, scores.gold, strict=True) if gold}))


def _passable(scaling: Scaling, examples: Sequence[Labelled]) -> Outcomes:
    """Of the questions that nothing but a threshold would defer. The guarantee on risk is about those."""
    decisions, kept = [], []
    for signals, accepted in examples:
        decision, _ = scaling.apply(signals)
        if not forced(
            decision, signals.panel, signals.same, signals.mode, isinstance(scaling, MemberScaling)
        ):
            decisions.append(decision)
            kept.append((signals, accepted))
    return outcomes(decisions, kept)


def _fitted_labels(count: int) -> int:
    return min(count // 2, max(FIT_LABELS, count // 10))


def _outlook(
    kind: type[Scaling], examples: Sequence[Labelled], risks: Iterable[float], probability: float
) -> Iterator[Outlook]:
    count, split = len(examples), _fitted_labels(len(examples))
    scaling = kind.learn(examples[:split])
    pilot, (confidence, correct) = _passable(scaling, examples[:split]), _passable(scaling, examples[split:])
    both = pilot[0] + confidence, pilot[1] + correct
    passable, sizes = len(both[0]) / count, [min(count * times, MAX_LABELS) for times in GROWTH]
    for risk in sorted(risks):
        threshold = None
        if pilot[0] and len(correct) >= labels_needed(risk, probability):
            threshold = metrics.risk_threshold(confidence, correct, risk, probability, pilot=pilot)
        answered = sum(threshold is not None and each >= threshold for each in confidence) / (count - split)
        expected = {
            size: passable
            * expected_share(*both, risk, probability, passable * (size - _fitted_labels(size)))
            for size in sizes
            if size > count
        }
        yield Outlook(risk, threshold, answered, expected)


def _answer_sets(
    scaling: Scaling, examples: Sequence[Labelled], coverage: float, probability: float
) -> tuple[float, float]:
    """The cutoff, and the mean size of the sets."""
    scores = [scaling.apply(signals)[1] for signals, _ in examples]
    gold_scores = [
        max(score for letter, score in options.items() if letter in accepted)
        for options, (_, accepted) in zip(scores, examples, strict=True)
    ]
    cutoff = metrics.conformal_cutoff(gold_scores, coverage, probability)
    return cutoff, fmean(sum(score >= cutoff for score in options.values()) for options in scores)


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


def _members(
    models: Sequence[str], scaling: MemberScaling, examples: Sequence[Labelled], correct: list[bool]
) -> tuple[Member, ...]:
    found = []
    for at, (model, weight) in enumerate(zip(models, scaling.weights, strict=True)):
        alone = [  # The panel's own answer must not break this model's ties.
            (replace(each, decision=Decision(None, 0.0), panel=by_member(each.panel)[at]), accepted)
            for each, accepted in examples
        ]
        found.append(Member(model, weight, _cross_validated(MemberScaling, alone, correct)))
    return tuple(found)


def require_random_sample(name: str, is_curated: bool) -> None:
    if is_curated:
        raise InputError(
            f"{name} holds a curated set, which is no random sample, so no risk or coverage can be "
            "guaranteed from it: calibrate on a run of random questions, as from `marc run --sample N`"
        )


def _require_enough(name: str, correct: Sequence[bool], least: int) -> None:
    right, wrong = sum(correct), len(correct) - sum(correct)
    if len(correct) < least:
        raise InputError(
            f"too few labels: {name} has {len(correct):,} distinct labelled questions with a confidence, "
            f"and this needs at least {least:,}"
        )
    if min(right, wrong) < FOLDS:
        raise InputError(
            f"{name} has {right:,} right and {wrong:,} wrong answers, "
            f"and a calibrator needs at least {FOLDS} of each"
        )
