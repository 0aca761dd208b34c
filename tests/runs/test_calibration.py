import json
import random
import re
import shutil
from dataclasses import dataclass, replace

import numpy as np
import pytest

from marc_engine.cli import main
from marc_engine.errors import InputError
from marc_engine.llm import Completion, Field
from marc_engine.panel import Decision, Panel, Scoring, Settings, Specialist, load_calibrator
from marc_engine.panel.methods import LogOddsScaling, PlattScaling
from marc_engine.panel.scoring import judge, rescore
from marc_engine.panel.signals import Signals
from marc_engine.questions import Question
from marc_engine.reports import open_source
from marc_engine.runs import Run, Selection, sweep
from marc_engine.runs.calibration import calibrate
from marc_engine.runs.labels import read_labels
from tests.runs.standins import Dice, StandIn, Unloadable, results, rows, save

VOTE = Settings(mode="vote")


@dataclass(frozen=True)
class Knowing(StandIn):
    def load(self, leave_gb=0):
        return Experts(self)


class Experts(Dice):
    """All know half of the questions. On the rest neurology is 70% right, and the others guess."""

    async def chat(self, messages, reply=None, sampling=None):
        prompt, dice = messages[-1].content, random.Random(sampling.seed)
        case = int(re.search(r"case (\d+)", prompt)[1])
        knows = random.Random(case).random() < 0.5 or ("neurology" in prompt and dice.random() < 0.6)
        answer = "ABCD"[case % 4] if knows else dice.choice("ABCD")
        return Completion("", [], fields={"answer": Field(answer), "confidence": Field("0.9")})


def answered(folder, questions, settings=VOTE):
    sweep(folder, Selection([save(folder.with_suffix(".jsonl"), questions)]), Knowing(), settings)
    return folder


def fit(path, **choices):
    with Run(path) as run:
        return calibrate(run, **choices)


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    return answered(tmp_path_factory.mktemp("calibration") / "labelled", rows(500))


@pytest.fixture(scope="module")
def unseen(labelled):
    return answered(labelled.with_name("unseen"), rows(800)[500:])


@pytest.fixture(scope="module")
def saved(labelled):
    fit(labelled, risk=0.1).calibrator.save(labelled.with_name("saved.json"))
    return labelled.with_name("saved.json")


@pytest.mark.parametrize("method", ["logodds", "platt", "isotonic", "logistic"])
def test_a_saved_calibrator_keeps_its_guarantees_on_new_questions(labelled, unseen, tmp_path, method):
    found = fit(labelled, method=method, risk=0.1)
    found.calibrator.save(tmp_path / "c.json")
    assert load_calibrator(tmp_path / "c.json") == found.calibrator
    assert found.cross_validated["brier"] < found.uncalibrated["brier"]
    new = results(unseen, calibrator=tmp_path / "c.json")
    kept = [each.correct for each in new if not each.verdict.deferred]
    assert len(kept) > 0.45 * len(new) and np.mean(kept) >= 0.9
    assert np.mean([each.question.gold in each.verdict.answer_set for each in new]) >= 0.88
    assert np.mean([len(each.verdict.answer_set) for each in new]) < 2.5
    assert np.mean([each.verdict.confidence - each.correct for each in new]) == pytest.approx(0, abs=0.07)


def test_the_logistic_model_finds_the_specialty_that_knows_and_follows_it(labelled):
    found = fit(labelled, method="logistic")
    others = dict(found.specialties)
    assert others.pop("neurology") > max(others.values()) + 1
    assert found.cross_validated["accuracy"] > found.uncalibrated["accuracy"] + 0.05


def test_the_labels_of_the_threshold_do_not_reach_the_calibrator(labelled, tmp_path):
    with Run(labelled) as run:
        ranks = [each.rank for each in read_labels([run], [run.scores()], seed=0)]
    last_fitted = sorted(ranks)[249]
    spoilt = [
        row | {"answer": "A"} if rank > last_fitted else row
        for row, rank in zip(rows(500), ranks, strict=True)
    ]
    before = fit(labelled, risk=0.1)
    after = fit(answered(shutil.copytree(labelled, tmp_path / "spoilt"), spoilt), risk=0.1)
    assert (before.fitted_on, before.held_out) == (250, 250)
    assert after.calibrator.scaling == before.calibrator.scaling
    assert (after.calibrator.threshold, after.answered) == (None, 0)
    never = Panel(Knowing().load(), mode="vote", calibrator=after.calibrator)
    assert all(never.ask(row["question"], row["options"]).deferred for row in rows(10))


