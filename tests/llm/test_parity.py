"""The engine against transformers."""

import json
from itertools import islice

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

from tests import tiny_models
from tests.llm.engines import engine_of, random_prompts, tokens_of
from tests.tiny_models import SMOL, greedy, reference

NEW_TOKENS = 20


@pytest.fixture(scope="module")
def real_prompts(shared_data):
    with (shared_data / "medmcqa" / "dev.json").open() as lines:
        rows = [json.loads(line) for line in islice(lines, 32)]
    texts = ["\n".join([row["question"], *(f"{c.upper()}. {row['op' + c]}" for c in "abcd")]) for row in rows]
    chats = [[{"role": "user", "content": text}] for text in texts]
    return (
        AutoTokenizer.from_pretrained(SMOL).apply_chat_template(chats, add_generation_prompt=True).input_ids
    )


@pytest.fixture(scope="module")
def real_replies(real_prompts):
    model, replies = reference(SMOL), []
    tokenizer = AutoTokenizer.from_pretrained(SMOL, padding_side="left")
    batch = tokenizer.pad({"input_ids": real_prompts}, return_tensors="pt")
    generated = model.generate(**batch, max_new_tokens=NEW_TOKENS, do_sample=False)
    for row in generated[:, batch.input_ids.shape[1] :].tolist():
        replies.append(row[: row.index(tokenizer.eos_token_id) + 1] if tokenizer.eos_token_id in row else row)
    return replies


def test_smollm_writes_transformers_tokens_cold_and_warm(real_prompts, real_replies):
    engine = engine_of(SMOL)
    cold = [engine.generate([prompt], max_tokens=NEW_TOKENS)[0] for prompt in real_prompts]
    warm = engine.generate(real_prompts, max_tokens=NEW_TOKENS)
    assert tokens_of(cold) == tokens_of(warm) == real_replies
    assert cold[0].cached_tokens == 0
    assert [reply.cached_tokens for reply in warm] == [len(prompt) - 1 for prompt in real_prompts]


@pytest.mark.parametrize("without", [(), ("prefix_cache",)])
def test_smollm_writes_transformers_tokens_in_one_batch(real_prompts, real_replies, without):
    replies = engine_of(SMOL, without=without).generate(real_prompts, max_tokens=NEW_TOKENS)
    assert tokens_of(replies) == real_replies
    assert any(reply.cached_tokens for reply in replies) == (not without)
    texts = AutoTokenizer.from_pretrained(SMOL).batch_decode(real_replies, skip_special_tokens=True)
    assert [reply.text for reply in replies] == texts


def test_bfloat16_logits_are_no_further_from_float32_than_transformers_are(real_prompts):
    prompts, engine = real_prompts[:6], engine_of(SMOL, dtype="bfloat16")

    def theirs(dtype):
        model = reference(SMOL, dtype)
        with torch.no_grad():
            return torch.stack([model(torch.tensor([p]), logits_to_keep=1).logits[0, -1] for p in prompts])

    def ours(prompt):
        engine.generate([prompt], max_tokens=1)
        return engine.loop.runner.model.logits[0].clone()

    exact = theirs(torch.float32)
    our_error = (torch.stack([ours(prompt) for prompt in prompts]) - exact).abs()
    their_error = (theirs(torch.bfloat16).float() - exact).abs()
    assert 0 < our_error.mean() <= their_error.mean()
    assert our_error.max() <= their_error.max()


@pytest.mark.parametrize("rope", [tiny_models.LINEAR_ROPE, tiny_models.YARN_ROPE], ids=["linear", "yarn"])
def test_scaled_positions_are_transformers(tmp_path, rope):
    assert_parity(tiny_models.save(tmp_path, rope_parameters=rope))


@pytest.mark.parametrize("lacking", [None, "model.embed_tokens.weight"])
def test_a_saved_head_is_used_though_the_config_ties_it(tmp_path, lacking):
    config, file = tiny_models.save(tmp_path) / "config.json", tmp_path / "model.safetensors"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"tie_word_embeddings": True}))
    save_file({name: each.clone() for name, each in load_file(file).items() if name != lacking}, file)
    assert_parity(tmp_path)


