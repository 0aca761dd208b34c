"""One specialist's model calls on one question. They gather evidence; `scoring` draws the verdict."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import replace
from hashlib import blake2b

from marc_engine.coroutines import together
from marc_engine.llm.entailment import Entailment
from marc_engine.llm.formats import Field
from marc_engine.llm.generator import Completion, Generator
from marc_engine.panel.consistency import usable
from marc_engine.panel.corpus import Corpus
from marc_engine.panel.prompts import ANSWER, CONFIDENCE, EXPLANATION, Call, Role
from marc_engine.panel.prompts_file import diagnosis_for
from marc_engine.panel.reading import with_contradiction, with_entailment
from marc_engine.panel.settings import Settings
from marc_engine.panel.shots import listed, preamble, stem
from marc_engine.panel.verdict import Check, Specialist
from marc_engine.questions import Question


class Agent:
    """`order` is the options' letters as this agent is shown them for `read_letters`, if they are rotated.

    `model` is its generator's name, on a panel that has several.
    """

    def __init__(
        self,
        generator: Generator,
        entailment: Entailment | None,
        settings: Settings,
        role: Role,
        question: Question,
        order: str | None,
        model: str | None = None,
    ) -> None:
        self._generator = generator
        self._entailment = entailment
        self._settings = settings
        self._role = role
        self._asked, self._question = question, stem(question)
        self._options = dict(zip(question.letters, question.options, strict=True))
        self._order, self._model = order, model
        self._impression: Specialist | None = None

    async def read_letters(self) -> Specialist:
        """The letter probabilities before any reasoning, under the question's own letters. Read once."""
        if self._impression is not None:
            return self._impression
        own = dict(zip(self._options, self._order or self._options, strict=True))
        reply = await self._call("letters", (), [self._options[letter] for letter in own.values()])
        fields = reply.fields
        read = _probabilities(fields.get(ANSWER))
        letters = dict(sorted((own[shown], each) for shown, each in read.items())) if read else None
        answer = (
            max(letters, key=letters.__getitem__) if letters else own.get(_text(fields.get(ANSWER)) or "")
        )
        self._impression = Specialist(
            self._role.specialty,
            answer,
            reply=None if answer else reply.text,
            letters_before=letters,
            order=self._order,
            cut=_cut("letters", reply),
            model=self._model,
            thinking=reply.thinking,
        )
        return self._impression

    async def diagnose(self) -> Specialist:
        """Its reasoning, an answer, a stated confidence and an explanation."""
        reply = await self._call("diagnosis")
        fields = reply.fields
        answer, confidence = _text(fields.get(ANSWER)), _text(fields.get(CONFIDENCE))
        if answer and self._asked.kind != "choice":  # A number or a list that was cut is another answer.
            answer = None if fields[ANSWER].cut else self._asked.canonical(answer)
        return Specialist(
            specialty=self._role.specialty,
            answer=answer or None,
            confidence=float(confidence) if confidence else None,
            reply=reply.text,
            explanation=_text(fields.get(EXPLANATION)),
            letters_at_answer=_probabilities(fields.get(ANSWER)),
            cut=_cut("diagnosis", reply),
            model=self._model,
            thinking=reply.thinking,
        )

    async def verify(self, diagnosis: Specialist) -> Specialist:
        """Draws checks from the explanation, and answers them without it and with it."""
        if not diagnosis.answer or not diagnosis.explanation:
            return diagnosis
        answer, options = diagnosis.answer, self._options
        claim = {
            "answer": answer,
            "answer_text": "; ".join(options[letter] for letter in answer) if options else answer,
            "explanation": diagnosis.explanation,
        }
        reply = await self._call("formulation", **claim)
        lines = self._settings.prompts.formulation.reply
        checks = [Check(_text(reply.fields.get(line.name)) or "") for line in lines]
        cut = diagnosis.cut + _cut("formulation", reply)
        if asked := usable([check.question for check in checks]):
            questions = [checks[position].question for position in asked]
            independent, reference = await together(
                self._call("independent", questions), self._call("reference", questions, **claim)
            )
            prompts = self._settings.prompts
            for line, position in enumerate(asked):
                checks[position] = Check(
                    questions[line],
                    _text(independent.fields.get(prompts.independent.reply[line].name)),
                    _text(reference.fields.get(prompts.reference.reply[line].name)),
                )
            cut += _cut("independent", independent) + _cut("reference", reference)
        return replace(diagnosis, checks=tuple(checks), cut=cut)

    async def ground(self, specialist: Specialist) -> Specialist:
        """Section 6: answers each check from a corpus too, and has an entailment model read the answers."""
        if self._entailment is None:
            return specialist
        checks, cut = specialist.checks, specialist.cut
        if self._settings.consistency == "entailment":
            checks = await asyncio.to_thread(with_entailment, checks, self._entailment)
        if self._settings.corpus:
            found = await together(*(self.look_up(check, self._settings.corpus) for check in checks))
            checks = await asyncio.to_thread(
                with_contradiction, [each for each, _ in found], self._entailment
            )
            cut += tuple(dict.fromkeys(name for _, names in found for name in names))
        return replace(specialist, checks=checks, cut=cut)

    async def look_up(self, check: Check, corpus: Corpus) -> tuple[Check, tuple[str, ...]]:
        """The check with its passages and their answer, and that answer's name if it was cut."""
        if not check.reference or not (passages := await asyncio.to_thread(corpus.search, check.question)):
            return check, ()
        listed = "\n".join(f"- {each.text}" for each in passages)
        reply = await self._call("evidence", [check.question], passages=listed)
        answer = _text(reply.fields.get(self._settings.prompts.evidence.reply[0].name))
        return replace(check, passages=passages, evidence=answer), _cut("evidence", reply)

    async def _call(
        self, name: str, checks: Sequence[str] = (), shown: Sequence[str] = (), /, **more: str
    ) -> Completion:
        """`shown` holds the options' texts, where their order is not the question's."""
        prompts = self._settings.prompts
        call: Call = (
            diagnosis_for(prompts, self._asked.kind) if name == "diagnosis" else getattr(prompts, name)
        )
        letters, texts = tuple(self._options), tuple(shown or self._options.values())
        values = {
            "question": self._question,
            "options": listed(texts),
            "letters": ", ".join(letters),
            "specialty": self._role.specialty,
            "knowledge": self._role.knowledge,
            "checks": "\n".join(f"{number}. {check}" for number, check in enumerate(checks, 1)),
            **more,
        }
        # Only the call that gives the specialist's answer thinks.
        answers = name == ("letters" if self._settings.mode == "fast" else "diagnosis")
        seed = call_seed(self._settings.seed, self._question, self._role.specialty, name)
        completion = await self._generator.chat(
            call.messages(
                values, preamble(self._settings.examples) if name in ("letters", "diagnosis") else ""
            ),
            call.format(values, letters, checks, texts),
            call.sampling(seed, self._settings.thinking if answers else 0),
        )
        fields = completion.fields
        completed = {
            line.name: line.completed(fields[line.name]) for line in call.reply if line.name in fields
        }
        return replace(completion, fields=completed)


def informed(opinion: Specialist, impression: Specialist) -> Specialist:
    return replace(opinion, letters_before=impression.letters_before, order=impression.order)


def call_seed(*parts: int | str) -> int:
    """63 bits that depend on what is asked, and never on when or beside what."""
    return int.from_bytes(blake2b(json.dumps(parts).encode(), digest_size=8).digest()) >> 1


def _text(field: Field | None) -> str | None:
    return None if field is None else field.text


def _probabilities(field: Field | None) -> dict[str, float] | None:
    return None if field is None else field.probabilities


def _cut(call: str, reply: Completion) -> tuple[str, ...]:
    cut = {"thinking": reply.thinking_cut} | {name: field.cut for name, field in reply.fields.items()}
    return tuple(f"{call}.{name}" for name in cut if cut[name])
