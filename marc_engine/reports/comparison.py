"""The difference between two sources' verdicts, paired where they share questions."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from marc_engine.metrics.bootstrap import Difference
from marc_engine.reports.scorecard import Method, Rows, Scorecard, difference
from marc_engine.reports.section import present
from marc_engine.reports.source import AnswerSource


@dataclass(frozen=True)
class Comparison:
    shared: int
    """The labelled questions that both hold. With none, each is scored on its own, and nothing is paired."""
    changes: dict[str, Difference]


def compare(before: AnswerSource, after: AnswerSource, method: Method) -> Comparison:
    old, new = _shared_rows(before, after)
    shared, other = len(old), method
    if not shared:
        old, new = (np.flatnonzero(present(each.scores.gold)) for each in (before, after))
        other = replace(method, seed=method.seed ^ 1)
    cards = (
        Scorecard.of(before.scores.verdict, old, method),
        Scorecard.of(after.scores.verdict, new, other),
    )
    return Comparison(shared, difference(*cards, paired=shared > 0))


def _shared_rows(before: AnswerSource, after: AnswerSource) -> tuple[Rows, Rows]:
    """By the questions' text where both have it in one form, and otherwise by id.

    Ids are often mere row numbers, so they pair nothing unless all that they pair have the same gold label.
    """
    one, two = before.scores, after.scores
    by_text = (before.run_config is None) == (after.run_config is None) and all(one.hash) and all(two.hash)
    first, second = _rows(one.hash if by_text else one.id), _rows(two.hash if by_text else two.id)
    pairs = [(row, second[key]) for key, row in first.items() if key in second]
    old, new = np.array(pairs, np.intp).reshape(-1, 2).T
    keep = present(one.gold[old]) & present(two.gold[new])
    if not by_text and (one.gold[old] != two.gold[new])[keep].any():
        keep[:] = False
    return old[keep], new[keep]


def _rows(keys: Iterable[Hashable]) -> dict[tuple[Hashable, int], int]:
    """A key that repeats pairs its first row with the other source's first, and so on."""
    seen: Counter[Hashable] = Counter()
    rows = {}
    for row, key in enumerate(keys):
        seen[key] += 1
        rows[key, seen[key]] = row
    return rows
