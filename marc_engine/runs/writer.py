"""Writing a run. Every change is one transaction, so a process that dies leaves a run that resumes."""

import json
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from marc_engine.errors import InputError
from marc_engine.llm.identity import FILES, IDENTITY, joint_identity, members_of
from marc_engine.questions import Question
from marc_engine.runs import database
from marc_engine.runs.config import RunConfig, require_same
from marc_engine.runs.progress import Tally
from marc_engine.runs.reader import Result, select_results
from marc_engine.runs.registration import register
from marc_engine.runs.rows import (
    GRADING,
    IS_OTHER_KIND,
    QUESTION,
    Grading,
    VerdictRow,
    unpack_grades,
    unpack_grading,
    unpack_question,
)
from marc_engine.runs.selection import Selection

LOCK = "writer.lock"
KEYS_AT_ONCE = 256


class Job(NamedTuple):
    """A pending question."""

    key: int
    question: Question


@contextmanager
def open_writer(folder: Path) -> Iterator[Writer]:
    """The run's only writer. A new run that is refused before its first result leaves nothing behind."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and a run is a folder: choose another --out")
    is_new = not database.is_run(folder)
    made = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / LOCK, blocking=False))
        except Timeout:
            raise database.StorageError(f"another process is writing {folder}; stop it first") from None
        stack.enter_context(database.explained(folder, "write"))
        writer = Writer(folder, stack.enter_context(closing(database.write(folder))))
        try:
            yield writer
        except Exception:
            if is_new and not writer.tally.finished:
                for name in (LOCK, *(database.DATABASE + ending for ending in ("-wal", "-shm", ""))):
                    (folder / name).unlink(missing_ok=True)
                with suppress(OSError):  # Something else has been put there.
                    for each in made:
                        each.rmdir()
            raise


class Writer:
    def __init__(self, folder: Path, db: sqlite3.Connection) -> None:
        self.folder = folder
        self.tally = Tally()
        self.config: RunConfig = database.fact(db, "recipe") or {}
        self._db = db
        self._invocation: int | None = None
        self._invocation_facts: dict[str, Any] = {}

    @property
    def has_verdicts(self) -> bool:
        return bool(self._db.execute("SELECT 1 FROM scores WHERE error IS NULL").fetchone())

    @property
    def has_first_defaults(self) -> bool:
        """Whether it holds verdicts that release 0.1 made."""
        return self.has_verdicts and database.began_in_format_2(self._db)

    def begin(
        self,
        selection: Selection,
        config: Callable[[], RunConfig],
        notify: Callable[[str], None],
        retry_failed: bool = False,
        require_kind: Callable[[str], None] = lambda kind: None,
    ) -> None:
        """Takes in the questions and the config, or refuses them and changes nothing.

        A run with no verdict yet takes any config. `config` is called last, since it may ask the hub.
        `require_kind` may refuse each kind that the run has, other than `choice`.
        """
        db = self._db
        with self._transaction():
            database.upgrade(db, self.folder)
            has_verdicts = self.has_verdicts
            has_loaded = db.execute("SELECT 1 FROM sittings").fetchone()
            counts = register(db, selection, notify)
            for (kind,) in db.execute(
                f"SELECT DISTINCT json_extract(body, '$.kind') FROM questions WHERE {IS_OTHER_KIND}"
            ):
                require_kind(kind)
            given = config()
            if has_verdicts:
                require_same(self.config, given, self.folder)
            elif not has_loaded or not given.items() <= self.config.items():
                self.config, retry_failed = given, True
                database.start(db, given)
            if retry_failed:
                db.execute("DELETE FROM scores WHERE error IS NOT NULL")
        (total,) = db.execute("SELECT count(*) FROM questions").fetchone()
        self.tally = Tally(total, input_counts=counts)
        alike = ", ".join([*GRADING, "answer, error IS NOT NULL, deferred, reasons"])
        finished = f"SELECT {alike}, count(*) FROM scores JOIN questions USING (key) GROUP BY {alike}"
        for row in db.execute(finished):
            self.tally.add(unpack_grading(*row[: len(GRADING)]), *row[len(GRADING) :])
        self._invocation_facts = {
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "version": version("marc-engine"),
            "selection": {**vars(selection), "files": selection.names},
            "engines": [],
        }

    def admit(self, engine: Mapping[str, Any]) -> None:
        """Records an engine that is about to answer.

        The first one settles what the dtype "auto" means, a remote model's revision, and a hub model's files.
        """
        settled = []
        for stored, member in zip(members_of(self.config), members_of(engine), strict=True):
            loaded = {name: member[name] for name in (*IDENTITY, "dtype") if member.get(name)}
            require_same(loaded | {FILES: None} | dict(stored), loaded, self.folder)
            settled.append(loaded | dict(stored))
        self.config |= joint_identity(settled)
        self._invocation_facts["engines"].append(engine)
        with self._transaction():
            database.set_fact(self._db, "recipe", self.config)
            self._invocation = self._db.execute(
                """INSERT INTO sittings VALUES (?, ?)
                ON CONFLICT (key) DO UPDATE SET facts = excluded.facts RETURNING key""",
                (self._invocation, json.dumps(self._invocation_facts, default=dict)),
            ).fetchall()[0][0]

    def add(self, job: Job, row: VerdictRow) -> None:
        with self._transaction():
            self._db.execute(
                "INSERT INTO scores VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (job.key, self._invocation, *row[:-2]),
            )
            if row.texts is not None:
                self._db.execute("INSERT INTO replies VALUES (?, ?)", (job.key, row.texts))
            if row.grades is not None:
                self._db.execute("INSERT INTO grades VALUES (?, ?)", (job.key, row.grades))
        grading, failed = Grading.of(job.question, unpack_grades(row.grades)), row.error is not None
        self.tally.add(grading, row.answer, failed, row.deferred, row.reasons)
        self.tally.finished_now += 1
        self.tally.failed_now += failed

    def jobs(self, *, shuffled: bool = False) -> Iterator[Job]:
        """The pending questions, in input order or in that of their hashes."""
        for key in self._keys("NOT EXISTS (SELECT 1 FROM scores WHERE scores.key = questions.key)", shuffled):
            found = self._db.execute(f"SELECT {QUESTION} FROM questions WHERE key = ?", (key,))
            yield Job(key, unpack_question(*found.fetchone(), image=partial(database.image, self._db)))

    def follow(self) -> Iterator[Result | None]:
        """Every question's result in input order, with a None whenever the next is still pending."""
        threshold = self.config.get("threshold")
        for key in self._keys("TRUE", shuffled=False):
            read = partial(select_results, self._db, "WHERE scores.key = ?", (key,), True, threshold)
            while not (found := list(read())):
                yield None
            yield found[0]

    def size(self) -> int:
        """In bytes, once the log is merged."""
        sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return self._db.execute(sql).fetchone()[0]

    def _keys(self, condition: str, shuffled: bool) -> Iterator[int]:
        """A few at a time: a cursor held open would keep the log from being merged."""
        order = "hash, key" if shuffled else "file, position"
        sql = f"SELECT key, {order} FROM questions WHERE ({order}) > (?, ?) AND {condition} ORDER BY {order}"
        last = [0, 0]
        while rows := self._db.execute(f"{sql} LIMIT {KEYS_AT_ONCE}", last).fetchall():
            yield from (row[0] for row in rows)
            last = rows[-1][1:]

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield
