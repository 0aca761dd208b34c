"""Workers as Ray actors: on a cluster that exists, or on one that is started here for the sweep."""

import gc
import logging
import os
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from marc_engine.errors import InputError, MarcError, ModelError, needs_extra
from marc_engine.llm.factory import Model
from marc_engine.panel import Settings
from marc_engine.questions import Question
from marc_engine.runs.dispatch import Start
from marc_engine.runs.rows import VerdictRow
from marc_engine.runs.worker import PanelWorker, Worker, WorkerLostError

MAX_CALLS = 100_000
"""Ray's cap on one actor's calls in flight. The dispatcher sets the real number."""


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


@contextmanager
def private_cluster() -> Iterator[None]:
    """Ray nodes started in here listen on the loopback address, and call no other machine.

    Even with the dashboard and usage statistics off, Ray's head starts an API server that looks up cloud
    metadata and reports that statistics are off. It has no switch, and actors do not need it.
    """
    switches = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with (
        patch.dict(os.environ, switches),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield


@contextmanager
def ray_workers(
    model: Model, settings: Settings, workers: int | None, address: str | None
) -> Iterator[list[Start]]:
    if ":" in model.device:
        raise InputError(
            f"Ray gives each worker its GPU: use CUDA_VISIBLE_DEVICES, not --device {model.device}"
        )
    with needs_extra("ray", "a run with --workers or --ray"):
        import ray

    with _connected(address):
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        gpus = 0 if model.device == "cpu" else int(sum(node.get("GPU", 0) for node in nodes))
        shares = divide([int(node.get("CPU", 0)) for node in nodes], gpus, workers)
        name = str(Path(model.name).absolute()) if Path(model.name).is_dir() else model.name
        model = replace(model, name=name, threads=model.threads or shares.cpus or None)
        needs: dict[str, Any] = {
            "num_cpus": shares.cpus,
            "num_gpus": shares.gpus,
            "max_concurrency": MAX_CALLS,
        }
        actor = ray.remote(**needs)(_Actor)
        yield [partial(_start, actor, model, settings)] * shares.workers


@contextmanager
def _connected(address: str | None) -> Iterator[None]:
    import ray

    if ray.is_initialized():  # The caller's own connection.
        yield
        return
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address is None:
            with private_cluster():
                # Only questions and verdicts pass through the object store.
                ray.init("local", include_dashboard=False, object_store_memory=256 << 20, **quiet)
                yield
        else:
            try:
                ray.init(address, **quiet)
            except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
                raise InputError(f"cannot use the Ray cluster at {address}: {error}") from error
            yield
    finally:
        ray.shutdown()


class _Actor(PanelWorker):
    """Loads in a call, since Ray reports a constructor's error only as the actor's death."""

    def __init__(self) -> None:
        pass

    async def load(self, model: Model, settings: Settings) -> None:
        super().__init__(model, settings)
        gc.freeze()  # As for an engine in the sweep's own process.


class _Remote:
    def __init__(self, actor: Any) -> None:
        self._actor = actor

    async def describe(self) -> dict[str, Any]:
        return await _result(self._actor.describe.remote())

    async def answer(self, question: Question) -> VerdictRow:
        return await _result(self._actor.answer.remote(question))


async def _start(actor_class: Any, model: Model, settings: Settings) -> Worker:
    actor = actor_class.remote()
    await _result(actor.load.remote(model, settings))
    return _Remote(actor)


async def _result(call: Awaitable[Any]) -> Any:
    from ray.exceptions import RayError, RayTaskError

    try:
        return await call
    except RayTaskError as error:
        if isinstance(error.cause, MarcError):
            raise error.cause from None
        raise ModelError(f"a worker failed: {error.cause!r}") from error
    except RayError as error:
        raise WorkerLostError(f"a worker was lost ({type(error).__name__})") from error
