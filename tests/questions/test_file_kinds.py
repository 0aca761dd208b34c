"""Which kind a file's questions have, and that no answer gives itself away by it."""

import csv
import json
import random
from datetime import date, datetime

import openpyxl
import pandas as pd
import pytest

from marc_engine.errors import InputError
from marc_engine.questions import question_to_json, read_questions
from tests.questions.files import DRUGS, golds, listed


def bare(*answers, **columns):
    return [{"question": f"Question {n}?", "answer": each, **columns} for n, each in enumerate(answers)]


def kinds(path, **flags):
    return [getattr(each, "kind", "broken") for each in read_questions(path, **flags)]


def test_frenchmedmcqa_is_read_whole_as_one_kind(shared_data):
    path = shared_data / "other_kinds" / "frenchmedmcqa_dev.json"
    for question, row in zip(read_questions(path), json.loads(path.read_text()), strict=True):
        assert question.kind == "several" and question.question == row["question"].strip()
        assert question.gold == tuple(sorted(map(str.upper, row["correct_answers"])))


def test_medcalc_is_read_whole_without_its_explanations_and_entities(shared_data):
    path = shared_data / "other_kinds" / "medcalc_bench_test.csv"
    with path.open(encoding="utf-8") as file:
        for question, row in zip(read_questions(path), csv.DictReader(file), strict=True):
            assert question.question.split() == f"{row['Patient Note']} {row['Question']}".split()
            answer = row["Ground Truth Answer"]
            assert question.is_right(question.canonical(answer)) and question.unit is None
            if "/" in answer or "weeks" in answer:
                assert question.kind == "text"
            else:
                assert question.limits == (float(row["Lower Limit"]), float(row["Upper Limit"]))


def test_what_the_model_sees_never_depends_on_which_rows_have_several_answers(jsonl):
    dice, seen = random.Random(0), set()
    for _ in range(10):
        answers = ["A,B"] + [",".join(dice.sample("ABCD", dice.choice([1, 1, 2]))) for _ in range(9)]
        dice.shuffle(answers)
        rows = [row | {"kind": "several" if "," in row["answer"] else "choice"} for row in listed(*answers)]
        for each in (rows, listed(*answers)):
            seen |= {tuple((q.question, q.options, q.kind) for q in read_questions(jsonl(each)))}
    assert len(seen) == 1


def test_a_rare_slip_costs_only_its_row(jsonl):
    path = jsonl(listed("A,C", *"B" * 60))
    assert kinds(path) == ["broken"] + ["choice"] * 60 and "--kind several" in golds(path)[0]
    assert kinds(path, kind="several") == ["several"] * 61


def test_a_question_may_say_that_several_are_right(jsonl):
    def rows(*answers):
        *said, plain = listed(*answers)
        return jsonl([row | {"question": "Which? Select all that apply."} for row in said] + [plain])

    assert kinds(rows("A,C", "B", "D")) == kinds(rows("", "", "")) == ["several", "several", "choice"]
    assert kinds(rows("A", "B", "D")) == ["choice"] * 3


@pytest.mark.parametrize(
    ("answer", "cause"),
    [("A or C", "leaves open"), (["A", "F"], "names none"), ("1,3", "0 or 1"), (["Tin", "A"], "matches no")],
)
def test_a_doubtful_list_breaks_its_row(jsonl, answer, cause):
    assert cause in golds(jsonl(listed(answer, "A,B", "C,D")))[0]


@pytest.mark.parametrize(
    ("rows", "kind", "expected"),
    [
        (bare("yes", "No.", ""), "choice", ["A", "B", None]),
        (bare("maybe", "yes"), "choice", ["C", "A"]),
        (bare(False, True), "choice", ["B", "A"]),
        (bare("yes", "Liver", "2", "None", "Na", "NA"), "text", ["yes", "Liver", "2", "None", "Na", None]),
        (bare("12.50", "-1", "1,200 mL", ""), "number", ["12.5", "-1", "1200 mL", None]),
        (bare("12,5", "1,200"), "number", ["12.5", "1.2"]),
        (bare(3, 4, unit="mg"), "number", ["3 mg", "4 mg"]),
        (bare("5-FU", "6-MP"), "text", ["5-FU", "6-MP"]),
        ([{"question": "Why?"}], "text", [None]),
    ],
)
def test_a_file_without_options_shows_its_kind(in_each_format, jsonl, rows, kind, expected):
    path = in_each_format(rows)
    assert golds(path) == expected and set(kinds(path)) == {kind}
    questions = list(read_questions(path))
    assert list(read_questions(jsonl([*map(question_to_json, questions)]))) == questions


def test_several_texts_may_be_accepted(in_each_format):
    (question,) = read_questions(in_each_format(bare(["Vitamin B1", "Thiamine"])))
    assert [*map(question.is_right, ("thiamine", "vitamin B-1", "Vitamin B12"))] == [True, True, False]
    path = in_each_format([{"question": "Which?", "answers": ["Vitamin B1", "Thiamine"]}])
    assert next(read_questions(path, kind="text")).gold == question.gold


