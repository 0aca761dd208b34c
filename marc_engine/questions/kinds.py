"""The kinds of question: an answer's canonical form, when two agree, which are right, and chance."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from string import ascii_uppercase as LETTERS
from typing import TYPE_CHECKING, Any, Protocol

from marc_engine.errors import InputError
from marc_engine.questions.forms import in_unit, read_quantity, text_form, write_quantity
from marc_engine.questions.units import same_unit

if TYPE_CHECKING:
    from marc_engine.questions.question import Question

MAX_OPTIONS = len(LETTERS)
TOLERANCE = 0.05
"""The relative tolerance of a number, where none is stated."""
_ROUNDING = 1e-12
_LETTERS = tuple(LETTERS)
# Joining words, and an option's text in parentheses after its letter. "(A)" and "(A, C)" hold letters.
_AROUND_LETTERS = re.compile(r"\b(?:and|AND|et|und|[Oo]ptions?)\b|(?<=\b[A-Z]) ?\((?![A-Z]\))[^()]*\)")
_LISTED = re.compile(
    r"(?:[a-z ]+ which (?:is|are) )?(?i:(?:all|both|only|of|the|letters?) )*"
    r"([A-Z](?: [A-Z])*)\b(?!.*\b[A-Z]\b)"
)
_NO_LIST = re.compile(r"\b[A-Z] ?[-\u2013] ?[A-Z]\b|^\W*A (?!(?:and|et|und|is|as|because|only)\b)[a-z]{2}")
"""A range, or the article."""
_MARKUP = re.compile(r"^[\s:]+|\*\*|^\*|\*\.?$|[`${}]|\\(?:boxed|text(?:bf)?|mathrm|[][()])|\\(?=%)")
_AROUND_RESULT = re.compile(r"^(?![^=≈]*(?:, |\([a-z]+ [=≈])).*[^<>!][=≈]| out of \d.*")
"""The arithmetic before a result, and the scale after a score."""
_LATEX_SPACE = re.compile(r"\\[ ,;]")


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
    texts = [" ".join(text.split()) for text in options]
    right = texts[LETTERS.index(gold)]
    if texts.count(right) == 1:
        return (gold,)
    return tuple(letter for letter, text in zip(LETTERS, texts, strict=False) if text == right)


def with_options(answer: str, options: Sequence[str]) -> str:
    """An answer as a person reads it: "A. Iron; C. Zinc" for "AC". With no options, it is its own text."""
    return "; ".join(f"{each}. {options[LETTERS.index(each)]}" for each in answer) if options else answer


def check_options(options: tuple[str, ...]) -> None:
    if not 2 <= len(options) <= MAX_OPTIONS:
        raise InputError(f"a question needs 2 to {MAX_OPTIONS} options, and this one has {len(options)}")
    if not all(options):
        raise InputError(f"option {LETTERS[options.index('')]} is empty")


class Accepted(Protocol):
    """A question's right answers: `answer in accepted`. For `choice`, and with no gold answer, a tuple."""

    def __contains__(self, answer: Any, /) -> bool: ...

    def __iter__(self) -> Iterator[str]:
        """Those that are written down, of all that are right."""


def is_right(answer: str | None, accepted: Accepted) -> bool | None:
    """Whether `answer` is among the `accepted` ones. No answer is a wrong one; with none accepted, None."""
    return answer is not None and answer in accepted if accepted else None


@dataclass(frozen=True, slots=True)
class AcceptedSet:
    """`firsts` holds, for each option, the letter of the first one with the same text."""

    gold: str
    firsts: str

    def __contains__(self, answer: str) -> bool:
        return self.f1(answer) == 1

    def __iter__(self) -> Iterator[str]:
        yield self.gold

    def f1(self, answer: str | None) -> float:
        """Over options, with duplicates counted once. No answer scores 0."""
        same = dict(zip(LETTERS, self.firsts, strict=False))
        chosen, right = ({same.get(each, each) for each in letters} for letters in (answer or "", self.gold))
        return 2 * len(chosen & right) / (len(chosen) + len(right))


