import html
import re

import pytest

from marc_engine.errors import InputError
from marc_engine.reports import page
from tests.reports.reporting import HEADER, opened, table
from tests.runs.standins import results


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
    wrong = [each for each in results(full_run) if each.verdict and each.correct is False]
    wrong.sort(key=lambda each: -each.verdict.confidence)
    shown = html.unescape(written(full_run)).split('<details class="mistake">')[1:]
    assert len(shown) > 20
    for text, result in zip(shown, wrong, strict=True):
        assert result.question.question in text
        for each in result.verdict.specialists:
            assert f"{each.specialty}: {each.answer}" in text
            assert each.reply in text
            assert all(check.reference in text for check in each.checks)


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
