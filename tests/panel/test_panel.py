import asyncio
import json
import signal
import subprocess
import sys
import threading

import pytest

from marc_engine.errors import InputError, PromptTooLongError
from marc_engine.llm.formats import Choice, Field
from marc_engine.panel import Configs, Decision, Panel, Scoring, rescore, verdict_from_json, verdict_to_json
from tests.panel.scripted import OPTIONS, QUESTION, SPECIALTIES, Scripted


def says(answer, confidence, wrong=0):
    reference = {str(line): "Something else." for line in range(1, wrong + 1)}
    return {"diagnosis": {"answer": answer, "confidence": str(confidence)}, "reference": reference}


def split_panel():
    return Scripted(
        respiratory=says("A", 0.9, wrong=3),
        cardiology=says("A", 0.8, wrong=3),
        neurology=says("B", 0.6, wrong=1),
        gastroenterology=says("B", 0.8),
    )


def everyone(**script):
    return Scripted(**dict.fromkeys(SPECIALTIES, script))


def test_one_pass_yields_all_four_configurations():
    verdict = Panel(split_panel(), rule="paper", threshold=0.5).ask(QUESTION, OPTIONS)
    assert [each.inconsistency for each in verdict.specialists] == [0.75, 0.75, 0.25, 0.0]
    assert [each.s_score for each in verdict.specialists] == [0.225, 0.2, 0.45, 0.8]
    assert verdict.configs == Configs(
        Decision("A", 0.9), Decision("A", 0.225), Decision("A", 0.825), Decision("B", 0.5375)
    )
    assert (verdict.answer, verdict.confidence, verdict.reasons) == ("B", 0.5375, ("tie", "unverified"))


def test_a_verdict_keeps_its_evidence_through_json():
    cut = Field("Of neurology", cut=True)
    generator = Scripted(neurology={"diagnosis": {"explanation": cut}, "reference": {"2": cut}})
    verdict = Panel(generator).ask(QUESTION, OPTIONS)
    neurology = verdict.specialists[2]
    assert (neurology.explanation, neurology.cut) == (
        "Of neurology",
        ("diagnosis.explanation", "reference.2"),
    )
    assert "The findings of neurology." in neurology.reply
    assert (
        neurology.letters_before == neurology.letters_at_answer == {"A": 0.7, "B": 0.01, "C": 0.01, "D": 0.01}
    )
    assert list(vars(neurology.checks[1]).values())[:4] == [
        "How is neurology fact 2?",
        "Platelets.",
        cut.text,
        False,
    ]
    assert verdict_from_json(json.loads(json.dumps(verdict_to_json(verdict)))) == verdict


@pytest.mark.parametrize(
    ("formula", "first"), [("multiplicative", 0.225), ("weighted", 0.6725), ("pure", 0.25)]
)
def test_rescoring_equals_asking_with_those_settings(formula, first):
    rescored = rescore(Panel(split_panel()).ask(QUESTION, OPTIONS), Scoring(formula, 0.95))
    assert rescored == Panel(split_panel(), formula=formula, threshold=0.95).ask(QUESTION, OPTIONS)
    assert (rescored.specialists[0].s_score, rescored.deferred) == (first, True)


def test_a_confidence_at_the_threshold_is_not_deferred():
    verdict = Panel(everyone(**says("A", 0.7, wrong=1)), threshold=0.525, rule="paper").ask(QUESTION, OPTIONS)
    assert (verdict.confidence, verdict.deferred) == (0.525, False)


@pytest.mark.parametrize("layout", ["role-last", "role-first"])
def test_only_the_reference_answers_see_the_explanation(layout):
    generator = Scripted()
    Panel(generator, prompts=layout).ask(QUESTION, OPTIONS)
    for name in SPECIALTIES:
        (independent,), (reference,) = generator.made("independent", name), generator.made("reference", name)
        assert f"The explanation of {name}." in reference.prompt
        assert f"The explanation of {name}." not in independent.prompt + str(independent.reply)
        assert "Aspirin" not in independent.prompt


def test_empty_and_repeated_checks_are_kept_but_neither_asked_nor_counted():
    checks = {"1": "?", "2": "Why cardiology?", "3": "why  Cardiology", "4": "How cardiology?"}
    prompts = {
        "formulation": {"reply": [{"label": "-", "tokens": 9}] * 4},
        "independent": {"user": "{checks}"},
    }
    generator = Scripted(cardiology={"formulation": checks, "reference": {"2": "No idea."}})
    cardiology = Panel(generator, prompts=prompts).ask(QUESTION, OPTIONS).specialists[1]
    assert [check.consistent for check in cardiology.checks] == [None, True, None, False]
    assert (cardiology.checks[3].reference, cardiology.inconsistency) == ("No idea.", 0.5)
    (request,) = generator.made("independent", "cardiology")
    assert "1. Why cardiology?\n2. How cardiology?" in request.prompt


