"""Writes the question files of the study of the kinds, in docs/results.md, that the public data lacks.

python -m bench.kind_files ../shared/data FOLDER
"""

import csv
import json
import shutil
from pathlib import Path

import typer

from marc_engine.questions import Question, read_questions

ASKED = "Which of the following is the most likely diagnosis?"
PATIENTS = 10


def diagnoses(data: Path) -> list[dict[str, str]]:
    """MedQA's questions that ask for a diagnosis, since most others mean nothing without their options."""
    return [
        {
            "id": each.id,
            "question": each.question.removesuffix(ASKED) + "What is the most likely diagnosis?",
            "answer": each.options[each.letters.index(each.gold_answer or "")],
        }
        for each in read_questions(data / "medqa" / "phrases_no_exclude_test.jsonl")
        if isinstance(each, Question) and each.question.endswith(ASKED)
    ]


def views(data: Path, folder: Path) -> list[dict[str, object]]:
    """The first patients' chest X-rays, half of them from the side. Only the image holds the answer."""
    with (data / "cxr_covid" / "metadata.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    found: list[dict[str, object]] = []
    for view, answer in (("PA", "A"), ("L", "B")):
        by_patient = {row["patientid"]: row["image"] for row in rows if row["view"] == view}
        for image in list(by_patient.values())[: PATIENTS // 2]:
            shutil.copy(data / "cxr_covid" / image, folder)
            question = {"question": "From where is this chest X-ray taken?", "image": Path(image).name}
            found.append(question | {"options": ["From the front", "From the side"], "answer": answer})
    return found


def main(data: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in (("diagnoses", diagnoses(data)), ("views", views(data, folder))):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    typer.run(main)
