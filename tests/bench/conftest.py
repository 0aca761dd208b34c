import pytest

from marc_engine.bench.subject import Subject


@pytest.fixture(scope="session")
def subject(tiny_model):
    return Subject(str(tiny_model), "cpu", "float32", threads=1, kv_tokens=32768, without=("speculation",))


@pytest.fixture(scope="session")
def questions_file(request):
    return str(request.config.rootpath / "examples" / "questions.jsonl")
