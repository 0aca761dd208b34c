"""`--workers`: engines in processes of their own."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from marc_engine.errors import ModelError
from marc_engine.runs import Run, Selection, processes, sweep
from tests.cli.processes import Marc, count, finished, worker_processes
from tests.runs.standins import StandIn, Unloadable, results, rows, save
from tests.server.serving import until

pytestmark = pytest.mark.skipif(os.process_cpu_count() < 2, reason="needs two cores")

# No `if __name__` guard, and a class that no other process could import.
SCRIPT = """
import sys
from marc_engine.runs import Selection, sweep
from tests.runs.standins import StandIn

class Mine(StandIn):
    pass

print("started", flush=True)
sweep(sys.argv[2], Selection([sys.argv[1]]), Mine(device="cpu", max_sequences=4, delay=0.02), workers=2)
"""


@pytest.fixture
def questions(tmp_path):
    return save(tmp_path / "set.jsonl", rows(60))


def script(questions, out):
    (file := out.with_name("script.py")).write_text(SCRIPT)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, file, questions, out], env=environment, process_group=0, **pipes)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_killed_run_resumes_on_two_workers_of_which_one_is_killed(command, out, unbroken):
    alone = Marc(*command, "--out", out, "--batch-size", 4)
    alone.until(lambda: count(out) >= 3)
    alone.send(signal.SIGKILL)
    before = count(out)
    both = Marc(*command, "--out", out, "--workers", 2, "--batch-size", 4)
    both.until(lambda: count(out) > before)
    first, second = worker_processes(both.pid)
    assert not first.net_connections("inet")
    first.kill()
    assert both.wait().status == 0, both.err
    assert "a worker was lost (signal 9); starting another" in both.err
    assert finished(out) == unbroken and is_gone(second)
    with Run(out) as run:
        assert len(run.invocations) == 2


def test_a_script_with_no_main_guard_runs_once_and_gets_one_engines_verdicts(questions, out):
    with script(questions, out) as process:
        assert process.communicate() == ("started\n", "")
    sweep(out.with_name("alone"), Selection([questions]), StandIn())
    assert len(results(out)) == 60 and results(out) == results(out.with_name("alone"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("verdicts", [0, 1])
def test_no_worker_outlives_its_sweep(tmp_path, out, number, verdicts):
    with script(save(tmp_path / "long.jsonl", rows(3000)), out) as process:
        until(lambda: len(worker_processes(process.pid)) == 2 and count(out) >= verdicts)
        workers = worker_processes(process.pid)
        os.killpg(process.pid, number)  # as a terminal does
        _, messages = process.communicate()
    until(lambda: all(map(is_gone, workers)))
    assert process.returncode == -number and "worker was lost" not in messages
    assert messages.count("Traceback") == (number == signal.SIGINT)


def test_a_workers_error_is_the_sweeps_and_leaves_no_process(questions, out):
    before = worker_processes(os.getpid())
    with pytest.raises(ModelError, match=r"^the model was loaded$"):
        sweep(out, Selection([questions]), Unloadable(device="cpu"), workers=2)
    assert worker_processes(os.getpid()) == before


@pytest.mark.parametrize(("chosen", "cards"), [(None, {"0", "1"}), ("5,GPU-3f,7", {"5", "GPU-3f"})])
def test_each_worker_sees_one_gpu_of_its_own(questions, out, monkeypatch, chosen, cards):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 3)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if chosen:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", chosen)
    given, start = set(), subprocess.Popen

    def record(command, env, **options):
        given.add(env["CUDA_VISIBLE_DEVICES"])
        return start(command, env=env, **options)

    monkeypatch.setattr(processes.subprocess, "Popen", record)
    assert sweep(out, Selection([questions]), StandIn(), workers=2).finished == 60
    assert given == cards
