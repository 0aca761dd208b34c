import pytest

from tests.reports.reporting import run
from tests.runs.standins import rows


@pytest.fixture(scope="session")
def full_run(tmp_path_factory):
    """Two files of 40 and 20 questions. q0 fails, q1 has no gold answer, and q2 has its gold option twice."""
    questions = rows(60)
    questions[0]["question"] *= 1000
    questions[1]["answer"] = None
    questions[2]["options"] = ["Rash", "Rash", "Rash", "Pain"]
    return run(
        tmp_path_factory.mktemp("report") / "full", {"a.jsonl": questions[:40], "b.jsonl": questions[40:]}
    )


@pytest.fixture
def csv(tmp_path):
    return tmp_path / "answers.csv"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"
