"""`cohort` and `released` hold `CASES`, a review of each, and a question. In format 2, the first is then
corrected and the last withdrawn, and format 3 has that store converted. `tangled` holds what format 1 got
wrong: its test lists the entries."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict

import pytest

from marc_engine.cases import (
    Calibration,
    Examination,
    Routing,
    Store,
    audit,
    listing,
    migration,
    outcome_to_json,
    prompts,
    read_all,
    reviewing,
)
from marc_engine.cases.memory import assessed
from marc_engine.errors import InputError
from marc_engine.reports.cohort import Cohort
from tests.cases.standins import SICK, Model, Reader, case, codes, orchestrator
from tests.stored import STORED, holds, read_json

STORES = sorted(each.parent for each in STORED.glob("cases/*/*/expected.json"))
CALIBRATED = sorted(each.parent for each in STORED.glob("cases/*/*/calibration.json"))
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
        queues = [listing.queue(store, status) for status in ("waiting", "automatic", "reviewed")]
        queues[2]["entries"].sort(key=lambda entry: -entry["key"])  # As the first release listed them.
        return {
            "entries": entries,
            "exhibits": [
                reviewing.exhibit(store, entry["key"], each["examination"]).content.decode()
                for entry in entries
                for each in entry["exhibits"]
            ],
            "queues": queues,
            "assessed": [[setup, asdict(one), outcome_to_json(o)] for setup, one, o in assessed(store)],
        }


def as_first_used(folder, model):
    routing = Routing(calibration=Calibration.load(folder / "calibration.json"), ceiling=0.5, momentum=0.5)
    return orchestrator(folder, model, routing=routing, specialists=[Reader()], ablate=True)


@pytest.mark.parametrize("stored", STORES, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_store_holds_what_it_did(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "store")
    assert holds(everything(folder), read_json(stored / "expected.json"))


@pytest.mark.parametrize("stored", STORES, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_store_is_searched_and_exported_whole(stored, tmp_path):
    entries = read_json(stored / "expected.json")["entries"]
    with Store(shutil.copytree(stored, tmp_path / "store")) as store:
        for each in entries:
            text = each["question"] if each["kind"] == "question" else each["name"][1:]
            assert each["key"] in [row["key"] for row in listing.queue(store, find=text.upper())["entries"]]
        exported = [(each["entry"], each["at"]) for each in audit.records(store) if each["event"] == "review"]
    assert sorted(exported) == [(each["key"], review["at"]) for each in entries for review in each["reviews"]]


@pytest.mark.parametrize("stored", CALIBRATED, ids=lambda path: f"{path.parent.name}-{path.name}")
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


@pytest.mark.parametrize("stored", ["1/released", "2/cohort"])
def test_a_calibration_of_an_older_format_lets_no_new_case_pass(stored, tmp_path, monkeypatch):
    folder = shutil.copytree(STORED / "cases" / stored, tmp_path / "store")
    with pytest.raises(InputError, match="fitted with the prompts version 1"):
        as_first_used(folder, Model())
    monkeypatch.setattr(prompts, "VERSION", 1)
    with as_first_used(folder, Model()) as each:
        outcome = each.assess(case("new", age=0.2))
    assert codes(outcome) == ["uncalibrated"] and "run `marc calibrate` again" in outcome.reasons[0].text


def stored_rows(folder):
    kept = "key, kind, urgency, created, name, patient, date, content, setup, policy, summary, body, steps"
    tables = {"entries": kept, "reviews": "*", "thresholds": "*", "exhibits": "entry, examination, content"}
    with closing(sqlite3.connect(folder / "cases.sqlite")) as connection:
        return [connection.execute(f"SELECT {what} FROM {name}").fetchall() for name, what in tables.items()]


def test_the_migration_loses_nothing_and_mends_the_queue(tmp_path, monkeypatch):
    folder = shutil.copytree(STORED / "cases/1/tangled", tmp_path / "store")
    before = stored_rows(folder)
    with Store(folder) as store, Store(tmp_path / "new") as new:
        entries = [reviewing.entry(store, key) for key in range(1, 14)]
        columns = (
            "SELECT m.name, c.* FROM sqlite_master AS m LEFT JOIN pragma_table_info(m.name) AS c ORDER BY 1"
        )
        assert store.rows(columns) == new.rows(columns)
    assert stored_rows(folder) == before and all(before)
    assert [(e["name"], e["status"], e["reasons"], len(e["reviews"])) for e in entries] == [
        ("ef", "reviewed", ["uncertainty"], 1),  # 62%, reviewed after it had been corrected
        ("ef", "waiting", ["uncertainty"], 0),  # 26%
        ("told 62", "waiting", ["outdated"], 0),
        ("typo", "reviewed", [], 1),
        ("typo", "waiting", ["overruled"], 0),
        ("1", "waiting", ["uncertainty"], 0),  # of two sites
        ("1", "waiting", ["uncertainty"], 0),
        ("later", "waiting", ["mismatch"], 0),
        ("earlier", "automatic", [], 0),
        ("v.yaml", "reviewed", [], 1),
        ("./v.yaml", "waiting", ["overruled"], 0),
        ("both wait", "replaced", ["uncertainty"], 0),
        ("both wait", "waiting", ["uncertainty"], 0),
    ]
    assert [each.id for each in Cohort.load(folder).cases] == ["./v.yaml", "1", "1", "typo"]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(prompts, "VERSION", 1)
    (tmp_path / "v.yaml").write_text("echo_file: e.txt\nlabel: 1")
    (tmp_path / "e.txt").write_text("EF 35%")
    with orchestrator(folder, threshold=0.3, specialists=[Reader()]) as each:
        assert codes(*each.assess_all(read_all(["v.yaml"], tasks=[SICK])[0])) == ["overruled"]
    assert len(Cohort.load(folder).cases) == 4


def test_a_migration_that_is_cut_short_changes_nothing(tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    folder = shutil.copytree(STORED / "cases/1/released", tmp_path / "store")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(migration, "_date_histories", stop)
        Store(folder)
    assert holds(everything(folder), read_json(folder / "expected.json"))
