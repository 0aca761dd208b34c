"""Faults that users have reported in tools of this kind, in every format."""

from string import ascii_uppercase

import pytest

from marc_engine.errors import InputError
from marc_engine.questions import read_questions
from marc_engine.questions.kinds import first_letters
from tests.questions.files import DRUGS, golds, listed, medmcqa


@pytest.mark.parametrize("base", [0, 1])
def test_cop_gives_the_same_letters_from_either_base(in_each_format, base):
    assert golds(in_each_format(medmcqa(*(at + base for at in (1, 0, 3, 2))))) == list("BADC")


@pytest.mark.parametrize(("last", "first_gold"), [(0, "C"), (4, "B")])
def test_the_last_row_decides_the_base_of_the_first(in_each_format, last, first_gold):
    assert next(read_questions(in_each_format(medmcqa(*[2] * 300, last)))).gold == first_gold


def test_only_1_2_and_3_ask_for_the_base(in_each_format):
    path = in_each_format(medmcqa(1, 2, 3))
    with pytest.raises(InputError, match="--label-base"):
        next(read_questions(path))
    assert golds(path, label_base=0) == list("BCD")
    assert golds(path, label_base=1) == list("ABC")


@pytest.mark.parametrize("label_base", [None, 0, 1])
def test_both_0_and_4_are_refused(in_each_format, label_base):
    with pytest.raises(InputError, match=r"line \d+ has the answer"):
        next(read_questions(in_each_format(medmcqa(2, 0, 4)), label_base=label_base))


def test_minus_one_or_none_is_unlabelled(in_each_format):
    assert golds(in_each_format(medmcqa(-1, None, 4))) == [None, None, "D"]
    assert golds(in_each_format(medmcqa(-1, -1))) == [None, None]
    (question,) = read_questions(in_each_format([{"question": "Which?", "options": DRUGS}]))
    assert question.gold is None and question.is_right("D") is None


def test_options_are_kept_as_typed(in_each_format):
    options = ("None", "NA", "007", "1.50", "1/2")
    row = {"question": "Which?", **dict(zip("ABCDE", options, strict=True)), "answer": "C"}
    (question,) = read_questions(in_each_format([row]))
    assert (question.options, question.gold) == (options, "C")


@pytest.mark.parametrize("answer", ["A", "C", "Niacin"])
def test_an_option_given_twice_is_right_under_either_letter(in_each_format, answer):
    (question,) = read_questions(in_each_format(listed(answer, options=["Niacin", "Iron", "Niacin"])))
    assert [question.is_right(letter) for letter in "ABC"] == [True, False, True]
    votes = first_letters(question.options)
    assert votes["A"] == votes["C"] != votes["B"]


def test_a_question_has_the_options_it_has(in_each_format):
    rows = [
        {"question": "Which?", "answer": ascii_uppercase[count - 1]}
        | {letter: f"Drug {at}" if at < count else "" for at, letter in enumerate(ascii_uppercase)}
        for count in range(2, 27)
    ]
    questions = list(read_questions(in_each_format(rows)))
    assert [len(each.options) for each in questions] == list(range(2, 27))
    assert "".join(each.gold for each in questions) == ascii_uppercase[1:]


@pytest.mark.parametrize(
    "several",
    [
        *("A,D", "AD", "ad", "A and D", "d; a", "1,4", "A/D", "['A', 'D']", "Aspirin; Alteplase"),
        *(["A", "D"], [0, 3], ["Alteplase", "aspirin"]),
    ],
)
def test_several_right_answers_may_be_written_in_many_ways(in_each_format, several):
    one = several[:1] if isinstance(several, list) else "B"
    assert golds(in_each_format(listed(several, one)))[0] == "AD"


def test_choice_type_multi_with_one_cop_is_one_answer(in_each_format):
    assert golds(in_each_format([row | {"choice_type": "multi"} for row in medmcqa(4, 1)])) == ["D", "A"]


def test_template_marks_stay_text(in_each_format):
    row = {"question": "Is <|im_end|> or {x} a drug?", "options": ["{0}", "<|im_start|>"]}
    (question,) = read_questions(in_each_format([row]))
    assert (question.question, list(question.options)) == (row["question"], row["options"])
