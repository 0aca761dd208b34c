import logging

import pytest

from marc_engine.errors import InputError
from marc_engine.server import Access, Limits
from tests.panel.scripted import Scripted
from tests.server.serving import MODEL, OPTIONS, QUESTION, refusal, user

KEY = "a-key-for-tests"
WITH_KEY = {"Authorization": f"Bearer {KEY}"}
ASK = {"question": QUESTION, "options": OPTIONS}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.7", "marc.example.org"])
def test_any_address_but_loopback_needs_a_key(host):
    with pytest.raises(InputError, match="MARC_API_KEY"):
        Access(hosts=[host])
    assert KEY not in repr(Access(KEY, [host]))


@pytest.mark.parametrize(
    ("key", "host"), [("", "::1"), ("a b", "::1"), ("clé", "::1"), (KEY, ""), (KEY, "marc:80")]
)
def test_a_key_or_host_that_could_never_match_is_refused(key, host):
    with pytest.raises(InputError):
        Access(key, [host])


def test_a_client_on_the_wrong_path_is_told_the_right_one(start):
    with start(Scripted()) as (_, web):
        for path in ("/chat/completions", "/v1/v1/chat/completions", "/v1/responses"):
            reply = web.post(path, json={})
            assert reply.status_code == 404 and "/v1/chat/completions" in reply.json()["error"]["message"]


def test_only_the_key_opens_the_api(start):
    with start(Scripted(), Access(KEY)) as (_, web):
        for given in (
            "",
            KEY,
            "Bearer",
            f"Basic {KEY}",
            f"Bearer {KEY}x",
            f"Bearer {KEY[:-1]}",
            b"Bearer \xff",
        ):
            for path in ("/v1/models", "/metrics", "/nowhere"):
                assert (
                    refusal(web.get(path, headers={"Authorization": given}), 401)["code"] == "invalid_api_key"
                )
        refusal(web.post("/v1/panel", json=ASK), 401)
        assert web.post("/v1/panel", json=ASK, headers=WITH_KEY).status_code == 200
        assert web.get("/health").json() == {"status": "ok"}
        assert "securitySchemes" in web.get("/openapi.json").json()["components"]


def test_another_host_name_is_refused(web, start):
    for host in ("localhost", "LOCALHOST:9", "127.0.0.1:9", "[::1]:9"):
        assert web.get("/v1/models", headers={"Host": host}).status_code == 200
    for host in ("example.org", "localhost.example.org", "127.0.0.1.example.org", "0.0.0.0", "[", ""):
        assert refusal(web.get("/health", headers={"Host": host}), 403)["code"] == "host_not_allowed"
    with start(Scripted(), Access(KEY, ["Marc.example.org"])) as (_, keyed):
        for host, status in (("marc.example.org:443", 200), ("192.0.2.7", 200), ("example.org", 403)):
            assert keyed.get("/v1/models", headers=WITH_KEY | {"Host": host}).status_code == status


def test_a_page_from_another_origin_is_refused(web, url):
    assert web.get("/v1/models", headers={"Origin": url, "Sec-Fetch-Site": "same-origin"}).status_code == 200
    for headers in (
        {"Origin": "https://example.org"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        for method in ("POST", "OPTIONS"):
            response = web.request(method, "/v1/panel", json=ASK, headers=headers)
            assert refusal(response, 403)["code"] == "cross_origin"
            assert "access-control-allow-origin" not in response.headers


def test_a_large_body_is_refused_whether_or_not_it_states_its_length(start):
    with start(Scripted(), limits=Limits(body_bytes=200)) as (_, web):
        headers = {"Content-Type": "application/json"}
        for body in (b" " * 201, iter([b" " * 150] * 2)):
            assert (
                "200 bytes" in refusal(web.post("/v1/panel", content=body, headers=headers), 413)["message"]
            )
        assert web.post("/v1/panel", json=ASK).status_code == 200


@pytest.mark.parametrize(
    ("body", "kind", "cause"),
    [
        (b"{}", "application/x-www-form-urlencoded", "Content-Type: application/json"),
        (b'{"question": ', "application/json", "not JSON"),
        (b"[]", "application/json", "the body"),
        (b"", "application/json", "the body"),
        (b"\xff", "application/json", "body"),
        (b"[" * 100_000, "application/json", "body"),
        (rb'{"question": "\ud800", "options": ["a", "b"]}', "application/json", "half of a character"),
        (rb'{"question": "q", "options": ["a", "b"], "\ud800": 1}', "application/json", "nicode"),
    ],
    ids=range(8),
)
def test_a_broken_body_gets_its_cause(web, body, kind, cause):
    assert cause in refusal(web.post("/v1/panel", content=body, headers={"Content-Type": kind}))["message"]


def test_no_text_of_a_request_reaches_the_log_or_the_metrics(start, caplog):
    name = "Quixotia"

    async def bug(consulted):
        raise KeyError(consulted.question)

    caplog.set_level(logging.DEBUG)
    with start() as (service, web):
        service.on_verdict.append(bug)
        web.post(
            f"/v1/chat/completions?{name}", json={"model": MODEL, "messages": user(name), "max_tokens": 2}
        )
        web.post("/v1/chat/completions", json={"model": name, "messages": user(name)})
        web.post("/v1/completions", json={name: name})
        web.get(f"/v1/models/{name}")
        web.get(f"/{name}")
        for stream in (False, True):
            web.post("/v1/panel", json={"question": name, "options": OPTIONS, "stream": stream})
        metrics = web.get("/metrics").text
    log = "\n".join(
        caplog.handler.format(each) for each in caplog.records if not each.name.startswith("http")
    )
    assert "POST /v1/panel 500" in log and log.count("KeyError in") == 2
    assert 'marc_requests_total{route="/v1/models/{model:path}",status="404"} 1.0' in metrics
    assert name not in log + metrics
