import json

import pytest
from openpyxl import Workbook

from marc_engine.errors import InputError
from tests.reports.reporting import HEADER, reported, table

ROWS = [("A", "A", 0.9), ("B", "C", 0.6), ("C", "C", 0.75), ("D", "A", 0.2)]


@pytest.mark.parametrize(
    ("confidence", "correct", "score", "expected"),
    [
        ([0.9, 1.0], [1, 0], "ece", 0.45),
        ([0.0, 1.0], [1, 1], "ece", 0.5),
        ([0.6, 0.7], [1, 0], "ece", 0.15),
        ([0.9, 0.8, 0.7], [1, 1, 1], "auroc", None),
        ([0.9, 0.8, 0.9, 0.8], [1, 1, 0, 0], "auroc", 0.5),
        ([0.99999999, 0.999999999], [0, 1], "auroc", 1),
    ],
)
def test_known_scores_survive_a_file(csv, confidence, correct, score, expected):
    rows = [("A", "BA"[right], value) for value, right in zip(confidence, correct, strict=True)]
    assert reported(table(csv, rows))[score] == pytest.approx(expected)


@pytest.mark.parametrize("value", ["NaN", "1.2", "-0.1", "85", "inf", "high", "%"])
def test_a_bad_confidence_names_its_line(csv, value):
    with pytest.raises(InputError, match=f"answers.csv, line 3: confidence .*'{value}'"):
        reported(table(csv, [ROWS[0], ("A", "A", value)]))


@pytest.mark.parametrize(
    "text",
    [
        "Results\n\nGold;Answer;Confidence\na;(A);0,9\nb;c.;0,6\nc;C) Iron;0,75\nd;A;0,2\n",
        "\ufeffconfidence\tanswer\tgold\r\n90%\tA\tA\r\n60 %\tC\tB\r\n75%\tC\tC\r\n20%\tA\tD\r\n",
        "gold,answer,confidence\n0,0.0,.9\n1,2.0,6e-1\n2,2.0,.75\n3,0.0,.2\n",
        'gold,answer,confidence\nno,No.,.9\nyes,**maybe**,.6\nmaybe,"""Maybe.""",.75\nunsure,no!,.2\n',
        "gold,answer,confidence\nE. coli,e. coli,.9\nE. hirae,E. coli,.6\nTB,TB,.75\nC. auris,C. diff,.2\n",
        "gold,answer,confidence\nA. Iron,A,.9\nB. Zinc,C,.6\nC. Tin,C,.75\nD. Lead,A,.2\n",
        "gold,answer,confidence,error\nA,A,.9,False\nB,C,.6,0\nC,C,.75,0.25\nD,A,.2,True\n",
        "gold,answer,confidence\nno,No,.9\nyes,maybe,.6\nmaybe,MAYBE,.75\nunsure,no,.2\n",
    ],
)
def test_other_spellings_give_the_same_report(csv, text):
    expected = reported(table(csv, ROWS))
    csv.write_text(text, encoding="utf-8")
    assert reported(csv) == expected


def test_an_unanswered_question_is_wrong_and_an_unlabelled_one_is_not_scored(csv):
    found = reported(
        table(csv, [("A", "A", 0.9), ("B", "", 0.3), ("B", "", ""), ("", "A", 0.1), ("-1", "A", 1)])
    )
    assert (found["n"], found["accuracy"], found["auroc"]) == (3, 1 / 3, 1)
    assert found["ece"] == pytest.approx((0.1 + 0.3) / 2)
    counts = found["counts"]
    assert (counts["questions"], counts["unlabelled"], counts["unanswered"], counts["no_confidence"]) == (
        5,
        2,
        2,
        1,
    )


def test_none_among_gold_words_is_ambiguous(csv):
    with pytest.raises(InputError, match="line 3: gold must be empty if it is missing"):
        reported(table(csv, [("Mild", "Mild", 0.9), ("None", "None", 0.6)]))
    assert reported(table(csv, [("A", "A", 0.9), ("None", "A", 0.6)]))["n"] == 1


def test_a_cell_that_cannot_be_read_is_named_with_its_own_cause(tmp_path):
    book = Workbook()
    for row in HEADER, ROWS[0], ("A", "A", "=1/2"):
        book.active.append(row)
    book.save(path := tmp_path / "answers.xlsx")
    with pytest.raises(InputError, match=r"line 3: cell C3 .*formula"):
        reported(path)


def test_a_row_has_failed_if_it_has_an_error_and_no_answer(csv):
    rows = [("A", "", "", "timeout"), ("A", "", "", "False"), ("A", "A", 0.5, "retried")]
    counts = reported(table(csv, rows, (*HEADER, "error")))["counts"]
    assert (counts["failed"], counts["unanswered"]) == (1, 1)


