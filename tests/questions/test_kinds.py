"""Each kind's canonical form, agreement, grader and chance."""

import random
from itertools import combinations

import pytest
from sklearn.metrics import f1_score

from marc_engine.errors import InputError
from marc_engine.questions import Question

NUMBER, TEXT = Question.of("How much?", kind="number"), Question.of("What?")
POWERS = ("10^9/L", "x10^9/L", "\N{MULTIPLICATION SIGN} 10⁹/l")
SEVERAL = Question("1", "Which?", ("Iron", "Zinc", "Tin", "Iron"), ("A", "C"), kind="several")


@pytest.mark.parametrize(
    ("question", "written", "canonical"),
    [
        (SEVERAL, "c, A and C.", "AC"),
        (SEVERAL, "B: Zinc", "B"),
        (SEVERAL, ": All of the options A, B, and C apply", "ABC"),
        (SEVERAL, "B, C, and D, as they are not true", "BCD"),
        *((SEVERAL, unreadable, None) for unreadable in ("", "A, E", "bad", "A or B", "A-C", "A to C")),
        *((SEVERAL, unreadable, None) for unreadable in ("all except B", "C: vitamin D", "B but not C")),
        (NUMBER, "~ 1,250.50 mL/day.", "1250.5 mL/day"),
        (SEVERAL, ": options A (Iron) et C (Tin, a metal)", "AC"),
        (SEVERAL, "(A) (C)", "AC"),
        (NUMBER, ": **330 msec**.", "330 msec"),
        (NUMBER, r"$\boxed{2.5\,\text{mg}}$", "2.5 mg"),
        (NUMBER, "1 + 2*1 + 3*1 = 6", "6"),
        (NUMBER, "330 / 11.3 ≈ 29.1 ms", "29.1 ms"),
        (NUMBER, "4 points out of 8 for Wells' criteria", "4 points"),
        *((NUMBER, each, None) for each in ("eGFR >= 60", "15 -", "70 kg /")),
        *((SEVERAL, each, None) for each in ("Everything apart from B", "Vitamin D", "A mix of iron")),
        *((NUMBER, each, None) for each in ("300 mg, given weight = 20 kg", "4 (max = 9)", "20 plus")),
        (SEVERAL, "the incorrect statement, which is **Option D: Iron", "D"),
        (NUMBER, "0,125", "0.125"),
        (NUMBER, "\N{MINUS SIGN}.5%", "-0.5 %"),
        (NUMBER, "4.2 x 10⁹/L", "4200000000 /L"),
        (NUMBER, "58 mL/min/1.73 m²", "58 mL/min/1.73 m²"),
        (NUMBER, "3 mEq", "3 mEq"),
        *((NUMBER, each, None) for each in ("5-10", "5 to 10", "1/2", "<5", "1e999", "nan", "5 mg or 6 mg")),
        (Question.of("How many?", unit="10^9/L"), "4.2 10^9/L", "4.2"),
        *((Question.of("How?", unit=unit), "4.2 \N{MULTIPLICATION SIGN} 10⁹/L", "4.2") for unit in POWERS),
        (Question.of("How many?", unit="million/mL"), "15 million per mL", "15"),
        (NUMBER, "500 thousand", "500000"),
        *((NUMBER, f"{sign}4.5", "-4.5") for sign in ("\N{EN DASH}", "negative ", "Minus ")),
        (TEXT, ' "Pulmonary\n embolism."', "Pulmonary embolism"),
        (TEXT, "?", None),
    ],
)
def test_canonical_forms(question, written, canonical):
    assert question.canonical(written) == canonical
    assert canonical is None or question.canonical(canonical) == canonical


