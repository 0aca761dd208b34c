"""The log-odds calibrator against Platt's, on recorded letter probabilities.

python -m bench.confidence.log_odds ../shared/data/records
"""

import argparse
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from bench.confidence.members import Records, probabilities
from bench.confidence.tables import show
from marc_engine.metrics import brier
from marc_engine.panel import Decision, Scoring, Specialist
from marc_engine.panel.methods import METHODS, Labelled, outcomes
from marc_engine.panel.scoring import conclude
from marc_engine.panel.signals import Signals, groups
from marc_engine.questions import Question

LABELS, DRAWS = 300, 10
POWER = 6
"""Raising the probabilities to this power makes a model sure, and leaves its ranking as it is."""
QUESTION = Question.of("Which?", list("abcd"))


def sharpened(specialist: Specialist, power: int) -> Specialist:
    read = specialist.letters_before or {}
    scale = sum(read.values()) / sum(p**power for p in read.values())
    return replace(specialist, letters_before={letter: scale * p**power for letter, p in read.items()})


def examples(records: Records, names: Sequence[str], power: int) -> Iterator[Labelled]:
    for row, gold in enumerate(records.gold):
        panel = [sharpened(records.models[name][row], power) for name in names]
        verdict = conclude(panel, QUESTION, "fast", Scoring())
        decision = Decision(verdict.answer, verdict.confidence)
        yield Signals(decision, panel, groups(QUESTION, panel), "fast"), (gold,)


def score(method: str, labelled: list[Labelled], seed: int) -> float:
    shuffled = random.Random(seed).sample(labelled, len(labelled))
    scaling, rest = METHODS[method].learn(shuffled[:LABELS]), shuffled[LABELS:]
    return brier(*outcomes([scaling.apply(signals)[0] for signals, _ in rest], rest)) or 0.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    mistral = probabilities("Mistral-7B", folder / "mistral7b_medqa_probs.csv.gz", "model")
    llama = probabilities("LLaMA-13B", folder / "llama13b_mmlu_medical_probs.csv.gz", "prompt")
    panels = {f"Mistral-7B, {name}": (mistral, [name] * 4) for name in mistral.models}
    panels["LLaMA-13B, four prompts"] = llama, list(llama.models)[:4]
    rows = []
    for title, (records, names) in panels.items():
        sets = [list(examples(records, names, power)) for power in (1, POWER)]
        scores = (
            fmean(score(method, each, seed) for seed in range(DRAWS))
            for each in sets
            for method in ("platt", "logodds")
        )
        rows.append([title, *(f"{each:.4f}" for each in scores)])
    show(["Brier score", "`platt`", "`logodds`", "Sharpened: `platt`", "`logodds`"], rows)


if __name__ == "__main__":
    main()
