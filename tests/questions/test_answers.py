"""A gold letter is right, or there is a message."""

import json

import pytest

from marc_engine.errors import InputError
from marc_engine.questions import read_questions
from tests.questions.files import DRUGS, golds, listed, medmcqa

BLOOD = ["O", "A", "AB", "B"]
DOSES = ["4", "3", "2", "1"]


@pytest.mark.parametrize(
    "answer",
    [
        *("B", "b", " (B) ", "b.", "B)", "\uff22", "Option B", "opb", "Answer: B", ["B"], "['B']"),
        *("Heparin", "HEPARIN.", "B. Heparin", "(b) heparin"),
    ],
)
def test_spellings_of_an_answer(jsonl, answer):
    assert golds(jsonl(listed(answer))) == ["B"]


@pytest.mark.parametrize("answer", ["E", "Hep", "B. Warfarin", "B+", True, {"B": 1}, "2.5", -2])
def test_an_answer_that_names_no_option_breaks_only_its_row(jsonl, answer):
    first, middle, last = golds(jsonl(listed("A", answer, "D")))
    assert (first, middle[0], last) == ("A", "!", "D")


@pytest.mark.parametrize("name", ["answer", "gold"])
@pytest.mark.parametrize(
    ("plain", "options", "answer", "gold"),
    [
        ("C", BLOOD, "B", "B"),
        ("Warfarin", BLOOD, "B", "D"),
        ("Warfarin", BLOOD, "AB", "C"),
        (4, DOSES, 1, "A"),
        (0, DOSES, 1, "B"),
        ("Warfarin", DOSES, 1, "D"),
        ("Warfarin", ["All", "Some", "None"], "None", "C"),
        ("Warfarin", ["K", "Na", "Cl"], "Na", "B"),
        ("Warfarin", ["BCG", "OPV", "OPC"], "OPC", "C"),
        (-1, ["1", "0", "-1"], -1, None),
    ],
)
def test_the_rest_of_the_column_tells_a_code_from_a_text(jsonl, name, plain, options, answer, gold):
    assert golds(jsonl(listed(answer, options=options, name=name) + listed(plain, name=name)))[0] == gold


@pytest.mark.parametrize("others", [[], ["C", "Warfarin"]])
def test_a_code_that_is_also_a_text_is_reported_if_the_column_does_not_tell(jsonl, others):
    assert "a label or an option's text" in golds(jsonl(listed("B", options=BLOOD) + listed(*others)))[0]


def test_doses_without_their_unit_are_not_positions(jsonl):
    rows = listed(4, 50, 100, options=["4 mg", "50 mg", "100 mg", "200 mg"])
    assert [each[0] for each in golds(jsonl(rows))] == ["!"] * 3


def test_nan_as_pandas_writes_it_is_a_missing_value(jsonl):
    nan = float("nan")
    (short,) = read_questions(jsonl(medmcqa(nan, options=[*DRUGS[:3], nan])))
    assert (short.gold, list(short.options)) == (None, DRUGS[:3])
    assert golds(jsonl(medmcqa(4.0, nan, 1.0))) == ["D", None, "A"]


def test_letter_case_tells_options_apart_where_it_must(jsonl):
    exact, vague = golds(jsonl(listed("CO", "co", options=["Co", "CO", "Cu"])))
    assert exact == "B" and "several options" in vague


def test_questions_that_lost_their_last_option_say_nothing_of_the_base(jsonl):
    lost = medmcqa(3, 3, options=[*DRUGS[:3], None])
    assert golds(jsonl(medmcqa(0, 1, 2) + lost)) == [
        *"ABC",
        *["!the answer 3 names none of the 3 options"] * 2,
    ]
    with pytest.raises(InputError, match="--label-base"):
        golds(jsonl(medmcqa(1, 2, 3) + lost))


def test_a_base_that_the_file_contradicts_is_refused(jsonl):
    with pytest.raises(InputError, match="--label-base is 1, but line 2 has the answer 0"):
        golds(jsonl(medmcqa(1, 0)), label_base=1)


def test_with_the_base_given_a_rare_slip_costs_only_its_row(jsonl):
    *good, slip = golds(jsonl(medmcqa(*[0, 1, 2, 3] * 25, 4)), label_base=0)
    assert good == list("ABCD") * 25 and slip.startswith("!")


def test_options_that_carry_numbers_give_the_base(jsonl):
    assert golds(jsonl(listed(2, options=dict(enumerate(DRUGS, 1))))) == ["B"]
    assert golds(jsonl(listed(2, options=dict(enumerate(DRUGS))))) == ["C"]


@pytest.mark.parametrize(
    ("columns", "gold"),
    [
        ({"answer": "Heparin", "answer_idx": "B"}, "B"),
        ({"answer": "Heparin", "answer_idx": 1}, "B"),
        ({"answer": "Heparin", "answer_idx": 2}, "B"),
        ({"answer": "Because it acts at once.", "answer_idx": "B"}, "B"),
        ({"answer": "B", "label": "Haematology"}, "B"),
        ({"answer": "A", "gold": "B"}, "B"),
        ({"answer": "A", "ground_truth": "B"}, "B"),
        ({"answer": "A", "gold": None}, None),
    ],
)
def test_answer_columns_complete_each_other(jsonl, columns, gold):
    assert golds(jsonl([{"question": "Which?", "options": DRUGS} | columns])) == [gold]