def test_repeats_are_counted_by_text_or_else_by_id(csv):
    def repeats(extra, *names):
        counts = reported(table(csv, [(*ROWS[0], *row) for row in extra], (*HEADER, *names)))["counts"]
        return counts["repeated_questions"], counts["repeated_options"]

    listed = [("Why?", '["a", "b"]'), ("why? ", '["b", "a"]'), ("Why?", '["c", "c", "d"]')]
    assert repeats(listed, "question", "options") == (1, 1)
    assert repeats([(1, "x"), (1, "x"), (1, "y")], "id", "file") == (1, None)


def test_a_table_with_no_labels_has_no_scores(csv):
    found = reported(table(csv, [("", "A", 0.5)]))
    assert [found[name] for name in ("n", "accuracy", "chance", "ece", "brier")] == [
        0,
        None,
        None,
        None,
        None,
    ]


def test_a_constant_confidence_stands_beside_the_scores(csv):
    found = reported(table(csv, [("A", answer, 0.99) for answer in "AAABB"]))
    assert found["ece"] == pytest.approx(0.39)
    assert [found["constant"][name] for name in ("mean_confidence", "ece", "auroc", "brier")] == [
        0.6,
        0,
        0.5,
        0.24,
    ]


def test_chance_comes_from_the_options_and_is_marked_where_it_is_assumed(csv):
    def chance(path, **options):
        found = reported(path, **options)
        return found["chance"], found["chance_assumed"]

    assert chance(table(csv, ROWS)) == (0.25, True)
    assert chance(csv, n_options=5) == (0.2, False)
    assert chance(table(csv, [(*row, 10) for row in ROWS], (*HEADER, "n_options"))) == (0.1, False)
    assert chance(table(csv, ROWS[:1])) == (None, True)


def test_configurations_are_compared_on_the_questions_that_they_share(csv):
    header = ("gold", "c1_answer", "c1_confidence", "c2_answer", "c2_confidence")
    rows = [("A", "A", 0.9, "A", 0.5), ("B", "A", 0.9, "A", 0.1), ("B", "B", 0.9, "", "")]
    found = reported(table(csv, rows, header))
    assert [(each["n"], each["accuracy"]) for each in found["configs"].values()] == [(2, 0.5), (2, 0.5)]
    assert (found["n"], found["accuracy"], found["configs_missing"]) == (3, 1 / 3, {"c1": 0, "c2": 1})
    assert found["ablation"]["c1_to_c2"]["accuracy"] == 0


def test_json_lines_may_leave_out_a_field(tmp_path):
    path = tmp_path / "answers.jsonl"
    rows = [{"gold": "A"}, {"gold": "B", "answer": "B", "confidence": 0.75}, {"answer": "A", "confidence": 0}]
    path.write_text("\n".join(map(json.dumps, rows)))
    found = reported(path)
    assert (found["n"], found["accuracy"], found["mean_confidence"]) == (2, 0.5, 0.75)


@pytest.mark.parametrize("value", ["NaN", "Infinity"])
def test_nan_in_json_is_refused_too(tmp_path, value):
    path = tmp_path / "answers.jsonl"
    path.write_text("".join(f'{{"gold": "A", "answer": NaN, "confidence": {each}}}\n' for each in (1, value)))
    with pytest.raises(InputError, match="line 2: confidence"):
        reported(path)


def test_only_the_largest_subjects_are_listed(csv, monkeypatch):
    monkeypatch.setattr("marc_engine.reports.report.MAX_GROUPS", 2)
    found = reported(table(csv, [(*ROWS[0], subject) for subject in "xyyzzz"], (*HEADER, "subject")))
    assert {name: each["n"] for name, each in found["by_subject"].items()} == {"y": 2, "z": 3}
    assert (found["n"], found["unlisted"]["subjects"]) == (6, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no rows"),
        ("gold,answer,confidence\n", "has no rows"),
        ("gold,prediction,confidence\nA,A,1\n", "no column answer.*gold, prediction, confidence"),
        ("gold,answer,confidence\nA,A,1\nA,A,0,5\nA,A,1\n", "line 3: 4 cells"),
        ("gold,answer,confidence\nA,A,1\nB,Aspirin,1\n", "line 3: answer must be one letter"),
        ("gold,answer,confidence\n0,A,1\n1,B,1\n", "gold holds 0, 1 but answer holds A, B"),
        ("gold,answer,confidence\n0,1,1\n1,2,1\n", "gold holds 0, 1 but answer holds 1, 2"),
    ],
)
def test_a_table_that_would_be_scored_wrongly_is_refused(csv, text, message):
    csv.write_text(text)
    with pytest.raises(InputError, match=message):
        reported(csv)
