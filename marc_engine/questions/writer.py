"""A question as a row of a question file."""

from typing import Any

from marc_engine.questions.image_files import data_url
from marc_engine.questions.question import Question

_ALWAYS = ("id", "question", "options", "gold", "subject", "kind")
_WHERE_GIVEN = ("unit", "limits", "tolerance")


def question_to_json(question: Question) -> dict[str, Any]:
    """`read_questions` reads it back. Images become data URLs."""
    row = {name: getattr(question, name) for name in _ALWAYS}
    row |= {name: value for name in _WHERE_GIVEN if (value := getattr(question, name)) is not None}
    return row | ({"images": [*map(data_url, question.images)]} if question.images else {})
