"""`/v1/chat/completions`: the parts that a reply is made of, sent whole or as chunks."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Protocol

from marc_engine.panel import Verdict
from marc_engine.server.responses import Events
from marc_engine.server.shapes import ChatChoice, ChatCompletion, ChatLogprobs, FinishReason, Head, Usage


@dataclass(frozen=True)
class Delta:
    """More of one choice. Unless the request streams, its last delta holds all of its text and thought."""

    index: int
    text: str = ""
    logprobs: ChatLogprobs | None = None
    finish_reason: FinishReason | None = None
    thinking: str = ""
    """Not part of the reply: the model's thought, or the panel's progress."""
    verdict: Verdict | None = None


class Responder(Protocol):
    """What writes a chat's reply: the panel, or the language model alone."""

    head: Head
    usage: Usage | None
    """Known once the deltas have ended, unless the model is remote."""

    def deltas(self) -> AsyncGenerator[Delta]: ...


async def whole(responder: Responder) -> ChatCompletion:
    ends = sorted([d async for d in responder.deltas() if d.finish_reason], key=lambda delta: delta.index)
    choices: list[ChatChoice] = [
        {
            "index": end.index,
            "message": {"role": "assistant", "content": end.text, "refusal": None},
            "logprobs": end.logprobs,
            "finish_reason": end.finish_reason or "stop",
        }
        for end in ends
    ]
    for choice, end in zip(choices, ends, strict=True):
        if end.thinking:
            choice["message"]["reasoning_content"] = end.thinking
    if ends[0].verdict:
        choices[0]["message"]["verdict"] = ends[0].verdict
    return {**responder.head, "object": "chat.completion", "choices": choices, "usage": responder.usage}


async def chunks(responder: Responder, with_usage: bool) -> Events:
    """As OpenAI sends them: a choice's role, its text and its finish reason each have their own."""
    frame = {**responder.head, "object": "chat.completion.chunk", **({"usage": None} if with_usage else {})}

    def chunk(index: int, delta: dict[str, Any], **rest: object) -> dict[str, Any]:
        choice = {"index": index, "delta": delta, "logprobs": None, "finish_reason": None, **rest}
        return {**frame, "choices": [choice]}

    begun = set()
    async with aclosing(responder.deltas()) as deltas:
        async for delta in deltas:
            if delta.index not in begun:
                begun.add(delta.index)
                yield chunk(delta.index, {"role": "assistant", "content": ""})
            if delta.thinking:
                yield chunk(delta.index, {"reasoning_content": delta.thinking})
            if delta.text or (delta.logprobs and delta.logprobs["content"]):
                yield chunk(delta.index, {"content": delta.text}, logprobs=delta.logprobs)
            if delta.finish_reason:
                data = {"verdict": delta.verdict} if delta.verdict else {}
                yield chunk(delta.index, data, finish_reason=delta.finish_reason)
    if with_usage:
        yield {**frame, "choices": [], "usage": responder.usage}
