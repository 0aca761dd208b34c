"""transformers: padded batches, its continuous batching, or one call at a time."""

from collections.abc import Sequence

import transformers

from bench.drivers import Settings, Terms
from marc_engine.bench import baselines
from marc_engine.bench.workload import TraceCall


class TransformersDriver:
    def __init__(self, weights: str, terms: Terms, settings: Settings) -> None:
        self.version = transformers.__version__
        self.terms, self.batch = terms, settings["batch"]
        self.model = baselines.load(weights, "cpu", terms.dtype, len(terms.cores))

    def run(self, calls: Sequence[TraceCall]) -> list[list[int]]:
        if self.batch == "continuous":
            return baselines.continuous(self.model, calls, self.terms.kv_tokens)
        return baselines.padded(self.model, calls, self.batch)
