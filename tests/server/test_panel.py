import json
import math

import pytest
from markdown_it import MarkdownIt

from marc_engine.errors import ModelError
from marc_engine.llm.identity import identify
from marc_engine.panel import Panel, Settings, verdict_from_json, verdict_to_json
from marc_engine.panel.calibrator import Calibrator, Scope, fitted_for
from marc_engine.panel.methods import PlattScaling
from marc_engine.server.panel_chat import NOT_THE_PANEL
from marc_engine.server.verdict_text import describe
from tests.panel.scripted import SPECIALTIES, Scripted
from tests.server.serving import ASKED, MODEL, OPTIONS, QUESTION, events, refusal, user


def consult(web, **body):
    return web.post("/v1/panel", json={"question": QUESTION, "options": OPTIONS, **body})


def chat(web, messages=None, **body):
    body = {"model": "marc-panel", "messages": messages or user(ASKED), **body}
    return web.post("/v1/chat/completions", json=body)


def message(response):
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["message"]


def content(response):
    return message(response)["content"]


def in_process(engine, settings, **changes):
    verdict = Panel(engine, **vars(settings) | changes).ask(QUESTION, OPTIONS)
    return json.loads(json.dumps(verdict_to_json(verdict)))


def test_the_verdict_is_that_of_the_library(web, engine, settings, consulted):
    reply = consult(web).json()
    assert reply["verdict"] == in_process(engine, settings)
    assert "uncalibrated" in reply["notice"] and reply["usage"]["prompt_tokens_details"]["cached_tokens"]
    assert [(each.id, each.question) for each in consulted] == [(reply["id"], QUESTION)]
    assert consult(web, seed=5).json()["verdict"] == in_process(engine, settings, seed=5) != reply["verdict"]
    assert consult(web, mode="fast").json()["verdict"] == in_process(engine, settings.with_mode("fast"))


def test_a_stream_gives_each_stage_and_then_the_verdict(web):
    *stages, last = events(consult(web, stream=True))
    assert last["object"] == "panel.verdict" and last["verdict"] == consult(web).json()["verdict"]
    for specialist in last["verdict"]["specialists"]:
        own = [each for each in stages if each["specialist"]["specialty"] == specialist["specialty"]]
        assert [each["stage"] for each in own] == ["diagnosis", "checks"]
        assert own[-1]["specialist"]["s_score"] == specialist["s_score"]


def test_the_chat_model_carries_the_verdict_as_data(web, client, consulted):
    reply = client.chat.completions.create(model="marc-panel", messages=user(ASKED))
    verdict = reply.choices[0].message.verdict
    assert verdict == consult(web).json()["verdict"]
    assert (consulted[0].id, consulted[0].question) == (reply.id, QUESTION)
    chunks = events(chat(web, stream=True))
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    assert "".join(delta.get("content", "") for delta in deltas) == reply.choices[0].message.content
    assert sum("reasoning_content" in delta for delta in deltas) == 8
    with client.chat.completions.stream(model="marc-panel", messages=user(ASKED)) as stream:
        final = stream.get_final_completion().choices[0].message
    assert final.verdict == verdict
    assert chat(web, [*user(ASKED), final.model_dump(), *user(ASKED)]).is_success


def test_the_reply_reads_well_and_markup_stays_text(start):
    markup = "![x](//example.org/a) <b>*so*</b>\n# `this` &amp;"
    script = {name: {"diagnosis": {"explanation": f"{markup} {name}"}} for name in SPECIALTIES}
    with start(Scripted(**script), settings=Settings(threshold=0.1)) as (_, web):
        text = content(chat(web, user("Which?\nA. 2*3*4 <i>mg</i>\nB. None")))
    first, warning, *_ = MarkdownIt().render(text).splitlines()
    assert first.startswith("<p>Answer: <strong>A. 2*3*4 &lt;i&gt;mg&lt;/i&gt;</strong> (confidence 0.")
    assert "uncalibrated" in warning and "not a medical device" in warning and "last message" not in warning
    shown = "![x](//example.org/a) &lt;b&gt;*so*&lt;/b&gt; # `this` &amp;amp;"
    assert MarkdownIt().render(text).count(shown) == 4


