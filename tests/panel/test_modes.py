"""The confidence in each mode, `auto`, and the stages that a caller can watch."""

import asyncio

import pytest

from marc_engine.errors import InputError
from marc_engine.llm import Field
from marc_engine.panel import Panel, Scoring, Settings, notice, rescore
from tests.panel.scripted import OPTIONS, QUESTION, SPECIALTIES, Scripted
from tests.panel.test_panel import everyone, leaning, says, split_panel


def test_the_default_confidence_pools_letters_stated_confidence_and_s_scores():
    full, vote = (Panel(split_panel(), mode=mode).ask(QUESTION, OPTIONS) for mode in ("full", "vote"))
    letters, stated, verified = 8 * 0.7, 0.9 + 0.8, 0.225 + 0.2
    assert (vote.answer, vote.confidence) == ("A", pytest.approx((letters + stated + 0.5) / 14))
    assert (full.answer, full.confidence) == ("A", pytest.approx((letters + stated + verified + 0.5) / 18))
    assert (full.configs.c4.answer, full.calibrated, full.answer_set) == ("B", False, None)
    assert "uncalibrated" in notice(full.calibrated)
    assert rescore(full, Scoring(rule="paper")) == Panel(split_panel(), rule="paper").ask(QUESTION, OPTIONS)


@pytest.mark.parametrize(("rule", "ballots"), [("majority", 12), ("pooled", 4)])
def test_letter_probabilities_that_a_model_does_not_give_are_blank_ballots_unless_pooled(rule, ballots):
    generator = everyone(letters={"answer": "B"}, **says("C", 0.9))
    verdict = Panel(generator, mode="vote", rule=rule).ask(QUESTION, OPTIONS)
    assert (verdict.answer, verdict.confidence) == ("C", pytest.approx((3.6 + 0.5) / (ballots + 2)))


@pytest.mark.parametrize("mode", ["full", "vote", "auto"])
def test_a_question_with_no_valid_answer_is_deferred_at_any_threshold(mode):
    generator = everyone(diagnosis={"answer": None}, **leaning(0.25, 0.25, 0.25, 0.25))
    verdict = Panel(generator, mode=mode, threshold=0).ask(QUESTION, OPTIONS)
    assert (verdict.answer, verdict.confidence, verdict.deferred) == (None, None, True)


def test_auto_reasons_only_below_its_threshold_and_reads_the_letters_once():
    fast = Panel(Scripted(), mode="fast", rotate=False).ask(QUESTION, OPTIONS)
    sure, unsure = Scripted(), Scripted()
    assert Panel(sure, mode="auto", rotate=False, unsure=fast.confidence).ask(QUESTION, OPTIONS) == fast
    assert len(sure.requests) == 4
    verdict = Panel(unsure, mode="auto", rotate=False, unsure=fast.confidence + 0.01).ask(QUESTION, OPTIONS)
    assert verdict == Panel(Scripted()).ask(QUESTION, OPTIONS)
    assert len(unsure.requests) == 20


def test_auto_reasons_where_there_are_no_letter_probabilities():
    assert (
        Panel(everyone(letters={"answer": "B"}), mode="auto", unsure=0).ask(QUESTION, OPTIONS).mode == "full"
    )


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"mode": "fast"}, ["letters"]),
        ({"mode": "vote"}, ["diagnosis"]),
        ({"mode": "full"}, ["diagnosis", "checks"]),
        ({"mode": "auto", "unsure": 1}, ["letters", "diagnosis", "checks"]),
    ],
)
def test_each_specialist_s_stages_are_seen_in_order(settings, names):
    seen = []
    verdict = asyncio.run(Panel(split_panel(), **settings).consult(QUESTION, OPTIONS, seen.append))
    for specialty, final in zip(SPECIALTIES, verdict.specialists, strict=True):
        stages = [stage for stage in seen if stage.specialist.specialty == specialty]
        assert [stage.name for stage in stages] == names
        last = stages[-1].specialist
        assert (last.answer, last.checks, last.s_score) == (final.answer, final.checks, final.s_score)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"rule": "c5"}, "rule must be"),
        ({"unsure": 0.4}, "for the mode auto"),
        ({"mode": "auto", "unsure": 40}, "unsure must be"),
        ({"consistency": "cosine"}, "consistency must be"),
        ({"mode": "vote", "corpus": "texts"}, "vote skips"),
        ({"entailment_model": "some/model"}, "needs a corpus"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        Settings(**settings)


def test_another_mode_takes_that_mode_s_defaults():
    assert Settings(consistency="entailment", seed=3).with_mode("fast") == Settings(mode="fast", seed=3)


@pytest.mark.parametrize("count", [2, 3, 6])
@pytest.mark.parametrize("rule", ["majority", "pooled", "paper"])
def test_a_model_that_always_picks_the_first_option_is_deferred_and_unsure(count, rule):
    certain = Field("A", probabilities={letter: float(letter == "A") for letter in "ABCDEF"[:count]})
    generator, options = everyone(letters={"answer": certain}), [f"Drug {n}" for n in range(count)]
    assert Panel(generator, mode="fast", rule=rule, threshold=0.5).ask(QUESTION, options).deferred
    assert Panel(generator, mode="auto", rule=rule).ask(QUESTION, options).mode == "full"
