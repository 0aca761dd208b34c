"""A calibrator of each method, for the run of the same release."""

import pytest

from marc_engine.errors import InputError
from marc_engine.panel import Settings, load_calibrator
from tests.runs.standins import results, rows
from tests.runs.test_calibration import answered, fit
from tests.stored import STORED, holds, read_json

RUNS = {"1": "runs/2", "2": "runs/3", "3": "runs/4", "4": "runs/3"}
FILES = sorted(each for each in STORED.glob("calibrators/*/*") if each.stem != "expected")


def verdicts(file, run):
    found = (each.verdict for each in results(run, calibrator=file) if each.verdict)
    return [[each.answer, each.confidence, each.deferred, each.answer_set] for each in found]


@pytest.mark.parametrize("file", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_calibrator_is_read_whole_and_gives_the_verdicts_that_it_did(file, copy, tmp_path):
    folder, method = file.parent, file.stem
    load_calibrator(file).save(tmp_path / "again.json")
    assert holds(read_json(tmp_path / "again.json"), read_json(file))
    assert holds(verdicts(file, copy(RUNS[folder.name])), read_json(folder / "expected.json")[method])


def test_a_calibrator_of_the_first_release_brings_its_rule_and_prompts_or_says_how_to_go_on(copy):
    file = STORED / "calibrators/1/platt.json"
    settings = Settings(calibrator=file)
    assert (settings.rule, settings.prompts) == ("pooled", Settings().prompts.as_first_released())
    assert settings.prompts != Settings().prompts
    with pytest.raises(InputError, match=r"other prompts.*a new `marc run`.*`marc calibrate RUN`"):
        results(copy("runs/3"), calibrator=file)


def test_a_calibrator_fitted_today_on_a_run_of_the_first_release_serves_new_questions(tmp_path):
    first = Settings(mode="vote", rule="pooled", prompts=Settings().prompts.as_first_released())
    calibrator = fit(answered(tmp_path / "old", rows(80), first)).calibrator
    settings = Settings(mode="vote", calibrator=calibrator)
    assert (settings.rule, settings.prompts) == (first.rule, first.prompts)
    assert all(
        each.verdict.calibrated for each in results(answered(tmp_path / "new", rows(83)[80:], settings))
    )
    with pytest.raises(InputError, match=r"other prompts.*`marc calibrate RUN`"):
        Settings(mode="vote", calibrator=calibrator, prompts="role-first")