def test_the_figures_are_cross_validated_so_noise_shows_no_skill(out, tmp_path):
    sweep(out, Selection([save(tmp_path / "a.jsonl", rows(200))]), StandIn(), Settings(mode="fast"))
    assert fit(out, method="isotonic").cross_validated["brier_skill"] < 0


def test_a_run_stores_what_its_calibrator_gives_and_resumes_only_with_it(out, unseen, saved):
    answered(out, rows(520)[500:], Settings(mode="vote", calibrator=saved))
    stored = [each.verdict for each in results(out)]
    assert stored == [each.verdict for each in results(unseen, calibrator=saved)[:20]]
    assert all(each.calibrated for each in stored)
    with pytest.raises(InputError, match="a calibrator"):
        answered(out, rows(520)[500:])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"mode": "full"}, 'mode "vote", not "full"'),
        ({"prompts": "role-first"}, "other prompts"),
        ({"rule": "paper"}, 'rule "majority", not "paper"'),
        ({"rotate": True}, "rotate false, not true"),
        ({"threshold": 0.01}, "guaranteed risk"),
    ],
)
def test_a_calibrator_is_refused_for_other_settings(saved, settings, cause):
    with pytest.raises(InputError, match=cause):
        Settings(**{"mode": "vote", "calibrator": saved} | settings)


def test_a_calibrator_is_refused_for_another_model_before_it_loads(saved, out, file):
    with pytest.raises(InputError, match="for the model stand-in r-stand-in, not other"):
        sweep(out, Selection([file]), Unloadable("other"), Settings(mode="vote", calibrator=saved))
    with pytest.raises(InputError, match="not stand-in newer"):
        Panel(Knowing(newest="newer").load(), mode="vote", calibrator=saved)


def test_a_report_does_not_score_a_calibrator_on_its_own_labels(labelled, unseen, saved):
    with pytest.raises(InputError, match="flatter"), open_source(labelled, calibrator=saved):
        pass
    with open_source(unseen, calibrator=saved) as source:
        assert source.run_config["confidence"] == "calibrated"


@pytest.mark.parametrize("mark", [{"distinct_answers": 2}, {"disagreement": True}])
def test_a_curated_set_gets_a_calibrator_and_no_guarantee(out, mark):
    answered(out, [row | mark for row in rows(60)])
    assert fit(out).curated
    for guarantee in ({"risk": 0.2}, {"coverage": 0.8}):
        with pytest.raises(InputError, match="no random sample"):
            fit(out, **guarantee)


def test_too_few_labels_or_one_class_is_refused_with_the_reason(labelled, tmp_path):
    repeated = [row | {"id": f"{row['id']}-{copy}"} for row in rows(20) for copy in range(3)]
    with pytest.raises(InputError, match="has 20 distinct labelled questions"):
        fit(answered(tmp_path / "repeated", repeated))
    with pytest.raises(InputError, match="has 5 distinct labelled questions"):
        fit(answered(tmp_path / "five", rows(5)))
    with pytest.raises(InputError, match="at least 4,604"):
        fit(labelled, risk=0.001)
    known = [row for case, row in enumerate(rows(130)) if random.Random(case).random() < 0.5]
    with pytest.raises(InputError, match="and 0 wrong answers"):
        fit(answered(tmp_path / "easy", known))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": "1"}, "damaged"),
        ({"kind": "other"}, "is no calibrator"),
        ({"threshold": "0.5"}, "damaged"),
        ({"scaling": {"slope": float("nan"), "intercept": 0}}, "damaged"),
        ({"method": "isotonic"}, "lacks 'confidence'"),
    ],
)
def test_a_foreign_or_damaged_file_is_neither_read_nor_replaced(saved, tmp_path, change, cause):
    text, path = json.dumps(json.loads(saved.read_text()) | change), tmp_path / "c.json"
    path.write_text(text)
    for action in (load_calibrator, load_calibrator(saved).save):
        with pytest.raises(InputError, match=cause):
            action(path)
    assert path.read_text() == text


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ([], "guarantees no error rate"),
        (["--risk", "0.1", "--method", "logistic"], "With probability 90%, at most 10% of the answers"),
        (["--risk", "0.01"], "No threshold can keep the error at or under 1%"),
    ],
)
def test_the_command_says_what_it_can_guarantee(labelled, tmp_path, capsys, flags, said):
    with pytest.raises(SystemExit, match="0"):
        main(["calibrate", str(labelled), "--out", str(tmp_path / "c.json"), *flags])
    assert said in capsys.readouterr().out
    assert load_calibrator(tmp_path / "c.json").made_for["mode"] == "vote"