def test_a_check_begins_with_its_start_but_a_start_alone_is_no_check():
    generator = Scripted(cardiology={"formulation": {"1": "is cardiology hard?", "2": "?", "3": ""}})
    checks = Panel(generator).ask(QUESTION, OPTIONS).specialists[1].checks
    assert generator.made("formulation", "cardiology")[0].reply[0].endswith("\n1. Why")
    assert [check.question for check in checks[:3]] == ["Why is cardiology hard?", "?", ""]
    assert [check.consistent for check in checks] == [True, None, None, True]


def test_an_empty_answer_is_inconsistent_and_a_missing_one_is_not_counted():
    generator = Scripted(respiratory={"independent": {"1": "", "2": None}})
    respiratory = Panel(generator).ask(QUESTION, OPTIONS).specialists[0]
    assert [check.consistent for check in respiratory.checks] == [False, None, True, True]


def test_a_specialist_with_no_checks_stays_out_of_c4_but_counts_in_the_vote_fraction():
    generator = Scripted(respiratory={"formulation": dict.fromkeys("1234", "")}, cardiology=says("A", 0.2))
    verdict = Panel(generator).ask(QUESTION, OPTIONS)
    assert verdict.specialists[0].s_score is None
    assert not generator.made("independent", "respiratory")
    assert verdict.configs == Configs(Decision("A", 0.8), Decision(), Decision("A", 0.8), Decision("A", 0.5))


@pytest.mark.parametrize(
    "script", [{"formulation": dict.fromkeys("1234", "")}, {"diagnosis": {"explanation": ""}}]
)
def test_with_no_s_score_c4_is_missing_and_the_question_is_deferred(script):
    verdict = Panel(everyone(**script), threshold=0, rule="paper").ask(QUESTION, OPTIONS)
    assert (verdict.answer, verdict.confidence, verdict.deferred) == (None, None, True)
    assert (verdict.configs.c3, verdict.configs.c4) == (Decision("A", 0.8), Decision())


def test_a_missing_answer_or_confidence_is_never_filled_in():
    generator = Scripted(
        respiratory={"diagnosis": {"confidence": None}}, neurology={"diagnosis": {"answer": None}}
    )
    verdict = Panel(generator).ask(QUESTION, OPTIONS)
    assert [each.s_score for each in verdict.specialists] == [None, 0.8, None, 0.8]
    assert verdict.configs.c1 == Decision("A", None)


def test_votes_for_options_with_the_same_text_agree():
    generator = Scripted(
        respiratory=says("A", 0.9),
        cardiology=says("B", 0.6),
        neurology=says("D", 0.6),
        gastroenterology=says("C", 0.9),
    )
    assert Panel(generator).ask(QUESTION, ["mg", "Two  g", "Mg", "Two g "]).configs.c4 == Decision("B", 0.6)


def test_vote_mode_skips_verification():
    generator = split_panel()
    verdict = Panel(generator, mode="vote", rule="paper").ask(QUESTION, OPTIONS)
    assert {request.call for request in generator.requests} == {"letters", "diagnosis"}
    assert verdict.configs == Configs(c1=Decision("A", 0.9), c3=Decision("A", 0.825))
    assert (verdict.answer, verdict.confidence, verdict.mode) == ("A", 0.825, "vote")


def leaning(*probabilities):
    return {"letters": {"answer": Field("A", probabilities=dict(zip("ABCD", probabilities, strict=True)))}}


@pytest.mark.parametrize(
    ("leanings", "answer", "confidence"),
    [
        ([(0.1, 0.9, 0, 0)] * 4, "B", 0.9),
        ([(1e-9, 1e-9, 1e-5, 1e-9)] * 4, "C", 0.25),  # Renormalised, this guess would be 0.9997.
        ([(1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1)], "A", 0.25),
    ],
)
def test_fast_mode_is_only_as_sure_as_the_raw_probabilities(leanings, answer, confidence):
    generator = Scripted(**{name: leaning(*each) for name, each in zip(SPECIALTIES, leanings, strict=True)})
    verdict = Panel(generator, mode="fast", rotate=False, rule="paper", threshold=0.5).ask(QUESTION, OPTIONS)
    assert (verdict.answer, verdict.confidence) == (answer, pytest.approx(confidence, abs=1e-4))
    assert verdict.deferred == (confidence < 0.5)
    assert [request.reply[1:] for request in generator.requests] == [
        (Choice("answer", tuple("ABCD"), tuple(OPTIONS)),)
    ] * 4


def test_fast_mode_adds_up_options_with_the_same_text():
    verdict = Panel(everyone(**leaning(0.4, 0.3, 0, 0.3)), mode="fast", rotate=False).ask(
        QUESTION, ["x", "y", "z", "y"]
    )
    assert (verdict.answer, verdict.confidence) == ("B", pytest.approx((8 * 0.6 + 0.5) / 10))


