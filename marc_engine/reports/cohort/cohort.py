"""Labelled cases and their outcomes, as columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Self

import numpy as np
from numpy.typing import NDArray

from marc_engine.cases import Case, Outcome, Store, is_store
from marc_engine.cases.calibration import Setup
from marc_engine.cases.memory import assessed, current_visits
from marc_engine.errors import InputError

Column = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Answers:
    """One task over some cases. NaN is a missing label, or a missing probability."""

    label: Column
    probability: Column

    def of(self, rows: Mask) -> Self:
        return type(self)(self.label[rows], self.probability[rows])

    @property
    def labelled(self) -> Mask:
        return ~np.isnan(self.label)

    @property
    def wrong(self) -> Mask:
        """A labelled case with no decision is a wrong one."""
        return self.labelled & (np.isnan(self.probability) | ((self.probability >= 0.5) != (self.label == 1)))


@dataclass(frozen=True)
class Cohort:
    cases: Sequence[Case]
    outcomes: Sequence[Outcome]
    setup: Setup
    unlabelled: int = 0
    left_out: int = 0
    """Assessments with another set-up, earlier ones of the same visit, and withdrawn ones."""

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Self:
        """The latest assessment of each case, among those with the set-up of the last labelled one."""
        if not is_store(folder):
            raise InputError(f"{folder} is not a case store: `marc case --store` makes one")
        kept: dict[int, tuple[Case, Outcome]] = {}
        latest, unlabelled, left_out = None, 0, 0
        with Store(folder) as store:
            visits = current_visits(store)
            for setup, case, outcome in assessed(store):
                if outcome.key not in visits:
                    left_out += 1
                    continue
                if not any(each.task.name in case.labels for each in outcome.decisions):
                    unlabelled += 1
                    continue
                latest = latest or setup
                if setup != latest or visits[outcome.key] in kept:
                    left_out += 1
                else:
                    kept[visits[outcome.key]] = case, outcome
        if latest is None:
            raise InputError(f"{folder} has no labelled case: give cases `labels`, and run `marc case` again")
        # Cases are stored as they finish, and no seeded result may depend on that order.
        cases, outcomes = zip(*sorted(kept.values(), key=lambda each: _order(each[0])), strict=True)
        return cls(cases, outcomes, latest, unlabelled, left_out)

    @cached_property
    def answers(self) -> dict[str, Answers]:
        """By task."""
        found = self._columns(
            [{d.task.name: d.probability for d in each.decisions} for each in self.outcomes]
        )
        return {task: each for task, each in found.items() if each.labelled.any()}

    @cached_property
    def uncalibrated(self) -> dict[str, Answers]:
        """By task, with the model's own probabilities, which are what its variants have."""
        return self._columns(
            [{d.task.name: d.uncalibrated for d in each.decisions} for each in self.outcomes]
        )

    def variant(self, name: str) -> dict[str, Answers]:
        """By task. A case that was not put to this variant has no label in it."""
        return self._columns([dict(each.ablations.get(name, {})) for each in self.outcomes])

    @cached_property
    def wrong(self) -> Mask:
        """The cases with a wrong decision on any task."""
        return np.any([each.wrong for each in self.answers.values()], axis=0)

    @cached_property
    def forced(self) -> Mask:
        return np.array([each.forced for each in self.outcomes])

    def _columns(self, rows: Sequence[dict[str, float | None]]) -> dict[str, Answers]:
        return {
            task: Answers(
                np.array(
                    [
                        c.labels.get(task) if task in row else None
                        for c, row in zip(self.cases, rows, strict=True)
                    ],
                    float,
                ),
                np.array([row.get(task) for row in rows], float),
            )
            for task in sorted({task for row in rows for task in row})
        }


def _order(case: Case) -> str:
    return repr(((case.id, case.patient, case.date), case.source, case))
