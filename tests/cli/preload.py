"""What each `marc` process would spend its first seconds on. `processes` does it once, and then forks."""

import gc

from transformers import AutoConfig

import marc_engine.llm.engine  # noqa: F401
from marc_engine.panel import Check, Scoring, Specialist, judge
from marc_engine.questions import Question
from tests.cli import processes  # noqa: F401

AutoConfig.for_model("llama")
judge(
    [Specialist("any", "A", 1.0, checks=(Check("Why?", "This", "That"),))],
    Question.of("Which?", ("a", "b")),
    "full",
    Scoring(),
)
gc.freeze()
