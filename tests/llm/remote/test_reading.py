import gzip
import json
import random
import re
from string import ascii_uppercase

import pytest

from marc_engine.llm import Choice, Field, Number, Text
from marc_engine.llm.remote.form import lines_of
from marc_engine.llm.remote.reading import read_fields
from marc_engine.llm.remote.response import Response
from marc_engine.panel.prompts_file import load_prompts
from tests.llm.remote.endpoint import WORDS, says

OPTIONS = ("Vitamin D", "Vitamin K", "Heparin", "B cells")
CHECKS = ("Why is potassium high?", "How does heparin act?", "Why is potassium high in acidosis?")


def read(text, reply, is_cut=False):
    fields = read_fields(Response.parse(says(text).body).text, lines_of(reply), is_cut)
    return {name: field.text for name, field in fields.items()}


def letters(options=OPTIONS):
    return ("Answer:", Choice("answer", tuple(ascii_uppercase[: len(options)]), tuple(options)))


def panel_form(call, checks=()):
    return getattr(load_prompts(), call).format({"specialty": "cardiology"}, tuple("ABCD"), checks, OPTIONS)


ANSWERS = {
    "B": [
        *(
            "ANSWER: $B$",
            "**Answer:** (B)",
            "answer: b.",
            r"\boxed{B}",
            "The answer is B. A is a distractor.",
        ),
        *("B", "B.", "(B) Vitamin K", "**B**", "Option B is right.", "Answer: <B>", "Answer:\n\nB"),
        *(r"The final answer is $\boxed{\text{B}}$", "Answer: B because it clots", "Answer: B Vitamin K"),
        *("Answer: B, and A is wrong", "Answer: B\nA common wrong answer is C.", "Answer: vitamin k."),
        *("<think>Answer: A</think>Answer: B", "Answer: A?</think>\nB", "Answer: B\r\nHeparin: no."),
        *("A is wrong.\nB is correct.", "The answer is supported by the labs. I choose B."),
        *(
            "Answer: B. This answer is a safe one.",
            "### Answer\nB",
            "Answer: _B_",
            "The answer is B.\nIncorrect answer: C",
        ),
    ],
    "C": ["Answer: A. Wait, the potassium is high. Answer: C", "Answer: A\n\nFinal answer: C", "Heparin"],
    "A": ["Answer: Vitamin D", "Answer: **Vitamin D**, since he is pale"],
    "D": ["Answer: B cells"],
    None: [
        *("Answer: <one of A, B, C, D>\nA. Vitamin D\nB. Vitamin K", "Answer:\nA) Vitamin D\nB) Vitamin K"),
        *("Answer: Don't know", "Answer: E", "<think>The answer is B", "", "Answer: N/A", "Answer: A or B"),
        *("The answer is (A), (B) and (C).", "Answer: A. Wait. Answer: none of these", "Answer: D-dimer"),
        *("Answer: A low dose", "The answer is a vitamin.", "The answer is not B.", "Answer: Vitamin"),
        *("Answer: <one of A, B, C, D>", "A. Vitamin D\nB. Vitamin K", "Answer: A. Heparin", "Answer: A/B"),
        *("Answer: Vitamin D deficiency is unlikely", "A patient like this needs care.", "Answer: Calcium"),
    ],
}


@pytest.mark.parametrize(("text", "answer"), [(text, key) for key in ANSWERS for text in ANSWERS[key]])
@pytest.mark.parametrize("form", [letters(), panel_form("diagnosis")], ids=["letter", "diagnosis"])
def test_the_answer_is_the_last_one_stated(text, answer, form):
    assert read(text, form).get("answer") == answer


@pytest.mark.parametrize(
    ("options", "text", "answer"),
    [
        (("O", "A", "B", "AB"), "Answer: A", "A"),
        (("O", "A", "B", "AB"), "Answer: O", "A"),
        (("O", "A", "B", "AB"), "Answer: AB", "D"),
        (("O", "A", "B", "AB"), "Answer: C. B", "C"),
        (("Aa", "AA"), "Answer: AA", "B"),
        (("Aa", "AA"), "Answer: aa", None),
        (("5 mm", "<5 mm", ">5 mm"), "Answer: <5 mm", "B"),
        (("1", "1.5"), "Answer: 1.5", "B"),
        (("B. cereus", "S. aureus"), "Answer: B. cereus", "A"),
        (("Yes", "No"), "Answer: No idea", None),
        (("Fever", "None of the above"), "Answer: None of the above.", "B"),
        (("Fever", "Rash", "Fever"), "Answer: C. Fever", "C"),
        (tuple(f"Drug {n}" for n in range(9)), "Answer: I think so", None),
    ],
)
def test_options_that_look_like_letters_or_each_other_are_told_apart(options, text, answer):
    assert read(text, letters(options)).get("answer") == answer


