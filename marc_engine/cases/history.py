"""A patient's earlier visits, as the model is shown them, and what follows when they change."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from marc_engine.cases.case import Case, misfit
from marc_engine.cases.entries import add_reasons, case_of, outcome_of
from marc_engine.cases.outcome import Reason
from marc_engine.cases.prompts import Earlier
from marc_engine.cases.store import Store, to_text

EARLIER = 3
"""How many of a patient's earlier visits the model is shown."""
OUTDATED = Reason("outdated", "The patient's earlier cases have changed since this one was assessed")


class Standing(NamedTuple):
    """A visit's latest entry."""

    visit: int
    date: str | None
    version: int = 0
    key: int = 0
    history: str = ""
    counts: bool = True
    """A visit that was withdrawn is history again only once a clinician has reviewed its correction."""


@dataclass(frozen=True)
class History:
    earlier: tuple[Earlier, ...]
    strangers: tuple[Reason, ...]
    """For each earlier visit that seems to be another person's."""
    versions: str
    """What it was made from, as `entries.history` has it."""


def history_of(store: Store, case: Case, visit: int) -> History:
    """Oldest first, each in its latest version, and with a clinician's decisions on that version only."""
    chosen = earlier_visits(standing(store, case.patient), Standing(visit, case.date))
    fitting, strangers = [], []
    for each in chosen:
        other = case_of(store, each.key)
        if what := misfit(other, case):
            text = f"The patient's earlier case {other.id} has {what}, which does not fit, and was left out"
            strangers.append(Reason("mismatch", text))
        else:
            fitting.append(_earlier(store, each))
    return History(tuple(fitting), tuple(strangers), versions_of(chosen))


def recheck(store: Store, patient: str | None, changed: int | None = None) -> None:
    """Sends back to a clinician what was assessed with another history than the patient now has.

    Only the visit `changed` is new, corrected or withdrawn. With none, any may be.
    """
    visits = standing(store, patient)
    moved = [each for each in visits if changed in (None, each.visit)]
    for each in visits:
        affected = changed in (None, each.visit, *(visit for visit, _ in json.loads(each.history)))
        if not (affected or any(_precedes(other, each) for other in moved)):
            continue
        if versions_of(earlier_visits(visits, each)) != each.history:
            strangers = history_of(store, case_of(store, each.key), each.visit).strangers
            add_reasons(store, each.key, strangers or [OUTDATED])


def standing(store: Store, patient: str | None) -> list[Standing]:
    others = "SELECT 1 FROM entries WHERE visit = own.visit AND +status"
    rows = store.rows(
        f"SELECT visit, date, version, key, history, NOT EXISTS ({others} = 'withdrawn') "
        f"OR EXISTS ({others} = 'reviewed' AND version = own.version) "
        "FROM entries AS own WHERE patient = ? AND successor IS NULL AND status != 'withdrawn'",
        patient,
    )
    return [Standing(*row) for row in rows]


def earlier_visits(visits: Sequence[Standing], own: Standing) -> list[Standing]:
    before = (each for each in visits if each.counts and each.visit != own.visit and _precedes(each, own))
    return sorted(before, key=lambda each: (each.date or "", each.visit))[-EARLIER:]


def versions_of(visits: Sequence[Standing]) -> str:
    return to_text([(each.visit, each.version) for each in visits])


def _precedes(one: Standing, other: Standing) -> bool:
    """By date where both have one, and else by when each was first sent."""
    if one.date and other.date and one.date != other.date:
        return one.date < other.date
    return one.visit < other.visit


def _earlier(store: Store, visit: Standing) -> Earlier:
    """The assessment that a clinician reviewed, if there is one."""
    query = "SELECT max(key) FROM entries WHERE visit = ? AND version = ? AND +status = 'reviewed'"
    outcome = outcome_of(store, store.rows(query, visit.visit, visit.version)[0][0] or visit.key)
    decisions = outcome.decisions if outcome.reviews else ()
    decided = tuple((each.task.question, outcome.reviews[-1].decisions[each.task.name]) for each in decisions)
    return Earlier(visit.date, outcome.findings, decided)
