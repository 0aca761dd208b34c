"""Which parameters an endpoint takes, found by trying them on a harmless prompt.

Servers word their refusals in many ways, so none is read: a parameter is kept if a request with it succeeds.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from marc_engine.errors import ModelError
from marc_engine.llm.formats import Choice, Number, Text
from marc_engine.llm.generator import Message, without_system_role
from marc_engine.llm.remote.endpoint import Endpoint, RefusedError
from marc_engine.llm.remote.form import Line, lines_of
from marc_engine.llm.remote.response import Response
from marc_engine.llm.remote.schema import is_object, response_format
from marc_engine.llm.sampling import Sampling

SAMPLING = ("temperature", "seed", "top_p", "top_k")
NEVER_DROPPED = ("min_p", "frequency_penalty", "presence_penalty")
"""Like `logit_bias`, these are not probed: where one is set and the endpoint refuses it, the call fails."""
NEUTRAL = {"store": False, "repetition_penalty": 1.0, "repeat_penalty": 1.0}
"""Unasked, OpenAI may keep the text, and vLLM, SGLang and llama.cpp (the last name) apply a penalty of the
model's own. That would fall on the copied labels, and on the letter just argued for."""
SCHEMAS = ("with lengths", "plain")
TOP_LOGPROBS = (20, 5)
LIMITS = {"max_tokens": 256, "max_completion_tokens": 4096}
"""With the probe's budget. Ollama ignores the second, and only reasoning models refuse the first."""

_PROBE = (Message("system", "Be brief."), Message("user", "Reply with the word OK."))
_PROBE_LINES = lines_of((Choice("word", ("OK", "NO")), Text("note", 2), Number("certainty")))
"""The prompt names none of these, so a reply that has them was held to its schema."""
_PROBE_SAMPLING = Sampling(temperature=0.2, top_p=0.9, top_k=20, seed=1)
_CONTROL_TOKEN = re.compile(
    r"<(?=[|\uff5c][^\s<>]{1,40}>|/?s>|[be]os>|(?:start|end)_of_turn>)|\[(?=/?(?:INST|SYSTEM_PROMPT)\])"
)


@dataclass(frozen=True)
class Dialect:
    model: str
    reasoning_effort: str | None = None
    system_role: bool = True
    limit: str = "max_tokens"
    sampling: tuple[str, ...] = SAMPLING
    top_logprobs: int = TOP_LOGPROBS[0]
    neutral: tuple[str, ...] = tuple(NEUTRAL)
    schema: str | None = SCHEMAS[0]

    def body(
        self, messages: Sequence[Message], sampling: Sampling, tokens: int | None, lines: Sequence[Line]
    ) -> dict[str, Any]:
        values = {
            "temperature": float(sampling.temperature),
            "seed": None if sampling.seed is None else int(sampling.seed) % 2**31,
            "top_p": float(sampling.top_p) if sampling.top_p < 1 or sampling.temperature else None,
            "top_k": int(sampling.top_k) or None,
        }
        body: dict[str, Any] = {name: values[name] for name in self.sampling if values[name] is not None}
        body |= {name: NEUTRAL[name] for name in self.neutral}
        body |= {name: float(value) for name in NEVER_DROPPED if (value := getattr(sampling, name))}
        if sampling.logit_bias:
            body["logit_bias"] = {str(token): bias for token, bias in dict(sampling.logit_bias).items()}
        if self.reasoning_effort:
            body["reasoning_effort"] = self.reasoning_effort
        if lines and self.schema:
            body["response_format"] = response_format(lines, lengths=self.schema == SCHEMAS[0])
        if tokens is not None:
            body[self.limit] = int(tokens)
        if self.top_logprobs and any(isinstance(line.field, Choice) for line in lines):
            body |= {"logprobs": True, "top_logprobs": self.top_logprobs}
        return {"model": self.model, "messages": self._messages(messages), **body}

    def for_call(self, sampling: Sampling) -> "Dialect":
        if not sampling.plain_request:
            return self
        return replace(self, schema=None, neutral=tuple(name for name in self.neutral if name == "store"))

    def probe(self, tokens: int | None = None) -> dict[str, Any]:
        return self.body(_PROBE, _PROBE_SAMPLING, tokens or LIMITS[self.limit], _PROBE_LINES)

    def _messages(self, messages: Sequence[Message]) -> list[dict[str, str]]:
        """A server reads `<|im_end|>` in a message as the token, unless a zero-width space breaks it."""
        if not self.system_role:
            messages = without_system_role(messages)
        return [
            {"role": each.role, "content": _CONTROL_TOKEN.sub("\\g<0>\u200b", each.content)}
            for each in messages
        ]


async def negotiate(endpoint: Endpoint, wanted: Dialect) -> tuple[Dialect, Response]:
    """The richest dialect that the endpoint accepts, and its reply."""
    dialect, response = await _richest(endpoint, wanted)
    if response.is_cut:  # It may be thinking, and only the reply's end shows what the endpoint can do.
        with suppress(RefusedError):
            response = await endpoint.post(dialect.probe(max(LIMITS.values())))
    is_enforced = is_object(response.text) and '"word"' in response.text  # Some take a schema and ignore it.
    return (dialect if is_enforced else replace(dialect, schema=None)), response


async def _richest(endpoint: Endpoint, wanted: Dialect) -> tuple[Dialect, Response]:
    with suppress(RefusedError):
        return wanted, await endpoint.post(wanted.probe())
    dialect, response = await _plainest(endpoint, wanted)

    async def adopt(richer: Dialect) -> bool:
        nonlocal dialect, response
        with suppress(RefusedError):
            dialect, response = richer, await endpoint.post(richer.probe())
        return dialect is richer

    for count in TOP_LOGPROBS:
        if await adopt(replace(dialect, top_logprobs=count)):
            break
    for schema in SCHEMAS:
        if await adopt(replace(dialect, schema=schema)):
            break
    for name in SAMPLING:
        await adopt(replace(dialect, sampling=(*dialect.sampling, name)))
    for name in NEUTRAL:
        await adopt(replace(dialect, neutral=(*dialect.neutral, name)))
    return dialect, response


async def _plainest(endpoint: Endpoint, wanted: Dialect) -> tuple[Dialect, Response]:
    """It keeps `reasoning_effort`: what the user has set is never dropped."""
    plain, refusals = replace(wanted, sampling=(), top_logprobs=0, neutral=(), schema=None), []
    for system_role in (True, False):
        for limit in LIMITS:
            dialect = replace(plain, system_role=system_role, limit=limit)
            try:
                return dialect, await endpoint.post(dialect.probe())
            except RefusedError as refusal:
                if refusal.status == 500:
                    raise ModelError(str(refusal)) from None
                refusals.append(refusal)
    effort = wanted.reasoning_effort
    raise ModelError(f"{refusals[0]}" + f"; it may not take the reasoning effort {effort!r}" * bool(effort))
