"""Every format has a file of each version here, and one of a newer version is refused by all that open it."""

import json
import sqlite3
import tomllib
from contextlib import closing

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save

from marc_engine.cases import Calibration, Store, calibration, store
from marc_engine.errors import MarcError
from marc_engine.panel import Settings, calibrator, load_calibrator, load_prompts, prompts
from marc_engine.reports.cohort import Cohort
from marc_engine.runs import Run, Selection, database, sweep
from marc_engine.runs.calibration import calibrate
from marc_engine.specialists import checkpoint, load
from marc_engine.specialists.inputs.prepared import PREPROCESSING
from marc_engine.specialists.training import state
from tests.cases.standins import orchestrator
from tests.runs.standins import StandIn, rows
from tests.runs.standins import save as save_questions
from tests.stored import STORED, contents, read_json
from tests.stored.test_specialists import train_echo


class InSqlite:
    def get(self, file):
        with closing(sqlite3.connect(f"{file.as_uri()}?immutable=1", uri=True)) as connection:
            return connection.execute("PRAGMA user_version").fetchone()[0]

    def set(self, file, version):
        with closing(sqlite3.connect(file)) as connection:
            connection.executescript(f"PRAGMA user_version = {version}; DROP TABLE IF EXISTS facts;")


class InJson:
    def __init__(self, key="format"):
        self.key = key

    def get(self, file):
        return read_json(file)[self.key]

    def set(self, file, version):
        """A newer version may have changed everything else."""
        kept = {
            name: value for name, value in read_json(file).items() if name in ("kind", "modality", "format")
        }
        file.write_text(json.dumps(kept | {self.key: version}))


class InToml:
    def get(self, file):
        return tomllib.loads(file.read_text())["version"]

    def set(self, file, version):
        file.write_text(f"version = {version}\nnovelty = true")


class InTensors:
    def get(self, file):
        with safe_open(file, "pt") as opened:
            return json.loads(opened.metadata()["training"])["format"]

    def set(self, file, version):
        file.write_bytes(save(load_file(file), {"training": json.dumps({"format": version})}))


def of_folder(*uses):
    return [lambda file, use=use: use(file.parent) for use in uses]


RUN = of_folder(Run, lambda run: sweep(run, Selection([run / "questions.jsonl"]), StandIn()))
CHECKPOINT = of_folder(load, train_echo)
CALIBRATOR = [load_calibrator, lambda file: load_calibrator(STORED / "calibrators/1/platt.json").save(file)]
CALIBRATION = [
    Calibration.load,
    lambda file: Calibration.load(STORED / "cases/1/cohort/calibration.json").save(file),
]
# By the fixtures' pattern: the newest version, where a file says its own, and what opens or replaces one.
FORMATS = {
    "run": ("runs/*/run.sqlite", database.FORMAT, InSqlite(), RUN),
    "store": (
        "cases/*/*/cases.sqlite",
        store.FORMAT,
        InSqlite(),
        of_folder(Store, Cohort.load, orchestrator),
    ),
    "calibrator": ("calibrators/*/[!e]*.json", calibrator.FORMAT, InJson(), CALIBRATOR),
    "calibration": ("cases/*/*/calibration.json", calibration.FORMAT, InJson(), CALIBRATION),
    "checkpoint": ("specialists/*/echo/specialist.json", checkpoint.FORMAT, InJson(), CHECKPOINT),
    "preprocessing": (
        "specialists/*/echo/specialist.json",
        PREPROCESSING,
        InJson("preprocessing"),
        CHECKPOINT,
    ),
    "training": ("specialists/*/*/resume.safetensors", state.FORMAT, InTensors(), of_folder(train_echo)),
    "prompts": ("prompts/*/prompts.toml", prompts.VERSION, InToml(), [load_prompts]),
}
each_format = pytest.mark.parametrize(
    ("pattern", "newest", "version", "uses"), FORMATS.values(), ids=list(FORMATS)
)


@each_format
def test_every_version_has_a_stored_file(pattern, newest, version, uses):
    first = 2 if pattern.startswith("runs") else 1
    assert set(map(version.get, STORED.glob(pattern))) == set(range(first, newest + 1))


@pytest.mark.parametrize(("names", "versions"), [("a", (3, 2)), ("ab", (4, 3))])
def test_only_several_models_need_the_newest_run_and_calibrator(names, versions, tmp_path):
    file = save_questions(tmp_path / "set.jsonl", rows(50))
    sweep(tmp_path / "run", Selection([file]), list(map(StandIn, names)), Settings(mode="fast"))
    with Run(tmp_path / "run") as run:
        fitted = calibrate(run, method="platt").calibrator
    assert (InSqlite().get(tmp_path / "run/run.sqlite"), fitted.to_json()["format"]) == versions


@each_format
def test_a_newer_file_is_refused_and_its_folder_left_untouched(pattern, newest, version, uses, copy):
    stored = max(STORED.glob(pattern))
    file = copy(stored.parent) / stored.name
    version.set(file, newest + 1)
    before = contents(file.parent)
    for use in uses:
        with pytest.raises(MarcError, match=f"format {newest + 1}, from a newer marc-engine"):
            use(file)
        assert contents(file.parent) == before
