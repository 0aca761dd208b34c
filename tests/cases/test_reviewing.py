import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from marc_engine.cases import Calibration, Examination, Routing, Store, Task, listing, read_all, reviewing
from marc_engine.cases.store import StoreError
from marc_engine.errors import InputError
from tests.cases.standins import Model, Reader, case, codes, orchestrator
from tests.stored import STORED

FORMAT_1 = STORED / "cases/1/cohort"
CHANGE = {"sick": "well"}


def names(store, status="waiting", **query):
    return [entry["name"] for entry in listing.queue(store, status, **query)["entries"]]


def test_a_case_moves_the_threshold_once_whoever_reviews_it_and_however_often(store):
    def review(reviewer):
        with orchestrator(store, threshold=0.1) as restarted:
            return restarted.review(outcome, reviewer, CHANGE, "no")

    with orchestrator(store, threshold=0.1) as first, ThreadPoolExecutor(4) as threads:
        outcome = first.assess(case())
        assert len({each.at for each in threads.map(review, ["Dr A"] * 8)}) == 1
        review("Dr B")
        assert first.memory.threshold().value == 0.099
        stored = first.assess(case()).reviews
        assert [(each.reviewer, each.threshold) for each in stored] == [
            ("Dr A", (0.1, 0.099)),
            ("Dr B", None),
        ]
        assert first.assess(case("next")).threshold == 0.099
        for statement in ("UPDATE reviews SET body = ''", "DELETE FROM reviews"):
            with pytest.raises(StoreError, match="a review is final"):
                first.store.rows(statement)


@pytest.mark.parametrize(
    ("one", "decisions", "ceiling", "after"),
    [
        (case(confidence=0.1), {}, 0.5, 0.301),
        (case(confidence=0.1), {}, None, 0.3),
        (case(confidence=0.1), CHANGE, None, 0.299),
        (case(chance=0.55), {}, 0.5, 0.3),
        (case(), {}, 0.5, 0.3),
        (case(), CHANGE, 0.5, 0.299),
    ],
    ids=["accepted", "at its ceiling", "modified", "forced", "not escalated", "overruled"],
)
def test_only_accepting_what_the_threshold_escalated_raises_it(store, one, decisions, ceiling, after):
    with orchestrator(store, routing=Routing(0.3, ceiling=ceiling)) as each:
        assert each.review(each.assess(one), "Dr A", decisions).threshold == (0.3, after)


def test_a_changed_decision_outlasts_other_settings(store):
    with orchestrator(store, threshold=0.9) as each:
        changed = each.review(each.assess(case(patient="p")), "Dr A", CHANGE, "seen at the bedside")
        each.assess(case("other"))
    with orchestrator(store, threshold=1) as each:
        again, edited = each.assess_all([case(patient="p"), case(patient="p", age=50)])
        assert codes(again) == codes(edited) == ["overruled"] and not again.forced
        assert "Dr A decided sick: well (“seen at the bedside”)" in again.reasons[0].text
        assert [review["at"] for review in reviewing.entry(each.store, again.key)["reviews"]] == [changed.at]
        assert not any(o.escalated for o in each.assess_all([case("other"), case(patient="q")]))


def test_a_changed_decision_holds_from_any_working_directory(store, tmp_path, monkeypatch):
    (tmp_path / "echo.txt").write_text("Ejection fraction 30%.")
    (tmp_path / "case.yaml").write_text("{id: one, echo_file: echo.txt, tasks: admission}")
    with orchestrator(store, threshold=1, specialists=[Reader()]) as each:
        [first] = each.assess_all(read_all([tmp_path / "case.yaml"])[0])
        changed = each.review(first, "Dr A", {"admission": "low risk"})
        monkeypatch.chdir(tmp_path)
        [again] = each.assess_all(read_all(["case.yaml"])[0])
        assert (again.key, again.reviews) == (first.key, (changed,))


@pytest.mark.parametrize("signal", ["record.dat", "leads.bin", "導出.dat"])
def test_another_signal_under_the_same_header_is_another_case(store, tmp_path, signal):
    (tmp_path / "record.hea").write_text(f"record 1 100\n{signal} 16\n")
    one, keys = case(examinations=[Examination("other", tmp_path / "record.hea", finding="Regular")]), []
    with orchestrator(store) as each:
        for samples in (b"1", b"1", b"2"):
            (tmp_path / signal).write_bytes(samples)
            keys.append(each.assess(one).key)
    assert keys == [1, 1, 2]


def test_an_accepted_case_returns_only_if_the_model_now_differs(store):
    class Other(Model):
        def chance(self, prompt):
            return 0.1

    with orchestrator(store, threshold=0.9) as each:
        each.review(each.assess(case()), "Dr A")
    for model, reasons in ((Model(), []), (Other(), ["overruled"])):
        with orchestrator(store, model, 1) as each:
            assert codes(each.assess(case())) == reasons


def test_what_a_review_leaves_out_stands_and_a_superseded_entry_takes_none(store):
    with orchestrator(store, threshold=0.9) as each:
        each.review(first := each.assess(case()), "Dr A", CHANGE)
        assert each.review(first, "Dr B", note="agreed").decisions == CHANGE
    with orchestrator(store, threshold=1) as each:
        assert each.review(each.assess(case()), "Dr C").decisions == CHANGE
        with pytest.raises(reviewing.StaleReviewError, match="assessed again, as entry 2"):
            each.review(first, "Dr D", {"sick": "sick"})


