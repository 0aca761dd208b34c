"""What a run's files held that its scores do not show."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self


def likeness(question: str, options: Iterable[str]) -> tuple[str, frozenset[str]]:
    """Equal for questions that repeat each other. The set holds the distinct options."""
    return " ".join(question.split()).casefold(), frozenset(" ".join(each.split()) for each in options)


@dataclass(frozen=True)
class InputCounts:
    """A count is None where the version that read the files did not record it.

    Args:
        skipped_rows: Rows of the files that were reported, and not asked.
        with_images: Those of them that have an image.
        repeated_options: Questions of the run that have an option twice.
        repeated_questions: Questions of the run that repeat another, but for spacing, the letter case of
            the question and the order of the options.

    >>> print(InputCounts(3, 2, 1, 0))
    3 broken rows skipped (2 with an image), 1 question with a repeated option
    """

    skipped_rows: int | None = None
    with_images: int | None = None
    repeated_options: int | None = None
    repeated_questions: int | None = None

    @classmethod
    def of(cls, registration: Mapping[str, Any]) -> Self:
        """From the fact that a run stores."""
        return cls(registration["broken"], **registration.get("counts", {}))

    def __str__(self) -> str:
        images = f" ({self.with_images:,} with an image)" if self.with_images else ""
        phrases = [
            (self.skipped_rows, "broken row{s} skipped" + images),
            (self.repeated_options, "question{s} with a repeated option"),
            (self.repeated_questions, "repeated question{s}"),
        ]
        return ", ".join(f"{n:,} {phrase.format(s='s' * (n > 1))}" for n, phrase in phrases if n)
