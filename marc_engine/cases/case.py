"""A patient case, C = {V, I} in the paper, with the tasks to decide."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from marc_engine.cases.tasks import Task, suited
from marc_engine.errors import InputError, check_unicode
from marc_engine.specialists.patients import real_id

MAX_AGE = 125
AGE_SLACK = 2
"""Years by which two records of one person's age may disagree."""
MAX_EXAMINATIONS = 32
MAX_FILES = 16
"""In one examination."""
MAX_TASKS = 32
MAX_CHARACTERS = 100_000
"""All of a case's text."""

SEXES = ("female", "male", "other")
WRITTEN = ("ct", "lab", "mri", "other", "pathology", "ultrasound")
"""Modalities that are known without a specialist, and so come with their finding."""


@dataclass(frozen=True)
class Examination:
    """Files or a report's text for a specialist to read, or a finding that is already written.

    Args:
        modality: Such as "ecg", "echo", "cxr" or "lab".
        files: One path or several, such as an X-ray's views.
        text: A report's text.
        finding: A written finding, which is used as it is.
        confidence: The written finding's, from 0 to 1.
    """

    modality: str
    files: tuple[str, ...] = ()
    text: str | None = None
    finding: str | None = None
    confidence: float | None = None

    def __post_init__(self) -> None:
        files = [self.files] if isinstance(self.files, str | Path) else self.files
        object.__setattr__(self, "files", tuple(map(str, files)))
        object.__setattr__(self, "modality", self.modality.strip().lower())
        which = f"the {self.modality!r:.40} examination"
        if self.finding is not None and not self.finding.strip():
            raise InputError(f"{which} has an empty finding")
        if not (self.files or self.text or self.finding):
            raise InputError(f"{which} needs a file, a report's text or a finding")
        if len(self.files) > MAX_FILES:
            raise InputError(f"{which} has {len(self.files):,} files, and the limit is {MAX_FILES}")
        if self.confidence is not None and not (self.finding and 0 <= self.confidence <= 1):
            raise InputError(f"the confidence of {which} must be from 0 to 1, and come with a finding")


@dataclass(frozen=True)
class Case:
    """One visit of a patient.

    Args:
        id: The visit's name.
        examinations: Its evidence.
        tasks: What to decide. With none, the orchestrator identifies them.
        patient: Joins it to the patient's earlier cases. A placeholder, such as "Unknown", becomes None.
        date: ISO 8601.
        age: In years.
        sex: "female", "male" or "other".
        clinical: History, treatment, symptoms and whatever else the model should know, by name.
        request: What the referrer wants to know, in their words.
        labels: The truth by task, for evaluation. No model sees it.
        source: Where the id is unique, such as a site's name. For a case that is read, it is the file's path.
        place: Where in that file a case with no id of its own stands.
    """

    id: str
    examinations: tuple[Examination, ...] = ()
    tasks: tuple[Task, ...] = ()
    patient: str | None = None
    date: str | None = None
    age: float | None = None
    sex: str | None = None
    clinical: Mapping[str, str] = field(default_factory=dict)
    request: str | None = None
    labels: Mapping[str, bool] = field(default_factory=dict)
    source: str | None = field(default=None, compare=False)
    place: str | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "examinations", tuple(self.examinations))
        object.__setattr__(self, "tasks", tuple(self.tasks))
        object.__setattr__(self, "patient", real_id(self.patient))
        if self.age is not None and not 0 <= self.age <= MAX_AGE:
            raise InputError(f"the age {self.age:g} is impossible: it must be from 0 to {MAX_AGE} years")
        if self.sex not in (None, *SEXES):
            raise InputError(f"the sex must be {', '.join(SEXES)} or missing, not {self.sex!r:.40}")
        if self.date is not None:
            object.__setattr__(self, "date", _date(self.date))
        if len(self.examinations) > MAX_EXAMINATIONS or len(self.tasks) > MAX_TASKS:
            raise InputError(f"a case may have {MAX_EXAMINATIONS} examinations and {MAX_TASKS} tasks at most")
        self._check_tasks()
        self._check_text()

    @property
    def address(self) -> str:
        """What it is known by in its source."""
        return self.place or self.id

    @property
    def modalities(self) -> list[str]:
        return sorted({each.modality for each in self.examinations})

    @property
    def files(self) -> list[str]:
        return [name for each in self.examinations for name in each.files]

    def _check_tasks(self) -> None:
        if not all(isinstance(task, Task) for task in self.tasks):
            raise InputError("a case's tasks must be Task objects, such as BUILT_IN['acuity']")
        names = [task.name for task in self.tasks]
        if len(set(names)) < len(names):
            raise InputError(f"the task {max(names, key=names.count)!r} is given twice")
        if not (self.tasks or self.request or suited(self.modalities)):
            kinds = ", ".join(f"the modality {each!r:.40}" for each in self.modalities)
            kinds = kinds or "a case that has no examination"
            raise InputError(f"no built-in task goes with {kinds}: name the case's tasks")

    def _check_text(self) -> None:
        text = json.dumps(asdict(self), ensure_ascii=False)
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"the case has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}")
        check_unicode(text, "the case")


def misfit(earlier: Case, case: Case) -> str | None:
    """What says that two cases are not one person's. Undated ones are taken to be up to 10 years apart."""
    if {earlier.sex, case.sex} == {"female", "male"}:
        return f"the sex {earlier.sex}"
    if earlier.age is None or case.age is None:
        return None
    least, most = 0.0, 10.0
    if earlier.date and case.date:
        then, now = (datetime.fromisoformat(each).toordinal() for each in (earlier.date, case.date))
        least = most = (now - then) / 365.25
    fits = least - AGE_SLACK <= case.age - earlier.age <= most + AGE_SLACK
    return None if fits else f"the age {earlier.age:g}"


def _date(typed: str) -> str:
    """One spelling, which sorts by time."""
    try:
        moment = datetime.fromisoformat(typed)
    except ValueError:
        raise InputError(f"the date must be written as 2024-03-31, not {typed!r:.40}") from None
    return moment.isoformat(" ").removesuffix(" 00:00:00")


def case_from_json(data: Mapping[str, Any]) -> Case:
    """The reverse of `dataclasses.asdict`. Users' files go through `read_cases`."""
    examinations = tuple(Examination(**each) for each in data["examinations"])
    return Case(**{**data, "examinations": examinations, "tasks": tuple(Task(**t) for t in data["tasks"])})
