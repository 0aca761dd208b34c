"""`cohort` and `released` hold `CASES`, a review of each, and a question."""

import shutil
from dataclasses import asdict

import pytest

from marc_engine.cases import Calibration, Examination, Routing, Store, outcome_to_json, prompts, reviewing
from marc_engine.cases.memory import assessed
from tests.cases.standins import Model, Reader, case, orchestrator
from tests.stored import STORED, holds, read_json

STORES = sorted(STORED.glob("cases/*/*"))
REPORT = Examination("echo", "reports/echo.txt")
CASES = [
    case("march", "sinus rhythm", "No effusion", patient="p", date="2024-03-01", age=70, sex="male"),
    case("may", patient="p", date="2024-05-01", age=70, chance=0.2, confidence=0.1, labels={"sick": False}),
    case("report", examinations=[REPORT], request="Why the breathlessness? 呼吸困难"),
]


def everything(folder):
    with Store(folder) as store:
        keys = [key for (key,) in store.rows("SELECT key FROM entries ORDER BY key")]
        entries = [reviewing.entry(store, key) for key in keys]
        return {
            "entries": entries,
            "exhibits": [
                reviewing.exhibit(store, entry["key"], each["examination"]).content.decode()
                for entry in entries
                for each in entry["exhibits"]
            ],
            "queues": [reviewing.queue(store, status) for status in ("waiting", "automatic", "reviewed")],
            "assessed": [[setup, asdict(one), outcome_to_json(o)] for setup, one, o in assessed(store)],
        }


def as_first_used(folder, model):
    routing = Routing(calibration=Calibration.load(folder / "calibration.json"), ceiling=0.5, momentum=0.5)
    return orchestrator(folder, model, routing=routing, specialists=[Reader()], ablate=True)


@pytest.mark.parametrize("stored", STORES, ids=lambda path: path.name)
def test_a_store_holds_what_it_did(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "store")
    assert holds(everything(folder), read_json(stored / "expected.json"))


@pytest.mark.parametrize("stored", STORES, ids=lambda path: path.name)
def test_a_calibration_is_read_whole(stored, tmp_path):
    Calibration.load(stored / "calibration.json").save(tmp_path / "again.json")
    assert holds(read_json(tmp_path / "again.json"), read_json(stored / "calibration.json"))


def test_a_store_still_knows_its_cases_and_its_threshold_and_takes_reviews(tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(STORED / "cases/1/released", tmp_path / "store"))
    monkeypatch.setattr(prompts, "VERSION", 1)
    with as_first_used(folder, model := Model()) as each:
        outcomes = each.assess_all(CASES)
        assert [[review.reviewer for review in o.reviews] for o in outcomes] == [["Dr A"]] * 3
        assert not model.calls
        assert each.memory.threshold().value == outcomes[-1].reviews[0].threshold[1] != 0.25
        assert reviewing.review(each.store, 4, "Dr B").decisions == {"answer": "A"}
