"""Input past the limits is refused by a process that has too little memory to hold it."""

import gzip
import json

import pytest

from marc_engine.errors import MarcError
from marc_engine.questions import read_questions
from marc_engine.questions.question import MAX_CHARACTERS
from tests.questions.files import golds, listed
from tests.tables.test_limits import CAP, capped, pytestmark  # noqa: F401


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"question": "x" * 3 * MAX_CHARACTERS}, f"over {MAX_CHARACTERS:,} characters"),
        ({"options": [1] * 1_000_000}, "2 to 26 options"),
        ({"options": "['a'," + "1," * 1_000_000 + "]"}, "list or mapping"),
        ({"options": "[" * 1_000_000}, "list or mapping"),
        ({"options": "['" + "\\'" * 49_000}, "list or mapping"),
        ({"options": "['a', 0x" + "f" * 5000 + "]"}, "list or mapping"),
        ({"question": "a" * 900_000, "context": ["ab"] * 400_000}, "400,000 parts"),
    ],
    ids=["long", "many options", "long literal", "deep literal", "open quote", "huge number", "long context"],
)
def test_a_question_past_a_limit_costs_only_its_row(jsonl, columns, cause):
    first, middle, last = listed("A", "B", "C")
    read, _ = capped(jsonl([first, middle | columns, last]))
    assert read.startswith("A ") and ", line 2: " in read and cause in read and read.endswith(" C")


def test_a_question_at_the_limit_is_read_whole(jsonl):
    row = {"question": "x" * (MAX_CHARACTERS - 2), "options": ["y", "z"]}
    (question,) = read_questions(jsonl([row]))
    assert question.question == row["question"]


def test_a_file_larger_than_memory_is_read(typed):
    row = gzip.compress((json.dumps(listed("B")[0] | {"question": "x" * 500_000}) + "\n").encode())
    count = CAP // 500_000 + 1
    assert capped(typed(row * count, "a.jsonl.gz"))[0].split() == ["B"] * count


def test_no_room_for_the_temporary_file_is_one_line(jsonl, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    with pytest.raises(MarcError, match="TMPDIR"):
        golds(jsonl([row | {"question": "x" * 900_000} for row in listed(*"ABCDA")]))


def test_ids_stay_unique_however_they_imitate_our_numbering(jsonl):
    ids = ["a" + "#2" * count for count in [*range(1100), 0]]
    rows = [listed("A")[0] | {"id": name} for name in ids]
    assert [each.id for each in read_questions(jsonl(rows))] == [*ids[:-1], "a" + "#2" * 1100]
