import asyncio
import json
import threading
from dataclasses import replace

import pydicom
import pytest
from pytest import approx

from marc_engine.cases import BUILT_IN, Examination, Routing, Task, outcome_to_json
from marc_engine.cases.batching import Batched
from marc_engine.errors import InputError, ModelError, PromptTooLongError
from marc_engine.llm import Choice, Field, Number
from tests.cases.standins import SICK, Model, Reader, case, codes, orchestrator
from tests.specialists.making import chest, heartbeats, save_dicom, save_waveform


def assess(store, one, model=None, threshold=1, **settings):
    with orchestrator(store, model, threshold, **settings) as each:
        return each.assess(one)


def echo(**fields):
    return case(examinations=[Examination("echo", **fields)])


def test_three_findings_reach_the_model_with_their_weights(store):
    model = Model()
    outcome = assess(store, case("one", "a b c d", "a b e f", "g h i j"), model)  # cosines 0.5, 0 and 0
    assert [each.conflict for each in outcome.findings] == approx([0.375, 0.375, 0.5])
    assert [each.weight for each in outcome.findings] == approx([5 / 14, 5 / 14, 4 / 14])
    assert "- CXR: g h i j (confidence 0.80, weight 0.29)\n" in model.prompts[0]
    data = json.loads(json.dumps(outcome_to_json(outcome), allow_nan=False))
    parts = {"confidence": 0.2, "conflict": 5 / 12, "coherence": 0.25}
    assert data["uncertainty"] == approx(parts | {"total": sum(parts.values()) / 3})
    assert (data["decisions"][0]["decision"], data["decisions"][0]["probability"]) == ("sick", approx(0.9))
    assert data["escalated"] is False


def test_a_finding_with_no_confidence_keeps_it_missing(store):
    model = Model()
    outcome = assess(store, case("one", "a", "b", confidence=None), model)
    assert [(each.confidence, each.weight) for each in outcome.findings] == [(None, 0.5)] * 2
    assert outcome.uncertainty.confidence is None and "ECG: a (weight 0.50)" in model.prompts[0]


@pytest.mark.parametrize(
    ("threshold", "reasons"), [(None, ["uncalibrated"]), (0.22, ["uncertainty"]), (0.23, [])]
)
def test_a_case_passes_only_under_a_threshold_that_was_set(store, threshold, reasons):
    assert codes(assess(store, case(), threshold=threshold)) == reasons  # its uncertainty is 0.225


def test_a_severe_task_lowers_the_threshold_if_asked(store):
    outcome = assess(store, case(), routing=Routing(0.4, severity=1))
    assert (outcome.threshold, codes(outcome)) == (approx(0.2), ["uncertainty"])


@pytest.mark.parametrize(
    ("one", "reader", "reasons", "named"),
    [
        (case(chance=0.6), None, ["borderline"], "0.60, is near 0.5"),
        (
            case("one", "No effusion. Sinus rhythm.", "Large effusion."),
            None,
            ["contradiction"],
            "“Large effusion”",
        ),
        (echo(files="gone.txt"), Reader(), ["unread"], "gone.txt: there is no such file"),
        (echo(files="gone.txt", finding="fine"), None, ["unread"], "gone.txt: there is no such file"),
        (case(examinations=[]), None, ["unexamined"], "no examination"),
        (echo(text="Tamponade.", finding="Normal."), Reader(), ["unread"], "report was not read"),
        (echo(files=__file__, finding="Normal."), Reader(), ["unread"], "report was not read"),
        (echo(text="?"), Reader(), ["unread"], "is garbled"),
        (echo(text="a report"), None, ["unreliable"], "gave no finding"),
        (case(examinations=[Examination("eeg", finding="x")]), None, ["unread"], "unknown modality 'eeg'"),
        (
            echo(text="a report"),
            Reader(beat_constant=False),
            ["unreliable"],
            "did not beat a constant report",
        ),
        (echo(text="a report"), Reader(warnings=("synthetic only",)), ["unreliable"], "synthetic only"),
        (echo(text="a report"), Reader(calibrated=0.0006), ["unreliable"], "confidence is only 0.0006"),
        (case(confidence=0), None, ["unreliable"], "confidence is only 0"),
        (echo(text="left <unk> block"), Reader(), ["unreliable"], "holds <unk>"),
    ],
)
def test_some_cases_go_to_a_clinician_whatever_the_threshold(store, one, reader, reasons, named):
    outcome = assess(store, one, specialists=[reader] if reader else [])
    assert codes(outcome) == reasons and outcome.forced and named in outcome.reasons[0].text


