"""Reply formats as data: a sequence of literal labels and named fields.

    ("WHY:", Text("why", 40), "\\nANSWER:", Choice("answer", ("A", "B")))

A label ends with no trailing space, because tokenizers attach the space to the word after it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from marc_engine.errors import InputError


@dataclass(frozen=True)
class Text:
    """Free text, kept as `name`. It ends before a `stop` string, at an end token, or at `max_tokens`."""

    name: str
    max_tokens: int
    stop: tuple[str, ...] = ("\n",)

    def __post_init__(self) -> None:
        if self.max_tokens < 1:
            raise InputError(f"field {self.name!r} needs a budget of at least 1 token, not {self.max_tokens}")
        if not all(self.stop):
            raise InputError(f"field {self.name!r} has an empty stop string")


@dataclass(frozen=True)
class Choice:
    """Exactly one of `options`, kept as `name`.

    `meanings` says what each option stands for. A remote model may write that in the option's place.
    """

    name: str
    options: tuple[str, ...]
    meanings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.options or not all(self.options) or len(set(self.options)) < len(self.options):
            raise InputError(f"field {self.name!r} needs options that are distinct and not empty")
        if self.meanings and len(self.meanings) != len(self.options):
            raise InputError(f"field {self.name!r} needs one meaning for each option")


@dataclass(frozen=True)
class Number:
    """A number from 0 to 1, kept as `name`. `85%` gives 0.85, and an unclear one such as `4` is left out."""

    name: str


Format = Sequence[str | Text | Choice | Number]


def labels_and_fields(reply: Format) -> tuple[list[str], list[Text | Choice | Number]]:
    """A label stands before each field, and one more after the last. Any may be empty."""
    labels, fields = [""], []
    for part in reply:
        if isinstance(part, str):
            labels[-1] += part
        else:
            fields.append(part)
            labels.append("")
    if not fields or len({part.name for part in fields}) < len(fields):
        raise InputError("a reply format needs fields with distinct names")
    return labels, fields


@dataclass(frozen=True)
class Json:
    """In place of a `Format`: one JSON value that fits `schema`, unless `max_tokens` ends it first."""

    schema: Mapping[str, Any]


@dataclass(frozen=True)
class Field:
    """What the model wrote in one field.

    Args:
        text: Without the white space around it.
        cut: A `Text` that ran into its budget.
        probabilities: For a `Choice`, each option's under the raw logits, summed over its spellings. They are
            not renormalised, so their sum is the mass that fell on valid options. None where two options
            start with the same token, or where the generator has no log probabilities.
        whole: A `Text` that stands alone: a remote model did not continue the last words of its label.
    """

    text: str
    cut: bool = False
    probabilities: dict[str, float] | None = None
    whole: bool = False
