"""Times cases in bulk against the same steps one call at a time, natively and in transformers.

python -m bench.case_bulk --cases 16

Each synthetic case has two written findings and the three cardiac tasks. Times are CPU time on one thread.
"""

import argparse
import time
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

from bench.case_cohorts import synthetic
from marc_engine import Engine
from marc_engine.cases import Orchestrator
from marc_engine.cases.evidence import load_embedder
from marc_engine.cases.fields import parse_case
from marc_engine.cases.tasks import CARDIAC

SIDES = {
    "In bulk": ("native", None),
    "One at a time": ("native", 1),
    "One at a time, in transformers": ("transformers", 1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", type=int, default=16)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--embedder", default="sentence-transformers/all-MiniLM-L6-v2")
    args = parser.parse_args()
    given = (parse_case(each, "", str) for each in synthetic(args.cases + 1))
    warm_up, *cases = (replace(each, tasks=CARDIAC, labels={}) for each in given)
    embedder = load_embedder(args.embedder, "cpu")
    for name, (backend, sequences) in SIDES.items():
        sizes: dict[str, Any] = {"threads": 1, "kv_tokens": 32_768, "max_sequences": sequences}
        engine = Engine(args.model, backend=backend, device="cpu", quiet=True, **sizes)
        with TemporaryDirectory() as store, Orchestrator(engine, store=store, embedder=embedder) as each:
            each.assess(warm_up)
            start, written = time.process_time(), engine.stats.output_tokens
            outcomes = [*map(each.assess, cases)] if sequences else each.assess_all(cases)
            seconds, written = time.process_time() - start, engine.stats.output_tokens - written
        errors = sum(len(outcome.errors) for outcome in outcomes)
        print(f"{name}: {seconds:.1f} s, {written:,} tokens written, {errors} errors", flush=True)


if __name__ == "__main__":
    main()
