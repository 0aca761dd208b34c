"""Every review and withdrawal in a store, with what it was made on, for an auditor."""

import json
from collections.abc import Iterator, Mapping
from hashlib import sha256
from typing import Any

from marc_engine.cases.entries import columns_of
from marc_engine.cases.store import Store
from marc_engine.questions.kinds import with_options
from marc_engine.tables.writer import TableLayout

ROWS_AT_ONCE = 200
LAYOUT = TableLayout(
    {
        "event": "string",
        "at": "string",
        "reviewer": "string",
        "kind": "string",
        "id": "string",
        "patient": "string",
        "date": "string",
        "version": "int64",
        "entry": "int64",
        "assessed": "string",
        "status": "string",
        "successor": "int64",
        "proposed": "json",
        "decisions": "json",
        "modified": "bool",
        "note": "string",
        "threshold": "json",
        "question": "string",
        "findings": "string",
        "models": "json",
        "files": "json",
        "later_reasons": "json",
        "evidence": "json",
    },
    for_spreadsheets=True,
)


def records(store: Store) -> Iterator[dict[str, Any]]:
    """The reviews in the order in which they were made, then the withdrawals. No read holds up a writer."""
    for event, table in (("review", "reviews"), ("withdrawal", "withdrawals")):
        last, page = 0, f"SELECT rowid, entry, body FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT ?"
        while rows := store.rows(page, last, ROWS_AT_ONCE):
            last = rows[-1][0]
            for _, key, body in rows:
                yield _record(store, event, key, json.loads(body))


def _record(store: Store, event: str, key: int, signed: Mapping[str, Any]) -> dict[str, Any]:
    columns = {name: name for name in ("kind", "patient", "date", "version", "status", "successor")}
    columns |= {"id": "name", "assessed": "created"}
    summary, body, steps, setup, added, *row = columns_of(
        store, key, "summary", "body", "steps", "setup", "added_reasons", *columns.values()
    )
    evidence, findings = json.loads(body), []
    if "case" in evidence:
        del evidence["case"]["labels"]  # No reviewer is shown them.
        evidence["steps"], findings = json.loads(steps), evidence["outcome"]["findings"]

    def worded(decision: str | None) -> str | None:
        if decision and "verdict" in evidence:
            return with_options(decision, evidence["verdict"]["options"])
        return decision

    exhibits = "SELECT examination, part, media_type, content FROM exhibits WHERE entry = ?"
    record = {
        "event": event,
        "entry": key,
        "note": signed.get("reason"),
        **signed,
        **dict(zip(columns, row, strict=True)),
        "proposed": {each["name"]: worded(each["proposed"]) for each in json.loads(summary)["proposals"]},
        "decisions": {name: worded(each) for name, each in signed.get("decisions", {}).items()},
        "question": evidence.get("question"),
        "findings": "\n".join(f"{each['modality'].upper()}: {each['text']}" for each in findings) or None,
        "models": setup and json.loads(setup),
        "files": [
            {"examination": n, "part": part, "media_type": kind, "sha256": sha256(content).hexdigest()}
            for n, part, kind, content in store.rows(exhibits, key)
        ],
        "later_reasons": json.loads(added),
        "evidence": evidence,
    }
    return {name: record.get(name) for name in LAYOUT.types}
