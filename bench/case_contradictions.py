"""Scores the contradiction check, and the cosine, on model-written and model-labelled pairs of findings.

The check was designed on case_pairs.tsv. case_pairs_held_out.tsv was written before it, and only scores it.
"""

import argparse
import asyncio
import csv
from itertools import islice
from pathlib import Path

from marc_engine.case_defaults import DEFAULT_EMBEDDER
from marc_engine.cases.evidence import Weigher, load_embedder
from marc_engine.cases.outcome import CaseFinding
from marc_engine.llm.entailment import DEFAULT_ENTAILMENT, load_entailment
from marc_engine.metrics import auroc


async def judge(evidence: Weigher, pair: dict[str, str]) -> tuple[bool, float | None]:
    findings = await evidence.weigh(
        [CaseFinding(n, pair[f"{side}_modality"], pair[side]) for n, side in enumerate(("first", "second"))]
    )
    return bool(await evidence.contradictions(findings)), findings[0].conflict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embedder", default=DEFAULT_EMBEDDER)
    parser.add_argument("--entailment-model", default=DEFAULT_ENTAILMENT)
    parser.add_argument("--pairs", type=Path, default=Path(__file__).with_name("case_pairs_held_out.tsv"))
    parser.add_argument("--limit", type=int)
    args = parser.parse_args()
    with args.pairs.open(encoding="utf-8") as file:
        pairs = list(islice(csv.DictReader(file, delimiter="\t"), args.limit))
    evidence = Weigher(load_embedder(args.embedder), load_entailment(args.entailment_model), None)
    flags, conflicts = zip(*(asyncio.run(judge(evidence, pair)) for pair in pairs), strict=True)
    labels = [pair["contradict"] == "1" for pair in pairs]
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
