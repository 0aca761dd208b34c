from functools import partial

import pytest
import torch

from marc_engine.specialists import Examination, Finding, vocabulary
from marc_engine.specialists.datasets.study import Study
from marc_engine.specialists.evaluation import bertscore, best_constant, evaluate
from marc_engine.specialists.findings import NONE_LISTED, finder, statements, terms
from marc_engine.specialists.vocabulary import report_tokens, text_of

NORMAL, SICK = "sinus rhythm. normal.", "sinus rhythm. infarct."


def scores(true, written, patients=None):
    studies = [
        Study(str(patient), Examination(), text)
        for patient, text in zip(patients or range(len(true)), true, strict=True)
    ]
    return evaluate(studies, [Finding(text, 0.9) for text in written], NORMAL, statements, None)


def test_a_generator_that_always_writes_the_normal_report_is_exposed():
    true = [NORMAL] * 36 + [SICK] * 4
    result = scores(true, [NORMAL] * 40)
    assert result.model.f1 == pytest.approx(0.95) and result.model.exact == pytest.approx(0.9)
    assert (result.model.distinct, result.distinct) == (1, 2)
    assert result.model == result.constant and result.shuffled.f1 == pytest.approx(result.model.f1)
    assert result.model.f1_by_finding == pytest.approx({"sinus rhythm": 1, "normal": 72 / 76, "infarct": 0})
    assert not result.beat_constant


def test_a_true_report_is_read_with_its_punctuation():
    studies = [Study("1", Examination(), "Pneumothorax: none; heart not enlarged, effusion")]
    result = evaluate(studies, [Finding("effusion.", 0.9)], NORMAL, partial(terms, "cxr"), None)
    assert result.support == {"pleural effusion": 1} and result.model.f1 == 1


def test_a_model_that_reads_beats_both_baselines():
    true = [NORMAL, SICK] * 20
    result = scores(true, true)
    assert (result.model.f1, result.constant.f1) == (1, 0.75) and result.beat_constant
    assert result.shuffled.f1 == pytest.approx(0.75, abs=0.06)
    # The gain is 0.5 for half of 40 patients: a standard error of 0.25 / sqrt(40).
    assert result.gain == pytest.approx((0.25 - 0.0775, 0.25 + 0.0775), abs=0.012)


def test_a_gain_that_chance_could_give_does_not_count():
    true = [NORMAL] * 20 + [SICK] * 20
    assert not scores(true, [NORMAL] * 39 + [SICK]).beat_constant
    assert not scores(true, true, patients=[*range(20), *[99] * 20]).beat_constant
    assert scores(true[17:23], true[17:23]).gain is None


def test_no_shuffle_leaves_a_study_its_own_input():
    true = [f"finding{n}." for n in range(7)]
    assert scores(true, true).shuffled.f1 == 0


def test_the_constant_is_the_best_report_and_not_the_commonest():
    assert best_constant(["x.", "x.", "a. b.", "a. b. c.", "a. b. d."], statements) == "a. b."


def test_bertscore_is_greedy_matching():
    edge = [0.0, 0.0, 1.0]
    written, true = torch.tensor([edge, [2, 0, 0], [0, 1, 0], edge]), torch.tensor([edge, [3, 4, 0], edge])
    assert bertscore(written, true) == pytest.approx(2 * 0.7 * 0.8 / 1.5)
    assert bertscore(written[[0, 3]], true) == 0


@pytest.mark.parametrize(
    ("modality", "report", "expected"),
    [
        ("cxr", "Lungs are free of consolidation, effusion or pneumothorax.", {NONE_LISTED}),
        ("cxr", "The heart is not enlarged. Pneumothorax is not seen.", {NONE_LISTED}),
        ("cxr", "No pneumothorax.Small left effusion with atelectasis", {"pleural effusion", "atelectasis"}),
        (
            "echo",
            "1. Mild mitral and tricuspid regurgitation.,2. Trace aortic insufficiency.",
            {"mitral regurgitation", "tricuspid regurgitation"},
        ),
        ("cxr", "There is no\neffusion. Cardiomegaly.", {"cardiomegaly"}),
        ("cxr", "No effusion\r\nCardiomegaly", {"cardiomegaly"}),
        ("echo", "No severe aortic stenosis; normal LV function", {"normal systolic function"}),
    ],
)
def test_free_text_gives_the_terms_that_it_does_not_deny(modality, report, expected):
    assert terms(modality, report) == expected


def test_reports_in_another_language_do_not_all_seem_to_agree():
    reports = ["Kein Erguss.", "Großer Erguss rechts."]
    find = finder("cxr", False, reports)
    assert find(reports[0]) != find(reports[1])


@pytest.mark.parametrize(
    "text",
    [
        "ef 35%. la 4.7 cm.",
        "st-t changes. left atrial overload/enlargement.",
        "grade 2. 3 jets.",
        "ef < 30%.",
    ],
)
def test_a_plain_report_survives_its_tokens(text):
    assert text_of(report_tokens(text)) == text


def test_a_lists_numbers_go_and_measurements_stay():
    tokens = vocabulary.source_tokens("1) LVEF: 55. 2. Mean gradient: 12. LA 4,1 cm.,3.  Grade 2. Done")
    assert "".join(tokens) == "lvef55.meangradient12.la4.1cm.grade2.done"
