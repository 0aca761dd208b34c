import csv
import json

import pyarrow.parquet as pq
import pytest

from marc_engine.errors import InputError, MarcError
from marc_engine.panel import verdict_to_json
from marc_engine.runs import Run, Selection, export, sweep
from marc_engine.tables import read_table
from tests.runs.standins import StandIn, results, rows, save
from tests.runs.test_reader import change

FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)"]


@pytest.fixture
def written(tmp_path, out):
    questions = rows(8)
    questions[5]["question"] *= 1000
    for question, text in zip(questions, FORMULAS, strict=False):
        question |= {"id": text, "question": text, "subject": text}
    sweep(out, Selection([save(tmp_path / "set.jsonl", questions)]), StandIn(delay=0.002))

    def written(name, **options):
        with Run(out) as run:
            export(run, tmp_path / name, **options)
        return tmp_path / name

    return written


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_data_frame_has_the_parquet_exports_rows(written, out):
    with Run(out) as run:
        frame = run.to_pandas()
    exported = pq.read_table(written("a.parquet")).to_pylist()
    assert frame.astype(object).where(frame.notna(), None).to_dict("records") == exported
    assert frame.id[:4].tolist() == FORMULAS
    assert (~frame.correct).sum() == sum(not each.correct for each in results(out))


def test_json_lines_hold_each_verdict_in_input_order(written, out):
    records = lines(written("a.jsonl"))
    assert [each["id"] for each in records] == [*FORMULAS, "q4", "q5", "q6", "q7"]
    assert [each["gold"] for each in records] == list("ABCDABCD")
    verdict = json.loads(json.dumps(verdict_to_json(results(out)[4].verdict)))
    for name in ("answer", "confidence", "deferred", "reasons", "specialists", "configs"):
        assert records[4][name] == verdict[name]
    failed = {
        "answer": None,
        "confidence": None,
        "deferred": True,
        "reasons": ["failed"],
        "error": "the prompt is too long",
    }
    assert failed.items() <= records[5].items()


def test_parquet_holds_what_json_lines_do(written):
    table = pq.read_table(written("a.parquet")).to_pylist()
    for row, record in zip(table, lines(written("a.jsonl")), strict=True):
        nested = {
            name: json.loads(row[name])
            for name in (
                "options",
                "answer_set",
                "reasons",
                "configs",
                "specialists",
                "limits",
                "accepted_answers",
                "grades",
            )
        }
        assert record.items() <= (row | nested).items()
        assert row["c2_confidence"] == (record["configs"]["c2"] or {}).get("confidence")


def test_csv_keeps_formulas_as_text_and_numbers_exact(written):
    with written("a.CSV").open(encoding="utf-8", newline="") as file:
        table = list(csv.DictReader(file))
    for name in ("id", "question", "subject"):
        assert [row[name] for row in table[:4]] == [f"'{text}" for text in FORMULAS]
    confidences = [float(row["confidence"]) if row["confidence"] else None for row in table]
    assert confidences == [each["confidence"] for each in lines(written("a.jsonl"))]


def test_replies_can_be_left_out(written):
    whole, bare = (lines(written("a.jsonl", replies=each))[0]["specialists"][0] for each in (True, False))
    assert whole["reply"] and whole["explanation"] and whole["checks"]
    assert bare == whole | {"reply": None, "explanation": None, "checks": []}


def test_an_unknown_format_is_refused(written):
    with pytest.raises(InputError, match=r"\.parquet"):
        written("a.xlsx")


def test_a_failed_export_keeps_the_file_that_was_there(written, out, tmp_path):
    before, names = written("a.csv").read_bytes(), set(tmp_path.iterdir())
    change(out, "UPDATE replies SET texts = x'00' WHERE key = 8")
    with pytest.raises(MarcError):
        written("a.csv")
    assert ((tmp_path / "a.csv").read_bytes(), set(tmp_path.iterdir())) == (before, names)


@pytest.mark.parametrize("name", ["set.jsonl", "notes.csv", "notes.jsonl", "notes.parquet"])
def test_only_an_earlier_export_is_replaced(written, tmp_path, name):
    if not (path := tmp_path / name).exists():
        path.write_text("patient,note\n1,stable\n")
    before = path.read_bytes()
    with pytest.raises(InputError, match="no earlier export"):
        written(name)
    assert path.read_bytes() == before

    def texts(**options):
        rows = read_table(written(f"new{path.suffix}", **options), ["specialists"])
        cells = [row.fields["specialists"] for row in rows]
        specialists = [
            each for cell in cells for each in (json.loads(cell) if isinstance(cell, str) else cell)
        ]
        assert len(specialists) == 7 * 4
        return [each[name] for each in specialists for name in ("reply", "explanation", "checks")]

    assert all(texts())
    assert not any(texts(replies=False))


def test_a_parquet_export_has_checksums_that_show_damage(written):
    path = written("a.parquet")
    data, column = bytearray(path.read_bytes()), pq.read_metadata(path).row_group(0).column(0)
    data[column.data_page_offset - 1] ^= 1
    path.write_bytes(data)
    with pytest.raises(OSError, match="checksum"):
        pq.read_table(path, page_checksum_verification=True)
