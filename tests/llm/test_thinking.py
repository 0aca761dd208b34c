"""Thoughts: their budget, their marks, and that none is read as the answer."""

import asyncio
import json
import math
import random
import shutil

import pytest
import torch
from transformers import AutoTokenizer

from marc_engine.errors import InputError, PromptTooLongError
from marc_engine.llm import Choice, Json, Message, Number, Sampling, Text
from marc_engine.llm.constraints import Constraints
from marc_engine.llm.replies import FormattedReply, ThinkingReply
from marc_engine.llm.source import Source
from marc_engine.llm.tokenizer import Tokenizer
from tests.llm.engines import engine_of, every_page_is_back
from tests.tiny_models import greedy, reference, save

QUESTION = [Message("user", "Which organ pumps blood?\nA. The liver\nB. The heart")]
LETTER = ("ANSWER:", Choice("answer", ("A", "B")))
TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
SWITCHED = "{% if not enable_thinking %}{{ '<think>\\n\\n</think>\\n' }}{% endif %}"


def save_tokenizer(folder, source, after_turns, added=(), special=False):
    """`source`'s, with `added` tokens and a template whose assistant's turn starts with `after_turns`."""
    tokenizer = AutoTokenizer.from_pretrained(source)
    tokenizer.add_tokens(list(added), special_tokens=special)
    tokenizer.chat_template = f"{TURNS}<|im_start|>assistant\n{after_turns}"
    tokenizer.save_pretrained(folder)
    return tokenizer


