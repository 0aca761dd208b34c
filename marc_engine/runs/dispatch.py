"""Keeps workers busy with questions, and gives a lost worker's questions to the others."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from math import ceil
from typing import Any

from marc_engine.coroutines import together
from marc_engine.runs.rows import VerdictRow
from marc_engine.runs.worker import Start, Worker, WorkerLostError
from marc_engine.runs.writer import Job

ATTEMPTS = 3
"""A worker that is lost this often in a row, with no question finished in between, ends the sweep."""


class _Over(Exception):
    """Unwinds every task, also those of workers that are still loading."""


class Dispatcher:
    """`admit` hears of each worker that starts. `store` takes each row once; True from it stops all."""

    def __init__(
        self,
        jobs: Iterator[Job],
        count: int,
        admit: Callable[[Mapping[str, Any]], None],
        store: Callable[[Job, VerdictRow], bool],
        notify: Callable[[str], None],
    ) -> None:
        self._jobs, self._count = jobs, count
        self._admit, self._store, self._notify = admit, store, notify
        self._returned: deque[Job] = deque()
        self._some_returned = asyncio.Event()
        self._in_flight = 0
        self._stopped = False

    async def run(self, starts: Sequence[Start], seconds: float | None = None) -> None:
        """Until every job is stored, or the time is up. Questions in flight are then dropped."""
        share = ceil(self._count / len(starts))
        try:
            async with asyncio.timeout(seconds) as limit:
                await together(*(self._supervise(start, share) for start in starts))
        except _Over:
            pass
        except TimeoutError:
            if not limit.expired():
                raise

    async def _supervise(self, start: Start, share: int) -> None:
        losses = 0

        async def lane(worker: Worker) -> None:
            nonlocal losses
            while True:
                await self._answer(worker, await self._take())
                losses = 0

        while True:
            try:
                worker = await start()
                engine = await worker.describe()
                self._admit(engine)
                await together(*(lane(worker) for _ in range(min(share, engine["concurrency"]))))
            except WorkerLostError as error:
                losses += 1
                if losses == ATTEMPTS:
                    raise
                self._notify(f"{error}; starting another")

    async def _take(self) -> Job:
        while not self._stopped:
            if job := self._returned.popleft() if self._returned else next(self._jobs, None):
                return job
            if not self._in_flight:
                break
            self._some_returned.clear()
            await self._some_returned.wait()
        raise _Over

    async def _answer(self, worker: Worker, job: Job) -> None:
        self._in_flight += 1
        try:
            row = await worker.answer(job.question)
        except BaseException:
            self._returned.append(job)
            self._some_returned.set()
            raise
        finally:
            self._in_flight -= 1
        self._stopped = self._stopped or self._store(job, row)
