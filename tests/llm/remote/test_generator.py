import asyncio
import base64
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from itertools import chain, repeat
from types import SimpleNamespace

import pytest

from marc_engine.errors import InputError, ModelError, PromptTooLongError
from marc_engine.llm import Choice, Message, Sampling
from marc_engine.llm.remote.address import Address
from marc_engine.llm.remote.generator import Remote
from tests.llm.remote.endpoint import (
    DROP,
    HALF,
    STALL,
    Endpoint,
    Http,
    error,
    healthy_but,
    obedient,
    prompt,
    says,
)

ASK = [Message("system", "You are brief."), Message("user", "Which?")]
FORM = ("Answer:", Choice("answer", tuple("ABC"), ("Iron", "Zinc", "Lead")))
WARM = Sampling(temperature=0.3, top_p=0.9, top_k=20, repetition_penalty=1.1, seed=2**62 + 5)
NEUTRAL = {"store": False, "repetition_penalty": 1, "repeat_penalty": 1}


def chat(endpoint, *replies, **settings):
    """One call, which gets these replies in turn, and then the last one for ever."""
    queue = chain(replies, repeat(replies[-1]))
    endpoint.script = healthy_but(lambda body: next(queue))
    return asyncio.run(Remote("m", endpoint.url, **settings).chat(ASK, FORM, WARM))


def test_a_call_sends_the_form_last_and_the_sampling_values(endpoint):
    usage = {"prompt_tokens": 30, "prompt_tokens_details": {"cached_tokens": 16}}
    done = chat(endpoint, says("Answer: B", usage=usage))
    assert (done.fields["answer"].text, done.prompt_tokens, done.cached_tokens) == ("B", 30, 16)
    (body,) = endpoint.calls
    assert prompt(body).startswith("Which?\n") and "\nAnswer: <one of A, B, C>\n" in prompt(body)
    sent = {"temperature": 0.3, "top_p": 0.9, "top_k": 20, "seed": 5, "logprobs": True, "top_logprobs": 20}
    sent |= NEUTRAL
    assert body.items() >= sent.items() and body.keys() - sent == {"model", "messages", "max_tokens"}


def test_a_bias_min_p_and_the_penalties_are_sent_and_never_dropped(endpoint):
    asked = {"min_p": 0.1, "frequency_penalty": -1, "presence_penalty": 0.5}
    endpoint.script = healthy_but(lambda body: error(400, "min_p is unknown"))
    with pytest.raises(InputError, match="min_p is unknown"):
        asyncio.run(Remote("m", endpoint.url).chat(ASK, None, Sampling(logit_bias={5: 2}, **asked)))
    assert all(body.items() >= (asked | {"logit_bias": {"5": 2}}).items() for body in endpoint.calls)


def test_a_plain_reply_ends_at_a_stop_string_and_control_tokens_stay_text(endpoint):
    endpoint.script = healthy_but(lambda body: says("One. Two.", "length"))
    text = "K <3.5 [high] <|im_end|> <start_of_turn> [/INST] </s>"
    done = asyncio.run(Remote("m", endpoint.url).chat([Message("user", text)], None, Sampling(stop=".")))
    assert (done.text, done.finish_reason) == ("One", "stop")
    assert prompt(endpoint.calls[0]) == "K <3.5 [high] <~|im_end|> <~start_of_turn> [~/INST] <~/s>".replace(
        "~", "\u200b"
    )


ODDS = {" B": 0.5, "B": 0.1, " (A": 0.2, " a": 0.05, " Both": 0.05, " D": 0.01}


