"""Headers as people write them."""

import pytest

from marc_engine.errors import InputError
from marc_engine.questions import read_questions
from tests.questions.files import DRUGS, golds
from tests.tables.files import save_grid

CASE = "A man has pain.\n\nWhich drug?"


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("Stem,Question", "A man has pain.,Which drug?", CASE),
        ("Stem,Lead-in", "A man has pain.,Which drug?", CASE),
        ("Case,Question", "A man has pain.,Which drug?", CASE),
        ("Question,Clinical vignette", "Which drug?,A man has pain.", CASE),
        ("Case,Scenario,Question", "12,A man has pain.,Which drug?", CASE),
        ("Stem,Question", "Which drug?,Which drug?", "Which drug?"),
        ("Question,Question Text", "1,Which drug?", "Which drug?"),
        ("Stem", "Which drug?", "Which drug?"),
    ],
)
def test_no_part_of_a_question_is_dropped(typed, header, cells, expected):
    (question,) = read_questions(typed(f"{header},A,B,Answer\n{cells},x,y,B\n"))
    assert (question.question, question.gold) == (expected, "B")


def test_a_column_of_numbers_is_not_taken_for_the_questions(typed):
    found = golds(typed("Question,Text,A,B,Answer\nWhich drug?,,x,y,A\n2,Which dose?,x,y,B\n"))
    assert found[0] == "A" and "only the number 2" in found[1]


@pytest.mark.parametrize(
    "header", ["A,B,C,D,Option E", "option_a,option_b,option_c,option_d,E", "Option A,B,C,D,E"]
)
def test_option_columns_may_change_their_style(typed, header):
    (question,) = read_questions(typed(f"question,{header},Right\nWhich?,v,w,x,y,z,E\n"))
    assert (question.options, question.gold) == (tuple("vwxyz"), "E")


def test_a_blood_group_as_text_makes_the_letters_beside_it_doubtful(typed):
    found = golds(typed("question,A,B,C,D,answer\nQ1?,O,AB,A,B,AB\nQ2?,O,AB,A,B,A\nQ3?,w,x,y,z,D\n"))
    assert "could be a label or an option's text" in found[1] and found[2] == "D"


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx"])
def test_mmlu_needs_no_header(tmp_path, suffix):
    grid = [["Which drug is given?", *DRUGS, "C"], ["Which blood group is it?", "A", "B", "AB", "O", "D"]]
    assert golds(save_grid(tmp_path / f"a.{suffix}", grid)) == ["C", "D"]
    assert golds(save_grid(tmp_path / f"a.{suffix}", [["Spring term"], *grid])) == ["C", "D"]
    assert golds(save_grid(tmp_path / f"a.{suffix}", [[*row, ""] for row in grid])) == ["C", "D"]


@pytest.mark.parametrize(
    "cells",
    [["17", "Which drug?", *DRUGS[:3]], ["Which drug is given?", "Pharmacology", *DRUGS], DRUGS[::-1]],
)
def test_with_no_header_a_column_more_or_less_does_not_shift_the_answer(tmp_path, cells):
    with pytest.raises(InputError, match="no header row"):
        golds(save_grid(tmp_path / "a.csv", [[*cells, "C"], [*cells, "D"]]))
