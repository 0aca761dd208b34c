import pytest

from marc_engine.bench import baselines
from marc_engine.bench.workload import panel_trace, play


@pytest.mark.parametrize("batch", [1, 8, "continuous"])
def test_transformers_samples_every_token_and_its_greedy_ones_are_ours(subject, batch):
    calls = panel_trace(1, shorten=200)[:8]
    model = baselines.load(subject.model, "cpu", "float32", None)
    continuous = batch == "continuous"
    outputs = (
        baselines.continuous(model, calls, 8192) if continuous else baselines.padded(model, calls, batch)
    )
    ours = play(subject.load(), calls).completions
    assert [len(tokens) for tokens in outputs] == [call.max_tokens for call in calls]
    assert (outputs[0], outputs[4]) == (ours[0].token_ids, ours[4].token_ids)
