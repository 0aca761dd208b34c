"""The rows of the speed table: what each times, and the ratio that it aims at."""

from dataclasses import dataclass

from marc_engine.bench.subject import LARGE, MEDIUM, SMALL
from marc_engine.bench.workload import TraceCall, panel_trace, plain_trace


@dataclass(frozen=True)
class Workload:
    questions: int

    def calls(self, shorten: int, seed: int) -> list[TraceCall]:
        return panel_trace(self.questions, shorten=shorten, seed=seed)

    def title(self, shorten: int) -> str:
        size = "One question alone" if self.questions == 1 else f"The workload, {self.questions} questions"
        return size if shorten == 1 else f"{size}, output lengths ÷ {shorten}"


@dataclass(frozen=True)
class Plain:
    batch: int
    prompt_tokens: int
    output_tokens: int

    def calls(self, shorten: int, seed: int) -> list[TraceCall]:
        return plain_trace(self.batch, self.prompt_tokens, self._outputs(shorten), seed=seed)

    def title(self, shorten: int) -> str:
        lengths = f"{self.prompt_tokens:,} tokens in, {self._outputs(shorten)} out"
        return f"`generate`, batch {self.batch}, {lengths}"

    def _outputs(self, shorten: int) -> int:
        return max(1, self.output_tokens // shorten)


@dataclass(frozen=True)
class Real:
    """Its calls are known only once our engine has answered the questions."""

    questions: int

    def title(self, shorten: int) -> str:
        return f"`marc run`, {self.questions} real questions, formats on"


@dataclass(frozen=True)
class SpeedRow:
    work: Workload | Plain | Real
    target: float | None
    model: str = SMALL
    repetitions: int = 1
    also: tuple[str, ...] = ()
    """Peers that may lead on such work. Each that the search tried runs once beside the fastest."""
    against: str | None = None
    """The one peer that this row is about."""
    quantized: bool = False


LEADERS = ("vllm", "openvino")
ROWS = {
    "workload": SpeedRow(Workload(16), 2.0, repetitions=3, also=LEADERS),
    "vllm": SpeedRow(Workload(16), 1.0, against="vllm"),
    "workload-48": SpeedRow(Workload(48), 2.0),
    "360m": SpeedRow(Workload(8), 2.0, MEDIUM),
    "1.7b": SpeedRow(Workload(2), 1.5, LARGE),
    "alone": SpeedRow(Workload(1), 2.0, also=(*LEADERS, "llamacpp")),
    "medmcqa": SpeedRow(Real(16), 2.0, also=LEADERS),
    "batch-1": SpeedRow(Plain(1, 128, 256), 1.2, repetitions=3, also=(*LEADERS, "llamacpp")),
    "batch-64": SpeedRow(Plain(64, 128, 256), 1.2, also=LEADERS),
    "long-prompt": SpeedRow(Plain(1, 4000, 32), 1.2, repetitions=3, also=(*LEADERS, "llamacpp")),
    "int8-alone": SpeedRow(Workload(1), None, against="llamacpp", quantized=True),
    "int8-batch-1": SpeedRow(Plain(1, 128, 256), None, repetitions=3, against="llamacpp", quantized=True),
}
