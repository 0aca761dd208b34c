import os
import secrets
import signal
import subprocess
import sys
import time

import pytest

from marc_engine.runs import Run
from marc_engine.runs.cluster import private_cluster
from tests.cli.processes import Marc, count, finished, ray_workers

pytest.importorskip("ray")


@pytest.fixture(autouse=True)
def own_token(monkeypatch):
    """So that Ray writes none into the home folder."""
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())


@pytest.fixture
def two_nodes():
    """A cluster's address. It is on the loopback address, with no dashboard and no usage statistics."""
    from ray.cluster_utils import Cluster

    with private_cluster():
        cluster = Cluster()
        try:
            cluster.add_node(include_dashboard=False)
            cluster.add_node()
            yield cluster.address
        finally:
            cluster.shutdown()


def start(*args):
    """A new interpreter, since Ray reads its settings from the environment as it is imported."""
    command = [sys.executable, "-m", "marc_engine.cli", *map(str, args)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def test_a_killed_worker_on_two_nodes_changes_no_verdict(command, out, unbroken, two_nodes):
    assert two_nodes.startswith("127.0.0.1:")
    with start(*command, "--out", out, "--ray", two_nodes, "--batch-size", 4) as process:
        while count(out) < 3 and process.poll() is None:
            time.sleep(0.01)
        workers = ray_workers(os.getpid())
        assert len({worker.ppid() for worker in workers}) == 2, "one worker under each node"
        workers[0].kill()
        messages = process.stderr.read()
    assert process.returncode == 0, messages
    assert "a worker was lost" in messages
    assert finished(out) == unbroken


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
def test_a_killed_run_resumes_with_another_worker_count(command, out, unbroken):
    alone = Marc(*command, "--out", out, "--batch-size", 4)
    alone.until(lambda: count(out) >= 3)
    alone.send(signal.SIGKILL)
    with start(*command, "--out", out, "--workers", 2) as process:
        messages = process.stderr.read()
    assert process.returncode == 0, messages
    assert finished(out) == unbroken
    with Run(out) as run:
        assert len(run.invocations) == 2
