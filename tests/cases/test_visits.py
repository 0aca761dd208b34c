"""A visit has one identity and a history of versions, and a review belongs to the evidence that it saw."""

import random
import shutil
from dataclasses import replace

import pytest

from marc_engine.cases import Store, listing, read_all, reviewing
from marc_engine.errors import InputError
from marc_engine.reports.cohort import Cohort
from tests.cases.standins import SICK, Model, case, codes, orchestrator

CHANGE = {"sick": "well"}
MARCH = {"patient": "p", "date": "2024-03-01"}
MAY = {"patient": "p", "date": "2024-05-01"}


@pytest.fixture
def cases(store):
    """Everything passes that nothing forces."""
    with orchestrator(store, threshold=1) as each:
        yield each


def keys(each, status="waiting", **query):
    return [entry["key"] for entry in listing.queue(each.store, status, **query)["entries"]]


def run(each, *files):
    read, faults = read_all(files, tasks=[SICK])
    assert not faults
    return each.assess_all(read)


def table(file, rows, header="id,ecg_finding,label"):
    file.parent.mkdir(exist_ok=True)
    file.write_text("\n".join([header, *rows]))
    return file


def test_a_correction_supersedes_and_the_next_visit_is_told_of_it_alone(store):
    with orchestrator(store, model := Model()) as each:
        old, new = (each.assess(case("v", f"EF {ef}%", **MARCH)) for ef in (62, 26))
        assert keys(each) == [new.key]
        with pytest.raises(reviewing.StaleReviewError, match=f"corrected, as entry {new.key}"):
            each.review(old, "Dr A", CHANGE)
        each.assess(case("next", **MAY))
    assert "EF 26%" in model.prompts[-1] and "EF 62%" not in model.prompts[-1]


@pytest.mark.parametrize(("decisions", "reason"), [({}, "corrected"), (CHANGE, "overruled")])
@pytest.mark.parametrize("who", [MARCH, {}], ids=["patient", "none"])
def test_changed_evidence_is_reviewed_again_and_inherits_no_decision(cases, who, decisions, reason):
    first = cases.review(old := cases.assess(case("v", "EF 62%", **who)), "Dr A", decisions)
    new = cases.assess(case("v", "EF 26%", **who))
    assert codes(new) == [reason] and not new.forced and keys(cases) == [new.key]
    cases.assess(case("next", **MAY))
    assert "A clinician decided" not in cases.generator.prompts[-1]
    shown = reviewing.entry(cases.store, new.key)
    assert shown["reviews"] == [] and shown["version"] == 2
    assert [(v["key"], len(v["reviews"])) for v in shown["versions"]] == [(old.key, 1), (new.key, 0)]
    assert cases.review(new, "Dr B").decisions == {"sick": "sick"}
    assert reviewing.reviews(cases.store, old.key) == (first,)


def test_sending_a_corrected_version_again_does_not_pass(cases):
    outcomes = [cases.assess(case("v", f"EF {ef}%", **MARCH)) for ef in (62, 26, 62)]
    assert [codes(each) for each in outcomes] == [[], [], ["corrected"]]


def test_a_batch_that_holds_a_case_and_its_correction_can_be_run_again(cases):
    batch = [case("v", f"EF {ef}%", **MARCH) for ef in (62, 26)]
    assert cases.assess_all(batch) == cases.assess_all(batch) and keys(cases, "automatic") == [2]


@pytest.mark.parametrize("name", ["", "id: v\n"], ids=["no id", "id"])
def test_a_file_is_the_same_case_by_any_path_and_with_a_typo_fixed(cases, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "v.yaml").write_text(text := f"{name}age: 61\necg_finding: sinus rythm\nlabel: 1")
    (tmp_path / "link.yaml").symlink_to(file)
    review = cases.review(*run(cases, "v.yaml"), "Dr A", CHANGE)
    for paths in (["./v.yaml"], [file], ["link.yaml"], ["v.yaml", "./v.yaml"]):
        assert {each.reviews == (review,) for each in run(cases, *paths)} == {True}
    for typo in (("rythm", "rhythm"), ("61", "16")):
        file.write_text(text := text.replace(*typo))
        assert codes(*run(cases, "./v.yaml")) == ["overruled"]
    assert [each.age for each in Cohort.load(cases.store.folder).cases] == [16]


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize("names", [("a.csv", "b.csv"), ("a/cases.csv", "b/cases.csv")])
def test_two_sites_with_the_same_ids_are_twenty_cases(store, tmp_path, names, together):
    files = [  # Their third cases happen to be alike.
        table(tmp_path / name, [f"{n},finding {n if n == 3 else f'{name} {n}'},1" for n in range(1, 11)])
        for name in names
    ]
    with orchestrator(store) as each:
        for _ in range(2):
            for batch in [files] if together else [files[:1], files[1:]]:
                run(each, *batch)
        assert sorted(keys(each)) == list(range(1, 21))
    assert len(Cohort.load(store).cases) == 20


