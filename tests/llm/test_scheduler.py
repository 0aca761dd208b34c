"""The scheduler with no device: a stand-in cache notes which prefix each KV entry was computed from."""

import random
from collections import Counter

import pytest

from marc_engine.llm import Sampling
from marc_engine.llm.memory import Capacity
from marc_engine.llm.replies import PlainReply
from marc_engine.llm.request import Client, Request
from marc_engine.llm.scheduler import Scheduler
from marc_engine.llm.stats import Stats
from marc_kernels.ops import PAGE


def request_for(prompt, new_tokens, client=None, scored=False):
    sampling = Sampling(new_tokens, logprobs=0, prompt_logprobs=scored)
    return Request(PlainReply(prompt, sampling, (), lambda _: ""), len(prompt), sampling, client or Client())


def run_step(scheduler, cache, rng, check=lambda step: None):
    """Writes each row's prefix into its entry, and checks that every row then reads its own prefixes."""
    step = scheduler.schedule()
    check(step)
    assert step.rows == sum(span.rows for span in step.spans) <= scheduler.capacity.rows
    assert step.sampled_rows == sum(span.sampled_rows for span in step.spans) <= scheduler.capacity.slots
    for source, target in step.copies:
        cache[target] = cache[source][:]

    def places(span, first):
        tokens, table = (*span.request.tokens, *span.draft), scheduler.page_table[span.request.slot]
        return [
            (table[i // PAGE], i % PAGE, hash(tokens[: i + 1])) for i in range(first, span.start + span.rows)
        ]

    written = [place for span in step.spans for place in places(span, span.start)]
    assert len({place[:2] for place in written}) == len(written), "two rows write one entry"
    for page, offset, prefix in written:
        cache[page][offset] = prefix
    for span in step.spans:
        assert all(cache[page][offset] == prefix for page, offset, prefix in places(span, 0))
    for span in step.spans:
        request = span.request
        if span.scores_prompt:
            request.prompt_logprobs[span.start + 1 : span.start + 1 + span.sampled_rows] = [
                0.0
            ] * span.sampled_rows
            continue
        for guess in (*span.draft, None)[: span.sampled_rows]:
            token = rng.randrange(2)
            request.reply.accept(token)
            if guess not in (token, None) or request.reply.finish_reason:
                request.rewind(len(request.tokens) - 1)
                break
        if request.reply.finish_reason:
            scheduler.remove(request)
    return step


def check_pages(scheduler):
    held = Counter(page for request in scheduler.running for page in request.pages)
    held.update(page for pages in scheduler.pinned.values() for page in pages)
    assert all(page.users == count for page, count in held.items())
    assert len({page.number for page in held}) == len(held)
    assert len(held) + scheduler.tree.available == scheduler.capacity.pages


def empty_cache(capacity):
    return [[None] * PAGE for _ in range(capacity.pages)]


@pytest.mark.parametrize("seed", range(60))
def test_no_page_is_leaked_or_shared_wrongly(seed):
    rng = random.Random(seed)
    rows = rng.choice([7, 40, 300])
    capacity = Capacity(rng.choice([6, 9, 40]), min(rng.choice([2, 12]), rows), rows, context=6 * PAGE)
    scheduler = Scheduler(capacity, Stats(), draft_rows=rng.choice([0, 12]))
    scheduler.forecast.budgeted = rng.choice([1, 1e9])  # the second expects no reply to grow, and so preempts
    cache, requests, cancelled = empty_cache(capacity), [], set()
    for _ in range(20_000):
        while len(requests) < 25 and rng.random() < 0.4:
            start = rng.choice(requests).tokens[: rng.randrange(4 * PAGE)] if requests else []
            prompt = start + rng.choices(range(2), k=rng.choice([0, 0, 3, PAGE]) + (not start))
            budget = rng.randint(1, min(capacity.context - len(prompt), 90))
            requests.append(request_for(prompt, budget, scored=rng.random() < 0.2))
            scheduler.add(requests[-1])
        if (live := [*scheduler.running, *scheduler.waiting]) and rng.random() < 0.02:
            cancelled.add(victim := rng.choice(live))
            scheduler.remove(victim)
        run_step(scheduler, cache, rng)
        check_pages(scheduler)
        if len(requests) == 25 and not (scheduler.running or scheduler.waiting):
            break
    assert all(request.reply.finish_reason or request in cancelled for request in requests)
    assert all(len(each.prompt_logprobs) == each.scored_rows + 1 for each in set(requests) - cancelled)
    assert sorted(scheduler.tree.allocate().number for _ in range(capacity.pages)) == [*range(capacity.pages)]


@pytest.mark.parametrize("seed", range(20))
def test_prompts_that_arrive_together_compute_each_shared_token_once(seed):
    rng = random.Random(seed)
    capacity = Capacity(pages=200, slots=16, rows=rng.choice([20, 512]), context=16 * PAGE)
    scheduler, prompts = Scheduler(capacity, Stats()), [[0]]
    for index in range(1, 13):
        parent = rng.choice(prompts)
        prompts.append([*parent[: rng.randint(0, len(parent))], *[index] * rng.randint(1, 2 * PAGE)])
    scheduler.waiting.extend(request_for(prompt, 1) for prompt in prompts)
    cache, rows = empty_cache(capacity), 0
    while scheduler.waiting or scheduler.running:
        rows += run_step(scheduler, cache, rng).rows
    assert rows == len({tuple(prompt[:end]) for prompt in prompts for end in range(1, len(prompt) + 1)})
