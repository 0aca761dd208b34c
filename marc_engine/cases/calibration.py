"""What `marc calibrate` fits on a labelled cohort, and its file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from typing import Self

from marc_engine.cases.case import Case
from marc_engine.cases.outcome import Outcome
from marc_engine.compatibility import differences
from marc_engine.errors import InputError
from marc_engine.stored import Finite, FittedFormat, Share, validated

FORMAT = 2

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
class Calibration:
    """A threshold that `marc calibrate` fitted, and what it holds for. `Calibration.load(path)` reads one."""

    setup: Setup
    threshold: Share | None
    """None where no threshold keeps the risk, so that every case still goes to a clinician."""
    risk: Share
    probability: Share
    """With this probability, at most `risk` of the cases that are not escalated have a wrong decision."""
    questions: tuple[str, ...]
    parts: tuple[tuple[str, ...], ...]
    """The cohort's tasks, and each set of uncertainty parts that it had."""
    alpha: Finite
    mu: tuple[Finite, ...]
    """Empty for a cohort with no findings."""
    population: Population | None = field(default=None, repr=False)
    """Format 1 has none. It is not in the `repr`, by which a store knows the threshold that it has learnt."""

    def gap(self, case: Case, outcome: Outcome) -> str | None:
        """Why the threshold says nothing of this case, if the cohort had none of its kind."""
        if self.population is None:
            return "The calibration does not record its kinds of case: run `marc calibrate` again"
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
    {"population": 2},
)
