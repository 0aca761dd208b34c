"""What is concluded about a case, with the evidence for it. `None` always means missing."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from marc_engine.cases.equations import Uncertainty
from marc_engine.cases.tasks import Task
from marc_engine.specialists.interface import in_full
from marc_engine.specialists.vocabulary import SPECIAL, UNKNOWN

Code = Literal[
    "withdrawn",
    "overruled",
    "corrected",
    "outdated",
    "unread",
    "unexamined",
    "mismatch",
    "unreliable",
    "contradiction",
    "unchecked",
    "undecided",
    "borderline",
    "uncalibrated",
    "uncertainty",
]
BY_THRESHOLD = ("uncalibrated", "uncertainty")
"""The other reasons force an escalation, whatever the threshold."""
BY_RECORD = ("withdrawn", "overruled", "corrected", "outdated")
"""These come from what the store has on the case, and not from the case itself."""
DOUBTFUL = 0.01
"""A finding with no more confidence than this is in doubt."""


@dataclass(frozen=True)
class CaseFinding:
    examination: int
    """Its place among the case's examinations."""
    modality: str
    text: str
    confidence: float | None = None
    """The Platt confidence where there is one."""
    raw_confidence: float | None = None
    source: Literal["given", "specialist", "ready"] = "given"
    warnings: tuple[str, ...] = ()
    """Reasons not to rely on it."""
    notes: tuple[str, ...] = ()
    conflict: float | None = None
    """None for a case's only finding, and for one in doubt."""
    weight: float = 1.0
    measurements: str = ""
    unseen: str = ""

    @property
    def full_text(self) -> str:
        """With what was measured, and what its reader cannot see."""
        return in_full(self.text, self.measurements, self.unseen)

    @property
    def doubts(self) -> list[str]:
        """With any, the finding is shown to a clinician, and kept from the model."""
        doubts = list(self.warnings)
        if self.confidence is not None and self.confidence <= DOUBTFUL:
            doubts.append(f"its confidence is only {self.confidence:.2g}")
        if SPECIAL[UNKNOWN] in self.text:
            doubts.append(f"it holds {SPECIAL[UNKNOWN]}, for a word that its specialist does not know")
        return doubts

    @property
    def confidence_kind(self) -> str:
        if self.source == "given":
            return "submitted"
        return "uncalibrated" if self.confidence == self.raw_confidence else "calibrated"


@dataclass(frozen=True)
class TaskDecision:
    task: Task
    probability: float | None = None
    """Of the task's positive decision."""
    source: Literal["tokens", "stated"] | None = None
    """The model's token probabilities, or where it has none, the number that it wrote."""
    raw_probability: float | None = None
    """The model's own, where a calibration has replaced it."""

    @property
    def uncalibrated(self) -> float | None:
        return self.probability if self.raw_probability is None else self.raw_probability

    def is_borderline(self, margin: float) -> bool:
        return self.probability is not None and abs(self.probability - 0.5) <= margin + 1e-12

    @property
    def decision(self) -> str | None:
        return None if self.probability is None else self.task.decision(self.probability >= 0.5)


@dataclass(frozen=True)
class Reason:
    """Why a case goes to a clinician."""

    code: Code
    text: str


@dataclass(frozen=True)
class Review:
    reviewer: str
    at: str
    """ISO 8601, in UTC."""
    decisions: Mapping[str, str]
    note: str
    modified: bool
    """A decision differs from the one proposed."""
    threshold: tuple[float, float] | None = None
    """Before and after, for the one review of a case that may move it."""


@dataclass(frozen=True)
class Withdrawal:
    reviewer: str
    at: str
    """ISO 8601, in UTC."""
    reason: str


@dataclass(frozen=True)
class Outcome:
    """A case's `decisions`, the `findings` and `reasoning` behind them, and any `reasons` to escalate it."""

    id: str
    decisions: tuple[TaskDecision, ...]
    findings: tuple[CaseFinding, ...]
    reasoning: Mapping[str, str]
    """Each step of the chain, by name."""
    uncertainty: Uncertainty
    threshold: float | None = None
    reasons: tuple[Reason, ...] = ()
    cut: tuple[str, ...] = ()
    """The steps that ran into their budget."""
    errors: tuple[str, ...] = ()
    """What could not be read, checked or decided."""
    ablations: Mapping[str, Mapping[str, float | None]] = field(default_factory=dict)
    """For each variant of the evidence, each task's probability."""
    key: int | None = None
    """Its number in the store."""
    reviews: tuple[Review, ...] = ()
    error_chance: float | None = None
    """That a decision is wrong. Under a calibration, the threshold applies to this, not to the total."""

    @property
    def escalated(self) -> bool:
        return bool(self.reasons)

    @property
    def withdrawn(self) -> bool:
        return any(reason.code == "withdrawn" for reason in self.reasons)

    @property
    def forced(self) -> bool:
        """By the case itself. A calibration that left out overruled cases would see too few errors."""
        return any(reason.code not in (*BY_THRESHOLD, *BY_RECORD) for reason in self.reasons)


def outcome_to_json(outcome: Outcome) -> dict[str, Any]:
    """The outcome as `marc case --json` prints it."""
    return vars(outcome) | {
        "decisions": [
            {**vars(each), "task": each.task.name, "decision": each.decision, "definition": vars(each.task)}
            for each in outcome.decisions
        ],
        **{
            name: [vars(each) for each in getattr(outcome, name)]
            for name in ("findings", "reasons", "reviews")
        },
        "uncertainty": vars(outcome.uncertainty),
        "escalated": outcome.escalated,
    }


def outcome_from_json(data: Mapping[str, Any], key: int, reviews: tuple[Review, ...] = ()) -> Outcome:
    """The store keeps the key and the reviews apart from the rest."""
    return Outcome(
        id=data["id"],
        decisions=tuple(
            TaskDecision(
                Task(**each["definition"]), each["probability"], each["source"], each.get("raw_probability")
            )
            for each in data["decisions"]
        ),
        findings=tuple(
            CaseFinding(**{**each, "warnings": tuple(each["warnings"]), "notes": tuple(each["notes"])})
            for each in data["findings"]
        ),
        reasoning=data["reasoning"],
        uncertainty=Uncertainty(**data["uncertainty"]),
        threshold=data["threshold"],
        reasons=tuple(Reason(**each) for each in data["reasons"]),
        cut=tuple(data["cut"]),
        errors=tuple(data["errors"]),
        ablations=data["ablations"],
        key=key,
        reviews=reviews,
        error_chance=data.get("error_chance"),
    )