@pytest.mark.parametrize("other", ["answer_idx", "correct_answer", "label", "target"])
def test_answer_columns_that_disagree_are_reported(jsonl, other):
    path = jsonl([{"question": "Which?", "options": DRUGS, "answer": "Aspirin", other: "B"}])
    assert f"answer and {other} name different options" in golds(path)[0]
    assert golds(path, columns={"answer": other}) == ["B"]


def test_the_text_beside_an_index_may_be_that_of_two_options(jsonl):
    row = {
        "question": "Which?",
        "options": ["Niacin", "Iron", "Niacin"],
        "answer": "Niacin",
        "answer_idx": "C",
    }
    assert golds(jsonl([row])) == ["C"]


def test_marks_for_right_and_wrong_are_not_options_a_and_b(jsonl):
    with pytest.raises(InputError, match="only 0 and 1"):
        golds(jsonl(listed(0, 1, 1, name="correct")))


def test_a_column_that_may_hold_the_answers_is_not_passed_over(jsonl):
    path = jsonl(listed("B", name="Answer (A-D)"))
    with pytest.raises(InputError, match="--column answer=answer_a_d"):
        golds(path)
    assert golds(path, columns={"answer": "Answer (A-D)"}) == ["B"]
    assert golds(path, columns={"answer": "-"}) == [None]


def test_an_answer_may_name_its_column(jsonl):
    row = {"question": "Which?", "Option 1": "Iron", "Option 2": "Zinc", "answer": "Option 2"}
    assert golds(jsonl([row])) == ["B"]
    assert golds(jsonl(medmcqa("opa")), columns={"options": "opd,opc,opb,opa"}) == ["D"]


def test_a_latin_letter_is_not_taken_for_the_cyrillic_one_like_it(jsonl):
    options = dict(zip("\u0410\u0411\u0412\u0413", DRUGS, strict=True))
    assert golds(jsonl(listed("\u0412", "B", options=options))) == ["C", "!the answer 'B' matches no option"]


@pytest.mark.parametrize(
    "row",
    [
        '{"question": "Which?", "options": ["Iron", "Zinc"], "answer": "A", "answer": "B"}',
        '{"question": "Which?", "options": {"A": "Iron", "B": "Zinc", "B": "Tin"}, "answer": "B"}',
    ],
)
def test_a_json_key_given_twice_is_reported(typed, row):
    good = json.dumps(listed("A")[0])
    first, second = golds(typed(f"{good}\n{row}\n", "questions.jsonl"))
    assert first == "A" and "is given twice" in second


def test_what_marc_questions_prints_reads_back_the_same(jsonl):
    row = {"id": "7", "question": "Which group?", "options": BLOOD, "gold": "B", "subject": "Blood"}
    (question,) = read_questions(jsonl([row]))
    assert {name: getattr(question, name) for name in row} == row | {"options": tuple(BLOOD)}


@pytest.mark.parametrize("answer", ["A\nor B", "A\u2028or B", "answer:\nz"])
def test_a_message_that_quotes_a_cell_is_one_line(jsonl, answer):
    _, broken = golds(jsonl(listed("A", answer)))
    assert " ".join(answer.split()) in broken


@pytest.mark.parametrize("name", ["answer_idx", "answer_letter", "cop", "answer"])
def test_a_column_of_texts_is_read_as_texts_whatever_its_name(in_each_format, name):
    rows = listed("WARFARIN", "HEPARIN", name=name) + listed("20", options=["5", "10", "20", "40"], name=name)
    rows += listed("E", "B", options=["B", "C", "D", "E"], name=name) + listed("1", options=DOSES, name=name)
    assert golds(in_each_format(rows)) == list("CBCDAD")


def test_a_column_of_codes_stays_one_where_its_name_says_so(jsonl):
    assert golds(jsonl(listed("B", options=BLOOD, name="answer_idx"))) == ["B"]
    assert golds(jsonl(medmcqa(4, 1, options=DOSES))) == ["D", "A"]
    assert "names none" in golds(jsonl(medmcqa(4, 1) + medmcqa(8, options=["2", "4", "6", "8"])))[-1]


@pytest.mark.parametrize(
    "write",
    [
        *(between.join for between in (" ", ",", "; ", "|", "")),
        lambda marks: [int(mark) for mark in marks],
        lambda marks: [mark == "1" for mark in marks],
        lambda marks: {letter: mark == "1" for letter, mark in zip("ABCD", marks, strict=False)},
    ],
)
def test_a_mask_names_the_option_that_it_marks(in_each_format, write):
    rows = listed(*map(write, ["0100", "1000", "0001", "0110", "0000"]))
    rows += listed(*map(write, ["01", "10"]), options=DRUGS[:2]) + listed(write("0010"), options=DRUGS[:3])
    *single, several, unmarked, second, first, short = golds(in_each_format(rows))
    assert [*single, second, first, short] == list("BADBAC")
    assert several == "BC" and unmarked == "!no option is marked as right"


