"""The engine on a GPU, with Qwen2.5-7B's shapes and random weights. Nothing is downloaded."""

import gc
import json
from pathlib import Path

import pytest
import torch

from marc_engine import Engine
from marc_engine.bench.subject import QWEN_7B_SHAPES
from marc_engine.bench.workload import panel_trace, play
from tests import tiny_models
from tests.llm.engines import engine_of, every_page_is_back, random_prompts

pytestmark = pytest.mark.gpu

SAMPLED = {"temperature": 0.4, "top_p": 0.9, "repetition_penalty": 1.05, "seed": 0, "logprobs": 2}


@pytest.fixture(autouse=True)
def empty_card():
    gc.collect()
    torch.cuda.empty_cache()


@pytest.fixture(scope="module")
def two_layers(tmp_path_factory):
    """Two of the 28 layers, so that a float32 reference fits a 24 GB card too."""
    config = json.loads(Path(QWEN_7B_SHAPES, "config.json").read_bytes())
    names = "vocab_size", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads"
    shapes = {name: config[name] for name in names} | {"max_position_embeddings": 4096}
    with torch.device("cuda"):
        return tiny_models.save(tmp_path_factory.mktemp("qwen"), dtype=torch.bfloat16, **shapes)


def gpu_engine(model, dtype="bfloat16", **settings):
    return engine_of(model, device="cuda", dtype=dtype, kv_tokens=32768, **settings)


def prompt_tree():
    """Nested prefixes, and more new tokens than one part of a gated matmul holds."""
    stems = random_prompts([5, 131, 260], shared=300)
    return [stem + end for stem in stems for end in random_prompts([1, 28, 40, 900], seed=len(stem))]


@torch.no_grad()
def reference_logprobs(folder, dtype, prompts, replies):
    """transformers' log probabilities of the tokens that the engine ranked highest, on the engine's text."""
    model, values = tiny_models.reference(folder, dtype).to("cuda"), []
    for prompt, reply in zip(prompts, replies, strict=True):
        ids = torch.tensor([prompt + reply.token_ids[:-1]], device=model.device)
        logprobs = model(ids, logits_to_keep=len(reply.token_ids)).logits[0].float().log_softmax(-1).cpu()
        values += [row[list(step.top)] for row, step in zip(logprobs, reply.logprobs, strict=True)]
    return torch.stack(values)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_logits_are_as_near_to_float32_as_transformers_are(two_layers, dtype):
    prompts = prompt_tree()
    replies = gpu_engine(two_layers, dtype).generate(prompts, max_tokens=12, ignore_eos=True, logprobs=20)
    ours = torch.tensor([list(step.top.values()) for reply in replies for step in reply.logprobs])
    exact, theirs = (
        reference_logprobs(two_layers, precision, prompts, replies)
        for precision in (torch.float32, getattr(torch, dtype))
    )
    assert (ours - exact).abs().mean() < 1.5 * (theirs - exact).abs().mean()
    assert (ours - exact).abs().max() < 3 * (theirs - exact).abs().max()


def test_graphs_and_overlap_change_no_bit(two_layers):
    def run(*without):
        engine = gpu_engine(two_layers, without=without, max_step_tokens=512)
        cold_and_warm = [engine.generate(prompt_tree(), max_tokens=40, **SAMPLED) for _ in range(2)]
        assert every_page_is_back(engine)
        return cold_and_warm, engine.stats.replayed_steps / engine.stats.steps

    replies, replayed = run()
    assert replayed > 0.8
    assert run("replay") == run("replay", "overlap") == (replies, 0)


def test_only_reading_a_steps_results_waits_for_the_gpu(two_layers):
    """That wait is on an event, which torch's check for hidden waits allows."""
    engine = gpu_engine(two_layers)
    engine.generate(prompt_tree(), max_tokens=4, **SAMPLED)
    torch.cuda.set_sync_debug_mode("error")
    try:
        replies = engine.generate(prompt_tree(), max_tokens=4, **SAMPLED)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(len(reply.token_ids) == 4 for reply in replies)


@pytest.mark.whole_card
def test_the_whole_model_runs_the_workload_in_24_gb():
    limit, context = 24e9, 0.5e9
    free, total = torch.cuda.mem_get_info()
    if free < 19e9:
        pytest.skip("needs a 24 GB card")
    torch.cuda.set_per_process_memory_fraction(min((limit - 2 * context) / total, 1.0))
    try:
        engine = Engine(QWEN_7B_SHAPES, device="cuda", random_weights=True)
        played = play(engine, panel_trace(64, shorten=4))
        assert every_page_is_back(engine)
        # The driver's count includes the graphs, which torch's leaves out.
        assert free - torch.cuda.mem_get_info()[0] < limit - context
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert sum(len(reply.token_ids) for reply in played.completions) == 64 * 4 * (200 + 25 + 62 + 62)
