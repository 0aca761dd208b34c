"""`--ray`, on a cluster that the test starts."""

import os
import secrets
import subprocess
import sys
import time
from unittest.mock import Mock

import pytest

from marc_engine.errors import InputError
from marc_engine.runs import Selection, sweep
from tests.cli.processes import count, finished, worker_processes
from tests.runs.standins import StandIn, rows, save

ray = pytest.importorskip("ray")

# Ray takes a quarter of a minute to call a node dead, unless it is told to be quicker.
QUICK = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 200,
    "health_check_failure_threshold": 5,
}
SCRIPT = """
import sys
from marc_engine import MarcError
from marc_engine.runs import Selection, cluster, sweep
from tests.runs.standins import StandIn

questions, out, address = sys.argv[1:]
cluster.POLL_SECONDS, cluster.SILENCE_SECONDS = 0.2, 5
try:
    sweep(out, Selection([questions]), StandIn(device="cpu", max_sequences=4, delay=0.05), ray=address)
except MarcError as error:
    sys.exit(f"error: {error}")
"""


@pytest.fixture
def cluster(monkeypatch):
    """With no nodes yet. They listen on the loopback address, and call no other machine.

    Even with the dashboard and usage statistics off, Ray's head starts an API server that looks up cloud
    metadata. It has no switch, and actors do not need it.
    """
    from ray.cluster_utils import Cluster

    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())  # so that Ray writes none into the home folder
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
    monkeypatch.setattr("ray._private.node.Node.start_api_server", Mock())
    cluster = Cluster()
    yield cluster
    cluster.shutdown()


def start(*args):
    """A new interpreter, since Ray reads its settings from the environment as it is imported."""
    command = [sys.executable, *map(str, args)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def wait_for_verdicts(process, out):
    while count(out) < 3 and process.poll() is None:
        time.sleep(0.01)


def test_a_killed_worker_on_two_nodes_changes_no_verdict(command, out, unbroken, cluster):
    cluster.add_node(include_dashboard=False)
    cluster.add_node()
    assert cluster.address.startswith("127.0.0.1:")
    flags = "--out", out, "--ray", cluster.address, "--batch-size", 4
    with start("-m", "marc_engine.cli", *command, *flags) as process:
        wait_for_verdicts(process, out)
        workers = worker_processes(os.getpid())
        assert len({worker.ppid() for worker in workers}) == 2, "one worker under each node"
        workers[0].kill()
        messages = process.stderr.read()
    assert process.returncode == 0, messages
    assert "a worker was lost" in messages
    assert finished(out) == unbroken


@pytest.mark.parametrize(
    ("victim", "cause"),
    [("head", "has not answered"), ("own node", "connected to has died"), ("other node", "every Ray node")],
)
def test_a_dead_node_ends_the_sweep_with_an_error(cluster, tmp_path, out, victim, cause):
    head = cluster.add_node(
        include_dashboard=False, num_cpus=int(victim != "other node"), _system_config=QUICK
    )
    kill = {"head": head.kill_all_processes, "own node": head.kill_raylet}.get(victim)
    kill = kill or cluster.add_node().kill_raylet
    with start("-c", SCRIPT, save(tmp_path / "set.jsonl", rows(3000)), out, cluster.address) as process:
        try:
            wait_for_verdicts(process, out)
            kill(check_alive=False)
            _, messages = process.communicate(timeout=200)
        finally:
            process.kill()
    assert process.returncode == 1 and cause in messages.splitlines()[-1], messages
    assert 3 <= count(out) < 3000


@pytest.mark.parametrize(("address", "variable"), [("local", ""), ("", ""), ("auto", "local")])
def test_an_address_that_would_start_a_cluster_is_refused(tmp_path, out, monkeypatch, address, variable):
    monkeypatch.setenv("RAY_ADDRESS", variable)
    monkeypatch.setattr(ray, "init", Mock(side_effect=AssertionError("Ray was started")))
    with pytest.raises(InputError, match="running cluster"):
        sweep(out, Selection([save(tmp_path / "set.jsonl", rows(1))]), StandIn(), ray=address)
