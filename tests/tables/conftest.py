import pytest

from tests.tables.files import FORMATS, save


@pytest.fixture(params=FORMATS)
def in_each_format(request, tmp_path):
    return lambda rows: save(tmp_path / f"questions.{request.param}", rows)


@pytest.fixture
def jsonl(tmp_path):
    return lambda rows: save(tmp_path / "questions.jsonl", rows)


@pytest.fixture
def typed(tmp_path):
    def write(text, name="questions.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write
