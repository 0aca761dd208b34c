"""The clinician's side of the store: the queue, one entry, and reviews (Eq. 12)."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

from marc_engine.cases.equations import Threshold
from marc_engine.cases.examining import Exhibit
from marc_engine.cases.outcome import Review
from marc_engine.cases.store import Store, now, to_text
from marc_engine.errors import InputError, check_unicode
from marc_engine.questions.question import letters_for

Status = Literal["waiting", "automatic", "reviewed"]

MAX_NAME = 200
MAX_NOTE = 10_000
TITLE = 200


class NoEntryError(InputError):
    """A key that the store does not have."""


class StaleReviewError(InputError):
    """A review of what no longer stands."""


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


def enter(
    store: Store, kind: str, name: str, summary: QueueSummary, urgency: float, **columns: object
) -> int:
    status = "waiting" if summary.reasons else "automatic"
    columns |= {"created": now(), "summary": to_text(asdict(summary))}
    return store.add("entries", kind=kind, name=name, status=status, urgency=urgency, **columns)


def enter_question(store: Store, name: str, question: str, verdict: Mapping[str, Any]) -> int:
    """Takes a panel's verdict as JSON. Deferred questions wait behind every case, the least sure first."""
    proposals = (Proposal("answer", letters_for(len(verdict["options"])), verdict["answer"]),)
    summary = QueueSummary(question[:TITLE], proposals, ("deferred",) if verdict["deferred"] else ())
    body = to_text({"question": question, "verdict": verdict})
    return enter(store, "question", name, summary, -1 - (verdict["confidence"] or 0), body=body)


def queue(
    store: Store, status: Status = "waiting", *, find: str | None = None, offset: int = 0, limit: int = 50
) -> dict[str, Any]:
    """A page of entries, and how many each status has. Waiting ones come by urgency, others newest first.

    `find` is a case's id or a patient's, and looks in every status.
    """
    where = "status = ?"
    order = "urgency DESC, key" if status == "waiting" else "key DESC"
    if find:
        check_unicode(find, "the search")
        where, order = "(name = ?1 OR patient = ?1) AND status != 'replaced'", "key DESC"
    columns = ("key", "kind", "status", "urgency", "created", "name", "patient")
    rows = store.rows(
        f"SELECT summary, {', '.join(columns)} FROM entries WHERE {where} ORDER BY {order} LIMIT ? OFFSET ?",
        find or status,
        limit + 1,
        offset,
    )
    count = "SELECT count(*) FROM entries WHERE status = ?"
    return {
        "entries": [
            dict(zip(columns, row, strict=True)) | json.loads(summary) | {"review": _latest(store, row[0])}
            for summary, *row in rows[:limit]
        ],
        "more": len(rows) > limit,
        "counts": {each: store.rows(count, each)[0][0] for each in get_args(Status)},
    }


def entry(store: Store, key: int) -> dict[str, Any]:
    """All that the review screen shows. A case's reviews include those of its other assessments."""
    columns = ("key", "kind", "status", "created", "name")
    summary, body, steps, setup, *row = _row(store, key, "summary", "body", "steps", "setup", *columns)
    exhibits = store.rows("SELECT examination, media_type FROM exhibits WHERE entry = ?", key)
    return {
        **dict(zip(columns, row, strict=True)),
        **json.loads(summary),
        **json.loads(body),
        "setup": setup and json.loads(setup),
        "steps": json.loads(steps),
        "exhibits": [{"examination": position, "media_type": kind} for position, kind in exhibits],
        "reviews": [asdict(each) for each in _history(store, key)],
    }


def exhibit(store: Store, key: int, examination: int) -> Exhibit:
    found = "SELECT media_type, content FROM exhibits WHERE entry = ? AND examination = ?"
    for row in store.rows(found, key, examination):
        return Exhibit(*row)
    raise NoEntryError(f"entry {key} has no file for examination {examination}")


def reviews(store: Store, key: int) -> tuple[Review, ...]:
    """Oldest first. The last one stands."""
    return _reviews(store, "entry = ?", key)


def case_reviews(
    store: Store, content: str, name: str, patient: str | None, date: str | None
) -> tuple[Review, ...]:
    """Those of every assessment of one case: the very same, or a patient's of the same id and date."""
    same = "SELECT key FROM entries WHERE content = ? OR (name = ? AND patient = ? AND date IS ?)"
    return _reviews(store, f"entry IN ({same})", content, name, patient, date)


