import sqlite3
import zlib
from contextlib import closing

import numpy as np
import pytest

from marc_engine.errors import InputError, MarcError
from marc_engine.panel import Settings
from marc_engine.runs import Run, Selection, sweep
from tests.runs.standins import StandIn, results, rows, save


@pytest.fixture
def mixed(tmp_path):
    """Question 1 fails, and question 2 has no gold answer."""
    questions = rows(12)
    questions[1]["question"] *= 1000
    questions[2]["answer"] = None
    return Selection([save(tmp_path / "mixed.jsonl", questions)])


def columns(path, **scoring):
    with Run(path, **scoring) as run:
        scores = run.scores()
    decisions = {"verdict": scores.verdict, **scores.configs}
    return vars(scores) | {"verdict": None, "configs": {name: vars(each) for name, each in decisions.items()}}


def change(out, sql):
    with closing(sqlite3.connect(out / "run.sqlite")) as db:
        db.executescript(sql)


def test_the_columns_agree_with_the_records_and_need_no_replies(out, mixed, monkeypatch):
    sweep(out, mixed, StandIn())
    records = results(out)
    monkeypatch.delattr(zlib, "decompress")
    with Run(out, threshold=0.3) as run:
        scores = run.scores()
    assert list(scores.id) == [each.question.id for each in records]
    assert list(scores.verdict.correct) == [bool(each.correct) for each in records]
    assert list(scores.configs) == ["c1", "c2", "c3", "c4"]
    assert (scores.error[1], scores.verdict.answer[1], scores.deferred[1]) == (records[1].error, None, True)
    assert np.isnan(
        [scores.verdict.confidence[1], scores.configs["c3"].confidence[1], scores.chance[2]]
    ).all()
    for row in (0, *range(2, 12)):
        verdict = records[row].verdict
        assert scores.votes[row] == "".join(each.answer for each in verdict.specialists)
        assert scores.deferred[row] == (verdict.confidence < 0.3)
        for name, each in scores.configs.items():
            assert (each.answer[row], each.confidence[row]) == tuple(
                vars(getattr(verdict.configs, name)).values()
            )


@pytest.mark.parametrize(
    "scoring", [{"formula": "pure"}, {"threshold": 0.2}, {"formula": "weighted", "threshold": 0.3}]
)
def test_rescoring_equals_a_run_made_that_way(tmp_path, out, mixed, scoring, monkeypatch):
    sweep(out, mixed, StandIn())
    sweep(tmp_path / "other", mixed, StandIn(), Settings(**scoring))
    assert results(out, **scoring) == results(tmp_path / "other") != results(out)
    monkeypatch.delattr(zlib, "decompress")
    np.testing.assert_equal(columns(out, **scoring), columns(tmp_path / "other"))


def test_one_record_is_found_by_its_id(out, file):
    sweep(out, Selection([file]), StandIn())
    with Run(out) as run:
        assert run.result("q5") == results(out)[5]
        with pytest.raises(InputError, match="q99"):
            run.result("q99")


def test_a_run_with_no_verdict_yet_reads_as_empty(out, file):
    sweep(out, Selection([file]), StandIn(delay=1000), max_hours=1e-6)
    with Run(out) as run:
        assert (len(run.scores()), run.pending, list(run.results())) == (0, 12, [])


def test_a_foreign_database_is_refused_untouched(out, file):
    sweep(out, Selection([file], limit=1), StandIn())
    change(out, "PRAGMA application_id = 0")
    before = (out / "run.sqlite").read_bytes()
    for use in (Run, lambda path: sweep(path, Selection([file]), StandIn())):
        with pytest.raises(InputError, match="another program"):
            use(out)
    assert (out / "run.sqlite").read_bytes() == before


def test_damage_is_named(out, file):
    sweep(out, Selection([file]), StandIn())
    change(out, "UPDATE replies SET texts = substr(texts, 1, 50) WHERE key = 3")
    with pytest.raises(MarcError, match="replies to question q2 are damaged"):
        results(out)
    (out / "run.sqlite").write_bytes(b"not SQLite" * 500)
    with pytest.raises(MarcError, match=r"cannot read .* not a database"):
        Run(out)
