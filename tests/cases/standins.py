"""Models whose every answer a test can foresee."""

import asyncio
import re
import zlib

import numpy as np

from marc_engine import specialists
from marc_engine.cases import Case, Examination, Orchestrator, Routing, Task
from marc_engine.llm import Choice, Completion, Field, Number
from marc_engine.llm.entailment import Relation

SICK = Task("sick", "Is the patient sick?", "sick", "well")


class Model:
    """Says Yes with the probability that the case gives as `chance=0.3`, or else with 0.9."""

    concurrency = 8

    def __init__(self, logprobs=True):
        self.logprobs, self.calls = logprobs, []

    def chance(self, prompt):
        found = re.search(r"chance=([\d.]*\d)", prompt)
        return float(found[1]) if found else 0.9

    async def chat(self, messages, reply=None, sampling=None):
        self.calls.append(list(messages))
        await asyncio.sleep(0)
        chance = self.chance("\n".join(message.content for message in messages))
        fields = {slot.name: self.field(slot, chance) for slot in reply if not isinstance(slot, str)}
        fields = {name: field for name, field in fields.items() if field}
        return Completion(
            "\n".join(f"{name.upper()}: {f.text}" for name, f in fields.items()), [], fields=fields
        )

    def field(self, slot, chance):
        if isinstance(slot, Choice):
            yes, no = (slot.options[slot.meanings.index(each)] for each in ("Yes", "No"))
            mass = {yes: chance / 2, no: (1 - chance) / 2} if self.logprobs else None
            return Field(yes if chance >= 0.5 else no, probabilities=mass)
        return Field(f"{chance:.2f}" if isinstance(slot, Number) else f"The step is {slot.name}.")

    @property
    def prompts(self):
        """What it was asked to reason about."""
        return [call[1].content for call in self.calls if "Reason briefly" in call[-1].content]


class Words:
    """Counts words, so the cosine of two texts with no repeated word is shared / sqrt(one * other)."""

    name = "words"

    def embed(self, texts):
        vectors = np.zeros((len(texts), 1024), np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            for word in re.findall(r"\w+", text.lower()):
                vector[zlib.crc32(word.encode()) % 1024] += 1
        return vectors


class Negation:
    """Two statements contradict if just one starts with "No"."""

    def judge(self, pairs):
        return [
            Relation(0.0, float(one.startswith("No ") != other.startswith("No "))) for one, other in pairs
        ]


class Reader:
    """A specialist whose finding is the report's text."""

    def __init__(self, modality="echo", **finding):
        self.modality, self.batches = modality, []
        self.finding = {"confidence": 0.99, "beat_constant": True} | finding

    def read(self, examinations):
        self.batches.append(len(examinations))
        for each in examinations:
            text = each.text or each.files[0].read_text()
            yield (
                specialists.Unread(f"{each} is garbled")
                if text == "?"
                else specialists.Finding(text, **self.finding)
            )


def orchestrator(store, model=None, threshold=None, *, routing=None, **settings):
    settings = {"embedder": Words(), "entailment": Negation()} | settings
    return Orchestrator(model or Model(), store=store, routing=routing or Routing(threshold), **settings)


def case(id="one", *findings, confidence=0.8, chance=None, **fields):
    """With the one finding that it has by default, its uncertainty is ((1 - confidence) + 0.25) / 2."""
    examinations = [
        Examination(modality, finding=finding, confidence=confidence)
        for modality, finding in zip(("ecg", "echo", "cxr"), findings or ["sinus rhythm"], strict=False)
    ]
    clinical = {} if chance is None else {"history": f"chance={chance}"}
    return Case(id, **{"examinations": examinations, "tasks": [SICK], "clinical": clinical} | fields)


def codes(outcome):
    return [reason.code for reason in outcome.reasons]
