"""The panel itself on made-up questions: chat templates, reply formats and text, with no download."""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from marc_engine.bench.vocabulary import made_up_words, save_tokenizer
from marc_engine.bench.workload import OPTIONS, QUESTION, spread
from marc_engine.coroutines import run_blocking, together
from marc_engine.llm.frontend import Frontend
from marc_engine.llm.generator import EngineInfo
from marc_engine.llm.loop import Loop
from marc_engine.llm.source import Source
from marc_engine.llm.stats import StepRecord
from marc_engine.llm.tokenizer import Tokenizer
from marc_engine.markdown import markdown
from marc_engine.panel import Panel
from marc_engine.panel.prompts import Call, Prompts
from marc_engine.panel.settings import Settings
from marc_engine.questions import Question


class MadeUpEngine(Frontend):
    """A loop behind a made-up tokenizer, in which nearly every token is a word.

    So whatever the weights, a text field all but always runs to its budget.
    """

    def __init__(self, loop: Loop, info: EngineInfo) -> None:
        self.loop, vocabulary = loop, loop.runner.model.config.vocabulary
        self.concurrency = loop.scheduler.capacity.slots
        with TemporaryDirectory() as name:
            save_tokenizer(Path(name), vocabulary, str(Settings().prompts).replace("\\n", "\n"))
            tokenizer = Tokenizer(Source("the made-up tokenizer", Path(name), None))
        super().__init__(loop.submit, info, tokenizer, (), vocabulary, info.context)


def made_up_questions(count: int, seed: int = 0) -> list[Question]:
    """As long as the workload's."""
    rng, words = random.Random(seed), made_up_words(10_000)

    def text(length: int) -> str:
        return " ".join(rng.choices(words, k=length))

    lengths = zip(spread(QUESTION, count, rng), spread(OPTIONS, count, rng), strict=True)
    return [Question.of(text(stem), [text(options // 4) for _ in range(4)]) for stem, options in lengths]


def shortened(prompts: Prompts, shorten: int) -> Prompts:
    def cut(call: Call) -> Call:
        lines = (replace(each, tokens=each.tokens and max(each.tokens // shorten, 1)) for each in call.reply)
        return replace(call, reply=tuple(lines))

    calls: dict[str, Any] = {name: cut(each) for name, each in vars(prompts).items() if type(each) is Call}
    return replace(prompts, **calls)


def consult(engine: MadeUpEngine, questions: Sequence[Question], shorten: int = 1) -> None:
    """As in a sweep, as many questions are under way as keep the engine busy."""
    panel, left = Panel(engine, mode="full", prompts=shortened(Settings().prompts, shorten)), iter(questions)

    async def work() -> None:
        for question in left:
            await panel.consult(question)

    run_blocking(together(*(work() for _ in range(panel.concurrency))))
    engine.loop.wait()


@dataclass(frozen=True)
class WithFormats:
    questions: int
    seconds_per_question: float
    output_tokens: int
    tokens_per_second: float
    rows_per_second: float
    steps: int
    host_seconds_per_step: float
    """Scheduling, launching and taking the tokens, with any wait for the GIL."""

    @classmethod
    def run(cls, loop: Loop, info: EngineInfo, questions: int, shorten: int) -> "WithFormats":
        engine = MadeUpEngine(loop, info)
        consult(engine, made_up_questions(1, seed=-1), shorten=1000)  # builds the masks
        timed, before, steps = made_up_questions(questions), loop.stats.output_tokens, list[StepRecord]()
        loop.records, start = steps, time.perf_counter()
        consult(engine, timed, shorten)
        seconds, tokens, loop.records = time.perf_counter() - start, loop.stats.output_tokens - before, None
        host = sum(step.launched - step.started + step.collected - step.finished for step in steps)
        rows = sum(step.rows for step in steps)
        return cls(
            questions,
            seconds / questions,
            tokens,
            tokens / seconds,
            rows / seconds,
            len(steps),
            host / len(steps),
        )

    def __str__(self) -> str:
        cells = {
            "": f"{self.questions} with formats and text",
            "Seconds a question": f"{self.seconds_per_question:.3f}",
            "Output tokens a question": f"{self.output_tokens / self.questions:,.0f}",
            "Output tokens/s": f"{self.tokens_per_second:,.0f}",
            "Rows/s": f"{self.rows_per_second:,.0f}",
            "Steps": f"{self.steps:,}",
            "Host time a step": f"{1000 * self.host_seconds_per_step:.1f} ms",
        }
        return markdown(list(cells), [list(cells.values())])
