import pytest

from marc_engine.errors import InputError
from marc_engine.questions import read_questions
from tests.questions.files import DRUGS, golds, listed, medmcqa

PAIRS = list(zip("ABCD", DRUGS, strict=True))


@pytest.mark.parametrize(
    "columns",
    [
        dict(PAIRS),
        {f"Option {letter}": text for letter, text in reversed(PAIRS)},
        {f"choice_{number}": text for number, text in enumerate(DRUGS, 1)},
        {f"ending{number}": text for number, text in enumerate(DRUGS)},
        {"choices": DRUGS},
        {"choices": [f"{letter}. {text}" for letter, text in PAIRS]},
        {"choices": {"label": list("ABCD"), "text": DRUGS}},
        {"options": dict(reversed(PAIRS))},
        {"options": [{"key": letter, "value": text} for letter, text in PAIRS]},
        {"answers": [{"aid": number, "atext": text} for number, text in enumerate(DRUGS, 1)]},
        {"options": repr(DRUGS)},
        {"options": repr(dict(PAIRS))},
        {"options": "['Aspirin' 'Heparin'\n 'Warfarin' 'Alteplase']"},
        {"options": "(A) Aspirin\n(B) Heparin\n(C) Warfarin\n(D) Alteplase"},
        {"options": "a) Aspirin, b) Heparin, c) Warfarin, d) Alteplase"},
        {"options": "A. Aspirin B. Heparin C. Warfarin D. Alteplase"},
        {"options": "A、Aspirin B、Heparin C、Warfarin D、Alteplase"},
        {"question": "Which?\nA. Aspirin\nB. Heparin\nC. Warfarin\nD. Alteplase\nAnswer:"},
        dict(PAIRS) | {"options": DRUGS},
    ],
)
def test_forms_of_options(in_each_format, columns):
    (question,) = read_questions(in_each_format([{"question": "Which?", "answer": "C"} | columns]))
    assert (question.question, list(question.options), question.gold) == ("Which?", DRUGS, "C")


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"options": ["Iron"]}, "needs 2 to 26 options"),
        ({"options": [f"Drug {n}" for n in range(27)]}, "has 27"),
        ({"options": {"text": [f"Drug {n}" for n in range(27)]}}, "has 27"),
        ({"options": ["Iron", "", "Zinc"]}, "option B is empty"),
        ({"options": {"A": "Iron", "C": "Zinc"}}, "option B is empty"),
        ({"options": {"label": ["A", "B"], "text": DRUGS}}, "differ in number"),
        ({"options": ["B. Iron", "A. Zinc"]}, "labelled B, A"),
        ({"options": ["A. Iron", "C. Zinc", "D. Tin"]}, "labelled A, C, D"),
        ({"options": "(A) Iron (B) Zinc (D) Tin"}, "option C is missing"),
        ({"options": "A. Hepatitis B. B. Measles"}, "could start in 2 places"),
        ({"options": "A. Gout B. Mumps C. Rabies D. Sepsis from E. coli"}, "an option or a species"),
        ({"options": "Iron, Zinc"}, "not lettered"),
        ({"options": "['Iron', 'Zinc'"}, "not a complete list"),
        ({"question": "Which?\nA. Iron\nB. Zinc\nAnswer: B"}, "written into the question"),
        (dict(PAIRS) | {"options": DRUGS[::-1]}, "differs from the option columns"),
    ],
)
def test_options_that_could_move_the_answer_are_reported(jsonl, columns, cause):
    lettered = listed("A", "B", options=["A. Iron", "B. Zinc"])
    *good, broken = golds(jsonl([*lettered, {"question": "Which?", "answer": "B"} | columns]))
    assert good == ["A", "B"] and cause in broken


@pytest.mark.parametrize(
    "options",
    [["A. baumannii", "B. cereus", "C. difficile"], ["B. cereus", "A. israelii"], ["1.5 mg", "2.5 mg"]],
)
def test_species_and_decimals_are_not_labels(jsonl, options):
    *_, question = read_questions(jsonl(listed("A", "B") + listed("B", options=options)))
    assert (list(question.options), question.gold) == (options, "B")


def test_names_and_labels_in_another_language(in_each_format):
    row = {"问题": "哪个器官", "选项": {"甲": "肺", "乙": "肝"}, "答案": "乙"}
    (question,) = read_questions(in_each_format([row]))
    assert (question.question, question.options, question.gold) == ("哪个器官", ("肺", "肝"), "B")


def test_a_flag_maps_other_column_names(in_each_format):
    path = in_each_format(
        [{"Nr": 7, "Fall": "Ein Kind.", "Text": "Was?", "w": "Eisen", "x": "Zink", "ok": "B"}]
    )
    with pytest.raises(InputError):
        golds(path)
    columns = {"id": "Nr", "context": "Fall", "question": "Text", "options": "w,x", "answer": "ok"}
    (question,) = read_questions(path, columns=columns)
    assert (question.id, question.question, question.gold) == ("7", "Ein Kind.\n\nWas?", "B")


@pytest.mark.parametrize(("columns", "cause"), [({"answer": "kop"}, "'kop'"), ({"hint": "cop"}, "role")])
def test_a_mistyped_flag_is_refused(jsonl, columns, cause):
    with pytest.raises(InputError, match=cause):
        golds(jsonl(medmcqa(4)), columns=columns)


def test_ids_are_unique_and_do_not_depend_on_position(jsonl):
    rows = listed("A", "B", "C")
    forward = [each.id for each in read_questions(jsonl(rows))]
    assert [each.id for each in read_questions(jsonl(rows[::-1]))] == forward[::-1]
    named = [row | {"id": name} for row, name in zip(rows, ["x", "x", "x#2"], strict=True)]
    assert [each.id for each in read_questions(jsonl(named))] == ["x", "x#2", "x#2#2"]


@pytest.mark.parametrize(
    "options", ["['Iron' 'Zinc', 'Lead']", "['Iron', 'Zinc'] # or 'Lead'", "['a', 0b11]"]
)
def test_a_list_that_python_would_change_is_refused(jsonl, options):
    first, second = listed("A", "A")
    assert "not a complete list" in golds(jsonl([first, second | {"options": options}]))[1]
