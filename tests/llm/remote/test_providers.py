"""Endpoints as their providers document them: schemas, thoughts, filters, and what must be sent."""

import asyncio
import json
import random
import re

import jsonschema
import pytest

from marc_engine.errors import InputError, ModelError
from marc_engine.llm import Choice, Field, Message, Number, Sampling, Text
from marc_engine.llm.remote.generator import Remote
from tests.llm.remote.endpoint import WORDS, Http, error, healthy_but, is_probe, obedient, prompt, says
from tests.runs.standins import results, rows, save

ASK = [Message("user", "Which?")]
LETTER = ("Answer:", Choice("answer", tuple("ABC"), ("Iron", "Zinc", "Lead")))
FORM = ("Q: Is Mr Lee pale?\nWhy: Because", Text("why", 8), "\nAnswer:", LETTER[1], "\nSure:", Number("sure"))
ODDS = {"A": 0.1, "B": 0.7, "C": 0.15}


def in_json(text, finish_reason="stop"):
    tokens = [(each, ODDS if each in ODDS else {each: 1}) for each in re.findall(r"\w+|\W+", text)]
    return says(text, finish_reason, tokens)


def enforcing(body):
    """A model that is held to a strict schema, and without one says nothing of use."""
    if "response_format" not in body:
        return says("I am a small model.")
    wanted = body["response_format"]["json_schema"]
    schema = wanted["schema"]
    assert wanted["strict"] and re.fullmatch(r"[\w-]{1,64}", wanted["name"])
    assert schema["required"] == list(schema["properties"]) and schema["additionalProperties"] is False
    reply = {
        name: each["enum"][1] if "enum" in each else 0.8 if each["type"] == "number" else f"{name[:4]} fits?"
        for name, each in schema["properties"].items()
    }
    jsonschema.validate(reply, schema)
    return in_json(json.dumps(reply))


def chat(endpoint, script, form=LETTER, sampling=None, **settings):
    endpoint.script = script
    return asyncio.run(Remote("m", endpoint.url, **settings).chat(ASK, form, sampling))


def held(endpoint, text, finish_reason="stop"):
    reply = in_json(text, finish_reason)
    return chat(endpoint, lambda body: enforcing(body) if is_probe(body) else reply, FORM).fields


@pytest.fixture
def run(marc, endpoint, tmp_path):
    file, remote = save(tmp_path / "set.jsonl", rows(4)), ["--base-url", endpoint.url, "--model", "m"]
    return lambda *flags: marc("run", file, "--out", tmp_path / "out", *remote, *flags)


@pytest.mark.parametrize("refused", ["nothing here", "maxLength", "repeat_penalty"])
def test_a_reply_is_held_to_its_format_by_a_schema_that_holds_no_text(endpoint, refused):
    done = chat(endpoint, lambda body: error(400, "No") if refused in str(body) else enforcing(body), FORM)
    assert done.fields == {
        "why": Field("why fits?"),
        "answer": Field("B", probabilities=pytest.approx(ODDS)),
        "sure": Field("0.8"),
    }
    (body,) = endpoint.calls
    assert "Is Mr Lee pale?" in prompt(body) and not re.search("Lee|Zinc", str(body["response_format"]))


def test_the_whole_panel_runs_on_schemas(marc, endpoint):
    endpoint.script = enforcing
    out = marc("ask", "Which?", "-oIron", "-oZinc", "--base-url", endpoint.url, "--model", "m", "--json")[1]
    for each in json.loads(out)["specialists"]:
        assert (each["answer"], each["confidence"]) == ("B", 0.8) and each["letters_before"]
        assert each["checks"] and all(check["independent"] and check["reference"] for check in each["checks"])


