import asyncio
import json
import random
from typing import Literal

import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import BaseModel
from transformers import AutoTokenizer

from tests import tiny_models
from tests.server.serving import ASKED, MODEL, OPTIONS, QUESTION, events, refusal, user

ASK = {"model": MODEL, "messages": user(QUESTION), "max_completion_tokens": 12, "temperature": 0}


class Triage(BaseModel):
    urgent: bool
    ward: Literal["cardiology", "neurology"]


def chat(web, **body):
    return web.post("/v1/chat/completions", json=ASK | body)


@pytest.fixture(scope="module")
def wanted(folder):
    """The reply to `ASK` by transformers."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template(user(QUESTION), add_generation_prompt=True, return_dict=False)
    return tokenizer.decode(tiny_models.greedy(tiny_models.reference(folder), prompt, 12)).rstrip("\ufffd")


def test_the_openai_package_sync_and_streamed(client, wanted):
    reply = client.chat.completions.create(**ASK)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (wanted, "length")
    assert reply.usage.completion_tokens == 12
    with client.chat.completions.stream(**ASK) as stream:
        assert "".join(event.delta for event in stream if event.type == "content.delta") == wanted
    again = [*user(QUESTION), reply.choices[0].message.model_dump(), *user("Why?")]
    assert client.chat.completions.create(
        **ASK | {"messages": again}
    ).usage.prompt_tokens_details.cached_tokens


def test_the_openai_package_async(url, wanted):
    async def streamed(client):
        chunks = await client.chat.completions.create(**ASK, stream=True)
        return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])

    async def whole(client):
        return (await client.chat.completions.create(**ASK)).choices[0].message.content

    async def together():
        async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="unused") as client:
            return await asyncio.gather(*(way(client) for way in (streamed, whole) * 10))

    assert asyncio.run(together()) == [wanted] * 20


def test_langchain(url, wanted):
    from langchain_openai import ChatOpenAI

    def model(name, **settings):
        return ChatOpenAI(model=name, base_url=f"{url}/v1", api_key="unused", temperature=0, **settings)

    short = model(MODEL, max_tokens=12, stream_usage=True)
    assert short.invoke(QUESTION).content == wanted
    first, *rest = short.stream(QUESTION)
    streamed = sum(rest, first)
    assert (streamed.content, streamed.usage_metadata["output_tokens"]) == (wanted, 12)
    assert isinstance(model(MODEL).with_structured_output(Triage).invoke(QUESTION), Triage)
    assert "not a medical device" in model("marc-panel").invoke(ASKED).content
    as_data = model("marc-panel").bind(response_format={"type": "json_object"})
    assert json.loads(as_data.invoke(ASKED).content)["options"] == OPTIONS


def test_models_are_listed_and_an_unknown_one_is_not_found(client):
    assert [model.id for model in client.models.list()] == ["marc-panel", MODEL]
    assert client.models.retrieve(MODEL).id == MODEL
    with pytest.raises(openai.NotFoundError, match=f"this server has marc-panel and {MODEL}") as caught:
        client.chat.completions.create(**ASK | {"model": "gpt-4o"})
    assert caught.value.code == "model_not_found"


def test_text_parts_roles_and_both_budgets_are_honoured(web):
    def reply(*messages, **body):
        return chat(web, messages=list(messages), logprobs=True, **body).json()["choices"]

    parts = [{"type": "text", "text": "Which"}, {"type": "text", "text": "drug?"}]
    assert reply(*user(parts)) == reply(*user("Which\ndrug?")) != reply(*user("Which"))
    assert reply({"role": "developer", "content": "Be brief."}) == reply(
        {"role": "system", "content": "Be brief."}
    )
    assert reply({"role": "user", "name": "Ann", "content": "Hi"}) == reply(*user("Ann: Hi"))
    assert chat(web, max_tokens=5).json()["usage"]["completion_tokens"] == 5
    assert chat(web, max_tokens=50).json()["usage"]["completion_tokens"] == 12


def test_with_no_budget_a_reply_may_fill_the_context(web, engine):
    usage = chat(web, messages=user("~" * 2000), max_completion_tokens=None, ignore_eos=True).json()["usage"]
    assert usage["total_tokens"] == engine.info.context


@pytest.mark.parametrize("seed", range(12))
def test_a_stream_adds_up_to_the_whole_reply_and_lists_no_token_past_a_stop(web, engine, seed):
    dice = random.Random(seed)
    body = {"n": 2, "seed": seed, "temperature": 1, "max_completion_tokens": 40, "logprobs": True}
    free = chat(web, **body).json()["choices"][0]["message"]["content"]
    at = dice.randrange(len(free) - 8)
    body |= {"stop": [free[at : at + dice.randint(2, 8)]], "top_logprobs": dice.choice([0, 3, 20])}
    whole = ChatCompletion.model_validate(chat(web, **body).json(), strict=True)
    text, listed = whole.choices[0].message.content, whole.choices[0].logprobs.content
    assert text == free.partition(body["stop"][0])[0]
    # A control token is listed, but adds no text.
    spelled = [bytes(each.bytes) for each in listed if each.token not in engine.tokenizer.controls]
    assert b"".join(spelled).decode(errors="replace").startswith(text)
    assert not text or len(b"".join(spelled[:-1]).decode(errors="ignore")) < len(text)
    assert all(len(each.top_logprobs) == body["top_logprobs"] for each in listed)

    sent = events(chat(web, **body, stream=True, stream_options={"include_usage": True}))
    *chunks, last = [ChatCompletionChunk.model_validate(chunk, strict=True) for chunk in sent]
    assert last.choices == [] and last.usage.total_tokens == whole.usage.total_tokens
    for choice in whole.choices:
        parts = [each for chunk in chunks for each in chunk.choices if each.index == choice.index]
        assert (parts[0].delta.role, parts[-1].finish_reason) == ("assistant", choice.finish_reason)
        assert "".join(part.delta.content or "" for part in parts) == choice.message.content
        assert [
            each for part in parts if part.logprobs for each in part.logprobs.content
        ] == choice.logprobs.content


def test_a_schema_is_enforced(client):
    reply = client.chat.completions.parse(
        model=MODEL, messages=user(QUESTION), response_format=Triage, n=16, seed=0
    )
    assert len({repr(choice.message.parsed) for choice in reply.choices}) > 1
    assert all(Triage(**json.loads(choice.message.content)) for choice in reply.choices)
    free = client.chat.completions.create(**ASK, response_format={"type": "json_object"})
    assert free.choices[0].message.content.startswith("{")


@pytest.mark.parametrize(
    "schema", [{"type": "nonsense"}, {"$ref": "#/nowhere"}, {"type": "string", "pattern": "("}]
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_bad_schema_is_refused(web, schema, stream):
    form = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
    assert "schema" in refusal(chat(web, response_format=form, stream=stream))["message"]


@pytest.mark.parametrize(
    "schema",
    [
        '{"$ref": "#"}',
        '{"allOf": [{"$ref": "#"}, {"$ref": "#"}]}',
        '{"anyOf": [{"$ref": "#"}]}',
        '{"type": "number", "minimum": NaN}',
        '{"type": "integer", "multipleOf": 0, "maximum": 1e308}',
        '{"type": "array", "minItems": 1000000000}',
        '{"type": "string", "minLength": 4000000000}',
        '{"enum": []}',
        '{"const": "\\ud800"}',
        '{"const": ' + "9" * 400 + "}",
        *('{"items": ' * depth + "{}" + "}" * depth for depth in (100, 900, 960)),
    ],
    ids=range(13),
)
def test_an_odd_schema_never_fails_the_server(web, schema):
    form = {"type": "json_schema", "json_schema": {"name": "x", "schema": "SCHEMA"}}
    body = json.dumps(ASK | {"response_format": form}).replace('"SCHEMA"', schema)
    response = web.post("/v1/chat/completions", content=body, headers={"Content-Type": "application/json"})
    assert response.status_code in (200, 400) and web.get("/health").is_success


@pytest.mark.parametrize(
    ("body", "param"),
    [
        (
            {"messages": user([{"type": "input_audio", "input_audio": {"data": ""}}])},
            "messages[0].content[0]",
        ),
        ({"messages": [{"role": "tool", "content": "x", "tool_call_id": "1"}]}, "messages[0].role"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"messages": []}, "messages"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"presence_penalty": 3}, "presence_penalty"),
        ({"modalities": ["audio"]}, "modalities"),
        ({"reasoning_effort": "vast"}, "reasoning_effort"),
        ({"chat_template_kwargs": {"enable_thinking": "yes"}}, "chat_template_kwargs"),
        ({"reasoning_effort": "low", "chat_template_kwargs": {"thinking": False}}, "chat_template_kwargs"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"max_completion_tokens": 10**6}, "max_completion_tokens"),
        ({"response_format": {"type": "json_schema"}}, "response_format"),
        ({"response_format": {"type": "json_object"}, "ignore_eos": True}, "ignore_eos"),
    ],
)
def test_a_refusal_names_the_field(web, body, param):
    error = refusal(chat(web, **body))
    assert error["param"] == param and param in error["message"]


def test_every_field_that_the_openai_package_can_send_is_known_or_refused_by_name(web):
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as Fields

    from marc_engine.server.bodies import ChatRequest

    for name in Fields.__annotations__.keys() - ChatRequest.inert:
        assert refusal(chat(web, **{name: [{"odd": 1}]}))["param"].startswith(name)
