"""How a request draws its tokens."""

import math
import operator
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from marc_engine.errors import InputError

MAX_LOGPROBS = 20
MAX_BIASES = 1024


@dataclass(frozen=True)
class Sampling:
    """How tokens are drawn. Nothing is inherited from a model's generation config.

    The order is vLLM's: logit bias, penalties, temperature, min-p, top-k, top-p. Under a reply format,
    `max_tokens`, `stop` and `ignore_eos` give way to the format's own budgets and ends.

    Args:
        max_tokens: The reply's budget.
        temperature: 0 is greedy.
        top_p: Keeps the likeliest tokens that add up to this probability.
        top_k: Keeps this many likeliest tokens; 0 keeps all.
        repetition_penalty: Above 1, makes the tokens of the prompt and the reply so far less likely.
        seed: Seeds the call's own random stream.
        stop: Strings that end the reply, and are left out of its text.
        ignore_eos: Goes on past end tokens.
        logprobs: Reports each token's log probability, and those of this many likeliest, up to 20.
        prompt_logprobs: Reports them for the prompt's tokens too. `max_tokens` may then be 0.
        thinking: A budget of tokens for a thought before the reply, on top of the reply's own; 0 is off.
        plain_request: Sends an endpoint the reply format as a form, with no schema and no neutral penalty.
        min_p: Keeps the tokens that have at least this share of the likeliest one's probability.
        frequency_penalty: Taken from a token's logit for each time that it stands after the prompt.
        presence_penalty: Taken from it once, if it stands there at all.
        logit_bias: Maps token ids to what is added to their logits. It is kept as pairs.
    """

    max_tokens: int = 256
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0
    repetition_penalty: float = 1.0
    seed: int | None = None
    stop: tuple[str, ...] = ()
    ignore_eos: bool = False
    logprobs: int | None = None
    prompt_logprobs: bool = False
    thinking: int = 0
    plain_request: bool = False
    min_p: float = 0.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    logit_bias: Mapping[int, float] | tuple[tuple[int, float], ...] = ()

    def __post_init__(self) -> None:
        least = 0 if self.prompt_logprobs else 1
        self._require("max_tokens", Integral, least, math.inf, f"a whole number of at least {least}")
        self._require("thinking", Integral, 0, math.inf, "a whole number of at least 0")
        self._require("temperature", Real, 0, 1e6, "from 0 to 1e6")
        self._require("top_p", Real, math.ulp(0), 1, "above 0 and at most 1")
        self._require("top_k", Integral, 0, math.inf, "a whole number of at least 0")
        self._require("repetition_penalty", Real, 0.01, 100, "from 0.01 to 100")
        self._require("min_p", Real, 0, 1, "from 0 to 1")
        self._require("frequency_penalty", Real, -2, 2, "from -2 to 2")
        self._require("presence_penalty", Real, -2, 2, "from -2 to 2")
        if self.logit_bias != ():
            object.__setattr__(self, "logit_bias", _pairs(self.logit_bias))
        if self.seed is not None:
            self._require("seed", Integral, -(2**63), 2**64 - 1, "a whole number that fits 64 bits")
        if self.logprobs is not None or self.prompt_logprobs:
            self._require("logprobs", Integral, 0, MAX_LOGPROBS, f"a whole number from 0 to {MAX_LOGPROBS}")
        stop = (self.stop,) if isinstance(self.stop, str) else tuple(self.stop or ())
        if not all(isinstance(text, str) and text for text in stop):
            raise InputError(f"stop must be strings that are not empty, not {self.stop!r}")
        object.__setattr__(self, "stop", stop)

    def _require(self, name: str, kind: type, low: float, high: float, wanted: str) -> None:
        value = getattr(self, name)
        if not issubclass(type(value), kind) or not low <= value <= high:
            raise InputError(f"{name} must be {wanted}, not {value!r}")


def _pairs(logit_bias: Any) -> tuple[tuple[int, float], ...]:
    with suppress(TypeError, ValueError):
        pairs = sorted((operator.index(token), bias) for token, bias in dict(logit_bias or ()).items())
        if len(pairs) <= MAX_BIASES and all(token >= 0 and -100 <= bias <= 100 for token, bias in pairs):
            return tuple((token, float(bias)) for token, bias in pairs)
    raise InputError(
        f"logit_bias must be a map of up to {MAX_BIASES:,} token ids to numbers from -100 to 100"
    )
