"""A reply format as a form for the model to fill in, where an endpoint enforces no schema."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from statistics import fmean
from typing import Self

from marc_engine.llm.formats import Choice, Format, Number, Text, labels_and_fields
from marc_engine.llm.generator import Message

GAP = "..."
WORDS_PER_TOKEN = 0.6
SPARE_TOKENS = 64
"""For the greeting or the markup that a model adds anyway."""


@dataclass(frozen=True)
class Line:
    """A field and its label. In `Q: Why?\\nReply: Because`, its parts are `above`, `head`, `start`."""

    field: Text | Choice | Number
    label: str
    above: str
    head: str
    start: str

    @classmethod
    def of(cls, label: str, field: Text | Choice | Number) -> Self:
        above, _, last = label.strip().rpartition("\n")
        head = re.match(r".*:|\d+[.)]|.*", last)
        assert head
        return cls(field, label.strip(), above, head[0], last[head.end() :].strip())

    @property
    def blank(self) -> str:
        """What stands in the form where the value goes."""
        if isinstance(self.field, Choice):
            return f"<one of {', '.join(self.field.options)}>"
        if isinstance(self.field, Number):
            return "<a number from 0 to 1>"
        return GAP


def lines_of(reply: Format) -> list[Line]:
    return list(map(Line.of, *labels_and_fields(reply)))


def ending_with(messages: Sequence[Message], form: str) -> list[Message]:
    """The form comes last, so that the endpoint's prefix cache still finds what the calls share."""
    *earlier, last = messages
    if last.role != "user":
        return [*messages, Message("user", form)]
    return [*earlier, replace(last, content=f"{last.content}\n\n{form}")]


def words(tokens: float) -> int:
    return ceil(tokens * WORDS_PER_TOKEN)


def form_of(lines: Sequence[Line]) -> str:
    """Small models copy a gap that describes its text, and answer in prose unless told how to begin."""
    fills = []
    if budgets := [line.field.max_tokens for line in lines if isinstance(line.field, Text)]:
        fills.append(f'each "{GAP}", at most {words(fmean(budgets))} words each time')
    if len(budgets) < len(lines):
        fills.append("each <blank>")
    paragraphs = [
        "Reply in plain text with exactly these lines. "
        f"Copy their words, and write your own in place of {', and of '.join(fills)}.",
        "\n".join(f"{line.label} {line.blank}".strip() for line in lines),
    ]
    if opening := lines[0].label.partition("\n")[0]:
        paragraphs.append(f'Begin your reply with "{opening}"')
    return "\n\n".join(paragraphs)


def budget(lines: Sequence[Line]) -> int:
    """Tokens for the whole reply. Nothing ends a field that runs long, so each gets half as much again."""
    labels = sum(len(line.label.encode(errors="replace")) // 3 for line in lines)
    values = sum(line.field.max_tokens * 3 // 2 if isinstance(line.field, Text) else 16 for line in lines)
    return labels + values + SPARE_TOKENS
