"""The language model's two jobs: identifying the tasks (Eq. 2), and deciding them (Eq. 8)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from math import prod, sqrt

from marc_engine.cases import prompts
from marc_engine.cases.case import Case
from marc_engine.cases.outcome import TaskDecision
from marc_engine.cases.prompts import INSTRUCTIONS, LETTERS, NO, YES
from marc_engine.cases.tasks import BUILT_IN, Task, suited
from marc_engine.coroutines import together
from marc_engine.llm import Choice, Completion, Format, Generator, Message, Number, Sampling, Text

ROTATIONS = ((YES, NO), (NO, YES))
"""A model leans toward one word, or one letter. It answers by letter, in both orders, so that both cancel."""
FLOOR = 1e-12
"""An endpoint gives no probability to a letter that is not among its likeliest tokens."""
PROBABILITY: Format = ("PROBABILITY:", Number("probability"))
SAMPLING = Sampling(temperature=0)
"""Greedy, so that a case gets the same outcome each time. A repetition penalty would garble its terms."""


@dataclass(frozen=True)
class Reasoned:
    chain: Mapping[str, str]
    cut: tuple[str, ...]
    decisions: tuple[TaskDecision, ...]
    ablations: Mapping[str, Mapping[str, float | None]] = field(default_factory=dict)
    error: str | None = None
    """Why the model decided nothing."""


@dataclass(frozen=True)
class _Answered:
    """One rotation of a question."""

    chat: tuple[Message, ...]
    answer: str | None
    mass: Mapping[str, float] | None
    """The probabilities of Yes and No."""


class Reasoner:
    """Serves one case. `exchanges` holds each call's last message and its reply."""

    def __init__(self, generator: Generator, step_tokens: int) -> None:
        self._generator = generator
        self._chain: list[str | Text] = []
        for name in prompts.STEPS if step_tokens else ():
            self._chain += [("\n" if self._chain else "") + f"{name.upper()}:", Text(name, step_tokens)]
        self.exchanges: list[tuple[str, str]] = []

    async def identify(self, case: Case, context: Sequence[str]) -> tuple[Task, ...]:
        """The case's own tasks; or those that its request calls for; or those that suit its examinations."""
        if case.tasks or not case.request:
            return case.tasks or suited(case.modalities)

        async def is_wanted(task: Task) -> bool:
            rotations = await self._rotate([INSTRUCTIONS], context, prompts.identification(task))
            chance = _probability(rotations)
            return any(each.answer == YES for each in rotations) if chance is None else chance >= 0.5

        known = tuple(BUILT_IN.values())
        return tuple(compress(known, await together(*map(is_wanted, known)))) or candidates(case)

    async def reason(self, evidence: Sequence[str], tasks: Sequence[Task]) -> Reasoned:
        """With no budget for its steps, the model decides straight from the evidence."""
        chat, steps = [INSTRUCTIONS], {}
        if self._chain:
            chat.append(prompts.reasoning(evidence, tasks))
            reply = await self._ask(chat, self._chain)
            chat.append(Message("assistant", reply.text or ""))
            evidence, steps = (), {name: step for name, step in reply.fields.items() if step.text}
        decisions = await together(*(self._decide(chat, evidence, task) for task in tasks))
        cut = tuple(name for name, step in steps.items() if step.cut)
        return Reasoned({name: step.text for name, step in steps.items()}, cut, tuple(decisions))

    async def _decide(self, chat: Sequence[Message], evidence: Sequence[str], task: Task) -> TaskDecision:
        first, second = await self._rotate(chat, evidence, task.question)
        if (probability := _probability([first, second])) is not None:
            return TaskDecision(task, probability, "tokens")
        if first.answer is None or first.answer != second.answer:
            return TaskDecision(task)
        stated = await self._ask([*first.chat, prompts.stated_probability()], PROBABILITY)
        number = stated.fields.get("probability")
        if number is None or (float(number.text) >= 0.5) != (first.answer == YES):
            return TaskDecision(task)
        return TaskDecision(task, float(number.text), "stated")

    async def _rotate(
        self, chat: Sequence[Message], evidence: Sequence[str], question: str
    ) -> list[_Answered]:
        async def ask(answers: tuple[str, str]) -> _Answered:
            messages = [*chat, prompts.choice(evidence, question, answers)]
            reply = await self._ask(messages, ("ANSWER:", Choice("answer", LETTERS, answers)))
            messages.append(Message("assistant", reply.text or ""))
            if (letter := reply.fields.get("answer")) is None:
                return _Answered(tuple(messages), None, None)
            meaning, odds = dict(zip(LETTERS, answers, strict=True)), letter.probabilities
            mass = {meaning[each]: odds[each] for each in LETTERS} if odds and any(odds.values()) else None
            return _Answered(tuple(messages), meaning[letter.text], mass)

        return await together(*map(ask, ROTATIONS))

    async def _ask(self, messages: Sequence[Message], reply: Format) -> Completion:
        completion = await self._generator.chat(messages, reply, SAMPLING)
        self.exchanges.append((messages[-1].content, completion.text or ""))
        return completion


def candidates(case: Case) -> tuple[Task, ...]:
    """A case's tasks, where the model has identified none."""
    return case.tasks or suited(case.modalities) or tuple(BUILT_IN.values())


def _probability(rotations: Sequence[_Answered]) -> float | None:
    """Of Yes, at the mean of the two rotations' log odds."""
    masses = [each.mass for each in rotations if each.mass]
    if len(masses) < len(rotations):
        return None
    yes, no = (sqrt(prod(max(each[answer], FLOOR) for each in masses)) for answer in (YES, NO))
    return yes / (yes + no)