def test_statements_on_different_subjects_do_not_contradict(store):
    assert not assess(
        store, case("one", "No pericardial effusion.", "Severe left atrial dilation.")
    ).escalated


def test_findings_that_cannot_be_checked_are_escalated_and_tried_again(store):
    class Offline:
        def judge(self, pairs):
            raise ModelError("it did not load")

    one = case("one", "Small effusion", "Large effusion")
    first, second = (assess(store, one, entailment=Offline()) for _ in range(2))
    assert codes(first) == ["unchecked"] and "it did not load" in first.errors[0] and second.key != first.key


def test_the_platt_confidence_is_used_where_there_is_one(store):
    (finding,) = assess(store, echo(text="fine"), specialists=[Reader(calibrated=0.6)]).findings
    assert (finding.confidence, finding.raw_confidence, finding.source) == (0.6, 0.99, "specialist")
    (raw,) = assess(store, echo(text="also fine"), specialists=[Reader()]).findings
    assert (finding.confidence_kind, raw.confidence_kind) == ("calibrated", "uncalibrated")


def test_specialists_read_at_the_same_time(store):
    meeting = threading.Barrier(2, timeout=120)

    class Waits(Reader):
        def read(self, examinations):
            meeting.wait()
            return super().read(examinations)

    one = case(examinations=[Examination("echo", text="a"), Examination("eeg", text="b")])
    outcome = assess(store, one, specialists=[Waits("echo"), Waits("eeg")])
    assert [each.text for each in outcome.findings] == ["a", "b"]


def test_calls_that_wait_for_a_busy_model_become_one_batch():
    batches, started, release = [], threading.Event(), threading.Event()

    def double(items):
        batches.append(items)
        started.set()
        release.wait()
        return [2 * item for item in items]

    async def main():
        call = Batched(double)
        first = asyncio.ensure_future(call([1]))
        await asyncio.to_thread(started.wait)
        rest = asyncio.gather(call([2, 3]), call([4]))
        await asyncio.sleep(0)
        release.set()
        return await first, await rest

    assert asyncio.run(main()) == ([2], [[4, 6], [8]]) and batches == [[1], [2, 3, 4]]


def test_every_task_follows_the_same_case_and_reasoning_and_no_label_is_shown(store):
    plain, labelled, one = Model(), Model(), case(tasks=(), clinical={"history": "x\nFindings:\n- ECG: y"})
    outcome = assess(store, one, plain)
    assert [each.task.name for each in outcome.decisions] == ["admission", "etiology", "severity"]
    assert len(plain.calls) == 7 and len({tuple(call[:3]) for call in plain.calls[1:]}) == 1
    assert plain.prompts[0].count("\nFindings:") == 1
    assess(store, replace(one, labels={"admission": True}), labelled)
    assert labelled.calls == plain.calls


def test_the_model_picks_the_tasks_that_a_request_calls_for(store):
    class Urgent(Model):
        def chance(self, prompt):
            return 0.9 if "urgent management" in prompt else 0.1

    outcome = assess(store, case(tasks=(), request="Can this wait?"), Urgent())
    assert [each.task for each in outcome.decisions] == [BUILT_IN["acuity"]]


