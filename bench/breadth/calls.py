"""The public Python calls, in a process that has made each of them once before."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.breadth.commands import RUN
from bench.breadth.inputs import Inputs
from bench.breadth.timing import Timing, Work
from marc_engine import Engine, Panel, metrics, specialists
from marc_engine.cases import BUILT_IN, Case, Examination, Orchestrator, read_all
from marc_engine.cases.tasks import CARDIAC
from marc_engine.llm import Json, Message, Sampling
from marc_engine.panel import Corpus, Settings, fuse
from marc_engine.questions import read_questions
from marc_engine.reports import Report, open_source
from marc_engine.runs import Model, Run, Selection, export, sweep
from marc_engine.runs.calibration import calibrate

ENDLESS: dict[str, Any] = {"temperature": 1, "seed": 0, "ignore_eos": True}
REAL_CALLS, REAL_TOKENS = (4, 40), 64
ANSWERS = (4_000, 40_000)


def generate(inputs: Inputs, prompts: int = 1, words: int = 50, tokens: int = 128, **more: Any) -> Work:
    texts = [inputs.text(words) for _ in range(prompts)]
    return partial(inputs.engine.generate, texts, max_tokens=tokens, **ENDLESS, **more)


def generate_real(inputs: Inputs, prompts: int) -> Work:
    texts = [inputs.text(10) for _ in range(prompts)]
    return partial(inputs.real_engine.generate, texts, max_tokens=REAL_TOKENS, **ENDLESS)


def score_options(inputs: Inputs, questions: int) -> Work:
    """As lm-evaluation-harness asks: the whole question before each of its four letters."""
    texts = [f"{text} {letter}" for text in map(inputs.text, [60] * questions) for letter in "ABCD"]
    return partial(inputs.real_engine.generate, texts, max_tokens=1, logprobs=1, prompt_logprobs=True)


def stream(inputs: Inputs, calls: int) -> Work:
    engine, texts = inputs.engine, [inputs.text(50) for _ in range(calls)]
    sampling = Sampling(max_tokens=128, **ENDLESS)
    return lambda: wait([engine.submit(text, sampling, None, lambda *_: None) for text in texts])


def chat(inputs: Inputs, turns: int, form: Json | None = None) -> Work:
    engine = inputs.engine
    messages = [Message(("user", "assistant")[turn % 2], inputs.text(40)) for turn in range(turns)]
    return lambda: asyncio.run(engine.chat(messages, form, Sampling(max_tokens=2048 if form else 16)))


def chat_in_json(inputs: Inputs, fields: int) -> Work:
    properties = {f"f{n}": {"type": "boolean"} for n in range(fields)}
    schema = {"type": "object", "properties": properties, "required": [*properties]}
    return chat(inputs, 1, Json(schema | {"additionalProperties": False}))


def ask(inputs: Inputs, **size: int) -> Work:
    return partial(Panel(inputs.engine, prompts=inputs.prompts).ask, **inputs.question(**size))


def fuse_votes(inputs: Inputs, votes: int) -> Work:
    return partial(fuse, inputs.dice.choices("ABCD", k=votes), inputs.answers(votes)[0], n_options=4)


def index(path: Path) -> None:
    Corpus(path).prepare()


def search(inputs: Inputs, kilobytes: int) -> Work:
    corpus, queries = Corpus(inputs.corpus(kilobytes)), [inputs.text(12) for _ in range(100)]
    corpus.prepare()
    return lambda: list(map(corpus.search, queries))


def sweep_file(inputs: Inputs, questions: int) -> Work:
    selection, model = Selection([inputs.questions(questions)]), Model(str(inputs.model))
    return partial(sweep, inputs.output(), selection, model, Settings(prompts=inputs.prompts))


def of_run(name: str, use: Callable[[Inputs, Run], object], **scoring: Any) -> Timing:
    def prepare(inputs: Inputs, verdicts: int) -> Work:
        return partial(use, inputs, inputs.stack.enter_context(Run(inputs.run(verdicts), **scoring)))

    return Timing(name, "verdicts", RUN, prepare)


def compare_runs(inputs: Inputs, verdicts: int) -> Work:
    source = inputs.stack.enter_context(open_source(inputs.run(verdicts)))
    return partial(Report.of, [source, source])


def of_answers(*functions: Callable[..., object]) -> Timing:
    def prepare(inputs: Inputs, rows: int) -> Work:
        confidence, correct = inputs.answers(rows)
        return lambda: [function(confidence, correct) for function in functions]

    return Timing(", ".join(each.__qualname__ for each in functions), "answers", ANSWERS, prepare)


def conflicts(inputs: Inputs, cases: int) -> Work:
    return partial(metrics.conflict_matrix, np.random.default_rng(inputs.seed).normal(size=(cases, 3, 768)))


def assess(
    inputs: Inputs, cases: int = 1, words: int = 24, patient: str | None = None, review: bool = False
) -> Work:
    def case(number: int) -> Case:
        findings = [Examination(each, finding=inputs.text(words), confidence=0.8) for each in ("ecg", "echo")]
        return Case(str(number), tuple(findings), (BUILT_IN["admission"],), patient)

    given = list(map(case, range(cases)))
    orchestrator = inputs.stack.enter_context(inputs.orchestrator(inputs.output()))
    orchestrator.assess(case(cases))  # loads the encoders
    if review:
        outcomes = orchestrator.assess_all(given)
        return lambda: [orchestrator.review(outcome, "A reviewer") for outcome in outcomes]
    return partial(orchestrator.assess_all, given)


def assess_real(inputs: Inputs, cases: int) -> Work:
    """Each case has an ECG for a specialist, a written echo finding, and the three cardiac tasks."""

    def case(number: int) -> Case:
        ecg = Examination("ecg", files=(str(inputs.examination("ecg", number)),))
        echo = Examination("echo", finding=inputs.text(12), confidence=0.8)
        return Case(str(number), (ecg, echo), CARDIAC)

    ecg, encoder = inputs.specialist("ecg"), inputs.encoder
    orchestrator = Orchestrator(
        inputs.real_engine, store=inputs.output(), embedder=encoder, entailment=encoder, specialists=[ecg]
    )
    inputs.stack.enter_context(orchestrator).assess(case(cases))  # loads the models
    return partial(orchestrator.assess_all, list(map(case, range(cases))))


def read(modality: str, inputs: Inputs, count: int) -> Work:
    studies = [specialists.Examination.of(inputs.examination(modality, each)) for each in range(count)]
    return partial(list, specialists.load(inputs.specialist(modality)).read(studies))


ROWS = [
    Timing("Engine()", "KV tokens", (13_000, 130_000), lambda i, n: partial(Engine, i.model, kv_tokens=n)),
    Timing("Engine.generate", "prompts", (25, 250), generate),
    Timing("Engine.generate, on SmolLM2-135M", "prompts", REAL_CALLS, generate_real),
    Timing(
        "Engine.generate, a long prompt", "words", (400, 4_000), lambda i, n: generate(i, words=n, tokens=1)
    ),
    Timing(
        "Engine.generate, a long reply",
        "tokens",
        (800, 8_000),
        lambda i, n: generate(i, tokens=n, stop=["END"]),
    ),
    Timing("Engine.generate, scoring 4 options, SmolLM2-135M", "questions", (1, 10), score_options),
    Timing("Engine.submit, streamed", "calls", (25, 250), stream),
    Timing("Engine.chat", "messages", (11, 111), chat),
    Timing("Engine.chat, in JSON", "fields", (10, 100), chat_in_json),
    Timing("Panel.ask", "words", (150, 1_500), lambda i, n: ask(i, words=n)),
    Timing("Panel.ask, many options", "options", (4, 26), lambda i, n: ask(i, options=n)),
    Timing("fuse", "votes", (4, 40), fuse_votes),
    Timing("Corpus, read and indexed", "kB", (2_000, 20_000), lambda i, n: partial(index, i.corpus(n))),
    Timing("Corpus.search, 100 times", "kB", (2_000, 20_000), search),
    Timing("read_questions", "questions", RUN, lambda i, n: partial(list, read_questions(i.questions(n)))),
    Timing("sweep, in full mode", "questions", (25, 250), sweep_file),
    of_run("Run.results", lambda i, run: deque(run.results(), 0)),
    of_run("Run.scores", lambda i, run: run.scores()),
    of_run("Run.scores, by another formula", lambda i, run: run.scores(), formula="pure"),
    of_run("export, to CSV", lambda i, run: export(run, i.output(".csv"))),
    of_run("calibrate, logistic", lambda i, run: calibrate(run, method="logistic", risk=0.1)),
    Timing("Report.of, two runs", "verdicts", RUN, compare_runs),
    of_answers(metrics.scores, metrics.reliability, metrics.roc, metrics.risk_coverage),
    of_answers(metrics.resample),
    of_answers(metrics.Platt.fit, metrics.Isotonic.fit, metrics.risk_threshold),
    Timing(
        "conformal_cutoff",
        "answers",
        ANSWERS,
        lambda i, n: partial(metrics.conformal_cutoff, i.answers(n)[0]),
    ),
    Timing("conflict_matrix", "cases", (600, 6_000), conflicts),
    Timing("read_all", "cases", (600, 6_000), lambda i, n: partial(read_all, [i.cases(n)])),
    Timing("Orchestrator.assess_all", "cases", (20, 200), assess),
    Timing("Orchestrator.assess_all, one patient", "cases", (10, 100), partial(assess, patient="p1")),
    Timing("Orchestrator.assess_all, long findings", "words", (700, 7_000), lambda i, n: assess(i, words=n)),
    Timing("Orchestrator.review", "reviews", (10, 100), partial(assess, review=True)),
    *(
        Timing(f"Specialist.read, {each}", "studies", (20, 200), partial(read, each))
        for each in ("ecg", "cxr", "echo")
    ),
]
HEAVY = [Timing("Orchestrator.assess_all, on SmolLM2-135M", "cases", (100,), assess_real, warm_up=False)]
