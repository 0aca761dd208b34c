"""Workers as actors on a Ray cluster that is already running."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError

from marc_engine.errors import InputError, ModelError
from marc_engine.llm.factory import Model
from marc_engine.panel import Settings
from marc_engine.runs.worker import Host, HostedWorker, Shares, Start, Worker, WorkerLostError, divide

MAX_CALLS = 100_000
"""Ray's cap on one actor's calls in flight. The dispatcher sets the real number."""
POLL_SECONDS = 2
SILENCE_SECONDS = 30
"""The cluster's head is taken for dead when it has not answered for this long."""


@contextmanager
def ray_workers(
    models: Sequence[Model], settings: Settings, workers: int | None, address: str
) -> Iterator[list[Start]]:
    with _connected(address):
        nodes = _living_nodes().values()
        on_cpu = all(each.device == "cpu" for each in models)
        gpus = 0 if on_cpu else int(sum(node.get("GPU", 0) for node in nodes))
        shares = divide([int(node.get("CPU", 0)) for node in nodes], gpus, workers)
        models = [
            replace(
                each.renamed(str(Path(each.name).absolute())) if Path(each.name).is_dir() else each,
                threads=each.threads or shares.cpus or None,
            )
            for each in models
        ]
        hosts: Any = ray.remote(Host).options(
            num_cpus=shares.cpus, num_gpus=shares.gpus, max_concurrency=MAX_CALLS
        )
        watchdog = _Watchdog(shares)

        async def start() -> Worker:
            return await HostedWorker(partial(watchdog.call, hosts.remote())).load(models, settings)

        try:
            yield [start] * shares.workers
        finally:
            watchdog.stopped.set()


@contextmanager
def _connected(address: str) -> Iterator[None]:
    if ray.is_initialized():  # The caller's own connection.
        yield
        return
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    if address != "auto" and ":" not in address:  # For "local", Ray would start a cluster.
        raise InputError(f"--ray takes a running cluster's HOST:PORT, not {address!r}: see also --workers")
    try:
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError, RuntimeError, RayError) as error:
            raise InputError(f"cannot use the Ray cluster at {address}: {error}") from error
        yield
    finally:
        ray.shutdown()


def _living_nodes() -> dict[str, dict[str, float]]:
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


class _Watchdog:
    """Ends the calls that Ray would leave waiting for ever, when the nodes that they need have died."""

    def __init__(self, shares: Shares) -> None:
        self.stopped = threading.Event()
        self._shares, self._own_node = shares, ray.get_runtime_context().get_node_id()
        self._nodes = _living_nodes()
        self._asked: float | None = None
        """When the head was asked for its nodes, if it has yet to answer."""
        threading.Thread(target=self._poll, daemon=True).start()

    async def call(self, actor: Any, method: str, *arguments: object) -> Any:
        result = asyncio.ensure_future(actor.call.remote(method, *arguments))
        try:
            while not result.done():
                self._check()
                await asyncio.wait([result], timeout=POLL_SECONDS)
            return result.result()
        except RayError as error:
            return WorkerLostError(f"a worker was lost ({type(error).__name__})")
        finally:
            result.cancel()

    def _poll(self) -> None:
        while not self.stopped.wait(POLL_SECONDS):
            self._asked = self._asked or time.monotonic()
            with suppress(RayError, ConnectionError):
                self._nodes, self._asked = _living_nodes(), None

    def _check(self) -> None:
        nodes, asked, shares = self._nodes, self._asked, self._shares
        if asked and time.monotonic() - asked > SILENCE_SECONDS:
            raise ModelError(f"the Ray cluster's head has not answered for {SILENCE_SECONDS} seconds")
        if self._own_node not in nodes:
            raise ModelError("the Ray node that this sweep is connected to has died")
        if not any(n.get("CPU", 0) >= shares.cpus and n.get("GPU", 0) >= shares.gpus for n in nodes.values()):
            raise ModelError("every Ray node that could hold a worker has died")