@pytest.mark.parametrize(
    ("question", "same", "different"),
    [
        (SEVERAL, ["AC", "CD", "ACD"], ["A", "ABC"]),
        (NUMBER, ["100 mL", "104 ml", "96"], ["106 mL", "100 L"]),
        (NUMBER, ["42", "42 points"], ["43"]),
        (TEXT, ["Crohn's disease", "the crohn disease"], ["Crohn"]),
        (TEXT, ["Vitamin A deficiency"], ["Vitamin deficiency", "Vitamin D deficiency"]),
        (TEXT, ["A+", "a +"], ["A-", "A"]),
        (TEXT, ["A positive"], ["positive"]),
        (TEXT, ["1.5 mg", "1.5mg"], ["15 mg", "-1.5 mg", "1-5 mg"]),
        (TEXT, ["01/09/2007", "1/9/2007", "January 9, 2007", "2007-01-09"], ["09/01/2007"]),
        (TEXT, ["3/14/21", "2021-03-14 00:00:00", "2021-03-14T00:00:00.000", "14/03/2021"], ["3/14/22"]),
        (TEXT, ["14 weeks, 1 days", "(14 weeks, 1 day)", "14 weeks and 1 day"], ["14 weeks"]),
        (TEXT, ["10⁵ CFU", "10^5 CFU"], ["105 CFU"]),
        (TEXT, ["1/2 tablet"], ["1-2 tablet"]),
        (TEXT, ["肺栓塞", "肺栓塞。"], ["肺炎"]),
    ],
)
def test_agreement(question, same, different):
    for other in same + different:
        assert question.agree(same[0], other) == question.agree(other, same[0]) == (other in same), other


def test_a_unit_is_one_under_all_its_spellings_and_is_no_other():
    units = [
        "ms|msec|milliseconds",
        "s|sec|seconds",
        "m|metres",
        "mm|millimeters",
        "mM|mmol/L|millimoles per litre",
        "mEq/L|milliequivalents per liter",
        "mcg|µg|ug|micrograms",
        "mg|milligrams|mg of heparin|mg in total",
        "mg/kg|mg per kg",
        "mg of iron per kg",
        "g|gm|grams",
        "mL|cc|cm³|mls",
        "mL/h|mL/hr|cc per hour",
        "mL/min|mL/min for this patient",
        "mL/min/1.73 m²|ml/min per 1.73m^2",
        "%|percent|per cent|% of patients",
        "bpm|/min|beats per minute|breaths/min",
        "°C|degrees Celsius|C",
        "°F|degrees Fahrenheit",
        "U|units|IU|international units",
        "mU|mIU",
        "years|yr|years old",
        "mmHg|mm Hg|millimeters of mercury",
        "cmH2O|cm H₂O|cm of water",
        "mOsm/kg|mOsm/kg H2O",
        "kg/m2|kg/m²|kilograms per square meter",
        "/µL|cells/mm3|per microliter",
        "sachet|sachets",
    ]
    spelled = [(unit, each) for unit in units for each in unit.split("|")]
    for (unit, a), (other, b) in combinations(spelled, 2):
        question = Question("1", "How much?", gold=420.0, kind="number", unit=a)
        assert question.is_right(question.canonical(f"420 {b}")) == (unit == other), (a, b)


def test_a_score_is_right_only_where_it_rounds_to_the_gold_one():
    question = Question("1", "Which score?", gold=42.0, kind="number")
    assert [*map(question.is_right, ("42", "42.4", "43", "43.5", None))] == [True, True, False, False, False]


def test_f1_is_scikit_learns_and_chance_is_the_share_of_right_sets():
    dice, sets = random.Random(0), ["".join(each) for n in range(1, 6) for each in combinations("ABCDE", n)]
    for _ in range(20):
        gold, answer = dice.choices(sets, k=2)
        question = Question("1", "Which?", tuple("vwxyz"), tuple(gold), kind="several")
        marks = ([letter in each for letter in "ABCDE"] for each in (gold, answer))
        assert question.accepted.f1(answer) == pytest.approx(f1_score(*marks))
        assert question.chance == sum(map(question.is_right, sets)) / len(sets)


@pytest.mark.parametrize(
    "fields",
    [
        {"kind": "essay"},
        {"kind": "text", "options": ("a", "b")},
        {"kind": "text", "gold": "Gout"},
        {"kind": "text", "unit": "mg"},
        {"kind": "several", "options": ("a", "b"), "gold": ("C",)},
        {"kind": "number", "gold": float("nan")},
        {"kind": "number", "tolerance": 5},
        {"kind": "number", "limits": (2, 1)},
    ],
)
def test_fields_that_do_not_fit_the_kind_are_refused(fields):
    with pytest.raises(InputError):
        Question("1", "What?", **fields)
