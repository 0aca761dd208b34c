"""A run's database: its tables, its version, and connections to it.

A run is a folder, so that SQLite's log is copied and moved along with the database.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from marc_engine.errors import InputError, MarcError
from marc_engine.llm.identity import MEMBERS
from marc_engine.stored import sqlite_version

FORMAT = 5
"""Of a run with images, or with a kind of question other than `choice`. Others get an older one."""
MEMBERS_FORMAT = 4
"""It has the tables of 3, and marks a run of several models, which an older reader takes for one."""
ONE_MODEL_FORMAT = 3
APPLICATION_ID = int.from_bytes(b"MARC")
DATABASE = "run.sqlite"

SCHEMA = f"""
BEGIN;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {ONE_MODEL_FORMAT};

CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);  -- values are JSON
CREATE TABLE sittings (key INTEGER PRIMARY KEY, facts TEXT NOT NULL);  -- one for each invocation
CREATE TABLE files (key INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);

CREATE TABLE questions (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,  -- own_id, after the file's name where another file has that id too
    file INTEGER NOT NULL REFERENCES files,
    own_id TEXT NOT NULL,
    position INTEGER NOT NULL,
    hash TEXT NOT NULL,
    subject TEXT,
    gold TEXT,  -- in canonical form
    accepted TEXT,  -- the gold letter and those of equal options; for other kinds, JSON: {{gold, limits}}
    n_options INTEGER NOT NULL,
    body TEXT NOT NULL  -- JSON: [question, option, ...]; with images or of another kind, an object
);
CREATE INDEX input_order ON questions (file, position);

CREATE TABLE scores (  -- a question with no row here is pending
    key INTEGER PRIMARY KEY REFERENCES questions,
    sitting INTEGER NOT NULL REFERENCES sittings,
    error TEXT,
    mode TEXT,
    answer TEXT,
    confidence REAL,
    deferred INTEGER NOT NULL,
    votes TEXT,  -- a letter or "-" for each specialist; for other kinds than choice, its group's
    configs TEXT,  -- JSON: {{name: [answer, confidence]}}, for those that the mode computes
    signals TEXT,  -- JSON: for each specialist, every field that is not text from the model
    calibrated INTEGER,
    answer_set TEXT,  -- its letters
    reasons TEXT  -- their names, with spaces between; NULL in a verdict of format 2
);

CREATE TABLE replies (
    key INTEGER PRIMARY KEY REFERENCES scores ON DELETE CASCADE,
    texts BLOB NOT NULL  -- zlib of JSON: for each specialist, the remaining fields
);
COMMIT;
"""
_ADDED_IN_5 = (
    "images (hash TEXT PRIMARY KEY, data BLOB NOT NULL)",
    # JSON: {judge, answers: {answer: whether it means the same as an accepted text}}
    "grades (key INTEGER PRIMARY KEY REFERENCES scores ON DELETE CASCADE, grades TEXT NOT NULL)",
)


class StorageError(MarcError):
    """A run that cannot be read or written: a full disk, a damaged file, or another writer."""


def is_run(path: str | Path) -> bool:
    """Whether `path` is a run's folder."""
    return (Path(path) / DATABASE).is_file()


def read(folder: Path) -> sqlite3.Connection:
    """A connection that sees the run as it is now, whatever a writer adds later."""
    if not is_run(folder):
        raise InputError(f"{folder} is not a run: `marc run --out` makes one, as a folder with {DATABASE}")
    uri = (folder / DATABASE).resolve().as_uri()
    try:
        connection = _snapshot(f"{uri}?mode=rw", folder)
    except sqlite3.OperationalError:
        # A read-only or full disk has no room for the log's index. With no log there is no need for one.
        log = folder / f"{DATABASE}-wal"
        if log.exists() and log.stat().st_size:
            raise
        connection = _snapshot(f"{uri}?immutable=1", folder)
    return connection


