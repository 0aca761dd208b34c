"""A model is known by its files, through the real hub client and a local stand-in for the hub."""

import hashlib
import json
import shutil
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from huggingface_hub import constants

from marc_engine.errors import ModelError
from marc_engine.llm.factory import Model
from marc_engine.llm.identity import folder_revision, same_model
from marc_engine.llm.source import locate
from marc_engine.runs import Run
from tests.llm.engines import engine_of
from tests.runs.standins import results, rows, save

NAME = "lab/model"
FIRST, README, RETRAINED, RETOKENIZED = (each * 40 for each in "abcd")


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub, parts = self.server, self.path.partition("?")[0].split("/")
        is_listing = parts[1] == "api"
        commit = {"main": hub.main}.get(asked := parts[6 if is_listing else 4], asked)
        files, status, data, headers = hub.commits.get(commit), 200, b"", {"X-Repo-Commit": commit}
        if hub.refusal or files is None:
            status, headers["X-Error-Code"] = hub.refusal or (404, "RevisionNotFound")
        elif not is_listing and parts[5] not in files:
            status, headers["X-Error-Code"] = 404, "EntryNotFound"
        elif is_listing:
            listed = [
                {"type": "file", "path": name, "size": len(each), "oid": hashlib.sha1(each).hexdigest()}
                for name, each in files.items()
            ]
            data = json.dumps(listed).encode()
        else:
            data = files[parts[5]]
            headers["ETag"] = hashlib.sha1(data).hexdigest()
            hub.fetched += [parts[5]] * (self.command == "GET")
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        return data

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tiny_model, tmp_path, monkeypatch):
    files = {path.name: path.read_bytes() for path in tiny_model.iterdir()}
    weights = files["model.safetensors"]
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.main, server.refusal, server.fetched, server.cache = FIRST, None, [], tmp_path / "cache"
        server.commits = {
            FIRST: files,
            README: files | {"README.md": b"A model."},
            RETRAINED: files | {"model.safetensors": weights[:-4096] + bytes(4096)},
            RETOKENIZED: files | {"chat_template.jinja": b"{{ messages[-1].content }}"},
        }
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(server.cache))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def run(marc, tmp_path):
    file = save(tmp_path / "set.jsonl", rows(80))
    flags = ["--out", tmp_path / "out", "--mode", "fast", "--kv-tokens", 4096, "--dtype", "float32"]
    return lambda limit, *more, model=NAME: marc(
        "run", file, *flags, "--limit", limit, "--model", model, *more
    )


def released(revision):
    """All that the last release stored of a model."""
    return {"model": NAME, "revision": revision, "quantize": None}


@pytest.mark.parametrize(("commit", "is_same"), [(README, True), (RETRAINED, False), (RETOKENIZED, False)])
def test_two_commits_are_compared_with_no_weights_downloaded(hub, commit, is_same):
    hub.main = commit
    assert same_model(released(FIRST), Model(NAME).identity()) == is_same
    assert hub.fetched == ["config.json"]


def test_the_cache_answers_where_the_hub_cannot(hub, tiny_model, monkeypatch):
    for commit in (FIRST, README, RETOKENIZED):
        locate(NAME, commit).download()
    shutil.rmtree(hub.cache / "models--lab--model" / "trees")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    folder = Model(str(tiny_model)).identity()
    assert same_model(released(FIRST), released(README))
    assert same_model(released(FIRST), folder) and same_model(folder, released(README))
    assert not same_model(released(FIRST), released(RETOKENIZED))
    assert not same_model(released("e" * 40), released(FIRST))
    assert not same_model(released(FIRST), released(README) | {"quantize": "int8"})


def test_two_models_are_not_one_for_sharing_a_config(hub):
    assert not same_model(Model(NAME).identity(), Model("lab/other", revision=RETRAINED).identity())


def test_a_run_and_its_calibrator_outlive_their_commit(hub, run, marc, tiny_model, tmp_path):
    assert run(60)[0] == 0
    assert marc("calibrate", tmp_path / "out", "--out", tmp_path / "fit.json")[0] == 0
    del hub.commits[FIRST]
    shutil.rmtree(hub.cache)
    hub.main = README

    def ask(*model):
        flags = ["--mode", "fast", "--calibrator", tmp_path / "fit.json", "--kv-tokens", 4096]
        return marc("ask", "Which?", "-oIron", "-oZinc", "-oLead", "-oTin", *flags, "--model", *model)

    assert ask(NAME)[0] == 0 and ask(tiny_model)[0] == 0
    assert "fitted for the model" in ask(NAME, "--revision", RETOKENIZED)[2]
    assert "made with revision" in run(61, "--revision", RETOKENIZED)[2]
    assert run(61)[0] == 0 and run(62, model=tiny_model)[0] == 0
    assert len(results(tmp_path / "out")) == 62


def test_a_run_takes_the_revision_that_it_is_given_and_stays_on_it(hub, run, tiny_model, tmp_path):
    assert run(1, "--revision", RETRAINED)[0] == 0 and run(2)[0] == 0
    with Run(tmp_path / "out") as stored:
        assert [each["engines"][0]["revision"] for each in stored.invocations] == [RETRAINED] * 2
    assert "has no revision 'v9'" in run(3, "--revision", "v9")[2]
    assert "--revision is for a model on" in run(3, "--revision", "v9", model=tiny_model)[2]


@pytest.mark.parametrize(
    "refusal", [(401, "GatedRepo"), (403, "GatedRepo"), (401, "RepoNotFound"), (403, "")]
)
def test_a_gated_or_private_model_says_how_to_log_in(hub, refusal):
    hub.refusal = refusal
    with pytest.raises(ModelError, match=r"\A.*gated.*hf auth login.*HF_TOKEN\Z"):
        engine_of(NAME)


@pytest.mark.parametrize("text", ['{"eos_token_id": [2, ', "", "[]", '{"eos_token_id": "</s>"}'])
def test_a_damaged_generation_config_is_named_in_one_line(tiny_model, tmp_path, text):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    (folder / "generation_config.json").write_text(text)
    with pytest.raises(ModelError, match=r"\A.*generation_config.json.*\Z"):
        engine_of(folder)


@pytest.mark.parametrize(
    ("name", "text", "revision_in_the_last_release"),
    [
        ("chat_template.jinja", "a", "files-1bdcd9dd436a6195"),
        ("tokenizer_config.json", '{"chat_template": "a"}', "files-e248d9dc468c52e7"),
    ],
)
def test_a_processors_template_counts_only_where_it_is_read(
    tmp_path, name, text, revision_in_the_last_release
):
    def revision(template):
        (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": template}))
        return folder_revision(tmp_path)

    (tmp_path / "config.json").write_text("{}")
    assert revision("b") != revision("c")
    (tmp_path / name).write_text(text)
    assert revision("b") == revision("c") == revision_in_the_last_release
    (tmp_path / name).unlink()
    (tmp_path / "tokenizer_config.json").write_text('{"chat_template": null}')
    assert revision("b") != revision("c")
