"""How far two cases are apart, where no id says whether one is a correction of the other."""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Self

from marc_engine.cases.case import Case

ALIKE = 0.8
"""The share of their letters that two spellings of a word have in common."""
_WORDS = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d]+|[<>+]")


@dataclass(frozen=True)
class Likeness:
    """Of the parts that both cases state: the patient's details, each clinical field and each examination."""

    same: tuple[str, ...]
    """Those that differ in spelling at most."""
    edited: tuple[str, ...]
    """Texts that have at least half of their words in common."""
    replaced: tuple[str, ...]

    @classmethod
    def of(cls, one: Case, other: Case) -> Self:
        mine, theirs = _parts(one), _parts(other)
        same, edited, replaced = [], [], []
        for name in (name for name in mine if name in theirs):
            first, second = mine[name], theirs[name]
            if len(first) == len(second) and all(map(_same_word, first, second, strict=True)):
                same.append(name)
            elif 2 * len({*first} & {*second}) >= max(len({*first}), len({*second})):
                edited.append(name)
            else:
                replaced.append(name)
        return cls(tuple(same), tuple(edited), tuple(replaced))

    @property
    def changed(self) -> tuple[str, ...]:
        return (*self.edited, *self.replaced)

    @property
    def respelled(self) -> bool:
        return "examination 0" in self.same and not self.changed

    @property
    def corrected(self) -> bool:
        """Enough is left to say that it is one case: the age, or else all but a part of one field."""
        if len(self.changed) > 1:
            return "age" in self.same and not {"patient", "date", "sex"} & {*self.changed}
        return bool(self.edited or {*self.same} - {"sex"})


def _parts(case: Case) -> dict[str, list[str]]:
    details = {"patient": case.patient and case.patient.casefold(), "date": case.date and case.date[:10]}
    details |= {"age": None if case.age is None else f"{case.age:g}", "sex": case.sex}
    texts = {"request": case.request} | {f"clinical {name}": text for name, text in case.clinical.items()}
    parts = {name: [value] for name, value in details.items() if value}
    parts |= {name: _WORDS.findall(text.casefold()) for name, text in texts.items() if text}
    for position, each in enumerate(case.examinations):
        words = _WORDS.findall(f"{each.finding or ''} {each.text or ''}".casefold())
        parts[f"examination {position}"] = [*words, *(Path(name).name for name in each.files)]
    return parts


def _same_word(one: str, other: str) -> bool:
    """A number has one spelling, and "abnormal" is none of "normal"."""
    return one == other or (
        one.isalpha()
        and other.isalpha()
        and one[0] == other[0]
        and SequenceMatcher(None, one[:40], other[:40]).ratio() >= ALIKE
    )
