"""A request's result depends on the request alone. Log probabilities are compared to the last bit."""

import pytest

from marc_engine.errors import PromptTooLongError
from marc_engine.llm import Sampling
from marc_kernels.cpu import instruction_sets
from marc_kernels.ops import PAGE
from tests.llm.engines import engine_of, every_page_is_back, overbooked, random_prompts, tokens_of
from tests.tiny_models import SMOL

SAMPLED = {"temperature": 0.8, "top_p": 0.9, "seed": 3, "logprobs": 2, "repetition_penalty": 1.05}
SAMPLED |= {"min_p": 0.01, "frequency_penalty": 0.2, "presence_penalty": 0.3, "logit_bias": {5: 3, 9: -100}}


def exact(completions):
    return [completion.logprobs for completion in completions]


def check_every_setting(model, prompts, new_tokens, tight_pool, **settings):
    def run(engine, batch=prompts):
        return exact(engine.generate(batch, max_tokens=new_tokens, ignore_eos=True, **SAMPLED))

    plain = engine_of(model, without=["prefix_cache", "speculation", "replay"], **settings)
    alone = [run(plain, [prompt])[0] for prompt in prompts]
    usual = engine_of(model, **settings)
    assert run(usual) == alone
    assert run(usual, prompts[::-1]) == alone[::-1]  # on a warm cache
    tight = engine_of(model, kv_tokens=tight_pool, max_step_tokens=23, threads=1, **settings)
    assert run(overbooked(tight)) == alone
    assert tight.stats.preemptions > 0
    assert every_page_is_back(usual) and every_page_is_back(tight)


@pytest.mark.parametrize("kernels", instruction_sets())
@pytest.mark.parametrize(
    "precision", [{"dtype": "float32"}, {"dtype": "bfloat16"}, {"quantize": "int8"}, {"quantize": "int4"}]
)
def test_results_are_the_same_alone_in_a_batch_warm_and_preempted(bare_model, kernels, precision):
    prompts = random_prompts([1, 5, 27, 30, 64, 65, 90, 3, 8, 13], shared=37)
    check_every_setting(bare_model, prompts, 120, 12 * PAGE, kernels=kernels, **precision)


def test_smollm_in_bfloat16_is_the_same_alone_in_a_batch_warm_and_preempted():
    check_every_setting(SMOL, random_prompts([2, 9, 4], shared=34), 40, 4 * PAGE, dtype="bfloat16")


@pytest.mark.parametrize("length", [PAGE - 1, PAGE, PAGE + 1, 2 * PAGE])
def test_a_prompt_at_a_page_edge_sent_twice_is_as_with_the_cache_off(bare_model, length):
    prompts, settings = random_prompts([length]), {"max_tokens": 40, **SAMPLED}
    expected = exact(engine_of(bare_model, without=["prefix_cache"]).generate(prompts, **settings))
    in_turn, together = engine_of(bare_model), engine_of(bare_model)
    for replies in (
        in_turn.generate(prompts, **settings) + in_turn.generate(prompts, **settings),
        together.generate(prompts * 2, **settings),
    ):
        assert exact(replies) == expected * 2
        assert [reply.cached_tokens for reply in replies] == [0, length - 1]


def test_room_for_two_sequences_serves_sixteen_as_ample_room_does(bare_model):
    prompts, settings = random_prompts([10] * 16, shared=50), {"max_tokens": 68, **SAMPLED}
    small = engine_of(bare_model, kv_tokens=2 * 128)
    ample = engine_of(bare_model)
    assert exact(small.generate(prompts, **settings)) == exact(ample.generate(prompts, **settings))
    assert every_page_is_back(small)
    with pytest.raises(PromptTooLongError, match="the KV pool of 256 tokens"):
        small.generate(random_prompts([200]), **settings)
    assert len(small.generate(random_prompts([188]), **settings)[0].token_ids) == 68  # the whole pool


def test_a_seeded_request_is_the_same_beside_unseeded_ones_and_those_differ(bare_model):
    engine, (prompt,) = engine_of(bare_model), random_prompts([20])
    seeded, unseeded = Sampling(24, temperature=1, seed=7), Sampling(24, temperature=1)
    alone = engine.submit(prompt, seeded).result().token_ids
    futures = [engine.submit(prompt, sampling) for sampling in [unseeded] * 4 + [seeded] + [unseeded] * 4]
    replies = tokens_of(future.result() for future in futures)
    assert replies[4] == alone
    assert len(set(map(tuple, replies))) == 9


@pytest.mark.parametrize("temperature", [0, 0.7])
def test_drafts_change_the_number_of_steps_and_nothing_else(smol, temperature):
    prompt = "Heparin is given by vein, and warfarin by mouth. " * 4 + "Heparin is"
    settings = {"max_tokens": 40, "temperature": temperature, "seed": 5, "logprobs": 1}
    steps = smol.stats.steps
    guessed = smol.generate(prompt, **settings)
    plain = engine_of(SMOL, without=["speculation"])
    assert exact(guessed) == exact(plain.generate(prompt, **settings))
    assert smol.stats.steps - steps < plain.stats.steps
