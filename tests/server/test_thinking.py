import asyncio
import shutil
from dataclasses import replace

import pytest

from marc_engine import Engine, Panel
from marc_engine.errors import InputError
from marc_engine.llm import Message, Sampling
from marc_engine.llm.remote.generator import Remote
from tests.server.serving import ASKED, MODEL, OPTIONS, QUESTION, events, refusal, user

ASK = {"model": MODEL, "messages": user(QUESTION), "max_tokens": 20, "temperature": 0}


def chat(web, **body):
    return web.post("/v1/chat/completions", json=ASK | body)


@pytest.mark.parametrize(
    "switch", [{"reasoning_effort": "low"}, {"chat_template_kwargs": {"enable_thinking": True}}]
)
def test_the_thought_comes_apart_from_the_reply_and_within_its_limit(web, engine, switch):
    expected = asyncio.run(engine.chat([Message("user", QUESTION)], None, Sampling(10, thinking=10)))
    reply = chat(web, logprobs=True, **switch).json()
    (choice,) = reply["choices"]
    assert expected.thinking and choice["message"]["reasoning_content"] == expected.thinking
    assert choice["message"]["content"] == expected.text
    assert len(choice["logprobs"]["content"]) == len(expected.token_ids) == 10
    assert reply["usage"]["completion_tokens"] == 20
    assert reply["usage"]["completion_tokens_details"] == {"reasoning_tokens": 10}

    chunks = [each["choices"][0] for each in events(chat(web, stream=True, logprobs=True, **switch))]
    for name in ("content", "reasoning_content"):
        assert "".join(each["delta"].get(name, "") for each in chunks) == choice["message"][name]
    assert [t for each in chunks if each["logprobs"] for t in each["logprobs"]["content"]] == choice[
        "logprobs"
    ]["content"]


def test_the_servers_budget_is_the_default_and_a_request_can_switch_it_off(start, settings):
    with start(settings=replace(settings, thinking=3)) as (_, web):
        assert chat(web).json()["usage"]["completion_tokens_details"] == {"reasoning_tokens": 3}
        for off in (
            {"reasoning_effort": "none"},
            {"chat_template_kwargs": {"enable_thinking": False}},
            {"max_tokens": 1},
        ):
            assert "reasoning_content" not in chat(web, **off).json()["choices"][0]["message"]


def test_the_panel_thinks_when_asked_and_shows_it_apart(web):
    body = {"question": QUESTION, "options": OPTIONS, "mode": "fast"}
    specialists = web.post("/v1/panel", json=body | {"thinking": 6}).json()["verdict"]["specialists"]
    assert all(each["thinking"] and each["cut"] == ["letters.thinking"] for each in specialists)
    assert refusal(web.post("/v1/panel", json=body | {"thinking": 10**6}))["param"] == "thinking"
    reply = chat(web, model="marc-panel", messages=user(ASKED), reasoning_effort="minimal").json()
    message = reply["choices"][0]["message"]
    assert message["reasoning_content"].count(" thought") >= len(message["verdict"]["specialists"])


def test_a_templates_own_variables_are_passed_to_it(start, folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "chat_template.jinja").write_text("{{ '~' * (tildes or 0) }}{{ messages[-1].content }}")
    with start(Engine(tmp_path, device="cpu", dtype="float32", threads=1, kv_tokens=1024)) as (_, web):
        plain, longer = (chat(web, chat_template_kwargs=each).json()["usage"] for each in ({}, {"tildes": 7}))
        assert longer["prompt_tokens"] == plain["prompt_tokens"] + 7
        for wrong in ({"chat_template": "x"}, {"tildes": "many"}):
            assert "template" in refusal(chat(web, chat_template_kwargs=wrong))["message"]


def test_a_remote_models_thought_is_kept_but_has_no_budget(url):
    remote = Remote(MODEL, f"{url}/v1", reasoning_effort="minimal")
    assert asyncio.run(remote.chat([Message("user", QUESTION)], None, Sampling(4))).thinking
    with pytest.raises(InputError, match="--reasoning-effort"):
        Panel(remote, thinking=8)
    remote.close()