def test_no_feedback_sets_a_threshold_where_there_is_none(store):
    with orchestrator(store) as each:
        assert each.review(each.assess(case()), "Dr A").threshold is None
        assert each.assess(case("next")).escalated


@pytest.mark.parametrize(
    ("key", "reviewer", "decisions", "named"),
    [
        (1, " ", {}, "reviewer's name"),
        (1, "A", {"x": "well"}, "'x' is not among"),
        (1, "A", {"sick": "?"}, "sick, well"),
        (2, "A", {}, "no entry 2"),
    ],
)
def test_a_faulty_review_changes_nothing(store, key, reviewer, decisions, named):
    with orchestrator(store) as each:
        each.assess(case())
        with pytest.raises(InputError, match=named):
            reviewing.review(each.store, key, reviewer, decisions)
        assert names(each.store) == ["one"] and not reviewing.reviews(each.store, 1)


def test_the_queue_has_the_most_urgent_first_and_each_case_once(store):
    cases = [
        case("unlikely", chance=0.1),
        case("likely", chance=0.9, patient="p"),
        case("grave", chance=0.7, tasks=[Task("grave", "Grave?", severity=1)]),
        case("unread", chance=0.1, examinations=[Examination("ecg", "gone.png")]),
    ]
    for threshold in (None, 0):
        with orchestrator(store, threshold=threshold) as each:
            each.assess_all(cases)
    with Store(store) as opened:
        for name, confidence, deferred in (("unsure", 0.4, True), ("lost", None, True), ("sure", 0.9, False)):
            verdict = {
                "options": ["x", "y"],
                "answer": confidence and "A",
                "confidence": confidence,
                "deferred": deferred,
            }
            reviewing.enter_question(opened, name, "Which?", verdict)
        assert names(opened) == ["grave", "unread", "likely", "unlikely", "lost", "unsure"]
        assert names(opened, offset=1, limit=2) == ["unread", "likely"]
        assert (names(opened, "automatic"), names(opened, find="p")) == (["sure"], ["likely"])
        assert listing.queue(opened)["counts"] == {"waiting": 6, "automatic": 1, "reviewed": 0}


REVIEWER = """
import sys
from marc_engine.cases import Store, reviewing
store = Store(sys.argv[1])
for key in range(1, 301):
    reviewing.review(store, key, "Dr A", {"sick": "well"})
    print(key, flush=True)
sys.stdin.read()
"""


def test_a_sigkill_loses_no_review_and_moves_the_threshold_for_no_other(store):
    with orchestrator(store, threshold=0.5) as each:
        each.assess_all(case(str(n)) for n in range(300))
    for acknowledged in (20, 90):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", REVIEWER, store], **pipes) as process:
            for _ in range(acknowledged):
                process.stdout.readline()
            process.kill()
            acknowledged += len(process.stdout.readlines())
        with orchestrator(store, threshold=0.5) as each:
            counts = [len(reviewing.reviews(each.store, key)) for key in range(1, 301)]
            assert (
                process.returncode == -9 and counts[:acknowledged] == [1] * acknowledged and max(counts) == 1
            )
            assert each.memory.threshold().value == pytest.approx(0.5 - sum(counts) / 1000)
            assert listing.queue(each.store)["counts"]["reviewed"] == sum(counts)


def test_a_foreign_store_is_refused_untouched(store):
    file = shutil.copytree(FORMAT_1, store) / "cases.sqlite"
    with closing(sqlite3.connect(file)) as connection:
        connection.execute("PRAGMA application_id = 1")
    before = file.read_bytes()
    with pytest.raises(InputError, match="another program's"):
        Store(store)
    assert file.read_bytes() == before


def test_a_damaged_store_is_named_and_a_new_one_is_private(store):
    Store(store).close()
    assert (store / "cases.sqlite").stat().st_mode & 0o077 == 0
    (store / "cases.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(StoreError, match="cannot use the case store"):
        Store(store)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("0.25", "NaN", "damaged"),
        ('"kind"', '"sort"', "no case calibration"),
    ],
)
def test_a_file_that_is_no_usable_calibration_is_refused_and_not_overwritten(tmp_path, old, new, named):
    text = (FORMAT_1 / "calibration.json").read_text().replace(old, new)
    (file := tmp_path / "c.json").write_text(text)
    with pytest.raises(InputError, match=named):
        Calibration.load(FORMAT_1 / "calibration.json").save(file)
    assert file.read_text() == text


def test_a_model_that_has_moved_keeps_its_outcomes_and_its_threshold(store, monkeypatch):
    def opened(folder, revision):
        named = {"model": folder, "revision": revision, "quantize": None}
        monkeypatch.setattr("marc_engine.cases.orchestrator.identify", lambda _: named)
        return orchestrator(store, threshold=0.1)

    with opened("old", "files-1") as each:
        each.review(first := each.assess(case()), "Dr A", CHANGE)
    with opened("new", "files-1") as each:
        assert (each.assess(case()).key, each.memory.threshold().value) == (first.key, 0.099)
    with opened("new", "files-2") as each:
        assert each.assess(case()).key != first.key and each.memory.threshold().value == 0.1
