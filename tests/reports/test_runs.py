"""Reports of stored runs, against scores worked out from their results one by one."""

import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

from marc_engine.errors import InputError
from marc_engine.panel import Settings
from marc_engine.runs import Run, Selection, export, sweep
from tests.reports.reporting import reported, run, table
from tests.runs.standins import StandIn, results, rows, save


def assert_scores(found, finished):
    labelled = [each for each in finished if each.question.gold]
    correct, confidence = zip(
        *((each.correct, each.verdict.confidence) for each in labelled if each.verdict), strict=True
    )
    assert (found["n"], found["accuracy"]) == (len(labelled), sum(correct) / len(labelled))
    assert found["auroc"] == pytest.approx(roc_auc_score(correct, confidence))
    assert found["brier"] == pytest.approx(brier_score_loss(correct, confidence))


def test_the_whole_each_file_and_each_subject_are_scored(full_run):
    found, finished = reported(full_run), results(full_run)
    assert_scores(found, finished)
    assert list(found["by_file"]) == ["a.jsonl", "b.jsonl"]
    assert list(found["by_subject"]) == ["Anatomy", "Dental", "Surgery"]
    for name, part in found["by_file"].items():
        assert_scores(part, [each for each in finished if each.file == name])
    for name, part in found["by_subject"].items():
        assert_scores(part, [each for each in finished if each.question.subject == name])
    assert found["chance"] == pytest.approx((58 * 0.25 + 0.75) / 59)


def test_what_is_not_scored_is_counted(full_run):
    found = reported(full_run)
    votes = [
        {
            dict(zip("ABCD", each.question.options, strict=False)).get(one.answer)
            for one in each.verdict.specialists
        }
        for each in results(full_run)[1:]
    ]
    assert [found["counts"][name] for name in ("questions", "unlabelled", "failed", "unanswered")] == [
        60,
        1,
        1,
        0,
    ]
    assert found["unanimous_share"] == sum(len(each) == 1 for each in votes) / 59


def test_each_configuration_is_scored(full_run):
    found, finished = reported(full_run), results(full_run)[2:]
    assert (list(found["configs"]), found["verdict_is"]) == (["c1", "c2", "c3", "c4"], None)
    for name, card in found["configs"].items():
        decisions = [(each.question, getattr(each.verdict.configs, name)) for each in finished]
        correct = [question.is_right(decision.answer) for question, decision in decisions]
        assert card["accuracy"] == np.mean(correct)
        assert card["auroc"] == pytest.approx(
            roc_auc_score(correct, [each.confidence for _, each in decisions])
        )


@pytest.mark.parametrize(("mode", "configs"), [("vote", ["c1", "c3"]), ("fast", [])])
def test_a_mode_reports_only_what_it_computes(out, mode, configs):
    found = reported(run(out, {"a.jsonl": rows(30)}, mode))
    assert list(found["configs"]) == configs
    assert_scores(found, results(out))


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
def test_an_export_reports_as_its_run_does(full_run, tmp_path, suffix):
    with Run(full_run) as stored:
        export(stored, path := tmp_path / f"export{suffix}")
    assert reported(path) | {"name": "full", "run": None} == reported(full_run) | {"run": None}


def test_another_formula_scores_the_stored_evidence_anew(full_run, csv):
    found = reported(full_run, formula="weighted")
    assert_scores(found, results(full_run, formula="weighted"))
    assert found["brier"] != reported(full_run)["brier"]
    with pytest.raises(InputError, match="only a run"):
        reported(table(csv, [("A", "A", 1)]), formula="weighted")


def test_an_unfinished_run_says_how_much_is_left(out, tmp_path):
    selection = Selection([save(tmp_path / "set.jsonl", rows(40))])
    tally = sweep(out, selection, StandIn(max_sequences=4), Settings(mode="fast"), until=lambda _: True)
    counts = reported(out)["counts"]
    assert (counts["questions"], counts["pending"]) == (tally.finished, 40 - tally.finished)
    assert counts["pending"] > 0


def test_runs_are_paired_by_their_questions_whatever_the_ids_and_order(tmp_path):
    questions = rows(30)
    renamed = [each | {"id": f"other{n}"} for n, each in enumerate(reversed(questions[10:]))]
    first = run(tmp_path / "first", {"a.jsonl": questions}, "fast")
    second = run(tmp_path / "second", {"b.jsonl": renamed}, "fast")
    change = reported(first, second)["others"][0]["against_first"]
    assert (change["paired"], change["shared"]) == (True, 20)
    assert (change["brier"], change["intervals"]["brier"]) == (0, None)  # unpaired, they would vary


def test_pairing_narrows_the_interval_and_row_numbers_pair_only_equal_labels(tmp_path):
    random = np.random.default_rng(0)
    rows = [(*random.choice(["A", "B"], 2), 0.5) for _ in range(400)]
    better = [(gold, gold if n < 40 else answer, 0.5) for n, (gold, answer, _) in enumerate(rows)]
    gain = sum(gold != answer for gold, answer, _ in rows[:40]) / 400
    files = [table(tmp_path / f"{n}.csv", each) for n, each in enumerate([rows, better, better[::-1]])]
    paired, unpaired = (each["against_first"] for each in reported(*files)["others"])
    assert (paired["shared"], unpaired["shared"]) == (400, 0)
    assert paired["accuracy"] == unpaired["accuracy"] == pytest.approx(gain)
    # The normal approximation to each interval's width.
    for change, variance in (paired, gain * (1 - gain)), (unpaired, 2 * 0.25):
        assert np.ptp(change["intervals"]["accuracy"]) == pytest.approx(
            3.92 * (variance / 400) ** 0.5, rel=0.2
        )
