"""A generator that answers from stored replies, so that any mode is derived and costed with no model."""

from collections.abc import Sequence
from itertools import pairwise, takewhile
from operator import eq
from typing import Any

from marc_engine.llm import Choice, Completion, Field, Format, Message, Sampling
from marc_engine.panel import Panel, Settings, Specialist, Verdict
from marc_engine.panel.specialist import call_seed
from marc_engine.questions import Question

CALLS = ("letters", "diagnosis", "formulation", "independent", "reference")


class Replay:
    concurrency = 1

    def __init__(self, tokenizer: Any, settings: Settings) -> None:
        self._tokenizer, self._settings = tokenizer, settings
        self._stored: dict[int | None, tuple[str, Specialist]] = {}
        self._texts: list[str] = []
        self._questions = 0

    def ask(self, question: Question, specialists: Sequence[Specialist]) -> Verdict:
        self._stored = {
            call_seed(self._settings.seed, question.question, each.specialty, call): (call, each)
            for each in specialists
            for call in CALLS
        }
        self._questions += 1
        return Panel(self, **vars(self._settings)).ask(question.question, question.options)

    @property
    def tokens(self) -> float:
        """Through the model for each question, read or written. A start that calls share counts once."""
        calls = sorted(self._tokenizer(self._texts, add_special_tokens=False)["input_ids"])
        shared = sum(len(list(takewhile(bool, map(eq, *pair, strict=False)))) for pair in pairwise(calls))
        return (sum(map(len, calls)) - shared) / self._questions

    async def chat(
        self, messages: Sequence[Message], reply: Format | None = None, sampling: Sampling | None = None
    ) -> Completion:
        assert reply and sampling
        call, specialist = self._stored[sampling.seed]
        if call == "letters":
            choice = reply[-1]
            assert isinstance(choice, Choice) and specialist.letters_before
            own = zip(choice.options, specialist.order or choice.options, strict=True)
            read = {shown: specialist.letters_before[letter] for shown, letter in own}
            fields, text = (
                {"answer": Field(max(read, key=read.__getitem__), probabilities=read)},
                str(reply[0]),
            )
        elif call == "diagnosis":
            fields, text = _diagnosis(specialist), specialist.reply or ""
        else:
            fields = self._checks(call, specialist)
            text = "".join(part if isinstance(part, str) else f" {fields[part.name].text}" for part in reply)
        chat = [vars(message) for message in messages]
        prompt = self._tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        self._texts.append(prompt + text)
        return Completion(text, [], fields=fields)

    def _checks(self, call: str, specialist: Specialist) -> dict[str, Field]:
        slots, checks = getattr(self._settings.prompts, call).reply, specialist.checks
        if call == "formulation":
            texts = [
                each.question.removeprefix(slot.start).strip()
                for each, slot in zip(checks, slots, strict=True)
            ]
        else:
            texts = [text for each in checks if (text := getattr(each, call)) is not None]
        return {slot.name: Field(text) for slot, text in zip(slots, texts, strict=False)}


def _diagnosis(specialist: Specialist) -> dict[str, Field]:
    return {
        "answer": Field(specialist.answer or "", probabilities=specialist.letters_at_answer),
        "confidence": Field(str(specialist.confidence)),
        "explanation": Field(specialist.explanation or ""),
    }
