"""What clinicians have said of a case before, which no new assessment may pass over."""

from collections.abc import Iterator

from marc_engine.cases.case import Case
from marc_engine.cases.entries import case_of, outcome_of, reviews
from marc_engine.cases.outcome import Outcome, Reason, Review
from marc_engine.cases.store import Store
from marc_engine.cases.visits import Fingerprint

MAX_TWINS = 20
"""Where more cases than this are alike in all their evidence, being alike says nothing."""


def precedents(
    store: Store, case: Case, outcome: Outcome, visit: int, version: int, content: str
) -> list[Reason]:
    """The reasons to escalate an assessment of this version of a visit."""
    of_visit = "FROM entries JOIN reviews ON entry = entries.key WHERE visit = ?"
    last = store.rows(
        f"SELECT entry, version {of_visit} ORDER BY version DESC, reviews.key DESC LIMIT 1", visit
    )
    reasons = []
    if last:
        review, changed = reviews(store, last[0][0])[-1], last[0][1] != version
        if _overrules(review, outcome):
            reasons.append(_overruled(review, " for an earlier version" if changed else ""))
        elif changed:
            text = f"The case has changed since {review.reviewer} reviewed it on {review.at[:10]}"
            reasons.append(Reason("corrected", text))
        if not changed:
            return reasons
    else:
        for key in _namesakes(store, case, visit):
            if _overrules(review := reviews(store, key)[-1], outcome):
                reasons = [_overruled(review, f" for entry {key}, which may be the same case")]
    older = "SELECT max(key) FROM entries WHERE visit = ? AND version < ? AND"
    if key := store.rows(f"{older} +status = 'withdrawn'", visit, version)[0][0]:
        said = next(each.text for each in outcome_of(store, key).reasons if each.code == "withdrawn")
        reasons.append(Reason("corrected", f"This is a new version of a withdrawn case. {said}"))
    elif not reasons and store.rows(f"{older} content = ?", visit, version, content)[0][0]:
        reasons.append(Reason("corrected", "The case has gone back to a version that had been corrected"))
    return reasons


def _namesakes(store: Store, case: Case, visit: int) -> Iterator[int]:
    """The reviewed entries of other visits that this one might have been taken for."""
    patient = "patient = ?2" if case.patient else "+patient IS ?2"  # A plus keeps SQLite from that index.
    reviewed = f"SELECT max(key) FROM entries WHERE +status = 'reviewed' AND visit != ?1 AND {patient} AND"
    name = "+name" if case.patient else "name"
    for (key,) in store.rows(f"{reviewed} {name} = ?3 GROUP BY +visit", visit, case.patient, case.id):
        if Fingerprint.of(case, None).differences(Fingerprint.of(case_of(store, key), None)) <= 1:
            yield key
    alike: list[tuple[str, ...]] = []
    if case.place:
        evidence = "SELECT evidence FROM visits WHERE key = ?1"
        alike.append((f"SELECT key FROM visits WHERE evidence = ({evidence}) LIMIT {MAX_TWINS}",))
    if not case.patient:
        before = "SELECT max(visit) FROM addresses WHERE source = ?3 AND address = ?4 AND visit < ?1"
        alike.append((before, case.source or "", case.address))
    for visits, *values in alike:
        if key := store.rows(f"{reviewed} visit IN ({visits})", visit, case.patient, *values)[0][0]:
            yield key


def _overrules(review: Review, outcome: Outcome) -> bool:
    """The clinician changed a decision, or decided otherwise than the model now does."""
    proposed = {each.task.name: each.decision for each in outcome.decisions}
    return review.modified or any(proposed.get(task, d) != d for task, d in review.decisions.items())


def _overruled(review: Review, what: str) -> Reason:
    decided = ", ".join(f"{task}: {decision}" for task, decision in review.decisions.items())
    note = f" (“{review.note}”)" if review.note else ""
    return Reason("overruled", f"On {review.at[:10]}, {review.reviewer} decided {decided}{note}{what}")