def test_a_sender_can_name_the_source(cases):
    assert [cases.assess(case("1", source=site)).key for site in ("north", "south", "north")] == [1, 2, 1]


def test_an_edited_copy_of_a_file_holds_the_same_cases(cases, tmp_path):
    rows = [f"{n},finding {n},1" for n in range(5)]
    first = run(cases, table(tmp_path / "a.csv", rows))
    cases.review(first[0], "Dr A", CHANGE)
    again = run(cases, table(tmp_path / "new/b.csv", ["0,fixed,1", *rows[1:]]))
    assert again[1:] == first[1:] and codes(again[0]) == ["overruled"]
    assert len(Cohort.load(cases.store.folder).cases) == 5


def test_a_case_that_may_be_an_overruled_one_does_not_pass(cases, tmp_path):
    cases.review(*run(cases, table(tmp_path / "a.csv", ["7,sinus rythm,1"])), "Dr A", CHANGE)
    [saved_as] = run(cases, table(tmp_path / "b.csv", ["7,sinus rhythm,1"]))
    assert codes(saved_as) == ["overruled"] and "may be the same case" in saved_as.reasons[0].text


def test_rows_with_no_id_keep_their_reviews_when_they_move(cases, tmp_path):
    header, file = "ecg_finding,label", tmp_path / "a.csv"
    a, twin, b = run(cases, table(file, ["a,1", "a,1", "b,1"], header))
    review = cases.review(b, "Dr A", CHANGE)
    moved = run(cases, table(file, ["new,1", "b,1", "a,1", "a,1"], header))
    assert [each.key for each in moved[1:]] == [b.key, a.key, twin.key]
    assert [each.reviews for each in moved] == [(), (review,), (), ()] and not moved[0].escalated
    assert len(Cohort.load(cases.store.folder).cases) == 4


ROWS = ["40,F,sinus rhythm", "50,M,left axis", "60,F,atrial fibrilation at 110"]
UNNAMED = "age,sex,ecg_finding"


@pytest.mark.parametrize("before", [["80,M,paced", *ROWS[:2]], ROWS[1:2], []], ids=len)
def test_a_row_with_no_id_that_moved_and_lost_a_typo_is_the_same_case(cases, tmp_path, before):
    old = run(cases, file := table(tmp_path / "a.csv", ROWS, UNNAMED))[-1]
    cases.review(old, "Dr A", CHANGE)
    *others, new = run(cases, table(file, [*before, "60,F,Atrial fibrillation at 110."], UNNAMED))
    assert codes(new) == ["overruled"] and not any(each.escalated for each in others)
    assert [each["key"] for each in reviewing.entry(cases.store, new.key)["versions"]] == [old.key, new.key]


@pytest.mark.parametrize(
    ("name", "row", "reasons"),
    [
        ("b.csv", "60,F,atrial fibrillation at 110", ["overruled"]),
        ("a.csv", "60,F,atrial fibrilation at 101", ["overruled"]),
        ("a.csv", "66,F,atrial fibrilation at 110", ["overruled"]),
        ("a.csv", "60,F,right axis", []),
        ("b.csv", "60,F,atrial fibrilation at 101", []),
    ],
)
def test_a_corrected_row_with_no_id_passes_from_no_other_place(cases, tmp_path, name, row, reasons):
    cases.review(run(cases, table(tmp_path / "a.csv", ROWS, UNNAMED))[-1], "Dr A", CHANGE)
    assert codes(*run(cases, table(tmp_path / name, [row], UNNAMED))) == reasons


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (MARCH, {"patient": "p"}),
        ({"patient": "p"}, MARCH),
        (MARCH, {"date": MARCH["date"]}),
        (MARCH, MARCH | {"patient": "P"}),
        (MARCH, MARCH | {"id": "V"}),
        ({"id": "case-0123456789ab"}, {"id": "case-ba9876543210", "source": "a"}),
    ],
    ids=str,
)
def test_a_correction_with_other_details_left_out_or_retyped_does_not_pass(cases, old, new):
    cases.review(cases.assess(case(**{"id": "v", "source": "a"} | old)), "Dr A", CHANGE)
    assert codes(cases.assess(case(new.get("id", "v"), "sinus arrest", **without_id(new)))) == ["overruled"]


