"""A complete run whose verdicts have replies of real size, stored by the real writer with no model."""

import random
from itertools import cycle
from pathlib import Path

from marc_engine.panel import Check, Scoring, Settings, Specialist, Verdict, judge
from marc_engine.questions import Question
from marc_engine.runs import Model, Selection
from marc_engine.runs.rows import pack
from marc_engine.runs.writer import open_writer


def store_run(out: Path, questions: Path, model: Path, prompts: Path, prose: list[str]) -> None:
    """500 verdicts, made of `prose`, come in turn."""
    outcomes = [pack(_verdict(prose, random.Random(seed))) for seed in range(500)]
    config = Model(str(model)).identity() | Settings(prompts=prompts).to_json()
    with open_writer(out) as writer:
        writer.begin(Selection([questions]), lambda: config, print)
        writer.admit({"revision": config["revision"], "dtype": "float32"})
        for job, outcome in zip(writer.jobs(), cycle(outcomes)):
            writer.add(job, outcome)


def _verdict(prose: list[str], dice: random.Random) -> Verdict:
    """With 25,000 characters of text, 6,250 for each specialist."""

    def text(length: int) -> str:
        return " ".join(dice.sample(prose, 60))[:length]

    def specialist(name: str) -> Specialist:
        letters = {letter: dice.random() / 4 for letter in "ABCD"}
        checks = tuple(Check(text(125), text(250), text(250)) for _ in range(4))
        explanation = text(650)
        reply = text(2450) + explanation
        return Specialist(name, dice.choice("ABCD"), 0.8, reply, explanation, letters, letters, checks=checks)

    panel = [specialist(role.specialty) for role in Settings().prompts.specialists]
    return judge(panel, Question.of("Which?", list("abcd")), "full", Scoring())
