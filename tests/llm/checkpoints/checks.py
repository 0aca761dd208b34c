"""What a quantized checkpoint is held to: transformers, on the weights that its maker's code gives."""

import torch

from marc_engine.llm.config import read_config
from marc_engine.llm.source import locate
from marc_engine.llm.weights import saved_weights
from marc_kernels.quantized import as_floats
from tests.llm.engines import engine_of, random_prompts


def weights_of(path, **settings):
    source = locate(path, **settings)
    return saved_weights(source, read_config(source))


def assert_same_weights(path, model, tolerance=1e-6):
    """To within that share of each matrix's largest weight."""
    (config, weights), theirs = weights_of(path), model.state_dict()
    for name in config.shapes():
        assert (as_floats(weights(name)) - theirs[name]).abs().max() <= tolerance * theirs[
            name
        ].abs().max(), name


def assert_same_logits(path, model, tolerance=0.04, tokens=60, **settings):
    """To within that share of the scores' spread, on average. Gives the engine."""
    engine, (prompt,) = engine_of(path, **{"threads": 1} | settings), random_prompts([tokens], vocabulary=250)
    (reply,) = engine.generate([prompt], max_tokens=0, logprobs=0, prompt_logprobs=True)
    with torch.no_grad():
        scores = model(torch.tensor([prompt])).logits[0, :-1].log_softmax(-1)
    expected = scores[range(tokens - 1), prompt[1:]]
    ours = torch.tensor([each.logprob for each in reply.prompt_logprobs[1:]])
    assert (ours - expected).abs().mean() < tolerance * scores.std()
    return engine
