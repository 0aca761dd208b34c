"""The standard benchmark: the workload in bulk, and one question alone."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

from marc_engine.bench import baselines, machine
from marc_engine.bench.cost import Prices
from marc_engine.bench.machine import Rates
from marc_engine.bench.made_up import WithFormats
from marc_engine.bench.profile import Profile, Profiler
from marc_engine.bench.repetition import Performance, Repetition
from marc_engine.bench.subject import Subject, collect_engines
from marc_engine.bench.workload import Size, panel_trace, warm_up_trace
from marc_engine.errors import InputError, needs_extra
from marc_engine.llm.device import resolve
from marc_engine.llm.engine import EngineInfo
from marc_engine.llm.source import locate
from marc_engine.markdown import markdown

BASELINE_BATCH = 64


@dataclass(frozen=True)
class Baseline:
    name: str
    questions: int
    seconds_per_question: float


@dataclass(frozen=True)
class Benchmark:
    machine: str
    engine: EngineInfo
    without: tuple[str, ...]
    shorten: int
    load_seconds: float
    peak_memory: int
    rates: Rates
    bulk: Performance
    alone: Performance | None
    profile: Profile | None
    with_formats: WithFormats | None
    baselines: tuple[Baseline, ...] = ()

    def __str__(self) -> str:
        info = self.engine
        workloads = {f"{self.bulk.questions} in bulk": self.bulk} | (
            {"One alone": self.alone} if self.alone else {}
        )
        columns = [figures.cells(self.rates) for figures in workloads.values()]
        notes = [
            f"{info.model} in {info.quantize or info.dtype} ({info.kernels}), on {self.machine}.",
            f"Without {', '.join(self.without)}. Output lengths divided by {self.shorten}.",
            f"Loaded and warm in {self.load_seconds:.1f} s. Peak memory {self.peak_memory / 1e9:.2f} GB, for "
            f"{info.weight_bytes / 1e9:.2f} GB of weights and a KV pool of {info.kv_bytes / 1e9:.2f} GB.",
        ]
        parts = [
            "\n".join(notes),
            markdown(
                ["", *workloads], ([name, *(column[name] for column in columns)] for name in columns[0])
            ),
            "\n".join(
                f"{name}: the limit is {figures.limit_arithmetic}" for name, figures in workloads.items()
            ),
        ]
        if self.with_formats:
            parts.append(str(self.with_formats))
        if self.baselines:
            rows = ([b.name, str(b.questions), f"{b.seconds_per_question:.2f}"] for b in self.baselines)
            parts.append(markdown(["transformers", "Questions", "Seconds a question"], rows))
        return "\n\n".join([*parts, str(self.profile)] if self.profile else parts)


def benchmark(
    subject: Subject,
    size: Size,
    *,
    alone: bool = True,
    profile: Path | None = None,
    against: Sequence[str] = (),
) -> Benchmark:
    """`against` names transformers baselines, `loop` or `batched`. They run once our engine is gone."""
    if against and locate(subject.model).gguf:
        raise InputError("transformers is not timed on a GGUF file: leave out --baseline")
    if profile:
        if resolve(subject.device, subject.dtype, subject.kernels)[0] != "cpu":
            with needs_extra("bench", "a GPU's profile"):
                import_module("pynvml")  # torch would ask for it only once the profile is under way
        profile.mkdir(parents=True, exist_ok=True)
    result = _ours(subject.lacking("speculation"), size, alone, profile)
    return replace(result, baselines=_baselines(subject, result, against)) if against else result


def _ours(subject: Subject, size: Size, alone: bool, folder: Path | None) -> Benchmark:
    questions, shorten = size.on(*resolve(subject.device, subject.dtype, subject.kernels))
    start = time.perf_counter()
    engine = subject.warmed_up(questions)
    load_seconds = time.perf_counter() - start
    calls = panel_trace(questions, shorten=shorten)
    profiler = Profiler(engine, folder) if folder else None
    if profiler:
        bulk = profiler.run(calls, similar=panel_trace(questions, shorten=shorten, seed=2))
    else:
        bulk = Repetition.run(engine, calls)
    single = Repetition.run(engine, panel_trace(1, shorten=shorten, seed=1)) if alone else None
    with_formats = WithFormats.run(engine.loop, engine.info, questions, shorten) if alone else None
    peak_memory = machine.peak_memory(engine)  # before the rates are measured, on a large array
    prices, rates = Prices.of(engine), machine.measure_rates(engine)
    return Benchmark(
        machine=machine.describe(engine),
        engine=engine.info,
        without=subject.without,
        shorten=shorten,
        load_seconds=load_seconds,
        peak_memory=peak_memory,
        rates=rates,
        bulk=Performance.of(bulk, prices, rates),
        alone=Performance.of(single, prices, rates) if single else None,
        profile=profiler.write(bulk, prices, rates) if profiler else None,
        with_formats=with_formats,
    )


def _baselines(subject: Subject, ours: Benchmark, names: Sequence[str]) -> tuple[Baseline, ...]:
    collect_engines()
    folder, info = str(locate(subject.model).folder), ours.engine
    model = baselines.load(folder, info.device, info.dtype, subject.threads, subject.random_weights)

    def timed(name: str) -> Baseline:
        batch = 1 if name == "loop" else BASELINE_BATCH
        questions = 1 if name == "loop" else min(ours.bulk.questions, BASELINE_BATCH // 4)
        calls = panel_trace(questions, shorten=ours.shorten)
        baselines.padded(model, warm_up_trace()[:2], batch)
        seconds = machine.best_seconds(lambda: baselines.padded(model, calls, batch), repeats=1)
        return Baseline(name, questions, seconds / questions)

    return tuple(map(timed, names))
