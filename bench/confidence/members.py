"""Panels of several models against their best member, on recorded answers, with cross-validated weights.

python -m bench.confidence.members ../shared/data/records
"""

import argparse
import random
from collections.abc import Iterator, Sequence
from csv import DictReader
from dataclasses import dataclass, replace
from gzip import open as open_gzip
from itertools import combinations
from pathlib import Path
from statistics import fmean

import numpy as np

from bench.confidence.tables import show
from marc_engine.panel import Decision, Mode, Specialist
from marc_engine.panel.methods import Labelled, outcomes
from marc_engine.panel.pooling import MemberScaling
from marc_engine.panel.signals import Signals
from marc_engine.questions.kinds import letters_for
from marc_engine.runs.calibration import FOLDS

PANELS = 20
"""Of each size, at most, drawn at random from a set of records."""
EQUAL = 0.03
"""Members are equals if their accuracies all lie within this of each other."""
Z = 1.96


@dataclass(frozen=True)
class Records:
    """Each model's answer to each question, as one specialist."""

    title: str
    mode: Mode
    gold: list[str]
    n_options: list[int]
    models: dict[str, list[Specialist]]

    def examples(self, names: Sequence[str]) -> list[Labelled]:
        found: list[Labelled] = []
        for row, (gold, count) in enumerate(zip(self.gold, self.n_options, strict=True)):
            panel = [replace(self.models[name][row], model=name) for name in names]
            same = {letter: letter for letter in letters_for(count)}
            # The pool reads the uncalibrated decision only to break a tie, which goes to the first option.
            found.append((Signals(Decision("A", 0.0), panel, same, self.mode), (gold,)))
        return found


def rows_of(path: Path) -> list[dict[str, str]]:
    with open_gzip(path, "rt") as file:
        return list(DictReader(file))


def answers(title: str, path: Path) -> Records:
    """A column for each model, after `gold`."""
    rows = rows_of(path)
    counts = [int(row.get("n_options", 4)) for row in rows]
    columns = list(rows[0])
    models = {
        name: [
            Specialist("", row[name] if row[name] in list(letters_for(count)) else None)
            for row, count in zip(rows, counts, strict=True)
        ]
        for name in columns[columns.index("gold") + 1 :]
    }
    return Records(title, "vote", [row["gold"] for row in rows], counts, models)


def probabilities(title: str, path: Path, member: str) -> Records:
    """A row for each question and each value of the column `member`."""
    models: dict[str, list[Specialist]] = {}
    gold = {}
    for row in sorted(rows_of(path), key=lambda row: (row.get("subject"), int(row["row"]))):
        letters = {letter: float(row[f"p_{letter}"]) for letter in letters_for(4)}
        models.setdefault(row[member], []).append(Specialist("", letters_before=letters))
        gold[row.get("subject"), row["row"]] = row["gold"]
    return Records(title, "fast", list(gold.values()), [4] * len(gold), models)


def cross_validated(examples: Sequence[Labelled], labels: int | None, seed: int) -> np.ndarray:
    """[correct or squared error, question], each from a fit on at most `labels` of the other folds."""
    order = random.Random(seed).sample(range(len(examples)), len(examples))
    decisions = [Decision()] * len(examples)
    for fold in range(FOLDS):
        fitting = [examples[row] for at, row in enumerate(order) if at % FOLDS != fold]
        scaling = MemberScaling.learn(fitting[:labels])
        for row in order[fold::FOLDS]:
            decisions[row] = scaling.apply(examples[row][0])[0]
    confidence, correct = np.array(outcomes(decisions, examples), float)
    return np.array([correct, (confidence - correct) ** 2])


def panels(accuracy: dict[str, float], seed: int) -> Iterator[tuple[str, list[tuple[str, ...]]]]:
    names, dice = list(accuracy), random.Random(seed)

    def are_equals(panel: Sequence[str]) -> bool:
        return max(map(accuracy.__getitem__, panel)) - min(map(accuracy.__getitem__, panel)) <= EQUAL

    for size in (2, 3):
        for equals in (True, False):
            found = [each for each in combinations(names, size) if are_equals(each) == equals]
            if found:
                yield (
                    f"{size} {'equal' if equals else 'unequal'}",
                    dice.sample(found, min(PANELS, len(found))),
                )
    if len(names) > 3:
        yield f"all {len(names)}", [tuple(names)]


def table(records: Records, labels: int | None, seed: int) -> Iterator[list[str]]:
    """The best member is the most accurate one, in hindsight, and is calibrated on the same labels."""

    def scored(names: Sequence[str]) -> np.ndarray:
        return cross_validated(records.examples(names), labels, seed)

    alone = {name: scored([name]) for name in records.models}
    accuracy = {name: float(each[0].mean()) for name, each in alone.items()}
    for kind, chosen in panels(accuracy, seed):
        paired = np.array([scored(each) - alone[max(each, key=accuracy.__getitem__)] for each in chosen])
        mean, margin = paired.mean(2), Z * paired.std(2, ddof=1) / paired.shape[2] ** 0.5
        above, below = (mean > margin).sum(0), (mean < -margin).sum(0)
        yield [
            records.title,
            kind,
            str(len(chosen)),
            f"{100 * fmean(mean[:, 0]):+.1f} ({100 * mean[:, 0].min():+.1f})",
            f"{above[0]} / {below[0]}",
            f"{fmean(mean[:, 1]):+.3f} ({mean[:, 1].max():+.3f})",
            f"{below[1]} / {above[1]}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--labels", type=int, help="Fit on only so many.")
    parser.add_argument("--seed", type=int, default=0, help="Draws the folds and the panels.")
    given = parser.parse_args()
    folder = given.folder
    sets = (
        answers("MedQA, 10 large models", folder / "medagentsbench_medqa_answers.csv.gz"),
        answers("MMLU-Pro, 29 models", folder / "mmlu_pro_health_answers.csv.gz"),
        probabilities("MedQA, Mistral-7B base and tuned", folder / "mistral7b_medqa_probs.csv.gz", "model"),
        probabilities(
            "MMLU, LLaMA-13B's 10 prompts", folder / "llama13b_mmlu_medical_probs.csv.gz", "prompt"
        ),
    )
    head = ["Records", "Members", "Panels", "Accuracy, points (worst)", "Better / worse", "Brier (worst)"]
    show([*head, "Better / worse"], [row for each in sets for row in table(each, given.labels, given.seed)])


if __name__ == "__main__":
    main()
