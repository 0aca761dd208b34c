"""What the language model reads. The instructions come first, then the case, and the task last, so that
all cases share one prefix, and all of a case's tasks share the case and its reasoning."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from marc_engine.cases.case import Case
from marc_engine.cases.outcome import CaseFinding
from marc_engine.cases.tasks import Task
from marc_engine.llm import Message

VERSION = 2
"""Raise it with any change of wording: a threshold that was fitted on other prompts is then refused."""

STEPS = ("evidence", "interpretation", "conclusion")
"""Asked for a differential, a small model invents a disease for the healthy, and then believes in it."""
INSTRUCTIONS = Message(
    "system",
    "You help a clinician to decide on a patient's case, from the facts that are given. Do not speculate "
    "about what they do not show. The findings come from specialists: where they disagree, rely more on the "
    "one with the higher confidence or weight. When asked to reason, write three short sentences: EVIDENCE, "
    "what the specialists found; INTERPRETATION, what that means; CONCLUSION, the answer.",
)
YES, NO = "Yes", "No"
LETTERS = ("A", "B")


@dataclass(frozen=True)
class Earlier:
    """One of the patient's earlier cases."""

    date: str | None
    findings: tuple[CaseFinding, ...]
    reviewed: tuple[tuple[str, str], ...]
    """Each question, and a clinician's decision on it. A model's unreviewed decision is no fact."""


def context(case: Case, earlier: Sequence[Earlier]) -> list[str]:
    """Context(C), as lines. The date is there only if something else may be dated."""
    date = case.date if earlier or case.clinical or case.request else None
    facts = {"age": None if case.age is None else f"{case.age:g}", "sex": case.sex, "date": date}
    given = [*facts.items(), *case.clinical.items(), ("request", case.request)]
    lines = _section("Patient", (f"{name}: {value}" for name, value in given if value))
    for each in earlier:
        findings = (f"{f.modality.upper()}: {_told(f)}" for f in each.findings if not f.doubts)
        decided = (f"{question} A clinician decided: {decision}" for question, decision in each.reviewed)
        lines += _section(f"Earlier case, {each.date or 'undated'}", [*findings, *decided])
    return lines


def evidence(context: Sequence[str], findings: Sequence[CaseFinding], annotated: bool = True) -> list[str]:
    """Eq. 6: the context, and each finding with its confidence and weight. A lone finding has no weight."""
    lines = []
    for each in findings:
        marks = {"confidence": each.confidence, "weight": each.weight if len(findings) > 1 else None}
        note = ", ".join(f"{name} {value:.2f}" for name, value in marks.items() if value is not None)
        lines.append(f"{each.modality.upper()}: {_told(each)}{f' ({note})' if note and annotated else ''}")
    return [*context, *_section("Findings", lines)]


def identification(task: Task) -> str:
    """ψ_task, for one candidate."""
    return f'Does the request call for an answer to the question "{task.question}"'


def reasoning(evidence: Sequence[str], tasks: Sequence[Task]) -> Message:
    """ψ_reason."""
    questions = (" ".join(task.question.split()) for task in tasks)
    return Message("user", "\n".join([*evidence, "", *questions, "Reason briefly."]))


def choice(evidence: Sequence[str], question: str, answers: Sequence[str]) -> Message:
    """A question with lettered answers. It has no `evidence` where an earlier message holds that."""
    options = (f"{letter}. {answer}" for letter, answer in zip(LETTERS, answers, strict=True))
    return Message("user", "\n".join([*evidence, "", question, *options]).lstrip())


def stated_probability() -> Message:
    return Message("user", "From 0 to 1, what is the probability that the right answer is Yes?")


def _told(finding: CaseFinding) -> str:
    """The measurements beside a trained specialist's text are for the clinician. Shown those of 12 normal
    ECGs, SmolLM3-3B called a normal interval prolonged in half."""
    return (replace(finding, measurements="") if finding.source == "specialist" else finding).full_text


def _section(title: str, lines: Iterable[str]) -> list[str]:
    """Each text stays on its line, so that it cannot pass for a heading or another finding."""
    listed = [f"- {' '.join(line.split())}" for line in lines]
    return [f"{title}:", *listed] if listed else []
