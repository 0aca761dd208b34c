"""The rows of the speed table: what each times, and the ratio that it aims at."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

from marc_engine.bench.subject import SMALL
from marc_engine.bench.workload import TraceCall, panel_trace, plain_trace

SMOLLM3 = "HuggingFaceTB/SmolLM3-3B"
SLICE = 8
"""A row's slice is this many times smaller."""


@dataclass(frozen=True)
class Workload:
    questions: int
    shorten: int = 4

    def calls(self, seed: int) -> list[TraceCall]:
        return panel_trace(self.questions, shorten=self.shorten, seed=seed)

    @property
    def title(self) -> str:
        size = "One question alone" if self.questions == 1 else f"The workload, {self.questions} questions"
        return size if self.shorten == 1 else f"{size}, output lengths ÷ {self.shorten}"


@dataclass(frozen=True)
class Plain:
    """One greedy call."""

    prompt_tokens: int
    output_tokens: int
    shorten: int = 1

    def calls(self, seed: int) -> list[TraceCall]:
        return plain_trace(1, self.prompt_tokens, self._outputs, seed=seed)

    @property
    def title(self) -> str:
        return f"`generate`, batch 1, {self.prompt_tokens:,} tokens in, {self._outputs} out"

    @property
    def _outputs(self) -> int:
        return max(1, self.output_tokens // self.shorten)


@dataclass(frozen=True)
class Real:
    """A random sample of a data set. Its calls are known only once our engine has answered it."""

    data: str
    mode: str
    questions: int
    seed: int = 0

    @property
    def title(self) -> str:
        return f"`marc run --mode {self.mode}`, {self.questions} of {self.data}'s questions"


@dataclass(frozen=True)
class SpeedRow:
    work: Workload | Plain | Real
    bits: int | None = None
    """Of quantized weights."""
    model: str = SMOLLM3
    """A name, a folder, or one of `shapes.SHAPES`."""
    target: float = 2.0
    against: str | None = None
    """The one peer that this row is about."""

    @property
    def title(self) -> str:
        return f"{self.work.title}, {self.bits} bits" if self.bits else self.work.title


ROWS = {
    "workload": SpeedRow(Workload(4)),
    "alone": SpeedRow(Workload(1)),
    "full": SpeedRow(Real("MedQA", "full", 2, seed=1)),
    "medqa": SpeedRow(Real("MedQA", "fast", 16)),
    "medmcqa": SpeedRow(Real("MedMCQA", "fast", 24)),
    "workload-int8": SpeedRow(Workload(4), 8),
    "medqa-int8": SpeedRow(Real("MedQA", "fast", 16), 8),
    "workload-int4": SpeedRow(Workload(4), 4),
    "medqa-int4": SpeedRow(Real("MedQA", "fast", 16), 4),
    "batch-1": SpeedRow(Plain(128, 256), 4, target=1.2, against="llamacpp"),
    "qwen2.5": SpeedRow(Workload(3), model="Qwen2.5-7B"),
    "qwen2.5-int4": SpeedRow(Workload(3), 4, "Qwen2.5-7B"),
    "qwen3-moe-int4": SpeedRow(Workload(4), 4, "Qwen3-30B-A3B"),
    "qwen3.5": SpeedRow(Workload(4), model="Qwen3.5-4B"),
    "135m": SpeedRow(Workload(16, shorten=1), model=SMALL),
}


def slice_of(calls: Sequence[TraceCall]) -> list[TraceCall]:
    """A short trace of the same kind, which leaves nothing in a cache for the whole one.

    Where calls write replies, every length shrinks, so that the batch and the prompts' tree keep their shape.
    Calls of one token are all prompt, so the first of them are taken whole.
    """
    if all(call.max_tokens == 1 and call.parent is None for call in calls):
        calls = calls[: ceil(len(calls) / SLICE)]
    else:
        calls = [replace(c, prompt=c.prompt[::SLICE], max_tokens=ceil(c.max_tokens / SLICE)) for c in calls]
    return [replace(call, prompt=[call.prompt[0] ^ 1, *call.prompt[1:]]) for call in calls]
