"""Whether the panel can take a question."""

from collections.abc import Sequence

from marc_engine.errors import InputError
from marc_engine.questions.question import letters_for


def check_question(question: str, options: Sequence[str]) -> tuple[str, ...]:
    """The options as a tuple, or an `InputError` if the panel cannot take this question."""
    if not isinstance(question, str) or not question.strip():
        raise InputError("the question must be text that is not empty")
    if not isinstance(options, Sequence) or isinstance(options, str):
        raise InputError(f"the options must be a list of texts, not a {type(options).__name__}")
    for letter, text in zip(letters_for(len(options)), options, strict=True):
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"option {letter} must be text that is not empty, not {text!r}")
    return tuple(options)
