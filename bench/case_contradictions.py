"""Scores the contradiction check, and the cosine, on model-written and model-labelled pairs of findings.

The check was designed on case_pairs.tsv. case_pairs_held_out.tsv was written before it, and only scores it.
"""

import argparse
import asyncio
import csv
from itertools import islice
from pathlib import Path

from marc_engine import Engine
from marc_engine.cases.evidence import Weigher, load_embedder
from marc_engine.cases.outcome import CaseFinding
from marc_engine.cases.prompts import NO, YES
from marc_engine.cases.reasoning import SAMPLING
from marc_engine.defaults import DEFAULT_EMBEDDER, DEFAULT_ENTAILMENT
from marc_engine.llm import Choice, Message
from marc_engine.llm.entailment import load_entailment
from marc_engine.metrics import auroc

INSTRUCTIONS = Message(
    "system",
    "You check two findings from one patient's examinations on one day. They contradict each other if they "
    "cannot both be true, as when one calls normal or absent what the other shows to be abnormal or present. "
    "Findings about different things, or that say the same in other words, do not contradict each other.",
)


async def model_chance(engine: Engine, pair: dict[str, str]) -> float:
    """Yes's share of Yes and No. A case does not ask this: it adds too little."""
    lines = [f"- {pair[f'{side}_modality'].upper()}: {pair[side]}" for side in ("first", "second")]
    ask = Message("user", "\n".join([*lines, "Do they contradict each other? Answer Yes or No."]))
    reply = await engine.chat([INSTRUCTIONS, ask], ("ANSWER:", Choice("answer", (YES, NO))), SAMPLING)
    mass = reply.fields["answer"].probabilities or {}
    return mass[YES] / (mass[YES] + mass[NO])


async def judge(evidence: Weigher, pair: dict[str, str]) -> tuple[bool, float | None]:
    findings = await evidence.weigh(
        [CaseFinding(n, pair[f"{side}_modality"], pair[side]) for n, side in enumerate(("first", "second"))]
    )
    return bool(await evidence.contradictions(findings)), findings[0].conflict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embedder", default=DEFAULT_EMBEDDER)
    parser.add_argument("--entailment-model", default=DEFAULT_ENTAILMENT)
    parser.add_argument("--model", help="A language model whose Yes also flags a pair.")
    parser.add_argument("--pairs", type=Path, default=Path(__file__).with_name("case_pairs_held_out.tsv"))
    parser.add_argument("--limit", type=int)
    args = parser.parse_args()
    with args.pairs.open(encoding="utf-8") as file:
        pairs = list(islice(csv.DictReader(file, delimiter="\t"), args.limit))
    evidence = Weigher(load_embedder(args.embedder), load_entailment(args.entailment_model), None)
    flags, conflicts = zip(*(asyncio.run(judge(evidence, pair)) for pair in pairs), strict=True)
    labels = [pair["contradict"] == "1" for pair in pairs]
    if args.model:
        engine = Engine(args.model)
        chances = [asyncio.run(model_chance(engine, pair)) for pair in pairs]
        said = [label for chance, label in zip(chances, labels, strict=True) if chance > 0.5]
        print(f"The model alone flags {len(said)}, {sum(said)} rightly. AUROC: {auroc(chances, labels)}")
        flags = tuple(flag or chance > 0.5 for flag, chance in zip(flags, chances, strict=True))
    for wanted, kind in ((True, "contradictory"), (False, "compatible")):
        rows = [
            (pair, flag) for pair, flag, label in zip(pairs, flags, labels, strict=True) if label == wanted
        ]
        print(f"Flagged {sum(flag for _, flag in rows)} of {len(rows)} {kind} pairs. Wrong:")
        for pair in (pair for pair, flag in rows if flag != wanted):
            print(f"  {pair['first']} | {pair['second']}")
    print(f"AUROC of the cosine's conflict: {auroc(conflicts, labels)}")


if __name__ == "__main__":
    main()
