"""A chat that the language model answers by itself."""

import asyncio
import json
from collections.abc import AsyncGenerator
from dataclasses import replace
from functools import partial
from typing import Any

from marc_engine.llm import Completion, Generator, Json, LocalGenerator, Message
from marc_engine.llm.prefix_tree import CacheScope
from marc_engine.server.bodies import ChatRequest
from marc_engine.server.chat import Delta
from marc_engine.server.errors import ApiError
from marc_engine.server.generation import Generation, Start
from marc_engine.server.logprobs import ChatScores
from marc_engine.server.prompt_cache import Salt
from marc_engine.server.service import PANEL, Service
from marc_engine.server.shapes import Usage, new_head, usage

DEFAULT_REPLY = 4096
"""The scheduler keeps room for a reply's budget, so the whole context would leave few chats in a batch."""
REMOTE_REPLY = 1024
"""The default where the context is unknown."""
MARK_TOKENS = 32
"""Room for the marks around a thought, which the engine writes."""
LEAST_RANDOM, LEAST_RANDOM_TOKENS = 0.5, 16
"""The temperature, top-p, 1 - min-p and length from which a reply is taken to be its client's secret."""


class ModelChat:
    """Each choice starts with `preface`, unless it is JSON. With no `salt`, nothing cached is shared."""

    def __init__(
        self, service: Service, body: ChatRequest, salt: Salt | None = None, preface: str = ""
    ) -> None:
        self._service, self._body, self._form = service, body, _form(body)
        self._salt, self._prompt = salt, list[int]()
        self._preface = "" if self._form else preface
        self.head = new_head("chatcmpl", body.model)
        self.usage: Usage | None = None
        if body.budget:
            service.limits.check_reply(*body.budget)
        if body.top_logprobs and not body.logprobs:
            raise ApiError(400, "top_logprobs needs logprobs to be true", "top_logprobs")
        if body.ignore_eos and self._form:
            raise ApiError(400, "ignore_eos is not supported with a response_format", "ignore_eos")

    async def deltas(self) -> AsyncGenerator[Delta]:
        body, local = self._body, self._service.engine is not None
        caches, salt = self._service.caches, self._salt
        chat = [(each.role, each.text) for each in body.messages]
        scope = caches.scope(salt, chat) if salt else CacheScope()
        with self._service.admit(body.n, scope) as generator:
            starts = await asyncio.to_thread(self._local, generator) if local else self._remote(generator)
            scores = [ChatScores(generator.tokenizer) if body.logprobs else None for _ in starts]
            prefaces = [self._preface] * body.n
            with Generation(starts, self._service.interval if body.stream else None) as generation:
                async for piece in generation:
                    index, score = piece.index, scores[piece.index]
                    text = piece.text
                    if text or piece.completion:  # A front end takes the first text for the thought's end.
                        text, prefaces[index] = prefaces[index] + text, ""
                    if (done := piece.completion) and salt and salt.is_new and self._is_random(done):
                        reply = ("assistant", done.text or "")
                        caches.remember([*chat, reply], scope, self._prompt + done.token_ids)
                    logprobs = score.take(piece) if score else None
                    yield Delta(index, text, logprobs, piece.finish_reason, piece.thinking)
            self.usage = usage(generation.completions, body.n) if local else None

    def _is_random(self, reply: Completion) -> bool:
        """Whether somebody who has guessed the prompt would still have to guess the reply."""
        body = self._body
        drawn = body.seed is None and min(body.temperature, body.top_p, 1 - body.min_p) >= LEAST_RANDOM
        steered = body.top_k == 1 or body.logit_bias or min(body.frequency_penalty, body.presence_penalty) < 0
        return drawn and not steered and len(reply.token_ids) >= LEAST_RANDOM_TOKENS

    def _local(self, engine: LocalGenerator) -> list[Start]:
        body = self._body
        wanted = body.thinking(self._service.settings.thinking if body.model != PANEL else 0)
        if body.budget:  # As with OpenAI, the limit covers the thought too. Half is kept for the reply.
            wanted = min(wanted, body.budget[1] // 2)
        self._prompt = prompt = engine.encode_chat(_messages(body), wanted > 0, body.variables)
        room = engine.info.context - len(prompt) - (MARK_TOKENS if wanted else 0)
        total = self._budget(room=max(room, 1), default=DEFAULT_REPLY + wanted)
        thinking = min(wanted, max(total // 2, total - DEFAULT_REPLY))
        budget = total - thinking
        if body.logprobs:
            self._service.limits.check_logprobs(body.n * budget, body.top_logprobs)
        samplings = body.samplings(budget, body.top_logprobs if body.logprobs else None)
        stops = samplings[0].stop + engine.tokenizer.template.stops
        return [
            partial(engine.submit, prompt, replace(each, thinking=thinking, stop=stops), self._form)
            for each in samplings
        ]

    def _remote(self, generator: Generator) -> list[Start]:
        body, loop = self._body, asyncio.get_running_loop()
        for name in (
            "logprobs",
            "response_format",
            "top_k",
            "repetition_penalty",
            "ignore_eos",
            "chat_template_kwargs",
        ):
            if getattr(body, name) != ChatRequest.model_fields[name].default:
                raise ApiError(400, f"{name} is not supported over a remote model", name)
        if body.thinking(0):
            raise ApiError(400, "reasoning_effort is not supported over a remote model", "reasoning_effort")

        def start(sampling: Any, *_: object) -> Any:
            return asyncio.run_coroutine_threadsafe(generator.chat(_messages(body), None, sampling), loop)

        return [
            partial(start, sampling) for sampling in body.samplings(self._budget(room=REMOTE_REPLY), None)
        ]

    def _budget(self, room: int, default: int = DEFAULT_REPLY) -> int:
        given = self._body.budget
        return given[1] if given else min(default, self._service.limits.reply_tokens, room)


def _form(body: ChatRequest) -> Json | None:
    wanted = body.response_format
    if wanted.type == "text":
        return None
    return Json(wanted.json_schema.schema_ if wanted.json_schema else {"type": "object"})


def _messages(body: ChatRequest) -> list[Message]:
    """A chat template has no place for a participant's name or a schema, so they go into the text."""
    texts = [f"{each.name}: {each.marked_text}" if each.name else each.marked_text for each in body.messages]
    if schema := body.response_format.json_schema:
        lines = (
            schema.description,
            "Reply in JSON, with this schema:",
            json.dumps(schema.schema_, ensure_ascii=False),
        )
        texts[-1] += "\n\n" + "\n".join(filter(None, lines))
    return [
        Message("system" if each.role == "developer" else each.role, text, each.images)
        for each, text in zip(body.messages, texts, strict=True)
    ]
