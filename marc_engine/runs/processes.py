"""Workers as processes on this machine, each with a GPU or an equal share of the cores.

They are new interpreters. `multiprocessing` would run the user's script again in each, or fork its threads.
"""

import asyncio
import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle

from marc_engine.llm.factory import Model
from marc_engine.panel import Settings
from marc_engine.runs.worker import Host, HostedWorker, Start, Worker, WorkerLostError, divide


@contextmanager
def process_workers(
    models: Sequence[Model], settings: Settings, workers: int | None
) -> Iterator[list[Start]]:
    """Leaving the block ends every process."""
    from joblib import cpu_count  # Unlike `os`, it knows a container's quota.

    gpus = [] if all(each.device == "cpu" for each in models) else _visible_gpus()
    shares = divide([cpu_count()], len(gpus), workers)
    models = [replace(each, threads=each.threads or shares.cpus or None) for each in models]
    environment = {
        "OMP_NUM_THREADS": str(shares.cpus or 1),
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
    }

    async def start(index: int) -> Worker:
        process = _Process(environment | ({"CUDA_VISIBLE_DEVICES": gpus[index]} if gpus else {}))
        started.callback(process.stop)
        return await HostedWorker(process.call).load(models, settings)

    with ExitStack() as started:
        yield [partial(start, index) for index in range(shares.workers)]


def _visible_gpus() -> list[str]:
    import torch

    found, chosen = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return chosen.split(",")[:found] if chosen else [str(index) for index in range(found)]


class _Process:
    """A `Host` in a process of its own. Calls are numbered, since their results come in any order."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._pipe, far_end = Pipe()
        with far_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({far_end.fileno()})"],
                env=environment,
                stdin=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
                process_group=0,  # Ctrl-C reaches only the sweep, which then stops its workers.
            )
        self._numbers = count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._pipe, self._receive)

    async def call(self, method: str, *arguments: object) -> Any:
        number = next(self._numbers)
        # Unlike pickle, this can send a class that a script or a notebook defines.
        message = cloudpickle.dumps((number, method, arguments))
        try:
            self._pipe.send_bytes(message)
        except OSError:
            return self._lost()
        future = self._waiting[number] = self._loop.create_future()
        return await future

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()

    def _receive(self) -> None:
        try:
            results = [self._pipe.recv()]
        except EOFError, OSError:
            self._loop.remove_reader(self._pipe)
            results = [(number, self._lost()) for number in self._waiting]
        for number, result in results:
            if not (future := self._waiting.pop(number)).cancelled():
                future.set_result(result)

    def _lost(self) -> WorkerLostError:
        status = self._process.wait()
        cause = f"signal {-status}" if status < 0 else f"exit status {status}"
        return WorkerLostError(f"a worker was lost ({cause})")


def serve(descriptor: int) -> None:
    """A worker's process. It ends when the pipe closes, so that it cannot outlive a sweep that is killed."""
    pipe, host, loop = Connection(descriptor), Host(), asyncio.new_event_loop()

    async def reply(number: int, method: str, arguments: tuple[object, ...]) -> None:
        pipe.send_bytes(cloudpickle.dumps((number, await host.call(method, *arguments))))

    threading.Thread(target=loop.run_forever, daemon=True).start()
    with suppress(EOFError, OSError):
        while True:
            asyncio.run_coroutine_threadsafe(reply(*pipe.recv()), loop)
    os._exit(0)  # At once, even while the model loads.
