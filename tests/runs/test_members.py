"""Panels of several models: their runs, and their weights."""

import json
import random
import re
from dataclasses import dataclass, replace

import pytest

from marc_engine.errors import InputError
from marc_engine.llm import Completion, Field
from marc_engine.panel import Panel, Settings, load_calibrator
from marc_engine.reports import open_source
from marc_engine.runs import Run, Selection, export, sweep
from marc_engine.runs.calibration import calibrate
from tests.runs.standins import Dice, StandIn, Unloadable, results, rows, save

VOTE = Settings(mode="vote")
A, B = StandIn("a"), StandIn("b", dtype="bfloat16")


@dataclass(frozen=True)
class Skilled(StandIn):
    skill: float | None = 0.5
    """With None, it never answers."""

    def load(self, leave_gb=0):
        return Knower(self)


class Knower(Dice):
    """Knows a share of the questions, and guesses at the rest. All its specialists answer alike."""

    async def chat(self, messages, reply=None, sampling=None):
        if self.model.skill is None:
            return Completion("", [], fields={})
        case = int(re.search(r"case (\d+)", messages[-1].content)[1])
        dice = random.Random(f"{self.model.name}{case}")
        answer = "ABCD"[case % 4] if dice.random() < self.model.skill else dice.choice("ABCD")
        return Completion("", [], fields={"answer": Field(answer), "confidence": Field("0.9")})


STRONG, WEAK, WEAKER = Skilled("strong", skill=0.8), Skilled("weak", skill=0.2), Skilled("weaker", skill=0.1)


def answered(folder, models, questions=300, settings=VOTE):
    questions = rows(questions) if isinstance(questions, int) else questions
    sweep(folder, Selection([save(folder.with_suffix(".jsonl"), questions)]), models, settings)
    return folder


def fit(*paths, **choices):
    runs = list(map(Run, paths))
    try:
        return calibrate(runs, **choices)
    finally:
        for each in runs:
            each.close()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("members")
    answered(folder / "joint", [WEAK, STRONG])
    answered(folder / "weak", WEAK)
    answered(folder / "strong", STRONG, rows(320)[::-1])
    return folder


@pytest.mark.parametrize("mode", ["fast", "vote", "full"])
def test_each_model_gives_the_evidence_that_it_would_alone(mode, tmp_path):
    joint = results(answered(tmp_path / "joint", [A, B], 3, Settings(mode=mode)))
    alone = results(answered(tmp_path / "alone", A, 3, Settings(mode=mode)))
    for both, one in zip(joint, alone, strict=True):
        panel = one.verdict.specialists
        assert both.verdict.specialists == tuple(replace(each, model=name) for name in "ab" for each in panel)


def test_a_run_records_every_member_and_resumes_only_with_them(tmp_path):
    out = answered(tmp_path / "run", [A, replace(B, newest="first")], 2)
    answered(out, [A, StandIn("b", newest="second")], 4)
    with Run(out) as run:
        assert len(run) == 4 and run.recipe["model"] == "a + b"
        for members in (run.recipe["members"], run.invocations[-1]["engines"][0]["members"]):
            found = [(each["model"], each["revision"], each["dtype"]) for each in members]
            assert found == [("a", "r-a", "float32"), ("b", "first", "bfloat16")]
    for models, message in [
        (A, 'model "a + b", not "a"'),
        ([B, A], 'member 1\'s model "a", not "b"'),
        ([A, replace(B, quantize="int8")], "member 2's quantize"),
        ([A, replace(B, dtype="float32")], "member 2's dtype"),
    ]:
        with pytest.raises(InputError, match=re.escape(message)):
            answered(out, models, 5)
    with pytest.raises(InputError, match=re.escape('model "a", not "a + b"')):
        answered(answered(tmp_path / "one", A, 1), [A, B], 2)


def test_a_specialist_that_names_a_model_is_played_only_by_it(tmp_path):
    roles = [{"specialty": "x", "model": "b"}, {"specialty": "y"}, {"specialty": "z", "model": "a"}]
    settings = Settings(mode="fast", prompts={"specialists": roles})
    (result,) = results(answered(tmp_path / "run", [A, B], 1, settings))
    played = [(each.model, each.specialty) for each in result.verdict.specialists]
    assert played == [("a", "y"), ("a", "z"), ("b", "x"), ("b", "y")]
    verdict = Panel([A.load(), B.load()], prompts={"specialists": roles[:2]}).ask("Which?", ["Iron", "Zinc"])
    assert [(each.model, each.specialty) for each in verdict.specialists] == [("a", "y"), ("b", "x")]
    with pytest.raises(InputError, match="x specialist's model, b, is not on the panel, which has a"):
        answered(tmp_path / "other", Unloadable("a"), 1, settings)
    with pytest.raises(InputError, match="no specialist would use a"):
        Panel([A.load(), B.load()], prompts={"specialists": roles[:1]})
    with pytest.raises(InputError, match="only the command line gives"):
        Settings(prompts={"specialists": [{"specialty": "x", "model": "m@http://localhost/v1"}]})


