"""Nothing passes unless somebody has said why it may, and missing evidence never helps."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from marc_engine.panel import (
    RULES,
    Check,
    Panel,
    Scoring,
    Specialist,
    basis,
    explain,
    first_impression,
    judge,
    load_prompts,
    verdict_from_json,
    verdict_to_json,
)
from marc_engine.questions import Question
from tests.panel.scripted import OPTIONS, QUESTION, SPECIALTIES, Scripted
from tests.panel.test_panel import everyone, leaning, says

FOUR = Question.of(QUESTION, OPTIONS)
ANY = Scoring(threshold=0)


def checks(*held):
    answers = {True: ("platelets", "platelets"), False: ("platelets", "kidneys"), None: (None, None)}
    return tuple(Check(f"fact {number}?", *answers[each]) for number, each in enumerate(held))


def panel(answers, stated=0.9, leaning="A", held=(True,) * 4):
    letters = {letter: 0.97 if letter == leaning else 0.01 for letter in "ABCD"}
    return [
        Specialist(name, answer.strip("-") or None, stated, letters_before=letters, checks=checks(*held))
        for name, answer in zip(SPECIALTIES, answers, strict=True)
    ]


@pytest.mark.parametrize("mode", ["fast", "vote", "full", "auto"])
@pytest.mark.parametrize("rule", RULES)
def test_by_default_a_sure_panel_is_deferred_and_still_answers(mode, rule):
    verdict = Panel(Scripted(), mode=mode, rule=rule, rotate=False).ask(FOUR)
    assert (verdict.answer, verdict.deferred, verdict.reasons) == ("A", True, ("uncalibrated",))
    assert verdict.confidence > 0.5 and "marc calibrate" in explain(verdict)[0]
    chosen = Panel(Scripted(), mode=mode, rule=rule, rotate=False, threshold=0.5).ask(FOUR)
    assert (chosen.confidence, chosen.deferred, chosen.reasons) == (verdict.confidence, False, ())


def test_what_the_panel_reasoned_to_stands_and_first_impressions_lower_its_confidence():
    turned, steady = (judge(panel("BBBB", leaning=each), FOUR, "vote", ANY) for each in "AB")
    assert (turned.answer, turned.confidence) == ("B", pytest.approx((3.6 + 0.08 + 0.5) / 14))
    assert steady.confidence == pytest.approx((3.6 + 7.76 + 0.5) / 14)
    assert basis(turned) == "4 of 4 specialists answered B."
    assert first_impression(turned.specialists[0]) == "A 0.97, B 0.01, C 0.01, D 0.01"
    pooled = judge(panel("DDBD", leaning="B"), FOUR, "vote", Scoring(rule="pooled"))
    assert basis(pooled).startswith("1 of 4 specialists answered B, but the rule weighs")


@pytest.mark.parametrize("leaning", "BC")
def test_a_first_impression_breaks_a_tie_which_is_still_deferred(leaning):
    verdict = judge(panel("BCCB", leaning=leaning), FOUR, "full", ANY)
    assert (verdict.answer, verdict.reasons) == (leaning, ("tie",))
    assert "broke the tie" in basis(verdict)


@pytest.mark.parametrize(
    ("answers", "reasons"), [("AABC", ()), ("AAA-", ()), ("AAB-", ("tie",)), ("AA--", ("tie",))]
)
def test_a_lead_that_the_missing_answers_could_close_is_a_tie(answers, reasons):
    assert judge(panel(answers), FOUR, "vote", ANY).reasons == reasons


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("formula", ["multiplicative", "weighted", "pure"])
@pytest.mark.parametrize("held", [(False,) * 4, (), (None,) * 4, (True, None, None, None)])
def test_a_failed_or_missing_verification_defers_at_any_threshold(held, formula, rule):
    scoring = Scoring(formula, threshold=0, rule=rule)
    assert "unverified" in judge(panel("AAAA", held=held), FOUR, "full", scoring).reasons
    assert not judge(panel("AAAA", held=(True, True, False, None)), FOUR, "full", scoring).deferred


def test_checks_that_a_model_never_wrote_count_as_not_made():
    generator = everyone(formulation=dict.fromkeys("234"))
    verdict = Panel(generator, threshold=0).ask(FOUR)
    assert ([each.checked for each in verdict.specialists], verdict.reasons) == ([0.25] * 4, ("unverified",))


def test_confidences_under_chance_keep_their_order():
    def confidence(mass):
        generator = everyone(**leaning(mass, mass / 2, mass / 4, 0))
        return Panel(generator, mode="fast", rotate=False).ask(FOUR).confidence

    found = [confidence(step / 100) for step in range(5, 25)]
    assert found == sorted(set(found)) and found[-1] < 1 / 4


@pytest.mark.parametrize("layout", ["role-last", "role-first"])
def test_the_prompt_names_the_scale_of_the_stated_confidence(layout):
    assert "from 0" in next(
        each.label for each in load_prompts(layout).diagnosis.reply if each.name == "confidence"
    )


def test_reasons_and_the_threshold_survive_json():
    verdict = Panel(everyone(**says("C", 0.2)), mode="vote", threshold=0.9).ask(FOUR)
    assert explain(verdict) == ["The confidence does not clear the threshold of 0.9."]
    assert verdict_from_json(verdict_to_json(verdict)) == verdict


def draw(dice, mode):
    letters, size = "ABCDE"[: dice.randint(2, 5)], dice.randint(1, 6)
    favourite, rotated, specialists = dice.choice(letters), dice.random() < 0.5, []
    for number in range(size):
        masses = [dice.choice([0, 1, dice.random()]) for _ in letters]
        before = {letter: mass / (sum(masses) or 1) for letter, mass in zip(letters, masses, strict=True)}
        shift = number * len(letters) // size
        order = letters[shift:] + letters[:shift] if rotated else None
        one = Specialist(str(number), max(before, key=before.get), letters_before=before, order=order)
        if mode != "fast":
            answer = favourite if dice.random() < 0.6 else dice.choice(letters)
            one = replace(one, answer=answer, confidence=dice.choice([0, 0.8, 1, dice.random()]))
        if mode == "full":
            one = replace(one, checks=checks(*dice.choices([True, False], [4, 1], k=4)))
        specialists.append(one)
    return Question.of("Which?", list(letters)), specialists


def less(dice, specialist, mode):
    if mode == "fast":
        return replace(specialist, letters_before=None, answer=dice.choice([None, specialist.answer]))
    blank = dice.randrange(4)
    fewer = tuple(Check("") if at == blank else each for at, each in enumerate(specialist.checks))
    losses = [
        {"answer": None},
        {"confidence": None},
        {"letters_before": None},
        {"checks": ()},
        {"checks": fewer},
    ]
    return replace(specialist, **dice.choice(losses))


@pytest.mark.parametrize("mode", ["fast", "vote", "full"])
def test_taking_evidence_away_never_raises_a_confidence_lifts_a_deferral_or_overrules_a_majority(mode):
    dice, passed = random.Random(mode), 0
    for _ in range(300):
        question, specialists = draw(dice, mode)
        scoring = Scoring(dice.choice(["multiplicative", "weighted", "pure"]), dice.choice([0, 0.2, 0.4]))
        before = judge(specialists, question, mode, scoring)
        passed += not before.deferred
        for _ in range(8):
            votes = Counter(each.answer for each in specialists if each.answer)
            if mode != "fast":
                assert votes[before.answer] == max(votes.values(), default=0)
            at = dice.randrange(len(specialists))
            specialists[at] = less(dice, specialists[at], mode)
            after = judge(specialists, question, mode, scoring)
            assert after.deferred == bool(after.reasons) >= before.deferred
            assert (after.confidence or 0) <= (before.confidence or 0) + 1e-12
            before = after
    assert 50 < passed < 290
