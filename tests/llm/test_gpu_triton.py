"""The engine on the Triton kernels, end to end: on a GPU if there is one, and else under the interpreter."""

import pytest
import torch

from marc_engine.llm import Choice, Number, Sampling, Text
from tests import tiny_models
from tests.kernels.gpu.taping import record_on_tapes
from tests.llm.engines import engine_of, every_page_is_back, random_prompts, tokens_of
from tests.tiny_models import greedy, reference

ON_GPU = torch.cuda.is_available()
pytestmark = [pytest.mark.triton, *[pytest.mark.gpu] * ON_GPU]


def triton_engine(model, **settings):
    return engine_of(model, device="cuda" if ON_GPU else "cpu", kernels="triton", **settings)


@pytest.mark.parametrize("model_type", ["qwen2", "qwen3"])
def test_greedy_tokens_are_transformers(tmp_path, model_type):
    folder = tiny_models.save(tmp_path, model_type, head_dim=16)
    prompts = random_prompts([1, 3], shared=33) if model_type == "qwen2" else random_prompts([4])
    engine, model = triton_engine(folder), reference(folder)
    replies = engine.generate(prompts, max_tokens=5)
    assert tokens_of(replies) == [greedy(model, prompt, 5) for prompt in prompts]
    assert every_page_is_back(engine)


def test_replayed_steps_give_the_cpu_engines_replies(tiny_model, monkeypatch):
    """Prefill, label and decode rows share these steps, and few slots make calls follow one another."""
    tapes = None if ON_GPU else record_on_tapes(monkeypatch)
    form = ("A:", Text("why", 2), "\nB:", Choice("answer", ("A", "B")), "\nC:", Number("confidence"))
    sampled = Sampling(4, temperature=0.8, top_p=0.9, top_k=20, repetition_penalty=1.3, seed=1, logprobs=2)
    calls = [([5, 6, 7], sampled, form), ([8] * 9, sampled), ([5, 6, 9], Sampling(3, logprobs=0))]

    def replies(engine):
        return [future.result() for future in [engine.submit(*call) for call in calls]]

    engine = triton_engine(tiny_model, max_sequences=2, max_step_tokens=8)
    got, expected = replies(engine), replies(engine_of(tiny_model, threads=1))
    assert tokens_of(got) == tokens_of(expected)
    for ours, theirs in zip(got, expected, strict=True):
        assert [x.logprob for x in ours.logprobs] == pytest.approx([x.logprob for x in theirs.logprobs], 1e-4)
    letters = got[0].fields["answer"].probabilities
    assert letters == pytest.approx(expected[0].fields["answer"].probabilities, rel=1e-3, abs=0)
    assert every_page_is_back(engine)
    assert ON_GPU or min(tape.replays for tape in tapes) >= engine.stats.steps - 1 > 5
