"""What an endpoint answers: the parts of a chat completion that we read."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, OnErrorOmit, TypeAdapter, ValidationError

from marc_engine.llm.formats import Choice
from marc_engine.llm.thoughts import MARKS

_THOUGHT_MARKS = {
    **{
        f"{re.escape(each.opens)}(?:{re.escape(each.heading)})?": (
            f"(?:{re.escape(each.lead)})?{re.escape(each.closes)}"
        )
        for each in MARKS
    },
    r"<\|START_THINKING\|>": r"<\|END_THINKING\|>",  # Command A
    r"<\|inner_prefix\|>": r"<\|inner_suffix\|>",  # Apertus
    r"<[\w:]*(?:think|thought)[\w:]*>": r"</[\w:]*(?:think|thought)[\w:]*>",  # MiniMax, LongCat and others
    r"\A\s*Here(?: is|'s) my thought process:": r"Here(?: is|'s) my response:",  # Granite 3.2
    r"\A\s*Here are my reasoning steps:": r"\[BEGIN FINAL RESPONSE\]",  # Apriel
    r"\A\s*## Thinking\n": r"(?m:^)## Final Response\n",  # HuatuoGPT-o1
    r"\A\s*thought\n|\Aanalysis(?=[A-Z])": r"assistantfinal",  # Gemma and gpt-oss, less special tokens
}
_THOUGHT_OPENS = re.compile("|".join(_THOUGHT_MARKS))
_THOUGHT_CLOSES = re.compile("|".join(_THOUGHT_MARKS.values()))
_REPLY_MARKS = re.compile(r"<\|(?:START|END)_RESPONSE\|>|</?response>|\[END FINAL RESPONSE\]")
"""Some models close the reply after a thought in marks of its own."""
_FILTERED = re.compile(r"content_filter|refusal|sensitive|safety|recitation|blocklist|prohibited|spii", re.I)
_NOT_LISTED = -9999
"""OpenAI's log probability for a token that it has no figure for."""
_AROUND_A_TOKEN = " \t\n*_$()[]{}<>.,:;\"'`\u2581\u0120"
_ROUNDING = 1e-3


class _ContentPart(BaseModel):
    type: str = "text"
    text: str = ""
    thinking: Any = None

    @property
    def thought(self) -> Any:
        """Mistral's is a list of parts in its turn."""
        if isinstance(self.thinking, list):
            return "".join(str(each.get("text", "")) for each in self.thinking if isinstance(each, dict))
        return self.thinking


class _Message(BaseModel):
    content: str | list[_ContentPart] | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None


class _Choice(BaseModel):
    message: _Message | None = None
    finish_reason: str | None = None
    logprobs: Any = None


class _Details(BaseModel):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None

    @property
    def has_thought(self) -> bool:
        """Gemini counts its thinking only in the total."""
        shown = (self.prompt_tokens or math.inf) + (self.completion_tokens or 0)
        reasoning = (self.completion_tokens_details or _Details()).reasoning_tokens
        return bool(reasoning) or (self.total_tokens or 0) > shown


class _Completion(BaseModel):
    choices: Annotated[list[_Choice], Field(min_length=1)]
    model: str | None = None
    usage: _Usage | None = None


class _Alternative(BaseModel):
    token: str
    logprob: Annotated[float, Field(le=_ROUNDING)]


class _Token(BaseModel):
    token: str
    raw: list[Annotated[int, Field(ge=0, le=255)]] | None = Field(None, alias="bytes")
    top_logprobs: list[OnErrorOmit[_Alternative]] = []

    @property
    def spelling(self) -> bytes:
        return bytes(self.raw) if self.raw else self.token.encode(errors="replace")


_TOKENS = TypeAdapter(list[_Token])


