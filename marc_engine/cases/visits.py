"""Which visit a case is a version of.

A visit is known by its addresses: a source, such as a case file, and an id or a place in that source. Where
the signs are unclear a case starts a visit of its own, since a wrong match would take another patient's case
out of the queue.
"""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from marc_engine.cases.case import AGE_SLACK, Case
from marc_engine.cases.entries import case_of
from marc_engine.cases.likeness import Likeness
from marc_engine.cases.store import Store
from marc_engine.digests import digest
from marc_engine.specialists.inputs.files import record_files

DIGEST = 32
"""The length of the store's digests."""
MAX_TWINS = 20
"""Where more cases than this are alike, being alike says nothing."""


@dataclass(frozen=True)
class Fingerprint:
    """A case's evidence: all but its labels and where it came from, with its files' names and bytes."""

    fields: dict[str, Any]
    hashes: Sequence[str] = ()

    @classmethod
    def of(cls, case: Case, folder: Path | None) -> Self:
        """With no `folder`, the files' bytes are left out."""
        hashes = []
        for path in (path for name in case.files if folder for path in record_files(folder / name)):
            with suppress(OSError), path.open("rb") as file:
                hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
        fields: dict[str, Any] = asdict(case) | {"id": None, "labels": None}
        del fields["source"], fields["place"]
        for each in fields["examinations"]:
            each["files"] = [Path(name).name for name in each["files"]]
        return cls(fields, hashes)

    def content(self, name: str | None) -> str:
        """Its digest, under a visit's name."""
        return digest([self.fields | {"id": name}, self.hashes], DIGEST)

    @property
    def examined(self) -> str:
        return digest([self.fields["examinations"], self.hashes], DIGEST)

    def differences(self, other: Self) -> int:
        """How many fields, items of clinical information and examinations differ."""
        mine, theirs = (
            {**each, "clinical": None, "examinations": None}
            | {("clinical", name): text for name, text in each["clinical"].items()}
            | dict(enumerate(each["examinations"]))
            for each in (self.fields, other.fields)
        )
        return sum(mine.get(part) != theirs.get(part) for part in mine.keys() | theirs.keys())


class Visit(NamedTuple):
    """A row of `visits`."""

    key: int
    name: str
    patient: str | None
    date: str | None
    age: float | None
    sex: str | None
    content: str
    evidence: str
    examined: str


@dataclass(frozen=True)
class Filing:
    """Where a case belongs in the store."""

    visit: int
    content: str
    superseded: bool = False
    """A later case of the same batch corrects it."""


def file_cases(store: Store, cases: Sequence[Case], folder: Path) -> list[Filing]:
    """Finds or starts each case's visit. A batch is matched as a whole, so its rows may have moved."""
    prints = [Fingerprint.of(case, folder) for case in cases]
    with store.transaction():
        visits = _Matching(store, cases, prints).visits()
    last = {visit.key: visit.content for visit in visits}
    return [Filing(each.key, each.content, each.content != last[each.key]) for each in visits]


def file_under(store: Store, visit: int, case: Case, folder: Path) -> Filing:
    """For a correction whose sender has named its visit."""
    [(name,)] = store.rows("SELECT name FROM visits WHERE key = ?", visit)
    write(store, described := describe(visit, name, case, Fingerprint.of(case, folder)))
    return Filing(visit, described.content)


def describe(key: int, name: str, case: Case, fingerprint: Fingerprint) -> Visit:
    digests = fingerprint.content(name), fingerprint.content(None), fingerprint.examined
    return Visit(key, name, case.patient, case.date, case.age, case.sex, *digests)


def write(store: Store, visit: Visit) -> None:
    columns = ", ".join(f"{name} = ?{number}" for number, name in enumerate(Visit._fields[1:], 2))
    store.rows(f"INSERT INTO visits VALUES (?{', ?' * 8}) ON CONFLICT DO UPDATE SET {columns}", *visit)