@pytest.mark.parametrize("refuses", [True, False], ids=["refused", "ignored"])
def test_the_form_is_the_fallback(endpoint, refuses):
    def script(body):
        return error(400, "No") if refuses and "response_format" in body else obedient(body)

    assert chat(endpoint, script, FORM).fields.keys() == {"why", "answer", "sure"}
    assert "response_format" not in endpoint.calls[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('```json\n{"why": "Because β \\"is\\" so", "sure": 85}\n```', {"why": 'β "is" so', "sure": "0.85"}),
        ('{"why": "Answer: A", "answer": "E", "sure": 1.0}', {"why": "Answer: A", "sure": "1.0"}),
        ('{"why": " ", "answer": "Zinc", "sure": "1 in 4"}', {"answer": "B", "sure": "0.25"}),
        ('{"why": null, "answer": ["A", "B"], "sure": 1}', {}),
        ('{"why": {"answer": "A"}, "sure": 4}', {}),
        ('{"sure": -0.5}', {}),
        ("Answer: C", {"answer": "C"}),
    ],
)
def test_a_reply_that_strays_from_its_schema_gives_only_clear_values(endpoint, text, expected):
    assert {name: field.text for name, field in held(endpoint, text).items()} == expected


def test_a_cut_object_may_lose_a_value_and_never_changes_one(endpoint):
    why = " ".join(random.Random(0).sample(WORDS, 3))
    text = json.dumps({"why": why, "answer": "B", "sure": 0.85})
    endpoint.script = enforcing
    remote, found = Remote("m", endpoint.url), set()
    for end in range(2, len(text) + 1):
        endpoint.script = lambda body, end=end: in_json(text[:end], "length")
        fields = asyncio.run(remote.chat(ASK, FORM)).fields
        assert (
            "why" not in fields
            or (why.startswith(fields["why"].text) and fields["why"].cut)
            or (fields["why"].text == why)
        )
        found |= {(name, field.text) for name, field in fields.items() if name != "why"}
    assert found == {("answer", "B"), ("sure", "0.85")}