def without_id(fields):
    return {name: value for name, value in fields.items() if name != "id"}


def test_a_correction_may_add_the_time_of_day_but_another_time_is_another_visit(store):
    with orchestrator(store) as each:
        for n, time in enumerate(["", " 09:30", " 17:00"]):
            each.assess(case("v", f"EF {n}%", patient="p", date=f"2024-03-01{time}", source=f"site {n}"))
        assert sorted(keys(each)) == [2, 3]


@pytest.mark.parametrize(
    ("header", "monday", "tuesday"),
    [(UNNAMED, "60,F,atrial fibrillation", "61,F,sinus rhythm"), ("sex,ecg_file", "F,17.hea", "F,18.hea")],
)
def test_a_file_with_no_ids_that_is_filled_anew_takes_no_case_out_of_the_queue(
    store, tmp_path, header, monday, tuesday
):
    with orchestrator(store) as each:
        for row in (monday, tuesday):
            run(each, table(tmp_path / "today.csv", [row], header))
        assert sorted(keys(each)) == [1, 2]


def test_a_row_of_a_refilled_file_that_is_alike_by_chance_is_a_case_of_its_own(store, tmp_path):
    with orchestrator(store) as each:
        for rows in (ROWS, ["40,F,paced", "33,F,right axis", "71,M,flutter"]):
            run(each, table(tmp_path / "today.csv", rows, UNNAMED))
        assert len(keys(each)) == 6


def test_a_case_with_no_id_may_be_corrected_in_several_fields(cases, tmp_path):
    header = "age,history,ecg_finding"
    cases.review(*run(cases, table(tmp_path / "a.csv", ["60,gout,sinus rhythm"], header)), "Dr A")
    assert codes(*run(cases, table(tmp_path / "a.csv", ["60,asthma,flutter"], header))) == ["corrected"]


def test_an_id_that_is_used_again_for_someone_else_takes_no_case_out_of_the_queue(store):
    with orchestrator(store) as each:
        for one in (
            case("1", "a", age=70),
            case("1", "b", age=30),
            case("2", "a", patient="p"),
            case("2", "a", patient="q"),
        ):
            each.assess(one)
        assert sorted(keys(each)) == [1, 2, 3, 4]


def test_a_withdrawn_case_reaches_no_model_and_no_report_again(cases):
    wrong, later = (
        case("wrong", "zebra", **MARCH, labels={"sick": True}),
        case("later", **MAY, labels={"sick": True}),
    )
    filed, told = cases.assess_all([wrong, later])
    review = cases.review(filed, "Dr A")
    with pytest.raises(InputError, match="needs its reason"):
        cases.withdraw(filed, "Dr B", " ")
    assert cases.withdraw(filed, "Dr B", "Wrong patient") == cases.withdraw(filed, "Dr C", "Twice")
    assert keys(cases) == keys(cases, patient="p") == [told.key] and keys(cases, "withdrawn") == [filed.key]
    assert reviewing.entry(cases.store, told.key)["reasons"] == ["outdated"]
    with pytest.raises(reviewing.StaleReviewError, match="withdrawn"):
        cases.review(filed, "Dr C")

    with orchestrator(cases.store.folder, model := Model(), 0.9) as other:
        resent, again = other.assess_all([wrong, later])
    assert resent.withdrawn and "Dr B withdrew it (“Wrong patient”)" in resent.reasons[0].text
    assert resent.reviews == (review,) and not again.escalated
    assert len(model.prompts) == 1 and "zebra" not in model.prompts[0]
    assert [each.id for each in Cohort.load(cases.store.folder).cases] == ["later"]
    assert not cases.assess(replace(wrong, patient="q")).escalated


def test_a_new_version_of_a_withdrawn_case_is_history_only_once_it_is_reviewed(cases):
    cases.withdraw(cases.assess(case("v", "zebra", **MARCH)), "Dr A", "Wrong ECG")
    mended = cases.assess(case("v", "horse", **MARCH))
    later = cases.assess(case("later", **MAY))
    assert codes(mended) == ["corrected"] and "horse" not in cases.generator.prompts[-1]
    cases.review(mended, "Dr A")
    assert keys(cases) == [later.key]
    assert not cases.assess(case("later", **MAY)).escalated and "horse" in cases.generator.prompts[-1]