def write(folder: Path) -> sqlite3.Connection:
    """A connection for the holder of the run's lock. It makes the tables of a new run."""
    connection = sqlite3.connect(folder / DATABASE, isolation_level=None, timeout=60, check_same_thread=False)
    try:
        version = _version(connection, folder)
        connection.execute("PRAGMA journal_mode = WAL")
        # A commit then outlives the process at once, and a power cut from the next checkpoint on.
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA journal_size_limit = 16777216")
        connection.execute("PRAGMA foreign_keys = ON")
        if version is None:
            connection.executescript(SCHEMA)
    except BaseException:
        connection.close()
        raise
    return connection


def upgrade(connection: sqlite3.Connection, folder: Path) -> None:
    """Brings a run to today's tables, within the writer's transaction."""
    if _version(connection, folder) == 2:
        connection.execute("ALTER TABLE scores ADD COLUMN reasons TEXT")
        connection.execute(f"PRAGMA user_version = {ONE_MODEL_FORMAT}")
        set_fact(connection, "first format", 2)
    for table in _ADDED_IN_5:  # An older version passes over them.
        connection.execute(f"CREATE TABLE IF NOT EXISTS {table}")


def hold_kinds(connection: sqlite3.Connection) -> None:
    """Raises a run to the format that has images and every kind of question."""
    connection.execute(f"PRAGMA user_version = {FORMAT}")


def start(connection: sqlite3.Connection, config: dict[str, Any]) -> None:
    """Gives a run with no verdict its config, and the format that this needs."""
    version = MEMBERS_FORMAT if MEMBERS in config else ONE_MODEL_FORMAT
    version = FORMAT if holds_kinds(connection) else version
    connection.execute(f"PRAGMA user_version = {version}")
    set_fact(connection, "first format", version)
    set_fact(connection, "recipe", config)


def holds_kinds(connection: sqlite3.Connection) -> bool:
    return connection.execute("PRAGMA user_version").fetchone() == (FORMAT,)


def image(connection: sqlite3.Connection, hash: str) -> bytes:
    return connection.execute("SELECT data FROM images WHERE hash = ?", (hash,)).fetchone()[0]


def began_in_format_2(connection: sqlite3.Connection) -> bool:
    """Whether release 0.1 began the run, under that release's defaults."""
    return 2 in (fact(connection, "first format"), *connection.execute("PRAGMA user_version").fetchone())


def fact(connection: sqlite3.Connection, name: str) -> Any:
    row = connection.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
    return None if row is None else json.loads(row[0])


def set_fact(connection: sqlite3.Connection, name: str, value: object) -> None:
    connection.execute("REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))


@contextmanager
def explained(folder: Path, doing: str) -> Iterator[None]:
    """Turns the database's errors into one line that names the run."""
    try:
        yield
    except sqlite3.OperationalError as error:
        raise StorageError(f"cannot {doing} {folder}: {error}. Its finished verdicts are kept") from error
    except sqlite3.DatabaseError as error:
        if type(error) is not sqlite3.DatabaseError:
            raise
        raise StorageError(f"cannot {doing} {folder}: {error}") from error


def _snapshot(uri: str, folder: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=60)
    try:
        connection.execute("BEGIN")
        if (version := _version(connection, folder)) is None or fact(connection, "recipe") is None:
            raise InputError(f"{folder} holds no questions yet")
        if version == 2:
            connection.execute("CREATE TEMP VIEW scores AS SELECT *, NULL AS reasons FROM main.scores")
        for table in _ADDED_IN_5 if version < 5 else ():
            connection.execute(f"CREATE TEMP TABLE {table}")
        connection.execute("PRAGMA query_only = ON")
    except BaseException:
        connection.close()
        raise
    return connection


def _version(connection: sqlite3.Connection, folder: Path) -> int | None:
    return sqlite_version(connection, folder / DATABASE, APPLICATION_ID, FORMAT)
