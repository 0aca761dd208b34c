"""Groups the answers that agree, for the kinds of question whose answers are not letters."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import combinations

from marc_engine.coroutines import together
from marc_engine.llm.generator import Generator
from marc_engine.panel.meaning import same_meaning
from marc_engine.panel.verdict import Specialist
from marc_engine.questions import Question

Pair = tuple[str, str]


async def grouped(panel: Sequence[Specialist], question: Question, judge: Generator) -> list[Specialist]:
    """Each specialist with its `same_as`. `judge` is asked about the short texts that are worded apart."""
    counts = Counter[str](each.answer for each in panel if each.answer)
    pairs = list(combinations(counts, 2))
    agreeing = {pair for pair in pairs if question.agree(*pair)}
    if question.kind == "text":
        open_pairs = [pair for pair in pairs if pair not in agreeing]
        judged = await together(*(same_meaning(judge, *pair) for pair in open_pairs))
        agreeing.update(pair for pair, is_same in zip(open_pairs, judged, strict=True) if is_same)
    same = centres(counts, agreeing)
    return [replace(each, same_as=same[each.answer]) if each.answer else each for each in panel]


def centres(counts: Counter[str], agreeing: Collection[Pair]) -> dict[str, str]:
    """Each answer, mapped to its group's. The answer with which most specialists agree takes them first.

    So every answer agrees with its group's own, and a chain of near answers does not join distant ones.

    >>> centres(Counter(["96", "100", "104", "108"]), {("96", "100"), ("100", "104"), ("104", "108")})
    {'96': '100', '100': '100', '104': '100', '108': '108'}
    """
    same: dict[str, str] = {}
    while left := [each for each in counts if each not in same]:
        near = {
            one: [each for each in left if each == one or (one, each) in agreeing or (each, one) in agreeing]
            for one in left
        }
        centre = max(left, key=lambda one: (sum(counts[each] for each in near[one]), counts[one]))
        same |= dict.fromkeys(near[centre], centre)
    return same
