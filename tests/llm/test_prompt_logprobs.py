import random
from dataclasses import replace

import pytest
import torch

from marc_engine.errors import InputError
from marc_engine.llm import Sampling, scored
from marc_kernels.ops import PAGE
from tests.llm.engines import engine_of, every_page_is_back, random_prompts, tokens_of
from tests.server.serving import Gate
from tests.tiny_models import reference

PROMPTS = [[7], *random_prompts([0, 1, PAGE, 3 * PAGE, 5, 60], shared=PAGE + 3)]
SCORE = {"max_tokens": 1, "logprobs": 2, "prompt_logprobs": True}


def uncached(completions):
    return [replace(each, cached_tokens=0) for each in completions]


def alone(model, prompts, monkeypatch, **settings):
    with monkeypatch.context() as patch:
        patch.setattr(scored, "KEPT_TOKENS", 0)
        engine = engine_of(model, without=["prefix_cache"])
        return engine.generate(prompts, **SCORE | settings)


@pytest.mark.parametrize("max_tokens", [0, 40])
@pytest.mark.parametrize("room", [{}, {"kv_tokens": 6 * PAGE, "max_sequences": 3, "max_step_tokens": 7}])
def test_they_are_transformers_on_a_cold_and_a_warm_cache(bare_model, max_tokens, room):
    engine, model = engine_of(bare_model, **room), reference(bare_model)
    settings = {"max_tokens": max_tokens, "logprobs": 2, "prompt_logprobs": True}
    cold, warm = engine.generate(PROMPTS, **settings), engine.generate(PROMPTS, **settings)
    assert uncached(cold) == uncached(warm) and every_page_is_back(engine)
    for prompt, reply in zip(PROMPTS, cold, strict=True):
        expected = model(torch.tensor([prompt])).logits[0].log_softmax(-1).detach()
        first, *rest = reply.prompt_logprobs
        assert first is None and [each.token_id for each in rest] == prompt[1:]
        assert len(reply.token_ids) == len(reply.logprobs) == max_tokens and reply.finish_reason == "length"
        for each, row in zip(rest, expected, strict=False):
            assert each.logprob == pytest.approx(row[each.token_id].item(), abs=1e-4)
            assert list(each.top) == row.topk(2).indices.tolist()


@pytest.mark.parametrize("overlap", [False, True])
def test_asking_for_them_does_not_change_the_reply(bare_model, overlap):
    engine = engine_of(bare_model, max_step_tokens=20)
    engine.loop._overlap = overlap
    engine.loop.scheduler._draft_rows *= not overlap
    settings = {"max_tokens": 12, "temperature": 1, "seed": 3, "repetition_penalty": 1.5, "logprobs": 0}
    scored = engine.generate(PROMPTS, prompt_logprobs=True, **settings)
    plain = engine_of(bare_model).generate(PROMPTS, **settings)
    assert tokens_of(scored) == tokens_of(plain)
    assert [len(reply.prompt_logprobs) for reply in scored] == [len(prompt) for prompt in PROMPTS]
    assert all(reply.prompt_logprobs is None for reply in plain)


@pytest.mark.parametrize("together", [True, False])
def test_a_question_is_computed_once_for_all_its_options(bare_model, together, monkeypatch):
    engine, prompts = engine_of(bare_model), random_prompts([2] * 4, shared=100)
    calls = [prompts] if together else [[prompt] for prompt in prompts]
    replies = [reply for call in calls for reply in engine.client().generate(call, **SCORE)]
    assert engine.stats.rows == 102 + 3 * 3  # The question's last token gives an option's first.
    assert uncached(replies) == alone(bare_model, prompts, monkeypatch)


@pytest.mark.parametrize("seed", range(4))
def test_sharing_changes_no_figure(bare_model, seed, monkeypatch):
    dice, prompts = random.Random(seed), random_prompts([3 * PAGE])
    for _ in range(23):
        start = dice.choice(prompts)[: dice.randint(1, 4 * PAGE)]
        prompts.append(start + dice.choices(range(300), k=dice.choice([0, 1, 20])))
    engine = engine_of(bare_model, kv_tokens=8 * PAGE, max_sequences=3, max_step_tokens=20)
    engine.loop._overlap, engine.loop.scheduler._draft_rows = bool(seed % 2), 0
    for start in range(0, len(prompts), 6):
        call = prompts[start : start + 6]
        settings = {"logprobs": dice.choice([0, 2]), "max_tokens": dice.choice([0, 1, 5])}
        replies = engine.generate(call, **SCORE | settings)
        assert uncached(replies) == alone(bare_model, call, monkeypatch, **settings)
    assert every_page_is_back(engine)


def test_a_prompt_outlives_the_cancelled_one_that_it_waited_for(bare_model, monkeypatch):
    engine, prompts = engine_of(bare_model, max_step_tokens=40), random_prompts([2] * 3, shared=100)
    with Gate(engine) as gate:
        first, second, third = (engine.submit(prompt, Sampling(**SCORE)) for prompt in prompts)
        gate.step()
        assert second.cancel() and first.cancel()
    assert uncached([third.result()]) == alone(bare_model, prompts[2:], monkeypatch)
    assert every_page_is_back(engine)


def test_a_caller_may_change_the_list_that_it_got(bare_model):
    engine, [prompt] = engine_of(bare_model), random_prompts([100])
    mine = engine.generate([prompt], **SCORE)[0].prompt_logprobs
    expected = mine[:]
    mine.pop(0)
    assert engine.generate([prompt], **SCORE)[0].prompt_logprobs == expected


def test_they_need_logprobs():
    with pytest.raises(InputError, match="logprobs must be"):
        Sampling(prompt_logprobs=True)