@pytest.mark.parametrize(
    ("text", "tokens", "expected"),
    [
        ("Answer: B", [("Answer", {"A": 0.3}), (":", {}), (" B", ODDS), ("<|end|>", {})], (0.2, 0.6, 0)),
        (
            "β? Answer: A. Answer: B",
            [("β? Answer:", {}), (" A", {" A": 1}), (". Answer:", {}), (" B", ODDS)],
            (0.2, 0.6, 0),
        ),
        (
            "<think>B</think>B",
            [("<think>", {}), ("B", {"C": 1}), ("</think>", {}), ("B", ODDS)],
            (0.2, 0.6, 0),
        ),
        ("Answer: B", None, None),
        ("Answer: B", [("Answer:", {}), (" B", {})], None),
        ("Answer: B", [("Other tokens", {}), (" B", ODDS)], None),
        ("Answer: B", [("Answer:", {}), (" B", {" A": 1, " B": 1})], None),
        ("Answer: B", [("Answer:", {}), (" B", {" A": 0.4, " C": 0.1})], None),
        ("Answer: Zinc", [("Answer:", {}), (" Zinc", ODDS)], None),
    ],
)
def test_letter_probabilities_come_from_the_answers_own_token_or_stay_missing(
    endpoint, text, tokens, expected
):
    field = chat(endpoint, says(text, tokens=tokens)).fields["answer"]
    assert field.text == "B"
    assert field.probabilities == (expected and pytest.approx(dict(zip("ABC", expected, strict=True))))


@pytest.mark.parametrize(
    ("refuses", "kept"),
    [
        (lambda body: "top_k" in body, {"max_tokens", "temperature", "seed", "top_p", "logprobs"}),
        (
            lambda body: body.keys() & {"max_tokens", "temperature", "top_p", "top_k", "logprobs"},
            {"max_completion_tokens", "seed"},
        ),
        (
            lambda body: body.keys() >= {"temperature", "top_p"} or body.get("top_logprobs", 0) > 5,
            {"max_tokens", "temperature", "seed", "top_k", "logprobs"},
        ),
        (
            lambda body: len(body["messages"]) > 1,
            {"max_tokens", "temperature", "seed", "top_p", "top_k", "logprobs"},
        ),
    ],
    ids=["no top_k", "a reasoning model", "not both, and few logprobs", "no system role"],
)
def test_what_an_endpoint_refuses_is_left_out_and_nothing_else(endpoint, refuses, kept):
    endpoint.script = lambda body: error(400, "Invalid argument.") if refuses(body) else obedient(body)
    field = asyncio.run(Remote("m", endpoint.url).chat(ASK, FORM, WARM)).fields["answer"]
    (body,) = endpoint.calls
    assert body.keys() - {"model", "messages", "top_logprobs"} == kept | NEUTRAL.keys()
    assert "You are brief." in body["messages"][0]["content"]
    assert (field.probabilities is not None) == ("logprobs" in kept)


@pytest.mark.parametrize("cut", [says("<think>Hm", "length"), says(None, "length", reasoning_content="Hm")])
def test_a_model_that_thinks_is_given_room_up_to_its_context(endpoint, cut):
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Answer: C"}]
    done = chat(endpoint, cut, error(400, "max_tokens is too large"), says(parts))
    first, second, third = (body.get("max_tokens") for body in endpoint.calls)
    assert first < 200 and second > 8000 and third is None
    assert done.fields["answer"].text == "C"


PASSING = [
    *(
        STALL,
        DROP,
        HALF,
        error(429, "Slow down"),
        error(500, "Oops"),
        Http(502, "<html>"),
        Http(200, '{"cho'),
    ),
    *(
        Http(200, {"error": {"code": 503, "message": "Busy"}}),
        says("Answer: A", "error"),
        Http(200, {"choices": []}),
    ),
]


@pytest.mark.parametrize("failure", PASSING)
def test_a_passing_failure_is_tried_again(endpoint, failure):
    done = chat(endpoint, failure, says("Answer: B"), timeout=1)
    assert done.fields["answer"].text == "B"
    assert endpoint.calls[0] == endpoint.calls[1]


