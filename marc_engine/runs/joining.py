"""Runs of different models on the same questions, read as the run of one panel."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from marc_engine.errors import InputError
from marc_engine.llm.identity import members_of, same_model
from marc_engine.panel import Scoring, Verdict
from marc_engine.panel.calibrator import other_settings
from marc_engine.panel.scoring import conclude
from marc_engine.questions import Question
from marc_engine.questions.kinds import Accepted
from marc_engine.runs.reader import Run


class Answered(NamedTuple):
    hash: str
    question: Question
    verdict: Verdict
    accepted: Accepted
    """With the short texts that a judge accepted."""
    judge: str | None = None


def require_joinable(runs: Sequence[Run]) -> None:
    """Refuses runs that one panel of their models would not have made."""
    if not runs:
        raise InputError("there is no run to calibrate on")
    for one, other in combinations(runs, 2):
        if found := other_settings(one.settings, other.settings):
            raise InputError(
                f"unlike {other.path}, {one.path} was made with {found[0]}: "
                "a panel's models share their settings"
            )
        if one.recipe["mode"] == "auto":
            raise InputError("in auto mode a panel's models decide together whether to reason: make one run")
        for model in members_of(one.recipe):
            if any(same_model(model, each) for each in members_of(other.recipe)):
                raise InputError(f"{one.path} and {other.path} both have the model {model['model']}")


def joined(runs: Sequence[Iterable[Answered]], scoring: Scoring) -> Iterator[Answered]:
    """Each question that all the runs have, with the verdict of all their specialists."""
    others = [{each.hash: each for each in run} for run in runs[1:]]
    for first in runs[0]:
        hash, question, verdict, accepted, _ = first
        if not all(hash in each for each in others):
            continue
        if question.kind != "choice":
            raise InputError(
                f"a panel's models group their answers to a question of the kind {question.kind} together: "
                "make one run of them all"
            )
        parts = [first, *(each[hash] for each in others)]
        if any(each.accepted != accepted for each in parts):
            raise InputError(f"the runs disagree on the gold answer of question {question.id}")
        panel = [
            replace(each, model=f"{number} {each.model}")
            for number, part in enumerate(parts)
            for each in part.verdict.specialists
        ]
        yield Answered(hash, question, conclude(panel, question, verdict.mode, scoring), accepted)
