"""The small interface between a language model and the code that reasons with it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, Self, runtime_checkable

from marc_engine.errors import InputError, ModelError
from marc_engine.llm.formats import Field, Format, Json
from marc_engine.llm.sampling import Sampling
from marc_engine.llm.stats import Stats

if TYPE_CHECKING:
    from concurrent.futures import Future

    from marc_engine.llm.prefix_tree import CacheScope
    from marc_engine.llm.request import OnThought, OnToken
    from marc_engine.llm.template import Variables
    from marc_engine.llm.tokenizer import Tokenizer

Prompt = str | Sequence[int]
IMAGE_MARK = "\N{OBJECT REPLACEMENT CHARACTER}"


@dataclass(frozen=True)
class Message:
    """One turn of a chat.

    Args:
        role: Who speaks.
        content: The text.
        images: The bytes of image files, for a vision-language model. They stand before the text, unless
            that has an `IMAGE_MARK` for each.
    """

    role: Literal["system", "user", "assistant"]
    content: str
    images: tuple[bytes, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        if self.images != ():
            object.__setattr__(self, "images", check_images(self.images))


@dataclass(frozen=True)
class TokenLogprobs:
    """Under the raw logits: the `logprob` of the token `token_id`, and in `top`, the likeliest ids' own."""

    token_id: int
    logprob: float
    top: dict[int, float]


@dataclass(frozen=True)
class Completion:
    """What one call wrote.

    Args:
        text: None where the call failed, or the model has no tokenizer.
        token_ids: The reply's. A remote model gives none.
        finish_reason: `length` where the budget ended the reply, and `error` beside an `error` message.
        fields: A reply format's fields, by name. One with no readable value is absent.
        logprobs: One for each token drawn for the reply, if `Sampling` asked.
        prompt_logprobs: Likewise for the prompt. The first is None, since nothing predicts it.
        prompt_tokens: The prompt's length, of which `cached_tokens` came from the prefix cache.
        thinking: The thought before the reply, or None if there was none. It is in none of the above.
        thinking_ids: The tokens drawn for it. `thinking_cut` says that it ran into its budget.
    """

    text: str | None
    token_ids: list[int]
    finish_reason: Literal["stop", "length", "error"] = "stop"
    fields: dict[str, Field] = field(default_factory=dict)
    logprobs: list[TokenLogprobs] | None = None
    prompt_logprobs: list[TokenLogprobs | None] | None = None
    prompt_tokens: int = 0
    cached_tokens: int = 0
    error: str | None = None
    thinking: str | None = None
    thinking_ids: list[int] = field(default_factory=list)
    thinking_cut: bool = False


@dataclass(frozen=True)
class ModelInfo:
    """What a generator runs."""

    model: str
    revision: str | None
    """A hub commit, a GGUF file's digest, or the name that an endpoint gives the model. None for a folder."""
    quantize: str | None
    """How it was quantized at load, or else how its checkpoint is: `awq-int4`, `gguf-Q4_K_M`."""


@dataclass(frozen=True)
class EngineInfo(ModelInfo):
    dtype: str
    device: str
    kernels: str
    context: int
    weight_bytes: int
    kv_bytes: int
    kv_tokens: int
    backend: str = "native"
    slow_path: str | None = None
    """On the transformers back end, the notice that says so, and why."""
    adapter: str | None = None
    """A digest of its files."""


@dataclass(frozen=True)
class RemoteInfo(ModelInfo):
    base_url: str
    """Without credentials."""
    reasoning_effort: str | None
    sampling: tuple[str, ...]
    """The sampling parameters that the endpoint accepts."""
    has_logprobs: bool
    has_schema: bool
    """Whether it holds a reply to a JSON schema."""


class Occupancy(NamedTuple):
    running: int
    waiting: int
    pages: int
    used_pages: int


@runtime_checkable
class SupportsChat(Protocol):
    async def chat(
        self, messages: Sequence[Message], reply: Format | None = None, sampling: Sampling | None = None
    ) -> Completion:
        """The assistant's next message, held to `reply`. Cancelling the task stops the call.

        Raises `InputError` for a fault of this call alone, and `ModelError` if the model failed.
        """


class Generator(SupportsChat, Protocol):
    """All that a panel or an orchestrator needs of a language model."""

    @property
    def concurrency(self) -> int:
        """How many calls at once keep this generator busy."""


@runtime_checkable
class NamedGenerator(Generator, Protocol):
    """One that says what it runs, as all of ours do, so that a calibrator of another model is refused."""

    @property
    def info(self) -> ModelInfo: ...


@runtime_checkable
class LocalGenerator(NamedGenerator, Protocol):
    """One whose tokens can be reached, so that the server offers the model itself. See `Frontend`."""

    stats: Stats

    @property
    def info(self) -> EngineInfo: ...
    @property
    def tokenizer(self) -> "Tokenizer": ...
    @property
    def occupancy(self) -> Occupancy: ...
    @property
    def failure(self) -> ModelError | None: ...
    def client(self, scope: "CacheScope | None" = None) -> Self: ...
    def encode(self, prompt: Prompt) -> list[int]: ...
    def encode_chat(
        self, messages: Sequence[Message], thinking: bool = False, variables: "Variables | None" = None
    ) -> list[int]: ...
    def submit(
        self,
        prompt: Prompt,
        sampling: Sampling,
        reply: Format | Json | None,
        on_token: "OnToken | None",
        on_thought: "OnThought | None" = None,
    ) -> "Future[Completion]": ...


def require_logprobs(generator: Generator) -> None:
    """Refuses a generator that is known to give no `Choice` its probabilities."""
    info = generator.info if isinstance(generator, NamedGenerator) else None
    if isinstance(info, RemoteInfo) and not info.has_logprobs:
        raise InputError(
            f"{info.base_url} gives no log probabilities, which fast mode needs: use --mode vote"
        )


def require_thinking(generator: Generator) -> None:
    """Refuses a generator whose thoughts we cannot hold to a budget."""
    info = generator.info if isinstance(generator, NamedGenerator) else None
    if isinstance(info, RemoteInfo):
        raise InputError(f"a thinking budget is for a local model: give {info.base_url} a --reasoning-effort")


def without_system_role(messages: Sequence[Message]) -> list[Message]:
    """Each system message as the user's, joined to the user's message beside it."""
    turns: list[Message] = []
    was_system = False
    for message in messages:
        is_system = message.role == "system"
        turn = replace(message, role="user") if is_system else message
        if (is_system or was_system) and turns and turns[-1].role == turn.role == "user":
            before = turns.pop()
            content, images = f"{before.content}\n\n{turn.content}", before.images + turn.images
            turn = replace(before if is_system else turn, content=content, images=images)
        turns.append(turn)
        was_system = is_system
    return turns


def check_images(images: Sequence[bytes]) -> tuple[bytes, ...]:
    if not isinstance(images, list | tuple) or not all(isinstance(each, bytes) for each in images):
        raise InputError("images must be a list of the bytes of image files, as Path.read_bytes() gives")
    return tuple(images)


def check_messages(messages: Sequence[Message]) -> None:
    if not messages or not all(isinstance(message, Message) for message in messages):
        raise InputError("messages must be a list of Message(role, content)")
