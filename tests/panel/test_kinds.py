"""Questions with several right answers, a number or a short text for an answer; and worked examples."""

import json
import random
from collections import Counter
from itertools import combinations

import pytest

from marc_engine.errors import InputError
from marc_engine.llm import Field
from marc_engine.panel import (
    Panel,
    Scoring,
    Settings,
    basis,
    load_prompts,
    rescore,
    verdict_from_json,
    verdict_to_json,
)
from marc_engine.panel.agreement import centres
from marc_engine.panel.calibrator import fitted_for
from marc_engine.questions import Question
from tests.panel.scripted import OPTIONS, QUESTION, SPECIALTIES, Scripted


def answering(*answers, **more):
    script = {name: {"diagnosis": {"answer": each}} for name, each in zip(SPECIALTIES, answers, strict=True)}
    return Scripted(**script, **more)


def ask(generator, kind, **settings):
    panel = Panel(generator, **{"mode": "vote", "threshold": 0} | settings)
    return panel.ask(QUESTION, OPTIONS if kind == "several" else None, kind=kind)


@pytest.mark.parametrize(
    ("kind", "written", "answer", "votes"),
    [
        ("several", ["A, C", "c and a", "A", "CA."], "AC", 3),
        ("number", ["104 mL", "96 mL", "100 ml", "100 L"], "100 ml", 3),
        ("number", ["7", "8", "7 points", "6"], "7", 2),
        ("text", ["Sepsis", "PE", "pulmonary embolism.", "Pulmonary embolism"], "pulmonary embolism", 3),
    ],
)
def test_answers_that_agree_vote_together(kind, written, answer, votes):
    verdict = ask(answering(*written, synonyms=[("PE", "pulmonary embolism")]), kind)
    assert (verdict.answer, verdict.kind, verdict.deferred) == (answer, kind, False)
    assert verdict.confidence == pytest.approx((votes * 0.8 + 0.5) / 6)
    assert basis(verdict).startswith(f"{votes} of 4 specialists answered {answer}")
    stored = verdict_from_json(json.loads(json.dumps(verdict_to_json(verdict))))
    assert rescore(stored, Scoring(threshold=0)) == verdict


def test_only_texts_that_are_worded_apart_are_judged():
    texts, numbers = answering("Gout", "gout", "Gout", "Sepsis"), answering("1", "2", "3", "4")
    ask(texts, "text"), ask(numbers, "number")
    assert (len(texts.compared), len(numbers.compared)) == (2, 0)


@pytest.mark.parametrize("rule", ["majority", "pooled", "paper"])
@pytest.mark.parametrize("mode", ["vote", "full", "auto"])
@pytest.mark.parametrize(
    ("written", "reasons"),
    [
        (["5", "5", "5", "5"], ()),
        (["5", "5", "9", "9"], ("tie",)),
        (["5", "5", "unknown", Field("5", cut=True)], ("tie",)),
        (["?", None, "", "unknown"], ("no_answer",)),
    ],
)
def test_a_tie_or_no_answer_is_deferred_in_every_mode(rule, mode, written, reasons):
    generator = answering(*written)
    assert ask(generator, "number", mode=mode, rule=rule).reasons == reasons
    assert not generator.made("letters")


def test_a_missing_answer_never_raises_the_confidence():
    alone, outvoted = answering("5", None, None, None), answering("5", "9", "9", "7")
    assert ask(alone, "number").confidence < ask(outvoted, "number").confidence


def test_every_answer_agrees_with_the_one_that_stands_for_its_group():
    dice = random.Random(0)
    for _ in range(200):
        counts = Counter(dice.choices("abcdef", k=8))
        agreeing = {pair for pair in combinations(counts, 2) if dice.random() < 0.3}
        same = centres(counts, agreeing)
        assert same.keys() == counts.keys()
        for answer, centre in same.items():
            assert same[centre] == centre
            assert answer == centre or agreeing & {(answer, centre), (centre, answer)}


def test_the_model_sees_the_unit_but_not_the_gold_answer_or_its_limits():
    generator = answering("1", "1", "1", "1")
    question = Question("1", QUESTION, gold=317.0, kind="number", unit="mmol/L", limits=(311.0, 323.0))
    Panel(generator).ask(question)
    assert all("mmol/L" in each.prompt for each in generator.made("diagnosis"))
    assert not any(number in repr(generator.requests[0].prompt) for number in ("317", "311", "323"))


def test_fast_mode_refuses_before_any_call():
    generator = Scripted()
    with pytest.raises(InputError, match="--mode vote"):
        ask(generator, "text", mode="fast")
    assert not generator.requests


def test_a_prompts_file_sets_a_kind_s_call_and_other_files_are_stored_as_before():
    prompts = load_prompts({"system": "Be brief.", "text": {"user": "{specialty}? {question}"}})
    assert load_prompts(prompts.to_json()) == prompts
    assert prompts.to_json().keys() - load_prompts().to_json().keys() == {"text"}
    for kind, start in (("text", "Be brief.\nrespiratory?"), ("number", "Be brief.\nWork out")):
        ask(generator := Scripted(), kind, prompts=prompts)
        assert generator.made("diagnosis", "respiratory")[0].prompt.startswith(start)


@pytest.fixture
def examples(tmp_path):
    rows = [
        {"question": f"Which {{drug}} {n}?", "options": ["Iron", "Zinc"], "answer": "B"} for n in range(3)
    ]
    (path := tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return path


def test_worked_examples_stand_before_the_question_in_the_calls_that_answer(examples):
    Panel(generator := Scripted(), shots=2, examples=examples).ask(QUESTION, OPTIONS)
    shot = "Question: Which {drug} 1?\n\nOptions:\nA. Iron\nB. Zinc\n\nAnswer: B\nQuestion: " + QUESTION
    assert {each.call for each in generator.requests if shot in each.prompt} == {"letters", "diagnosis"}


@pytest.mark.parametrize("more", [{"options": ["Zinc", "Iron"]}, {}, {"unit": "mg"}])
def test_a_question_that_is_a_worked_example_is_refused(examples, more):
    with pytest.raises(InputError, match="one of the worked examples"):
        Panel(Scripted(), shots=2, examples=examples).ask("which {drug}  1", **more)


def test_ask_all_is_told_the_kind_that_the_rows_do_not_show():
    panel = Panel(answering("7", "7", "8", "9"), mode="vote")
    (verdict,) = panel.ask_all(
        [{"question": "What is the score?", "answer": 7}], kind="number", tolerance=0.2
    )
    assert [each.same_as for each in verdict.specialists] == ["8"] * 4


def test_worked_examples_are_stored_and_bind_a_calibrator(examples):
    two, three = (Settings(shots=count, examples=examples) for count in (2, 3))
    assert Settings(**json.loads(json.dumps(two.to_json()))) == two
    assert fitted_for(two.to_json()) != fitted_for(three.to_json())


@pytest.mark.parametrize(("count", "cause"), [(0, "both a count"), (4, "hold 3"), (-1, "whole number")])
def test_a_count_that_the_examples_cannot_meet_is_refused(examples, count, cause):
    with pytest.raises(InputError, match=cause):
        Settings(shots=count, examples=examples)
