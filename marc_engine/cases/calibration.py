"""What `marc calibrate` fits on a labelled cohort, and its file."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from os import PathLike

from marc_engine.cases.equations import Uncertainty
from marc_engine.cases.tasks import Task
from marc_engine.compatibility import differences
from marc_engine.errors import InputError
from marc_engine.stored import Finite, FittedFormat, Share, validated

FORMAT = 1

Setup = Mapping[str, str | None]
"""The models and prompts that an outcome came from."""


@dataclass(frozen=True)
class Calibration:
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

    def covers(self, tasks: Iterable[Task], uncertainty: Uncertainty) -> bool:
        """Whether the cohort had cases of this kind. The threshold says nothing of any other."""
        return uncertainty.parts in self.parts and all(task.question in self.questions for task in tasks)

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
    "case calibration", "marc-engine case calibration", FORMAT, partial(validated, Calibration)
)