@pytest.mark.parametrize(
    "rows",
    [
        bare("B", "C"),
        bare(1, 3),
        bare("B", unit="Blood"),
        bare(2, unit="Blood", w="Aspirin", x="Heparin"),
        bare("A,C", "B. Heparin"),
        bare("Heparin", answer_idx="B"),
        bare("Heparin", w="Aspirin", x="Heparin"),
        bare("20", picks=["10", "20"]),
        bare("Heparin", picks="Aspirin|Heparin"),
        bare("Heparin", picks="(A) Aspirin (B) Heparin"),
        bare("Heparin", distractor1="Aspirin"),
        bare("Heparin", question="Which? (A) Aspirin (B) Heparin"),
        bare("Heparin", question="Which?\n1. Aspirin\n2. Heparin"),
        bare("Heparin", question="Which of the following is it?", foil="Aspirin"),
        bare("It is so. " * 30),
        [{"question": "Which?", "w": "Aspirin", "x": "Heparin"}],
    ],
)
def test_options_that_were_not_found_do_not_make_a_file_of_texts(jsonl, rows):
    with pytest.raises(InputError, match=r"have no options.*--kind text"):
        golds(jsonl(rows))
    assert set(kinds(jsonl(rows), kind="text")) == {"text"}


def test_a_row_that_lacks_the_options_that_others_have_is_broken(jsonl):
    lettered = bare("A", "B", question="Which?\nA. Iron\nB. Zinc")
    assert "has no options" in golds(jsonl(bare("Iron") + lettered))[0]


def test_the_kind_text_drops_the_options(jsonl):
    (question,) = read_questions(jsonl(listed("B")), kind="text")
    assert (question.options, question.gold) == ((), (DRUGS[1],))


@pytest.mark.parametrize(
    ("columns", "flags", "right", "wrong"),
    [
        ({}, {}, "210", "210.1"),
        ({}, {"tolerance": 0.1}, "180", "179.9"),
        ({"tolerance": "1%"}, {}, "202", "202.1"),
        ({"relative_tolerance": 0}, {}, "200", "200.01"),
        ({"tolerance": 0.3}, {"columns": {"margin": "tolerance"}}, "200.3", "200.31"),
        ({"Lower Limit": 250, "Upper Limit": 199}, {"tolerance": 0.01}, "250", "198.9"),
        ({"unit": "10^9/L", "answer": "200 x 10^9/L"}, {}, "200", "2e11"),
        ({"unit": "mL"}, {}, "200 ml", "200 L"),
    ],
)
def test_a_number_is_graded_as_its_file_says(jsonl, columns, flags, right, wrong):
    (question,) = read_questions(jsonl(bare(200, **columns)), **flags)
    assert (question.is_right(right), question.is_right(wrong)) == (True, False)
    assert list(read_questions(jsonl([question_to_json(question)]))) == [question]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"tolerance": 0.3}, "--column margin=NAME"),
        ({"low": 1, "high": 2}, "outside its own limits"),
        ({"low": 1, "high": ""}, "not a lower and an upper"),
        ({"limits": ["few", "many"]}, "not a number"),
        ({"unit": "mg", "answer": "200 g"}, "is in g"),
        ({"answer": "1,250"}, "thousands or decimals"),
        ({"answer": "120/80"}, "not one number"),
    ],
)
def test_a_number_that_cannot_be_graded_breaks_its_row(jsonl, columns, cause):
    assert cause in golds(jsonl(bare(200, **columns)), kind="number")[0]


def test_only_a_known_unit_is_taken_from_the_answer_and_told_to_the_model(jsonl):
    path = jsonl(bare("12 mg/kg", "21 hydroxylase", "47 XXY", "500 mg of amoxicillin", "2 tablets"))
    assert [each.unit for each in read_questions(path)] == ["mg/kg", None, None, None, "tablets"]
    assert kinds(path) == ["number", "text", "text", "text", "number"]
    assert kinds(jsonl(bare("3 sachets", unit="sachets"))) == ["number"]


def test_every_answer_column_that_is_named_gives_accepted_texts(jsonl):
    path = jsonl(bare("PE", aliases=["Pulmonary embolism"]))
    (question,) = read_questions(path, columns={"answer": "answer,aliases"})
    assert question.gold == ("PE", "Pulmonary embolism")


def test_a_whole_date_is_an_answer_and_what_excel_made_of_a_fraction_is_none(tmp_path):
    book = openpyxl.Workbook()
    for row in [("question", "answer"), ("Due when?", date(2021, 3, 14)), ("Risk?", date(2021, 1, 2))]:
        book.active.append(row)
    book.active["B3"].number_format = "d-mmm"
    book.save(tmp_path / "dates.xlsx")
    first, second = golds(tmp_path / "dates.xlsx")
    assert first == "2021-03-14" and "date or time 2-Jan" in second
    frame = pd.DataFrame(bare(datetime(2021, 3, 14), None))
    frame.to_parquet(tmp_path / "dates.parquet")
    assert golds(frame) == golds(tmp_path / "dates.parquet") == ["2021-03-14", None]


@pytest.mark.parametrize("serial", [44269, 1615680000000])
def test_a_date_that_was_saved_as_a_number_breaks_its_row(jsonl, serial):
    rows = bare(serial, question="What is her due date?") + bare(44269, question="What is the cost to date?")
    assert kinds(jsonl(rows)) == ["broken", "number"] and "is a date" in golds(jsonl(rows))[0]


def test_a_question_that_ends_with_its_own_answer_breaks_its_row(jsonl):
    ends = ("\nAnswer: gout.", " Ans: Gout", "\nAnswer:", "\nAnswer: in one word")
    rows = [{"question": f"What is it?{end}", "answer": "Gout"} for end in ends]
    assert kinds(jsonl(rows)) == ["broken", "broken", "text", "text"]