@dataclass(frozen=True)
class Response:
    text: str
    """Without the model's thinking. Empty if that never ended."""
    finish_reason: str | None
    has_thought: bool
    thinking: str | None
    """As much of it as the endpoint shows."""
    refusal: str | None
    model: str | None
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int | None
    logprobs: Any

    @classmethod
    def parse(cls, data: object) -> Self:
        """Raises `ValueError` for anything but a chat completion."""
        completion = _Completion.model_validate(data)
        choice, usage = completion.choices[0], completion.usage or _Usage()
        if not (choice.message or choice.finish_reason):  # Gemini's blocked prompt has only the second.
            raise ValueError("it has no message")
        message = choice.message or _Message()
        content, hidden = message.content or "", usage.has_thought
        apart = [message.reasoning_content or message.reasoning]
        if not isinstance(content, str):
            apart += [part.thought for part in content]
            hidden |= any(part.type == "thinking" for part in content)
            content = "".join(part.text for part in content if part.type == "text")
        # Some chat templates open the thought themselves, so only its end is in the reply.
        *thoughts, text = _THOUGHT_CLOSES.split(content.encode(errors="replace").decode())
        if is_thinking := _THOUGHT_OPENS.search(text):  # In a reply that has ended, what is before it stands.
            thoughts.append(text[is_thinking.start() :])
            text = text[: is_thinking.start()] if choice.finish_reason == "stop" else ""
        shown = [*apart, *(_THOUGHT_OPENS.split(each, maxsplit=1)[-1] for each in thoughts)]
        thinking = "\n\n".join(each.strip() for each in shown if isinstance(each, str) and each.strip())
        return cls(
            text=_REPLY_MARKS.sub("", text).replace("\r\n", "\n").strip(),
            finish_reason=choice.finish_reason,
            has_thought=any((thoughts, hidden, *apart)),
            thinking=thinking.encode(errors="replace").decode() or None,
            refusal=message.refusal,
            model=completion.model,
            prompt_tokens=usage.prompt_tokens or 0,
            cached_tokens=(usage.prompt_tokens_details or _Details()).cached_tokens or 0,
            completion_tokens=usage.completion_tokens,
            logprobs=choice.logprobs,
        )

    @property
    def is_cut(self) -> bool:
        return self.finish_reason in ("length", "model_length", "MAX_TOKENS")  # Mistral's, and Gemini's

    @property
    def is_filtered(self) -> bool:
        return bool(_FILTERED.search(self.finish_reason or ""))

    @property
    def has_logprobs(self) -> bool:
        return any(token.top_logprobs for token in self._tokens())

    @property
    def is_broken_off(self) -> bool:
        return self.finish_reason in ("error", "abort", "insufficient_system_resource")

    def probabilities(self, choice: Choice, offset: int) -> dict[str, float] | None:
        """Each option's probability at the token that holds `text[offset]`, summed over its spellings.

        An endpoint lists only the likeliest tokens, so an option that is not among them gets 0. A list
        that lacks the written token says nothing of the answer.
        """
        token = self._token_at(offset)
        if token is None:
            return None
        if not any(each.token == token.token and each.logprob > _NOT_LISTED for each in token.top_logprobs):
            return None
        any_case = token.token.islower()
        if len(_spelled(token.token, choice.options, any_case)) != 1:
            return None
        mass = dict.fromkeys(choice.options, 0.0)
        for each in token.top_logprobs:
            options = _spelled(each.token, choice.options, any_case)
            if len(options) > 1:
                return None
            for option in options:
                mass[option] += math.exp(each.logprob)
        total = math.fsum(mass.values())
        if not 0 < total <= 1 + _ROUNDING:
            return None
        return {option: value / max(total, 1) for option, value in mass.items()}

    def _tokens(self) -> list[_Token]:
        try:
            return _TOKENS.validate_python(self.logprobs["content"])
        except (TypeError, KeyError, ValidationError):
            return []

    def _token_at(self, offset: int) -> _Token | None:
        """The tokens may also spell the thinking before the text, and an end token after it."""
        tokens = self._tokens()
        start = b"".join(token.spelling for token in tokens).rfind(self.text.encode())
        left = start + len(self.text[:offset].encode())
        for token in tokens if start >= 0 else ():
            left -= len(token.spelling)
            if left < 0:
                return token
        return None


def _spelled(token: str, options: Sequence[str], any_case: bool) -> list[str]:
    """The options that start with this token. A lone "a" is a word, unless the model writes in lower case."""
    word = token.strip(_AROUND_A_TOKEN)
    if any_case or len(word) > 1:
        return [option for option in options if word and option.lower().startswith(word.lower())]
    return [option for option in options if word and option.startswith(word)]