def _history(store: Store, key: int) -> tuple[Review, ...]:
    content, *visit = _row(store, key, "content", "name", "patient", "date")
    return case_reviews(store, content, *visit) if content else reviews(store, key)


def _reviews(store: Store, where: str, *values: object) -> tuple[Review, ...]:
    rows = store.rows(f"SELECT body FROM reviews WHERE {where} ORDER BY key", *values)
    stored = (json.loads(body) for (body,) in rows)
    return tuple(
        Review(**each | {"threshold": each["threshold"] and tuple(each["threshold"])}) for each in stored
    )


def review(
    store: Store,
    key: int,
    reviewer: str,
    decisions: Mapping[str, str] | None = None,
    note: str = "",
    seen: int | None = None,
) -> Review:
    """Records a review. What `decisions` leaves out stands: as last reviewed, or else as proposed.

    `seen` is how many of the entry's reviews the reviewer was shown. If there are others, it is refused.

    Only an entry's first review moves the threshold, in the transaction that records it. The latest review,
    sent again, is returned and not recorded twice.
    """
    reviewer, note = reviewer.strip(), note.strip()
    if not 0 < len(reviewer) <= MAX_NAME:
        raise InputError(f"a review needs the reviewer's name, in {MAX_NAME} characters at most")
    if len(note) > MAX_NOTE:
        raise InputError(f"a note may have {MAX_NOTE:,} characters at most")
    check_unicode(reviewer + note, "the review")
    with store.transaction():
        summary, policy, over_threshold, content = _row(
            store, key, "summary", "policy", "over_threshold", "content"
        )
        proposals = [Proposal(**each) for each in json.loads(summary)["proposals"]]
        earlier, history = reviews(store, key), _history(store, key)
        standing = {name: decision for each in history for name, decision in each.decisions.items()}
        chosen = _chosen(proposals, decisions or {}, standing)
        last = earlier[-1] if earlier and earlier[-1] == history[-1] else None
        if last and (last.reviewer, last.decisions, last.note) == (reviewer, chosen, note):
            return last
        if later := store.rows("SELECT key FROM entries WHERE content = ? AND key > ?", content, key):
            raise StaleReviewError(
                f"not recorded: this case has been assessed again, as entry {max(later)[0]}"
            )
        if seen is not None and seen < len(history):
            raise StaleReviewError(f"not recorded: {history[-1].reviewer} has reviewed this meanwhile")
        modified = any(chosen[each.name] != each.proposed for each in proposals)
        moved = None if earlier else _learn(store, policy, modified, bool(over_threshold))
        record = Review(reviewer, now(), chosen, note, modified, moved)
        store.add("reviews", entry=key, body=to_text(asdict(record)))
        store.rows("UPDATE entries SET status = 'reviewed' WHERE key = ?", key)
    return record


def threshold_of(store: Store, policy: str | None) -> Threshold | None:
    for (state,) in store.rows("SELECT state FROM thresholds WHERE policy = ?", policy):
        return Threshold(**json.loads(state))
    return None


def _learn(store: Store, policy: str | None, modified: bool, escalated: bool) -> tuple[float, float] | None:
    if (before := threshold_of(store, policy)) is None:
        return None
    after = before.after(modified, escalated)
    store.rows("UPDATE thresholds SET state = ? WHERE policy = ?", to_text(asdict(after)), policy)
    return before.value, after.value


def _chosen(
    proposals: Sequence[Proposal], decisions: Mapping[str, str], standing: Mapping[str, str]
) -> dict[str, str]:
    names = [each.name for each in proposals]
    if unknown := [name for name in decisions if name not in names]:
        raise InputError(f"{unknown[0]!r:.60} is not among this entry's decisions: {', '.join(names)}")
    chosen = {}
    for each in proposals:
        decision = decisions.get(each.name, standing.get(each.name, each.proposed))
        if decision is None or decision not in each.options:
            raise InputError(f"the decision on {each.name} must be one of: {', '.join(each.options)}")
        chosen[each.name] = decision
    return chosen


def _latest(store: Store, key: int) -> dict[str, Any] | None:
    return next((asdict(each) for each in reviews(store, key)[-1:]), None)


def _row(store: Store, key: int, *columns: str) -> Sequence[Any]:
    for row in store.rows(f"SELECT {', '.join(columns)} FROM entries WHERE key = ?", key):
        return row
    raise NoEntryError(f"the store has no entry {key}")
