"""What `marc calibrate` fits on a labelled cohort, and its file."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

from marc_engine.cases.equations import Uncertainty
from marc_engine.cases.tasks import Task
from marc_engine.errors import InputError
from marc_engine.llm.identity import IDENTITY, same_model
from marc_engine.stored import FittedFormat, number

FORMAT = 1

Setup = Mapping[str, str | None]
"""The models and prompts that an outcome came from."""


@dataclass(frozen=True)
class Calibration:
    setup: Setup
    threshold: float | None
    """None where no threshold keeps the risk, so that every case still goes to a clinician."""
    risk: float
    probability: float
    """With this probability, at most `risk` of the cases that are not escalated have a wrong decision."""
    questions: tuple[str, ...]
    parts: tuple[tuple[str, ...], ...]
    """The cohort's tasks, and each set of uncertainty parts that it had."""
    alpha: float
    mu: tuple[float, ...]
    """Empty for a cohort with no findings."""

    def covers(self, tasks: Iterable[Task], uncertainty: Uncertainty) -> bool:
        """Whether the cohort had cases of this kind. The threshold says nothing of any other."""
        return uncertainty.parts in self.parts and all(task.question in self.questions for task in tasks)

    def check(self, setup: Setup) -> None:
        moved = IDENTITY if same_model(self.setup, setup) else ()
        for name in sorted({*setup, *self.setup}.difference(moved)):
            fitted, now = self.setup.get(name) or "none", setup.get(name) or "none"
            if fitted != now:
                raise InputError(f"the calibration was fitted with the {name} {fitted}, and this is {now}")

    def save(self, path: str | PathLike[str]) -> None:
        _FILE.save(self, path)

    @staticmethod
    def load(path: str | PathLike[str]) -> Calibration:
        return _FILE.load(path)


def _calibration(data: Mapping[str, Any]) -> Calibration:
    return Calibration(
        dict(data["setup"]),
        None if data["threshold"] is None else number(data["threshold"], 0, 1),
        number(data["risk"], 0, 1),
        number(data["probability"], 0, 1),
        tuple(data["questions"]),
        tuple(map(tuple, data["parts"])),
        number(data["alpha"]),
        tuple(map(number, data["mu"])),
    )


_FILE = FittedFormat("case calibration", "marc-engine case calibration", FORMAT, _calibration)
