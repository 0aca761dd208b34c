"""Many clients on one engine: hang-ups, the queue, overflow and failure."""

import random
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from marc_engine import Engine
from marc_engine.server import Limits
from tests.server.serving import (
    ASKED,
    MODEL,
    OPTIONS,
    QUESTION,
    Gate,
    events,
    post_unread,
    refusal,
    until,
    user,
)

LONG = {"model": MODEL, "max_tokens": 1500, "ignore_eos": True, "n": 6}
SHORT = {"model": MODEL, "prompt": "Which", "max_tokens": 2}


def requests(text):
    """One for each way in."""
    return [
        ("/v1/completions", {**LONG, "prompt": ["Which", text]}),
        ("/v1/chat/completions", {**LONG, "messages": user(text)}),
        ("/v1/chat/completions", {"model": "marc-panel", "messages": user(f"{text}\n{ASKED}")}),
        ("/v1/panel", {"question": text, "options": OPTIONS}),
    ]


def metrics(web):
    families = text_string_to_metric_families(web.get("/metrics").text)
    return {sample.name: sample.value for family in families for sample in family.samples}


def submitted(engine):
    loop = engine.loop
    return len(loop._inbox) + len(loop.scheduler.waiting) + len(loop.scheduler.running)


def assert_idle(web, engine):
    until(lambda: not metrics(web)["marc_calls_admitted"])
    engine.loop.wait()
    now = metrics(web)
    assert [now[f"marc_{name}"] for name in ("kv_pages_used", "calls_running", "calls_waiting")] == [0, 0, 0]


@pytest.mark.parametrize(("path", "body"), requests(QUESTION))
@pytest.mark.parametrize("stream", [False, True])
def test_a_hang_up_stops_every_call_and_frees_its_pages(web, engine, service, consulted, path, body, stream):
    before = engine.stats.steps
    with Gate(engine) as gate:
        with post_unread(web, path, {**body, "stream": stream}):
            gate.step(2)
            until(lambda: engine.stats.steps == before + 2)
            assert metrics(web)["marc_kv_pages_used"] > 0
        until(lambda: service.calls == 0)
    assert_idle(web, engine)
    assert engine.stats.steps <= before + 3 and not consulted


def test_a_hang_up_within_the_body_is_counted_as_one(start):
    with start() as (_, web):
        with socket.create_connection((web.base_url.host, web.base_url.port)) as connection:
            connection.sendall(b"POST /v1/panel HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
        until(lambda: 'route="/v1/panel"' in web.get("/metrics").text)
        assert 'route="/v1/panel",status="499"' in web.get("/metrics").text


@pytest.mark.parametrize("size", [1900, 5000, 200_000])
@pytest.mark.parametrize("stream", [False, True])
def test_an_over_long_prompt_is_a_400_streamed_or_not(web, engine, size, stream):
    for path, body in requests("~" * size):
        assert refusal(web.post(path, json={**body, "stream": stream}))["code"] == "context_length_exceeded"
    assert_idle(web, engine)


def test_a_full_queue_is_a_429_and_then_empties(start, engine):
    with start(limits=Limits(queue=4)) as (service, web), ThreadPoolExecutor() as pool:
        with Gate(engine):
            first = pool.submit(web.post, "/v1/completions", json=SHORT | {"n": 12})
            until(lambda: service.calls == 12)
            for path, body in requests(QUESTION):
                response = web.post(path, json={**body, "stream": True})
                assert refusal(response, 429)["type"] == "rate_limit_error"
                assert int(response.headers["Retry-After"]) > 0
            assert web.get("/health").status_code == 200
        assert len(first.result().json()["choices"]) == 12
        assert web.post("/v1/completions", json=SHORT | {"n": 20}).status_code == 200


@pytest.mark.parametrize("connections", [1, 60])
def test_a_short_request_passes_a_sweep(web, engine, service, connections):
    sweep = {"model": MODEL, "prompt": "drug", "max_tokens": 20, "ignore_eos": True, "n": 60 // connections}
    before = engine.stats.steps
    with ThreadPoolExecutor() as pool, Gate(engine) as gate:
        opened = [post_unread(web, "/v1/completions", sweep) for _ in range(connections)]
        until(lambda: submitted(engine) == 60)
        short = pool.submit(web.post, "/v1/completions", json=SHORT)
        until(lambda: submitted(engine) == 61)
        gate.step(8)  # Each of the sweep's calls needs 20.
        assert short.result(timeout=300).status_code == 200
        assert engine.stats.steps <= before + 8
        for connection in opened:
            connection.close()
    assert_idle(web, engine)


def test_256_clients_of_which_a_third_hang_up(start, engine):
    dice = random.Random(0)
    with start() as (service, web):
        with Gate(engine):
            leaving = [
                post_unread(web, path, {**body, "stream": dice.random() < 0.5})
                for path, body in dice.choices(requests(QUESTION), k=85)
            ]
            staying = [
                post_unread(web, "/v1/completions", SHORT | {"stream": n % 2 == 0}) for n in range(171)
            ]
            until(lambda: service.calls > 171 + 4 * 85)
        for connection in leaving:
            connection.close()
        for connection in staying:
            with connection:
                assert connection.recv(12) == b"HTTP/1.1 200"
        assert_idle(web, engine)
        assert 'status="5' not in web.get("/metrics").text


def test_when_the_engine_fails_every_request_is_told_and_so_is_health(start, folder):
    engine = Engine(folder, device="cpu", threads=1, kv_tokens=8192, max_sequences=2)

    def fail(*_):
        raise RuntimeError("the device is gone")

    with start(engine) as (service, web), ThreadPoolExecutor(5) as pool:
        with Gate(engine) as gate:
            gate.step(2)
            with web.stream(
                "POST", "/v1/completions", json=SHORT | LONG | {"stream": True, "logprobs": 0}
            ) as begun:
                waiting = [pool.submit(web.post, path, json=body) for path, body in requests(QUESTION)]
                until(lambda: service.calls == 6 + 12 + 6 + 4 + 4)
                engine.loop.scheduler.schedule = fail
                gate.step()
                begun.read()
        assert "the device is gone" in events(begun)[-1]["error"]["message"]
        for response in [*(each.result() for each in waiting), web.post("/v1/completions", json=SHORT)]:
            assert "the device is gone" in refusal(response, 503)["message"]
        health = web.get("/health")
        assert (health.status_code, health.json()["status"], metrics(web)["marc_healthy"]) == (
            503,
            "failed",
            0,
        )
