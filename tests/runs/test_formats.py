"""Runs that released versions wrote. They are never made again: a new format adds a folder beside them.

Each holds five questions, answered by the stand-in: one failed, one has no gold answer, and one is pending.
"""

import shutil
from pathlib import Path

import pytest

from marc_engine.panel import Settings
from marc_engine.runs import Run, Selection, export, sweep
from marc_engine.runs.database import FORMAT
from tests.runs.standins import StandIn, results
from tests.runs.test_exports import lines


@pytest.fixture(params=range(1, FORMAT + 1))
def old(request, tmp_path):
    return shutil.copytree(Path(__file__).parent / "formats" / str(request.param), tmp_path / "old")


def holds(new, old):
    """A later release may add fields to a record, and changes none."""
    if isinstance(old, dict):
        return all(holds(new[name], value) for name, value in old.items())
    if isinstance(old, list):
        return all(holds(*pair) for pair in zip(new, old, strict=True))
    return new == old


def test_an_old_run_exports_what_it_did_then(old):
    with Run(old) as run:
        export(run, old / "now.jsonl")
        assert (list(run.scores().gold), run.pending) == (["A", "B", None, "D"], 1)
    assert holds(lines(old / "now.jsonl"), lines(old / "export.jsonl"))


def test_an_old_run_resumes(old):
    before = results(old)
    with Run(old) as run:
        settings = Settings(prompts=run.recipe["prompts"])
    assert sweep(old, Selection([old / "questions.jsonl"]), StandIn(), settings).finished_now == 1
    assert results(old)[:4] == before