def test_the_logistic_model_is_refused_on_few_labels_and_under_the_papers_rule(labelled, tmp_path):
    with Run(labelled, rule="paper") as run, pytest.raises(InputError, match="would change"):
        calibrate(run, method="logistic")
    few = answered(tmp_path / "few", rows(120))
    assert fit(few).fitted_on == 120
    with pytest.raises(InputError, match="at least 200"):
        fit(few, method="logistic")


def test_a_run_made_with_a_calibrator_is_read_uncalibrated_under_another_rule(out, saved):
    answered(out, rows(520)[500:], Settings(mode="vote", calibrator=saved))
    for each in results(out, rule="paper"):
        assert not each.verdict.calibrated and each.verdict.confidence == each.verdict.configs.c3.confidence


@pytest.mark.parametrize("stated", [0.0, 0.9])
def test_an_answer_set_holds_the_answer_and_grows_as_the_panel_withholds_support(saved, stated):
    scoring = Scoring(
        calibrator=replace(load_calibrator(saved), method="platt", scaling=PlattScaling(1, 0, 1), cutoff=0.2)
    )
    verdict = judge(
        [Specialist(name, "B", stated) for name in "wxyz"],
        Question.of("Which?", list("abcd")),
        "vote",
        scoring,
    )
    assert sorted(verdict.answer_set) == (["B"] if stated else ["A", "B", "C", "D"])


def test_two_lucky_outliers_do_not_make_a_guessing_model_sure():
    labels = [(0.25, case % 4 == 0) for case in range(128)] + [(0.32, True)] * 2
    examples = [(Signals(Decision("A", value), (), {}, "fast"), ("BA"[right],)) for value, right in labels]
    assert PlattScaling.learn(examples)(0.46) == pytest.approx(0.25, abs=0.03)


def test_log_odds_tell_apart_what_the_confidence_squashes_and_a_missing_reading_never_helps():
    def signals(doubt, readers=4):
        read = {"A": 0.9 * (1 - doubt), "B": 0.9 * doubt}
        panel = [Specialist("", "A", letters_before=read if at < readers else None) for at in range(4)]
        return Signals(Decision("A", 0.77), panel, {"A": "A", "B": "B"}, "fast")

    rights = {1e-2: 50, 1e-4: 80, 1e-6: 94}  # of 100: their log odds rise in equal steps
    examples = [(signals(doubt), ("BA"[n < right],)) for doubt, right in rights.items() for n in range(100)]
    scaling = LogOddsScaling.learn(examples)

    def chance(*given):
        return scaling.apply(signals(*given))[0].confidence

    assert [100 * chance(doubt) for doubt in rights] == pytest.approx(list(rights.values()), abs=2)
    assert chance(0) == chance(1e-6)
    assert all(chance(doubt, 3) < chance(doubt) for doubt in (0.9, 1e-4))


def test_the_outlook_is_what_each_risk_would_give(labelled):
    outlook = fit(labelled).outlook
    assert [each.risk for each in outlook] == [0.05, 0.1, 0.2, 0.3]
    for each in outlook[:2]:
        found = fit(labelled, risk=each.risk)
        assert (each.threshold, each.answered) == (found.calibrator.threshold, found.answered)
        assert list(each.expected) == [1000, 2000, 5000]
        assert 0.45 < each.expected[1000] <= each.expected[5000] < 0.8