def test_with_no_calibrator_and_no_threshold_every_interface_says_why_it_defers(start):
    with start(Scripted()) as (_, web):
        reply, text = consult(web).json(), content(chat(web))
        as_json = json.loads(content(chat(web, response_format={"type": "json_object"})))
        streamed = events(consult(web, stream=True))[-1]
        shapes = web.get("/openapi.json").json()["components"]["schemas"]
    assert reply["verdict"]["deferred"] and reply["verdict"]["reasons"] == ["uncalibrated"]
    [reason] = reply["grounds"]["reasons"]
    assert reason["code"] == "uncalibrated" and "marc calibrate" in reason["text"]
    assert reply["grounds"] == as_json["grounds"] == streamed["grounds"]
    assert text.startswith("**Deferred") and reason["text"] in text and "leans to **A. Protamine**" in text
    assert shapes["Verdict"]["properties"].keys() == reply["verdict"].keys()
    assert "uncalibrated" in shapes["Verdict"]["properties"]["reasons"]["items"]["enum"]


@pytest.mark.parametrize("mode", ["fast", "vote", "full"])
@pytest.mark.parametrize("threshold", [0.001, 0.999])
def test_the_chat_reply_shows_all_that_decides_its_verdict(start, mode, threshold):
    with start(Scripted(), settings=Settings(mode=mode, threshold=threshold)) as (_, web):
        reply = message(chat(web))
    text, verdict = reply["content"], reply["verdict"]
    assert text.count(str(threshold)) == 1 and f"confidence {verdict['confidence']:.3f}" in text
    assert ("does not clear the threshold" in text) == (verdict["confidence"] < threshold)
    assert ("No specialist reasoned" if mode == "fast" else "of 4 specialists answered") in text
    for line, specialist in zip(text.splitlines()[-4:], verdict["specialists"], strict=True):
        letter, probability = max(specialist["letters_before"].items(), key=lambda each: each[1])
        assert f"before reasoning: {letter} {probability:.2f}" in line
        assert specialist["s_score"] is None or f"S-score {specialist['s_score']:.2f}" in line


def test_a_deferral_comes_first_and_survives_a_small_budget(start):
    script = {name: {"diagnosis": {"answer": None}, "letters": {"answer": None}} for name in SPECIALTIES}
    with start(Scripted(**script)) as (_, web):
        assert content(chat(web)).startswith(
            "**Deferred: a clinician should decide.**\n\nThe panel gave no answer."
        )
        cut = chat(web, max_tokens=12)
    assert (content(cut), cut.json()["choices"][0]["finish_reason"]) == ("**Deferred: ", "length")


def test_a_budget_cuts_the_text_but_not_the_verdict(web, engine):
    whole, cut = chat(web, max_tokens=2000), chat(web, max_tokens=9)
    assert content(whole).startswith(content(cut)) and len(engine.encode(content(cut))) == 9
    assert [each.json()["choices"][0]["finish_reason"] for each in (whole, cut)] == ["stop", "length"]
    assert message(whole)["verdict"] == message(cut)["verdict"]


def test_the_reply_says_that_earlier_messages_were_not_read(web):
    assert "only your last message" in content(chat(web, [*user("She is pregnant."), *user(ASKED)]))


@pytest.mark.parametrize(
    "messages",
    [
        user(
            f"### Task:\nList three tags.\n### Chat History:\n<chat_history>\nUSER: {ASKED}\n</chat_history>"
        ),
        user(f"Summarize this conversation in 5 words or less.\nUser: {ASKED}"),
        user(f"Generate a short title for this conversation:\n{ASKED}"),
        user(f"Provide a concise, 5-word-or-less title for the conversation.\n\nUser: {ASKED}"),
        [
            {"role": "system", "content": "You will generate a short title from the first message."},
            *user(ASKED),
        ],
        [*user(ASKED), {"role": "assistant", "content": "A"}, *user("Write a title for this chat")],
    ],
)
def test_a_request_for_a_title_gets_a_plain_reply_and_no_verdict(web, consulted, messages):
    body = {"temperature": 0.7, "seed": 1, "max_tokens": 8}
    reply = chat(web, messages, **body)
    assert content(reply) == content(chat(web, messages, **body, model=MODEL))
    assert "verdict" not in message(reply) and not consulted