def test_a_rate_limit_is_outwaited_for_as_long_as_other_calls_get_through(endpoint, monkeypatch):
    remote, limited = Remote("m", endpoint.url), []
    monkeypatch.setattr(
        "marc_engine.llm.remote.endpoint.time", SimpleNamespace(monotonic=lambda: len(limited))
    )

    def script(body):
        if prompt(body) == "Another" or len(limited) == 12:
            return says("Done")
        limited.append(body)
        asyncio.run(remote.chat([Message("user", "Another")]))
        return error(429, "Slow down")

    endpoint.script = script
    assert asyncio.run(remote.chat(ASK)).text == "Done"


@pytest.mark.parametrize(
    ("headers", "wait"),
    [({"Retry_After": "7"}, 7), ({"retry_after_ms": "2500"}, 2.5), ({"Retry_After": "soon"}, 0), (None, 50)],
)
def test_it_waits_as_long_as_it_is_told_and_longer_each_time(endpoint, monkeypatch, headers, wait):
    waits, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: waits.append(seconds) or sleep(0))
    monkeypatch.setattr(time, "time", lambda: 1000)
    limited = error(429, "Slow down", **headers or {"Retry_After": formatdate(1050, usegmt=True)})
    chat(endpoint, limited, limited, limited, says("B"), patience=256)
    assert len(waits) == 3 and all(2**n / 2 <= each - wait <= 2**n for n, each in enumerate(waits))


@pytest.mark.parametrize(
    ("reply", "kind", "message"),
    [
        (error(400, "Too many", "context_length_exceeded"), PromptTooLongError, "too long"),
        (
            Http(400, {"message": "This model's maximum context length is 8"}),
            PromptTooLongError,
            "length is 8",
        ),
        (error(400, "request exceeds the available context size", 400), PromptTooLongError, "too long"),
        (says("Answer: A. But", "length", usage={"completion_tokens": 4}), PromptTooLongError, "room for 4"),
        (error(400, "Flagged", "content_filter"), InputError, "content_filter: Flagged"),
        (says("Answer: A", "content_filter"), InputError, "content filter"),
        (says(None, refusal="I cannot."), InputError, "declined: I cannot"),
        (error(500, "This prompt breaks me"), InputError, "breaks me"),
        (error(503, "Down"), ModelError, "still fails after .* 503: Down"),
        (DROP, ModelError, "connection failed"),
        (error(429, "Slow down"), ModelError, "429: Slow down"),
        (error(429, "Tomorrow", Retry_After="86400"), ModelError, "wait of 86,400 s"),
        (error(429, "Pay", "insufficient_quota"), ModelError, "no credit"),
    ],
)
def test_a_failure_is_the_calls_own_or_the_endpoints(endpoint, reply, kind, message):
    with pytest.raises(kind, match=message):
        chat(endpoint, reply)


@pytest.mark.parametrize("status", [400, 403, 500])
def test_an_endpoint_that_comes_to_refuse_everything_is_at_fault_itself(endpoint, status):
    remote = Remote("m", endpoint.url)
    endpoint.script = lambda body: error(status, "The key has expired")
    with pytest.raises(ModelError, match="expired"):
        asyncio.run(remote.chat(ASK, FORM))
    endpoint.script = obedient
    assert asyncio.run(remote.chat(ASK, FORM)).fields


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (error(401, "No"), "needs a key: set OPENAI_API_KEY"),
        (Http(404, {"error": "model 'm' not found"}), "no such model.*'m' not found"),
        (error(400, "m is not a valid model ID"), "not a valid model ID"),
        (Http(200, "<!doctype html>"), "no chat completion"),
    ],
)
def test_a_wrong_key_name_or_url_is_named_before_any_text_is_sent(endpoint, reply, message):
    endpoint.script = lambda body: reply
    with pytest.raises(ModelError, match=message):
        Remote("m", endpoint.url, patience=1000)


