"""The clinician's side of the store: one entry, reviews (Eq. 12) and withdrawals."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from hashlib import sha256
from typing import Any

from marc_engine.cases import history
from marc_engine.cases.case import Case
from marc_engine.cases.entries import (
    NoEntryError,
    Proposal,
    QueueSummary,
    add_reasons,
    case_of,
    columns_of,
    enter,
    evidence_reviews,
    reviews,
    summary_of,
)
from marc_engine.cases.equations import Threshold
from marc_engine.cases.exhibits import Exhibit
from marc_engine.cases.listing import following
from marc_engine.cases.lookup import question_of
from marc_engine.cases.outcome import Reason, Review, Withdrawal
from marc_engine.cases.store import Store, now, to_text
from marc_engine.errors import InputError, check_unicode
from marc_engine.questions import Question

MAX_NAME = 200
MAX_ANSWER = 500
MAX_NOTE = 10_000
TITLE = 200


class StaleReviewError(InputError):
    """A review of what no longer stands."""


def enter_question(
    store: Store,
    name: str,
    question: str,
    verdict: Mapping[str, Any],
    models: object = None,
    images: Sequence[bytes] = (),
    unit: str | None = None,
) -> int:
    """Takes a panel's verdict as JSON. Deferred questions wait behind every case, the least sure first."""
    digests = [sha256(each).hexdigest() for each in images]
    body = {"question": question, "images": digests, "verdict": verdict} | ({"unit": unit} if unit else {})
    proposals = (Proposal("answer", question_of(body).letters, verdict["answer"]),)
    summary = QueueSummary(question[:TITLE], proposals, ("deferred",) if verdict["deferred"] else ())
    urgency, setup = -1 - (verdict["confidence"] or 0), to_text(models) if models else None
    return enter(store, "question", name, summary, urgency, body=to_text(body), setup=setup)


def entry(store: Store, key: int) -> dict[str, Any]:
    """All that the review screen shows.

    `reviews` are those of this evidence. `versions` has the last entry and the reviews of each version.
    """
    columns = ("key", "kind", "status", "created", "name", "visit", "version", "successor")
    summary, added, body, steps, setup, *row = columns_of(
        store, key, "summary", "added_reasons", "body", "steps", "setup", *columns
    )
    shown = dict(zip(columns, row, strict=True)) | summary_of(summary, added) | json.loads(body)
    if "outcome" in shown:
        reasons = [*json.loads(added), *shown["outcome"]["reasons"]]
        shown["outcome"] |= {"reasons": reasons, "escalated": bool(reasons)}
    exhibits = store.rows("SELECT examination, part, media_type FROM exhibits WHERE entry = ?", key)
    versions = "SELECT version, max(key), min(created) FROM entries WHERE visit = ? GROUP BY version"
    return shown | {
        "setup": setup and json.loads(setup),
        "steps": json.loads(steps),
        "exhibits": [{"examination": n, "part": part, "media_type": kind} for n, part, kind in exhibits],
        "reviews": [asdict(each) for each in evidence_reviews(store, key)],
        "versions": [
            {
                "version": n,
                "key": last,
                "created": at,
                "reviews": [*map(asdict, evidence_reviews(store, last))],
            }
            for n, last, at in store.rows(versions, shown["visit"])
        ],
        "withdrawal": (withdrawal := _withdrawal(store, key)) and asdict(withdrawal),
        "next": following(store, key),
    }


def exhibit(store: Store, key: int, examination: int, part: int = 0) -> Exhibit:
    found = "SELECT media_type, content FROM exhibits WHERE entry = ? AND examination = ? AND part = ?"
    for row in store.rows(found, key, examination, part):
        return Exhibit(*row)
    raise NoEntryError(f"entry {key} has no such file for examination {examination}")


def review(
    store: Store,
    key: int,
    reviewer: str,
    decisions: Mapping[str, str] | None = None,
    note: str = "",
    seen: int | None = None,
) -> Review:
    """Records a review. What `decisions` leaves out is as last reviewed on this evidence, or as proposed.

    `seen` is how many of the entry's reviews the reviewer was shown. If there are others, it is refused.

    Only an entry's first review moves the threshold, in the transaction that records it. The latest review,
    sent again, is returned and not recorded twice.
    """
    reviewer, note = _signed(reviewer, note)
    with store.transaction():
        summary, policy, over_threshold, status, visit, version = columns_of(
            store, key, "summary", "policy", "over_threshold", "status", "visit", "version"
        )
        proposals = [Proposal(**each) for each in json.loads(summary)["proposals"]]
        earlier, all_reviews = reviews(store, key), evidence_reviews(store, key)
        standing = {name: decision for each in all_reviews for name, decision in each.decisions.items()}
        question = None if visit else question_of(json.loads(columns_of(store, key, "body")[0]))
        chosen = _chosen(proposals, decisions or {}, standing, question)
        last = earlier[-1] if earlier and earlier[-1] == all_reviews[-1] else None
        if last and (last.reviewer, last.decisions, last.note) == (reviewer, chosen, note):
            return last
        if status == "withdrawn":
            raise StaleReviewError("not recorded: this has been withdrawn")
        [(latest, newest)] = store.rows("SELECT max(key), max(version) FROM entries WHERE visit = ?", visit)
        if latest and latest != key:
            what = "assessed again" if newest == version else "corrected"
            raise StaleReviewError(f"not recorded: this case has been {what}, as entry {latest}")
        if seen is not None and seen < len(all_reviews):
            raise StaleReviewError(f"not recorded: {all_reviews[-1].reviewer} has reviewed this meanwhile")
        modified = any(chosen[each.name] != each.proposed for each in proposals)
        moved = None if earlier else _learn(store, policy, modified, bool(over_threshold))
        record = Review(reviewer, now(), chosen, note, modified, moved)
        store.add("reviews", entry=key, body=to_text(asdict(record)))
        store.rows("UPDATE entries SET status = 'reviewed' WHERE key = ?", key)
        if store.rows("SELECT 1 FROM entries WHERE visit = ? AND +status = 'withdrawn'", visit):
            history.recheck(store, columns_of(store, key, "patient")[0], visit)
    return record


