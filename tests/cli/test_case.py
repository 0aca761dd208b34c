"""`marc case`, with the real embedder and entailment model."""

import json
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from marc_engine.cases import Examination, Orchestrator, Routing, Store, listing, read_cases, reviewing
from marc_engine.specialists.text_encoder import TextEncoder
from tests.cases import standins
from tests.cases.standins import Model, case, codes
from tests.llm.remote.endpoint import Endpoint

EXAMPLE = Path(__file__).parents[2] / "examples" / "case.json"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def encoder():
    return TextEncoder(MINILM, "cpu")


def test_the_example_runs_on_the_engine_and_its_tasks_share_the_prefix(smol, encoder, tmp_path):
    completions = []

    class Watched:
        async def chat(self, *arguments):
            completions.append(await smol.chat(*arguments))
            return completions[-1]

    with Orchestrator(Watched(), store=tmp_path, embedder=encoder, step_tokens=16) as orchestrator:
        outcome = orchestrator.assess(*read_cases(EXAMPLE))
    assert [each.weight for each in outcome.findings] == approx([0.91 / 1.69, 0.78 / 1.69])
    assert all(0 < each.probability < 1 and each.source == "tokens" for each in outcome.decisions)
    assert len(outcome.reasoning) == 3 and outcome.uncertainty.parts == (
        "confidence",
        "conflict",
        "coherence",
    )
    assert set(codes(outcome)) - {"borderline"} == {"uncalibrated"}
    assert min(each.cached_tokens for each in completions[1:]) >= completions[0].prompt_tokens


def test_a_negation_that_the_cosine_misses_is_a_contradiction(encoder, tmp_path):
    cases = [
        case("one", "No effusion.", "Large effusion."),
        case("two", "Atrial flutter.", "Small effusion."),
    ]
    with Orchestrator(Model(), store=tmp_path, embedder=encoder, routing=Routing(1)) as orchestrator:
        opposed, unrelated = orchestrator.assess_all(cases)
    assert opposed.uncertainty.conflict < unrelated.uncertainty.conflict
    assert (codes(opposed), codes(unrelated)) == (["contradiction"], [])


@pytest.mark.parametrize(
    ("one", "other"),
    [("Acute anterior STEMI", "Normal ECG"), ("Atrial fibrillation", "Normal sinus rhythm")],
)
def test_a_contradiction_needs_no_shared_word(encoder, tmp_path, one, other):
    ecgs = [Examination("ecg", finding=each) for each in (one, other)]
    cases = [case("two ECGs", examinations=ecgs), case("ECG and echo", one, other)]
    with Orchestrator(Model(), store=tmp_path, embedder=encoder, routing=Routing(1)) as orchestrator:
        assert [codes(each) for each in orchestrator.assess_all(cases)] == [["contradiction"]] * 2


def test_a_case_is_withdrawn_by_its_id(tmp_path, marc):
    with standins.orchestrator(tmp_path) as each:
        for one in (case("7", patient="p"), case("7", patient="q"), case("8")):
            each.assess(one)
    flags = ["--store", tmp_path, "--reviewer", "Dr A", "--reason", "Wrong patient"]
    assert "1 (patient p, undated), 2 (patient q, undated)" in marc("withdraw", 7, *flags)[2]
    assert "no entry 3 has the id '7'" in marc("withdraw", 7, "--entry", 3, *flags)[2]
    assert "not a case store" in marc("withdraw", 7, *flags, "--store", tmp_path / "typo")[2]
    assert marc("withdraw", 7, "--entry", 2, *flags)[0] == marc("withdraw", 8, *flags)[0] == 0
    with Store(tmp_path) as store:
        assert [each["key"] for each in listing.queue(store)["entries"]] == [1]


def test_an_embedding_is_the_mean_over_all_of_a_text_whatever_the_batch(encoder):
    from transformers import pipeline

    short, long = "No pericardial effusion.", "The valves are normal. " * 150
    mean = np.mean(pipeline("feature-extraction", MINILM, device="cpu")(short)[0], axis=0)
    vectors = encoder.embed([long, short, long + "Large effusion. " * 50])
    assert vectors[1] == approx(mean / np.linalg.norm(mean), abs=1e-5)
    assert vectors[2] @ vectors[1] > vectors[0] @ vectors[1] + 0.01


def test_faults_are_named_and_the_other_cases_go_on_through_a_remote_model(tmp_path, marc):
    (table := tmp_path / "cases.csv").write_text(
        "id,age,ecg_file,eeg_file,ecg_finding\nlost,50,gone.png,,\nodd,50,,x.edf,\nold,212,,,sinus rhythm\n"
        "good\x1b[2J,50,,,sinus rhythm\n"
    )
    with Endpoint() as endpoint:
        flags = [
            "--model",
            "m",
            "--base-url",
            endpoint.url,
            "--embedder",
            MINILM,
            "--store",
            tmp_path / "store",
        ]
        flags += ["--task", "acuity", "--threshold", 1, "--margin", 0]
        status, out, err = marc("case", table, tmp_path / "absent.json", "--json", *flags)
        calls = len(endpoint.calls)
        again = marc("case", table, *flags)[1]
        assert len(endpoint.calls) == calls
    records = [json.loads(line) for line in out.splitlines()]
    assert status == 1 and [each["escalated"] for each in records] == [True, True, False]
    assert all(each["decisions"][0]["source"] == "tokens" for each in records)
    for named in (
        "gone.png: there is no such file",
        "unknown modality 'eeg'",
        "line 4: the age 212",
        "absent.json: No such",
    ):
        assert named in err
    assert "good\\x1b[2J\n  ECG (weight 1.00): sinus rhythm" in again and "Not escalated." in again


def test_a_real_record_is_drawn_for_the_clinician(shared_data, encoder, tmp_path):
    record = shared_data / "ptbxl/records100/00000/00001_lr"
    examinations = [Examination("ecg", record, finding="sinus rhythm")]
    with Orchestrator(Model(), store=tmp_path, embedder=encoder) as orchestrator:
        outcome = orchestrator.assess(case(examinations=examinations))
        assert not outcome.errors and reviewing.exhibit(
            orchestrator.store, outcome.key, 0
        ).content.startswith(b"\x89PNG")
