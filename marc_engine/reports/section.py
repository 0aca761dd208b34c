"""Everything that a report says about one set of questions: a whole source, one file, subject or kind."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from marc_engine.metrics.bootstrap import Difference
from marc_engine.reports.scorecard import Method, Rows, Scorecard, difference
from marc_engine.runs.scores import Decisions, Scores

STEPS = {
    ("c1", "c2"): "Verification",
    ("c1", "c3"): "Panel",
    ("c3", "c4"): "Verification of the panel",
    ("c1", "c4"): "Both",
}
"""The rows of the paper's Table 2."""


@dataclass(frozen=True)
class Counts:
    """`failed` and `unanswered` do not overlap. Both score as wrong, unless they are also `unlabelled`."""

    questions: int
    unlabelled: int
    failed: int
    unanswered: int
    no_confidence: int
    deferred: int
    panels: int
    unanimous: int

    @property
    def unanimous_share(self) -> float | None:
        return self.unanimous / self.panels if self.panels else None


@dataclass(frozen=True)
class ModelJudged:
    """The verdicts that match no accepted text, so that a model graded them."""

    judges: dict[str, int]
    """How many each one graded."""
    right: int
    accuracy_without: float
    """Of all the scored questions, were these all wrong."""

    @classmethod
    def of(cls, scores: Scores, rows: Rows) -> Self | None:
        """None if no judge graded any of the labelled `rows`."""
        if scores.judge is None or not (judged := present(scores.judge[rows])).any():
            return None
        correct = scores.verdict.correct[rows]
        judges = dict(Counter(scores.judge[rows[judged]]))
        return cls(judges, int(correct[judged].sum()), float((correct & ~judged).mean()))


@dataclass(frozen=True)
class Section:
    name: str
    counts: Counts
    verdict: Scorecard
    """On every labelled question."""
    configs: dict[str, Scorecard]
    """On the labelled questions for which each of them has a confidence."""
    missing: dict[str, int]
    """For each configuration, the labelled questions for which it has no confidence."""
    verdict_is: str | None
    """The configuration that the verdict repeats, if there is one."""
    ablation: dict[tuple[str, str], dict[str, Difference]]
    shared_verdict: Scorecard | None
    """The verdict on the questions of `configs`, unless it repeats one of them."""
    kinds: dict[str, int]
    """How many of its questions are of each."""
    judged: ModelJudged | None


class Sections:
    """Makes the sections of one source."""

    def __init__(self, scores: Scores, method: Method) -> None:
        self._scores, self._method = scores, method
        self._labelled, failed = present(scores.gold), present(scores.error)
        self._flags = {
            "unlabelled": ~self._labelled,
            "failed": failed,
            "unanswered": ~present(scores.verdict.answer) & ~failed,
            "no_confidence": np.isnan(scores.verdict.confidence),
            "deferred": scores.deferred,
            "panels": present(scores.votes) & ~failed,
            "unanimous": scores.unanimous & ~failed,
        }
        self._verdict_is = next(
            (name for name, each in reversed(scores.configs.items()) if _same(each, scores.verdict)), None
        )

    def of(self, name: str, rows: Rows) -> Section:
        scores, scored = self._scores, rows[self._labelled[rows]]
        stated = {config: ~np.isnan(each.confidence[scored]) for config, each in scores.configs.items()}
        compared = {config: has for config, has in stated.items() if has.any()}
        shared = scored[np.all([*compared.values()], axis=0)] if compared else scored[:0]
        configs = {config: self._card(scores.configs[config], shared) for config in compared if len(shared)}
        repeated = configs.get(self._verdict_is or "") if len(shared) == len(scored) else None
        verdict, shared_verdict = repeated or self._card(scores.verdict, scored), None
        if configs and self._verdict_is not in configs:
            shared_verdict = verdict if len(shared) == len(scored) else self._card(scores.verdict, shared)
        return Section(
            name=name,
            counts=Counts(len(rows), **{flag: int(each[rows].sum()) for flag, each in self._flags.items()}),
            verdict=verdict,
            kinds=dict(Counter(() if scores.kind is None else scores.kind[rows])),
            judged=ModelJudged.of(scores, scored),
            shared_verdict=shared_verdict,
            configs=configs,
            missing={config: int((~has).sum()) for config, has in stated.items()},
            verdict_is=self._verdict_is,
            ablation={
                (old, new): difference(configs[old], configs[new])
                for old, new in STEPS
                if old in configs and new in configs
            },
        )

    def _card(self, decisions: Decisions, rows: Rows) -> Scorecard:
        return Scorecard.of(decisions, rows, self._method, self._scores)


def present(values: NDArray[np.object_]) -> NDArray[np.bool_]:
    return np.array([value is not None for value in values], bool)


def groups(names: NDArray[np.object_]) -> dict[str, Rows]:
    """The rows under each name, in order of first appearance."""
    rows = defaultdict(list)
    for row, name in enumerate(names):
        rows["(none)" if name is None else name].append(row)
    return {name: np.array(each) for name, each in rows.items()}


def _same(one: Decisions, other: Decisions) -> bool:
    return (
        np.array_equal(one.confidence, other.confidence, equal_nan=True)
        and np.array_equal(one.correct, other.correct)
        and (one.f1 is None or other.f1 is None or np.array_equal(one.f1, other.f1, equal_nan=True))
    )
