"""What the panel concludes about a question, with the evidence for it. `None` always means missing."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Protocol

from marc_engine.panel_settings import Mode

Reason = Literal[
    "no_answer", "no_confidence", "tie", "unverified", "uncalibrated", "out_of_scope", "risk", "threshold"
]


class Asked(Protocol):
    """What scoring reads of a question. A `Question` has it, and so does its `Verdict`."""

    @property
    def options(self) -> tuple[str, ...]: ...

    @property
    def subject(self) -> str | None: ...

    @property
    def kind(self) -> str: ...

    @property
    def has_images(self) -> bool: ...


@dataclass(frozen=True)
class Passage:
    source: str
    """Its file in the corpus, and the line or row on which it starts."""
    text: str


@dataclass(frozen=True)
class Check:
    """One verification question, answered without the explanation and with it."""

    question: str
    independent: str | None = None
    reference: str | None = None
    consistent: bool | None = None
    """None for a check that does not count: one that is empty or repeats an earlier one."""
    entailment: float | None = None
    """Where an entailment model judges consistency: the chance that either answer follows from the other."""
    passages: tuple[Passage, ...] = ()
    """What a corpus holds on the question, the best match first."""
    evidence: str | None = None
    """The answer from those passages."""
    contradiction: float | None = None
    """The chance that `evidence` contradicts `reference`. None unless a passage bears `evidence` out."""


@dataclass(frozen=True)
class Specialist:
    """One specialist's evidence, and the scores that `judge` draws from it.

    Args:
        specialty: Its role on the panel.
        answer: As `Verdict.answer`. In `fast` mode, the likeliest letter.
        confidence: The confidence that the specialist stated, C⁽⁰⁾ in the paper.
        reply: What it wrote. In `fast` mode, only a reply that gave no readable letter.
        explanation: The part of the reply that is verified.
        letters_before: Each letter's probability before any reasoning, but after `fast` mode's thinking.
            Their sum is the mass on valid letters.
        letters_at_answer: The same, where the reply gives its answer.
        order: Where options are rotated, their letters as shown for `letters_before`, which is mapped back.
        checks: The questions that verify its explanation, with their answers.
        cut: The free fields, and any thought, that ran into their budget.
        inconsistency: The share of its checks whose answers disagree.
        contradicted: Of the checks that a corpus could answer, the share that contradict the explanation.
        s_score: Its confidence after verification.
        checked: Of the checks that it was to make, the share that count.
        thinking: Its thought before it answered. In `fast` mode, that names the options as in `order`.
        model: On a panel of several models, the name of the one that played it.
        same_as: The answer that stands for all that agree with its own. None where the answer is one letter.
    """

    specialty: str
    answer: str | None = None
    confidence: float | None = None
    reply: str | None = None
    explanation: str | None = None
    letters_before: dict[str, float] | None = None
    letters_at_answer: dict[str, float] | None = None
    order: str | None = None
    checks: tuple[Check, ...] = ()
    cut: tuple[str, ...] = ()
    inconsistency: float | None = None
    contradicted: float | None = None
    s_score: float | None = None
    checked: float | None = None
    thinking: str | None = None
    model: str | None = None
    same_as: str | None = None

    @property
    def title(self) -> str:
        """What tells it from the others on its panel, to start a sentence."""
        name = self.specialty[:1].upper() + self.specialty[1:]
        return f"{name} ({self.model})" if self.model else name


@dataclass(frozen=True)
class Stage:
    """A specialist's evidence so far, just after the step that `name` gives."""

    name: Literal["letters", "diagnosis", "checks"]
    specialist: Specialist


@dataclass(frozen=True)
class Decision:
    answer: str | None = None
    confidence: float | None = None


@dataclass(frozen=True)
class Configs:
    """The paper's four configurations.

    One that the mode does not compute is None. One that it computes, but for which this question gave
    no evidence, is a `Decision` with neither answer nor confidence.
    """

    c1: Decision | None = None
    """The first specialist alone, with its stated confidence."""
    c2: Decision | None = None
    """The first specialist alone, with its S-score."""
    c3: Decision | None = None
    """The panel, fused by stated confidence."""
    c4: Decision | None = None
    """The panel, fused by S-score."""


@dataclass(frozen=True)
class Verdict:
    answer: str | None
    """By `kind`: a letter, letters as in "AC", a number as in "25.2 mL/min", or a short text."""
    confidence: float | None
    """From 0 to 1. Unless `calibrated`, it is not the chance that the answer is right."""
    deferred: bool
    """A person should decide, for the `reasons` given."""
    specialists: tuple[Specialist, ...]
    configs: Configs
    mode: Mode
    """Under `auto`, the one that decided: `fast` or `full`."""
    options: tuple[str, ...]
    calibrated: bool = False
    answer_set: tuple[str, ...] | None = None
    """From a calibrator with a coverage: the letters that it cannot rule out, the likeliest first."""
    reasons: tuple[Reason, ...] = ()
    """Why it is deferred; empty if it is not. `explain` puts them in words."""
    threshold: float | None = None
    """The confidence that it needed in order to pass. None where no confidence would."""
    subject: str | None = field(default=None, compare=False)
    """The question's, by which a calibrator knows whether it applies."""
    kind: str = "choice"
    """The question's."""
    has_images: bool = False
    """Whether the question has any."""


def verdict_to_json(verdict: Verdict) -> dict[str, Any]:
    """The verdict as data for `json.dumps`, under the names of its fields."""
    return asdict(verdict)


def verdict_from_json(data: Mapping[str, Any]) -> Verdict:
    """The verdict in `data`, which `verdict_to_json` gave."""
    configs = {name: None if value is None else Decision(**value) for name, value in data["configs"].items()}
    return Verdict(
        answer=data["answer"],
        confidence=data["confidence"],
        deferred=data["deferred"],
        specialists=tuple(map(specialist_from_json, data["specialists"])),
        configs=Configs(**configs),
        mode=data["mode"],
        options=tuple(data["options"]),
        calibrated=data["calibrated"],
        answer_set=None if data["answer_set"] is None else tuple(data["answer_set"]),
        reasons=tuple(data["reasons"]) if "reasons" in data else implied_reasons(data),
        threshold=data.get("threshold"),
        subject=data.get("subject"),
        kind=data.get("kind", "choice"),
        has_images=data.get("has_images", False),
    )


def implied_reasons(stored: Mapping[str, Any]) -> tuple[Reason, ...]:
    """Those of a verdict that release 0.1 stored. It deferred for no others."""
    if not stored["deferred"]:
        return ()
    if stored["confidence"] is None:
        return ("no_answer",) if stored["answer"] is None else ("no_confidence",)
    return ("threshold",)


def specialist_from_json(data: Mapping[str, Any]) -> Specialist:
    checks = tuple(
        Check(**{**check, "passages": tuple(Passage(**each) for each in check["passages"])})
        for check in data["checks"]
    )
    return Specialist(**{**data, "checks": checks, "cut": tuple(data["cut"])})
