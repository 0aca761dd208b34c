"""Scores and paired differences as Markdown tables."""

from collections.abc import Iterable, Sequence

import numpy as np

from marc_engine.metrics.bootstrap import Difference
from marc_engine.panel import Decision
from marc_engine.reports.scorecard import Method, Scorecard
from marc_engine.reports.tables import TITLES, number
from marc_engine.runs.scores import Decisions

SHOWN = ("accuracy", "auroc", "ece", "brier_skill")
HEAD = [TITLES[name] for name in SHOWN]


def scorecard(decisions: Sequence[Decision], correct: Sequence[bool | None]) -> Scorecard:
    answers = np.array([each.answer for each in decisions], object)
    confidence = np.array([each.confidence for each in decisions], float)
    columns, rows = Decisions(answers, confidence, np.array(correct, bool)), np.arange(len(decisions))
    return Scorecard.of(columns, rows, Method(draws=10_000))


def values(card: Scorecard, names: Sequence[str] = SHOWN) -> list[str]:
    return [number(name, card.scores[name].value, signed=name == "brier_skill") for name in names]


def changes(before: Scorecard, after: Scorecard) -> list[str]:
    """With 95% bootstrap intervals, and in bold where that leaves 0 out."""
    cells = []
    for name in SHOWN:
        found = Difference.of(before.scores[name], after.scores[name])
        value, interval = found.value, found.interval
        text = number(name, value, signed=True)
        if interval:
            ends = " to ".join(number(name, end, signed=True).removesuffix(" pp") for end in interval)
            clear = round(interval.low, 3) * round(interval.high, 3) > 0
            text = f"**{text}** ({ends})" if clear else f"{text} ({ends})"
        cells.append(text)
    return cells


def show(head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (head, ["---"] * len(head), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print()
