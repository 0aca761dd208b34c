"""The one type that every question becomes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase as LETTERS
from typing import Self

from marc_engine.errors import InputError, PromptTooLongError
from marc_engine.questions.forms import write_quantity
from marc_engine.questions.kinds import KINDS, Accepted, is_right, kind_named, letters_for
from marc_engine.questions.listings import asks_for_several

MAX_CHARACTERS = 1_000_000
"""Of a question and its options together."""
_SURROGATE = re.compile("[\ud800-\udfff]")
_LETTERS = tuple(LETTERS)


@dataclass(frozen=True, slots=True)
class Question:
    """A question of any kind. Its options, if it has any, are lettered A, B, ... by position.

    An answer is always a string in canonical form: `B`, `AC`, `25.2 mL/min` or `Pulmonary embolism`.

    Args:
        id: Names it within its file.
        question: Its text, without the options.
        options: The texts of 2 to 26 options, or none for a number or a text.
        gold: By kind, the right option's letter, a tuple of letters, a number, or a tuple of accepted
            texts. With None, the question is answered and not scored.
        subject: What a run selects and a report groups by.
        kind: `choice`, `several`, `number` or `text`.
        unit: The unit that a number is asked in.
        limits: The lowest and highest right number. Like `gold`, they are never shown to the model.
        tolerance: The relative difference within which numbers agree and, without `limits`, are right.
            With None it is 5%, but two whole numbers under 100 must be equal.
        images: The bytes of image files.

    >>> question = Question("1", "Which is a vitamin?", ("Niacin", "Iron", "Niacin"), gold="C")
    >>> question.is_right("A"), question.is_right("B")
    (True, False)
    >>> question = Question("2", "What is the clearance?", gold=25.2, kind="number", unit="mL/min")
    >>> question.canonical("about 26.0 ml/min."), question.is_right("26"), question.is_right("27")
    ('26 ml/min', True, False)
    """

    id: str
    question: str
    options: tuple[str, ...] = ()
    gold: str | tuple[str, ...] | float | None = None
    subject: str | None = None
    kind: str = "choice"
    unit: str | None = None
    limits: tuple[float, float] | None = None
    tolerance: float | None = None
    images: tuple[bytes, ...] = ()

    def __post_init__(self) -> None:
        if not self.question or self.question.isspace():
            raise InputError("the question is empty")
        kind_named(self.kind).check(self)
        if self.kind != "number" and not (self.unit is self.limits is self.tolerance is None):
            raise InputError(f"a unit, limits or a tolerance go with the kind number, not {self.kind}")
        text = self.question + "".join(self.options)
        if len(text) > MAX_CHARACTERS:
            raise PromptTooLongError(
                f"the question and its options are over {MAX_CHARACTERS:,} characters long"
            )
        text += f"{self.id}{self.subject}{self.unit}"
        if isinstance(self.gold, tuple):
            text += "".join(self.gold)
        if not text.isascii() and _SURROGATE.search(text):
            raise InputError("the text holds half of a character (a lone surrogate)")

    @classmethod
    def of(
        cls,
        text: str,
        options: Sequence[str] | None = None,
        subject: str | None = None,
        *,
        kind: str | None = None,
        unit: str | None = None,
        tolerance: float | None = None,
        images: Sequence[bytes] = (),
    ) -> Self:
        """A question that comes from a caller and not from a file, so its types are checked too.

        With no `kind`, one with options is `choice`, or `several` if it says "select all that apply".
        One with none is `number` with a unit or a tolerance, and else `text`.
        """
        if not isinstance(text, str) or not text.strip():
            raise InputError("the question must be text that is not empty")
        options = () if options is None else options
        if not isinstance(options, Sequence) or isinstance(options, str):
            raise InputError(f"the options must be a list of texts, not a {type(options).__name__}")
        for letter, option in zip(letters_for(len(options)) if options else (), options, strict=True):
            if not isinstance(option, str) or not option.strip():
                raise InputError(f"option {letter} must be text that is not empty, not {option!r}")
        if not isinstance(images, Sequence) or not all(isinstance(each, bytes) for each in images):
            raise InputError("the images must be a list, with the bytes of an image file for each")
        if kind is None and options:
            kind = "several" if asks_for_several(text) else "choice"
        elif kind is None:
            kind = "text" if unit is None and tolerance is None else "number"
        return cls("", text, tuple(options), None, subject, kind, unit, None, tolerance, tuple(images))

    @property
    def letters(self) -> tuple[str, ...]:
        return _LETTERS[: len(self.options)]

    @property
    def has_images(self) -> bool:
        return bool(self.images)

    @property
    def gold_answer(self) -> str | None:
        """The gold answer in canonical form; of several accepted texts, the first."""
        if isinstance(self.gold, tuple):
            return self.gold[0] if self.kind == "text" else "".join(sorted(set(self.gold)))
        return write_quantity(self.gold, self.unit) if isinstance(self.gold, int | float) else self.gold

    @property
    def accepted(self) -> Accepted:
        """The right answers, for `is_right`. Empty if there is no gold answer."""
        return () if self.gold is None else KINDS[self.kind].accepted(self, self.gold)

    @property
    def chance(self) -> float:
        """The probability that a blind guess is right."""
        return KINDS[self.kind].chance(self)

    def canonical(self, written: str) -> str | None:
        """An answer as somebody wrote it, in canonical form; None if it cannot be read."""
        return KINDS[self.kind].canonical(self, written)

    def agree(self, a: str, b: str) -> bool:
        """Whether two canonical answers are the same but for duplicate options, tolerance or spelling."""
        return KINDS[self.kind].agree(self, a, b)

    def is_right(self, answer: str | None) -> bool | None:
        """Whether a canonical answer is right; None if there is no gold answer."""
        return is_right(answer, self.accepted)
