"""95% intervals for a proportion and for the difference of two, which hold in small samples too."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from marc_engine.metrics.bootstrap import TAIL, Difference, Interval

STEPS = 10**7
"""The end of a paired interval is found to one part in this many."""
_quadrature = cache(lambda: np.polynomial.legendre.leggauss(64))


@dataclass(frozen=True, kw_only=True)
class McNemar(Difference):
    gained: int
    lost: int


def wilson(count: float, n: int) -> Interval | None:
    """The score interval (Wilson 1927) of `count` in `n`; None for no rows.

    >>> [round(end, 3) for end in wilson(5, 5)]
    [0.566, 1.0]
    """
    if not n:
        return None
    z = NormalDist().inv_cdf(1 - TAIL)
    centre, spread = count + z * z / 2, z * math.sqrt(count * (n - count) / n + z * z / 4)
    low, high = ((centre + sign * spread) / (n + z * z) for sign in (-1, 1))
    return Interval(low if count else 0.0, high if count < n else 1.0)


def newcombe(before: NDArray[np.bool_], after: NDArray[np.bool_]) -> Difference:
    """The change in a proportion between independent samples, from their Wilson intervals (Newcombe 1998)."""
    old, new = (wilson(int(each.sum()), len(each)) for each in (before, after))
    assert old and new
    was, now = float(before.mean()), float(after.mean())
    down, up = math.hypot(now - new.low, old.high - was), math.hypot(new.high - now, was - old.low)
    change = (int(after.sum()) * len(before) - int(before.sum()) * len(after)) / (len(before) * len(after))
    return Difference(change, Interval(change - down, change + up), None)


def mcnemar(before: NDArray[np.bool_], after: NDArray[np.bool_]) -> McNemar:
    """The change in a proportion over the same rows, with McNemar's exact test.

    The interval is the melded one of Fay and Lumbard (2021), which leaves out 0 just when that test rejects.

    >>> found = mcnemar(np.arange(50) >= 4, np.ones(50, bool))
    >>> found.value, round(found.p, 9), found.interval.low < 0
    (0.08, 0.125, True)
    """
    from scipy.special import bdtr

    gained, lost, n = int((after & ~before).sum()), int((before & ~after).sum()), len(before)
    p = min(2 * float(bdtr(min(gained, lost), gained + lost, 0.5)), 1.0)
    ends = Interval(_lower_limit(gained, lost, n), -_lower_limit(lost, gained, n))
    return McNemar((gained - lost) / n, ends, p, gained=gained, lost=lost)


def _lower_limit(gained: int, lost: int, n: int) -> float:
    """The difference is T (2B - 1): T is the share of discordant pairs, and B the share of those gained.

    Each has the beta distribution behind its Clopper-Pearson limit, and the limit is a quantile of the
    product. B takes its lower distribution, and T whichever makes the product smaller.
    """
    from scipy.special import betainc, betaincinv

    discordant = gained + lost
    side = 1 if gained and betainc(gained, lost + 1, 0.5) < TAIL else -1
    a, b = (discordant, n - discordant + 1) if side > 0 else (discordant + 1, n - discordant)
    if not gained:  # B is 0.
        return -float(betaincinv(a, b, 1 - TAIL)) if b else -1.0
    nodes, weights = _quadrature()
    shares = betaincinv(a, b, (nodes + 1) / 2) if b else np.ones_like(nodes)

    def below(step: int) -> float:
        return weights @ betainc(gained, lost + 1, ((1 + step / STEPS / shares) / 2).clip(0, 1)) / 2

    steps = range(1, STEPS + 1) if side > 0 else range(-STEPS, 1)
    return steps[bisect_left(steps, TAIL, hi=len(steps) - 1, key=below)] / STEPS
