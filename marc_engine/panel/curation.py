"""Choosing the questions on which the specialists disagree (Appendix A.1 of the paper)."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from marc_engine.errors import InputError
from marc_engine.panel.signals import groups
from marc_engine.panel.verdict import Verdict


@dataclass(frozen=True)
class Mix:
    """How many questions there are of each kind."""

    disagreeing: int
    agreeing: int

    @classmethod
    def of_subset(cls, size: int) -> Self:
        """Four to one, as in the paper's released sets of 250."""
        if size < 1:
            raise InputError(f"a subset's size must be at least 1, not {size}")
        return cls(size - size // 5, size // 5)


PAPER_POOL = Mix(220, 60)


def distinct_answers(verdict: Verdict) -> int | None:
    """2 or more is a disagreement, and 1 an agreement. None where a missing answer leaves that open."""
    same = groups(verdict, verdict.specialists)
    votes = [same[each.answer] for each in verdict.specialists if each.answer]
    distinct = len(set(votes))
    return distinct if distinct > 1 or len(votes) == len(verdict.specialists) else None


def subset[T](pool: Sequence[tuple[T, int]], mix: Mix, seed: int) -> list[tuple[T, int]]:
    """From questions with their `distinct_answers`: the most disputed, and random agreeing ones, shuffled.

    A tie goes to the earlier question. With one pool and seed, a subset holds every smaller one.
    """
    dice = random.Random(seed)
    disagreeing = sorted((each for each in pool if each[1] > 1), key=lambda each: -each[1])
    agreeing = [each for each in pool if each[1] == 1]
    dice.shuffle(agreeing)
    chosen = disagreeing[: mix.disagreeing] + agreeing[: mix.agreeing]
    dice.shuffle(chosen)
    return chosen
