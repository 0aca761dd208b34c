"""The local language model: loading it, and the calls that it takes."""

import asyncio
import copy
import operator
import os
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Self

from marc_engine.errors import InputError, ModelError, PromptTooLongError
from marc_engine.llm import DEFAULT_MODEL, memory
from marc_engine.llm.config import read_config, read_end_tokens
from marc_engine.llm.constraints import Constraints
from marc_engine.llm.device import CPU_SWITCHES, GPU_KERNELS, make_kernels, resolve
from marc_engine.llm.formats import Format, Json
from marc_engine.llm.generator import Completion, Message
from marc_engine.llm.grammar import Grammars
from marc_engine.llm.loop import Loop
from marc_engine.llm.model import Transformer
from marc_engine.llm.replies import FormattedReply, PlainReply, Reply
from marc_engine.llm.request import Client, OnToken, Request
from marc_engine.llm.runner import Runner
from marc_engine.llm.sampling import Sampling
from marc_engine.llm.scheduler import Scheduler
from marc_engine.llm.scored import ScoredPrompts
from marc_engine.llm.source import locate
from marc_engine.llm.stats import Stats, StepRecord
from marc_engine.llm.tokenizer import Tokenizer, load_tokenizer
from marc_engine.llm.weights import saved_weights, seeded_weights
from marc_kernels.ops import PAGE

OPTIMISATIONS = ("prefix_cache", "shared_attention", "replay", "overlap", "speculation", *CPU_SWITCHES)
"""What `Engine(without=...)` can switch off. Overlap is the GPU's, and speculation the CPU's."""

DRAFT_ROWS = 12
"""Steps smaller than this are filled up with guessed tokens."""

Prompt = str | Sequence[int]


@dataclass(frozen=True)
class EngineInfo:
    model: str
    revision: str | None
    dtype: str
    quantize: str | None
    device: str
    kernels: str
    context: int
    weight_bytes: int
    kv_bytes: int
    kv_tokens: int