@pytest.mark.parametrize(
    "messages",
    [
        user(f"Please provide her job title in the chat. {ASKED}"),
        user(f"A resident must write a title for this conversation. {ASKED}"),
        user(f"Write a title for this conversation with a patient. {ASKED}"),
        user(f"Summarize the conversation with the family. {ASKED}"),
        user(f"Give your answer a short title. {ASKED}"),
        user(f"{ASKED}\nAlso give this chat a short title."),
        user(f"Write a title for this chat, and answer this. {ASKED}"),
        user(f"Use no title. {ASKED}\n\n<chat_history>Hello</chat_history>"),
        user(f"Reply to the last message.\n<chat_history>\nUSER: {ASKED}\n\n</chat_history>"),
        [
            {"role": "system", "content": "After answering, suggest a short title for the conversation."},
            *user(ASKED),
        ],
        [
            {"role": "system", "content": "Suggest a title for the conversation, after answering."},
            *user(ASKED),
        ],
        [{"role": "system", "content": "You are a chat assistant. Give each answer a title."}, *user(ASKED)],
    ],
)
def test_a_question_that_mentions_a_title_goes_to_the_panel(web, messages):
    assert message(chat(web, messages))["verdict"]["options"] == OPTIONS


def test_other_messages_are_marked_as_not_from_the_panel(web, consulted):
    body = {"messages": user("Tell me how heparin works."), "seed": 1, "max_tokens": 8}
    assert content(chat(web, **body)) == NOT_THE_PANEL + content(chat(web, **body, model=MODEL))
    assert not consulted


@pytest.mark.parametrize(
    "body",
    [
        {"n": 2},
        {"stop": "."},
        {"logprobs": True},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": {}}}},
    ],
)
def test_settings_that_the_panel_cannot_honour_are_refused(web, body):
    assert [refusal(chat(web, **body))["param"]] == list(body)


def test_a_harness_s_sampling_fields_are_taken_and_change_nothing(web):
    penalties = {"frequency_penalty": 1, "presence_penalty": 0.5, "repetition_penalty": 1.1}
    sampling = {"temperature": 0.7, "top_p": 0.9, "top_k": 20, "min_p": 0.1, "logit_bias": {"5": 1}}
    assert content(chat(web, **sampling, **penalties)) == content(chat(web))


@pytest.mark.parametrize(
    "body", [{"question": " "}, {"options": ["One"]}, {"options": ["a", ""]}, {"mode": "slow"}]
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_bad_question_is_refused(web, body, stream):
    refusal(consult(web, **body, stream=stream))


def test_a_calibrator_applies_and_holds_the_server_to_its_mode(start, engine, settings):
    made_for = fitted_for(settings.to_json() | identify(engine))
    calibrator = Calibrator(made_for, "labels", "platt", PlattScaling(0.0, math.log(3), 1.0))
    with start(settings=Settings(**vars(settings) | {"calibrator": calibrator})) as (_, web):
        reply = consult(web, seed=1, mode="full").json()
        assert reply["verdict"]["calibrated"] and reply["verdict"]["confidence"] == pytest.approx(0.75)
        assert "uncalibrated" not in reply["notice"] + content(chat(web))
        assert refusal(consult(web, mode="fast"))["param"] == "mode"


def test_a_calibrator_of_one_subject_applies_to_questions_that_name_it(start, engine, settings):
    made_for, scope = (
        fitted_for(settings.to_json() | identify(engine)),
        Scope(("choice",), (3,), ("surgery",), ()),
    )
    scaling = PlattScaling(0.0, math.log(3), 1.0)
    calibrator = Calibrator(made_for, "labels", "platt", scaling, 0.9, coverage=0.9, cutoff=0.0, scope=scope)
    with start(settings=Settings(**vars(settings) | {"calibrator": calibrator})) as (_, web):
        named, text = consult(web, subject="Surgery").json()["verdict"], content(chat(web))
    assert named["calibrated"] and "out_of_scope" not in named["reasons"]
    assert text.startswith("**Deferred") and "other subjects" in text
    shown = describe(verdict_from_json(named), only_last_message=False)
    assert f"cannot rule out {', '.join(named['answer_set'])}." in shown and len(named["answer_set"]) == 3


def test_a_remote_model_that_fails_is_a_503_until_it_is_back(start):
    class Flaky(Scripted):
        down = True

        async def wait(self, request):
            if self.down:
                raise ModelError("the endpoint does not answer")

    with start(Flaky()) as (service, web):
        assert "does not answer" in refusal(consult(web, stream=True), 503)["message"]
        service.generator.down = False
        assert consult(web).json()["verdict"]["answer"] == "A"


def test_a_verdict_that_a_hook_could_not_keep_is_not_sent(start):
    async def full_disk(_):
        raise OSError("no space")

    with start(Scripted()) as (service, web):
        service.on_verdict.append(full_disk)
        refusal(consult(web), 500)
        assert events(consult(web, stream=True))[-1]["error"]["type"] == "server_error"
