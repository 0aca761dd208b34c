"""A user's table of patient, file and report."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from decimal import Context, Decimal
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from marc_engine.errors import InputError
from marc_engine.specialists.datasets.study import TEST, TRAIN, VALIDATION, Dataset, Skipped, Study
from marc_engine.specialists.interface import Examination
from marc_engine.specialists.vocabulary import report_tokens
from marc_engine.tables import BrokenRow, read_table

COLUMNS = {
    "patient": ("patient", "patient_id", "patientid", "subject_id", "mrn"),
    "report": ("report", "findings", "finding", "diagnosis", "conclusion", "impression"),
    "file": ("file", "files", "path", "file_path", "filename", "file_name", "image", "image_path", "record"),
    "frontal": ("frontal",),
    "lateral": ("lateral",),
    "view": ("view", "views", "projection", "view_position"),
    "study": ("study", "study_id"),
    "text": ("text",),
    "split": ("split",),
}
"""The names that each column may have. The first one present counts."""
_SPLITS = {"train": TRAIN, "training": TRAIN, "test": TEST, "testing": TEST} | dict.fromkeys(
    ("val", "valid", "validate", "validation", "dev"), VALIDATION
)


class TextRow(NamedTuple):
    where: str
    cells: dict[str, str]
    """An absent cell is ""."""


def rows_of(path: Path, names: Collection[str], skipped: list[Skipped]) -> Iterator[TextRow]:
    """A table's rows as text. Broken ones go to `skipped`, as do those with an unreadable cell in `names`."""
    for row in read_table(path, names):
        faults = () if isinstance(row, BrokenRow) else map(row.fields.get, names)
        if fault := next((cell for cell in faults if isinstance(cell, InputError)), None):
            row = BrokenRow(str(path), row.line, str(fault))
        if isinstance(row, BrokenRow):
            skipped.append(Skipped("broken row", str(row)))
        else:
            cells = {name: _text(value) for name, value in row.fields.items()}
            yield TextRow(f"{path}, line {row.line}", defaultdict(str, cells))


def _text(value: object) -> str:
    if isinstance(value, list):
        return ";".join(map(_text, value))
    return "" if value is None or value != value else str(value).strip()


def patient_id(typed: str) -> str:
    """One spelling, so that "007", "7" and "7.0" never land in two splits. A spreadsheet's error is none."""
    text = " ".join(unicodedata.normalize("NFKC", typed).casefold().split())
    if re.fullmatch(r"[1-9]\d{0,2}(?!\.000$)(?:[,. '\u2019]\d{3})+", text):  # In thousands.
        return re.sub(r"\D", "", text)
    if re.fullmatch(r"\d{1,30}(?:[.,]\d{1,30})?(?:e\+\d\d)?", text):
        return f"{Decimal(text.replace(',', '.')).normalize(Context(prec=60)):f}"
    return "" if re.fullmatch(r"nan|null|#?n/a|#.*[!?]", text) else text


def has_findings(report: str) -> bool:
    words = set(filter(str.isalnum, report_tokens(report)))
    return not words <= {"xxxx", "nan", "null", "n", "a", "na"}


def read_user_table(path: Path, modality: str) -> Dataset:
    skipped: list[Skipped] = []
    rows = list(rows_of(path, list(chain(*COLUMNS.values())), skipped))
    present = {name for row in rows for name in row.cells}
    columns = {role: next((name for name in names if name in present), "") for role, names in COLUMNS.items()}
    sources = {"cxr": ("file", "frontal"), "echo": ("file", "text")}.get(modality, ("file",))
    for roles in (("patient",), sources, ("report",)):
        if rows and not any(columns[role] for role in roles):
            found = ", ".join(sorted(present))
            raise InputError(f"{path}: no column is named {' or '.join(roles)}; the columns are {found:.200}")
    grouped: dict[object, list[TextRow]] = defaultdict(list)
    for where, cells in rows:
        row = TextRow(where, {role: cells[name] if name else "" for role, name in columns.items()})
        same = modality == "cxr" and row.cells["study"]
        grouped[(patient_id(row.cells["patient"]), same) if same else len(grouped)].append(row)
    split_given = any(row.cells["split"] for group in grouped.values() for row in group)
    studies = [_study(group, path.expanduser().parent, modality, split_given) for group in grouped.values()]
    return Dataset.of([*skipped, *studies])


def _study(rows: Sequence[TextRow], folder: Path, modality: str, split_given: bool) -> Study | Skipped:
    """The rows are one study's. Its report and split need stand in only one of them."""
    where, cells = rows[0]
    reports = {row.cells["report"] for row in rows if has_findings(row.cells["report"])}
    splits = {_split(row) for row in rows if row.cells["split"]}
    files = [each for row in rows for each in _files(row.cells)]
    text = cells["text"] if modality == "echo" and not files else ""
    if len(splits) > 1:
        raise InputError(f"{where}: the splits overlap: this study is in {' and in '.join(sorted(splits))}")
    faults = {
        "no patient": not patient_id(cells["patient"]),
        "empty findings": not reports,
        "two reports for one study": len(reports) > 1,
        "no file": not files and not text,
        "no split": split_given and not splits,
    }
    if reason := next((reason for reason, found in faults.items() if found), None):
        return Skipped(reason, where)
    paths = tuple(folder / Path(name.replace("\\", "/")).expanduser() for name, _ in files)
    views = tuple(view for _, view in files) if modality == "cxr" else ()
    examination = Examination(paths, text or None, views)
    return Study(patient_id(cells["patient"]), examination, reports.pop(), splits.pop() if splits else None)


def _split(row: TextRow) -> str:
    if (typed := row.cells["split"]).lower() not in _SPLITS:
        raise InputError(f"{row.where}: the split {typed!r} is none of train, validation and test")
    return _SPLITS[typed.lower()]


def _files(cells: dict[str, str]) -> list[tuple[str, str]]:
    """Each file's name, and its view or ""."""
    names, views = ([part.strip() for part in re.split("[;|]", cells[role])] for role in ("file", "view"))
    listed = zip(names, views if len(views) == len(names) else [""] * len(names), strict=True)
    return [each for each in (*listed, *((cells[side], side) for side in ("frontal", "lateral"))) if each[0]]
