"""A case from the fields of a JSON or YAML object, or of a table's row, as users type them."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import chain, islice
from typing import Any

from marc_engine.cases.case import WRITTEN, Case, Examination
from marc_engine.cases.placeholders import is_placeholder
from marc_engine.cases.tasks import BUILT_IN, Task
from marc_engine.errors import InputError
from marc_engine.specialists import modalities
from marc_engine.tables import cells
from marc_engine.tables.records import MAX_ROW, column_name

Locate = Callable[[str], str]
"""From a file's name as typed to its path."""
Exists = Callable[[str], bool]
"""Whether a file, or a folder of them, has this name, as typed."""

CLINICAL = ("history", "treatment", "symptoms", "indication")
OWN = ("id", "patient", "date", "age", "sex", "clinical", "request", "examinations", "tasks", "labels")
OTHER_NAMES = {
    "case": "id",
    "case_id": "id",
    "patient_id": "patient",
    "patientid": "patient",
    "mrn": "patient",
    "age_years": "age",
    "gender": "sex",
    "clinical_information": "clinical",
    "examination": "examinations",
    "exams": "examinations",
    "task": "tasks",
    "label": "labels",
    "gold": "labels",
}
PARTS = {"file": "files", "files": "files", "path": "files", "report": "text", "text": "text"} | {
    "finding": "finding",
    "findings": "finding",
    "confidence": "confidence",
}
"""Of an examination. In a row, each follows the modality: `ecg_file`."""
MAX_VALUES = 10_000
MAX_DEPTH = 8

_MODALITY_NAMES = {"ekg": "ecg", "echocardiogram": "echo", "chest_x_ray": "cxr", "chest_xray": "cxr"}
_FILE_WORDS = ("file", "files", "path", "paths", "filename", "filepath", "image", "images", "attachment")
_FILE = re.compile(
    r"(?i)[^\n]*[^\s.]\.(png|jpe?g|tiff?|bmp|gif|webp|heic|svs|dcm|dicom|nii|hea|dat|mat|edf|scp|xml|npy|pdf|txt"
    r"|rtf|docx?|odt|html?|hl7|csv|tsv|xlsx?|json|mp4|avi|mov|wav|zip|gz)"
)
_PATH = re.compile(r"[/\\]|[^\W\d]\d")
_PLAIN_PATH = re.compile(r"\d{3}|^[.~]*/|\\")
"""A field `path` may also hold pathology, such as "pT2N0" or "benign/reactive"."""
_NUMBERED = re.compile(r"_?(\d+)(?=_|$)")
_SEXES = {"F": "female", "WOMAN": "female", "M": "male", "MAN": "male", "U": None, "UNKNOWN": None}
_AGE = re.compile(r"(-?\d+(?:[.,]\d{1,2}|\.\d+)?) ?(?:Y|YO|YRS?|YEARS?(?: OLD)?)?")
_AGE_BOUND = re.compile(
    r"(?i)(?:(?:>=?|≥|over|above) ?\d\d|\d\d ?\+)(?: ?(?:y|yrs?|years))?|\d\d (?:or|and) (?:over|older|above)"
)


def parse_case(
    typed: Any,
    name: str,
    locate: Locate,
    tasks: Sequence[Task] = (),
    ignore: Collection[str] = (),
    source: str | None = None,
    place: str | None = None,
    exists: Exists = lambda _: False,
) -> Case:
    """`name` and `place` serve where the case has no id, and `tasks` where it names none."""
    if ignore and isinstance(typed, Mapping):
        ignored = set(map(column_name, ignore))
        typed = {key: value for key, value in typed.items() if column_name(key) not in ignored}
    fields = _fields(_bounded(typed), "a case", OTHER_NAMES)
    fields = _lift(_lift(fields, "patient"), "clinical")
    own = {key: fields.pop(key, None) for key in OWN}
    if _AGE_BOUND.fullmatch(_text(own["age"], "the age") or ""):  # It is no number, so it stays as typed.
        _add(fields, "clinical_age", own["age"])
        own["age"] = None
    known = BUILT_IN | {task.name: task for task in tasks}
    chosen = parse_tasks(own["tasks"], known) or tuple(tasks)
    known |= {task.name: task for task in chosen}

    labels = _take_labels(own["labels"], fields, chosen, known)
    examinations = _listed_examinations(own["examinations"])
    examinations += _take_examinations(fields, exists, has_others=bool(examinations))
    return Case(
        id=_text(own["id"], "id") or name,
        examinations=tuple(_examination(each, locate) for each in examinations),
        tasks=chosen,
        patient=_identifier(own["patient"], "patient"),
        date=_text(own["date"], "date"),
        age=_age(own["age"]),
        sex=_sex(own["sex"]),
        clinical=_clinical(fields, labelled=bool(labels)),
        request=_text(own["request"], "request"),
        labels={task: truth for task, truth in labels.items() if truth is not None},
        source=source,
        place=None if _text(own["id"], "id") else place,
    )


def parse_tasks(typed: Any, known: Mapping[str, Task]) -> tuple[Task, ...]:
    """Names, definitions, or a list of both."""
    tasks = []
    for each in _items(_bounded(typed), "[,;|]"):
        if isinstance(each, Mapping):
            tasks.append(_task(each))
        elif column_name(each) in known:
            tasks.append(known[column_name(each)])
        else:
            raise InputError(f"unknown task {each!r:.60}: define it, or name one of {', '.join(known)}")
    return tuple(tasks)


def _task(typed: Mapping[str, Any]) -> Task:
    fields = _fields(typed, "a task")
    _only(fields, ("name", "question", "positive", "negative", "severity"), "a task")
    severity = _share(fields.pop("severity", None), "a task's severity")
    given: dict[str, Any] = {key: text for key, value in fields.items() if (text := _text(value, key))}
    given |= {"name": column_name(given.get("name", ""))} | (
        {} if severity is None else {"severity": severity}
    )
    return Task(question=given.pop("question", ""), **given)


def _take_labels(
    typed: Any, fields: dict[str, Any], chosen: Sequence[Task], known: Mapping[str, Task]
) -> dict[str, bool | None]:
    """From `labels`, and from the fields `label_TASK`, `TASK_label` and those named after a given task."""
    typed = _nested(typed)
    if isinstance(typed, Mapping):
        given = _fields(typed, "labels")
    elif len(chosen) == 1 and typed is not None:
        given = {chosen[0].name: typed}
    elif _text(typed, "label"):
        raise InputError("a single label needs a single task: name the task, or call the label label_TASK")
    else:
        given = {}
    names = {task.name for task in chosen}
    for key in list(fields):
        task = key.removeprefix("label_").removesuffix("_label")
        if task != key or task in (names or known):
            if task in given:
                raise InputError(f"the task {task!r} has two labels")
            given[task] = fields.pop(key)
    _only(given, known, "labels")
    return {task: _truth(value, known[task]) for task, value in given.items()}


def _truth(typed: Any, task: Task) -> bool | None:
    text = _text(typed, "a label")
    for positive in (True, False):
        if text and column_name(text) and column_name(text) == column_name(task.decision(positive)):
            return positive
    try:
        return cells.truth(text)
    except ValueError:
        wanted = f"{task.positive}, {task.negative}, 1, 0 or empty"
        raise InputError(f"the label of {task.name!r} must be {wanted}, not {text!r:.40}") from None


def _listed_examinations(typed: Any) -> list[dict[str, Any]]:
    """A list of examinations, a single one, or one under the name of each modality."""
    listed = _items(typed, "\0")
    if len(listed) == 1 and "modality" not in (only := _fields(listed[0], "an examination")):
        if only.keys() & PARTS.keys():
            raise InputError("an examination needs a modality")
        return [_fields(each, "an examination", PARTS) | {"modality": key} for key, each in only.items()]
    return [_fields(each, "an examination", PARTS) for each in listed]


def _take_examinations(fields: dict[str, Any], exists: Exists, has_others: bool) -> list[dict[str, Any]]:
    """From fields such as `ecg`, `ecg_file_2` and `echo_finding`, and from any other that names files.

    An empty cell is no examination. Nor is a cell such as "N/A", unless the case has nothing else.
    """
    read = {*modalities(), *_MODALITY_NAMES}
    columns = {key: _column(key, read) for key in sorted(fields) if not key.startswith("clinical_")}
    kinds = {
        *read,
        *WRITTEN,
        *(kind for kind, _, part in columns.values() if part in ("file", "files", "finding")),
    }
    found: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    absent = []
    for key, (kind, number, part) in columns.items():
        if kind and kind in kinds and part in PARTS:
            value = fields.pop(key)
            if _NUMBERED.sub("", key) == kind or key == kind:
                value = _nested(value)
            if isinstance(value, Mapping):
                for name, each in _fields(value, "an examination", PARTS).items():
                    _add(found[kind, number], name, each)
            elif isinstance(value, list) or _identifier(value, key):
                _add(found[kind, number], PARTS[part], value)
            elif part != "confidence" and (text := _text(value, key)):
                absent.append({"modality": kind, "finding": text if is_placeholder(text) else "N/A"})
    examinations = [each | {"modality": kind} for (kind, _), each in found.items()]
    for key in sorted(fields):
        is_prose = key in CLINICAL or key.startswith("clinical_")
        if names := _file_names(fields[key], spaced=not is_prose):
            del fields[key]
        if names := names or list(dict.fromkeys(_mentioned(key, fields[key], exists))):
            words = f"_{_NUMBERED.sub('', key)}_"
            kind = next((each for each in sorted({*read, *WRITTEN}) if f"_{each}_" in words), "other")
            examinations.append({"modality": kind, "files": names})
    return examinations if examinations or has_others else absent


