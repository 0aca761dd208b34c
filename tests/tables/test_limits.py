"""Input past the limits is refused by a process that has too little memory to hold it."""

import gzip
import json
import subprocess
import sys
import zipfile

import pytest

from marc_engine.errors import MarcError
from marc_engine.tables.grids import MAX_WORKBOOK
from marc_engine.tables.records import MAX_ROW
from tests.questions.files import golds, listed, medmcqa
from tests.tables.files import save

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on a process")

CAP = 256 << 20
MEGABYTE = b"x" * (1 << 20)
CAPPED = f"""
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, ({CAP}, {CAP}))
from marc_engine.errors import InputError
from marc_engine.questions import BrokenRow, read_questions
try:
    print(*(each if isinstance(each, BrokenRow) else each.gold for each in read_questions(sys.argv[1])))
except InputError as error:
    print(error)
print(*{{"torch", "numpy", "pyarrow", "openpyxl", "huggingface_hub"}} & set(sys.modules))
"""


def capped(path):
    """What was read, and the slow libraries that were imported for it."""
    done = subprocess.run([sys.executable, "-c", CAPPED, path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("a.jsonl.gz", json.dumps(listed("A")[0]) + '\n{"question": "'),
        ("a.json.gz", '[{"question": "'),
        ("a.json.gz", '{"questions": [{"question": "'),
        ("a.csv.gz", "question,A,B\n"),
        ("a.csv.gz", ""),
    ],
)
def test_a_row_of_ten_gigabytes_is_refused(typed, name, start):
    path = typed(gzip.compress(start.encode()) + gzip.compress(MEGABYTE) * 10_000, name)
    assert f"over the limit of {MAX_ROW:,} characters" in capped(path)[0]


def test_a_parquet_row_past_the_limit_is_refused(tmp_path):
    path = save(tmp_path / "a.parquet", [listed("A")[0] | {"question": "x" * 2 * MAX_ROW}])
    assert f"over the limit of {MAX_ROW:,} characters" in capped(path)[0]


def test_a_workbook_past_the_limit_is_refused(tmp_path):
    with (
        zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book,
        book.open("xl/sharedStrings.xml", "w") as texts,
    ):
        for _ in range(MAX_WORKBOOK // len(MEGABYTE) + 1):
            texts.write(MEGABYTE)
    assert "save it as CSV" in capped(tmp_path / "a.xlsx")[0]


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_text_files_need_no_slow_import(tmp_path, suffix):
    assert capped(save(tmp_path / f"a.{suffix}", medmcqa(4))) == ["D", ""]


def test_files_that_invite_rereading_are_read_in_one_pass(typed):
    """In quadratic time, each of these would take many minutes."""
    header, count = "question,A,B,answer\n", 100_000
    read = golds(typed(header + 'a","b\n' * count + "Why?,x,y,B\n"))
    assert len(read) == count + 1 and read[-1] == "B"
    with pytest.raises(MarcError, match="two columns are named 'a'"):
        golds(typed("question," + "A," * count))
    with pytest.raises(MarcError, match="1 cells where"):
        golds(typed(",".join(["question,A,B", *(f"c{n}c" for n in range(count // 4))]) + "\nA" * count))
    with pytest.raises(MarcError, match="nested over 32 deep"):
        golds(typed('{"wrap":' * 500 + str([1] * count) + "}" * 500, "a.json"))
