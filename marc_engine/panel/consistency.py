"""Which checks count, how often their two answers disagree (Eq. 1), and how often a corpus does."""

import re
from collections.abc import Sequence
from dataclasses import replace

from marc_engine.panel.verdict import Check

LIKELY = 0.5
"""From here on, an entailment model's probability counts as a yes."""


def usable(questions: Sequence[str]) -> list[int]:
    """The positions of the questions that have words, and not the same words as an earlier one."""
    first: dict[tuple[str, ...], int] = {}
    for position, question in enumerate(questions):
        first.setdefault(tuple(re.findall(r"\w+", question.casefold())), position)
    return [position for words, position in first.items() if words]


def compare(checks: Sequence[Check]) -> tuple[Check, ...]:
    """The checks, with `consistent` set on those that are usable and have both answers."""
    from marc_kernels.jaccard import consistent  # Numba is slow to import, and only `full` mode needs it.

    pairs = {
        position: (check.independent, check.reference)
        for position in usable([check.question for check in checks])
        if (check := checks[position]).independent is not None and check.reference is not None
    }
    agree = consistent([pair[0] for pair in pairs.values()], [pair[1] for pair in pairs.values()])
    results = dict(zip(pairs, agree.tolist(), strict=True))
    results |= {at: chance >= LIKELY for at in pairs if (chance := checks[at].entailment) is not None}
    return tuple(replace(check, consistent=results.get(position)) for position, check in enumerate(checks))


def inconsistency(checks: Sequence[Check]) -> float | None:
    """Eq. 1: the share of the counted checks that are inconsistent, or None if none counts."""
    counted = [check.consistent for check in checks if check.consistent is not None]
    return counted.count(False) / len(counted) if counted else None


def checked(checks: Sequence[Check]) -> float | None:
    return sum(check.consistent is not None for check in checks) / len(checks) if checks else None


def contradicted(checks: Sequence[Check]) -> float | None:
    """Of the checks that a corpus answered, the share on which it contradicts the explanation."""
    answered = [check.contradiction >= LIKELY for check in checks if check.contradiction is not None]
    return sum(answered) / len(answered) if answered else None