class Engine:
    """A Llama, Qwen2 or Qwen3 model. Calls from any thread or event loop share one batch and one cache.

    docs/engine.md describes the arguments.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        revision: str | None = None,
        device: str = "auto",
        dtype: str = "auto",
        quantize: str | None = None,
        kernels: str | None = None,
        threads: int | None = None,
        kv_tokens: int | None = None,
        max_sequences: int | None = None,
        max_step_tokens: int | None = None,
        random_weights: bool = False,
        without: Collection[str] = (),
    ) -> None:
        _check_sizes(
            threads=threads, kv_tokens=kv_tokens, max_sequences=max_sequences, max_step_tokens=max_step_tokens
        )
        if unknown := set(without) - set(OPTIMISATIONS):
            raise InputError(f"{min(unknown)!r} is none of the optimisations {', '.join(OPTIMISATIONS)}")
        device, dtype = resolve(device, dtype, kernels)
        self.kernels = make_kernels(device, dtype, kernels, threads, quantize, without)
        where, precision = self.kernels.device, self.kernels.dtype

        source = locate(model, revision)
        config = read_config(source)
        if config.heads.size not in self.kernels.head_sizes:
            raise ModelError(
                f"{source.name} has heads of size {config.heads.size}, "
                f"which the {self.kernels.name} kernels do not run"
            )
        weight_bytes = memory.weight_bytes(config, where, precision, int8=bool(quantize))
        token_bytes = config.kv_bytes_per_token(precision)
        kv_tokens = memory.pool_tokens(
            source.name, config, where, weight_bytes, token_bytes, kv_tokens, max_sequences
        )
        self.capacity = capacity = memory.capacity(config, where, kv_tokens, max_sequences, max_step_tokens)
        kv_tokens = capacity.pages * PAGE

        if random_weights:
            weights = seeded_weights(config)
        else:
            source.download()
            config, weights = saved_weights(source, config)
        self.config = config
        self._tokenizer, self._end_tokens = load_tokenizer(source), read_end_tokens(source)
        if self._tokenizer is not None:
            self._constraints = Constraints(self._tokenizer, config.vocabulary, self._end_tokens)
            self._grammars = Grammars(self._tokenizer, config.vocabulary, self._end_tokens)
        self._client = Client()
        self.stats = Stats()
        ahead = kernels in GPU_KERNELS or device != "cpu"
        scheduler = Scheduler(
            capacity,
            self.stats,
            share_prefixes="prefix_cache" not in without,
            draft_rows=0 if ahead or "speculation" in without else DRAFT_ROWS,
        )
        runner = Runner(Transformer(self.kernels, config, weights, capacity), capacity)
        overlap = ahead and "overlap" not in without
        self.loop = Loop(scheduler, runner, overlap=overlap, has_text=self._tokenizer is not None)
        self._scored = ScoredPrompts(self.loop.submit)
        self.info = EngineInfo(
            model=source.name,
            revision=source.revision,
            dtype=dtype,
            quantize=quantize,
            device=device,
            kernels=self.kernels.name,
            context=capacity.context,
            weight_bytes=weight_bytes - self.kernels.spared_bytes,
            kv_bytes=kv_tokens * token_bytes,
            kv_tokens=kv_tokens,
        )

    @property
    def tokenizer(self) -> Tokenizer:
        if self._tokenizer is None:
            raise InputError(f"{self.info.model} has no tokenizer, so it takes only token ids")
        return self._tokenizer

    @property
    def concurrency(self) -> int:
        return self.capacity.slots

    @property
    def steps(self) -> list[StepRecord] | None:
        """Set this to a list, and a record of each step is added to it."""
        return self.loop.records

    @steps.setter
    def steps(self, records: list[StepRecord] | None) -> None:
        self.loop.records = records

    def client(self) -> Self:
        """This engine for one more user. Where calls must wait, each client gets a like share of tokens."""
        other = copy.copy(self)
        other._client = Client()
        return other

    def generate(self, prompts: str | Iterable[Prompt], **sampling: Any) -> list[Completion]:
        """Continues each raw text or list of token ids, with the settings of `Sampling`.

        A prompt that cannot run does not stop the others: its completion has an `error` and no text.
        If no prompt can run, the first one's error is raised.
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
    ) -> Future[Completion]:
        """Starts one call; cancelling the future stops it.

        The engine's thread calls `on_token(token_id, text, logprobs)` for each drawn token. The texts add up
        to the completion's, and never hold part of a character or of a stop string.
        """
        request = self._request(prompt, sampling or Sampling(), reply, on_token)
        self._scored.submit([request])
        return request.future

    async def complete(
        self, prompt: Prompt, sampling: Sampling | None = None, reply: Format | Json | None = None
    ) -> Completion:
        return await asyncio.wrap_future(self.submit(prompt, sampling, reply))

    async def chat(
        self,
        messages: Sequence[Message],
        reply: Format | Json | None = None,
        sampling: Sampling | None = None,
    ) -> Completion:
        return await self.complete(self.encode_chat(messages), sampling, reply)

    def encode_chat(self, messages: Sequence[Message]) -> list[int]:
        if not all(isinstance(message, Message) for message in messages):
            raise InputError("messages must be a list of Message(role, content)")
        self._check_characters(sum(len(message.content) for message in messages))
        return self.tokenizer.encode_chat(messages)

    def _request(
        self,
        prompt: Prompt,
        sampling: Sampling,
        form: Format | Json | None = None,
        on_token: OnToken | None = None,
    ) -> Request:
        tokens = self.encode(prompt)
        reply: Reply
        needs_text = self._tokenizer or sampling.stop or form is not None
        decode = self.tokenizer.stream() if needs_text else lambda _: ""
        if form is None:
            reply = PlainReply(tokens, sampling, () if sampling.ignore_eos else self._end_tokens, decode)
        elif isinstance(form, Json):
            reply = self._grammars.reply(tokens, sampling, form, decode)
        else:
            reply = FormattedReply(tokens, form, self._constraints)
        if reply.limit > self.info.context:
            raise self._too_long(
                f"{len(tokens):,} tokens, and up to {reply.limit - len(tokens):,} for the reply,"
            )
        return Request(reply, len(tokens), sampling, self._client, on_token)

    def encode(self, prompt: Prompt) -> list[int]:
        if isinstance(prompt, str):
            self._check_characters(len(prompt))
            prompt = self.tokenizer.encode(prompt)
        try:
            tokens = list(map(operator.index, prompt))
        except TypeError:
            raise InputError("a prompt must be text or a list of token ids") from None
        if not tokens:
            raise InputError("the prompt is empty")
        if min(tokens) < 0 or max(tokens) >= self.config.vocabulary:
            raise InputError(f"token ids must be from 0 to {self.config.vocabulary - 1}")
        return tokens

    def _check_characters(self, count: int) -> None:
        """Refuses a huge text before the tokenizer spends seconds on it. Real text has about 4 a token."""
        if count > 64 * self.info.context:
            raise self._too_long(f"{count:,} characters")

    def _too_long(self, size: str) -> PromptTooLongError:
        room = "the model's context" if self.info.context == self.config.context else "the KV pool"
        return PromptTooLongError(
            f"the prompt is too long: {size} exceed {room} of {self.info.context:,} tokens"
        )


def _check_sizes(**sizes: int | None) -> None:
    for name, size in sizes.items():
        if size is not None and not (isinstance(size, int) and size >= 1):
            raise InputError(f"{name} must be a whole number of at least 1, not {size!r}")
