"""The case store: a folder with one SQLite database, which several processes may use at once."""

import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from threading import RLock
from typing import Any, Self

from marc_engine.errors import InputError, MarcError
from marc_engine.stored import CASE_DATABASE as DATABASE
from marc_engine.stored import is_store, sqlite_version

FORMAT = 3
APPLICATION_ID = int.from_bytes(b"MARc")

SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};

PRAGMA user_version = {FORMAT};

CREATE TABLE thresholds (  -- one for each set-up and starting value
    policy TEXT PRIMARY KEY,
    state TEXT NOT NULL  -- JSON: a Threshold
);

CREATE TABLE visits (  -- a case's identity, with what was last sent for it
    key INTEGER PRIMARY KEY,
    name TEXT NOT NULL,  -- its first address
    patient TEXT,
    date TEXT,
    age REAL,
    sex TEXT,
    content TEXT NOT NULL,  -- a digest of the name, the case and its files
    evidence TEXT NOT NULL,  -- the same without the name
    examined TEXT NOT NULL  -- of the examinations alone
);

CREATE INDEX visits_by_patient ON visits (patient, name);

CREATE INDEX visits_by_content ON visits (content);

CREATE INDEX visits_by_evidence ON visits (evidence);

CREATE INDEX visits_by_examinations ON visits (examined);

CREATE TABLE addresses (  -- where a visit has come from
    visit INTEGER NOT NULL REFERENCES visits,
    source TEXT NOT NULL,  -- a case file's path, a name that the sender gave, or ''
    address TEXT NOT NULL,  -- the case's id, or its place in the file
    unnamed INTEGER NOT NULL,  -- it is the place
    PRIMARY KEY (visit, source)
);

CREATE INDEX by_address ON addresses (source, address);

CREATE TABLE entries (  -- an assessed case, or an answered question
    key INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    status TEXT NOT NULL,  -- waiting, automatic, reviewed, withdrawn, or replaced while it had no review
    urgency REAL NOT NULL,
    created TEXT NOT NULL,
    name TEXT NOT NULL,
    patient TEXT,
    date TEXT,
    content TEXT,  -- a digest of the case and its files
    inputs TEXT,  -- a digest of all else that the outcome depends on, or NULL if it should be tried again
    setup TEXT,  -- JSON: the models and prompts
    policy TEXT REFERENCES thresholds,
    over_threshold INTEGER NOT NULL DEFAULT 0,
    summary TEXT NOT NULL,  -- JSON: what the queue shows, with the proposals
    body TEXT NOT NULL,  -- JSON: the case and its outcome, or the question and its verdict
    steps TEXT NOT NULL DEFAULT '[]',  -- JSON: what each agent was given, and what it gave back
    visit INTEGER REFERENCES visits,
    version INTEGER,  -- of the visit's evidence, from 1
    successor INTEGER,  -- the visit's next entry
    history TEXT NOT NULL DEFAULT '[]',  -- JSON: the earlier visits that it saw, each with its version
    added_reasons TEXT NOT NULL DEFAULT '[]'  -- JSON: the Reasons that came up after its assessment
);

CREATE INDEX by_urgency ON entries (status, urgency DESC);

CREATE INDEX by_status ON entries (status);

CREATE INDEX by_name ON entries (name);

CREATE INDEX by_patient ON entries (patient);

CREATE INDEX by_visit ON entries (visit, version);

CREATE INDEX reviewed_by_title ON entries (json_extract(summary, '$.title')) WHERE status = 'reviewed';

CREATE TABLE lookups (  -- what an entry is found by
    entry INTEGER PRIMARY KEY REFERENCES entries,
    asked TEXT,  -- a digest of a question and its options
    text TEXT NOT NULL  -- its ids, or the question and its options: in lower case, one on each line
);

CREATE INDEX by_question ON lookups (asked) WHERE asked IS NOT NULL;

CREATE TABLE exhibits (
    entry INTEGER NOT NULL REFERENCES entries,
    examination INTEGER NOT NULL,
    part INTEGER NOT NULL,  -- from 0, where an examination's files are shown one by one
    media_type TEXT NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (entry, examination, part)
);

CREATE TABLE reviews (
    key INTEGER PRIMARY KEY,
    entry INTEGER NOT NULL REFERENCES entries,
    body TEXT NOT NULL  -- JSON: a Review
);

CREATE INDEX by_entry ON reviews (entry);

CREATE TABLE withdrawals (
    entry INTEGER PRIMARY KEY REFERENCES entries,
    body TEXT NOT NULL  -- JSON: a Withdrawal
);

CREATE TRIGGER never_changed BEFORE UPDATE ON reviews BEGIN SELECT RAISE(ABORT, 'a review is final'); END;

CREATE TRIGGER never_removed BEFORE DELETE ON reviews BEGIN SELECT RAISE(ABORT, 'a review is final'); END;
"""


class StoreError(MarcError):
    """A store that cannot be read or written: a full disk, or a damaged file."""


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def to_text(data: object) -> str:
    return json.dumps(data, allow_nan=False, separators=(",", ":"))


class Store:
    """Opens the case store in `folder`, or makes it. Any thread may use it."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()
        if self.folder.is_file():
            raise InputError(f"{self.folder} is a file, and a case store is a folder")
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        if not is_store(self.folder):  # It holds patients' data. SQLite's journal takes this mode too.
            (self.folder / DATABASE).touch(0o600)
        self._lock = RLock()
        with self._explained():
            self._connection = sqlite3.connect(
                self.folder / DATABASE, isolation_level=None, timeout=60, check_same_thread=False
            )
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def rows(self, statement: str, *values: object) -> list[Any]:
        with self._lock, self._explained():
            return self._connection.execute(statement, values).fetchall()

    def add(self, table: str, **columns: object) -> int:
        """Inserts a row, and gives its key."""
        marks = ", ".join("?" * len(columns))
        statement = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks}) RETURNING rowid"
        return self.rows(statement, *columns.values())[0][0]

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing, with no other writer in between, and on the disk when it ends. They may nest."""
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            with self._explained(), self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield

    def create(self) -> None:
        """Adds whatever of the schema the database lacks."""
        for statement in SCHEMA.split("\n\n"):
            self.rows(re.sub(r"^CREATE \w+", r"\g<0> IF NOT EXISTS", statement))

    def _prepare(self) -> None:
        version = self._version()
        # With a write-ahead log, the database's own file would lack the latest cases, and so would its copy.
        self.rows("PRAGMA journal_mode = DELETE")
        self.rows("PRAGMA synchronous = EXTRA")
        self.rows("PRAGMA foreign_keys = ON")
        if version != FORMAT:
            with self.transaction():
                if (version := self._version()) is None:  # Another process may have come first.
                    self.create()
                elif version < FORMAT:
                    from marc_engine.cases.migration import upgrade

                    upgrade(self, version)

    def _version(self) -> int | None:
        with self._explained():
            return sqlite_version(self._connection, self.folder / DATABASE, APPLICATION_ID, FORMAT)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise StoreError(f"cannot use the case store {self.folder}: {error}") from error