def test_two_engines_of_one_name_are_told_apart_and_a_list_of_one_is_that_one():
    verdict = Panel([A.load(), A.load()], mode="fast").ask("Which?", ["Iron", "Zinc"])
    assert [each.model for each in verdict.specialists] == ["a"] * 4 + ["a (2)"] * 4
    assert Panel([A.load()]).ask("Which?", ["Iron", "Zinc"]) == Panel(A.load()).ask(
        "Which?", ["Iron", "Zinc"]
    )
    for bad in ([], [A.load(), "b"]):
        with pytest.raises(InputError, match="takes an engine"):
            Panel(bad)


def test_an_export_has_every_models_votes_though_one_has_moved(tmp_path):
    answered(tmp_path / "run", [WEAK, STRONG], 20)
    with Run(answered(tmp_path / "run", [WEAK, replace(STRONG, name="moved", newest="r-strong")], 40)) as run:
        export(run, tmp_path / "joint.csv")
        unanimous = run.scores().unanimous
    with open_source(tmp_path / "joint.csv") as source:
        assert list(source.scores.unanimous) == list(unanimous) and 0 < unanimous.mean() < 1


def test_separate_runs_give_the_weights_of_the_joint_run(folder):
    joint, separate = fit(folder / "joint"), fit(folder / "weak", folder / "strong")
    assert (joint.calibrator.method, separate.unused) == ("weights", 20)
    assert separate.calibrator == joint.calibrator and separate.members == joint.members


def test_a_weak_majority_does_not_outvote_a_strong_model(tmp_path):
    models = [WEAK, STRONG, WEAKER]
    found = fit(answered(tmp_path / "labelled", models))
    best = found.members[1].alone
    assert found.uncalibrated["accuracy"] < best["accuracy"] - 0.1
    assert found.cross_validated["accuracy"] >= best["accuracy"] - 0.01
    assert found.cross_validated["brier"] <= best["brier"] + 0.005
    found.calibrator.save(tmp_path / "weights.json")
    settings = Settings(mode="vote", calibrator=tmp_path / "weights.json")
    for each in results(answered(tmp_path / "new", models, rows(340)[300:], settings)):
        assert each.verdict.calibrated and each.verdict.answer == each.verdict.specialists[4].answer


def test_a_model_that_knows_nothing_gets_no_credit_for_the_panels_answers(tmp_path):
    found = fit(answered(tmp_path / "run", [STRONG, Skilled("silent", skill=None)], 120))
    assert found.cross_validated["accuracy"] > 0.75 and found.members[1].alone["accuracy"] == 0.25


def test_equals_gain(tmp_path):
    found = fit(answered(tmp_path / "run", [Skilled(name, skill=0.6) for name in "xyz"]))
    assert found.cross_validated["accuracy"] > max(each.alone["accuracy"] for each in found.members) + 0.03


def test_weights_settle_a_tie_of_heads_and_the_guarantee_counts_it(folder):
    found = fit(folder / "joint", risk=0.3)
    before, after = results(folder / "joint"), results(folder / "joint", calibrator=found.calibrator)
    tied = [new for old, new in zip(before, after, strict=True) if "tie" in old.verdict.reasons]
    assert tied and not found.forced and not all(each.verdict.deferred for each in tied)


def test_weights_hold_only_for_their_models_in_their_order(folder):
    calibrator = fit(folder / "joint").calibrator
    for models, message in [([STRONG, WEAK], "in that order"), ([STRONG], "panel of 1 model")]:
        with pytest.raises(InputError, match=message):
            Panel([each.load() for each in models], mode="vote", calibrator=calibrator)
    with pytest.raises(InputError, match="panel of 2 models"):
        results(folder / "joint", calibrator=fit(folder / "weak").calibrator)
    data = calibrator.to_json()
    for damaged in (data["made_for"]["members"][:1], 3):
        with pytest.raises(InputError, match="damaged"):
            load_calibrator(data | {"made_for": data["made_for"] | {"members": damaged}})


def test_runs_that_no_panel_would_make_are_refused(folder, tmp_path):
    wrong = [rows(1)[0] | {"answer": "B"}]
    for other, message in [
        (folder / "joint", "both have the model weak"),
        (answered(tmp_path / "fast", A, 1, Settings(mode="fast")), 'mode "vote", not "fast"'),
        (answered(tmp_path / "gold", STRONG, wrong), "disagree on the gold answer of question q0"),
        (answered(tmp_path / "few", STRONG, 60), "has 60 distinct labelled questions"),
    ]:
        with pytest.raises(InputError, match=message):
            fit(folder / "weak", other)
    with pytest.raises(InputError, match="is for several models"):
        fit(folder / "weak", method="weights")


def test_the_command_prints_each_weight(marc, folder, tmp_path):
    command = "calibrate", folder / "weak", folder / "strong"
    assert "--out" in marc(*command)[2]
    assert "Model 2, strong, has the weight" in marc(*command, "--out", tmp_path / "w.json")[1]
    members = json.loads(marc(*command, "--out", tmp_path / "w.json", "--json")[1])["members"]
    assert [each["model"] for each in members] == ["weak", "strong"]