def test_several_choices_of_words_each_keep_to_their_label():
    form = ("Risk:", Choice("risk", ("low", "high")), "\nAdmit:", Choice("admit", ("yes", "no")))
    assert read("**Admit:** No.\nRisk: High risk", form) == {"risk": "high", "admit": "no"}
    assert read("Risk: low or high\nAdmit: not yet", form) == {}
    assert read("Risk: low-to-moderate\nAdmit: no idea", form) == {}


@pytest.mark.parametrize(
    ("text", "number"),
    [
        *[
            (f"CONFIDENCE: {each}", 0.85)
            for each in ("85%", ".85", "0,85", "85", "8.5/10", r"$85\%$", "0.85.")
        ],
        *[(f"Confidence: {each}", None) for each in ("high", "4", "1.2", "120%", "0.8-0.9", "-0.5", "1e-3")],
        *[(f"Confidence: {each}", None) for each in ("80-90%", "80% to 90%", "1/0", "1 in four", "1000")],
        ("Confidence: 1 in 4", 0.25),
        ("**Probability that this answer is right:** about 0.9", 0.9),
        ("The probability that this answer is right is 1", 1),
        ("Answer: B, confidence level: High (0.7)", 0.7),
        ("Confidence (0-1): 0", 0),
        ("Probability: 1%", 0.01),
        ("Probability that this answer is right: <a number from 0 to 1>", None),
        ("Step 1: the pre-test probability is 30%.\nAnswer: B", None),
        ("Step 2: a 95% confidence of 0.4 was found.\nAnswer: B", None),
    ],
)
def test_a_confidence_is_read_on_any_clear_scale(text, number):
    found = read(text, panel_form("diagnosis")).get("confidence")
    assert (found and float(found)) == number


def test_a_diagnosis_in_the_models_own_layout_keeps_each_field_apart():
    text = """Sure!

### Step 1
- Bleeding
- Newborn

**Step 2:** A lack of clotting factors.
Step 3, each option in a few words: Option A is for bones.
Option B clots.

**Step 5, decision:** The best is option B.
**Answer:** Option B
**Confidence:** 90%
**Explanation:** Newborns lack vitamin K. With rickets, the answer is A.
I hope that this helps."""
    assert read(text, panel_form("diagnosis")) == {
        "findings": "- Bleeding - Newborn",
        "differential": "A lack of clotting factors.",
        "options": "is for bones.\nOption B clots.",
        "decision": "B.",
        "answer": "B",
        "confidence": "0.9",
        "explanation": "Newborns lack vitamin K. With rickets, the answer is A.",
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Q: {0}\nDirect answer, in one sentence: x\nQ: {2}\nDirect answer, in one sentence: z", "x-z"),
        ("Q: {2}\nA: z\n\nQ: {0}\nA: x\n\nQ: {1}\nA: y", "xyz"),
        ("1. **{0}**\nx\n2. **{1}**\ny\n3. **{2}** z", "xyz"),
        ("Q: {0}\nQ: Reworded?\nA: y\nQ: {2}\nA: z", "--z"),
        ("Q: {0}\nQ: {1}\nQ: {2}", "---"),
        ("Q: So?\nDirect answer, in one sentence: x\n" * 3, "xxx"),
        ("Q: So?\nDirect answer, in one sentence: x\n" * 2, "---"),
        ("Q1: So?\nA1: x\nQ2: So?\nA2: y\nQ3: So?\nA3: z", "xyz"),
        ("1. x\n3. z", "x-z"),
        ("1. Reworded?\nx\n2. Reworded?\ny", "xy-"),
        ("x\n\ny\n\nz", "xyz"),
        ("x\nz", "---"),
    ],
)
def test_an_answer_never_goes_to_another_check(text, expected):
    found = read(text.format(*CHECKS), panel_form("independent", CHECKS))
    assert "".join(found.get(name, "-") for name in "123") == expected


