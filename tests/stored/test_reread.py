"""A run that 0.1.0 began with `--limit 5`, on rows of which it misread three: a dose, a list and an image."""

import pytest

from marc_engine.errors import InputError
from marc_engine.panel import Settings
from marc_engine.runs import InputCounts, Run, Selection, sweep
from tests.runs.standins import Heard, StandIn, Unloadable, results


@pytest.fixture
def old(copy):
    return copy("reread/2")


def resume(old, model=StandIn, watcher=None, **selection):
    files = Selection([old / "doses.xlsx", old / "metals.jsonl"], **selection)
    return sweep(old / "run", files, model(), Settings(mode="fast"), watcher=watcher)


def test_counts_that_the_run_lacks_stay_missing(old):
    with Run(old / "run") as run:
        assert run.input_counts == InputCounts(0, None, None, None)


def test_the_run_keeps_its_verdicts_and_reads_the_other_rows_anew(old):
    before, heard = results(old / "run"), Heard()
    assert before[0].question.options == ("500", "500")
    assert resume(old, watcher=heard).finished_now == 2
    after = results(old / "run")
    assert after[:5] == before
    assert [each.question.question for each in after[5:]] == [
        "Which does transferrin carry?",
        "Which does hepcidin control?",
    ]
    assert sum("the rows of 3 finished questions differently" in each for each in heard.messages) == 1


def test_it_resumes_again_after_other_rows_are_added_but_not_after_an_answered_one_changes(old):
    resume(old)
    file = old / "metals.jsonl"
    file.write_text(file.read_text() + '{"question": "Which is a metal?", "options": ["Tin", "Neon"]}\n')
    assert resume(old).finished_now == 1
    assert resume(old, Unloadable, sample=3).total == 8
    file.write_text(file.read_text().replace("in haem", "in insulin"))
    with pytest.raises(InputError, match=r"question twice, .* has another text"):
        resume(old)


def test_a_changed_file_is_not_taken_for_a_new_reading(old):
    before, file = results(old / "run"), old / "metals.jsonl"
    file.write_text(file.read_text().replace("ferritin", "bone"))
    with pytest.raises(InputError, match="choose another --out"):
        resume(old)
    assert results(old / "run") == before
