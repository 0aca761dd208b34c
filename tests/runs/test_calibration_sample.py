"""`marc calibrate` on question files."""

import pytest

from marc_engine.cli.groups import ModelFlags
from marc_engine.panel import Settings, load_calibrator
from marc_engine.runs import Selection
from marc_engine.runs.calibration_sample import calibration_sample
from tests.runs.standins import Unloadable, ids, rows, save
from tests.runs.test_calibration import Knowing


@pytest.fixture
def command(marc, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def call(model, *flags):
        monkeypatch.setattr(ModelFlags, "members", lambda *_: [model])
        return marc("calibrate", "set.jsonl", "--mode", "vote", *flags)

    return call


def test_it_answers_what_the_risk_needs_and_no_question_twice(command, tmp_path):
    save(tmp_path / "set.jsonl", rows(700))
    assert command(Knowing())[0] == 0
    first, file = ids("calibration.run"), tmp_path / "calibration.run/calibrator.json"
    assert len(first) == 300 and first != [f"q{n}" for n in range(300)]
    status, printed, _ = command(Knowing(), "--risk", 0.3)
    assert len(ids("calibration.run")) == 600 and set(first) < set(ids("calibration.run"))
    assert status == 0 and "At a risk of 10%" in printed and "600 more" in printed
    calibrator = load_calibrator(file)
    assert calibrator.risk == 0.3 and calibrator.threshold is not None
    assert command(Unloadable(), "--risk", 0.3)[0] == 0 and load_calibrator(file) == calibrator
    assert "choose another --run" in command(Unloadable("other"))[2]


def test_a_sample_that_is_cut_short_gives_no_calibrator(command, tmp_path):
    save(tmp_path / "set.jsonl", rows(300))
    status, _, said = command(Knowing(), "--max-hours", 1e-9)
    assert status == 1 and "no calibrator yet" in said and not list(tmp_path.glob("*/calibrator.json"))


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        ({"answer": None}, [], "0 labelled questions"),
        ({}, ["--risk", 0.01], "at least 460"),
        ({}, ["--sample", 10], "10 labelled questions"),
        ({}, ["--risk", 10], "such as 0.1"),
        ({}, ["--method", "weights"], "for several models"),
        ({"distinct_answers": 2}, ["--risk", 0.3], "no random sample"),
    ],
)
def test_what_cannot_be_calibrated_is_refused_before_the_model_loads(command, tmp_path, change, flags, cause):
    save(tmp_path / "set.jsonl", [row | change for row in rows(120)])
    status, _, said = command(Unloadable(), *flags)
    assert status and cause in said and not (tmp_path / "calibration.run").exists()


def test_an_unknown_subject_is_refused_with_the_known_ones(command, tmp_path):
    save(tmp_path / "set.jsonl", rows(3))
    assert "Anatomy, Dental, Surgery" in command(Unloadable(), "--subject", "Law")[2]


def test_a_run_takes_no_flags_that_would_have_changed_its_answers(command, marc, tmp_path):
    save(tmp_path / "set.jsonl", rows(60))
    command(Knowing())
    for flags in (["--mode", "fast"], ["--model", "other"], ["--sample", 50]):
        assert "has its answers already" in marc("calibrate", "calibration.run", *flags)[2]


def test_unlabelled_rows_make_the_sample_larger(tmp_path):
    questions = [row | {"answer": None} if n % 2 else row for n, row in enumerate(rows(800))]
    assert calibration_sample(Selection([save(tmp_path / "set.jsonl", questions)]), Settings()).sample == 600
