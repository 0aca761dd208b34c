"""The paper's memory module: each version of a case with its steps, and the threshold."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from marc_engine.cases import history
from marc_engine.cases.calibration import Setup
from marc_engine.cases.case import Case, case_from_json
from marc_engine.cases.entries import Proposal, QueueSummary, enter, outcome_of, title_of
from marc_engine.cases.equations import Threshold
from marc_engine.cases.exhibits import Exhibit
from marc_engine.cases.outcome import Outcome, outcome_from_json, outcome_to_json
from marc_engine.cases.precedents import precedents
from marc_engine.cases.reviewing import threshold_of
from marc_engine.cases.routing import urgency
from marc_engine.cases.store import Store, to_text
from marc_engine.cases.visits import Filing
from marc_engine.llm.identity import IDENTITY, same_model

ROWS_AT_ONCE = 500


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
    filing: Filing
    inputs: str
    steps: Sequence[AgentStep]
    exhibits: Mapping[int, Sequence[Exhibit]]
    history: str = "[]"
    """The versions of the earlier visits that it was made with."""


class Memory:
    """A store, as one set-up sees it. `policy` names the threshold that its cases move."""

    def __init__(self, store: Store, setup: Setup, policy: str, start: Threshold | None) -> None:
        self._store, self._setup = store, to_text(dict(sorted(setup.items())))
        self._policy = policy if start else None
        if start:
            store.rows("INSERT OR IGNORE INTO thresholds VALUES (?, ?)", policy, to_text(asdict(start)))

    def threshold(self) -> Threshold | None:
        return threshold_of(self._store, self._policy)

    def stored(self, case: Case, filing: Filing, inputs: str) -> Outcome | None:
        """The case's outcome, if nothing that it depends on has changed, or if it is not to be assessed."""
        rows = self._store.rows(
            "SELECT key, status, successor, inputs, history, added_reasons FROM entries "
            "WHERE visit = ? AND content = ? ORDER BY key DESC LIMIT 1",
            filing.visit,
            filing.content,
        )
        if not rows:
            return None
        [(key, status, successor, made_with, versions, added)] = rows
        if not (status == "withdrawn" or (filing.superseded and successor)):
            if successor or made_with != inputs or (json.loads(added) and status != "reviewed"):
                return None
            visits, own = (
                history.standing(self._store, case.patient),
                history.Standing(filing.visit, case.date),
            )
            if versions != history.versions_of(history.earlier_visits(visits, own)):
                return None
        return replace(outcome_of(self._store, key), id=case.id)

    def save_all(self, assessments: Sequence[Assessment]) -> list[Outcome]:
        """In one transaction, since waiting for the disk takes longer than all the rest."""
        with self._store.transaction():
            return list(map(self.save, assessments))

    def save(self, assessment: Assessment) -> Outcome:
        """Stores it as its visit's latest entry. Other evidence than the last one's makes a new version."""
        case, outcome, filing, store = assessment.case, assessment.outcome, assessment.filing, self._store
        may_pass = any(reason.code in ("undecided", "unchecked") for reason in outcome.reasons)
        with store.transaction():
            if twin := self.stored(case, filing, assessment.inputs):
                return twin
            latest = "SELECT key, version, content FROM entries WHERE visit = ? AND successor IS NULL"
            [(previous, version, content)] = store.rows(latest, filing.visit) or [(None, 0, None)]
            version += content != filing.content
            before = precedents(store, case, outcome, filing.visit, version, filing.content)
            outcome = replace(outcome, reasons=(*before, *outcome.reasons))
            key = enter(
                store,
                "case",
                case.id,
                _summary(case, outcome),
                urgency(outcome),
                body=to_text({"case": asdict(case), "outcome": outcome_to_json(outcome)}),
                patient=case.patient,
                date=case.date,
                content=filing.content,
                inputs=None if may_pass else assessment.inputs,
                setup=self._setup,
                policy=self._policy,
                over_threshold=any(reason.code == "uncertainty" for reason in outcome.reasons),
                steps=to_text([vars(step) for step in assessment.steps]),
                visit=filing.visit,
                version=version,
                history=assessment.history,
            )
            supersede(store, previous, key)
            for position, exhibits in assessment.exhibits.items():
                for part, exhibit in enumerate(exhibits):
                    store.add("exhibits", entry=key, examination=position, part=part, **vars(exhibit))
            history.recheck(store, case.patient, filing.visit)
            return outcome_of(store, key)


def as_stored(store: Store, setup: Setup) -> Setup:
    """With the model named as the store last knew it, if only its folder or its commit has changed since.

    The outcomes and the learnt threshold are kept under that name.
    """
    rows = store.rows("SELECT setup FROM entries WHERE kind = 'case' ORDER BY key DESC LIMIT 1")
    if rows and same_model(last := json.loads(rows[0][0]), setup):
        return {**setup, **{name: last[name] for name in IDENTITY if name in last and name in setup}}
    return setup


def supersede(store: Store, key: int | None, successor: int) -> None:
    """The entry leaves the queue. One that was reviewed stays among the reviewed."""
    status = "iif(status IN ('waiting', 'automatic'), 'replaced', status)"
    store.rows(f"UPDATE entries SET successor = ?, status = {status} WHERE key = ?", successor, key)


def assessed(store: Store) -> Iterator[tuple[Setup, Case, Outcome]]:
    """Every assessment with its set-up, the newest first, as it was made and without its reviews."""
    page = "SELECT key, setup, body FROM entries WHERE kind = 'case' AND key < ? ORDER BY key DESC LIMIT ?"
    key = 2**63 - 1
    while rows := store.rows(page, key, ROWS_AT_ONCE):
        for key, setup, body in rows:
            data = json.loads(body)
            yield json.loads(setup), case_from_json(data["case"]), outcome_from_json(data["outcome"], key)


def current_visits(store: Store) -> dict[int | None, int]:
    """By key, the visit of each assessment that is of its visit's latest version, and is not withdrawn."""
    return dict(
        store.rows(
            "SELECT key, visit FROM entries AS own WHERE status != 'withdrawn' "
            "AND version = (SELECT max(version) FROM entries WHERE visit = own.visit)"
        )
    )


def _summary(case: Case, outcome: Outcome) -> QueueSummary:
    proposals = [
        Proposal(each.task.name, (each.task.positive, each.task.negative), each.decision)
        for each in outcome.decisions
    ]
    reasons = tuple(dict.fromkeys(reason.code for reason in outcome.reasons))
    return QueueSummary(title_of(case), tuple(proposals), reasons)
