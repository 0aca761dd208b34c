"""Language models, local and remote. These names import no torch; `llm.factory.Model` loads one."""

from marc_engine.defaults import DEFAULT_MODEL
from marc_engine.llm.formats import Choice, Field, Format, Json, Number, Text
from marc_engine.llm.generator import (
    Completion,
    Generator,
    LocalGenerator,
    Message,
    NamedGenerator,
    TokenLogprobs,
)
from marc_engine.llm.sampling import Sampling

__all__ = [
    "DEFAULT_MODEL",
    "Choice",
    "Completion",
    "Field",
    "Format",
    "Generator",
    "Json",
    "LocalGenerator",
    "Message",
    "NamedGenerator",
    "Number",
    "Sampling",
    "Text",
    "TokenLogprobs",
]
