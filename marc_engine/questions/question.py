"""The one type that every question file becomes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase as LETTERS

from marc_engine.errors import InputError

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


def check_options(options: tuple[str, ...]) -> None:
    if not 2 <= len(options) <= MAX_OPTIONS:
        raise InputError(f"a question needs 2 to {MAX_OPTIONS} options, and this one has {len(options)}")
    if not all(options):
        raise InputError(f"option {LETTERS[options.index('')]} is empty")


@dataclass(frozen=True, slots=True)
class Question:
    """A multiple-choice question. Its options are lettered A, B, ... by position.

    >>> question = Question("1", "Which is a vitamin?", ("Niacin", "Iron", "Niacin"), gold="C")
    >>> question.is_right("A"), question.is_right("B")
    (True, False)
    """

    id: str
    question: str
    options: tuple[str, ...]
    gold: str | None = None
    """The right option's letter. None for an unlabelled question, which is answered and not scored."""
    subject: str | None = None

    def __post_init__(self) -> None:
        if not self.question.strip():
            raise InputError("the question is empty")
        check_options(self.options)
        text = "".join((self.question, *self.options))
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"the question and its options are over {MAX_CHARACTERS:,} characters long")
        text += f"{self.id}{self.subject}"
        if not text.isascii() and _SURROGATE.search(text):
            raise InputError("the text holds half of a character (a lone surrogate)")
        if self.gold is not None and self.gold not in self.letters:
            raise InputError(f"the answer is {self.gold}, but the options end at {self.letters[-1]}")

    @property
    def letters(self) -> tuple[str, ...]:
        return _LETTERS[: len(self.options)]

    def is_right(self, letter: str | None) -> bool | None:
        """Whether `letter` names the gold option or a duplicate of it; None if there is no gold."""
        same = first_letters(self.options)
        return None if self.gold is None else same.get(letter or "") == same[self.gold]
