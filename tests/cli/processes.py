"""`marc` in a process of its own, which can be interrupted, killed or starved of disk."""

import json
import multiprocessing
import os
import resource
import signal
import sys
import time
from contextlib import suppress
from tempfile import NamedTemporaryFile

import psutil

from marc_engine.cli import main
from marc_engine.errors import MarcError
from marc_engine.runs import Run

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.cli.preload"])


def on_model(model, args):
    """`args` with `model` in place of theirs."""
    at = args.index("--model") + 1
    return [*args[:at], model, *args[at + 1 :]]


class Marc:
    """Starts at once. After `wait`, it has `status`, and its output as lines in `out` and `err`."""

    def __init__(self, *args, max_file_bytes=None):
        self._logs = [NamedTemporaryFile("w+", encoding="utf-8") for _ in range(2)]  # noqa: SIM115
        logs = [log.name for log in self._logs]
        self._process = _FORKS.Process(target=_main, args=(list(map(str, args)), logs, max_file_bytes))
        self._process.start()
        self.pid = self._process.pid

    def wait(self):
        self._process.join()
        self.status = self._process.exitcode
        self.out, self.err = (log.read().splitlines() for log in self._logs)
        for log in self._logs:
            log.close()
        return self

    def until(self, condition):
        while not condition():
            assert self._process.is_alive(), self.wait().err
            time.sleep(0.01)

    def send(self, number):
        os.kill(self.pid, number)
        return self.wait()

    @property
    def records(self):
        return [json.loads(line) for line in self.out]


def _main(args, logs, max_file_bytes):
    for stream, log in zip((sys.stdout, sys.stderr), logs, strict=True):
        os.dup2(os.open(log, os.O_WRONLY), stream.fileno())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if max_file_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    main(args)


def marc(*args, **limits):
    return Marc(*args, **limits).wait()


def finished(out):
    """Each finished question's id and whole result, in input order. Empty before the run exists."""
    with suppress(MarcError), Run(out) as run:
        return [(each.question.id, each) for each in run.results()]
    return []


def count(out):
    with suppress(MarcError), Run(out) as run:
        return len(run)
    return 0


def kill_repeatedly(args, out, times, dice):
    """Starts the run again and again, each time with another batch size, and kills it.

    The first kills, and some later ones, come while it starts; the others while it stores verdicts.
    Returns what the run held after each.
    """
    held = []
    for attempt in range(times):
        before = count(out)
        process = Marc(*args, "--out", out, "--batch-size", dice.randint(2, 16))
        if attempt < 2 or dice.random() < 0.2:
            time.sleep(dice.uniform(0, 0.1))
        else:
            process.until(lambda before=before: count(out) > before)
            time.sleep(dice.uniform(0, 0.02))
        assert process.send(signal.SIGKILL).status == -signal.SIGKILL, process.err
        held.append(finished(out))
    return held


def worker_processes(ancestor):
    """The processes under `ancestor` that hold an engine: our own, or Ray's actors."""
    found = []
    for process in psutil.Process(ancestor).children(recursive=True):
        with suppress(psutil.Error):
            command = " ".join(process.cmdline())
            if command.startswith("ray::Host") or "marc_engine.runs.processes" in command:
                found.append(process)
    return found