def _column(key: str, read: Collection[str]) -> tuple[str, str, str]:
    """A column's modality, number and part, if it is an examination's. Specialists read those in `read`.

    >>> [_column(key, ["ecg"]) for key in ("ecg_file_2", "ecg2_finding", "ecg", "ecg_filename")]
    [('ecg', '2', 'file'), ('ecg', '2', 'finding'), ('ecg', '', 'file'), ('ecg', '', 'file')]
    """
    is_plain = key in read or (key.rpartition("_")[0] in read and key.rpartition("_")[2] in PARTS)
    name, number = (key, "") if is_plain else (_NUMBERED.sub("", key), "_".join(_NUMBERED.findall(key)))
    kind, _, part = name.rpartition("_")
    if name in read:
        return name, number, "file"
    return kind, number, "file" if kind in read and part in _FILE_WORDS else part


def _file_names(typed: Any, spaced: bool) -> list[str]:
    """The files that a value names, if that is all that it holds. `spaced`: a name may have spaces in it."""
    if isinstance(typed, Mapping | list):
        found = [_file_names(each, spaced) for each in (typed if isinstance(typed, list) else typed.values())]
        return [name for names in found for name in names] if all(found) else []
    names = (
        [each.strip() for each in re.split("[;|]", typed) if each.strip()] if isinstance(typed, str) else []
    )
    return names if all(_FILE.fullmatch(each) and (spaced or " " not in each) for each in names) else []


def _mentioned(key: str, typed: Any, exists: Exists) -> Iterator[str]:
    """The files that a value names among other things, or with no known suffix, as DICOM files often have."""
    if isinstance(typed, Mapping):
        for name, each in typed.items():
            yield from _mentioned(column_name(name), each, exists)
    elif isinstance(typed, list):
        for each in typed:
            yield from _mentioned(key, each, exists)
    elif isinstance(typed, str):
        for_files = _NUMBERED.sub("", key).rpartition("_")[2] in (*_FILE_WORDS, "dicom", "dir", "folder")
        path = _PLAIN_PATH if key == "path" else _PATH
        for item in filter(None, map(str.strip, re.split("[;|]", typed))):
            is_name = " " not in item and (_FILE.fullmatch(item) or (for_files and path.search(item)))
            if (is_name and not is_placeholder(item)) or exists(item):
                yield item
            else:
                words = (each.rstrip(".:") for each in re.split(r"""[\s,()\[\]"']+""", item))
                yield from (each for each in words if _FILE.fullmatch(each) and exists(each))


def _examination(fields: dict[str, Any], locate: Locate) -> Examination:
    _only(fields, ("modality", *dict.fromkeys(PARTS.values())), "an examination")
    modality = column_name(_text(fields.get("modality"), "modality") or "")
    if not modality:
        raise InputError("an examination needs a modality")
    names = [_text(each, "a file") for each in _items(fields.get("files"), "[;|]")]
    texts = {
        "text": _text(fields.get("text"), "a report"),
        "finding": _text(fields.get("finding"), "a finding"),
    }
    for part, text in texts.items():
        if named := _file_names(text, spaced=False):
            names, texts[part] = names + named, None
    return Examination(
        _MODALITY_NAMES.get(modality, modality),
        tuple(locate(name) for name in names if name),
        texts["text"],
        texts["finding"],
        _share(fields.get("confidence"), f"the confidence of the {modality} finding"),
    )


