"""Each family against transformers, in float32."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
import torch

from marc_engine.errors import PromptTooLongError
from marc_engine.llm.families import FAMILIES, MULTIMODAL
from marc_engine.llm.hybrid import LEAST_GAP
from marc_kernels.cpu import instruction_sets
from marc_kernels.ops import PAGE
from tests.devices import TRITON_DEVICE
from tests.llm.engines import engine_of, every_page_is_back, overbooked, random_prompts
from tests.llm.families import small
from tests.tiny_models import greedy

NEW_TOKENS = 40


@dataclass(frozen=True)
class Expected:
    name: str
    folder: Path
    model: torch.nn.Module

    def assert_same(self, replies, prompts):
        """The tokens are transformers' greedy ones, and the best three log probabilities its own."""
        for reply, prompt in zip(replies, prompts, strict=True):
            with torch.no_grad():
                logits = self.model(torch.tensor([prompt + reply.token_ids[:-1]])).logits[
                    0, len(prompt) - 1 :
                ]
            top = logits.log_softmax(-1).topk(3)
            assert reply.token_ids == top.indices[:, 0].tolist()
            ours = torch.tensor([list(each.top.values()) for each in reply.logprobs])
            torch.testing.assert_close(ours, top.values, rtol=0, atol=2e-4)


@pytest.fixture(scope="module", params=[*small.SMALL, *small.WITH_VISION])
def expected(request, tmp_path_factory):
    folder = small.save(tmp_path_factory.mktemp("family"), request.param)
    return Expected(request.param, folder, small.reference(folder, request.param))


def nested_prompts():
    """Branches off one another, within pages and on their edges. The longest is six windows long."""
    first, second, third, fourth = random_prompts([2 * PAGE + 9, 71, 20, 1])
    return [first + second, first + second[: PAGE - 9] + third, first + third, first[:PAGE] + fourth, fourth]


def is_all_cached(engine, reply):
    """All but the last token, or for a hybrid model up to a snapshot near it."""
    return 0 < reply.prompt_tokens - reply.cached_tokens <= (LEAST_GAP if engine.capacity.snapshots else 1)


def prompt_scores(folder, prompt, **settings):
    (reply,) = engine_of(folder, **settings).generate(
        [prompt], max_tokens=0, logprobs=0, prompt_logprobs=True
    )
    return torch.tensor([each.logprob for each in reply.prompt_logprobs[1:]])


def test_every_family_has_a_small_model():
    assert {model_type for model_type, _ in small.SMALL.values()} == set(FAMILIES)
    assert set(small.WITH_VISION) == set(MULTIMODAL)


@pytest.mark.parametrize("kernels", instruction_sets())
def test_tokens_are_transformers_cold_warm_and_after_preemption(expected, kernels):
    prompts, settings = nested_prompts(), {"max_tokens": NEW_TOKENS, "logprobs": 3}
    engine = engine_of(expected.folder, kernels=kernels, threads=2, max_step_tokens=48)
    cold, warm = engine.generate(prompts, **settings), engine.generate(prompts, **settings)
    expected.assert_same(cold, prompts)
    assert cold[2].token_ids == greedy(expected.model, prompts[2], NEW_TOKENS)
    if engine.capacity.snapshots:  # a fork that was not foreseen gets its snapshot in the second round
        assert [reply.logprobs for reply in warm] == [reply.logprobs for reply in cold]
        warm = engine.generate(prompts, **settings)
    assert all(map(partial(is_all_cached, engine), warm))

    cramped = engine_of(
        expected.folder, kernels=kernels, threads=1, kv_tokens=7 * PAGE, without=["speculation"]
    )
    preempted = overbooked(cramped).generate(prompts[::-1], **settings)[::-1]
    assert cramped.stats.preemptions and every_page_is_back(cramped)
    for replies in warm, preempted:  # to the last bit
        assert [reply.logprobs for reply in replies] == [reply.logprobs for reply in cold]


@pytest.mark.gpu
def test_tokens_are_transformers_on_a_gpu_cold_warm_and_after_preemption(expected):
    prompts, settings = nested_prompts(), {"max_tokens": NEW_TOKENS, "logprobs": 3}
    engine = engine_of(expected.folder, device="cuda", max_step_tokens=48, kv_tokens=7 * PAGE)
    expected.assert_same(overbooked(engine).generate(prompts[::-1], **settings), prompts[::-1])
    assert engine.stats.preemptions and engine.stats.replayed_steps and every_page_is_back(engine)
    *_, warm = (engine.generate(prompts[:1], **settings) for _ in range(3))
    expected.assert_same(warm, prompts[:1])
    assert is_all_cached(engine, warm[0])


@pytest.mark.gpu
def test_bfloat16_on_a_gpu_stays_near_float32(expected):
    (prompt,) = random_prompts([90])
    with torch.no_grad():
        exact = expected.model(torch.tensor([prompt])).logits[0].log_softmax(-1)[range(89), prompt[1:]]
    narrow = prompt_scores(expected.folder, prompt, device="cuda", dtype="bfloat16")
    assert 0 < (narrow - exact).abs().mean() < 0.1 * exact.std()


@pytest.mark.gpu_or_interpreter
@pytest.mark.parametrize(
    "name",
    [
        *("smollm3", "granite", "mistral", "ministral3", "phi3", "olmo3", "gemma3", "gemma4_text"),
        *("qwen3_5", "qwen3_5_moe_text", "qwen3_moe", "gpt_oss", "sparse gemma4_text"),
    ],
)
def test_tokens_are_transformers_on_the_triton_kernels(tmp_path, name):
    """The interpreter is slow, so this is short. The two calls share a page, and then fill the pool."""
    expected = Expected(name, small.save(tmp_path, name), small.reference(tmp_path, name))
    prompts = random_prompts([2, 1], shared=2 * PAGE - 3)
    engine = engine_of(tmp_path, device=TRITON_DEVICE, kernels="triton", kv_tokens=4 * PAGE)
    replies = overbooked(engine).generate(prompts, max_tokens=4, logprobs=3)
    expected.assert_same(replies, prompts)
    assert replies[1].cached_tokens > PAGE and engine.stats.preemptions and every_page_is_back(engine)
    warm = engine.generate(prompts[1:], max_tokens=2, logprobs=3)
    expected.assert_same(warm, prompts[1:])
    assert is_all_cached(engine, warm[0])


def test_longrope_runs_up_to_the_length_at_which_its_angles_change(tmp_path):
    expected = Expected("phi3", small.save(tmp_path, "phi3"), small.reference(tmp_path, "phi3"))
    engine, prompts = engine_of(tmp_path), random_prompts([250])
    expected.assert_same(engine.generate(prompts, max_tokens=6, logprobs=3), prompts)
    with pytest.raises(PromptTooLongError, match="256 tokens"):
        engine.generate(prompts, max_tokens=7)


@pytest.mark.parametrize("options", [{"dtype": "bfloat16"}, {"quantize": "int8"}], ids=["bfloat16", "int8"])
def test_narrow_precisions_stay_near_float32(expected, options):
    (prompt,) = random_prompts([90])
    exact, narrow = (prompt_scores(expected.folder, prompt, threads=1, **each) for each in ({}, options))
    assert 0 < (narrow - exact).abs().mean() < 0.1 * exact.std()
