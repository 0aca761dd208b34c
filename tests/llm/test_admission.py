"""Which requests start, where the KV pool is small."""

import random

import pytest

from bench.admission import simulate
from marc_engine.bench.workload import panel_trace
from marc_engine.llm.memory import Capacity
from marc_engine.llm.request import Client
from marc_engine.llm.scheduler import Scheduler
from marc_engine.llm.stats import Stats
from marc_kernels.ops import PAGE
from tests.llm.test_scheduler import empty_cache, request_for, run_step


@pytest.mark.parametrize("end_early", [False, True])
def test_a_small_pool_computes_hardly_more_rows_than_a_large_one_and_keeps_its_batch(end_early):
    small, large = (simulate(panel_trace(24), tokens, end_early=end_early) for tokens in (12_000, 200_000))
    assert small.output_tokens == large.output_tokens
    assert small.rows < 1.03 * large.rows
    assert small.output_tokens / small.steps > 16  # of 23 slots


class Pool:
    def __init__(self, pages):
        self.scheduler = Scheduler(Capacity(pages, slots=8, rows=512, context=pages * PAGE), Stats())
        self.cache, self.client = empty_cache(self.scheduler.capacity), Client()

    def step(self, *requests):
        for request in requests:
            self.scheduler.add(request)
        return run_step(self.scheduler, self.cache, random.Random(0)).requests


def test_large_budgets_stop_holding_requests_back_once_replies_prove_short():
    pool = Pool(pages=12)
    first, *rest = (request_for([number], 10 * PAGE, pool.client) for number in range(9))
    assert pool.step(first, *rest) == [first]
    first.reply.finish_reason = "stop"
    pool.scheduler.remove(first)
    assert pool.step() == rest


def test_a_clients_pinned_prefixes_do_not_keep_out_anothers_short_request():
    pool, document = Pool(pages=10), [7] * 7 * PAGE
    pool.step(request_for(document, 1, pool.client))
    running, waiting = request_for([1] * 2 * PAGE, 30, pool.client), request_for(document, 64, pool.client)
    assert pool.step(running, waiting) == pool.step() == [running]
    assert pool.scheduler.tree.available == 0
    assert pool.step(short := request_for([2], 1)) == [running, short]
