"""Files as people save them."""

import bz2
import datetime
import gzip
import io
import json
import lzma
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from compression import zstd

from marc_engine.errors import InputError
from marc_engine.questions import Question, read_questions
from marc_engine.tables import BrokenRow, Record, read_table
from tests.questions.files import DRUGS, golds, listed, medmcqa
from tests.tables.files import save

CSV = 'id,question,A,B,answer\n1,Which µg?,Iron,Zinc,B\n2,"A ""cold"" sore?",Yes,No,A\n'
READ = [
    Question("1", "Which µg?", ("Iron", "Zinc"), "B"),
    Question("2", 'A "cold" sore?', ("Yes", "No"), "A"),
]
ROWS = [{"id": q.id, "question": q.question, "options": [*q.options], "answer": q.gold} for q in READ]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


def zipped(*members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for number, data in enumerate(members):
            archive.writestr(f"part{number}", data)
    return packed.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        *(CSV.replace(",", separator) for separator in (";", "\t", "|", ", ")),
        *(CSV.replace("\n", end) for end in ("\r\n", "\r", "\n\n", ",,\n", "\n,,,,\n")),
        "\ufeff" + CSV,
        "sep=;\n" + CSV.replace(",", ";"),
        "Question bank, spring term\n\n" + CSV,
        CSV.replace("id,question,A,B,answer", "ID, Question ,a,b,Correct Answer"),
        CSV.replace("\n2,", "\n\ufeffid,question,A,B,answer\n2,"),
        CSV.replace("\n2,", "\nid,question,B,A,answer\n2,").replace("Yes,No", "No,Yes"),
        CSV.rstrip(),
    ],
)
def test_csv_reads_as_the_clean_file_does(typed, text):
    assert list(read_questions(typed(text))) == READ


@pytest.mark.parametrize("name", ["questions.json", "questions.jsonl", "questions.txt"])
@pytest.mark.parametrize(
    "text",
    [
        LINES,
        "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
        json.dumps(ROWS),
        "".join(json.dumps(row, indent=1) for row in ROWS),
        json.dumps({"version": 1, "exams": {"2016": {"data": ROWS}}}, indent=1),
        json.dumps({row["id"]: {name: row[name] for name in list(row)[1:]} for row in ROWS}),
        json.dumps({name: [row[name] for row in ROWS] for name in ROWS[0]}),
        json.dumps({name: dict(enumerate(row[name] for row in ROWS)) for name in ROWS[0]}),
    ],
)
def test_json_reads_however_it_holds_its_rows(typed, text, name):
    assert list(read_questions(typed(text, name))) == READ


def test_a_json_document_larger_than_the_window_loses_no_row(typed):
    rows = [row | {"notes": "x" * 9973} for row in listed(*"ABCD" * 250)]
    assert golds(typed(json.dumps({"questions": rows}), "questions.json")) == list("ABCD" * 250)


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [
        ("gz", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", zstd.compress),
        ("zip", zipped),
    ],
)
def test_any_format_may_be_compressed(in_each_format, typed, suffix, pack):
    plain = in_each_format(ROWS)
    assert list(read_questions(typed(pack(plain.read_bytes()), f"{plain.name}.{suffix}"))) == READ


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("3,Iron, or zinc?,Iron,Zinc,B", "6 cells"),
        ("3,Which?,Iron,B", "4 cells"),
        ('3,"Which?,Iron,Zinc,B', "quote is not closed"),
        ("3,,Iron,Zinc,B", "question is empty"),
    ],
)
def test_a_broken_csv_row_is_reported_with_its_line(typed, row, cause):
    path = typed(CSV.replace("Which µg?", '"Which\nµg?"').replace("\n2,", f"\n\n{row}\n2,"))
    first, broken, last = read_questions(path)
    assert (first.gold, last) == ("B", READ[1])
    assert str(broken).startswith(f"{path}, line 5: ") and cause in broken.cause


@pytest.mark.parametrize("line", [1, 2, 3])
@pytest.mark.parametrize("row", ['{"question": "Cut', "17", "{}", json.dumps(ROWS[0] | {"id": "\ud83d"})])
def test_a_broken_json_line_is_reported_with_its_line(typed, row, line):
    lines = LINES.splitlines()
    lines.insert(line - 1, row)
    rows = list(read_questions(typed("\n".join(lines), "questions.jsonl")))
    assert rows.pop(line - 1).line == line and rows == READ


