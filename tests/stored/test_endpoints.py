"""What release 0.1 stored was made with forms, so a schema must not change its prompts."""

import json
import sqlite3
from contextlib import closing

import pytest

from marc_engine import Panel, Remote
from marc_engine.panel import Settings, load_calibrator
from marc_engine.runs import Model, Selection, sweep
from tests.llm.remote.conftest import endpoint  # noqa: F401
from tests.llm.remote.endpoint import is_probe, obedient
from tests.llm.remote.test_providers import enforcing
from tests.runs.standins import rows, save
from tests.stored import STORED


@pytest.fixture
def either(endpoint):  # noqa: F811
    endpoint.script = lambda body: enforcing(body) if is_probe(body) else obedient(body)
    return endpoint


def are_plain(calls):
    assert calls and all(body["store"] is False for body in calls)
    return {not body.keys() & {"response_format", "repetition_penalty", "repeat_penalty"} for body in calls}


def test_its_calibrator_is_fed_by_the_requests_that_it_was_fitted_on(either):
    data = load_calibrator(STORED / "calibrators/1/platt.json").to_json()
    data["made_for"] |= {"model": "m", "revision": "mock-1"}
    Panel(Remote("m", either.url), calibrator=data).ask("Which?", ["Iron", "Zinc"])
    assert are_plain(either.calls) == {True}
    either.requests.clear()
    Panel(Remote("m", either.url)).ask("Which?", ["Iron", "Zinc"])
    assert are_plain(either.calls) == {False}


@pytest.mark.parametrize("label", ["Sure:", "Probability that this answer is right:"])
def test_its_run_resumes_with_the_requests_that_it_began_with(either, tmp_path, label):
    prompts = Settings().prompts.to_json()
    prompts["diagnosis"]["reply"][6]["label"] = label
    settings = Settings(mode="vote", rule="pooled", prompts=prompts)
    files, model = [save(tmp_path / "set.jsonl", rows(2))], Model("m", base_url=either.url)
    upgraded, either.script = either.script, obedient
    sweep(tmp_path / "run", Selection(files, limit=1), model, settings)
    either.script = upgraded
    with closing(sqlite3.connect(tmp_path / "run/run.sqlite")) as database, database:
        database.execute("INSERT OR REPLACE INTO facts VALUES ('first format', ?)", (json.dumps(2),))
    either.requests.clear()
    sweep(tmp_path / "run", Selection(files), model, settings)
    assert are_plain(either.calls) == {True}
