"""The one type that every question file becomes."""

import re
from dataclasses import dataclass
from string import ascii_uppercase as LETTERS

from marc_engine.errors import InputError

MAX_OPTIONS = len(LETTERS)
MAX_CHARACTERS = 1_000_000
"""Of a question and its options together."""
_SURROGATE = re.compile("[\ud800-\udfff]")
_LETTERS = tuple(LETTERS)


def check_options(options: tuple[str, ...]) -> None:
    if not 2 <= len(options) <= MAX_OPTIONS:
        raise InputError(f"a question needs 2 to {MAX_OPTIONS} options, and this one has {len(options)}")
    if not all(options):
        raise InputError(f"option {LETTERS[options.index('')]} is empty")


@dataclass(frozen=True, slots=True)
class Question:
    """A multiple-choice question. Its options are lettered A, B, ... by position.

    >>> question = Question("1", "Which is a vitamin?", ("Niacin", "Iron", "Niacin"), gold="C")
    >>> question.is_right("A"), question.is_right("B"), question.canonical("C")
    (True, False, 'A')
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

    def canonical(self, letter: str | None) -> str | None:
        """The first letter whose option reads as `letter`'s does; None if it names no option."""
        if letter is None or letter not in self.letters:
            return None
        return LETTERS[self.options.index(self.options[LETTERS.index(letter)])]

    def is_right(self, letter: str | None) -> bool | None:
        """Whether `letter` names the gold option or a duplicate of it; None if there is no gold."""
        return None if self.gold is None else self.canonical(letter) == self.canonical(self.gold)
