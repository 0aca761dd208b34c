"""A stand-in model whose replies follow from each call's seed, so that runs are tested without an engine."""

import asyncio
import json
import random
from dataclasses import dataclass

from marc_engine.errors import ModelError, PromptTooLongError
from marc_engine.llm.formats import Choice, Field, Number
from marc_engine.llm.generator import Completion
from marc_engine.runs import Model, Run, Watcher

WORDS = ("renal", "cardiac", "pressure", "lesion", "β-blocker")


@dataclass(frozen=True)
class Info:
    model: str
    revision: str
    dtype: str
    quantize: str | None = None


@dataclass(frozen=True)
class StandIn(Model):
    name: str = "stand-in"
    context: int = 10_000
    """In characters."""
    delay: float = 0.0
    newest: str | None = None
    """The revision that the hub would give."""

    def load(self, leave_gb=0):
        return Dice(self)

    def weight_bytes(self):
        return 0

    def identity(self):
        return {
            "model": self.name,
            "revision": self.revision or self.newest or f"r-{self.name}",
            "quantize": self.quantize,
        } | ({} if self.dtype == "auto" else {"dtype": self.dtype})


class Unloadable(StandIn):
    def load(self, leave_gb=0):
        raise ModelError("the model was loaded")


class Dice:
    def __init__(self, model):
        self.model = model
        self.concurrency = model.max_sequences or 32
        dtype = model.dtype.replace("auto", "float32")
        self.info = Info(model.name, model.identity()["revision"], dtype, model.quantize)

    async def chat(self, messages, reply=None, sampling=None):
        prompt = "".join(message.content for message in messages)
        if len(prompt) > self.model.context:
            raise PromptTooLongError("the prompt is too long")
        if "CRASH" in prompt:
            raise ModelError("the model failed")
        dice = random.Random(sampling.seed if sampling else prompt)
        await asyncio.sleep(self.model.delay * dice.random())
        fields = {slot.name: fill(slot, dice) for slot in reply if not isinstance(slot, str)}
        return Completion("\n".join(field.text for field in fields.values()), [], fields=fields)


def fill(slot, dice):
    if isinstance(slot, Choice):
        probabilities = {letter: dice.random() / len(slot.options) for letter in slot.options}
        return Field(max(probabilities, key=probabilities.get), probabilities=probabilities)
    if isinstance(slot, Number):
        return Field(f"{dice.random():.2f}")
    return Field(" ".join(dice.sample(WORDS, 2)) + f" {dice.randrange(99)}?", cut=dice.random() < 0.1)


class Heard(Watcher):
    def __init__(self):
        self.messages = []

    def notify(self, message):
        self.messages.append(message)


def rows(count):
    return [
        {
            "id": f"q{n}",
            "question": f"Which finding fits case {n}?",
            "options": ["Fever", "Cough", "Rash", "Pain"],
            "answer": "ABCD"[n % 4],
            "subject": ("Anatomy", "Surgery", "Dental")[n % 3],
        }
        for n in range(count)
    ]


def save(path, questions):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(each) + "\n" for each in questions))
    return path


def results(out, **scoring):
    with Run(out, **scoring) as run:
        return list(run.results())


def ids(out):
    return [each.question.id for each in results(out)]
