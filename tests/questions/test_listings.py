"""Options that stand in the question too."""

import random

import pytest

from marc_engine.questions import read_questions
from tests.questions.files import golds, listed
from tests.questions.test_properties import PLAIN, TRICKY

METALS = ["Iron", "Zinc", "Lead"]


def read(jsonl, question, options=METALS):
    (found,) = read_questions(jsonl([{"question": question, "options": options}]))
    return found.question


@pytest.mark.parametrize(
    "listing",
    [
        "\nAnswer Choices: (A) Iron (B) Zinc (C) Lead",
        "\n\n**Options:**\nA. Iron\nB. Zinc\nC. Lead\n\nAnswer:",
        " a) iron, b) zinc, c) lead.",
        "\r\n- A: Iron\r\n- B: Zinc\r\n- C: Lead\r\n",
        "\n1. Iron\n2. Zinc\n3. Lead",
        " (i) Iron; (ii) Zinc; (iii) Lead",
        "\nA Iron\nB Zinc\nC Lead",
        "\n\u0410) Iron\n\u0411) Zinc\n\u0412) Lead",
        "\nAnswer\xa0Choices:\xa0(A)\xa0Iron\xa0(B)\xa0Zinc\xa0(C)\xa0Lead\xa0",
        "\n选项\uff1a\uff21\uff0eIron\u3000\uff22\uff0eZinc\u3000\uff23\uff0eLead",
        "①Iron②Zinc③Lead",
    ],
)
def test_a_second_list_of_the_options_is_removed(jsonl, listing):
    assert read(jsonl, f"Which?{listing}") == "Which?"
    assert read(jsonl, f"Which?{listing}", ["A. Iron", "B. Zinc", "C. Lead"]) == "Which?"


def test_text_around_the_list_is_kept(jsonl):
    assert (
        read(jsonl, "Pale.\nHe lacks:\nA. Iron\nB. Zinc\nC. Lead\nPick one.") == "Pale.\nHe lacks:\nPick one."
    )
    assert read(jsonl, "哪个器官\nA、肺B、肝", ["肺", "肝"]) == "哪个器官"


@pytest.mark.parametrize(
    ("question", "options"),
    [
        ("Is iron, zinc or lead a poison?", METALS),
        ("Of (A) iron, (B) zinc, (C) lead, which is a poison?", METALS),
        ("Which?\nA. Iron\nB. Zinc\nC. Lead acetate", METALS),
        ("Which hold?\na) Iron is red\nb) Zinc is blue", ["a", "b", "a and b"]),
        ("The last digit of 1025", ["0", "5"]),
    ],
)
def test_what_is_no_copy_of_the_options_stays(jsonl, question, options):
    assert read(jsonl, question, options) == question


@pytest.mark.parametrize(
    ("listing", "cause"),
    [
        ("A. Zinc\nB. Iron\nC. Lead", "under other letters"),
        ("A. Iron\nB. Zinc\nC. Lead\nD. Tin", "more options"),
        ("A. Iron\nB. Zinc\nC. Lead\nAnswer: A", "written into the question"),
    ],
)
def test_a_list_that_contradicts_the_row_or_gives_its_answer_is_reported(jsonl, listing, cause):
    (row,) = listed("A", options=METALS)
    assert cause in golds(jsonl([row | {"question": f"Which?\n{listing}"}]))[0]


def test_any_options_in_any_style_leave_the_question_alone(jsonl):
    rng, rows = random.Random(0), []
    for _ in range(300):
        options = rng.sample([*PLAIN, *TRICKY, "Rh-", "(A) and (B)", "İzole", "↑ (high)"], rng.randint(2, 5))
        style, between = rng.choice(["({}) {}", "{}. {}", "{}: {}"]), rng.choice([" ", "\n"])
        rows.append(
            {"question": "Why?\n" + between.join(map(style.format, "ABCDE", options)), "choices": options}
        )
    assert [each.question for each in read_questions(jsonl(rows))] == ["Why?"] * 300


def test_the_sample_file(shared_data):
    (question,) = read_questions(shared_data.parent / "inputs" / "options-twice.jsonl")
    assert (question.question, question.gold) == ("Which drug reverses heparin?", "B")


@pytest.mark.parametrize(
    "listing",
    [
        "<br>A. Iron<br />B. Zinc<BR>C. Lead",
        "\n{'A': 'Iron', 'B': 'Zinc', 'C': 'Lead'},",
        ' {"A": "Iron", "B": "Zinc", "C": "Lead"}',
        "\nOption A: Iron\nOption B: Zinc\nOption C: Lead",
        "\nA = Iron\nB = Zinc\nC = Lead",
    ],
)
def test_a_list_in_html_a_mapping_or_named_options_is_removed(jsonl, listing):
    assert read(jsonl, f"Which metal?{listing}") == "Which metal?"
