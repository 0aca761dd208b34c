import gc
import json

import httpx
import pytest

from marc_engine import Engine
from marc_engine.server import Service, create_app
from tests.server.serving import MODEL, serving, user

SECRET = "Which drug reverses heparin? " * 20 + "Mrs Smith takes it."
CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
RANDOM = {"max_tokens": 20, "ignore_eos": True}


def ask(web, path, **body):
    reply = web.post(path, json={"model": MODEL, "max_tokens": 1} | body).raise_for_status().json()
    return reply, reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def stranger(url, path, **body):
    """A client that keeps no cookies."""
    with httpx.Client(base_url=url, timeout=None, trust_env=False, verify=False) as web:
        return ask(web, path, **body)


PROMPTS = [
    (CHAT, {"messages": user(SECRET)}),
    (TEXT, {"prompt": SECRET}),
    (TEXT, {"prompt": SECRET, "echo": True, "logprobs": 0}),
]


@pytest.mark.parametrize(("path", "body"), PROMPTS)
def test_a_prompt_is_cached_for_its_own_client_or_salt_alone(start, path, body):
    with start() as (service, web):
        assert ask(web, path, **body)[1] == 0
        assert ask(web, path, **body)[1] > 32
        before = service.engine.stats.sampled_rows
        reply, cached = stranger(web.base_url, path, **body)
        assert cached == 0
        if "echo" in body:  # nor are the prompt's log probabilities taken from another's
            assert service.engine.stats.sampled_rows - before >= reply["usage"]["prompt_tokens"] - 1
        hits = [stranger(web.base_url, path, **body, cache_salt=salt)[1] > 0 for salt in "aba"]
        assert hits == [False, False, True]


def test_a_stream_sets_the_cookie_too(start):
    with start() as (_, web):
        web.post(TEXT, json={"model": MODEL, "prompt": SECRET, "max_tokens": 1, "stream": True})
        assert ask(web, TEXT, prompt=SECRET)[1] > 32


def test_a_chat_window_reuses_its_turns_and_a_copy_of_them_reveals_no_later_one(url):
    first, _ = stranger(url, CHAT, messages=user("Hello"), **RANDOM)
    history = [*user("Hello"), first["choices"][0]["message"]]
    second, cached = stranger(url, CHAT, messages=history + user(SECRET), **RANDOM)
    assert first["usage"]["prompt_tokens"] <= cached <= first["usage"]["total_tokens"]
    assert stranger(url, CHAT, messages=history + user(SECRET))[1] == cached
    longer = [*history, *user(SECRET), second["choices"][0]["message"], *user("Why?")]
    assert stranger(url, CHAT, messages=longer)[1] >= second["usage"]["prompt_tokens"]
    assert stranger(url, CHAT, messages=json.loads(json.dumps(longer).replace("Hello", "Hello!")))[1] == 0


@pytest.mark.parametrize(
    "fixed", [{"temperature": 0}, {"seed": 1}, {"top_k": 1}, {"top_p": 0.1}, {"max_tokens": 3}]
)
def test_a_reply_that_follows_from_a_guess_does_not_confirm_it(url, fixed):
    reply, _ = stranger(url, CHAT, messages=user(SECRET), **RANDOM | fixed)
    assert stranger(url, CHAT, messages=[*user(SECRET), reply["choices"][0]["message"], *user("?")])[1] == 0


def test_clients_that_trust_each_other_can_share(engine, settings):
    with serving(create_app(Service(engine, settings, name=MODEL, shared_cache=True))) as url:
        assert [stranger(url, TEXT, prompt=SECRET)[1] > 0 for _ in range(2)] == [False, True]


def test_a_salt_is_forgotten_with_its_last_page(start, folder):
    with start(Engine(folder, device="cpu", dtype="float32", threads=1, kv_tokens=64)) as (service, web):
        for salt in range(10):
            ask(web, TEXT, prompt=[5] * 40, cache_salt=str(salt))
        gc.collect()
        assert 1 <= len(service.caches._roots) <= 3
