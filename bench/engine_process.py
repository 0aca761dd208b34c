"""An engine in a process of its own."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import psutil

from bench.drivers import Settings, Terms
from bench.peers import PRIVATE, CannotRunError, System
from marc_engine.bench.workload import TraceCall, plain_trace, warm_up_trace

ROOT = Path(__file__).resolve().parent.parent
PATIENCE = 3 * 3600
"""Seconds after which an engine is taken to hang."""


@dataclass(frozen=True)
class Timed:
    """One repetition of a trace."""

    seconds: float
    outputs: list[list[int]]


class EngineProcess:
    """Start-up runs from the start of the process to its first token, without set-up and conversion."""

    def __init__(self, system: System, model: Path, terms: Terms, settings: Settings) -> None:
        weights = system.prepare(model, terms)
        self.name, self.settings = system.name, settings
        self._log = system.home / "run.log"
        self._connection, theirs = Pipe()
        start = time.perf_counter()
        with theirs, self._log.open("w") as log:
            self._process = subprocess.Popen(
                [system.python, "-m", "bench.drivers", system.driver, str(theirs.fileno())],
                cwd=ROOT,
                env=os.environ | PRIVATE | system.environment(terms, settings),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        try:
            self.version, _ = self._exchange((str(weights), terms, settings))
            self.ask("run", plain_trace(1, 8, 1, seed=-(2**32)))
            self.start_up_seconds = time.perf_counter() - start
            self.run(warm_up_trace())
        except BaseException:
            self.close()
            raise

    def run(self, calls: Sequence[TraceCall], timeout: float | None = None) -> Timed:
        outputs, seconds = self.ask("run", calls, timeout=timeout)
        if [len(tokens) for tokens in outputs] != [call.max_tokens for call in calls]:
            raise CannotRunError("it did not sample every token")
        return Timed(seconds, outputs)

    def ask(self, method: str, *arguments: object, timeout: float | None = None) -> tuple[Any, float]:
        """What a method of the driver returned, and the seconds that it took."""
        return self._exchange((method, arguments), timeout)

    def peak_memory(self) -> int:
        """The most resident bytes that each of its processes has held, summed."""
        root = psutil.Process(self._process.pid)
        tree = [root, *root.children(recursive=True)]
        status = "".join(Path(f"/proc/{process.pid}/status").read_text() for process in tree)
        return 1024 * sum(map(int, re.findall(r"VmHWM:\s*(\d+)", status)))

    def _exchange(self, message: object, timeout: float | None = None) -> tuple[Any, float]:
        try:
            self._connection.send(message)
            if not self._connection.poll(timeout or PATIENCE):
                raise (TimeoutError if timeout else CannotRunError)(
                    f"not done after {timeout or PATIENCE:.0f} s"
                )
            return self._connection.recv()
        except EOFError, ConnectionError:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(10)  # for its last words
            raise CannotRunError.from_log("it stopped", self._log, self._process.returncode) from None

    @property
    def closed(self) -> bool:
        return self._connection.closed

    def close(self) -> None:
        if not self.closed:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._connection.close()
