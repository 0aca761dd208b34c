"""A model behind an OpenAI-compatible endpoint, as a `Generator`."""

import asyncio
import logging
import math
import re
import weakref
from collections.abc import Sequence
from dataclasses import replace
from threading import Thread
from typing import Any

from marc_engine.errors import InputError, ModelError, PromptTooLongError, check_unicode, needs_extra
from marc_engine.llm.formats import Format
from marc_engine.llm.generator import Completion, Message, RemoteInfo, check_messages, require_thinking
from marc_engine.llm.remote import PANEL_MODEL
from marc_engine.llm.remote.address import Address
from marc_engine.llm.remote.form import Line, budget, ending_with, form_of, lines_of
from marc_engine.llm.remote.reading import before_stop, read_fields
from marc_engine.llm.remote.schema import instructions, is_object, read_object
from marc_engine.llm.sampling import Sampling

with needs_extra("remote", "a remote model"):
    from marc_engine.llm.remote.dialect import SAMPLING, Dialect, negotiate
    from marc_engine.llm.remote.endpoint import Endpoint, RefusedError
    from marc_engine.llm.remote.response import Response

CONCURRENCY, TIMEOUT, PATIENCE = 16, 600, 120
THINKING_TOKENS = 16_384
"""What a reasoning model gets on top of a reply's budget."""

_OVERFLOW = re.compile(r"context[ _](?:length|size|window)|(?:prompt|input) is too long|model length", re.I)

log = logging.getLogger(__name__)


