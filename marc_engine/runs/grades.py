"""Grades of short texts that match no accepted text, and so take a model to judge."""

from typing import NamedTuple

from marc_engine.coroutines import together
from marc_engine.llm.generator import Generator
from marc_engine.panel.meaning import same_meaning
from marc_engine.panel.signals import groups
from marc_engine.panel.verdict import Verdict
from marc_engine.questions import Question
from marc_engine.questions.kinds import Accepted, AcceptedTexts


class Grades(NamedTuple):
    judge: str
    """The model's name."""
    answers: dict[str, bool]
    """For each that it was shown, whether it took that to mean the same as an accepted text."""


async def judge(model: Generator, name: str, question: Question, verdict: Verdict) -> Grades | None:
    """Of each group of the specialists' answers, so that a verdict which is scored anew has a grade too."""
    if not isinstance(accepted := question.accepted, AcceptedTexts):
        return None

    async def grade(answer: str) -> bool:
        for text in accepted.texts:
            if await same_meaning(model, answer, text):
                return True
        return False

    given = dict.fromkeys(groups(verdict, verdict.specialists).values())
    answers = [each for each in given if each not in accepted]
    return (
        Grades(name, dict(zip(answers, await together(*map(grade, answers)), strict=True)))
        if answers
        else None
    )


def with_grades(accepted: Accepted, grades: Grades | None) -> Accepted:
    """The accepted answers, and those that the judge took for the same."""
    if grades is None:
        return accepted
    return AcceptedTexts((*accepted,), tuple(answer for answer, is_same in grades.answers.items() if is_same))


def judge_of(answer: str | None, grades: Grades | None) -> str | None:
    """None if the answer's grade took no judge."""
    return grades.judge if grades and answer in grades.answers else None
