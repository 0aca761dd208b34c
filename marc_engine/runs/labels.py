"""The labelled questions of one run or several, as a calibration method reads them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from marc_engine.digests import digest
from marc_engine.panel import Decision, Scoring
from marc_engine.panel.calibrator import (
    HASH_DIGITS,
    option_count,
    scope_kind,
)
from marc_engine.panel.methods import (
    Labelled,
)
from marc_engine.panel.scoring import conclude
from marc_engine.panel.signals import Signals, groups
from marc_engine.runs.joining import Answered, joined
from marc_engine.runs.reader import Run
from marc_engine.runs.scores import Scores


class Label(NamedTuple):
    rank: str
    """Random, and decided by the question's text."""
    hash: str
    kind: str
    option_count: int
    labelled: Labelled
    is_judged: bool


def _selected_subjects(run: Run) -> tuple[tuple[str, ...] | None, set[int]]:
    """The subjects that the run is confined to, or None. Then the invocations whose questions would bias it.

    The latest selection decides. If it is only a part of the files, it is no random part together with what
    earlier invocations chose by subject.
    """
    selections = [each["selection"] for each in run.invocations]
    if selections and selections[-1]["subjects"]:
        return tuple(sorted({name.casefold() for each in selections for name in each["subjects"]})), set()
    if selections and (selections[-1]["sample"] or selections[-1]["limit"] or run.pending):
        return None, {number for number, each in enumerate(selections, 1) if each["subjects"]}
    return None, set()


def common_subjects(runs: Sequence[Run]) -> tuple[str, ...] | None:
    confined = [set(subjects) for subjects, _ in map(_selected_subjects, runs) if subjects is not None]
    return tuple(sorted(set.intersection(*confined))) if confined else None


def _labelled(run: Run, scores: Scores) -> Iterator[Answered]:
    """Each distinct labelled question with a verdict. A repeat would stand on both sides of a split."""
    (subjects, without), seen = _selected_subjects(run), set()
    assert scores.invocation is not None
    for result, hash, invocation in zip(
        run.results(replies=False), scores.hash, scores.invocation, strict=True
    ):
        question, verdict = result.question, result.verdict
        if verdict is None or question.gold is None or hash in seen or invocation in without:
            continue
        if subjects is not None and (question.subject or "").casefold() not in subjects:
            continue
        seen.add(hash)
        yield Answered(hash, question, verdict, result.accepted, result.judge)


def read_labels(runs: Sequence[Run], columns: Sequence[Scores], seed: int) -> Iterator[Label]:
    """Those of the `_labelled` questions that every run has, and that have a confidence."""
    plain = Scoring(runs[0].scoring.formula, rule=runs[0].scoring.rule)
    answered = list(map(_labelled, runs, columns, strict=True))
    for hash, question, verdict, accepted, judge in (
        answered[0] if len(runs) == 1 else joined(answered, plain)
    ):
        if verdict.calibrated:
            verdict = conclude(verdict.specialists, question, verdict.mode, plain)
        if verdict.confidence is not None:
            decision, same = (
                Decision(verdict.answer, verdict.confidence),
                groups(question, verdict.specialists),
            )
            signals = Signals(decision, verdict.specialists, same, verdict.mode, scope_kind(question))
            rank = digest([seed, question.question, question.options, *[hash] * question.has_images])
            yield Label(
                rank,
                hash[:HASH_DIGITS],
                signals.kind,
                option_count(question),
                (signals, accepted),
                judge is not None,
            )
