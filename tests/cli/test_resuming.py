import os
import random
import shutil
import signal

import pytest
from safetensors.torch import load_file, save_file

from marc_engine.runs import Run
from tests.cli.processes import Marc, count, finished, kill_repeatedly, marc, on_model
from tests.runs import tiny
from tests.runs.standins import rows, save


def started(command, out):
    process = Marc(*command, "--out", out, "--batch-size", 4)
    process.until(lambda: count(out) >= 3)
    return process


def assert_resumes(command, out, unbroken):
    """The run holds some of an unbroken run's results, and goes on to the next ones."""
    held = finished(out)
    assert 0 < len(held) < len(unbroken) - 10
    limit = int(held[-1][0].removeprefix("q")) + 5
    assert marc(*command, "--out", out, "--limit", limit).status == 0
    assert finished(out) == unbroken[:limit]
    with Run(out) as run:
        assert len(run.invocations) == 2


def test_twenty_kills_lose_nothing_and_end_as_an_unbroken_run(command, out, unbroken):
    held = kill_repeatedly(command, out, 20, random.Random(0))
    assert marc(*command, "--out", out).status == 0
    assert finished(out) == unbroken
    for before, after in zip(held, [*held[1:], unbroken], strict=True):
        assert dict(before).items() <= dict(after).items()


def test_ctrl_c_says_how_to_resume(command, out, unbroken):
    process = started(command, out).send(signal.SIGINT)
    assert process.status == 130
    assert process.err[-1].startswith("Interrupted. Finished verdicts are kept")
    assert_resumes(command, out, unbroken)


def test_a_disk_that_takes_no_more_gets_one_line_and_loses_nothing(command, out, unbroken):
    done = marc(*command, "--out", out, "--batch-size", 4, max_file_bytes=400_000)
    assert done.status == 1
    assert done.err[-1].startswith(f"error: cannot write {out}") and "Traceback" not in "".join(done.err)
    assert len(marc("export", out).records) == count(out)
    assert_resumes(command, out, unbroken)


def test_a_second_writer_is_refused_while_export_and_report_work(command, out, unbroken):
    writer = started(command, out)
    os.kill(writer.pid, signal.SIGSTOP)
    try:
        second = marc(*command, "--out", out)
    finally:
        os.kill(writer.pid, signal.SIGCONT)
    exported, reported = Marc("export", out), Marc("report", out, "--json", "--draws", 10)
    assert (second.status, second.err) == (1, [f"error: another process is writing {out}; stop it first"])
    assert len(exported.wait().records) >= 3
    assert (reported.wait().status, writer.wait().status) == (0, 0)
    assert finished(out) == unbroken


def test_max_hours_stops_cleanly(command, out):
    done = marc(*command, "--out", out, "--max-hours", 1e-9)
    assert (done.status, count(out)) == (0, 0)
    assert done.err[-1].startswith("Stopped at --max-hours")


@pytest.fixture
def copy(folder, out, unbroken):
    return shutil.copytree(folder / "unbroken", out)


def test_a_complete_run_loads_no_model(command, copy, unbroken):
    done = marc(*command, "--out", copy, "--kv-tokens", 10**15)  # No engine could start with this.
    assert (done.status, done.err) == (0, [])
    assert finished(copy) == unbroken


def test_a_model_that_only_moved_resumes(command, model, tmp_path, copy):
    assert marc(*on_model(shutil.copytree(model, tmp_path / "moved"), command), "--out", copy).status == 0


def test_other_weights_in_the_same_folder_are_refused(command, model, tmp_path, out):
    mine = shutil.copytree(model, tmp_path / "mine")
    assert marc(*on_model(mine, command), "--out", out, "--limit", 1).status == 0
    weights = load_file(model / "model.safetensors")
    weights["model.norm.weight"] *= 2
    save_file(weights, mine / "model.safetensors", {"format": "pt"})
    done = marc(*on_model(mine, command), "--out", out)
    assert (done.status, count(out)) == (1, 1)
    assert "was made with revision" in done.err[0]


def test_another_prompt_seed_or_question_is_refused_by_name(command, tmp_path, copy, unbroken):
    questions = rows(len(unbroken))
    questions[7]["question"] += " Why?"
    others = {
        "seed 0, not 1": [*command, "--seed", 1],
        "prompts.reference.temperature": [
            *command,
            "--prompts",
            tiny.save_prompts(tmp_path / "p.toml", 3, temperature=1.0),
        ],
        "question q7": ["run", save(tmp_path / "set.jsonl", questions), *command[2:]],
    }
    for difference, other in others.items():
        done = marc(*other, "--out", copy)
        assert (done.status, len(done.err)) == (1, 1)
        assert difference in done.err[0]
    assert finished(copy) == unbroken
