"""What the panel concludes about a question, with the evidence for it. `None` always means missing."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

Mode = Literal["full", "vote", "fast"]
"""`full` reasons and verifies, `vote` only reasons, and `fast` only reads letter probabilities."""


@dataclass(frozen=True)
class Check:
    """One verification question, answered without the explanation and with it."""

    question: str
    independent: str | None = None
    reference: str | None = None
    consistent: bool | None = None
    """None for a check that does not count: one that is empty or repeats an earlier one."""


@dataclass(frozen=True)
class Specialist:
    """One specialist's evidence, and the scores that `judge` draws from it."""

    specialty: str
    answer: str | None = None
    """An option's letter. In `fast` mode, the likeliest one."""
    confidence: float | None = None
    """The confidence that the specialist stated, C⁽⁰⁾ in the paper."""
    reply: str | None = None
    explanation: str | None = None
    """The part of the reply that is verified."""
    letters_before: dict[str, float] | None = None
    """Each letter's probability before any reasoning. Their sum is the mass on valid letters."""
    letters_at_answer: dict[str, float] | None = None
    """The same, where the reply gives its answer."""
    checks: tuple[Check, ...] = ()
    cut: tuple[str, ...] = ()
    """The free fields that ran into their budget."""
    inconsistency: float | None = None
    s_score: float | None = None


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
    """C4's letter in `full` mode, C3's in `vote`, and the likeliest over the panel in `fast`."""
    confidence: float | None
    """From 0 to 1, and uncalibrated: it is not the chance that the answer is right."""
    deferred: bool
    """The confidence is missing or under the threshold, so a person should decide."""
    specialists: tuple[Specialist, ...]
    configs: Configs
    mode: Mode
    options: tuple[str, ...]


def verdict_to_json(verdict: Verdict) -> dict[str, Any]:
    """The verdict as data for `json.dumps`, under the names of its fields."""
    return asdict(verdict)


def verdict_from_json(data: Mapping[str, Any]) -> Verdict:
    configs = {name: None if value is None else Decision(**value) for name, value in data["configs"].items()}
    return Verdict(
        answer=data["answer"],
        confidence=data["confidence"],
        deferred=data["deferred"],
        specialists=tuple(map(specialist_from_json, data["specialists"])),
        configs=Configs(**configs),
        mode=data["mode"],
        options=tuple(data["options"]),
    )


def specialist_from_json(data: Mapping[str, Any]) -> Specialist:
    checks = tuple(Check(**check) for check in data["checks"])
    return Specialist(**{**data, "checks": checks, "cut": tuple(data["cut"])})
