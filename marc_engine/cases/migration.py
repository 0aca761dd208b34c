"""From the case store's older formats. Format 2 groups entries into visits and versions; 3 adds lookups.

No stored case, outcome, picture, review or threshold is changed. Entries that a later one corrects leave the
queue, and those that passed on evidence that has since changed join it.
"""

import os
import re

from marc_engine.cases import history, lookup, visits
from marc_engine.cases.case import Case
from marc_engine.cases.entries import add_reasons, case_of, columns_of, outcome_of
from marc_engine.cases.memory import supersede
from marc_engine.cases.precedents import precedents
from marc_engine.cases.store import Store
from marc_engine.cases.visits import Fingerprint

COLUMNS = (
    "visit INTEGER REFERENCES visits",
    "version INTEGER",
    "successor INTEGER",
    "history TEXT NOT NULL DEFAULT '[]'",
    "added_reasons TEXT NOT NULL DEFAULT '[]'",
)
UNKNOWN = "[[0,0]]"
"""A history that no patient has."""
_PLACE = re.compile(r"(?i).+\.(json|ya?ml)|.+, (line|case) \d+")


def upgrade(store: Store, version: int) -> None:
    """To be called in a transaction."""
    if version == 1:
        _add_visits(store)
    store.create()
    for (key,) in store.rows("SELECT key FROM entries ORDER BY key"):
        lookup.register(store, key)


def _add_visits(store: Store) -> None:
    for column in COLUMNS:
        store.rows(f"ALTER TABLE entries ADD COLUMN {column}")
    store.rows("ALTER TABLE exhibits RENAME TO old_exhibits")
    store.create()
    store.rows("INSERT INTO exhibits SELECT entry, examination, 0, media_type, content FROM old_exhibits")
    store.rows("DROP TABLE old_exhibits")
    store.rows("DROP INDEX by_content")
    # What passed under the older rules for escalation is assessed again when it is next sent.
    store.rows("UPDATE entries SET inputs = NULL WHERE status = 'automatic'")
    _group(store)
    for (patient,) in store.rows("SELECT DISTINCT patient FROM entries WHERE patient IS NOT NULL"):
        _date_histories(store, patient)
    passed = "SELECT key, visit, version, content FROM entries WHERE status = 'automatic' AND version > 1"
    for key, *version in store.rows(passed):
        if reasons := precedents(store, case_of(store, key), outcome_of(store, key), *version):
            add_reasons(store, key, reasons)


def _group(store: Store) -> None:
    """Format 1 joined the entries with the same content, and a patient's with the same id and date."""
    by_content: dict[str, int] = {}
    by_name: dict[tuple[str | None, ...], int] = {}
    latest: dict[int, int] = {}
    for key, content in store.rows("SELECT key, content FROM entries WHERE kind = 'case' ORDER BY key"):
        case = case_of(store, key)
        unnamed = bool(_PLACE.fullmatch(case.id))
        address = os.path.normpath(case.id) if unnamed else case.id
        name, fingerprint = (address, case.patient, case.date), Fingerprint.of(case, None)
        visit = by_content.get(content) or by_name.get(name, 0)
        version, same = 0, False
        if visit:
            version, before, status = columns_of(store, latest[visit], "version", "content", "status")
            changes = fingerprint.differences(Fingerprint.of(case_of(store, latest[visit]), None))
            same = before == content or not (changes or case.files)
            if not (same or content in by_content or _corrects(case, changes, status)):
                visit, version = 0, 0
        if visit:
            supersede(store, latest[visit], key)
        visit = by_content[content] = by_name[name] = visit or len(latest) + 1
        latest[visit] = key
        visits.write(store, visits.describe(visit, case.id, case, fingerprint)._replace(content=content))
        store.rows("INSERT OR IGNORE INTO addresses VALUES (?, '', ?, ?)", visit, address, unnamed)
        store.rows(
            "UPDATE entries SET visit = ?, version = ? WHERE key = ?", visit, version + (not same), key
        )


def _corrects(case: Case, changes: int, status: str) -> bool:
    """With no patient, the same id may be another site's. So no such case that waits leaves the queue."""
    return bool(case.patient) or (changes <= 1 and status == "reviewed")


def _date_histories(store: Store, patient: str) -> None:
    """An entry is known to have seen the earlier visits that were stored before it, and never corrected."""
    standing = history.standing(store, patient)
    first = dict(store.rows("SELECT visit, min(key) FROM entries WHERE patient = ? GROUP BY +visit", patient))
    for own in standing:
        earlier = history.earlier_visits(standing, own)
        known = all(each.version == 1 and first[each.visit] < own.key for each in earlier)
        versions = history.versions_of(earlier) if known else UNKNOWN
        store.rows("UPDATE entries SET history = ? WHERE key = ?", versions, own.key)
    history.recheck(store, patient)
