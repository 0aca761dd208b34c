"""Predicts a sweep's time and disk from a sample of its questions."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from marc_engine.errors import InputError
from marc_engine.llm.members import Models
from marc_engine.panel import Settings
from marc_engine.runs.config import run_config
from marc_engine.runs.engines import engines
from marc_engine.runs.progress import Watcher
from marc_engine.runs.selection import Selection
from marc_engine.runs.sweeping import answer
from marc_engine.runs.writer import Job, open_writer


@dataclass(frozen=True)
class Estimate:
    """For the whole selection, from its start. The time leaves out loading the model."""

    questions: int
    sampled: int
    seconds: float
    bytes: int


def estimate(
    selection: Selection,
    model: Models,
    settings: Settings | None = None,
    *,
    workers: int | None = None,
    ray: str | None = None,
    seconds: float = 20,
    watcher: Watcher | None = None,
) -> Estimate:
    """Keeps the engines full of random questions for `seconds`, lets those finish, and stores nothing.

    The other arguments are those of `sweep`.
    """
    panel, watcher = settings or Settings(), watcher or Watcher()
    with TemporaryDirectory() as scratch, open_writer(Path(scratch)) as writer:
        writer.begin(
            selection, lambda: run_config(model, panel), watcher.notify, require_kind=panel.require_kind
        )
        tally, questions_size = writer.tally, writer.size()

        def sample() -> Iterator[Job]:
            end = time.monotonic() + seconds
            for job in writer.jobs(shuffled=True):
                if tally.finished and time.monotonic() > end:
                    return
                yield job

        with engines(model, panel, workers, ray) as starts:
            answer(writer, sample(), starts, watcher)
        if tally.failed == tally.finished:
            raise InputError("every question of the sample failed, so there is nothing to estimate from")
        scale = tally.total / tally.finished
        size = questions_size + round((writer.size() - questions_size) * scale)
        return Estimate(tally.total, tally.finished, tally.seconds * scale, size)
