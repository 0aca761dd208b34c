import pytest

from tests.runs.standins import rows, save


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def file(tmp_path):
    return save(tmp_path / "set.jsonl", rows(12))
