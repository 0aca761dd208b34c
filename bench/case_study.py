"""Keeps the numbers of a cohort with one task, and makes its tables from them, with no model.

python -m bench.case_study ptbxl.cases > bench/cases/ptbxl.csv
python -m bench.case_study failure.cases --regression DIR > bench/cases/failure.csv
python -m bench.case_study bench/cases/ptbxl.csv --risk 0.2

The calibration is cross-validated by patient, so that no case is scored by curves that were fitted on it.
"""

import argparse
import csv
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from marc_engine.cases import Case, Outcome, Routing, Task
from marc_engine.cases.equations import PARTS, Uncertainty, composite
from marc_engine.cases.outcome import Reason, TaskDecision
from marc_engine.cli.tables import show_table
from marc_engine.cli.terminal import plain_console
from marc_engine.reports import Method
from marc_engine.reports.cohort import Cohort, evaluate, fit, tables
from marc_engine.reports.cohort.cohort import Answers
from marc_engine.reports.cohort.scores import card

TASK, METHOD = Task("task", "The cohort's question"), Method(draws=10_000)
FOLDS = GroupKFold(5, shuffle=True, random_state=0)
FIXED = ("id", "patient", "label", "baseline", "probability", "forced", *PARTS)
"""The ablations' columns follow these."""


def regression(folder: Path) -> dict[str, float]:
    """Cross-validated, on every column of the heart-failure table but `Time`."""
    table = np.loadtxt(folder / "heart_failure_clinical_records_dataset.csv", delimiter=",", skiprows=1)
    model, rows = make_pipeline(StandardScaler(), LogisticRegression()), np.arange(len(table))
    chances = cross_val_predict(
        model, table[:, :-2], table[:, -1], groups=rows, cv=FOLDS, method="predict_proba"
    )
    return {f"failure-{row + 1}": chance for row, chance in enumerate(chances[:, 1].tolist())}


def rows_of(cohort: Cohort, baselines: dict[str, float] | None) -> Iterator[dict[str, object]]:
    """With no `baselines`, a case's is whether the ECG specialist's finding lacks "normal ecg"."""
    for case, outcome in zip(cohort.cases, cohort.outcomes, strict=True):
        [decision] = outcome.decisions
        name = decision.task.name
        baseline = baselines[case.id] if baselines else int("normal ecg" not in outcome.findings[0].text)
        forced = replace(outcome, reasons=tuple(r for r in outcome.reasons if r.code != "borderline")).forced
        values = case.id, case.patient, int(case.labels[name]), baseline, decision.uncalibrated, int(forced)
        row = dict(zip(FIXED, (*values, *(getattr(outcome.uncertainty, p) for p in PARTS)), strict=True))
        row |= {variant: found[name] for variant, found in outcome.ablations.items()}
        yield {key: f"{value:.6g}" if isinstance(value, float) else value for key, value in row.items()}


def cohort_of(rows: list[dict[str, str]]) -> Cohort:
    cases, outcomes = [], []
    for row in rows:
        numbers = {name: float(text) if text else None for name, text in list(row.items())[2:]}
        parts = {each: numbers[each] for each in PARTS}
        labels = {TASK.name: row["label"] == "1"}
        cases.append(Case(row["id"], (), (TASK,), row["patient"] or row["id"], labels=labels))
        decisions = (TaskDecision(TASK, numbers["probability"]),)
        uncertainty = Uncertainty(**parts, total=composite(parts.values()))
        outcomes.append(
            Outcome(
                row["id"],
                decisions,
                (),
                {},
                uncertainty,
                reasons=(Reason("unreliable", "Forced"),) * int(row["forced"]),
                ablations={name: {TASK.name: value} for name, value in numbers.items() if name not in FIXED},
            )
        )
    return Cohort(cases, outcomes, {})


def cross_validated(cohort: Cohort, risk: float) -> Cohort:
    """Conflict is left out of the fit, since alpha needs the findings' texts."""
    pairs = [
        (case, replace(each, uncertainty=replace(each.uncertainty, conflict=None), ablations={}))
        for case, each in zip(cohort.cases, cohort.outcomes, strict=True)
    ]
    routed = {}
    for others, held in FOLDS.split(pairs, groups=[case.patient for case in cohort.cases]):
        cases, outcomes = zip(*(pairs[row] for row in others), strict=True)
        routing = Routing(calibration=fit(Cohort(cases, outcomes, {}), risk))
        for row in held:
            outcome = routing.applied(routing.start, *pairs[row])
            reasons = (*cohort.outcomes[row].reasons, *outcome.reasons)
            routed[row] = replace(outcome, reasons=reasons, uncertainty=cohort.outcomes[row].uncertainty)
    return replace(cohort, outcomes=[routed[row] for row in range(len(pairs))])


def show(file: Path, risk: float) -> None:
    rows, console = list(csv.DictReader(file.read_text().splitlines())), plain_console()
    baseline = Answers(*np.array([[row["label"], row["baseline"]] for row in rows], float).T)
    for name, score in card(baseline, METHOD).scores.items():
        console.print(f"The baseline's {name}: {score.value}, {score.interval}")
    before = cohort_of(rows)
    after = cross_validated(before, risk)
    for title, cohort in {"Before calibration": before, "After calibration": after}.items():
        console.print(f"\n{title}\n")
        for table in tables.tables(evaluate(cohort, METHOD))[:-1]:
            show_table(console, table)
    passed = np.array([not each.escalated for each in after.outcomes])
    console.print(
        f"At a risk of {risk:g}, {passed.sum()} pass, and {after.wrong[passed].sum()} of those are wrong."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path, help="a case store, or the numbers that were kept of one")
    parser.add_argument("--regression", type=Path, help="the heart-failure table's folder")
    parser.add_argument("--risk", type=float, default=0.1)
    args = parser.parse_args()
    if args.source.is_file():
        return show(args.source, args.risk)
    rows = list(rows_of(Cohort.load(args.source), args.regression and regression(args.regression)))
    writer = csv.DictWriter(sys.stdout, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)


if __name__ == "__main__":
    main()