def test_first_words_are_taken_off_only_where_the_model_wrote_them():
    text = "Quiz:\n1. **Why** is it 2.5 mg?\n2) However, when?\n3. What role has K?\n4. What effect does ..."
    fields = read_fields(text, lines_of(panel_form("formulation")))
    assert fields == {
        "1": Field("is it 2.5 mg?"),
        "2": Field("However, when?", whole=True),
        "3": Field("has K?"),
    }


def test_a_cut_reply_gives_no_half_of_a_value():
    form = (*letters(), "\nSure:", Number("sure"), "\nWhy:", Text("why", 9))
    assert read("Answer: A", form, is_cut=True) == {}
    assert read("Answer: A\nSure: 0", form, is_cut=True) == {"answer": "A"}
    for text in ("Answer: A or", "Answer: B cel", "Answer: A low ", "Sure: 15 out o", "Sure: 0.8 -"):
        assert read(text, form, is_cut=True) == {}, text
    for text in ("Answer: B. It is the", "Answer: B because the liver"):
        assert read(text, form, is_cut=True) == {"answer": "B"}, text
    assert read_fields("Why: it is hyper", lines_of(form), is_cut=True) == {"why": Field("it is", cut=True)}


def test_the_forms_own_words_are_never_a_value():
    form = panel_form("independent", CHECKS)
    assert read(f"Q: {CHECKS[0]}\n**Direct answer, in on", form, is_cut=True) == {}
    for text in ("Step 5, decision: The best is opt", "Step 5, decision:\nThe best is opt"):
        assert read(text, panel_form("diagnosis"), is_cut=True) == {}
    assert read("Why: pale <one of A, B, C, D>", (*letters(), "\nWhy:", Text("why", 9))) == {"why": "pale"}


@pytest.mark.parametrize("call", ["letters", "diagnosis", "formulation", "independent"])
def test_a_filled_form_reads_back_under_any_markup(call):
    lines = lines_of(panel_form(call, CHECKS if call == "independent" else ()))
    dice = random.Random(0)
    for _ in range(100):
        style = dice.choice(["{}", "**{}**", "- {}", "### {}", "__{}__"])
        case, rows, expected = dice.choice([str, str.upper, str.lower]), [], {}
        for line in dice.sample(lines, dice.randint(1, len(lines))):
            if call == "independent" and len(rows) == 2:
                break
            values = {Choice: "ABCD", Number: ["0.25", "1.0"], Text: WORDS}[type(line.field)]
            expected[line.field.name] = value = dice.choice(values)
            rows.append(f"{line.above}\n{style.format(case(line.head))} {line.start} {value}")
        found = {name: field.text for name, field in read_fields("\n".join(rows), lines).items()}
        assert found.items() >= expected.items(), rows
        assert found.keys() - expected.keys() <= {"answer"}  # "The best is option" may state it.


def test_any_text_gives_valid_fields_or_none():
    pieces = [
        *(text for texts in ANSWERS.values() for text in texts),
        *"\n\n *(<0.9%/İß\ud83d",
        "Confidence:",
    ]
    dice, form = random.Random(1), panel_form("diagnosis")
    for _ in range(1000):
        text = "".join(each[dice.randrange(2) :] for each in dice.choices(pieces, k=dice.randrange(12)))
        found = read(text, form, is_cut=dice.random() < 0.5)
        assert found.get("answer", "A") in tuple("ABCD")
        assert 0 <= float(found.get("confidence", 0)) <= 1


def test_real_replies_are_read_as_their_publishers_read_them(shared_data):
    """Every row has a `pred`, but where the reply states no letter, it is a guess."""
    with gzip.open(next((shared_data / "replies").glob("*.gz")), "rt") as file:
        rows = [json.loads(line) for line in file]
    for row in rows:
        row["ours"] = read(row["generated_text"], letters(row["options"])).get("answer")
    stated = [row for row in rows if re.search(r"answer is \(?[A-J]", row["generated_text"])]
    differing = [row for row in stated if row["ours"] != row["pred"]]
    assert len(stated) > 700 and len(differing) <= 0.02 * len(stated)
    assert not any(row["ours"] for row in differing)
    assert not any(row["ours"] for row in rows if row not in stated)
