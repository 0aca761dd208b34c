"""A generator that fills reply formats from a script, so that the panel's logic is tested without a model."""

import asyncio
from dataclasses import dataclass

from marc_engine.llm.formats import Choice, Field, Number
from marc_engine.llm.generator import Completion
from marc_engine.llm.sampling import Sampling
from marc_engine.panel.meaning import SAME

SPECIALTIES = ("respiratory", "cardiology", "neurology", "gastroenterology")
QUESTION, OPTIONS = "Which drug is given first?", ["Aspirin", "Heparin", "Insulin", "Morphine"]


@dataclass
class Request:
    call: str
    specialty: str
    prompt: str
    reply: tuple
    sampling: Sampling


class Scripted:
    """`script[specialty][call]` maps field names to text, a `Field`, or None for a field left out."""

    concurrency = 30

    def __init__(self, synonyms=(), **script):
        self.script, self.synonyms = script, synonyms
        self.requests, self.compared = [], []

    async def chat(self, messages, reply=None, sampling=None):
        labels = [part for part in reply if isinstance(part, str)]
        prompt = "\n".join(message.content for message in messages)
        slots = [part for part in reply if not isinstance(part, str)]
        if slots == [SAME]:
            self.compared.append(prompt)
            is_same = any(all(f'"{each}"' in messages[-1].content for each in pair) for pair in self.synonyms)
            return Completion("", [], fields={SAME.name: Field("Yes" if is_same else "No")})
        # Verification prompts name no role, so the default explanation and checks carry it.
        specialty = next(name for name in SPECIALTIES if name in prompt + "".join(labels))
        call = {0.3: "formulation", 0.4: "independent", 0.2: "reference"}.get(sampling.temperature)
        request = Request(
            call or ("diagnosis" if slots[1:] else "letters"), specialty, prompt, reply, sampling
        )
        self.requests.append(request)
        await self.wait(request)
        given = self.script.get(specialty, {}).get(request.call, {})
        values = {slot.name: given.get(slot.name, default(request, slot)) for slot in slots}
        fields = {name: Field(v) if isinstance(v, str) else v for name, v in values.items() if v is not None}
        return Completion(" ".join(field.text for field in fields.values()), [], fields=fields)

    async def wait(self, request):
        await asyncio.sleep(0)

    def made(self, call, specialty=None):
        return [each for each in self.requests if each.call == call and specialty in (None, each.specialty)]


def default(request, slot):
    if isinstance(slot, Choice):
        return Field("A", probabilities={letter: 0.7 if letter == "A" else 0.01 for letter in slot.options})
    if isinstance(slot, Number):
        return "0.8"
    if request.call == "diagnosis":
        return f"The {slot.name} of {request.specialty}."
    return f"is {request.specialty} fact {slot.name}?" if request.call == "formulation" else "Platelets."