@pytest.mark.parametrize("lean", [0.001, 50])
def test_a_lean_toward_a_letter_cancels_out(store, lean):
    class Leaning(Model):
        def field(self, slot, chance):
            field = super().field(slot, chance)
            if not isinstance(slot, Choice):
                return field
            odds = field.probabilities | {"A": field.probabilities["A"] * lean}
            return Field(max(odds, key=odds.get), probabilities=odds)

    outcome = assess(store, case(chance=0.3), model := Leaning())
    assert outcome.decisions[0].probability == approx(0.3)
    asked = [call[-1].content for call in model.calls[1:]]
    assert asked == ["Is the patient sick?\nA. Yes\nB. No", "Is the patient sick?\nA. No\nB. Yes"]


@pytest.mark.parametrize(("odds", "reason"), [({"A": 1.0, "B": 0.0}, "borderline"), (None, "undecided")])
def test_a_model_that_always_picks_the_first_letter_is_escalated(store, odds, reason):
    class First(Model):
        def field(self, slot, chance):
            return Field("A", probabilities=odds) if isinstance(slot, Choice) else super().field(slot, chance)

    assert codes(assess(store, case(), First())) == [reason]


def test_with_no_step_tokens_the_model_decides_straight_from_the_evidence(store):
    outcome = assess(store, case("one", "chance=0.2"), model := Model(), step_tokens=0)
    assert (outcome.decisions[0].probability, outcome.reasoning) == (approx(0.2), {})
    assert len(model.calls) == 2 and outcome.uncertainty.parts == ("confidence",)


def test_a_model_with_no_token_probabilities_states_one_which_must_fit_its_answer(store):
    (decision,) = assess(store, case(chance=0.2), Model(logprobs=False)).decisions
    assert (decision.decision, decision.probability, decision.source) == ("well", 0.2, "stated")

    class Muddled(Model):
        def field(self, slot, chance):
            return Field("0.1") if isinstance(slot, Number) else super().field(slot, chance)

    class Silent(Model):
        def field(self, slot, chance):
            return None if isinstance(slot, Choice) else Field("The same again.")

    for model in (Muddled(logprobs=False), Silent()):
        outcome = assess(store, case(), model)
        assert (outcome.decisions[0].decision, codes(outcome)) == (None, ["undecided"])
    assert outcome.uncertainty.coherence is None


def test_a_case_that_the_model_refuses_is_escalated_and_the_others_go_on_in_order(store):
    class Short(Model):
        def chance(self, prompt):
            if len(prompt) > 2000:
                raise PromptTooLongError("the prompt is too long")
            return 0.9

    cases = [case(str(n), "word " * (1000 if n == 3 else 1)) for n in range(30)]
    seen = []
    with orchestrator(store, Short(), 1) as each:
        outcomes = each.assess_all(cases, seen.append)
    assert seen == outcomes and [each.id for each in outcomes] == [each.id for each in cases]
    assert [each.id for each in outcomes if each.escalated] == ["3"] and "too long" in outcomes[3].errors[0]


def test_a_case_is_assessed_again_only_if_something_has_changed(store, tmp_path):
    (report := tmp_path / "echo.txt").write_text("fine")
    model, settings = Model(), {"specialists": [Reader()]}
    first = assess(store, echo(files=report), **settings)
    assert assess(store, echo(files=report), model, **settings) == first and not model.calls
    assert assess(store, echo(files=report), threshold=0, **settings).escalated
    report.write_text("worse")
    assert assess(store, echo(files=report), **settings).findings[0].text == "worse"


@pytest.mark.parametrize("dated", [True, False])
def test_the_model_sees_a_patients_earlier_cases_and_never_later_ones(store, dated):
    visits = [
        case(f"v{n}", f"finding{n}", patient="p", date=f"2024-0{n}-01" if dated else None) for n in (1, 2)
    ]
    cases = [*(visits[::-1] if dated else visits), case("other", "finding3", patient="q")]
    for threshold in (None, 1):  # the second pass finds all of them in memory
        with orchestrator(store, model := Model(), threshold) as each:
            outcomes = each.assess_all(cases)
            each.review(outcomes[dated], "Dr A", {"sick": "well"})
        seen = sorted([n for n in (1, 2, 3) if f"finding{n}" in prompt] for prompt in model.prompts)
        assert seen == [[1], [1, 2], [3]]
        assert sum("A clinician decided: well" in prompt for prompt in model.prompts) == bool(threshold)


