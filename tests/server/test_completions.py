import random

import pytest
import torch
from openai.types import Completion
from transformers import AutoTokenizer

from tests import tiny_models
from tests.server.serving import MODEL, events, refusal

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # as the openai package calls this endpoint


def complete(web, **body):
    return web.post("/v1/completions", json={"model": MODEL, **body})


def choices(web, **body):
    response = complete(web, **body)
    assert response.status_code == 200, response.text
    return response.json()["choices"]


@pytest.fixture(scope="module")
def reference(folder):
    return tiny_models.reference(folder)


@pytest.fixture(scope="module")
def tokenizer(folder):
    return AutoTokenizer.from_pretrained(folder)


def test_greedy_text_is_that_of_transformers(web, reference, tokenizer):
    prompt = tokenizer.encode("Which drug")
    wanted = tiny_models.greedy(reference, prompt, 16)
    for greedy in (
        {"temperature": 0},
        {"top_p": 0},
        {"top_k": 1},
        {"min_p": 1},
        {"temperature": 5e-324},
        {"top_p": 5e-324},
    ):
        reply = complete(web, prompt="Which drug", return_token_ids=True, **greedy).json()
        (choice,) = Completion.model_validate(reply, strict=True).choices
        assert (choice.token_ids, choice.finish_reason) == (wanted, "length")
        assert choice.text.rstrip("\ufffd") == tokenizer.decode(wanted).rstrip("\ufffd")
        assert reply["usage"]["total_tokens"] == len(prompt) + 16


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_batched_token_prompts_get_a_log_probability_a_token_on_a_warm_cache_too(
    client, reference, max_tokens
):
    dice = random.Random(max_tokens)
    stem = dice.choices(range(2, 500), k=70)
    prompts = [stem + dice.choices(range(2, 500), k=size) for size in (1, 5, 26)] + [stem[:1]]
    for _ in ("cold", "warm"):
        reply = client.completions.create(
            model=MODEL, prompt=prompts, echo=True, logprobs=2, max_tokens=max_tokens, temperature=0
        )
        assert [choice.index for choice in reply.choices] == [0, 1, 2, 3]
        for prompt, choice in zip(prompts, reply.choices, strict=True):
            scores = choice.logprobs
            with torch.no_grad():
                rows = reference(torch.tensor([prompt])).logits[0].log_softmax(-1)
            wanted = [rows[at, token].item() for at, token in enumerate(prompt[1:])]
            wanted += [rows[-1].max().item()] * max_tokens
            assert scores.token_logprobs[0] is None and scores.top_logprobs[0] is None
            assert scores.token_logprobs[1:] == pytest.approx(wanted, abs=1e-4)
            best = [max(top.values()) for top in scores.top_logprobs[1:]]
            assert best == pytest.approx(rows.max(-1).values[: len(best)].tolist(), abs=1e-4)
            assert all(
                token in top for token, top in zip(scores.tokens[1:], scores.top_logprobs[1:], strict=True)
            )


def test_echo_gives_the_prompt_back_and_offsets_point_into_it(web, tokenizer):
    text = "5 µg of β-blocker 肺 then Protamine"
    for prompt in (text, tokenizer.encode(text)):
        (plain,) = choices(web, prompt=prompt, seed=1, logprobs=0)
        (echoed,) = choices(web, prompt=prompt, seed=1, logprobs=0, echo=True)
        assert echoed["text"] == text + plain["text"]
        scores = echoed["logprobs"]
        assert scores["text_offset"][-16:] == plain["logprobs"]["text_offset"]
        for token, offset in list(zip(scores["tokens"], scores["text_offset"], strict=True))[:-16]:
            assert (
                not text[offset].isascii() if token.startswith("bytes:") else text.startswith(token, offset)
            )


def test_a_budget_of_nothing_gives_only_the_echo(web):
    assert choices(web, prompt="Which drug", max_tokens=0, echo=True)[0]["text"] == "Which drug"
    (choice,) = choices(web, prompt="Which drug", max_tokens=0, logprobs=1)
    assert (choice["text"], choice["logprobs"]["tokens"], choice["finish_reason"]) == ("", [], "length")


def test_a_seed_repeats_and_choices_differ(web):
    eight = [choice["text"] for choice in choices(web, prompt="Which", seed=7, n=8)]
    assert len(set(eight)) == 8
    batch = [choice["text"] for choice in choices(web, prompt=["drug", "Which"], seed=7, n=2)]
    assert batch[2:] == eight[:2]
    assert not set(eight) & {choice["text"] for choice in choices(web, prompt="Which", seed=8, n=8)}
    assert len({choice["text"] for choice in choices(web, prompt="Which", n=8)}) == 8


