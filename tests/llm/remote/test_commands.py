"""`--base-url` from the command line, through an endpoint that misbehaves."""

import json
import random
import zlib
from collections import Counter

import pytest

from marc_engine.runs import Run
from tests.llm.remote.endpoint import DROP, HALF, STALL, Endpoint, error, obedient, prompt, says
from tests.runs.standins import results, rows, save

COUNT = 12


@pytest.fixture
def run(marc, endpoint, tmp_path):
    file = save(tmp_path / "set.jsonl", rows(COUNT))

    def call(out, *flags, url=endpoint.url, model="m"):
        return marc("run", file, "--out", tmp_path / out, "--base-url", url, "--model", model, *flags)

    return call


def test_ask_runs_the_whole_panel_with_or_without_log_probabilities(marc, endpoint):
    for has_logprobs in (True, False):
        status, out, _ = marc(
            "ask", "Which?", "-oIron", "-oZinc", "--base-url", endpoint.url, "--model", "m", "--json"
        )
        verdict = json.loads(out)
        assert status == 0 and verdict["answer"] in ("A", "B") and verdict["confidence"] is not None
        for each in verdict["specialists"]:
            assert [check["consistent"] is not None for check in each["checks"]] == [True] * 4
            assert bool(each["letters_before"]) == bool(each["letters_at_answer"]) == has_logprobs
        endpoint.script = lambda body: obedient(body | {"logprobs": False})


def test_a_specialist_with_no_readable_answer_is_counted_and_casts_no_vote(marc, endpoint):
    replies = {
        "respiratory": "Answer: Don't know",
        "cardiology": "Answer: E",
        "neurology": "<think>Answer: A",
    }

    def script(body):
        reply = next((text for role, text in replies.items() if role in prompt(body)), "Answer: Zinc")
        return says(f"{reply}\nCONFIDENCE: 85%")

    endpoint.script = script
    flags = ["--base-url", endpoint.url, "--model", "m", "--json", "--mode", "vote"]
    verdict = json.loads(marc("ask", "Which?", "-oIron", "-oZinc", "-oLead", "-oTin", *flags)[1])
    assert [each["answer"] for each in verdict["specialists"]] == [None, None, None, "B"]
    assert verdict["configs"]["c3"] == {"answer": "B", "confidence": 0.85}


def test_stalls_rate_limits_and_dropped_connections_change_no_verdict(run, endpoint, tmp_path):
    assert run("calm")[0] == 0
    calm, tries, met = {json.dumps(body) for body in endpoint.calls}, Counter(), set()
    faults = [DROP, HALF, error(429, "Slow", Retry_After="0.01"), error(500, "Oops"), error(503, "Busy")] * 8

    def stormy(body):
        key = json.dumps(body)
        tries[key] += 1
        dice = random.Random(zlib.crc32(key.encode()) + tries[key])
        fault = dice.choice([STALL] * 2 + faults) if tries[key] <= 3 and dice.random() < 0.5 else None
        met.add(str(fault))
        return fault or obedient(body)

    endpoint.script = stormy
    endpoint.requests.clear()
    assert run("stormy", "--timeout", 3)[0] == 0
    assert len(met) == 7 and {json.dumps(body) for body in endpoint.calls} == calm
    assert [each.question.id for each in results(tmp_path / "stormy")] == [f"q{n}" for n in range(COUNT)]
    assert results(tmp_path / "stormy") == results(tmp_path / "calm")


