"""One engine that answers questions, in the sweep's process or in another."""

import gc
import platform
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple, Protocol

from marc_engine.errors import InputError, MarcError, ModelError
from marc_engine.llm.factory import Model
from marc_engine.llm.generator import NamedGenerator
from marc_engine.llm.identity import FILES, files_of, joint_identity, members_of
from marc_engine.llm.members import Models, as_members, load_members
from marc_engine.panel import Panel, Settings, Verdict
from marc_engine.questions import Question
from marc_engine.runs.grades import judge
from marc_engine.runs.rows import VerdictRow, pack


class WorkerLostError(ModelError):
    """A worker's process or machine is gone, and the questions that it held are unanswered."""


class Worker(Protocol):
    async def describe(self) -> dict[str, Any]:
        """The engine's settings, with `revision`, `concurrency` in questions, and if local, `dtype`."""

    async def answer(self, question: Question) -> VerdictRow:
        """A fault of this question alone is a row with an error; one of the model is raised."""


Start = Callable[[], Awaitable[Worker]]
"""Starts a worker, and again each time that it is lost."""


class PanelWorker:
    def __init__(self, models: Models, settings: Settings) -> None:
        # The sweep gives the notice of a slow path, once for all its workers.
        members = [replace(each, quiet=True) for each in as_members(models)]
        engines = load_members(members)
        self._info = joint_identity(list(map(_described, members, engines.values(), strict=True)))
        self._panel = Panel(engines, **vars(settings))
        self._judge = members_of(self._info)[0]["model"]

    async def describe(self) -> dict[str, Any]:
        return {**self._info, "machine": platform.machine(), "concurrency": self._panel.concurrency}

    async def answer(self, question: Question) -> VerdictRow:
        try:
            verdict = _usable(await self._panel.consult(question))
            return pack(verdict, await judge(self._panel.generator, self._judge, question, verdict))
        except InputError as error:
            return VerdictRow(error=str(error))


def _described(model: Model, engine: NamedGenerator) -> dict[str, Any]:
    info = asdict(engine.info) | {"revision": engine.info.revision or model.identity()["revision"]}
    return info | ({FILES: files} if (files := files_of(info)) else {})


def _usable(verdict: Verdict) -> Verdict:
    """Where nothing at all could be read, the question has failed, and `--retry-failed` asks it again."""
    specialists = verdict.specialists
    if not any(each.answer or each.explanation or each.confidence is not None for each in specialists):
        raise InputError(
            f"no specialist's reply had a usable field; the first: {specialists[0].reply!r:.200}"
        )
    return verdict


class Host:
    """Holds a `PanelWorker` in another process. It returns errors, so that any transport carries them."""

    async def call(self, method: str, *arguments: Any) -> Any:
        try:
            if method != "load":
                return await getattr(self._worker, method)(*arguments)
            self._worker: Worker = PanelWorker(*arguments)
            gc.freeze()  # As for an engine in the sweep's own process.
            return None
        except MarcError as error:
            return error
        except Exception as error:
            return ModelError(f"a worker failed: {error!r}")


class HostedWorker:
    """The sweep's side of a `Host`. `send` makes a `Host.call`, or gives a `WorkerLostError`."""

    def __init__(self, send: Callable[..., Awaitable[Any]]) -> None:
        self._send = send

    async def load(self, models: Models, settings: Settings) -> Worker:
        await self._call("load", models, settings)
        return self

    async def describe(self) -> dict[str, Any]:
        return await self._call("describe")

    async def answer(self, question: Question) -> VerdictRow:
        return await self._call("answer", question)

    async def _call(self, *arguments: object) -> Any:
        if isinstance(result := await self._send(*arguments), MarcError):
            raise result
        return result


class Shares(NamedTuple):
    """The number of workers, and what each one reserves."""

    workers: int
    cpus: int
    gpus: int


def divide(cpus: Sequence[int], gpus: int, workers: int | None) -> Shares:
    """From each node's cores and the GPUs to use. By default, a worker for each GPU, or else each node."""
    if gpus:
        if workers and workers > gpus:
            raise InputError(f"--workers {workers} needs as many GPUs, and there are {gpus}")
        return Shares(workers or gpus, 0, 1)
    workers = workers or sum(map(bool, cpus))
    if not 0 < workers <= sum(cpus):
        raise InputError(f"--workers {workers} needs as many cores, and there are {sum(cpus)}")
    fits = (share for share in range(max(cpus), 0, -1) if sum(each // share for each in cpus) >= workers)
    return Shares(workers, next(fits), 0)
