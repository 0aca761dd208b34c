import pytest

from marc_engine.cli.progress import summary
from marc_engine.errors import InputError, ModelError
from marc_engine.panel import Settings
from marc_engine.runs import InputCounts, Run, Selection, sweep
from tests.runs.standins import Heard, StandIn, Unloadable, ids, results, rows, save


def answer(out, *files, model=StandIn, watcher=None, **selection):
    return sweep(out, Selection(files, **selection), model(), Settings(mode="fast"), watcher=watcher)


@pytest.mark.parametrize(
    "change", [{"question": "Another?"}, {"options": ["Cough", "Fever", "Rash", "Pain"]}]
)
@pytest.mark.parametrize("name", ["set.jsonl", "renamed.jsonl"])
def test_another_question_text_is_refused_by_id(tmp_path, out, file, change, name):
    answer(out, file)
    before, questions = results(out), rows(12)
    questions[7] |= change
    with pytest.raises(InputError, match=f"question q7, but in {name} that question has another text"):
        answer(out, save(tmp_path / name, questions), limit=2)
    assert results(out) == before


def test_an_answered_question_that_left_the_file_is_refused(out, file):
    answer(out, file)
    with pytest.raises(InputError, match=r"question q0, .* is missing"):
        answer(out, save(file, rows(12)[1:]))


def test_a_moved_renamed_and_reordered_file_resumes(tmp_path, out, file):
    answer(out, file)
    answer(out, save(tmp_path / "elsewhere" / "new.jsonl", rows(12)[::-1]), model=Unloadable)
    assert ids(out) == [f"q{n}" for n in reversed(range(12))]


def test_a_failed_question_may_be_mended(out, file):
    questions = rows(3)
    questions[1]["question"] *= 1000
    assert answer(out, save(file, questions)).failed == 1
    assert answer(out, save(file, rows(3))).finished_now == 1
    assert [each.error for each in results(out)] == [None] * 3


def test_a_corrected_gold_answer_is_taken_up_and_said(out, file):
    answer(out, file)
    questions, heard = rows(12), Heard()
    questions[0]["answer"] = given = results(out)[0].verdict.answer
    assert given != "A"
    answer(out, save(file, questions), model=Unloadable, watcher=heard)
    assert results(out)[0].correct
    assert "new gold answers for 1 finished" in heard.messages[0]


def test_files_that_share_ids_keep_every_question_under_its_own_id(tmp_path, out):
    first, second = save(tmp_path / "a" / "set.jsonl", rows(2)), save(tmp_path / "b" / "set.jsonl", rows(3))
    answer(out, first)
    assert answer(out, first, second).finished_now == 3
    assert ids(out) == ["q0", "q1", f"{second}:q0", f"{second}:q1", "q2"]
    assert answer(out, second, first, model=Unloadable).total == 5


def test_limit_counts_over_all_files_and_drops_no_verdict(tmp_path, out, file):
    other = save(tmp_path / "other.jsonl", rows(20)[12:])
    assert answer(out, file, other, limit=14).total == 14
    assert answer(out, file, other, limit=3, model=Unloadable).total == 14
    assert ids(out) == [f"q{n}" for n in range(14)]


def test_a_smaller_selection_drops_questions_that_were_never_answered(out, file):
    with pytest.raises(ModelError):
        answer(out, file, model=Unloadable)
    assert answer(out, file, limit=2).total == 2


def test_subjects_filter_in_any_case_and_an_unknown_one_is_named(out, file):
    answer(out, file, subjects=["SURGERY"], limit=3)
    assert ids(out) == ["q1", "q4", "q7"]
    with pytest.raises(InputError, match="'Dentl'; the subjects are: Anatomy, Dental, Surgery"):
        answer(out, file, subjects=["Surgery", "Dentl"])


def test_a_sample_follows_its_seed_and_not_the_files_order(tmp_path):
    def sample(name, questions, **selection):
        answer(tmp_path / name, save(tmp_path / f"{name}.jsonl", questions), **selection)
        return ids(tmp_path / name)

    ten = sample("ten", rows(60), sample=10)
    assert len(ten) == 10
    assert sample("backwards", rows(60)[::-1], sample=10) == ten[::-1]
    assert set(sample("twenty", rows(60), sample=20)) > set(ten)
    assert sample("seed", rows(60), sample=10, sample_seed=1) != ten
    assert sample("cut", rows(60), sample=10, limit=4) == ten[:4]


def test_a_sample_per_file_is_what_each_file_would_give_alone(tmp_path, out):
    parts = {"a": rows(90)[:80], "b": rows(90)[80:88], "c": rows(90)[88:]}
    files = [save(tmp_path / f"{name}.jsonl", questions) for name, questions in parts.items()]
    for file in files:
        answer(tmp_path / file.stem, file, sample=5)
    for per_file, total in (False, 5), (True, 12):
        assert sweep(out, Selection(files, sample=5, per_file=per_file), StandIn()).total == total
    assert ids(out) == [id for name in parts for id in ids(tmp_path / name)]
    with pytest.raises(InputError, match="--sample N"):
        Selection(files, per_file=True)


def test_a_broken_row_is_reported_and_still_counted_on_resuming(out, file):
    questions, heard = rows(3), Heard()
    questions[1]["options"] = ["Only one"]
    assert answer(out, save(file, questions), watcher=heard).broken_rows == 1
    assert ids(out) == ["q0", "q2"]
    assert "line 2" in heard.messages[0]
    assert answer(out, file, model=Unloadable).broken_rows == 1


def test_either_of_two_equal_options_is_right(out, file):
    questions = [row | {"options": ["Fever", "Fever"], "answer": "B"} for row in rows(4)]
    assert answer(out, save(file, questions)).accuracy == 1
    with Run(out) as run:
        scores = run.scores()
    assert scores.verdict.correct.all() and scores.unanimous.all() and (scores.chance == 1).all()


def test_a_missing_file_leaves_no_run_behind(tmp_path, out):
    with pytest.raises(InputError, match="absent"):
        answer(out, tmp_path / "absent.jsonl")
    assert not out.exists()


def test_a_file_is_never_taken_for_the_runs_folder(file):
    before = file.read_bytes()
    with pytest.raises(InputError, match="is a file"):
        answer(file, file)
    assert file.read_bytes() == before


def test_a_file_named_twice_is_refused(out, file):
    with pytest.raises(InputError, match="named 2 times"):
        answer(out, file, file)


def test_the_run_counts_what_its_scores_do_not_show(out, file):
    questions = rows(8)
    questions[0]["answer"] = "Z"
    questions[1]["image"] = "rash.png"
    questions[2]["options"] = ["Fever", "Cough", "Fever ", "Pain"]
    questions[3]["question"] = questions[4]["question"] = questions[5]["question"].upper()
    questions[4]["options"] = questions[4]["options"][::-1]
    expected = InputCounts(skipped_rows=2, with_images=1, repeated_options=1, repeated_questions=2)
    tally = answer(out, save(file, questions))
    assert tally.input_counts == answer(out, file, model=Unloadable).input_counts == expected
    assert summary(tally).endswith(
        "2 broken rows skipped (1 with an image), 1 question with a repeated option, 2 repeated questions"
    )
    with Run(out) as run:
        assert (len(run), run.input_counts) == (6, expected)