@pytest.mark.parametrize(
    "death", [DROP, error(500, "Engine dead"), error(400, "No credit"), error(401, "No")]
)
def test_an_endpoint_that_dies_in_mid_sweep_leaves_the_rest_pending(run, endpoint, tmp_path, death):
    flags = ["--mode", "vote", "--batch-size", 8]
    run("calm", *flags)
    half = 1.5 * len(endpoint.requests)
    endpoint.script = lambda body: death if len(endpoint.requests) > half else obedient(body)
    status, _, err = run("broken", *flags)
    assert status == 1 and err.splitlines()[-1].startswith(f"error: {endpoint.url}")
    kept = results(tmp_path / "broken")
    assert 0 < len(kept) < COUNT and all(each in results(tmp_path / "calm") for each in kept)

    endpoint.script = obedient
    endpoint.requests.clear()
    assert run("broken", *flags)[0] == 0
    assert results(tmp_path / "broken") == results(tmp_path / "calm")
    assert not any(each.question.question in prompt(body) for each in kept for body in endpoint.calls)


def test_a_question_that_the_endpoint_refuses_fails_alone(run, endpoint, tmp_path):
    endpoint.script = lambda body: error(400, "Flagged") if "case 3?" in prompt(body) else obedient(body)
    assert run("out", "--mode", "fast")[0] == 1
    assert [bool(each.error) for each in results(tmp_path / "out")] == [n == 3 for n in range(COUNT)]


def test_a_run_keeps_no_credential_and_resumes_only_with_its_own_model(
    run, marc, endpoint, tmp_path, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    url = endpoint.url.replace("//", "//me:secret@") + "?key=secret"
    said = run("out", "--mode", "fast", "--limit", 2, url=url)
    assert said[0] == 0 and "secret" not in str(said)
    assert not any(b"secret" in file.read_bytes() for file in (tmp_path / "out").iterdir())
    with Run(tmp_path / "out") as stored:
        assert stored.recipe.items() >= {"model": "m", "revision": "mock-1", "base_url": endpoint.url}.items()

    endpoint.requests.clear()
    assert run("out", "--mode", "fast", "--limit", 2)[0] == 0
    assert 'model "m", not "n"' in run("out", "--mode", "fast", model="n")[2]
    with Endpoint() as other:
        assert "made with base_url" in run("out", "--mode", "fast", url=other.url)[2]
    (tmp_path / "config.json").write_text("{}")
    local = marc(
        "run", tmp_path / "set.jsonl", "--out", tmp_path / "out", "--mode", "fast", "--model", tmp_path
    )
    assert "base_url" in local[2] and not endpoint.requests
    endpoint.script = lambda body: says("OK", tokens=[("OK", {"OK": 1})], model="mock-2")
    assert 'revision "mock-1", not "mock-2"' in run("out", "--mode", "fast")[2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "needs --model"),
        (["--model", "m", "--workers", 2], "needs no --workers"),
        (["--model", "m", "--dtype", "float16"], "for a local model"),
        (["--model", "m", "--timeout", 0], "timeout must be a number above 0"),
    ],
)
def test_flags_that_do_not_fit_are_refused(marc, endpoint, tmp_path, flags, message):
    file = save(tmp_path / "set.jsonl", rows(2))
    status, _, err = marc("run", file, "--out", tmp_path / "out", "--base-url", endpoint.url, *flags)
    assert status == 1 and message in err and not endpoint.requests


def test_a_run_says_why_it_deferred_and_is_not_called_calibrated_outside_the_scope(marc, endpoint, tmp_path):
    def run(name, questions, *flags):
        file = save(tmp_path / f"{name}.jsonl", questions)
        remote = ["--base-url", endpoint.url, "--model", "m", "--mode", "fast"]
        return marc("run", file, "--out", tmp_path / name, *remote, *flags)

    assert "50 deferred: No calibrator says" in run("labelled", rows(50))[2]
    assert marc("calibrate", tmp_path / "labelled")[0] == 0
    pairs = [{"question": f"Is it case {n}?", "options": ["Yes", "No"], "answer": "A"} for n in range(3)]
    for count in (2, 3):  # The second invocation counts the first one's too.
        _, out, error = run("pairs", pairs[:count], "--calibrator", tmp_path / "labelled/calibrator.json")
        assert "is uncalibrated" in out and "No calibrator" not in error
        assert f"{count} deferred: The calibrator was fitted on other subjects, or on another number" in error