def test_usage_counts_a_prompt_once_and_says_what_was_cached(client):
    prompt = random.Random(5).choices(range(2, 500), k=100)
    ask = {"model": MODEL, "prompt": prompt, "max_tokens": 4, "n": 3, "extra_body": {"ignore_eos": True}}
    cold, warm = (client.completions.create(**ask).usage for _ in range(2))
    assert (cold.prompt_tokens, cold.completion_tokens, cold.total_tokens) == (100, 12, 112)
    assert (cold.prompt_tokens_details.cached_tokens, warm.prompt_tokens_details.cached_tokens) == (0, 99)


@pytest.mark.parametrize("seed", range(12))
def test_a_stream_adds_up_to_the_whole_reply_and_leaks_no_stop_string(web, seed):
    dice = random.Random(seed)
    body = {"prompt": ["Which", "drug"], "n": 2, "seed": seed, "max_tokens": 40}
    free = choices(web, **body)[0]["text"]
    at = dice.randrange(len(free) - 8)
    stop = free[at : at + dice.randint(2, 8)]
    body |= {"stop": stop, "echo": dice.random() < 0.5, "logprobs": dice.choice([None, 0, 3])}
    whole = complete(web, **body).json()
    first = whole["choices"][0]
    assert (first["text"], first["finish_reason"]) == (
        "Which" * body["echo"] + free.partition(stop)[0],
        "stop",
    )

    *chunks, last = events(complete(web, **body, stream=True, stream_options={"include_usage": True}))
    assert last["choices"] == [] and last["usage"]["total_tokens"] == whole["usage"]["total_tokens"]
    assert all(chunk["usage"] is None and chunk["id"] == last["id"] for chunk in chunks)
    for choice in whole["choices"]:
        parts = [each for chunk in chunks for each in chunk["choices"] if each["index"] == choice["index"]]
        assert "".join(part["text"] for part in parts) == choice["text"]
        assert [part["finish_reason"] for part in parts] == [None] * (len(parts) - 1) + [
            choice["finish_reason"]
        ]
        for name, values in (choice["logprobs"] or {}).items():
            assert [value for part in parts for value in part["logprobs"][name]] == values


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("best_of", 2),
        ("suffix", "."),
        ("frequency_penalty", 2.5),
        ("min_p", -0.1),
        ("n", 129),
        ("n", "2"),
        ("max_tokens", 16385),
        ("max_tokens", -1),
        ("temperature", 2.5),
        ("seed", 2**63),
        ("stop", ["x"] * 17),
        ("stop", "x" * 129),
        ("prompt", ["x"] * 1025),
        ("prompt", None),
        ("model", "marc-panel"),
    ],
)
def test_a_refusal_names_the_field(web, field, value):
    error = refusal(complete(web, **{"prompt": "x", field: value}))
    assert error["param"] == field
    assert field in error["message"] or field == "model"


@pytest.mark.parametrize("prompt", ["", [], [[]], [-1], [10**30], [[5], [2048]], [5, "x"], [True]])
def test_a_prompt_that_cannot_run_is_refused(web, prompt):
    refusal(complete(web, prompt=prompt))


def test_fields_that_ask_for_nothing_are_taken(web):
    idle = {
        "best_of": 1,
        "logit_bias": {},
        "presence_penalty": 0.0,
        "suffix": None,
        "user": "u",
        "stop": [""],
    }
    assert choices(web, prompt="x", seed=3, n=None, **idle) == choices(web, prompt="x", seed=3)


def test_a_bias_and_the_penalties_reach_the_model(web):
    def drawn(**more):
        body = {"temperature": 0, "return_token_ids": True, "logit_bias": {"5": 100, "6": 80}}
        return set(choices(web, prompt="x", max_tokens=40, **body, **more)[0]["token_ids"])

    assert drawn() == drawn(presence_penalty=2) == {5}
    assert drawn(frequency_penalty=2) == {5, 6}
    for bias in ({"x": 1}, {"5": 101}, {"999999": 1}):
        assert "logit_bias" in refusal(complete(web, prompt="x", logit_bias=bias))["message"]


def test_too_many_log_probabilities_are_refused(web):
    assert refusal(complete(web, prompt="x", n=128, max_tokens=1000, logprobs=20))["param"] == "logprobs"