THOUGHTS = [
    ("<unused94>thought\n", "<unused95>"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("Sure.\n<think>", "</think>"),
    ("<reasoning>", "</reasoning>"),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>"),
    ("<|inner_prefix|>", "<|inner_suffix|>"),
    ("<mm:think>", "</mm:think>"),
    ("<longcat_think>\n", "</longcat_think>"),
    ("<think>", "</think><response>"),
    ("Here is my thought process:\n", "\nHere is my response:\n"),
    ("Here are my reasoning steps:\n", "\n[BEGIN FINAL RESPONSE]\n"),
    ("## Thinking\n\n", "\n\n## Final Response\n\n"),
]


@pytest.mark.parametrize(("opens", "closes"), THOUGHTS)
def test_a_thought_gets_room_and_is_never_the_answer(endpoint, opens, closes):
    def thinker(body):
        guess = f"{opens}Answer: A. But wait."
        return says(f"{guess}{closes}B") if body["max_tokens"] > 1000 else says(guess, "length")

    assert chat(endpoint, healthy_but(thinker)).fields["answer"].text == "B"
    assert not chat(endpoint, healthy_but(lambda body: thinker({"max_tokens": 1}))).fields


def test_a_thought_whose_marks_are_not_in_the_reply_is_no_answer_either(endpoint):
    assert not chat(endpoint, healthy_but(lambda body: says("thought\nAnswer: A. Or not.\nB"))).fields

    def opened_by_the_template(body):
        has_ended = is_probe(body) and body["max_tokens"] > 1000
        return says("Hm.</think>OK") if has_ended else says("Answer: A. But wait. So", "length")

    assert not chat(endpoint, opened_by_the_template).fields


def gemini(body):
    """It refuses unknown names, thinks unseen, and answers a blocked prompt with no message."""
    if unknown := body.keys() & {"store", "top_k", "repetition_penalty", "repeat_penalty", "logprobs"}:
        return Http(400, [{"error": {"code": 400, "message": f"Unknown name {min(unknown)}"}}])
    if "case 2?" in prompt(body):
        return Http(200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT", "index": 0}]})
    thought = 0 if is_probe(body) else min(body["max_tokens"] - 4, 3000)
    usage = {"prompt_tokens": 30, "completion_tokens": 4, "total_tokens": 34 + thought}
    if 0 < thought < 3000:
        return says('{"answer": "', "length", usage=usage)
    return Http(
        200, enforcing(body).body | {"usage": usage} if "response_format" in body else says("OK").body
    )


def test_thinking_that_shows_only_in_the_total_is_given_room(endpoint):
    assert chat(endpoint, gemini).fields["answer"].text == "B"


def test_a_blocked_prompt_fails_only_its_question(run, endpoint, tmp_path):
    endpoint.script = gemini
    run("--mode", "vote")
    errors = [each.error for each in results(tmp_path / "out")]
    assert [bool(each) for each in errors] == [False, False, True, False]
    assert "content filter" in errors[2] and "PROHIBITED_CONTENT" in errors[2]


@pytest.mark.parametrize("reply", [says("Answer: A", "SAFETY"), Http(200, {"choices": []})])
def test_other_filters_are_the_calls_own_fault_too(endpoint, reply):
    with pytest.raises(InputError):
        chat(endpoint, healthy_but(lambda body: reply))


def test_a_server_is_left_no_default_of_the_models_own(endpoint):
    chat(endpoint, obedient, sampling=Sampling(temperature=0.5, repetition_penalty=1.1))
    neutral = {"store": False, "repetition_penalty": 1, "repeat_penalty": 1, "top_p": 1}
    assert endpoint.calls[0].items() >= neutral.items()


def test_openai_is_told_to_store_nothing_though_it_refuses_the_penalties(endpoint):
    chat(endpoint, lambda body: error(400, "Unknown") if "_penalty" in str(body) else enforcing(body))
    assert endpoint.calls[0]["store"] is False


def test_the_reasoning_effort_is_sent_kept_and_never_dropped(run, endpoint):
    assert run("--mode", "fast", "--limit", 1, "--reasoning-effort", "low")[0] == 0
    assert {body["reasoning_effort"] for body in endpoint.calls} == {"low"}
    assert 'reasoning_effort "low", not null' in run("--mode", "fast")[2]
    endpoint.script = lambda body: error(400, "No") if "reasoning_effort" in body else obedient(body)
    with pytest.raises(ModelError, match="reasoning effort 'low'"):
        Remote("m", endpoint.url, reasoning_effort="low")


@pytest.mark.parametrize("logprobs", [None, {"content": None}, {"content": [{"token": "OK"}]}])
def test_fast_mode_with_no_log_probabilities_is_refused_before_any_question(run, endpoint, logprobs):
    choice = {"message": {"content": "OK"}, "logprobs": logprobs}
    endpoint.script = lambda body: Http(200, {"choices": [choice]})
    status, _, err = run("--mode", "fast")
    assert status == 1 and "no log probabilities" in err and not endpoint.calls


def test_a_model_that_changes_its_name_stops_the_run(run, endpoint, tmp_path):
    def script(body):
        return Http(200, obedient(body).body | {"model": "mock-2" if "case 2?" in prompt(body) else "mock-1"})

    endpoint.script = script
    status, _, err = run("--mode", "fast", "--batch-size", 1)
    assert status == 1 and "now answers as mock-2, not mock-1" in err
    assert [(each.question.id, each.error) for each in results(tmp_path / "out")] == [
        ("q0", None),
        ("q1", None),
    ]


@pytest.mark.parametrize("mode", ["fast", "vote"])
def test_a_question_with_no_usable_reply_fails_and_can_be_retried(run, endpoint, tmp_path, mode):
    endpoint.script = lambda body: says("Let me see.") if "case 1?" in prompt(body) else obedient(body)
    assert run("--mode", mode)[0] == 1
    assert ["Let me see." in (each.error or "") for each in results(tmp_path / "out")] == [0, 1, 0, 0]
    endpoint.script = obedient
    assert run("--mode", mode, "--retry-failed")[0] == 0
    assert all(each.verdict.answer for each in results(tmp_path / "out"))


@pytest.mark.parametrize(
    "answer",
    [
        *(says(f"{opens}Answer: A? No.{closes}Answer: B") for opens, closes in THOUGHTS),
        says("Answer: B", reasoning_content="Answer: A? No."),
        says("Answer: B", reasoning="Answer: A? No."),
    ],
)
def test_a_thought_is_kept_without_its_marks(endpoint, answer):
    reply = chat(endpoint, healthy_but(lambda body: answer))
    assert (reply.thinking, reply.text) == ("Answer: A? No.", "Answer: B")
