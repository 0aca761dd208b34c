"""Lets a run resume on a file of which this version reads some rows differently than the one that began it.

A finished question stays as it was answered, and stands in for its row's new reading. The fact `reread`
holds that reading's id and hash by the question's key, or null if the row is now reported.
"""

import json
import sqlite3
from collections.abc import Callable, Iterable
from dataclasses import replace

from marc_engine.runs.database import fact, set_fact
from marc_engine.runs.selection import Selection

_ANSWERED = "questions JOIN scores ON scores.key = questions.key AND error IS NULL"
_AS_ANSWERED = "own_id, hash, gold, accepted, n_options, body"


def keep_as_answered(
    db: sqlite3.Connection, selection: Selection, files: Iterable[int], notify: Callable[[str], None]
) -> None:
    """Changes the table `given`, which holds the files' questions as they are read now."""
    reread = fact(db, "reread") or {}
    found = {key: now for key, now in _changed(db, files).items() if key not in reread}
    if found and _has_same_files(db, selection):
        set_fact(db, "reread", reread := reread | found)
        notify(
            f"this version reads the rows of {len(found):,} finished questions differently. Their verdicts "
            "are kept as they are; to answer those rows as they read now, choose another --out"
        )
    for key, now in reread.items():
        file, own_id, digest = db.execute(
            "SELECT file, own_id, hash FROM questions WHERE key = ?", (key,)
        ).fetchone()
        if now:
            db.execute(
                f"""UPDATE given SET ({_AS_ANSWERED}) = (SELECT {_AS_ANSWERED} FROM questions WHERE key = ?),
                    rank = iif(rank > '', ?, rank) WHERE file = ? AND own_id = ? AND hash = ?""",
                (key, selection.rank(digest), file, *now),
            )
        elif not db.execute("SELECT 1 FROM given WHERE file = ? AND own_id = ?", (file, own_id)).fetchone():
            columns = f"file, position, subject, {_AS_ANSWERED}"
            db.execute(f"INSERT INTO given ({columns}) SELECT {columns} FROM questions WHERE key = ?", (key,))


def _changed(db: sqlite3.Connection, files: Iterable[int]) -> dict[str, list[str] | None]:
    """For each answered question that is not given as it was: what its id, or else its place, holds now."""
    changed = db.execute(
        f"""SELECT questions.key, coalesce(named.own_id, placed.own_id), coalesce(named.hash, placed.hash)
        FROM {_ANSWERED}
        LEFT JOIN given AS named ON named.file = questions.file AND named.own_id = questions.own_id
        LEFT JOIN given AS placed ON placed.file = questions.file AND placed.position = questions.position
        WHERE named.hash IS NOT questions.hash AND questions.file IN ({", ".join(map(str, files))})"""
    )
    return {str(key): None if own_id is None else [own_id, digest] for key, own_id, digest in changed}


def _has_same_files(db: sqlite3.Connection, selection: Selection) -> bool:
    """Whether the files and the way to read them are those of the last registration, whatever it selected."""
    fingerprint = fact(db, "enrolment")["fingerprint"]
    for (stored,) in db.execute("SELECT facts FROM sittings ORDER BY key DESC") if fingerprint else ():
        facts = json.loads(stored)
        chosen = {name: facts["selection"][name] for name in ("subjects", "sample", "sample_seed", "limit")}
        candidates = (
            selection,
            replace(selection, **chosen, per_file=facts["selection"].get("per_file", False)),
        )
        if any(each.fingerprint(facts["version"]) == fingerprint for each in candidates):
            return True
    return False
