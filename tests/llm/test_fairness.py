import random
import threading

import pytest

from marc_engine.llm import Sampling
from marc_engine.llm.fairness import FairQueue
from marc_engine.llm.memory import Capacity
from marc_engine.llm.request import Client
from marc_engine.llm.scheduler import Scheduler
from marc_engine.llm.stats import Stats
from tests.llm.engines import engine_of, every_page_is_back, random_prompts, tokens_of
from tests.llm.test_scheduler import empty_cache, request_for, run_step


def queue_of(requests):
    queue = FairQueue()
    for request in requests:
        queue.add(request)
    return queue


def test_one_clients_requests_keep_their_order():
    client = Client()
    requests = [request_for(prompt, 5, client) for prompt in random_prompts([300, 2, 90, 1, 40])]
    queue = queue_of(requests)
    assert [queue.start_first() for _ in requests] == requests


def test_a_short_request_passes_a_sweep_from_many_clients_whatever_its_budget():
    queue = queue_of(request_for([0] * 400, 800) for _ in range(256))
    for _ in range(5):
        queue.start_first()
    queue.add(short := request_for([0] * 20, 8000))
    assert queue.start_first() is short


def test_a_stream_of_short_requests_does_not_starve_a_long_one():
    queue, started = queue_of([long := request_for([0] * 1000, 1)]), []
    for _ in range(300):
        queue.add(request_for([0] * 9, 1))
        started.append(queue.start_first())
    assert long in started[1:]


def test_a_finished_sweep_is_not_held_against_its_client():
    veteran, newcomer = Client(), Client()
    queue = queue_of(request_for([0] * 99, 1, veteran) for _ in range(500))
    while queue:
        queue.start_first()
    for client in [newcomer] * 10 + [veteran] * 10:
        queue.add(request_for([0] * 99, 1, client))
    assert sum(queue.start_first().client is veteran for _ in range(10)) == 5


@pytest.mark.parametrize("scored", [False, True])
def test_short_requests_run_between_the_chunks_of_a_long_prompt(scored):
    capacity, rng = Capacity(pages=100, slots=64, rows=64, context=2048), random.Random(0)
    scheduler, cache = Scheduler(capacity, Stats()), empty_cache(capacity)
    scheduler.waiting.add(long := request_for([2] * 2000, 1, scored=scored))
    assert run_step(scheduler, cache, rng).rows == 64
    shorts = [request_for([3] * 10, 1), request_for([4] * 10, 5), request_for([5] * 70, 1)]
    for short in shorts:
        scheduler.waiting.add(short)
    steps = [run_step(scheduler, cache, rng) for _ in range(5)]
    assert all(short.reply.finish_reason for short in shorts)
    assert all(step.rows == 64 and step.spans[0].rows >= 32 for step in steps)
    assert long.scheduled == 6 * 64 - (10 + 14 + 70)


def test_an_engines_clients_take_turns(bare_model):
    engine, release, ended = engine_of(bare_model, max_sequences=1), threading.Event(), []
    engine.submit([1], Sampling(1), on_token=lambda *_: release.wait())
    sweeper = engine.client()
    for name, client in [*[("sweep", sweeper)] * 20, ("other", engine.client())]:
        client.submit([1] * 10, Sampling(3)).add_done_callback(lambda _, name=name: ended.append(name))
    release.set()
    engine.loop.wait()
    assert len(ended) == 21 and "other" in ended[:2]


@pytest.mark.parametrize("room", [{"max_sequences": 3}, {"kv_tokens": 1024}])
def test_a_short_call_does_not_wait_for_long_ones_that_fill_the_engine(bare_model, room):
    engine, prompts, shorts, ended = engine_of(bare_model, **room), random_prompts([60] * 9), [], []

    def arrive(*_):
        if len(shorts) == 0 and engine.stats.steps > 5:
            shorts.append(engine.client().submit([1] * 10, Sampling(3)))
            shorts[0].add_done_callback(ended.append)

    sweep = [engine.submit(prompt, Sampling(250), on_token=arrive) for prompt in prompts]
    for future in sweep:
        future.add_done_callback(ended.append)
    alone = engine_of(bare_model).generate(prompts, max_tokens=250)
    assert tokens_of(future.result() for future in sweep) == tokens_of(alone)
    assert ended[0] is shorts[0] and every_page_is_back(engine)
