"""marc-engine: a trace through its scheduler, plain `generate`, or real questions as in `marc run`."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import replace
from importlib.metadata import version
from tempfile import TemporaryDirectory
from typing import Any

from bench.drivers import Settings, Terms
from marc_engine import runs
from marc_engine.bench.cost import Prices
from marc_engine.bench.machine import Rates, measure_rates
from marc_engine.bench.subject import Subject
from marc_engine.bench.workload import TraceCall, play
from marc_engine.llm import Completion, Format, Message, Sampling
from marc_engine.llm.engine import Engine


class OurDriver:
    def __init__(self, weights: str, terms: Terms, settings: Settings) -> None:
        self.engine = Subject(
            weights,
            device="cpu",
            dtype=terms.dtype,
            quantize="int8" if terms.quantized else None,
            threads=len(terms.cores),
            kv_tokens=terms.kv_tokens,
            without=() if settings["speculation"] else ("speculation",),
        ).load()
        self.version = f"{version('marc-engine')}, {self.engine.info.kernels}"
        self.recorder = ChatRecorder(self.engine)

    def run(self, calls: Sequence[TraceCall]) -> list[list[int]]:
        if calls[0].stage == "plain":
            prompts = [call.prompt for call in calls]
            completions = self.engine.generate(prompts, max_tokens=calls[0].max_tokens, ignore_eos=True)
        else:
            completions = play(self.engine, calls).completions
        return [completion.token_ids for completion in completions]

    def sweep(self, file: str, questions: int) -> int:
        """The call behind `marc run`, from reading the file to the last commit. Returns the tokens drawn."""
        recorder, info, before = self.recorder, self.engine.info, self.engine.stats.output_tokens

        class Loaded(runs.Model):
            def load(self) -> Any:
                return recorder

        with TemporaryDirectory() as folder:
            tally = runs.sweep(
                folder, runs.Selection([file], limit=questions), Loaded(info.model, "cpu", info.dtype)
            )
        if tally.finished_now != questions or tally.failed_now:
            raise RuntimeError(
                f"of {questions} questions, {tally.finished_now - tally.failed_now} were answered"
            )
        return self.engine.stats.output_tokens - before

    def swept_calls(self) -> list[TraceCall]:
        return self.recorder.trace()

    def facts(self) -> tuple[Prices, int]:
        return Prices.of(self.engine), self.engine.info.weight_bytes

    def rates(self) -> Rates:
        return measure_rates(self.engine)


class ChatRecorder:
    """An engine that records its chats, and which of them waited for which."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._chats: list[tuple[Sequence[Message], TraceCall]] = []
        self._last: ContextVar[int | None] = ContextVar("last", default=None)  # new tasks inherit it

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    async def chat(
        self, messages: Sequence[Message], reply: Format | None = None, sampling: Sampling | None = None
    ) -> Completion:
        completion = await self._engine.chat(messages, reply, sampling)
        used, tokens = sampling or Sampling(), len(completion.token_ids)
        call = TraceCall([], tokens, used.temperature, "chat", 0, parent=self._last.get(), top_p=used.top_p)
        self._chats.append((messages, call))
        self._last.set(len(self._chats) - 1)
        return completion

    def trace(self) -> list[TraceCall]:
        """Prompts are encoded only now, so that the timed sweep does not pay for it."""
        encode = self._engine.tokenizer.encode_chat
        return [replace(call, prompt=encode(messages)) for messages, call in self._chats]
