"""A model and the terms on which every engine runs it."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.drivers import Terms
from marc_engine.bench.cost import prompt_nodes
from marc_engine.bench.machine import cpu_name
from marc_engine.bench.workload import TraceCall

USUAL_KV_BYTES = 3 * 2**30
USUAL_KV_TOKENS = 2**16  # a peer adds recurrent states in proportion to its tokens
KV_GRAIN = 256  # tokens; a whole number of every engine's pages
SLACK = 128  # tokens a call, for the largest page that a peer leaves partly empty


@dataclass(frozen=True)
class Conditions:
    folder: Path
    dtype: str
    bits: int | None
    kv_bytes_per_token: int
    cores: list[int]

    @classmethod
    def of(cls, model: str, dtype: str, bits: int | None = None) -> Conditions:
        import torch

        from marc_engine.llm.config import read_config
        from marc_engine.llm.device import resolve
        from marc_engine.llm.source import locate

        source, (_, dtype) = locate(model), resolve("cpu", dtype)
        token_bytes = read_config(source).kv_bytes_per_token(getattr(torch, dtype))
        source.download()
        return cls(source.folder.absolute(), dtype, bits, token_bytes, sorted(os.sched_getaffinity(0)))

    @property
    def machine(self) -> dict[str, Any]:
        return {"cpu": cpu_name(), "cores": len(self.cores), "dtype": self.dtype}

    def terms(self, *traces: Sequence[TraceCall]) -> Terms:
        """The KV pool holds every question at once, so that no engine loses by its way of preempting."""
        usual = min(USUAL_KV_TOKENS, USUAL_KV_BYTES // self.kv_bytes_per_token)
        tokens = max([usual, *map(widest_stage, traces)])
        tokens = -(-tokens // KV_GRAIN) * KV_GRAIN
        context = max((len(call.prompt) + call.max_tokens for calls in traces for call in calls), default=0)
        pool, count = tokens * self.kv_bytes_per_token, max(map(len, traces), default=0)
        return Terms(self.dtype, self.cores, tokens, pool, self.bits, count, context)


def widest_stage(calls: Sequence[TraceCall]) -> int:
    """The KV tokens of the calls that run together, when all questions keep in step."""
    depths: list[int] = []
    stages = defaultdict(list)
    for call in calls:
        depths.append(0 if call.parent is None else depths[call.parent] + 1)
        stages[depths[-1]].append(call)

    def tokens(stage: Sequence[TraceCall]) -> int:
        prompts = sum(end - start for start, end, _ in prompt_nodes(stage))
        return prompts + sum(call.max_tokens + SLACK for call in stage)

    return max(map(tokens, stages.values()), default=0)