def test_numbers_are_not_masks_where_no_other_cell_is_one(jsonl):
    assert golds(jsonl(listed("001", "003", "002", options=DRUGS[:3]))) == list("ACB")
    assert golds(jsonl(listed("100", options=["50 mg", "100 mg", "200 mg"])))[0].startswith("!")
    assert golds(jsonl(listed([0, 1], options=DRUGS[:2])), label_base=0) == ["AB"]


@pytest.mark.parametrize(
    "keys",
    [
        lambda row: ["opt_1", "opt_2", "opt_3", "opt_4"],
        lambda row: [f"{row}f3a-{at}c" for at in range(4)],
        lambda row: [4 * row + at + 1 for at in range(4)],
        lambda row: [f"answer_{letter}" for letter in "abcd"],
    ],
)
@pytest.mark.parametrize("name", ["answer", "correctOptionId"])
def test_an_answer_may_be_its_options_key(in_each_format, keys, name):
    rows = [
        {
            "question": f"Which {row}?",
            "options": [{"id": key, "text": text} for key, text in zip(keys(row), DRUGS, strict=True)],
            name: keys(row)[row % 4],
        }
        for row in range(9)
    ]
    assert golds(in_each_format(rows)) == list("ABCDABCDA")


@pytest.mark.parametrize(("key", "yes", "no"), [("isCorrect", True, False), ("fraction", 100, -33.3)])
def test_options_may_say_themselves_which_is_right(in_each_format, key, yes, no):
    def row(*right):
        pairs = zip("DCBA", DRUGS, strict=True)
        options = [{"key": at, "text": text, key: yes if at in right else no} for at, text in pairs]
        return {"question": "Which?", "options": options}

    one, several = golds(in_each_format([row("B"), row("A", "C")]))
    assert (one, several) == ("B", "AC")


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("Answer 1,Answer 2", ["B,", ",C", "A,C"]),
        ("Answer,Answer 2", ["Heparin,", "Warfarin,Warfarin", "Aspirin,Warfarin"]),
        ("correct_answer_1,correct_answer_2", ["2,-", "3,", "1,3"]),
        ("A correct,B correct,C correct", ["0,1,0", "FALSE,FALSE,TRUE", "1,0,1"]),
        ("correct_1,correct_2,correct_3", [",x,", ",,1", "yes,no,yes"]),
    ],
)
def test_an_answer_may_take_several_columns(typed, header, rows):
    text = f"question,A,B,C,{header}\n" + "".join(f"Which?,Aspirin,Heparin,Warfarin,{row}\n" for row in rows)
    *single, several = golds(typed(text))
    assert single == ["B", "C"] and several == "AC"


def test_numbered_answer_columns_are_the_options_where_no_others_are(typed):
    assert golds(typed("question,Answer 1,Answer 2,Answer 3,Correct\nWhich?,Tin,Zinc,Iron,3\n")) == ["C"]


def test_the_sample_exports_of_question_banks(shared_data):
    inputs = shared_data.parent / "inputs"
    first, second = golds(inputs / "moodle.csv")
    assert first == "B" and len(second) == 2 and second.isupper()
    assert golds(inputs / "anki.csv", columns={"options": "Q_1,Q_2,Q_3,Q_4", "answer": "Answers"}) == ["B"]
    assert golds(inputs / "answer-text-is-a-number.jsonl") == list("CCD")


@pytest.mark.parametrize("mask", ["F,T,F,F", "n y n n", "No; Yes; No; No"])
def test_a_mask_may_be_in_words_or_their_initials(jsonl, mask):
    assert golds(jsonl(listed(mask))) == ["B"]


def test_an_options_weight_marks_the_answer(jsonl):
    answers = [{"text": text, "weight": 100 * (text == "Heparin")} for text in DRUGS]
    assert golds(jsonl([{"question_text": "Which?", "answers": answers}])) == ["B"]


def test_a_star_marks_the_answer_only_where_most_questions_have_one(jsonl):
    def rows(*options):
        return jsonl([{"question": "Which?", "options": each.split(",")} for each in options])

    path = rows("Iron,*Zinc", "*A. Tin,B. Lead", "*K,*Na", "K,Na")
    assert golds(path) == ["B", "A", "AB", None]
    first, second, third, last = read_questions(path, kind="choice")
    assert [(each.options, each.gold) for each in (first, second, last)] == [
        (("Iron", "Zinc"), "B"),
        (("Tin", "Lead"), "A"),
        (("K", "Na"), None),
    ]
    assert "several right answers (A, B)" in third.cause
    assert golds(rows("*p < 0.05,Zinc", "Iron,Zinc")) == [None, None]
    assert golds(rows("*2,Wild type", "*E. coli*,Yeast")) == [None, None]
    assert golds(rows("*5 mg,10 mg", "10%,*20%", "1 day,*2-3 days")) == list("ABB")
    assert golds(rows("*2 allele,*17 allele")) == [None]
