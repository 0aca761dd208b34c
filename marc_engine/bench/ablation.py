"""The workload's time with each optimisation switched off in turn."""

from dataclasses import dataclass

from marc_engine.bench.subject import Subject
from marc_engine.bench.workload import Size, panel_trace, play
from marc_engine.llm.device import CPU_SWITCHES, resolve
from marc_engine.llm.engine import OPTIMISATIONS
from marc_engine.markdown import markdown


@dataclass(frozen=True)
class Ablation:
    model: str
    dtype: str
    questions: int
    shorten: int
    seconds: float
    seconds_without: dict[str, float]

    def __str__(self) -> str:
        times = {"nothing": self.seconds} | self.seconds_without
        rows = ([name, f"{s / self.questions:.3f}", f"{s / self.seconds:.2f}"] for name, s in times.items())
        table = markdown(["Switched off", "Seconds a question", "Times as long"], rows)
        lengths = f"output lengths divided by {self.shorten}"
        return f"{self.model} in {self.dtype}, {self.questions} questions, {lengths}.\n\n{table}"


def ablate(subject: Subject, size: Size) -> Ablation:
    """Speculation stays off, since random prompts give it nothing true to copy."""
    subject = subject.lacking("speculation")
    device, dtype = resolve(subject.device, subject.dtype, subject.kernels)
    questions, shorten = size.on(device, dtype)
    calls = panel_trace(questions, shorten=shorten)
    skipped = {*subject.without, *(["overlap"] if device == "cpu" else CPU_SWITCHES)}

    def seconds(variant: Subject) -> float:
        return play(variant.warmed_up(questions), calls).seconds

    baseline = seconds(subject)
    without = {name: seconds(subject.lacking(name)) for name in OPTIMISATIONS if name not in skipped}
    return Ablation(subject.model, dtype, questions, shorten, baseline, without)
