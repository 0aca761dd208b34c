"""One timed pass of a trace through our engine, and the performance that follows from it."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

from marc_engine.bench.cost import Limit, Prices, Work
from marc_engine.bench.machine import Rates
from marc_engine.bench.workload import Played, TraceCall, play
from marc_engine.llm.engine import Engine
from marc_engine.llm.stats import Stats, StepRecord


@dataclass(frozen=True)
class Repetition:
    calls: Sequence[TraceCall]
    played: Played
    stats: Stats
    steps: list[StepRecord]

    @classmethod
    def run(
        cls, engine: Engine, calls: Sequence[TraceCall], steps: list[StepRecord] | None = None
    ) -> "Repetition":
        """`steps` is an empty list, for a caller that watches it fill."""
        steps = [] if steps is None else steps
        engine.loop.wait()
        before, engine.loop.records = replace(engine.stats), steps
        played = play(engine, calls)
        engine.loop.wait()
        engine.loop.records = None
        counts = (now - then for now, then in zip(astuple(engine.stats), astuple(before), strict=True))
        return cls(calls, played, Stats(*counts), steps)


@dataclass(frozen=True)
class Performance:
    questions: int
    seconds: float
    seconds_per_question: float
    output_tokens: int
    tokens_per_second: float
    first_token_seconds: float
    cached_share: float
    """Of the prompt tokens, those that the prefix tree served."""
    steps: int
    replayed_share: float
    preemptions: int
    flops_per_second: float
    bytes_per_second: float
    """At least: each step's weights, and the KV reads that no sharing can save."""
    limit_seconds: float
    limit_arithmetic: str
    share_of_limit: float

    @classmethod
    def of(cls, repetition: Repetition, prices: Prices, rates: Rates) -> "Performance":
        prices = prices.up_to(max(len(call.prompt) + call.max_tokens for call in repetition.calls))
        stats, seconds = repetition.stats, repetition.played.seconds
        limit = Limit(Work.of(repetition.calls), prices, rates)
        questions = len({call.question for call in repetition.calls})
        first_token = next(step.finished for step in repetition.steps if step.sampled_rows)
        return cls(
            questions=questions,
            seconds=seconds,
            seconds_per_question=seconds / questions,
            output_tokens=stats.output_tokens,
            tokens_per_second=stats.output_tokens / seconds,
            first_token_seconds=first_token - min(repetition.played.starts),
            cached_share=stats.cached_tokens / stats.prompt_tokens,
            steps=stats.steps,
            replayed_share=stats.replayed_steps / stats.steps,
            preemptions=stats.preemptions,
            flops_per_second=prices.flops(stats.rows, stats.sampled_rows, stats.attended_tokens) / seconds,
            bytes_per_second=prices.bytes(stats.steps, stats.sampled_rows, limit.work.kv_reads) / seconds,
            limit_seconds=limit.seconds,
            limit_arithmetic=str(limit),
            share_of_limit=limit.seconds / seconds,
        )

    def cells(self, rates: Rates) -> dict[str, str]:
        return {
            "Seconds a question": f"{self.seconds_per_question:.3f}",
            "Output tokens/s": f"{self.tokens_per_second:,.0f}",
            "Time to first token": f"{self.first_token_seconds:.3f} s",
            "Prompt tokens from the tree": f"{self.cached_share:.1%}",
            "Steps": f"{self.steps:,}, {self.replayed_share:.0%} replayed",
            "Preemptions": f"{self.preemptions:,}",
            "GFLOP/s": f"{self.flops_per_second / 1e9:,.0f} of {rates.flops / 1e9:,.0f}",
            "GB/s, at least": f"{self.bytes_per_second / 1e9:,.1f} of {rates.bytes / 1e9:,.1f}",
            "Share of the limit": f"{self.share_of_limit:.0%}",
        }
