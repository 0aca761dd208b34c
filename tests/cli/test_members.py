"""Several `--model` flags, on tiny local models and an endpoint."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from marc_engine.cli.groups import ModelFlags
from marc_engine.errors import InputError, ModelError
from marc_engine.llm import memory
from marc_engine.llm.factory import Model
from marc_engine.llm.members import load_members
from marc_engine.panel import Panel, Settings
from marc_engine.runs import Run
from marc_engine.server import Service, create_app
from tests.llm.remote.endpoint import Endpoint
from tests.runs import tiny
from tests.runs.standins import results, rows, save
from tests.server.serving import serving

ASK = "ask", "Which?", "-oIron", "-oZinc", "--mode", "fast"


@pytest.fixture(scope="module")
def other(folder):
    return tiny.save_model(folder / "other", ["Which finding?"] * 9, num_hidden_layers=2)


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with Endpoint() as served:
        yield served


def test_local_and_remote_models_share_a_run_that_resumes(marc, model, other, endpoint, tmp_path):
    file, moved = save(tmp_path / "set.jsonl", rows(4)), shutil.copytree(other, tmp_path / "moved")
    url = endpoint.url.replace("//", "//me:hunter2@")

    def run(out, last, *flags):
        models = "--model", model, "--model", f"m@2024@{url}", "--model", last
        return marc("run", file, "--out", tmp_path / out, *models, "--mode", "fast", *flags)[0]

    assert run("run", other, "--limit", 2, "--kv-tokens", 4096, "--timeout", 30) == 0
    assert run("run", moved) == run("unbroken", other) == 0
    resumed, unbroken = results(tmp_path / "run"), results(tmp_path / "unbroken")
    assert [each.verdict.confidence for each in resumed] == [each.verdict.confidence for each in unbroken]
    assert [each.model for each in unbroken[0].verdict.specialists[::4]] == [str(model), "m@2024", str(other)]
    with Run(tmp_path / "run") as stored:
        assert [each["base_url"] for each in stored.recipe["members"]] == [None, endpoint.url, None]
        assert "hunter2" not in json.dumps([stored.recipe, stored.invocations])


def test_a_prompts_file_brings_its_models(marc, model, other, tmp_path):
    roles = f'[{{specialty = "x", model = "{model}"}}, {{specialty = "y", model = "{other}"}}]'
    (tmp_path / "two.toml").write_text(f"specialists = {roles}")
    verdict = json.loads(marc(*ASK, "--prompts", tmp_path / "two.toml", "--json")[1])
    played = [(each["specialty"], each["model"]) for each in verdict["specialists"]]
    assert played == [("x", str(model)), ("y", str(other))]
    given = ModelFlags([f"{other}/."]).members(Settings(prompts=tmp_path / "two.toml"))
    assert [each.name for each in given] == [f"{other}/.", str(model)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"model": ["a", "a"]}, "given twice"),
        ({"model": ["a", "b"], "revision": "main"}, "for one model"),
        ({"model": ["a", "b"], "timeout": 3}, "is for a remote model"),
        ({"model": ["a@http://localhost/v1"], "base_url": "http://localhost/v2"}, "for none of them"),
        ({"model": ["http://me:hunter2@localhost/v1"]}, "as --model NAME@URL"),
    ],
)
def test_flags_that_cannot_be_followed_are_refused(flags, message):
    with pytest.raises(InputError, match=message):
        ModelFlags(**flags).members(Settings())


def test_a_command_with_one_model_does_not_take_the_last():
    with pytest.raises(InputError, match="takes one --model"):
        ModelFlags(["a", "b"]).one()


def test_each_endpoint_gets_its_own_key(marc, endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "first")
    monkeypatch.setenv("OTHER_KEY", "second")
    with Endpoint() as second:
        models = "--model", f"a@{endpoint.url}", "--model"
        assert marc(*ASK, *models, f"b@{second.url}#key=OTHER_KEY")[0] == 0
        for served, key in [(endpoint, "first"), (second, "second")]:
            assert {headers["Authorization"] for _, headers, _ in served.requests} == {f"Bearer {key}"}
        assert "must name an environment variable" in marc(*ASK, *models, f"b@{second.url}#key=UNSET")[2]
        monkeypatch.setattr("marc_engine.llm.remote.address.Address.is_loopback", False)
        assert "OPENAI_API_KEY would go to" in marc(*ASK, *models, f"b@{second.url}")[2]


def test_engines_on_one_device_divide_its_memory(model, other, monkeypatch):
    models, room = [Model(str(each), "cpu") for each in (model, other)], memory.WORKING_ROOM["cpu"]
    weights, spare = sum(each.weight_bytes() for each in models), 20_000_000
    monkeypatch.setattr(memory, "free_bytes", lambda device: weights + 2 * room + spare)
    first, _ = load_members(models).values()
    assert first.info.kv_bytes == pytest.approx(spare / 4, rel=0.01)  # A CPU's pool takes half of its share.
    spare = -1
    with pytest.raises(ModelError, match="once the panel's other models have theirs"):
        load_members(models)


def test_engines_that_each_want_every_core_take_turns(model, other, monkeypatch):
    engines, running, most = load_members([Model(str(each), "cpu") for each in (model, other)]), [], []
    for engine in engines.values():

        def launch(*arguments, launch=engine.loop.runner.launch):
            running.append(1)
            launched = launch(*arguments)
            most.append(len(running))
            running.pop()
            return launched

        monkeypatch.setattr(engine.loop.runner, "launch", launch)
    panel = Panel(engines, mode="fast")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda number: panel.ask(f"Which is {number}?", ["Iron", "Zinc"]), range(20)))
    assert set(most) == {1}


def test_the_server_consults_every_model(model, other, endpoint):
    members = load_members([Model(str(model)), Model("m", base_url=endpoint.url), Model(str(other))])
    settings, body = Settings(mode="fast"), {"question": "Which?", "options": ["Iron", "Zinc"]}
    with serving(create_app(Service(members, settings, name="first"))) as url:
        reply = httpx.post(f"{url}/v1/panel", json=body, trust_env=False, timeout=60).json()
    assert [each["model"] for each in reply["verdict"]["specialists"][::4]] == list(members)
    assert reply["verdict"]["confidence"] == Panel(members, mode="fast").ask(**body).confidence
    assert reply["usage"] is None  # The endpoint's tokens are not counted.
