"""A hybrid model's recurrent state: it is never leaked or shared wrongly, and is kept where prompts fork."""

import random
from collections import Counter
from dataclasses import replace

import pytest
import torch

from marc_engine import Panel
from marc_engine.errors import ModelError
from marc_engine.llm import Sampling, memory
from marc_engine.llm.hybrid import ENDING, LEAST_GAP, HybridScheduler
from marc_engine.llm.memory import Capacity
from marc_engine.llm.prefix_tree import CacheScope
from marc_engine.llm.request import Client
from marc_engine.llm.stats import Stats
from marc_kernels.ops import PAGE
from tests import tiny_models
from tests.llm.engines import engine_of, every_page_is_back, overbooked, random_prompts
from tests.llm.families import small
from tests.llm.test_gpu_overlap import engine_ahead, outcomes, random_calls  # noqa: F401
from tests.llm.test_scheduler import check_pages, empty_cache, request_for, run_step
from tests.panel.scripted import OPTIONS
from tests.panel.test_on_engine import CASE, terse


class States:
    """A stand-in for the device: each state is its tree's root and the tokens that went into it."""

    def __init__(self, scheduler):
        self.scheduler, self.cache, self.held = scheduler, empty_cache(scheduler.capacity), {}

    def check(self, step):
        for source, target in step.state_copies:
            self.held[target] = self.held[source]
        for request, _, start, rows, *_ in step.spans:
            assert not start or self.held[request.slot] == (request.root, request.tokens[:start])
            self.held[request.slot] = request.root, request.tokens[: start + rows]

    def step(self, rng):
        return run_step(self.scheduler, self.cache, rng, self.check)

    def rows_of(self, *prompts):
        """The rows that these prompts cost, if they arrive together."""
        for prompt in prompts:
            self.scheduler.add(request_for(prompt, 1))
        rows = 0
        while self.scheduler.waiting or self.scheduler.running:
            rows += self.step(random.Random(0)).rows
        return rows


def check_snapshots(scheduler):
    snapshots, capacity = scheduler.snapshots, scheduler.capacity
    numbers = sorted([*snapshots._free, *(each.number for each in snapshots._kept)])
    assert numbers == [*range(capacity.slots, capacity.slots + capacity.snapshots)]
    assert {each for listed in snapshots._at.values() for each in listed} == set(snapshots._kept)
    assert set(scheduler._trails) == set(scheduler.running) and set(scheduler._awaited) <= {
        *scheduler.waiting
    }
    users = Counter(each for trail in scheduler._trails.values() for each in trail.snapshots)
    awaited = Counter(scheduler._awaited.values())
    assert all((each.users, each.awaited) == (users[each], awaited[each]) for each in snapshots._kept)


@pytest.mark.parametrize("seed", range(40))
def test_no_state_is_leaked_or_shared_wrongly(seed):
    rng = random.Random(seed)
    rows, snapshots = rng.choice([7, 40, 300]), rng.choice([1, 3, 20])
    capacity = Capacity(rng.choice([7, 12, 60]), min(rng.choice([2, 12]), rows), rows, 7 * PAGE, snapshots)
    scheduler, clients = HybridScheduler(capacity, Stats()), [Client(), Client(), Client(scope=CacheScope())]
    scheduler.forecast.budgeted = rng.choice([1, 1e9])  # the second expects no reply to grow, and so preempts
    states, requests, cancelled = States(scheduler), [], set()
    while len(requests) < 25 or scheduler.running or scheduler.waiting:
        while len(requests) < 25 and rng.random() < 0.3:
            start = rng.choice(requests).tokens[: rng.randrange(4 * PAGE)] if requests else []
            prompt = start + rng.choices(range(3), k=rng.choice([0, 3, PAGE, 2 * PAGE]) + (not start))
            budget = rng.randint(1, min(capacity.context - len(prompt), 40))
            requests.append(request_for(prompt, budget, rng.choice(clients), scored=rng.random() < 0.2))
            requests[-1].piece = "ab\n".__getitem__
            scheduler.add(requests[-1])
        if (live := [*scheduler.running, *scheduler.waiting]) and rng.random() < 0.02:
            cancelled.add(victim := rng.choice(live))
            scheduler.remove(victim)
        states.step(rng)
        check_pages(scheduler)
        check_snapshots(scheduler)
        assert scheduler.stats.preemptions < 1000
    assert all(request.reply.finish_reason or request in cancelled for request in requests)
    assert all(len(each.prompt_logprobs) == each.scored_rows + 1 for each in set(requests) - cancelled)
    assert scheduler.tree.available == capacity.pages


def ample(rows=512, snapshots=16):
    return States(HybridScheduler(Capacity(400, 16, rows, 32 * PAGE, snapshots), Stats()))


@pytest.mark.parametrize("seed", range(20))
def test_prompts_that_arrive_together_compute_each_shared_token_once(seed):
    """Their forks are far enough apart to be worth a snapshot each."""
    rng, prompts, unit = random.Random(seed), [[0] * 50], LEAST_GAP + 1
    for index in range(1, 13):
        parent = rng.choice(prompts)
        prompts.append(parent[: rng.randrange(0, len(parent), unit)] + [index] * rng.randint(1, 2 * PAGE))
    rng.shuffle(prompts)
    tree = {tuple(prompt[:end]) for prompt in prompts for end in range(1, len(prompt) + 1)}
    assert ample(rng.choice([20, 512])).rows_of(*prompts) == len(tree)


