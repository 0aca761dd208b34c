"""`/v1/completions`"""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import partial

from marc_engine.llm import LocalGenerator
from marc_engine.server.bodies import CompletionRequest
from marc_engine.server.errors import ApiError
from marc_engine.server.generation import Generation
from marc_engine.server.logprobs import TextScores, prompt_text
from marc_engine.server.prompt_cache import Salt
from marc_engine.server.responses import Events
from marc_engine.server.service import PANEL, Service
from marc_engine.server.shapes import TextChoice, TextCompletion, Usage, new_head, usage


class Completions:
    """One request. Its choices are numbered prompt by prompt, `n` for each."""

    def __init__(self, service: Service, body: CompletionRequest, salt: Salt) -> None:
        service.check_model(body.model)
        if body.model == PANEL:
            raise ApiError(400, f"{PANEL} is a chat model: use /v1/chat/completions or /v1/panel", "model")
        self._service, self._body, self._head = service, body, new_head("cmpl", body.model)
        self._count = len(body.prompts) * body.n
        if self._count > service.limits.choices:
            raise ApiError(400, f"prompts times n is over the limit of {service.limits.choices:,}", "prompt")
        service.limits.check_reply("max_tokens", body.max_tokens)
        self._scope = service.caches.scope(salt)
        self._usage: Usage | None = None

    async def whole(self) -> TextCompletion:
        choices = sorted([choice async for choice in self._choices()], key=lambda choice: choice["index"])
        return {**self._reply(choices), "usage": self._usage}

    async def chunks(self) -> Events:
        with_usage = self._body.stream_options.include_usage
        async with aclosing(self._choices()) as choices:
            async for choice in choices:
                yield {**self._reply([choice]), **({"usage": None} if with_usage else {})}
        if with_usage:
            yield {**self._reply([]), "usage": self._usage}

    def _reply(self, choices: list[TextChoice]) -> TextCompletion:
        return {**self._head, "object": "text_completion", "choices": choices}

    async def _choices(self) -> AsyncGenerator[TextChoice]:
        body = self._body
        scored = body.echo and body.logprobs is not None
        with self._service.admit(self._count, self._scope) as engine:
            prompts, texts = await asyncio.to_thread(self._read_prompts, engine)
            if scored or body.max_tokens == 0:  # The engine takes that only for a prompt that it scores.
                samplings = body.samplings(body.max_tokens, body.logprobs or 0, of_prompt=True)
            else:
                samplings = body.samplings(body.max_tokens, body.logprobs)
            starts = [partial(engine.submit, prompt, each, None) for prompt in prompts for each in samplings]
            echoes = [text if body.echo else "" for text in texts for _ in samplings]
            scores = [
                None
                if body.logprobs is None
                else TextScores(engine.tokenizer, text, prompt if scored else [])
                for prompt, text in zip(prompts, texts, strict=True)
                for _ in samplings
            ]
            # A prompt's log probabilities come with its completion, so such a choice is sent whole.
            with Generation(
                starts, self._service.interval if body.stream and not scored else None
            ) as generation:
                async for piece in generation:
                    index, score = piece.index, scores[piece.index]
                    text, echoes[index] = echoes[index] + piece.text, ""
                    logprobs = score.take(piece) if score else None
                    choice = TextChoice(
                        index=index, text=text, logprobs=logprobs, finish_reason=piece.finish_reason
                    )
                    if piece.completion and body.return_token_ids:
                        choice["token_ids"] = piece.completion.token_ids
                    if text or piece.logprobs or piece.completion:
                        yield choice
            self._usage = usage(generation.completions, body.n)

    def _read_prompts(self, engine: LocalGenerator) -> tuple[Sequence[list[int]], Sequence[str]]:
        """Their ids, and their texts if the reply needs them."""
        body = self._body
        prompts = [engine.encode(prompt) for prompt in body.prompts]
        if body.logprobs is not None:
            tokens = self._count * body.max_tokens + body.echo * body.n * sum(map(len, prompts))
            self._service.limits.check_logprobs(tokens, body.logprobs)
        elif not body.echo:
            return prompts, [""] * len(prompts)
        return prompts, [prompt_text(engine.tokenizer, prompt) for prompt in body.prompts]
