"""Worked examples, which stand in the system text of the calls that answer, so all questions share them."""

from collections.abc import Sequence
from itertools import islice
from numbers import Integral
from os import PathLike
from string import ascii_uppercase as LETTERS
from typing import NamedTuple

from marc_engine.errors import InputError
from marc_engine.questions import Question, read_questions

_UNIT_LINE = "\nGive the answer in "


class Shot(NamedTuple):
    question: str
    options: str
    answer: str


def load_shots(source: str | PathLike[str] | Sequence[Sequence[str]] | None, count: int) -> tuple[Shot, ...]:
    """The first `count` labelled questions of a file. `source` may also be shots, as a run stores them."""
    if not isinstance(count, Integral) or count < 0:
        raise InputError(f"shots must be a whole number, 0 or more, not {count!r}")
    if not source or not count:
        if source or count:
            raise InputError("worked examples need both a count and a file: --shots N --examples FILE")
        return ()
    if isinstance(source, str | PathLike):
        usable = (
            each
            for each in read_questions(source)
            if isinstance(each, Question) and each.gold is not None and not each.images
        )
        try:
            shots = tuple(
                Shot(stem(each), listed(each.options), _written(each)) for each in islice(usable, count)
            )
        except InputError as error:
            raise InputError(
                f"{error}. Flags do not apply to --examples: give it the output of `marc questions`"
            ) from None
    else:
        shots = tuple(Shot(*each) for each in source[:count])
    if len(shots) < count:
        raise InputError(f"the examples hold {len(shots)} labelled questions with no image, and not {count}")
    return shots


def require_unseen(question: Question, shots: Sequence[Shot]) -> None:
    """Refuses a question that the examples answer, with its options in any order or absent."""
    if not shots:
        return
    words, options = _gist(question.question, listed(question.options))
    for its_words, its_options in (_gist(*each[:2]) for each in shots):
        if words == its_words and (options == its_options or not options or not its_options):
            raise InputError("this question is one of the worked examples: take them from another file")


def preamble(shots: Sequence[Shot]) -> str:
    blocks = (
        f"Question: {question}\n\n" + (f"Options:\n{options}\n\n" if options else "") + f"Answer: {answer}"
        for question, options, answer in shots
    )
    return "\n\n".join(["Examples of questions, with their right answers:", *blocks]) if shots else ""


def stem(question: Question) -> str:
    """The question as the model reads it."""
    return f"{question.question}{_UNIT_LINE}{question.unit}." if question.unit else question.question


def listed(options: Sequence[str]) -> str:
    return "\n".join(f"{letter}. {text}" for letter, text in zip(LETTERS, options, strict=False))


def _written(question: Question) -> str:
    """The gold answer, as a specialist would write it."""
    answer = question.gold_answer or ""
    return ", ".join(answer) if question.kind == "several" else answer


def _gist(question: str, options: str) -> tuple[list[str], set[str]]:
    words = question.partition(_UNIT_LINE)[0].casefold().rstrip(" \n?.:").split()
    return words, {line[3:].casefold() for line in options.splitlines()}
