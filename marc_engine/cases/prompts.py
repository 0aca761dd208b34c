"""What the language model reads. The instructions come first, then the case, and the task last, so that
all cases share one prefix, and all of a case's tasks share the case and its reasoning."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from marc_engine.cases.case import Case
from marc_engine.cases.outcome import CaseFinding
from marc_engine.cases.tasks import Task
from marc_engine.llm import Message

VERSION = 1
"""Raise it with any change of wording: a threshold that was fitted on other prompts is then refused."""

INSTRUCTIONS = Message(
    "system",
    "You help a clinician to decide on a patient's case. Use medical knowledge and current guidelines, and "
    "only the facts that are given. The findings come from specialists who can be wrong: rely more on a "
    "finding with a higher confidence or weight.",
)
STEPS = {
    "evidence": "the facts that matter most",
    "differential": "what could explain them",
    "conclusion": "what follows for the questions",
}


@dataclass(frozen=True)
class Earlier:
    """One of the patient's earlier cases."""

    date: str | None
    findings: tuple[CaseFinding, ...]
    reviewed: tuple[tuple[str, str], ...]
    """Each question, and a clinician's decision on it. A model's unreviewed decision is no fact."""


def context(case: Case, earlier: Sequence[Earlier]) -> list[str]:
    """Context(C), as lines."""
    facts = {"age": None if case.age is None else f"{case.age:g}", "sex": case.sex, "date": case.date}
    given = [*facts.items(), *case.clinical.items(), ("request", case.request)]
    lines = _section("Patient", (f"{name}: {value}" for name, value in given if value))
    for each in earlier:
        findings = (f"{f.modality.upper()}: {f.full_text}" for f in each.findings if not f.doubts)
        decided = (f"{question} A clinician decided: {decision}" for question, decision in each.reviewed)
        lines += _section(f"Earlier case, {each.date or 'undated'}", [*findings, *decided])
    return lines


def evidence(context: Sequence[str], findings: Sequence[CaseFinding], annotated: bool = True) -> list[str]:
    """Eq. 6: the context, and each finding with its confidence and weight. A lone finding has no weight."""
    lines = []
    for each in findings:
        marks = {"confidence": each.confidence, "weight": each.weight if len(findings) > 1 else None}
        note = ", ".join(f"{name} {value:.2f}" for name, value in marks.items() if value is not None)
        lines.append(f"{each.modality.upper()}{f' ({note})' if note and annotated else ''}: {each.full_text}")
    return [*context, *_section("Findings", lines)]


def identification(context: Sequence[str], task: Task) -> list[Message]:
    """ψ_task, for one candidate."""
    ask = f'Does the request call for an answer to the question "{task.question}" Answer Yes or No.'
    return [INSTRUCTIONS, Message("user", "\n".join([*context, "", ask]))]


def reasoning(evidence: Sequence[str], tasks: Sequence[Task]) -> list[Message]:
    """ψ_reason."""
    steps = "; ".join(f"{name.upper()}, {what}" for name, what in STEPS.items())
    ask = f"Reason in three steps, each one sentence on its own line: {steps}."
    lines = [*evidence, *_section("Questions", (task.question for task in tasks)), "", ask]
    return [INSTRUCTIONS, Message("user", "\n".join(lines))]


def decision(task: Task) -> Message:
    return Message("user", f"{task.question} Answer Yes or No.")


def stated_probability() -> Message:
    return Message("user", "From 0 to 1, what is the probability that the right answer is Yes?")


def _section(title: str, lines: Iterable[str]) -> list[str]:
    """Each text stays on its line, so that it cannot pass for a heading or another finding."""
    listed = [f"- {' '.join(line.split())}" for line in lines]
    return [f"{title}:", *listed] if listed else []