def test_shards_of_an_earlier_save_are_passed_over(tmp_path):
    old = tiny_models.save(tmp_path / "old", shard="100KB")
    weights = load_file(tiny_models.save(tmp_path / "new") / "model.safetensors")
    save_file({name: each.flip(0) for name, each in weights.items()}, old / "model.safetensors")
    assert_parity(old)


def assert_parity(folder):
    (prompt,) = random_prompts([200])
    (reply,) = engine_of(folder).generate([prompt], max_tokens=12)
    assert reply.token_ids == greedy(reference(folder), prompt, 12)


def test_a_model_in_the_form_of_qwen_7b_writes_transformers_tokens(tmp_path):
    def save(**settings):
        return tiny_models.save_chat_model(
            tmp_path,
            dtype=torch.bfloat16,
            shard="20MB",
            hidden_size=7 * 128,
            num_attention_heads=7,
            num_key_value_heads=1,
            vocab_size=49152 + 2048,
            tie_word_embeddings=False,
            **settings,
        )

    prompts = random_prompts([3, 40, 90, 12], vocabulary=49152)
    model = reference(save())
    endless = [greedy(model, prompt, 32) for prompt in prompts]
    ends = [endless[0][20], endless[1][9]]
    expected = [greedy(model, prompt, 32, eos_token_id=ends) for prompt in prompts]
    replies = engine_of(save(end_tokens=ends)).generate(prompts, max_tokens=32)

    assert len(list(tmp_path.glob("model-*.safetensors"))) > 1
    assert max(map(max, expected)) >= 49152, "no reply holds a token that the tokenizer lacks"
    assert tokens_of(replies) == expected
    assert [reply.finish_reason for reply in replies[:3]] == ["stop", "stop", "length"]
    decode = AutoTokenizer.from_pretrained(tmp_path).decode
    assert replies[2].text == decode(expected[2], skip_special_tokens=True)


def test_the_repetition_penalty_is_transformers(bare_model):
    prompts, model = random_prompts([50, 9]), reference(bare_model)
    replies = engine_of(bare_model).generate(prompts, max_tokens=60, repetition_penalty=1.4)
    assert tokens_of(replies) == [greedy(model, prompt, 60, repetition_penalty=1.4) for prompt in prompts]
    assert replies[0].token_ids != greedy(model, prompts[0], 60)


@pytest.mark.parametrize("settings", [{}, {"without": ["speculation"]}, {"backend": "transformers"}])
def test_the_bias_and_the_penalties_follow_openais_formula_and_spare_the_prompt(bare_model, settings):
    prompt, model, bias = [7, 8, 9] * 9, reference(bare_model), {7: 30, 8: 29.5, 9: 28.25}
    penalties = {"frequency_penalty": 0.3, "presence_penalty": 1.1}
    engine = engine_of(bare_model, **settings)
    (reply,) = engine.generate([prompt], max_tokens=40, logit_bias=bias, ignore_eos=True, **penalties)
    for at, row in enumerate(model(torch.tensor([prompt + reply.token_ids])).logits[0, len(prompt) - 1 : -1]):
        counts = map(reply.token_ids[:at].count, range(len(row)))
        scores = [row[t].item() + bias.get(t, 0) - 0.3 * n - 1.1 * (n > 0) for t, n in enumerate(counts)]
        assert scores[reply.token_ids[at]] == pytest.approx(max(scores), abs=1e-4)
    assert set(reply.token_ids) == set(bias) and bool(engine.stats.accepted_tokens) == (not settings)
    assert tokens_of(engine.generate([prompt], max_tokens=9)) == [greedy(model, prompt, 9)]  # in its slot


def test_log_probabilities_come_from_the_raw_logits(bare_model):
    (prompt,) = random_prompts([40])
    sampling = {"temperature": 0.5, "top_k": 7, "repetition_penalty": 1.3, "seed": 1}
    (reply,) = engine_of(bare_model).generate([prompt], max_tokens=30, logprobs=3, **sampling)
    logits = reference(bare_model)(torch.tensor([prompt + reply.token_ids])).logits[0, len(prompt) - 1 : -1]
    for token, entry, row in zip(reply.token_ids, reply.logprobs, logits.log_softmax(-1), strict=True):
        assert (entry.token_id, entry.logprob) == (token, pytest.approx(row[token].item(), abs=1e-4))
        top = row.topk(3)
        assert entry.top == pytest.approx(dict(zip(top[1].tolist(), top[0].tolist(), strict=True)), abs=1e-4)
