"""What clinicians have said of a case before, which no new assessment may pass over."""

import re
from collections.abc import Iterator

from marc_engine.cases.case import Case
from marc_engine.cases.entries import case_of, outcome_of, reviews, title_of
from marc_engine.cases.likeness import Likeness
from marc_engine.cases.outcome import Outcome, Reason, Review
from marc_engine.cases.store import Store
from marc_engine.cases.visits import MAX_TWINS

MAX_LOOKALIKES = 100
"""How many overruled cases of its age, sex and modalities a new case is compared with."""
MADE_UP_ID = re.compile(r"(?i)case-[0-9a-f]{12}|.+\.(json|ya?ml)|.+, (line|case) \d+")
"""What a request or a file calls a case that has no id."""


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
        for key in (*_lookalikes(store, case, visit), *_namesakes(store, case, visit)):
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
        if len(Likeness.of(case, case_of(store, key)).changed) <= 1:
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


def _lookalikes(store: Store, case: Case, visit: int) -> Iterator[int]:
    """The same, where a correction came with a new id, row or file, or with the patient left out."""
    overruled = store.rows(
        "SELECT key FROM entries WHERE status = 'reviewed' AND json_extract(summary, '$.title') = ? "
        "AND EXISTS (SELECT 1 FROM reviews WHERE entry = entries.key "
        f"AND json_extract(reviews.body, '$.modified')) ORDER BY key DESC LIMIT {MAX_LOOKALIKES}",
        title_of(case),
    )
    examined = "SELECT examined FROM visits WHERE key = ?1"
    twins = store.rows(f"SELECT key FROM visits WHERE examined = ({examined}) AND key != ?1 LIMIT 2", visit)
    if len(twins) == 1:  # No third case has these examinations, so the age may be what was corrected.
        overruled += store.rows("SELECT key FROM entries WHERE visit = ? AND +status = 'reviewed'", *twins[0])
    for (key,) in overruled:
        other = case_of(store, key)
        named_alike = case.id.casefold() == other.id.casefold()
        if not (named_alike or any(MADE_UP_ID.fullmatch(each.id) for each in (case, other))):
            continue
        likeness = Likeness.of(case, other)
        if (
            likeness.changed in (("patient",), ("date",))
            or len(likeness.changed) > 1
            or not likeness.corrected
        ):
            continue
        together = case.source == other.source or {"patient", "date"} <= {*likeness.same}
        if likeness.respelled or named_alike or (together and likeness.replaced in ((), ("age",), ("sex",))):
            yield key


def _overrules(review: Review, outcome: Outcome) -> bool:
    """The clinician changed a decision, or decided otherwise than the model now does."""
    proposed = {each.task.name: each.decision for each in outcome.decisions}
    return review.modified or any(proposed.get(task, d) != d for task, d in review.decisions.items())


def _overruled(review: Review, what: str) -> Reason:
    decided = ", ".join(f"{task}: {decision}" for task, decision in review.decisions.items())
    note = f" (“{review.note}”)" if review.note else ""
    return Reason("overruled", f"On {review.at[:10]}, {review.reviewer} decided {decided}{note}{what}")
