"""Eq. 11: whether a case goes to a clinician, why, and how soon."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self

from marc_engine.cases.calibration import Calibration
from marc_engine.cases.case import Case
from marc_engine.cases.equations import Threshold, severity_aware
from marc_engine.cases.outcome import Outcome, Reason
from marc_engine.defaults import DEFAULT_MARGIN
from marc_engine.errors import InputError
from marc_engine.specialists.interface import UNSCORED


@dataclass(frozen=True)
class Routing:
    """When a case goes to a clinician: always, with neither a threshold nor a calibration.

    Args:
        threshold: The uncertainty θ above which a case is escalated. It overrides the calibration's.
        calibration: Fitted probabilities and a threshold, from `Calibration.load`.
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

    def applied(self, learnt: Threshold | None, case: Case, outcome: Outcome) -> Outcome:
        """The outcome, calibrated, with its reasons and its θ. `learnt` is where feedback has led θ."""
        fitted, margin = self.calibration, self.margin
        gap = fitted and fitted.gap(case, outcome)
        if fitted and fitted.curves and not gap:
            outcome = fitted.curves.applied(outcome)
        if self.threshold is not None:
            gap, outcome = None, replace(outcome, error_chance=None)
        elif fitted:
            margin = max(margin, DEFAULT_MARGIN)  # The guarantee was shown for the cases outside this one.
        reasons = list(self._forcing(outcome, margin))
        if learnt is None or gap:
            unset = "No threshold has been fitted or set: `marc calibrate` fits one"
            return replace(outcome, reasons=(*reasons, Reason("uncalibrated", gap or unset)))

        severity = max(each.task.severity for each in outcome.decisions)
        threshold = severity_aware(learnt.value, severity, self.severity)
        name, value = "uncertainty", outcome.uncertainty.total
        if self.threshold is None:
            name, value = "chance of an error", outcome.error_chance
        if value is None:
            reasons.append(Reason("unchecked", f"The {name} could not be measured"))
        elif value > threshold:
            over = f"The {name}, {value:.3f}, is over the threshold of {threshold:.3f}"
            reasons.append(Reason("uncertainty", over))
        return replace(outcome, threshold=threshold, reasons=tuple(reasons))

    def _forcing(self, outcome: Outcome, margin: float) -> Iterator[Reason]:
        for finding in outcome.findings:
            for doubt in finding.doubts:
                text = f"The {finding.modality.upper()} finding is kept from the model: {doubt}"
                yield Reason("unreliable", text)
            if UNSCORED in finding.notes:
                yield Reason("unreliable", f"The {finding.modality.upper()} finding needs a look: {UNSCORED}")
        for each in outcome.decisions:
            name = each.task.name.replace("_", " ")
            if each.probability is None:
                yield Reason("undecided", f"The model gave no usable decision on {name}")
            elif each.is_borderline(margin):
                yield Reason("borderline", f"The probability for {name}, {each.probability:.2f}, is near 0.5")


def urgency(outcome: Outcome) -> float:
    """From 0 to 1: the largest product of a task's severity and its probability.

    Where evidence is unread, doubted or contradictory, the probability says little, and the worst is assumed.
    """
    blind = any(reason.code in ("unread", "unreliable", "contradiction") for reason in outcome.reasons)
    return max(
        each.task.severity * (1 if blind or each.probability is None else each.probability)
        for each in outcome.decisions
    )
