"""Public data sets, in the folders that they come in."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree import ElementTree

from marc_engine.specialists.datasets.study import TEST, TRAIN, VALIDATION, Dataset, Skipped, Study
from marc_engine.specialists.datasets.table import TextRow, has_findings, patient_id, rows_of
from marc_engine.specialists.inputs.files import reading
from marc_engine.specialists.interface import Examination

_FOLDS = dict.fromkeys("1234567", TRAIN) | {"8": VALIDATION, "9": TEST, "10": TEST}


def ptbxl(folder: Path) -> Dataset:
    """Its reports are mostly German, so ours are its SCP statements: the rhythm, then the rest in order."""
    skipped: list[Skipped] = []
    statements = {
        next(iter(cells.values())): (not cells["rhythm"], cells["description"].lower())
        for _, cells in rows_of(folder / "scp_statements.csv", ("description", "rhythm"), [])
    }

    def study(row: TextRow) -> Study | Skipped:
        cells = row.cells
        codes = re.findall(r"'([^']+)'", cells["scp_codes"])
        if not codes or not statements.keys() >= set(codes) or cells["strat_fold"] not in _FOLDS:
            return Skipped("no known statement or fold", row.where)
        report = " ".join(f"{text}." for _, text in sorted(statements[code] for code in codes))
        slow, fast = (folder / f"{cells[column]}.hea" for column in ("filename_lr", "filename_hr"))
        examination = Examination.of(slow if slow.exists() or not fast.exists() else fast)
        return Study(patient_id(cells["patient_id"]), examination, report, _FOLDS[cells["strat_fold"]])

    rows = rows_of(folder / "ptbxl_database.csv", ("patient_id", "scp_codes", "strat_fold"), skipped)
    return Dataset.of([*map(study, rows), *skipped], coded=True)


def iu_xray(folder: Path) -> Dataset:
    """Table 13, steps 1 to 3, from Open-i's XML, Kaggle's tables or R2Gen's annotations. A patient has one
    report, whose number starts the name of each image or of its folder."""
    skipped: list[Skipped] = []
    images = defaultdict(list)
    for file in sorted(folder.rglob("*.png")):
        if number := _IU_NUMBER.match(file.name) or _IU_NUMBER.match(file.parent.name):
            images[number[1]].append(file)
    table = folder / "indiana_projections.csv"
    rows = rows_of(table, ("filename", "projection"), []) if table.exists() else ()
    views = {cells["filename"].split(".")[0]: cells["projection"] for _, cells in rows}

    def study(where: str, number: str, findings: str) -> Study | Skipped:
        if not has_findings(findings):
            return Skipped("empty findings", where)
        if not (files := images[number]):
            return Skipped("no image", where)
        named = tuple(views.get(file.name.removeprefix("CXR").split(".")[0], "") for file in files)
        return Study(number, Examination(tuple(files), views=named), findings)

    return Dataset.of([*(study(*report) for report in _iu_reports(folder, skipped)), *skipped])


_IU_NUMBER = re.compile(r"(?:CXR)?(\d+)_(?:\d+_)?IM-")


def _iu_reports(folder: Path, skipped: list[Skipped]) -> Iterator[tuple[str, str, str]]:
    """Where each report stands, its number, and its findings."""
    if (table := folder / "indiana_reports.csv").exists():
        for where, cells in rows_of(table, ("uid", "findings"), skipped):
            yield where, cells["uid"], cells["findings"]
    elif (annotations := folder / "annotation.json").exists():
        with reading(annotations):
            entries = [entry for split in json.loads(annotations.read_bytes()).values() for entry in split]
            reports = [
                (entry["id"], re.findall(r"\d+", entry["id"])[0], entry["report"]) for entry in entries
            ]
        yield from reports
    else:
        for file in sorted(folder.glob("**/ecgen-radiology/*.xml")):
            try:
                yield str(file), file.stem, ElementTree.parse(file).findtext(".//*[@Label='FINDINGS']", "")
            except ElementTree.ParseError as error:
                skipped.append(Skipped("broken XML", f"{file}: {error}"))


def covid_chest_xrays(folder: Path) -> Dataset:
    """Cohen et al.'s collection. A study is a patient's images of one day, and its report the diagnosis."""
    skipped: list[Skipped] = []
    days = defaultdict(list)
    for row in rows_of(folder / "metadata.csv", ("patientid", "finding", "view"), skipped):
        cells = row.cells
        if cells["modality"] == "X-ray" and cells["finding"].lower() not in ("", "todo", "unknown"):
            days[cells["patientid"], cells["offset"], cells["date"], cells["finding"]].append(cells)
        else:
            skipped.append(Skipped("no X-ray with a finding", row.where))
    studies = []
    for (patient, _, _, finding), images in days.items():
        files = tuple(folder / (each["image"] or f"images/{each['filename']}") for each in images)
        examination = Examination(files, views=tuple(each["view"] for each in images))
        studies.append(Study(patient_id(patient), examination, re.sub("[,/]", ". ", finding) + "."))
    return Dataset(studies, skipped, coded=True)


_CONCLUSION = re.compile(
    r"\b(?:FINAL |ECHOCARDIOGRAPHIC |IN )?(?:IMPRESSIONS?|CONCLUSIONS?|SUMMARY|(?<=GRAPHIC )DIAGNOSES)\b"
    r"(?P<text>.*?)(?=\b(?:RECOMMENDATIONS?|PLAN)\b|$)",
    re.DOTALL,
)


def mtsamples(folder: Path) -> Dataset:
    """Transcribed echo reports. The conclusion is the report, and what stands before it the input."""
    skipped: list[Skipped] = []

    def study(row: TextRow) -> Study | Skipped:
        text = row.cells["transcription"]
        if not (found := _CONCLUSION.search(text)):
            return Skipped("no conclusion", row.where)
        return Study(
            row.cells["note_id"] or row.where, Examination(text=text[: found.start()]), found["text"]
        )

    return Dataset.of(
        [*map(study, rows_of(folder / "mtsamples_echo.csv", ("transcription",), skipped)), *skipped]
    )


LAYOUTS: dict[str, dict[str, Callable[[Path], Dataset]]] = {
    "ecg": {"ptbxl_database.csv": ptbxl},
    "cxr": {
        "indiana_reports.csv": iu_xray,
        "annotation.json": iu_xray,
        "ecgen-radiology": iu_xray,
        "NLMCXR_reports": iu_xray,
        "metadata.csv": covid_chest_xrays,
    },
    "echo": {"mtsamples_echo.csv": mtsamples},
}
"""By modality, the name by which each folder is known."""
