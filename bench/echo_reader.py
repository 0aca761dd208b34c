"""Scores the ready echo reader on MTSamples' reports, as `marc read --score` does a trained specialist.

python -m bench.echo_reader DIR --model HuggingFaceTB/SmolLM3-3B --quantize int4 > bench/cases/echo.csv

It prints each report's F1 against its conclusion, beside that of our rules for terms with no model.
"""

import argparse
import csv
import sys
from pathlib import Path
from statistics import fmean
from typing import Any

from marc_engine import Engine, specialists
from marc_engine.llm import Generator
from marc_engine.specialists.datasets.published import mtsamples
from marc_engine.specialists.evaluation import f1
from marc_engine.specialists.findings import terms


def score(folder: Path, generator: Generator) -> None:
    studies = mtsamples(folder).studies
    findings = specialists.load("echo", generator=generator).read(each.examination for each in studies)
    rows: list[list[Any]] = []
    for study, finding in zip(studies, findings, strict=True):
        if isinstance(finding, specialists.Unread):
            raise SystemExit(finding.error)
        true, dropped = terms("echo", study.report), sum(each.startswith("dropped") for each in finding.notes)
        scores = [f1(terms("echo", text), true) for text in (finding.text, study.examination.text or "")]
        counts = len(finding.notes) - dropped, dropped, int(bool(finding.left_out or finding.warnings))
        rows.append([study.patient, *(round(each, 4) for each in scores), *counts])
    head = ["note", "f1", "f1_of_rules", "kept", "dropped", "escalated"]
    csv.writer(sys.stdout, lineterminator="\n").writerows([head, *rows])
    means = (f"{name} {fmean(row[n] for row in rows):.3f}" for n, name in enumerate(head) if n)
    print(f"Means of {len(rows)} reports: {', '.join(means)}", file=sys.stderr)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--quantize")
    args = parser.parse_args()
    score(args.folder, Engine(args.model, quantize=args.quantize))