def test_a_fork_that_comes_to_light_later_is_computed_again_once():
    states, stem, options = ample(), [1] * 70, [2] * 50
    assert states.rows_of(stem + options + [3], stem + options + [4]) == 70 + 50 + 2
    assert states.rows_of(stem + [5] * 40, stem + [5] * 40 + [6] * 9, [*stem, 7]) == 70 + 40 + 1 + 9 + 1
    # The stem's pages are now in the tree twice, and each copy leads to a snapshot.
    assert [states.rows_of(stem + rest + [8]) for rest in ([], options, [5] * 39)] == [1, 1, 1]


def test_a_fork_just_past_a_page_does_not_fill_the_tree_with_copies_of_that_page():
    states, shared = ample(), [1] * (PAGE - 3)
    states.rows_of([*shared, 2], [*shared, 3])
    assert [states.rows_of(shared + [4] * 6 + [ending] * 9) for ending in (5, 6, 7, 8)] == [15, 15, 9, 9]


def test_a_long_prompt_with_another_ending_costs_only_its_end():
    states, document = ample(), random_prompts([500])[0]
    assert [states.rows_of(document + [ending] * 9) for ending in range(3)] == [509, ENDING, 9]


def test_a_snapshot_waits_for_the_request_that_will_start_from_it():
    states, (kept, *others) = ample(rows=20, snapshots=2), random_prompts([40] * 5)
    states.rows_of([*kept, 0], [*kept, 1])
    pairs = [[*other, last] for other in others for last in range(2)]
    assert states.rows_of(*pairs, [*kept, 2]) == 4 * (40 + 2) + 1


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """One token in a hundred ends a reply, so that replies end at all sorts of places."""
    settings = small.QWEN3_5 | {"end_tokens": list(range(2, 49152, 100)), "hidden_size": 32}
    return tiny_models.save_chat_model(
        tmp_path_factory.mktemp("hybrid"), model_type="qwen3_5_text", **settings
    )


@pytest.fixture(scope="module")
def plain(model):
    return engine_of(model, threads=1, backend="native", without=["prefix_cache"])


def test_formats_give_the_tokens_of_transformers(model, plain):
    calls = [(prompt, Sampling(), form) for prompt, _, form in random_calls(seed=0)[1:4:2]]
    theirs = outcomes(engine_of(model, backend="transformers", threads=1), calls)
    assert [each.token_ids for each in outcomes(plain, calls)] == [each.token_ids for each in theirs]


@pytest.mark.triton
def test_running_ahead_sharing_preemption_and_cancelling_change_no_bit(engine_ahead, plain):  # noqa: F811
    calls = random_calls(seed=2)[:10]
    engine = overbooked(engine_ahead(kv_tokens=12 * PAGE, max_step_tokens=19, max_sequences=5))
    for prompt, sampling, form in calls[:3]:
        doomed = []
        doomed.append(engine.submit(prompt, sampling, form, lambda *_, me=doomed: me and me[0].cancel()))
    assert outcomes(engine, calls) == outcomes(plain, calls)
    stats = engine.stats
    assert stats.preemptions and stats.cached_tokens and stats.sampled_rows > stats.output_tokens
    assert every_page_is_back(engine) and not stats.drafted_tokens


def test_scored_prompts_start_from_a_snapshot_and_get_transformers_scores(model):
    engine, prompts = engine_of(model, threads=1), random_prompts([3, 4, 5, 6], shared=2 * PAGE + 5)
    replies = engine.generate(prompts, max_tokens=0, logprobs=0, prompt_logprobs=True)
    with torch.no_grad():
        logits = tiny_models.reference(model)(torch.tensor(prompts[-1:])).logits[0, :-1]
    expected = logits.log_softmax(-1)[range(len(logits)), prompts[-1][1:]].tolist()
    assert [each.logprob for each in replies[-1].prompt_logprobs[1:]] == pytest.approx(expected, abs=2e-4)
    assert replies[-1].cached_tokens == 2 * PAGE + 4


def test_a_question_takes_at_most_a_tenth_more_rows_than_on_a_dense_model(model, monkeypatch):
    """Replies are cut short, which makes the prompts' share of the rows far larger than it really is."""
    engine, prefixes, prompts = engine_of(model, threads=1, kv_tokens=16384), set(), terse()
    launch = engine.loop.runner.launch

    def noting(step, page_table):
        for request, _, start, rows, *_ in step.spans:
            prefixes.update(hash(tuple(request.tokens[: at + 1])) for at in range(start, start + rows))
        return launch(step, page_table)

    monkeypatch.setattr(engine.loop.runner, "launch", noting)
    prompts["diagnosis"]["reply"][-1]["tokens"] = 40  # the explanation
    verdict = Panel(engine, mode="full", prompts=prompts).ask(CASE, OPTIONS)
    assert all(specialist.checks for specialist in verdict.specialists)
    assert engine.stats.rows <= 1.1 * len(prefixes)  # a dense model needs a row for each distinct prefix


def test_states_come_out_of_the_pools_budget(model, monkeypatch):
    config, cpu = engine_of(model).config, torch.device("cpu")
    monkeypatch.setattr(memory, "free_bytes", lambda _: memory.WORKING_ROOM["cpu"] + 8 * 10**6)
    tokens = memory.pool_tokens("it", config, cpu, 0, 512, None)
    capacity = memory.capacity(config, cpu, tokens, None, None)
    assert tokens * 512 + (capacity.slots + capacity.snapshots) * config.state_bytes < 8 * 10**6
    for each in replace(config, vocabulary=1, context=1), config:  # too many states, and too many logits
        with pytest.raises(ModelError, match="ask for fewer sequences"):
            memory.pool_tokens("it", each, cpu, 0, 512, None, slots=200)