class _Matching:
    def __init__(self, store: Store, cases: Sequence[Case], prints: Sequence[Fingerprint]) -> None:
        self._store, self._cases, self._prints = store, cases, prints
        self._found: dict[int, Visit] = {}
        """By the case's position."""
        self._taken: set[int] = set()
        self._origins: dict[str | None, str] = {}
        self._refilled: set[str | None] = set()

    def visits(self) -> list[Visit]:
        for position in self._unmatched():
            self._take(position, self._unchanged(position, self._at_its_address(position)))
        self._origins = self._copied_from()
        for position in self._unmatched():
            self._take(position, self._unchanged(position, self._free(self._at_its_address(position))))
        self._match_moved_rows()
        self._match_respelled_rows()
        self._refilled = self._refilled_files()
        repeated: dict[tuple[str | None, str, str], Visit] = {}
        # The visits' keys order a patient's undated cases, and so follow the order of assessment.
        for position in sorted(range(len(self._cases)), key=lambda each: self._cases[each].date or ""):
            case = self._cases[position]
            same = (case.source, case.address, self._prints[position].content(None))
            visit = self._found.get(position) or repeated.get(same) or self._corrected(position)
            repeated[same] = self._file(position, visit)
            self._take(position, repeated[same])
        return [self._found[position] for position in range(len(self._cases))]

    def _copied_from(self) -> dict[str | None, str]:
        """For a file that was moved or copied: the source in which most of its cases stand unchanged."""
        votes: dict[str | None, Counter[str]] = defaultdict(Counter)
        query = "SELECT visit, source FROM visits JOIN addresses ON visit = key WHERE content = ?"
        for position in self._unmatched():
            case = self._cases[position]
            rows = self._store.rows(query, self._prints[position].content(case.address))
            sources = {source for visit, source in rows if visit not in self._taken}
            votes[case.source].update(each for each in sorted(sources) if _may_move(each, case.source))
        sizes = Counter(case.source for case in self._cases)
        best = ((source, *most) for source, counts in votes.items() for most in counts.most_common(1))
        return {source: origin for source, origin, count in best if 2 * count > sizes[source]}

    def _match_moved_rows(self) -> None:
        """A case that has no id, or had none, is known in its file by its evidence."""
        pools: dict[tuple[object, ...], Iterator[Visit]] = {}
        for position in self._unmatched():
            if source := (case := self._cases[position]).source:
                evidence = self._prints[position].content(None)
                values = (evidence, source, self._origins.get(source), bool(case.place))
                if values not in pools:
                    where = "evidence = ? AND +source IN (?, ?) AND (unnamed OR ?)"
                    pools[values] = self._free(self._select(where, *values))
                self._take(position, next(pools[values], None))

    def _match_respelled_rows(self) -> None:
        """And by all of it but a typo, among the file's other cases that have the same patient's details."""
        unnamed = [each for each in self._unmatched() if self._cases[each].place and self._cases[each].source]
        left: dict[tuple[object, ...], list[Visit]] = defaultdict(list)
        for source in {self._cases[each].source for each in unnamed}:
            for visit in self._free(
                self._select("source IN (?, ?) AND unnamed", source, self._origins.get(source))
            ):
                left[source, visit.patient, visit.date, visit.age, visit.sex].append(visit)
        for position in unnamed:
            case = self._cases[position]
            alike = left[case.source, case.patient, case.date, case.age, case.sex]
            if len(alike) <= MAX_TWINS:
                respelled = [v for v in self._free(alike) if self._likeness(position, v).respelled]
                self._take(position, respelled[0] if len(respelled) == 1 else None)

    def _corrected(self, position: int) -> Visit | None:
        """The visit of which the case is a changed version."""
        case, addressed = self._cases[position], self._at_its_address(position)
        if case.patient and not case.place:
            named = self._select("patient = ? AND name = ?", case.patient, case.id)
            that_day = [visit for visit in named if _same_date(visit.date, case.date)]
            exactly = [visit for visit in that_day if visit.date == case.date]
            for visit in exactly or (that_day if len(that_day) == 1 else []):
                if visit in addressed or not self._is_another(position, visit):
                    return visit
        fitting = [
            visit
            for visit in self._free(addressed)
            if (visit.date in (None, case.date) or not visit.patient)
            and not self._is_another(position, visit)
            and (not case.place or visit.patient or self._is_edited_row(position, visit))
        ]
        return fitting[0] if len(fitting) == 1 else None

    def _is_edited_row(self, position: int, visit: Visit) -> bool:
        """A row's place says little: the file may hold the next day's patients."""
        return (
            self._cases[position].source not in self._refilled and self._likeness(position, visit).corrected
        )

    def _refilled_files(self) -> set[str | None]:
        """Those in which most rows with no id hold another case than before. A likeness there is chance."""
        kept: Counter[str | None] = Counter()
        for position, case in enumerate(self._cases):
            if position in self._found:
                kept[case.source] += 1
            elif case.place and (before := self._at_its_address(position)):
                kept[case.source] += 1 if self._likeness(position, before[-1]).corrected else -1
        return {source for source, balance in kept.items() if balance < 0}

    def _likeness(self, position: int, visit: Visit) -> Likeness:
        """With a visit that was filed and never assessed, there is nothing in common."""
        [(key,)] = self._store.rows("SELECT max(key) FROM entries WHERE visit = ?", visit.key)
        return Likeness.of(self._cases[position], case_of(self._store, key)) if key else Likeness((), (), ())

    def _is_another(self, position: int, visit: Visit) -> bool:
        """An id was used again if the examinations differ, and so does the sex, the age or the date."""
        case = self._cases[position]
        aged = case.age is not None and visit.age is not None and abs(case.age - visit.age) > AGE_SLACK
        dated = bool(case.date and visit.date) and not _same_date(case.date, visit.date)
        differs = aged or dated or bool(case.sex and visit.sex and case.sex != visit.sex)
        return differs and self._prints[position].examined != visit.examined

    def _file(self, position: int, found: Visit | None) -> Visit:
        case, store = self._cases[position], self._store
        key = found.key if found else store.rows("SELECT ifnull(max(key), 0) + 1 FROM visits")[0][0]
        visit = describe(key, found.name if found else case.address, case, self._prints[position])
        address = (key, case.source or "", case.address, bool(case.place))
        if not store.rows("SELECT 1 FROM visits WHERE key = ? AND content = ?", key, visit.content):
            write(store, visit)
        if address not in store.rows("SELECT * FROM addresses WHERE visit = ?", key):
            store.rows("DELETE FROM addresses WHERE visit = ? AND source = '' AND unnamed", key)
            store.rows("INSERT OR REPLACE INTO addresses VALUES (?, ?, ?, ?)", *address)
        return visit

    def _at_its_address(self, position: int) -> list[Visit]:
        """But for those of another patient."""
        case = self._cases[position]
        addresses = {(case.source or "", case.address)}
        if case.source in self._origins:
            addresses.add((self._origins[case.source], case.address))
        if case.place:  # Format 1 kept no source, and knew such a case by its path as typed.
            addresses.add(("", os.path.normpath(case.id)))
        where = "source = ? AND address = ? AND ifnull(patient, ?3) IS ?3"
        return sorted({visit for each in addresses for visit in self._select(where, *each, case.patient)})

    def _unchanged(self, position: int, visits: Iterable[Visit]) -> Visit | None:
        return next((v for v in visits if self._prints[position].content(v.name) == v.content), None)

    def _select(self, where: str, *values: object) -> list[Visit]:
        query = f"SELECT DISTINCT visits.* FROM visits JOIN addresses ON visit = key WHERE {where}"
        return sorted(Visit(*row) for row in self._store.rows(query, *values))

    def _free(self, visits: Sequence[Visit]) -> Iterator[Visit]:
        """Two cases of one batch are two visits, unless they agree in patient, id and date."""
        return (each for each in visits if each.key not in self._taken)

    def _unmatched(self) -> list[int]:
        return [position for position in range(len(self._cases)) if position not in self._found]

    def _take(self, position: int, visit: Visit | None) -> None:
        if visit:
            self._found[position] = visit
            self._taken.add(visit.key)


def _same_date(one: str | None, other: str | None) -> bool:
    """A day with no time agrees with any time of that day."""
    return one == other or bool(one and other and (one[:10] == other or other[:10] == one))


def _may_move(*sources: str | None) -> bool:
    """A file's path may change. A source that the user has named stays what it is."""
    return all(not each or os.path.isabs(each) for each in sources)
