"""One engine that answers questions. The same class runs in the sweep's process and as a Ray actor."""

import platform
from dataclasses import asdict
from typing import Any, Protocol

from marc_engine.errors import InputError, ModelError
from marc_engine.llm.factory import Model
from marc_engine.panel import Panel, Settings
from marc_engine.questions import Question
from marc_engine.runs.rows import VerdictRow, pack


class WorkerLostError(ModelError):
    """A worker's process or machine is gone, and the questions that it held are unanswered."""


class Worker(Protocol):
    async def describe(self) -> dict[str, Any]:
        """The engine's settings, with `revision`, `concurrency` in questions, and if local, `dtype`."""

    async def answer(self, question: Question) -> VerdictRow:
        """A fault of this question alone is a row with an error; one of the model is raised."""


class PanelWorker:
    def __init__(self, model: Model, settings: Settings) -> None:
        engine = model.load()
        self._info = asdict(engine.info)
        self._info["revision"] = engine.info.revision or model.identity()["revision"]
        self._panel = Panel(engine, **vars(settings))

    async def describe(self) -> dict[str, Any]:
        return {**self._info, "machine": platform.machine(), "concurrency": self._panel.concurrency}

    async def answer(self, question: Question) -> VerdictRow:
        try:
            return pack(await self._panel.consult(question))
        except InputError as error:
            return VerdictRow(error=str(error))
