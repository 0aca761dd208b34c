"""The panel's wording: its specialties, and each call's templates, reply format and sampling."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from marc_engine.llm.formats import Choice, Field, Format, Number, Text
from marc_engine.llm.generator import Message
from marc_engine.llm.sampling import Sampling

VERSION = 1
ANSWER, CONFIDENCE, EXPLANATION = "answer", "confidence", "explanation"
OTHER_KINDS = ("several", "number", "text")
FIRST_LABELS = {
    "Probability that this answer is right, from 0.0 to 1.0:": "Probability that this answer is right:"
}
"""The default labels that release 0.1 worded otherwise. Its runs and calibrators hold to their own."""


@dataclass(frozen=True)
class Role:
    specialty: str
    knowledge: str = ""
    model: str | None = None
    """The one of a panel's models that plays it. With None, each that no other role names does."""


@dataclass(frozen=True)
class ReplyLine:
    """One line of a reply: a label that is written for the model, then a field that it fills."""

    name: str
    label: str
    tokens: int | None = None
    """A free field's budget. One letter and the confidence have none."""
    stop: tuple[str, ...] = ("\n",)
    start: str = ""
    """The first words of a free field, which the model continues."""

    def completed(self, field: Field) -> Field:
        """The field with its first words. Where the model added no word, it stays as written."""
        if field.whole or not self.start or not re.search(r"\w", field.text):
            return field
        return replace(field, text=f"{self.start} {field.text}")


@dataclass(frozen=True)
class Call:
    system: str
    user: str
    reply: tuple[ReplyLine, ...]
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0
    repetition_penalty: float = 1.0
    plain_request: bool = False
    """No key of a prompts file: only what was stored by release 0.1 sets it."""

    def messages(self, values: Mapping[str, str], examples: str = "") -> list[Message]:
        """Each template is filled in one pass, so braces inside a value stay text."""
        system, user = (template.format_map(values).strip() for template in (self.system, self.user))
        system = f"{system}\n\n{examples}".strip()
        return [Message("system", system), Message("user", user)] if system else [Message("user", user)]

    def format(
        self,
        values: Mapping[str, str],
        letters: tuple[str, ...],
        checks: Sequence[str] = (),
        texts: tuple[str, ...] = (),
    ) -> Format:
        """The reply's format. Given `checks`, it has one line for each. `texts` are the options'."""
        lines = self.reply[: len(checks) or None]
        labels = [
            ("\n" if at else "") + line.label.format(**values, check=checks[at] if checks else "").rstrip()
            for at, line in enumerate(lines)
        ]
        parts: list[str | Text | Choice | Number] = []
        for at, line in enumerate(lines):
            parts.append(f"{labels[at]} {line.start}".rstrip())
            if line.tokens is not None:
                stop = line.stop if "\n" in line.stop else (*line.stop, *labels[at + 1 :])
                parts.append(Text(line.name, line.tokens, stop))
            else:
                parts.append(Choice(ANSWER, letters, texts) if line.name == ANSWER else Number(CONFIDENCE))
        return tuple(parts)

    def sampling(self, seed: int, thinking: int = 0) -> Sampling:
        return Sampling(
            temperature=self.temperature,
            top_p=self.top_p,
            plain_request=self.plain_request,
            top_k=self.top_k,
            repetition_penalty=self.repetition_penalty,
            seed=seed,
            thinking=thinking,
        )


@dataclass(frozen=True)
class Prompts:
    specialists: tuple[Role, ...]
    letters: Call
    diagnosis: Call
    formulation: Call
    independent: Call
    reference: Call
    evidence: Call
    several: Call | None = None
    """This and the next two take the place of `diagnosis` for their kinds. None is the default call."""
    number: Call | None = None
    text: Call | None = None

    def as_first_released(self) -> Self:
        """What the same layout or prompts file gave in release 0.1."""
        reply = tuple(
            replace(line, label=FIRST_LABELS.get(line.label, line.label)) for line in self.diagnosis.reply
        )
        return replace(self, diagnosis=replace(self.diagnosis, reply=reply)).with_plain_requests()

    def with_plain_requests(self) -> Self:
        """Sent to an endpoint as release 0.1 did. A schema would change the prompt, and the probabilities."""
        return replace(self, **{name: replace(call, plain_request=True) for name, call in self._calls()})

    def _calls(self) -> list[tuple[str, Any]]:
        return [(name, each) for name, each in vars(self).items() if isinstance(each, Call)]

    def to_json(self) -> dict[str, Any]:
        """Everything, in the shape of a prompts file; `load_prompts` reads it back."""
        data = {name: each for name, each in json.loads(json.dumps(asdict(self))).items() if each}
        for name, _ in self._calls():
            del data[name]["plain_request"]
        for role in data["specialists"]:
            if role["model"] is None:  # Stored prompts, and their digests, lack the key.
                del role["model"]
        return {"version": VERSION, **data}