@dataclass(frozen=True, slots=True)
class AcceptedRange:
    gold: float
    low: float
    high: float
    unit: str | None

    def __iter__(self) -> Iterator[str]:
        yield write_quantity(self.gold, self.unit)

    def __contains__(self, answer: str) -> bool:
        found = read_quantity(answer)
        return found is not None and self.low <= found[0] <= self.high and same_unit(found[1], self.unit)


@dataclass(frozen=True, slots=True)
class AcceptedTexts:
    texts: tuple[str, ...]
    judged: tuple[str, ...] = ()
    """Answers that a model took to mean the same."""

    def __contains__(self, answer: str) -> bool:
        return text_form(answer) in map(text_form, self.texts + self.judged)

    def __iter__(self) -> Iterator[str]:
        return iter(self.texts)


def f1_over_options(answer: str | None, accepted: Accepted) -> float | None:
    """None unless the kind is `several`, and there is a gold answer."""
    return accepted.f1(answer) if isinstance(accepted, AcceptedSet) else None


class Kind(Protocol):
    """What `Question` asks of its kind. `accepted` is asked only where there is a gold answer."""

    def check(self, question: "Question") -> None: ...
    def canonical(self, question: "Question", written: str) -> str | None: ...
    def agree(self, question: "Question", a: str, b: str) -> bool: ...
    def accepted(self, question: "Question", gold: Any) -> Accepted: ...
    def chance(self, question: "Question") -> float: ...


class OneOption:
    def check(self, question: "Question") -> None:
        check_options(question.options)
        if question.gold is not None and question.gold not in _LETTERS[: len(question.options)]:
            raise InputError(f"the answer is {question.gold}, but the options end at {question.letters[-1]}")

    def canonical(self, question: "Question", written: str) -> str | None:
        letter = written.strip(" \t\n()[].*").upper()
        return letter if letter in question.letters else None

    def agree(self, question: "Question", a: str, b: str) -> bool:
        same = first_letters(question.options)
        return {same[each] for each in a} == {same[each] for each in b}

    def accepted(self, question: "Question", gold: Any) -> Accepted:
        return accepted_answers(question.options, gold)

    def chance(self, question: "Question") -> float:
        right = accepted_answers(question.options, question.gold_answer)
        return max(len(right), 1) / len(question.options)


class SeveralOptions(OneOption):
    def check(self, question: "Question") -> None:
        check_options(question.options)
        gold, letters = question.gold, question.letters
        if gold is not None and not (isinstance(gold, tuple) and gold and set(gold) <= set(letters)):
            raise InputError(f"the answer must be a tuple of letters from A to {letters[-1]}, not {gold!r}")

    def canonical(self, question: "Question", written: str) -> str | None:
        """The letters at its start, or after "which is". Any other letter leaves it unreadable."""
        if _NO_LIST.search(written):
            return None
        text = " ".join(re.findall(r"\w+", _AROUND_LETTERS.sub(" ", written)))
        if all(len(word) == 1 or word.isupper() for word in text.split()):  # "bad" is no B, A and D
            listed = text.upper()
        elif found := _LISTED.match(text):
            listed = found[1]
        else:
            return None
        chosen = set(listed.replace(" ", ""))
        return "".join(sorted(chosen)) if chosen and chosen <= set(question.letters) else None

    def accepted(self, question: "Question", gold: Any) -> Accepted:
        return AcceptedSet("".join(sorted(set(gold))), "".join(first_letters(question.options).values()))

    def chance(self, question: "Question") -> float:
        """Of guessing one among the sets that are not empty."""
        return 1 / ((1 << len(set(first_letters(question.options).values()))) - 1)


