"""Answers a selection of questions into a run, or resumes doing so."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

from marc_engine.coroutines import run_blocking
from marc_engine.errors import InputError
from marc_engine.llm.factory import Model
from marc_engine.llm.identity import Identity, members_of
from marc_engine.llm.members import Models, as_members, resuming
from marc_engine.panel import Settings
from marc_engine.runs.config import run_config, with_first_defaults
from marc_engine.runs.dispatch import Dispatcher
from marc_engine.runs.engines import engines
from marc_engine.runs.progress import Tally, Watcher
from marc_engine.runs.reader import Result
from marc_engine.runs.rows import VerdictRow
from marc_engine.runs.selection import Selection
from marc_engine.runs.worker import Start
from marc_engine.runs.writer import Job, Writer, open_writer


def sweep(
    out: str | PathLike[str],
    selection: Selection,
    model: Models,
    settings: Settings | None = None,
    *,
    workers: int | None = None,
    ray: str | None = None,
    max_hours: float | None = None,
    retry_failed: bool = False,
    until: Callable[[Result], bool] | None = None,
    watcher: Watcher | None = None,
) -> Tally:
    """Commits each verdict to the run `out` as it finishes. No model is loaded if there is nothing to do.

    Args:
        out: The run's folder. It is made if it is new, and resumed if it is not.
        selection: The questions.
        model: A `Model`, or an `Engine` or `Remote` that is loaded, and stays so. Or a list, for a panel
            of several.
        settings: The panel's; by default, `Settings()`.
        workers: How many engines, each in a process of its own.
        ray: The address of a Ray cluster to run them on.
        max_hours: Stops cleanly after this long.
        retry_failed: Whether to ask the failed questions again.
        until: Sees the finished questions in input order, earlier invocations' too, and stops the sweep by
            returning True. What it sees is the same for any batch size; the run may also hold later ones.
        watcher: Hears of progress and of faults.
    """
    if max_hours is not None and not 0 < max_hours < math.inf:
        raise InputError(f"--max-hours must be above 0, not {max_hours}")
    deadline = None if max_hours is None else time.monotonic() + 3600 * max_hours
    panel, watcher = settings or Settings(), watcher or Watcher()
    with open_writer(Path(out)) as writer:
        given = panel
        if writer.has_first_defaults:
            panel = with_first_defaults(given, writer.config)
        config = cache(lambda: run_config(resuming(model, writer.config), panel))
        writer.begin(selection, config, watcher.notify, retry_failed, panel.require_kind)
        if panel != given:
            watcher.notify(
                f"{out} began in release 0.1, and keeps its prompts, its rule and its threshold. "
                "`marc export` and `marc report` score it by today's with --rule majority"
            )
        watcher.update(writer.tally)
        results = writer.follow()

        def is_enough() -> bool:
            while until is not None and (result := next(results, None)) is not None:
                if until(result):
                    return True
            return False

        if not is_enough() and writer.tally.pending:
            stored, found = members_of(writer.config), members_of(config())
            models = list(map(_pinned, as_members(model), stored, found, strict=True))
            with engines(models, panel, workers, ray) as starts:
                answer(writer, writer.jobs(), starts, watcher, is_enough, deadline)
        return writer.tally


def _pinned(model: Model, stored: Identity, found: Identity) -> Model:
    """At the run's dtype, and at the revision that has just been checked."""
    base = model.as_base() if found.get("adapter") else model
    return replace(base, dtype=stored.get("dtype", model.dtype), revision=found.get("revision"))


def answer(
    writer: Writer,
    jobs: Iterator[Job],
    starts: list[Start],
    watcher: Watcher,
    is_enough: Callable[[], bool] = lambda: False,
    deadline: float | None = None,
) -> None:
    began = math.inf

    def admit(engine: Mapping[str, Any]) -> None:
        nonlocal began
        for member in members_of(engine):
            if began == math.inf and member.get("slow_path"):
                watcher.notify(member["slow_path"])
        began = min(began, time.monotonic())
        writer.admit(engine)
        writer.tally.at_once = engine["concurrency"] * len(starts)

    def store(job: Job, row: VerdictRow) -> bool:
        writer.add(job, row)
        writer.tally.seconds = time.monotonic() - began
        if row.error is not None:
            watcher.notify(f"question {job.question.id}: {row.error}")
        watcher.update(writer.tally)
        return is_enough()

    dispatcher = Dispatcher(jobs, writer.tally.pending, admit, store, watcher.notify)
    run_blocking(dispatcher.run(starts, None if deadline is None else deadline - time.monotonic()))
