"""What the server takes. A field that is not here is refused, unless it cannot change the result."""

from base64 import b64decode
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from random import Random
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from marc_engine.llm import Sampling
from marc_engine.llm.generator import IMAGE_MARK
from marc_engine.llm.sampling import MAX_BIASES, MAX_LOGPROBS
from marc_engine.panel import Mode
from marc_engine.questions import Question
from marc_engine.questions.pasted import read_typed
from marc_engine.server.errors import ApiError

MAX_N = 128
MAX_STOPS, MAX_STOP_CHARACTERS = 16, 128
EFFORTS = {"none": 0, "minimal": 128, "low": 512, "medium": 2048, "high": 8192, "xhigh": 16384, "max": 16384}
"""The thinking budget of each `reasoning_effort`."""
SWITCHES = ("enable_thinking", "thinking")

Variable = Annotated[str, Field(max_length=4096)] | bool | int | float | None
Seed = Annotated[int, Field(ge=-(2**63), lt=2**63)]
Stop = Annotated[str, Field(max_length=MAX_STOP_CHARACTERS)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Bias = Annotated[float, Field(ge=-100, le=100)]
TokenKey = Annotated[str, Field(pattern=r"^(0|[1-9][0-9]{0,8})$")]
TokenIds = Annotated[list[int], Field(fail_fast=True)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    inert: ClassVar[frozenset[str]] = frozenset()
    """Fields that never change the result."""
    neutral: ClassVar[dict[str, tuple[object, ...]]] = {}
    """Fields that are not supported, and the values at which they ask for nothing."""

    @model_validator(mode="before")
    @classmethod
    def _without_idle_fields(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {
            name: value
            for name, value in data.items()
            if value is not None and name not in cls.inert and value not in cls.neutral.get(name, ())
        }


class StreamOptions(Body):
    inert = frozenset({"include_obfuscation"})

    include_usage: bool = False


class Generating(Body):
    """What completions and chat completions have in common."""

    inert = frozenset({"user"})

    model: str
    n: Annotated[int, Field(ge=1, le=MAX_N)] = 1
    temperature: Annotated[float, Field(ge=0, le=2)] = 1
    top_p: Annotated[float, Field(ge=0, le=1)] = 1
    seed: Seed | None = None
    stop: Annotated[list[Stop], Field(max_length=MAX_STOPS)] | Stop = []
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    top_k: Annotated[int, Field(ge=-1, lt=2**31, description="0 and -1 keep every token.")] = 0
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100)] = 1
    frequency_penalty: Penalty = 0
    presence_penalty: Penalty = 0
    min_p: Annotated[float, Field(ge=0, le=1)] = 0
    logit_bias: Annotated[dict[TokenKey, Bias], Field(max_length=MAX_BIASES)] = {}
    ignore_eos: bool = False
    cache_salt: Annotated[
        str | None,
        Field(min_length=1, max_length=1024, description="A secret. Requests with it share a prefix cache."),
    ] = None

    def samplings(self, max_tokens: int, logprobs: int | None, of_prompt: bool = False) -> list[Sampling]:
        """One for each of the `n` choices. The first is the same whatever `n` is."""
        stops = [self.stop] if isinstance(self.stop, str) else self.stop
        first = Sampling(
            max_tokens=max_tokens,
            temperature=self.temperature if self.top_p else 0,
            top_p=self.top_p or 1,
            top_k=max(self.top_k, 0),
            repetition_penalty=self.repetition_penalty,
            frequency_penalty=self.frequency_penalty,
            presence_penalty=self.presence_penalty,
            min_p=self.min_p,
            logit_bias={int(token): bias for token, bias in self.logit_bias.items()},
            seed=self.seed,
            stop=tuple(filter(None, stops)),
            ignore_eos=self.ignore_eos,
            logprobs=logprobs,
            prompt_logprobs=of_prompt,
        )
        if self.seed is None:
            return [first] * self.n
        seeds = (Random(f"{self.seed} {index}").getrandbits(63) for index in range(1, self.n))
        return [first, *(replace(first, seed=seed) for seed in seeds)]


class CompletionRequest(Generating):
    neutral: ClassVar = {"best_of": (1,), "suffix": ("",)}

    prompt: (
        str
        | TokenIds
        | Annotated[list[str], Field(fail_fast=True)]
        | Annotated[list[TokenIds], Field(fail_fast=True)]
    )
    max_tokens: Annotated[int, Field(ge=0)] = 16
    echo: bool = False
    logprobs: Annotated[int, Field(ge=0, le=MAX_LOGPROBS)] | None = None
    return_token_ids: Annotated[bool, Field(description="Adds `token_ids` where a choice ends.")] = False

    @property
    def prompts(self) -> list[str | list[int]]:
        prompt: Any = self.prompt
        return prompt if isinstance(prompt, list) and prompt and not isinstance(prompt[0], int) else [prompt]


class TextPart(Body):
    inert = frozenset({"prompt_cache_breakpoint", "cache_control"})

    type: Literal["text"]
    text: str


class ImageUrl(Body):
    neutral: ClassVar = {"detail": ("auto",)}

    url: Annotated[str, Field(description="A `data:` URL in base64. The server fetches nothing.")]

    @cached_property
    def data(self) -> bytes:
        return _decoded(self.url, "an image_url", "messages")


def _decoded(url: str, what: str, param: str) -> bytes:
    head, _, encoded = url.partition(",")
    if head.startswith("data:") and head.endswith(";base64"):
        with suppress(ValueError):
            return b64decode("".join(encoded.split()), validate=True)
    raise ApiError(400, f"{what} must be a data: URL in base64; nothing is fetched", param)


class ImagePart(Body):
    inert = TextPart.inert

    type: Literal["image_url"]
    image_url: ImageUrl


Part = Annotated[TextPart | ImagePart, Field(discriminator="type")]


class ChatMessage(Body):
    inert = frozenset(
        {"annotations", "parsed", "reasoning", "reasoning_content", "verdict"}
    )  # of a reply that is sent back
    neutral: ClassVar = {"tool_calls": ([],)}

    role: Literal["system", "developer", "user", "assistant"]
    content: str | Annotated[list[Part], Field(fail_fast=True)]
    name: str | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part.text for part in self.content if isinstance(part, TextPart))

    @property
    def images(self) -> tuple[bytes, ...]:
        parts = () if isinstance(self.content, str) else self.content
        return tuple(part.image_url.data for part in parts if isinstance(part, ImagePart))

    @property
    def marked_text(self) -> str:
        """With a mark in each image's place."""
        if isinstance(self.content, str) or not self.images:
            return self.text
        texts = (
            p.text.replace(IMAGE_MARK, "") if isinstance(p, TextPart) else IMAGE_MARK for p in self.content
        )
        return "".join(
            ("" if are_images else "\n").join(run) for are_images, run in groupby(texts, IMAGE_MARK.__eq__)
        )