class Quantity:
    def check(self, question: "Question") -> None:
        _check_no_options(question)
        check_tolerance(question.tolerance)
        gold, limits = question.gold, question.limits
        if gold is not None and not _is_number(gold):
            raise InputError(f"the answer must be a finite number, not {gold!r}")
        if limits is not None and not (
            len(limits) == 2 and all(map(_is_number, limits)) and limits[0] <= limits[1]
        ):
            raise InputError(f"the limits must be two finite numbers, the lower first, not {limits!r}")
        if question.unit is not None and not (isinstance(question.unit, str) and len(question.unit) <= 40):
            raise InputError("the unit must be text of at most 40 characters")

    def canonical(self, question: "Question", written: str) -> str | None:
        text = _MARKUP.sub("", _LATEX_SPACE.sub(" ", written))
        text = _AROUND_RESULT.sub("", text).strip()
        if question.unit and text.endswith(question.unit):  # it may look like a second number: 10^9/L
            found = read_quantity(text.removesuffix(question.unit))
            if found and not found[1]:
                return write_quantity(found[0], question.unit if _reads_back(question.unit) else None)
        found = read_quantity(text)
        return found and write_quantity(*in_unit(found, question.unit))

    def agree(self, question: "Question", a: str, b: str) -> bool:
        first, second = read_quantity(a), read_quantity(b)
        if first is None or second is None or not same_unit(first[1], second[1]):
            return False
        if question.tolerance is None and _is_score(first[0]) and _is_score(second[0]):
            return first[0] == second[0]
        tolerance = TOLERANCE if question.tolerance is None else question.tolerance
        return math.isclose(first[0], second[0], rel_tol=tolerance + _ROUNDING)

    def accepted(self, question: "Question", gold: Any) -> Accepted:
        if question.limits:
            return AcceptedRange(gold, *question.limits, question.unit)
        margin = abs(gold) * ((TOLERANCE if question.tolerance is None else question.tolerance) + _ROUNDING)
        if question.tolerance is None and _is_score(gold):
            margin = min(margin, 0.5)
        return AcceptedRange(gold, gold - margin, gold + margin, question.unit)

    def chance(self, question: "Question") -> float:
        return 0.0


class ShortText:
    def check(self, question: "Question") -> None:
        _check_no_options(question)
        gold = question.gold
        if gold is not None and not (
            isinstance(gold, tuple) and gold and all(isinstance(each, str) and each.strip() for each in gold)
        ):
            raise InputError(f"the answer must be a tuple of accepted texts, none empty, not {gold!r}")

    def canonical(self, question: "Question", written: str) -> str | None:
        text = " ".join(written.split()).lstrip('"“*` ').rstrip('"”*`. ')
        return text if any(map(str.isalnum, text)) else None

    def agree(self, question: "Question", a: str, b: str) -> bool:
        return text_form(a) == text_form(b)

    def accepted(self, question: "Question", gold: Any) -> Accepted:
        return AcceptedTexts(gold)

    def chance(self, question: "Question") -> float:
        return 0.0


KINDS: dict[str, Kind] = {
    "choice": OneOption(),
    "several": SeveralOptions(),
    "number": Quantity(),
    "text": ShortText(),
}


def kind_named(name: Any) -> Kind:
    try:
        return KINDS[name]
    except (KeyError, TypeError):
        raise InputError(f"the kind of question must be one of {', '.join(KINDS)}, not {name!r}") from None


def check_tolerance(tolerance: Any) -> None:
    if tolerance is not None and not (_is_number(tolerance) and 0 <= tolerance < 1):
        raise InputError(f"the tolerance must be from 0 to under 1, as 0.05 is for 5%, not {tolerance!r}")


def _check_no_options(question: "Question") -> None:
    if question.options:
        raise InputError(f"a question of the kind {question.kind} takes no options")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


def _is_score(value: float) -> bool:
    """A whole number under 100, where the next one is another answer."""
    return abs(value) < 100 and value == int(value)


def _reads_back(unit: str) -> bool:
    return read_quantity(f"1 {unit}") == (1, unit)
