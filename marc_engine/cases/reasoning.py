"""The language model's two jobs: identifying the tasks (Eq. 2), and deciding them (Eq. 8)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from marc_engine.cases import prompts
from marc_engine.cases.case import Case
from marc_engine.cases.outcome import TaskDecision
from marc_engine.cases.tasks import BUILT_IN, Task, suited
from marc_engine.coroutines import together
from marc_engine.llm import Choice, Completion, Format, Generator, Message, Number, Sampling, Text

YES, NO = "Yes", "No"
ANSWER: Format = ("ANSWER:", Choice("answer", (YES, NO)))
PROBABILITY: Format = ("PROBABILITY:", Number("probability"))
SAMPLING = Sampling(temperature=0, repetition_penalty=1.1)
"""Greedy, so that a case gets the same outcome each time. Probabilities are from before the penalty."""


@dataclass(frozen=True)
class Reasoned:
    chain: Mapping[str, str]
    cut: tuple[str, ...]
    decisions: tuple[TaskDecision, ...]
    ablations: Mapping[str, Mapping[str, float | None]] = field(default_factory=dict)
    error: str | None = None
    """Why the model decided nothing."""


class Reasoner:
    """Serves one case. `exchanges` holds each call's last message and its reply."""

    def __init__(self, generator: Generator, step_tokens: int) -> None:
        self._generator = generator
        self._chain: list[str | Text] = []
        for name in prompts.STEPS:
            self._chain += [("\n" if self._chain else "") + f"{name.upper()}:", Text(name, step_tokens)]
        self.exchanges: list[tuple[str, str]] = []

    async def identify(self, case: Case, context: Sequence[str]) -> tuple[Task, ...]:
        """The case's own tasks; or those that its request calls for; or those that suit its examinations."""
        if case.tasks or not case.request:
            return case.tasks or suited(case.modalities)
        known = tuple(BUILT_IN.values())
        replies = await together(*(self._ask(prompts.identification(context, t), ANSWER) for t in known))
        wanted = (task for task, reply in zip(known, replies, strict=True) if _answer(reply) == YES)
        return tuple(wanted) or candidates(case)

    async def reason(self, evidence: Sequence[str], tasks: Sequence[Task]) -> Reasoned:
        messages = prompts.reasoning(evidence, tasks)
        reply = await self._ask(messages, self._chain)
        messages.append(Message("assistant", reply.text or ""))
        decisions = await together(*(self._decide(messages, task) for task in tasks))
        chain = {name: step.text for name, step in reply.fields.items() if step.text}
        return Reasoned(chain, tuple(name for name in chain if reply.fields[name].cut), tuple(decisions))

    async def _decide(self, reasoned: Sequence[Message], task: Task) -> TaskDecision:
        messages = [*reasoned, prompts.decision(task)]
        reply = await self._ask(messages, ANSWER)
        if (answer := _answer(reply)) is None:
            return TaskDecision(task)
        mass = reply.fields["answer"].probabilities
        if mass and (total := mass[YES] + mass[NO]) > 0:
            return TaskDecision(task, mass[YES] / total, "tokens")

        messages += [Message("assistant", reply.text or ""), prompts.stated_probability()]
        number = (await self._ask(messages, PROBABILITY)).fields.get("probability")
        if number is None or (float(number.text) >= 0.5) != (answer == YES):
            return TaskDecision(task)
        return TaskDecision(task, float(number.text), "stated")

    async def _ask(self, messages: Sequence[Message], reply: Format) -> Completion:
        completion = await self._generator.chat(messages, reply, SAMPLING)
        self.exchanges.append((messages[-1].content, completion.text or ""))
        return completion


def candidates(case: Case) -> tuple[Task, ...]:
    """A case's tasks, where the model has identified none."""
    return case.tasks or suited(case.modalities) or tuple(BUILT_IN.values())


def _answer(reply: Completion) -> str | None:
    return reply.fields["answer"].text if "answer" in reply.fields else None