def _clinical(fields: Mapping[str, Any], labelled: bool) -> dict[str, str]:
    """Every field that is left. Beside labels it must be marked as clinical, since it may give them away."""
    clinical: dict[str, str] = {}
    for key, value in sorted(fields.items()):
        if not (text := _flat(value)) or not key or key.startswith("unnamed_"):  # pandas' row numbers
            continue
        if meant := get_close_matches(key, ("examinations", "tasks", "labels"), 1, 0.82):
            raise InputError(f"the field {key!r} is unknown: did you mean {meant[0]!r}?")
        if labelled and key not in CLINICAL and not key.startswith("clinical_"):
            raise InputError(
                f"the field {key!r} might give the label away: call it clinical_{key} to show it to the "
                f"model, or leave it out with --ignore {key}"
            )
        _add(clinical, key.removeprefix("clinical_").replace("_", " "), text)
    return dict(sorted(clinical.items()))


def _lift(fields: dict[str, Any], key: str) -> dict[str, Any]:
    """`patient` and `clinical` may be objects, whose fields then count as the case's own."""
    inner = _nested(fields.get(key))
    if not isinstance(inner, Mapping):
        if key == "clinical" and key in fields:
            fields["clinical_information"] = fields.pop(key)
        return fields
    del fields[key]
    for name, value in _fields(inner, key, OTHER_NAMES | ({"id": key} if key == "patient" else {})).items():
        _add(fields, name if key == "patient" or name in ("age", "sex") else f"clinical_{name}", value)
    return fields


def _fields(typed: Any, what: str, other_names: Mapping[str, str] | None = None) -> dict[str, Any]:
    if not isinstance(typed, Mapping):
        raise InputError(f"{what} must be an object with named fields, not {typed!r:.60}")
    fields: dict[str, Any] = {}
    for key, value in typed.items():
        name = column_name(key)
        _add(fields, (other_names or {}).get(name, name), value)
    return fields


def _add(fields: dict[str, Any], name: str, value: Any) -> None:
    if name in fields:
        raise InputError(f"{name!r} is given twice")
    fields[name] = value


def _only(fields: Mapping[str, Any], known: Collection[str], what: str) -> None:
    if unknown := [key for key in fields if key not in known]:
        raise InputError(f"{unknown[0]!r:.60} is unknown in {what}, which may have {', '.join(known)}")


def _bounded(typed: Any) -> Any:
    """YAML's aliases can make a small file hold endless data."""

    def sizes(value: Any, depth: int) -> Iterator[int]:
        if isinstance(value, InputError):  # what the decoder leaves for a key that is given twice
            raise value
        if depth > MAX_DEPTH:
            raise InputError(f"the fields are nested over {MAX_DEPTH} deep")
        yield len(value) if isinstance(value, str | bytes) else 0
        if isinstance(value, Mapping | list | tuple | set):
            for each in chain(value, value.values()) if isinstance(value, Mapping) else value:
                yield from sizes(each, depth + 1)

    found = list(islice(sizes(typed, 0), MAX_VALUES + 1))
    if len(found) > MAX_VALUES or sum(found) > MAX_ROW:
        raise InputError(f"a case may hold {MAX_ROW:,} characters and {MAX_VALUES:,} values at most")
    return typed


def _nested(typed: Any) -> Any:
    return _bounded(cells.nested(typed)) if isinstance(typed, str) else typed


def _items(typed: Any, separators: str) -> list[Any]:
    typed = _nested(typed)
    if isinstance(typed, list | Mapping):
        return typed if isinstance(typed, list) else [typed]
    return [each.strip() for each in re.split(separators, cells.text(typed) or "") if each.strip()]


def _flat(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key}: {text}" for key, each in value.items() if (text := _flat(each)))
    if isinstance(value, list):
        return "; ".join(filter(None, map(_flat, value)))
    return cells.text(value) or ""


def _text(typed: Any, what: str) -> str | None:
    if isinstance(typed, list | Mapping):
        raise InputError(f"{what} must be one value, not a list or an object")
    return cells.text(typed)


def _identifier(typed: Any, what: str) -> str | None:
    """Rows whose patient is "N/A" are not all one patient."""
    text = _text(typed, what)
    return text if cells.label(text) else None


def _share(typed: Any, what: str) -> float | None:
    text = _text(typed, what)
    try:
        value = cells.confidence(text)
    except ValueError as error:
        raise InputError(f"{what} {error}, not {text!r:.40}") from None
    return None if value != value else value


def _age(typed: Any) -> float | None:
    text = _text(typed, "the age")
    if match := _AGE.fullmatch(" ".join((text or "").upper().split())):
        return float(match[1].replace(",", "."))
    if cells.label(text) not in (None, "UNKNOWN"):
        raise InputError(f"the age must be a number of years, not {text!r:.40}")
    return None


def _sex(typed: Any) -> str | None:
    spelled = cells.label(_text(typed, "the sex"))
    return spelled and _SEXES.get(spelled, spelled.lower())
