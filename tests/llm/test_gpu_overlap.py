"""The loop as a GPU runs it: one step ahead, on padded buffers.

The C++ kernels stand in for the GPU's. Their rows do not depend on the batch, so every result must equal
the plain loop's to the last bit.
"""

import random
import threading
from dataclasses import replace
from itertools import pairwise

import pytest
import torch

from marc_engine.llm import Choice, Number, Sampling, Text
from marc_kernels.cpu import CpuKernels
from marc_kernels.ops import PAGE
from tests import tiny_models
from tests.llm.engines import engine_of, every_page_is_back, overbooked, random_prompts

pytestmark = pytest.mark.triton

FORMAT = (
    "WHY:",
    Text("why", 30, stop=("\n", "ch", "y ")),
    "\nANSWER:",
    Choice("answer", ("A", "B", "Aspirin or heparin")),
    "\nLETTER:",
    Choice("letter", ("A", "B", "C")),
    "\nCONFIDENCE:",
    Number("confidence"),
    "\nNOTE:",
    Text("note", 3),
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """One token in a hundred ends a reply, so that replies end at all sorts of places."""
    return tiny_models.save_chat_model(tmp_path_factory.mktemp("ends"), end_tokens=list(range(2, 49152, 100)))


@pytest.fixture
def engine_ahead(model, monkeypatch):
    from marc_kernels.gpu import TritonKernels

    class Padded(CpuKernels):
        padded = TritonKernels.padded

    def make(**settings):
        with monkeypatch.context() as patch:
            patch.setattr("marc_engine.llm.engine.make_kernels", lambda *_: Padded(torch.float32, threads=1))
            return engine_of(model, kernels="triton", **settings)

    return make


def random_calls(seed):
    """Neighbours differ in every setting, so that whatever one leaves in its slot would show in the next."""
    rng, calls = random.Random(seed), []
    for prompt in random_prompts([rng.randint(1, 2 * PAGE) for _ in range(20)], shared=37, seed=seed):
        sampling = Sampling(
            max_tokens=rng.choice([1, 2, 3, 70, 70, 70]),
            temperature=rng.choice([0, 0.7, 1.5]),
            top_p=rng.choice([1, 0.9]),
            top_k=rng.choice([0, 20]),
            repetition_penalty=rng.choice([1, 1.3]),
            frequency_penalty=len(calls) % 3 / 2,
            logit_bias={len(calls): 3} if len(calls) % 5 < 2 else {},
            seed=len(calls),
            stop=rng.choice([(), ("ch", "e t")]),
            ignore_eos=rng.random() < 0.3,
            logprobs=rng.choice([None, 0, 3]),
        )
        calls.append((prompt, sampling, FORMAT if len(calls) % 2 else None))
    return calls


def outcome(future):
    return replace(future.result(timeout=600), cached_tokens=0)


def outcomes(engine, calls):
    """The engine is held until every call is in, so that its steps do not depend on timing."""
    held, release = threading.Event(), threading.Event()
    engine.submit([1], Sampling(1), on_token=lambda *_: (held.set(), release.wait()))
    held.wait()
    try:
        futures = [engine.submit(*call) for call in calls]
    finally:
        release.set()
    return list(map(outcome, futures))


@pytest.fixture(scope="module")
def plain(model):
    return engine_of(model, threads=1, without=["prefix_cache", "speculation"])


@pytest.fixture(scope="module")
def calls_and_outcomes(plain):
    calls = random_calls(seed=1)
    return calls, outcomes(plain, calls)


@pytest.mark.parametrize("room", [{}, {"max_sequences": 3, "max_step_tokens": 19}], ids=["ample", "cramped"])
def test_running_ahead_changes_no_reply(engine_ahead, calls_and_outcomes, room):
    calls, expected = calls_and_outcomes
    engine = engine_ahead(**room)
    for _ in "cold", "warm":
        assert outcomes(engine, calls) == expected
    assert every_page_is_back(engine)
    assert engine.stats.sampled_rows > engine.stats.output_tokens, (
        "no token was drawn ahead and then discarded"
    )


def test_a_call_that_is_preempted_with_a_token_in_flight_resumes_exactly(engine_ahead, plain):
    form = ("WHY:", Text("why", 90, stop=()), *FORMAT[2:])
    calls = [
        (prompt[:40], replace(sampling, max_tokens=120, stop=(), ignore_eos=True), reply and form)
        for prompt, sampling, reply in random_calls(seed=3)[:10]
    ]
    calls = [call for call in calls if not call[2]] + calls
    engine = overbooked(engine_ahead(kv_tokens=13 * PAGE))
    assert outcomes(engine, calls) == outcomes(plain, calls)
    assert engine.stats.preemptions > 0
    assert every_page_is_back(engine)


def test_calls_that_are_cancelled_in_flight_harm_no_other(engine_ahead, calls_and_outcomes):
    calls, expected = calls_and_outcomes
    engine, rng, victims = engine_ahead(max_sequences=6, kv_tokens=14 * PAGE), random.Random(0), []

    def sometimes_cancel(*_):
        if victims and rng.random() < 0.15:
            victims.pop(0).cancel()

    futures, doomed = [], []
    for prompt, sampling, reply in calls:
        doomed.append(engine.submit(prompt, replace(sampling, max_tokens=99), reply, sometimes_cancel))
        victims.append(doomed[-1])
        futures.append(engine.submit(prompt, sampling, reply))
    assert list(map(outcome, futures)) == expected
    assert every_page_is_back(engine)
    assert any(future.cancelled() for future in doomed)


def test_a_finished_reply_is_a_sound_prefix_for_the_next_call(engine_ahead, plain):
    """The row that ran ahead wrote keys and values for a token that the reply may not have kept."""
    engine = engine_ahead()
    replies = [(call[0], engine.submit(*call)) for call in random_calls(seed=2)]
    prompts = [[*prompt, *future.result().token_ids, 7] for prompt, future in replies]
    got, expected = (e.generate(prompts, max_tokens=2, logprobs=1) for e in (engine, plain))
    assert [reply.logprobs for reply in got] == [reply.logprobs for reply in expected]
    assert all(reply.cached_tokens >= len(prompt) for reply, (prompt, _) in zip(got, replies, strict=True))


@pytest.mark.parametrize(("without", "ahead"), [((), True), (("overlap",), False)])
def test_each_step_is_launched_before_the_last_is_read(engine_ahead, without, ahead):
    engine = engine_ahead(without=without)
    engine.loop.records = steps = []
    engine.generate(random_prompts([5, 40]), max_tokens=12, ignore_eos=True)
    engine.loop.wait()
    assert [step.launched < last.finished for last, step in pairwise(steps)] == [ahead] * 11
