"""Brings a run's questions in line with a selection, or refuses files that contradict its verdicts."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from os import PathLike
from typing import Any

from marc_engine.errors import InputError
from marc_engine.questions import ImageRow, Question
from marc_engine.runs.counts import InputCounts, likeness
from marc_engine.runs.database import fact, hold_kinds, holds_kinds, set_fact
from marc_engine.runs.rereading import keep_as_answered
from marc_engine.runs.rows import hash_of, pack_accepted, pack_question
from marc_engine.runs.selection import Selection
from marc_engine.tables import BrokenRow, read_table

CURATION_MARKS = ("distinct_answers", "disagreement")
"""The field that `marc curate` adds to a question, and the one in the paper's released sets."""

_COLUMNS = "file, own_id, position, hash, subject, gold, accepted, n_options, body"
_SAME_ROW = "given.file = questions.file AND given.own_id = questions.own_id"
_NEEDS_FORMAT_5 = "body GLOB '{*'"
_NO_LIMIT = -1
_EARLIER_READER = (
    ". If the file is unchanged, the version that began the run read that row differently: give the file the "
    "name and the --column flags that it had then. Either way the run keeps its verdicts"
)


def register(db: sqlite3.Connection, selection: Selection, notify: Callable[[str], None]) -> InputCounts:
    """Afterwards the run holds its finished questions and the selected ones.

    The caller's transaction makes this all or nothing. The questions pass through a temporary table, so
    memory does not grow with the files.
    """
    fingerprint = selection.fingerprint()
    last = fact(db, "enrolment")
    may_have_come = last and InputCounts.of(last).with_images  # The fingerprint does not cover images.
    if last and fingerprint is not None and last["fingerprint"] == fingerprint and not may_have_come:
        pending = db.execute("SELECT 1 FROM questions WHERE key NOT IN (SELECT key FROM scores)").fetchone()
        if "counts" in last or not pending:  # With no counts, an earlier reader made the pending questions.
            return InputCounts.of(last)

    broken = with_images = 0

    def skip(row: BrokenRow) -> None:
        nonlocal broken, with_images
        broken += 1
        with_images += isinstance(row, ImageRow)
        notify(str(row))

    db.execute("DELETE FROM questions WHERE key NOT IN (SELECT key FROM scores)")
    files = _match_files(db, selection.names)
    fresh = not db.execute("SELECT 1 FROM scores").fetchone()
    db.execute(f"CREATE TEMP TABLE given ({_COLUMNS}, rank)")
    db.executemany(f"INSERT INTO given VALUES ({'?,' * 9}?)", _read(selection, list(files), fresh, skip))
    if not fresh:
        db.execute("CREATE INDEX temp.given_ids ON given (file, own_id)")
        db.execute("CREATE INDEX temp.given_places ON given (file, position)")
        keep_as_answered(db, selection, files, notify)
        for file, name in files.items():
            _check_finished(db, file, name, notify)
    _add_selected(db, selection, files)
    db.execute("DROP TABLE given")
    if holds_kinds(db) or db.execute(f"SELECT 1 FROM questions WHERE {_NEEDS_FORMAT_5}").fetchone():
        hold_kinds(db)
        _store_images(db, selection)
    curated = (not fresh and last["curated"]) or any(map(is_curated, selection.files))
    counts = {"with_images": with_images, **_count_repeats(db)}
    now = {"fingerprint": fingerprint, "broken": broken, "curated": curated, "counts": counts}
    set_fact(db, "enrolment", now)
    return InputCounts.of(now)


def _store_images(db: sqlite3.Connection, selection: Selection) -> None:
    """Those of the run's questions, and no others. The files are read again, so no other is ever kept."""
    used = f"SELECT value FROM questions, json_each(body, '$.images') WHERE {_NEEDS_FORMAT_5}"
    db.execute(f"DELETE FROM images WHERE hash NOT IN ({used})")
    missing = {hash for (hash,) in db.execute(f"{used} EXCEPT SELECT hash FROM images")}
    rows = (each for path in selection.files for each in selection.read(path) if isinstance(each, Question))
    images = (image for each in rows for image in each.images)
    while missing:
        if (image := next(images, None)) is None:
            raise InputError("an image changed while the files were read; run the command again")
        if (hash := hash_of(image)) in missing:
            missing.remove(hash)
            db.execute("INSERT INTO images VALUES (?, ?)", (hash, image))


def _count_repeats(db: sqlite3.Connection) -> dict[str, int]:
    repeated_options = 0

    def key(body: str) -> int:
        nonlocal repeated_options
        asked = json.loads(body)
        if isinstance(asked, dict):
            question, options, images = asked["question"], asked["options"], asked["images"]
        else:
            question, options, images = asked[0], asked[1:], []
        text, distinct = likeness(question, options)
        repeated_options += len(distinct) < len(options)
        return hash((text, distinct, *images))

    db.create_function("likeness", 1, key)
    (repeated,) = db.execute("SELECT count(*) - count(DISTINCT likeness(body)) FROM questions").fetchone()
    return {"repeated_options": repeated_options, "repeated_questions": repeated}


def is_curated(path: str | PathLike[str]) -> bool:
    with suppress(InputError):  # A file with no header has no mark.
        for row in islice(read_table(path, CURATION_MARKS), 10):
            if not isinstance(row, BrokenRow) and row.fields.keys() & CURATION_MARKS:
                return True
    return False


