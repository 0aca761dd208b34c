"""Writes a labelled cohort for `marc case`, as JSON Lines.

python bench/case_cohorts.py ptbxl DIR > ptbxl.jsonl
python bench/case_cohorts.py synthetic 60 > synthetic.jsonl
python bench/case_cohorts.py cxr DIR > cxr.jsonl
python bench/case_cohorts.py failure DIR > failure.jsonl
"""

import argparse
import ast
import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from marc_engine.tables import Record, read_table

Fields = dict[str, Any]

ABNORMAL = {
    "name": "abnormal",
    "question": "Is the ECG abnormal?",
    "positive": "abnormal",
    "negative": "normal",
}
FAILURE = {"name": "heart_failure", "question": "Does this patient have heart failure?"}
DEATH = {
    "name": "death",
    "question": "Is this patient at high risk of dying within months?",
    "positive": "high risk",
    "negative": "low risk",
}
COVID = {"name": "covid", "question": "Does this patient have COVID-19?"}

FINDINGS = {
    "ecg": {
        True: ["Atrial fibrillation. Left bundle branch block.", "Sinus tachycardia. Anterior Q waves."],
        False: ["Sinus rhythm. Normal axis and intervals.", "Sinus bradycardia, otherwise normal."],
    },
    "echo": {
        True: ["Dilated left ventricle. Ejection fraction 28%.", "Severely reduced systolic function."],
        False: ["Normal left ventricle. Ejection fraction 62%.", "Normal systolic function and filling."],
    },
}
"""Model-written, for a heart that fails and for one that does not."""


def ptbxl(folder: Path) -> Iterator[Fields]:
    """The ECGs of folds 9 and 10. One is abnormal unless its statements include NORM."""
    for row in _rows(folder / "ptbxl_database.csv", "strat_fold", "scp_codes"):
        if int(row["strat_fold"]) >= 9:
            age = float(row["age"])
            yield {
                "id": f"ptbxl-{row['ecg_id']}",
                "patient": row["patient_id"].removesuffix(".0"),
                "date": row["recording_date"],
                **({"age": age} if age < 300 else {"history": "Over 89 years old."}),
                "sex": "female" if row["sex"] == "1" else "male",
                "ecg_file": str(folder.resolve() / f"{row['filename_lr']}.hea"),
                "tasks": [ABNORMAL],
                "label": "NORM" not in ast.literal_eval(row["scp_codes"]),
            }


def synthetic(count: int, seed: int = 0) -> Iterator[Fields]:
    """No real patient. Each of two findings fits the label with a chance that is its stated confidence."""
    dice = random.Random(seed)
    for number in range(count):
        failing = dice.random() < 0.5
        case = {
            "id": f"synthetic-{number}",
            "age": dice.randint(45, 92),
            "sex": dice.choice(["female", "male"]),
        }
        for modality, texts in FINDINGS.items():
            confidence = round(dice.uniform(0.55, 0.99), 2)
            shown = failing if dice.random() < confidence else not failing
            case |= {f"{modality}_finding": dice.choice(texts[shown]), f"{modality}_confidence": confidence}
        yield case | {"tasks": [FAILURE], "label": failing}


def cxr(folder: Path) -> Iterator[Fields]:
    """Cohen et al.'s X-rays, one a case. Their notes often name the diagnosis, and so are left out."""
    for row in _rows(folder / "metadata.csv", "patientid", "finding"):
        yield {
            "id": Path(row["image"]).stem,
            "patient": row["patientid"],
            "age": row["age"],
            "sex": row["sex"],
            "cxr_file": str(folder.resolve() / row["image"]),
            "tasks": [COVID],
            "label": "COVID-19" in row["finding"],
        }


def failure(folder: Path) -> Iterator[Fields]:
    """Chicco and Jurman's patients with heart failure. `Time` gives the outcome away, and so is left out."""
    rows = _rows(folder / "heart_failure_clinical_records_dataset.csv", "age", "death_event")
    for number, row in enumerate(rows, 1):
        conditions = ("anaemia", "diabetes", "high_blood_pressure", "smoking")
        history = [
            "heart failure",
            *(each.replace("_", " ") for each in conditions if row[each] == "1"),
        ]
        yield {
            "id": f"failure-{number}",
            "age": row["age"],
            "sex": "male" if row["sex"] == "1" else "female",
            "history": ", ".join(history),
            "echo_finding": f"Ejection fraction {row['ejection_fraction']}%",
            "lab_finding": f"Creatinine {row['serum_creatinine']} mg/dL, sodium {row['serum_sodium']}, "
            f"CK {row['creatinine_phosphokinase']}, platelets {float(row['platelets']) / 1000:.0f}",
            "tasks": [DEATH],
            "label": row["death_event"] == "1",
        }


def _rows(path: Path, *names: str) -> Iterator[Fields]:
    for row in read_table(path, names):
        if not isinstance(row, Record):
            raise SystemExit(str(row))
        yield row.fields


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cohort", choices=["ptbxl", "synthetic", "cxr", "failure"])
    parser.add_argument("source", help="the data set's folder, or how many cases to make up")
    args = parser.parse_args()
    published = {"ptbxl": ptbxl, "cxr": cxr, "failure": failure}.get(args.cohort)
    for case in published(Path(args.source)) if published else synthetic(int(args.source)):
        print(json.dumps(case))


if __name__ == "__main__":
    main()
