"""A reply format as a JSON schema for the endpoint to enforce, and the fields of such a reply.

The schema holds only the fields' names and the options' letters. Labels can hold a patient's text, and
providers keep schemas longer than prompts.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from marc_engine.llm.formats import Choice, Field, Number, Text
from marc_engine.llm.numbers import read_probability
from marc_engine.llm.remote.choices import read_choice
from marc_engine.llm.remote.form import Line, words
from marc_engine.llm.remote.reading import Probabilities, read_text

CHARACTERS_PER_TOKEN = 5
LONGEST_LIMIT = 1999
"""llama.cpp refuses a larger `maxLength`."""

_OPENS = re.compile(r'\s*(?:```\w*\s*)?\{(?=\s*")')
_KEY = re.compile(r'[\s,]*("(?:[^"\\]|\\.)*")\s*:\s*')
_DECODER = json.JSONDecoder(strict=False)


def response_format(lines: Sequence[Line], lengths: bool) -> dict[str, Any]:
    """With `lengths`, a text ends at its budget, so that a model that rambles still reaches its answer."""

    def value(part: Text | Choice | Number) -> dict[str, Any]:
        if isinstance(part, Choice):
            return {"type": "string", "enum": list(part.options)}
        if isinstance(part, Number):
            return {"type": "number"}  # A maximum of 1 would bend an 85 into some other number.
        limits = {"minLength": 1, "maxLength": _longest(part)}
        return {"type": "string", **(limits if lengths and _longest(part) <= LONGEST_LIMIT else {})}

    properties = {line.field.name: value(line.field) for line in lines}
    schema = {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
    return {"type": "json_schema", "json_schema": {"name": "reply", "strict": True, "schema": schema}}


def instructions(lines: Sequence[Line]) -> str:
    """What each key asks for. Most servers do not show the model the schema."""

    def row(line: Line) -> str:
        if isinstance(line.field, Choice):
            wanted = f"one of {', '.join(line.field.options)}"
        elif isinstance(line.field, Number):
            wanted = "a decimal number from 0.0 to 1.0"
        else:
            wanted = f"at most {words(line.field.max_tokens)} words"
            wanted += f', beginning "{line.start}"' * bool(line.start)
        asked = " ".join(f"{line.above} {line.head}".split()).rstrip(":")
        return f'- "{line.field.name}": {asked} ({wanted})'

    return "\n".join(["Reply with a JSON object that has these keys, in this order:", *map(row, lines)])


def is_object(text: str) -> bool:
    return bool(_OPENS.match(text))


def read_object(text: str, lines: Sequence[Line], probabilities: Probabilities) -> dict[str, Field]:
    """The fields of a reply that `is_object`. It may be cut, or break its schema."""
    members = dict(_members(text))
    fields: dict[str, Field | None] = {}
    for line in lines:
        part = line.field
        if part.name not in members:
            continue
        value, at, is_whole = members[part.name]
        if isinstance(part, Text) and text[at] == '"':
            field = read_text(value, line, part, (0, len(value)), not is_whole)
            fields[part.name] = field and replace(field, cut=field.cut or len(value) == _longest(part))
        elif isinstance(part, Choice) and is_whole:
            chosen = read_choice(value, part, [(0, len(value))], is_alone=False).option
            odds = probabilities(part, at + (text[at] == '"')) if chosen == value else None
            fields[part.name] = Field(chosen, probabilities=odds) if chosen else None
        elif isinstance(part, Number) and is_whole:
            # The schema ends "1 in 4" and "1%" after their first character too.
            number = None if value == text[at] == "1" else read_probability(value)
            fields[part.name] = Field(number) if number else None
    return {name: field for name, field in fields.items() if field}


def _members(text: str) -> Iterator[tuple[str, tuple[str, int, bool]]]:
    """Each key, its value as text, where that starts, and whether it ended."""
    end = text.index("{") + 1
    closed = f'{text}"'
    while key := _KEY.match(text, end):
        try:
            name = _DECODER.decode(key[1])
            value, end = _DECODER.raw_decode(closed, key.end())
        except (ValueError, RecursionError):
            return
        is_string = isinstance(value, str)
        is_whole = end <= len(text) if is_string else text[end:].lstrip().startswith((",", "}"))
        written = value.encode(errors="replace").decode() if is_string else text[key.end() : end]
        if is_string or isinstance(value, int | float):
            yield name, (written, key.end(), is_whole)


def _longest(part: Text) -> int:
    return CHARACTERS_PER_TOKEN * part.max_tokens