def test_an_earlier_visit_that_comes_afterwards_acts_as_in_a_fresh_store(cases, tmp_path):
    earlier, later = case("earlier", sex="male", **MARCH), case("later", sex="female", **MAY)
    passed = cases.assess(later)
    cases.assess(earlier)
    assert keys(cases) == [passed.key]
    assert reviewing.entry(cases.store, passed.key)["outcome"]["reasons"][0]["code"] == "mismatch"
    with orchestrator(tmp_path / "fresh", threshold=1) as fresh:
        expected = [each.reasons for each in fresh.assess_all([earlier, later])]
    assert [each.reasons for each in cases.assess_all([earlier, later])] == expected != [(), ()]


def test_a_patients_list_has_no_case_that_only_shares_the_number(cases):
    mine, other = cases.assess_all([case("3", patient="17"), case("17", patient="42")])
    assert keys(cases, patient="17") == [mine.key]
    assert set(keys(cases, find="17")) == {mine.key, other.key}


def test_a_copy_of_the_database_of_an_open_store_is_whole(cases, tmp_path):
    review = cases.review(cases.assess(case()), "Dr A")
    (tmp_path / "copy").mkdir()
    shutil.copy(cases.store.folder / "cases.sqlite", tmp_path / "copy")
    with Store(tmp_path / "copy") as copy:
        assert reviewing.reviews(copy, 1) == (review,)


@pytest.mark.parametrize("seed", range(12))
def test_no_review_is_lost_or_moves_to_other_evidence(store, seed):
    """Sending, correcting, withdrawing and reviewing at random, beside a plain record of what was done."""
    dice, model = random.Random(seed), Model()
    visits = {
        f"v{n}": {"patient": dice.choice([None, "p", "p"]), "date": f"2024-0{n}-01"} for n in range(1, 5)
    }
    evidence, latest, given, withdrawn = {}, {}, {}, set()  # By key; by visit; by key; findings.
    with orchestrator(store, model, 1) as one, orchestrator(store, model, 0.9) as other:
        for step in range(50):
            each, name, action = dice.choice([one, other]), dice.choice(list(visits)), dice.random()
            if action < 0.55 or not evidence:
                finding, asked = f"{name}-{dice.randrange(3)}", len(model.prompts)
                before = evidence.get(latest.get(name))
                reviewed = {evidence[key] for key in given if evidence[key].startswith(name)}
                outcome = each.assess(case(name, finding, **visits[name]))
                assert evidence.setdefault(outcome.key, finding) == finding
                assert outcome.withdrawn == (finding in withdrawn)
                if not outcome.withdrawn:
                    latest[name] = outcome.key
                    assert outcome.escalated or not reviewed or before == finding
                current = {evidence[key] for key in latest.values()} - withdrawn
                for prompt in model.prompts[asked:]:
                    assert {text for text in evidence.values() if text in prompt} <= current
                continue
            key = dice.choice([dice.choice(list(evidence)), dice.choice(list(latest.values()))])
            if action > 0.93:
                reviewing.withdraw(each.store, key, "Dr W", "Misfiled")
                if evidence[key] not in withdrawn:
                    withdrawn |= {text for text in evidence.values() if text[:2] == evidence[key][:2]}
            elif key in latest.values() and evidence[key] not in withdrawn:
                decisions = dice.choice([{}, CHANGE])
                review = reviewing.review(each.store, key, f"Dr {step}", decisions, evidence[key])
                given.setdefault(key, []).append(review)
            else:
                with pytest.raises(reviewing.StaleReviewError):
                    reviewing.review(each.store, key, f"Dr {step}")
        for key, finding in evidence.items():
            shown = reviewing.entry(one.store, key)
            assert shown["case"]["examinations"][0]["finding"] == finding
            assert list(reviewing.reviews(one.store, key)) == given.get(key, [])
            assert {each["note"] for each in shown["reviews"]} <= {finding}
            reachable = {each["reviewer"] for version in shown["versions"] for each in version["reviews"]}
            assert reachable == {
                r.reviewer for k in given if evidence[k][:2] == finding[:2] for r in given[k]
            }
        open_ones = {key for key in latest.values() if evidence[key] not in withdrawn and key not in given}
        assert {*keys(one), *keys(one, "automatic")} == open_ones and given
