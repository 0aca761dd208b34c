import pytest

from tests.cli.processes import finished, marc
from tests.runs import tiny
from tests.runs.standins import rows, save

QUESTIONS = 160


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cli")


@pytest.fixture(scope="package")
def model(folder):
    return tiny.save_model(folder / "model", [str(row) for row in rows(QUESTIONS)])


@pytest.fixture(scope="package")
def panel(folder, model):
    """The flags for the tiny model, with short replies."""
    return ["--model", model, "--threads", 1, "--prompts", tiny.save_prompts(folder / "short.toml", 3)]


@pytest.fixture(scope="package")
def command(folder, panel):
    return ["run", save(folder / "set.jsonl", rows(QUESTIONS)), *panel]


@pytest.fixture(scope="package")
def unbroken(folder, command):
    assert marc(*command, "--out", folder / "unbroken").status == 0
    results = finished(folder / "unbroken")
    assert [id for id, _ in results] == [f"q{n}" for n in range(QUESTIONS)]
    assert len({repr(each.verdict) for _, each in results}) == QUESTIONS
    return results


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"
