"""Specialists who think: which calls do, and where the thought goes."""

import json

import pytest

from marc_engine import Engine, Panel
from marc_engine.errors import InputError
from marc_engine.llm.factory import Model
from marc_engine.panel import Settings, load_calibrator, thought_heading
from marc_engine.panel.verdict import Specialist
from marc_engine.runs import Run, Selection, sweep
from tests.panel.scripted import OPTIONS, QUESTION
from tests.runs import tiny
from tests.runs.standins import rows, save
from tests.stored import STORED


@pytest.fixture(scope="module")
def folder(tiny_model):
    return tiny_model


@pytest.fixture(scope="module")
def prompts(tmp_path_factory):
    return tiny.save_prompts(tmp_path_factory.mktemp("prompts") / "short.toml", 3)


@pytest.fixture(scope="module")
def engine(folder):
    return Engine(folder, device="cpu", dtype="float32", threads=1, kv_tokens=16384)


@pytest.mark.parametrize(
    ("mode", "call"), [("full", "diagnosis"), ("vote", "diagnosis"), ("fast", "letters")]
)
def test_the_call_that_answers_thinks_and_first_impressions_do_not(engine, prompts, mode, call):
    plain, thought = (
        Panel(engine, mode=mode, prompts=prompts, thinking=n).ask(QUESTION, OPTIONS) for n in (0, 8)
    )
    for before, after in zip(plain.specialists, thought.specialists, strict=True):
        assert before.thinking is None and after.thinking and after.thinking not in (after.reply or "")
        assert [name for name in after.cut if name.endswith("thinking")] == [f"{call}.thinking"]
        assert (before.letters_before == after.letters_before) == (mode != "fast")


def test_a_run_keeps_thoughts_with_its_texts_and_resumes_only_under_its_budget(
    folder, engine, prompts, tmp_path
):
    selection, out = Selection([save(tmp_path / "set.jsonl", rows(1))]), tmp_path / "run"
    model, settings = (
        Model(str(folder), "cpu", "float32", 1),
        Settings(mode="vote", prompts=prompts, thinking=8),
    )
    sweep(out, selection, model, settings)
    with Run(out) as run:
        (whole,), (bare,) = run.results(), run.results(replies=False)
    assert whole.verdict == Panel(engine, **vars(settings)).ask(whole.question)
    assert all(each.thinking for each in whole.verdict.specialists)
    assert not any(each.thinking for each in bare.verdict.specialists)
    with pytest.raises(InputError, match="made with thinking 8, not 0"):
        sweep(out, selection, model, Settings(mode="vote", prompts=prompts))


def test_a_released_calibrator_holds_only_without_thinking():
    calibrator = load_calibrator(STORED / "calibrators/1/platt.json")
    fitted = {name: calibrator.made_for[name] for name in ("mode", "rule", "formula")}
    assert Settings(calibrator=calibrator, **fitted).thinking == 0
    with pytest.raises(InputError, match="fitted for thinking 0, not 64"):
        Settings(calibrator=calibrator, thinking=64, **fitted)


@pytest.mark.parametrize("budget", [-1, 2.5, "many"])
def test_a_budget_is_a_whole_number(budget):
    with pytest.raises(InputError, match="thinking must be a whole number"):
        Settings(thinking=budget)


def test_ask_shows_thoughts_only_on_request(marc, folder, prompts):
    ask = ["ask", QUESTION, "-o", "a", "-o", "b", "--model", folder, "--prompts", prompts, "--mode", "vote"]
    hidden, shown, data = (
        marc(*ask, "--thinking", 8, *more)[1] for more in ([], ["--show-thinking"], ["--json"])
    )
    assert " thought" not in hidden and shown.count(" thought (cut at its budget):\n") == 4
    assert all(each["thinking"] for each in json.loads(data)["specialists"])


def test_a_thought_about_rotated_options_says_which_they_are():
    heading = thought_heading(Specialist("cardiology", order="BCA", thinking="So A."), "fast")
    assert heading == "Cardiology thought (its A, B, C are the question's B, C, A):"
