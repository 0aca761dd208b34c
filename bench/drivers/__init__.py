"""One driver for each engine. Each runs in a process of its own, in that engine's environment.

That may have any Python from 3.12 on, and none of our dependencies.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from marc_engine.bench.workload import TraceCall

Settings = dict[str, Any]


@dataclass(frozen=True)
class Terms:
    """What every engine in a comparison is held to."""

    dtype: str
    cores: list[int]
    kv_tokens: int
    kv_bytes: int
    bits: int | None
    """Of quantized weights."""
    calls: int
    """In the longest trace that is to be timed."""
    context: int
    """Tokens in the longest call."""


class Driver(Protocol):
    """Made from `(weights, terms, settings)`, where `weights` is a path in the engine's own format."""

    version: str

    def run(self, calls: Sequence[TraceCall]) -> list[list[int]]:
        """The tokens sampled for each call."""
