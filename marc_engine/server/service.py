"""The model and the panel that all clients share, and the limits under which they share them."""

import copy
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from marc_engine.errors import InputError, ModelError
from marc_engine.llm import Generator, LocalGenerator
from marc_engine.llm.prefix_tree import CacheScope
from marc_engine.llm.remote import PANEL_MODEL
from marc_engine.panel import Panel, Settings, Verdict
from marc_engine.panel.members import Generators
from marc_engine.server.errors import ApiError
from marc_engine.server.prompt_cache import PromptCaches

PANEL = PANEL_MODEL
RETRY_SECONDS = 2
CHUNKS_A_SECOND, LONGEST_INTERVAL = 250, 0.25


@dataclass(frozen=True)
class Limits:
    """The most that the server takes.

    Args:
        body_bytes: A request's body.
        reply_tokens: The reply that a client may ask for.
        choices: Prompts times `n`, in one request.
        logprobs: Log probabilities that one request could return.
        queue: Model calls that wait, beyond those that the model runs at once.
    """

    body_bytes: int = 4 << 20
    reply_tokens: int = 16384
    choices: int = 1024
    logprobs: int = 1_000_000
    queue: int = 4096

    def check_reply(self, param: str, tokens: int) -> None:
        if tokens > self.reply_tokens:
            raise ApiError(400, f"{param} is over this server's limit of {self.reply_tokens:,}", param)

    def check_logprobs(self, tokens: int, likeliest: int) -> None:
        if tokens * (1 + likeliest) > self.logprobs:
            message = f"logprobs could come to over {self.logprobs:,} figures: ask for fewer, or fewer tokens"
            raise ApiError(400, message, "logprobs")


@dataclass(frozen=True)
class Consulted:
    """What `Service.on_verdict` hooks get: the reply's `id`, the `question`'s parts, and its `verdict`."""

    id: str
    question: str
    verdict: Verdict
    images: tuple[bytes, ...] = ()
    unit: str | None = None


class Service:
    """What a server offers: the panel, and over a local engine also the language model itself.

    Each hook in `on_verdict` is awaited before a verdict is sent. If one raises, the request fails.

    Args:
        generator: An `Engine` or a `Remote`; or several, as `Panel` takes them, of which the first is the
            language model.
        settings: The panel's.
        name: What clients call the language model.
        limits: On requests and the queue.
        shared_cache: Whether the language model's clients share one prefix cache, and so can guess each
            other's prompts.
    """

    def __init__(
        self,
        generator: Generators,
        settings: Settings,
        *,
        name: str,
        limits: Limits | None = None,
        shared_cache: bool = False,
    ) -> None:
        if name == PANEL:
            raise InputError(f"{PANEL} is the panel's name: give the model another with --name")
        self.settings, self._panel = settings, Panel(generator, **vars(settings))
        self.generator, self.name, self.limits = self._panel.generator, name, limits or Limits()
        members = self.members = self._panel.members
        self.engines = {key: each for key, each in members.items() if isinstance(each, LocalGenerator)}
        """The local ones among the panel's models."""
        self.engine = self.engines.get(next(iter(members)))
        self.is_local, self.panel_size = len(self.engines) == len(members), len(self._panel.assignments)
        for each in self.engines.values():
            each.tokenizer.token_bytes(0)  # The first use takes a moment, and refuses a model with none.
        self.models = (PANEL, name) if self.engine else (PANEL,)
        self.on_verdict: list[Callable[[Consulted], Awaitable[None]]] = []
        self.caches = PromptCaches(shared_cache)
        self.calls = 0
        """Admitted, and not yet answered."""

    @property
    def failure(self) -> ModelError | None:
        """An engine that has failed stays so. A remote endpoint may come back, so it has none."""
        return next((each.failure for each in self.engines.values() if each.failure), None)

    def interval(self) -> float:
        """Seconds between a stream's chunks. A chunk for each token of a large batch would slow the batch."""
        return min(self.calls / CHUNKS_A_SECOND, LONGEST_INTERVAL)

    def check_model(self, model: str) -> None:
        if model not in self.models:
            message = f"there is no model {model!r:.100}: this server has {' and '.join(self.models)}"
            raise ApiError(404, message, "model", "model_not_found")

    def panel(self, first: Generator, settings: Settings, wrap: Callable[[Generator], Generator]) -> Panel:
        """For one request, to which `admit` gave `first`. Each model's calls go through what `wrap` makes.

        A new `Panel` would read the models' files again, to check its calibrator.
        """
        self._panel.require(settings)
        panel = copy.copy(self._panel)
        panel.settings, panel.members = settings, {}
        for key, each in self._panel.members.items():
            if not panel.members:
                each = first
            elif key in self.engines:
                each = self.engines[key].client(CacheScope())
            panel.members[key] = wrap(each)
        return panel

    @contextmanager
    def admit(self, calls: int = 1, scope: CacheScope | None = None) -> Iterator[Any]:
        """Holds places in the queue for one request, and gives it a generator that takes its fair turn.

        With no `scope` it shares no prefix with others, who could guess its text from what is cached.
        """
        if self.failure:
            raise ModelError(str(self.failure))
        if self.calls and self.calls + calls > self.generator.concurrency + self.limits.queue:
            retry = {"Retry-After": str(RETRY_SECONDS)}
            raise ApiError(429, "the queue is full: try again shortly", code="queue_full", headers=retry)
        self.calls += calls
        try:
            yield self.engine.client(scope or CacheScope()) if self.engine else self.generator
        finally:
            self.calls -= calls
