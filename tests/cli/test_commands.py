import json
import re
import shutil
import subprocess
import sys

import pytest

from marc_engine import Engine, Panel
from marc_engine.cli.progress import status
from marc_engine.cli.terminal import plain
from marc_engine.panel import verdict_to_json
from marc_engine.runs import Tally
from tests.cli.processes import marc, on_model
from tests.runs.standins import rows, save

ASK = ["ask", "Which finding fits case 0?", "-o", "Fever", "-o", "Cough", "-o", "Rash", "-o", "Pain"]


def test_ask_run_and_the_library_give_one_verdict(model, panel, unbroken):
    verdict = Panel(Engine(model, threads=1), prompts=panel[-1]).ask(ASK[1], ASK[3::2])
    assert unbroken[0][1].verdict == verdict
    (printed,) = marc(*ASK, *panel, "--json").records
    assert printed == json.loads(json.dumps(verdict_to_json(verdict)))
    assert printed["calibrated"] is False


@pytest.mark.parametrize("mode", ["full", "vote", "fast", "auto"])
def test_ask_shows_the_answer_as_text_with_each_specialist_and_the_notice(panel, mode):
    option = "[red]\x1b[2Jdose"
    done = marc("ask", "Which?", "-o", f"{option} 1", "-o", f"{option} 2", *panel, "--mode", mode)
    assert done.status == 0
    assert done.out[0] in (r"Answer: A. [red]\x1b[2Jdose 1", r"Answer: B. [red]\x1b[2Jdose 2")
    assert sum(line.startswith(("respiratory", "neurology")) for line in done.out) == 2
    assert sum(bool(re.search(r"[AB] \d\.\d\d", line)) for line in done.out) >= 4  # The first impressions
    assert any("`marc calibrate RUN" in line for line in done.out)
    assert done.out[-1] == "The confidence is uncalibrated. This is decision support, not a medical device."


def test_a_calibrator_goes_from_its_run_to_ask_for_that_model_alone(folder, model, panel, unbroken, tmp_path):
    file = tmp_path / "calibrator.json"
    assert marc("calibrate", folder / "unbroken", "--risk", 0.1, "--out", file).status == 0
    moved = shutil.copytree(model, tmp_path / "moved")
    done = marc(*ASK, *on_model(moved, panel), "--calibrator", file)
    assert done.out[1].endswith("(calibrated)") and done.out[2].startswith("Not ruled out: ")
    assert done.out[3].endswith(f"specialists answered {done.out[0][8]}.")
    assert done.out[4] == "Deferred: a person should decide."
    assert any(line.startswith("  No threshold keeps the calibrator's risk") for line in done.out)
    (moved / "config.json").write_text((model / "config.json").read_text() + " ")
    assert "fitted for the model" in marc(*ASK, *on_model(moved, panel), "--calibrator", file).err[0]


def test_export_prints_every_result_in_input_order(folder, unbroken):
    records = marc("export", folder / "unbroken", "--threshold", 0).records
    assert [(each["id"], each["gold"], each["answer"], each["confidence"]) for each in records] == [
        (id, each.question.gold, each.verdict.answer, each.verdict.confidence) for id, each in unbroken
    ]
    assert [each["deferred"] for each in records] == [bool(each["reasons"]) for each in records]
    assert {reason for each in records for reason in each["reasons"]} <= {"tie", "unverified"}
    assert list(records[0]["configs"]) == ["c1", "c2", "c3", "c4"]


def test_run_shows_its_progress_and_accuracy(command, out):
    done = marc(*command, "--out", out, "--mode", "fast", "--subject", "dental", "--sample", 8)
    records = marc("export", out).records
    assert [each["subject"] for each in records] == ["Dental"] * 8
    right = sum(each["answer"] == each["gold"] for each in records)
    assert f"8 of 8 questions finished, accuracy {right / 8:.1%} (chance 25.0%)" in done.out[0]
    assert done.err[0].startswith("1/8, accuracy")


def test_the_time_left_is_shown_once_a_whole_batch_has_finished():
    def after(finished):
        return status(Tally(total=48, finished=finished, finished_now=finished, seconds=80, at_once=16))

    assert (after(15), after(16)) == ("15/48", "16/48, 0.2 questions/s, 0:02:40 left")


def test_an_estimate_stores_nothing(command, out):
    done = marc(*command, "--out", out, "--mode", "fast", "--limit", 20, "--estimate")
    assert done.out[0].startswith("20 questions would take about")
    assert not out.exists()


def test_questions_prints_the_good_rows_and_names_the_broken_one(tmp_path):
    questions = rows(3)
    questions[1]["options"] = ["Only one"]
    done = marc("questions", save(tmp_path / "set.jsonl", questions))
    expected = [{"gold" if name == "answer" else name: row[name] for name in row} for row in questions[::2]]
    assert (done.status, done.records) == (1, [row | {"kind": "choice"} for row in expected])
    assert "line 2" in done.err[0]


def test_commands_with_no_model_import_no_torch(tmp_path):
    file = save(tmp_path / "set.jsonl", rows(1))
    command = [sys.executable, "-X", "importtime", "-m", "marc_engine.cli", "questions", file]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"typer", "torch", "transformers", "numba", "ray"} == {"typer"}


def test_a_closed_pipe_ends_an_export_without_a_word(folder, unbroken):
    command = [sys.executable, "-m", "marc_engine.cli", "export", folder / "unbroken"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["id"] == "q0"
        process.stdout.close()
        assert process.stderr.read() == b""


def test_control_characters_are_spelled_out_on_one_line():
    assert plain("β\x1b[0m\r\n肺\u202e\x9b") == r"β\x1b[0m 肺\u202e\x9b"