def _match_files(db: sqlite3.Connection, names: list[str]) -> dict[int, str]:
    """The run's key for each file. A new name in the place of a known one is taken for that file, renamed."""
    db.execute("DELETE FROM files WHERE NOT EXISTS (SELECT 1 FROM questions WHERE file = files.key)")
    known = dict(db.execute("SELECT name, key FROM files ORDER BY key"))
    absent = [key for name, key in known.items() if name not in names]
    for name in names:
        if name not in known:
            known[name] = db.execute(
                """INSERT INTO files VALUES (?, ?)
                ON CONFLICT (key) DO UPDATE SET name = excluded.name RETURNING key""",
                (absent.pop(0) if absent else None, name),
            ).fetchall()[0][0]
    return {known[name]: name for name in names}


def _read(
    selection: Selection, files: list[int], fresh: bool, skip: Callable[[BrokenRow], None]
) -> Iterator[tuple[Any, ...]]:
    """Rows of `given`. One that cannot be selected has no rank, and serves only to check a finished one."""
    wanted = {subject.casefold(): subject for subject in selection.subjects}
    subjects: dict[str, str] = {}
    room = None if selection.sample else selection.limit
    usable = 0
    for path, file in zip(selection.files, files, strict=True):
        for position, each in enumerate(selection.read(path)):
            if usable == room and fresh and not wanted:
                break
            if isinstance(each, BrokenRow):
                if usable != room:
                    skip(each)
                continue
            subject = (each.subject or "").casefold()
            if wanted and each.subject:
                subjects[subject] = each.subject
            body, digest = pack_question(each)
            rank = None
            if usable != room and (not wanted or subject in wanted):
                usable += 1
                rank = selection.rank(digest) if selection.sample else ""
            yield (
                file,
                each.id,
                position,
                digest,
                each.subject,
                each.gold_answer,
                pack_accepted(each),
                len(each.options),
                body,
                rank,
            )
    for subject in wanted.keys() - subjects.keys():
        listed = ", ".join(sorted(subjects.values())[:40]) or "none"
        raise InputError(f"no question has the subject {wanted[subject]!r}; the subjects are: {listed}")
    if not usable:
        raise InputError(f"there is no usable question in {', '.join(selection.names)}")


def _check_finished(db: sqlite3.Connection, file: int, name: str, notify: Callable[[str], None]) -> None:
    """Refuses a changed question that has a verdict. A failed one may change, and so may any label."""
    changed = f"""
        FROM questions JOIN scores USING (key) LEFT JOIN given ON {_SAME_ROW}
        WHERE questions.file = {file} AND given.hash IS NOT questions.hash"""
    for id, now in db.execute(f"SELECT questions.own_id, given.hash {changed} AND error IS NULL LIMIT 1"):
        raise InputError(
            f"the run has answered question {id}, but in {name} that question "
            + (
                "is missing"
                if now is None
                else "has another text or other options, images, kind or tolerance"
            )
            + ": choose another --out, or to add a file, name it after the run's own"
            + ("" if "counts" in fact(db, "enrolment") else _EARLIER_READER)
        )
    db.execute(f"DELETE FROM scores WHERE key IN (SELECT key {changed})")
    db.execute(f"DELETE FROM questions WHERE file = {file} AND key NOT IN (SELECT key FROM scores)")
    if regraded := db.execute(
        f"""DELETE FROM scores WHERE key IN (SELECT key FROM questions JOIN given ON {_SAME_ROW}
        WHERE questions.file = {file} AND given.accepted IS NOT questions.accepted
            AND json_extract(given.body, '$.kind') = 'text')"""
    ).rowcount:
        notify(f"{name} has new accepted texts for {regraded:,} questions, which are asked and judged again")

    def update(columns: str) -> int:
        new = ", ".join(f"given.{column}" for column in columns.split(", "))
        old = new.replace("given.", "questions.")
        return db.execute(
            f"""UPDATE questions SET ({columns}) = ({new}) FROM given
            WHERE questions.file = {file} AND {_SAME_ROW} AND ({old}) IS NOT ({new})"""
        ).rowcount

    update("position, subject")
    if (relabelled := update("gold, accepted") - regraded) > 0:
        notify(f"{name} has new gold answers for {relabelled:,} finished questions; the run now uses them")


def _add_selected(db: sqlite3.Connection, selection: Selection, files: dict[int, str]) -> None:
    selected = "rank IS NOT NULL"
    if selection.sample:
        place = f"row_number() OVER ({'PARTITION BY file' * selection.per_file} ORDER BY rank, rowid)"
        ranked = f"SELECT rowid AS id, {place} AS place FROM given WHERE {selected}"
        sample = f"SELECT id FROM ({ranked}) WHERE place <= {selection.sample}"
        selected = f"rowid IN ({sample} ) ORDER BY rowid LIMIT {selection.limit or _NO_LIMIT}"
        selected = f"rowid IN (SELECT rowid FROM given WHERE {selected})"
    for file, name in files.items():
        db.execute(
            f"""INSERT INTO questions (id, {_COLUMNS})
            SELECT iif(own_id IN (SELECT id FROM questions), :prefix || own_id, own_id), {_COLUMNS} FROM given
            WHERE file = :file AND {selected}
                AND own_id NOT IN (SELECT own_id FROM questions WHERE file = :file)
            ORDER BY rowid""",
            {"file": file, "prefix": f"{name}:"},
        )
