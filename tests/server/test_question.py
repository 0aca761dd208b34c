import random
from contextlib import suppress

import pytest

from marc_engine.errors import InputError
from marc_engine.questions import read_questions
from marc_engine.questions.pasted import find_question
from marc_engine.server.utility_requests import is_utility_request

STEM, OPTIONS = "Which vitamin is given?", ("Vitamin A", "Vitamin K", "None")
ON_LINES = [
    "{}. {}",
    "{}) {}",
    "({}) {}",
    "{}: {}",
    "- {}. {}",
    "**{}.** {}",
    "* **{}**) {}",
    "  {} - {}",
    "{}.{}",
]


def typed(stem, options, style="{}. {}", between="\n", letters="ABCDEFGHIJ"):
    return between.join([stem, *map(style.format, letters, options)])


@pytest.mark.parametrize("style", ON_LINES)
@pytest.mark.parametrize("between", ["\n", "\r\n", "\n\n"])
@pytest.mark.parametrize("letters", ["ABC", "abc"])
def test_options_on_lines(style, between, letters):
    assert find_question(typed(STEM, OPTIONS, style, between, letters) + between) == (STEM, OPTIONS)


@pytest.mark.parametrize("style", ["{}. {}", "{}) {}", "({}) {}", "{}) {},"])
def test_options_in_one_line(style):
    assert find_question(typed(STEM, OPTIONS, style, " ")) == (STEM, OPTIONS)


@pytest.mark.parametrize(
    "stem", ["A. fumigatus grows. Which?", "Case:\nA.B. is 60. Which?", "Has:\na) fever\nb) rash\nWhich?"]
)
def test_letters_in_the_stem_are_not_options(stem):
    assert find_question(typed(stem, OPTIONS)) == (stem, OPTIONS)


def test_what_follows_the_options_is_no_part_of_the_last():
    asked = typed(STEM, OPTIONS)
    for gap in ("\n", "\n\n"):
        assert find_question(f"{asked}{gap}She takes warfarin.") == (
            f"{STEM}\n\nShe takes warfarin.",
            OPTIONS,
        )
        assert find_question(f"{asked}{gap}Answer:") == (STEM, OPTIONS)
    assert find_question(f"{asked}\nof these")[1][-1] == "None\nof these"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Hello",
        "Tell me of vitamin A. And vitamin B. Thanks",
        "Signs:\n1. fever\n2. rash",
        "Is it\nA. fumigatus?",
    ],
)
def test_prose_holds_no_question(text):
    assert find_question(text) is None


def test_a_skipped_letter_is_named():
    with pytest.raises(InputError, match="option C is missing"):
        find_question(typed(STEM, OPTIONS, letters="ABD"))


def test_styles_and_cases_may_be_mixed():
    dice = random.Random(0)
    for _ in range(200):
        lines = [
            dice.choice(ON_LINES).format(dice.choice(pair), text)
            for pair, text in zip(("Aa", "Bb", "Cc"), OPTIONS, strict=True)
        ]
        assert find_question("\n".join([STEM, *lines])) == (STEM, OPTIONS)


def test_species_are_no_labels():
    options = ("C. difficile", "E. coli", "S. aureus", "B. cereus")
    assert find_question(typed(STEM, options)) == (STEM, options)


@pytest.mark.parametrize("style", ["({}) {}", "{}. {}", "{}) {}"])
@pytest.mark.parametrize("between", [" ", "\n"])
@pytest.mark.parametrize(
    "last",
    [
        "Stop warfarin. Give vitamin K",
        "Stop warfarin. Give vitamin K.",
        "Stop warfarin. Give plasma. Repeat the INR in 6 hours",
        "Staph. Aureus",
        "Reassure. Explain the risks of surgery.",
        "Stop it. Choose another drug.",
        '"I am sorry. What worries you most?"',
        "Arrêter la warfarine. Donner du plasma.",
    ],
)
def test_the_last_option_keeps_every_sentence(style, between, last):
    options = ("Wait", "Halve the dose", last)
    assert find_question(typed(STEM, options, style, between)) == (STEM, options)


@pytest.mark.parametrize("between", [" ", "\n"])
@pytest.mark.parametrize("last", ["None.", "Vitamin E.", "Stop it. Give plasma."])
@pytest.mark.parametrize(
    "after",
    [
        "Explain your answer.",
        "Be brief",
        "please help",
        "Which is it?",
        "Answer with one letter only.",
        "Thanks!",
    ],
)
def test_a_request_after_the_options_belongs_to_the_question(between, last, after):
    options = ("Wait", "Halve the dose", last)
    for gap in (" ", "\n"):
        asked = typed(STEM, options, "({}) {}", between) + gap + after
        assert find_question(asked) == (f"{STEM}\n\n{after}", options)


@pytest.mark.parametrize(
    "options",
    [
        ("Wait", "Stop warfarin.\nGive vitamin K"),
        ("Wait", "Stop warfarin and give\nVitamin K"),
        ("Wait", "Stop warfarin\n   Give vitamin K"),
        ("Wait\nRepeat the INR", "Stop warfarin\nGive vitamin K"),
    ],
)
def test_the_last_option_keeps_every_line(options):
    assert find_question(typed(STEM, options)) == (STEM, options)