@pytest.mark.parametrize("patient", ["Unknown", "ANONYMOUS", "anon.", "not known", "n/a", "?", "000", " "])
def test_a_placeholder_joins_no_cases(store, patient):
    with orchestrator(store, model := Model(), 1) as each:
        each.assess_all([case("a", "zebra", patient=patient), case("b", patient=patient)])
    assert sum("zebra" in prompt for prompt in model.prompts) == 1


@pytest.mark.parametrize(
    ("later", "fits"),
    [
        ({"sex": "female"}, False),
        ({"age": 25}, False),
        ({"age": 70, "date": "2020-02-01"}, False),
        ({"age": 60, "date": "2030-01-01"}, False),
        ({"age": 70, "date": "2030-01-01", "sex": "male"}, True),
        ({"age": 63}, True),
        ({}, True),
    ],
)
def test_an_earlier_case_of_another_sex_or_age_is_left_out_and_named(store, later, fits):
    assess(store, case("first", "zebra", patient="p", age=60, sex="male", date="2020-01-01"))
    outcome = assess(store, case("second", patient="p", **later), model := Model())
    assert ("zebra" in model.prompts[0], codes(outcome)) == (fits, [] if fits else ["mismatch"])


@pytest.mark.parametrize(("other", "unread"), [("A", 0), ("", 0), ("Anonymous", 0), ("B", 2)])
def test_dicom_files_of_two_patients_give_no_findings(store, tmp_path, other, unread):
    wave = pydicom.dcmread(ecg := save_waveform(tmp_path / "ecg.dcm", heartbeats()))
    wave.PatientID = other
    wave.save_as(ecg)
    files = {"ecg": ecg, "cxr": save_dicom(tmp_path / "cxr.dcm", chest(), PatientID="A")}
    examinations = [Examination(kind, file, finding=kind) for kind, file in files.items()]
    outcome = assess(store, case(examinations=examinations, patient="pseudonym"))
    assert (len(outcome.errors), len(outcome.findings)) == (unread, 2 - unread)
    assert all("DICOM Patient ID differs" in error for error in outcome.errors)


def test_the_ablations_change_only_the_evidence(store):
    examinations = [
        Examination("ecg", finding="a", confidence=0.9),
        Examination("echo", finding="chance=0.2", confidence=0.3),
    ]
    outcome = assess(store, case(examinations=examinations), model := Model(), ablate=True)
    assert {name: round(each["sick"], 6) for name, each in outcome.ablations.items()} == {
        "language model alone": 0.9,
        "only ecg": 0.9,
        "only echo": 0.2,
        "no annotation": 0.2,
        "inverse weights": 0.2,
    }
    assert [
        [line for line in prompt.split("\n") if line.startswith("- ECG")] for prompt in model.prompts
    ] == [
        ["- ECG: a (confidence 0.90, weight 0.75)"],
        [],
        ["- ECG: a (confidence 0.90)"],
        [],
        ["- ECG: a"],
        ["- ECG: a (confidence 0.30, weight 0.25)"],
    ]
    assess(store, case(), model := Model(), ablate=True)
    assert "- ECG: sinus rhythm (confidence 0.20)" in model.prompts[-1]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Routing(1.5),
        lambda: Routing(float("nan")),
        lambda: Routing(0.4, ceiling=0.3),
        lambda: Task("x", "y", "same", "Same"),
        lambda: case(tasks=["acuity"]),
        lambda: case(tasks=[SICK], age=float("nan")),
    ],
)
def test_values_that_make_no_sense_are_refused(make):
    with pytest.raises(InputError):
        make()
