import json

import pytest

from marc_engine.errors import InputError, ModelError
from marc_engine.panel.curation import Mix
from marc_engine.questions import read_questions
from marc_engine.runs import Selection
from marc_engine.runs.curate import curate
from tests.runs.standins import StandIn, Unloadable, results, rows, save


def two_options(count):
    """Four random votes then agree one time in eight."""
    return [each | {"options": ["Yes", "No"], "answer": "AB"[n % 2]} for n, each in enumerate(rows(count))]


@pytest.fixture
def source(tmp_path):
    return save(tmp_path / "all.jsonl", two_options(200))


@pytest.fixture
def subset(tmp_path):
    return tmp_path / "subset.jsonl"


def small(out, source, model=None, **options):
    selection = source if isinstance(source, Selection) else Selection([source])
    return curate(out, selection, model or StandIn(), **{"size": 10, "pool": Mix(12, 4)} | options)


def test_by_default_it_stops_at_220_and_60_and_writes_200_and_50(tmp_path, subset):
    source = save(tmp_path / "all.jsonl", two_options(1000))
    done = curate(subset, Selection([source]), StandIn())
    finished = results(done.run)
    agree = {
        each.question.id: len({one.answer for one in each.verdict.specialists}) == 1 for each in finished
    }
    read = list(agree.values())[: done.read]
    assert (sum(read), read[-1], done.found) == (60, True, Mix(done.read - 60, 60))
    assert len(finished) < done.read + 50 < 1000
    written = list(read_questions(subset))
    assert set(written) < set(read_questions(source))
    assert (len(set(written)), sum(agree[each.id] for each in written)) == (250, 50)
    assert done.written == done.wanted == Mix(200, 50)
    labels = [json.loads(line)["distinct_answers"] for line in subset.read_text().splitlines()]
    assert labels == [2 - agree[each.id] for each in written]


def test_it_waits_for_the_scarcer_kind_and_for_what_a_large_subset_needs(subset, source):
    assert small(subset, source, pool=Mix(100, 1)).found.disagreeing == 100
    assert small(subset, source, size=50, pool=Mix(0, 0)).written == Mix(40, 10)


def test_a_broken_off_curation_resumes_to_the_same_file_at_any_batch_size(tmp_path, subset, source):
    small(unbroken := tmp_path / "unbroken.jsonl", source, StandIn(max_sequences=64, delay=0.002))
    questions = two_options(200)
    crashing = [*questions[:5], questions[5] | {"question": "CRASH"}, *questions[6:]]
    with pytest.raises(ModelError):
        small(subset, save(source, crashing), StandIn(max_sequences=4))
    assert (len(results(subset.with_suffix(".run"))), subset.exists()) == (5, False)
    small(subset, save(source, questions), StandIn(max_sequences=8))
    assert subset.read_bytes() == unbroken.read_bytes()


def test_another_size_or_seed_needs_no_model(tmp_path, subset, source):
    run = small(subset, source).run
    assert small(tmp_path / "five.jsonl", source, Unloadable(), size=5, seed=1, run=run).written == Mix(4, 1)


def test_running_out_of_time_writes_nothing(subset, source):
    assert small(subset, source, StandIn(delay=1000), max_hours=1e-5).written is None
    assert not subset.exists()


def test_a_short_file_gives_a_short_subset_of_labelled_questions(tmp_path, subset):
    questions = [each | {"answer": None} if n % 2 else each for n, each in enumerate(rows(8))]
    done = small(subset, save(tmp_path / "few.jsonl", questions))
    assert {each.id for each in read_questions(subset)} == {"q0", "q2", "q4", "q6"}
    assert (done.read, done.written) == (8, done.found)


def test_what_an_earlier_selection_finished_stays_out(subset, source):
    small(subset, source)
    small(subset, Selection([source], subjects=["dental"], limit=4))
    assert {each.id for each in read_questions(subset)} == {"q2", "q5", "q8", "q11"}


def test_a_file_with_no_labels_is_refused(tmp_path, subset):
    with pytest.raises(InputError, match="none of the 3 questions has both a gold answer"):
        small(subset, save(tmp_path / "test.jsonl", [each | {"answer": None} for each in rows(3)]))
    assert not subset.exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("all.jsonl", "one of the question files"),
        ("subset.csv", "JSON Lines"),
        ("no/subset.jsonl", "no folder"),
    ],
)
def test_a_bad_destination_is_refused_before_any_work(tmp_path, source, name, message):
    before = source.read_bytes()
    with pytest.raises(InputError, match=message):
        small(tmp_path / name, source, Unloadable())
    assert (list(tmp_path.iterdir()), source.read_bytes()) == ([source], before)
