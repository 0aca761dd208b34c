"""The `marc` commands, each in a new process."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from bench.breadth.inputs import Inputs
from bench.breadth.timing import Cost, Timing, Work
from marc_engine.bench.subject import SMALL

MARC = (sys.executable, "-m", "marc_engine.cli")
RUN, STORE = (1_300, 13_000), (600, 6_000)
"""MedQA's test split and HetMedAgent's cohort, roughly, and ten times those."""
MEDMCQA = 194_000


def command(
    name: str, unit: str, sizes: tuple[int, ...], more: Callable[[Inputs, int], Sequence[object]]
) -> Timing:
    """The name, up to any comma, is the start of the command line."""

    def prepare(inputs: Inputs, size: int) -> Work:
        return partial(run_marc, inputs, [*name.partition(",")[0].split(), *map(str, more(inputs, size))])

    return Timing(f"marc {name}", unit, sizes, prepare, warm_up=False)


def run_marc(inputs: Inputs, arguments: list[str]) -> Cost:
    """From the interpreter's start to its exit. The note has its CPU time, and the size of its output."""
    before, started, peak = psutil.Process().cpu_times(), time.perf_counter(), 0
    with psutil.Popen([*MARC, *arguments], stdout=subprocess.DEVNULL, stderr=inputs.log) as process:
        # Sampled, since the kernel's own peak starts from this process's size.
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
    seconds, after = time.perf_counter() - started, psutil.Process().cpu_times()
    if process.returncode:
        raise SystemExit(f"error: marc {arguments[0]} failed: see {inputs.log.name}")
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    note = f"{cpu:.1f} s of CPU"
    if arguments[-2:-1] in (["--out"], ["--html"], ["--to"], ["--store"]):
        output = Path(arguments[-1])
        size = sum(file.stat().st_size for file in (output, *output.rglob("*")) if file.is_file())
        note += f", {size / 1e6:,.1f} MB on disk"
    return Cost(seconds, peak / 1e6, note)


def tiny(inputs: Inputs) -> list[object]:
    return ["--model", inputs.model, "--prompts", inputs.prompts]


def asked(inputs: Inputs, words: int) -> list[object]:
    return [inputs.text(words), *(f"--option={inputs.text(4)}" for _ in range(4))]


def with_corpus(inputs: Inputs, kilobytes: int) -> list[object]:
    corpus = ["--corpus", inputs.corpus(kilobytes), "--entailment-model", inputs.encoder]
    return [*asked(inputs, 100), *tiny(inputs), *corpus]


def swept(inputs: Inputs, questions: int) -> list[object]:
    return [inputs.questions(questions), *tiny(inputs), "--out", inputs.output()]


def resumed(inputs: Inputs, verdicts: int) -> list[object]:
    return [inputs.questions(verdicts), *tiny(inputs), "--out", inputs.run(verdicts)]


def with_page(inputs: Inputs, verdicts: int) -> list[object]:
    return [inputs.run(verdicts), "--html", inputs.output(".html")]


def curated(inputs: Inputs, questions: int) -> list[object]:
    return [inputs.questions(questions), *tiny(inputs), "--size", questions, "--out", inputs.output(".jsonl")]


def assessed(inputs: Inputs, cases: int) -> list[object]:
    models = ["--model", inputs.model, "--embedder", inputs.encoder, "--entailment-model", inputs.encoder]
    return [inputs.cases(cases), *models, "--store", inputs.output()]


def trained(inputs: Inputs, studies: int) -> list[object]:
    options = ["--size", "small", "--epochs", 1, "--pretrain", 0, "--scorer", inputs.encoder]
    return [inputs.studies("ecg", studies), *options, "--out", inputs.output()]


ROWS = [
    command("--help", "", (1, 1), lambda i, n: []),
    command("questions", "questions", RUN, lambda i, n: [i.questions(n)]),
    command(
        "ask --mode fast, SmolLM2-135M", "words", (10, 300), lambda i, n: [*asked(i, n), "--model", SMALL]
    ),
    command("ask, with a corpus", "kB", (100, 20_000), with_corpus),
    command("run --mode fast", "questions", (5, 2_500), swept),
    command("run, complete", "verdicts", RUN, resumed),
    command("curate", "questions", (100, 2_500), curated),
    command("export", "verdicts", RUN, lambda i, n: [i.run(n)]),
    command("report", "verdicts", RUN, lambda i, n: [i.run(n)]),
    command("report, with a page", "verdicts", RUN, with_page),
    command("calibrate --risk 0.1", "verdicts", RUN, lambda i, n: [i.run(n), "--out", i.output(".json")]),
    command("case", "cases", (1, 200), assessed),
    command("report, of cases", "cases", STORE, lambda i, n: [i.store(n)]),
    command("calibrate, of cases", "cases", STORE, lambda i, n: [i.store(n), "--out", i.output(".json")]),
    command("train ecg, one epoch", "ECGs", (20, 1_000), trained),
    command(
        "read",
        "ECGs",
        (1, 1_000),
        lambda i, n: [i.specialist("ecg"), *(i.examination("ecg", each) for each in range(n))],
    ),
]
HEAVY = [
    command("run --mode fast --no-rotate --threads 1", "questions", (MEDMCQA // 10, MEDMCQA), swept),
    command("run --no-rotate --threads 1", "questions", (2_000,), swept),
    command("run, complete", "verdicts", (MEDMCQA,), resumed),
    command("export", "verdicts", (MEDMCQA,), lambda i, n: [i.run(n)]),
    command(
        "export, to Parquet", "verdicts", (MEDMCQA,), lambda i, n: [i.run(n), "--to", i.output(".parquet")]
    ),
    command("report, with a page", "verdicts", (MEDMCQA,), with_page),
]
