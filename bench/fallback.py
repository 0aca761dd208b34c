"""The transformers back end on a sweep in `full` mode, against one call at a time with no shared prefix."""

import argparse
import time
from collections.abc import Sequence
from itertools import islice
from typing import Any

from marc_engine import Engine, Panel
from marc_engine.bench.subject import SMALL, collect_engines
from marc_engine.coroutines import run_blocking, together
from marc_engine.markdown import markdown
from marc_engine.questions import Question, read_questions

WAYS: dict[str, dict[str, Any]] = {
    "batched": {},
    "one call at a time": {"max_sequences": 1, "max_step_tokens": 8192, "without": ["prefix_cache"]},
}


def measure(questions: Sequence[Question], **settings: Any) -> list[str]:
    collect_engines()
    engine = Engine(backend="transformers", quiet=True, **settings)
    panel = Panel(engine, mode="full")
    wall, cpu = time.perf_counter(), time.process_time()
    verdicts = run_blocking(together(*map(panel.consult, questions)))
    seconds = time.perf_counter() - wall, time.process_time() - cpu
    answers = "".join(each.answer or "-" for each in verdicts)
    return [
        *(f"{each:.1f}" for each in seconds),
        str(engine.stats.rows),
        str(engine.stats.output_tokens),
        answers,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="questions")
    parser.add_argument("--questions", type=int, default=4)
    parser.add_argument("--model", default=SMALL)
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--threads", type=int)
    options = vars(parser.parse_args())
    readable = (row for row in read_questions(options.pop("file")) if isinstance(row, Question))
    questions = list(islice(readable, options.pop("questions")))
    rows = [[name, *measure(questions, **options, **way)] for name, way in WAYS.items()]
    print(markdown(["", "Seconds", "CPU seconds", "Rows", "Output tokens", "Answers"], rows))


if __name__ == "__main__":
    main()
