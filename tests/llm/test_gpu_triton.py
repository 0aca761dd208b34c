"""The engine on the Triton kernels, end to end: on a GPU if there is one, and else under the interpreter."""

from functools import partial

import pytest

from marc_engine.llm import Choice, Number, Sampling, Text
from marc_kernels.cpu import instruction_sets
from tests import tiny_models
from tests.devices import ON_GPU, TRITON_DEVICE
from tests.kernels.gpu.taping import record_on_tapes
from tests.llm.engines import engine_of, every_page_is_back, random_prompts, tokens_of
from tests.tiny_models import greedy, reference

pytestmark = pytest.mark.gpu_or_interpreter


def triton_engine(model, **settings):
    return engine_of(model, device=TRITON_DEVICE, kernels="triton", **settings)


@pytest.mark.parametrize("model_type", ["qwen2", "qwen3"])
def test_greedy_tokens_are_transformers(tmp_path, model_type):
    folder = tiny_models.save(tmp_path, model_type, head_dim=16)
    prompts = random_prompts([1, 3], shared=33) if model_type == "qwen2" else random_prompts([4])
    engine, model = triton_engine(folder), reference(folder)
    replies = engine.generate(prompts, max_tokens=5)
    assert tokens_of(replies) == [greedy(model, prompt, 5) for prompt in prompts]
    assert every_page_is_back(engine)


def test_replayed_steps_give_the_replies_of_plain_ones(tmp_path, monkeypatch):
    """Prefill, label and decode rows share these steps, and few slots make calls follow one another."""
    model = tiny_models.save_byte_model(tmp_path)
    form = ("A:", Text("why", 2), "\nB:", Choice("answer", ("A", "B")), "\nC:", Number("confidence"))
    sampled = Sampling(4, temperature=0.8, top_p=0.9, top_k=20, repetition_penalty=1.3, seed=1, logprobs=2)
    calls = [([5, 6, 7], sampled, form), ([8] * 9, sampled), ([5, 6, 9], Sampling(3, logprobs=0))]

    def replies(engine):
        return [future.result() for future in [engine.submit(*call) for call in calls]]

    plain = partial(engine_of, threads=1) if instruction_sets() else triton_engine  # C++ if it is built
    expected = replies(plain(model, without=["replay", "overlap"]))
    tapes = None if ON_GPU else record_on_tapes(monkeypatch)
    engine = triton_engine(model, max_sequences=2, max_step_tokens=8)
    got = replies(engine)
    assert got[2].token_ids == greedy(reference(model), calls[2][0], 3)
    assert tokens_of(got) == tokens_of(expected)
    for ours, theirs in zip(got, expected, strict=True):
        assert [x.logprob for x in ours.logprobs] == pytest.approx([x.logprob for x in theirs.logprobs], 1e-4)
    letters = got[0].fields["answer"].probabilities
    assert letters == pytest.approx(expected[0].fields["answer"].probabilities, rel=1e-3, abs=0)
    assert every_page_is_back(engine)
    assert (
        engine.stats.replayed_steps
        if ON_GPU
        else min(tape.replays for tape in tapes) >= engine.stats.steps - 1 > 5
    )
