"""marc-engine: a trace through its scheduler, plain `generate`, or real questions as in `marc run`."""

import itertools
import random
from collections.abc import Sequence
from contextvars import ContextVar
from importlib.metadata import version
from tempfile import TemporaryDirectory
from typing import Any

from bench.drivers import Settings, Terms
from marc_engine import panel, runs
from marc_engine.bench.cost import Prices
from marc_engine.bench.machine import Rates, measure_rates
from marc_engine.bench.subject import Subject
from marc_engine.bench.workload import TraceCall, play
from marc_engine.coroutines import run_blocking, together
from marc_engine.llm import Completion, Format, Message, Sampling
from marc_engine.llm.engine import Engine
from marc_engine.llm.formats import labels_and_fields
from marc_engine.panel.specialist import Agent
from marc_engine.questions import Question, read_questions


class OurDriver:
    def __init__(self, weights: str, terms: Terms, settings: Settings) -> None:
        self.engine = Subject(
            weights,
            device="cpu",
            dtype=terms.dtype,
            quantize=f"int{terms.bits}" if terms.bits else None,
            threads=len(terms.cores),
            kv_tokens=terms.kv_tokens,
            without=() if settings["speculation"] else ("speculation",),
        ).load()
        self.version = f"{version('marc-engine')}, {self.engine.info.kernels}"
        self.recorder: Any = ChatRecorder(self.engine)

    def run(self, calls: Sequence[TraceCall]) -> list[list[int]]:
        if calls[0].stage == "plain":
            prompts = [call.prompt for call in calls]
            completions = self.engine.generate(prompts, max_tokens=calls[0].max_tokens, ignore_eos=True)
        else:
            completions = play(self.engine, calls).completions
        return [completion.token_ids for completion in completions]

    def sweep(self, file: str, mode: str, questions: int, seed: int) -> int:
        """The call behind `marc run`, from reading the file to the last commit. Returns the tokens drawn."""
        recorder, info, before = self.recorder, self.engine.info, self.engine.stats.output_tokens

        class Loaded(runs.Model):
            def load(self, leave_gb: float = 0) -> Any:
                return recorder

        with TemporaryDirectory() as folder:
            selection = runs.Selection([file], sample=questions, sample_seed=seed)
            model = Loaded(info.model, "cpu", info.dtype, quantize=info.quantize)
            tally = runs.sweep(folder, selection, model, panel.Settings(mode=mode))
        if tally.finished_now != questions or tally.failed_now:
            raise RuntimeError(
                f"of {questions} questions, {tally.finished_now - tally.failed_now} were answered"
            )
        return self.engine.stats.output_tokens - before

    def recorded(self) -> tuple[list[TraceCall], list[list[int]]]:
        return self.recorder.trace()

    def read_letters(self, file: str, count: int) -> tuple[Any, Any, Any]:
        """For each of a sample of questions: one specialist's letter probabilities, its prompt, and the
        tokens that spell each letter.
        """
        questions = [each for each in read_questions(file) if isinstance(each, Question)]
        questions, settings = random.Random(0).sample(questions, count), panel.Settings(mode="fast")
        role, encode = settings.prompts.specialists[0], self.engine.tokenizer.encode_continuation
        agents = [Agent(self.recorder, None, settings, role, each, None) for each in questions]
        read = run_blocking(together(*(agent.read_letters() for agent in agents)))
        masses = [(each.letters_before or {}).values() for each in read]
        return (
            [[mass / sum(each) for mass in each] for each in masses],
            [call.prompt for call in self.recorded()[0]],
            [
                [[encode(lead + letter)[0] for lead in (" ", "")] for letter in each.letters]
                for each in questions
            ],
        )

    def facts(self) -> tuple[Prices, int]:
        return Prices.of(self.engine), self.engine.info.weight_bytes

    def rates(self) -> Rates:
        return measure_rates(self.engine)


class ChatRecorder:
    """An engine that records its chats, and which of them waited for which."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._chats: dict[int, tuple[Sequence[Message], Format, Sampling, int | None, Completion]] = {}
        self._started = itertools.count()
        self._last: ContextVar[int | None] = ContextVar("last", default=None)  # new tasks inherit it

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    async def chat(self, messages: Sequence[Message], reply: Format, sampling: Sampling) -> Completion:
        index = next(self._started)
        completion = await self._engine.chat(messages, reply, sampling)
        self._chats[index] = messages, reply, sampling, self._last.get(), completion
        self._last.set(index)
        return completion

    def trace(self) -> tuple[list[TraceCall], list[list[int]]]:
        """The calls, in the order that they began, and their tokens. A reply's first label joins its prompt.

        Prompts are encoded only now, so that the timed sweep does not pay for it.
        """
        tokenizer, calls, outputs = self._engine.tokenizer, [], []
        for _, (messages, reply, sampling, parent, completion) in sorted(self._chats.items()):
            label = tokenizer.encode_continuation(labels_and_fields(reply)[0][0])
            prompt, tokens = tokenizer.encode_chat(messages) + label, completion.token_ids[len(label) :]
            calls.append(
                TraceCall(prompt, len(tokens), sampling.temperature, "chat", 0, parent, sampling.top_p)
            )
            outputs.append(tokens)
        return calls, outputs
