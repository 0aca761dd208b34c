"""The store's entries: each assessment of a case, and each answered question, with its reviews."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from marc_engine.cases import lookup
from marc_engine.cases.case import Case, case_from_json
from marc_engine.cases.outcome import Outcome, Reason, Review, outcome_from_json
from marc_engine.cases.store import Store, now, to_text
from marc_engine.errors import InputError


class NoEntryError(InputError):
    """A key that the store does not have."""


@dataclass(frozen=True)
class Proposal:
    """One decision that a clinician can accept or change."""

    name: str
    options: tuple[str, ...]
    proposed: str | None


@dataclass(frozen=True)
class QueueSummary:
    title: str
    proposals: tuple[Proposal, ...]
    reasons: tuple[str, ...]
    """With any, the entry waits for a clinician."""


def title_of(case: Case) -> str:
    about = [None if case.age is None else f"{case.age:g} years", case.sex, *map(str.upper, case.modalities)]
    return ", ".join(filter(None, about))


def enter(
    store: Store, kind: str, name: str, summary: QueueSummary, urgency: float, **columns: object
) -> int:
    status = "waiting" if summary.reasons else "automatic"
    columns |= {"created": now(), "summary": to_text(asdict(summary))}
    with store.transaction():
        key = store.add("entries", kind=kind, name=name, status=status, urgency=urgency, **columns)
        lookup.register(store, key)
    return key


def summary_of(summary: str, added_reasons: str) -> dict[str, Any]:
    """From the two columns of these names."""
    shown = json.loads(summary)
    codes = [*(each["code"] for each in json.loads(added_reasons)), *shown["reasons"]]
    return shown | {"reasons": list(dict.fromkeys(codes))}


def columns_of(store: Store, key: int, *columns: str) -> Sequence[Any]:
    for row in store.rows(f"SELECT {', '.join(columns)} FROM entries WHERE key = ?", key):
        return row
    raise NoEntryError(f"the store has no entry {key}")


def case_of(store: Store, key: int) -> Case:
    return case_from_json(json.loads(columns_of(store, key, "body")[0])["case"])


def outcome_of(store: Store, key: int) -> Outcome:
    body, added = columns_of(store, key, "body", "added_reasons")
    outcome = outcome_from_json(json.loads(body)["outcome"], key, reviews(store, key))
    return replace(outcome, reasons=(*(Reason(**each) for each in json.loads(added)), *outcome.reasons))


def add_reasons(store: Store, key: int, reasons: Iterable[Reason]) -> None:
    """Escalates a case for what has happened since its assessment, which itself stays as it was."""
    known = outcome_of(store, key).reasons
    added = json.loads(columns_of(store, key, "added_reasons")[0])
    added += [vars(each) for each in reasons if each not in known]
    status = "iif(status = 'automatic', 'waiting', status)"
    store.rows(f"UPDATE entries SET added_reasons = ?, status = {status} WHERE key = ?", to_text(added), key)


def reviews(store: Store, key: int) -> tuple[Review, ...]:
    """Those of one entry, oldest first."""
    return _reviews(store, "entry = ?", key)


def evidence_reviews(store: Store, key: int) -> tuple[Review, ...]:
    """Those of every assessment of the entry's version of its case, oldest first. The last one stands."""
    visit, version = columns_of(store, key, "visit", "version")
    same = "SELECT key FROM entries WHERE key = ? OR (visit = ? AND version = ?)"
    return _reviews(store, f"entry IN ({same})", key, visit, version)


def _reviews(store: Store, where: str, *values: object) -> tuple[Review, ...]:
    rows = store.rows(f"SELECT body FROM reviews WHERE {where} ORDER BY key", *values)
    stored = (json.loads(body) for (body,) in rows)
    return tuple(
        Review(**each | {"threshold": each["threshold"] and tuple(each["threshold"])}) for each in stored
    )