@pytest.fixture(scope="module")
def folder(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("thinker")
    tokenizer = save_tokenizer(folder, tiny_model, SWITCHED, ["<think>", "</think>"])
    return save(folder, vocab_size=len(tokenizer), eos_token_id=2)


@pytest.fixture(scope="module")
def engine(folder):
    return engine_of(folder)


def test_with_thinking_off_the_letter_is_read_after_a_thought_that_the_template_opens(tiny_model, tmp_path):
    shutil.copytree(tiny_model, tmp_path, dirs_exist_ok=True)
    tokenizer = save_tokenizer(tmp_path, tiny_model, "{{ '<think>\\n' }}")
    reply = asyncio.run(engine_of(tmp_path).chat(QUESTION, LETTER))
    opened = tokenizer.apply_chat_template(list(map(vars, QUESTION)), tokenize=False)
    prompt = tokenizer.encode(opened + "\n</think>\n\n") + tokenizer.encode("ANSWER:")
    with torch.no_grad():
        chances = reference(tmp_path)(torch.tensor([prompt])).logits[0, -1].softmax(-1)
    for letter, chance in reply.fields["answer"].probabilities.items():
        expected = chances[tokenizer.encode(letter) + tokenizer.encode(f" {letter}")].sum().item()
        assert chance == pytest.approx(expected, rel=1e-3)
    assert reply.thinking is None


@pytest.mark.parametrize(
    ("opened", "closing", "added"),
    [
        ("<think>\n", "\n</think>\n\n", ["<think>", "</think>"]),
        ("<think>\nOkay, so", "\n</think>\n\n", []),
        ("<thought>\n", "\n</thought>\n\n", []),
        ("<|START_THINKING|>", "<|END_THINKING|>", ["<|START_THINKING|>", "<|END_THINKING|>"]),
        ("[THINK]", "[/THINK]", ["[THINK]", "[/THINK]"]),
        ("<unused94>thought\n", "<unused95>", ["<unused94>", "<unused95>"]),
        ("<|channel>thought\n", "<channel|>", ["<|channel>", "<channel|>"]),
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>", []),
        ("<think>\n\n</think>\n\n", "", []),
        ("", "", []),
    ],
)
def test_only_an_open_thought_is_closed(tiny_model, tmp_path, opened, closing, added):
    theirs = save_tokenizer(tmp_path, tiny_model, f"{{{{ {opened!r} }}}}", added, special=True)
    ours, chat = Tokenizer(Source("thinker", tmp_path, None)), [Message("user", "What is <reasoning>")]
    text = theirs.apply_chat_template(list(map(vars, chat)), tokenize=False)
    assert ours.encode_chat(chat) == theirs.encode(text + closing)
    assert ours.encode_chat(chat, thinking=True) == theirs.encode(text)


@pytest.mark.parametrize(
    "settings", [{}, {"without": ["speculation"], "max_step_tokens": 5}, {"backend": "transformers"}]
)
def test_a_thought_is_closed_at_its_budget_and_the_reply_follows_as_in_transformers(folder, settings):
    reply = asyncio.run(
        engine_of(folder, **settings).chat(QUESTION, None, Sampling(7, thinking=9, logprobs=0))
    )
    tokenizer, model = AutoTokenizer.from_pretrained(folder), reference(folder)
    prompt = tokenizer.apply_chat_template(list(map(vars, QUESTION)), enable_thinking=True).input_ids
    opened = prompt + tokenizer.encode("<think>\n")
    thought = greedy(model, opened, 9)
    answer = greedy(model, opened + thought + tokenizer.encode("\n</think>\n"), 7)
    assert (reply.thinking_ids, reply.thinking, reply.thinking_cut) == (
        thought,
        tokenizer.decode(thought).strip(),
        True,
    )
    assert (reply.token_ids, reply.text) == (answer, tokenizer.decode(answer))
    assert [each.token_id for each in reply.logprobs] == answer
    assert reply.prompt_tokens == len(prompt)


@pytest.mark.parametrize("kind", ["text", "added", "special"])
def test_a_thought_ends_where_the_model_ends_it_and_is_never_the_answer(tiny_model, tmp_path, kind):
    added = [] if kind == "text" else ["<think>", "</think>"]
    theirs = save_tokenizer(tmp_path, tiny_model, "", added, special=kind == "special")
    constraints, rng = (
        Constraints(Tokenizer(Source("thinker", tmp_path, None)), len(theirs), {2}),
        random.Random(0),
    )
    for _ in range(100):
        thought = "".join(
            rng.choices(["ANSWER: A", "\n", " so", ".", "肺", "</th", " <", "🫀"], k=rng.randrange(9))
        )
        ending = rng.choice(["</think>", "</think>\n\n", "</think>, A", "<|im_end|>"])
        prompt = theirs.encode(rng.choice(["Q\n", "Q\n<think>\n"]))
        reply = ThinkingReply(prompt, 99, FormattedReply(prompt, LETTER, constraints), constraints)
        for token in theirs.encode(thought + ending):
            if not reply.text:
                reply.accept(token)
                assert thought.strip().startswith(reply.thought.text)
        assert (reply.thought.text, reply.thought.cut, reply.fields) == (thought.strip(), False, {})
        reply.accept(*theirs.encode(" B"), [math.log(0.2)] * 4)
        assert (reply.text, reply.fields["answer"].text, reply.finish_reason) == ("ANSWER: B", "B", "stop")
        lead = "\n" * (ending == "<|im_end|>")
        assert theirs.decode(reply.tokens) == f"Q\n<think>\n{thought}{lead}</think>\n\nANSWER: B"
        assert len(reply.tokens) <= reply.limit


def test_formats_and_streams_keep_the_thought_apart_in_any_batch(engine):
    forms = [("WHY:", Text("why", 5), *LETTER), Json({"enum": ["A", "B"]}), None] * 4
    prompt = engine.encode_chat(QUESTION, thinking=True)

    def start(seed):
        texts, thoughts = [], []
        sampling = Sampling(12, temperature=1, seed=seed, thinking=seed + 1)
        future = engine.submit(
            prompt, sampling, forms[seed], lambda _, text, __: texts.append(text), thoughts.append
        )
        return future, texts, thoughts

    for seed, (future, texts, thoughts) in enumerate([start(seed) for seed in range(len(forms))]):
        reply, alone = future.result(), start(seed)[0].result()
        assert (
            ("".join(texts), "".join(thoughts))
            == (reply.text, reply.thinking)
            == (alone.text, alone.thinking)
        )
        assert len(reply.thinking_ids) == seed + 1
        if seed % 3 == 0:
            assert reply.text.startswith("WHY:") and reply.fields["answer"].text in "AB"
        if seed % 3 == 1:
            assert json.loads(reply.text) in "AB"
    assert every_page_is_back(engine)


@pytest.mark.parametrize("budget", [1, 4, 30])
@pytest.mark.parametrize(
    "form", [("WHY:", Text("why", 9), *LETTER), (Text("why", 3), "SURE:", Number("sure"))]
)
def test_a_formatted_reply_is_the_same_as_if_its_thought_were_in_the_prompt(engine, folder, form, budget):
    tokenizer, prompt = AutoTokenizer.from_pretrained(folder), engine.encode_chat(QUESTION, thinking=True)
    reply = engine.submit(prompt, Sampling(thinking=budget), form).result()
    thought = tokenizer.encode("<think>\n") + reply.thinking_ids + tokenizer.encode("\n</think>\n")
    plain = engine.submit(prompt + thought, Sampling(), form).result()
    assert (reply.fields, reply.text, reply.token_ids) == (plain.fields, plain.text, plain.token_ids)


def test_a_budget_is_a_whole_number_that_fits_the_context(engine, bare_model):
    for budget in (-1, 1.5, "9", None):
        with pytest.raises(InputError, match="thinking must be a whole number"):
            Sampling(thinking=budget)
    with pytest.raises(PromptTooLongError, match="for the thought and the reply"):
        engine.generate("x", thinking=10**12)
    with pytest.raises(InputError, match="no tokenizer"):
        engine_of(bare_model).generate([[1]], thinking=3)
