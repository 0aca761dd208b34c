"""A chat as the text that a model expects: by its own template, or for a base model as a plain prompt."""

import json
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from inspect import signature
from typing import Any

from marc_engine.errors import InputError, ModelError, first_line
from marc_engine.llm.generator import IMAGE_MARK, Message, without_system_role
from marc_engine.llm.source import PROCESSOR_TEMPLATE, Source
from marc_engine.llm.thoughts import MARKS, THINK, Marks

Variables = Mapping[str, str | float | bool | None]

# Some templates print today's date, which would make a resumed run differ from an unbroken one.
# This macro takes the place of transformers' function.
_DATE = datetime(2024, 7, 26)
_FIXED_DATE = "{%% macro strftime_now(format) %%}{{ format%s }}{%% endmacro %%}\n" % "".join(  # noqa: UP031
    f" | replace('%{code}', {_DATE.strftime(f'%{code}')!r})"
    for code in (*"aAbBcdDeFHIjmMpSTxXyYzZ", "-d", "-m")
)
_PLAIN = (
    "{% for message in messages %}"
    "{% if message.role != 'system' %}{{ message.role | capitalize }}{{ ':\\n' }}{% endif %}"
    "{{ message.content }}\n\n"
    "{% endfor %}"
    "{{ 'Assistant:\\n' }}"
)
_SYSTEM, _USER = Message("system", "probe-system"), Message("user", "probe-user")

log = logging.getLogger(__name__)


class ChatTemplate:
    """`wrapper` is transformers' tokenizer, and `control` matches its control tokens."""

    def __init__(self, source: Source, wrapper: Any, control: re.Pattern[str]) -> None:
        self._source, self._wrapper, self._control = source, wrapper, control

    def render(self, messages: Sequence[Message], thinking: bool, variables: Variables) -> str:
        """Up to the assistant's turn. Without `thinking`, no thought is left open."""
        if taken := [name for name in variables if name in self._reserved]:
            raise InputError(f"{taken[0]!r} is not a variable of the chat template that can be set")
        has_images = any(each.images for each in messages)
        if not self._has_system_role:
            messages = without_system_role(messages)
        text = self._apply(messages, self._takes_parts or has_images, thinking, variables)
        if thinking:
            return text
        if (marks := self.open_thought(text)) and marks.opens in self._text:
            return text + marks.closing
        marks = self.marks
        return text + marks.closes if marks.always_closes and not text.endswith(marks.closes) else text

    def open_thought(self, text: str) -> Marks | None:
        """The marks of a thought that has just begun where `text` ends, if one has."""
        tail = text[-80:]
        for marks in (self.marks, *MARKS):
            _, found, rest = tail.rpartition(marks.opens)
            if not found or marks.closes in rest:
                continue
            # A mark that a message only mentions is followed by the end of that turn.
            words = rest.removeprefix(marks.heading).strip()
            if not words or (marks.opens in self._text and not self._control.search(words)):
                return marks
        return None

    @cached_property
    def marks(self) -> Marks:
        """Those that the template names, or else the vocabulary. Any other model gets `<think>` as text."""
        named = (each for each in MARKS if each.opens in self._text)
        known = (each for each in MARKS if self._control.fullmatch(each.opens))
        marks = next(named, None) or next(known, THINK)
        _, found, gap = self._probe([_USER], self._takes_parts).rpartition(marks.closes)
        return replace(marks, gap=gap) if found and not gap.strip() else marks

    @property
    def stops(self) -> tuple[str, ...]:
        """A base model knows no end of a turn, and would go on with the user's next."""
        return ("\nUser:",) if self._text.endswith(_PLAIN) else ()

    @cached_property
    def _text(self) -> str:
        wrapper, of_processor = self._wrapper, self._source.folder / PROCESSOR_TEMPLATE
        try:
            if wrapper.chat_template is not None:
                return str(wrapper.get_chat_template())
            if of_processor.exists() and not self._source.gguf:
                return str(json.loads(of_processor.read_bytes())["chat_template"])
        except (ValueError, KeyError, TypeError) as error:
            name = self._source.name
            raise ModelError(f"cannot read the chat template of {name}: {first_line(error)}") from error
        log.warning("%s has no chat template, so it gets a plain prompt as a base model", self._source.name)
        has_start = wrapper.encode("x")[:1] == [wrapper.bos_token_id]
        return "{{ bos_token }}" * has_start + _PLAIN

    @cached_property
    def _takes_parts(self) -> bool:
        """Some vision models' templates pass over a message that is not a list of parts."""
        as_text, as_parts = (_USER.content in self._probe([_USER], parts) for parts in (False, True))
        return as_parts and not as_text

    @cached_property
    def _has_system_role(self) -> bool:
        """One that has none may refuse a system message, or drop it without a word."""
        text = self._probe([_SYSTEM, _USER], self._takes_parts)
        return _SYSTEM.content in text or _USER.content not in self._probe([_USER], self._takes_parts)

    @cached_property
    def _reserved(self) -> set[str]:
        arguments = signature(self._wrapper.apply_chat_template).parameters
        return {*arguments, *self._wrapper.special_tokens_map, "messages"}

    def _probe(self, messages: Sequence[Message], parts: bool) -> str:
        try:
            return self._apply(messages, parts, False, {})
        except InputError:
            return ""

    def _apply(self, messages: Sequence[Message], parts: bool, thinking: bool, variables: Variables) -> str:
        turns = [
            {
                "role": each.role,
                "content": _parts(each) if parts else each.content,
            }
            for each in messages
        ]
        template = _FIXED_DATE + self._text
        switches = {"enable_thinking": thinking, "thinking": thinking}
        try:
            text = self._wrapper.apply_chat_template(
                turns,
                chat_template=template,
                tokenize=False,
                add_generation_prompt=True,
                **{**variables, **switches},
            )
        except Exception as error:  # a template is a program, and can raise anything
            raise InputError(
                f"the model's chat template refuses these messages: {first_line(error)}"
            ) from None
        return str(text)


def _parts(message: Message) -> list[dict[str, str]]:
    texts = message.content.split(IMAGE_MARK)
    if len(texts) != len(message.images) + 1:
        texts = [""] * len(message.images) + [message.content]
    parts = [part for text in texts for part in ({"type": "image"}, {"type": "text", "text": text})][1:]
    return [part for part in parts if part.get("text") != ""] or parts