class Remote:
    """A model behind an OpenAI-compatible endpoint. Any key is read from `OPENAI_API_KEY`.

    Making one sends a harmless prompt, which checks the URL, the key and the name.

    Args:
        model: The endpoint's name for the model.
        base_url: Such as `http://localhost:8000/v1`.
        concurrency: The most calls in flight, from all threads and event loops; 16 by default.
        timeout: Seconds to wait for one reply before the call is sent again; 600 by default.
        patience: Seconds that a call's failures may last before the endpoint counts as dead; 120 by default.
        reasoning_effort: How much a reasoning model thinks, in the endpoint's words: `none`, `low`, `high`.
    """

    def __init__(
        self,
        model: str,
        base_url: str,
        *,
        concurrency: int | None = None,
        timeout: float | None = None,
        patience: float | None = None,
        reasoning_effort: str | None = None,
    ) -> None:
        if model == PANEL_MODEL:
            raise InputError(
                f"{model} is a whole panel: give --model the language model in the server's /v1/models"
            )
        self.concurrency = int(_positive("concurrency", concurrency, CONCURRENCY, int))
        self._endpoint = endpoint = Endpoint(
            Address.parse(base_url),
            _positive("timeout", timeout, TIMEOUT, int, float),
            _positive("patience", patience, PATIENCE, int, float),
        )
        self._slots = asyncio.Semaphore(self.concurrency)
        self._loop = loop = asyncio.new_event_loop()
        Thread(target=_serve, args=(loop, endpoint), name="marc-remote", daemon=True).start()
        self.close = weakref.finalize(self, loop.call_soon_threadsafe, loop.stop)
        self.close.atexit = False
        try:
            probing = negotiate(endpoint, Dialect(model, reasoning_effort))
            self._dialect, first = asyncio.run_coroutine_threadsafe(probing, loop).result()
        except BaseException:
            self.close()
            raise
        self._thinks = first.has_thought or self._dialect.limit != "max_tokens"
        self._reported_name = first.model
        self.info = RemoteInfo(
            model=model,
            revision=first.model or model,
            quantize=None,
            base_url=endpoint.url,
            reasoning_effort=reasoning_effort,
            sampling=self._dialect.sampling,
            has_logprobs=first.has_logprobs,
            has_schema=self._dialect.schema is not None,
        )
        if refused := [name for name in SAMPLING if name not in self._dialect.sampling]:
            log.warning("%s refuses %s, and uses its own", endpoint.url, ", ".join(refused))

    async def chat(
        self, messages: Sequence[Message], reply: Format | None = None, sampling: Sampling | None = None
    ) -> Completion:
        """A field that the model did not write is absent. There are no token ids.

        Args:
            messages: The conversation so far.
            reply: The format that the reply is held to. None is free text.
            sampling: How tokens are chosen, and how many. None is `Sampling()`.
        """
        check_messages(messages)
        if sampling and sampling.thinking:
            require_thinking(self)
        for message in messages:
            check_unicode(message.content, "a message")
            if message.images:
                raise InputError("images are not sent to a remote model: use a local vision-language model")
        if not self.close.alive:
            raise ModelError(f"the connection to {self.info.base_url} is closed")
        call = self._chat(messages, reply, sampling or Sampling())
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call, self._loop))

    async def _chat(
        self, messages: Sequence[Message], reply: Format | None, sampling: Sampling
    ) -> Completion:
        if reply is None:
            response = await self._ask(messages, sampling, sampling.max_tokens, ())
            text, fields = before_stop(response.text, sampling.stop), {}
        else:
            lines = lines_of(reply)
            form = instructions(lines) if self._dialect.for_call(sampling).schema else form_of(lines)
            response = await self._ask(ending_with(messages, form), sampling, budget(lines), lines)
            text = response.text
            if is_object(text):
                fields = read_object(text, lines, response.probabilities)
            else:
                fields = read_fields(text, lines, response.is_cut, response.probabilities)
        return Completion(
            text,
            [],
            "length" if response.is_cut and text == response.text else "stop",
            fields,
            prompt_tokens=response.prompt_tokens,
            cached_tokens=response.cached_tokens,
            thinking=response.thinking,
        )

    async def _ask(
        self, messages: Sequence[Message], sampling: Sampling, tokens: int, lines: Sequence[Line]
    ) -> Response:
        """Thinking counts against the limit, so a model that turns out to think is given room for it."""

        def body(limit: int | None) -> dict[str, Any]:
            return self._dialect.for_call(sampling).body(messages, sampling, limit, lines)

        async with self._slots:  # Held while backing off, so that a rate limit slows us down.
            if not self._thinks:
                response = await self._post(body(tokens))
                self._thinks |= response.has_thought
                if not response.is_cut or (response.text and not self._thinks):
                    return _uncropped(response, tokens)
                self._thinks = True
            try:
                response = self._checked(await self._endpoint.post(body(tokens + THINKING_TOKENS)))
            except RefusedError:  # That room may exceed the context, or the endpoint's cap.
                response = await self._post(body(None))
        # Where the chat template opens the thought, one that never ends has no mark at all.
        is_all_thought = response.is_cut and not response.has_thought and not is_object(response.text)
        return replace(response, text="", thinking=response.text or None) if is_all_thought else response

    async def _post(self, body: dict[str, Any]) -> Response:
        """A refusal is this call's fault only if the endpoint still answers the harmless prompt.

        Otherwise an expired key, which some report with a 400, would fail every question that is left.
        """
        try:
            return self._checked(await self._endpoint.post(body))
        except RefusedError as refusal:
            if refusal.status == 413 or _OVERFLOW.search(str(refusal)):
                raise PromptTooLongError(f"the prompt is too long: {refusal}") from None
            await self._endpoint.post(self._dialect.probe())
        try:  # The endpoint may have recovered in between.
            return self._checked(await self._endpoint.post(body))
        except RefusedError as refusal:
            await self._endpoint.post(self._dialect.probe())
            raise InputError(str(refusal)) from None

    def _checked(self, response: Response) -> Response:
        if response.refusal:
            raise InputError(f"the model declined: {self._endpoint.quote(response.refusal)}")
        url, quote = self._endpoint.url, self._endpoint.quote
        if response.is_filtered:
            reason = quote(response.finish_reason or "")
            raise InputError(f"the content filter of {url} stopped the reply ({reason})")
        self._reported_name = first = self._reported_name or response.model
        if first and response.model and response.model != first:
            raise ModelError(
                f"{url} now answers as {quote(response.model)}, not {quote(first)}: name one fixed model"
            )
        return response


def _uncropped(response: Response, tokens: int) -> Response:
    """llama.cpp takes a prompt that leaves too little room, and ends the reply where its context does."""
    written = response.completion_tokens
    if response.is_cut and written and written < 0.9 * tokens:
        raise PromptTooLongError(
            f"the prompt is too long: the endpoint had room for {written:,} of the reply's {tokens:,} tokens"
        )
    return response


def _serve(loop: asyncio.AbstractEventLoop, endpoint: Endpoint) -> None:
    """Connections belong to one loop, and callers' loops come and go. Closing cancels what is in flight."""
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        loop.run_forever()
        for task in asyncio.all_tasks(loop):
            task.cancel()
        runner.run(endpoint.close())


def _positive(name: str, value: float | None, default: float, *kinds: type) -> float:
    if value is not None and not (isinstance(value, kinds) and 0 < value < math.inf):
        raise InputError(
            f"{name} must be a {'' if float in kinds else 'whole '}number above 0, not {value!r}"
        )
    return default if value is None else value