def test_a_broken_row_of_an_array_is_reported_with_its_line(typed):
    path = typed(f'[\n{json.dumps(ROWS[0])},\n\n{{"question": "Which?"}},\n{json.dumps(ROWS[1])}]', "a.json")
    first, broken, last = read_questions(path)
    assert [first, last] == READ and broken.line == 4


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.csv", "", "no questions"),
        ("a.csv", "id,question,A,B,answer\n", "no questions"),
        ("a.csv", "age,sex\n61,F\n", "no header row"),
        ("a.csv", "question,A,B,answer,Answer\nWhich?,Iron,Zinc,A,B\n", "two columns are named 'answer'"),
        ("a.csv", CSV.encode("cp1252"), "not UTF-8"),
        ("a.csv", CSV.encode("utf-16"), "not UTF-8"),
        ("a.json", json.dumps(ROWS)[:-1], "cut short"),
        ("a.json", json.dumps(ROWS, indent=1).replace('"Yes"', "Yes"), "line 15 is not valid JSON"),
        ("a.jsonl.gz", gzip.compress(LINES.encode(), mtime=0)[:-9], "cannot be read"),
        ("a.parquet", b"PAR1 and no more", "cannot be read"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "save it as a plain .xlsx"),
        ("a.zip", zipped(CSV, CSV), "holds 2 files"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_fault_of_the_whole_file_is_one_line_before_any_question(typed, name, data, cause):
    with pytest.raises(InputError, match=rf"^.*{name}: .*{cause}.*\Z"):
        next(read_questions(typed(data, name)))


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: cannot be read: No such file"):
        golds(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="a folder"):
        golds(tmp_path)


def test_excel_numbers_read_as_shown_and_a_date_is_reported(tmp_path):
    rows = medmcqa(4, options=[0.25, 1.5, 7, 0.125]) + medmcqa(
        1, options=[datetime.date(2026, 1, 2), 1, 2, 3]
    )
    book = openpyxl.load_workbook(path := save(tmp_path / "a.xlsx", rows))
    for cell, shown in zip(book.active[2][1:], ["0%", "0.00", "000", "0.0"], strict=False):
        cell.number_format = shown
    book.save(path)
    question, broken = read_questions(path)
    assert question.options == ("25%", "1.50", "007", "0.1")
    assert broken.line == 3 and "date" in broken.cause


def test_the_sheet_with_the_table_is_read_and_two_need_a_choice(tmp_path):
    book = openpyxl.load_workbook(path := save(tmp_path / "a.xlsx", ROWS))
    book.create_sheet("Notes", 0).append(["Spring term"])
    book.save(path)
    assert list(read_questions(path)) == READ
    book.copy_worksheet(book["Sheet"]).title = "Resit"
    book["Resit"]["D2"] = "A"
    book.save(path)
    with pytest.raises(InputError, match="each hold a table"):
        golds(path)
    assert golds(f"{path}#Resit") == ["A", "A"]


def test_any_table_gives_records_under_plain_names(typed):
    path = typed("Scores\nGold;Model Name;confidence\nA;x;0,9\nB;y\n")
    assert list(read_table(path, ["gold", "confidence"])) == [
        Record(3, {"gold": "A", "model_name": "x", "confidence": "0,9"}),
        BrokenRow(str(path), 4, "2 cells where the table has 3 columns"),
    ]


def test_a_name_with_two_values_breaks_only_the_rows_that_use_it(in_each_format):
    first, second = ROWS
    rows = [first | {"context": "Gout.", "Context": "Asthma."}, second | {"note": "x", "Note": "y"}]
    assert golds(in_each_format(rows)) == ["!'context' is given twice", "A"]


def test_a_rows_own_id_outranks_its_key(typed):
    text = json.dumps({"first": {"ID": "7", "question": "Why?", "options": DRUGS}}, indent=1)
    assert [each.id for each in read_questions(typed(text, "a.json"))] == ["7"]


def test_class_labels_in_parquet_mean_their_names(tmp_path):
    features = {"label": {"_type": "ClassLabel", "names": ["maybe", "no", "yes"]}}
    table = pa.Table.from_pylist(listed(0, 2, -1, options=["yes", "no", "maybe"], name="label"))
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), tmp_path / "test.parquet")
    assert golds(tmp_path / "test.parquet") == ["C", "A", None]


def test_a_parquet_page_that_fails_its_checksum_is_refused(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.Table.from_pylist(ROWS), path, compression="none", write_page_checksum=True)
    assert list(read_questions(path)) == READ
    path.write_bytes(path.read_bytes().replace(b"Iron", b"Lead"))
    with pytest.raises(InputError, match="checksum"):
        golds(path)
