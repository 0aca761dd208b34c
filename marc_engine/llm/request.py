"""One call on its way through the engine."""

from array import array
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from random import Random
from weakref import WeakKeyDictionary

from marc_engine.llm.drafts import Drafter
from marc_engine.llm.generator import Completion, TokenLogprobs
from marc_engine.llm.images import ImagePrefix, ImagePrompt
from marc_engine.llm.prefix_tree import CacheScope, Page
from marc_engine.llm.replies import Reply
from marc_engine.llm.sampling import Sampling

OnToken = Callable[[int, str, TokenLogprobs | None], None]
OnThought = Callable[[str], None]


@dataclass
class Client:
    """Requests that wait their turn as one."""

    due: float = 0.0
    scope: CacheScope | None = None
    """With none, they use the engine's own prefix tree."""
    image_roots: WeakKeyDictionary[ImagePrefix, Page] = field(default_factory=WeakKeyDictionary)
    """Unlike images have the same token ids, so the prompts of each have a tree of their own."""


class Request:
    # Those that every step reads lie together, since thousands of requests overflow the processor's caches.
    __slots__ = (
        "__dict__",
        "__weakref__",
        "_uniforms",
        "on_token",
        "prompt_length",
        "reply",
        "scheduled",
        "scored_rows",
        "slot",
        "stale_from",
        "tokens",
        "version",
    )

    def __init__(
        self,
        reply: Reply,
        prompt_length: int,
        sampling: Sampling,
        client: Client,
        on_token: OnToken | None = None,
        images: ImagePrompt | None = None,
        piece: Callable[[int], str] | None = None,
    ) -> None:
        self.reply, self.prompt_length = reply, prompt_length
        self.sampling, self.on_token = sampling, on_token
        self.tokens, self.piece = reply.tokens, piece
        """`piece` gives a token's text, where there is a tokenizer."""
        self.future: Future[Completion] = Future()
        self.logprobs: list[TokenLogprobs] = []
        self.prompt_logprobs: list[TokenLogprobs | None] = [None]
        self.scored_rows = prompt_length - 1 if sampling.prompt_logprobs else 0
        """This many rows, from the start, give the log probability of the prompt token after them."""
        self.drafter = Drafter()

        self.client, self.due, self.images = client, 0.0, images
        self.root = client.scope.root if client.scope else None
        if images:
            self.root = client.image_roots.setdefault(images.prefix, Page(-1))
        self.slot: int | None = None
        self.admitted = 0
        """Rises along the running requests."""
        self.pages: list[Page] = []
        self.scheduled = 0
        """Tokens whose keys and values are computed, or will be by a step already launched."""
        self.cached: int | None = None
        """Prompt tokens that the prefix tree held at the first admission."""
        self.stale_from: int | None = 0
        """From where the device's copy of the tokens, and of the constraint, is out of date."""
        self.version = 0
        """Changes when launched rows lose their meaning, so that their tokens are discarded."""

        self._uniforms = array("f")
        self._random = Random(None if sampling.seed is None else int(sampling.seed) % 2**64)

    @property
    def reusable(self) -> int:
        """How many tokens may come from the prefix tree: those before the first row that owes logits."""
        scored = len(self.prompt_logprobs) - 1
        owing = scored if scored < self.scored_rows else len(self.tokens) - 1
        return min(owing, self.client.scope.reach(self.tokens)) if self.client.scope else owing

    def uniform(self, position: int) -> float:
        """The random number that draws the token after `position`, however often it is asked for."""
        index = position + 1 - self.prompt_length
        while len(self._uniforms) <= index:
            # 24 bits are exact in float32, so below 1
            self._uniforms.extend([self._random.getrandbits(24) / 2**24 for _ in range(16)])
        return self._uniforms[index]

    def completion(self, has_text: bool = True) -> Completion:
        """What it wrote, once its reply has finished."""
        reply, thought = self.reply, self.reply.thought
        assert reply.finish_reason is not None and self.cached is not None
        return Completion(
            text=reply.text if has_text else None,
            token_ids=self.tokens[reply.start :],
            finish_reason=reply.finish_reason,
            fields=reply.fields,
            logprobs=None if self.sampling.logprobs is None else self.logprobs[len(thought.drawn) :],
            prompt_logprobs=list(self.prompt_logprobs) if self.sampling.prompt_logprobs else None,
            prompt_tokens=self.prompt_length,
            cached_tokens=self.cached,
            thinking=thought.text,
            thinking_ids=thought.drawn,
            thinking_cut=thought.cut,
        )

    def rewind(self, position: int) -> None:
        """The tokens from `position` on are not the ones that the device has seen."""
        self.scheduled = min(self.scheduled, position)
        self.stale_from = position
        self.version += 1
