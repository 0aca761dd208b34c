"""What the engine counts, for benchmarks and tests."""

from dataclasses import dataclass


@dataclass
class Stats:
    steps: int = 0
    replayed_steps: int = 0
    rows: int = 0
    """Tokens that went through the model."""
    sampled_rows: int = 0
    """Rows that went through the output head and the sampler."""
    attended_tokens: int = 0
    """The rows' context lengths, summed."""
    prompt_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    """Tokens that were drawn and kept. A format's labels are not among them."""
    drafted_tokens: int = 0
    accepted_tokens: int = 0
    preemptions: int = 0


@dataclass(frozen=True)
class StepRecord:
    """One step. Times are `time.perf_counter` readings on the host."""

    started: float
    """Scheduling began."""
    launched: float
    """The inputs were ready, and the model was called."""
    finished: float
    """The drawn tokens had arrived."""
    collected: float
    """The requests had taken them."""
    rows: int
    sampled_rows: int
    sequences: int
    attended_tokens: int
