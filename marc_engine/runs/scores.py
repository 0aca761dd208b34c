"""A run's scores as columns."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from marc_engine.panel.verdict import implied_reasons
from marc_engine.questions.kinds import Accepted, AcceptedSet, f1_over_options, is_right
from marc_engine.runs.grades import judge_of
from marc_engine.runs.rows import FAILED, GRADING, NO_VOTE, unpack_grading


@dataclass(frozen=True)
class Decisions:
    """One answer for each question. A missing answer is None, and a missing confidence is NaN."""

    answer: NDArray[np.object_]
    confidence: NDArray[np.float64]
    correct: NDArray[np.bool_]
    """With model-judged grades. False with no answer, and with no gold."""
    f1: NDArray[np.float64] | None = None
    """Over options, and NaN but for labelled questions of the kind `several`. None with no such kind."""

    @classmethod
    def of(
        cls,
        answers: Collection[str | None],
        confidences: Collection[float | None],
        accepted: Sequence[Accepted],
    ) -> Self:
        correct = list(map(is_right, answers, accepted, strict=True))
        has_several = AcceptedSet in map(type, accepted)
        f1 = np.array([*map(f1_over_options, answers, accepted, strict=True)], float) if has_several else None
        return cls(np.array(answers, object), np.array(confidences, float), np.array(correct, bool), f1)


@dataclass(frozen=True)
class Scores:
    """One row for each finished question, failed ones too, in input order. Missing text is None."""

    id: NDArray[np.object_]
    file: NDArray[np.object_]
    hash: NDArray[np.object_]
    """Of all that the panel is given: it pairs the questions of two runs."""
    subject: NDArray[np.object_]
    gold: NDArray[np.object_]
    """In canonical form."""
    accepted: NDArray[np.object_]
    """The right answers, for `is_right`, with those that a judge accepted."""
    chance: NDArray[np.float64]
    """That a blind guess is right; NaN with no gold."""
    n_options: NDArray[np.int64]
    error: NDArray[np.object_]
    deferred: NDArray[np.bool_]
    votes: NDArray[np.object_]
    """A letter for each specialist, as in "AB-A", where "-" is no vote. Answers that agree have one."""
    verdict: Decisions
    configs: dict[str, Decisions]
    """Those of "c1" to "c4" that the run's mode computes."""
    answer_set: NDArray[np.object_] | None = None
    """Its letters, as one text. This and the next two are None for a table of answers."""
    reasons: NDArray[np.object_] | None = None
    """A tuple of names."""
    invocation: NDArray[np.int64] | None = None
    """Which of the run's invocations answered it, from 1."""
    kind: NDArray[np.object_] | None = None
    judge: NDArray[np.object_] | None = None
    """The model that graded the verdict, where that took one."""

    def __len__(self) -> int:
        return len(self.id)

    @property
    def unanimous(self) -> NDArray[np.bool_]:
        """Every specialist voted, and their answers agree."""
        return np.array([len(set(each or "")) == 1 and NO_VOTE not in each for each in self.votes], bool)


COLUMNS = (
    *("id", "name", "hash", "subject", "gold", *GRADING),
    *("error", "deferred", "votes", "answer", "confidence", "configs"),
    *("answer_set", "reasons", "sitting"),
)


def to_columns(rows: Iterable[Sequence[Any]]) -> Scores:
    """From rows of `COLUMNS`."""
    table = np.array(list(rows), object).reshape(-1, len(COLUMNS))
    column = dict(zip(COLUMNS, table.T, strict=True))
    gradings = list(map(lru_cache(256)(unpack_grading), *(column[name] for name in GRADING), strict=True))
    accepted, kinds = [each.accepted for each in gradings], [each.kind for each in gradings]
    configs: dict[str, tuple[list[Any], list[Any]]] = {}
    for row, text in enumerate(column["configs"]):
        for name, (answer, confidence) in json.loads(text or "{}").items():
            if name not in configs:
                configs[name] = [None] * len(table), [None] * len(table)
            configs[name][0][row], configs[name][1][row] = answer, confidence
    return Scores(
        id=column["id"],
        file=column["name"],
        hash=column["hash"],
        subject=column["subject"],
        gold=column["gold"],
        accepted=np.fromiter(accepted, object, len(table)),
        chance=np.array([each.chance if each.accepted else np.nan for each in gradings], np.float64),
        n_options=column["n_options"].astype(np.int64),
        error=column["error"],
        deferred=column["deferred"].astype(bool),
        votes=column["votes"],
        verdict=Decisions.of(column["answer"], column["confidence"], accepted),
        configs={name: Decisions.of(*configs[name], accepted) for name in sorted(configs)},
        answer_set=column["answer_set"],
        reasons=np.fromiter(
            map(_reasons, *(column[name] for name in _BEHIND_REASONS), strict=True), object, len(table)
        ),
        invocation=column["sitting"].astype(np.int64),
        kind=np.array(kinds, object),
        judge=np.array(
            [*map(judge_of, column["answer"], (each.grades for each in gradings), strict=True)], object
        ),
    )


_BEHIND_REASONS = ("reasons", "error", "deferred", "answer", "confidence")


def _reasons(names: str | None, error: str | None, *stored: Any) -> tuple[str, ...]:
    if error is not None:
        return FAILED
    if names is None:
        return implied_reasons(dict(zip(_BEHIND_REASONS[2:], stored, strict=True)))
    return tuple(names.split())
