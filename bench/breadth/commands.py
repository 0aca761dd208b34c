"""The `marc` commands, each in a new process."""

from collections.abc import Callable, Sequence

from bench.breadth.inputs import Inputs
from bench.breadth.row import Cost, Row, Work
from bench.sweep_scale import measure
from tests.tiny_models import SMOL

RUN, STORE = (1_300, 13_000), (600, 6_000)
"""MedQA's test split and HetMedAgent's cohort, roughly, and ten times those."""


def command(
    name: str, unit: str, sizes: tuple[int, int], more: Callable[[Inputs, int], Sequence[object]]
) -> Row:
    """The name, up to any comma, is the start of the command line."""

    def prepare(inputs: Inputs, size: int) -> Work:
        arguments = [*name.partition(",")[0].split(), *more(inputs, size)]

        def work() -> Cost:
            with (inputs.folder / "commands.log").open("ab") as log:
                figures = measure(*arguments, stderr=log)
            return Cost(figures["seconds"], figures["peak_mb"])

        return work

    return Row(f"marc {name}", unit, sizes, prepare)


def tiny(inputs: Inputs) -> list[object]:
    return ["--model", inputs.model, "--prompts", inputs.prompts]


def asked(inputs: Inputs, words: int) -> list[object]:
    return [inputs.text(words), *(f"--option={inputs.text(4)}" for _ in range(4))]


def with_corpus(inputs: Inputs, kilobytes: int) -> list[object]:
    corpus = ["--corpus", inputs.corpus(kilobytes), "--entailment-model", inputs.encoder]
    return [*asked(inputs, 100), *tiny(inputs), *corpus]


def swept(inputs: Inputs, questions: int) -> list[object]:
    return [inputs.questions(questions), *tiny(inputs), "--out", inputs.output()]


def curated(inputs: Inputs, questions: int) -> list[object]:
    return [inputs.questions(questions), *tiny(inputs), "--size", questions, "--out", inputs.output(".jsonl")]


def assessed(inputs: Inputs, cases: int) -> list[object]:
    models = ["--model", inputs.model, "--embedder", inputs.encoder, "--entailment-model", inputs.encoder]
    return [inputs.cases(cases), *models, "--store", inputs.output()]


def trained(inputs: Inputs, studies: int) -> list[object]:
    recipe = ["--size", "small", "--epochs", 1, "--pretrain", 0, "--scorer", inputs.encoder]
    return [inputs.studies("ecg", studies), *recipe, "--out", inputs.output()]


ROWS = [
    command("--help", "", (1, 1), lambda i, n: []),
    command("questions", "questions", RUN, lambda i, n: [i.questions(n)]),
    command(
        "ask --mode fast, SmolLM2-135M", "words", (10, 300), lambda i, n: [*asked(i, n), "--model", SMOL]
    ),
    command("ask, with a corpus", "kB", (100, 20_000), with_corpus),
    command("run --mode fast", "questions", (5, 2_500), swept),
    command("run, complete", "verdicts", RUN, lambda i, n: [i.questions(n), *tiny(i), "--out", i.run(n)]),
    command("curate", "questions", (100, 2_500), curated),
    command("export", "verdicts", RUN, lambda i, n: [i.run(n)]),
    command("report", "verdicts", RUN, lambda i, n: [i.run(n)]),
    command("report, with a page", "verdicts", RUN, lambda i, n: [i.run(n), "--html", i.output(".html")]),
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
