"""Stop strings, streaming and reply formats."""

import asyncio
import math
import random
import re

import pytest
import torch

from marc_engine.bench.vocabulary import save_tokenizer
from marc_engine.errors import InputError, PromptTooLongError
from marc_engine.llm import Choice, Message, Number, Sampling, Text
from marc_engine.llm.constraints import Constraints
from marc_engine.llm.formats import Field
from marc_engine.llm.replies import FormattedReply, PlainReply
from marc_engine.llm.source import Source, locate
from marc_engine.llm.tokenizer import Tokenizer
from tests.llm.engines import engine_of
from tests.tiny_models import SMOL, reference

FORM = ("WHY:", Text("why", 12), "\nANSWER:", Choice("answer", ("A", "B", "C")), "\nSURE:", Number("sure"))
QUESTION = [Message("user", "Which organ pumps blood?\nA. The liver\nB. The heart\nC. The skin")]


@pytest.fixture(scope="module")
def tiny(tiny_model):
    return engine_of(tiny_model)


@pytest.mark.parametrize("seed", range(30))
def test_split_characters_and_stop_strings_neither_leak_nor_break(tiny, seed):
    rng = random.Random(seed)
    text = "".join(rng.choices(["β", "µ", "肺", " dose", "END", "EN", " ", "\n", "🫀"], k=30))
    stops = tuple(rng.sample(["肺β", "END\n", "N dos", "µ🫀", "se肺", "absent"], 2))
    tokens = tiny.tokenizer.encode(text)
    reply, shown = PlainReply([0], Sampling(len(tokens), stop=stops), (), tiny.tokenizer.stream()), []
    for token in tokens:
        if not reply.finish_reason:
            reply.accept(token)
            shown.append(reply.text)
    end = min((text.find(stop) for stop in stops if stop in text), default=None)
    assert reply.text == text[:end]
    assert reply.finish_reason == ("length" if end is None else "stop")
    assert all(reply.text.startswith(earlier) for earlier in shown)


def test_streamed_text_adds_up_to_the_completion(smol):
    pieces, sampling = [], Sampling(40, stop="µg of 肺")
    prompt = "β-blockers, 5 µg of 肺.\n" * 5
    reply = smol.submit(prompt, sampling, on_token=lambda _, text, logprobs: pieces.append(text)).result()
    assert "".join(pieces) == reply.text == smol.submit(prompt, sampling).result().text == "β-blockers, 5 "


def test_a_model_that_writes_noise_is_still_held_to_the_format(tiny):
    async def ask_all():
        samplings = [Sampling(temperature=1.5, seed=seed) for seed in range(60)]
        return await asyncio.gather(*(tiny.chat(QUESTION, FORM, sampling) for sampling in samplings))

    replies = asyncio.run(ask_all())
    for reply in replies:
        why, answer = (reply.fields[name].text for name in ("why", "answer"))
        assert why and "\n" not in why
        assert re.search(rf"\nANSWER: {answer}\nSURE: [\d.].*\Z", reply.text)
        assert "sure" not in reply.fields or 0 <= float(reply.fields["sure"].text) <= 1
    assert {reply.fields["answer"].text for reply in replies} == {"A", "B", "C"}
    assert any(reply.fields["why"].cut for reply in replies)


def test_a_field_is_marked_as_cut_only_at_its_budget(smol):
    def field(budget):
        return smol.submit("1 2 3\n1 2 3\n1 2 3\n", reply=("1", Text("rest", budget))).result().fields["rest"]

    assert (field(20).text, field(20).cut) == ("2 3", False)
    assert (field(2).text, field(2).cut) == ("2", True)


def test_labels_take_no_step_of_their_own(tiny_model):
    engine, label = engine_of(tiny_model, without=["speculation"]), "\nA label of a good many tokens:"
    reply = engine.submit("Say", reply=(label, Choice("a", ("A", "B")), label, Choice("b", ("A", "B"))))
    assert reply.result().text.count(label) == 2
    assert engine.stats.steps == 2


