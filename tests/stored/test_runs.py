"""Each run holds five questions, answered by the stand-in: one failed, one has no gold, one is pending."""

import shutil

import pytest

from marc_engine.errors import InputError
from marc_engine.llm.identity import members_of
from marc_engine.panel import Settings
from marc_engine.questions import read_questions
from marc_engine.reports import Method, Report, open_source, to_json
from marc_engine.runs import Run, Selection, export, sweep
from marc_engine.runs.database import MEMBERS_FORMAT
from tests.runs.standins import Heard, StandIn, results
from tests.runs.test_exports import lines
from tests.stored import STORED, holds

FORMATS = STORED / "runs"


@pytest.fixture(params=range(2, MEMBERS_FORMAT + 1))
def old(request, tmp_path):
    return shutil.copytree(FORMATS / str(request.param), tmp_path / "old")


def test_an_old_run_exports_what_it_did_then(old):
    with Run(old) as run:
        export(run, old / "now.jsonl")
        assert (list(run.scores().gold), run.pending) == (["A", "B", None, "D"], 1)
    assert holds(lines(old / "now.jsonl"), lines(old / "export.jsonl"))


def test_an_old_run_resumes(old):
    before = results(old)
    with Run(old) as run:
        settings = Settings(calibrator=run.recipe["calibrator"])
        models = [StandIn(each["model"]) for each in members_of(run.recipe)]
    assert sweep(old, Selection([old / "questions.jsonl"]), models, settings).finished_now == 1
    assert results(old)[:4] == before


def test_a_run_of_every_kind_exports_what_it_did_then_and_resumes(copy):
    old = copy("runs/5")
    with Run(old) as run:
        export(run, old / "now.jsonl")
        before = list(run.results())
    assert holds(lines(old / "now.jsonl"), lines(old / "export.jsonl"))
    assert [each.question for each in before] == list(read_questions(old / "questions.jsonl"))[:-1]
    assert (
        sweep(old, Selection([old / "questions.jsonl"]), StandIn(), Settings(mode="vote")).finished_now == 1
    )
    assert results(old)[:-1] == before


def test_a_run_of_the_first_release_resumes_under_its_own_prompts_rule_and_threshold(copy):
    old, heard = copy("runs/2/defaults"), Heard()
    before, unbroken = results(old), lines(old / "unbroken.jsonl")
    for limit in (4, None):
        sweep(
            old,
            Selection([old / "questions.jsonl"], limit=limit),
            StandIn(),
            Settings(mode="vote"),
            watcher=heard,
        )
    assert len(heard.messages) == 2 and "keeps its prompts" in heard.messages[0]
    assert results(old)[:3] == before
    for each, then in zip(results(old), unbroken, strict=True):
        verdict = each.verdict
        assert (verdict.answer, verdict.confidence, verdict.threshold) == (
            then["answer"],
            then["confidence"],
            0.5,
        )
        assert verdict.deferred == bool(verdict.reasons) >= then["deferred"]
    with pytest.raises(InputError, match='rule "pooled", not "paper"'):
        sweep(old, Selection([old / "questions.jsonl"]), StandIn(), Settings(mode="vote", rule="paper"))


def test_scored_anew_it_loses_the_threshold_that_nobody_chose(copy):
    old = copy("runs/2/defaults")
    stored = (old / "run.sqlite").read_bytes()
    assert all("uncalibrated" in each.verdict.reasons for each in results(old, rule="majority"))
    assert (old / "run.sqlite").read_bytes() == stored


@pytest.mark.parametrize(
    "table", sorted(FORMATS.glob("*/export.*")), ids=lambda path: path.parent.name + path.suffix
)
def test_an_old_export_scores_as_its_run_does(table, copy):
    def scores(path):
        with open_source(path) as source:
            found = to_json(Report.of([source], Method(draws=10)))
        return [found[name] for name in ("n", "chance", "accuracy", "ece", "auroc", "brier", "configs")]

    assert holds(scores(table), scores(copy(table.parent)))


def test_an_old_subset_gives_its_questions_and_is_known_to_be_curated(tmp_path):
    subset = STORED / "subsets/1/subset.jsonl"
    read = [
        [each.id, each.question, list(each.options), each.gold, each.subject]
        for each in read_questions(subset)
    ]
    assert read == [list(row.values())[:5] for row in lines(subset)]
    sweep(tmp_path / "run", Selection([subset]), StandIn(), Settings(mode="fast"))
    with Run(tmp_path / "run") as run:
        assert run.curated