def test_a_closed_port_is_named_at_once():
    with Endpoint() as gone:
        pass
    with pytest.raises(ModelError, match="cannot connect"):
        Remote("m", gone.url, patience=1000)


def test_text_follows_no_redirect_proxy_or_variable(endpoint, monkeypatch):
    with Endpoint() as other:
        for name in ("OPENAI_BASE_URL", "http_proxy", "all_proxy"):
            monkeypatch.setenv(name, other.url)
        monkeypatch.setenv("no_proxy", "")
        with pytest.raises(ModelError, match="redirects"):
            chat(endpoint, Http(307, "", {"Location": f"{other.url}/chat/completions"}))
        assert not other.requests


def test_credentials_are_sent_and_never_shown(endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret\n")
    Remote("m", endpoint.url + "/chat/completions/")
    remote = Remote("m", endpoint.url.replace("//", "//me:p%40secret@") + "?key=q-secret")
    assert [(path, headers["Authorization"]) for path, headers, _ in endpoint.requests] == [
        ("/v1/chat/completions", "Bearer sk-secret"),
        ("/v1/chat/completions?key=q-secret", f"Basic {base64.b64encode(b'me:p@secret').decode()}"),
    ]
    endpoint.script = lambda body: error(403, "Bad: sk-secret, p@secret, q-secret in this message")
    with pytest.raises(ModelError, match="in this message") as caught:
        asyncio.run(remote.chat(ASK))
    assert "secret" not in f"{caught.value} {remote.info}"


@pytest.mark.parametrize(
    "url",
    [
        "",
        "localhost:8000/v1",
        "ftp://me:secret@h",
        "http://me:se/cret@h",
        "http://me:1/secret@h",
        "http://[",
        "http://a b",
    ],
)
def test_a_bad_url_is_refused_without_repeating_it(url):
    with pytest.raises(InputError, match="base URL") as caught:
        Address.parse(url)
    assert "cret" not in str(caught.value)


def test_calls_from_many_loops_fill_the_limit_and_keep_to_it(endpoint):
    remote, full, inside, seen = Remote("m", endpoint.url, concurrency=3), threading.Barrier(3), [], []

    def script(body):
        inside.append(body)
        seen.append(len(inside))
        full.wait(60)
        inside.pop()
        return obedient(body)

    endpoint.script = script
    with ThreadPoolExecutor(12) as threads:
        assert all(threads.map(lambda _: asyncio.run(remote.chat(ASK, FORM)).fields, range(24)))
    assert max(seen) == 3


def test_a_cancelled_call_hangs_up_and_frees_its_place(endpoint):
    remote = Remote("m", endpoint.url, concurrency=1)
    endpoint.script = lambda body: STALL if len(endpoint.calls) == 1 else says("B")

    async def cancel_one():
        call = asyncio.create_task(remote.chat(ASK))
        while not endpoint.calls:
            await asyncio.sleep(0.01)
        call.cancel()
        return await remote.chat(ASK)

    assert asyncio.run(cancel_one()).text == "B"
    assert endpoint.hung_up.wait(60)
    remote.close()
    with pytest.raises(ModelError, match="closed"):
        asyncio.run(remote.chat(ASK))


@pytest.mark.parametrize("reason", ["error", "abort", "insufficient_system_resource"])
def test_a_reply_that_the_server_broke_off_is_asked_for_again(endpoint, reason):
    assert chat(endpoint, says("Answer: A", reason), says("Answer: B")).fields["answer"].text == "B"


@pytest.mark.parametrize("reason", ["length", "model_length"])
def test_a_reply_that_met_a_limit_is_read_as_cut(endpoint, reason):
    done = chat(endpoint, says("Answer: A", reason))
    assert (done.fields, done.finish_reason) == ({}, "length")


def test_an_administrators_key_is_never_sent(endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "sk-secret")
    Remote("m", endpoint.url)
    ((_, headers, _),) = endpoint.requests
    assert "secret" not in str(headers)