def test_letter_probabilities_sum_each_spelling_under_transformers_raw_logits(smol):
    sampling = Sampling(temperature=0.3, repetition_penalty=1.5, seed=0)
    reply = asyncio.run(smol.chat(QUESTION, ("ANSWER:", Choice("answer", ("A", "B", "C"))), sampling))
    encode = smol.tokenizer.encode
    prompt = smol.tokenizer.encode_chat(QUESTION) + encode("ANSWER:")
    logprobs = reference(SMOL)(torch.tensor([prompt])).logits[0, -1].log_softmax(-1).tolist()
    expected = {c: sum(math.exp(logprobs[encode(text)[0]]) for text in (c, f" {c}")) for c in "ABC"}
    assert reply.fields["answer"].probabilities == pytest.approx(expected, rel=1e-3)


def test_a_formatted_reply_is_the_same_with_and_without_drafts_and_neighbours(smol):
    prompt = smol.tokenizer.encode_chat(
        [*QUESTION, Message("assistant", "WHY: It beats.\nANSWER: B"), *QUESTION]
    )
    samplings = [Sampling(temperature=0.6, seed=seed) for seed in range(4)]
    plain = engine_of(SMOL, without=["speculation", "prefix_cache"])
    together = [plain.submit(prompt, sampling, FORM) for sampling in samplings]
    for sampling, future in zip(samplings, together, strict=True):
        expected, alone = future.result(), smol.submit(prompt, sampling, FORM).result()
        assert (alone.token_ids, alone.fields) == (expected.token_ids, expected.fields)


def test_a_format_whose_budget_cannot_fit_is_refused_before_it_starts(tiny):
    with pytest.raises(PromptTooLongError):
        tiny.submit("Say", reply=("WHY:", Text("why", 4096)))


@pytest.mark.parametrize(
    "form", [(), ("only a label",), (Number("a"), Number("b")), (Number("a"), ",", Number("a"))]
)
def test_a_malformed_format_is_refused(tiny, form):
    with pytest.raises(InputError, match="reply format"):
        tiny.submit("Say", reply=form)


def test_a_chat_ends_at_the_tokenizers_end_token_too(smol, tmp_path):
    for path in locate(SMOL).folder.iterdir():
        if path.name != "generation_config.json":
            (tmp_path / path.name).symlink_to(path)
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": 0}')  # As a base model's has it.
    asked = [Message("user", "Say hello.")]
    ours, expected = (asyncio.run(engine.chat(asked)) for engine in (engine_of(tmp_path), smol))
    assert (ours.token_ids, ours.finish_reason) == (expected.token_ids, "stop")


def test_a_text_field_ends_at_its_first_stop_string_whichever_tokens_spell_it(tmp_path):
    save_tokenizer(tmp_path, 264, "ab ba aba β\n\n")
    tokenizer, rng = Tokenizer(Source("made up", tmp_path, None)), random.Random(0)
    constraints = Constraints(tokenizer, 264, {2})
    runs = [tokenizer.encode(text) for text in ("ab", " ba", " aba", " β", "\n\n", *"abcx \né")]
    for _ in range(600):
        stops, budget = (
            rng.choice([("\n",), ("\n\n", "\nab"), ("x aba", "c"), ("éa",), ()]),
            rng.randint(1, 20),
        )
        tokens = [token for run in [runs[0], *rng.choices(runs, k=20)] for token in run][:budget]
        reply = FormattedReply([0], (Text("text", budget, stops),), constraints)
        for drawn, token in enumerate(tokens, 1):
            reply.accept(token)
            text = tokenizer.decode(tokens[:drawn]).rstrip("\ufffd")
            if ends := [text.index(stop) for stop in stops if stop in text]:
                break
            assert (reply.tokens[1:], reply.room) == (tokens[:drawn], budget - drawn)
        assert reply.fields == {"text": Field(text[: min(ends, default=None)].strip(), cut=not ends)}