@pytest.mark.parametrize(
    "text",
    [
        "Which? (A) Wait (B) Operate. She bleeds.",
        "Which? (A) Operate (B) Reassure her. She needs no treatment",
        "Which? (A) Operate (B) Wait. Is that safe?",
        "Which?\nA. Wait\nB. Stop the warfarin today and instead start intravenous\nVitamin K",
        "Which?\nA. Wait\nand see\nB. Operate\nShe bleeds.",
    ],
)
def test_text_that_could_be_the_last_options_or_the_questions_is_refused(text):
    with pytest.raises(InputError, match="could belong to the last option or to the question"):
        find_question(text)


@pytest.mark.parametrize(
    "text", ["\nA. x B. y C. z", "\n(a) x (b) y (c) z", "\n**A. x**\n**B. y**\n- **C. z**"]
)
def test_options_below_the_question_in_one_line_or_in_bold(text):
    assert find_question(STEM + text) == (STEM, ("x", "y", "z"))


@pytest.mark.parametrize("style", ["{}. {}", "{}) {}", "({}) {}"])
@pytest.mark.parametrize("gap", ["\t", "    "])
@pytest.mark.parametrize("count", [3, 4, 5, 6])
@pytest.mark.parametrize("letters", ["ABCDEF", "abcdef"])
def test_options_in_two_columns(style, gap, count, letters):
    options = ("Vitamin C", "Protamine", "Wait and see", "Plasma", "5 mg", "None")[:count]
    cells, half = list(map(style.format, letters, options)), (count + 1) // 2
    down, across = [cells[n::half] for n in range(half)], [cells[n : n + 2] for n in range(0, count, 2)]
    for rows in (down, across):
        assert find_question("\n".join([STEM, *map(gap.join, rows)])) == (STEM, options)


def test_a_second_column_that_may_be_species_is_refused():
    with pytest.raises(InputError, match=r"C\. could start an option"):
        find_question("Which?\nA. Due to C. difficile\nB. Due to D. medinensis")
    assert find_question("Which?\nA. Due to C. difficile\nB. Other")[1] == ("Due to C. difficile", "Other")


def test_a_question_reads_the_same_in_one_line_as_on_lines():
    dice = random.Random(0)
    sentences = ["Stop warfarin", "Give 5 mg of vitamin K", "Repeat the INR", "Admit to St. Mary's", "CT"]
    for _ in range(300):
        end = dice.choice(["", "."])
        options = tuple(
            ". ".join(dice.sample(sentences, dice.randint(1, 3))) + end for _ in range(dice.randint(2, 6))
        )
        for between in " \n":
            assert find_question(typed(STEM, options, "({}) {}", between)) == (STEM, options)


@pytest.mark.parametrize("first", ["\n", " "])
@pytest.mark.parametrize("second", ["\n", " "])
def test_two_questions_are_refused(first, second):
    with pytest.raises(InputError, match="one question at a time"):
        find_question(
            f"{typed(STEM, OPTIONS, between=first)}\n\n{typed('And then?', OPTIONS, '{}) {}', second)}"
        )


@pytest.mark.parametrize(
    "text",
    [
        "Which? A. x B. y c. z",
        "Which? A) x B) y C - z",
        "Which?\nA. x\nB. y\nB. z",
        "Which?\n(A) x\n(B) y (C) z",
        "Which?\nA. x\nB. y\tC. z",
        "Which? A. Wait B. Give vitamin C. Test again",
    ],
)
def test_a_doubtful_label_is_named(text):
    with pytest.raises(InputError, match="option"):
        find_question(text)


def test_any_text_gives_a_question_none_or_a_message():
    dice = random.Random(0)
    bits = [
        "A",
        "B",
        "a",
        "b",
        "C",
        ".",
        ")",
        "(",
        "[",
        "{",
        ":",
        "?",
        " ",
        " ",
        "\n",
        "**",
        "-",
        "x",
        "\nA. ",
        "\nB. ",
    ]
    found = 0
    for _ in range(3000):
        try:
            result = find_question("".join(dice.choices(bits, k=dice.randrange(30))))
        except InputError:
            continue
        found += result is not None
        assert result is None or len(result[1]) >= 2
    assert found > 100


def test_public_questions_are_read_as_typed_and_none_is_a_utility_request(shared_data):
    def words(*texts):
        return [text.split() for text in texts]

    in_one_line = 0
    for each in read_questions(shared_data / "medqa" / "test_5opt.jsonl"):
        options = [" ".join(option.split()) for option in each.options]
        stem, read = find_question(text := typed(each.question, options))
        assert words(stem, *read) == words(each.question, *options)
        assert not is_utility_request(text)
        with suppress(InputError):  # In one line, some are ambiguous.
            stem, read = find_question(typed(each.question, options, "({}) {}", " "))
            assert words(stem, *read) == words(each.question, *options)
            in_one_line += 1
    assert in_one_line > 1250


@pytest.mark.parametrize("style", ["\uff08{}\uff09{}", "{}.{}", "{}、{}"])
@pytest.mark.parametrize("stem", ["怎么办\uff1f", "首选\uff1a"])
def test_a_line_in_chinese_needs_no_spaces(stem, style):
    options = ("观察", "减量", "停药")
    assert find_question(typed(stem, options, style, between="")) == (stem, options)


def test_the_or_before_the_last_label_is_no_part_of_an_option():
    assert find_question("Next? a) wait, b) halve, or c) stop") == ("Next?", ("wait", "halve", "stop"))
