"""The transformers back end, against transformers' own `generate` and against the native engine."""

import asyncio

import pytest
import torch

from marc_engine.llm import Choice, Json, Message, Number, Sampling, Text
from tests import tiny_models
from tests.llm.engines import engine_of, every_page_is_back, overbooked, random_prompts, tokens_of

EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
DELTA_RULE = {
    "layer_types": ["linear_attention", "full_attention"],
    "head_dim": 16,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
KINDS = {
    "gpt2": ("PagedPasses", {}),
    "bloom": ("PagedPasses", {}),
    "gemma2": ("PagedPasses", {"head_dim": 16, "sliding_window": 8, "attn_logit_softcapping": 2.0}),
    "mixtral": ("PagedPasses", EXPERTS),
    "gpt_oss": (
        "PagedPasses",
        EXPERTS | {"head_dim": 24, "sliding_window": 8},
    ),  # too odd a head for the kernels
    "qwen3_5_text": ("RecurrentPasses", DELTA_RULE),
    "mamba": ("RecurrentPasses", {}),
    "rwkv": ("Passes", {}),
    "openai-gpt": ("Passes", {}),
}
PROMPTS = random_prompts([1, 9, 9, 30], shared=32) + random_prompts([1, 50], seed=1)


@pytest.fixture(scope="module", params=KINDS)
def kind(request, tmp_path_factory):
    passes, settings = KINDS[request.param]
    folder = tiny_models.save(tmp_path_factory.mktemp("kind"), request.param, **settings)
    reference = tiny_models.reference(folder)
    return folder, passes, reference, [tiny_models.greedy(reference, each, 12) for each in PROMPTS]


def test_greedy_tokens_are_transformers_own_cold_and_warm(kind):
    folder, passes, _, wanted = kind
    engine = engine_of(folder, max_step_tokens=48, threads=1)
    assert engine.info.backend == "transformers" and type(engine.loop.runner.model.passes).__name__ == passes
    assert tokens_of(engine.generate(PROMPTS, max_tokens=12)) == wanted
    warm = engine.generate(PROMPTS, max_tokens=12)
    assert tokens_of(warm) == wanted and every_page_is_back(engine)
    assert [each.cached_tokens for each in warm] == [
        (len(each) - 1) * (passes == "PagedPasses") for each in PROMPTS
    ]


def test_preemption_changes_no_token(kind):
    folder, _, reference, _ = kind
    engine, prompts = overbooked(engine_of(folder, kv_tokens=96, threads=1)), random_prompts([22, 21, 20])
    got = tokens_of(engine.generate(prompts, max_tokens=16))
    assert engine.stats.preemptions and got == [tiny_models.greedy(reference, each, 16) for each in prompts]


def test_a_prompt_scores_as_in_one_pass(kind):
    folder, _, reference, _ = kind
    engine, prompt = engine_of(folder, max_sequences=16, threads=1), PROMPTS[1]
    (scored,) = engine.generate([prompt], max_tokens=0, logprobs=0, prompt_logprobs=True)
    wanted = reference(torch.tensor([prompt])).logits[0].log_softmax(-1)[range(len(prompt) - 1), prompt[1:]]
    assert [each.logprob for each in scored.prompt_logprobs[1:]] == pytest.approx(wanted.tolist(), abs=2e-3)


@pytest.mark.parametrize("name", ["mixtral", "qwen3_5_text"])
def test_sequences_are_decoded_in_one_pass(name, tmp_path):
    engine, shapes = engine_of(tiny_models.save(tmp_path, name, **KINDS[name][1])), []
    engine.loop.runner.model.passes.module.register_forward_pre_hook(
        lambda _, args, inputs: shapes.append(tuple(inputs["input_ids"].shape)), with_kwargs=True
    )
    engine.generate(random_prompts([3, 5, 8, 13]), max_tokens=5)
    assert shapes == [(1, 3), (1, 5), (1, 8), (1, 13)] + [(4, 1)] * 4


def test_a_page_is_not_read_before_the_pass_that_writes_it(bare_model):
    """The last prompt adds one token to pages of the second, and so is as long as the first."""
    (long,) = random_prompts([64])
    prompts, reference = [[7], long, [*long, 9]], tiny_models.reference(bare_model)
    got = engine_of(bare_model, backend="transformers").generate(prompts, max_tokens=4)
    assert tokens_of(got) == [tiny_models.greedy(reference, each, 4) for each in prompts]
    assert got[2].cached_tokens == 64


@pytest.fixture(scope="module")
def both(tiny_model):
    return [engine_of(tiny_model, backend=each) for each in ("native", "transformers")]


def test_seeded_sampling_draws_the_native_tokens(both):
    settings = {"temperature": 0.8, "top_k": 40, "top_p": 0.9, "repetition_penalty": 1.2, "seed": 3}
    native, other = (each.generate(["Heparin is", "Iron"], max_tokens=16, **settings) for each in both)
    assert [each.info.backend for each in both] == ["native", "transformers"]
    assert tokens_of(native) == tokens_of(other)


FORM = ("WHY:", Text("why", 6), "\nANSWER:", Choice("answer", ("A", "B", "C")), "\nSURE:", Number("sure"))


def test_formats_and_letter_probabilities_are_the_native_ones(both):
    def ask(reply):
        return [asyncio.run(each.chat([Message("user", "Which?")], reply, Sampling(12))) for each in both]

    native, other = ask(FORM)
    assert other.token_ids == native.token_ids
    assert other.fields["answer"].probabilities == pytest.approx(
        native.fields["answer"].probabilities, rel=1e-3
    )
    native, other = ask(Json({"enum": ["iron", "zinc"]}))
    assert other.text == native.text and other.text in ('"iron"', '"zinc"')


def test_a_recurrent_state_takes_in_the_labels_of_a_format(tmp_path):
    folder = tiny_models.save_chat_model(tmp_path, model_type="qwen3_5_text", **DELTA_RULE)
    engine, reference = engine_of(folder), tiny_models.reference(folder)
    prompts = random_prompts([5, 12])
    for prompt, call in [(each, engine.submit(each, Sampling(logprobs=0), FORM)) for each in prompts]:
        reply, drawn = call.result(), call.result().logprobs
        scores = (
            reference(torch.tensor([prompt + reply.token_ids])).logits[0, len(prompt) - 1 :].log_softmax(-1)
        )
        assert len(drawn) < len(reply.token_ids)
        assert all((scores[:, each.token_id] - each.logprob).abs().min() < 1e-4 for each in drawn)
