"""The lists of entries: each status's, a patient's, and a search's."""

import json
from dataclasses import asdict
from typing import Any, Literal

from marc_engine.cases import lookup
from marc_engine.cases.entries import columns_of, evidence_reviews, reviews, summary_of
from marc_engine.cases.store import Store
from marc_engine.errors import check_unicode

Status = Literal["waiting", "automatic", "reviewed", "withdrawn"]

_NEWEST = "SELECT key FROM entries WHERE status = ? ORDER BY key DESC"
_LISTS = {
    "waiting": "SELECT key FROM entries WHERE status = ? ORDER BY urgency DESC, key",
    "automatic": _NEWEST,
    "reviewed": "SELECT entry FROM reviews AS own "
    "WHERE key = (SELECT max(key) FROM reviews WHERE entry = own.entry) "
    "AND (SELECT status FROM entries WHERE key = own.entry) = ? ORDER BY key DESC",
    "withdrawn": _NEWEST,
}
_VISITS = (
    "SELECT key FROM entries WHERE patient = ? AND successor IS NULL AND status != 'withdrawn' "
    "ORDER BY date DESC, visit DESC"
)


def queue(
    store: Store,
    status: Status = "waiting",
    *,
    find: str | None = None,
    patient: str | None = None,
    offset: int = 0,
    limit: int = 50,
) -> dict[str, Any]:
    """A page of entries, and how many each list has.

    Waiting ones come by urgency, reviewed ones by their latest review, and others newest first. `find` looks
    in every status, for part of a case's or a patient's id, or for words of a question. `patient` gives that
    patient's visits, the latest date first, each in its latest version, and none that is withdrawn.
    """
    check_unicode(patient or find or "", "the search")
    if find and not patient:
        keys = lookup.matching(store, find, offset, limit + 1)
    else:
        query = f"{_VISITS if patient else _LISTS[status]} LIMIT ? OFFSET ?"
        keys = [key for (key,) in store.rows(query, patient or status, limit + 1, offset)]
    count = "SELECT count(*) FROM entries WHERE status = ?"
    return {
        "entries": [row_of(store, key) for key in keys[:limit]],
        "more": len(keys) > limit,
        "counts": {each: store.rows(count, each)[0][0] for each in ("waiting", "automatic", "reviewed")},
    }


def row_of(store: Store, key: int) -> dict[str, Any]:
    """An entry as a list shows it. `review` is its own latest, and `reviews` are those of its evidence."""
    columns = (
        "key",
        "kind",
        "status",
        "urgency",
        "created",
        "name",
        "patient",
        "date",
        "version",
        "successor",
    )
    summary, added, body, *row = columns_of(store, key, "summary", "added_reasons", "body", *columns)
    data, own = json.loads(body), reviews(store, key)
    findings = data["outcome"]["findings"] if "outcome" in data else ()
    return {
        **dict(zip(columns, row, strict=True)),
        **summary_of(summary, added),
        "options": data["verdict"]["options"] if "verdict" in data else None,
        "findings": [{"modality": each["modality"], "text": each["text"]} for each in findings],
        "review": asdict(own[-1]) if own else None,
        "reviews": [asdict(each) for each in evidence_reviews(store, key)],
    }


def following(store: Store, key: int) -> int | None:
    """The next entry below it among those that wait, or among those that were not escalated."""
    status, urgency = columns_of(store, key, "status", "urgency")
    if status == "automatic":
        return store.rows("SELECT max(key) FROM entries WHERE status = 'automatic' AND key < ?", key)[0][0]
    rows = store.rows(
        "SELECT key FROM entries WHERE status = 'waiting' AND urgency <= ?1 AND (urgency < ?1 OR key > ?2) "
        "ORDER BY urgency DESC, key LIMIT 1",
        urgency,
        key,
    )
    return rows[0][0] if rows else None
