import csv
import hashlib
import json
import random
import tracemalloc

import pyarrow.parquet as pq
import pytest

from marc_engine.cases import Examination, Store, audit, listing
from marc_engine.tables.writer import TableLayout, csv_lines
from tests.cases.standins import Reader, case, orchestrator


@pytest.fixture
def store(tmp_path):
    (report := tmp_path / "echo.txt").write_text("EF 62%")
    with orchestrator(tmp_path / "store", specialists=[Reader()]) as each:
        fields = {"patient": "007", "date": "2024-03-01", "labels": {"sick": True}}
        first = each.assess(case(examinations=[Examination("echo", report)], **fields))
        each.review(first, "Dr Müller", {"sick": "well"}, "=1+1")
        each.review(first, "Dr B", {"sick": "sick"}, "Two\nlines")
        each.withdraw(each.assess(case("one", "EF 26%", **fields)), "Dr C", "Misfiled")
    return tmp_path / "store"


def test_every_review_is_exported_with_the_evidence_that_its_reviewer_saw(store, marc):
    status, out, _ = marc("export", store)
    rows = [json.loads(line) for line in out.splitlines()]
    assert status == 0
    assert [
        (r["event"], r["reviewer"], r["version"], r["decisions"], r["note"], r["findings"]) for r in rows
    ] == [
        ("review", "Dr Müller", 1, {"sick": "well"}, "=1+1", "ECHO: EF 62%"),
        ("review", "Dr B", 1, {"sick": "sick"}, "Two\nlines", "ECHO: EF 62%"),
        ("withdrawal", "Dr C", 1, {}, "Misfiled", "ECHO: EF 62%"),
        ("withdrawal", "Dr C", 2, {}, "Misfiled", "ECG: EF 26%"),
    ]
    assert [r["successor"] for r in rows] == [rows[3]["entry"]] * 3 + [None]
    first = rows[0]
    assert first["assessed"] <= first["at"] <= rows[1]["at"] and first["proposed"] == {"sick": "sick"}
    assert (first["models"]["model"], first["models"]["echo specialist"]) == ("Model", "Reader")
    assert first["files"][0]["sha256"] == hashlib.sha256(b"EF 62%").hexdigest()
    assert "labels" not in first["evidence"]["case"]


def test_an_export_is_private_and_replaces_only_an_export(store, marc, tmp_path):
    table, parquet = tmp_path / "audit.csv", tmp_path / "audit.parquet"
    assert [marc("export", store, "--to", to)[0] for to in (table, table, parquet)] == [0, 0, 0]
    with table.open(encoding="utf-8-sig", newline="") as file:
        row = next(csv.DictReader(file))
    assert (row["reviewer"], row["patient"], row["note"]) == ("Dr Müller", "'007", "'=1+1")
    assert pq.read_table(parquet)["patient"].to_pylist() == ["007"] * 4
    assert table.stat().st_mode & 0o777 == 0o600
    table.write_text("id,age\n1,70\n")
    assert "is no earlier export of reviews" in marc("export", store, "--to", table)[2]
    assert "takes only --to" in marc("export", store, "--threshold", 0.5)[2]


def cell(text):
    _, line = csv_lines([{"note": text}], TableLayout({"note": "string"}, for_spreadsheets=True))
    return next(csv.reader([line]))[0]


def test_text_stays_text_in_a_spreadsheet():
    for text in (
        "=1+1",
        " @SUM(A1)",
        "\t-2",
        "+A1",
        "007",
        "1/2",
        "1E5",
        "1.50",
        "MAR1",
        "true",
        "#N/A",
        "9" * 16,
    ):
        assert cell(text) == f"'{text}"
    for text in ("17", "2024-03-01", "2024-03-01T10:00:00.000+00:00", "May", "p-204", 'a;"=b', "Dr A", ""):
        assert cell(text) == text
    assert cell("🫁" * 20_000) == "🫁" * 16_000 + "… [cut: JSON Lines have it whole]"


def test_the_export_holds_a_few_reviews_at_a_time(store, monkeypatch):
    def peak(opened, copies):
        with opened.transaction():
            for _ in range(copies):
                opened.rows("INSERT INTO reviews (entry, body) SELECT entry, body FROM reviews WHERE key = 1")
        tracemalloc.start()
        count = sum(1 for _ in csv_lines(audit.records(opened), audit.LAYOUT))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return count, most

    monkeypatch.setattr(audit, "ROWS_AT_ONCE", 10)
    with Store(store) as opened:
        (few, small), (many, large) = peak(opened, 40), peak(opened, 160)
    assert (few, many) == (45, 205) and large < 1.5 * small


def test_a_search_finds_what_holds_its_words_and_whole_ids_first(tmp_path):
    dice = random.Random(0)
    names = sorted({"".join(dice.choices("aAéÉ1%_", k=dice.randint(1, 4))) for _ in range(40)})
    with orchestrator(tmp_path) as each:
        each.assess_all(map(case, names))
        for text in names:
            found = [row["name"].lower() for row in listing.queue(each.store, find=text)["entries"]]
            assert sorted(found) == sorted(name.lower() for name in names if text.lower() in name.lower())
            assert found[0] == text.lower()
