"""Reports on every kind of question."""

from csv import DictReader

import pytest
from sklearn.metrics import f1_score

from marc_engine.errors import InputError
from marc_engine.reports.page import write_page
from marc_engine.runs import Run, export
from tests.reports.reporting import HEADER, opened, printed, reported, run, table
from tests.runs.standins import results
from tests.runs.test_kinds import OPTIONS, told

GOLD_SETS, GIVEN_SETS = ["AC", "B", "ABC", "AB", "C", "BC"], ["AC", "AB", "A", "C", "ABC", "B"]
SEVERAL = [{"kind": "several", "options": OPTIONS, "answer": ", ".join(gold)} for gold in GOLD_SETS]
NUMBERS = [{"kind": "number", "answer": -3, "low": -4, "high": -2, "unit": "mmol/L"}] * 3
TEXTS = [{"kind": "text", "answer": ["Pulmonary embolism", "Lung clot"]}] * 3
ANSWERS = [*GIVEN_SETS, "-2", "-1.9", "-3 mg", "PE", "<b>Gout</b>", "a lung clot", "B"]
CHOICE = {"options": OPTIONS, "answer": "B"}
ROWS = [
    {"question": f"Case {n}: which?", **row} for n, row in enumerate([*SEVERAL, *NUMBERS, *TEXTS, CHOICE])
]
FILES = {"a.jsonl": ROWS[:-1], "b.jsonl": ROWS[-1:]}


def f1(given):
    masks = ([[letter in each for letter in "ABC"] for each in sets] for sets in (GOLD_SETS, given))
    return f1_score(*masks, average="samples")


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return run(tmp_path_factory.mktemp("kinds") / "mixed", FILES, "vote", model=told(*ANSWERS))


@pytest.fixture(scope="module")
def better(tmp_path_factory):
    """Another seed, which knows the sets, and needs no judge."""
    model = told(*GOLD_SETS, *ANSWERS[6:9], *["Lung clot"] * 3, "B")
    return run(tmp_path_factory.mktemp("kinds") / "better", FILES, "vote", 1, model)


def test_each_kind_has_its_own_grades_and_chance(mixed):
    found = reported(mixed)
    assert found["kinds"] == {"several": 6, "number": 3, "text": 3, "choice": 1}
    kinds = [found["by_kind"][kind] for kind in ("several", "number", "text")]
    assert [each["accuracy"] for each in kinds] == pytest.approx([1 / 6, 1 / 3, 2 / 3])
    assert [each["chance"] for each in kinds] == pytest.approx([1 / 7, 0, 0])
    assert found["chance"] == pytest.approx((6 / 7 + 1 / 3) / 13)
    for each in (found, kinds[0], found["configs"]["c1"]):
        assert [each["f1"], each["f1_of_every_option"]] == pytest.approx([f1(GIVEN_SETS), f1(["ABC"] * 6)])
        assert each["intervals"]["f1"][0] < each["f1"] < each["intervals"]["f1"][1]
    assert kinds[2]["model_judged"] == {"judges": {"stand-in": 2}, "right": 1, "accuracy_without": 1 / 3}
    assert "f1" not in kinds[1] and kinds[1]["model_judged"] is None


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_an_export_gives_its_runs_scores_and_wrong_answers(mixed, tmp_path, suffix):
    with Run(mixed) as opened_run:
        export(opened_run, path := tmp_path / f"export.{suffix}")
    ours, theirs = reported(mixed), reported(path)
    assert {name for name in ours if ours[name] != theirs[name]} == {"name", "run"}
    with opened(mixed, path) as report:
        assert report.summaries[1].comparison.shared == len(ROWS)
        stored, exported = (each.source.records(range(len(ROWS))) for each in report.summaries)
        assert [each.verdict for each in stored] == [each.verdict for each in exported]


def test_a_comparison_has_f1_and_says_that_a_judge_graded(marc, mixed, better):
    assert reported(mixed, better)["others"][0]["against_first"]["f1"] == pytest.approx(1 - f1(GIVEN_SETS))
    shown = printed(marc, mixed, better, "--draws", 50)
    for part in (
        "accepted text: 2 by stand-in",
        "exact match",
        "every option",
        "Δ F1",
        "may reflect the judges",
    ):
        assert part in shown


def test_the_page_shows_what_would_have_been_right(mixed, tmp_path):
    with opened(mixed) as report:
        write_page(report, page := tmp_path / "page.html")
    text, wrong_choice = page.read_text(), not results(mixed)[-1].correct
    for part in "-4 to -2 mmol/L", "embolism; Lung clot. The grade is model-judged, by stand-in", "By kind":
        assert part in text
    assert (text.count("gold, missed"), text.count('"wrong">answered')) == (5, 4 + wrong_choice)
    assert "<b>Gout" not in text and "&lt;b&gt;Gout" in text


def test_the_table_pools_seeds_whose_judges_accepted_different_texts(marc, mixed, better, tmp_path):
    shown = printed(marc, mixed, better, "--table", tmp_path / "t.csv", "--draws", 50)
    assert "model-judged" in shown and "(stand-in)" in shown
    row, _ = DictReader((tmp_path / "t.csv").read_text().splitlines())
    assert (row["seeds"], row["model_judged"], row["judge"]) == ("2", "2", "stand-in")
    assert float(row["f1"]) == pytest.approx((1 + f1(GIVEN_SETS)) / 2)


def test_anyones_table_is_graded_by_its_kind_column_if_that_names_kinds(csv):
    header, rows = (
        (*HEADER, "kind"),
        [("25.2", "26 mL/min", 0.9, "number"), ("Gout", "the gout", 0.5, "text")],
    )
    assert reported(table(csv, rows, header))["accuracy"] == 1
    found = reported(table(csv, [("A", "a", 0.9, "text"), ("B", "A", 0.5, "image")], header))
    assert (found["accuracy"], found["kinds"]) == (0.5, {"choice": 2})
    with pytest.raises(InputError, match="line 2: gold 'high' is no answer of the kind number"):
        reported(table(csv, [("high", "3", 0.9, "number")], header))
