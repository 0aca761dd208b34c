"""What local back ends share: from a caller's text and format to a checked `Request`. It knows no tensors."""

import asyncio
import copy
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, Self

from marc_engine.errors import InputError, PromptTooLongError
from marc_engine.llm.constraints import Constraints
from marc_engine.llm.formats import Format, Json
from marc_engine.llm.generator import Completion, EngineInfo, Message, Prompt, TokenLogprobs, check_messages
from marc_engine.llm.grammar import Grammars
from marc_engine.llm.images import ImagePrompt, ImagePrompts
from marc_engine.llm.prefix_tree import CacheScope
from marc_engine.llm.replies import FormattedReply, PlainReply, Reply, ThinkingReply
from marc_engine.llm.request import Client, OnThought, OnToken, Request
from marc_engine.llm.sampling import Sampling
from marc_engine.llm.scored import ScoredPrompts
from marc_engine.llm.template import Variables
from marc_engine.llm.tokenizer import Tokenizer


class _Stream:
    """Tells a caller of each drawn token: of a thought's apart from the reply's."""

    def __init__(self, reply: Reply, on_token: OnToken | None, on_thought: OnThought | None) -> None:
        self._reply, self._on_token, self._on_thought = reply, on_token, on_thought
        self._drawn = self._thought_shown = self._shown = 0

    def __call__(self, token: int, _: str, logprobs: TokenLogprobs | None) -> None:
        text, thought = self._reply.text, self._reply.thought
        self._drawn += 1
        if self._drawn > len(thought.drawn):
            if self._on_token:
                self._on_token(token, text[self._shown :], logprobs)
            self._shown = len(text)
        elif self._on_thought and (new := (thought.text or "")[self._thought_shown :]):
            self._thought_shown += len(new)
            self._on_thought(new)


