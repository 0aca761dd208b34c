"""What `marc calibrate` fits on a labelled cohort, and its file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import log, prod, tanh
from os import PathLike
from typing import Self

from marc_engine.cases.case import Case
from marc_engine.cases.outcome import Outcome, TaskDecision
from marc_engine.compatibility import differences
from marc_engine.errors import InputError
from marc_engine.metrics.scaling import EDGE, Platt
from marc_engine.stored import Finite, FittedFormat, Share, validated

FORMAT = 3

Setup = Mapping[str, str | None]
"""The models and prompts that an outcome came from."""


@dataclass(frozen=True)
class Population:
    """The kinds of case that a threshold was fitted on."""

    examinations: tuple[tuple[str, ...], ...]
    """Each set of findings that a case had, by modality and by who wrote them."""
    ages: tuple[Finite, Finite] | None
    """The least and the greatest that was stated."""
    unknown_age: bool
    sexes: tuple[str | None, ...]

    @classmethod
    def of(cls, cohort: Sequence[tuple[Case, Outcome]]) -> Self:
        ages = [case.age for case, _ in cohort if case.age is not None]
        return cls(
            tuple(sorted({_examinations(outcome) for _, outcome in cohort})),
            (min(ages), max(ages)) if ages else None,
            len(ages) < len(cohort),
            tuple(sorted({case.sex for case, _ in cohort}, key=str)),
        )

    def lacks(self, case: Case, outcome: Outcome) -> str | None:
        if (examinations := _examinations(outcome)) not in self.examinations:
            return f"just these findings: {', '.join(examinations) or 'none'}"
        if case.age is None:
            if not self.unknown_age:
                return "no age"
        elif not (self.ages and self.ages[0] <= case.age <= self.ages[1]):
            return f"an age like {case.age:g}"
        return None if case.sex in self.sexes else f"the sex {case.sex or 'missing'}"


def _examinations(outcome: Outcome) -> tuple[str, ...]:
    return tuple(sorted({f"{each.modality} ({each.source})" for each in outcome.findings}))


@dataclass(frozen=True)
class Curves:
    """From what the model gave, each task's probability and the chance that a decision is wrong."""

    tasks: Mapping[str, tuple[Finite, Finite]]
    """By question, the slope and intercept of Platt's curve. A task with too few labels has none."""
    intercept: Finite = 0.0
    parts: Mapping[str, tuple[Finite, Finite]] = field(default_factory=dict)
    """For each part of the uncertainty, its weight in the log odds of an error, and its mean."""

    def applied(self, outcome: Outcome) -> Outcome:
        decisions = tuple(map(self._decision, outcome.decisions))
        if (odds := error_log_odds(decisions)) is None:
            return replace(outcome, decisions=decisions, error_chance=None)
        for name, (weight, mean) in self.parts.items():
            if (part := getattr(outcome.uncertainty, name)) is not None:
                odds += weight * (part - mean)
        return replace(outcome, decisions=decisions, error_chance=(1 + tanh((odds + self.intercept) / 2)) / 2)

    def _decision(self, decision: TaskDecision) -> TaskDecision:
        raw, curve = decision.uncalibrated, self.tasks.get(decision.task.question)
        if raw is None or curve is None:
            return replace(decision, probability=raw, raw_probability=None)
        return replace(decision, probability=Platt(*curve)(raw), raw_probability=raw)


def error_log_odds(decisions: Sequence[TaskDecision]) -> float | None:
    """That any decision is wrong, by their margins alone, as if they were independent."""
    sure = [max(each.probability, 1 - each.probability) for each in decisions if each.probability is not None]
    if len(sure) < len(decisions):
        return None
    right = min(prod(sure), 1 - EDGE)
    return log((1 - right) / right)


@dataclass(frozen=True)
class Calibration:
    """What `marc calibrate` fitted, and the cases that it holds for. `Calibration.load(path)` reads one."""

    setup: Setup
    threshold: Share | None
    """On the chance of an error. None where none keeps the risk, so that every case goes to a clinician."""
    risk: Share
    probability: Share
    """With this probability, at most `risk` of the cases that are not escalated have a wrong decision."""
    questions: tuple[str, ...]
    parts: tuple[tuple[str, ...], ...]
    """The cohort's tasks, and each set of uncertainty parts that it had."""
    alpha: Finite
    mu: tuple[Finite, ...]
    """Empty where no case of the cohort had two findings."""
    population: Population | None = field(default=None, repr=False)
    """Format 1 has none. It is not in the `repr`, by which a store knows the threshold that it has learnt."""
    curves: Curves | None = field(default=None, repr=False)
    """Formats 1 and 2 have none."""

    def gap(self, case: Case, outcome: Outcome) -> str | None:
        """Why the calibration says nothing of this case, if the cohort had none of its kind."""
        if self.population is None or self.curves is None:
            return "The calibration has an older format: run `marc calibrate` again"
        lacking = self.population.lacks(case, outcome)
        if outcome.uncertainty.parts not in self.parts:
            lacking = lacking or "these parts of the uncertainty"
        for each in outcome.decisions:
            if each.task.question not in self.questions:
                lacking = f"the task {each.task.name}"
        return lacking and f"The calibration was fitted on no case with {lacking}"

    def check(self, setup: Setup) -> None:
        for name, fitted, now in differences(self.setup, dict.fromkeys(self.setup) | dict(setup)):
            raise InputError(
                f"the calibration was fitted with the {name} {fitted or 'none'}, and this is {now or 'none'}"
            )

    def save(self, path: str | PathLike[str]) -> None:
        _FILE.save(self, path)

    @staticmethod
    def load(path: str | PathLike[str]) -> Calibration:
        return _FILE.load(path)


_FILE = FittedFormat(
    "case calibration",
    "marc-engine case calibration",
    FORMAT,
    partial(validated, Calibration),
    {"population": 2, "curves": 3},
)