def withdraw(store: Store, key: int, reviewer: str, reason: str) -> Withdrawal:
    """Takes an entry, with every version of its case, out of the queue, the reports and all prompts.

    It stays in the store with its reviews. What was assessed with it in the history goes back to a clinician.
    Sent again, the first withdrawal is returned.
    """
    reviewer, reason = _signed(reviewer, reason)
    if not reason:
        raise InputError("a withdrawal needs its reason")
    with store.transaction():
        [visit] = columns_of(store, key, "visit")
        if done := _withdrawal(store, key):
            return done
        record = Withdrawal(reviewer, now(), reason)
        said = Reason("withdrawn", f"On {record.at[:10]}, {reviewer} withdrew it (“{reason}”)")
        update = (
            "UPDATE entries SET status = 'withdrawn' WHERE (key = ? OR visit = ?) AND status != 'withdrawn'"
        )
        withdrawn = store.rows(f"{update} RETURNING key, patient", key, visit)
        for each, _ in withdrawn:
            store.add("withdrawals", entry=each, body=to_text(asdict(record)))
            if visit:
                add_reasons(store, each, [said])
        history.recheck(store, max(withdrawn)[1], visit)
    return record


def correction(store: Store, key: int, case: Case) -> tuple[Case, int]:
    """The case as a new version of the entry's, whose id, source and labels it keeps; and their visit."""
    visit, successor = columns_of(store, key, "visit", "successor")
    if visit is None:
        raise InputError(f"entry {key} is a question, and only a case can be corrected")
    if successor:
        raise StaleReviewError(f"not corrected: entry {successor} has superseded this one meanwhile")
    old = case_of(store, key)
    if old.patient not in (None, case.patient) or old.date not in (None, case.date):
        raise InputError("a correction keeps the patient and the date: withdraw the case, and send a new one")
    labels = case.labels or old.labels
    return replace(case, id=old.id, source=old.source, place=old.place, labels=labels), visit


def key_of(store: Store, name: str, key: int | None = None) -> int:
    """An entry of the one case that has the id `name`. `key` chooses among several such cases."""
    check_unicode(name, "the id")
    query = "SELECT key, ifnull(visit, -key), patient, date FROM entries WHERE name = ? ORDER BY key"
    cases = {visit: (each, *about) for each, visit, *about in store.rows(query, name) if key in (None, each)}
    if not cases:
        raise NoEntryError(f"{'no case' if key is None else f'no entry {key}'} has the id {name!r:.80}")
    if len(cases) > 1:
        listed = [f"{n} (patient {who or 'unknown'}, {date or 'undated'})" for n, who, date in cases.values()]
        raise InputError(
            f"{len(cases)} cases have this id: choose with --entry among {', '.join(listed[:20])}"
        )
    return cases.popitem()[1][0]


def _withdrawal(store: Store, key: int) -> Withdrawal | None:
    rows = store.rows("SELECT body FROM withdrawals WHERE entry = ?", key)
    return Withdrawal(**json.loads(rows[0][0])) if rows else None


def _signed(reviewer: str, note: str) -> tuple[str, str]:
    reviewer, note = reviewer.strip(), note.strip()
    if not 0 < len(reviewer) <= MAX_NAME:
        raise InputError(f"give the reviewer's name, in {MAX_NAME} characters at most")
    if len(note) > MAX_NOTE:
        raise InputError(f"a note or a reason may have {MAX_NOTE:,} characters at most")
    check_unicode(reviewer + note, "the review")
    return reviewer, note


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
    proposals: Sequence[Proposal],
    decisions: Mapping[str, str],
    standing: Mapping[str, str],
    question: Question | None,
) -> dict[str, str]:
    names = [each.name for each in proposals]
    if unknown := [name for name in decisions if name not in names]:
        raise InputError(f"{unknown[0]!r:.60} is not among this entry's decisions: {', '.join(names)}")
    chosen = {}
    for each in proposals:
        decision = decisions.get(each.name, standing.get(each.name, each.proposed))
        if question and question.kind != "choice":
            if decision is None or decision != each.proposed:
                decision = _written_answer(question, decision or "")
        elif decision is None or decision not in each.options:
            raise InputError(f"the decision on {each.name} must be one of: {', '.join(each.options)}")
        chosen[each.name] = decision
    return chosen


def _written_answer(question: Question, written: str) -> str:
    check_unicode(written, "the answer")
    if len(written) > MAX_ANSWER or (answer := question.canonical(written)) is None:
        wanted = {"several": f"one or more of {', '.join(question.letters)}", "number": "one number"}
        raise InputError(
            f"the answer must be {wanted.get(question.kind, 'a text')}, in {MAX_ANSWER} characters at most"
        )
    return answer
