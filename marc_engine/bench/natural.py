"""Benchmarks on real questions, through the panel, with formats on and replies of natural length."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from marc_engine.bench.subject import Subject
from marc_engine.coroutines import run_blocking, together
from marc_engine.errors import InputError
from marc_engine.llm.device import resolve
from marc_engine.llm.stats import Stats
from marc_engine.markdown import markdown
from marc_engine.panel import Panel, Verdict
from marc_engine.questions import Question, read_questions

QUESTIONS = 8


@dataclass(frozen=True)
class Invocation:
    """A new engine's answers to the questions."""

    seconds: float
    stats: Stats
    verdicts: list[Verdict]

    @classmethod
    def run(cls, subject: Subject, questions: Sequence[Question], mode: str, *, alone: bool) -> "Invocation":
        engine = subject.load()
        panel = Panel(engine, mode=mode, rotate=False)
        start = time.perf_counter()
        if alone:
            verdicts = [panel.ask(each.question, each.options) for each in questions]
        else:
            verdicts = run_blocking(together(*(panel.consult(each) for each in questions)))
        return cls(time.perf_counter() - start, engine.stats, verdicts)


def _first_questions(file: str, count: int | None) -> list[Question]:
    readable = (row for row in read_questions(file) if isinstance(row, Question))
    if questions := list(islice(readable, count or QUESTIONS)):
        return questions
    raise InputError(f"{file} holds no question that can be read")


@dataclass(frozen=True)
class VerdictChange:
    """How one invocation differs from another."""

    cause: str
    answers: int
    verdicts: int
    """Those that differ in anything: a word of a reply, or a digit of a probability."""
    seconds: float
    tokens_per_second: float
    replayed_share: float

    @classmethod
    def between(cls, base: Invocation, other: Invocation, cause: str) -> "VerdictChange":
        pairs = list(zip(base.verdicts, other.verdicts, strict=True))
        return cls(
            cause,
            answers=sum(a.answer != b.answer for a, b in pairs),
            verdicts=sum(a != b for a, b in pairs),
            seconds=other.seconds,
            tokens_per_second=other.stats.output_tokens / other.seconds,
            replayed_share=other.stats.replayed_steps / other.stats.steps,
        )


@dataclass(frozen=True)
class VerdictChanges:
    model: str
    mode: str
    questions: int
    changes: list[VerdictChange]
    """Each against the first."""

    def __str__(self) -> str:
        header = ["", "Answers changed", "Verdicts changed", "Seconds", "Tokens/s", "Steps replayed"]
        rows = (
            [
                *(c.cause, str(c.answers), str(c.verdicts), f"{c.seconds:.1f}"),
                *(f"{c.tokens_per_second:,.0f}", f"{c.replayed_share:.0%}"),
            ]
            for c in self.changes
        )
        return f"{self.model}, {self.questions} questions in {self.mode} mode.\n\n{markdown(header, rows)}"


def changes(subject: Subject, file: str, count: int | None, mode: str) -> VerdictChanges:
    """The answers in one batch, against those of each question alone and of each quantization."""
    asked = [subject.quantize] if subject.quantize else []
    questions, subject = _first_questions(file, count), replace(subject, quantize=None)
    base = Invocation.run(subject, questions, mode, alone=False)
    invocations = {"in one batch": base, "each alone": Invocation.run(subject, questions, mode, alone=True)}
    on_cpu = resolve(subject.device, subject.dtype)[0] == "cpu"
    for name in asked or (("int8", "int4") if on_cpu else ("fp8", "int4")):
        invocations[name] = Invocation.run(replace(subject, quantize=name), questions, mode, alone=False)
    found = [VerdictChange.between(base, other, cause) for cause, other in invocations.items()]
    return VerdictChanges(subject.model, mode, len(questions), found)


@dataclass(frozen=True)
class Speculation:
    model: str
    questions: int
    seconds: float
    seconds_without: float
    gain: float
    output_tokens: int
    drafted_tokens: int
    accepted_tokens: int
    verdicts_changed: int

    def __str__(self) -> str:
        return (
            f"{self.model}, {self.questions} questions, each alone: {self.seconds / self.questions:.2f} s a "
            f"question with speculation and {self.seconds_without / self.questions:.2f} s without, a gain of "
            f"{self.gain:.2f}.\nOf {self.output_tokens:,} output tokens, {self.accepted_tokens:,} came from "
            f"{self.drafted_tokens:,} drafted ones. Verdicts changed: {self.verdicts_changed}."
        )


def speculation(subject: Subject, file: str, count: int | None, mode: str) -> Speculation:
    questions = _first_questions(file, count)
    on = Invocation.run(subject, questions, mode, alone=True)
    off = Invocation.run(subject.lacking("speculation"), questions, mode, alone=True)
    return Speculation(
        model=subject.model,
        questions=len(questions),
        seconds=on.seconds,
        seconds_without=off.seconds,
        gain=off.seconds / on.seconds,
        output_tokens=on.stats.output_tokens,
        drafted_tokens=on.stats.drafted_tokens,
        accepted_tokens=on.stats.accepted_tokens,
        verdicts_changed=VerdictChange.between(off, on, "speculation").verdicts,
    )
