"""One question before the panel, and `/v1/panel`'s account of it."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import asdict
from typing import Any

from marc_engine.errors import PromptTooLongError
from marc_engine.llm import Completion, Generator, Message
from marc_engine.panel import Mode, Settings, Stage, Verdict, notice
from marc_engine.questions import Question
from marc_engine.server.errors import ApiError
from marc_engine.server.responses import Events
from marc_engine.server.service import PANEL, Consulted, Service
from marc_engine.server.shapes import Head, PanelVerdict, Usage, grounds, new_head, usage


class Consultation:
    """`mode`, `seed` and `thinking` take the place of the server's."""

    def __init__(
        self,
        service: Service,
        question: Question,
        *,
        mode: Mode | None = None,
        seed: int | None = None,
        thinking: int | None = None,
        head: Head | None = None,
    ) -> None:
        self._service, self._question = service, question
        settings = service.settings
        if mode not in (None, settings.mode):
            if settings.calibrator:
                raise ApiError(
                    400, f"mode must be {settings.mode}, which the calibrator was fitted in", "mode"
                )
            settings = settings.with_mode(mode)
        settings.require_kind(question.kind)
        changed = {} if seed is None else {"seed": seed}
        if thinking is not None and thinking != settings.thinking:
            service.limits.check_reply("thinking", thinking)
            changed["thinking"] = thinking
        self._settings = Settings(**vars(settings) | changed) if changed else settings
        self.head = head or new_head("panel", PANEL)
        self.usage: Usage | None = None

    async def whole(self) -> PanelVerdict:
        *_, verdict = [step async for step in self.steps()]
        assert isinstance(verdict, Verdict)
        return self._reply(verdict)

    async def events(self) -> Events:
        async with aclosing(self.steps()) as steps:
            async for step in steps:
                if isinstance(step, Verdict):
                    yield self._reply(step)
                else:
                    stage = {
                        "stage": step.name,
                        "mode": self._settings.mode,
                        "specialist": asdict(step.specialist),
                    }
                    yield {**self.head, "object": "panel.stage", **stage}

    async def steps(self) -> AsyncGenerator[Stage | Verdict]:
        """Each stage as it ends, and then the verdict."""
        service = self._service
        with service.admit(service.panel_size) as generator:
            await asyncio.to_thread(self._check_length)
            completions: list[Completion] = []
            stages: asyncio.Queue[Stage | None] = asyncio.Queue()
            panel = service.panel(generator, self._settings, lambda each: _Metered(each, completions))
            task = asyncio.create_task(panel.consult(self._question, on_stage=stages.put_nowait))
            task.add_done_callback(lambda _: stages.put_nowait(None))
            try:
                while stage := await stages.get():
                    yield stage
                verdict = task.result()
            finally:
                task.cancel()
                await asyncio.gather(task, return_exceptions=True)
        self.usage = usage(completions) if service.is_local else None
        asked = self._question
        for hook in service.on_verdict:
            await hook(Consulted(self.head["id"], asked.question, verdict, asked.images, asked.unit))
        yield verdict

    def _check_length(self) -> None:
        """The panel would find this too, but only after encoding a huge question on the event loop."""
        for engine in self._service.engines.values():
            text = "\n".join((self._question.question, *self._question.options))
            tokens, context = len(engine.encode_chat([Message("user", text)])), engine.info.context
            if tokens > context:
                raise PromptTooLongError(f"the question is too long: {tokens:,} tokens exceed {context:,}")

    def _reply(self, verdict: Verdict) -> PanelVerdict:
        return {
            **self.head,
            "object": "panel.verdict",
            "verdict": verdict,
            "grounds": grounds(verdict),
            "notice": notice(verdict.calibrated),
            "usage": self.usage,
        }


class _Metered:
    """A generator that keeps its completions."""

    def __init__(self, generator: Generator, completions: list[Completion]) -> None:
        self._generator, self.concurrency = generator, generator.concurrency
        self._completions = completions

    async def chat(self, *arguments: Any, **keywords: Any) -> Completion:
        completion = await self._generator.chat(*arguments, **keywords)
        self._completions.append(completion)
        return completion
