"""The default rule on the paper's records and on simulated panels.

python -m bench.confidence.rule ../shared/data/marc_paper
"""

import csv
import random
import sys
from pathlib import Path

from bench.confidence.tables import HEAD, SHOWN, changes, scorecard, show, values
from marc_engine.panel import Decision, Settings, fuse
from marc_engine.questions.kinds import letters_for
from marc_engine.reports.scorecard import Scorecard

SPECIALTIES = [role.specialty for role in Settings().prompts.specialists]
SETS = {"medqa": "MedQA-250", "medmcqa": "MedMCQA-250"}
SHARED = 0.5
"""How often a simulated specialist repeats the model's own answer, and does not draw a new one."""


def recorded(path: Path) -> tuple[Scorecard, Scorecard]:
    """The recorded C4, and the default `fuse` of the stated confidences. A blank or an E is no vote."""
    with path.open() as file:
        rows = list(csv.DictReader(file))
    c4 = [Decision(row["c4_answer"], float(row["c4_confidence"])) for row in rows]
    ours = []
    for row in rows:
        answers = [row[f"{each}_answer"] for each in SPECIALTIES]
        valid = [answer if answer in letters_for(4) else None for answer in answers]
        ours.append(fuse(valid, [float(row[f"{each}_confidence"]) for each in SPECIALTIES], n_options=4))

    def card(decisions: list[Decision]) -> Scorecard:
        return scorecard(
            decisions, [one.answer == row["gold"] for one, row in zip(decisions, rows, strict=True)]
        )

    return card(c4), card(ours)


def simulated(accuracy: float, n_options: int, rule: str, questions: int = 2000) -> Scorecard:
    """Four specialists of this accuracy, who state 0.8 to 1 whether they are right or not."""
    dice, letters = random.Random(0), letters_for(n_options)
    decisions, correct = [], []
    for _ in range(questions):
        gold, *wrong = dice.sample(letters, n_options)
        own, *drawn = (gold if dice.random() < accuracy else dice.choice(wrong) for _ in range(5))
        answers = [own if dice.random() < SHARED else answer for answer in drawn]
        decisions.append(fuse(answers, [dice.uniform(0.8, 1) for _ in answers], n_options, rule=rule))
        correct.append(decisions[-1].answer == gold)
    return scorecard(decisions, correct)


def main() -> None:
    rows = []
    for name, title in SETS.items():
        c4, ours = recorded(Path(sys.argv[1]) / f"{name}_250_recorded.csv")
        rows += [[f"{title}, C4", *values(c4)], [f"{title}, `fuse`", *values(ours)]]
        rows.append(["Difference", *changes(c4, ours)])
    show(["", *HEAD], rows)
    rows = []
    for accuracy in (0.3, 0.6, 0.9):
        for n_options in (2, 4, 10):
            ours, paper = (simulated(accuracy, n_options, rule) for rule in ("majority", "paper"))
            figures = values(ours, ("mean_confidence", *SHOWN)) + values(paper, ["brier_skill"])
            rows.append([f"{accuracy:.0%}", str(n_options), *figures])
    show(["Specialists", "Options", "Mean confidence", *HEAD, "Eq. 4's Brier skill"], rows)


if __name__ == "__main__":
    main()
