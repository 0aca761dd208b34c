"""With no API key, the store is still its owner's alone."""

import re
import signal
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from marc_engine.server import Service, create_app
from marc_engine.server.private_folder import PrivateFolder
from marc_engine.server.review import install
from tests.cases.standins import Reader, orchestrator
from tests.server.review.reviewing import KEY, review_app
from tests.server.serving import ASKED, MODEL, OPTIONS, QUESTION, refusal, serving, until, user
from tests.server.test_command import launch

REPORT = b"Quixotia has an effusion."
CASE = {
    "tasks": ["acuity"],
    "examinations": [{"modality": "echo", "file": "echo.txt"}],
    "uploads": {"echo.txt": b64encode(REPORT).decode()},
}


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def client(url):
    return httpx.Client(base_url=url, timeout=300, trust_env=False)


def test_every_route_of_the_store_needs_the_secret_and_a_chat_needs_none(tmp_path, service):
    with review_app(tmp_path, key=None) as app, serving(app) as url, client(url) as web:
        secret = app.state.secret
        assert web.post("/v1/cases", json=CASE, headers=bearer(secret)).status_code == 200
        paths, base = app.openapi()["paths"], create_app(service).openapi()["paths"]
        routes = [(method, path) for path in paths.keys() - base.keys() for method in paths[path]]
        assert len(routes) >= 5
        for method, path in routes:
            assert paths[path][method]["security"]
            address, body = re.sub(r"\{\w+\}", "1", path), CASE | {"reviewer": "Dr A"}
            for headers in ({}, bearer("unused"), bearer(secret[:-1]), {"Authorization": secret}):
                response = web.request(method, address, json=body, headers=headers)
                assert refusal(response, 401)["code"] == "invalid_secret"
        chat = {"model": "marc-panel", "messages": user(ASKED)}
        assert web.post("/v1/chat/completions", json=chat, headers=bearer("unused")).status_code == 200
        assert web.post("/v1/panel", json={"question": QUESTION, "options": OPTIONS}).status_code == 200
        assert sum(web.get("/v1/reviews", headers=bearer(secret)).json()["counts"].values()) == 3
        for path in ("/", "/page/api.js", "/openapi.json", "/metrics", "/health"):
            assert secret not in web.get(path).raise_for_status().text


def test_an_api_key_takes_the_secrets_place(tmp_path):
    with review_app(tmp_path) as app, serving(app) as url, client(url) as web:
        assert web.get("/v1/reviews", headers=bearer(KEY)).status_code == 200
        assert refusal(web.get("/v1/reviews"), 401)["code"] == "invalid_api_key"
        assert not list(tmp_path.glob("*/secret"))


def test_a_killed_servers_secret_and_uploads_go_at_the_next_start(folder, tmp_path):
    running = PrivateFolder(tmp_path)
    (others := running.uploads / "echo.txt").write_bytes(REPORT)
    flags = "--model", folder, "--threads", 1
    with launch(tmp_path, *flags) as (process, web):
        [file] = tmp_path.glob("*/secret")
        secret = file.read_text()
        assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
        assert web.get("/v1/reviews", headers=bearer(secret)).status_code == 200
        (file.parent / "uploads" / "echo.txt").write_bytes(REPORT)
        log = "\n".join(process.send(signal.SIGKILL).err)
        assert f"{web.base_url}/#secret={secret}" in log and str(file) in log
    assert len(list(tmp_path.rglob("echo.txt"))) == 2
    with launch(tmp_path, *flags) as (process, web):
        assert list(tmp_path.rglob("echo.txt")) == [others]
        refusal(web.get("/v1/reviews", headers=bearer(secret)), 401)
        assert process.send(signal.SIGTERM).status == 0
    assert list(tmp_path.glob("marc-server-*")) == [running.uploads.parent]


def test_an_upload_is_in_the_servers_folder_and_only_while_it_is_read(tmp_path, monkeypatch):
    may_read, read = threading.Event(), Reader.read
    monkeypatch.setattr(Reader, "read", lambda *arguments: may_read.wait() and read(*arguments))
    with (
        review_app(tmp_path, key=None) as app,
        serving(app) as url,
        client(url) as web,
        ThreadPoolExecutor() as thread,
    ):
        reply = thread.submit(web.post, "/v1/cases", json=CASE, headers=bearer(app.state.secret))
        try:
            until(lambda: list(tmp_path.glob("marc-server-*/uploads/*/echo.txt")))
            PrivateFolder(tmp_path)  # Another server starts.
        finally:
            may_read.set()
        assert reply.result().json()["findings"][0]["text"] == REPORT.decode()
        assert not list(tmp_path.rglob("echo.txt"))


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/cases", {"tasks": ["acuity"], "history": "Quixotia", "echo_text": "An effusion"}),
        ("/v1/panel", {"question": "Is Quixotia well?", "options": OPTIONS}),
        (
            "/v1/chat/completions",
            {
                "model": "marc-panel",
                "messages": [{"role": "user", "content": "Quixotia " * 20}],
                "max_tokens": 1,
            },
        ),
    ],
)
def test_the_cache_tells_no_client_of_a_stored_text(engine, settings, tmp_path, monkeypatch, path, body):
    prompts, submit = [], type(engine).submit

    def record(self, prompt, *arguments):
        prompts.append(list(prompt))
        return submit(self, prompt, *arguments)

    monkeypatch.setattr(type(engine), "submit", record)
    app = create_app(service := Service(engine, settings, name=MODEL))
    with orchestrator(tmp_path, engine, specialists=[Reader()], step_tokens=2) as cases:
        install(app, service, cases)
        with serving(app) as url, client(url) as web:
            web.post(path, json=body, headers=bearer(app.state.secret)).raise_for_status()
            same = {"model": MODEL, "prompt": prompts[0], "max_tokens": 1}
            first, second = (web.post("/v1/completions", json=same).json()["usage"] for _ in range(2))
    cached = [each["prompt_tokens_details"]["cached_tokens"] for each in (first, second)]
    assert cached[1] == len(prompts[0]) - 1 and cached[0] < cached[1] - 20
