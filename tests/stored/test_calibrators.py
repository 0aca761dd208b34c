"""A calibrator of each method, for the run of format 2."""

import pytest

from marc_engine.panel import load_calibrator
from marc_engine.panel.methods import METHODS
from tests.runs.standins import results
from tests.stored import STORED, holds, read_json


def verdicts(file, run):
    found = (each.verdict for each in results(run, calibrator=file) if each.verdict)
    return [[each.answer, each.confidence, each.deferred, each.answer_set] for each in found]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("folder", sorted(STORED.glob("calibrators/*")), ids=lambda path: path.name)
def test_a_calibrator_is_read_whole_and_gives_the_verdicts_that_it_did(folder, method, copy, tmp_path):
    file = folder / f"{method}.json"
    load_calibrator(file).save(tmp_path / "again.json")
    assert holds(read_json(tmp_path / "again.json"), read_json(file))
    assert holds(verdicts(file, copy("runs/2")), read_json(folder / "expected.json")[method])
