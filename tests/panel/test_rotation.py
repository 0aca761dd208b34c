import random
import re

import pytest

from marc_engine.llm.formats import Field
from marc_engine.llm.generator import Completion
from marc_engine.panel import Panel
from marc_engine.panel.fusion import shares
from marc_engine.panel.rotation import orders
from marc_engine.panel.signals import ballots
from marc_engine.questions import read_questions
from marc_engine.questions.kinds import first_letters
from tests.panel.scripted import OPTIONS, QUESTION
from tests.tables.files import save

DRUGS = ["Aspirin", "Heparin", "Insulin"]


class Biased:
    """Gives the first position 0.5, and the option `known` 0.3 more, wherever it stands."""

    concurrency = 4

    def __init__(self, known=None, probabilities=True):
        self.known, self.probabilities = known, probabilities

    async def chat(self, messages, reply=None, sampling=None):
        shown = dict(re.findall(r"^([A-Z])\. (.*)$", messages[-1].content, re.MULTILINE))
        assert reply[-1].meanings == tuple(shown.values())
        read = {letter: 0.5 * (letter == "A") + 0.3 * (text == self.known) for letter, text in shown.items()}
        if self.probabilities:
            return Completion("", [], fields={"answer": Field("A", probabilities=read)})
        (letter,) = (letter for letter, text in shown.items() if text == self.known)
        return Completion("", [], fields={"answer": Field(letter)})


def test_rotation_finds_the_answer_that_a_position_bias_hides():
    assert Panel(Biased("Insulin"), mode="fast", rotate=False).ask(QUESTION, OPTIONS).answer == "A"
    verdict = Panel(Biased("Insulin"), mode="fast").ask(QUESTION, OPTIONS)
    assert (verdict.answer, verdict.confidence) == ("C", pytest.approx((8 * (0.3 + 0.5 / 4) + 0.5) / 10))
    assert [each.order for each in verdict.specialists] == ["ABCD", "BCDA", "CDAB", "DABC"]


@pytest.mark.parametrize("count", [2, 3, 4])
def test_a_pure_position_bias_cancels_exactly(count):
    verdict = Panel(Biased(), mode="fast").ask(QUESTION, OPTIONS[:count])
    support = shares(ballots(verdict.specialists, first_letters(verdict.options)), "ABCD"[:count])
    assert list(support.values()) == pytest.approx([(8 * 0.5 / count + 0.5) / 10] * count)
    assert verdict.deferred


def test_a_letter_without_probabilities_is_mapped_back_and_has_no_confidence():
    verdict = Panel(Biased("Heparin", probabilities=False), mode="fast").ask(QUESTION, OPTIONS)
    assert [each.answer for each in verdict.specialists] == ["B"] * 4
    assert (verdict.answer, verdict.confidence, verdict.deferred) == ("B", None, True)


@pytest.mark.parametrize(
    "last",
    [
        "All of the above",
        "none of these.",
        "All",
        "Both",
        "All are true",
        "All three",
        "Any of above",
        "Ninguna de las anteriores",
    ],
)
def test_an_option_about_the_others_stays_below_them(last):
    assert orders(QUESTION, [*DRUGS, last], 3) == ["ABCD", "BCAD", "CABD"]


def test_options_do_not_cross_an_all_of_the_above_in_the_middle():
    assert orders(QUESTION, ["Iron", "Zinc", "Both of the above", "Lead", "Tin"], 2) == ["ABCDE", "BACED"]


@pytest.mark.parametrize(
    "pointer",
    [
        "Both A and C",
        "(a) & (c)",
        "A, but not C",
        "Neither A nor C",
        "Options 1 and 3",
        "a+c",
        "A y C son correctas",
    ],
)
def test_options_that_another_names_keep_their_letters(pointer):
    assert orders(QUESTION, [*DRUGS, pointer], 2) == ["ABCD", "ADCB"]


@pytest.mark.parametrize("pointer", ["B only", "Only B", "All but B", "Same as option B", "B is correct"])
def test_one_named_option_keeps_its_letter(pointer):
    assert {order[1] for order in orders(QUESTION, [*DRUGS, pointer], 4)} == {"B"}


def test_pointers_in_the_question_and_by_position_hold_too():
    assert {order[1] for order in orders("Which is safer than option B?", OPTIONS, 4)} == {"B"}
    assert orders(QUESTION, [*DRUGS, "The first two"], 2) == ["ABCD"] * 2


def test_medical_words_that_only_look_like_pointers_rotate():
    options = ["Vitamin D", "A rise above 3 mM", "94% or above", "Anterior"]
    assert orders("A man has hepatitis B or C. Which?", options, 2) == ["ABCD", "CDAB"]


def test_every_order_is_a_permutation_and_the_first_is_the_question_s_own():
    rng = random.Random(0)
    pieces = [*OPTIONS, "none of the above", "B and D", "1, 2 and 26", "only Z", ", " * 3000, "a " * 3000]
    for _ in range(60):
        first, *others = orders(QUESTION, rng.choices(pieces, [9] * 8 + [1, 1], k=rng.randint(2, 26)), 5)
        assert all(sorted(order) == list(first) for order in others)


FRENCH = "Quel médicament est un anticoagulant ?"