class JsonSchema(Body):
    inert = frozenset({"strict"})  # it is always enforced

    name: str | None = None
    description: str | None = None
    schema_: Annotated[dict[str, Any], Field(alias="schema")]


class ResponseFormat(Body):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    @model_validator(mode="after")
    def _schema_goes_with_its_type(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("the type json_schema and the field json_schema go together")
        return self


class ChatRequest(Generating):
    inert = Generating.inert | {
        "metadata",
        "parallel_tool_calls",
        "prediction",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "safety_identifier",
        "service_tier",
    }
    neutral: ClassVar = {
        "function_call": ("none", "auto"),
        "functions": ([],),
        "modalities": (["text"],),
        "store": (False,),
        "tool_choice": ("none", "auto"),
        "tools": ([],),
        "verbosity": ("medium",),
    }

    messages: Annotated[list[ChatMessage], Field(min_length=1, fail_fast=True)]
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=MAX_LOGPROBS)] = 0
    response_format: ResponseFormat = ResponseFormat(type="text")
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    chat_template_kwargs: Annotated[dict[str, Variable], Field(max_length=32)] = {}

    @field_validator("chat_template_kwargs")
    @classmethod
    def _thinking_is_on_or_off(cls, given: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        switches, effort = _switches(given), info.data.get("reasoning_effort")
        if not all(isinstance(each, bool) for each in switches):
            raise ValueError("enable_thinking must be true or false")
        if len({*switches, *([effort != "none"] if effort else [])}) > 1:
            raise ValueError("enable_thinking, thinking and reasoning_effort must agree on whether to think")
        return given

    def thinking(self, default: int) -> int:
        """The thinking budget that it asks for. `default` is the server's."""
        if self.reasoning_effort:
            return EFFORTS[self.reasoning_effort]
        if switches := _switches(self.chat_template_kwargs):
            return (default or EFFORTS["medium"]) if all(switches) else 0
        return default

    @property
    def variables(self) -> dict[str, Any]:
        """For the chat template, apart from its switch for thinking."""
        return {name: value for name, value in self.chat_template_kwargs.items() if name not in SWITCHES}

    @property
    def budget(self) -> tuple[str, int] | None:
        """The tighter of the two limits on the reply, with its field's name."""
        given = [(name, getattr(self, name)) for name in ("max_completion_tokens", "max_tokens")]
        return min((each for each in given if each[1]), key=lambda each: each[1], default=None)


def _switches(variables: dict[str, Any]) -> list[object]:
    return [each for each in map(variables.get, SWITCHES) if each is not None]


class Asking(Body):
    """`question` may hold the options too. With no `kind`, its options, unit and wording decide."""

    question: str
    kind: Literal["choice", "several", "number", "text"] | None = None
    unit: Annotated[str | None, Field(description="In which a number is wanted.")] = None


class PastedRequest(Asking):
    options: str = ""


class QuestionRequest(Asking):
    options: Annotated[list[str], Field(fail_fast=True)] = []

    def asked(self, **more: Any) -> Question:
        return read_typed(self.question, self.options, kind=self.kind, unit=self.unit, **more)


class PanelRequest(QuestionRequest):
    tolerance: Annotated[float | None, Field(description="Within which two numbers agree.")] = None
    images: Annotated[list[str], Field(fail_fast=True, description="`data:` URLs in base64.")] = []
    subject: Annotated[str | None, Field(description="For a calibrator fitted on some subjects.")] = None
    mode: Annotated[Mode | None, Field(description="In place of the server's.")] = None
    seed: Annotated[Seed | None, Field(description="In place of the server's.")] = None
    thinking: Annotated[int | None, Field(ge=0, description="A budget, in place of the server's.")] = None
    stream: bool = False

    def asked(self, **more: Any) -> Question:
        images = [_decoded(url, "an image", "images") for url in self.images]
        return super().asked(subject=self.subject, tolerance=self.tolerance, images=images, **more)
