import asyncio
import random

import pytest

from marc_engine.errors import InputError
from marc_engine.questions import Question
from marc_engine.runs.dispatch import ATTEMPTS, Dispatcher
from marc_engine.runs.rows import VerdictRow
from marc_engine.runs.worker import WorkerLostError, divide
from marc_engine.runs.writer import Job


class Mortal:
    """Echoes `lives` questions, each after a random number of turns, and is then lost."""

    def __init__(self, dice, lives):
        self.dice, self.lives = dice, lives

    async def describe(self):
        return {"concurrency": self.dice.randint(1, 8)}

    async def answer(self, question):
        for _ in range(self.dice.randrange(5)):
            await asyncio.sleep(0)
        self.lives -= 1
        if self.lives < 0:
            raise WorkerLostError("lost")
        return VerdictRow(answer=question.question)


def dispatch(count, starts):
    stored = []
    jobs = (Job(n, Question(str(n), f"text {n}", ("a", "b"))) for n in range(count))
    dispatcher = Dispatcher(
        jobs, count, len, lambda job, outcome: stored.append((job.key, outcome.answer)), len
    )
    asyncio.run(dispatcher.run(starts))
    return sorted(stored)


@pytest.mark.parametrize("seed", range(30))
def test_each_question_is_stored_once_however_workers_are_lost(seed):
    dice = random.Random(seed)

    async def start():
        return Mortal(dice, dice.randint(1, 20))

    count = dice.randint(1, 80)
    assert dispatch(count, [start] * dice.randint(1, 4)) == [(n, f"text {n}") for n in range(count)]


def test_a_worker_that_never_starts_holds_nothing_up():
    async def start():
        return Mortal(random.Random(0), 99)

    assert len(dispatch(9, [asyncio.Event().wait, start])) == 9


def test_a_worker_that_is_always_lost_ends_the_sweep():
    started = []

    async def start():
        started.append(Mortal(random.Random(0), 0))
        return started[-1]

    with pytest.raises(WorkerLostError):
        dispatch(5, [start])
    assert len(started) == ATTEMPTS


@pytest.mark.parametrize(
    ("cpus", "gpus", "workers", "shares"),
    [
        ([16], 0, 3, (3, 5, 0)),
        ([0, 8, 8], 0, None, (2, 8, 0)),
        ([6, 2], 0, 3, (3, 2, 0)),
        ([64], 8, None, (8, 0, 1)),
        ([64], 8, 2, (2, 0, 1)),
    ],
)
def test_workers_get_equal_shares_that_fit_on_the_nodes(cpus, gpus, workers, shares):
    assert divide(cpus, gpus, workers) == shares


@pytest.mark.parametrize(("gpus", "cause"), [(0, "as many cores, and there are 4"), (2, "as many GPUs")])
def test_more_workers_than_devices_are_refused(gpus, cause):
    with pytest.raises(InputError, match=cause):
        divide([2, 2], gpus, 5)
