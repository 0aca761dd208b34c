"""The paper's memory module: each case with its steps, the patient's earlier cases, and the threshold."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from marc_engine.cases.calibration import Setup
from marc_engine.cases.case import Case, case_from_json, misfit
from marc_engine.cases.equations import Threshold
from marc_engine.cases.examining import Exhibit
from marc_engine.cases.outcome import Outcome, Reason, outcome_from_json, outcome_to_json
from marc_engine.cases.prompts import Earlier
from marc_engine.cases.reviewing import Proposal, QueueSummary, case_reviews, enter, reviews, threshold_of
from marc_engine.cases.routing import urgency
from marc_engine.cases.store import Store, to_text
from marc_engine.digests import digest
from marc_engine.specialists.inputs.files import record_files

EARLIER = 3
"""How many of a patient's earlier cases the model is shown."""
ROWS_AT_ONCE = 500
DIGEST = 32
"""The length of the store's digests."""


@dataclass(frozen=True)
class AgentStep:
    agent: str
    given: str
    result: str


@dataclass(frozen=True)
class Assessment:
    """One pass of a case through the pipeline."""

    case: Case
    outcome: Outcome
    content: str
    inputs: str
    steps: Sequence[AgentStep]
    exhibits: Mapping[int, Exhibit]


class Memory:
    """A store, as one set-up sees it. `policy` names the threshold that its cases move."""

    def __init__(self, store: Store, setup: Setup, policy: str, start: Threshold | None) -> None:
        self._store, self._setup = store, to_text(dict(sorted(setup.items())))
        self._policy = policy if start else None
        if start:
            store.rows("INSERT OR IGNORE INTO thresholds VALUES (?, ?)", policy, to_text(asdict(start)))

    def threshold(self) -> Threshold | None:
        return threshold_of(self._store, self._policy)

    @staticmethod
    def content(case: Case, folder: Path) -> str:
        """Tells one case from another: by its fields but the labels, and by its files' names and bytes."""
        hashes = []
        for path in (path for name in case.files for path in record_files(folder / name)):
            with suppress(OSError), path.open("rb") as file:
                hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
        fields: dict[str, Any] = asdict(case) | {"labels": None}
        for each in fields["examinations"]:
            each["files"] = [Path(name).name for name in each["files"]]
        return digest([fields, hashes], DIGEST)

    def stored(self, content: str, inputs: str) -> Outcome | None:
        """The case's latest outcome, if nothing that it depends on has changed since."""
        latest = "SELECT key, inputs, body FROM entries WHERE content = ? ORDER BY key DESC LIMIT 1"
        for key, stored, body in self._store.rows(latest, content):
            if stored == inputs:
                return self._outcome(key, body)
        return None

    def earlier(self, case: Case) -> tuple[list[Earlier], list[Reason]]:
        """Oldest first: by date where both cases have one, and else by when each was first stored.

        One that seems to be another person's gives a reason instead.
        """
        rows = self._store.rows(
            "SELECT key, name, date, status FROM entries WHERE patient = ? ORDER BY key", case.patient
        )
        visits: dict[tuple[str, str | None], int] = {}
        reviewed = set()
        for key, name, date, status in rows:
            if status == "reviewed" or (name, date) not in reviewed:
                visits[name, date] = key
            if status == "reviewed":
                reviewed.add((name, date))
        own = (case.id, case.date)
        order = [*visits, own]
        stored_before = set(order[: order.index(own)])
        before = [
            (date or "", key)
            for (name, date), key in visits.items()
            if (
                date < case.date
                if date and case.date and date != case.date
                else (name, date) in stored_before
            )
        ]
        fitting, strangers = [], []
        for _, key in sorted(before)[-EARLIER:]:
            body = self._store.rows("SELECT body FROM entries WHERE key = ?", key)[0][0]
            other = case_from_json(json.loads(body)["case"])
            if what := misfit(other, case):
                text = (
                    f"The patient's earlier case {other.id} has {what}, which does not fit, and was left out"
                )
                strangers.append(Reason("mismatch", text))
            else:
                fitting.append(_earlier(other, self._outcome(key, body)))
        return fitting, strangers

    def save(self, assessment: Assessment) -> Outcome:
        """Stores it in place of any unreviewed assessment of the very same case."""
        case, outcome = assessment.case, assessment.outcome
        may_pass = any(reason.code in ("undecided", "unchecked") for reason in outcome.reasons)
        with self._store.transaction():
            if twin := self.stored(assessment.content, assessment.inputs):
                return twin
            outcome = replace(outcome, reasons=(*self._overruled(assessment), *outcome.reasons))
            body = to_text({"case": asdict(case), "outcome": outcome_to_json(outcome)})
            self._store.rows(
                "UPDATE entries SET status = 'replaced' WHERE content = ? AND status != 'reviewed'",
                assessment.content,
            )
            key = enter(
                self._store,
                "case",
                case.id,
                _summary(case, outcome),
                urgency(outcome),
                body=body,
                patient=case.patient,
                date=case.date,
                content=assessment.content,
                inputs=None if may_pass else assessment.inputs,
                setup=self._setup,
                policy=self._policy,
                over_threshold=any(reason.code == "uncertainty" for reason in outcome.reasons),
                steps=to_text([vars(step) for step in assessment.steps]),
            )
            for position, exhibit in assessment.exhibits.items():
                self._store.add("exhibits", entry=key, examination=position, **vars(exhibit))
        return outcome_from_json(json.loads(body)["outcome"], key)

    def _overruled(self, assessment: Assessment) -> Iterator[Reason]:
        """No new assessment passes over a clinician who changed a decision, or who decided otherwise."""
        case, proposed = assessment.case, {d.task.name: d.decision for d in assessment.outcome.decisions}
        for review in case_reviews(self._store, assessment.content, case.id, case.patient, case.date)[-1:]:
            if review.modified or any(proposed.get(task, d) != d for task, d in review.decisions.items()):
                decided = ", ".join(f"{task}: {decision}" for task, decision in review.decisions.items())
                note = f" (“{review.note}”)" if review.note else ""
                yield Reason("overruled", f"On {review.at[:10]}, {review.reviewer} decided {decided}{note}")

    def _outcome(self, key: int, body: str) -> Outcome:
        return outcome_from_json(json.loads(body)["outcome"], key, reviews(self._store, key))


def _earlier(case: Case, outcome: Outcome) -> Earlier:
    decisions = outcome.decisions if outcome.reviews else ()
    decided = tuple((each.task.question, outcome.reviews[-1].decisions[each.task.name]) for each in decisions)
    return Earlier(case.date, outcome.findings, decided)


def assessed(store: Store) -> Iterator[tuple[Setup, Case, Outcome]]:
    """Every assessment with its set-up, the newest first, without its reviews."""
    page = "SELECT key, setup, body FROM entries WHERE kind = 'case' AND key < ? ORDER BY key DESC LIMIT ?"
    key = 2**63 - 1
    while rows := store.rows(page, key, ROWS_AT_ONCE):
        for key, setup, body in rows:
            data = json.loads(body)
            yield json.loads(setup), case_from_json(data["case"]), outcome_from_json(data["outcome"], key)


def _summary(case: Case, outcome: Outcome) -> QueueSummary:
    about = [None if case.age is None else f"{case.age:g} years", case.sex, *map(str.upper, case.modalities)]
    proposals = [
        Proposal(each.task.name, (each.task.positive, each.task.negative), each.decision)
        for each in outcome.decisions
    ]
    reasons = tuple(dict.fromkeys(reason.code for reason in outcome.reasons))
    return QueueSummary(", ".join(filter(None, about)), tuple(proposals), reasons)