@pytest.mark.parametrize("question", [QUESTION, FRENCH, "Dawa gani huzuia damu kuganda?"])
@pytest.mark.parametrize(
    ("pointer", "named"),
    [
        *((text, "AB") for text in ("A et B", "Nur A und B", "a e b", "A和B都对", "1 i 2", "AB", "①②")),
        *((text, "AB") for text in ("\u0410 и \u0411", "甲和乙", "\uff21と\uff22", "A/B", "Réponses A,B")),
        *((text, "ABC") for text in ("A to C", "A-C", "A bis C", "1 à 3")),
        *((text, "B") for text in ("Nur B", "仅B", "Solo la b", "Seulement 2")),
        ("A seulement", "A"),
    ],
)
def test_named_options_keep_their_letters_in_any_language(question, pointer, named):
    for options in ([*DRUGS, pointer], [*DRUGS, pointer, "Digoxin", "Lithium"]):
        assert all(
            order["ABC".index(each)] == each for order in orders(question, options, 6) for each in named
        )


@pytest.mark.parametrize(
    ("question", "last"),
    [
        ("哪种药是抗凝药", ["以上都不是"]),
        (QUESTION, ["以上都不是"]),
        (QUESTION, ["Keine der genannten"]),
        (FRENCH, ["Les trois", "Rien de cela"]),
        ("Dawa gani huzuia damu kuganda?", ["Zote hapo juu", "Hakuna kati ya hizo"]),
        ("Mikä lääke estää hyytymistä?", ["Ei mikään edellisistä"]),
        ("Welk van deze middelen is een antistollingsmiddel?", ["Niets hiervan"]),
    ],
)
def test_an_option_about_the_others_stays_below_them_in_any_language(question, last):
    shown = orders(question, [*DRUGS, *last], 4)
    assert {order[3:] for order in shown} == {"DE"[: len(last)]} and len(set(shown)) > 1


def test_a_question_in_another_language_may_name_an_option():
    assert {
        order[1] for order in orders("Lequel est plus sûr que la réponse B ?", [*OPTIONS, "Zinc"], 4)
    } == {"B"}


@pytest.mark.parametrize("listing", ["(A) Iron or (B) zinc", "\nA. Iron\nB. Zink", "\na) iron\nb) zinc"])
def test_nothing_rotates_under_a_question_that_letters_a_list_itself(listing):
    assert orders(f"Which of the metals? {listing}", ["Iron", "Zinc"], 2) == ["AB", "AB"]


class FirstLettering:
    """Knows the answer, and gives the first letter under which the prompt shows it."""

    concurrency = 4

    def __init__(self, known):
        self.known = known

    async def chat(self, messages, reply=None, sampling=None):
        letter = re.search(rf"\b([A-D])[.)] {self.known}", "".join(each.content for each in messages))[1]
        read = {each: float(each == letter) for each in "ABCD"}
        return Completion("", [], fields={"answer": Field(letter, probabilities=read)})


@pytest.mark.parametrize("at", range(4))
def test_options_that_stand_twice_have_one_letter_in_every_order(tmp_path, at):
    text = f"{QUESTION}\nAnswer Choices: " + " ".join(map("({}) {}".format, "ABCD", OPTIONS))
    (read,) = read_questions(save(tmp_path / "a.jsonl", [{"question": text, "options": OPTIONS}]))
    for question, n_orders in ((read.question, 4), (text, 1)):
        verdict = Panel(FirstLettering(OPTIONS[at]), mode="fast").ask(question, OPTIONS)
        assert {each.answer for each in verdict.specialists} == {"ABCD"[at]}
        assert len({each.order for each in verdict.specialists}) == n_orders


@pytest.mark.parametrize(
    "options",
    [
        ["1-2 seconds", "3 to 4 days", "2 mg", "1"],
        ["Mature B cell", "Cyclin D", "Vit. C", "Interleukin 2"],
        ["LOD score < 1", "LOD score > 3", "IL-6", "IL-8"],
    ],
)
def test_amounts_and_names_in_english_rotate(options):
    assert orders("The best is", options, 4) == ["ABCD", "BCDA", "CDAB", "DABC"]


@pytest.mark.parametrize("last", ["All answers above are wrong", "Same as above, with iron", "Above all"])
def test_other_words_for_the_options_above_stay_below_them(last):
    assert orders(QUESTION, [*DRUGS, last], 3) == ["ABCD", "BCAD", "CABD"]


@pytest.mark.parametrize("pointer", ["क और ग", "ก และ ค", "ক ও গ"])
def test_labels_in_the_scripts_of_south_asia_hold_the_options(pointer):
    assert orders(QUESTION, [*DRUGS, pointer], 3) == ["ABCD"] * 3


@pytest.mark.parametrize(
    "listing", ["{'A': 'Iron', 'B': 'Zink'}", "A = Iron, B = Zink", "**A** Iron **B** Zink"]
)
def test_nothing_rotates_under_other_forms_of_a_lettered_list(listing):
    assert orders(f"Which of the metals? {listing}", ["Iron", "Zinc"], 2) == ["AB", "AB"]


def test_nothing_rotates_under_a_list_that_html_letters():
    assert orders('Which? <ol type="A"><li>Iron<li>Zinc</ol>', ["Iron", "Zinc"], 2) == ["AB", "AB"]
