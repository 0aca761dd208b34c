import html
import json
import re

import pytest

from marc_engine.errors import InputError
from marc_engine.panel import Settings, basis, explain
from marc_engine.reports import page
from marc_engine.runs import Run, export
from tests.reports.reporting import HEADER, opened, printed, reported, run, table
from tests.runs.standins import results, rows
from tests.runs.test_calibration import answered, fit


@pytest.fixture
def written(tmp_path, monkeypatch):
    """The page's text. The browser's test covers the figures."""
    monkeypatch.setattr(page, "render_figures", lambda *_: [])

    def write(*paths):
        with opened(*paths) as report:
            page.write_page(report, tmp_path / "page.html")
        return (tmp_path / "page.html").read_text(encoding="utf-8")

    return write


def test_wrong_answers_come_most_confident_first_with_every_specialists_reasoning(written, full_run):
    wrong, shown = wrong_results(full_run), mistakes(written(full_run))
    assert len(shown) > 20
    for text, result in zip(shown, wrong, strict=True):
        assert result.question.question in text
        for each in result.verdict.specialists:
            assert f"{each.specialty}: {each.answer}" in text
            assert each.reply in text
            assert all(check.reference in text for check in each.checks)


def mistakes(text):
    return html.unescape(text).split('<details class="mistake">')[1:]


def wrong_results(folder):
    wrong = [each for each in results(folder) if each.verdict and each.correct is False]
    return sorted(wrong, key=lambda each: -each.verdict.confidence)


def test_a_reasoned_verdict_shows_its_letter_probabilities_and_why_it_is_deferred(written, full_run):
    for text, result in zip(mistakes(written(full_run)), wrong_results(full_run), strict=True):
        verdict = result.verdict
        assert verdict.reasons and all(each in text for each in (basis(verdict), *explain(verdict)))
        for each in verdict.specialists:
            letter = max(each.letters_before, key=each.letters_before.get)
            assert f"before any reasoning: {letter} {each.letters_before[letter]:.2f}" in text


def test_a_calibrated_verdict_shows_its_answer_set_and_its_threshold(written, out, tmp_path):
    calibrator = fit(answered(tmp_path / "fitted", rows(200)), risk=0.3).calibrator
    answered(out, rows(240)[200:], Settings(mode="vote", calibrator=calibrator))
    wrong = wrong_results(out)
    assert wrong
    for text, result in zip(mistakes(written(out)), wrong, strict=True):
        assert f"Answer set: {', '.join(result.verdict.answer_set)}." in text
        assert f"Threshold: {calibrator.threshold:.3f}." in text
        assert ("Passed without review" in text) != result.verdict.deferred


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
def test_an_export_shows_all_that_its_run_does(written, full_run, tmp_path, suffix):
    with Run(full_run) as stored:
        export(stored, path := tmp_path / f"export{suffix}")
    assert mistakes(written(path)) == mistakes(written(full_run))


def test_an_edited_export_shows_its_plain_columns(written, full_run, tmp_path):
    with Run(full_run) as stored:
        export(stored, path := tmp_path / "export.jsonl")
    edited = [json.loads(line) | {"mode": "mine"} for line in path.read_text().splitlines()]
    path.write_text("\n".join(map(json.dumps, edited)))
    shown = mistakes(written(path))
    assert len(shown) == len(wrong_results(full_run)) and "stated confidence" in shown[0]


def test_a_failed_question_is_named_with_its_error(written, full_run, csv, marc):
    failure = {"id": "q0", "file": "a.jsonl", "error": results(full_run)[0].error}
    assert reported(full_run)["failures"] == [failure]
    for shown in written(full_run), printed(marc, full_run, "--draws", 10):
        assert f"Question q0 of a.jsonl failed: {failure['error']}" in shown
    table(csv, [("A", "", "", "Timed out <b>")] * 12, (*HEADER, "error"))
    assert "Question 12 failed: Timed out &lt;b&gt;" in written(csv)
    assert "Question 10 failed: Timed out <b> 2 more failed" in printed(marc, csv)


def test_skipped_rows_images_and_repeats_are_counted(written, out, marc):
    questions = rows(6)
    questions[0]["options"] = ["Rash"]
    questions[1]["image"] = "film.png"
    questions[2]["options"] = ["Rash", "Rash", "Fever", "Pain"]
    questions[3]["question"] = questions[4]["question"]
    counts = reported(run(out, {"a.jsonl": questions}, "fast"))["counts"]
    names = ("questions", "skipped_rows", "with_images", "repeated_options", "repeated_questions")
    assert [counts[name] for name in names] == [4, 2, 1, 1, 1]
    said = "2 broken rows skipped (1 with an image), 1 question with a repeated option, 1 repeated question"
    assert said in written(out) and said in printed(marc, out)


def test_long_texts_keep_the_page_under_its_limit_and_what_is_left_out_is_said(written, csv):
    text = written(table(csv, [("A", "B", 0.9, "<" * 30_000)] * 150, (*HEADER, "question")))
    assert len(text.encode()) < page.MISTAKE_BYTES + 100_000
    assert "10,000 more characters are not shown" in text
    assert int(re.search(r"(\d+) of the 150 wrong answers", text)[1]) == text.count('class="mistake"') > 0


def test_the_page_never_overwrites_a_table(csv):
    before = table(csv, [("A", "A", 1)]).read_bytes()
    with opened(csv) as report, pytest.raises(InputError, match=r"must end with \.html"):
        page.write_page(report, csv)
    assert csv.read_bytes() == before
