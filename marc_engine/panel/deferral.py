"""What defers a verdict whatever its confidence."""

from collections.abc import Sequence
from math import fsum

from marc_engine.panel.fusion import settle, supports
from marc_engine.panel.signals import (
    Same,
    answer_counts,
    by_member,
    confirmed,
    first_impressions,
    order_weights,
)
from marc_engine.panel.verdict import Decision, Mode, Reason, Specialist


def forced(
    decision: Decision, panel: Sequence[Specialist], same: Same, mode: Mode, weighed: bool = False
) -> list[Reason]:
    """The reasons that no threshold overrides. None of them goes away as evidence does.

    Where the models are `weighed`, heads are not counted across them: a reason must hold within each.
    """
    groups = by_member(panel) if weighed else [panel]
    if decision.answer is None and not any(each.answer for each in panel):
        return ["no_answer"]
    found: dict[Reason, bool] = {
        "no_confidence": decision.confidence is None,
        "tie": all(is_tie(each, same, mode) for each in groups),
        "unverified": mode == "full"
        and not any(_is_verified(decision.answer, each, same) for each in groups),
    }
    return [reason for reason, holds in found.items() if holds]


def is_tie(panel: Sequence[Specialist], same: Same, mode: Mode) -> bool:
    """Whether the second option would draw level with the first, were every missing vote for it."""
    if mode == "fast" and any(each.letters_before for each in panel):
        weights = order_weights(panel)
        votes = list(supports(first_impressions(panel, same, blanks_count=True)).values())
        missing = fsum(weights[each.order] for each in panel if not each.letters_before)
    else:
        votes = list(answer_counts(panel, same).values())
        missing = len(panel) - sum(votes)
    first, second, *_ = sorted([*votes, 0, 0], reverse=True)
    return settle(first - second - missing) <= 0


def _is_verified(answer: str | None, panel: Sequence[Specialist], same: Same) -> bool:
    supporters = (each for each in panel if each.answer and same[each.answer] == same.get(answer or ""))
    return settle(fsum(map(confirmed, supporters))) >= len(panel) / 2