def test_fast_mode_defers_where_the_generator_has_no_probabilities():
    verdict = Panel(everyone(letters={"answer": "B"}), mode="fast").ask(QUESTION, OPTIONS)
    assert (verdict.confidence, verdict.deferred, verdict.specialists[0].answer) == (None, True, "B")


@pytest.mark.parametrize(("count", "last"), [(2, "B"), (26, "Z")])
def test_the_answer_is_held_to_this_question_s_letters(count, last):
    generator = everyone(**says(last, 0.9))
    assert Panel(generator).ask(QUESTION, [f"Drug {n}" for n in range(count)]).answer == last
    (choice,) = (part for part in generator.made("diagnosis")[0].reply if isinstance(part, Choice))
    assert (len(choice.options), choice.options[-1]) == (count, last)


def test_braces_in_a_question_or_a_reply_stay_text():
    text = "Is {x} {options} {0} {explanation} }{ cardiology"
    generator = Scripted(cardiology={"diagnosis": {"explanation": text}, "formulation": {"1": text + "?"}})
    prompts = {"specialists": [{"specialty": "cardiology"}]}
    Panel(generator, prompts=prompts).ask(text, ["{question}", "{"])
    assert "A. {question}\nB. {\n" in generator.made("diagnosis")[0].prompt
    (reference,) = generator.made("reference")
    assert (reference.prompt.count(text), reference.reply[0].count(text)) == (2, 1)


def test_seeds_follow_the_panel_s_seed_and_the_question_but_not_its_position():
    def seeds(*questions, seed=0):
        generator = Scripted()
        panel = Panel(generator, seed=seed)
        for question in questions:
            generator.requests.clear()
            panel.ask(question, OPTIONS)
        return {request.sampling.seed for request in generator.requests}

    assert len(seeds("One?")) == 20
    assert seeds("Two?", "One?") == seeds("One?")
    assert seeds("One?").isdisjoint(seeds("Two?") | seeds("One?", seed=1))


class Stalling(Scripted):
    """Diagnoses hang until they are cancelled, but for neurology's, after which `event` happens."""

    def __init__(self, event):
        super().__init__()
        self.event, self.cancelled = event, []

    async def wait(self, request):
        if request.call == "diagnosis" and request.specialty != "neurology":
            try:
                await asyncio.sleep(20)
            except asyncio.CancelledError:
                self.cancelled.append(request.specialty)
                raise
        elif request.call == "reference":
            self.event()


def test_a_failed_call_cancels_the_question_s_other_calls():
    def overflow():
        raise PromptTooLongError("too long")

    async def consult():
        with pytest.raises(PromptTooLongError, match="too long"):
            await Panel(generator).consult(QUESTION, OPTIONS)
        return len(generator.cancelled)

    generator = Stalling(overflow)
    assert asyncio.run(consult()) == 3


def test_ctrl_c_cancels_the_calls_of_ask():
    generator = Stalling(lambda: threading.Timer(0.1, signal.pthread_kill, (main, signal.SIGINT)).start())
    main = threading.get_ident()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            Panel(generator).ask(QUESTION, OPTIONS)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(generator.cancelled) == 3


def test_ask_works_inside_a_running_event_loop():
    async def notebook_cell():
        return Panel(split_panel()).ask(QUESTION, OPTIONS)

    assert asyncio.run(notebook_cell()).configs.c4.answer == "B"


def test_concurrency_is_enough_questions_to_fill_the_generator():
    assert Panel(Scripted()).concurrency == 8


@pytest.mark.parametrize(
    ("question", "options", "cause"),
    [
        (QUESTION, ["One"], "2 to 26 options, not 1"),
        (QUESTION, list(map(str, range(27))), "2 to 26 options, not 27"),
        (QUESTION, "AB", "list of texts"),
        (QUESTION, {"A": "One", "B": "Two"}, "list of texts"),
        (QUESTION, ["One", " "], "option B"),
        (QUESTION, ["One", None], "option B"),
        (" ", OPTIONS, "question"),
    ],
)
def test_a_bad_question_is_refused_before_any_call(question, options, cause):
    generator = Scripted()
    with pytest.raises(InputError, match=cause):
        Panel(generator).ask(question, options)
    assert not generator.requests


@pytest.mark.parametrize(
    "setting",
    [{"mode": "slow"}, {"formula": "sum"}, {"threshold": 50}, {"threshold": float("nan")}, {"seed": "1"}],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        Panel(Scripted(), **setting)


def test_settings_load_neither_torch_nor_numba():
    code = "import sys, marc_engine.panel as p; p.Settings().to_json(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "numba", "transformers"} & set(modules)