def test_a_calibrator_fitted_on_four_options_says_nothing_of_two(saved):
    sure = replace(load_calibrator(saved), method="platt", scaling=PlattScaling(0, 5, 1))
    panel = [Specialist(name, "A", 0.9) for name in "wxyz"]
    four, two, twice = (
        judge(panel, Question.of("Which?", list(options)), "vote", Scoring(calibrator=sure))
        for options in ("abcd", "ab", "aabb")
    )
    assert (four.calibrated, four.deferred, round(four.confidence, 2)) == (True, False, 0.99)
    for other in (two, twice):
        assert other.reasons == ("uncalibrated", "out_of_scope")
        assert (other.calibrated, other.answer_set, other.threshold) == (False, None, None)
        assert other.confidence == pytest.approx(4.1 / 14)


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("other", [{"kind": "several"}, {"images": [b"image"]}])
def test_another_kind_or_an_image_is_out_of_scope(saved, released, other):
    calibrator = replace(load_calibrator(saved), scope=None) if released else load_calibrator(saved)
    panel, scoring = [Specialist(name, "A", 0.9) for name in "wxyz"], Scoring(calibrator=calibrator)
    verdict = judge(panel, Question.of("Which?", list("abcd"), **other), "vote", scoring)
    assert verdict.reasons == rescore(verdict, scoring).reasons == ("uncalibrated", "out_of_scope")


@pytest.mark.parametrize("released", [False, True])
def test_a_tie_never_passes_a_calibrator(saved, released):
    sure = replace(load_calibrator(saved), method="platt", scaling=PlattScaling(0, 5, 1))
    scoring = Scoring(calibrator=replace(sure, scope=None) if released else sure)
    panel = [Specialist(name, answer, 0.9) for name, answer in zip("wxyz", "ABAB", strict=True)]
    assert judge(panel, Question.of("Which?", list("abcd")), "vote", scoring).reasons == ("tie",)


def test_a_few_labels_with_other_options_do_not_widen_the_scope(out):
    questions = rows(100)
    for row in questions[:4:4] + questions[40:60:4]:
        row["options"] = ["Fever", "Fever", "Rash", "Rash"]
    found = fit(answered(out, questions))
    assert (found.calibrator.scope.option_counts, found.fitted_on, found.unused) == ((4,), 94, 6)
    assert len(found.calibrator.scope.questions) == 94


def test_a_calibrator_fitted_on_one_subject_holds_only_for_it(out, tmp_path, unseen):
    file = save(tmp_path / "set.jsonl", rows(240))
    sweep(out, Selection([file], subjects=["ANATOMY"]), Knowing(), VOTE)
    calibrator = fit(out).calibrator
    for each in results(unseen, calibrator=calibrator):
        assert each.verdict.calibrated == (each.question.subject == "Anatomy")
        assert each.verdict.calibrated or each.verdict.deferred
    assert Panel(Knowing().load(), mode="vote", calibrator=calibrator).ask("case 0", list("abcd")).deferred
    sweep(out, Selection([file], limit=150), Knowing(), VOTE)
    assert (fit(out).calibrator.scope.subjects, fit(out).fitted_on) == (None, 100)
    sweep(out, Selection([file]), Knowing(), VOTE)
    assert (fit(out).calibrator.scope.subjects, fit(out).fitted_on) == (None, 240)


@dataclass(frozen=True)
class Inconsistent(StandIn):
    """Unanimous. It fails its checks on the three questions in four that it knows, and guesses the rest."""

    def load(self, leave_gb=0):
        class Generator(Dice):
            async def chat(self, messages, reply=None, sampling=None):
                case = int(re.search(r"case (\d+)", messages[-1].content)[1])
                dice = random.Random(case)
                fails, guess = dice.random() < 0.75, dice.choice("ABCD")
                word = f"word{sampling.seed}" if fails else "same"
                fields = {
                    name: Field(f"{word} {word}x {name * (sampling.temperature == 0.3)}") for name in "1234"
                }
                stated = {
                    "answer": "ABCD"[case % 4] if fails else guess,
                    "confidence": "0.9",
                    "explanation": "So",
                }
                return Completion(
                    "", [], fields=fields | {name: Field(text) for name, text in stated.items()}
                )

        return Generator(self)


def test_the_guarantee_is_tested_only_on_what_can_pass(out, tmp_path):
    sweep(out, Selection([save(tmp_path / "set.jsonl", rows(400))]), Inconsistent(), Settings())
    verdicts = [each.verdict for each in results(out, threshold=0)]
    found = fit(out, risk=0.3)
    assert found.forced == sum("unverified" in each.reasons for each in verdicts) > 250
    assert found.uncalibrated["accuracy"] > 0.75  # All together keep the risk, and those that pass do not.
    assert (found.calibrator.threshold, found.answered) == (None, 0)
