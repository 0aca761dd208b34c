"""`marc serve` in a process of its own."""

import os
import signal
import socket
from contextlib import contextmanager
from inspect import signature

import httpx
import pytest

from marc_engine.cli.ask import ask
from marc_engine.cli.serve import serve
from tests.cli.processes import Marc, marc
from tests.server.serving import ASKED, MODEL, OPTIONS, QUESTION, events, refusal, user

KEY = "a-key-for-tests"


@contextmanager
def launch(store, *flags):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    process = Marc("serve", "--port", port, "--store", store, *flags)
    headers = {"Authorization": f"Bearer {KEY}"}
    web = httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=None, trust_env=False)

    def healthy():
        try:
            return web.get("/health").is_success
        except httpx.TransportError:
            return False

    try:
        process.until(healthy)
        yield process, web
    finally:
        web.close()
        if not hasattr(process, "status"):
            process.send(signal.SIGKILL)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_finishes_what_is_running(folder, tmp_path, number):
    flags = "--model", folder, "--name", MODEL, "--threads", 1, "--batch-size", 2, "--api-key", KEY
    body = {
        "model": MODEL,
        "prompt": "Quixotia",
        "max_tokens": 300,
        "n": 8,
        "ignore_eos": True,
        "stream": True,
    }
    with (
        launch(tmp_path, *flags) as (process, web),
        web.stream(
            "POST", "/v1/completions", json=body | {"stream_options": {"include_usage": True}}
        ) as reply,
    ):
        os.kill(process.pid, number)
        reply.read()
        assert process.wait().status == 0
    assert events(reply)[-1]["usage"]["completion_tokens"] == 2400
    log = "\n".join(process.err)
    assert "Serving on http://127.0.0.1:" in log and "POST /v1/completions 200" in log
    assert not process.out and not any(secret in log for secret in ("Quixotia", KEY, "Traceback"))


def test_the_panel_is_served_over_another_endpoint(url, prompts, tmp_path):
    flags = "--base-url", f"{url}/v1", "--model", MODEL, "--prompts", prompts, "--mode", "vote"
    with launch(tmp_path, *flags) as (_, web):
        assert [model["id"] for model in web.get("/v1/models").json()["data"]] == ["marc-panel"]
        reply = web.post("/v1/panel", json={"question": QUESTION, "options": OPTIONS}).json()
        assert reply["usage"] is None and len(reply["verdict"]["specialists"]) == 4
        title = {
            "model": "marc-panel",
            "messages": user(f"Write a title for: {ASKED}"),
            "max_tokens": 5,
            "temperature": 0,
        }
        plain = web.post("/v1/chat/completions", json=title).json()
        direct = httpx.post(
            f"{url}/v1/chat/completions", json=title | {"model": MODEL}, trust_env=False
        ).json()
        assert plain["choices"] == direct["choices"]
        assert (
            refusal(web.post("/v1/chat/completions", json=title | {"logprobs": True}))["param"] == "logprobs"
        )


def test_serve_takes_every_setting_that_ask_takes():
    assert signature(ask).parameters.keys() - signature(serve).parameters.keys() == {
        "question",
        "options",
        "subject",
        "kind",
        "unit",
        "tolerance",
        "images",
        "as_json",
        "show_thinking",
    }


def test_mistakes_get_one_line_before_any_model_is_loaded(url, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, cause in (
            (["--port", taken.getsockname()[1]], "in use"),
            (["--allow-host", "marc.example.org"], "MARC_API_KEY"),
            (["--mode", "slow"], "mode"),
            (["--port", 0, "--base-url", f"{url}/v1", "--model", "marc-panel"], "is a whole panel"),
        ):
            model = [] if "--model" in flags else ["--model", "./no-such-model"]
            ended = marc("serve", *model, "--store", tmp_path, *flags)
            assert ended.status == 1 and len(ended.err) == 1 and cause in ended.err[0]
