"""Inspect's own solver and scorer, on the panel in process and over HTTP."""

import tomllib
from importlib import import_module

import pytest

from marc_engine.errors import InputError
from marc_engine.panel import Panel, Settings
from marc_engine.questions import Question
from marc_engine.questions.pasted import read_message
from tests.manual import ROOT
from tests.panel.scripted import SPECIALTIES, Scripted

pytest.importorskip("inspect_ai")

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import get_model
from inspect_ai.scorer import choice
from inspect_ai.solver import MultipleChoiceTemplate, multiple_choice

AWKWARD = Question.of("Is it so?\n\nA) Fever\nB) Rash\nWhich?", ["Wait", "Operate.\nShe bleeds. Why?"])


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    entries = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    import_module(entries["inspect_ai"]["marc_engine"])

    def evaluate(model, samples, **solver):
        task = inspect_ai.Task(samples, solver=multiple_choice(**solver), scorer=choice())
        (log,) = inspect_ai.eval(task, model, log_dir=str(tmp_path), display="none", temperature=0.7)
        assert log.status == "success", log.error
        return log.results.scores[0].metrics["accuracy"].value, log.samples

    return evaluate


def served(web):
    return get_model("openai-api/marc/marc-panel", base_url=f"{web.base_url}/v1", api_key="unused")


@pytest.mark.parametrize("template", MultipleChoiceTemplate)
def test_each_template_gives_back_its_question(template):
    choices = f"A) {AWKWARD.options[0]}\nB) {AWKWARD.options[1]}"
    asked = read_message(template.value.format(letters="A,B", question=AWKWARD.question, choices=choices))
    kind = "several" if "MULTIPLE" in template.name else "choice"
    assert asked == (Question.of(AWKWARD.question, AWKWARD.options, kind=kind), True)


def test_the_accuracy_and_the_confidence_are_the_librarys(evaluate, start, folder, engine):
    questions = [AWKWARD, *(Question.of(f"Which is {n}?", ["Iron", "Zinc"]) for n in range(3))]
    verdicts = list(map(Panel(engine, mode="fast").ask, questions))
    targets = [
        verdicts[0].answer,
        verdicts[1].answer,
        verdicts[2].answer,
        "AB".replace(verdicts[3].answer, ""),
    ]
    samples = [Sample(q.question, list(q.options), t) for q, t in zip(questions, targets, strict=True)]
    model = get_model(f"marc/{folder}", mode="fast", device="cpu", dtype="float32", threads=1, kv_tokens=4096)
    accuracy, logged = evaluate(model, samples)
    assert accuracy == 0.75
    for sample, verdict in zip(logged, verdicts, strict=True):
        assert (
            sample.output.metadata["confidence"] == verdict.confidence and sample.output.metadata["deferred"]
        )
    with start(settings=Settings(mode="fast")) as (_, web):
        accuracy, logged = evaluate(served(web), samples, cot=True)
    assert accuracy == 0.75
    assert f"confidence {verdicts[0].confidence:.3f}" in logged[0].output.message.content[0].reasoning
    with pytest.raises(InputError, match="-M takes no modus"):
        get_model(f"marc/{folder}", modus="fast")


def test_several_right_answers_are_scored_as_a_set(evaluate, start):
    script = {name: {"diagnosis": {"answer": "C and A", "explanation": "ANSWER: B"}} for name in SPECIALTIES}
    samples = [Sample("Which?", ["Iron", "Iodine", "Zinc"], gold) for gold in (["A", "C"], ["A"])]
    with start(Scripted(**script), settings=Settings(mode="vote")) as (_, web):
        _, logged = evaluate(served(web), samples, multiple_correct=True)
    assert [each.scores["choice"].value for each in logged] == ["C", "I"]
