"""The one type that every question becomes, and the one grader of its answers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase as LETTERS
from typing import Self

from marc_engine.errors import InputError, PromptTooLongError

MAX_OPTIONS = len(LETTERS)
MAX_CHARACTERS = 1_000_000
"""Of a question and its options together."""
_SURROGATE = re.compile("[\ud800-\udfff]")
_LETTERS = tuple(LETTERS)


def letters_for(n_options: int) -> tuple[str, ...]:
    if not 2 <= n_options <= MAX_OPTIONS:
        raise InputError(f"a question needs 2 to {MAX_OPTIONS} options, not {n_options}")
    return _LETTERS[:n_options]


def first_letters(options: Sequence[str]) -> dict[str, str]:
    """Each option's letter, mapped to that of the first option with the same text.

    Spacing is ignored but case is not: `mg` and `Mg`, or `Aa` and `AA`, are different answers.
    """
    first: dict[str, str] = {}
    return {
        letter: first.setdefault(" ".join(text.split()), letter)
        for letter, text in zip(letters_for(len(options)), options, strict=True)
    }


def accepted_answers(options: Sequence[str], gold: str | None) -> tuple[str, ...]:
    """The gold letter, and those of the options with the same text. Empty if there is no gold answer."""
    if gold is None:
        return ()
    same = first_letters(options)
    return tuple(letter for letter, first in same.items() if first == same[gold])


def is_right(answer: str | None, accepted: tuple[str, ...]) -> bool | None:
    """Whether `answer` is among the `accepted` ones. No answer is a wrong one; with none accepted, None."""
    return answer in accepted if accepted else None


def check_options(options: tuple[str, ...]) -> None:
    if not 2 <= len(options) <= MAX_OPTIONS:
        raise InputError(f"a question needs 2 to {MAX_OPTIONS} options, and this one has {len(options)}")
    if not all(options):
        raise InputError(f"option {LETTERS[options.index('')]} is empty")


@dataclass(frozen=True, slots=True)
class Question:
    """A multiple-choice question. Its options are lettered A, B, ... by position.

    Args:
        id: Names it within its file.
        question: Its text, without the options.
        options: The texts of 2 to 26 options.
        gold: The right option's letter. With None, the question is answered and not scored.
        subject: What a run selects and a report groups by.

    >>> question = Question("1", "Which is a vitamin?", ("Niacin", "Iron", "Niacin"), gold="C")
    >>> question.is_right("A"), question.is_right("B")
    (True, False)
    """

    id: str
    question: str
    options: tuple[str, ...]
    gold: str | None = None
    subject: str | None = None

    def __post_init__(self) -> None:
        if not self.question or self.question.isspace():
            raise InputError("the question is empty")
        check_options(self.options)
        text = self.question + "".join(self.options)
        if len(text) > MAX_CHARACTERS:
            raise PromptTooLongError(
                f"the question and its options are over {MAX_CHARACTERS:,} characters long"
            )
        text += f"{self.id}{self.subject}"
        if not text.isascii() and _SURROGATE.search(text):
            raise InputError("the text holds half of a character (a lone surrogate)")
        if self.gold is not None and self.gold not in _LETTERS[: len(self.options)]:
            raise InputError(f"the answer is {self.gold}, but the options end at {self.letters[-1]}")

    @classmethod
    def of(cls, text: str, options: Sequence[str] | None, subject: str | None = None) -> Self:
        """A question that comes from a caller and not from a file, so its types are checked too."""
        if not isinstance(text, str) or not text.strip():
            raise InputError("the question must be text that is not empty")
        if not isinstance(options, Sequence) or isinstance(options, str):
            raise InputError(f"the options must be a list of texts, not a {type(options).__name__}")
        for letter, option in zip(letters_for(len(options)), options, strict=True):
            if not isinstance(option, str) or not option.strip():
                raise InputError(f"option {letter} must be text that is not empty, not {option!r}")
        return cls("", text, tuple(options), subject=subject)

    @property
    def accepted(self) -> tuple[str, ...]:
        return accepted_answers(self.options, self.gold)

    @property
    def letters(self) -> tuple[str, ...]:
        return _LETTERS[: len(self.options)]

    def is_right(self, letter: str | None) -> bool | None:
        """Whether `letter` names the gold option or a duplicate of it; None if there is no gold."""
        return is_right(letter, self.accepted)
