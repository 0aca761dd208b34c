"""Small engines and prompts for the tests."""

import math
import random

from marc_engine import Engine


def engine_of(model, **settings):
    return Engine(model, **{"device": "cpu", "dtype": "float32", "kv_tokens": 4096} | settings)


def random_prompts(lengths, *, shared=0, vocabulary=300, seed=0):
    """Prompts of these lengths, after a common start of `shared` tokens."""
    rng = random.Random(seed)
    start = rng.choices(range(vocabulary), k=shared)
    return [start + rng.choices(range(vocabulary), k=length) for length in lengths]


def tokens_of(completions):
    return [completion.token_ids for completion in completions]


def every_page_is_back(engine):
    engine.loop.wait()
    return engine.loop.scheduler.tree.available == engine.capacity.pages


def overbooked(engine):
    """Makes it expect no reply to grow, so that it admits all it can, and must preempt in a small pool."""
    engine.loop.scheduler.forecast.budgeted = math.inf
    return engine
