"""A run's scores as columns."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marc_engine.panel.verdict import implied_reasons
from marc_engine.questions.question import is_right
from marc_engine.runs.rows import FAILED, NO_VOTE


@dataclass(frozen=True)
class Decisions:
    """One answer for each question. A missing answer is None, and a missing confidence is NaN."""

    answer: NDArray[np.object_]
    confidence: NDArray[np.float64]
    correct: NDArray[np.bool_]
    """An option equal to the gold one is right too. False with no answer, and with no gold."""


@dataclass(frozen=True)
class Scores:
    """One row for each finished question, failed ones too, in input order. Missing text is None."""

    id: NDArray[np.object_]
    file: NDArray[np.object_]
    hash: NDArray[np.object_]
    """Of the question and its options: it pairs the questions of two runs."""
    subject: NDArray[np.object_]
    gold: NDArray[np.object_]
    accepted: NDArray[np.object_]
    """A tuple of the right answers: the gold one, and any option equal to it."""
    chance: NDArray[np.float64]
    """The share of the options that are right; NaN with no gold."""
    n_options: NDArray[np.int64]
    error: NDArray[np.object_]
    deferred: NDArray[np.bool_]
    votes: NDArray[np.object_]
    """A letter for each specialist, as in "AB-A", where "-" is no vote. Equal options have one letter."""
    verdict: Decisions
    configs: dict[str, Decisions]
    """Those of "c1" to "c4" that the run's mode computes."""
    answer_set: NDArray[np.object_] | None = None
    """Its letters, as one text. This and the next two are None for a table of answers."""
    reasons: NDArray[np.object_] | None = None
    """A tuple of names."""
    invocation: NDArray[np.int64] | None = None
    """Which of the run's invocations answered it, from 1."""

    def __len__(self) -> int:
        return len(self.id)

    @property
    def unanimous(self) -> NDArray[np.bool_]:
        """Every specialist voted, and for the same option."""
        return np.array([len(set(each or "")) == 1 and NO_VOTE not in each for each in self.votes], bool)


COLUMNS = (
    *("id", "name", "hash", "subject", "gold", "accepted", "n_options"),
    *("error", "deferred", "votes", "answer", "confidence", "configs"),
    *("answer_set", "reasons", "sitting"),
)


def to_columns(rows: Iterable[Sequence[Any]]) -> Scores:
    """From rows of `COLUMNS`."""
    table = np.array(list(rows), object).reshape(-1, len(COLUMNS))
    column = dict(zip(COLUMNS, table.T, strict=True))
    accepted = [tuple(letters or ()) for letters in column["accepted"]]

    def decisions(answers: Collection[str | None], confidences: Collection[float | None]) -> Decisions:
        correct = list(map(is_right, answers, accepted, strict=True))
        return Decisions(np.array(answers, object), np.array(confidences, float), np.array(correct, bool))

    configs: dict[str, tuple[list[Any], list[Any]]] = {}
    for row, text in enumerate(column["configs"]):
        for name, (answer, confidence) in json.loads(text or "{}").items():
            if name not in configs:
                configs[name] = [None] * len(table), [None] * len(table)
            configs[name][0][row], configs[name][1][row] = answer, confidence
    n_options = column["n_options"].astype(np.int64)
    return Scores(
        id=column["id"],
        file=column["name"],
        hash=column["hash"],
        subject=column["subject"],
        gold=column["gold"],
        accepted=np.fromiter(accepted, object, len(table)),
        chance=np.array([len(right) or np.nan for right in accepted]) / n_options,
        n_options=n_options,
        error=column["error"],
        deferred=column["deferred"].astype(bool),
        votes=column["votes"],
        verdict=decisions(column["answer"], column["confidence"]),
        configs={name: decisions(*configs[name]) for name in sorted(configs)},
        answer_set=column["answer_set"],
        reasons=np.fromiter(
            map(_reasons, *(column[name] for name in _BEHIND_REASONS), strict=True), object, len(table)
        ),
        invocation=column["sitting"].astype(np.int64),
    )


_BEHIND_REASONS = ("reasons", "error", "deferred", "answer", "confidence")


def _reasons(names: str | None, error: str | None, *stored: Any) -> tuple[str, ...]:
    if error is not None:
        return FAILED
    if names is None:
        return implied_reasons(dict(zip(_BEHIND_REASONS[2:], stored, strict=True)))
    return tuple(names.split())
