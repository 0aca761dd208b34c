"""What the server sends. These are plain dictionaries, and the OpenAPI description is made from them."""

import json
import time
import uuid
from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict

from marc_engine.llm import Completion
from marc_engine.panel import Reason, Verdict, basis, explain, verdict_to_json

FinishReason = Literal["stop", "length"]


class Error(TypedDict):
    message: str
    type: str
    param: str | None
    code: str | None


class ErrorReply(TypedDict):
    error: Error


class ServedModel(TypedDict):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str


class ModelList(TypedDict):
    object: Literal["list"]
    data: list[ServedModel]


class Health(TypedDict):
    status: Literal["ok", "failed"]
    error: NotRequired[str]


class PromptDetails(TypedDict):
    cached_tokens: int


class CompletionDetails(TypedDict):
    reasoning_tokens: int


class Usage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptDetails
    completion_tokens_details: NotRequired[CompletionDetails]


class Head(TypedDict):
    """What a reply, and each chunk of a streamed one, starts with."""

    id: str
    created: int
    model: str


class TextLogprobs(TypedDict):
    tokens: list[str]
    token_logprobs: list[float | None]
    top_logprobs: list[dict[str, float] | None]
    text_offset: list[int]


class TextChoice(TypedDict):
    index: int
    text: str
    logprobs: TextLogprobs | None
    finish_reason: FinishReason | None
    token_ids: NotRequired[list[int]]


class TextCompletion(Head):
    object: Literal["text_completion"]
    choices: list[TextChoice]
    usage: NotRequired[Usage | None]


class Logprob(TypedDict):
    token: str
    logprob: float
    bytes: list[int]


class DrawnLogprob(Logprob):
    top_logprobs: list[Logprob]


class ChatLogprobs(TypedDict):
    content: list[DrawnLogprob]
    refusal: None


class AssistantMessage(TypedDict):
    role: Literal["assistant"]
    content: str
    refusal: None
    reasoning_content: NotRequired[str]
    verdict: NotRequired[Verdict]


class ChatChoice(TypedDict):
    index: int
    message: AssistantMessage
    logprobs: ChatLogprobs | None
    finish_reason: FinishReason


class ChatCompletion(Head):
    object: Literal["chat.completion"]
    choices: list[ChatChoice]
    usage: Usage | None


class ExplainedReason(TypedDict):
    code: Reason
    text: str


class Grounds(TypedDict):
    """A verdict in words: how its answer follows from the specialists', and why it is deferred."""

    basis: str
    reasons: list[ExplainedReason]


class PanelVerdict(Head):
    object: Literal["panel.verdict"]
    verdict: Verdict
    grounds: Grounds
    notice: str
    usage: Usage | None


def new_head(prefix: str, model: str) -> Head:
    return {"id": f"{prefix}-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}


def grounds(verdict: Verdict) -> Grounds:
    pairs = zip(verdict.reasons, explain(verdict), strict=True)
    return {"basis": basis(verdict), "reasons": [{"code": code, "text": text} for code, text in pairs]}


def usage(completions: Sequence[Completion], n: int = 1) -> Usage:
    """Each `n` completions in a row have one prompt, which counts once."""
    prompt = sum(each.prompt_tokens for each in completions[::n])
    thought = sum(len(each.thinking_ids) for each in completions)
    written = thought + sum(len(each.token_ids) for each in completions)
    counts: Usage = {
        "prompt_tokens": prompt,
        "completion_tokens": written,
        "total_tokens": prompt + written,
        "prompt_tokens_details": {"cached_tokens": sum(each.cached_tokens for each in completions[::n])},
    }
    if thought:
        counts["completion_tokens_details"] = {"reasoning_tokens": thought}
    return counts


def to_json(data: object) -> bytes:
    """In ASCII, so that no client finds a line break within an event."""
    return json.dumps(data, separators=(",", ":"), allow_nan=False, default=verdict_to_json).encode()
