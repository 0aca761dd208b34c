"""What passed, whether a calibrator's guarantees held, and the questions that it was fitted on."""

import json
import shutil
from dataclasses import replace

import pytest
from scipy import stats

from marc_engine.errors import InputError
from marc_engine.panel import Settings, load_calibrator
from tests.reports.reporting import HEADER, printed, reported, table
from tests.runs.standins import results, rows
from tests.runs.test_calibration import answered, fit


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A run of the first 300 questions, with its calibrator in it."""
    folder = answered(tmp_path_factory.mktemp("deferral") / "fitted", rows(300))
    fit(folder, risk=0.2).calibrator.save(folder / "calibrator.json")
    return folder


@pytest.fixture(scope="module")
def calibrator(fitted):
    return fitted / "calibrator.json"


@pytest.fixture(scope="module")
def unseen(fitted):
    return answered(fitted.with_name("unseen"), rows(400)[300:])


def as_format_1(calibrator, path):
    data = json.loads(calibrator.read_text())
    del data["scope"]
    path.write_text(json.dumps(data | {"format": 1}))
    return path


def test_the_error_among_answers_that_passed_and_both_guarantees_are_shown(unseen, calibrator, marc):
    found, new = reported(unseen, calibrator=calibrator), results(unseen, calibrator=calibrator)
    wrong = [not each.correct for each in new if not each.verdict.deferred]
    covered = sum(each.question.gold in each.verdict.answer_set for each in new)
    assert 0 < len(wrong) < 100
    assert (found["passed"]["count"], found["wrong_among_passed"]["count"]) == (len(wrong), sum(wrong))
    expected = stats.binomtest(sum(wrong), len(wrong)).proportion_ci(method="wilson")
    assert found["wrong_among_passed"]["interval"] == pytest.approx(list(expected))
    risk, coverage = found["run"]["risk"], found["run"]["coverage"]
    assert (risk["target"], risk["held"], coverage["observed"]["count"]) == (0.2, True, covered)
    assert found["run"]["threshold"] == (threshold := load_calibrator(calibrator).threshold)
    assert found["run"]["reasons"]["tie"] == sum("tie" in each.verdict.reasons for each in new)
    shown = printed(marc, unseen, "--calibrator", calibrator)
    assert f"The threshold is {threshold:.3f}." in shown
    assert f"passed: {sum(wrong)} of {len(wrong)}" in shown and "risk of at most 20% held here" in shown


def test_guarantees_that_fail_on_other_data_are_said_to(calibrator, out, marc):
    answered(out, [each | {"answer": "A"} for each in rows(400)[300:]])
    found = reported(out, calibrator=calibrator)["run"]
    assert [(found[name]["held"], found[name]["conclusive"]) for name in ("risk", "coverage")] == [
        (False, True)
    ] * 2
    assert printed(marc, out, "--calibrator", calibrator).count("did not hold here:") == 2


def test_a_risk_that_nothing_tested_has_not_held(unseen, calibrator):
    strict = replace(load_calibrator(calibrator), threshold=None)
    assert reported(unseen, calibrator=strict)["run"]["risk"]["held"] is None


def test_questions_outside_the_calibrators_scope_are_named_and_test_no_guarantee(calibrator, out, marc):
    questions = rows(330)[300:]
    answered(
        out, questions[:20] + [each | {"options": [*each["options"], "Itch"]} for each in questions[20:]]
    )
    assert reported(out, calibrator=calibrator)["run"]["coverage"]["observed"]["n"] == 20
    assert "The scores include 10 uncalibrated answers" in printed(marc, out, "--calibrator", calibrator)


def test_with_no_threshold_nothing_passes(unseen, marc):
    found = reported(unseen)
    assert (found["run"]["threshold"], found["passed"]["count"]) == (None, 0)
    assert found["run"]["reasons"]["uncalibrated"] == 100
    assert "There is no threshold" in printed(marc, unseen)


def test_a_table_has_passed_answers_only_if_it_says_what_was_deferred(csv):
    cells = [("A", "A", 0.9, "no"), ("A", "B", 0.8, "no"), ("A", "B", 0.1, "yes"), ("", "B", 0.9, "no")]
    assert reported(table(csv, [row[:3] for row in cells]))["passed"] is None
    found = reported(table(csv, cells, (*HEADER, "deferred")))
    assert (found["passed"]["value"], found["wrong_among_passed"]["value"]) == (2 / 3, 0.5)


def assert_scores_only(found, folder, calibrator, kept, left_out):
    new = [each for each in results(folder, calibrator=calibrator) if each.question.id in kept]
    assert (found["n"], found["counts"]["fitted_on"]) == (len(kept), left_out)
    errors = [(each.verdict.confidence - each.correct) ** 2 for each in new]
    assert found["brier"] == pytest.approx(sum(errors) / len(kept))


def test_fitted_questions_are_left_out_of_any_run_and_counted(calibrator, out, marc):
    kept = {f"q{n}" for n in range(300, 320)}
    answered(out, rows(320)[:270:-1], Settings(mode="vote", calibrator=calibrator))
    assert_scores_only(reported(out), out, calibrator, kept, 29)
    assert "Left out: 29 more, which the calibrator was fitted on" in printed(marc, out)


@pytest.mark.parametrize("format", [1, 2])
def test_one_added_question_does_not_bring_the_fitted_ones_in(fitted, calibrator, tmp_path, format):
    calibrator = as_format_1(calibrator, tmp_path / "old.json") if format == 1 else calibrator
    grown = shutil.copytree(fitted, tmp_path / "fitted")
    with pytest.raises(InputError, match="flatter"):
        reported(grown, calibrator=calibrator)
    *old, new = rows(301)
    answered(grown, [*old[:100], new, *old[100:]])
    assert_scores_only(reported(grown, calibrator=calibrator), grown, calibrator, {"q300"}, 300)


def test_the_questions_of_format_1_are_found_at_the_start_of_another_run(calibrator, out, tmp_path):
    old = as_format_1(calibrator, tmp_path / "old.json")
    assert_scores_only(reported(answered(out, rows(302)), calibrator=old), out, old, {"q300", "q301"}, 300)


def test_the_questions_of_format_1_are_found_in_the_run_that_holds_its_file_or_are_unknown(
    fitted, calibrator, out, tmp_path, marc
):
    answered(out, rows(302)[290:])
    in_its_run, moved = (as_format_1(calibrator, folder / "old.json") for folder in (fitted, tmp_path))
    assert_scores_only(reported(out, calibrator=in_its_run), out, in_its_run, {"q300", "q301"}, 10)
    assert reported(out, calibrator=moved)["counts"]["fitted_on"] is None
    assert "It cannot be known whether" in printed(marc, out, "--calibrator", moved)


def test_a_threshold_can_be_tried_on_a_run_that_had_none(unseen, marc):
    threshold = sorted(each.verdict.confidence for each in results(unseen))[50]
    passed = sum(not each.verdict.deferred for each in results(unseen, threshold=threshold))
    assert 0 < passed < 100 and reported(unseen)["passed"]["count"] == 0
    assert f"Passed without review: {passed} of 100" in printed(marc, unseen, "--threshold", threshold)
