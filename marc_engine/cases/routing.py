"""Eq. 11: whether a case goes to a clinician, why, and how soon."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

from marc_engine.case_defaults import DEFAULT_MARGIN
from marc_engine.cases.calibration import Calibration
from marc_engine.cases.equations import Threshold, Uncertainty, severity_aware
from marc_engine.cases.outcome import CaseFinding, Outcome, Reason, TaskDecision
from marc_engine.errors import InputError
from marc_engine.specialists.vocabulary import SPECIAL, UNKNOWN

DOUBTFUL = 0.01
"""A finding with no more confidence than this has next to no weight, so its examination goes unheard."""


@dataclass(frozen=True)
class Routing:
    """When a case goes to a clinician: always, with neither a threshold nor a calibration.

    Args:
        threshold: The uncertainty θ above which a case is escalated. It overrides the calibration's.
        calibration: A fitted threshold, from `Calibration.load`.
        ceiling: How far reviews may raise θ. By default, to where it started.
        momentum: How much of each review's move of θ is carried into the next.
        severity: How much a task's severity lowers θ, from 0 to 1.
        margin: A probability this close to 0.5 is always escalated.
    """

    threshold: float | None = None
    calibration: Calibration | None = None
    ceiling: float | None = None
    momentum: float = 0.0
    severity: float = 0.0
    margin: float = DEFAULT_MARGIN

    def __post_init__(self) -> None:
        tops = {"threshold": 1, "ceiling": 1, "momentum": 0.99, "severity": 1, "margin": 0.5}
        for name, top in tops.items():
            if (value := getattr(self, name)) is not None and not 0 <= value <= top:
                raise InputError(f"the {name} must be from 0 to {top}, not {value}")
        if (start := self.start) and start.ceiling < start.value:
            raise InputError(f"the ceiling {start.ceiling:g} is under the threshold {start.value:g}")

    @classmethod
    def of(cls, threshold: float | None, calibration: str | PathLike[str] | None, *others: Any) -> Self:
        """The same, with the calibration's file."""
        return cls(threshold, None if calibration is None else Calibration.load(calibration), *others)

    @property
    def start(self) -> Threshold | None:
        fitted = self.calibration.threshold if self.calibration else None
        value = fitted if self.threshold is None else self.threshold
        if value is None:
            return None
        return Threshold(value, value if self.ceiling is None else self.ceiling, self.momentum)

    def applied(
        self, learnt: Threshold | None, decisions: Sequence[TaskDecision], uncertainty: Uncertainty
    ) -> float | None:
        """The θ that this case is held to, from the one that feedback has led to."""
        tasks = [each.task for each in decisions]
        fitted = self.calibration if self.threshold is None else None
        if learnt is None or (fitted and not fitted.covers(tasks, uncertainty)):
            return None
        return severity_aware(learnt.value, max(task.severity for task in tasks), self.severity)

    def reasons(
        self,
        findings: Sequence[CaseFinding],
        decisions: Sequence[TaskDecision],
        uncertainty: Uncertainty,
        threshold: float | None,
    ) -> Iterator[Reason]:
        for finding in findings:
            for warning in _doubts(finding):
                yield Reason("unreliable", f"The {finding.modality.upper()} finding is in doubt: {warning}")
        for each in decisions:
            name = each.task.name.replace("_", " ")
            if each.probability is None:
                yield Reason("undecided", f"The model gave no usable decision on {name}")
            elif abs(each.probability - 0.5) <= self.margin + 1e-12:
                yield Reason("borderline", f"The probability for {name}, {each.probability:.2f}, is near 0.5")
        if threshold is None:
            yield Reason("uncalibrated", "No threshold has been fitted or set for cases of this kind")
        elif uncertainty.total is None:
            yield Reason("unchecked", "No part of the uncertainty could be measured")
        elif uncertainty.total > threshold:
            over = f"The uncertainty, {uncertainty.total:.3f}, is over the threshold of {threshold:.3f}"
            yield Reason("uncertainty", over)


def _doubts(finding: CaseFinding) -> Iterator[str]:
    yield from finding.warnings
    if finding.confidence is not None and finding.confidence <= DOUBTFUL:
        yield f"its confidence is only {finding.confidence:.2g}"
    if SPECIAL[UNKNOWN] in finding.text:
        yield f"it holds {SPECIAL[UNKNOWN]}, for a word that its specialist does not know"


def urgency(outcome: Outcome) -> float:
    """From 0 to 1: the largest product of a task's severity and its probability.

    Where evidence is missing or contradicts itself, the probability says little, and the worst is assumed.
    """
    blind = any(reason.code in ("unread", "contradiction") for reason in outcome.reasons)
    return max(
        each.task.severity * (1 if blind or each.probability is None else each.probability)
        for each in outcome.decisions
    )
