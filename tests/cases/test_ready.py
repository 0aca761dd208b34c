"""A ready reader stands in for a trained specialist, and says what it cannot see."""

from dataclasses import replace

import pytest

from marc_engine.cases import Examination
from marc_engine.errors import InputError
from marc_engine.specialists import Finding, ReadyReader, built_in, load
from marc_engine.specialists.interface import UNSCORED
from tests.cases.standins import Model, Reader, case, codes, orchestrator


@pytest.fixture(autouse=True)
def given(monkeypatch):
    """The models that a stand-in for the echo reader was given."""
    models = []

    async def read(study, placement, generator):
        models.append(generator)
        if study.text == "garbled":
            raise InputError(f"{study}: it is garbled")
        return Finding("Dilated.", None, beat_constant=study.text == "scored", unseen="valves", ready=True)

    monkeypatch.setattr(built_in, "ECHO", replace(built_in.ECHO, ready=ReadyReader(read, needs_model=True)))
    return models


def assess(store, text, **settings):
    with orchestrator(store, model := Model(), 1, **settings) as each:
        return each.assess(case(examinations=[Examination("echo", text=text)])), model


@pytest.mark.parametrize(("text", "reasons"), [("scored", []), ("unscored", ["unreliable"])])
def test_the_model_reads_the_finding_with_its_limits_and_an_unscored_one_escalates(
    store, given, text, reasons
):
    outcome, model = assess(store, text)
    [finding] = outcome.findings
    assert "Dilated. Not assessed: valves." in model.prompts[0] and given == [model]
    assert (finding.source, finding.confidence, finding.unseen) == ("ready", None, "valves")
    assert codes(outcome) == reasons and (UNSCORED in finding.notes) == bool(reasons)


def test_what_it_cannot_read_is_escalated(store):
    outcome, _ = assess(store, "garbled")
    assert "unread" in codes(outcome) and outcome.errors == ("the report's text: it is garbled",)


def test_a_trained_specialist_comes_first(store, given):
    outcome, _ = assess(store, "a report", specialists=[Reader()])
    assert outcome.findings[0].source == "specialist" and not given


def test_a_folder_of_that_name_comes_first_only_if_it_holds_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "echo").mkdir()
    assert load("echo", generator=Model()).modality == "echo"
    with pytest.raises(InputError, match="needs a language model"):
        load("echo")
    (tmp_path / "echo" / "specialist.json").write_text('{"modality": "other"}')
    with pytest.raises(InputError, match="unknown modality 'other'"):
        load("echo")