class Frontend:
    """The calls of a `LocalGenerator`. A back end supplies `start`, which runs requests to their end."""

    def __init__(
        self,
        start: Callable[[list[Request]], None],
        info: EngineInfo,
        tokenizer: Tokenizer | None,
        end_tokens: Collection[int],
        vocabulary: int,
        model_context: int,
        image_prompts: ImagePrompts | None = None,
    ) -> None:
        self.info, self._scored, self._client = info, ScoredPrompts(start), Client()
        if tokenizer and tokenizer.end_token is not None and tokenizer.end_token < vocabulary:
            # A fine-tune may keep its base model's config.
            end_tokens = {*end_tokens, tokenizer.end_token}
        self._tokenizer, self._end_tokens = tokenizer, end_tokens
        self._vocabulary, self._model_context = vocabulary, model_context
        self._image_prompts = image_prompts
        if tokenizer is not None:
            self._constraints = Constraints(tokenizer, vocabulary, end_tokens)
            self._grammars = Grammars(tokenizer, vocabulary, end_tokens)

    @property
    def tokenizer(self) -> Tokenizer:
        if self._tokenizer is None:
            raise InputError(f"{self.info.model} has no tokenizer, so it takes only token ids")
        return self._tokenizer

    @property
    def takes_images(self) -> bool:
        """Whether a message may hold images."""
        return self._image_prompts is not None

    def client(self, scope: CacheScope | None = None) -> Self:
        """This engine for one more user. Where calls must wait, clients get equal shares of tokens.

        Args:
            scope: The prefix tree that its calls use, if not the engine's own.
        """
        other = copy.copy(self)
        other._client = Client(scope=scope)
        return other

    def generate(self, prompts: str | Iterable[Prompt], **sampling: Any) -> list[Completion]:
        """Continues each raw text or list of token ids, with the settings of `Sampling`.

        A prompt that cannot run does not stop the others: its completion has an `error` and no text.
        If no prompt can run, the first one's error is raised.

        Args:
            prompts: A raw text, or several prompts, each a text or a list of token ids.
            **sampling: The arguments of `Sampling`.
        """
        settings = Sampling(**sampling)
        entries: list[Request | InputError] = []
        for prompt in [prompts] if isinstance(prompts, str) else prompts:
            try:
                entries.append(self._request(prompt, settings))
            except InputError as error:
                entries.append(error)
        requests = [entry for entry in entries if isinstance(entry, Request)]
        if not requests and entries and isinstance(entries[0], InputError):
            raise entries[0]
        try:
            self._scored.submit(requests)
            return [
                entry.future.result()
                if isinstance(entry, Request)
                else Completion(None, [], "error", error=str(entry))
                for entry in entries
            ]
        finally:
            for request in requests:
                request.future.cancel()

    def submit(
        self,
        prompt: Prompt,
        sampling: Sampling | None = None,
        reply: Format | Json | None = None,
        on_token: OnToken | None = None,
        on_thought: OnThought | None = None,
    ) -> Future[Completion]:
        """Starts one call; cancelling the future stops it.

        Args:
            prompt: Raw text, or a list of token ids.
            sampling: How tokens are drawn; by default greedily.
            reply: A format or a JSON schema to hold the reply to.
            on_token: The engine's thread calls `on_token(token_id, text, logprobs)` for each drawn token. The
                texts add up to the completion's, and never hold part of a character or of a stop string.
            on_thought: A thought's tokens go to `on_thought(text)` instead, and add up to `thinking`.
        """
        request = self._request(prompt, sampling or Sampling(), reply)
        if on_token or on_thought:
            request.on_token = _Stream(request.reply, on_token, on_thought)
        self._scored.submit([request])
        return request.future

    async def complete(
        self, prompt: Prompt, sampling: Sampling | None = None, reply: Format | Json | None = None
    ) -> Completion:
        """`submit`, awaited."""
        return await asyncio.wrap_future(self.submit(prompt, sampling, reply))

    async def chat(
        self,
        messages: Sequence[Message],
        reply: Format | Json | None = None,
        sampling: Sampling | None = None,
    ) -> Completion:
        """`complete`, for the assistant's message after `messages`.

        Args:
            messages: The conversation so far.
            reply: The format that the reply is held to. None is free text.
            sampling: How tokens are chosen, and how many. None is `Sampling()`.
        """
        sampling = sampling or Sampling()
        check_messages(messages)
        if any(message.images for message in messages):
            prompt = await asyncio.to_thread(self.encode_chat, messages, sampling.thinking > 0)
        else:
            prompt = self.encode_chat(messages, sampling.thinking > 0)
        if stops := self.tokenizer.template.stops:
            sampling = replace(sampling, stop=sampling.stop + stops)
        return await self.complete(prompt, sampling, reply)

    def encode_chat(
        self, messages: Sequence[Message], thinking: bool = False, variables: Variables | None = None
    ) -> list[int]:
        """The ids of the model's chat template, up to the assistant's turn.

        Args:
            messages: The chat so far.
            thinking: Whether the call will think. If not, a thought that the template opens is closed.
            variables: Others that the template reads.
        """
        check_messages(messages)
        self._check_characters(sum(len(message.content) for message in messages))
        if not (images := tuple(each for message in messages for each in message.images)):
            return self.tokenizer.encode_chat(messages, thinking, variables)
        if self._image_prompts is None:
            advice = "use a vision-language model" + ", with --backend transformers" * (
                self.info.backend == "native"
            )
            raise InputError(
                f"{self.info.model} runs as a model of text alone, and takes no images: {advice}"
            )
        return self._image_prompts.encode(self.tokenizer.render_chat(messages, thinking, variables), images)

    def _request(
        self,
        prompt: Prompt,
        sampling: Sampling,
        form: Format | Json | None = None,
    ) -> Request:
        tokens = self.encode(prompt)
        if sampling.logit_bias and max(dict(sampling.logit_bias)) >= self._vocabulary:
            raise InputError(f"logit_bias takes token ids from 0 to {self._vocabulary - 1}")
        reply: Reply
        needs_text = self._tokenizer or sampling.stop or sampling.thinking or form is not None
        decode = self.tokenizer.stream() if needs_text else lambda _: ""
        if form is None:
            reply = PlainReply(tokens, sampling, () if sampling.ignore_eos else self._end_tokens, decode)
        elif isinstance(form, Json):
            reply = self._grammars.reply(tokens, sampling, form, decode)
        else:
            reply = FormattedReply(tokens, form, self._constraints)
        if sampling.thinking:
            reply = ThinkingReply(tokens, sampling.thinking, reply, self._constraints)
        if reply.limit > self.info.context:
            what = "the thought and the reply" if sampling.thinking else "the reply"
            raise self._too_long(
                f"{len(tokens):,} tokens, and up to {reply.limit - len(tokens):,} for {what},"
            )
        images = prompt if isinstance(prompt, ImagePrompt) else None
        if images and sampling.prompt_logprobs:
            raise InputError("a prompt with images has no prompt_logprobs")
        piece = self._tokenizer.whole_piece if self._tokenizer else None
        return Request(reply, len(tokens), sampling, self._client, images=images, piece=piece)

    def encode(self, prompt: Prompt) -> list[int]:
        """A raw prompt's token ids, checked."""
        if isinstance(prompt, str):
            self._check_characters(len(prompt))
            prompt = self.tokenizer.encode(prompt)
        try:
            tokens = list(map(operator.index, prompt))
        except TypeError:
            raise InputError("a prompt must be text or a list of token ids") from None
        if not tokens:
            raise InputError("the prompt is empty")
        if min(tokens) < 0 or max(tokens) >= self._vocabulary:
            raise InputError(f"token ids must be from 0 to {self._vocabulary - 1}")
        return tokens

    def _check_characters(self, count: int) -> None:
        """Refuses a huge text before the tokenizer spends seconds on it. Real text has about 4 a token."""
        if count > 64 * self.info.context:
            raise self._too_long(f"{count:,} characters")

    def _too_long(self, size: str) -> PromptTooLongError:
        room = "the model's context" if self.info.context == self._model_context else "the KV pool"
        return PromptTooLongError(
            f"the prompt is too long: {size} exceed {room} of {self.info.context:,} tokens"
        )
