import random

import pytest

from marc_engine.errors import InputError
from marc_engine.questions import Question, read_questions
from marc_engine.questions.pasted import answer_line, read_message, read_typed

STEM, OPTIONS = "He bleeds. Which drug is given?", ("Protamine", "Vitamin K")
LINES = f"{STEM}\nA. Protamine\nB. Vitamin K"


@pytest.mark.parametrize(
    "request_",
    [
        "Reply with 'ANSWER: X'.",
        'End with "Answer: <letter>."',
        "Please give your final answer in the form ANSWER: [LETTER]",
        "Use this format:\nANSWER: $LETTER",
        'Before answering, think it over. Provide your answer at the end as "ANSWER: $ANSWER", unquoted.',
    ],
)
@pytest.mark.parametrize(("text", "options"), [(LINES, OPTIONS), (STEM, ())])
def test_a_request_for_an_answer_line_is_no_part_of_the_question(request_, text, options):
    for message in f"{request_}\n\n{text}", f"{text}\n\n{request_}", f"{text}\n{request_}":
        question, wants_line = read_message(message)
        assert (question.question, question.options, wants_line) == (STEM, options, True)


def test_what_shares_a_sentence_with_the_request_stays():
    assert (
        read_message("Give the diagnosis and end with ANSWER: X.").question.question == "Give the diagnosis"
    )
    assert read_message("Which? A) x B) y reply with ANSWER: X").question.options == ("x", "y")


@pytest.mark.parametrize("end", ["Answer: B", "Reply with the letter.", "Answer with care. Answer: X-linked"])
def test_other_words_about_the_answer_ask_for_no_line(end):
    assert not read_message(f"{LINES}\n\n{end}").wants_line


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (LINES, "choice"),
        (f"Select all that apply. {LINES}", "several"),
        (f"{LINES}\n\n(Choose all answers that apply.)", "several"),
        (f"More than one option may be right. {LINES}", "several"),
        (f"He had all tests that were due. {LINES}", "choice"),
        ("He has:\n- fever\n- a rash\nWhat is the likeliest diagnosis?", "text"),
        ("Is it safe? Answer yes or no.", "text"),
        ("True or false: heparin crosses the placenta.", "text"),
        ("In which lobe is it? Be brief.", "text"),
        ("She has:\n- fever\n- a rash\nName the organism.", "text"),
        *(
            (each, None)
            for each in ("Hello", "Why?", "What do you mean?", "What about aspirin?", "Is it safe?")
        ),
        ("Explain what heparin does?", None),
    ],
)
def test_the_wording_gives_the_kind(text, kind):
    asked = read_message(text)
    assert (asked and asked.question.kind) == kind


@pytest.mark.parametrize(
    "text",
    [
        f"{STEM}\n1. Protamine\n2. Vitamin K",
        f"{STEM}\nProtamine\nVitamin K",
        f"{STEM} (i) Protamine (ii) Vitamin K",
        f"{STEM}\nB. Protamine\nC. Vitamin K",
        "Which of the following reverses heparin?",
        "Select all that apply: protamine, vitamin K",
    ],
)
def test_options_that_are_not_understood_are_never_taken_for_a_question_with_none(text):
    for read in read_message, read_typed:
        with pytest.raises(InputError, match="letter them A, B, C"):
            read(text)
    assert read_typed(text, kind="text").question == text


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        *(
            (each, "several")
            for each in ("(Choose two.)", "Multiple answers may be right.", "Tick all boxes that apply.")
        ),
        ("There may be more than one correct answer.", "several"),
        ("Do not give more than one answer.", "choice"),
        ("A nurse is told to check all pulses.", "choice"),
    ],
)
def test_a_file_a_chat_and_python_read_the_same_kind_from_the_same_words(words, kind):
    stem, options = f"Which is it? {words}", ["Iron", "Zinc"]
    (in_file,) = read_questions([{"question": stem, "options": options}])
    in_chat = read_message(f"{stem}\nA. Iron\nB. Zinc").question
    assert in_file.kind == in_chat.kind == Question.of(stem, options).kind == kind


def test_any_message_gives_a_question_none_or_a_message():
    dice, found = random.Random(0), 0
    request = "Reply with 'ANSWER: $LETTER' where LETTER is one of A,B."
    bits = [request, "Which?", "\n", "\n\n", "\n\nA) ", "\nB) ", "x", " ", "?", ":", "Select all that apply"]
    for _ in range(2000):
        try:
            asked = read_message("".join(dice.choices(bits, k=dice.randrange(9))))
        except InputError:
            continue
        found += bool(asked and asked.question.options)
    assert found


def test_the_answer_line():
    lines = map(answer_line, ["B", "AC", "25 mg", None], ["choice", "several", "number", "choice"])
    assert list(lines) == ["ANSWER: B", "ANSWER: A,C", "ANSWER: 25 mg", "The panel gave no answer."]
