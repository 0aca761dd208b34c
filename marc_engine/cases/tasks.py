"""The decisions that can be asked of a case. Each is a question that is answered with yes or no."""

from collections.abc import Collection
from dataclasses import dataclass

from marc_engine.errors import InputError


@dataclass(frozen=True)
class Task:
    """A decision to make about a case.

    Args:
        name: What labels and reviews call it.
        question: It is answered with yes or no.
        positive: What the decision is called if the answer is yes.
        negative: What it is called otherwise.
        severity: How much is at stake, from 0 to 1. It orders the review queue.
    """

    name: str
    question: str
    positive: str = "yes"
    negative: str = "no"
    severity: float = 0.5

    def __post_init__(self) -> None:
        if not all(text.strip() for text in (self.name, self.question, self.positive, self.negative)):
            raise InputError("a task needs a name and a question")
        if self.positive.casefold() == self.negative.casefold():
            raise InputError(f"the task {self.name!r} has one name for both of its decisions")
        if not 0 <= self.severity <= 1:
            raise InputError(f"the severity of {self.name!r} must be from 0 to 1, not {self.severity}")

    def decision(self, positive: bool) -> str:
        return self.positive if positive else self.negative


CARDIAC = (
    Task(
        "admission",
        "Will this patient be admitted to hospital for cardiovascular disease within 180 days?",
        "high risk",
        "low risk",
    ),
    Task(
        "etiology",
        "If this patient is admitted for cardiovascular disease, will heart failure be the main cause?",
        "heart failure",
        "other cause",
    ),
    Task(
        "severity",
        "If this patient is admitted for cardiovascular disease, will the stay last 6 days or more?",
        "severe",
        "mild",
    ),
)
ACUITY = Task("acuity", "Does this patient need urgent management?", "acute", "non-acute", severity=1.0)
BUILT_IN = {task.name: task for task in (*CARDIAC, ACUITY)}


def suited(modalities: Collection[str]) -> tuple[Task, ...]:
    """The built-in tasks that these examinations bear on."""
    cardiac = "ecg" in modalities or "echo" in modalities
    return (*(CARDIAC if cardiac else ()), *([ACUITY] if "cxr" in modalities else ()))
